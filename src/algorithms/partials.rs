//! Where each rank's partial results are. Until a rank adds to a chunk, that is its input.

use std::ops::Range;

use jumar_hal::ranges::RangeSet;

use super::{Built, Draft};
use crate::plan::{Area, Chunks, Move, Rank, clip};

/// Which partial results go straight to the output. The others lie in scratch.
#[derive(Clone, Copy)]
pub(super) enum Home {
    All,
    /// Each rank's of its own block.
    OwnBlock,
    /// All of the root's.
    Root,
}

pub(super) struct Partials {
    home: Home,
    root: Rank,
    started: Vec<RangeSet<u32>>,
}

impl Partials {
    pub(super) fn new(draft: &Draft<'_>, home: Home) -> Self {
        Self {
            home,
            root: draft.goal.root,
            started: vec![RangeSet::default(); draft.goal.ranks as usize],
        }
    }

    /// Has `rank` add the partials of `peer` to its own.
    pub(super) fn accumulate(
        &mut self,
        draft: &mut Draft<'_>,
        rank: Rank,
        peer: Rank,
        chunks: Range<u32>,
    ) -> Built {
        self.start(draft, rank, chunks.clone())?;
        let (started, area) = (&self.started[peer as usize], self.area(peer));
        let partial = started.within(&chunks);
        let partial = partial.map(|(part, ())| area.of(peer, part));
        let fresh = started.gaps(&chunks).map(|gap| Area::Input.of(peer, gap));
        let mut moves = (partial.chain(fresh)).flat_map(|from| self.moves_home(rank, from));
        moves.try_for_each(|(from, to)| draft.add(rank, Move::reduce(from, to)))
    }

    /// Has `rank` make its input the partials of those `chunks` that have none yet.
    pub(super) fn start(&mut self, draft: &mut Draft<'_>, rank: Rank, chunks: Range<u32>) -> Built {
        let mut is_new = false;
        for gap in self.started[rank as usize].gaps(&chunks) {
            let mut moves = self.moves_home(rank, Area::Input.of(rank, gap));
            moves.try_for_each(|(from, to)| draft.add(rank, Move::copy(from, to)))?;
            is_new = true;
        }
        if is_new {
            self.started[rank as usize].insert(chunks, ());
        }
        Ok(())
    }

    /// Where `rank` keeps partials, but for its own block.
    pub(super) fn area(&self, rank: Rank) -> Area {
        match self.home {
            Home::All => Area::Output,
            Home::Root if rank == self.root => Area::Output,
            Home::Root | Home::OwnBlock => Area::Scratch,
        }
    }

    /// Pairs the parts of `from` with where `rank` keeps those chunks.
    fn moves_home(
        &self,
        rank: Rank,
        from: Chunks,
    ) -> impl Iterator<Item = (Chunks, Chunks)> + use<> {
        let (area, all) = (self.area(rank), from.range());
        let own = match self.home {
            Home::OwnBlock => rank..rank + 1,
            Home::All | Home::Root => 0..0,
        };
        let parts = [0..own.start, own.clone(), own.end..u32::MAX].map(|part| clip(&part, &all));
        let parts = parts.into_iter().filter(|part| !part.is_empty());
        parts.map(move |part| {
            let home = match part == own {
                true => Area::Output.at(rank, 0),
                false => area.of(rank, part.clone()),
            };
            (from.area.of(from.rank, part), home)
        })
    }
}
