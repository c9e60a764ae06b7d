//! The host's side of the admitted connections: it acts on the meeting for each rank, and tells
//! the ranks what changes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use jumar_hal::{Error, ErrorKind, Result};

use super::wire::{Hello, Message, invalid};
use super::{gone, process_tag};
use crate::comm::bootstrap::Bootstrap;
use crate::comm::bootstrap::meeting::{Meeting, Seat};
use crate::comm::bootstrap::sheet::Sheet;
use crate::comm::signature::Signature;
use crate::plan::Rank;

/// What one rank may send to ranks that are not connected.
const MAX_HELD_BYTES: usize = 64 << 20;
/// The least that a held message counts for.
const MAIL_OVERHEAD_BYTES: usize = 64;
/// A rank has at most one unanswered call for each of its streams.
const MAX_UNANSWERED: usize = 4096;
/// How long a reported error waits for a rank that is connected but does not answer.
const ROLL_CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Hall {
    /// Sized by the first rank to come.
    meeting: Option<Arc<Meeting>>,
    /// The ranks that are connected now.
    guests: BTreeMap<Rank, Guest>,
    /// Seats that nobody has taken yet.
    vacant: u32,
    /// Calls for which the board has no slot yet.
    unanswered: Vec<(Rank, u64, Signature)>,
    /// The latest news of each kind that all guests have had.
    told: [Option<Message>; 4],
    /// The ranks that have released all their imports, or are gone.
    closed: Vec<Rank>,
    inquest: Option<Inquest>,
}

/// A reported error may be the effect of a death that the host has not seen yet. So it becomes the
/// first error only when all other ranks have shown that they are alive.
struct Inquest {
    error: Error,
    reporter: Rank,
    since: Instant,
    silent: BTreeSet<Rank>,
}

struct Guest {
    seat: Seat,
    socket: Arc<TcpStream>,
    pid: u32,
    is_in_other_process: bool,
    has_left: bool,
    has_closed: bool,
    held_bytes: usize,
    unanswered: usize,
}

impl Guest {
    /// If this fails, the connection's reader sees it end.
    fn tell(&self, message: &Message) {
        if message.write(&*self.socket).is_err() {
            let _ = self.socket.shutdown(Shutdown::Both);
        }
    }

    fn lost(&self, rank: Rank, why: &io::Error) -> Error {
        let what = match why.kind() {
            io::ErrorKind::InvalidData => {
                format!("rank {rank} broke the bootstrap's protocol: {why}")
            }
            io::ErrorKind::Other => format!("rank {rank} cannot be served: {why}"),
            _ => format!(
                "{}: its connection ended before it left the communicator",
                gone(rank, self.pid, self.seat.last_call())
            ),
        };
        ErrorKind::Network.because(what).with_rank(rank as usize)
    }

    fn deliver_mail(&self) {
        for ((from, topic), bytes) in self.seat.take_mail() {
            self.tell(&Message::Mail(from, topic, bytes));
        }
    }
}

impl Hall {
    /// Whether every rank has come, even if some have gone again.
    pub(super) fn is_full(&self) -> bool {
        self.meeting.is_some() && self.vacant == 0
    }

    /// Whether every rank has come and gone.
    pub(super) fn is_over(&self) -> bool {
        self.is_full() && self.guests.is_empty()
    }

    /// Whether the end of this process would harm a rank in another.
    pub(super) fn is_needed_elsewhere(&self) -> bool {
        let needs = |guest: &Guest| guest.is_in_other_process && !guest.has_closed;
        self.failure().is_none() && self.guests.values().any(needs)
    }

    /// Whether calls wait for a slot. A rank that has mapped the board frees one without a word.
    pub(super) fn has_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    fn failure(&self) -> Option<&Error> {
        self.meeting.as_ref()?.failure.get()
    }

    /// Gives a rank its seat, and all that it has missed.
    pub(super) fn admit(&mut self, hello: &Hello, socket: &Arc<TcpStream>) -> Result<()> {
        let meeting = match &mut self.meeting {
            Some(meeting) => meeting,
            none => {
                self.vacant = hello.ranks;
                none.insert(Meeting::new(hello.ranks, Sheet::shared)?)
            }
        };
        let guest = Guest {
            seat: meeting.take_seat(hello.rank, hello.ranks)?,
            socket: Arc::clone(socket),
            pid: hello.pid,
            is_in_other_process: hello.process != process_tag(),
            has_left: false,
            has_closed: false,
            held_bytes: 0,
            unanswered: 0,
        };
        guest.seat.claim(hello.device);
        let board = meeting.board.0.locator();
        if !guest.is_in_other_process && self.told[3].is_none() {
            self.tell_all(3, Some(Message::HostedBy(hello.rank)));
        }
        guest.tell(&Message::Welcome(board));
        self.told.iter().flatten().for_each(|news| guest.tell(news));
        guest.deliver_mail();
        for &rank in &self.closed {
            guest.tell(&Message::Closed(rank));
        }
        self.guests.insert(hello.rank, guest);
        self.vacant -= 1;
        Ok(())
    }

    /// Acts on a message of `rank`. An error means that the rank broke the protocol.
    pub(super) fn serve(&mut self, rank: Rank, message: Message) -> io::Result<()> {
        let is_held = matches!(&message, Message::Mail(to, ..) if !self.guests.contains_key(to));
        let guest = self.guests.get_mut(&rank);
        let guest = guest.ok_or(io::ErrorKind::NotConnected)?;
        match message {
            Message::Mail(to, topic, bytes) => {
                guest.held_bytes += usize::from(is_held) * (MAIL_OVERHEAD_BYTES + bytes.len());
                if guest.held_bytes > MAX_HELD_BYTES {
                    let why = format!("it sent over {MAX_HELD_BYTES} bytes to absent ranks");
                    return Err(invalid(why));
                }
                guest.seat.send(to, topic, bytes);
                self.guests.get(&to).inspect(|to| to.deliver_mail());
            }
            Message::Ask(number, signature) => {
                guest.unanswered += 1;
                if guest.unanswered > MAX_UNANSWERED {
                    let why = format!("it has over {MAX_UNANSWERED} unanswered calls");
                    return Err(invalid(why));
                }
                self.unanswered.push((rank, number, signature));
            }
            Message::Failed(error) => self.open_inquest(rank, error),
            Message::RollCall => self.note_answer(rank),
            Message::Released(owner, window) => {
                let owner = self.guests.get(&owner);
                owner.inspect(|owner| owner.tell(&Message::Released(rank, window)));
            }
            Message::Closed(who) if who == rank => self.note_closed(rank),
            Message::Leave(last) => {
                guest.seat.leave(last);
                guest.has_left = true;
                guest.tell(&Message::Farewell);
            }
            _ => return Err(invalid("it sent a message out of turn")),
        }
        self.announce();
        Ok(())
    }

    fn open_inquest(&mut self, reporter: Rank, error: Error) {
        if self.inquest.is_some() || self.failure().is_some() {
            return;
        }
        let mut silent = BTreeSet::new();
        for (&rank, guest) in &self.guests {
            if guest.is_in_other_process && rank != reporter {
                guest.tell(&Message::RollCall);
                silent.insert(rank);
            }
        }
        self.inquest = Some(Inquest {
            error,
            reporter,
            since: Instant::now(),
            silent,
        });
    }

    fn note_answer(&mut self, rank: Rank) {
        if let Some(inquest) = &mut self.inquest {
            inquest.silent.remove(&rank);
        }
    }

    fn note_closed(&mut self, rank: Rank) {
        let guest = self.guests.get_mut(&rank);
        if guest.is_some_and(|guest| !mem::replace(&mut guest.has_closed, true)) {
            let news = Message::Closed(rank);
            self.closed.push(rank);
            self.guests.values().for_each(|guest| guest.tell(&news));
        }
    }

    /// Answers the calls that the board can take. Returns whether it took any.
    fn answer(&mut self) -> bool {
        let before = self.unanswered.len();
        self.unanswered.retain(|(rank, number, signature)| {
            let Some(guest) = self.guests.get_mut(rank) else {
                return false;
            };
            if guest.seat.has_made(*number) {
                let why = invalid(format!("it made call #{number} twice"));
                guest.seat.fail(&guest.lost(*rank, &why));
            }
            match guest.seat.agree(*number, signature) {
                Poll::Pending => return true,
                Poll::Ready(Ok(())) => guest.tell(&Message::Agreed(*number)),
                // The meeting has failed, which all are told.
                Poll::Ready(Err(_)) => {}
            }
            guest.unanswered -= 1;
            false
        });
        self.unanswered.len() < before
    }

    /// Ends the connection of `rank`, which fails the meeting unless the rank had left.
    pub(super) fn dismiss(&mut self, rank: Rank, why: &io::Error) {
        let Some(guest) = self.guests.get(&rank) else {
            return;
        };
        let has_reported = self.inquest.as_ref().is_some_and(|it| it.reporter == rank);
        if !(guest.has_left || has_reported) || why.kind() == io::ErrorKind::InvalidData {
            guest.seat.fail(&guest.lost(rank, why));
        }
        let socket = Arc::clone(&guest.socket);
        self.note_answer(rank);
        self.announce();
        self.note_closed(rank);
        self.guests.remove(&rank);
        let _ = socket.shutdown(Shutdown::Both);
    }

    /// Ends all connections.
    pub(super) fn close(&mut self) {
        for guest in mem::take(&mut self.guests).into_values() {
            let _ = guest.socket.shutdown(Shutdown::Both);
        }
    }

    /// Answers what can be answered, and tells all ranks of the first failure and the first leaver.
    pub(super) fn announce(&mut self) {
        while self.answer() {}
        let Some(meeting) = &self.meeting else {
            return;
        };
        let is_over =
            |it: &mut Inquest| it.silent.is_empty() || it.since.elapsed() > ROLL_CALL_TIMEOUT;
        if let Some(inquest) = self.inquest.take_if(is_over) {
            meeting.failure.get_or_init(|| inquest.error);
        }
        if meeting.failure.get().is_some() {
            meeting.board.mark_failed();
        }
        // A rank may have left because of the error that is not announced yet.
        let leaver = meeting
            .board
            .first_leaver()
            .filter(|_| self.inquest.is_none());
        self.tell_all(0, self.failure().cloned().map(Message::Failed));
        self.tell_all(1, leaver.map(|(rank, last)| Message::Left(rank, last)));
    }

    /// Tells all ranks who is furthest behind, so that one that gives up can name them at once.
    pub(super) fn announce_absent(&mut self) {
        let absent = self.meeting.as_ref().map(|m| m.board.absent(u64::MAX));
        self.tell_all(2, absent.map(|(call, ranks)| Message::Absent(call, ranks)));
    }

    fn tell_all(&mut self, kind: usize, news: Option<Message>) {
        if let Some(news) = news.filter(|news| self.told[kind].as_ref() != Some(news)) {
            self.guests.values().for_each(|guest| guest.tell(&news));
            self.told[kind] = Some(news);
        }
    }
}
