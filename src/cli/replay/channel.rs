//! The groups of one kind on the simulated machine, whose calls run one after another.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use jumar::hal::{EventId, Owned};
use jumar::mock::Machine;
use jumar::plan::MAX_RANKS;
use jumar::topology::Topology;
use jumar::{Call, Collective, Communicator, Config, DataType, Engine, ReduceOp, Rendezvous};
use jumar::{Slice, Stream, Window};

use super::schedule::Request;
use super::workload::Exchange;

/// The files name no type.
const DTYPE: DataType = DataType::F32;
/// All-to-all links every pair of ranks, and the machine has only so many connections.
const MAX_ALL_TO_ALL_RANKS: usize = 512;

pub struct Channel {
    members: Vec<Member>,
    /// When the members' `origin` was stamped.
    opened: Duration,
    /// The unfinished requests, and when each was made.
    started: Vec<(Request, Duration)>,
}

/// One rank of one group.
struct Member {
    stream: Stream,
    origin: Owned<EventId>,
    /// The end of each unfinished request.
    ends: Vec<Owned<EventId>>,
    window: Window,
    comm: Communicator,
}

/// The elements that a rank of a group of `ranks` needs for `exchange`, if that can run.
pub fn room_for(exchange: Exchange, ranks: usize, topology: &Topology) -> Result<usize> {
    let (collective, chip) = (exchange.collective, topology.chip());
    ensure!(
        collective != Collective::AllToAll || ranks <= MAX_ALL_TO_ALL_RANKS,
        "the limit for all-to-all is {MAX_ALL_TO_ALL_RANKS} ranks"
    );
    ensure!(
        ranks <= MAX_RANKS as usize,
        "the limit is {MAX_RANKS} ranks"
    );
    let [send, recv] = places(exchange, 0, ranks);
    let count = send.end.max(recv.end);
    let (bytes, limit) = (count as u64 * DTYPE.size(), chip.limits().memory_bytes);
    ensure!(
        bytes <= limit,
        "its buffers take {bytes} bytes, and a {chip} has {limit}"
    );
    Ok(count)
}

/// A rank's send and receive buffer within its window: in place, but for all-to-all.
fn places(exchange: Exchange, rank: usize, ranks: usize) -> [Range<usize>; 2] {
    let collective = exchange.collective;
    let (sent, received) = (collective.send_blocks(ranks), collective.recv_blocks(ranks));
    let block = (exchange.bytes).div_ceil(sent.max(received) as u64 * DTYPE.size()) as usize;
    let (send, recv) = match collective {
        Collective::AllToAll => (0, ranks),
        _ => collective.in_place_blocks(rank),
    };
    [(send, sent), (recv, received)].map(|(first, blocks)| first * block..(first + blocks) * block)
}

impl Channel {
    /// Gives each rank of `groups` a communicator, a stream and a window of `count` elements.
    pub fn open(
        machine: &Machine,
        topology: &Topology,
        groups: &[Vec<usize>],
        count: usize,
    ) -> Result<Self> {
        let mut members = Vec::new();
        for group in groups {
            let (part, meeting) = (topology.subset(group)?, Rendezvous::in_process());
            for (rank, &device) in group.iter().enumerate() {
                let npu = machine.npu(device)?;
                let mut config = Config::default();
                // A kernel is simulated in pieces of 4 KiB, which workloads are too large for.
                config.engine = Engine::Stream;
                let comm = Communicator::join(&npu, &part, &meeting, rank, &config)?;
                members.push(Member {
                    stream: npu.stream()?,
                    origin: npu.event()?,
                    ends: Vec::new(),
                    window: comm.register(npu.allocate(DTYPE, count.max(1))?)?,
                    comm,
                });
            }
        }
        let opened = machine.now().unwrap_or_default();
        for member in &members {
            member.stream.timestamp(&member.origin)?;
            member.stream.synchronize()?;
        }
        Ok(Self {
            members,
            opened,
            started: Vec::new(),
        })
    }

    /// Builds the plans for `exchange`, and names their algorithms: one, unless the groups differ.
    pub fn prepare(&self, exchange: Exchange) -> Result<String> {
        let mut names = Vec::new();
        for member in self.members.iter().filter(|one| one.comm.rank() == 0) {
            let (call, send, recv) = member.arguments(exchange)?;
            names.push(member.comm.algorithm_for(call, send, recv)?);
        }
        names.sort_unstable();
        names.dedup();
        Ok(names.join("|"))
    }

    pub fn start(&mut self, request: Request, now: Duration) -> Result<()> {
        for member in &mut self.members {
            let (call, send, recv) = member.arguments(request.exchange)?;
            member.comm.enqueue(call, send, recv, &member.stream)?;
            let end = member.stream.npu().event()?;
            member.stream.timestamp(&end)?;
            member.ends.push(end);
        }
        self.started.push((request, now));
        Ok(())
    }

    /// Waits for all requests. Each ran from when it was made, or the one before it ended, until
    /// its last rank was done.
    pub fn finish(&mut self) -> Result<Vec<(Request, Range<Duration>)>> {
        let started = mem::take(&mut self.started);
        let mut ends = vec![self.opened; started.len()];
        for member in self.members.iter_mut().filter(|one| !one.ends.is_empty()) {
            member.stream.synchronize()?;
            for (last, end) in ends.iter_mut().zip(member.ends.drain(..)) {
                let elapsed = member.stream.npu().elapsed(&member.origin, &end)?;
                *last = (self.opened + elapsed).max(*last);
            }
        }
        let mut free_at = self.opened;
        let spans = started.into_iter().zip(ends).map(|((request, made), end)| {
            let start = made.max(free_at);
            free_at = end.max(start);
            (request, start..free_at)
        });
        Ok(spans.collect())
    }
}

impl Member {
    fn arguments(&self, exchange: Exchange) -> Result<(Call, Slice<'_>, Slice<'_>)> {
        let [send, recv] = places(exchange, self.comm.rank(), self.comm.ranks());
        let call = Call::new(exchange.collective, ReduceOp::Sum, 0);
        Ok((call, self.window.slice(send)?, self.window.slice(recv)?))
    }
}
