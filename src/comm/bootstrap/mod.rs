//! How ranks find each other, swap what their devices export, and see that they agree.

mod board;
mod meeting;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use jumar_hal::{Error, Result};

use self::meeting::Meeting;
use super::signature::Signature;
use crate::plan::Rank;

/// Where the ranks of one communicator meet. Each communicator needs one of its own.
#[derive(Clone)]
pub struct Rendezvous(Venue);

#[derive(Clone)]
enum Venue {
    /// Sized by the first rank to come.
    InProcess(Arc<OnceLock<Arc<Meeting>>>),
}

/// What a message is about. Each ordered pair of ranks uses a topic once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Topic(u64);

/// One rank's line to the others. No method blocks, and all may be called from any thread.
pub(super) trait Bootstrap: Send + Sync {
    fn send(&self, to: Rank, topic: Topic, bytes: Vec<u8>);

    /// Takes a message, if it has come.
    fn receive(&self, from: Rank, topic: Topic) -> Option<Vec<u8>>;

    /// Polled until the board has compared this rank's call `number` with that of the first rank
    /// to make it. After that it is not asked about `number` again. A mismatch fails every rank.
    fn agree(&self, number: u64, signature: &Signature) -> Poll<Result<()>>;

    /// Posts an error for all ranks, unless there is one already.
    fn fail(&self, error: &Error);

    /// The first error of any rank. Every call asks, so it is cheap.
    fn failure(&self) -> Option<Error>;

    /// Says that this rank makes no call after number `last`.
    fn leave(&self, last: u64);

    /// A rank that has left and will never make call `number`.
    fn left_before(&self, number: u64) -> Option<Rank>;

    /// The earliest call up to `number` that some ranks have not reached, and those ranks.
    fn absent(&self, number: u64) -> (u64, Vec<Rank>);
}

impl Rendezvous {
    /// For ranks within this process. Give each a clone.
    pub fn in_process() -> Self {
        Self(Venue::InProcess(Arc::default()))
    }

    /// Takes the seat of `rank`. `timeout` bounds whatever goes on in the background.
    pub(super) fn attend(
        &self,
        rank: Rank,
        ranks: u32,
        _timeout: Duration,
    ) -> Result<Box<dyn Bootstrap>> {
        match &self.0 {
            Venue::InProcess(meeting) => {
                let meeting = meeting.get_or_init(|| Arc::new(Meeting::new(ranks)));
                Ok(Box::new(meeting.take_seat(rank, ranks)?))
            }
        }
    }
}

impl Topic {
    pub(super) const CONNECTION: Self = Self::new(0, 0);

    pub(super) const fn new(class: u32, index: u32) -> Self {
        Self((class as u64) << 32 | index as u64)
    }
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Venue::InProcess(_) => f.write_str("Rendezvous(in process)"),
        }
    }
}
