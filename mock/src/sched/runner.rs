//! Which engines a thread takes.
//!
//! Data that another core wrote last is several times slower to reach.
//! So each thread has its own devices, and leaves the others' engines to them
//! for a moment. That is only a preference: no thread sleeps while any engine is ready.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Scheduler;
use crate::map::{Engine, EngineId};
use crate::model;

/// How long a thread leaves a ready engine to the thread whose device it is on.
const PATIENCE_NS: u64 = 4_000;

/// What running one engine came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ran {
    Nothing,
    /// On this device.
    Briefly(u32),
    Long,
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    /// A caller that waits for this device.
    Caller(u32),
    /// The same, in a process that has no other device.
    Loner(u32),
    /// The nth of the workers that help, from 1.
    Helper(u32),
}

pub(super) struct Runner {
    role: Role,
    /// Where the search for a ready engine starts.
    cursor: EngineId,
    /// Whether it takes the others' engines, where none of its own is ready.
    is_greedy: bool,
    /// Since when it has had nothing of its own, or 0.
    idle_since_ns: u64,
}

impl Runner {
    #[inline]
    pub(super) fn new(role: Role, cursor: EngineId) -> Self {
        Self {
            role,
            cursor,
            is_greedy: false,
            idle_since_ns: 0,
        }
    }

    /// One that takes any engine from the start.
    pub(super) fn greedy() -> Self {
        let mut runner = Self::new(Role::Helper(0), EngineId(0));
        runner.is_greedy = true;
        runner
    }

    /// Notes that it found nothing. Returns whether it has just run out of patience.
    pub(super) fn note_idle(&mut self, now_ns: u64) -> bool {
        if self.idle_since_ns == 0 {
            self.idle_since_ns = now_ns;
        }
        now_ns - self.idle_since_ns >= PATIENCE_NS && self.turn_greedy()
    }

    /// Returns whether that is news.
    pub(super) fn turn_greedy(&mut self) -> bool {
        !std::mem::replace(&mut self.is_greedy, true)
    }

    pub(super) fn regain_patience(&mut self) {
        (self.is_greedy, self.idle_since_ns) = (false, 0);
    }
}

impl Scheduler {
    /// Runs the next ready engine that `runner` takes.
    #[inline]
    pub(super) fn run_one(self: &Arc<Self>, runner: &mut Runner) -> Ran {
        let claimed = match self.devices_of(runner.role) {
            None => self.map.claim_ready(runner.cursor),
            Some(own) => self.claim_preferring(own, runner),
        };
        let Some(id) = claimed else {
            return Ran::Nothing;
        };
        let is_long = model::run(&self.map, id, &|| self.ask_for_help());
        let device = self.map.engine(id).device.load(Relaxed);
        self.map.end_run(id);
        (runner.cursor.0, runner.idle_since_ns) = (id.0 + 1, 0);
        if is_long {
            Ran::Long
        } else {
            Ran::Briefly(device)
        }
    }

    /// `None` where a thread has all devices to itself.
    #[inline]
    fn devices_of(&self, role: Role) -> Option<Range<u32>> {
        let place = match role {
            Role::Loner(device) => return Some(device..device + 1),
            Role::Caller(_) => 0,
            Role::Helper(place) => place,
        };
        let threads = 1 + self.map.header().scheduling.helping.load(Relaxed);
        let devices = self.map.seats.len() as u32;
        (threads > 1).then(|| place * devices / threads..(place + 1) * devices / threads)
    }

    fn claim_preferring(&self, own: Range<u32>, runner: &Runner) -> Option<EngineId> {
        let is_own = |engine: &Engine| {
            let device = engine.device.load(Relaxed);
            own.contains(&device) || matches!(runner.role, Role::Caller(it) if it == device)
        };
        let (map, cursor) = (&self.map, runner.cursor);
        (map.claim_ready_if(cursor, is_own))
            .or_else(|| runner.is_greedy.then(|| map.claim_ready(cursor))?)
    }

    /// Where each rank is a process, those that are awake help each other.
    fn ask_for_help(self: &Arc<Self>) {
        if !self.stalls.has_one_device() || self.map.has_sleepers() {
            self.summon_if_needed();
        }
    }
}
