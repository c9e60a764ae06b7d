//! A rank's seat at a meeting that it reaches over TCP.
//!
//! Callers only queue messages and look at what has come. One thread dials and then reads, and
//! another writes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::{Error, ErrorKind, Result};

use super::wire::{Hello, MAX_BYTES, Message, invalid};
use super::{Invitation, process_tag, spawn};
use crate::comm::bootstrap::{Bootstrap, Topic};
use crate::comm::signature::Signature;
use crate::lock;
use crate::plan::Rank;

const REDIAL_PERIOD: Duration = Duration::from_millis(20);
/// The longest that one attempt to connect, or the wait for the host's farewell, may take.
const PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::comm::bootstrap) struct RemoteSeat {
    line: Arc<Line>,
    outbox: Sender<Message>,
}

struct Line {
    invitation: Invitation,
    hello: Hello,
    started: Instant,
    timeout: Duration,
    failure: OnceLock<Error>,
    state: Mutex<State>,
    /// Signals `State::is_done`.
    done: Condvar,
}

#[derive(Default)]
struct State {
    is_seated: bool,
    /// The host knows that this rank has left, or will never know.
    is_done: bool,
    is_dropped: bool,
    /// While its hello has no answer.
    greeting: Option<Arc<TcpStream>>,
    /// Why the last attempt to get a seat failed.
    obstacle: Option<io::Error>,
    /// By sender.
    mail: HashMap<(Rank, Topic), Vec<u8>>,
    /// The calls that the host was asked about, and whether it has agreed.
    asked: HashMap<u64, bool>,
    first_leaver: Option<(Rank, u64)>,
    absent: (u64, Vec<Rank>),
}

impl RemoteSeat {
    /// Starts to dial, and does not wait for the host.
    pub(in crate::comm::bootstrap) fn dial(
        invitation: Invitation,
        rank: Rank,
        ranks: u32,
        timeout: Duration,
    ) -> Result<Self> {
        let line = Arc::new(Line {
            invitation,
            hello: Hello {
                key: invitation.key,
                rank,
                ranks,
                timeout_ms: timeout.as_millis().try_into().unwrap_or(u64::MAX),
                process: process_tag(),
            },
            started: Instant::now(),
            timeout,
            failure: OnceLock::new(),
            state: Mutex::default(),
            done: Condvar::new(),
        });
        let (outbox, queued) = mpsc::channel();
        let seat = Self {
            line: Arc::clone(&line),
            outbox,
        };
        spawn("jumar-reader", move || {
            let end = line.run(queued);
            line.failure.get_or_init(|| end);
            lock(&line.state).is_done = true;
            line.done.notify_all();
        })?;
        Ok(seat)
    }

    /// If the writer has ended, the reader reports why.
    fn post(&self, message: Message) {
        let _ = self.outbox.send(message);
    }
}

impl Line {
    /// Returns why the line ended.
    fn run(&self, queued: Receiver<Message>) -> Error {
        let socket = match self.take_seat() {
            Ok(socket) => socket,
            Err(error) => return error,
        };
        let writing = Arc::clone(&socket);
        let writer = spawn("jumar-writer", move || {
            let _ = queued.iter().try_for_each(|m| m.write(&*writing));
            let _ = writing.shutdown(Shutdown::Both);
        });
        if let Err(error) = writer {
            return error;
        }
        let mut reader = BufReader::new(&*socket);
        let why = loop {
            let message = Message::read(&mut reader, MAX_BYTES, self.hello.ranks);
            if let Err(why) = message.and_then(|message| self.note(message)) {
                break why;
            }
        };
        let _ = socket.shutdown(Shutdown::Both);
        let (rank, address) = (self.hello.rank, self.invitation.address);
        let why = match why.kind() {
            io::ErrorKind::UnexpectedEof => "the connection ended".into(),
            _ => why.to_string(),
        };
        ErrorKind::Network.because(format_args!(
            "rank {rank} has lost the bootstrap's host at {address}: {why}"
        ))
    }

    fn take_seat(&self) -> Result<Arc<TcpStream>> {
        loop {
            let greeted = self.greet();
            let mut state = lock(&self.state);
            state.greeting = None;
            let obstacle = match greeted {
                Ok((socket, Message::Welcome)) => {
                    state.is_seated = true;
                    return Ok(socket);
                }
                Ok((_, Message::Failed(error))) => return Err(error),
                Ok(_) => invalid("it sent a message out of turn"),
                Err(error) => error,
            };
            let is_final = match obstacle.kind() {
                // A root info is made by a host that listens already.
                io::ErrorKind::ConnectionRefused => !self.invitation.is_from_table,
                kind => kind == io::ErrorKind::InvalidData,
            };
            if obstacle.kind() != io::ErrorKind::WouldBlock {
                state.obstacle = Some(obstacle);
            }
            if is_final || state.is_dropped || self.is_overdue() {
                return Err(self.unseated(&state));
            }
            drop(state);
            thread::sleep(REDIAL_PERIOD);
        }
    }

    /// Connects, says hello, and reads the answer.
    fn greet(&self) -> io::Result<(Arc<TcpStream>, Message)> {
        let address = self.invitation.address;
        let socket = Arc::new(TcpStream::connect_timeout(&address, PATIENCE)?);
        let mut state = lock(&self.state);
        // With nobody listening, the system may pick the same port for this end, and join the two.
        if state.is_dropped || socket.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        state.greeting = Some(Arc::clone(&socket));
        drop(state);
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(self.timeout))?;
        let left = self.timeout.saturating_sub(self.started.elapsed());
        socket.set_read_timeout(Some(left.max(REDIAL_PERIOD)))?;
        Message::Hello(self.hello).write(&*socket)?;
        let answer = Message::read(&*socket, MAX_BYTES, self.hello.ranks)?;
        socket.set_read_timeout(None)?;
        Ok((socket, answer))
    }

    fn is_overdue(&self) -> bool {
        self.started.elapsed() >= self.timeout
    }

    fn unseated(&self, state: &State) -> Error {
        let (rank, address) = (self.hello.rank, self.invitation.address);
        let within = match self.is_overdue() {
            true => format!(" within {:?}", self.timeout),
            false => String::new(),
        };
        let why = match &state.obstacle {
            Some(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.to_string(),
            _ => "it does not answer".into(),
        };
        ErrorKind::Network.because(format_args!(
            "joining: rank {rank} cannot reach the bootstrap's host at {address}{within}: {why}"
        ))
    }

    fn note(&self, message: Message) -> io::Result<()> {
        let mut state = lock(&self.state);
        match message {
            Message::Mail(from, topic, bytes) => drop(state.mail.insert((from, topic), bytes)),
            Message::Agreed(number) => {
                let asked = state.asked.get_mut(&number);
                *asked.ok_or_else(|| invalid(format!("call #{number} was never made")))? = true;
            }
            Message::Failed(error) => drop(self.failure.set(error)),
            Message::Left(rank, last) => state.first_leaver = Some((rank, last)),
            Message::Absent(number, ranks) => state.absent = (number, ranks),
            Message::Farewell => {
                state.is_done = true;
                self.done.notify_all();
            }
            _ => return Err(invalid("it sent a message out of turn")),
        }
        Ok(())
    }
}

impl Bootstrap for RemoteSeat {
    fn send(&self, to: Rank, topic: Topic, bytes: Vec<u8>) {
        self.post(Message::Mail(to, topic, bytes));
    }

    fn receive(&self, from: Rank, topic: Topic) -> Option<Vec<u8>> {
        lock(&self.line.state).mail.remove(&(from, topic))
    }

    fn agree(&self, number: u64, signature: &Signature) -> Poll<Result<()>> {
        let (line, mut state) = (&self.line, lock(&self.line.state));
        if !state.is_seated && line.is_overdue() {
            // The call's own timeout would say less, and may come before the reader's.
            line.failure.get_or_init(|| line.unseated(&state));
        }
        if let Some(first) = line.failure.get() {
            return Poll::Ready(Err(first.clone()));
        }
        match state.asked.entry(number) {
            Entry::Occupied(asked) if *asked.get() => {
                asked.remove();
                return Poll::Ready(Ok(()));
            }
            Entry::Occupied(_) => {}
            Entry::Vacant(new) => {
                new.insert(false);
                self.post(Message::Ask(number, *signature));
            }
        }
        Poll::Pending
    }

    fn fail(&self, error: &Error) {
        if self.line.failure.set(error.clone()).is_ok() {
            self.post(Message::Failed(error.clone()));
        }
    }

    fn failure(&self) -> Option<Error> {
        self.line.failure.get().cloned()
    }

    fn leave(&self, last: u64) {
        self.post(Message::Leave(last));
    }

    fn linger(&self) {
        let Line { state, done, .. } = &*self.line;
        let patience = PATIENCE.min(self.line.timeout);
        drop(done.wait_timeout_while(lock(state), patience, |state| !state.is_done));
    }

    fn left_before(&self, number: u64) -> Option<Rank> {
        let (rank, last) = lock(&self.line.state).first_leaver?;
        (last < number).then_some(rank)
    }

    fn absent(&self, number: u64) -> (u64, Vec<Rank>) {
        match &lock(&self.line.state).absent {
            (earliest, ranks) if *earliest <= number => (*earliest, ranks.clone()),
            _ => (number, Vec::new()),
        }
    }
}

/// Once seated, the writer sends what is queued and then ends the connection.
impl Drop for RemoteSeat {
    fn drop(&mut self) {
        let mut state = lock(&self.line.state);
        state.is_dropped = true;
        if let Some(socket) = &state.greeting {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
