//! Regions: what one device lets one peer reach. Every transport checks against the same table.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use jumar_hal::{DeviceAddr, ErrorKind, Result, Span};
use jumar_tables::{Chip, registers};

use super::{Firmware, notify_addr};
use crate::map::{
    ANYONE, BadAccess, EngineId, FIRST_ADDR, MAX_REGIONS, NOBODY, NotifyRef, Region, Register,
    Resource, Rights, Route, WindowKind,
};

/// Who may reach a region, and how.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) owner: u32,
    pub(crate) peer: u32,
    pub(crate) route: Route,
    pub(crate) rights: Rights,
    /// The secret that a UB request must carry.
    pub(crate) token: u32,
}

impl Firmware {
    /// Mappings reach across a server, and across a super pod of the chips that have one.
    pub(crate) fn check_mappable(&self, device: u32, peer: u32) -> Result<()> {
        let [own, other] = [device, peer].map(|id| self.map.seats[id as usize]);
        let shares_pod = self.map.chip != Chip::Ascend910B && own.super_pod == other.super_pod;
        if own.server == other.server || shares_pod {
            return Ok(());
        }
        Err(ErrorKind::Unsupported.because(format_args!(
            "device {device} of server {} cannot map the memory of device {peer} of server {}",
            own.server, other.server
        )))
    }

    /// Registers device memory, and returns the region's key.
    pub(crate) fn register_memory(&self, grant: Grant, span: Span) -> Result<u32> {
        let located = self.map.locate(grant.owner, span.addr.0, span.len);
        let located = located.and_then(|(window, kind, backing)| match kind {
            WindowKind::Memory => Ok((window, backing)),
            _ => Err(BadAccess::NotLocal),
        });
        let (window, backing) = located.map_err(|why| {
            let device = grant.owner;
            ErrorKind::InvalidArgument.because(format_args!(
                "device {device} cannot register {span}: {why}"
            ))
        })?;
        let key = self.open_region(grant, span.addr.0, span.len, backing)?;
        self.first_window(window).exports.fetch_add(1, AcqRel);
        Ok(key)
    }

    /// Registers a range whatever lies there. Each access must still meet something.
    pub(crate) fn register_addresses(&self, grant: Grant, span: Span) -> Result<u32> {
        self.open_region(grant, span.addr.0, span.len, 0)
    }

    /// A key under which the network engines of `owner`, and no peer's, reach all its memory.
    pub(crate) fn register_everything(&self, owner: u32) -> Result<u32> {
        let grant = Grant {
            owner,
            peer: NOBODY,
            route: Route::Local,
            rights: Rights::NONE,
            token: 0,
        };
        self.register_addresses(grant, DeviceAddr(FIRST_ADDR).span(FIRST_ADDR))
    }

    /// Registers the register that records `notify`, and returns the region's key.
    pub(crate) fn register_notify(&self, grant: Grant, notify: NotifyRef) -> Result<u32> {
        let found = self
            .map
            .notify(notify)
            .zip(notify_addr(self.map.chip, notify));
        let (cell, addr) = found.ok_or_else(|| {
            let (chip, id) = (self.map.chip, notify.id);
            ErrorKind::InvalidArgument.because(format_args!("the {chip} has no notify {id}"))
        })?;
        let bit = self.physical_grant(grant);
        if cell.physical_grants.fetch_or(bit, SeqCst) & bit != 0 {
            return Err(ErrorKind::InUse.because(format_args!(
                "notify {} is exported to device {} already",
                notify.id, grant.peer
            )));
        }
        let len = if self.map.chip == Chip::Ascend950 {
            8
        } else {
            4
        };
        let key = self.open_region(grant, addr, len, addr);
        match key {
            Ok(_) => cell.exports.fetch_add(1, AcqRel),
            Err(_) => cell.physical_grants.fetch_and(!bit, SeqCst),
        };
        key
    }

    /// The peer's bit, if it records the owner's notifies by physical address; else 0.
    pub(super) fn physical_grant(&self, grant: Grant) -> u16 {
        if grant.route != Route::Mapped || grant.peer == ANYONE {
            return 0;
        }
        let [owner, peer] = [grant.owner, grant.peer].map(|id| self.map.seats[id as usize]);
        let has_address = registers::physical_notify(self.map.chip, owner.physical_id, 0).is_some();
        match owner.server == peer.server && has_address {
            true => self.map.physical_bit(grant.peer),
            false => 0,
        }
    }

    fn open_region(&self, grant: Grant, addr: u64, len: u64, backing: u64) -> Result<u32> {
        let (key, region) = self.take_region_slot()?;
        region.owner.store(grant.owner, Relaxed);
        region.peer.store(grant.peer, Relaxed);
        region.route.store(grant.route as u32, Relaxed);
        region.rights.store(grant.rights.0, Relaxed);
        region.token.store(grant.token, Relaxed);
        region.process.store(self.process.0, Relaxed);
        region.mappings.store(0, Relaxed);
        region.next.store(0, Relaxed);
        region.addr.store(addr, Relaxed);
        region.len.store(len, Relaxed);
        region.backing.store(backing, Relaxed);
        region.key.store(key, Release);
        self.count_taken(Resource::Region);
        Ok(key)
    }

    /// Keys count up, so a slot's next region has another key.
    pub(super) fn take_region_slot(&self) -> Result<(u32, &Region)> {
        let keys = (0..=MAX_REGIONS).map(|_| self.map.header().next_region.fetch_add(1, Relaxed));
        let mut slots = keys
            .filter(|&key| key != 0)
            .map(|key| (key, self.map.region(key)));
        slots
            .find(|(_, region)| region.taken.swap(1, Acquire) == 0)
            .ok_or_else(|| {
                ErrorKind::Exhausted.because(format_args!(
                    "out of regions: a machine holds at most {MAX_REGIONS}"
                ))
            })
    }

    /// After `Ok`, no engine of the peer is using the region or will.
    pub(crate) fn deregister(&self, owner: u32, key: u32) -> Result<()> {
        let withdraw = |region: &&Region| {
            region.owner.load(Relaxed) == owner
                && region.key.compare_exchange(key, 0, SeqCst, Relaxed).is_ok()
        };
        let region = self
            .map
            .live_region(key)
            .ok()
            .filter(withdraw)
            .ok_or_else(|| {
                ErrorKind::InvalidArgument.because(format_args!(
                    "device {owner} has no such region, or not any more"
                ))
            })?;
        let grant = region.grant();
        let addr = region.addr.load(Relaxed);
        let pins = region.backing.load(Relaxed) != 0;
        let notify = match self.map.register_at(owner, addr) {
            _ if !pins => None,
            Ok(Register::Notify(notify) | Register::Count(notify, _)) => self.map.notify(notify),
            _ => None,
        };
        if let Some(cell) = notify {
            let bits = if region.is_offer() {
                u16::MAX
            } else {
                self.physical_grant(grant)
            };
            cell.physical_grants.fetch_and(!bits, SeqCst);
        }
        let engines_used = self.map.header().scheduling.engines_used.load(Acquire);
        match grant.peer {
            NOBODY => {}
            ANYONE => self.map.quiesce((0..engines_used).map(EngineId))?,
            peer => self.map.quiesce(self.map.device(peer).all_engines())?,
        }
        self.map.host_withdrew(region);
        if let Some(cell) = notify {
            cell.exports.fetch_sub(1, AcqRel);
        } else if pins && let Ok((window, ..)) = self.map.locate(owner, addr, 0) {
            self.first_window(window).exports.fetch_sub(1, AcqRel);
        }
        self.drop_guests(region);
        region.taken.store(0, Release);
        self.count_returned(Resource::Region);
        Ok(())
    }

    /// The region with `key`, if `owner` granted it to `device` by `route`.
    pub(crate) fn granted(
        &self,
        key: u32,
        owner: u32,
        device: u32,
        route: Route,
    ) -> Result<&Region> {
        let region = self.map.live_region(key).and_then(|region| {
            let grant = region.grant();
            let matches = (grant.owner, grant.peer, grant.route) == (owner, device, route);
            matches.then_some(region).ok_or(BadAccess::NotGranted)
        });
        region.map_err(|why| {
            ErrorKind::InvalidArgument.because(format_args!(
                "device {device} cannot import from device {owner}: {why}"
            ))
        })
    }

    /// Maps a granted region into its peer's address space.
    pub(crate) fn map_region(&self, key: u32, region: &Region) -> Result<u64> {
        let (len, backing) = (region.len.load(Relaxed), region.backing.load(Relaxed));
        self.open_window(
            region.peer.load(Relaxed),
            WindowKind::Import,
            len,
            backing,
            key,
        )
    }

    pub(crate) fn unmap(&self, device: u32, addr: u64) -> Result<()> {
        match self.map.locate(device, addr, 0) {
            Ok((window, WindowKind::Import, _)) if window.addr.load(Relaxed) == addr => {
                let key = window.region.load(Relaxed);
                self.close_window(device, window, WindowKind::Import)?;
                if let Some(offer) = self
                    .map
                    .live_region(key)
                    .ok()
                    .filter(|region| region.is_offer())
                {
                    let _ = offer
                        .mappings
                        .fetch_update(AcqRel, Acquire, |count| count.checked_sub(1));
                }
                Ok(())
            }
            _ => Err(ErrorKind::InvalidArgument
                .because(format_args!("device {device} has no import at {addr:#x}"))),
        }
    }

    /// The physical address by which the peer records a granted notify, if it uses one.
    pub(crate) fn physical_addr(&self, region: &Region) -> Option<u64> {
        let grant = region.grant();
        let Ok(Register::Notify(notify)) =
            self.map.register_at(grant.owner, region.addr.load(Relaxed))
        else {
            return None;
        };
        let physical_id = self.map.seats[grant.owner as usize].physical_id;
        let addr = registers::physical_notify(self.map.chip, physical_id, notify.id);
        addr.filter(|_| self.physical_grant(grant) != 0)
    }
}

impl Region {
    fn grant(&self) -> Grant {
        Grant {
            owner: self.owner.load(Relaxed),
            peer: self.peer.load(Relaxed),
            route: Route::ALL[self.route.load(Relaxed) as usize % Route::ALL.len()],
            rights: Rights(self.rights.load(Relaxed)),
            token: self.token.load(Relaxed),
        }
    }

    pub(crate) fn is_register(&self) -> bool {
        self.backing.load(Relaxed) >= FIRST_ADDR
    }
}
