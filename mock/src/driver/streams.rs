//! The HAL's streams, each on one submission queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use jumar_hal::diagnostics::{LONG_WAIT, Watch};
use jumar_hal::{
    Backlogs, ErrorKind, EventId, HostFunction, HostFunctionId, HotLock, Result, StreamId, Streams,
    Task,
};
use jumar_tables::registers::{self, QueueRegister};
use jumar_tables::stars::Op;

use super::Driver;
use super::completions::Completions;
use super::connections::Connection;
use super::encode::Writer;
use super::handles::{queue_id, slot_index};
use super::host_tasks::HostTasks;
use super::repeats::Repeats;
use crate::firmware::{RingShape, lock};
use crate::machine::Platform;
use crate::map::{EngineId, NotifyRef};
use crate::sched::Waiter;

/// A device's streams, by queue id, and the connections that they use. The thread that runs host tasks shares it.
pub(super) struct StreamTable {
    pub(super) platform: Arc<Platform>,
    pub(super) device: u32,
    /// Both are boxed, since a list takes room for 32 at once and most devices need one or two.
    pub(super) slots: boxcar::Vec<Box<Stream>>,
    pub(super) connections: boxcar::Vec<Box<HotLock<Option<Connection>>>>,
    pub(super) is_closed: AtomicBool,
}

/// The driver's side of one queue id. Waiting reads only its atomics.
#[derive(Default)]
pub(super) struct Stream {
    /// The handle of the stream that has the slot, or 0.
    pub(super) handle: AtomicU64,
    engine: AtomicU32,
    /// A [`Position`].
    position: AtomicU64,
    submitter: HotLock<Submitter>,
    pub(super) completions: Completions,
    pub(super) host_tasks: HostTasks,
}

/// What only the thread that submits needs.
#[derive(Default)]
pub(super) struct Submitter {
    generation: u32,
    pub(super) repeats: Box<Repeats>,
    /// What the stream waits on while the host does something for it. Made at first use.
    pub(super) own_notify: Option<NotifyRef>,
}

/// How much has been submitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) tasks: u64,
    pub(super) tail: u32,
}

impl Stream {
    #[inline]
    pub(super) fn engine(&self) -> EngineId {
        EngineId(self.engine.load(Relaxed))
    }

    #[inline]
    pub(super) fn position(&self) -> Position {
        let packed = self.position.load(Acquire);
        Position {
            tasks: packed >> 16,
            tail: u32::from(packed as u16),
        }
    }

    #[inline]
    fn set_position(&self, position: Position) {
        self.position
            .store(position.tasks << 16 | u64::from(position.tail), Release);
    }
}

impl StreamTable {
    pub(super) fn new(platform: Arc<Platform>, device: u32) -> Self {
        Self {
            platform,
            device,
            slots: boxcar::Vec::new(),
            connections: boxcar::Vec::new(),
            is_closed: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(super) fn write_register(
        &self,
        queue: u32,
        register: QueueRegister,
        value: u32,
    ) -> Result<()> {
        let map = &self.platform.map;
        let offset = registers::queue_offset(map.chip, queue, register).unwrap_or(u64::MAX);
        map.write_queue_page(self.device, offset, value)
    }
}

impl Driver {
    #[inline]
    fn stream(&self, id: StreamId) -> Result<&Stream> {
        let slot = self.streams.slots.get(queue_id(id) as usize);
        let live = slot.filter(|slot| id.0 != 0 && slot.handle.load(Acquire) == id.0);
        (live.map(|slot| &**slot)).ok_or_else(|| self.bad_handle("stream", id.0))
    }

    #[inline(always)]
    fn check_live(&self, stream: &Stream, id: StreamId) -> Result<()> {
        match stream.handle.load(Acquire) == id.0 {
            true => Ok(()),
            false => Err(self.bad_handle("stream", id.0)),
        }
    }

    #[inline(always)]
    fn progress_of(&self, stream: &Stream, id: StreamId) -> Result<u64> {
        let progress = self.streams.progress(stream);
        // What was read means nothing if the slot changed hands meanwhile.
        self.check_live(stream, id).and(progress)
    }

    /// Tells the race detector what a wait has seen, and gives what that has found.
    #[cold]
    fn end_watched_wait(&self, marks: &[(StreamId, u64)], has_ended: bool) -> Result<()> {
        let map = &self.platform.map;
        let streams = marks.iter().filter_map(|&(id, _)| self.stream(id).ok());
        for stream in streams.filter(|_| has_ended) {
            map.host_saw(map.engine(stream.engine()));
        }
        map.take_race(self.device)
    }

    /// Has `write` queue some tasks and say how many, and rings once.
    #[inline(always)]
    fn submit_with(
        &self,
        id: StreamId,
        write: impl FnOnce(&mut Writer<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let stream = self.stream(id)?;
        let mut submitter = stream.submitter.lock();
        // Another thread may have destroyed it before the lock was ours.
        self.check_live(stream, id)?;
        self.streams.check_health(stream)?;

        let mut writer = Writer::new(self, stream, id, &mut submitter);
        let taken = write(&mut writer)?;
        if taken > 0 {
            let position = writer.position();
            stream.set_position(position);
            self.streams
                .write_register(queue_id(id), QueueRegister::SqTail, position.tail)?;
            writer.prefetch(taken);
        }
        Ok(taken)
    }

    /// Queues one entry as a task, if it fits.
    pub(crate) fn submit_entry(&self, id: StreamId, op: Op) -> Result<bool> {
        let write =
            |writer: &mut Writer<'_>| writer.write_task(|writer| writer.push(op)).map(usize::from);
        self.submit_with(id, write).map(|taken| taken > 0)
    }

    pub(super) fn event(&self, event: EventId) -> Result<Arc<AtomicU64>> {
        let found = lock(&self.owned).events.get(&event.0).cloned();
        found.ok_or_else(|| self.bad_handle("event", event.0))
    }
}

impl Streams for Driver {
    fn create_stream(&self) -> Result<StreamId> {
        let (firmware, map) = (&self.platform.firmware, &self.platform.map);
        let engine = firmware.create_engine(self.device, RingShape::of_queue(map.chip))?;
        let queue = map.engine(engine).id.load(Relaxed);
        let stream = loop {
            match self.streams.slots.get(queue as usize) {
                Some(stream) => break stream,
                None => self.streams.slots.push(Box::default()),
            };
        };
        let mut submitter = stream.submitter.lock();
        submitter.generation = submitter.generation.wrapping_add(1);
        stream.engine.store(engine.0, Relaxed);
        stream.set_position(Position { tasks: 0, tail: 0 });
        stream.completions.reset();
        self.streams
            .write_register(queue, QueueRegister::SqEnable, 1)?;
        let handle = self.tag.slot_handle(queue, submitter.generation);
        stream.handle.store(handle, Release);
        Ok(StreamId(handle))
    }

    fn destroy_stream(&self, id: StreamId) -> Result<()> {
        let (firmware, map) = (&self.platform.firmware, &self.platform.map);
        let stream = self.stream(id)?;
        let mut submitter = stream.submitter.lock();
        self.stream(id)?;
        stream.completions.close(&stream.handle);
        self.streams
            .write_register(queue_id(id), QueueRegister::SqEnable, 0)?;
        map.device(self.device).progress.force(u32::MAX);
        for (_, slot) in &self.streams.connections {
            if let Some(ring) = slot.lock().as_mut().and_then(Connection::ring) {
                ring.disown(&self.platform, id)?;
            }
        }
        stream.host_tasks.cancel()?;
        firmware.destroy_engine(stream.engine())?;
        submitter
            .own_notify
            .take()
            .map_or(Ok(()), |notify| firmware.destroy_notify(notify))
    }

    unsafe fn submit(&self, id: StreamId, tasks: &[Task]) -> Result<usize> {
        self.submit_with(id, |writer| writer.write_batch(tasks))
    }

    #[inline]
    fn progress(&self, id: StreamId) -> Result<u64> {
        self.platform.scheduler.note_poll();
        let (map, stream) = (&self.platform.map, self.stream(id)?);
        let progress = self.progress_of(stream, id);
        map.host_saw(map.engine(stream.engine()));
        progress
    }

    fn wait_any(&self, marks: &[(StreamId, u64)], timeout: Duration) -> Result<Option<usize>> {
        if timeout >= LONG_WAIT {
            return self.wait_watched(marks, timeout);
        }
        let first = marks.first().map(|&(id, _)| self.stream(id)).transpose()?;
        let reached = || {
            if let (Some(stream), &[(id, mark)]) = (first, marks) {
                return self
                    .check_live(stream, id)
                    .and_then(|()| self.progress_of(stream, id))
                    .map(|progress| (progress >= mark).then_some(0))
                    .transpose();
            }
            let is_reached = |&(id, mark)| Ok(self.progress_of(self.stream(id)?, id)? >= mark);
            let mut outcomes = marks.iter().map(is_reached).enumerate();
            outcomes.find_map(|(index, reached): (_, Result<_>)| {
                reached.map(|is| is.then_some(index)).transpose()
            })
        };
        let signal = &self.platform.map.device(self.device).progress;
        let first = first.map_or(EngineId(0), Stream::engine);
        let scheduler = &self.platform.scheduler;
        let waited = scheduler.wait(signal, first, Waiter::Caller, timeout, reached);
        if self.platform.map.is_watched() {
            self.end_watched_wait(marks, waited.is_some())?;
        }
        waited.transpose()
    }

    fn backlogs(&self) -> Option<Arc<Backlogs>> {
        let sim = self.platform.scheduler.sim.as_ref();
        sim.map(|sim| Arc::clone(&sim.backlogs))
    }

    fn watch(&self) -> Option<Arc<Watch>> {
        Some(Arc::clone(&self.platform.scheduler.stalls.watch))
    }

    fn before_call(&self) -> Result<()> {
        self.suffer_caller_faults()
    }

    fn number_of(&self, handle: u64) -> u32 {
        slot_index(handle)
    }

    fn add_host_function(&self, function: HostFunction) -> Result<HostFunctionId> {
        let mut owned = lock(&self.owned);
        if !owned.has_host_thread {
            self.streams.start_host_thread()?;
            owned.has_host_thread = true;
        }
        let id = self.tag.handle(owned.next_serial());
        owned.host_functions.insert(id, function);
        Ok(HostFunctionId(id))
    }

    fn remove_host_function(&self, function: HostFunctionId) -> Result<()> {
        // Dropped after the lock, since it may own handles of this device.
        let removed = lock(&self.owned).host_functions.remove(&function.0);
        removed
            .map(drop)
            .ok_or_else(|| self.bad_handle("host function", function.0))
    }

    fn create_event(&self) -> Result<EventId> {
        let mut owned = lock(&self.owned);
        let id = self.tag.handle(owned.next_serial());
        owned.events.insert(id, Arc::default());
        Ok(EventId(id))
    }

    unsafe fn destroy_event(&self, event: EventId) -> Result<()> {
        let removed = lock(&self.owned).events.remove(&event.0);
        removed
            .map(drop)
            .ok_or_else(|| self.bad_handle("event", event.0))
    }

    fn elapsed(&self, start: EventId, end: EventId) -> Result<Duration> {
        let [start_ns, end_ns] =
            [self.event(start)?, self.event(end)?].map(|time| time.load(Acquire));
        match end_ns.checked_sub(start_ns) {
            Some(ns) if start_ns != 0 => Ok(Duration::from_nanos(ns)),
            _ => Err(ErrorKind::InvalidArgument
                .because("the events were not both reached, or not in that order")),
        }
    }
}
