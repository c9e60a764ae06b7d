//! The clock, and the work that is under way.
//!
//! An engine *launches* a [`Trip`] for each thing that it does, and may have any number under way.
//! It is run again when one has *landed*. It then checks its addresses anew, takes the effect at
//! once, and *retires* the trip. So nothing here refers to memory, which may be freed meanwhile.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use jumar_hal::Costs;

use super::entry_of;
use super::flows::Flows;
use crate::Fabric;
use crate::map::{EngineId, Map, NoRoom};

/// Something that takes time: a delay, and then bytes on a wire.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trip {
    pub(crate) delay_ps: u64,
    /// The devices that it leaves and reaches. A read, whose engine is not on the first, pays the
    /// latency twice.
    pub(crate) ends: Option<[u32; 2]>,
    pub(crate) bytes: u64,
    pub(crate) reduces: bool,
}

/// Names a trip that was launched. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub(crate) u64);

pub(crate) struct Timeline {
    fabric: Arc<dyn Fabric>,
    seed: u64,
    /// What an entry of a submission queue costs before it acts.
    pub(crate) task_ps: u64,
    pub(super) now_ps: u64,
    launched: u64,
    flights: HashMap<u64, Flight>,
    /// How many trips each engine has launched, and how many of them it has yet to retire.
    counts: Vec<(u64, usize)>,
    /// (time, ticket) of each flight that is in a delay.
    timers: BinaryHeap<Reverse<(u64, u64)>>,
    flows: Flows,
    /// Bytes that transfers may write before the host's memory is looked at again.
    room: u64,
}

struct Flight {
    engine: EngineId,
    /// The same in every run of a program, unlike its ticket and its engine's slot.
    name: u64,
    trip: Trip,
    stage: Stage,
    /// From the last byte to the landing.
    tail_ps: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// With the resources that it needs, and for how long if it is alone there.
    Starting([u64; 2], u64),
    Arriving,
    Landed,
}

fn picoseconds(ns: f64) -> u64 {
    (ns * 1000.0).round() as u64
}

/// SplitMix64's finaliser, over each word in turn.
fn mix(words: &[u64]) -> u64 {
    words.iter().fold(0, |state: u64, word| {
        let z = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    })
}

impl Trip {
    /// `bytes` from one device to another. A store to a register counts as none.
    pub(crate) fn between(from: u32, to: u32, bytes: u64, reduces: bool) -> Self {
        Self {
            delay_ps: 0,
            ends: Some([from, to]),
            bytes,
            reduces,
        }
    }
}

impl Timeline {
    pub(super) fn new(map: &Map, seed: u64, fabric: Arc<dyn Fabric>) -> Self {
        Self {
            fabric,
            seed,
            task_ps: picoseconds(Costs::of_chip(map.chip).task_ns),
            now_ps: 0,
            launched: 0,
            flights: HashMap::default(),
            counts: Vec::new(),
            timers: BinaryHeap::new(),
            flows: Flows::default(),
            room: 0,
        }
    }

    /// Starts `trip`. Its landing marks `engine` as ready, even if it takes no time.
    pub(crate) fn launch(&mut self, map: &Map, engine: EngineId, trip: Trip) -> Ticket {
        let (device, kind, id) = super::place(map, engine);
        let (launched, open) = entry_of(&mut self.counts, engine);
        let name = mix(&[device.into(), kind.into(), id.into(), *launched]);
        (*launched, *open) = (*launched + 1, *open + 1);

        let wire = (trip.ends).map(|[from, to]| self.fabric.wire(from, to, trip.reduces));
        let latency_ps = wire.map_or(0, |wire| picoseconds(wire.latency_ns));
        let alone_ps = wire.map_or(0, |wire| picoseconds(trip.bytes as f64 / wire.bytes_per_ns));
        let is_read = trip.ends.is_some_and(|[from, _]| from != device);
        let usual_ps = (self.task_ps.saturating_add(latency_ps)).saturating_add(alone_ps);
        let [lead_ps, tail_ps] = [0, 1].map(|which| self.random_delay(name, which, usual_ps));
        let lead_ps = (lead_ps.saturating_add(trip.delay_ps)).saturating_add(if is_read {
            latency_ps
        } else {
            0
        });
        let tail_ps = tail_ps.saturating_add(latency_ps);
        let (stage, timer_ps) = match wire {
            Some(wire) if alone_ps > 0 => (Stage::Starting(wire.resources, alone_ps), lead_ps),
            _ => (Stage::Arriving, lead_ps.saturating_add(tail_ps)),
        };
        self.launched += 1;
        let flight = Flight {
            engine,
            name,
            trip,
            stage,
            tail_ps,
        };
        self.flights.insert(self.launched, flight);
        self.set_timer(self.launched, timer_ps);
        Ticket(self.launched)
    }

    /// Mostly less than `usual_ps`, and now and then long enough for many others to overtake.
    fn random_delay(&self, name: u64, which: u64, usual_ps: u64) -> u64 {
        let dice = mix(&[self.seed, name, which]);
        let most_ps = match dice % 32 {
            _ if self.seed == 0 => 0,
            0 => usual_ps.saturating_mul(64),
            1..4 => usual_ps.saturating_mul(8),
            4..20 => usual_ps,
            _ => 0,
        };
        ((u128::from(dice) * u128::from(most_ps)) >> 64) as u64
    }

    fn set_timer(&mut self, ticket: u64, delay_ps: u64) {
        let due_ps = self.now_ps.saturating_add(delay_ps);
        self.timers.push(Reverse((due_ps, ticket)));
    }

    pub(crate) fn has_landed(&self, ticket: Ticket) -> bool {
        (self.flights.get(&ticket.0)).is_none_or(|flight| flight.stage == Stage::Landed)
    }

    /// Refuses a landed trip whose bytes the host has no memory for.
    pub(crate) fn check_room(&mut self, map: &Map, ticket: Ticket) -> Result<(), NoRoom> {
        let flight = self.flights.get(&ticket.0);
        let bytes = flight.map_or(0, |flight| flight.trip.bytes);
        if bytes > self.room {
            self.room = map.room_for(bytes)?;
        }
        self.room -= bytes;
        Ok(())
    }

    /// Ends a trip whose engine has just taken its effect, or refused to. Every effect of a
    /// simulation passes here, in the order in which they happen.
    pub(crate) fn retire(&mut self, map: &Map, ticket: Ticket) {
        let Some(flight) = self.flights.remove(&ticket.0) else {
            return;
        };
        self.flows.stop(ticket.0);
        entry_of(&mut self.counts, flight.engine).1 -= 1;
        let effect = mix(&[flight.name, flight.trip.bytes, self.now_ps]);
        map.header().clock.schedule.fetch_add(effect, Relaxed);
    }

    /// Drops what `engine` has under way, none of which takes effect.
    pub(crate) fn cancel(&mut self, engine: EngineId) {
        let (_, open) = std::mem::take(entry_of(&mut self.counts, engine));
        if open > 0 {
            let own = self.flights.extract_if(|_, flight| flight.engine == engine);
            own.for_each(|(ticket, _)| self.flows.stop(ticket));
        }
    }

    /// When something happens next, once all that happens now has.
    pub(super) fn next_ps(&mut self) -> Option<u64> {
        let is_cancelled = |timer: &Reverse<(u64, u64)>| !self.flights.contains_key(&timer.0.1);
        while self.timers.peek().is_some_and(is_cancelled) {
            self.timers.pop();
        }
        let timer = self.timers.peek().map(|timer| timer.0.0);
        let end = self.flows.next_end(self.now_ps);
        timer.into_iter().chain(end).min()
    }

    /// Moves the clock on, to no later than [`Self::next_ps`], and notes whose trips land then.
    pub(super) fn advance_to(&mut self, now_ps: u64, woken: &mut Vec<EngineId>) {
        self.now_ps = now_ps;
        while let Some(ticket) = self.flows.pop_ended(now_ps) {
            self.set_timer(ticket, self.flights[&ticket].tail_ps);
        }
        while let Some(&Reverse((_, ticket))) = self.timers.peek().filter(|t| t.0.0 <= now_ps) {
            self.timers.pop();
            let Some(flight) = self.flights.get_mut(&ticket) else {
                continue;
            };
            flight.stage = match flight.stage {
                Stage::Starting(resources, alone_ps) => {
                    (self.flows).start(ticket, resources, now_ps.saturating_add(alone_ps));
                    Stage::Arriving
                }
                _ => {
                    woken.push(flight.engine);
                    Stage::Landed
                }
            };
        }
    }
}
