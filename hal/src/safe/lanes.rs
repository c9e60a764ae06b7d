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
    /// `None` once all is submitted.
    cursor: Option<Cursor>,
}

struct Cursor {
    /// 0 for the lane's first tasks, then one for each sequel.
    list: usize,
    /// How many tasks of that list are submitted.
    taken: usize,
    /// When the list was first found pending.
    since: Option<Instant>,
}

/// An operation with its ticket, and one of its lanes.
#[derive(Clone, Copy)]
struct Work<'a>(&'a dyn Operation, u64, usize);

/// A task that failed on a side lane.
pub(super) struct LaneFault {
    pub(super) error: Error,
    pub(super) task: LaneTask,
}

pub(super) struct LaneTask {
    /// How many entries were enqueued before its own.
    pub(super) entry: u64,
    lane: usize,
    /// Among the entry's tasks on the lane, if the device tells.
    index: Option<usize>,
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
        let mut is_all = true;
        for (index, lane) in self.lanes[..count].iter_mut().enumerate() {
            while lane.parts.front().is_some_and(|part| part.entry < retired) {
                lane.parts.pop_front();
            }
            let before = lane.submitted;
            if lane.parts.back().is_none_or(|part| part.entry != entry) {
                lane.parts.push_back(Part {
                    entry,
                    start: before,
                    cursor: Some(Cursor::at(0)),
                });
            }
            is_all &= lane.feed(device, Work(operation, ticket, index))?;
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
            let task = error.fault().and_then(|fault| lane.task(index, fault.task));
            let task = task.unwrap_or(LaneTask {
                entry: last.entry,
                lane: index,
                index: None,
            });
            Some(LaneFault { error, task })
        })
    }

    /// Each lane's stream, and the task that it is at. `None` if one has failed.
    pub(super) fn unfinished(
        &self,
        device: &dyn Device,
    ) -> Option<Vec<(StreamId, Option<LaneTask>)>> {
        let at = |(index, lane): (usize, &Lane)| {
            let progress = device.progress(lane.stream).ok()?;
            let task = lane
                .task(index, progress)
                .filter(|_| progress < lane.submitted);
            Some((lane.stream, task))
        };
        self.lanes.iter().enumerate().map(at).collect()
    }

    /// Destroys every lane, and returns whether all have stopped.
    pub(super) fn destroy(&mut self, device: &dyn Device) -> bool {
        let lanes = self.lanes.drain(..);
        let running = lanes.filter(|lane| device.destroy_stream(lane.stream).is_err());
        running.count() == 0
    }
}

impl Lane {
    /// Task `number` of this lane, which is the stream's `lane`.
    fn task(&self, lane: usize, number: u64) -> Option<LaneTask> {
        let part = self.parts.iter().rfind(|part| part.start <= number)?;
        Some(LaneTask {
            entry: part.entry,
            lane,
            index: Some((number - part.start) as usize),
        })
    }

    /// Submits more of the last part, and returns whether that was all.
    fn feed(&mut self, device: &dyn Device, work: Work<'_>) -> Result<bool> {
        let Some(part) = self.parts.back_mut() else {
            return Ok(true);
        };
        while let Some(cursor) = &mut part.cursor {
            let waited = cursor.since.map_or(Duration::ZERO, |since| since.elapsed());
            let Poll::Ready(list) = work.list(cursor.list, waited)? else {
                cursor.since.get_or_insert_with(Instant::now);
                return Ok(false);
            };
            while let Some(rest @ [_, ..]) = list.and_then(|tasks| tasks.get(cursor.taken..)) {
                // SAFETY: as for the main tasks, which finish last. The queue destroys the lanes
                // before it lets go of an unfinished entry.
                let taken = unsafe { device.submit(self.stream, rest) }?;
                if taken == 0 {
                    return Ok(false);
                }
                self.submitted += taken as u64;
                cursor.taken += taken;
            }
            part.cursor = list.map(|_| Cursor::at(cursor.list + 1));
        }
        Ok(true)
    }
}

impl Cursor {
    fn at(list: usize) -> Self {
        Self {
            list,
            taken: 0,
            since: None,
        }
    }
}

impl<'a> Work<'a> {
    fn list(self, list: usize, waited: Duration) -> Result<Poll<Option<&'a [Task]>>> {
        let Self(operation, ticket, lane) = self;
        match list.checked_sub(1) {
            None => Ok(operation.side_tasks(ticket, lane, waited)?.map(Some)),
            Some(index) => operation.side_sequel(ticket, lane, index, waited),
        }
    }
}

impl LaneTask {
    /// The tasks of its operation on its lane, up to and with itself.
    pub(super) fn tasks_so_far<'a>(
        &self,
        (operation, ticket): (&'a dyn Operation, u64),
    ) -> Vec<&'a Task> {
        let work = Work(operation, ticket, self.lane);
        let lists = (0..).map_while(|list| match work.list(list, Duration::ZERO) {
            Ok(Poll::Ready(tasks)) => tasks,
            _ => None,
        });
        let count = self.index.map_or(0, |index| index + 1);
        let tasks: Vec<_> = lists.flatten().take(count).collect();
        if tasks.len() == count {
            tasks
        } else {
            Vec::new()
        }
    }
}
