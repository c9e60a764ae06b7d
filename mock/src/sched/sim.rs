//! The `sim` scheduler: modelled time passes while somebody waits, and the host takes none.
//!
//! A run repeats exactly because the wall clock decides nothing. A thread that waits steps the
//! chip itself. Before each step it lets the host catch up: backlogs are fed, and host tasks that
//! are due finish. The owner's worker steps for other processes, and for a caller that has gone.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::Backlogs;

use super::Scheduler;
use super::caller::{Absence, Caller};
use super::watchdog::{self, Watchdog};
use crate::firmware::lock;
use crate::map::{Map, Signal};
use crate::model::Simulation;

/// Links are set up by polling, so a backlog may move after several rounds in which none did.
const QUIET_ROUNDS: u32 = 16;
/// How long the clock stands still for a host function. One that takes longer may be waiting for
/// another stream.
const HOST_PATIENCE: Duration = Duration::from_secs(1);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const TICK: Duration = Duration::from_millis(10);

/// A driver that runs host functions.
pub(crate) trait HostFunctions: Send + Sync {
    /// Whether one is due or running.
    fn is_busy(&self) -> bool;
}

/// What the machine's owner has in a simulation.
pub(crate) struct Sim {
    chip: Mutex<Simulation>,
    pub(crate) backlogs: Arc<Backlogs>,
    pub(crate) caller: Caller,
    /// [`Backlogs::enqueued`] at the last feeding.
    fed_at: AtomicU64,
    /// Whether a queue has run dry since.
    is_hungry: AtomicBool,
    hosts: Mutex<HashMap<u32, Weak<dyn HostFunctions>>>,
    /// The drivers that have had a completion, and when.
    interrupted: Mutex<Vec<(Weak<dyn HostFunctions>, Instant)>>,
}

/// Whether a wait lets the host catch up. One within the driver cannot, since it holds locks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiter {
    Caller,
    Driver,
}

impl Sim {
    pub(crate) fn new(chip: Simulation) -> Self {
        Self {
            chip: Mutex::new(chip),
            backlogs: Arc::default(),
            caller: Caller::new(),
            fed_at: AtomicU64::new(0),
            is_hungry: AtomicBool::new(false),
            hosts: Mutex::default(),
            interrupted: Mutex::default(),
        }
    }

    pub(crate) fn watch(&self, device: u32, host: Weak<dyn HostFunctions>) {
        lock(&self.hosts).insert(device, host);
    }

    /// Does a little. Returns `false` if there is nothing to do.
    fn step(&self, map: &Map, waiter: Waiter) -> bool {
        if waiter == Waiter::Caller {
            self.feed();
            if !self.host_tasks_are_done() {
                thread::sleep(SHORTEST_NAP);
                return true;
            }
        }
        let Some(news) = lock(&self.chip).step(map) else {
            // A backlog may have waited for another process, or for a call that enqueued nothing.
            let moved = waiter == Waiter::Caller && self.backlogs.feed();
            self.is_hungry.fetch_or(moved, Relaxed);
            return moved;
        };
        if news.has_drained {
            self.is_hungry.store(true, Relaxed);
        }
        for device in news.reported {
            let host = lock(&self.hosts).get(&device).cloned();
            lock(&self.interrupted).extend(host.map(|host| (host, Instant::now())));
        }
        true
    }

    /// Submits all that can be, if that may have changed.
    fn feed(&self) {
        let enqueued = self.backlogs.enqueued();
        let is_fresh = self.fed_at.swap(enqueued, Relaxed) != enqueued;
        if self.is_hungry.swap(false, Relaxed) || is_fresh {
            let mut quiet = 0;
            while quiet < QUIET_ROUNDS && !self.backlogs.is_empty() {
                quiet = if self.backlogs.feed() { 0 } else { quiet + 1 };
            }
        }
    }

    fn host_tasks_are_done(&self) -> bool {
        loop {
            let Some((host, since)) = lock(&self.interrupted).pop() else {
                return true;
            };
            if since.elapsed() < HOST_PATIENCE && host.upgrade().is_some_and(|h| h.is_busy()) {
                lock(&self.interrupted).push((host, since));
                return false;
            }
        }
    }
}

impl Scheduler {
    /// Lets modelled time pass until `outcome` gives something, or `timeout` of wall time has.
    #[inline(never)]
    pub(crate) fn wait_in_time<T>(
        &self,
        signal: &Signal,
        waiter: Waiter,
        timeout: Duration,
        outcome: &mut dyn FnMut() -> Option<T>,
    ) -> Option<T> {
        let (map, started) = (&self.map, Instant::now());
        let attended = self.sim.as_ref().filter(|_| waiter == Waiter::Caller);
        let _waiting = attended.map(|sim| sim.caller.wait());
        let mut moved_at = Duration::ZERO;
        loop {
            if let Some(result) = outcome() {
                return Some(result);
            }
            let moved = (self.sim.as_ref()).is_some_and(|sim| sim.step(map, waiter));
            let elapsed = started.elapsed();
            if !moved {
                // In another process this is how the owner learns that somebody waits.
                let shared = &map.header().scheduling;
                shared.sleepers.fetch_add(1, SeqCst);
                if self.sim.is_none() && map.has_work_in_time() {
                    shared.doorbell.force(1);
                }
                let nap = (elapsed - moved_at).clamp(SHORTEST_NAP, TICK);
                let mut early = None;
                signal.sleep(nap.min(timeout.saturating_sub(elapsed)), || {
                    early = outcome();
                    early.is_some()
                });
                shared.sleepers.fetch_sub(1, SeqCst);
                if early.is_some() {
                    return early;
                }
            } else {
                moved_at = elapsed;
            }
            if elapsed >= timeout {
                return outcome();
            }
        }
    }

    /// The worker of the machine's owner.
    pub(super) fn work_in_time(&self, sim: &Sim) {
        let (map, shared) = (&self.map, &self.map.header().scheduling);
        let (mut watchdog, mut absence) = (Watchdog::default(), Absence::new());
        let has_sleepers = || shared.sleepers.load(SeqCst) != 0;
        while !self.is_stopping() {
            let seen = shared.doorbell.futex.load(SeqCst);
            watchdog.look(self);
            map.empty_inbox();
            let has_work = map.has_work_in_time() || !sim.backlogs.is_empty();
            let away = absence.look(&sim.caller, has_work, sim.backlogs.enqueued());
            let is_needed = || {
                away.is_some_and(|waits| sim.caller.has_not_waited_since(waits))
                    || (map.has_work_in_time() && has_sleepers())
            };
            while !self.is_stopping() && is_needed() && sim.step(map, Waiter::Caller) {
                watchdog.look(self);
            }
            if has_work {
                shared.doorbell.sleep_after(seen, TICK);
            } else {
                let needless = || self.is_stopping() || map.has_work_in_time();
                shared.doorbell.sleep(watchdog::PERIOD, needless);
            }
        }
    }
}

impl Map {
    /// Whether a step of the simulation may do anything.
    pub(crate) fn has_work_in_time(&self) -> bool {
        let clock = &self.header().clock;
        self.has_unclaimed_work()
            || clock.is_busy.load(SeqCst) != 0
            || clock.wanted_ps.load(SeqCst) > clock.now_ps.load(SeqCst)
            || self.has_unclaimed_work()
    }
}
