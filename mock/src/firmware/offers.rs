//! Memory and notifies that one process offers under a key, for named processes to map.

use std::iter::successors;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use jumar_hal::{ErrorKind, Result};
use jumar_tables::registers;

use super::{Firmware, Grant};
use crate::map::{
    ANYONE, MAX_REGIONS, MAX_WINDOWS, ProcessId, Region, Register, Rights, Route, WindowKind,
};

impl Grant {
    pub(crate) fn of_offer(owner: u32) -> Self {
        Self {
            owner,
            peer: ANYONE,
            route: Route::Mapped,
            rights: Rights::BOTH,
            token: 0,
        }
    }
}

impl Region {
    pub(super) fn is_offer(&self) -> bool {
        self.peer.load(Relaxed) == ANYONE && self.route.load(Relaxed) == Route::Mapped as u32
    }
}

impl Firmware {
    fn offer(&self, key: u32) -> Result<&Region> {
        let offer = self
            .map
            .live_region(key)
            .ok()
            .filter(|region| region.is_offer());
        offer.ok_or_else(|| {
            ErrorKind::NotFound.because("nothing is offered under that key, or not any more")
        })
    }

    fn own_offer(&self, key: u32) -> Result<&Region> {
        let foreign = || ErrorKind::InvalidArgument.because("the offer is another process's");
        Some(self.offer(key)?)
            .filter(|offer| offer.process.load(Relaxed) == self.process.0)
            .ok_or_else(foreign)
    }

    /// An offer's guests lie in slots of their own, each with a pid for its token.
    fn guests<'a>(&'a self, offer: &'a Region) -> impl Iterator<Item = &'a Region> {
        let next = |region: &&Region| {
            Some(region.next.load(Acquire))
                .filter(|&key| key != 0)
                .map(|key| self.map.region(key))
        };
        successors(Some(offer), next).skip(1).take(MAX_REGIONS)
    }

    pub(crate) fn grant_offer(&self, key: u32, pid: u32) -> Result<()> {
        let offer = self.own_offer(key)?;
        if self
            .guests(offer)
            .all(|guest| guest.token.load(Relaxed) != pid)
        {
            let (key, guest) = self.take_region_slot()?;
            guest.token.store(pid, Relaxed);
            let link = |next| {
                guest.next.store(next, Relaxed);
                Some(key)
            };
            let _ = offer.next.fetch_update(AcqRel, Acquire, link);
        }
        Ok(())
    }

    pub(super) fn drop_guests(&self, offer: &Region) {
        let guests: Vec<_> = self.guests(offer).collect();
        guests
            .into_iter()
            .for_each(|guest| guest.taken.store(0, Release));
    }

    pub(crate) fn withdraw_offer(&self, key: u32) -> Result<()> {
        let offer = self.own_offer(key)?;
        let is_mapped = offer.mappings.load(Acquire) != 0;
        match is_mapped.then(|| self.live_importer(key)).flatten() {
            Some(pid) => {
                Err(ErrorKind::InUse.because(format_args!("process {pid} still has it mapped")))
            }
            None => self.deregister(offer.owner.load(Relaxed), key),
        }
    }

    fn live_importer(&self, key: u32) -> Option<u32> {
        let used = self
            .map
            .header()
            .next_window
            .load(Relaxed)
            .min(MAX_WINDOWS as u64);
        let windows = (0..used as usize).map(|index| self.map.window(index));
        let imports = windows
            .filter(|window| WindowKind::of(window.tag.load(Acquire)) == Some(WindowKind::Import));
        let mut importers = imports.filter(|window| window.region.load(Relaxed) == key);
        importers.find_map(|window| self.map.living(ProcessId(window.process.load(Relaxed))))
    }

    /// Maps an offer for `device`, and gives its address there.
    pub(crate) fn accept_offer(&self, device: u32, key: u32) -> Result<(&Region, u64)> {
        let (offer, pid) = (self.offer(key)?, std::process::id());
        let is_own = offer.process.load(Relaxed) == self.process.0;
        if !is_own
            && self
                .guests(offer)
                .all(|guest| ![pid, ANYONE].contains(&guest.token.load(Relaxed)))
        {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "its owner has not granted it to process {pid}"
            )));
        }
        self.check_mappable(device, offer.owner.load(Relaxed))?;
        let (len, backing) = (offer.len.load(Relaxed), offer.backing.load(Relaxed));
        let addr = self.open_window(device, WindowKind::Import, len, backing, key)?;
        offer.mappings.fetch_add(1, AcqRel);
        Ok((offer, addr))
    }

    /// Lets `device` record an offered notify by its physical address, if it has one for `device`.
    pub(crate) fn open_physically(&self, device: u32, offer: &Region) -> Option<u64> {
        let owner = offer.owner.load(Relaxed);
        let Ok(Register::Notify(notify)) = self.map.register_at(owner, offer.addr.load(Relaxed))
        else {
            return None;
        };
        let bit = self.physical_grant(Grant {
            peer: device,
            ..Grant::of_offer(owner)
        });
        self.map
            .notify(notify)?
            .physical_grants
            .fetch_or(bit, SeqCst);
        let physical_id = self.map.seats[owner as usize].physical_id;
        registers::physical_notify(self.map.chip, physical_id, notify.id).filter(|_| bit != 0)
    }
}
