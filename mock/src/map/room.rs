//! How a simulation spends the host's memory.
//!
//! Programs size their buffers for the chip, and touch little of some. So a simulation counts a
//! large allocation against the host's memory only as it is touched.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::{HUGE_PAGE, Map, WindowKind};

/// A timing-only machine keeps what the host writes to allocations up to this size, since drivers
/// record notifies from there.
const MAX_SOLID_BYTES: u64 = 64;

/// The host cannot back the bytes that are about to be touched.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NoRoom {
    need: u64,
    free: u64,
    limit: u64,
}

impl Map {
    /// Whether an allocation keeps no contents.
    pub(crate) fn is_hollow(&self, kind: WindowKind, len: u64) -> bool {
        !self.mode.moves_data() && kind == WindowKind::Memory && len > MAX_SOLID_BYTES
    }

    /// How much of an allocation counts against the host's memory from the start.
    pub(crate) fn committed(&self, kind: WindowKind, len: u64) -> u64 {
        let is_large = self.mode.is_sim() && kind == WindowKind::Memory && len >= HUGE_PAGE;
        match is_large || self.is_hollow(kind, len) {
            true => 0,
            false => len,
        }
    }

    /// How many more bytes may be touched, if that is `need` at least.
    pub(crate) fn room_for(&self, need: u64) -> Result<u64, NoRoom> {
        if !self.mode.is_sim() || !self.mode.moves_data() {
            return Ok(u64::MAX);
        }
        let limit = self.header().description.memory_limit.load(Relaxed);
        let free = limit.saturating_sub(self.mapping.touched_bytes());
        match need <= free {
            true => Ok(free),
            false => Err(NoRoom { need, free, limit }),
        }
    }
}

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { need, free, limit } = self;
        write!(
            f,
            "out of memory: need {need} bytes, {free} of the host's {limit} are free; \
             a timing-only simulation needs none"
        )
    }
}
