//! The chip in modelled time, which is whole picoseconds.
//!
//! The engines decode, check and execute as they do without it, but put off each effect until the
//! [`Timeline`] says that it is due. What is under way lies in the memory of the machine's owner.

mod flows;
mod timeline;
mod window;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

pub(super) use self::timeline::{Ticket, Timeline, Trip};
pub(super) use self::window::{Rule, Window};
use super::burst::Mover;
use super::ub::Turn;
use super::{ccu, roce, stars, ub};
use crate::Fabric;
use crate::map::{EngineId, EngineKind, Map};

/// Engines that keep waking each other in one instant must not keep a thread from its timeout.
const ROUNDS_PER_STEP: usize = 64;

pub(crate) struct Simulation {
    timeline: Timeline,
    /// By slot, what each engine has under way, and for which of its lives.
    engines: Vec<(u32, UnderWay)>,
    /// By device, the doorbell entries that wait for a jetty.
    bells: Vec<Vec<ub::Bell>>,
    woken: Vec<EngineId>,
}

#[derive(Default)]
struct UnderWay {
    /// The entry at a queue's head.
    entry: Option<Ticket>,
    mission: ccu::Operations,
    jetty: ub::Requests,
    pair: roce::Requests,
}

/// What a step did that software may want to act on before more time passes.
#[derive(Default)]
pub(crate) struct News {
    /// A queue has run out of entries.
    pub(crate) has_drained: bool,
    /// The devices whose queues wrote completions.
    pub(crate) reported: Vec<u32>,
}

/// The device, the kind and the id of an engine, by which ties are broken.
fn place(map: &Map, id: EngineId) -> (u32, u32, u32) {
    let engine = map.engine(id);
    let [device, kind, id] = [&engine.device, &engine.kind, &engine.id].map(|n| n.load(Relaxed));
    (device, kind, id)
}

/// Slots are taken from the lowest up, so a table by slot is dense.
fn entry_of<T: Default>(table: &mut Vec<T>, id: EngineId) -> &mut T {
    table.resize_with(table.len().max(id.0 as usize + 1), T::default);
    &mut table[id.0 as usize]
}

impl Simulation {
    pub(crate) fn new(map: &Map, seed: u64, fabric: Arc<dyn Fabric>) -> Self {
        Self {
            timeline: Timeline::new(map, seed, fabric),
            engines: Vec::new(),
            bells: map.seats.iter().map(|_| Vec::new()).collect(),
            woken: Vec::new(),
        }
    }

    /// Runs what is ready now, or else what happens next. Gives `None` if nothing can.
    pub(crate) fn step(&mut self, map: &Map) -> Option<News> {
        let clock = &map.header().clock;
        // Before the ready set empties, so that the machine never looks still in between.
        clock.is_busy.store(1, SeqCst);
        map.take_ready(&mut self.woken);
        if self.woken.is_empty() {
            let wanted = Some(clock.wanted_ps.load(SeqCst)).filter(|&ps| ps > self.timeline.now_ps);
            let Some(next_ps) = self.timeline.next_ps().into_iter().chain(wanted).min() else {
                clock.is_busy.store(0, SeqCst);
                return None;
            };
            self.timeline.advance_to(next_ps, &mut self.woken);
            clock.now_ps.store(next_ps, SeqCst);
        }
        let (mut news, mut woken) = (News::default(), std::mem::take(&mut self.woken));
        for _ in 0..ROUNDS_PER_STEP {
            if woken.is_empty() {
                break;
            }
            woken.sort_by_cached_key(|&id| place(map, id));
            woken.dedup();
            woken.drain(..).for_each(|id| self.run(map, id, &mut news));
            map.take_ready(&mut woken);
        }
        self.woken = woken;
        Some(news)
    }

    fn run(&mut self, map: &Map, id: EngineId, news: &mut News) {
        let engine = map.engine(id);
        if !engine.try_claim(map.own) {
            return map.mark_ready(id);
        }
        let kind = engine.kind();
        let device = engine.device.load(Relaxed);
        let (timeline, bells) = (&mut self.timeline, &mut self.bells[device as usize]);
        let life = engine.life.load(Acquire);
        let (known, under_way) = entry_of(&mut self.engines, id);
        if *known != life || kind.is_none() {
            timeline.cancel(id);
            bells.retain(|bell| bell.queue != id);
            (*known, *under_way) = (life, UnderWay::default());
        }
        let mut turn = Turn::new(map, Mover::new(map, &|| {}));
        match kind {
            Some(EngineKind::Queue) => {
                let (head, completed) = (engine.head.load(Acquire), engine.completed.load(Relaxed));
                let UnderWay { entry, mission, .. } = under_way;
                stars::run_timed(map, id, &mut turn, timeline, entry, mission, bells);
                let reached = engine.head.load(Acquire);
                news.has_drained |= reached != head && reached == engine.tail.load(Acquire);
                (news.reported)
                    .extend((engine.completed.load(Relaxed) != completed).then_some(device));
            }
            Some(EngineKind::Jetty) => turn.run_timed(id, timeline, &mut under_way.jetty, bells),
            Some(EngineKind::QueuePair) => {
                roce::run_timed(map, id, &mut turn.mover, timeline, &mut under_way.pair)
            }
            None => {}
        }
        map.end_run(id);
    }
}
