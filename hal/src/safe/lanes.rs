//! The further device streams on which a stream runs its operations' side lanes.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::{MAX_SIDE_LANES, Operation};
use crate::{Device, Error, ErrorKind, Result, StreamId, Task};

#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// The entry that was fed last, and when it was admitted.
    admitted: Option<(u64, Instant)>,
    /// Tasks ever submitted, on all lanes.
    submitted: u64,
}

struct Lane {
    stream: StreamId,
    /// Tasks ever submitted.
    submitted: u64,
    /// The entries that may still have tasks here, oldest first.
    parts: VecDeque<Part>,
}

/// What one entry has on one lane.
struct Part {
    entry: u64,
    /// The lane's progress at the first task.
    start: u64,
    is_submitted: bool,
}

/// A task that failed on a side lane.
pub(super) struct LaneFault {
    pub(super) error: Error,
    /// How many entries were enqueued before its own.
    pub(super) entry: u64,
    lane: usize,
    index: usize,
}

impl Lanes {
    #[inline]
    pub(super) fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Submits what each lane of `entry` can take, and returns whether that was all. Entries
    /// before `retired` have finished.
    #[inline(never)]
    pub(super) fn feed(
        &mut self,
        device: &dyn Device,
        (operation, ticket): (&dyn Operation, u64),
        entry: u64,
        retired: u64,
    ) -> Result<bool> {
        let count = operation.side_lanes();
        self.grow(device, count)?;
        self.admitted.take_if(|(last, _)| *last != entry);
        let waited = self
            .admitted
            .get_or_insert_with(|| (entry, Instant::now()))
            .1
            .elapsed();
        let mut is_all = true;
        for (index, lane) in self.lanes[..count].iter_mut().enumerate() {
            while lane.parts.front().is_some_and(|part| part.entry < retired) {
                lane.parts.pop_front();
            }
            let begun = lane.parts.back().filter(|part| part.entry == entry);
            if begun.is_some_and(|part| part.is_submitted) {
                continue;
            }
            let start = begun.map_or(lane.submitted, |part| part.start);
            let has_begun = begun.is_some();
            let Poll::Ready(tasks) = operation.side_tasks(ticket, index, waited)? else {
                is_all = false;
                continue;
            };
            if !has_begun {
                lane.parts.push_back(Part {
                    entry,
                    start,
                    is_submitted: false,
                });
            }
            let before = lane.submitted;
            let done = (before - start) as usize;
            is_all &= lane.submit(device, tasks.get(done..).unwrap_or_default())?;
            self.submitted += lane.submitted - before;
        }
        Ok(is_all)
    }

    fn grow(&mut self, device: &dyn Device, count: usize) -> Result<()> {
        if count > MAX_SIDE_LANES {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "an operation has {count} side lanes, and the limit is {MAX_SIDE_LANES}"
            )));
        }
        while self.lanes.len() < count {
            let stream = device.create_stream();
            self.lanes.push(Lane {
                stream: stream.map_err(|error| error.context("a stream for a side lane"))?,
                submitted: 0,
                parts: VecDeque::new(),
            });
        }
        Ok(())
    }

    /// The first lane that has failed, of those with entries from `retired` on.
    pub(super) fn fault(&self, device: &dyn Device, retired: u64) -> Option<LaneFault> {
        self.lanes.iter().enumerate().find_map(|(index, lane)| {
            let last = lane.parts.back().filter(|part| part.entry >= retired)?;
            let error = device.progress(lane.stream).err()?;
            let task = error.fault().map_or(u64::MAX, |fault| fault.task);
            let part = lane.parts.iter().rfind(|part| part.start <= task);
            let part = part.unwrap_or(last);
            Some(LaneFault {
                error,
                entry: part.entry,
                lane: index,
                index: task.wrapping_sub(part.start) as usize,
            })
        })
    }

    /// Destroys every lane, and returns whether all have stopped.
    pub(super) fn destroy(&mut self, device: &dyn Device) -> bool {
        let lanes = self.lanes.drain(..);
        let running = lanes.filter(|lane| device.destroy_stream(lane.stream).is_err());
        running.count() == 0
    }
}

impl Lane {
    /// Submits the rest of the last part, and returns whether all of it fitted.
    fn submit(&mut self, device: &dyn Device, mut rest: &[Task]) -> Result<bool> {
        while !rest.is_empty() {
            // SAFETY: as for the main tasks, which finish last. The queue destroys the lanes
            // before it lets go of an unfinished entry.
            let taken = unsafe { device.submit(self.stream, rest) }?;
            if taken == 0 {
                return Ok(false);
            }
            self.submitted += taken as u64;
            rest = &rest[taken..];
        }
        if let Some(part) = self.parts.back_mut() {
            part.is_submitted = true;
        }
        Ok(true)
    }
}

impl LaneFault {
    /// Lets the operation that the task belongs to add to the error.
    pub(super) fn explained_by(self, operation: &dyn Operation, ticket: u64) -> Error {
        let task: Option<&Task> = match operation.side_tasks(ticket, self.lane, Duration::ZERO) {
            Ok(Poll::Ready(tasks)) => tasks.get(self.index),
            _ => None,
        };
        operation.explain(ticket, self.error, task)
    }
}
