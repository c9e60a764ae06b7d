//! RoCE on the 910 family: the requests in a queue pair's ring, its doorbell and its completions.
//!
//! ```
//! use jumar_tables::roce::{Op, Sge, Wqe};
//!
//! let op = Op::Write(Some(Sge { addr: 0x1000, len: 4096, lkey: 0x300 }));
//! let write = Wqe { owner: true, cqe: true, fence: false, remote_addr: 0x2000, rkey: 0x500, op };
//! let slot = write.encode()?;
//! assert_eq!(slot[0], 0x0000_1000_0000_0183);
//! assert_eq!(Wqe::decode(&slot), Ok(write));
//! # Ok::<(), jumar_tables::EncodeError>(())
//! ```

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
