//! The board and the mailboxes of one communicator, in this process.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;

use jumar_hal::{Error, ErrorKind, Result};

use super::board::Board;
use super::custody::{Custody, Deposit};
use super::sheet::Sheet;
use super::{Bootstrap, DeviceTag, Group, Rendezvous, Topic, Venue};
use crate::comm::signature::Signature;
use crate::lock;
use crate::plan::Rank;

pub(super) struct Meeting {
    pub(super) board: Board,
    pub(super) failure: OnceLock<Error>,
    places: Box<[Place]>,
    custody: Arc<Custody>,
    devices: Mutex<HashMap<DeviceTag, Rank>>,
    /// The groups that some have yet to join, oldest first.
    forming: Mutex<HashMap<Group, VecDeque<Forming>>>,
}

struct Forming {
    meeting: Arc<Meeting>,
    vacant: u32,
}

#[derive(Default)]
struct Place {
    is_taken: AtomicBool,
    /// By sender.
    mailbox: Mutex<HashMap<(Rank, Topic), Vec<u8>>>,
}

/// One rank's place at a meeting.
pub(super) struct Seat {
    meeting: Arc<Meeting>,
    rank: Rank,
}

impl Meeting {
    pub(super) fn new(ranks: u32, sheet: fn(u32) -> io::Result<Sheet>) -> Result<Arc<Self>> {
        let sheet = sheet(ranks).map_err(|error| {
            ErrorKind::Runtime.because(format_args!(
                "cannot make a board for {ranks} ranks: {error}"
            ))
        })?;
        Ok(Arc::new(Self {
            board: Board(sheet),
            failure: OnceLock::new(),
            places: (0..ranks).map(|_| Place::default()).collect(),
            custody: Arc::default(),
            devices: Mutex::default(),
            forming: Mutex::default(),
        }))
    }

    /// Seats `rank` of a group in the oldest meeting of the `wanted` kind that it has not joined.
    pub(super) fn seat_among(&self, wanted: &Group, rank: Rank) -> Result<Seat> {
        let (mut forming, ranks) = (lock(&self.forming), wanted.members.len() as u32);
        let groups = forming.entry(wanted.clone()).or_default();
        let index = groups.partition_point(|group| {
            let place = &group.meeting.places[rank as usize];
            place.is_taken.load(Ordering::Acquire)
        });
        if index == groups.len() {
            groups.push_back(Forming {
                meeting: Self::new(ranks, Sheet::private)?,
                vacant: ranks,
            });
        }
        let seat = groups[index].meeting.take_seat(rank, ranks)?;
        groups[index].vacant -= 1;
        groups.pop_front_if(|oldest| oldest.vacant == 0);
        if groups.is_empty() {
            forming.remove(wanted);
        }
        Ok(seat)
    }

    /// Seats `rank`, which takes the communicator to have `ranks`.
    pub(super) fn take_seat(self: &Arc<Self>, rank: Rank, ranks: u32) -> Result<Seat> {
        let seats = self.places.len();
        if ranks as usize != seats || rank >= ranks {
            let error = ErrorKind::Mismatch.because(format_args!(
                "joining: the number of ranks differs: rank {rank} has {ranks}; the first to join has {seats}"
            ));
            return Err(self
                .failure
                .get_or_init(|| error.with_rank(rank as usize))
                .clone());
        }
        if self.places[rank as usize]
            .is_taken
            .swap(true, Ordering::AcqRel)
        {
            return Err(taken(rank));
        }
        let meeting = Arc::clone(self);
        Ok(Seat { meeting, rank })
    }
}

/// The error for the second to join as `rank`.
pub(super) fn taken(rank: Rank) -> Error {
    let error = ErrorKind::InUse.because(format_args!(
        "joining: rank {rank} has joined already; each communicator needs its own rendezvous"
    ));
    error.with_rank(rank as usize)
}

impl Seat {
    /// Fails the meeting if another rank uses `device`.
    pub(super) fn claim(&self, device: DeviceTag) {
        let Some(other) = lock(&self.meeting.devices).insert(device, self.rank) else {
            return;
        };
        let [low, high] = [other.min(self.rank), other.max(self.rank)].map(|it| it as usize);
        let error = format!("joining: ranks {low} and {high} both use {device}");
        let error = ErrorKind::Mismatch.because(error);
        self.fail(&error.with_rank(high).with_peer(low));
    }

    /// Takes all messages that have come, by sender.
    pub(super) fn take_mail(&self) -> HashMap<(Rank, Topic), Vec<u8>> {
        std::mem::take(&mut lock(&self.meeting.places[self.rank as usize].mailbox))
    }

    pub(super) fn has_made(&self, number: u64) -> bool {
        self.meeting.board.has_made(self.rank, number)
    }
}

impl Bootstrap for Seat {
    fn send(&self, to: Rank, topic: Topic, bytes: Vec<u8>) {
        if let Some(place) = self.meeting.places.get(to as usize) {
            lock(&place.mailbox).insert((self.rank, topic), bytes);
        }
    }

    fn receive(&self, from: Rank, topic: Topic) -> Option<Vec<u8>> {
        lock(&self.meeting.places[self.rank as usize].mailbox).remove(&(from, topic))
    }

    fn agree(&self, number: u64, signature: &Signature) -> Poll<Result<()>> {
        let Meeting { board, failure, .. } = &*self.meeting;
        match failure.get() {
            Some(first) => Poll::Ready(Err(first.clone())),
            None => board
                .agree(self.rank, number, signature)
                .map_err(|error| failure.get_or_init(|| error).clone()),
        }
    }

    fn fail(&self, error: &Error) {
        self.meeting.failure.get_or_init(|| error.clone());
    }

    fn failure(&self) -> Option<Error> {
        self.meeting.failure.get().cloned()
    }

    fn leave(&self, last: u64) {
        self.meeting.board.leave(self.rank, last);
    }

    fn keep(&self, deposit: Deposit) {
        self.meeting.custody.keep(self.rank, deposit);
    }

    fn release(&self, owner: Rank, window: u32) {
        self.meeting.custody.release(owner, self.rank, window);
    }

    fn close(&self) {
        self.meeting.custody.close(self.rank);
    }

    fn left_before(&self, number: u64) -> Option<Rank> {
        let (rank, last) = self.meeting.board.first_leaver()?;
        (last < number).then_some(rank)
    }

    fn has_closed(&self, rank: Rank) -> bool {
        self.meeting.custody.has_closed(rank)
    }

    fn subgroup(&self, group: Group) -> Rendezvous {
        Rendezvous(Venue::Part(Arc::clone(&self.meeting), group))
    }

    fn identity(&self) -> Option<u64> {
        Some(self.meeting.board.0.locator().identity)
    }

    fn last_call(&self) -> Option<String> {
        self.meeting.board.last_call(self.rank)
    }

    fn absent(&self, number: u64) -> (u64, Vec<Rank>) {
        self.meeting.board.absent(number)
    }
}
