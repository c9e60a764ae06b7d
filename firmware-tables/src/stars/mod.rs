//! STARS, the task scheduler: the entries of its submission and completion queues.
//!
//! ```
//! use jumar_tables::Chip;
//! use jumar_tables::stars::{Header, Op, Sqe, sqe_type};
//!
//! let chip = Chip::Ascend910B;
//! let slot = Sqe::new(chip, 5, Op::NotifyRecord { id: 17 }).encode(chip)?;
//! let header = Header::peek(chip, &slot);
//! assert_eq!((header.sqe_type, header.task_id), (sqe_type::NOTIFY_RECORD, 5));
//! assert_eq!(Sqe::decode(chip, &slot)?.op, Op::NotifyRecord { id: 17 });
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

mod cqe;
mod decode;
mod encode;
pub(crate) mod layout;
mod sqe;

pub use cqe::{Cqe, Outcome, error_type, runtime_code, sdma_error};
pub use sqe::{CountCondition, CountUpdate, Header, JettyBell, JettyName, Op, Sqe};

use crate::reduce::{self, ReduceCodes};
use crate::{Chip, Reduction};

/// Where a driver splits a copy. The length field is wider, but this keeps pieces aligned.
pub const MAX_SDMA_BYTES: u32 = 1 << 31;

/// The `kernel_credit` that turns the watchdog off.
pub const UNLIMITED_CREDIT: u8 = 255;

/// Values of an SQE's `type` field.
pub mod sqe_type {
    /// Does nothing.
    pub const PLACEHOLDER: u8 = 3;
    /// Records or resets a notify.
    pub const NOTIFY_RECORD: u8 = 6;
    /// Waits for a notify.
    pub const NOTIFY_WAIT: u8 = 7;
    /// Stores a value at an address.
    pub const WRITE_VALUE: u8 = 8;
    /// Starts UB transfers (950).
    pub const UB_DMA: u8 = 9;
    /// Copies or reduces.
    pub const SDMA: u8 = 11;
    /// Launches a CCU mission (950).
    pub const CCU: u8 = 16;
    /// What a builder that failed leaves behind.
    pub const INVALID: u8 = 63;
}

/// Labels of [`Op::WriteValue`]. They serve diagnostics and change nothing.
pub mod write_label {
    /// Resets an event.
    pub const EVENT_RESET: u32 = 1;
    /// Rings a RoCE doorbell.
    pub const RDMA_DOORBELL: u32 = 2;
    /// Records a peer's notify.
    pub const PEER_NOTIFY: u32 = 3;
    /// Records a peer's notify over PCIe.
    pub const PEER_NOTIFY_PCIE: u32 = 4;
}

/// Whether this chip's SDMA can do `reduction`.
#[inline]
pub fn sdma_reduces(chip: Chip, reduction: Reduction) -> bool {
    sdma_codes(chip).encode(reduction).is_ok()
}

/// How long the watchdog lets a task run, or `None` for ever.
#[inline]
pub fn credit_ns(chip: Chip, kernel_credit: u8) -> Option<u64> {
    let units = u64::from(kernel_credit) + u64::from(is_v2(chip));
    (kernel_credit != UNLIMITED_CREDIT).then_some(units << 32)
}

#[inline]
pub(crate) const fn is_v2(chip: Chip) -> bool {
    match chip {
        Chip::Ascend950 => true,
        Chip::Ascend910B | Chip::Ascend910_93 => false,
    }
}

#[inline]
pub(crate) const fn sdma_codes(chip: Chip) -> ReduceCodes {
    ReduceCodes {
        engine: "this chip's SDMA",
        sum: 1,
        max: 2,
        min: 3,
        types: reduce::SIGNED_AND_FLOAT | if is_v2(chip) { reduce::U32 } else { 0 },
    }
}
