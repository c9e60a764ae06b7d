//! One rank does everything, or two do half each. That takes the fewest tasks, which is what small
//! calls cost.

use std::ops::Range;

use super::{Built, Draft, Unfit};
use crate::Collective::{self, *};
use crate::plan::{Area, Chunks, Move, Rank};

/// A rank that does the work of all on a share of the data.
struct Hub {
    rank: Rank,
    /// Its chunk, where blocks are cut.
    chunk: u32,
    /// Its blocks, where a buffer has one for each rank.
    blocks: Range<u32>,
}

pub(super) fn one(draft: &mut Draft<'_>) -> Built {
    build(draft, 1)
}

/// Lets a second core of a CPU help, unless all the work is the root's.
pub(super) fn two(draft: &mut Draft<'_>) -> Built {
    match draft.goal.collective {
        Scatter | Gather | Barrier => build(draft, 1),
        _ => build(draft, draft.goal.ranks.min(2)),
    }
}

fn build(draft: &mut Draft<'_>, hubs: u32) -> Built {
    let (collective, root, ranks) = (draft.goal.collective, draft.goal.root, draft.goal.ranks);
    if matches!(collective, AllReduce | Broadcast | Reduce) {
        draft.chunks_per_block = hubs;
    }
    if collective == AllToAll {
        draft.expect_each(ranks.into())?;
    }
    (0..hubs).try_for_each(|chunk| {
        let blocks = chunk * ranks / hubs..(chunk + 1) * ranks / hubs;
        let hub = Hub {
            rank: (root + blocks.start) % ranks,
            chunk,
            blocks,
        };
        hub.serve(draft, collective)
    })
}

impl Hub {
    fn serve(&self, draft: &mut Draft<'_>, collective: Collective) -> Built {
        let (hub, root, ranks) = (self.rank, draft.goal.root, draft.goal.ranks);
        let input = |rank| Area::Input.at(rank, self.chunk);
        let output = |rank| Area::Output.at(rank, self.chunk);
        match collective {
            AllReduce => {
                self.fold(draft, input, output(hub))?;
                self.hand_out(draft, output)
            }
            AllGather => {
                self.blocks.clone().try_for_each(|rank| {
                    let (from, to) = (Area::Input.at(rank, 0), Area::Output.at(hub, rank));
                    draft.add(hub, Move::copy(from, to))
                })?;
                self.hand_out(draft, |rank| Area::Output.of(rank, self.blocks.clone()))
            }
            ReduceScatter => {
                let sums = Area::Scratch.of(hub, 0..self.blocks.len() as u32);
                self.fold(
                    draft,
                    |rank| Area::Input.of(rank, self.blocks.clone()),
                    sums,
                )?;
                (0..).zip(self.blocks.clone()).try_for_each(|(at, rank)| {
                    let sum = sums.part(at..at + 1);
                    draft.add(hub, Move::copy(sum, Area::Output.at(rank, 0)))
                })
            }
            AllToAll => self.transpose(draft),
            Broadcast => {
                draft.add(hub, Move::copy(input(root), output(hub)))?;
                self.hand_out(draft, output)
            }
            Reduce if hub == root => self.fold(draft, input, output(hub)),
            Reduce => {
                let sum = Area::Scratch.at(hub, 0);
                self.fold(draft, input, sum)?;
                draft.add(hub, Move::copy(sum, output(root)))
            }
            Scatter => self.for_all(draft, |rank| {
                Move::copy(Area::Input.at(hub, rank), Area::Output.at(rank, 0))
            }),
            Gather => self.for_all(draft, |rank| {
                Move::copy(Area::Input.at(rank, 0), Area::Output.at(hub, rank))
            }),
            Barrier => {
                (1..ranks).try_for_each(|rank| draft.signal(rank, hub))?;
                draft.next_step();
                (1..ranks).try_for_each(|rank| draft.signal(hub, rank))
            }
            _ => Err(Unfit::Collective),
        }
    }

    /// What goes to another server is put together here first, and crosses in one piece.
    fn transpose(&self, draft: &mut Draft<'_>) -> Built {
        let (hub, ranks, width) = (self.rank, draft.goal.ranks, self.blocks.len() as u32);
        let row = |rank: Rank| Area::Scratch.of(hub, rank * width..(rank + 1) * width);
        let parcel = Area::Scratch.of(hub, ranks * width..ranks * (width + 1));
        self.for_all(draft, |rank| {
            Move::copy(Area::Input.of(rank, self.blocks.clone()), row(rank))
        })?;
        for (at, to) in (0..).zip(self.blocks.clone()) {
            let server = |rank: Rank| draft.topology.place(rank as usize).server;
            let (output, is_near) = (Area::Output.of(to, 0..ranks), server(to) == server(hub));
            let column = if is_near { output } else { parcel };
            self.for_all(draft, |from| {
                Move::copy(row(from).part(at..at + 1), column.part(from..from + 1))
            })?;
            if !is_near {
                draft.add(hub, Move::copy(parcel, output))?;
            }
        }
        Ok(())
    }

    /// Makes one move for each rank, its own first.
    fn for_all(&self, draft: &mut Draft<'_>, step: impl Fn(Rank) -> Move) -> Built {
        (draft.ranks_from(self.rank)).try_for_each(|rank| draft.add(self.rank, step(rank)))
    }

    fn fold(&self, draft: &mut Draft<'_>, input: impl Fn(Rank) -> Chunks, to: Chunks) -> Built {
        self.for_all(draft, |rank| Move::new(input(rank), to, rank != to.rank))
    }

    /// Copies its result to everyone else.
    fn hand_out(&self, draft: &mut Draft<'_>, result: impl Fn(Rank) -> Chunks) -> Built {
        let hub = self.rank;
        let mut others = draft.ranks_from(hub).skip(1);
        others.try_for_each(|rank| draft.add(hub, Move::copy(result(hub), result(rank))))
    }
}
