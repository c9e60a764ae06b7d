//! A go-between for one rank and its host, which counts what the rank sends.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use jumar::{Rendezvous, RootInfo};

use crate::child::PATIENCE;

// The tags of messages.
const WELCOME: u8 = 2;
const ASK: u8 = 4;
const ROLL_CALL: u8 = 13;

pub struct Relay {
    pub root_info: RootInfo,
    asks: Arc<AtomicUsize>,
}

impl Relay {
    /// With a `disguise`, the rank is told of another board, and so is as good as on another host.
    pub fn new(root_info: &RootInfo, disguise: u8) -> Self {
        Self::start(root_info, disguise, Duration::ZERO)
    }

    /// The host learns that the rank's connection has ended only when it calls the roll.
    pub fn hiding_the_end(root_info: &RootInfo) -> Self {
        Self::start(root_info, 0, PATIENCE)
    }

    fn start(root_info: &RootInfo, disguise: u8, secrecy: Duration) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (address, own) = (root_info.address(), listener.local_addr().unwrap());
        let text = root_info
            .to_string()
            .replace(&address.to_string(), &own.to_string());
        let asks = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&asks);
        thread::spawn(move || {
            let (rank, host) = (&listener.accept()?.0, &TcpStream::connect(address)?);
            rank.set_nodelay(true).and(host.set_nodelay(true))?;
            let (roll_calls, roll_call) = mpsc::channel();
            thread::scope(|scope| {
                scope.spawn(move || {
                    pass(rank, host, |body| {
                        _ = counted.fetch_add((body[0] == ASK).into(), SeqCst)
                    });
                    let _ = roll_call.recv_timeout(secrecy);
                    host.shutdown(Shutdown::Write)
                });
                pass(host, rank, |body| match body {
                    [WELCOME, .., identity] => *identity ^= disguise,
                    [ROLL_CALL] => _ = roll_calls.send(()),
                    _ => {}
                });
                rank.shutdown(Shutdown::Write)
            })
        });
        let root_info = text.parse().unwrap();
        Self { root_info, asks }
    }

    pub fn rendezvous(&self) -> Rendezvous {
        Rendezvous::from_root_info(&self.root_info)
    }

    pub fn asks(&self) -> usize {
        self.asks.load(SeqCst)
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, mut visit: impl FnMut(&mut [u8])) {
    let mut pass_one = || {
        let mut len = [0; 4];
        from.read_exact(&mut len)?;
        let mut body = vec![0; u32::from_le_bytes(len) as usize];
        from.read_exact(&mut body)?;
        visit(&mut body);
        let _ = to.write_all(&[&len, &body[..]].concat());
        io::Result::Ok(())
    };
    while pass_one().is_ok() {}
}
