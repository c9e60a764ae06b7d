//! A raw stream, with a count of what was submitted and a deadline on every wait.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::expect::{eventually, wrong};
use super::rig::End;
use crate::{Error, Result, StreamId, Task};

/// How long a stream must stay put to count as blocked.
pub(super) const GLANCE: Duration = Duration::from_millis(30);

/// Enough tasks to go round a stream's ring three times, and a transport's six.
pub(super) const LONG_RUN: u64 = 3 * 2049 + 7;

pub(super) struct Lane<'a> {
    end: End<'a>,
    pub(super) id: StreamId,
    submitted: Cell<u64>,
}

impl<'a> Lane<'a> {
    pub(super) fn new(end: End<'a>, id: StreamId) -> Self {
        let submitted = Cell::new(0);
        Self { end, id, submitted }
    }

    pub(super) fn submitted(&self) -> u64 {
        self.submitted.get()
    }

    pub(super) fn progress(&self) -> Result<u64> {
        self.end.device().progress(self.id)
    }

    /// One call of `submit`.
    pub(super) fn offer(&self, tasks: &[Task]) -> Result<usize> {
        // SAFETY: the rig keeps what tasks name until this stream is destroyed, and checks order
        // their streams by notifies.
        let taken = unsafe { self.end.device().submit(self.id, tasks) }?;
        let offered = tasks.len();
        ensure!(taken <= offered, "submit took {taken} of {offered} tasks");
        self.submitted.set(self.submitted() + taken as u64);
        Ok(taken)
    }

    /// Submits all of `tasks`, and does not wait for them.
    pub(super) fn queue(&self, tasks: &[Task]) -> Result<()> {
        feed(&mut [(self, tasks)])
    }

    pub(super) fn run(&self, tasks: &[Task]) -> Result<()> {
        self.queue(tasks)?;
        self.finish()
    }

    pub(super) fn finish(&self) -> Result<()> {
        self.reach(self.submitted())
    }

    pub(super) fn reaches_within(&self, mark: u64, timeout: Duration) -> Result<bool> {
        let reached = self.end.device().wait_any(&[(self.id, mark)], timeout)?;
        Ok(reached.is_some())
    }

    fn reach(&self, mark: u64) -> Result<()> {
        let (patience, all) = (self.end.rig.patience, self.submitted());
        let reached = self.reaches_within(mark, patience)?;
        let progress = self.progress()?;
        ensure!(
            reached,
            "a stream is stuck at task {progress} of {all} after {patience:?}"
        );
        ensure!(
            (mark..=all).contains(&progress),
            "progress is {progress} after a wait for {mark} of {all} tasks"
        );
        Ok(())
    }

    /// The stream must finish `mark` tasks, and be held by the next, which `what` describes.
    pub(super) fn blocks_at(&self, mark: u64, what: &str) -> Result<()> {
        self.reach(mark)?;
        ensure!(
            !self.reaches_within(mark + 1, GLANCE)?,
            "{what} did not hold its stream"
        );
        Ok(())
    }

    /// Submits `wait`, which must hold the stream.
    pub(super) fn blocks_on(&self, wait: Task, what: &str) -> Result<()> {
        let mark = self.submitted();
        self.queue(&[wait])?;
        self.blocks_at(mark, what)
    }

    /// Submits `tasks`, one of which is bad, and gives the refusal or the stream's failure. That
    /// may come after the task has finished, since a write need not wait for its peer.
    pub(super) fn error_of(&self, tasks: &[Task], what: &str) -> Result<Error> {
        let mut rest = tasks;
        let mut step = || {
            if !rest.is_empty() {
                rest = &rest[self.offer(rest)?..];
            }
            self.reaches_within(self.submitted() + 1, Duration::from_millis(5))?;
            self.progress()
        };
        // A wait that times out takes a second or two itself.
        let patience = self.end.rig.patience + Duration::from_secs(2);
        eventually(patience, &format!("an error from {what}"), || {
            Ok(step().err())
        })
    }

    /// Submits from `tasks` until the stream, which is blocked, takes no more. Gives the rest.
    pub(super) fn fill<'t>(&self, mut tasks: &'t [Task]) -> Result<&'t [Task]> {
        while !tasks.is_empty() {
            match self.offer(tasks)? {
                0 => return Ok(tasks),
                taken => tasks = &tasks[taken..],
            }
        }
        let all = self.submitted();
        Err(wrong(format_args!(
            "a blocked stream took all of {all} tasks"
        )))
    }
}

/// Runs each stream's tasks to their end. The streams may depend on each other.
pub(super) fn run_together<const N: usize>(mut work: [(&Lane<'_>, &[Task]); N]) -> Result<()> {
    feed(&mut work)?;
    work.iter().try_for_each(|(lane, _)| lane.finish())
}

fn feed(work: &mut [(&Lane<'_>, &[Task])]) -> Result<()> {
    let mut moved = Instant::now();
    loop {
        let idle = moved.elapsed();
        let mut taken_in_all = 0;
        for (lane, tasks) in work.iter_mut().filter(|(_, tasks)| !tasks.is_empty()) {
            let taken = lane.offer(tasks)?;
            *tasks = &tasks[taken..];
            taken_in_all += taken;
        }
        let Some((lane, rest)) = work.iter().find(|(_, tasks)| !tasks.is_empty()) else {
            return Ok(());
        };
        if taken_in_all > 0 {
            moved = Instant::now();
            continue;
        }
        ensure!(
            idle < lane.end.rig.patience,
            "a stream is stuck at task {} with {} more to submit",
            lane.progress()?,
            rest.len()
        );
        lane.reaches_within(lane.submitted(), Duration::from_millis(1))?;
    }
}
