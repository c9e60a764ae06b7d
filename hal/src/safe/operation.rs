//! Work that a stream holds until it has finished.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::owned::Hold;
use crate::diagnostics::{Awaited, Trail};
use crate::{Error, Result, Task};

/// The most side lanes that an [`Operation`] may have.
pub const MAX_SIDE_LANES: usize = 16;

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

    /// How many lanes of tasks run beside the main [`tasks`](Self::tasks), each on a device stream
    /// of its own. It is asked once `admit` was ready, and is at most [`MAX_SIDE_LANES`].
    ///
    /// The operation orders its lanes: each begins with a wait for a notify that the main tasks
    /// record, and ends with a record that they wait for. That first wait may begin long before
    /// the main tasks do. A connection runs tasks in the order of their submission, which is
    /// arbitrary between lanes, so only one lane of an operation may use a network connection.
    /// A join does not say that the lane's writes have landed: only that lane's signals do.
    #[doc(hidden)]
    fn side_lanes(&self) -> usize {
        0
    }

    /// Whether its side lanes wait for notifies that work on another stream uses too. They would
    /// take that work's records, so it is held back until the streams that this one
    /// [follows](crate::Stream::follow) have finished. It is asked once `admit` was ready.
    #[doc(hidden)]
    fn shares_lane_notifies(&self) -> bool {
        false
    }

    /// Polled for each side lane on its own, `waited` after `admit` was ready. Once it is ready it
    /// stays so, with the same tasks. An error fails the stream.
    #[doc(hidden)]
    fn side_tasks(&self, _ticket: u64, _lane: usize, _waited: Duration) -> Result<Poll<&[Task]>> {
        Ok(Poll::Ready(&[]))
    }

    /// More tasks of a side lane, for one that cannot know them all at once. Sequels are polled in
    /// turn, from `index` 0 until one is `None`, each when all before it is submitted. `waited` is
    /// the time since then. Like the first tasks, a sequel that is ready stays the same.
    #[doc(hidden)]
    fn side_sequel(
        &self,
        _ticket: u64,
        _lane: usize,
        _index: usize,
        _waited: Duration,
    ) -> Result<Poll<Option<&[Task]>>> {
        Ok(Poll::Ready(None))
    }

    /// An error from elsewhere that makes it pointless to wait, such as a peer's failure.
    #[doc(hidden)]
    fn doomed(&self, _ticket: u64) -> Option<Error> {
        None
    }

    /// Adds what only the operation knows to an error of its stream. `task` is the one that
    /// failed, if any did.
    fn explain(&self, _ticket: u64, error: Error, _task: Option<&Task>) -> Error {
        error
    }

    /// Whom `task` waits for, or with `None` whom the rest waits for on the host. An empty list
    /// says that the cause lies in other work of this device. `None` says that it is unknown, so a
    /// task is described by itself, and the host may move at any time.
    #[doc(hidden)]
    fn awaits(&self, _ticket: u64, _task: Option<&Task>) -> Option<Vec<Awaited>> {
        None
    }

    /// What the stream's history keeps. An operation that runs many times makes it only once.
    #[doc(hidden)]
    fn trail(&self) -> Arc<Trail> {
        Arc::new(Trail::of(self.tasks()))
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
