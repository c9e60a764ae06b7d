//! UB, the 950's fabric: the requests in a jetty's ring, and their completions.
//!
//! ```
//! use jumar_tables::ub::{Op, Order, Remote, Sge, Wqe};
//!
//! let write = Wqe {
//!     order: Order::STRONG,
//!     cqe: true,
//!     owner: false,
//!     direct_pi: 0,
//!     tpn: 1,
//!     eid: 0xc0a8_0a02_u128.to_be_bytes(),
//!     remote: Remote { addr: 0x2000, token_id: 5, token_value: 0x5ec2 },
//!     reduce: None,
//!     op: Op::Write(Some(Sge { addr: 0x1000, len: 4096, token_id: 3 })),
//! };
//! let blocks = write.encode()?;
//! assert_eq!(blocks[0][0], 0x0000_0300_303e_0000);
//! assert_eq!(Wqe::decode(&blocks), Ok(write));
//! # Ok::<(), jumar_tables::EncodeError>(())
//! ```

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
