//! What the host does, and how that reaches the detector from other processes.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::{ErrorKind, Result, Span};

use super::{Deed, Detector, Flag, Place};
use crate::firmware::lock;
use crate::map::{Engine, INBOX_SLOTS, Map, RACES, Region, Register, Text, WindowKind, granule_of};

/// How long either side of the inbox waits for the other, before the search for races ends.
const PATIENCE: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_micros(50);

/// Memory, as an offset, a length and the address that the host knows it by.
#[derive(Clone, Copy)]
pub(super) struct Area(pub(super) [u64; 3]);

/// What the host does to one device.
#[derive(Clone, Copy)]
pub(super) enum HostDeed {
    Allocated(Area),
    Pinned(Area),
    Freed(Area),
    Wrote(Area),
    Read(Area),
    /// In place of the address, the peer that has lost its access.
    Withdrew(Area),
    /// With the index of the first entry.
    Submitted(Place, u16),
    Rang(Place),
    Saw(Place),
    /// With whether that is for good.
    Stopped(Place, bool),
    Set(Flag),
    Cleared(Flag),
    Loaded(Flag),
}

impl Area {
    pub(super) fn range(self) -> Range<u64> {
        self.0[0]..self.0[0] + self.0[1]
    }
}

impl HostDeed {
    fn pack(self, device: u32) -> [u64; 4] {
        let engine = |place: Place, more: u64| [place.0.into(), more, 0];
        let bits = |flag: Flag| [flag.offset, flag.bits.into(), flag.were_set.into()];
        let (tag, [a, b, c]) = match self {
            Self::Allocated(area) => (0, area.0),
            Self::Pinned(area) => (1, area.0),
            Self::Freed(area) => (2, area.0),
            Self::Wrote(area) => (3, area.0),
            Self::Read(area) => (4, area.0),
            Self::Withdrew(area) => (5, area.0),
            Self::Submitted(place, index) => (6, engine(place, index.into())),
            Self::Rang(place) => (7, engine(place, 0)),
            Self::Saw(place) => (8, engine(place, 0)),
            Self::Stopped(place, is_gone) => (9, engine(place, is_gone.into())),
            Self::Set(flag) => (10, bits(flag)),
            Self::Cleared(flag) => (11, bits(flag)),
            Self::Loaded(flag) => (12, bits(flag)),
        };
        [u64::from(device) << 8 | tag, a, b, c]
    }

    fn unpack([head, a, b, c]: [u64; 4]) -> (u32, Self) {
        let (area, place) = (Area([a, b, c]), Place(a as u32));
        let flag = Flag {
            offset: a,
            bits: b as u32,
            were_set: c as u32,
            is_inner: false,
        };
        let deed = match head as u8 {
            0 => Self::Allocated(area),
            1 => Self::Pinned(area),
            2 => Self::Freed(area),
            3 => Self::Wrote(area),
            4 => Self::Read(area),
            5 => Self::Withdrew(area),
            6 => Self::Submitted(place, b as u16),
            7 => Self::Rang(place),
            8 => Self::Saw(place),
            9 => Self::Stopped(place, b != 0),
            10 => Self::Set(flag),
            11 => Self::Cleared(flag),
            _ => Self::Loaded(flag),
        };
        ((head >> 8) as u32, deed)
    }
}

impl Map {
    pub(crate) fn host_allocated(&self, device: u32, kind: WindowKind, span: Span, backing: u64) {
        let area = Area([backing, span.len, span.addr.0]);
        match kind {
            WindowKind::Memory => self.host_did(device, || HostDeed::Allocated(area)),
            WindowKind::Pinned => self.host_did(device, || HostDeed::Pinned(area)),
            _ => {}
        }
    }

    pub(crate) fn host_freed(&self, device: u32, span: Span, backing: u64) {
        let area = Area([backing, span.len, span.addr.0]);
        self.host_did(device, || HostDeed::Freed(area));
    }

    /// Fails if the copy is a race, and the detector is in this process to say so at once.
    #[inline]
    pub(crate) fn host_copied(&self, device: u32, span: Span, writes: bool) -> Result<()> {
        if !self.has_watcher(RACES) {
            return Ok(());
        }
        let Ok((_, kind, backing)) = self.locate(device, span.addr.0, span.len) else {
            return Ok(());
        };
        let area = Area([backing, span.len, span.addr.0]);
        let deed = match (kind, writes) {
            (WindowKind::Ring, true) => return Ok(()),
            (WindowKind::Ring, false) => {
                let engines = self.device(device).all_engines().map(|id| self.engine(id));
                let owns = |engine: &&Engine| {
                    granule_of(engine.addresses[0].load(Relaxed)) == granule_of(span.addr.0)
                };
                engines.filter(owns).for_each(|owner| self.host_saw(owner));
                return Ok(());
            }
            (_, true) => HostDeed::Wrote(area),
            (_, false) => HostDeed::Read(area),
        };
        let races = || self.watch().races.load(Relaxed);
        let is_race = self.detect(|detector| {
            let before = races();
            detector.host_did(self, device, deed);
            races() != before
        });
        match is_race {
            Some(true) => return self.take_race(device),
            Some(false) => {}
            None => self.host_did(device, || deed),
        }
        Ok(())
    }

    /// No engine of the region's peer is using it any more.
    pub(crate) fn host_withdrew(&self, region: &Region) {
        let [owner, peer] = [&region.owner, &region.peer].map(|n| n.load(Relaxed));
        let [addr, len] = [&region.addr, &region.len].map(|n| n.load(Relaxed));
        if let Ok((.., backing)) = self.locate(owner, addr, len) {
            let area = Area([backing, len, peer.into()]);
            self.host_did(owner, || HostDeed::Withdrew(area));
        }
    }

    /// Comes before the tail moves.
    #[inline(always)]
    pub(crate) fn host_submits(&self, queue: &Engine) {
        if self.is_watched() {
            self.host_did_to(queue, |place| {
                HostDeed::Submitted(place, queue.tail.load(Relaxed) as u16)
            });
        }
    }

    /// The host has learnt how far an engine has come.
    #[inline(always)]
    pub(crate) fn host_saw(&self, engine: &Engine) {
        if self.is_watched() {
            self.host_did_to(engine, HostDeed::Saw);
        }
    }

    pub(crate) fn host_stopped(&self, place: Place, is_gone: bool) {
        self.host_did(place.device(), || HostDeed::Stopped(place, is_gone));
    }

    /// Comes before the store.
    pub(crate) fn host_stores(&self, register: Register, value: u32) {
        let device = match register {
            Register::Notify(notify) | Register::Count(notify, _) => notify.device,
            Register::JettyDoorbell(jetty) => {
                return self.host_did_to(self.engine(jetty), HostDeed::Rang);
            }
        };
        match self.storing(register, value) {
            Some(Deed::Set(flag)) => self.host_did(device, || HostDeed::Set(flag)),
            Some(Deed::Cleared(flag)) => self.host_did(device, || HostDeed::Cleared(flag)),
            _ => {}
        }
    }

    pub(crate) fn host_loaded(&self, register: Register) {
        if let Register::Notify(notify) | Register::Count(notify, _) = register
            && let Some(cell) = self.notify(notify)
        {
            let flag = self.flag(cell, (!notify.counting).into());
            self.host_did(notify.device, || HostDeed::Loaded(flag));
        }
    }

    /// Gives, once, a race in which `device` had a part.
    pub(crate) fn take_race(&self, device: u32) -> Result<()> {
        match self.device(device).race.swap(0, Acquire).checked_sub(1) {
            Some(index) => Err(ErrorKind::Race.because(self.race_text(index as usize))),
            None => Ok(()),
        }
    }

    pub(crate) fn finds_races(&self) -> bool {
        self.has_watcher(RACES)
    }

    pub(crate) fn race_text(&self, index: usize) -> String {
        let texts = self.watch().race_texts.get(index).into_iter().flatten();
        texts.map(Text::get).collect()
    }

    #[cold]
    #[inline(never)]
    fn host_did_to(&self, engine: &Engine, deed: impl FnOnce(Place) -> HostDeed) {
        let place = Place::of(engine);
        self.host_did(place.device(), || deed(place));
    }

    fn host_did(&self, device: u32, deed: impl FnOnce() -> HostDeed) {
        if self.detector.is_some() {
            self.detect(|detector| detector.host_did(self, device, deed()));
        } else if self.has_watcher(RACES) {
            self.send(deed().pack(device));
        }
    }

    /// Has the detector act, if it is on and in this process, once it has heard the others.
    pub(super) fn detect<T>(&self, action: impl FnOnce(&mut Detector) -> T) -> Option<T> {
        let detector = self.detector.as_ref().filter(|_| self.has_watcher(RACES))?;
        let (mut detector, watch) = (lock(detector), self.watch());
        for number in watch.taken.load(Relaxed)..watch.sent.load(SeqCst) {
            let [written, words @ ..] = &watch.inbox[number as usize % INBOX_SLOTS];
            self.await_other_side(|| written.load(Acquire) == number + 1)?;
            let (device, deed) = HostDeed::unpack(words.each_ref().map(|word| word.load(Relaxed)));
            watch.taken.store(number + 1, Release);
            detector.host_did(self, device, deed);
        }
        Some(action(&mut detector))
    }

    /// Lets the detector hear what other processes have done.
    pub(crate) fn empty_inbox(&self) {
        self.detect(|_| ());
    }

    fn send(&self, message: [u64; 4]) {
        let watch = self.watch();
        let number = watch.sent.fetch_add(1, SeqCst);
        let has_room = || {
            let is_full = number >= watch.taken.load(Acquire) + INBOX_SLOTS as u64;
            if is_full {
                self.header().scheduling.doorbell.force(1);
            }
            !is_full
        };
        if self.await_other_side(has_room).is_some() {
            let [written, words @ ..] = &watch.inbox[number as usize % INBOX_SLOTS];
            (words.iter().zip(message)).for_each(|(cell, word)| cell.store(word, Relaxed));
            written.store(number + 1, Release);
        }
    }

    /// A lost message would make order look like a race, so the search ends with it.
    fn await_other_side(&self, is_ready: impl Fn() -> bool) -> Option<()> {
        let mut since = None;
        while !is_ready() {
            if since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                tracing::warn!("no more races are looked for: a process stopped in mid-report");
                self.watch().watchers.fetch_and(!RACES, Relaxed);
                return None;
            }
            thread::sleep(NAP);
        }
        Some(())
    }
}
