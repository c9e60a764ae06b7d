//! RoCE on the 910 family: the requests in a queue pair's ring, its doorbell and its completions.

mod cqe;
mod doorbell;
pub(crate) mod layout;
mod wqe;

pub use cqe::{Cqe, Status};
pub use doorbell::Doorbell;
pub use wqe::{Op, Sge, Wqe};

use crate::Reduction;
use crate::reduce::{self, ReduceCodes};

/// The most that one request moves.
pub const MAX_WQE_BYTES: u32 = 1 << 31;

/// The size of a completion.
pub const CQE_BYTES: u32 = 32;

pub(crate) mod opcode {
    pub const WRITE: u8 = 3;
    pub const READ: u8 = 5;
    pub const REDUCE: u8 = 0x14;
    pub const ATOMIC_WRITE: u8 = 0x17;
}

pub(crate) const REDUCE_CODES: ReduceCodes = ReduceCodes {
    engine: "RoCE",
    sum: 2,
    max: 0,
    min: 1,
    types: reduce::SIGNED_AND_FLOAT,
};

/// Whether RoCE can do `reduction`.
#[inline]
pub fn reduces(reduction: Reduction) -> bool {
    REDUCE_CODES.encode(reduction).is_ok()
}
