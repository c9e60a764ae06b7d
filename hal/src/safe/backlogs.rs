//! Backlogs that a simulator feeds itself, at moments that its own clock decides.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::lock;
use super::stream::Shared;

const PATIENCE: Duration = Duration::from_secs(1);

/// The streams with a backlog, on devices that give this as their
/// [`backlogs`](crate::Streams::backlogs). No wait and no helper thread feeds them.
#[derive(Default)]
pub struct Backlogs {
    pub(super) streams: Mutex<Vec<Weak<Shared>>>,
    pub(super) enqueued: AtomicU64,
}

impl Backlogs {
    /// Whether no stream has a backlog.
    pub fn is_empty(&self) -> bool {
        lock(&self.streams).is_empty()
    }

    /// How many operations the streams have been given, with a backlog or without.
    pub fn enqueued(&self) -> u64 {
        self.enqueued.load(Ordering::Relaxed)
    }

    /// Feeds each backlog once, in an order that other threads do not upset unless they keep a
    /// stream for long. Returns whether any moved.
    pub fn feed(&self) -> bool {
        let backlogged = lock(&self.streams).clone();
        let streams = backlogged.iter().filter_map(Weak::upgrade);
        streams.fold(false, |moved, stream| {
            let started = Instant::now();
            loop {
                match stream.try_feed() {
                    None if started.elapsed() < PATIENCE => thread::yield_now(),
                    fed => return moved | (fed == Some(true)),
                }
            }
        })
    }
}

impl fmt::Debug for Backlogs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Backlogs({})", lock(&self.streams).len())
    }
}
