//! The hardware abstraction of jumar.
//!
//! There are two layers:
//!
//! - [`Device`] is what a backend implements: plain handles, and batches of typed [`Task`]s. It is
//!   `unsafe` wherever a mistake would let an engine race with someone else.
//! - [`Npu`], [`Buffer`] and [`Stream`] are the safe layer, written once above any `Device`. They
//!   free resources on drop, and keep memory alive under the tasks that use it.
//!
//! [`vendor`] is the backend for real devices, and [`ccu`] runs programs on the 950's CCU.
//! [`diagnostics`] describes failed tasks and stalls.
//!
//! The `conformance` feature adds the suite that defines what a backend must do, and the `mockall`
//! feature a `MockDevice` whose answers a unit test can script.
//!
//! ```
//! use jumar_hal::{Chip, ReduceOp};
//!
//! let npu = jumar_mock::Machine::new(Chip::Ascend950, 1)?.npu(0)?;
//! let (more, sum) = (npu.upload(&[1.0f32, 2.0])?, npu.upload(&[10.0f32, 20.0])?);
//! let stream = npu.stream()?;
//! stream.reduce(&more, &sum, ReduceOp::Sum)?;
//! stream.synchronize()?;
//! assert_eq!(sum.to_vec::<f32>()?, [11.0, 22.0]);
//! # Ok::<(), jumar_hal::Error>(())
//! ```
//!
//! What these pages show is promised by semantic versioning. Items marked `#[doc(hidden)]` serve
//! jumar's own crates, and may change in any release.

pub mod ccu;
#[cfg(feature = "conformance")]
pub mod conformance;
mod device;
pub mod diagnostics;
mod error;
mod hot_lock;
pub mod net;
mod per_process;
#[doc(hidden)]
pub mod ranges;
mod safe;
pub mod vendor;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "mockall")]
pub use device::MockDevice;
pub use device::{
    Access, Capabilities, Ccu, CcuDie, ConnectionConfig, ConnectionId, Costs, CountingNotifyId,
    Device, DeviceAddr, DeviceInfo, EventId, Exported, HostFunction, HostFunctionId, ImportId,
    JettyConfig, Memory, Notifies, NotifyId, PathCapabilities, PathKind, PinnedSpan,
    QueuePairConfig, Reductions, RegionId, RemoteAddr, RemoteNotify, Span, StreamId, Streams, Task,
    TpAttributes, TpHandle, TpProtocol, TpQuery, TpReply, TpRequest, Transport, UbPort,
};
pub use error::{Error, ErrorKind, Fault, FaultStatus, Result};
#[doc(hidden)]
pub use hot_lock::HotLock;
pub use jumar_tables::stars::{CountCondition, CountUpdate};
pub use jumar_tables::{Chip, DataType, ReduceOp, Reduction};
#[doc(hidden)]
pub use per_process::PerProcess;
#[doc(hidden)]
pub use safe::{Backlogs, MAX_SIDE_LANES, StreamRef};
pub use safe::{
    Buffer, DEFAULT_TIMEOUT, Element, Handle, Npu, Operation, Owned, Pinned, Slice, Stream,
};

/// A panic elsewhere must not keep resources from being released.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
