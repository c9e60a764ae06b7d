//! Watches what the engines and the host do, to find races and to draw traces.
//!
//! The model tells it each [`Deed`] as it does it. It knows nothing of plans or collectives, and
//! changes nothing that an engine does.

mod host;
mod races;
mod trace;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::Slot;
use jumar_tables::stars::{Header, Op, Sqe, write_label};

pub use self::races::{Actor, Race, RaceKind, Unit};
pub(crate) use self::races::{Clock, Detector, Strand};
use self::trace::Mark;
pub use self::trace::TraceSummary;
use crate::map::{Bytes, Engine, EngineKind, Map, NotifyCell, Register};

/// Something that an engine does. What lets others go on is told before it is done, and the rest after.
#[derive(Clone, Copy)]
pub(crate) enum Deed<'a> {
    /// From, to, and whether it reduces.
    Moved(Bytes<'a>, Bytes<'a>, bool),
    Read(Bytes<'a>),
    Wrote(Bytes<'a>),
    Set(Flag),
    Cleared(Flag),
    /// A wait has ended, and perhaps cleared the flag.
    Passed(Flag, bool),
    Rang(&'a Engine),
    /// It has heard that the requests or operations of an engine have finished.
    Heard(&'a Engine),
    /// A die, and its mission.
    Launched(u8, u8),
}

/// A notify, or some event bits of a CCU.
#[derive(Clone, Copy)]
pub(crate) struct Flag {
    offset: u64,
    /// None for a counting notify.
    bits: u32,
    /// Those of them that were set.
    were_set: u32,
    /// It only orders the operations of one mission.
    is_inner: bool,
}

/// How a turn at an entry ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Held,
    Done,
    Failed,
}

/// An engine by its device, its kind and its id, which are the same in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place(u32);

/// The names of tasks, by [`Entry::kind`], and of their [`Entry::detail`].
const KINDS: [(&str, Option<&str>); 13] = [
    ("malformed", None),
    ("placeholder", None),
    ("copy", Some("bytes")),
    ("reduce", Some("bytes")),
    ("record", Some("notify")),
    ("reset", Some("notify")),
    ("wait", Some("notify")),
    ("count record", Some("notify")),
    ("count wait", Some("notify")),
    ("RoCE doorbell", None),
    ("write value", None),
    ("UB doorbell", Some("jetty")),
    ("CCU launch", None),
];

/// What an entry of a submission queue says about itself.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    /// Where it lies in its ring.
    index: u16,
    /// As many bits of its task's number as every chip has.
    task_id: u16,
    kind: u8,
    detail: u32,
}

impl Entry {
    fn at(map: &Map, index: u32, slot: &Slot) -> Self {
        let (kind, detail) = match Sqe::decode(map.chip, slot).map(|sqe| sqe.op) {
            Ok(Op::Placeholder) => (1, 0),
            Ok(Op::Sdma { len, reduce, .. }) => (2 + u8::from(reduce.is_some()), len),
            Ok(Op::NotifyRecord { id }) => (4, id),
            Ok(Op::NotifyReset { id }) => (5, id),
            Ok(Op::NotifyWait { id, .. }) => (6, id),
            Ok(Op::CountRecord { id, .. }) => (7, id),
            Ok(Op::CountWait { id, .. }) => (8, id),
            Ok(Op::WriteValue { label, .. }) if label == write_label::RDMA_DOORBELL => (9, 0),
            Ok(Op::WriteValue { .. }) => (10, 0),
            Ok(Op::UbDoorbell { first, .. }) => (11, first.jetty.id.into()),
            Ok(Op::UbDirect { jetty, .. }) => (11, jetty.id.into()),
            Ok(Op::CcuLaunch) => (12, 0),
            _ => (0, 0),
        };
        Self {
            index: index as u16,
            task_id: Header::peek(map.chip, slot).task_id as u16,
            kind,
            detail,
        }
    }

    fn names(self) -> (&'static str, Option<&'static str>) {
        *KINDS.get(usize::from(self.kind)).unwrap_or(&KINDS[0])
    }

    /// The number of its task, if the entry before it belonged to task `last`.
    fn task_after(self, last: u64) -> u64 {
        last + u64::from(self.task_id.wrapping_sub(last as u16))
    }
}

impl Place {
    pub(crate) fn of(engine: &Engine) -> Self {
        let [device, kind, id] =
            [&engine.device, &engine.kind, &engine.id].map(|n| n.load(Relaxed));
        Self(device << 16 | kind << 14 | id)
    }

    fn device(self) -> u32 {
        self.0 >> 16
    }

    fn id(self) -> u32 {
        self.0 & 0x3fff
    }

    fn unit(self) -> Unit {
        match self.0 >> 14 & 3 {
            kind if kind == EngineKind::Jetty as u32 => Unit::Jetty(self.id()),
            kind if kind == EngineKind::QueuePair as u32 => Unit::QueuePair(self.id()),
            _ => Unit::Stream,
        }
    }
}

impl Flag {
    pub(crate) fn inner(self, is_inner: bool) -> Self {
        Self { is_inner, ..self }
    }

    /// A key for each bit, or one for a count, and whether that was set.
    fn each(self) -> impl Iterator<Item = ((u64, u32), bool)> {
        let lower = |bits: &u32| Some(bits & bits.wrapping_sub(1)).filter(|&rest| rest != 0);
        let bits = std::iter::successors(Some(self.bits), lower);
        bits.map(|bits| bits & bits.wrapping_neg())
            .map(move |bit| ((self.offset, bit), self.were_set & bit != 0))
    }
}

impl Map {
    /// Some `bits` of a register, or none if it counts.
    pub(crate) fn flag(&self, cell: &NotifyCell, bits: u32) -> Flag {
        Flag {
            offset: self.offset_of(cell),
            bits,
            were_set: cell.value() & bits,
            is_inner: false,
        }
    }

    fn range_of(&self, bytes: Bytes<'_>) -> Range<u64> {
        let start = self.offset_of(bytes.start().as_ptr());
        start..start + bytes.len() as u64
    }

    /// What storing `value` in a register comes to.
    pub(crate) fn storing(&self, register: Register, value: u32) -> Option<Deed<'_>> {
        Some(match register {
            Register::Notify(notify) => self.recording(self.notify(notify)?, value),
            Register::Count(notify, _) => Deed::Set(self.flag(self.notify(notify)?, 0)),
            Register::JettyDoorbell(jetty) => Deed::Rang(self.engine(jetty)),
        })
    }

    /// Likewise for a plain notify.
    pub(crate) fn recording(&self, cell: &NotifyCell, value: u32) -> Deed<'_> {
        match value & 1 {
            0 => Deed::Cleared(self.flag(cell, 1)),
            _ => Deed::Set(self.flag(cell, 1)),
        }
    }

    /// Tells whoever watches what `engine` does.
    #[inline(always)]
    pub(crate) fn note<'a, D>(&self, engine: &Engine, deed: impl FnOnce() -> D)
    where
        D: Into<Option<Deed<'a>>>,
    {
        if self.is_watched() {
            self.tell(engine, deed().into());
        }
    }

    #[cold]
    #[inline(never)]
    fn tell(&self, engine: &Engine, deed: Option<Deed<'_>>) {
        let Some(deed) = deed else { return };
        let place = Place::of(engine);
        self.mark(place, || Mark::of(place, deed));
        self.detect(|detector| detector.engine_did(self, deed));
    }

    /// Notes that a queue has come to the entry in `slot`.
    pub(crate) fn begin_entry(&self, queue: &Engine, index: u32, slot: &Slot) {
        let begin = || Some(Mark::Begin(Entry::at(self, index, slot)));
        self.mark(Place::of(queue), begin);
    }

    /// What is noted until [`Map::leave_entry`] is that entry's doing.
    pub(crate) fn enter_entry(&self, queue: &Engine, index: u32, slot: &Slot) {
        self.detect(|detector| detector.enter(Place::of(queue), Entry::at(self, index, slot)));
    }

    /// Comes before software can see that the entry has ended.
    pub(crate) fn leave_entry(&self, queue: &Engine, ending: Ending) {
        let end = || (ending != Ending::Held).then_some(Mark::End(ending == Ending::Failed));
        self.mark(Place::of(queue), end);
        self.detect(Detector::leave);
    }
}
