//! What a device is and can do, as data that the communicator plans around.

use jumar_tables::{Chip, DataType, ReduceOp, Reduction};

/// The identity and abilities of one device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The chip.
    pub chip: Chip,
    /// The id by which it was opened.
    pub id: u32,
    /// Its physical id within its server.
    pub physical_id: u32,
    /// What it can do.
    pub capabilities: Capabilities,
    /// What work costs on whatever executes it.
    pub costs: Costs,
}

/// What a chip and its backend offer. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether there are counting notifies.
    pub counting_notifies: bool,
    /// The reductions of [`Task::Copy`](crate::Task::Copy).
    pub copy_reduces: Reductions,
    /// The mapped path, if there is one.
    pub mapped: Option<PathCapabilities>,
    /// UB, if there is any.
    pub ub: Option<PathCapabilities>,
    /// RoCE, if there is any.
    pub roce: Option<PathCapabilities>,
    /// How many dies have a [`Ccu`](crate::Ccu): 2 on a 950 whose backend drives it, or else 0.
    pub ccu_dies: u8,
}

/// The ways in which a device reaches a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PathKind {
    /// The peer's memory and notifies are mapped into this device's address space.
    Mapped,
    /// Unified Bus, the 950's fabric.
    Ub,
    /// RDMA over Ethernet, between servers of the 910 family.
    Roce,
}

/// What one kind of path offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathCapabilities {
    /// The reductions of [`Task::Read`](crate::Task::Read).
    pub read_reduces: Reductions,
    /// The reductions of [`Task::Write`](crate::Task::Write).
    pub write_reduces: Reductions,
    /// Whether a region can be [revoked](crate::Memory::revoke) while its peer has it imported.
    pub revokes: bool,
}

/// A set of reductions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reductions(u128);

/// A rough model of the machine that executes tasks, from which algorithms are picked.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Costs {
    /// The fixed cost of a task.
    pub task_ns: f64,
    /// The rate of one transfer, which is also its GB/s.
    pub bytes_per_ns: f64,
    /// The cores that all devices share, when a CPU does their work. `None` on a chip.
    #[doc(hidden)]
    pub shared_cores: Option<u32>,
}

impl DeviceInfo {
    /// A device with the chip's own costs and no capabilities.
    pub fn new(chip: Chip, id: u32, physical_id: u32) -> Self {
        Self {
            chip,
            id,
            physical_id,
            capabilities: Capabilities::default(),
            costs: Costs::of_chip(chip),
        }
    }
}

impl Capabilities {
    /// What a kind of path offers, if the device has it.
    pub fn path(&self, kind: PathKind) -> Option<PathCapabilities> {
        match kind {
            PathKind::Mapped => self.mapped,
            PathKind::Ub => self.ub,
            PathKind::Roce => self.roce,
        }
    }
}

impl PathCapabilities {
    /// A path that reduces these while it reads, and those while it writes.
    pub fn new(read_reduces: Reductions, write_reduces: Reductions) -> Self {
        Self {
            read_reduces,
            write_reduces,
            revokes: false,
        }
    }

    /// The same path, on which regions can be revoked.
    #[must_use]
    pub fn revoking(mut self) -> Self {
        self.revokes = true;
        self
    }
}

impl Reductions {
    /// The reductions for which `is_member` holds.
    pub fn matching(is_member: impl Fn(Reduction) -> bool) -> Self {
        let members = Self::every().filter(|&reduction| is_member(reduction));
        Self(members.map(Self::bit).sum())
    }

    /// Whether `reduction` is in the set.
    #[inline]
    pub fn contains(self, reduction: Reduction) -> bool {
        self.0 & Self::bit(reduction) != 0
    }

    /// The members.
    pub fn iter(self) -> impl Iterator<Item = Reduction> {
        Self::every().filter(move |&reduction| self.contains(reduction))
    }

    fn every() -> impl Iterator<Item = Reduction> {
        let of_type = |&dtype| ReduceOp::ALL.iter().map(move |&op| Reduction { dtype, op });
        DataType::ALL.iter().flat_map(of_type)
    }

    #[inline]
    fn bit(reduction: Reduction) -> u128 {
        1 << (reduction.dtype as usize * ReduceOp::ALL.len() + reduction.op as usize)
    }
}

impl Costs {
    /// The figures for one link that the vendor plans with, or that fit timings which others
    /// published. None was measured by this project.
    pub fn of_chip(chip: Chip) -> Self {
        let (task_ns, bytes_per_ns) = match chip {
            Chip::Ascend910B => (400.0, 18.3),
            Chip::Ascend910_93 => (400.0, 163.0),
            _ => (2000.0, 47.6),
        };
        Self {
            task_ns,
            bytes_per_ns,
            shared_cores: None,
        }
    }

    /// A mock whose devices all run on `cores` cores of a CPU.
    #[doc(hidden)]
    pub fn of_cpu(cores: u32) -> Self {
        Self {
            task_ns: 30.0,
            bytes_per_ns: 30.0,
            shared_cores: Some(cores.max(1)),
        }
    }
}
