//! Asks a stream what holds it, for a [`Watch`](crate::diagnostics::Watch).

use std::thread;
use std::time::{Duration, Instant};

use super::queue::Queue;
use super::{Operation, StreamRef};
use crate::diagnostics::{Awaited, LONG_WAIT, Survey, Wait};
use crate::{Device, Error, StreamId, Task};

/// The thread that has a stream may be waiting for the one that asks, so that does not block.
const PATIENCE: Duration = Duration::from_millis(200);
const NAP: Duration = Duration::from_micros(100);

/// Gathers the waits of a stream's first unfinished operation.
pub(super) struct Standing<'a> {
    device: &'a dyn Device,
    work: (&'a dyn Operation, u64),
    survey: &'a mut Survey,
    first_wait: usize,
    is_on_device: bool,
}

impl<'a> Standing<'a> {
    pub(super) fn new(
        device: &'a dyn Device,
        work: (&'a dyn Operation, u64),
        survey: &'a mut Survey,
    ) -> Self {
        Self {
            device,
            work,
            first_wait: survey.waits.len(),
            survey,
            is_on_device: false,
        }
    }

    /// Notes the operation's task at which one of the device's streams stands, if there is one.
    pub(super) fn at(&mut self, stream: StreamId, task: Option<&Task>) {
        let queue = self.device.number_of(stream.0);
        self.survey.queues.insert((self.device.info().id, queue));
        if task.is_some() {
            self.is_on_device = true;
            match self.work.0.awaits(self.work.1, task) {
                Some(all) => all
                    .into_iter()
                    .for_each(|it| self.add(Some(queue), Some(it))),
                None => self.add(Some(queue), None),
            }
        }
    }

    /// `None` if the operation may move, or will time out soon.
    pub(super) fn finish(mut self, is_in_backlog: bool) -> Option<()> {
        let (operation, ticket) = self.work;
        if is_in_backlog && (!self.is_on_device || operation.side_lanes() > 0) {
            let all = operation.awaits(ticket, None);
            for awaited in all.or(self.is_on_device.then(Vec::new))? {
                self.add(None, Some(awaited));
            }
        }
        let waits = self.survey.waits[self.first_wait..].iter();
        let mut calls = waits.filter_map(|wait| wait.awaited.as_ref());
        calls.all(|it| it.timeout >= LONG_WAIT).then_some(())
    }

    fn add(&mut self, queue: Option<u32>, awaited: Option<Awaited>) {
        self.survey.waits.push(Wait {
            device: self.device.info().id,
            queue,
            awaited,
            ..Wait::default()
        });
    }
}

impl StreamRef {
    pub(crate) fn survey(&self, survey: &mut Survey) -> Option<()> {
        self.visit(|queue| queue.survey(survey))
    }

    pub(crate) fn condemn(&self, verdict: &Error) {
        self.visit(|queue| {
            queue.condemn(verdict);
            Some(())
        });
    }

    fn visit(&self, mut action: impl FnMut(&mut Queue) -> Option<()>) -> Option<()> {
        let (Some(stream), started) = (self.0.upgrade(), Instant::now()) else {
            return Some(());
        };
        while started.elapsed() < PATIENCE {
            match stream.try_with_queue(Some(()), &mut action) {
                Some(outcome) => return outcome,
                None => thread::sleep(NAP),
            }
        }
        None
    }
}
