//! A stream whose calls only enqueue.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::handover::Handover;
use super::lease::Lease;
use super::operation::Single;
use super::owned::Hold;
use super::queue::{Entry, Leases, Queue};
use super::{Backlogs, Buffer, Npu, Operation, Owned, Slice, host_task, lock, pump};
use crate::diagnostics::{LONG_WAIT, TaskRecord, Waiting};
use crate::{
    CountCondition, CountUpdate, CountingNotifyId, ErrorKind, EventId, HotLock, NotifyId, ReduceOp,
    Reduction, Result, StreamId, Task,
};

/// How long a wait lasts unless told otherwise. It is the vendor's default.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1836);

/// Finished entries are removed by waits. Past this many, calls remove them too.
const MAX_UNRETIRED: usize = 4096;

/// Work that runs on a device in order, apart from the host.
///
/// No call blocks: what the device's ring has no room for waits in a backlog on the host. After a
/// failure every call gives the first cause. Dropping a stream discards its unfinished work.
/// A host program's stream differs: see [`adopt_stream`](crate::vendor::VendorNpu::adopt_stream).
pub struct Stream(Arc<Shared>);

/// Names a [`Stream`] without keeping it alive.
#[derive(Clone, Debug, Default)]
pub struct StreamRef(pub(super) Weak<Shared>);

pub(super) struct Shared {
    npu: Npu,
    id: StreamId,
    /// Unique in the process and never 0: the name on this stream's leases.
    lessee: u64,
    /// Only for a host program's stream: how long a call may wait for its work to be submitted.
    patience: Option<Duration>,
    /// Where the backlog is listed, if not with the pump.
    pub(super) backlogs: Option<Arc<Backlogs>>,
    state: HotLock<State>,
}

struct State {
    queue: Queue,
    /// Whether the pump knows of a backlog.
    listed: bool,
    /// Whether a thread has panicked with the queue.
    is_poisoned: bool,
}

impl Stream {
    pub(super) fn new(npu: &Npu, id: StreamId, patience: Option<Duration>) -> Result<Self> {
        static NEXT_LESSEE: AtomicU64 = AtomicU64::new(1);
        let stream = Self(Arc::new(Shared {
            npu: npu.clone(),
            id,
            lessee: NEXT_LESSEE.fetch_add(1, Ordering::Relaxed),
            patience,
            backlogs: npu.device().backlogs(),
            state: HotLock::new(State {
                queue: Queue::new(Arc::clone(npu.device()), id),
                listed: false,
                is_poisoned: false,
            }),
        }));
        pump::watch(&stream.0)?;
        if let Some(watch) = npu.watch() {
            watch.add_stream(stream.downgrade());
        }
        Ok(stream)
    }

    /// The device that it runs on.
    #[inline]
    pub fn npu(&self) -> &Npu {
        &self.0.npu
    }

    /// The backend's handle.
    pub fn id(&self) -> StreamId {
        self.0.id
    }

    /// A name for this stream that does not keep it alive.
    #[doc(hidden)]
    pub fn downgrade(&self) -> StreamRef {
        StreamRef(Arc::downgrade(&self.0))
    }

    /// Enqueues `to = from`, for slices of one type and length that do not overlap.
    pub fn copy<'a>(&self, from: impl Into<Slice<'a>>, to: impl Into<Slice<'a>>) -> Result<()> {
        self.transfer(from.into(), to.into(), None)
    }

    /// Enqueues `to = op(to, from)`, if the chip's copy engine can.
    pub fn reduce<'a>(
        &self,
        from: impl Into<Slice<'a>>,
        to: impl Into<Slice<'a>>,
        op: ReduceOp,
    ) -> Result<()> {
        self.transfer(from.into(), to.into(), Some(op))
    }

    fn transfer(&self, from: Slice<'_>, to: Slice<'_>, op: Option<ReduceOp>) -> Result<()> {
        let dtype = from.dtype();
        if (dtype, from.len()) != (to.dtype(), to.len()) {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the source has {} elements of {dtype}, the destination {} of {}",
                from.len(),
                to.len(),
                to.dtype()
            )));
        }
        if from.span().overlaps(to.span()) {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the source, {}, overlaps the destination, {}",
                from.span(),
                to.span()
            )));
        }
        let reduce = op.map(|op| Reduction { dtype, op });
        let info = self.npu().info();
        if let Some(lacking) = reduce.filter(|&r| !info.capabilities.copy_reduces.contains(r)) {
            return Err(ErrorKind::Unsupported
                .because(format_args!("no engine of the {} has {lacking}", info.chip)));
        }
        let task = Task::Copy {
            from: from.span(),
            to: to.span().addr,
            reduce,
        };
        let buffers = [Some(from.buffer()), Some(to.buffer())];
        self.0.enqueue(Single::new(task, None), 0, buffers)
    }

    /// Enqueues a record of `notify`.
    pub fn record(&self, notify: &Owned<NotifyId>) -> Result<()> {
        self.npu().check_owns("notify", notify.device())?;
        let task = Task::Record {
            notify: notify.id(),
        };
        self.0.enqueue_task(task, notify.hold())
    }

    /// Enqueues a wait for `notify`, which fails the stream after `timeout`.
    pub fn wait(&self, notify: &Owned<NotifyId>, timeout: Duration) -> Result<()> {
        self.npu().check_owns("notify", notify.device())?;
        let task = Task::Wait {
            notify: notify.id(),
            timeout,
        };
        self.0.enqueue_task(task, notify.hold())
    }

    /// Enqueues a change of the count of `notify`.
    pub fn record_count(
        &self,
        notify: &Owned<CountingNotifyId>,
        update: CountUpdate,
        value: u32,
    ) -> Result<()> {
        self.npu().check_owns("notify", notify.device())?;
        let task = Task::CountRecord {
            notify: notify.id(),
            update,
            value,
        };
        self.0.enqueue_task(task, notify.hold())
    }

    /// Enqueues a wait until the count of `notify` meets a condition, and then clears the count.
    pub fn wait_count(
        &self,
        notify: &Owned<CountingNotifyId>,
        until: CountCondition,
        value: u32,
        timeout: Duration,
    ) -> Result<()> {
        self.npu().check_owns("notify", notify.device())?;
        let task = Task::CountWait {
            notify: notify.id(),
            until,
            value,
            clear: true,
            timeout,
        };
        self.0.enqueue_task(task, notify.hold())
    }

    /// Enqueues a note of the device's time.
    pub fn timestamp(&self, event: &Owned<EventId>) -> Result<()> {
        self.npu().check_owns("event", event.device())?;
        self.0
            .enqueue_task(Task::Timestamp { event: event.id() }, event.hold())
    }

    /// Enqueues host code, which holds the stream while it runs. It must not use a device: on
    /// the vendor's runtime such calls fail, and what it drops is released later, on another thread.
    pub fn run_on_host(&self, function: impl FnOnce() + Send + 'static) -> Result<()> {
        let function = Mutex::new(Some(function));
        let function = self.npu().host_function(move |_| {
            if let Some(function) = lock(&function).take() {
                function();
            }
        })?;
        let task = Task::Host {
            function: function.id(),
            argument: 0,
        };
        self.0.enqueue_task(task, function.hold())
    }

    /// Makes later work wait for all that `other`, a stream of the same device, has now.
    #[doc(hidden)]
    pub fn follow(&self, other: &StreamRef, timeout: Duration) -> Result<()> {
        host_task::refuse()?;
        let Some(other) = other.0.upgrade().filter(|o| !Arc::ptr_eq(o, &self.0)) else {
            return Ok(());
        };
        self.npu().check_owns("stream", other.npu.device())?;
        if other.with_queue(|queue| queue.retired() == queue.enqueued()) {
            return Ok(());
        }
        let [record, wait] = Handover::pair(self.npu().notify()?, timeout);
        other.enqueue(record, 0, [None, None])?;
        self.0.push(Entry::following(wait))
    }

    /// Enqueues `operation`, and leases `buffers` until it has finished. An error means that
    /// nothing was enqueued.
    ///
    /// # Safety
    /// The tasks name only `buffers` and what `operation` owns, and race with no other access.
    #[inline]
    pub unsafe fn enqueue(
        &self,
        operation: Arc<dyn Operation>,
        ticket: u64,
        buffers: [Option<&Buffer>; 2],
    ) -> Result<()> {
        self.0.enqueue(operation, ticket, buffers)
    }

    /// [`Stream::follow`] and then [`Stream::enqueue`], or neither if a buffer is refused.
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    #[doc(hidden)]
    pub unsafe fn enqueue_behind(
        &self,
        (earlier, timeout): (&StreamRef, Duration),
        operation: Arc<dyn Operation>,
        ticket: u64,
        buffers: [Option<&Buffer>; 2],
    ) -> Result<()> {
        let _reserved = self.0.lease(buffers)?;
        self.follow(earlier, timeout)?;
        // SAFETY: the caller's duty is the same.
        unsafe { self.enqueue(operation, ticket, buffers) }
    }

    /// [`Stream::enqueue_behind`] with any number of earlier streams and of buffers.
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    #[doc(hidden)]
    pub unsafe fn enqueue_many<'a>(
        &self,
        (earlier, timeout): (&[StreamRef], Duration),
        operation: Arc<dyn Operation>,
        ticket: u64,
        buffers: impl IntoIterator<Item = &'a Buffer>,
    ) -> Result<()> {
        let leases = buffers
            .into_iter()
            .map(|buffer| self.0.lease_one(buffer).map(Some));
        let leases = Leases::Many(leases.collect::<Result<_>>()?);
        host_task::refuse()?;
        earlier
            .iter()
            .try_for_each(|other| self.follow(other, timeout))?;
        self.0.push(Entry::new(operation, ticket, leases))
    }

    /// Whether all work has finished. It does not block.
    pub fn is_idle(&self) -> Result<bool> {
        self.has_reached(u64::MAX)
    }

    /// Stands for all work enqueued so far.
    #[doc(hidden)]
    pub fn mark(&self) -> u64 {
        self.0.with_queue(|queue| queue.enqueued())
    }

    /// Whether the work before a [`mark`](Self::mark) has finished. It does not block.
    #[doc(hidden)]
    pub fn has_reached(&self, mark: u64) -> Result<bool> {
        host_task::refuse()?;
        self.0.with_queue(|queue| {
            queue.feed();
            let progress = queue.inspect()?;
            queue.retire(progress);
            Ok(queue.retired() >= mark.min(queue.enqueued()))
        })
    }

    /// Discards the unfinished work, as dropping does. Waits and later calls fail.
    pub fn abort(&self) {
        let cause = || ErrorKind::Aborted.because("the stream was aborted");
        self.0.with_queue(|queue| queue.close(cause));
    }

    /// The latest tasks that a wait has seen finish, oldest first, without those of side lanes.
    /// There are at most [`HISTORY_TASKS`](crate::diagnostics::HISTORY_TASKS).
    pub fn history(&self) -> Vec<TaskRecord> {
        self.0.with_queue(|queue| queue.history())
    }

    /// Waits until all work enqueued so far has finished, for at most [`DEFAULT_TIMEOUT`].
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_timeout(DEFAULT_TIMEOUT)
    }

    /// Waits until all work enqueued so far has finished. After a timeout it is still in flight.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.synchronize_until(u64::MAX, timeout)
    }

    /// As [`synchronize_timeout`](Self::synchronize_timeout), for the work before a
    /// [`mark`](Self::mark).
    #[doc(hidden)]
    pub fn synchronize_until(&self, until: u64, timeout: Duration) -> Result<()> {
        host_task::refuse()?;
        let shared = &self.0;
        let (count, (mut mark, mut ends_all)) = shared.with_queue(|queue| {
            let count = until.clamp(queue.retired(), queue.enqueued());
            queue.check().map(|()| (count, queue.mark_for(count)))
        })?;
        // Reading the clock would be a fair part of a small collective, so the first pass does not.
        let (mut started, mut waiting) = (None, None);
        let (mut elapsed, mut moved_at) = (Duration::ZERO, Duration::ZERO);
        loop {
            let patience = match pump::any_backlog() {
                false => pump::HEALTH_PERIOD,
                true if pump::pump_all() => {
                    moved_at = elapsed;
                    Duration::ZERO
                }
                true => pump::backoff(elapsed - moved_at),
            };
            let patience = patience.min(timeout.saturating_sub(elapsed));
            let waited = shared.npu.device().wait_any(&[(shared.id, mark)], patience);
            let progress = shared.with_queue(|queue| {
                let progress = match waited {
                    Ok(Some(_)) if ends_all => queue.check().map(|()| mark)?,
                    Ok(_) => queue.inspect()?,
                    Err(error) => return Err(queue.fail_task(error)),
                };
                queue.retire(progress);
                if queue.retired() >= count {
                    return Ok(None);
                }
                if shared.backlogs.is_none() && queue.feed() {
                    moved_at = elapsed;
                }
                queue.check()?;
                (mark, ends_all) = queue.mark_for(count);
                if !ends_all && mark == progress {
                    // All that was submitted has finished, so give the backlog time to move.
                    mark += 1;
                }
                Ok(Some(progress))
            })?;
            let Some(progress) = progress else {
                return Ok(());
            };
            if elapsed >= timeout {
                let error = ErrorKind::Timeout
                    .because(format_args!("the stream did not finish within {timeout:?}"));
                return Err(shared.with_queue(|queue| queue.explain(error, progress)));
            }
            elapsed = started.get_or_insert_with(Instant::now).elapsed();
            if timeout >= LONG_WAIT && elapsed >= pump::HEALTH_PERIOD {
                shared.note_waiting(&mut waiting);
            }
        }
    }
}

impl StreamRef {
    /// Whether the stream still exists.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Whether this names `stream`.
    #[inline]
    pub fn is(&self, stream: &Stream) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&stream.0)
    }
}

impl PartialEq for StreamRef {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Single {
    fn new(task: Task, named: Option<Hold>) -> Arc<Self> {
        Arc::new(Self {
            task: [task],
            _named: named,
        })
    }
}

impl Shared {
    #[cold]
    fn note_waiting(&self, waiting: &mut Option<Waiting>) {
        if let Some(watch) = self.npu.watch() {
            (waiting.get_or_insert_with(|| watch.waiting(self.npu.info().id))).goes_on();
        }
    }

    fn enqueue_task(self: &Arc<Self>, task: Task, named: Hold) -> Result<()> {
        self.enqueue(Single::new(task, Some(named)), 0, [None, None])
    }

    #[inline]
    fn lease_one(&self, buffer: &Buffer) -> Result<Lease> {
        self.npu.check_owns("buffer", buffer.device())?;
        buffer.lease(self.lessee)
    }

    #[inline]
    fn lease(&self, [first, second]: [Option<&Buffer>; 2]) -> Result<[Option<Lease>; 2]> {
        let lease = |buffer| self.lease_one(buffer);
        Ok([
            first.map(lease).transpose()?,
            second.map(lease).transpose()?,
        ])
    }

    fn enqueue(
        self: &Arc<Self>,
        operation: Arc<dyn Operation>,
        ticket: u64,
        buffers: [Option<&Buffer>; 2],
    ) -> Result<()> {
        host_task::refuse()?;
        let leases = Leases::Few(self.lease(buffers)?);
        self.push(Entry::new(operation, ticket, leases))
    }

    #[inline]
    fn push(self: &Arc<Self>, entry: Entry) -> Result<()> {
        self.with_queue(|queue| {
            queue.check()?;
            if queue.in_flight() >= MAX_UNRETIRED {
                let progress = queue.inspect()?;
                queue.retire(progress);
            }
            queue.push(entry);
            queue.feed();
            Result::<()>::Ok(())
        })?;
        if let Some(backlogs) = &self.backlogs {
            backlogs.enqueued.fetch_add(1, Ordering::Relaxed);
        }
        self.patience.map_or(Ok(()), |limit| self.flush(limit))
    }

    #[inline]
    pub(super) fn with_queue<T>(self: &Arc<Self>, action: impl FnOnce(&mut Queue) -> T) -> T {
        self.update(&mut self.state.lock(), action)
    }

    #[inline]
    fn update<T>(self: &Arc<Self>, state: &mut State, action: impl FnOnce(&mut Queue) -> T) -> T {
        let was_poisoned = mem::replace(&mut state.is_poisoned, true);
        if was_poisoned {
            // An entry may be queued that its caller has not counted.
            let cause = ErrorKind::Aborted.because("an operation of the stream has panicked");
            state.queue.fail(cause, 0);
        }
        let result = action(&mut state.queue);
        state.is_poisoned = was_poisoned;
        if state.listed != state.queue.has_backlog() {
            state.listed = !state.listed;
            pump::set_backlogged(self, state.listed);
        }
        result
    }

    /// Feeds the backlog and says whether it moved, unless another thread has the stream.
    pub(super) fn try_feed(self: &Arc<Self>) -> Option<bool> {
        self.try_with_queue(false, Queue::feed)
    }

    /// `None` if another thread has the stream, and `poisoned` if one has panicked with it.
    pub(super) fn try_with_queue<T>(
        self: &Arc<Self>,
        poisoned: T,
        action: impl FnOnce(&mut Queue) -> T,
    ) -> Option<T> {
        let mut state = self.state.try_lock()?;
        Some(match state.is_poisoned {
            true => poisoned,
            false => self.update(&mut state, action),
        })
    }

    /// Looks for a failure unless another thread has the stream. The queue keeps what is found.
    pub(super) fn try_inspect(self: &Arc<Self>) {
        self.try_with_queue((), |queue| {
            if queue.retired() < queue.enqueued() {
                let _ = queue.inspect();
            }
        });
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if host_task::is_running() {
            let heir = Self(Arc::clone(&self.0));
            return host_task::defer(move || drop(heir));
        }
        let cause =
            || ErrorKind::Aborted.because("the stream was dropped before its work finished");
        self.0.with_queue(|queue| queue.close(cause));
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} on {:?})", self.0.id.0, self.0.npu)
    }
}
