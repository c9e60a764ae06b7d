//! Every rank deals with every other directly.

use super::rule::{self, Send};
use super::{Built, Draft, Unfit};
use crate::Collective;
use crate::plan::{Area, Move};

/// Each member gives its block to all others at once.
pub(super) fn direct(size: u32) -> Vec<Vec<Send>> {
    let send = |to| Send {
        to,
        first: 0,
        count: 1,
    };
    vec![(1..size).map(send).collect()]
}

/// All data goes straight to where it is needed, in one step.
pub(super) fn one_shot(draft: &mut Draft<'_>) -> Built {
    for rank in draft.ranks_from(0) {
        match draft.goal.collective {
            // The same order on every rank gives every rank the same bits.
            Collective::AllReduce => draft.ranks_from(0).try_for_each(|peer| {
                let (from, to) = (Area::Input.at(peer, 0), Area::Output.at(rank, 0));
                let reduces = peer > 0;
                draft.add(rank, Move { from, to, reduces })
            })?,
            Collective::AllToAll => draft.ranks_from(rank).try_for_each(|peer| {
                draft.add(
                    rank,
                    Move::copy(Area::Input.at(rank, peer), Area::Output.at(peer, rank)),
                )
            })?,
            _ => return rule::flat(draft, direct),
        }
    }
    Ok(())
}

/// Each rank gets one part of the result, then hands it to all.
pub(super) fn two_shot(draft: &mut Draft<'_>) -> Built {
    match draft.goal.collective {
        Collective::AllReduce => rule::flat(draft, direct),
        Collective::Broadcast => {
            draft.chunks_per_block = draft.goal.ranks;
            draft.ranks_from(0).try_for_each(|rank| {
                let (source, own) = (
                    Area::Input.at(draft.goal.root, rank),
                    Area::Output.at(rank, rank),
                );
                draft.add(rank, Move::copy(source, own))?;
                let mut peers = draft.ranks_from(rank).skip(1);
                peers.try_for_each(|peer| {
                    draft.add(rank, Move::copy(own, Area::Output.at(peer, rank)))
                })
            })
        }
        _ => Err(Unfit::Collective),
    }
}
