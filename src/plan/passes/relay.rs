//! Carries data between ranks that share no link through the scratch of the ranks between them.

use crate::plan::{Area, Chunks, Move, Rank, Routes, Steps};

/// A move keeps its place in its step, but reads or writes a neighbour's scratch. Steps before it
/// bring the data there, or steps after it take the data on.
pub(super) fn relay(mut steps: Steps, routes: &Routes) -> Steps {
    if routes.is_complete() {
        return steps;
    }
    let first_free = steps.scratch_chunks();
    for mut moves in std::mem::take(&mut steps.steps) {
        let mut free = vec![first_free; steps.layout.goal.ranks as usize];
        // Both are indexed by the distance from the step.
        let mut before: Vec<Vec<(Rank, Move)>> = Vec::new();
        let mut after = before.clone();
        for (by, step) in &mut moves {
            let pulls = step.from.rank != *by;
            let far = if pulls { step.from } else { step.to };
            if routes.are_linked(*by, far.rank) {
                continue;
            }
            let stop = |rank: Rank| {
                if rank == far.rank {
                    return far;
                }
                free[rank as usize] += far.len;
                Area::Scratch.of(rank, free[rank as usize] - far.len..free[rank as usize])
            };
            let stops: Vec<Chunks> = routes.hops(*by, far.rank).map(stop).collect();
            let legs = if pulls { &mut before } else { &mut after };
            legs.resize(legs.len().max(stops.len() - 1), Vec::new());
            for (leg, pair) in legs.iter_mut().zip(stops.windows(2)) {
                let (near, further) = (pair[0], pair[1]);
                let hop = match (pulls, step.reduces && further == far) {
                    (true, _) => Move::copy(further, near),
                    (false, true) => Move::reduce(near, further),
                    (false, false) => Move::copy(near, further),
                };
                leg.push((near.rank, hop));
            }
            match pulls {
                true => step.from = stops[0],
                false => *step = Move::copy(step.from, stops[0]),
            }
        }
        steps
            .steps
            .extend(before.into_iter().rev().chain([moves]).chain(after));
    }
    steps
}
