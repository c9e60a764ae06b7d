//! A rank's connection to the host. One thread dials and then reads, and another writes.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::{Error, ErrorKind, PerProcess, Result};

use super::wire::{Hello, MAX_BYTES, Message, invalid};
use super::{Directions, Invitation, gone, process_tag, spawn};
use crate::comm::bootstrap::board::Board;
use crate::comm::bootstrap::custody::Custody;
use crate::comm::bootstrap::sheet::{Locator, Sheet};
use crate::comm::bootstrap::{DeviceTag, Topic};
use crate::lock;
use crate::plan::Rank;

const MAIL_PERIOD: Duration = Duration::from_millis(1);
const REDIAL_PERIOD: Duration = Duration::from_millis(20);
/// The longest that one attempt to connect, or a wait for the host's answer, may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// When the last clone is dropped, the writer sends what is queued and then ends the connection.
pub(super) type Outbox = Arc<Sender<Message>>;

pub(super) struct Line {
    /// Where the meeting is that this one descends from, or else this one.
    pub(super) origin: SocketAddr,
    /// Where the host is, once that is known.
    address: OnceLock<SocketAddr>,
    pub(super) rank: Rank,
    ranks: u32,
    device: DeviceTag,
    started: Instant,
    pub(super) timeout: Duration,
    pub(super) outbox: Weak<Sender<Message>>,
    /// Set with the seat, if this process can map it.
    pub(super) board: OnceLock<Board>,
    /// Set with the seat.
    pub(super) custody: OnceLock<Arc<Custody>>,
    pub(super) failure: OnceLock<Error>,
    pub(super) state: Mutex<State>,
    /// Signals `failure` and `State::is_done`.
    pub(super) changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) is_seated: bool,
    pub(super) has_left: bool,
    /// The host knows that this rank has left, or will never know.
    pub(super) is_done: bool,
    /// No more messages will come.
    pub(super) has_ended: bool,
    is_dropped: bool,
    /// While its hello has no answer.
    greeting: Option<Arc<TcpStream>>,
    /// Why the last attempt to get a seat failed.
    obstacle: Option<io::Error>,
    /// A rank that dies if the host does.
    hosted_by: Option<Rank>,
    host_pid: u32,
    /// The error that this rank has sent to the host.
    pub(super) reported: Option<Error>,
    /// By sender.
    pub(super) mail: HashMap<(Rank, Topic), Vec<u8>>,
    /// The calls that the host was asked about, and whether it has agreed.
    pub(super) asked: HashMap<u64, bool>,
    /// The ranks whose closing has come over this line, behind their mail.
    pub(super) closed: HashSet<Rank>,
    /// How many groups this rank has joined, by the fingerprint of their members.
    pub(super) groups: HashMap<u64, u64>,
    pub(super) first_leaver: Option<(Rank, u64)>,
    pub(super) absent: (u64, Vec<Rank>),
}

/// The custody that this process has for the meeting with this board.
fn custody_of(board: Locator) -> Arc<Custody> {
    type Known = Vec<(u64, Weak<Custody>)>;
    static KNOWN: PerProcess<Mutex<Known>> = PerProcess::new();
    let (mut known, key) = (lock(KNOWN.get()), board.identity);
    known.retain(|(_, custody)| custody.strong_count() > 0);
    let mut same = known.iter().filter(|(other, _)| *other == key);
    let found = same.find_map(|(_, custody)| custody.upgrade());
    found.unwrap_or_else(|| {
        let custody = Arc::default();
        known.push((key, Arc::downgrade(&custody)));
        custody
    })
}

impl Line {
    /// Starts to dial, and does not wait for the host.
    pub(super) fn dial(
        directions: Directions,
        rank: Rank,
        ranks: u32,
        device: DeviceTag,
        timeout: Duration,
    ) -> Result<(Arc<Self>, Outbox)> {
        let (outbox, queued) = mpsc::channel();
        let outbox = Arc::new(outbox);
        let line = Arc::new(Self {
            origin: directions.origin(),
            address: directions
                .address()
                .map_or_else(OnceLock::new, OnceLock::from),
            rank,
            ranks,
            device,
            started: Instant::now(),
            timeout,
            outbox: Arc::downgrade(&outbox),
            board: OnceLock::new(),
            custody: OnceLock::new(),
            failure: OnceLock::new(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let reader = Arc::clone(&line);
        spawn("jumar-reader", move || {
            let end = reader.run(directions, queued);
            reader.failure.get_or_init(|| end);
            let mut state = lock(&reader.state);
            (state.is_done, state.has_ended) = (true, true);
            drop(state);
            reader.changed.notify_all();
            reader
                .custody
                .get()
                .inspect(|custody| custody.cut_off(rank));
        })?;
        Ok((line, outbox))
    }

    /// Stops dialling. A line that has its seat ends with its [`Outbox`].
    pub(super) fn give_up(&self) {
        let mut state = lock(&self.state);
        state.is_dropped = true;
        if let Some(socket) = &state.greeting {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Returns why the line ended.
    fn run(&self, directions: Directions, queued: Receiver<Message>) -> Error {
        let seat = |it: Invitation| Ok((it.address, self.take_seat(it)?));
        let (address, socket) = match self.await_invitation(directions).and_then(seat) {
            Ok(seated) => seated,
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
            let message = Message::read(&mut reader, MAX_BYTES, self.ranks);
            if let Err(why) = message.and_then(|message| self.note(message)) {
                break why;
            }
        };
        let _ = socket.shutdown(Shutdown::Both);
        let rank = self.rank;
        let why = match why.kind() {
            io::ErrorKind::UnexpectedEof => "the connection ended".into(),
            _ => why.to_string(),
        };
        let lost = ErrorKind::Network.because(format_args!(
            "rank {rank} has lost the bootstrap's host at {address}: {why}"
        ));
        let state = lock(&self.state);
        let Some(host) = state.hosted_by.filter(|&host| host != rank) else {
            return lost;
        };
        let last_call = self.board.get().and_then(|board| board.last_call(host));
        let gone = gone(host, state.host_pid, last_call);
        lost.context(format_args!("{gone}, and the host with it"))
            .with_rank(host as usize)
    }

    fn await_invitation(&self, directions: Directions) -> Result<Invitation> {
        loop {
            if let Some(invitation) = directions.invitation()? {
                self.address.get_or_init(|| invitation.address);
                return Ok(invitation);
            }
            let state = lock(&self.state);
            if state.is_dropped || self.is_overdue() {
                return Err(self.unseated(&state));
            }
            drop(state);
            thread::sleep((self.started.elapsed() / 4).clamp(MAIL_PERIOD, REDIAL_PERIOD));
        }
    }

    fn take_seat(&self, invitation: Invitation) -> Result<Arc<TcpStream>> {
        loop {
            let greeted = self.greet(invitation);
            let mut state = lock(&self.state);
            state.greeting = None;
            let obstacle = match greeted {
                Ok((socket, Message::Welcome(board))) => {
                    self.settle(board, state.has_left);
                    (state.is_seated, state.host_pid) = (true, board.pid);
                    return Ok(socket);
                }
                Ok((_, Message::Failed(error))) => return Err(error),
                Ok(_) => invalid("it sent a message out of turn"),
                Err(error) => error,
            };
            let is_final = match obstacle.kind() {
                // A root info is made by a host that listens already.
                io::ErrorKind::ConnectionRefused => !invitation.is_from_table,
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
    fn greet(&self, invitation: Invitation) -> io::Result<(Arc<TcpStream>, Message)> {
        let address = invitation.address;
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
        let hello = Hello {
            key: invitation.key,
            rank: self.rank,
            ranks: self.ranks,
            timeout_ms: self.timeout.as_millis().try_into().unwrap_or(u64::MAX),
            process: process_tag(),
            pid: std::process::id(),
            device: self.device,
        };
        Message::Hello(hello).write(&*socket)?;
        let answer = Message::read(&*socket, MAX_BYTES, self.ranks)?;
        socket.set_read_timeout(None)?;
        Ok((socket, answer))
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.started.elapsed() >= self.timeout
    }

    pub(super) fn unseated(&self, state: &State) -> Error {
        let rank = self.rank;
        let within = match self.is_overdue() {
            true => format!(" within {:?}", self.timeout),
            false => String::new(),
        };
        let Some(address) = self.address.get() else {
            let error = format!("joining: rank 0 has not joined{within}; rank {rank} waited");
            return ErrorKind::Timeout.because(error).with_rank(0);
        };
        let why = match &state.obstacle {
            Some(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.to_string(),
            _ => "it does not answer".into(),
        };
        ErrorKind::Network.because(format_args!(
            "joining: rank {rank} cannot reach the bootstrap's host at {address}{within}: {why}"
        ))
    }

    fn settle(&self, board: Locator, has_left: bool) {
        if let Some(sheet) = Sheet::open(board, self.ranks) {
            self.board.get_or_init(|| Board(sheet));
        }
        let custody = self.custody.get_or_init(|| custody_of(board));
        custody.note_resident(self.rank, has_left);
    }

    fn note(&self, message: Message) -> io::Result<()> {
        let (rank, state) = (self.rank, || lock(&self.state));
        match (message, self.custody.get()) {
            (Message::Mail(from, topic, bytes), _) => {
                drop(state().mail.insert((from, topic), bytes))
            }
            (Message::Agreed(number), _) => {
                let unasked = || invalid(format!("call #{number} was never made"));
                *state().asked.get_mut(&number).ok_or_else(unasked)? = true;
            }
            (Message::Failed(error), _) => {
                // This rank's own error has more in it than crosses the wire.
                let mut state = state();
                let own = state
                    .reported
                    .take_if(|own| own.to_string() == error.to_string());
                self.failure.get_or_init(|| own.unwrap_or(error));
                self.changed.notify_all();
            }
            (Message::Left(rank, last), _) => state().first_leaver = Some((rank, last)),
            (Message::Absent(number, ranks), _) => state().absent = (number, ranks),
            (Message::HostedBy(rank), _) => state().hosted_by = Some(rank),
            (Message::Farewell, _) => {
                state().is_done = true;
                self.changed.notify_all();
            }
            (Message::RollCall, _) => {
                drop(self.outbox.upgrade().map(|it| it.send(Message::RollCall)))
            }
            (Message::Released(by, window), Some(custody)) => custody.release(rank, by, window),
            (Message::Closed(by), Some(custody)) => {
                state().closed.insert(by);
                custody.close(by);
            }
            _ => return Err(invalid("it sent a message out of turn")),
        }
        Ok(())
    }
}
