//! Who last touched each byte of the machine's memory, and which bytes hold nothing yet.

use std::ops::Range;

use jumar_hal::ranges::{RangeMap, RangeSet};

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

impl Shadow {
    /// The first access to `range` that `clock` does not know of, and that `matters`.
    pub(super) fn conflict(
        &self,
        range: &Range<u64>,
        clock: &Clock,
        is_write: bool,
        matters: impl Fn(&Actor) -> bool,
    ) -> Option<Conflict> {
        let writes = self.writes.within(range);
        let reads = is_write.then(|| self.reads.within(range)).into_iter();
        let reads =
            (reads.flatten()).flat_map(|(at, all)| all.iter().map(move |r| (at.clone(), r, false)));
        let mut earlier = writes.map(|(at, write)| (at, write, true)).chain(reads);
        let (at, access, wrote) =
            earlier.find(|(_, access, _)| !clock.knows(access.stamp) && matters(&access.actor))?;
        Some(Conflict {
            range: at,
            actor: access.actor,
            wrote,
        })
    }

    pub(super) fn read(&mut self, range: &Range<u64>, access: Access, clock: &Clock) {
        self.reads.update(range, |reads| {
            reads.retain(|read| !clock.knows(read.stamp));
            reads.push(access);
        });
    }

    pub(super) fn write(&mut self, range: &Range<u64>, access: Access) {
        self.reads.remove(range);
        self.writes.insert(range.clone(), access);
    }

    /// The first blank bytes of `range`, and who made them from bytes that were never written.
    pub(super) fn blank(&self, range: &Range<u64>) -> Option<(Range<u64>, Option<Actor>)> {
        let (at, &reader) = self.blanks.within(range).next()?;
        Some((at, reader))
    }

    pub(super) fn fill(&mut self, range: &Range<u64>) {
        self.blanks.remove(range);
    }

    /// Makes the bytes at `to` blank where their source is. A reduce leaves blank what was.
    pub(super) fn carry(&mut self, from: &Range<u64>, to: &Range<u64>, reduces: bool, by: Actor) {
        let moved = |(Range { start, end }, reader): (_, &Option<Actor>)| {
            let at = start - from.start + to.start..end - from.start + to.start;
            (at, reader.or(Some(by)))
        };
        let mut blanks: Vec<_> = self.blanks.within(from).map(moved).collect();
        if reduces {
            let own = self.blanks.within(to);
            blanks.extend(own.map(|(at, reader)| (at, reader.or(Some(by)))));
        }
        self.fill(to);
        if !self.pinned.contains(to.start) {
            (blanks.into_iter()).for_each(|(at, reader)| self.blanks.insert(at, reader));
        }
    }

    /// Starts the history of `range` anew.
    pub(super) fn forget(&mut self, range: &Range<u64>) {
        self.writes.remove(range);
        self.reads.remove(range);
        self.blanks.remove(range);
        self.pinned.remove(range);
    }

    pub(super) fn allocate(&mut self, range: &Range<u64>, is_pinned: bool) {
        self.forget(range);
        match is_pinned {
            true => self.pinned.insert(range.clone(), ()),
            false => self.blanks.insert(range.clone(), None),
        }
    }

    /// Forgets what the engines of some devices did to `range`.
    pub(super) fn forget_devices(&mut self, range: &Range<u64>, is_gone: impl Fn(u32) -> bool) {
        let is_gone = |a: &Access| a.actor.unit != Unit::Host && is_gone(a.actor.device);
        self.writes.retain(range, |write| !is_gone(write));
        self.reads.retain(range, |reads| {
            reads.retain(|read| !is_gone(read));
            !reads.is_empty()
        });
    }
}
