//! Checks a user's steps before any pass has changed them, so that faults are in the user's terms.

use super::{At, Effort, Form, Property, Verdict, values};
use crate::Collective;
use crate::plan::accesses::Accesses;
use crate::plan::clock::Event;
use crate::plan::{Buffers, Move, Plan, Routes, Steps};

/// For registered buffers that are apart, with room for `scratch_chunks`.
pub(in crate::plan) fn check_steps(steps: &Steps, scratch_chunks: u32) -> Verdict {
    let layout = steps.layout;
    let numbered = steps.steps.iter().enumerate();
    let moves = numbered.flat_map(|(i, moves)| moves.iter().map(move |&(by, m)| (At(by, i), m)));
    let moves: Vec<_> = moves.collect();
    let form = Form {
        plan: &Plan::new(layout, scratch_chunks, Vec::new()),
        routes: &Routes::complete(layout.goal.ranks),
        buffers: Buffers::Registered { in_place: false },
        in_place: false,
    };
    let is_barrier = layout.goal.collective == Collective::Barrier;
    for &(at, step) in &moves {
        let ranks = [at.0, step.from.rank, step.to.rank];
        if let Some(rank) = ranks.into_iter().find(|&rank| rank >= layout.goal.ranks) {
            let ranks = layout.goal.ranks;
            let why = format_args!("{at}: there is no rank {rank}: the plan has {ranks}");
            return Property::WellFormed.fails_at(at, None, why);
        }
        if step != Move::signal(at.0, step.to.rank) {
            form.check_move(at, step)?;
        } else if !is_barrier {
            let why = format_args!("{at}: only a barrier has signals, or moves without chunks");
            return Property::WellFormed.fails_at(at, None, why);
        }
    }
    if is_barrier {
        return Ok(());
    }
    check_conflicts(steps, &moves)?;
    values::check(layout, false, &moves, Effort::LIMITED)
}

fn check_conflicts(steps: &Steps, moves: &[(At, Move)]) -> Verdict {
    // The passes go through the accesses in place too, and have no limit of their own.
    let mut ways = [false, true].map(|way| (Accesses::new(steps.layout, way), Effort::LIMITED));
    for &(at, step) in moves {
        let event = Event::after(at.0, at.1);
        let beside = (ways[0].0.conflicts(step))
            .find(|(_, other)| other.event.index() == at.1 && other.event.rank != at.0);
        if let Some((end, other)) = beside {
            let other = At(other.event.rank, at.1);
            let why = format_args!("{at} races with {other} on {end}");
            return Property::RaceFree.fails_at(at, end, why);
        }
        for (accesses, effort) in &mut ways {
            effort.access(at, accesses, step)?;
            accesses.add(step, event);
        }
    }
    Ok(())
}
