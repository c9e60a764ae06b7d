//! Tasks as submission queue entries.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jumar_hal::{
    ConnectionId, DEFAULT_TIMEOUT, Device, Error, ErrorKind, EventId, HostFunctionId, Reduction,
    RemoteAddr, RemoteNotify, Result, Span, StreamId, Task,
};
use jumar_tables::ccu::Launch;
use jumar_tables::stars::{Header, MAX_SDMA_BYTES, Op, Sqe, write_label};
use jumar_tables::{Chip, EncodeError, Slot};

use super::Driver;
use super::connections::route_of;
use super::handles::queue_id;
use super::host_tasks::HostTask;
use super::requests::{Data, Request};
use super::sharing::check_import;
use super::streams::{Position, Stream, Submitter};
use crate::firmware::lock;
use crate::map::{FIRST_ADDR, NotifyRef, Ring, Route};

/// Fills the free slots of one ring. The doorbell is its caller's to ring.
pub(super) struct Writer<'a> {
    pub(super) driver: &'a Driver,
    pub(super) stream: &'a Stream,
    pub(super) id: StreamId,
    submitter: &'a mut Submitter,
    pub(super) chip: Chip,
    ring: Ring<'a>,
    queue: u16,
    position: Position,
    free: u32,
}

impl<'a> Writer<'a> {
    #[inline]
    pub(super) fn new(
        driver: &'a Driver,
        stream: &'a Stream,
        id: StreamId,
        submitter: &'a mut Submitter,
    ) -> Self {
        let map = &driver.platform.map;
        let engine = map.engine(stream.engine());
        let (ring, position) = (map.ring(engine), stream.position());
        let free = ring.room(engine, position.tail);
        Self {
            driver,
            stream,
            submitter,
            chip: map.chip,
            ring,
            id,
            queue: queue_id(id) as u16,
            position,
            free,
        }
    }

    #[inline]
    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// Expects the next batch to be like the last, which had `tasks`.
    #[inline]
    pub(super) fn prefetch(&self, tasks: usize) {
        self.ring.prefetch(self.position.tail, tasks.min(32));
    }

    /// Writes as many of `tasks` as fit, and returns how many.
    #[inline(always)]
    pub(super) fn write_batch(&mut self, tasks: &[Task]) -> Result<usize> {
        let destroyed = self.driver.notifies_destroyed.load(Relaxed);
        let repeat = self.submitter.repeats.place_of(tasks);
        if !repeat.holds(tasks, destroyed) || repeat.entries.len() > self.free as usize {
            return self.encode_batch(tasks, destroyed);
        }
        let Position {
            tasks: first,
            mut tail,
        } = self.position;
        for &(mut slot, number) in &repeat.entries {
            Header::renumber(self.chip, &mut slot, (first as u32).wrapping_add(number));
            self.ring.write(tail, slot);
            tail = self.ring.next(tail);
        }
        self.position = Position {
            tasks: first + tasks.len() as u64,
            tail,
        };
        Ok(tasks.len())
    }

    #[inline(never)]
    fn encode_batch(&mut self, tasks: &[Task], destroyed: u64) -> Result<usize> {
        let (start, free) = (self.position, self.free);
        for (taken, task) in tasks.iter().enumerate() {
            match self.write_task(|writer| writer.write_entries(task)) {
                Ok(true) => {}
                Err(error) if taken == 0 => return Err(error),
                Ok(false) | Err(_) => return Ok(taken),
            }
        }
        let (chip, ring) = (self.chip, self.ring);
        let entries = (start.tail..start.tail + free - self.free).map(|index| {
            let slot = ring.read(index % ring.depth());
            (
                slot,
                (Header::peek(chip, &slot).task_id as u16)
                    .wrapping_sub(start.tasks as u16)
                    .into(),
            )
        });
        self.submitter
            .repeats
            .place_of(tasks)
            .note(tasks, destroyed, entries);
        Ok(tasks.len())
    }

    /// Writes all entries of a task, or none. Returns `false` if they do not fit.
    #[inline]
    pub(super) fn write_task(
        &mut self,
        write: impl FnOnce(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let (tail, free) = (self.position.tail, self.free);
        let written = write(self);
        match written {
            Ok(true) => self.position.tasks += 1,
            _ => (self.position.tail, self.free) = (tail, free),
        }
        written
    }

    #[inline]
    fn write_entries(&mut self, task: &Task) -> Result<bool> {
        let driver = self.driver;
        match *task {
            Task::Record { notify } => {
                let id = driver.notify(false, notify.0)?.id;
                self.push(Op::NotifyRecord { id })
            }
            Task::Wait { notify, timeout } => self.wait(driver.notify(false, notify.0)?, timeout),
            Task::CountRecord {
                notify,
                update,
                value,
            } => self.push(Op::CountRecord {
                id: driver.notify(true, notify.0)?.id,
                mode: update,
                value,
            }),
            Task::CountWait {
                notify,
                until,
                value,
                clear,
                timeout,
            } => self.push(Op::CountWait {
                id: driver.notify(true, notify.0)?.id,
                until,
                value,
                clear,
                timeout_s: whole_seconds(timeout),
            }),
            Task::Copy { from, to, reduce } => self.copy(from.addr.0, to.0, from.len, reduce),
            Task::Write {
                via,
                from: local,
                to: remote,
                reduce,
                then: notify,
            } if route_of(via) != Route::Mapped => self.post(
                via,
                Request {
                    data: Some(Data {
                        local,
                        remote,
                        is_read: false,
                        reduce,
                    }),
                    notify,
                },
            ),
            Task::Read {
                via,
                from: remote,
                to: local,
                reduce,
            } if route_of(via) != Route::Mapped => self.post(
                via,
                Request {
                    data: Some(Data {
                        local,
                        remote,
                        is_read: true,
                        reduce,
                    }),
                    notify: None,
                },
            ),
            Task::Signal { via, notify } if route_of(via) != Route::Mapped => self.post(
                via,
                Request {
                    data: None,
                    notify: Some(notify),
                },
            ),
            Task::Write {
                via,
                from,
                to,
                reduce,
                then,
            } => Ok(
                self.copy(from.addr.0, self.mapped(via, to)?, from.len, reduce)?
                    && then.map_or(Ok(true), |notify| self.signal(via, notify))?,
            ),
            Task::Read {
                via,
                from,
                to,
                reduce,
            } => self.copy(self.mapped(via, from)?, to.addr.0, to.len, reduce),
            Task::Signal { via, notify } => self.signal(via, notify),
            Task::Timestamp { event } => self.timestamp(event),
            Task::Host { function, argument } => self.host(function, argument),
            Task::Ccu(launch) => self.launch(launch),
            Task::CcuLoad { die, first, from } => self.load_ccu(die, first, from),
            _ => Err(ErrorKind::Unsupported.because(format_args!("the mock cannot run {task:?}"))),
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, op: Op) -> Result<bool> {
        self.push_entry(op, false)
    }

    #[inline(always)]
    fn push_entry(&mut self, op: Op, wr_cqe: bool) -> Result<bool> {
        let sqe = Sqe {
            stream_id: self.queue,
            wr_cqe,
            ..Sqe::new(self.chip, self.position.tasks as u32, op)
        };
        Ok(self.push_slot(sqe.encode(self.chip).map_err(refusal)?))
    }

    #[inline(always)]
    fn push_slot(&mut self, slot: Slot) -> bool {
        if self.free == 0 {
            return false;
        }
        self.ring.write(self.position.tail, slot);
        self.position.tail = self.ring.next(self.position.tail);
        self.free -= 1;
        true
    }

    #[inline(always)]
    pub(super) fn wait(&mut self, notify: NotifyRef, timeout: Duration) -> Result<bool> {
        self.push(Op::NotifyWait {
            id: notify.id,
            clear: true,
            timeout_s: whole_seconds(timeout),
        })
    }

    #[inline(always)]
    fn copy(&mut self, src: u64, dst: u64, len: u64, reduce: Option<Reduction>) -> Result<bool> {
        check_transfer(self.chip, [src, dst], len, reduce)?;
        if len == 0 {
            // A length of 0 may mean 4 GiB to the chip, and every task needs a slot.
            return self.push(Op::Placeholder);
        }
        let mut done = 0;
        while done < len {
            let piece = (len - done).min(MAX_SDMA_BYTES.into());
            let op = Op::Sdma {
                src: src.wrapping_add(done),
                dst: dst.wrapping_add(done),
                len: piece as u32,
                reduce,
            };
            if !self.push(op)? {
                return Ok(false);
            }
            done += piece;
        }
        Ok(true)
    }

    #[inline(always)]
    fn signal(&mut self, via: ConnectionId, notify: RemoteNotify) -> Result<bool> {
        let addr = self.mapped(via, notify.register)?;
        self.push(Op::WriteValue {
            addr,
            len: 4,
            physical: addr < FIRST_ADDR,
            value: [notify.value.into(), 0, 0, 0],
            label: write_label::PEER_NOTIFY,
        })
    }

    /// The local address of what `via` mapped.
    #[inline]
    fn mapped(&self, via: ConnectionId, remote: RemoteAddr) -> Result<u64> {
        self.driver.payload("connection", via.0)?;
        check_import(remote, via.0).map(|()| remote.addr)
    }

    #[inline(never)]
    fn timestamp(&mut self, event: EventId) -> Result<bool> {
        let time = self.driver.event(event)?;
        let fits = self.push_entry(Op::Placeholder, true)?;
        if fits {
            time.store(0, Relaxed);
            lock(&self.stream.completions.timestamps).push_back((self.position.tasks, time));
        }
        Ok(fits)
    }

    #[inline(never)]
    fn host(&mut self, function: HostFunctionId, argument: u64) -> Result<bool> {
        let code = lock(&self.driver.owned)
            .host_functions
            .get(&function.0)
            .cloned();
        let function = code.ok_or_else(|| self.driver.bad_handle("host function", function.0))?;
        let done = self.own_notify()?;
        let fits = self.push_entry(Op::Placeholder, true)? && self.wait(done, DEFAULT_TIMEOUT)?;
        if fits {
            self.stream.host_tasks.push(HostTask {
                function,
                argument,
                number: self.position.tasks,
                done,
            });
        }
        Ok(fits)
    }

    #[inline(never)]
    fn launch(&mut self, mut launch: Launch) -> Result<bool> {
        self.driver.ccu()?;
        if launch.timeout_s == 0 {
            launch.timeout_s = Launch::DEFAULT_TIMEOUT_S;
        }
        let key = self.driver.mission_key(launch.die)?;
        let slots = launch.encode(key, self.position.tasks as u32, false);
        Ok(slots
            .map_err(refusal)?
            .into_iter()
            .all(|slot| self.push_slot(slot)))
    }

    /// No entry loads instructions. The host does, once all earlier tasks have finished.
    #[inline(never)]
    fn load_ccu(&mut self, die: u8, first: u16, from: Span) -> Result<bool> {
        if self.free + 1 < self.ring.depth() {
            return Ok(false);
        }
        self.driver.load_from(die, first, from)?;
        self.push(Op::Placeholder)
    }

    pub(super) fn own_notify(&mut self) -> Result<NotifyRef> {
        if let Some(notify) = self.submitter.own_notify {
            return Ok(notify);
        }
        let (notify, _) = self
            .driver
            .platform
            .firmware
            .create_notify(self.driver.device, false)?;
        Ok(*self.submitter.own_notify.insert(notify))
    }
}

/// Rounds up, since 0 would mean for ever.
#[inline]
fn whole_seconds(timeout: Duration) -> u32 {
    let seconds = timeout
        .as_secs()
        .saturating_add((timeout.subsec_nanos() > 0).into());
    seconds.clamp(1, i32::MAX as u64) as u32
}

/// Refuses what the vendor's runtime would before it wrote a descriptor.
#[inline]
pub(super) fn check_transfer(
    chip: Chip,
    addrs: [u64; 2],
    len: u64,
    reduce: Option<Reduction>,
) -> Result<()> {
    let [from, to] = addrs;
    if len > chip.limits().memory_bytes {
        return Err(ErrorKind::InvalidArgument.because(format_args!(
            "a transfer of {len} bytes is larger than a device's memory"
        )));
    }
    match reduce {
        Some(Reduction { dtype, .. }) if (from | to | len) & (dtype.size() - 1) != 0 => {
            Err(ErrorKind::InvalidArgument.because(format_args!(
                "{len} bytes from {from:#x} to {to:#x} are not whole, aligned {dtype} elements"
            )))
        }
        _ => Ok(()),
    }
}

#[cold]
pub(super) fn refusal(error: EncodeError) -> Error {
    match error {
        EncodeError::Unsupported { .. } | EncodeError::Reduction { .. } => ErrorKind::Unsupported,
        _ => ErrorKind::InvalidArgument,
    }
    .because(error)
}
