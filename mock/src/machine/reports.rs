//! What a machine holds, has moved, and has seen go wrong.

use std::fmt;

use crate::InjectedFault;
use crate::map::Resource;

/// What the devices of a machine hold now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Allocated bytes, rings included.
    pub bytes: u64,
    /// Allocations, rings included.
    pub allocations: u64,
    /// Submission queues.
    pub streams: u64,
    /// Notifies of both kinds.
    pub notifies: u64,
    /// Registered memory and exported notifies.
    pub regions: u64,
    /// Imports of peers' regions.
    pub imports: u64,
    /// UB send queues.
    pub jetties: u64,
    /// RoCE queue pairs.
    pub queue_pairs: u64,
    /// UB transport paths.
    pub tps: u64,
}

/// What has gone wrong on a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Descriptors that an engine refused, waits that timed out, and stalls, up to the first
    /// injected fault that did harm.
    pub faults: u64,
    /// The reason for the first of them, or nothing.
    pub first_fault: String,
    /// The races that a simulation has found.
    pub races: u64,
    /// The first of them in words, or nothing.
    pub first_race: String,
    /// What processes still held when they ended.
    pub leaked: Usage,
    /// The injected faults that have not fired.
    pub unfired: Vec<InjectedFault>,
}

/// The bytes that one device's engines have read or written, by the way that they went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Within the device, or to and from its pinned memory.
    pub local: u64,
    /// Through a mapping of a peer's memory.
    pub mapped: u64,
    /// Over UB.
    pub ub: u64,
    /// Over RoCE.
    pub roce: u64,
}

impl Usage {
    pub(super) fn of(held: impl Fn(Resource) -> u64) -> Self {
        Self {
            bytes: held(Resource::Bytes),
            allocations: held(Resource::Allocation),
            streams: held(Resource::Stream),
            notifies: held(Resource::Notify),
            regions: held(Resource::Region),
            imports: held(Resource::Import),
            jetties: held(Resource::Jetty),
            queue_pairs: held(Resource::QueuePair),
            tps: held(Resource::Tp),
        }
    }
}

/// What is not 0, such as `allocations: 1, bytes: 64`, or `nothing`.
impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            ("allocations", self.allocations),
            ("bytes", self.bytes),
            ("streams", self.streams),
            ("notifies", self.notifies),
            ("regions", self.regions),
            ("imports", self.imports),
            ("jetties", self.jetties),
            ("queue pairs", self.queue_pairs),
            ("TPs", self.tps),
        ];
        let held = counts.iter().filter(|(_, count)| *count > 0);
        let held: Vec<_> = held.map(|(what, n)| format!("{what}: {n}")).collect();
        match held.is_empty() {
            true => f.write_str("nothing"),
            false => f.write_str(&held.join(", ")),
        }
    }
}
