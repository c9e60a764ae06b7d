//! The threads that run engines when callers do not, or not fast enough.
//!
//! Waking a thread costs more than a small collective. So a doorbell wakes the first worker only
//! if it has gone idle. While doorbells keep coming, it just looks once a tick.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use jumar_hal::{ErrorKind, Result};

use super::waiting::Idleness;
use super::{Ran, Scheduler, watchdog};
use crate::host::monotonic_ns;
use crate::map::{EngineId, ProcessId};

const TICK: Duration = Duration::from_millis(1);
/// Ticks after a doorbell, before the first worker asks to be woken by the next.
const TICKS: u32 = 20;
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
        let mut ticks = 0;
        while !workers.stopping.load(SeqCst) {
            self.run_while_useful(self.map.answer_summons(), || {
                if is_first {
                    watchdog.look(self);
                }
            });

            let stops = || self.is_stopping();
            if !is_first {
                self.map.rest(watchdog::PERIOD, stops);
            } else if ticks > 0 {
                ticks -= u32::from(self.map.rest(TICK, stops));
            } else if self.map.rest_until_rung(watchdog::PERIOD, stops) {
                ticks = TICKS;
            }
        }
    }

    /// Runs engines until none is ready, and a little longer after long work.
    fn run_while_useful(self: &Arc<Self>, mut lingers: bool, mut now_and_then: impl FnMut()) {
        let looking = &self.map.header().scheduling.looking;
        // Callers start from the first device. So each core tends to get the same data every time.
        let home = EngineId(self.map.seats.len() as u32 / 2);
        let mut cursor = home;
        let mut long_work_ns = monotonic_ns();
        let mut idleness = Idleness::default();
        while !self.workers.stopping.load(Relaxed) {
            now_and_then();
            match self.run_one(&mut cursor) {
                Ran::Briefly => {}
                Ran::Long => {
                    (lingers, long_work_ns) = (true, monotonic_ns());
                    idleness = Idleness::default();
                }
                Ran::Nothing if !lingers => return,
                Ran::Nothing => {
                    cursor = home;
                    looking.fetch_add(1, SeqCst);
                    while lingers && !self.map.has_unclaimed_work() {
                        let now_ns = monotonic_ns();
                        lingers = now_ns - long_work_ns < LINGER_NS
                            && self.linger(&mut idleness, now_ns, LINGER_NS);
                    }
                    looking.fetch_sub(1, SeqCst);
                    lingers &= monotonic_ns() - long_work_ns < LINGER_NS;
                }
            }
        }
    }
}
