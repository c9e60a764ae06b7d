//! The trace: marks that any process appends to a bounded log in the machine's memory.

mod chrome;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use self::chrome::TraceSummary;
use super::{Deed, Entry, Flag, Place, Unit};
use crate::host::monotonic_ns;
use crate::map::{MAX_MARKS, Map, TRACE};

/// What an engine did at some time.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Begin(Entry),
    /// With whether it failed.
    End(bool),
    /// The bytes of a request.
    Sent(u64),
    Rang(Place),
    Set(Flag),
    Passed(Flag),
    Launched(u8, u8),
}

impl Mark {
    pub(super) fn of(place: Place, deed: Deed<'_>) -> Option<Self> {
        Some(match deed {
            Deed::Moved(_, to, _) if place.unit() != Unit::Stream => Self::Sent(to.len() as u64),
            Deed::Rang(sender) => Self::Rang(Place::of(sender)),
            Deed::Set(flag) if !flag.is_inner => Self::Set(flag),
            Deed::Passed(flag, _) if !flag.is_inner => Self::Passed(flag),
            Deed::Launched(die, mission) => Self::Launched(die, mission),
            _ => return None,
        })
    }

    /// A tag that is not 0, and two words.
    fn pack(self) -> [u64; 3] {
        match self {
            Self::Begin(entry) => {
                let ids = u64::from(entry.index) << 16 | u64::from(entry.task_id);
                [1, u64::from(entry.kind) << 32 | ids, entry.detail.into()]
            }
            Self::End(has_failed) => [2, has_failed.into(), 0],
            Self::Sent(bytes) => [3, bytes, 0],
            Self::Rang(sender) => [4, sender.0.into(), 0],
            Self::Set(flag) => [5, flag.offset, flag.bits.into()],
            Self::Passed(flag) => [6, flag.offset, flag.bits.into()],
            Self::Launched(die, mission) => [7, die.into(), mission.into()],
        }
    }

    fn unpack([tag, a, b]: [u64; 3]) -> Option<Self> {
        let flag = Flag {
            offset: a,
            bits: b as u32,
            were_set: 0,
            is_inner: false,
        };
        Some(match tag {
            1 => Self::Begin(Entry {
                index: (a >> 16) as u16,
                task_id: a as u16,
                kind: (a >> 32) as u8,
                detail: b as u32,
            }),
            2 => Self::End(a != 0),
            3 => Self::Sent(a),
            4 => Self::Rang(Place(a as u32)),
            5 => Self::Set(flag),
            6 => Self::Passed(flag),
            7 => Self::Launched(a as u8, b as u8),
            _ => return None,
        })
    }
}

impl Map {
    pub(super) fn mark(&self, place: Place, mark: impl FnOnce() -> Option<Mark>) {
        let Some(mark) = self.has_watcher(TRACE).then(mark).flatten() else {
            return;
        };
        let index = self.watch().marked.fetch_add(1, Relaxed);
        let Some([head, rest @ ..]) = self.watch().marks.get(index as usize) else {
            // So that the rest of the run is as fast as ever.
            self.watch().watchers.fetch_and(!TRACE, Relaxed);
            return;
        };
        let time_ns = match self.mode.is_sim() {
            true => self.header().clock.now_ps.load(Relaxed) / 1000,
            false => monotonic_ns(),
        };
        let [tag, a, b] = mark.pack();
        (rest.iter().zip([time_ns, a, b])).for_each(|(cell, word)| cell.store(word, Relaxed));
        head.store(u64::from(place.0) << 8 | tag, Release);
    }

    /// Each with its time. A process that was killed may have left a gap.
    fn marks(&self) -> impl Iterator<Item = (u64, Place, Mark)> {
        let count = (self.watch().marked.load(Relaxed) as usize).min(MAX_MARKS);
        (self.watch().marks[..count].iter()).filter_map(|[head, rest @ ..]| {
            let head = head.load(Acquire);
            let [time_ns, a, b] = rest.each_ref().map(|word| word.load(Relaxed));
            let mark = Mark::unpack([head & 0xff, a, b])?;
            Some((time_ns, Place((head >> 8) as u32), mark))
        })
    }
}
