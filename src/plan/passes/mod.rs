//! From an algorithm's steps to a plan that can run.

mod divert;
mod relay;
mod synchronise;

use super::{Buffers, Plan, Routes, Steps};

/// Rewrites `steps` for the links and the buffers that there are.
pub(crate) fn adapt(steps: Steps, routes: &Routes, buffers: Buffers) -> Steps {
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
        Buffers::Plain => divert::protect_inputs(divert::stage(steps)),
    }
}

/// Adds the notifies that adapted steps need.
pub(crate) fn finish(steps: &Steps, routes: &Routes, buffers: Buffers) -> Plan {
    synchronise::synchronise(
        steps,
        routes,
        buffers == Buffers::Registered { in_place: true },
    )
}
