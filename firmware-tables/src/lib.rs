//! What an Ascend NPU and its driver agree on: descriptors, register maps and limits.
#![no_std]

mod chip;
mod element;

pub use chip::{Chip, Limits};
pub use element::{DataType, ReduceOp, Reduction};
