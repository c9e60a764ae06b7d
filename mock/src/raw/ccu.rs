//! A device's CCU, for a driver of your own.

use jumar_hal::{Ccu, Device, DeviceAddr, Result, Span};
use jumar_tables::ccu::WINDOW_BYTES;
use jumar_tables::{SLOT_BYTES, slot_from_bytes, slot_to_bytes};

use super::RawDevice;
use crate::map::ccu_window;

impl RawDevice {
    /// The firmware's requests for the CCU. Once it is open, a launch entry that carries a die's
    /// key runs on any queue.
    pub fn ccu(&self) -> Result<&dyn Ccu> {
        self.driver.ccu()
    }

    /// Writes an entry of the open CCU's channel table as it is. Its TP comes from
    /// [`RawDevice::open_tp`], and its token from the peer's [`Ccu::token`] or from
    /// [`RawDevice::register`] of the window.
    ///
    /// # Safety
    /// The caller holds this id.
    #[allow(unsafe_code)]
    pub unsafe fn write_ccu_channel(
        &self,
        die: u8,
        channel: u16,
        entry: &[u8; SLOT_BYTES],
    ) -> Result<()> {
        self.driver
            .write_channel(die, channel, slot_from_bytes(entry))
    }

    /// The context of a mission of the open CCU, as [`MissionContext`] reads it.
    ///
    /// [`MissionContext`]: jumar_tables::ccu::MissionContext
    pub fn read_ccu_mission(&self, die: u8, mission: u8) -> Result<[u8; SLOT_BYTES]> {
        Ok(slot_to_bytes(&self.driver.mission_context(die, mission)?))
    }

    /// The windows of its dies.
    #[doc(hidden)]
    pub fn ccu_windows(&self) -> impl Iterator<Item = Span> {
        let dies = 0..self.driver.info().capabilities.ccu_dies;
        dies.map(|die| DeviceAddr(ccu_window(die)).span(WINDOW_BYTES))
    }
}
