//! Data goes round, from each rank to its neighbour.

use super::rule::{self, Send};
use super::{Built, Draft};
use crate::Collective;
use crate::plan::{Area, Move};

/// Each member passes on the block that it got last.
fn round(size: u32) -> Vec<Vec<Send>> {
    let step = |behind| {
        vec![Send {
            to: 1,
            first: size - behind,
            count: 1,
        }]
    };
    (0..size - 1).map(step).collect()
}

pub(super) fn build(draft: &mut Draft<'_>) -> Built {
    match draft.goal.collective {
        Collective::AllToAll => all_to_all(draft),
        _ => rule::flat(draft, round),
    }
}

/// Slot `j` of scratch holds a block that travels `j` ranks in all. Steps alternate between two
/// rows of slots.
fn all_to_all(draft: &mut Draft<'_>) -> Built {
    let ranks = draft.goal.ranks;
    let slots = |rank, hops: u32, first: u32, end: u32| {
        let row = hops % 2 * ranks;
        Area::Scratch.of(rank, row + first..row + end)
    };
    for rank in draft.ranks_from(0) {
        draft.add(
            rank,
            Move::copy(Area::Input.at(rank, rank), Area::Output.at(rank, rank)),
        )?;
        for (blocks, slot) in [(rank + 1..ranks, 1), (0..rank, ranks - rank)] {
            let from = Area::Input.of(rank, blocks);
            if from.len > 0 {
                draft.add(
                    rank,
                    Move::copy(from, slots(rank, 0, slot, slot + from.len)),
                )?;
            }
        }
    }
    for hops in 1..ranks {
        draft.next_step();
        for rank in draft.ranks_from(0) {
            let (previous, origin) = ((rank + ranks - 1) % ranks, (rank + ranks - hops) % ranks);
            let arrived = slots(previous, hops - 1, hops, hops + 1);
            draft.add(rank, Move::copy(arrived, Area::Output.at(rank, origin)))?;
            if hops + 1 < ranks {
                let onward = slots(previous, hops - 1, hops + 1, ranks);
                draft.add(rank, Move::copy(onward, slots(rank, hops, hops + 1, ranks)))?;
            }
        }
    }
    Ok(())
}
