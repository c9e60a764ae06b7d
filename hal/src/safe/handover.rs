//! Hands over from one stream to another.
//!
//! A notify orders the two on the device. The later stream also holds back its tasks until the
//! earlier has submitted its own, since a connection runs tasks in the order of their submission.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use super::{Operation, Owned};
use crate::diagnostics::Awaited;
use crate::{Error, ErrorKind, NotifyId, Result, Task};

pub(super) struct Handover {
    task: [Task; 1],
    baton: Arc<Baton>,
}

struct Baton {
    is_passed: AtomicBool,
    failure: OnceLock<Error>,
    _notify: Owned<NotifyId>,
}

impl Handover {
    /// The part of the earlier stream, and that of the later.
    pub(super) fn pair(notify: Owned<NotifyId>, timeout: Duration) -> [Arc<Self>; 2] {
        let (id, is_passed) = (notify.id(), AtomicBool::new(false));
        let baton = Arc::new(Baton {
            is_passed,
            failure: OnceLock::new(),
            _notify: notify,
        });
        let tasks = [
            Task::Record { notify: id },
            Task::Wait {
                notify: id,
                timeout,
            },
        ];
        tasks.map(|task| {
            Arc::new(Self {
                task: [task],
                baton: Arc::clone(&baton),
            })
        })
    }
}

impl Operation for Handover {
    fn admit(&self, _ticket: u64, waited: Option<Duration>) -> Result<Poll<()>> {
        let is_passed = &self.baton.is_passed;
        match self.task {
            [Task::Wait { timeout, .. }] if !is_passed.load(Ordering::Acquire) => {
                match waited > Some(timeout) {
                    true => Err(ErrorKind::Timeout.because(format_args!(
                        "the stream that it follows has not moved in {timeout:?}"
                    ))),
                    false => Ok(Poll::Pending),
                }
            }
            _ => {
                is_passed.store(true, Ordering::Release);
                Ok(Poll::Ready(()))
            }
        }
    }

    fn tasks(&self) -> &[Task] {
        &self.task
    }

    fn awaits(&self, _ticket: u64, _task: Option<&Task>) -> Option<Vec<Awaited>> {
        Some(Vec::new())
    }

    fn doomed(&self, _ticket: u64) -> Option<Error> {
        self.baton.failure.get().cloned()
    }

    fn abandon(&self, _ticket: u64, cause: &Error) -> Result<()> {
        if let [Task::Record { .. }] = self.task {
            self.baton
                .failure
                .get_or_init(|| cause.clone().context("the stream that it follows failed"));
        }
        Ok(())
    }
}
