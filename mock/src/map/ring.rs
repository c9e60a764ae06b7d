//! Rings of descriptors and of completions.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use jumar_tables::Slot;

use super::sync::{AtomicU64, fence};
use super::{Engine, Map};

impl Engine {
    /// The doorbell. It gives the engine the slots before `tail`.
    #[inline(always)]
    pub(crate) fn set_tail(&self, tail: u32) {
        self.tail.store(tail, Release);
    }

    #[inline(always)]
    pub(crate) fn tail(&self) -> u32 {
        self.tail.load(Acquire)
    }

    /// Gives software the slots before `head`, and the memory that their entries used.
    #[inline(always)]
    pub(crate) fn set_head(&self, head: u32) {
        self.head.store(head, Release);
    }

    #[inline(always)]
    pub(crate) fn head(&self) -> u32 {
        self.head.load(Acquire)
    }
}

/// Slots of 64 bytes. Accesses are relaxed: the doorbell and the head order them.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a>(&'a [[AtomicU64; 8]]);

impl Ring<'_> {
    #[inline]
    pub(crate) fn depth(self) -> u32 {
        self.0.len() as u32
    }

    #[inline]
    pub(crate) fn next(self, index: u32) -> u32 {
        if index + 1 == self.depth() {
            0
        } else {
            index + 1
        }
    }

    /// How many slots from `tail` on may be written.
    #[inline]
    pub(crate) fn room(self, engine: &Engine, tail: u32) -> u32 {
        let head = engine.head();
        // Whoever reads what is written next also reads this head: see `Map::oldest_entry`.
        fence(Release);
        // One slot always stays free, so that a full ring is not taken for an empty one.
        match head > tail {
            true => head.min(self.depth()) - tail - 1,
            false => self.depth() - (tail - head) - 1,
        }
    }

    /// A copy of a slot, so that what is parsed cannot change. Beyond the ring it is zeros.
    #[inline]
    pub(crate) fn read(self, index: u32) -> Slot {
        let words = self.0.get(index as usize);
        words.map_or([0; 8], |words| {
            words.each_ref().map(|word| word.load(Relaxed))
        })
    }

    /// Asks the cache for `count` slots from `index` on. A ring is too long to stay there for a lap.
    #[inline]
    pub(crate) fn prefetch(self, index: u32, count: usize) {
        self.0
            .iter()
            .skip(index as usize)
            .take(count)
            .for_each(|line| super::prefetch(line));
    }

    #[inline]
    pub(crate) fn write(self, index: u32, slot: Slot) {
        for (cell, word) in self.0[index as usize].iter().zip(slot) {
            cell.store(word, Relaxed);
        }
    }
}

/// Entries of `N` words or fewer, which the first word publishes.
#[derive(Clone, Copy)]
pub(crate) struct Completions<'a> {
    words: &'a [AtomicU64],
    entry_words: usize,
    depth: u64,
}

impl Completions<'_> {
    /// The slot of the `nth` entry ever written.
    #[inline]
    pub(crate) fn slot(self, nth: u64) -> u32 {
        self.lap_and_slot(nth).1 as u32
    }

    /// The phase of the `nth` entry ever written: set on the first lap, clear on the second.
    #[inline]
    pub(crate) fn phase(self, nth: u64) -> bool {
        self.lap_and_slot(nth).0.is_multiple_of(2)
    }

    /// A division would cost as much as the rest of a completion.
    #[inline]
    fn lap_and_slot(self, nth: u64) -> (u64, u64) {
        match self.depth.is_power_of_two() {
            true => (nth >> self.depth.trailing_zeros(), nth & (self.depth - 1)),
            false => (nth / self.depth, nth % self.depth),
        }
    }

    #[inline]
    fn entry(&self, nth: u64) -> &[AtomicU64] {
        let first = self.slot(nth) as usize * self.entry_words;
        let entry = self.words.get(first..first + self.entry_words);
        entry.unwrap_or_default()
    }

    #[inline]
    pub(crate) fn write(self, nth: u64, entry: &[u64]) {
        for (cell, &word) in self.entry(nth).iter().zip(entry).rev() {
            cell.store(word, Release);
        }
        let next = self.entry(nth + 1).iter().take(1);
        next.for_each(|line| super::prefetch(line));
    }

    #[inline]
    pub(crate) fn read<const N: usize>(self, nth: u64) -> [u64; N] {
        let mut entry = [0; N];
        for (word, cell) in entry.iter_mut().zip(self.entry(nth)) {
            *word = cell.load(Acquire);
        }
        entry
    }
}

impl Map {
    #[inline]
    pub(crate) fn ring(&self, engine: &Engine) -> Ring<'_> {
        let len = u64::from(engine.depth.load(Relaxed)) * size_of::<Slot>() as u64;
        let bytes = self.bytes(engine.ring.load(Relaxed), len);
        Ring(bytes.map_or(&[], |bytes| bytes.atomics()))
    }

    /// What has been submitted, and the first entry of that which has not finished.
    ///
    /// `submitted` gives the tail and a count that never repeats. Another thread may be submitting.
    #[inline(always)]
    pub(crate) fn oldest_entry(
        &self,
        engine: &Engine,
        submitted: impl Fn() -> (u32, u64),
    ) -> (u64, Option<Slot>) {
        loop {
            // In this order, or a tail that came round to an old head would mean an empty ring.
            let (tail, count) = submitted();
            let head = engine.head();
            if head == tail {
                return (count, None);
            }
            let slot = self.ring(engine).read(head);
            // A slot that the head has left may have been written again.
            fence(Acquire);
            if head == engine.head() && (tail, count) == submitted() {
                return (count, Some(slot));
            }
        }
    }

    #[inline]
    pub(crate) fn completions(&self, engine: &Engine, entry_bytes: u32) -> Completions<'_> {
        let depth = u64::from(engine.completion_depth.load(Relaxed)).max(1);
        let bytes = self.bytes(
            engine.completions.load(Relaxed),
            depth * u64::from(entry_bytes),
        );
        Completions {
            words: bytes.map_or(&[], |bytes| bytes.atomics()),
            entry_words: entry_bytes as usize / size_of::<u64>(),
            depth,
        }
    }
}
