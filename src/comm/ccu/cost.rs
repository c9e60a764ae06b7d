//! A kernel's time, roughly: enough to pick between kernels, and between them and plans.

use foldhash::HashMap;
use jumar_hal::Costs;
use jumar_tables::ccu::SLICE_BYTES;

use super::offer::pairs;
use crate::ccu::{Kind, Layout};
use crate::topology::Topology;

/// What all loops of a share move at once. They then wait for it.
const ROUND_BYTES: f64 = (Layout::DEFAULT_LOOPS as u64 * SLICE_BYTES) as f64;

pub(super) struct Model {
    costs: Costs,
    /// By die.
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Axis {
    side: f64,
    /// For each byte that every rank sends to each peer.
    byte_ns: f64,
    latency_ns: f64,
}

impl Axis {
    fn new(topology: &Topology, sides: &[usize], die: usize) -> Self {
        let (mut loads, mut latency_ns) = (HashMap::<u64, f64>::default(), 0.0);
        for (from, to) in pairs(sides, die) {
            let wire = topology.wire(from as u32, to as u32);
            let other = (wire.receiving != wire.sending).then_some(wire.receiving);
            for resource in [wire.sending].into_iter().chain(other) {
                *loads.entry(resource).or_default() += 1.0 / wire.bytes_per_ns;
            }
            latency_ns = wire.latency_ns.max(latency_ns);
        }
        Self {
            side: sides[die] as f64,
            byte_ns: loads.into_values().fold(0.0, f64::max),
            latency_ns,
        }
    }

    /// Through the slices to all peers.
    fn write_ns(self, bytes: f64) -> f64 {
        bytes * self.byte_ns + (bytes / ROUND_BYTES).ceil() * self.latency_ns
    }

    /// From all peers, which is there and back.
    fn read_ns(self, bytes: f64) -> f64 {
        self.write_ns(bytes) + (bytes / ROUND_BYTES).ceil() * self.latency_ns
    }

    fn in_line_ns(self, kind: Kind, bytes: f64) -> f64 {
        let part = bytes / self.side;
        match kind {
            Kind::AllGather => self.write_ns(bytes),
            Kind::ReduceScatter | Kind::AllReduceOneShot => self.read_ns(bytes),
            Kind::AllReduceTwoShot => self.read_ns(part) + self.write_ns(part),
            Kind::AllToAll => bytes * self.byte_ns + self.latency_ns,
        }
    }

    /// It begins one half of the data, and goes on with the half that the die of `other` has begun.
    fn in_grid_ns(self, other: Self, kind: Kind, bytes: f64) -> f64 {
        let own = bytes * self.side / (self.side + other.side);
        let theirs = bytes - own;
        match kind {
            Kind::AllGather => self.write_ns(own) + other.side * self.write_ns(theirs),
            Kind::ReduceScatter => other.side * self.read_ns(own) + self.read_ns(theirs),
            Kind::AllReduceTwoShot => {
                self.in_line_ns(kind, own) + self.in_line_ns(kind, theirs / other.side)
            }
            _ => self.read_ns(own) + self.read_ns(theirs),
        }
    }
}

impl Model {
    pub(super) fn new(topology: &Topology, sides: &[usize], costs: Costs) -> Self {
        let axes = (0..sides.len()).map(|die| Axis::new(topology, sides, die));
        Self {
            costs,
            axes: axes.collect(),
        }
    }

    /// The time of so many `runs` that together cover `block_bytes` of each block.
    pub(super) fn time_ns(&self, kind: Kind, block_bytes: u64, runs: u64) -> f64 {
        let (bytes, runs, task_ns) = (block_bytes as f64, runs as f64, self.costs.task_ns);
        match self.axes[..] {
            // On a CPU all work adds up, and one shot is every rank doing the work of all.
            _ if self.costs.shared_cores.is_some() => f64::from(kind == Kind::AllReduceOneShot),
            [row, column] => {
                let latency_ns = row.latency_ns.max(column.latency_ns);
                let dies = [(row, column), (column, row)];
                let [first, second] = dies.map(|(own, other)| own.in_grid_ns(other, kind, bytes));
                // Die 1 is forked and joined, and the arguments take a launch of their own.
                3.0 * task_ns + runs * (2.0 * task_ns + 3.0 * latency_ns) + first.max(second)
            }
            _ => {
                let line = self.axes[0];
                runs * (task_ns + 2.0 * line.latency_ns) + line.in_line_ns(kind, bytes)
            }
        }
    }
}
