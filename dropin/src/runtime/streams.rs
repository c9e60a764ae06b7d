//! Streams, each on one of the mock's.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use jumar::Chip;
use jumar::hal::{StreamId, Task};
use jumar::tables::stars::Op;

use super::Runtime;
use super::backlog::Backlog;
use super::contexts::Context;
use crate::abi::constants::*;
use crate::abi::{Addr, Callback, Enum, Ptr};
use crate::handles::{Handle, named};
use crate::lock;
use crate::process::Process;
use crate::refusal::{Cause, Refusal, Result, one_of, refuse};

thread_local! {
    static LAST_TASK: Cell<Option<u32>> = const { Cell::new(None) };
}

pub struct Stream {
    pub context: Arc<Context>,
    process: &'static Process,
    queue: StreamId,
    /// The id that the program knows.
    pub(super) id: u32,
    is_for_device: bool,
    stops_on_failure: AtomicBool,
    is_discarded: AtomicBool,
    submitter: Mutex<()>,
    submitted: AtomicU64,
    pub(super) backlog: OnceLock<Backlog>,
    starter: Mutex<()>,
    /// Whether it was destroyed with all its work done.
    is_drained: AtomicBool,
    /// Set once the failure callbacks have run.
    pub(super) failure: OnceLock<Refusal>,
}

/// A place in a stream: how much went straight to the device, and how much to the backlog.
#[derive(Clone, Copy)]
pub struct Mark(u64, u64);

named!(Stream = "stream");

impl Runtime {
    /// A stream of the calling thread's context.
    pub fn stream(&self, handle: Handle) -> Result<Arc<Stream>> {
        let (context, stream) = (self.current()?, self.streams.get(handle)?);
        let owned = context.check_owns("stream", &stream.context);
        owned.map_err(|refusal| refusal.with_code(ACL_ERROR_RT_STREAM_CONTEXT))?;
        Ok(Arc::clone(stream))
    }
}

impl Stream {
    fn new(process: &'static Process, context: Arc<Context>, flags: u32) -> Result<Self> {
        let queue = context.device.hal.create_stream()?;
        Ok(Self {
            id: context.device.raw.queue_of(queue)?.id,
            context,
            process,
            queue,
            is_for_device: flags & ACL_STREAM_DEVICE_USE_ONLY != 0,
            stops_on_failure: AtomicBool::new(false),
            is_discarded: AtomicBool::new(false),
            submitter: Mutex::default(),
            submitted: AtomicU64::new(0),
            backlog: OnceLock::new(),
            starter: Mutex::default(),
            is_drained: AtomicBool::new(false),
            failure: OnceLock::new(),
        })
    }

    /// Runs one task on a stream that the program never sees.
    pub(super) fn run_once(
        process: &'static Process,
        context: Arc<Context>,
        task: Task,
    ) -> Result<()> {
        let (stream, last_task) = (Self::new(process, context, 0)?, LAST_TASK.get());
        let outcome = stream.push(task).and_then(|()| stream.drain(Duration::MAX));
        LAST_TASK.set(last_task);
        outcome.and(stream.discard())
    }

    pub fn push(&self, task: Task) -> Result<()> {
        if self.has_backlog() {
            return self.enqueue(|backlog| backlog.push(task));
        }
        // SAFETY: the C caller answers for races, and the model refuses what was freed.
        let submit = || unsafe { self.context.device.hal.submit(self.queue, &[task]) };
        self.queue_with(|| submit().map(|taken| taken == 1))
    }

    /// Queues an entry that no task of the HAL stands for.
    pub fn push_entry(&self, op: Op) -> Result<()> {
        if self.has_backlog() {
            refuse!(
                Unsupported,
                "stream {} has carried a collective or an awaitable event, so it rings no doorbell \
                 and records no imported notify",
                self.id
            );
        }
        // SAFETY: as in `push`.
        let submit = || unsafe { self.context.device.raw.submit_entry(self.queue, op) };
        self.queue_with(submit)
    }

    /// Queues host code.
    pub fn push_host(&self, code: impl Fn() + Send + Sync + 'static) -> Result<()> {
        if self.has_backlog() {
            return self.enqueue(|backlog| backlog.stream.run_on_host(code));
        }
        let hal = &self.context.device.hal;
        let function = hal.add_host_function(Arc::new(move |_| code()))?;
        let pushed = self.push(Task::Host {
            function,
            argument: 0,
        });
        hal.remove_host_function(function)?;
        pushed
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.backlog.get().is_some()
    }

    /// The way of all work from now on, if the stream still takes any.
    pub fn backlog(&self) -> Result<&Backlog> {
        self.check_not_stopped()?;
        if let Some(backlog) = self.backlog.get() {
            return Ok(backlog);
        }
        let _only_one = lock(&self.starter);
        if let Some(backlog) = self.backlog.get() {
            return Ok(backlog);
        }
        self.progress()?;
        let npu = &self.context.device.npu;
        let backlog = Backlog::new(npu, self.process.machine.finds_races())?;
        if self.submitted.load(Acquire) > 0 {
            let notify = npu.notify()?;
            backlog.stream.wait(&notify, Duration::MAX)?;
            let notify = notify.id();
            self.push(Task::Record { notify })?;
        }
        Ok(self.backlog.get_or_init(|| backlog))
    }

    pub(super) fn enqueue(&self, work: impl FnOnce(&Backlog) -> jumar::Result<()>) -> Result<()> {
        LAST_TASK.set(None);
        work(self.backlog()?).map_err(|error| self.explain_backlog(error))
    }

    fn check_not_stopped(&self) -> Result<()> {
        match self.context.failure.get() {
            None => Ok(()),
            Some(failure) => Err(failure.cause.because(format_args!(
                "the context has stopped at a failure: {}",
                failure.reason
            ))),
        }
    }

    /// Blocks while the stream is full.
    fn queue_with(&self, submit: impl Fn() -> jumar::Result<bool>) -> Result<()> {
        self.check_not_stopped()?;
        let _submitter = lock(&self.submitter);
        let timeout = self.process.full_stream_timeout;
        loop {
            // Read first, so that room which appears meanwhile is not waited for.
            let finished = self.progress()?;
            if submit().map_err(|error| self.explain(error))? {
                break;
            }
            if !self.wait_for(finished + 1, timeout)? {
                refuse!(
                    Code(ACL_ERROR_RT_STREAM_TASK_FULL),
                    "stream {} has been full for {timeout:?}; is it waiting for a task that this \
                     thread has yet to queue?",
                    self.id
                );
            }
        }
        let task = self.submitted.fetch_add(1, Release);
        LAST_TASK.set(Some(self.task_id(task)));
        Ok(())
    }

    pub(super) fn task_id(&self, task: u64) -> u32 {
        match self.process.chip() {
            Chip::Ascend950 => task as u32,
            _ => (task as u16).into(),
        }
    }

    pub(super) fn progress(&self) -> Result<u64> {
        let progress = self.context.device.hal.progress(self.queue);
        progress.map_err(|error| self.explain(error))
    }

    fn wait_for(&self, mark: u64, timeout: Duration) -> Result<bool> {
        let started = Instant::now();
        loop {
            let slice = timeout
                .saturating_sub(started.elapsed())
                .min(Duration::from_secs(60));
            let reached = self
                .context
                .device
                .hal
                .wait_any(&[(self.queue, mark)], slice);
            let is_reached = reached.map_err(|error| self.explain(error))?.is_some();
            if is_reached || started.elapsed() >= timeout {
                return Ok(is_reached);
            }
        }
    }

    /// The end of all that is queued now.
    pub(super) fn mark(&self) -> Mark {
        let backlog = self.backlog.get().map(|backlog| backlog.stream.mark());
        Mark(self.submitted.load(Acquire), backlog.unwrap_or(0))
    }

    pub(super) fn has_reached(&self, Mark(direct, backlogged): Mark) -> Result<bool> {
        let has_reached_direct = self.progress()? >= direct;
        let backlog = self.backlog.get();
        let has_reached = backlog.map_or(Ok(true), |it| it.stream.has_reached(backlogged));
        Ok(has_reached.map_err(|error| self.explain_backlog(error))? && has_reached_direct)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.is_drained.load(Acquire)
    }

    /// Waits for all that is queued now.
    pub(super) fn drain(&self, timeout: Duration) -> Result<()> {
        self.reach(Mark(self.submitted.load(Acquire), u64::MAX), timeout)
    }

    pub(super) fn reach(&self, Mark(direct, backlogged): Mark, timeout: Duration) -> Result<()> {
        let has_reached = match self.backlog.get() {
            _ if self.is_for_device => true,
            None => self.wait_for(direct, timeout)?,
            Some(backlog) => {
                (direct == 0 || self.wait_for(direct, timeout)?)
                    && (backlog.wait_for(backlogged, timeout))
                        .map_err(|error| self.explain_backlog(error))?
            }
        };
        if has_reached {
            return self
                .context
                .lost_operator
                .get()
                .cloned()
                .map_or(Ok(()), Err);
        }
        let reason = format_args!("stream {} has not finished in {timeout:?}", self.id);
        Err(Cause::Code(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT)
            .because(reason)
            .routine())
    }

    fn explain(&self, error: jumar::Error) -> Refusal {
        if self.is_discarded.load(SeqCst) {
            let reason = format_args!("stream {} was aborted", self.id);
            return Cause::Code(ACL_ERROR_RT_STREAM_ABORT)
                .because(reason)
                .routine();
        }
        match error.fault() {
            Some(_) => super::faults::raise(self.process, self, &error),
            None => error.into(),
        }
    }

    /// The backlog also fails without a fault, as when ranks disagree.
    fn explain_backlog(&self, error: jumar::Error) -> Refusal {
        let has_failed = |backlog: &Backlog| backlog.stream.is_idle().is_err();
        match self.backlog.get().is_some_and(has_failed) && !self.is_discarded.load(SeqCst) {
            true => super::faults::raise(self.process, self, &error),
            false => self.explain(error),
        }
    }

    /// Drops the queued work, for good.
    pub(super) fn discard(&self) -> Result<()> {
        if !self.is_discarded.swap(true, SeqCst) {
            let destroyed = self.context.device.hal.destroy_stream(self.queue);
            self.backlog.get().inspect(|backlog| backlog.stream.abort());
            destroyed?;
        }
        Ok(())
    }
}

pub fn create(
    process: &'static Process,
    stream: Ptr<Handle>,
    _priority: u32,
    flags: u32,
) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, stream.out("stream")?);
    if flags & !(ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC | ACL_STREAM_DEVICE_USE_ONLY) != 0 {
        refuse!(Unsupported, "the mock has no streams with flags {flags:#x}");
    }
    let mut stream = Stream::new(process, context, flags)?;
    // An aborted stream has given back its queue, but keeps its id until it is destroyed.
    let siblings = runtime
        .streams
        .values()
        .filter(|other| other.context.is(&stream.context));
    let taken: HashSet<_> = siblings.map(|other| other.id).collect();
    while taken.contains(&stream.id) {
        stream.id += 1;
    }
    out.set(runtime.streams.add(Arc::new(stream)));
    Ok(())
}

pub fn create_plain(process: &'static Process, stream: Ptr<Handle>) -> Result<()> {
    create(process, stream, 0, 0)
}

/// Lets the work finish first. A stream that has failed has none left.
pub fn destroy_when_idle(process: &Process, handle: Handle) -> Result<()> {
    let stream = process.runtime().stream(handle)?;
    let is_drained = stream.drain(Duration::MAX).is_ok();
    stream.is_drained.store(is_drained, Release);
    destroy(process, handle)
}

pub fn destroy(process: &Process, handle: Handle) -> Result<()> {
    let stream = process.runtime().stream(handle)?;
    process.runtime().streams.remove(handle)?;
    stream.discard()
}

pub fn abort(process: &Process, stream: Handle) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    stream.discard()
}

pub fn set_failure_mode(process: &Process, stream: Handle, mode: u64) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    one_of(
        "mode",
        mode,
        &[ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE],
    )?;
    let stops = mode == ACL_STOP_ON_FAILURE;
    if stream.stops_on_failure.fetch_or(stops, Relaxed) && !stops {
        let id = stream.id;
        refuse!(Unsupported, "stream {id} stops on failure for good");
    }
    stream.context.stops_on_failure.fetch_or(stops, Relaxed);
    Ok(())
}

pub fn get_id(process: &Process, stream: Handle, id: Ptr<i32>) -> Result<()> {
    id.write("streamId", process.runtime().stream(stream)?.id as i32)
}

pub fn synchronize(process: &Process, stream: Handle, timeout_ms: i32) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    stream.drain(match timeout_ms {
        -1 => Duration::MAX,
        1.. => Duration::from_millis(timeout_ms as u64),
        _ => refuse!(
            Invalid,
            "timeout is {timeout_ms}, but must be at least 1 ms, or -1"
        ),
    })
}

pub fn synchronize_untimed(process: &Process, stream: Handle) -> Result<()> {
    synchronize(process, stream, -1)
}

pub fn synchronize_device(process: &Process) -> Result<()> {
    let runtime = process.runtime();
    let context = runtime.current()?;
    let own = (runtime.streams.values()).filter(|stream| stream.context.is(&context));
    let own: Vec<_> = own.cloned().collect();
    drop(runtime);
    let live = own.iter().filter(|it| !it.is_discarded.load(SeqCst));
    live.map(|stream| stream.drain(Duration::MAX))
        .fold(Ok(()), Result::and)
}

pub fn query(process: &Process, stream: Handle, status: Ptr<Enum>) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    let out = status.out("status")?;
    out.set(match stream.has_reached(stream.mark())? {
        true => ACL_STREAM_STATUS_COMPLETE,
        false => ACL_STREAM_STATUS_NOT_READY,
    });
    Ok(())
}

pub fn last_task_id(_: &Process, id: Ptr<u32>) -> Result<()> {
    let out = id.out("taskId")?;
    let Some(task) = LAST_TASK.get() else {
        refuse!(Invalid, "this thread has queued no task");
    };
    out.set(task);
    Ok(())
}

pub fn launch_host_function(
    process: &Process,
    stream: Handle,
    code: Callback,
    argument: Addr,
) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    if code.is_null() {
        refuse!(Null, "fn is null");
    }
    stream.push_host(move || code.call(argument))
}
