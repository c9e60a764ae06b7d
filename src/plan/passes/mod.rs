//! From an algorithm's steps to a plan that can run.

mod divert;
mod interleave;
mod pull;
mod relay;
mod spread;
mod stagger;
mod synchronise;

use super::{Buffers, Plan, Routes, Steps};
use crate::Collective;

/// The choices that an algorithm leaves open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The segments that each part is cut into.
    pub(crate) depth: u32,
    pub(crate) has_lanes: bool,
    pub(crate) signalling: Signalling,
    /// Whether ranks with plain buffers fetch their results.
    pub(crate) pulls: bool,
}

/// What happens where many ranks wait for many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signalling {
    /// Each pair has a signal, and all go at once.
    Direct,
    /// They meet at one of them, which takes two signals a rank.
    Pooled,
}

/// The plan of an algorithm's parts, with the steps that it was last.
pub(crate) fn run(
    parts: &[Steps],
    routes: &Routes,
    buffers: Buffers,
    tuning: Tuning,
) -> (Steps, Plan) {
    let parts = parts
        .iter()
        .map(|part| adapt(part.clone(), routes, buffers, tuning.pulls));
    let mut steps = interleave::interleave(&parts.collect::<Vec<_>>(), tuning.depth);
    let may_be_in_place = buffers != Buffers::Registered { in_place: false };
    if tuning.has_lanes {
        steps = spread::spread(steps, routes, may_be_in_place);
    }
    if tuning.signalling == Signalling::Direct {
        steps = stagger::stagger(steps, routes, may_be_in_place);
    }
    let in_place = buffers == Buffers::Registered { in_place: true };
    let plan = synchronise::synchronise(&steps, routes, in_place, tuning.signalling);
    (steps, plan)
}

/// Rewrites one segment's `steps` for the links and the buffers that there are.
fn adapt(steps: Steps, routes: &Routes, buffers: Buffers, pulls: bool) -> Steps {
    if steps.layout.goal.collective == Collective::Barrier {
        return steps;
    }
    let steps = relay::relay(steps, routes);
    match buffers {
        Buffers::Registered { in_place: false } => steps,
        Buffers::Registered { in_place: true } => {
            let mut steps = divert::protect_inputs(steps);
            let layout = steps.layout;
            for step in &mut steps.steps {
                step.retain(|(_, step)| !layout.is_idle_in_place(step));
            }
            steps
        }
        Buffers::Plain if pulls => divert::protect_inputs(divert::stage(pull::pull(steps))),
        Buffers::Plain => divert::protect_inputs(divert::stage(steps)),
    }
}
