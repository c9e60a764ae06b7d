//! Who last touched each byte of the machine's memory, and which bytes hold nothing yet.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::clock::{Clock, Stamp};
use super::{Actor, Unit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) stamp: Stamp,
    pub(super) actor: Actor,
}

/// An earlier access that nothing orders before a new one.
pub(super) struct Conflict {
    pub(super) range: Range<u64>,
    pub(super) actor: Actor,
    pub(super) wrote: bool,
}

/// By offset. No range given to it is empty.
#[derive(Default)]
pub(super) struct Shadow {
    writes: RangeMap<u64, Access>,
    /// Those since the last write, less each that a later one comes after.
    reads: RangeMap<u64, Vec<Access>>,
    /// Bytes never written, or made from such bytes: then with the task that first read those.
    blanks: RangeMap<u64, Option<Actor>>,
    /// The host writes these unseen, so they are never blank.
    pinned: RangeSet<u64>,
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Shadow {
    /// The first access to `range` that `clock` does not know of, and that `matters`.
    pub(super) fn conflict(
        &self,
        range: &Range<u64>,
        clock: &Clock,
        is_write: bool,
        matters: impl Fn(&Actor) -> bool,
    ) -> Option<Conflict> {
        let writes = self.writes.overlapping(range);
        let reads = is_write.then(|| self.reads.overlapping(range)).into_iter();
        let reads = (reads.flatten()).flat_map(|(at, all)| all.iter().map(move |r| (at, r, false)));
        let mut earlier = writes.map(|(at, write)| (at, write, true)).chain(reads);
        let (at, access, wrote) =
            earlier.find(|(_, access, _)| !clock.knows(access.stamp) && matters(&access.actor))?;
        Some(Conflict {
            range: common(at, range),
            actor: access.actor,
            wrote,
        })
    }

    pub(super) fn read(&mut self, range: &Range<u64>, access: Access, clock: &Clock) {
        let unordered = |(at, reads): (&Range<u64>, &Vec<Access>)| {
            let mut kept = reads.clone();
            kept.retain(|read| !clock.knows(read.stamp));
            (!kept.is_empty()).then(|| (common(at, range), kept))
        };
        let shared: Vec<_> = (self.reads.overlapping(range).filter_map(unordered)).collect();
        self.reads.insert(range.clone(), vec![access]);
        for (at, mut reads) in shared {
            reads.push(access);
            self.reads.insert(at, reads);
        }
    }

    pub(super) fn write(&mut self, range: &Range<u64>, access: Access) {
        self.reads.remove(range.clone());
        self.writes.insert(range.clone(), access);
    }

    /// The first blank bytes of `range`, and who made them from bytes that were never written.
    pub(super) fn blank(&self, range: &Range<u64>) -> Option<(Range<u64>, Option<Actor>)> {
        let (at, &reader) = self.blanks.overlapping(range).next()?;
        Some((common(at, range), reader))
    }

    pub(super) fn fill(&mut self, range: &Range<u64>) {
        self.blanks.remove(range.clone());
    }

    /// Makes the bytes at `to` blank where their source is. A reduce leaves blank what was.
    pub(super) fn carry(&mut self, from: &Range<u64>, to: &Range<u64>, reduces: bool, by: Actor) {
        let moved = |(at, reader): (&Range<u64>, &Option<Actor>)| {
            let Range { start, end } = common(at, from);
            let at = start - from.start + to.start..end - from.start + to.start;
            (at, reader.or(Some(by)))
        };
        let mut blanks: Vec<_> = self.blanks.overlapping(from).map(moved).collect();
        if reduces {
            let own = self.blanks.overlapping(to);
            blanks.extend(own.map(|(at, reader)| (common(at, to), reader.or(Some(by)))));
        }
        self.fill(to);
        if !self.pinned.contains(&to.start) {
            self.blanks.extend(blanks);
        }
    }

    /// Starts the history of `range` anew.
    pub(super) fn forget(&mut self, range: &Range<u64>) {
        self.writes.remove(range.clone());
        self.reads.remove(range.clone());
        self.blanks.remove(range.clone());
        self.pinned.remove(range.clone());
    }

    pub(super) fn allocate(&mut self, range: &Range<u64>, is_pinned: bool) {
        self.forget(range);
        match is_pinned {
            true => self.pinned.insert(range.clone()),
            false => self.blanks.insert(range.clone(), None),
        }
    }

    /// Forgets what the engines of some devices did to `range`.
    pub(super) fn forget_devices(&mut self, range: &Range<u64>, is_gone: impl Fn(u32) -> bool) {
        let is_gone = |a: &Access| a.actor.unit != Unit::Host && is_gone(a.actor.device);
        let writes = self.writes.overlapping(range).filter(|(_, w)| is_gone(w));
        for at in writes.map(|(at, _)| common(at, range)).collect::<Vec<_>>() {
            self.writes.remove(at);
        }
        let reads = self.reads.overlapping(range);
        let reads = reads.filter(|(_, reads)| reads.iter().any(is_gone));
        let reads = reads.map(|(at, reads)| (common(at, range), reads.clone()));
        for (at, mut reads) in reads.collect::<Vec<_>>() {
            reads.retain(|read| !is_gone(read));
            self.reads.insert(at, reads);
        }
    }
}
