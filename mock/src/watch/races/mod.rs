//! The race detector of a simulation, which lies in the memory of the machine's owner.
//!
//! It keeps what the hardware promises to have happened before each deed, and not what happened
//! before it in this run. All threads and processes together are one host, since they can wait for
//! each other in ways that no device sees.

mod clock;
mod report;
mod shadow;
mod signals;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::HashMap;

pub(crate) use self::clock::Clock;
use self::clock::{Chains, Stamp};
use self::report::Whereabouts;
pub use self::report::{Actor, Race, RaceKind, Unit};
use self::shadow::{Access, Conflict, Shadow};
use self::signals::Signals;
use super::host::{Area, HostDeed};
use super::{Deed, Entry, Flag, Place};
use crate::firmware::lock;
use crate::map::{ANYONE, Engine, MAX_RACES, Map};

/// Something whose deeds come one after another, and what it knows to have happened.
#[derive(Clone, Default)]
pub(crate) struct Strand {
    actor: Actor,
    pub(crate) clock: Clock,
}

#[derive(Default)]
pub(crate) struct Detector {
    host: Clock,
    engines: HashMap<Place, Record>,
    /// Who acts, and on which engine.
    current: Strand,
    running: Option<Place>,
    chains: Chains,
    shadow: Shadow,
    signals: Signals,
    races: Vec<Race>,
}

#[derive(Default)]
struct Record {
    /// A queue's last entry. For a send queue, its last doorbell and what all of them knew.
    strand: Strand,
    /// What its requests, or the operations of its missions, have finished.
    finished: Clock,
    /// What the host knew at each doorbell, by the index of its first entry.
    submitted: VecDeque<(u16, Clock)>,
}

impl Detector {
    pub(super) fn enter(&mut self, queue: Place, entry: Entry) {
        let record = self.engines.entry(queue).or_default();
        let is_reached = |(index, _): &mut (u16, Clock)| *index == entry.index;
        while let Some((_, host)) = record.submitted.pop_front_if(is_reached) {
            record.strand.clock.join(&host);
        }
        let last = record.strand.actor.task.map_or(0, |(_, task)| task);
        record.strand.actor = Actor {
            device: queue.device(),
            task: Some((queue.id(), entry.task_after(last))),
            kind: entry.names().0,
            unit: Unit::Stream,
        };
        (self.current, self.running) = (mem::take(&mut record.strand), Some(queue));
    }

    pub(super) fn leave(&mut self) {
        if let Some(queue) = self.running.take() {
            self.engines.entry(queue).or_default().strand = mem::take(&mut self.current);
        }
    }

    pub(super) fn engine_did(&mut self, map: &Map, deed: Deed<'_>) {
        match deed {
            Deed::Moved(from, to, reduces) if to.len() > 0 => {
                let [from, to] = [from, to].map(|bytes| map.range_of(bytes));
                self.access(map, &from, false, None);
                self.access(map, &to, true, None);
                self.shadow.carry(&from, &to, reduces, self.current.actor);
            }
            Deed::Read(bytes) if bytes.len() > 0 => {
                self.access(map, &map.range_of(bytes), false, None)
            }
            Deed::Wrote(bytes) if bytes.len() > 0 => {
                self.access(map, &map.range_of(bytes), true, None);
                self.shadow.fill(&map.range_of(bytes));
            }
            Deed::Set(flag) => self.set(map, flag),
            Deed::Cleared(flag) => self.clear(flag),
            Deed::Passed(flag, clears) => {
                self.signals.learn(flag, &mut self.current.clock);
                match clears {
                    true => self.clear(flag),
                    false => self.signals.take(flag, None),
                }
            }
            Deed::Rang(sender) => self.ring(Place::of(sender)),
            Deed::Heard(engine) => {
                let record = self.engines.entry(Place::of(engine)).or_default();
                self.current.clock.join(&record.finished);
            }
            _ => {}
        }
    }

    pub(super) fn host_did(&mut self, map: &Map, device: u32, deed: HostDeed) {
        let host = Strand {
            actor: Actor {
                device,
                kind: "request",
                ..Actor::default()
            },
            clock: mem::take(&mut self.host),
        };
        let engine = mem::replace(&mut self.current, host);
        match deed {
            HostDeed::Allocated(area) => self.shadow.allocate(&area.range(), false),
            HostDeed::Pinned(area) => self.shadow.allocate(&area.range(), true),
            HostDeed::Freed(area) => self.free(map, area),
            HostDeed::Wrote(area) | HostDeed::Read(area) | HostDeed::Withdrew(area)
                if area.range().is_empty() => {}
            HostDeed::Wrote(area) => {
                self.access(map, &area.range(), true, Some(area));
                self.shadow.fill(&area.range());
            }
            HostDeed::Read(area) => {
                self.access(map, &area.range(), false, Some(area));
                self.check_written(map, area);
            }
            HostDeed::Withdrew(area @ Area([.., peer])) => {
                let is_out = |other| other != device && [other, ANYONE].contains(&(peer as u32));
                self.shadow.forget_devices(&area.range(), is_out);
            }
            HostDeed::Submitted(queue, index) => {
                let record = self.engines.entry(queue).or_default();
                (record.submitted).push_back((index, self.current.clock.clone()));
            }
            HostDeed::Rang(sender) => self.ring(sender),
            HostDeed::Saw(place) => self.see(place, &engine),
            HostDeed::Stopped(place, is_gone) => {
                self.see(place, &engine);
                // It may go on from any entry.
                let record = self.engines.entry(place).or_default();
                record.submitted.clear();
                record.strand.clock.join(&self.current.clock);
                if is_gone {
                    self.engines.remove(&place);
                }
            }
            HostDeed::Set(flag) => self.set(map, flag),
            HostDeed::Cleared(flag) => self.clear(flag),
            HostDeed::Loaded(flag) => self.signals.learn(flag, &mut self.current.clock),
        }
        self.host = mem::replace(&mut self.current, engine).clock;
    }

    /// Learns all that an engine has done, even if that is `running` at this moment.
    fn see(&mut self, place: Place, running: &Strand) {
        let (record, clock) = (
            self.engines.entry(place).or_default(),
            &mut self.current.clock,
        );
        clock.join(&record.strand.clock);
        clock.join(&record.finished);
        if self.running == Some(place) {
            clock.join(&running.clock);
        }
    }

    fn ring(&mut self, sender: Place) {
        let rung = &mut self.engines.entry(sender).or_default().strand;
        rung.clock.join(&self.current.clock);
        rung.actor = Actor {
            device: sender.device(),
            unit: sender.unit(),
            ..self.current.actor
        };
    }

    fn stamp(&mut self) -> Stamp {
        let Strand { actor, clock } = &mut self.current;
        self.chains.extend(actor.device, clock)
    }

    fn set(&mut self, map: &Map, flag: Flag) {
        if let Some((earlier, bit)) = self.signals.set(flag, &self.current) {
            let place = Whereabouts::of_flag(map, flag.offset, bit);
            let words = format!(
                "a record of {} can be lost: {earlier} records it, and {} can record it again \
                 before a wait has taken that",
                place.words, self.current.actor
            );
            self.report(map, RaceKind::SecondRecord, Some(earlier), place, words);
        }
    }

    fn clear(&mut self, flag: Flag) {
        let stamp = self.stamp();
        self.signals.take(flag, Some(stamp));
    }

    /// Names part of what the host has touched, which may be freed by now, or any other memory.
    fn locate(&self, map: &Map, range: &Range<u64>, area: Option<Area>) -> Whereabouts {
        match area {
            Some(Area([offset, _, addr])) => {
                let (device, len) = (self.current.actor.device, range.end - range.start);
                Whereabouts::at(device, addr + (range.start - offset), len)
            }
            None if self.races.len() == MAX_RACES => Whereabouts::at(0, 0, 0),
            None => Whereabouts::of_memory(map, range),
        }
    }

    fn access(&mut self, map: &Map, range: &Range<u64>, writes: bool, area: Option<Area>) {
        let (stamp, actor) = (self.stamp(), self.current.actor);
        let conflict = (self.shadow).conflict(range, &self.current.clock, writes, |_| true);
        if let Some(conflict) = conflict {
            let place = self.locate(map, &conflict.range, area);
            let words = format!(
                "race on {}: {conflict} and {actor} {} them, and nothing orders the two",
                place.words,
                verb(writes)
            );
            self.report(map, RaceKind::Unordered, Some(conflict.actor), place, words);
        }
        match writes {
            true => self.shadow.write(range, Access { stamp, actor }),
            false => (self.shadow).read(range, Access { stamp, actor }, &self.current.clock),
        }
    }

    /// Moving blank bytes is harmless, as with the unused tail of a chunk, until the host takes them.
    fn check_written(&mut self, map: &Map, area: Area) {
        if let Some((range, reader)) = self.shadow.blank(&area.range()) {
            let place = self.locate(map, &range, Some(area));
            let source = reader.map_or("were never written".into(), |reader| {
                format!("come from memory that was never written, which {reader} read")
            });
            let words = format!("the host reads {}, which {source}", place.words);
            self.report(map, RaceKind::NeverWritten, reader, place, words);
        }
    }

    /// Peers have lost their access by now, and a task that comes later is refused by its engine.
    fn free(&mut self, map: &Map, area: Area) {
        let Strand { actor, clock } = &self.current;
        let is_own = |user: &Actor| user.device == actor.device;
        if let Some(conflict) = self.shadow.conflict(&area.range(), clock, true, is_own) {
            let place = self.locate(map, &conflict.range, Some(area));
            let words = format!(
                "use after free of {}: {conflict} them, and the host frees them without having \
                 waited for that",
                place.words
            );
            let earlier = Some(conflict.actor);
            self.report(map, RaceKind::UseAfterFree, earlier, place, words);
        }
        self.shadow.forget(&area.range());
    }

    fn report(
        &mut self,
        map: &Map,
        kind: RaceKind,
        earlier: Option<Actor>,
        Whereabouts { bytes, .. }: Whereabouts,
        message: String,
    ) {
        let (later, watch) = (self.current.actor, map.watch());
        // Those beyond the limit have most likely followed from the first.
        let index = self.races.len() % MAX_RACES;
        if self.races.len() < MAX_RACES {
            tracing::error!("{message}");
            let mut rest = message.as_str();
            for text in &watch.race_texts[index] {
                text.set(rest);
                rest = &rest[text.get().len()..];
            }
            self.races.push(Race {
                kind,
                earlier,
                later,
                bytes,
                message,
            });
        }
        watch.races.fetch_add(1, Release);
        for actor in earlier.into_iter().chain([later]) {
            let untold = &map.device(actor.device).race;
            let _ = untold.compare_exchange(0, index as u32 + 1, Release, Relaxed);
        }
        // A host's access fails at once, and so with its own race.
        if later.unit == Unit::Host {
            map.device(later.device)
                .race
                .store(index as u32 + 1, Release);
        }
    }
}

fn verb(writes: bool) -> &'static str {
    if writes { "writes" } else { "reads" }
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.actor, verb(self.wrote))
    }
}

/// Strands for what an engine has under way side by side. They are empty while races are off.
impl Map {
    pub(crate) fn races(&self) -> Vec<Race> {
        self.empty_inbox();
        let kept = |detector| lock::<Detector>(detector).races.clone();
        self.detector.as_deref().map(kept).unwrap_or_default()
    }

    /// A request that a send queue has just fetched.
    pub(crate) fn request_strand(&self, sender: &Engine) -> Strand {
        let place = Place::of(sender);
        let rung = |detector: &mut Detector| Some(detector.engines.get(&place)?.strand.clone());
        self.detect(rung).flatten().unwrap_or_default()
    }

    /// Something that the current strand starts on `unit`.
    pub(crate) fn fork_strand(&self, unit: Unit) -> Strand {
        let mut strand = (self.detect(|detector| detector.current.clone())).unwrap_or_default();
        strand.actor.unit = unit;
        strand
    }

    /// Has the current strand wait for the end of `other`.
    pub(crate) fn join_strand(&self, other: &Strand) {
        self.detect(|detector| detector.current.clock.join(&other.clock));
    }

    /// What `work` notes is the doing of `strand`, on `engine`.
    pub(crate) fn as_strand<T>(
        &self,
        engine: &Engine,
        strand: &mut Strand,
        work: impl FnOnce() -> T,
    ) -> T {
        let place = Place::of(engine);
        let outer = self.detect(|detector| {
            mem::swap(&mut detector.current, strand);
            detector.running.replace(place)
        });
        let result = work();
        self.detect(|detector| {
            mem::swap(&mut detector.current, strand);
            detector.running = outer.flatten();
            let record = detector.engines.entry(place).or_default();
            record.finished.join(&strand.clock);
        });
        result
    }
}
