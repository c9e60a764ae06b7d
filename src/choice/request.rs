//! The plan that a call would run, found without any device.

use jumar_hal::{Costs, DataType, ErrorKind, ReduceOp, Result};

use super::{Menu, Order, Selection, Size};
use crate::plan::{Body, Buffers, CheckedPlan, Goal, lack_of_plans};
use crate::topology::Topology;
use crate::{Call, Collective, Config};

/// A call, as far as it decides which plan runs.
///
/// ```
/// use jumar::hal::Costs;
/// use jumar::topology::{Preset, Topology};
/// use jumar::{Collective, Config, PlanRequest};
///
/// let topology = Topology::preset(Preset::Ascend950, 4)?;
/// let mut config = Config::default();
/// config.algorithm = Some("ring".into());
/// let request = PlanRequest::new(Collective::AllGather, 1024, Costs::of_chip(topology.chip()));
/// let plan = request.plan(&topology, &config)?;
/// assert_eq!((plan.name(), plan.ranks()), ("ring", 4));
/// println!("{}", plan.listing(0).join("\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PlanRequest {
    /// A V form gets the plan that it shares with its uniform collective.
    pub collective: Collective,
    /// Ignored where the collective has none. By default 0.
    pub root: usize,
    /// By default registered and apart. Those of a V form or a barrier always count as plain.
    pub buffers: Buffers,
    /// By default `F32`.
    pub dtype: DataType,
    /// Only a kernel depends on it. By default the sum.
    #[doc(hidden)]
    pub op: ReduceOp,
    /// The elements in a block.
    pub count: u64,
    /// Those of the machine that would run it, as a device's `info` gives them.
    pub costs: Costs,
}

impl PlanRequest {
    /// A call with `count` elements a block, on devices with these `costs`.
    pub fn new(collective: Collective, count: u64, costs: Costs) -> Self {
        let buffers = Buffers::Registered { in_place: false };
        Self {
            collective,
            root: 0,
            buffers,
            dtype: DataType::F32,
            op: ReduceOp::Sum,
            count,
            costs,
        }
    }

    /// Builds and checks the programs that a communicator with these settings would run.
    pub fn plan(&self, topology: &Topology, config: &Config) -> Result<CheckedPlan> {
        let call = Call::new(self.collective, ReduceOp::Sum, self.root);
        let (collective, ranks) = (self.collective.uniform(), topology.ranks());
        let is_pairwise = matches!(
            self.collective,
            Collective::AllToAllV | Collective::SendRecv
        );
        if let Some(why) = lack_of_plans(self.collective).filter(|_| is_pairwise) {
            return Err(ErrorKind::Unsupported.because(why));
        }
        if collective.reduces() && !self.dtype.is_reducible() {
            let why = format_args!("{} can be moved, but not reduced", self.dtype);
            return Err(ErrorKind::Unsupported.because(why));
        }
        if call.root >= ranks {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the root is {}, but the last rank is {}",
                call.root,
                ranks - 1
            )));
        }
        let (buffers, count, dtype) = match collective {
            Collective::Barrier => (Buffers::Plain, 1, DataType::U8),
            _ if collective != self.collective => (Buffers::Plain, self.count, self.dtype),
            _ => (self.buffers, self.count, self.dtype),
        };
        let size = Size {
            count: count.clamp(1, u64::MAX >> 8),
            element_bytes: dtype.size(),
            scratch_bytes: config.staging_bytes_on(self.costs),
        };
        let selection = Selection::new(config, topology)?.for_call(call, buffers)?;
        let order = Order {
            topology,
            selection: &selection,
            costs: self.costs,
            goal: Goal {
                collective,
                ranks: ranks as u32,
                root: call.root as u32,
            },
            buffers,
        };
        let choice =
            (selection.written(size)).unwrap_or_else(|| Menu::shared(order)?.choose(size))?;
        Ok(CheckedPlan::new(
            choice.algorithm,
            Body::Programs(choice.plan, buffers),
        ))
    }
}
