//! Every rank deals with every other directly.

use super::grid::{self, Rooted};
use super::rule::{Rule, Send};
use super::tree::Tree;
use super::{Built, Draft, Unfit};
use crate::Collective;
use crate::plan::{Area, Move};

/// Each member gives its block to all others at once.
pub(super) const RULE: Rule = Rule {
    name: "mesh",
    rounds: |_| 1,
    sends: |size, _, member| {
        let send = |distance| Send::round(size, member + distance, member, 1);
        (1..size).flat_map(send).collect()
    },
    hop: Some(|_, _, distance| distance),
    tree: |size, root| Tree::counted_from(root, size, [(1..size).map(|child| (0, child))]),
    is_tree: false,
    twin: None,
};

/// All data goes straight to where it is needed, in one step.
pub(super) fn one_shot(draft: &mut Draft<'_>) -> Built {
    if draft.goal.collective != Collective::AllReduce {
        return grid::flat(draft, &RULE, Rooted::Tree);
    }
    draft.expect_each(draft.goal.ranks.into())?;
    // The same order on every rank gives every rank the same bits.
    draft.ranks_from(0).try_for_each(|rank| {
        draft.ranks_from(0).try_for_each(|peer| {
            let (from, to) = (Area::Input.at(peer, 0), Area::Output.at(rank, 0));
            draft.add(rank, Move::new(from, to, peer > 0))
        })
    })
}

/// Each rank gets one part of the result, then hands it on.
pub(super) fn two_shot(draft: &mut Draft<'_>) -> Built {
    use Collective::{AllReduce, Barrier, Broadcast, Reduce};
    match draft.goal.collective {
        AllReduce | Broadcast | Reduce | Barrier => grid::flat(draft, &RULE, Rooted::TwoShot),
        _ => Err(Unfit::Collective),
    }
}
