//! Races, as values and in words.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use jumar_hal::{DeviceAddr, Span};
use jumar_tables::ccu::SLICE_BYTES;

use crate::map::{MAX_WINDOWS, Map, NotifyCell, WindowKind};

/// Something that a simulation has found, which goes wrong in some order that hardware allows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Race {
    /// What is wrong.
    pub kind: RaceKind,
    /// What came first in this run. For memory never written: the task that read it, if any did.
    pub earlier: Option<Actor>,
    /// What came second.
    pub later: Actor,
    /// The device and the addresses of the bytes, if they lie in an allocation.
    pub bytes: Option<(u32, Span)>,
    pub(super) message: String,
}

/// The classes of [`Race`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RaceKind {
    /// Nothing orders two accesses to the same bytes, of which one at least is a write.
    Unordered,
    /// Nothing orders a record behind the wait for the one before it, so one of them can be lost.
    SecondRecord,
    /// The host has read bytes that were never written, or were made from such bytes.
    NeverWritten,
    /// The host has freed memory without having waited for a task that uses it.
    UseAfterFree,
}

/// A task, or the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Actor {
    /// The device that runs it, or on which the host acts.
    pub device: u32,
    /// The id of its stream's hardware queue, and how many tasks that had before it.
    pub task: Option<(u32, u64)>,
    /// The kind of that task, such as `copy`.
    pub kind: &'static str,
    /// What does the work.
    pub unit: Unit,
}

/// What does an [`Actor`]'s work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Any thread of any process.
    #[default]
    Host,
    /// The task scheduler, or its copy engine.
    Stream,
    /// The UB send queue with this id.
    Jetty(u32),
    /// The RoCE queue pair with this number.
    QueuePair(u32),
    /// An instruction of a CCU mission.
    #[non_exhaustive]
    Ccu {
        /// The die.
        die: u8,
        /// The mission.
        mission: u8,
        /// The instruction's id.
        pc: u32,
    },
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, kind, .. } = self;
        match self.task {
            _ if self.unit == Unit::Host => return f.write_str("the host"),
            Some((stream, task)) => write!(f, "device {device}, stream {stream}, task {task}")?,
            None => write!(f, "a request of device {device}")?,
        }
        match self.unit {
            Unit::Jetty(id) => write!(f, " ({kind}, jetty {id})"),
            Unit::QueuePair(id) => write!(f, " ({kind}, queue pair {id})"),
            Unit::Ccu { die, mission, pc } => {
                write!(f, " ({kind}, die {die}, mission {mission}, pc {pc})")
            }
            _ => write!(f, " ({kind})"),
        }
    }
}

/// Bytes as a user knows them.
pub(super) struct Whereabouts {
    pub(super) bytes: Option<(u32, Span)>,
    pub(super) words: String,
}

impl Whereabouts {
    pub(super) fn at(device: u32, addr: u64, len: u64) -> Self {
        let span = DeviceAddr(addr).span(len);
        Self {
            bytes: Some((device, span)),
            words: format!("{span} of device {device}"),
        }
    }

    fn elsewhere(words: String) -> Self {
        Self { bytes: None, words }
    }

    /// It searches, since races are rare.
    pub(super) fn of_memory(map: &Map, range: &Range<u64>) -> Self {
        let len = range.end - range.start;
        let used = (map.header().next_window.load(Relaxed) as usize).min(MAX_WINDOWS);
        let allocated = (0..used).map(|index| map.window(index)).find_map(|window| {
            let tag = window.tag.load(Acquire);
            let at = range.start.checked_sub(window.backing.load(Relaxed))?;
            let holds = WindowKind::of(tag)? != WindowKind::Import && at < window.len.load(Relaxed);
            holds.then(|| Self::at((tag >> 8) as u32, window.addr.load(Relaxed) + at, len))
        });
        let in_ccu = |device| {
            (0..).zip(&map.ccu(device).dies).find_map(|(id, die)| {
                let part = match within(map, &die.slices, range.start) {
                    Some(at) => format!("slice {}", at / SLICE_BYTES),
                    None => within(map, die, range.start).map(|_| "the registers".into())?,
                };
                let words = format!("{len} bytes in {part} of CCU die {id} of device {device}");
                Some(Self::elsewhere(words))
            })
        };
        let found = allocated.or_else(|| (0..map.seats.len() as u32).find_map(in_ccu));
        found.unwrap_or_else(|| Self::elsewhere(format!("{len} bytes that are freed by now")))
    }

    pub(super) fn of_flag(map: &Map, offset: u64, bit: u32) -> Self {
        let id = |table: &[NotifyCell]| {
            Some(within(map, table, offset)? / size_of::<NotifyCell>() as u64)
        };
        let on = |device| {
            let notify = id(&map.device(device).notifies).map(|id| format!("notify {id}"));
            let event = (0..).zip(&map.ccu(device).dies).find_map(|(die, tables)| {
                let (id, bit) = (id(&tables.cke)?, bit.trailing_zeros());
                Some(format!("bit {bit} of event {id} of CCU die {die}"))
            });
            Some(format!("{} of device {device}", notify.or(event)?))
        };
        Self::elsewhere((0..map.seats.len() as u32).find_map(on).unwrap_or_default())
    }
}

/// How far `offset` lies into `table`, if it does.
fn within<T: ?Sized>(map: &Map, table: &T, offset: u64) -> Option<u64> {
    let at = offset.checked_sub(map.offset_of(table))?;
    (at < size_of_val(table) as u64).then_some(at)
}
