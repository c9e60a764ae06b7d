//! What users are told when a task fails or nothing can move.
//!
//! A [`TaskRecord`] describes one task in the formats of the vendor's logs, on any backend. A
//! [`Watch`] lets a backend that sees all its engines find the [`Wait`]s of a stall, and
//! [`explain_stall`] says who is at fault.

mod describe;
mod names;
mod record;
mod stall;
mod trail;
mod wait;
mod watch;

pub use names::{DmaOp, LinkType, OpType, TaskKind};
pub use record::{NONE, OperationRecord, Parameters, Resolver, TaskRecord, Transfer};
pub use stall::explain_stall;
pub(crate) use trail::History;
pub use trail::{HISTORY_TASKS, Trail};
pub use wait::{Awaited, Place, Wait};
pub use watch::{Attendance, LONG_WAIT, Party, Survey, Waiting, Watch};
