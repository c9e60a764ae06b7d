//! Orders each rank's transfers so that ranks do not all turn to the same peer at once.

use foldhash::HashSet;

use crate::plan::accesses::Accesses;
use crate::plan::clock::Event;
use crate::plan::{Move, Rank, Routes, Steps};

/// Local moves come first, in their order. A rank keeps the whole order of a step in which a move
/// depends on a transfer.
pub(super) fn stagger(mut steps: Steps, routes: &Routes, may_be_in_place: bool) -> Steps {
    let mut accesses = Accesses::new(steps.layout, may_be_in_place);
    for (index, moves) in steps.steps.iter_mut().enumerate() {
        let mut bound = HashSet::default();
        for &(by, step) in moves.iter() {
            let [local, transfer] = [0, 1].map(|kind| Event::after(by, 2 * index + kind));
            if accesses
                .conflicts(step)
                .any(|(_, access)| access.event == transfer)
            {
                bound.insert(by);
            }
            accesses.add(
                step,
                if step.from.rank == step.to.rank {
                    local
                } else {
                    transfer
                },
            );
        }
        moves.sort_by_cached_key(|&(by, step): &(Rank, Move)| {
            let peer = step.from.rank + step.to.rank - by;
            (
                by,
                (!bound.contains(&by)).then(|| routes.distance(by, peer)),
            )
        });
    }
    steps
}
