//! What an Ascend NPU and its driver agree on: descriptors, register maps and limits.
//!
//! Each descriptor's layout is declared once and serves two views:
//!
//! - The **typed** view ([`stars`], [`ub`], [`roce`], [`ccu`]) is for drivers and device models. It
//!   neither allocates nor walks a table. `encode` refuses what the bytes cannot say. `decode`
//!   refuses what a chip would, and what the model does not execute.
//! - The **field** view ([`descriptor`]) is for tools and tests. It reads and writes any value of
//!   any field, by name.
//!
//! ```
//! use jumar_tables::Chip;
//! use jumar_tables::stars::{Op, Sqe};
//!
//! let sqe = Sqe::new(Chip::Ascend950, 1, Op::NotifyRecord { id: 7 });
//! let slot = sqe.encode(Chip::Ascend950)?;
//! assert_eq!(slot[..2], [0x0000_0001_0000_0006, 0x00fe_0000_0000_0007]);
//! assert_eq!(Sqe::decode(Chip::Ascend950, &slot), Ok(sqe));
//! # Ok::<(), jumar_tables::EncodeError>(())
//! ```
//!
//! What these pages show is promised by semantic versioning. Items marked `#[doc(hidden)]` serve
//! jumar's own crates, and may change in any release.
#![no_std]

pub mod ccu;
mod chip;
pub mod descriptor;
mod element;
mod error;
mod reduce;
pub mod registers;
pub mod roce;
pub mod stars;
mod status;
pub mod ub;
mod word;

pub use chip::{Chip, Limits};
pub use element::{DataType, ReduceOp, Reduction};
pub use error::{DecodeError, EncodeError};
pub use word::{SLOT_BYTES, Slot, slot_from_bytes, slot_to_bytes};
