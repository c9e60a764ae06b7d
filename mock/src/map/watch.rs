//! What the race detector and the trace keep where every process reaches it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::mapping::shared;
use super::{Map, Text};

/// What other processes may have told the detector before it has listened.
pub(crate) const INBOX_SLOTS: usize = 4096;
pub(crate) const MAX_RACES: usize = 16;
pub(crate) const MAX_MARKS: usize = 1 << 21;

/// The bits of [`Watch::watchers`].
pub(crate) const RACES: u32 = 1;
pub(crate) const TRACE: u32 = 2;

shared! {
    #[repr(align(128))]
    struct Watch {
        watchers: AtomicU32,
        races: AtomicU64,
        /// The first races, each in words that go on from one text to the next.
        race_texts: [[Text; 3]; MAX_RACES],
        /// Messages ever begun, and ever taken.
        sent: AtomicU64,
        taken: AtomicU64,
        /// One more than a message's number, which is written last, and then the message.
        inbox: [[AtomicU64; 5]; INBOX_SLOTS],
        /// It goes on counting when there is no more room.
        marked: AtomicU64,
        /// A mark's first word is written last, and is not 0.
        marks: [[AtomicU64; 4]; MAX_MARKS],
    }
}

impl Map {
    #[inline(always)]
    pub(crate) fn watch(&self) -> &Watch {
        &self.mapping.tables().watch
    }

    /// All that races and traces cost while they are off.
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        self.watch().watchers.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn has_watcher(&self, watcher: u32) -> bool {
        self.watch().watchers.load(Relaxed) & watcher != 0
    }

    /// Where something lies in the machine's memory, which is the same in every process.
    pub(crate) fn offset_of<T: ?Sized>(&self, place: *const T) -> u64 {
        (place.addr() - std::ptr::from_ref(self.mapping.tables()).addr()) as u64
    }
}
