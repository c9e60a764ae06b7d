//! Bounds the time and the memory that a user's plan can make the checker take.
//!
//! Counting operations is not enough: one move can cover any number of ranges with different pasts.

use foldhash::HashMap;

use super::{At, Property, Verdict};
use crate::plan::Move;
use crate::plan::accesses::Accesses;
use crate::plan::clock::Clock;

const MAX_RANGES: usize = 1 << 22;
const MAX_READERS: usize = 1 << 26;
const MAX_CLOCK_ENTRIES: usize = 1 << 28;

/// What one pass over a plan has taken.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    is_limited: bool,
    ranges: usize,
    readers: usize,
}

/// The clocks of records that are not yet waited for: how many share each bulk.
#[derive(Default)]
pub(super) struct Held(HashMap<Option<*const Vec<u32>>, usize>);

impl Effort {
    pub(super) const LIMITED: Self = Self {
        is_limited: true,
        ranges: 0,
        readers: 0,
    };
    pub(super) const UNLIMITED: Self = Self {
        is_limited: false,
        ..Self::LIMITED
    };

    pub(super) fn access(&mut self, at: At, accesses: &Accesses, step: Move) -> Verdict {
        if !self.is_limited {
            return Ok(());
        }
        let (ranges, readers) = accesses.clutter(step);
        self.spend(at, ranges, readers)
    }

    pub(super) fn spend(&mut self, at: At, ranges: usize, readers: usize) -> Verdict {
        self.ranges += ranges;
        self.readers += readers;
        self.allow(
            at,
            self.ranges,
            MAX_RANGES,
            "ranges that earlier moves have cut",
        )?;
        self.allow(
            at,
            self.readers,
            MAX_READERS,
            "earlier reads of the same chunks",
        )
    }

    pub(super) fn hold(&self, at: At, entries: usize) -> Verdict {
        self.allow(
            at,
            entries,
            MAX_CLOCK_ENTRIES,
            "clock entries for pending records",
        )
    }

    fn allow(&self, at: At, taken: usize, limit: usize, what: &str) -> Verdict {
        if !self.is_limited || taken <= limit {
            return Ok(());
        }
        let why = format_args!("{at}: too intricate to check: it takes more than {limit} {what}");
        Property::WellFormed.fails_at(at, None, why)
    }
}

impl Held {
    /// Gives the number of different bulks.
    pub(super) fn add(&mut self, clock: &Clock) -> usize {
        *self.0.entry(clock.bulk()).or_default() += 1;
        self.0.len()
    }

    pub(super) fn release(&mut self, clock: &Clock) {
        if let Some(sharers @ 2..) = self.0.get_mut(&clock.bulk()) {
            *sharers -= 1;
        } else {
            self.0.remove(&clock.bulk());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Collective;
    use crate::plan::clock::Event;
    use crate::plan::{Area, Goal, Layout};

    #[test]
    fn a_move_over_many_pasts_counts_for_each() {
        let goal = Goal {
            collective: Collective::Gather,
            ranks: 1,
            root: 0,
        };
        let layout = Layout {
            goal,
            chunks_per_block: 1,
            segments: 1,
        };
        let mut accesses = Accesses::new(layout, false);
        for chunk in 0..11 {
            let step = Move::copy(Area::Input.at(0, 0), Area::Scratch.at(0, chunk));
            accesses.add(step, Event::after(0, chunk as usize));
        }
        let wide = Move::copy(Area::Scratch.of(0, 0..11), Area::Scratch.of(0, 11..22));
        let mut effort = Effort {
            ranges: MAX_RANGES - 10,
            ..Effort::LIMITED
        };
        assert_eq!(effort.access(At(0, 11), &accesses, wide), Ok(()));
        let refusal = effort.access(At(0, 12), &accesses, wide).unwrap_err();
        assert!(
            refusal
                .message
                .starts_with("rank 0, step 12: too intricate to check")
        );
    }
}
