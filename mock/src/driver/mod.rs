//! The HAL on the mock. It writes descriptors into rings, rings doorbells and reads completions.
#![allow(unsafe_code)]

mod callers;
mod ccu;
mod completions;
mod connections;
mod control_plane;
mod encode;
mod exports;
mod handles;
mod host_tasks;
mod memory;
mod notifies;
mod repeats;
mod requests;
mod send_ring;
mod sharing;
mod streams;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use jumar_hal::{
    Capabilities, Ccu, Costs, Device, DeviceInfo, ErrorKind, HostFunction, PathCapabilities,
    Reductions, Result,
};
use jumar_tables::{Chip, roce, stars, ub};

pub(crate) use handles::queue_id;
pub(crate) use memory::{host_read, host_write};

use self::control_plane::ControlPlane;
use self::handles::Tag;
use self::streams::StreamTable;
use crate::host;
use crate::machine::Platform;

pub(crate) struct Driver {
    platform: Arc<Platform>,
    device: u32,
    tag: Tag,
    info: DeviceInfo,
    streams: Arc<StreamTable>,
    notifies_destroyed: AtomicU64,
    owned: Mutex<Owned>,
    ccu: Mutex<Option<ccu::Opened>>,
}

/// What the driver holds by serial number. No task but a host task looks here.
#[derive(Default)]
struct Owned {
    serial: u64,
    free_connections: Vec<u32>,
    /// Random numbers that are not used yet, since each draw is a system call.
    tokens: Vec<u32>,
    control_plane: ControlPlane,
    /// The address of each import that is mapped.
    imports: HashMap<u64, Option<u64>>,
    host_functions: HashMap<u64, HostFunction>,
    /// The time that each holds, or 0.
    events: HashMap<u64, Arc<AtomicU64>>,
    has_host_thread: bool,
}

impl Driver {
    pub(crate) fn new(platform: Arc<Platform>, device: u32) -> Self {
        platform.scheduler.stalls.note_open(&platform.map, device);
        let chip = platform.map.chip;
        let sdma = Reductions::matching(|reduction| stars::sdma_reduces(chip, reduction));
        let path = |reads, writes| PathCapabilities::new(reads, writes).revoking();
        let mut capabilities = Capabilities::default();
        capabilities.counting_notifies = chip.limits().counting_notifies > 0;
        capabilities.copy_reduces = sdma;
        capabilities.mapped = Some(path(sdma, sdma));
        if chip == Chip::Ascend950 {
            let reduces = Reductions::matching(ub::reduces);
            capabilities.ub = Some(path(reduces, reduces));
            capabilities.ccu_dies = jumar_tables::ccu::DIES;
        } else {
            let reduces = Reductions::matching(roce::reduces);
            capabilities.roce = Some(path(Reductions::default(), reduces));
        }

        let mut info = DeviceInfo::new(
            chip,
            device,
            platform.map.seats[device as usize].physical_id,
        );
        info.capabilities = capabilities;
        if !platform.map.mode.is_sim() {
            info.costs = Costs::of_cpu(platform.cores);
        }
        Self {
            streams: Arc::new(StreamTable::new(Arc::clone(&platform), device)),
            platform,
            device,
            tag: Tag::new(),
            info,
            notifies_destroyed: AtomicU64::new(0),
            owned: Mutex::default(),
            ccu: Mutex::default(),
        }
    }
}

impl Owned {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn next_token(&mut self) -> Result<u32> {
        if self.tokens.is_empty() {
            self.tokens.extend(host::random::<[u32; 16]>()?);
        }
        Ok(self.tokens.pop().unwrap_or_default())
    }
}

impl Device for Driver {
    #[inline]
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ccu(&self) -> Result<&dyn Ccu> {
        match self.info.capabilities.ccu_dies {
            0 => {
                Err(ErrorKind::Unsupported
                    .because(format_args!("the {} has no CCU", self.info.chip)))
            }
            _ => Ok(self),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.streams.stop_host_thread();
    }
}
