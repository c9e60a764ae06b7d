//! The threads that run engines when callers do not, or not fast enough.
//!
//! Waking a thread costs more than a small collective. So a doorbell wakes the first worker only
//! if it has gone idle. While doorbells keep coming, it just looks once a tick, and leaves alone
//! what callers are running.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use jumar_hal::{ErrorKind, Result};

use super::idleness::Idleness;
use super::runner::{Ran, Role, Runner};
use super::{Scheduler, watchdog};
use crate::host::monotonic_ns;
use crate::map::{EngineId, ProcessId};

const TICK: Duration = Duration::from_micros(500);
/// Quiet ticks, before the first worker asks to be woken by a doorbell.
const TICKS: u32 = 40;
/// After long work, more is likely to follow within this time.
const LINGER_NS: u64 = 200_000;
const MAX_WORKERS: usize = 32;

pub(super) struct Workers {
    limit: usize,
    started: AtomicUsize,
    stopping: AtomicBool,
}

impl Workers {
    pub(super) fn new(spare_cores: usize) -> Self {
        Self {
            limit: spare_cores.clamp(1, MAX_WORKERS),
            started: AtomicUsize::new(1),
            stopping: AtomicBool::new(false),
        }
    }
}

impl Scheduler {
    pub(super) fn start_first_worker(self: &Arc<Self>) -> Result<()> {
        self.spawn(true).map_err(|error| {
            ErrorKind::Runtime.because(format_args!("cannot start a thread: {error}"))
        })
    }

    pub(super) fn is_owner(&self) -> bool {
        self.map.own == ProcessId::OWNER
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.workers.stopping.load(SeqCst)
    }

    /// Ends the workers.
    pub(crate) fn stop(&self) {
        self.workers.stopping.store(true, SeqCst);
        self.map.header().scheduling.doorbell.force(u32::MAX);
    }

    /// Gets a worker to look at the ready set now, if that has work for it.
    pub(super) fn summon_if_needed(self: &Arc<Self>) {
        if self.map.summon() {
            return;
        }
        let workers = &self.workers;
        let one_more =
            |started| (started < workers.limit && self.is_owner()).then_some(started + 1);
        if workers
            .started
            .fetch_update(Relaxed, Relaxed, one_more)
            .is_ok()
        {
            // Without it the work is only slower.
            let _ = self.spawn(false);
        }
    }

    fn spawn(self: &Arc<Self>, is_first: bool) -> std::io::Result<()> {
        let scheduler = Arc::clone(self);
        let thread = thread::Builder::new().name("jumar-worker".into());
        thread.spawn(move || scheduler.work(is_first)).map(drop)
    }

    fn work(self: &Arc<Self>, is_first: bool) {
        if let Some(sim) = &self.sim {
            return self.work_in_time(sim);
        }
        let (workers, mut watchdog) = (&self.workers, watchdog::Watchdog::default());
        while !self.is_owner() && !workers.stopping.load(SeqCst) {
            watchdog.look(self);
            thread::sleep(watchdog::PERIOD);
        }
        let (mut ticks, mut suspect) = (0, None);
        let mut is_needed = true;
        while !workers.stopping.load(SeqCst) {
            let mut look = || {
                if is_first {
                    watchdog.look(self);
                }
            };
            look();
            if self.map.answer_summons() || (is_needed && self.run_until_long(&mut look)) {
                self.help(look);
            }
            let stops = || self.is_stopping();
            if !is_first {
                self.map.rest(watchdog::PERIOD, stops);
            } else if ticks > 0 {
                self.map.doze(TICK, stops);
                is_needed = self.is_neglected(&mut suspect);
                ticks = if suspect.is_some() { TICKS } else { ticks - 1 };
            } else {
                let was_rung = self.map.rest_until_rung(watchdog::PERIOD, stops);
                (ticks, is_needed) = (if was_rung { TICKS } else { 0 }, true);
            }
        }
    }

    /// Whether the engine that was ready a tick ago has not run since. Then it picks the next.
    fn is_neglected(&self, suspect: &mut Option<(EngineId, u64)>) -> bool {
        let claims = |id| self.map.engine(id).claim.load(Relaxed);
        let is_neglected = suspect.is_some_and(|(id, before)| claims(id) == before);
        let next = EngineId(suspect.map_or(0, |(id, _)| id.0 + 1));
        *suspect = self.map.unclaimed_work(next).map(|id| (id, claims(id)));
        is_neglected
    }

    /// Runs engines until none is ready, or one has done long work. Returns whether one has.
    fn run_until_long(self: &Arc<Self>, now_and_then: &mut impl FnMut()) -> bool {
        let mut runner = Runner::greedy();
        while !self.workers.stopping.load(Relaxed) {
            match self.run_one(&mut runner) {
                Ran::Briefly(_) => now_and_then(),
                ran => return ran == Ran::Long,
            }
        }
        false
    }

    /// Takes a share of the devices, until there has been no long work for a while.
    fn help(self: &Arc<Self>, mut now_and_then: impl FnMut()) {
        let shared = &self.map.header().scheduling;
        let place = shared.helping.fetch_add(1, Relaxed) + 1;
        let mut runner = Runner::new(Role::Helper(place), EngineId(0));
        let (mut long_work_ns, mut idleness) = (monotonic_ns(), Idleness::default());
        let mut lingers = true;
        while lingers && !self.workers.stopping.load(Relaxed) {
            match self.run_one(&mut runner) {
                Ran::Long => {
                    now_and_then();
                    (long_work_ns, idleness) = (monotonic_ns(), Idleness::default());
                    continue;
                }
                // The caller may still be enqueuing, and will come for its share.
                Ran::Briefly(_) => runner.regain_patience(),
                Ran::Nothing if self.map.has_unclaimed_work() => {
                    if !runner.note_idle(monotonic_ns()) && self.map.has_sleepers() {
                        runner.turn_greedy();
                    }
                    spin_loop();
                }
                Ran::Nothing => {
                    runner.regain_patience();
                    shared.looking.fetch_add(1, SeqCst);
                    while lingers && !self.map.has_unclaimed_work() {
                        let now_ns = monotonic_ns();
                        lingers = now_ns - long_work_ns < LINGER_NS
                            && self.linger(&mut idleness, now_ns, LINGER_NS);
                    }
                    shared.looking.fetch_sub(1, SeqCst);
                }
            }
            lingers &= monotonic_ns() - long_work_ns < LINGER_NS;
        }
        shared.helping.fetch_sub(1, Relaxed);
        // Whoever saw it looking has summoned nobody.
        while self.map.has_sleepers() && self.run_until_long(&mut now_and_then) {}
    }
}
