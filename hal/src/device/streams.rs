//! Streams, which run tasks in order.

use std::sync::Arc;
use std::time::Duration;

use super::{EventId, HostFunctionId, StreamId, Task};
use crate::diagnostics::Watch;
use crate::{Backlogs, ErrorKind, Result};

/// Host code for [`Task::Host`]. It must not allocate, submit or wait through the device.
pub type HostFunction = Arc<dyn Fn(u64) + Send + Sync>;

/// The streams of a [`Device`](super::Device).
///
/// A stream's progress is a lower bound on the number of its tasks that have finished. It never
/// falls, and is exact once the stream is idle. A stream runs whether or not anyone waits for it.
/// After a task fails, the stream runs nothing more, and every method that names it, except
/// `destroy_stream`, gives that task's error.
pub trait Streams {
    /// Creates an empty stream.
    fn create_stream(&self) -> Result<StreamId>;

    /// Discards queued work. After `Ok`, no task of this stream touches memory again.
    fn destroy_stream(&self, stream: StreamId) -> Result<()>;

    /// Queues as many of `tasks` as fit, rings once and returns how many. It never blocks.
    ///
    /// A task that the backend refuses ends the batch, and is an error only when it comes first.
    /// So an error means that nothing was queued, or that the stream has failed.
    ///
    /// # Safety
    /// What a task names stays alive until it has finished, and no access races with it.
    unsafe fn submit(&self, stream: StreamId, tasks: &[Task]) -> Result<usize>;

    /// How many of the stream's tasks are known to have finished. It never blocks.
    fn progress(&self, stream: StreamId) -> Result<u64>;

    /// Waits until some stream's progress reaches its mark, and returns that mark's index, or
    /// `None` after `timeout`. A mock runs device work on the calling thread meanwhile.
    fn wait_any(&self, marks: &[(StreamId, u64)], timeout: Duration) -> Result<Option<usize>>;

    /// Where a simulator wants its streams' backlogs listed, so that it can feed them itself.
    #[doc(hidden)]
    fn backlogs(&self) -> Option<Arc<Backlogs>> {
        None
    }

    /// Where a backend that can tell a stall wants to see this process's streams and waits.
    #[doc(hidden)]
    fn watch(&self) -> Option<Arc<Watch>> {
        None
    }

    /// Asked before each call of a communicator, once the [`Watch`] intercepts calls. It may hold
    /// the caller up. An error says that the rank is dead.
    #[doc(hidden)]
    fn before_call(&self) -> Result<()> {
        Ok(())
    }

    /// The number that reports give to the stream or notify with this handle.
    fn number_of(&self, handle: u64) -> u32 {
        handle as u32
    }

    /// Makes `function` available to [`Task::Host`]. If it panics, its task fails.
    fn add_host_function(&self, function: HostFunction) -> Result<HostFunctionId>;

    /// Drops a host function once the tasks already submitted with it are gone.
    fn remove_host_function(&self, function: HostFunctionId) -> Result<()>;

    /// Creates an event for [`Task::Timestamp`].
    fn create_event(&self) -> Result<EventId> {
        no_events()
    }

    /// Destroys an event.
    ///
    /// # Safety
    /// No unfinished task names it.
    unsafe fn destroy_event(&self, _event: EventId) -> Result<()> {
        no_events()
    }

    /// The device's time from `start` to `end`, which finished tasks of one stream have noted.
    fn elapsed(&self, _start: EventId, _end: EventId) -> Result<Duration> {
        no_events()
    }
}

fn no_events<T>() -> Result<T> {
    Err(ErrorKind::Unsupported.because("this device has no events"))
}
