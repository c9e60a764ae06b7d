//! The safe layer: owners of a device's resources, written once above the trait.
//!
//! It stays sound by four rules:
//!
//! 1. No Rust reference points into device memory. The host copies in and out.
//! 2. A stream holds a lease on each buffer of its unfinished work. A leased buffer refuses the
//!    host and every other stream. Leases are owned, not borrowed, so forgetting one only leaks.
//! 3. A timeout is not completion. Leases end when the work finishes or the stream is destroyed.
//! 4. If the device cannot be stopped, what it may still touch is leaked, never freed.

mod adopted;
mod backlogs;
mod buffer;
mod element;
mod handover;
pub(crate) mod host_task;
mod lanes;
mod lease;
mod npu;
mod operation;
mod owned;
mod pump;
mod queue;
mod stream;
mod survey;

use crate::lock;

pub use backlogs::Backlogs;
pub use buffer::{Buffer, Slice};
pub use element::Element;
pub use npu::Npu;
pub use operation::{MAX_SIDE_LANES, Operation};
pub use owned::{Handle, Owned, Pinned};
pub use stream::{DEFAULT_TIMEOUT, Stream, StreamRef};
