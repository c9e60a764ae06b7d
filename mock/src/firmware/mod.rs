//! The services that a driver gets from the kernel and the device's firmware.
//!
//! They hand out memory, rings, notifies and regions by filling in the tables that the model
//! reads. Slots are taken by compare-and-swap, so any process may call them.

mod engines;
mod heap;
mod memory;
mod notifies;
mod regions;
mod routes;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use engines::{RingShape, check_range};
pub(crate) use notifies::notify_addr;
pub(crate) use regions::Grant;

use self::heap::Heap;
use crate::map::{Map, Resource};

pub(crate) struct Firmware {
    pub(crate) map: Arc<Map>,
    heap: Mutex<Heap>,
    /// The most that all devices together may have allocated.
    memory_limit: u64,
}

impl Firmware {
    pub(crate) fn new(map: Arc<Map>, memory_limit: u64) -> Self {
        Self {
            map,
            heap: Mutex::default(),
            memory_limit,
        }
    }

    pub(crate) fn count_taken(&self, resource: Resource) {
        self.map.header().held[resource as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_returned(&self, resource: Resource) {
        self.map.header().held[resource as usize].fetch_sub(1, Relaxed);
    }
}

/// A panic elsewhere must not keep resources from being released.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
