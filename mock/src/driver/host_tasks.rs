//! Host code in stream order.
//!
//! A host task is a placeholder that writes a completion, then a wait on a notify. A thread of the
//! device sees the completion, runs the function and writes the notify's register.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use jumar_hal::{ErrorKind, FaultStatus, HostFunction, Result};

use super::streams::{Stream, StreamTable};
use crate::firmware::lock;
use crate::map::{Map, NotifyRef, Register};
use crate::sched::HostFunctions;

/// How long destroying a stream waits for a function that is running.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct HostTask {
    pub(super) function: HostFunction,
    pub(super) argument: u64,
    /// The task's number on its stream.
    pub(super) number: u64,
    /// What lets the stream go on.
    pub(super) done: NotifyRef,
}

#[derive(Default)]
pub(super) struct HostTasks {
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    submitted: VecDeque<HostTask>,
    /// Whether the stream has reached the first of them.
    is_due: bool,
    is_running: bool,
}

impl HostTasks {
    pub(super) fn push(&self, task: HostTask) {
        lock(&self.state).submitted.push_back(task);
    }

    pub(super) fn mark_due(&self, map: &Map, device: u32) {
        lock(&self.state).is_due = true;
        // Whoever read the completion need not be the thread that runs the task.
        std::sync::atomic::fence(SeqCst);
        map.device(device).completion.raise(u32::MAX);
    }

    /// Drops what has not started, and waits for what has.
    pub(super) fn cancel(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let unstarted = std::mem::take(&mut state.submitted);
        state.is_due = false;
        let waited = (self.finished).wait_timeout_while(state, CANCEL_TIMEOUT, |s| s.is_running);
        let timed_out = waited.unwrap_or_else(PoisonError::into_inner).1.timed_out();
        drop(unstarted);
        match timed_out {
            false => Ok(()),
            true => Err(ErrorKind::Timeout.because(format_args!(
                "a host function of the stream is still running after {CANCEL_TIMEOUT:?}"
            ))),
        }
    }

    fn start_due(&self) -> Option<HostTask> {
        let mut state = lock(&self.state);
        let is_due = std::mem::take(&mut state.is_due);
        let task = state.submitted.pop_front_if(|_| is_due)?;
        state.is_running = true;
        Some(task)
    }
}

impl HostFunctions for StreamTable {
    fn is_busy(&self) -> bool {
        self.slots.iter().any(|(_, stream)| {
            self.is_well(stream) && {
                let state = lock(&stream.host_tasks.state);
                state.is_due || state.is_running
            }
        })
    }
}

impl StreamTable {
    fn is_well(&self, stream: &Stream) -> bool {
        stream.handle.load(Acquire) != 0 && self.check_health(stream).is_ok()
    }

    pub(super) fn start_host_thread(self: &Arc<Self>) -> Result<()> {
        if let Some(sim) = &self.platform.scheduler.sim {
            sim.watch(self.device, Arc::<Self>::downgrade(self));
        }
        (self.platform.scheduler.stalls).note_host(Arc::<Self>::downgrade(self));
        let table = Arc::clone(self);
        let thread = thread::Builder::new().name("jumar-host".into());
        thread
            .spawn(move || table.serve())
            .map(drop)
            .map_err(|error| {
                ErrorKind::Runtime.because(format_args!("cannot start a thread: {error}"))
            })
    }

    pub(super) fn stop_host_thread(&self) {
        self.is_closed.store(true, SeqCst);
        self.platform
            .map
            .device(self.device)
            .completion
            .force(u32::MAX);
    }

    fn serve(&self) {
        let completion = &self.platform.map.device(self.device).completion;
        let mut due = self.next_due();
        loop {
            match due.take() {
                Some((stream, task)) => self.run(stream, task),
                None if self.is_closed.load(SeqCst) => return,
                None => completion.sleep(Duration::MAX, || {
                    due = self.next_due();
                    due.is_some() || self.is_closed.load(SeqCst)
                }),
            }
        }
    }

    fn next_due(&self) -> Option<(&Stream, HostTask)> {
        let mut streams = self.slots.iter().map(|(_, stream)| &**stream);
        streams.find_map(|stream| {
            let is_well = self.is_well(stream);
            Some((stream, is_well.then(|| stream.host_tasks.start_due())??))
        })
    }

    fn run(&self, stream: &Stream, task: HostTask) {
        let map = &self.platform.map;
        map.host_saw(map.engine(stream.engine()));
        // The function is dropped before the stream goes on, or what it owns would outlive its user.
        let (function, argument) = (task.function, task.argument);
        match catch_unwind(AssertUnwindSafe(move || function(argument))) {
            Ok(()) => map.host_store(Register::Notify(task.done), 1),
            Err(thrown) => {
                // Dropping it could panic again, and end the thread.
                std::mem::forget(thrown);
                let (status, why) = (FaultStatus::Host, "the host function panicked");
                let error = self.fault(stream, task.number, status, ErrorKind::Fault, why);
                stream.completions.fail(error);
                map.device(self.device).progress.force(u32::MAX);
            }
        }
        lock(&stream.host_tasks.state).is_running = false;
        stream.host_tasks.finished.notify_all();
        self.platform.scheduler.resume(self.device);
    }
}
