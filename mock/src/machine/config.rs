//! What a machine is made of.

use std::sync::Arc;

use jumar_hal::Chip;

use crate::{Fabric, Mode};

/// Where a device sits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Seat {
    /// Its server.
    pub server: u32,
    /// Its server's super pod.
    pub super_pod: u32,
    /// Its id within the server.
    pub physical_id: u32,
}

/// What a [`Machine`](crate::Machine) is made of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MachineConfig {
    /// The chip of every device.
    pub chip: Chip,
    /// One seat a device, from 1 to 65536 of them.
    pub seats: Vec<Seat>,
    /// The most that all devices together may allocate. By default, what the host has free.
    /// A simulation counts allocations of 2 MiB or more only as they are touched.
    pub memory_bytes: Option<u64>,
    /// How its engines are run.
    pub mode: Mode,
    /// The links of a simulation. By default every two devices have one of the chip's usual rate.
    pub fabric: Option<Arc<dyn Fabric>>,
    /// Whether a simulation that moves data looks for races. It does, unless `JUMAR_RACES` is `off`.
    pub finds_races: bool,
}

impl Seat {
    /// A seat in a server of a super pod.
    pub fn new(super_pod: u32, server: u32, physical_id: u32) -> Self {
        Self {
            server,
            super_pod,
            physical_id,
        }
    }

    /// What no two devices share.
    pub(crate) fn slot(self) -> (u32, u32) {
        (self.server, self.physical_id)
    }
}

impl MachineConfig {
    /// Devices on these seats.
    pub fn new(chip: Chip, seats: Vec<Seat>) -> Self {
        Self {
            chip,
            seats,
            memory_bytes: None,
            mode: Mode::Fast,
            fabric: None,
            finds_races: std::env::var_os("JUMAR_RACES").is_none_or(|value| value != "off"),
        }
    }
}
