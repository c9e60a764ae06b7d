//! The kernel that a call would run, found without any device.

use jumar_hal::{DeviceAddr, ErrorKind, Result};

use super::Offer;
use crate::ccu::{self, Kernel, Layout, Run};
use crate::choice::{PlanRequest, Selection};
use crate::comm::arguments::Caller;
use crate::plan::Buffers;
use crate::topology::Topology;
use crate::{Call, Config, Engine};

/// Between the made-up addresses of the input, the output and the scratch memory.
const SPACING: u64 = 1 << 48;

impl PlanRequest {
    /// The kernel and the runs of `rank` under [`Engine::Ccu`], on the first share of idle devices.
    ///
    /// The input, the output and the scratch memory lie at 1, 2 and 3 times 2^48. In place both
    /// lie within the first.
    #[doc(hidden)]
    pub fn kernel(
        &self,
        topology: &Topology,
        config: &Config,
        rank: usize,
    ) -> Result<(Kernel, Vec<Run>)> {
        let mut config = config.clone();
        config.engine = Engine::Ccu;
        let (selection, ranks) = (Selection::new(&config, topology)?, topology.ranks());
        let offer = Offer::new(topology, rank, (&config, &selection), self.costs)?;
        let offer = offer.ok_or_else(|| {
            ErrorKind::Unsupported.because("a single rank runs no kernel: its stream copies")
        })?;
        let (collective, call) = (self.collective, Call::new(self.collective, self.op, 0));
        let count = usize::try_from(self.count.max(1)).unwrap_or(usize::MAX);
        let facts = Caller { call, rank, ranks }.facts(self.dtype, count)?;
        let scratch_bytes = config.staging_bytes_on(self.costs).min(SPACING);
        let (recipe, _) = offer.pick(&facts, scratch_bytes)?;
        let kernel = Kernel::new(&Layout::first(offer.shape, Layout::DEFAULT_LOOPS)?, recipe)?;

        let block_bytes = facts.count * self.dtype.size();
        let [input, output] = match (self.buffers, collective.in_place_blocks(rank)) {
            (Buffers::Registered { in_place: true }, (input, output)) => {
                [input, output].map(|block| SPACING + block as u64 * block_bytes)
            }
            _ => [SPACING, 2 * SPACING],
        };
        let span = |addr, blocks: usize| DeviceAddr(addr).span(blocks as u64 * block_bytes);
        let runs = kernel.runs(&ccu::Buffers {
            input: span(input, collective.send_blocks(ranks)),
            output: span(output, collective.recv_blocks(ranks)),
            scratch: DeviceAddr(3 * SPACING).span(scratch_bytes),
        })?;
        Ok((kernel, runs))
    }
}
