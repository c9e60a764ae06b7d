//! The part of a stream whose calls never block.
//!
//! A program's tasks go straight to the device until its stream first carries a collective or an
//! event that can be waited for. From then on they pass through a stream of jumar's, behind those.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jumar::hal::{DEFAULT_TIMEOUT, DeviceAddr, NotifyId, Operation, Owned, Task};
use jumar::{Buffer, Error, ErrorKind, Npu, Result};

use super::claims::Claims;
use crate::entry;

/// A wait that lasts this long says whom it is for, since its timeout is half an hour.
pub const WARN_AFTER: Duration = Duration::from_secs(10);

pub struct Backlog {
    pub stream: jumar::Stream,
    /// All addresses of the device. Each stream has its own, so that no lease comes between the
    /// program's streams: it orders them itself.
    pub memory: Buffer,
    /// Where races are looked for.
    pub claims: Option<Claims>,
}

/// Holds any number of streams until another has got somewhere.
pub struct Gate {
    notify: Owned<NotifyId>,
    /// Why it will never open.
    failure: OnceLock<Error>,
}

enum Work {
    Plain([Task; 1]),
    Open([Task; 1], Arc<Gate>),
    Pass([Task; 2], Arc<Gate>),
}

impl Backlog {
    pub(super) fn new(npu: &Npu, finds_races: bool) -> Result<Self> {
        Ok(Self {
            stream: npu.stream()?,
            // SAFETY: the C caller answers for races, and the model refuses what was freed.
            memory: unsafe { npu.borrow(DeviceAddr(0).span(u64::MAX)) },
            claims: finds_races.then(Claims::default),
        })
    }

    pub(super) fn push(&self, task: Task) -> Result<()> {
        self.enqueue(Work::Plain([task]))
    }

    pub(super) fn open(&self, gate: &Arc<Gate>) -> Result<()> {
        let notify = gate.notify.id();
        self.enqueue(Work::Open([Task::Record { notify }], Arc::clone(gate)))
    }

    /// A wait clears the notify, so each stream sets it again for the next.
    pub(super) fn pass(&self, gate: &Arc<Gate>) -> Result<()> {
        let (notify, timeout) = (gate.notify.id(), DEFAULT_TIMEOUT);
        let tasks = [Task::Wait { notify, timeout }, Task::Record { notify }];
        self.enqueue(Work::Pass(tasks, Arc::clone(gate)))
    }

    fn enqueue(&self, work: Work) -> Result<()> {
        // SAFETY: as in `new`.
        unsafe { self.stream.enqueue(Arc::new(work), 0, [None, None]) }
    }

    /// Returns `false` if `timeout` passed first.
    pub(super) fn wait_for(&self, mark: u64, timeout: Duration) -> Result<bool> {
        let mark = (self.claims.as_ref()).map_or(mark, |_| mark.min(self.stream.mark()));
        let mut late = self.lateness(mark, timeout.min(WARN_AFTER))?;
        if let Some(so_far) = late.as_ref().filter(|_| timeout > WARN_AFTER) {
            entry::warn(format_args!("still waiting: {so_far}"));
            late = self.lateness(mark, timeout - WARN_AFTER)?;
        }
        let has_reached = late.is_none();
        if let Some(claims) = self.claims.as_ref().filter(|_| has_reached) {
            claims.release(mark);
        }
        Ok(has_reached)
    }

    /// Waits for `mark`, and gives the reason if that was not reached in time.
    fn lateness(&self, mark: u64, timeout: Duration) -> Result<Option<Error>> {
        match self.stream.synchronize_until(mark, timeout) {
            // The stream tells whether that was the caller's timeout or a task's.
            Err(error) if error.kind() == ErrorKind::Timeout => {
                Ok((!self.stream.has_reached(mark)?).then_some(error))
            }
            waited => waited.map(|()| None),
        }
    }
}

impl Gate {
    pub(super) fn new(npu: &Npu) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            notify: npu.notify()?,
            failure: OnceLock::new(),
        }))
    }
}

impl Operation for Work {
    fn tasks(&self) -> &[Task] {
        match self {
            Self::Plain(task) | Self::Open(task, _) => task,
            Self::Pass(tasks, _) => tasks,
        }
    }

    fn doomed(&self, _ticket: u64) -> Option<Error> {
        match self {
            Self::Pass(_, gate) => gate.failure.get().cloned(),
            _ => None,
        }
    }

    fn explain(&self, _ticket: u64, error: Error, _task: Option<&Task>) -> Error {
        match self {
            Self::Pass(..) => error.context("waiting for an event"),
            _ => error,
        }
    }

    fn abandon(&self, _ticket: u64, cause: &Error) -> Result<()> {
        if let Self::Open(_, gate) = self {
            let explained = || cause.clone().context("an awaited event's stream failed");
            gate.failure.get_or_init(explained);
        }
        Ok(())
    }
}
