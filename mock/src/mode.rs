//! Whether a machine runs as fast as it can or in modelled time, and the links of that model.

use std::fmt;

use jumar_hal::{Chip, Costs};

/// How a [`Machine`](crate::Machine) runs its engines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// As fast as the host can, on any thread.
    #[default]
    Fast,
    /// One after another in modelled time, with links that have a rate and a latency.
    #[non_exhaustive]
    Sim {
        /// 0 adds no delay, and gives the modelled time. Others add random delays, and so pick
        /// among the orders that the hardware leaves free.
        seed: u64,
        /// Moves no data, so that allocations can exceed the host's memory.
        timing_only: bool,
    },
}

/// The links between the devices of a simulated machine.
pub trait Fabric: fmt::Debug + Send + Sync {
    /// The way from one device to another, or its local copy if they are the same. `reduces` says
    /// whether the bytes are combined with those at their destination.
    fn wire(&self, from: u32, to: u32, reduces: bool) -> Wire;
}

/// The way that bytes take between two devices.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Wire {
    /// Any numbers for what the bytes leave by and arrive by, which may be the same. A transfer
    /// gets an equal share of the busier one.
    pub resources: [u64; 2],
    /// The rate of a transfer that shares nothing, which is also its GB/s.
    pub bytes_per_ns: f64,
    /// From the last byte's leaving to its landing.
    pub latency_ns: f64,
}

/// A link of the chip's usual rate between every two devices.
#[derive(Debug)]
pub(crate) struct FullMesh(pub(crate) Chip);

impl Mode {
    /// A simulation that moves data.
    pub const fn sim(seed: u64) -> Self {
        Self::Sim {
            seed,
            timing_only: false,
        }
    }

    /// A simulation that moves no data.
    pub const fn timing_only(seed: u64) -> Self {
        Self::Sim {
            seed,
            timing_only: true,
        }
    }

    /// A simulation that gives the modelled time, and moves no data.
    pub const TIMING_ONLY: Self = Self::timing_only(0);

    #[inline]
    pub(crate) fn is_sim(self) -> bool {
        !matches!(self, Self::Fast)
    }

    #[inline]
    pub(crate) fn moves_data(self) -> bool {
        !matches!(self, Self::Sim { timing_only, .. } if timing_only)
    }

    pub(crate) fn pack(self) -> [u64; 2] {
        match self {
            Self::Fast => [0, 0],
            Self::Sim { seed, timing_only } => [1 + u64::from(timing_only), seed],
        }
    }

    pub(crate) fn unpack([kind, seed]: [u64; 2]) -> Self {
        let timing_only = kind == 2;
        match kind {
            0 => Self::Fast,
            _ => Self::Sim { seed, timing_only },
        }
    }
}

impl Wire {
    /// A wire that occupies `resources`.
    pub fn new(resources: [u64; 2], bytes_per_ns: f64, latency_ns: f64) -> Self {
        Self {
            resources,
            bytes_per_ns,
            latency_ns,
        }
    }
}

impl Fabric for FullMesh {
    fn wire(&self, from: u32, to: u32, _reduces: bool) -> Wire {
        let link = u64::from(from) << 32 | u64::from(to);
        let latency_ns = if from == to { 0.0 } else { 200.0 };
        Wire::new([link; 2], Costs::of_chip(self.0).bytes_per_ns, latency_ns)
    }
}
