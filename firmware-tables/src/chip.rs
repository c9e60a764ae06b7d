//! The chips, and how much of each resource they have.

use core::fmt;

/// A generation of Ascend NPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    /// Ascend 950 (A5), with STARS v2.
    Ascend950,
    /// Ascend 910B (A2), with STARS v1.
    Ascend910B,
    /// Ascend 910_93 (A3), with the 910B's descriptors. A device is one die of a package.
    Ascend910_93,
}

/// The resources of one device.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Slots of a submission queue, one of which always stays free.
    pub sq_depth: u32,
    /// Slots of a completion queue.
    pub cq_depth: u32,
    /// Size of a completion queue's slot.
    pub cqe_bytes: u32,
    /// Ids of submission queues.
    pub queue_ids: u32,
    /// Streams that a user can create.
    pub streams: u32,
    /// One-bit notifies.
    pub notifies: u32,
    /// Counting notifies.
    pub counting_notifies: u32,
    /// Devices in a standard server.
    pub devices_per_server: u32,
    /// Device memory of the common model.
    pub memory_bytes: u64,
}

const ASCEND_950: Limits = Limits {
    sq_depth: 2049,
    cq_depth: 2049,
    cqe_bytes: 32,
    queue_ids: 2048,
    streams: 1984,
    notifies: 65535,
    counting_notifies: 2048,
    devices_per_server: 8,
    memory_bytes: 128_000_000_000,
};

const ASCEND_910B: Limits = Limits {
    sq_depth: 2048,
    cq_depth: 2048,
    cqe_bytes: 16,
    queue_ids: 2048,
    streams: 1984,
    notifies: 8192,
    counting_notifies: 0,
    devices_per_server: 8,
    memory_bytes: 64 << 30,
};

const ASCEND_910_93: Limits = Limits {
    devices_per_server: 16,
    ..ASCEND_910B
};

impl Chip {
    /// Every chip, newest first.
    pub const ALL: &[Self] = &[Self::Ascend950, Self::Ascend910_93, Self::Ascend910B];

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ascend950 => "950",
            Self::Ascend910B => "910b",
            Self::Ascend910_93 => "910-93",
        }
    }

    /// The resources of one device.
    #[inline]
    pub const fn limits(self) -> &'static Limits {
        match self {
            Self::Ascend950 => &ASCEND_950,
            Self::Ascend910B => &ASCEND_910B,
            Self::Ascend910_93 => &ASCEND_910_93,
        }
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
