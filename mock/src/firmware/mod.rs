//! The services that a driver gets from the kernel and the device's firmware.
//!
//! They hand out memory, rings, notifies and regions by filling in the tables that the model
//! reads. Slots are taken by compare-and-swap, so any process may call them.

mod engines;
mod heap;
mod memory;
mod notifies;
mod offers;
mod reaper;
mod regions;
mod routes;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use engines::{RingShape, check_range};
pub(crate) use notifies::notify_addr;
pub(crate) use regions::Grant;

use self::heap::Heap;
use crate::map::{Map, ProcessId, Resource};

pub(crate) struct Firmware {
    pub(crate) map: Arc<Map>,
    heap: Mutex<Heap>,
    /// Whose resources these are.
    process: ProcessId,
    reaping: Mutex<()>,
}

impl Firmware {
    pub(crate) fn new(map: Arc<Map>) -> Self {
        let process = map.own;
        Self::acting_for(map, process)
    }

    fn acting_for(map: Arc<Map>, process: ProcessId) -> Self {
        Self {
            map,
            heap: Mutex::default(),
            process,
            reaping: Mutex::default(),
        }
    }

    fn count(&self, resource: Resource) -> &AtomicU64 {
        &self.map.process(self.process).held[resource as usize]
    }

    pub(crate) fn count_taken(&self, resource: Resource) {
        self.count(resource).fetch_add(1, Relaxed);
    }

    pub(crate) fn count_returned(&self, resource: Resource) {
        self.count(resource).fetch_sub(1, Relaxed);
    }
}

/// A panic elsewhere must not keep resources from being released.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
