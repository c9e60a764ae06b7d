//! A stream's unfinished work: what the device has, and the backlog behind it.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::time::Instant;

use super::Operation;
use super::lanes::Lanes;
use super::lease::Lease;
use super::survey::Standing;
use crate::diagnostics::{History, Survey, TaskRecord};
use crate::{Device, Error, ErrorKind, Result, StreamId, Task};

/// One enqueued operation.
pub(super) struct Entry {
    operation: Arc<dyn Operation>,
    ticket: u64,
    leases: Leases,
    /// The stream's progress at which the entry has finished, once it is all submitted.
    end: u64,
    /// Whether it waits for another stream.
    follows: bool,
}

/// The leases of one entry. Most have two at most, and allocate nothing.
pub(super) enum Leases {
    Few([Option<Lease>; 2]),
    Many(Box<[Option<Lease>]>),
}

/// How far the first entry of the backlog has come.
#[derive(Clone, Copy)]
enum Head {
    Unadmitted { since: Option<Instant> },
    Admitted { submitted: usize },
}

pub(super) struct Queue {
    device: Arc<dyn Device>,
    stream: StreamId,
    /// Entries that the device has in full, then the backlog.
    entries: VecDeque<Entry>,
    /// The index of the backlog's first entry.
    fed: usize,
    head: Head,
    lanes: Lanes,
    /// Tasks ever submitted.
    submitted: u64,
    /// The progress at which the streams that this one follows have finished, or 0.
    fence: u64,
    /// Entries ever removed.
    retired: u64,
    failure: Option<Error>,
    /// The stall that the stream is part of, until it has failed with that.
    verdict: Option<Error>,
    history: History,
}

impl Entry {
    #[inline]
    pub(super) fn new(operation: Arc<dyn Operation>, ticket: u64, leases: Leases) -> Self {
        Self {
            operation,
            ticket,
            leases,
            end: u64::MAX,
            follows: false,
        }
    }

    /// One that waits for another stream.
    pub(super) fn following(wait: Arc<dyn Operation>) -> Self {
        Self {
            follows: true,
            ..Self::new(wait, 0, Leases::Few([None, None]))
        }
    }
}

impl Leases {
    fn condemn(&self) {
        let leases: &[_] = match self {
            Self::Few(leases) => leases,
            Self::Many(leases) => leases,
        };
        leases.iter().flatten().for_each(Lease::condemn);
    }
}

impl Queue {
    pub(super) fn new(device: Arc<dyn Device>, stream: StreamId) -> Self {
        Self {
            device,
            stream,
            entries: VecDeque::new(),
            fed: 0,
            head: Head::Unadmitted { since: None },
            lanes: Lanes::default(),
            submitted: 0,
            fence: 0,
            retired: 0,
            failure: None,
            verdict: None,
            history: History::default(),
        }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Entries ever enqueued.
    pub(super) fn enqueued(&self) -> u64 {
        self.retired + self.entries.len() as u64
    }

    /// Entries that have finished and been removed.
    pub(super) fn retired(&self) -> u64 {
        self.retired
    }

    /// Entries that are wholly submitted and not yet removed.
    pub(super) fn in_flight(&self) -> usize {
        self.fed
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.fed < self.entries.len()
    }

    /// The progress to wait for, so that the first `count` entries ever enqueued come nearer their
    /// end, and whether reaching it ends them all.
    pub(super) fn mark_for(&self, count: u64) -> (u64, bool) {
        let unretired = (count - self.retired) as usize;
        match unretired.checked_sub(1) {
            Some(last) if last < self.fed => (self.entries[last].end, true),
            _ => (self.submitted, false),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        self.entries.push_back(entry);
    }

    /// Submits from the backlog until it is empty or must wait. Returns whether anything moved.
    #[inline]
    pub(super) fn feed(&mut self) -> bool {
        let before = (self.submitted, self.fed, self.lanes.submitted());
        while self.has_backlog() {
            match self.feed_head() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    self.fail(error, self.fed);
                    return true;
                }
            }
        }
        before != (self.submitted, self.fed, self.lanes.submitted())
    }

    /// Returns whether it is worth calling again.
    #[inline]
    fn feed_head(&mut self) -> Result<bool> {
        let entry = &mut self.entries[self.fed];
        let mut submitted = match self.head {
            Head::Admitted { submitted } => submitted,
            Head::Unadmitted { since } => {
                let waited = since.map(|since| since.elapsed());
                if entry.operation.admit(entry.ticket, waited)?.is_pending() {
                    let since = since.or_else(|| Some(Instant::now()));
                    self.head = Head::Unadmitted { since };
                    return Ok(false);
                }
                0
            }
        };
        if self.fence > 0 && entry.operation.shares_lane_notifies() {
            self.head = Head::Admitted { submitted };
            match self.device.progress(self.stream) {
                Ok(progress) if progress < self.fence => return Ok(false),
                Ok(_) => self.fence = 0,
                Err(error) => return Err(self.fail_task(error)),
            }
        }
        let rest = entry.operation.tasks().get(submitted..).unwrap_or_default();
        let taken = match rest {
            [] => 0,
            // SAFETY: `Stream::enqueue` demands sound tasks, and the entry keeps what they name
            // until they have finished or the stream is destroyed.
            _ => match unsafe { self.device.submit(self.stream, rest) } {
                // An earlier task has failed, and is no fault of this entry.
                Err(error) if error.fault().is_some() => return Err(self.fail_task(error)),
                taken => taken?,
            },
        };
        self.submitted += taken as u64;
        submitted += taken;
        let mut is_all = taken == rest.len();
        if entry.operation.side_lanes() > 0 {
            self.head = Head::Admitted { submitted };
            let (work, number) = (
                (&*entry.operation, entry.ticket),
                self.retired + self.fed as u64,
            );
            match self.lanes.feed(&*self.device, work, number, self.retired) {
                Err(error) if error.fault().is_some() => return Err(self.fail_task(error)),
                fed => is_all &= fed?,
            }
        }
        if !is_all {
            self.head = Head::Admitted { submitted };
            return Ok(taken > 0);
        }
        entry.end = self.submitted;
        if entry.follows {
            self.fence = entry.end;
        }
        self.fed += 1;
        self.head = Head::Unadmitted { since: None };
        Ok(true)
    }

    /// Removes the entries that have finished at `progress`, which ends their leases.
    #[inline]
    pub(super) fn retire(&mut self, progress: u64) {
        while self.fed > 0 && self.entries[0].end <= progress {
            let entry = &self.entries[0];
            self.history.note(&entry.operation, entry.ticket, entry.end);
            self.entries.pop_front();
            self.fed -= 1;
            self.retired += 1;
        }
    }

    /// Asks the device for its progress, and fails the stream if a task failed or cannot finish.
    pub(super) fn inspect(&mut self) -> Result<u64> {
        self.check()?;
        if let Some(verdict) = self.verdict.take() {
            return Err(self.fail(verdict, 0));
        }
        let progress = match self.device.progress(self.stream) {
            Ok(progress) => progress,
            Err(error) => return Err(self.fail_task(error)),
        };
        self.inspect_lanes()?;
        let first = self.index_at(progress);
        let mut unfinished = self.entries.range(first..).enumerate();
        let doomed =
            unfinished.find_map(|(i, entry)| Some((i, entry.operation.doomed(entry.ticket)?)));
        match doomed {
            Some((i, error)) => Err(self.fail(error, first + i)),
            None => Ok(progress),
        }
    }

    /// Fails the stream if a task of a side lane has failed.
    fn inspect_lanes(&mut self) -> Result<()> {
        let Some(fault) = self.lanes.fault(&*self.device, self.retired) else {
            return Ok(());
        };
        let index = fault.task.entry.saturating_sub(self.retired) as usize;
        let error = match self.entries.get(index) {
            Some(entry) => {
                let work = (&*entry.operation, entry.ticket);
                let tasks = fault.task.tasks_so_far(work);
                let error =
                    entry
                        .operation
                        .explain(entry.ticket, fault.error, tasks.last().copied());
                let tasks: Vec<Task> = tasks.into_iter().copied().collect();
                self.history
                    .report(&*self.device, error, work, &tasks, false)
            }
            None => fault.error,
        };
        Err(self.fail(error, index))
    }

    /// Lets the entry that the stream is at add to `error`.
    pub(super) fn explain(&self, error: Error, progress: u64) -> Error {
        match self.entries.get(self.index_at(progress)) {
            Some(entry) => entry.operation.explain(entry.ticket, error, None),
            None => error,
        }
    }

    /// The index of the first entry that has not finished at `progress`.
    fn index_at(&self, progress: u64) -> usize {
        self.entries.partition_point(|entry| entry.end <= progress)
    }

    /// The main tasks of the entry at `index`, up to and with the stream's task `number`. None if
    /// that is not one of them.
    fn tasks_up_to(&self, index: usize, number: u64) -> &[Task] {
        let entry = &self.entries[index];
        let tasks = entry.operation.tasks();
        let (end, count) = match self.head {
            Head::Admitted { submitted } if self.fed == index => (self.submitted, submitted),
            _ => (entry.end, tasks.len()),
        };
        let index = (count as u64).checked_sub(end.saturating_sub(number));
        let so_far = index.and_then(|index| tasks.get(..=index as usize));
        so_far.unwrap_or_default()
    }

    pub(super) fn history(&self) -> Vec<TaskRecord> {
        let stream = self.device.number_of(self.stream.0);
        self.history.records(&*self.device, stream)
    }

    /// Adds what holds the stream to `survey`. `None` if it has failed unnoticed, or may move.
    pub(super) fn survey(&self, survey: &mut Survey) -> Option<()> {
        survey.activity += self.enqueued() + self.submitted + self.lanes.submitted();
        if self.entries.is_empty() {
            return Some(());
        }
        let (device, is_well) = (&*self.device, self.verdict.is_none());
        let progress = device.progress(self.stream).ok().filter(|_| is_well)?;
        let first = self.index_at(progress);
        let is_doomed = |entry: &Entry| entry.operation.doomed(entry.ticket).is_some();
        let Some(entry) = self.entries.get(first) else {
            return Some(());
        };
        if self.entries.range(first..).any(is_doomed) {
            return None;
        }
        let work = (&*entry.operation, entry.ticket);
        let mut standing = Standing::new(device, work, survey);
        let main = (progress < self.submitted).then(|| self.tasks_up_to(first, progress).last());
        standing.at(self.stream, main.flatten());
        for (stream, task) in self.lanes.unfinished(device)? {
            let task = task.filter(|task| task.entry == self.retired + first as u64);
            standing.at(stream, task.and_then(|task| task.tasks_so_far(work).pop()));
        }
        standing.finish(first == self.fed)
    }

    /// Has the stream fail with `verdict` at the next look, unless its work has finished.
    pub(super) fn condemn(&mut self, verdict: &Error) {
        let is_unfinished = |progress| self.index_at(progress) < self.entries.len();
        if !self.entries.is_empty() && self.device.progress(self.stream).is_ok_and(is_unfinished) {
            self.verdict = Some(verdict.clone());
        }
    }

    /// Fails the stream with an error that the device reported.
    pub(super) fn fail_task(&mut self, error: Error) -> Error {
        if let Some(first) = &self.failure {
            return first.clone();
        }
        if let Some(verdict) = self.verdict.take() {
            return self.fail(verdict, 0);
        }
        // The main tasks wait for the lanes, so a fault there is the earlier.
        if let Err(first) = self.inspect_lanes() {
            return first;
        }
        let Some(fault) = error.fault() else {
            return self.fail(error, 0);
        };
        self.retire(fault.task);
        let error = match self.entries.front() {
            Some(entry) => {
                let (work, tasks) = (
                    (&*entry.operation, entry.ticket),
                    self.tasks_up_to(0, fault.task),
                );
                let error = entry.operation.explain(entry.ticket, error, tasks.last());
                self.history.report(&*self.device, error, work, tasks, true)
            }
            None => error,
        };
        self.fail(error, 0)
    }

    /// Destroys the stream and abandons its unfinished entries, `culprit` first. Returns the first
    /// cause, which may be older than `cause` and come from another rank.
    pub(super) fn fail(&mut self, cause: Error, culprit: usize) -> Error {
        if let Some(first) = &self.failure {
            return first.clone();
        }
        if let Some(entry) = self.entries.get(culprit) {
            // Tried again below, where a failure counts.
            let _ = entry.operation.abandon(entry.ticket, &cause);
        }
        let older = |entry: &Entry| entry.operation.doomed(entry.ticket);
        let cause = self.entries.get(culprit).and_then(older).unwrap_or(cause);

        let progress = self.device.progress(self.stream).unwrap_or(0);
        let mut stopped = self.device.destroy_stream(self.stream).is_ok();
        stopped &= self.lanes.destroy(&*self.device);
        self.retire(progress);
        for entry in &self.entries {
            match entry.operation.abandon(entry.ticket, &cause) {
                Err(error) if error.kind() == ErrorKind::Unsupported => entry.leases.condemn(),
                abandoned => stopped &= abandoned.is_ok(),
            }
        }
        // Whatever panics from here on must not free them.
        let entries = ManuallyDrop::new(mem::take(&mut self.entries));
        if !entries.is_empty() {
            tracing::warn!(
                device = self.device.info().id,
                "a stream has failed: {cause}"
            );
        }
        self.retired += entries.len() as u64;
        self.fed = 0;
        if stopped {
            drop(ManuallyDrop::into_inner(entries));
        } else {
            tracing::warn!("leaking the buffers of a stream that could not be stopped: {cause}");
        }
        self.failure.insert(cause).clone()
    }

    /// Destroys the stream for its owner, who drops it.
    pub(super) fn close(&mut self, cause: impl FnOnce() -> Error) {
        if !self.entries.is_empty()
            && let Ok(progress) = self.inspect()
        {
            self.retire(progress);
        }
        let cause = self.explain(cause(), 0);
        self.fail(cause, 0);
    }
}

/// Closing empties the queue, unless an operation panics. Then the device may still be at work.
impl Drop for Queue {
    fn drop(&mut self) {
        if !self.entries.is_empty() {
            mem::forget(mem::take(&mut self.entries));
        }
    }
}
