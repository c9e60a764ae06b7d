//! Making and destroying rings with their engines.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use jumar_hal::{DeviceAddr, ErrorKind, Result};
use jumar_tables::{Chip, Slot, roce};

use super::Firmware;
use crate::map::{Engine, EngineId, EngineKind, MAX_ENGINE_IDS, MAX_ENGINES, Resource, WindowKind};
use crate::watch::Place;

/// The sizes of an engine's two rings, and how many such engines a device has.
#[derive(Clone, Copy)]
pub(crate) struct RingShape {
    pub(crate) kind: EngineKind,
    pub(crate) depth: u32,
    pub(crate) completion_depth: u32,
    pub(crate) completion_bytes: u32,
    pub(crate) per_device: u32,
}

/// Refuses a setting outside `range`.
pub(crate) fn check_range(what: &str, value: u32, range: RangeInclusive<u32>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    match range.contains(&value) {
        true => Ok(()),
        false => Err(ErrorKind::InvalidArgument.because(format_args!(
            "{what} is {value}, but must be from {least} to {most}"
        ))),
    }
}

impl RingShape {
    pub(crate) const MAX_SLOTS: u32 = 32768;

    /// A jetty or a queue pair, with a completion for each slot.
    pub(crate) fn of_sender(chip: Chip, kind: EngineKind, slots: u32) -> Result<Self> {
        let is_jetty = kind == EngineKind::Jetty;
        if is_jetty != (chip == Chip::Ascend950) {
            return Err(ErrorKind::Unsupported
                .because(format_args!("the {chip} has no {}", kind.resource().1)));
        }
        check_range("the size of a send ring", slots, 16..=Self::MAX_SLOTS)?;
        if !slots.is_power_of_two() {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the size of a send ring, {slots}, is not a power of two"
            )));
        }
        Ok(Self {
            kind,
            depth: slots,
            completion_depth: slots,
            completion_bytes: if is_jetty {
                size_of::<Slot>() as u32
            } else {
                roce::CQE_BYTES
            },
            per_device: MAX_ENGINE_IDS as u32,
        })
    }

    pub(crate) fn of_queue(chip: Chip) -> Self {
        let limits = chip.limits();
        Self {
            kind: EngineKind::Queue,
            depth: limits.sq_depth,
            completion_depth: limits.cq_depth,
            completion_bytes: limits.cqe_bytes,
            per_device: limits.streams,
        }
    }

    fn ring_bytes(self) -> u64 {
        (u64::from(self.depth) * size_of::<Slot>() as u64).next_multiple_of(4096)
    }

    fn total_bytes(self) -> u64 {
        let completions = u64::from(self.completion_depth) * u64::from(self.completion_bytes);
        self.ring_bytes() + completions.next_multiple_of(4096)
    }
}

impl EngineKind {
    fn resource(self) -> (Resource, &'static str) {
        match self {
            Self::Queue => (Resource::Stream, "streams"),
            Self::Jetty => (Resource::Jetty, "jetties"),
            Self::QueuePair => (Resource::QueuePair, "queue pairs"),
        }
    }
}

impl Firmware {
    /// Makes an engine with zeroed rings. It starts disabled.
    pub(crate) fn create_engine(&self, device: u32, shape: RingShape) -> Result<EngineId> {
        let (rings, backing) = self.allocate(device, shape.total_bytes(), WindowKind::Ring)?;
        let slot = self.take_engine_slot().and_then(|slot| {
            // A process that died looking at the slot's last engine must not pass for this one's.
            let unclaimed = self.map.quiesce([slot]);
            let id = unclaimed.and_then(|()| self.take_engine_id(device, shape, slot));
            Ok((slot, id.inspect_err(|_| self.give_engine_slot(slot))?))
        });
        let (slot, id) = slot.or_else(|error| {
            self.free(device, rings, &[WindowKind::Ring])?;
            Err(error)
        })?;

        let engine = self.map.engine(slot);
        engine.reset();
        engine.device.store(device, Relaxed);
        engine.process.store(self.process.0, Relaxed);
        let _ =
            self.map
                .process(self.process)
                .device
                .compare_exchange(0, device + 1, Relaxed, Relaxed);
        engine.id.store(id, Relaxed);
        engine.depth.store(shape.depth, Relaxed);
        engine.ring.store(backing, Relaxed);
        engine
            .completion_depth
            .store(shape.completion_depth, Relaxed);
        engine
            .completions
            .store(backing + shape.ring_bytes(), Relaxed);
        engine.addresses[0].store(rings.addr.0, Relaxed);
        engine.addresses[1].store(rings.addr.0 + shape.ring_bytes(), Relaxed);
        engine.kind.store(shape.kind as u32, Release);
        self.count_taken(shape.kind.resource().0);
        Ok(slot)
    }

    /// After `Ok` the engine runs nothing more.
    pub(crate) fn destroy_engine(&self, slot: EngineId) -> Result<()> {
        let engine = self.map.engine(slot);
        let place = Place::of(engine);
        let kind = engine.kind.swap(0, SeqCst) as usize;
        let Some(&kind) = EngineKind::ALL.get(kind.wrapping_sub(1)) else {
            return Err(ErrorKind::InvalidArgument.because("the engine is destroyed already"));
        };
        engine.far_end.store(0, Release);
        self.map.quiesce([slot])?;
        self.map.host_stopped(place, true);
        if self.map.mode.is_sim() {
            // So that it drops what it has under way.
            self.map.mark_ready(slot);
        }
        let device = engine.device.load(Relaxed);
        let block = self.map.device(device);
        for (total, own) in block.moved.iter().zip(&engine.moved) {
            total.fetch_add(own.swap(0, Relaxed), Relaxed);
        }
        let addr = engine.addresses[0].load(Relaxed);
        if let Some(entry) = block.id_entry(kind, engine.id.load(Relaxed)) {
            entry.store(0, Release);
        }
        self.give_engine_slot(slot);
        self.count_returned(kind.resource().0);
        let len = self
            .map
            .locate(device, addr, 0)
            .map_or(0, |found| found.0.len.load(Relaxed));
        self.free(device, DeviceAddr(addr).span(len), &[WindowKind::Ring])
    }

    /// Takes the lowest free slot, which keeps the ready set short.
    fn take_engine_slot(&self) -> Result<EngineId> {
        let header = self.map.header();
        let take = |(index, word): (usize, &AtomicU64)| {
            let set_lowest_clear = |bits: u64| (bits != u64::MAX).then(|| bits | (bits + 1));
            let before = word.fetch_update(AcqRel, Acquire, set_lowest_clear).ok()?;
            Some(index as u32 * 64 + before.trailing_ones())
        };
        let slot = header
            .engines_taken
            .iter()
            .enumerate()
            .find_map(take)
            .ok_or_else(|| {
                ErrorKind::Exhausted.because(format_args!(
                    "a machine holds at most {MAX_ENGINES} streams, jetties and queue pairs"
                ))
            })?;
        header.scheduling.engines_used.fetch_max(slot + 1, AcqRel);
        Ok(EngineId(slot))
    }

    fn give_engine_slot(&self, slot: EngineId) {
        let word = &self.map.header().engines_taken[slot.0 as usize / 64];
        word.fetch_and(!(1 << (slot.0 % 64)), Release);
    }

    fn take_engine_id(&self, device: u32, shape: RingShape, slot: EngineId) -> Result<u32> {
        let block = self.map.device(device);
        let take = |entry: &AtomicU32| {
            entry.load(Relaxed) == 0
                && entry
                    .compare_exchange(0, slot.0 + 1, AcqRel, Relaxed)
                    .is_ok()
        };
        let mut entries = (0..shape.per_device).map_while(|id| block.id_entry(shape.kind, id));
        let id = entries.position(take).ok_or_else(|| {
            ErrorKind::Exhausted.because(format_args!(
                "device {device}: out of {}: all {} are in use",
                shape.kind.resource().1,
                shape.per_device
            ))
        })? as u32;
        block.ids_used[shape.kind as usize].fetch_max(id + 1, AcqRel);
        Ok(id)
    }
}

impl Engine {
    fn reset(&self) {
        for register in [&self.tail, &self.head, &self.enabled, &self.parked] {
            register.store(0, Relaxed);
        }
        self.life.fetch_add(1, Release);
        self.completion_head.store(0, Relaxed);
        self.completion_tail.store(0, Relaxed);
        self.acknowledged.store(0, Relaxed);
        self.far_end.store(0, Relaxed);
        self.completed.store(0, Relaxed);
        self.blocked.store(0, Relaxed);
        self.refusal.set("");
    }
}
