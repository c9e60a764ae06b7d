//! Which of the user's plans runs a call, and in what form.

use std::sync::Arc;

use jumar_hal::{ErrorKind, Result};

use super::{Choice, Size, piece_of};
use crate::Call;
use crate::algorithms::Sketch;
use crate::plan::{Body, Buffers, CheckedPlan, MAX_MOVES, Routes, Steps, check};
use crate::topology::Topology;

impl CheckedPlan {
    /// Those of `plans` that a communicator on `topology` can be asked for, in an order of their own.
    pub(super) fn usable(plans: &[Self], topology: &Topology) -> Result<Vec<Self>> {
        let mut plans = plans.to_vec();
        for plan in plans.extract_if(.., |plan| plan.ranks() != topology.ranks()) {
            let (name, its, ours) = (plan.name(), plan.ranks(), topology.ranks());
            tracing::warn!("the plan {name} is for {its} ranks, so it never runs on these {ours}");
        }
        plans.sort_by_key(Self::digest);
        plans.dedup();
        for (index, plan) in plans.iter().enumerate() {
            if let Some(other) = plans[..index].iter().find(|other| other.rivals(plan)) {
                let (names, collective) = ([other, plan].map(Self::name), plan.collective());
                return Err(ErrorKind::InvalidArgument.because(format_args!(
                    "the plans {} serve the same calls of {collective}",
                    names.join(" and ")
                )));
            }
            if let Body::Programs(programs, buffers) = &plan.body
                && !topology.is_complete()
            {
                check::check_links(programs, &Routes::of(topology), *buffers).map_err(|fault| {
                    ErrorKind::Unsupported.because(format_args!(
                        "the plan {} does not fit this topology: {fault}",
                        plan.name
                    ))
                })?;
            }
        }
        Ok(plans)
    }

    fn serves(&self, buffers: Buffers) -> bool {
        self.buffers().is_none_or(|own| own == buffers)
    }

    fn rivals(&self, other: &Self) -> bool {
        self.goal() == other.goal() && other.buffers().is_none_or(|buffers| self.serves(buffers))
    }

    /// The one of the usable `plans` that runs `call`, if any is for it.
    pub(super) fn pick(plans: &[Self], call: Call, buffers: Buffers) -> Result<Option<&Self>> {
        let is_meant =
            |plan: &&Self| (plan.collective(), plan.root()) == (call.collective, call.root);
        let meant = || plans.iter().filter(is_meant);
        let fitting = meant().find(|plan| plan.serves(buffers));
        match (
            fitting,
            meant().find_map(|plan| Some((plan.name(), plan.buffers()?))),
        ) {
            (None, Some((name, proved))) => Err(ErrorKind::Unsupported.because(format_args!(
                "the plan {name} is proved for {proved}, but this call has {buffers}"
            ))),
            _ => Ok(fitting),
        }
    }

    /// For a menu, which cuts it into `depth` segments if the user says so.
    pub(super) fn sketch(&self, depth: Option<u32>) -> Result<(Arc<str>, Sketch)> {
        let (name, depth) = (&self.name, depth.unwrap_or(1) as usize);
        let Body::Steps(steps) = &self.body else {
            return Err(ErrorKind::Internal.because(format_args!("{name} has no steps")));
        };
        if steps.moves().count() * depth > MAX_MOVES {
            return Err(ErrorKind::Unsupported.because(format_args!(
                "in {depth} segments the plan {name} would have more than {MAX_MOVES} moves"
            )));
        }
        let sketch = Sketch {
            parts: vec![Steps::clone(steps)],
            is_pipelined: false,
        };
        Ok((Arc::clone(name), sketch))
    }

    /// `None` for steps, which need a menu.
    pub(super) fn as_written(&self, size: Size) -> Option<Result<Choice>> {
        let Body::Programs(plan, _) = &self.body else {
            return None;
        };
        let choice = piece_of(plan, size).map(|piece| Choice {
            time_ns: 0.0,
            algorithm: Arc::clone(&self.name),
            plan: Arc::clone(plan),
            piece,
        });
        Some(choice.ok_or_else(|| {
            ErrorKind::Exhausted.because(format_args!(
                "the staging area has {} bytes, and the plan {} needs at least {}",
                size.scratch_bytes,
                self.name,
                plan.all_scratch_chunks() * size.element_bytes
            ))
        }))
    }
}
