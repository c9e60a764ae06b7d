//! Work that a stream holds until it has finished.

use std::task::Poll;
use std::time::Duration;

use super::owned::Hold;
use crate::{Error, Result, Task};

/// A list of tasks, with whatever must happen before they can be submitted and after they fail.
///
/// It owns all that its tasks name, except the buffers given to
/// [`Stream::enqueue`](crate::Stream::enqueue). One operation can be enqueued many times; the
/// ticket given there tells the times apart. Its methods are called under the stream's lock, so
/// they must not block or use a stream.
pub trait Operation: Send + Sync {
    /// Polled in stream order until the tasks may be submitted. `waited` is the time since this
    /// ticket's first poll, or `None` at that poll. An error fails the stream.
    fn admit(&self, _ticket: u64, _waited: Option<Duration>) -> Result<Poll<()>> {
        Ok(Poll::Ready(()))
    }

    /// The tasks. Once `admit` was ready they never change.
    fn tasks(&self) -> &[Task];

    /// An error from elsewhere that makes it pointless to wait, such as a peer's failure.
    fn doomed(&self, _ticket: u64) -> Option<Error> {
        None
    }

    /// Adds what only the operation knows to an error of its stream. `task` is the one that
    /// failed, if any did.
    fn explain(&self, _ticket: u64, error: Error, _task: Option<&Task>) -> Error {
        error
    }

    /// Called when the stream fails before this ticket has finished. After `Ok`, no peer touches
    /// the buffers. `Unsupported` says that peers still may, through regions that keep the memory
    /// alive, so the buffers can only be dropped. After any other error they are leaked.
    fn abandon(&self, _ticket: u64, _cause: &Error) -> Result<()> {
        Ok(())
    }
}

/// One task that is ready at once.
pub(super) struct Single {
    pub(super) task: [Task; 1],
    pub(super) _named: Option<Hold>,
}

impl Operation for Single {
    fn tasks(&self) -> &[Task] {
        &self.task
    }
}
