//! One rank does everything. That takes the fewest tasks, which is what small calls cost.

use super::{Built, Draft, Unfit};
use crate::Collective;
use crate::plan::{Area, Chunks, Move, Rank};

pub(super) fn build(draft: &mut Draft<'_>) -> Built {
    let (hub, ranks) = (draft.goal.root, draft.goal.ranks);
    let whole = |area: Area, rank| area.of(rank, 0..ranks);
    match draft.goal.collective {
        Collective::AllReduce => {
            fold(
                draft,
                |rank| Area::Input.at(rank, 0),
                Area::Output.at(hub, 0),
            )?;
            hand_out(draft, |rank| Area::Output.at(rank, 0))
        }
        Collective::AllGather => {
            for_all(draft, |rank| {
                Move::copy(Area::Input.at(rank, 0), Area::Output.at(hub, rank))
            })?;
            hand_out(draft, |rank| whole(Area::Output, rank))
        }
        Collective::ReduceScatter => {
            fold(
                draft,
                |rank| whole(Area::Input, rank),
                whole(Area::Scratch, hub),
            )?;
            for_all(draft, |rank| {
                Move::copy(Area::Scratch.at(hub, rank), Area::Output.at(rank, 0))
            })
        }
        Collective::AllToAll => {
            draft.expect_each(ranks.into())?;
            let row = |rank: Rank| Area::Scratch.of(hub, rank * ranks..(rank + 1) * ranks);
            for_all(draft, |rank| {
                Move::copy(whole(Area::Input, rank), row(rank))
            })?;
            draft.ranks_from(hub).try_for_each(|to| {
                for_all(draft, |from| {
                    Move::copy(row(from).part(to..to + 1), Area::Output.at(to, from))
                })
            })
        }
        Collective::Broadcast => for_all(draft, |rank| {
            Move::copy(Area::Input.at(hub, 0), Area::Output.at(rank, 0))
        }),
        Collective::Reduce => fold(
            draft,
            |rank| Area::Input.at(rank, 0),
            Area::Output.at(hub, 0),
        ),
        Collective::Scatter => for_all(draft, |rank| {
            Move::copy(Area::Input.at(hub, rank), Area::Output.at(rank, 0))
        }),
        Collective::Gather => for_all(draft, |rank| {
            Move::copy(Area::Input.at(rank, 0), Area::Output.at(hub, rank))
        }),
        Collective::Barrier => {
            (1..ranks).try_for_each(|rank| draft.signal(rank, hub))?;
            draft.next_step();
            (1..ranks).try_for_each(|rank| draft.signal(hub, rank))
        }
        _ => Err(Unfit::Collective),
    }
}

/// Has the hub make one move for each rank, its own first.
fn for_all(draft: &mut Draft<'_>, step: impl Fn(Rank) -> Move) -> Built {
    let hub = draft.goal.root;
    draft
        .ranks_from(hub)
        .try_for_each(|rank| draft.add(hub, step(rank)))
}

fn fold(draft: &mut Draft<'_>, input: impl Fn(Rank) -> Chunks, to: Chunks) -> Built {
    for_all(draft, |rank| Move::new(input(rank), to, rank != to.rank))
}

/// Copies the hub's result to everyone else.
fn hand_out(draft: &mut Draft<'_>, result: impl Fn(Rank) -> Chunks) -> Built {
    let hub = draft.goal.root;
    let mut others = draft.ranks_from(hub).skip(1);
    others.try_for_each(|rank| draft.add(hub, Move::copy(result(hub), result(rank))))
}
