//! What a communicator's settings leave to choose from.

use jumar_hal::{ErrorKind, Result};

use super::{Choice, Size};
use crate::algorithms::Wanted;
use crate::plan::{Buffers, CheckedPlan, MAX_SEGMENTS};
use crate::topology::{Digest, Dims, Topology};
use crate::{Call, Config};

/// An algorithm has at most two parts, each of which is cut into segments.
const MAX_DEPTH: u32 = MAX_SEGMENTS / 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) wanted: Wanted,
    pub(crate) dims: Option<Dims>,
    /// The segments of each part, if the user says.
    pub(crate) depth: Option<u32>,
    /// The user's own. A menu is made from what [`Self::for_call`] leaves of them.
    pub(super) plans: Vec<CheckedPlan>,
}

impl Selection {
    pub(crate) fn new(config: &Config, topology: &Topology) -> Result<Self> {
        let ranks = topology.ranks();
        let refuse = |why: String| Err(ErrorKind::InvalidArgument.because(why));
        if let Some(dims) = config
            .dims
            .as_ref()
            .filter(|dims| dims.ranks() as usize != ranks)
        {
            let shaped = dims.ranks();
            return refuse(format!(
                "the shape {dims} has {shaped} ranks, but the topology has {ranks}"
            ));
        }
        if let Some(depth) = config
            .segments
            .filter(|depth| !(1..=MAX_DEPTH).contains(depth))
        {
            return refuse(format!(
                "there can be 1 to {MAX_DEPTH} segments, not {depth}"
            ));
        }
        Ok(Self {
            wanted: config.algorithm.as_deref().unwrap_or("auto").parse()?,
            dims: config.dims.clone(),
            depth: config.segments,
            plans: CheckedPlan::usable(&config.plans, topology)?,
        })
    }

    /// What is left for one call: at most one plan of the user's.
    pub(crate) fn for_call(&self, call: Call, buffers: Buffers) -> Result<Self> {
        let plans = CheckedPlan::pick(&self.plans, call, buffers)?
            .into_iter()
            .cloned()
            .collect();
        Ok(Self {
            plans,
            ..self.clone()
        })
    }

    /// The plan that runs as written, if [`Self::for_call`] has left one.
    pub(crate) fn written(&self, size: Size) -> Option<Result<Choice>> {
        self.plans.first()?.as_written(size)
    }

    /// The same in every process that would pick the same plans.
    pub(crate) fn digest(&self) -> u64 {
        let mut digest = Digest::new();
        digest.text(&self.wanted.name());
        digest.numbers(&[self.depth.unwrap_or(0)]);
        digest.numbers(self.dims.as_ref().map_or(&[], Dims::sizes));
        for plan in &self.plans {
            digest.numbers(&[plan.digest() as u32, (plan.digest() >> 32) as u32]);
        }
        digest.finish()
    }
}
