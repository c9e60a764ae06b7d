//! Takes back what ended processes held, as a kernel would. Only the machine's owner does.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use jumar_hal::DeviceAddr;

use super::{Firmware, lock, notifies};
use crate::host::monotonic_ns;
use crate::map::{
    EngineId, MAX_REGIONS, MAX_TPS, MAX_WINDOWS, NotifyRef, ProcessId, Region, Resource, WindowKind,
};

impl Firmware {
    /// Reclaims from the processes that ended at least `grace` ago.
    pub(crate) fn reap(&self, grace: Duration) {
        if self.process != ProcessId::OWNER {
            return;
        }
        let _only_one = lock(&self.reaping);
        for (id, process) in self.map.processes() {
            let ended_ns = process.ended_ns.load(Acquire);
            if ended_ns == 0 || monotonic_ns() < ended_ns + grace.as_nanos() as u64 {
                continue;
            }
            for (total, own) in self.map.header().leaked.iter().zip(&process.held) {
                total.fetch_add(own.load(Relaxed), Relaxed);
            }
            Self::acting_for(Arc::clone(&self.map), id).release_all();
            process
                .held
                .iter()
                .for_each(|count| count.store(0, Relaxed));
            process.device.store(0, Relaxed);
            process.has_devices.store(0, Relaxed);
            process.ended_ns.store(0, Relaxed);
            process.pid.store(0, Release);
        }
    }

    /// An entry that the process left half made stays as it is: errors are of no use here.
    fn release_all(&self) {
        let (map, own) = (&self.map, self.process.0);
        let header = map.header();
        for id in (0..header.scheduling.engines_used.load(Acquire)).map(EngineId) {
            if map.engine(id).kind().is_some() && map.engine(id).process.load(Relaxed) == own {
                let _ = self.destroy_engine(id);
            }
        }
        for tp in (0..header.next_tp.load(Relaxed).min(MAX_TPS as u32)).map(|index| map.tp(index)) {
            let tpn = tp.tpn.load(Acquire);
            if tpn != 0 && tp.process.load(Relaxed) == own {
                let _ = self.close_route(tp.owner.load(Relaxed), tpn);
            }
        }
        for region in (0..header.next_region.load(Relaxed).min(MAX_REGIONS as u32))
            .map(|index| map.region(index))
        {
            let key = region.key.load(Acquire);
            if key != 0 && (region.process.load(Relaxed) == own || self.has_memory_of(region)) {
                let _ = self.deregister(region.owner.load(Relaxed), key);
            }
        }
        // The process may have died within a registration or its end. So its counts of exports
        // are not to be trusted, and engines may still be using a region whose key is gone.
        let engines = (0..header.scheduling.engines_used.load(Acquire)).map(EngineId);
        let mut is_memory_free = map.quiesce(engines).is_ok();
        for window in (0..header.next_window.load(Relaxed).min(MAX_WINDOWS as u64))
            .map(|index| map.window(index as usize))
        {
            let tag = window.tag.load(Acquire);
            let Some(kind) = WindowKind::of(tag).filter(|_| window.process.load(Relaxed) == own)
            else {
                continue;
            };
            let (device, addr) = ((tag >> 8) as u32, window.addr.load(Relaxed));
            match kind {
                WindowKind::Import => drop(self.unmap(device, addr)),
                _ => {
                    window.exports.store(0, Release);
                    is_memory_free &= self
                        .free(
                            device,
                            DeviceAddr(addr).span(window.len.load(Relaxed)),
                            &[kind],
                        )
                        .is_ok()
                }
            }
        }
        for device in 0..map.seats.len() as u32 {
            for counting in [false, true] {
                for id in 0..map.device(device).notifies_used[usize::from(counting)].load(Acquire) {
                    let notify = NotifyRef {
                        device,
                        counting,
                        id,
                    };
                    if let Some(cell) = map.notify(notify)
                        && notifies::holder(cell) == Some(self.process)
                    {
                        cell.exports.store(0, Release);
                        cell.physical_grants.store(0, Release);
                        let _ = self.destroy_notify(notify);
                    }
                }
            }
        }
        self.give_chunks(is_memory_free);
    }

    /// Another process can register this one's memory through a raw device.
    fn has_memory_of(&self, region: &Region) -> bool {
        let (owner, addr) = (region.owner.load(Relaxed), region.addr.load(Relaxed));
        let located = self.map.locate(owner, addr, 0);
        region.backing.load(Relaxed) != 0
            && located.is_ok_and(|(window, ..)| window.process.load(Relaxed) == self.process.0)
    }

    /// What the processes that still have a place hold.
    pub(crate) fn held(&self, resource: Resource) -> u64 {
        let counts = self
            .map
            .processes()
            .map(|(_, process)| process.held[resource as usize].load(Relaxed));
        counts.fold(0, u64::wrapping_add)
    }
}
