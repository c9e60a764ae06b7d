//! What users are told when a task fails or nothing can move.
//!
//! A [`TaskRecord`] describes one task in the formats of the vendor's logs, on any backend.
//! [`Stream::history`](crate::Stream::history) has those of a stream's latest tasks.
//!
//! ```
//! use jumar_hal::diagnostics::TaskKind;
//! use jumar_hal::{Chip, DataType};
//!
//! let npu = jumar_mock::Machine::new(Chip::Ascend950, 1)?.npu(0)?;
//! let (from, to) = (npu.upload(&[7u8; 64])?, npu.allocate(DataType::U8, 64)?);
//! let stream = npu.stream()?;
//! stream.copy(&from, &to)?;
//! stream.synchronize()?;
//!
//! let copy = &stream.history()[0];
//! assert_eq!(copy.kind, TaskKind::Sdma);
//! assert!(copy.para().contains("size:[0x40]"));
//! # Ok::<(), jumar_hal::Error>(())
//! ```

mod describe;
mod names;
mod record;
mod stall;
mod trail;
mod wait;
mod watch;

pub use names::{DmaOp, LinkType, OpType, TaskKind};
pub use record::{NONE, OperationRecord, Parameters, TaskRecord, Transfer};
pub use trail::HISTORY_TASKS;
pub(crate) use trail::History;
// Between the communicator and the mock's watchdog. A `Watch` finds the `Wait`s of a stall, and
// `explain_stall` says who is at fault.
#[doc(hidden)]
pub use {
    record::Resolver,
    stall::explain_stall,
    trail::Trail,
    wait::{Awaited, Place, Wait},
    watch::{Attendance, LONG_WAIT, Party, Survey, Waiting, Watch},
};
