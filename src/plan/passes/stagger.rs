//! Orders each rank's transfers so that ranks do not all turn to the same peer at once.

use foldhash::HashSet;

use crate::plan::accesses::Accesses;
use crate::plan::clock::Event;
use crate::plan::{Move, Rank, Routes, Steps};

/// A rank whose moves in a step depend on each other keeps their order.
pub(super) fn stagger(mut steps: Steps, routes: &Routes, may_be_in_place: bool) -> Steps {
    let mut accesses = Accesses::new(steps.layout, may_be_in_place);
    for (index, moves) in steps.steps.iter_mut().enumerate() {
        let mut bound = HashSet::default();
        for &(by, step) in moves.iter() {
            let event = Event::after(by, index);
            if accesses
                .conflicts(step)
                .any(|(_, access)| access.event == event)
            {
                bound.insert(by);
            }
            accesses.add(step, event);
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
