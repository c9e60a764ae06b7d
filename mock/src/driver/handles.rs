//! The mock's handles: a tag that names the driver, above what only that driver can read.

use std::sync::atomic::{AtomicU64, Ordering};

use jumar_hal::{Error, ErrorKind, Result, StreamId};

use super::Driver;

const PAYLOAD_BITS: u32 = 44;
const INDEX_BITS: u32 = 16;
pub(super) const MAX_SLOTS: u64 = 1 << INDEX_BITS;

/// Tells this driver's handles from those of other devices and machines.
#[derive(Clone, Copy)]
pub(super) struct Tag(u64);

impl Tag {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let tags = (1 << (u64::BITS - PAYLOAD_BITS)) - 1;
        Self(NEXT.fetch_add(1, Ordering::Relaxed) % tags + 1)
    }

    #[inline]
    pub(super) fn handle(self, payload: u64) -> u64 {
        self.0 << PAYLOAD_BITS | payload & ((1 << PAYLOAD_BITS) - 1)
    }

    /// A handle for a slot that is used again and again.
    #[inline]
    pub(super) fn slot_handle(self, index: u32, generation: u32) -> u64 {
        self.handle(u64::from(generation) << INDEX_BITS | u64::from(index))
    }
}

#[inline]
pub(super) fn slot_index(handle: u64) -> u32 {
    handle as u32 & ((1 << INDEX_BITS) - 1)
}

/// The id of the hardware queue behind a stream.
pub(crate) fn queue_id(stream: StreamId) -> u32 {
    slot_index(stream.0)
}

impl Driver {
    /// The payload of a handle that this driver made.
    #[inline]
    pub(super) fn payload(&self, what: &str, handle: u64) -> Result<u64> {
        match handle >> PAYLOAD_BITS == self.tag.0 {
            true => Ok(handle & ((1 << PAYLOAD_BITS) - 1)),
            false => Err(self.bad_handle(what, handle)),
        }
    }

    #[cold]
    pub(super) fn bad_handle(&self, what: &str, handle: u64) -> Error {
        let why = match handle >> PAYLOAD_BITS == self.tag.0 {
            true => "was destroyed",
            false => "is not one of this device",
        };
        let device = self.device;
        ErrorKind::InvalidArgument
            .because(format_args!("device {device}: {what} {handle:#x} {why}"))
    }
}
