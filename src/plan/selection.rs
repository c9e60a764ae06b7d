//! What a communicator's settings leave to choose from.

use jumar_hal::{ErrorKind, Result};

use super::MAX_SEGMENTS;
use crate::Config;
use crate::algorithms::Wanted;
use crate::topology::{Digest, Dims};

/// An algorithm has at most two parts, each of which is cut into segments.
const MAX_DEPTH: u32 = MAX_SEGMENTS / 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) wanted: Wanted,
    pub(crate) dims: Option<Dims>,
    /// The segments of each part, if the user says.
    pub(crate) depth: Option<u32>,
}

impl Selection {
    pub(crate) fn new(config: &Config, ranks: usize) -> Result<Self> {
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
        })
    }

    /// The same in every process that would pick the same plans.
    pub(crate) fn digest(&self) -> u64 {
        let mut digest = Digest::new();
        digest.text(&self.wanted.name());
        digest.numbers(&[self.depth.unwrap_or(0)]);
        digest.numbers(self.dims.as_ref().map_or(&[], Dims::sizes));
        digest.finish()
    }
}
