//! The listener: whom it admits, and how long it lives.
//!
//! One thread polls the listener and the connections that have shown no key yet, so those cost no
//! thread and block nothing. Each admitted connection gets a thread that reads it.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::{Error, ErrorKind, Result};

use super::hall::Hall;
use super::wire::{Hello, MAX_BYTES, MAX_HELLO_BYTES, Message, invalid};
use super::{Invitation, spawn};
use crate::lock;

/// Connections that have not been admitted. Past this the oldest is closed; a rank dials again.
const MAX_STRANGERS: usize = 64;
const STRANGER_LIFETIME: Duration = Duration::from_secs(2);
/// A rank that reads nothing for this long while its connection is full counts as gone.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the listener is polled while ranks are expected, and afterwards.
const BUSY_PERIOD: Duration = Duration::from_millis(2);
const IDLE_PERIOD: Duration = Duration::from_millis(50);

/// This process's claim on a meeting that it hosts.
pub(in crate::comm::bootstrap) struct Host(Arc<Shared>);

struct Shared {
    invitation: Invitation,
    state: Mutex<State>,
}

struct State {
    listener: Option<TcpListener>,
    hall: Hall,
    /// The longest timeout of the ranks that have come.
    timeout: Duration,
    /// When the [`Host`] was dropped.
    released: Option<Instant>,
}

struct Stranger {
    socket: Arc<TcpStream>,
    since: Instant,
    received: Vec<u8>,
}

impl Host {
    /// Listens at the invitation's address. For port 0 the system picks one.
    pub(in crate::comm::bootstrap) fn listen(mut invitation: Invitation) -> Result<Self> {
        let address = invitation.address;
        let mut bind = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            invitation.address = listener.local_addr()?;
            io::Result::Ok(listener)
        };
        let listener = bind().map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::AddrInUse => ErrorKind::InUse,
                _ => ErrorKind::Network,
            };
            kind.because(format_args!("cannot listen on {address}: {error}"))
        })?;
        let state = Mutex::new(State {
            listener: Some(listener),
            hall: Hall::default(),
            timeout: Duration::ZERO,
            released: None,
        });
        let shared = Arc::new(Shared { invitation, state });
        let host = Self(Arc::clone(&shared));
        spawn("jumar-listener", move || shared.run())?;
        Ok(host)
    }

    pub(in crate::comm::bootstrap) fn invitation(&self) -> Invitation {
        self.0.invitation
    }
}

/// The process may end next, so this waits for the ranks in other processes. It cannot wait for
/// those in this one, which the same thread may be about to drop; they are served in the background.
impl Drop for Host {
    fn drop(&mut self) {
        loop {
            let mut state = lock(&self.0.state);
            state.released.get_or_insert_with(Instant::now);
            if state.close_if_due() || !state.hall.is_needed_elsewhere() {
                return;
            }
            drop(state);
            thread::sleep(BUSY_PERIOD);
        }
    }
}

impl State {
    fn close_if_due(&mut self) -> bool {
        let has_expired = self.released.is_some_and(|at| at.elapsed() >= self.timeout);
        let is_due = has_expired || self.hall.is_over();
        if is_due {
            self.stop_listening();
            self.hall.close();
        }
        is_due
    }

    fn stop_listening(&mut self) {
        // Closing alone would leave the port taken while a forked child has the descriptor.
        if let Some(listener) = self.listener.take() {
            let _ = TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both);
        }
    }

    fn accept(&self) -> Option<Stranger> {
        let (socket, _) = self.listener.as_ref()?.accept().ok()?;
        socket.set_nonblocking(true).ok()?;
        Some(Stranger {
            socket: Arc::new(socket),
            since: Instant::now(),
            received: Vec::new(),
        })
    }
}

impl Shared {
    fn run(self: Arc<Self>) {
        let mut strangers = VecDeque::new();
        let mut announced = Instant::now();
        loop {
            let mut state = lock(&self.state);
            if state.close_if_due() {
                return;
            }
            strangers.extend(std::iter::from_fn(|| state.accept()).take(MAX_STRANGERS));
            strangers.retain_mut(|stranger| {
                let refusal = match stranger.poll_hello() {
                    Ok(None) => return stranger.since.elapsed() < STRANGER_LIFETIME,
                    Ok(Some(hello)) => self.admit(&mut state, hello, &stranger.socket).err(),
                    Err(error) => Some(refused(error)),
                };
                if let Some(error) = refusal {
                    let _ = Message::Failed(error).write(&*stranger.socket);
                }
                false
            });
            strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS));
            state.hall.announce();
            if announced.elapsed() >= IDLE_PERIOD {
                state.hall.announce_absent();
                announced = Instant::now();
            }
            let is_idle = state.hall.is_full() && !state.hall.has_unanswered();
            drop(state);
            thread::sleep(if is_idle { IDLE_PERIOD } else { BUSY_PERIOD });
        }
    }

    fn admit(
        self: &Arc<Self>,
        state: &mut State,
        hello: Hello,
        socket: &Arc<TcpStream>,
    ) -> Result<()> {
        self.check_key(&hello)?;
        let configure = || {
            socket.set_nonblocking(false)?;
            socket.set_nodelay(true)?;
            socket.set_write_timeout(Some(WRITE_TIMEOUT))
        };
        configure().map_err(refused)?;
        state.hall.admit(&hello, socket)?;
        state.timeout = state.timeout.max(Duration::from_millis(hello.timeout_ms));
        if self.invitation.is_from_table && state.hall.is_full() {
            // Whoever dials from now on wants the next communicator of the same table.
            state.stop_listening();
        }
        let (shared, socket) = (Arc::clone(self), Arc::clone(socket));
        if let Err(error) = spawn("jumar-guest", move || shared.serve(hello, &socket)) {
            state.hall.dismiss(hello.rank, &io::Error::other(error));
        }
        Ok(())
    }

    fn check_key(&self, hello: &Hello) -> Result<()> {
        // The time taken must not tell how much of a guess was right.
        let pairs = hello.key.iter().zip(self.invitation.key);
        if pairs.fold(0, |differences, (a, b)| differences | (a ^ b)) == 0 {
            return Ok(());
        }
        let what = match self.invitation.is_from_table {
            true if self.invitation.key[8..] == hello.key[8..] => "topology",
            true => "job",
            false => "root info",
        };
        let (address, rank) = (self.invitation.address, hello.rank);
        let error = format!("joining: rank {rank} has another {what} than the host at {address}");
        Err(ErrorKind::Mismatch.because(error).with_rank(rank as usize))
    }

    fn serve(&self, Hello { rank, ranks, .. }: Hello, socket: &TcpStream) {
        let mut reader = BufReader::new(socket);
        loop {
            let message = Message::read(&mut reader, MAX_BYTES, ranks);
            let hall = &mut lock(&self.state).hall;
            if let Err(why) = message.and_then(|message| hall.serve(rank, message)) {
                return hall.dismiss(rank, &why);
            }
        }
    }
}

impl Stranger {
    /// The first message, once it is all there.
    fn poll_hello(&mut self) -> io::Result<Option<Hello>> {
        let mut bytes = [0; MAX_HELLO_BYTES];
        match (&*self.socket).read(&mut bytes) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(len) => self.received.extend(&bytes[..len]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(error) => return Err(error),
        }
        let mut rest = &self.received[..];
        match Message::read(&mut rest, MAX_HELLO_BYTES, 0) {
            Ok(Message::Hello(hello)) if rest.is_empty() => Ok(Some(hello)),
            Ok(_) => Err(invalid("expected a hello, and then a wait for the answer")),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn refused(why: io::Error) -> Error {
    ErrorKind::Network.because(format_args!("joining: the host refused: {why}"))
}
