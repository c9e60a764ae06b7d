//! UB, the 950's fabric: the requests in a jetty's ring, and their completions.

mod cqe;
pub(crate) mod layout;
mod wqe;

pub use cqe::{Cqe, Status};
pub use wqe::{Notify, Op, Order, Placement, Remote, Sge, Wqe, extra_blocks};

use crate::Reduction;
use crate::reduce::{self, ReduceCodes};

/// The most that one request moves.
pub const MAX_WQE_BYTES: u32 = 256 << 20;

/// The most that an inline write holds.
pub const MAX_INLINE_BYTES: u8 = 16;

pub(crate) mod opcode {
    pub const WRITE: u8 = 3;
    pub const WRITE_NOTIFY: u8 = 5;
    pub const READ: u8 = 6;
    pub const NOP: u8 = 0x11;
}

pub(crate) const REDUCE_CODES: ReduceCodes = ReduceCodes {
    engine: "UB",
    sum: 10,
    max: 8,
    min: 9,
    types: reduce::SIGNED_AND_FLOAT | reduce::UNSIGNED,
};

/// Whether UB can do `reduction`.
#[inline]
pub fn reduces(reduction: Reduction) -> bool {
    REDUCE_CODES.encode(reduction).is_ok()
}
