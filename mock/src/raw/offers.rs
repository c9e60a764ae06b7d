//! Mappings between processes, by key.

use std::sync::atomic::Ordering::Relaxed;

use jumar_hal::{DeviceAddr, Result, Span};

use super::RawDevice;
use crate::firmware::Grant;
use crate::map::{ANYONE, NotifyRef};

/// Memory or a notify that some process offered, as one device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawMapping {
    /// What descriptors name: the memory, or the register to write 1 to.
    pub span: Span,
    /// The device that it belongs to.
    pub owner: usize,
    /// Whether it is a notify.
    pub is_notify: bool,
    /// Whether the address is physical, as a notify's is within a server of the 910 family.
    pub is_physical: bool,
    window: u64,
}

// For the drop-in's IPC calls.
#[doc(hidden)]
impl RawDevice {
    /// Offers device memory, and gives the key by which it is accepted.
    pub fn offer_memory(&self, span: Span) -> Result<u32> {
        self.platform
            .firmware
            .register_memory(Grant::of_offer(self.device), span)
    }

    /// Offers the notify with this number, and gives the key by which it is accepted.
    pub fn offer_notify(&self, number: u32) -> Result<u32> {
        let notify = NotifyRef {
            device: self.device,
            counting: false,
            id: number,
        };
        self.platform
            .firmware
            .register_notify(Grant::of_offer(self.device), notify)
    }

    /// Lets process `pid` accept an offer. The process that made it always can.
    pub fn grant_offer(&self, key: u32, pid: u32) -> Result<()> {
        self.platform.firmware.grant_offer(key, pid)
    }

    /// Lets every process accept an offer.
    pub fn grant_offer_to_all(&self, key: u32) -> Result<()> {
        self.grant_offer(key, ANYONE)
    }

    /// Ends an offer. It fails while a live process has it mapped.
    pub fn withdraw_offer(&self, key: u32) -> Result<()> {
        self.platform.firmware.withdraw_offer(key)
    }

    /// Maps an offer for this device, if hardware could.
    pub fn accept_offer(&self, key: u32) -> Result<RawMapping> {
        let firmware = &self.platform.firmware;
        let (offer, window) = firmware.accept_offer(self.device, key)?;
        let physical = firmware.open_physically(self.device, offer);
        Ok(RawMapping {
            span: DeviceAddr(physical.unwrap_or(window)).span(offer.len.load(Relaxed)),
            owner: offer.owner.load(Relaxed) as usize,
            is_notify: offer.is_register(),
            is_physical: physical.is_some(),
            window,
        })
    }

    /// Undoes [`RawDevice::accept_offer`].
    pub fn unmap(&self, mapping: RawMapping) -> Result<()> {
        self.platform.firmware.unmap(self.device, mapping.window)
    }
}
