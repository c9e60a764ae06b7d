//! Four collectives from one rule for all-gather, on one level of groups or on several.
//!
//! All-gather pushes what the rule says. Reduce-scatter runs it backwards, pulling and reducing.
//! All-reduce is both, and a broadcast is the part that carries the root's block.

use std::ops::Range;

use rangemap::RangeSet;

use super::{Built, Draft, Unfit};
use crate::Collective;
use crate::plan::{Area, Chunks, Move, Rank, clip};

/// How the members of a group gather each other's blocks. Member 0 stands for all: the others do
/// the same, with every number counted from themselves, round the group.
pub(super) type Rule = fn(size: u32) -> Vec<Vec<Send>>;

/// Member 0 gives member `to` the blocks of members `first..first + count`.
#[derive(Clone, Copy)]
pub(super) struct Send {
    pub(super) to: u32,
    pub(super) first: u32,
    pub(super) count: u32,
}

/// Ranks on a grid. The first level's index changes fastest, and all-gather goes through it first.
pub(super) struct Grid {
    /// The size of each level's groups, and their rule.
    pub(super) levels: Vec<(u32, Rule)>,
    /// The rank at each position.
    pub(super) ranks: Vec<Rank>,
}

/// One rank gives another the blocks at some positions.
struct Handover {
    from: Rank,
    to: Rank,
    positions: Range<u32>,
}

/// One step of one level.
struct Round {
    size: u32,
    /// The positions that one member stands for.
    unit: u32,
    sends: Vec<Send>,
}

/// Builds the goal with `rule` over all ranks.
pub(super) fn flat(draft: &mut Draft<'_>, rule: Rule) -> Built {
    let grid = Grid {
        levels: vec![(draft.goal.ranks, rule)],
        ranks: draft.ranks_from(0).collect(),
    };
    grid.build(draft)
}

impl Grid {
    pub(super) fn build(&self, draft: &mut Draft<'_>) -> Built {
        // Where every chunk ends up everywhere, any rank may own any chunk. Numbering them by
        // position keeps each handover in one piece.
        let by_position = |positions| vec![positions];
        let in_order = self.ranks.is_sorted();
        let by_rank = |positions| {
            if in_order {
                vec![positions]
            } else {
                self.blocks_at(positions)
            }
        };
        match draft.goal.collective {
            Collective::AllReduce => {
                draft.chunks_per_block = draft.goal.ranks;
                self.reduce_scatter(draft, &by_position, Area::Output)?;
                self.all_gather(draft, &by_position)
            }
            Collective::AllGather => {
                for rank in draft.ranks_from(0) {
                    draft.add(
                        rank,
                        Move::copy(Area::Input.at(rank, 0), Area::Output.at(rank, rank)),
                    )?;
                }
                self.all_gather(draft, &by_rank)
            }
            Collective::ReduceScatter => self.reduce_scatter(draft, &by_rank, Area::Scratch),
            Collective::Broadcast => self.broadcast(draft),
            _ => Err(Unfit::Collective),
        }
    }

    /// The blocks of the ranks at `positions`, in runs.
    fn blocks_at(&self, positions: Range<u32>) -> Vec<Range<u32>> {
        let ranks = &self.ranks[positions.start as usize..positions.end as usize];
        let runs: RangeSet<u32> = ranks.iter().map(|&rank| rank..rank + 1).collect();
        runs.into_iter().collect()
    }

    fn rounds(&self) -> Vec<Round> {
        let mut rounds = Vec::new();
        let mut unit = 1;
        for &(size, rule) in &self.levels {
            rounds.extend(
                rule(size)
                    .into_iter()
                    .map(|sends| Round { size, unit, sends }),
            );
            unit *= size;
        }
        rounds
    }

    /// What the rank at `position` sends in `round`.
    fn handovers(&self, round: &Round, position: u32) -> impl Iterator<Item = Handover> {
        let Round { size, unit, .. } = *round;
        let member = position / unit % size;
        let base = position - position % (unit * size);
        round.sends.iter().flat_map(move |send| {
            let to = position - member * unit + (member + send.to) % size * unit;
            let first = (member + send.first) % size;
            let end = first + send.count;
            let parts = [first..end.min(size), 0..end.saturating_sub(size)];
            parts
                .into_iter()
                .filter(|part| !part.is_empty())
                .map(move |part| Handover {
                    from: self.ranks[position as usize],
                    to: self.ranks[to as usize],
                    positions: base + part.start * unit..base + part.end * unit,
                })
        })
    }

    fn all_handovers(&self, round: &Round) -> impl Iterator<Item = Handover> {
        (0..self.ranks.len() as u32).flat_map(|position| self.handovers(round, position))
    }

    fn all_gather(&self, draft: &mut Draft<'_>, chunks_at: &ChunksAt<'_>) -> Built {
        for round in self.rounds() {
            for Handover {
                from,
                to,
                positions,
            } in self.all_handovers(&round)
            {
                for chunks in chunks_at(positions) {
                    let own = Area::Output.of(from, chunks.clone());
                    draft.add(from, Move::copy(own, Area::Output.of(to, chunks)))?;
                }
            }
            draft.next_step();
        }
        Ok(())
    }

    fn reduce_scatter(&self, draft: &mut Draft<'_>, chunks_at: &ChunksAt<'_>, work: Area) -> Built {
        let mut partials = Partials {
            work,
            started: vec![RangeSet::new(); self.ranks.len()],
        };
        for round in self.rounds().iter().rev() {
            for Handover {
                from,
                to,
                positions,
            } in self.all_handovers(round)
            {
                for chunks in chunks_at(positions) {
                    partials.accumulate(draft, from, to, chunks)?;
                }
            }
            draft.next_step();
        }
        // A lone rank has nothing to add to its input.
        match self.ranks[..] {
            [rank] => partials.start(draft, rank, 0..1),
            _ => Ok(()),
        }
    }

    /// Receivers pull, so that they all work at once.
    fn broadcast(&self, draft: &mut Draft<'_>) -> Built {
        let root = draft.goal.root;
        let data = |rank| {
            if rank == root {
                Area::Input
            } else {
                Area::Output
            }
            .at(rank, 0)
        };
        draft.add(root, Move::copy(data(root), Area::Output.at(root, 0)))?;
        let mut positions = vec![0; self.ranks.len()];
        (0..)
            .zip(&self.ranks)
            .for_each(|(position, &rank)| positions[rank as usize] = position);
        let mut holders = vec![root];
        for round in self.rounds() {
            let sent = holders
                .iter()
                .flat_map(|&rank| self.handovers(&round, positions[rank as usize]));
            let wanted =
                sent.filter(|handover| handover.positions.contains(&positions[root as usize]));
            for Handover { from, to, .. } in wanted.collect::<Vec<_>>() {
                draft.add(to, Move::copy(data(from), data(to)))?;
                holders.push(to);
            }
            draft.next_step();
        }
        Ok(())
    }
}

type ChunksAt<'a> = dyn Fn(Range<u32>) -> Vec<Range<u32>> + 'a;

/// Where each rank's partial results are. Until a rank adds to a chunk, that is its input.
struct Partials {
    work: Area,
    started: Vec<RangeSet<u32>>,
}

impl Partials {
    /// Has `rank` add the partials of `peer` to its own.
    fn accumulate(
        &mut self,
        draft: &mut Draft<'_>,
        rank: Rank,
        peer: Rank,
        chunks: Range<u32>,
    ) -> Built {
        self.start(draft, rank, chunks.clone())?;
        let started = &self.started[peer as usize];
        let partial = started
            .overlapping(&chunks)
            .map(|part| self.work.of(peer, clip(part, &chunks)));
        let fresh = started.gaps(&chunks).map(|gap| Area::Input.of(peer, gap));
        let mut moves = partial
            .chain(fresh)
            .flat_map(|from| self.moves_home(rank, from));
        moves.try_for_each(|(from, to)| draft.add(rank, Move::reduce(from, to)))
    }

    fn start(&mut self, draft: &mut Draft<'_>, rank: Rank, chunks: Range<u32>) -> Built {
        for gap in self.started[rank as usize].gaps(&chunks) {
            let mut moves = self.moves_home(rank, Area::Input.of(rank, gap));
            moves.try_for_each(|(from, to)| draft.add(rank, Move::copy(from, to)))?;
        }
        self.started[rank as usize].insert(chunks);
        Ok(())
    }

    /// Pairs the parts of `from` with where `rank` keeps those chunks. Where the work is done in
    /// scratch, its own block goes straight to the output.
    fn moves_home(
        &self,
        rank: Rank,
        from: Chunks,
    ) -> impl Iterator<Item = (Chunks, Chunks)> + use<> {
        let (work, all) = (self.work, from.range());
        let own = if work == Area::Scratch {
            rank..rank + 1
        } else {
            0..0
        };
        let parts = [0..own.start, own.clone(), own.end..u32::MAX].map(|part| clip(&part, &all));
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(move |part| {
                let home = if part == own {
                    Area::Output.at(rank, 0)
                } else {
                    work.of(rank, part.clone())
                };
                (from.area.of(from.rank, part), home)
            })
    }
}
