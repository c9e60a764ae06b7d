//! How a thread waits: it works while it can, then yields, then sleeps.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::{Ran, Scheduler, Waiter};
use crate::host::monotonic_ns;
use crate::map::{EngineId, Signal};

/// Rounds of spinning, where there is a core to spare.
const SPINS: u32 = 200;
/// A thread yields at least this often and this long before it sleeps. A yield hands over a core
/// in about half the time that a futex takes.
const YIELDS: u32 = 20;
const YIELD_FOR_NS: u64 = 100_000;
/// A yield this slow went to some busy program, which will happen again. Then everyone sleeps
/// instead for a while, since a woken thread runs at once.
const SLOW_YIELD_NS: u64 = 1_000_000;
const NO_YIELD_FOR_NS: u64 = 50_000_000;
/// Brief runs for other devices between looks at the outcome, which other threads may change.
const RUNS_PER_LOOK: u32 = 16;
/// Brief runs between looks at the clock.
const RUNS_PER_CLOCK: u32 = 256;

/// How long a thread has had nothing to do.
#[derive(Default)]
pub(super) struct Idleness {
    rounds: u32,
    since_ns: u64,
}

impl Scheduler {
    /// Runs engines, starting at `first`, until `outcome` gives something or `timeout` passes.
    /// Whatever changes `outcome` raises `signal`.
    #[inline]
    pub(crate) fn wait<T>(
        self: &Arc<Self>,
        signal: &Signal,
        first: EngineId,
        waiter: Waiter,
        timeout: Duration,
        mut outcome: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        if self.map.mode.is_sim() {
            return self.wait_in_time(signal, waiter, timeout, &mut outcome);
        }
        let timeout_ns = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
        let (mut cursor, mut runs) = (first, 0u32);
        let mut deadline_ns = None;
        let mut idleness = Idleness::default();
        // An engine that is ready has moved nothing yet, as a rule.
        let mut may_have_changed = !self.map.is_ready(first);
        let result = loop {
            if may_have_changed && let Some(result) = outcome() {
                break Some(result);
            }
            let ran = self.run_one(&mut cursor);
            may_have_changed = true;
            if ran != Ran::Nothing {
                idleness = Idleness::default();
                runs += 1;
                if ran == Ran::Briefly && !runs.is_multiple_of(RUNS_PER_CLOCK) {
                    let device = self.map.engine(EngineId(cursor.0 - 1)).device.load(Relaxed);
                    may_have_changed = runs.is_multiple_of(RUNS_PER_LOOK)
                        || std::ptr::eq(signal, &self.map.device(device).progress);
                    continue;
                }
            }
            // The clock starts late, so that a short wait never reads it.
            let now_ns = monotonic_ns();
            let deadline_ns = *deadline_ns.get_or_insert(now_ns.saturating_add(timeout_ns));
            if now_ns >= deadline_ns {
                break outcome();
            }
            if ran == Ran::Nothing && !self.linger(&mut idleness, now_ns, YIELD_FOR_NS) {
                let (left, mut early) = (Duration::from_nanos(deadline_ns - now_ns), None);
                self.map.sleep_in_wait(signal, left, || {
                    early = outcome();
                    early.is_some()
                });
                if early.is_some() {
                    break early;
                }
            }
        };
        self.hand_over();
        result
    }

    /// Runs engines until none is ready, or until that has taken a while.
    pub(crate) fn run_ready(self: &Arc<Self>) {
        let mut cursor = EngineId(0);
        let mut runs = (0..RUNS_PER_CLOCK).map(|_| self.run_one(&mut cursor));
        runs.find(|&ran| ran != Ran::Briefly);
        self.hand_over();
    }

    /// Sees to it that what a background thread has made ready on `device` runs soon.
    pub(crate) fn resume(self: &Arc<Self>, device: u32) {
        if self.map.mode.is_sim() {
            return self.map.device(device).progress.raise(u32::MAX);
        }
        if self.is_owner() {
            return self.run_ready();
        }
        self.map.device(device).progress.raise(u32::MAX);
        self.summon_if_needed();
    }

    /// A thread that stops running engines must not strand those who sleep.
    #[inline]
    fn hand_over(self: &Arc<Self>) {
        if self.map.has_sleepers() {
            self.summon_if_needed();
        }
    }

    /// Passes a little time without sleeping. Returns `false` when it is time to sleep.
    pub(super) fn linger(&self, idleness: &mut Idleness, now_ns: u64, patience_ns: u64) -> bool {
        if idleness.rounds == 0 {
            idleness.since_ns = now_ns;
        }
        idleness.rounds += 1;
        let spins = if self.is_roomy { SPINS } else { 0 };
        if idleness.rounds <= spins {
            spin_loop();
            return true;
        }
        let no_yield_until_ns = &self.map.header().scheduling.no_yield_until_ns;
        let is_spent = idleness.rounds > spins + YIELDS && now_ns - idleness.since_ns > patience_ns;
        if is_spent || now_ns < no_yield_until_ns.load(Relaxed) {
            return false;
        }
        thread::yield_now();
        let after_ns = monotonic_ns();
        if after_ns - now_ns > SLOW_YIELD_NS {
            no_yield_until_ns.store(after_ns + NO_YIELD_FOR_NS, Relaxed);
        }
        true
    }
}
