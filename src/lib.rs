//! Collective communication for Ascend NPUs, with a register-accurate mock that runs in any CI.
//!
//! A [`Communicator`] runs collectives over the [`hal`], whose [`Npu`] can be a device of a
//! [`mock::Machine`]. For tests, [`testing::Cluster`] sets all of that up:
//!
//! ```
//! use jumar::ReduceOp;
//! use jumar::testing::Cluster;
//!
//! let cluster = Cluster::new(8)?;
//! let sums = cluster.run(|rank| {
//!     let data = rank.npu.upload(&[rank.id as f32; 1024])?;
//!     rank.comm.all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
//!     Ok(data)
//! })?;
//! for sum in sums {
//!     assert_eq!(sum.to_vec::<f32>()?, [28.0; 1024]);
//! }
//! # Ok::<(), jumar::Error>(())
//! ```
//!
//! What these pages show is promised by semantic versioning. Items marked `#[doc(hidden)]` serve
//! jumar's own crates, and may change in any release.

mod algorithms;
pub mod ccu;
mod choice;
mod collective;
mod comm;
mod config;
#[cfg(test)]
#[path = "../tests/parsers/fuzzer.rs"]
mod fuzzer;
pub mod plan;
pub mod testing;
pub mod topology;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[doc(hidden)]
pub use algorithms::algorithm_named;
pub use algorithms::algorithm_names;
pub use choice::PlanRequest;
pub use collective::{Call, Collective};
pub use comm::{Blocks, Communicator, Rendezvous, RootInfo, Transfer, Window};
pub use config::{Config, Engine, Transport};
pub use half::{bf16, f16};
pub use jumar_hal::{
    Buffer, Chip, DataType, Element, Error, ErrorKind, Npu, ReduceOp, Result, Slice, Stream,
};
pub use {jumar_hal as hal, jumar_mock as mock, jumar_tables as tables};

/// A panic elsewhere must not keep resources from being released.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/ccu-kernels.md")]
#[doc = include_str!("../docs/communicator.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/hal.md")]
#[doc = include_str!("../docs/pairs-and-groups.md")]
#[doc = include_str!("../docs/plans.md")]
struct Manual;
