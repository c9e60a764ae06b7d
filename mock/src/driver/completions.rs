//! What a stream's registers and completion queue say about its progress.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use jumar_hal::{ConnectionId, Error, ErrorKind, Fault, FaultStatus, Result, StreamId};
use jumar_tables::registers::QueueRegister;
use jumar_tables::stars::{self, Cqe, Header, Op, Outcome, Sqe, error_type};
use jumar_tables::{SLOT_BYTES, roce, ub};

use super::send_ring::SendRing;
use super::streams::{Stream, StreamTable};
use crate::firmware::lock;
use crate::map::EngineKind;

#[derive(Default)]
pub(super) struct Completions {
    /// How many entries have been read. The lock keeps readers apart.
    read: Mutex<u64>,
    /// The device's count of RoCE errors when the queue pairs were last looked at.
    port_errors: AtomicU32,
    /// The unfinished tasks that note the time, and where.
    pub(super) timestamps: Mutex<VecDeque<(u64, Arc<AtomicU64>)>>,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
}

impl Completions {
    pub(super) fn reset(&self) {
        *lock(&self.read) = 0;
        *lock(&self.failure) = None;
        lock(&self.timestamps).clear();
        self.has_failed.store(false, Release);
    }

    /// Clears the stream's handle, at a moment when nobody is reading its completion queue.
    pub(super) fn close(&self, handle: &AtomicU64) {
        let _reader = lock(&self.read);
        handle.store(0, SeqCst);
    }

    /// Keeps the first failure.
    pub(super) fn fail(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
        self.has_failed.store(true, SeqCst);
    }
}

/// The number of the latest of `tasks` with this id. Ids have at least 16 bits, and far fewer tasks
/// fit in a ring.
#[inline]
fn task_with_id(tasks: u64, task_id: u32) -> u64 {
    let behind = (tasks as u16).wrapping_sub(task_id as u16);
    tasks.saturating_sub(behind.max(1).into())
}

impl StreamTable {
    /// How many of the stream's tasks have finished.
    #[inline]
    pub(super) fn progress(&self, stream: &Stream) -> Result<u64> {
        let map = &self.platform.map;
        let (tasks, oldest) = map.oldest_entry(map.engine(stream.engine()), || {
            let position = stream.position();
            (position.tail, position.tasks)
        });
        self.check_health(stream)?;
        Ok(oldest.map_or(tasks, |slot| {
            task_with_id(tasks, Header::peek(map.chip, &slot).task_id)
        }))
    }

    #[inline(always)]
    pub(super) fn check_health(&self, stream: &Stream) -> Result<()> {
        let queue = self.platform.map.engine(stream.engine());
        if queue.read(QueueRegister::CqTail) != queue.read(QueueRegister::CqHead) {
            self.read_completions(stream);
        }
        let port_errors = self
            .platform
            .map
            .device(self.device)
            .port_errors
            .load(SeqCst);
        if port_errors != stream.completions.port_errors.load(Acquire) {
            self.read_port_errors(stream);
            stream.completions.port_errors.store(port_errors, Release);
        }
        match stream.completions.has_failed.load(Acquire) {
            false => Ok(()),
            true => lock(&stream.completions.failure)
                .clone()
                .map_or(Ok(()), Err),
        }
    }

    #[cold]
    pub(super) fn read_completions(&self, stream: &Stream) {
        let mut read = lock(&stream.completions.read);
        if stream.handle.load(Acquire) == 0 {
            return;
        }
        let map = &self.platform.map;
        let queue = map.engine(stream.engine());
        let ring = map.completions(queue, map.chip.limits().cqe_bytes);
        // The tail follows the entry, so wait for it: a head beyond the tail reads as a full queue.
        while ring.slot(*read) != queue.read(QueueRegister::CqTail) {
            let cqe = Cqe::decode(map.chip, &ring.read(*read));
            if cqe.phase != ring.phase(*read) {
                break;
            }
            match cqe.outcome {
                Outcome::Failed {
                    sqe_type,
                    error_type,
                    error_code,
                } => {
                    let error = self.task_error(stream, &cqe, sqe_type, error_type, error_code);
                    stream.completions.fail(error);
                }
                Outcome::Timestamp(time_ns) => {
                    let mut timestamps = lock(&stream.completions.timestamps);
                    match timestamps.pop_front_if(|(task, _)| *task as u16 == cqe.task_id as u16) {
                        Some((_, time)) => time.store(time_ns, Release),
                        None => stream.host_tasks.mark_due(map, self.device),
                    }
                }
                _ => {}
            }
            *read += 1;
            // The handle is live, so the register exists.
            let _ = self.write_register(
                queue.id.load(Relaxed),
                QueueRegister::CqHead,
                ring.slot(*read),
            );
        }
    }

    /// A queue pair's error fails no task, so the driver stops the streams that have posted to it.
    #[cold]
    fn read_port_errors(&self, stream: &Stream) {
        let _reader = lock(&stream.completions.read);
        let id = StreamId(stream.handle.load(Acquire));
        let failure = self.connections.iter().find_map(|(_, slot)| {
            let mut slot = slot.lock();
            let connection = slot.as_mut()?;
            let (via, ring) = (connection.id, connection.ring()?);
            ring.reclaim(&self.platform.map);
            Some(self.port_fault(stream, ring.open_task(id)?, via, ring, ring.error?))
        });
        if let Some(error) = failure {
            // The handle is live, so the register exists.
            let _ = self.write_register(super::queue_id(id), QueueRegister::SqEnable, 0);
            stream.completions.fail(error);
        }
    }

    #[cold]
    pub(super) fn port_fault(
        &self,
        stream: &Stream,
        task: u64,
        via: ConnectionId,
        ring: &SendRing,
        status: roce::Status,
    ) -> Error {
        let reason = self.platform.map.engine(ring.engine).refusal.get();
        let reason = if reason.is_empty() {
            "the queue pair was stopped with a stream"
        } else {
            &reason
        };
        let reason = format_args!("{reason} ({status}, status {:#x})", status.code());
        let error = self.fault(
            stream,
            task,
            FaultStatus::Roce(status),
            ErrorKind::Fault,
            reason,
        );
        error.fault().map_or(error.clone(), |mut fault| {
            fault.connection = Some(via);
            error.with_fault(fault)
        })
    }

    /// The status with which the jetty stopped whose doorbell is at `head`, if it is one's.
    fn jetty_status(&self, stream: &Stream, head: u16) -> Option<ub::Status> {
        let map = &self.platform.map;
        let slot = map.ring(map.engine(stream.engine())).read(head.into());
        let Op::UbDoorbell { first, .. } = Sqe::decode(map.chip, &slot).ok()?.op else {
            return None;
        };
        let jetty = map.engine(
            map.device(self.device)
                .engine(EngineKind::Jetty, first.jetty.id.into())?,
        );
        let completions = map.completions(jetty, SLOT_BYTES as u32);
        let statuses = (0..jetty.completion_depth.load(Relaxed))
            .map(|nth| ub::Cqe::decode(&completions.read(nth.into())).status);
        let failures = statuses.filter(|&status| status != ub::Status::Success);
        failures.min_by_key(|&status| status == ub::Status::Flushed)
    }

    fn task_error(
        &self,
        stream: &Stream,
        cqe: &Cqe,
        sqe_type: u8,
        error_type: u8,
        error_code: u32,
    ) -> Error {
        let map = &self.platform.map;
        let task = task_with_id(stream.position().tasks, cqe.task_id);
        let code = stars::runtime_code(map.chip, sqe_type, error_type, error_code);
        let kind = match error_type {
            error_type::TIMEOUT => ErrorKind::Timeout,
            _ => ErrorKind::Fault,
        };
        let queue = map.engine(stream.engine());
        if kind == ErrorKind::Timeout && queue.is_stalled.load(Relaxed) != 0 {
            let status = FaultStatus::Stars {
                sqe_type,
                error_type,
                error_code,
            };
            let fault = Fault::new(self.device, queue.id.load(Relaxed), task, status);
            return map.verdict().with_fault(fault);
        }
        let reason = queue.refusal.get();
        if let Some(status) = self.jetty_status(stream, cqe.sq_head) {
            let reason = format_args!("{reason} ({status}, status {:#x})", status.code());
            return self.fault(stream, task, FaultStatus::Ub(status), kind, reason);
        }
        // Only a mission that had started reports a code.
        if (sqe_type, error_code != 0) == (stars::sqe_type::CCU, true)
            && let Some(status) = self.mission_status(stream, cqe.sq_head)
        {
            let reason = format_args!("{reason} (status {error_code:#x})");
            return self.fault(stream, task, status, kind, reason);
        }
        let status = FaultStatus::Stars {
            sqe_type,
            error_type,
            error_code,
        };
        self.fault(
            stream,
            task,
            status,
            kind,
            format_args!("{reason} (error {code:#x})"),
        )
    }

    pub(super) fn fault(
        &self,
        stream: &Stream,
        task: u64,
        status: FaultStatus,
        kind: ErrorKind,
        reason: impl std::fmt::Display,
    ) -> Error {
        let device = self.device;
        let queue = self.platform.map.engine(stream.engine()).id.load(Relaxed);
        kind.because(format_args!(
            "device {device}, stream {queue}, task {task}: {reason}"
        ))
        .with_fault(Fault::new(device, queue, task, status))
    }
}
