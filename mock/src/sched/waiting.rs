//! How a thread waits: it works while it can, then yields, then sleeps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::idleness::Idleness;
use super::runner::{Ran, Role, Runner};
use super::{Scheduler, Waiter};
use crate::host::monotonic_ns;
use crate::map::{EngineId, Signal};

/// A thread yields at least this long before it sleeps.
const YIELD_FOR_NS: u64 = 100_000;
/// Brief runs for other devices between looks at the outcome, which other threads may change.
const RUNS_PER_LOOK: u32 = 16;
/// Brief runs between looks at the clock.
const RUNS_PER_CLOCK: u32 = 256;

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
        let device = self.map.engine(first).device.load(Relaxed);
        let role = match self.stalls.has_one_device() {
            true => Role::Loner(device),
            false => Role::Caller(device),
        };
        let (mut runner, mut runs) = (Runner::new(role, first), 0u32);
        let mut deadline_ns = None;
        let mut idleness = Idleness::default();
        // An engine that is ready has moved nothing yet, as a rule.
        let mut may_have_changed = !self.map.is_ready(first);
        let result = loop {
            if may_have_changed && let Some(result) = outcome() {
                break Some(result);
            }
            let ran = self.run_one(&mut runner);
            may_have_changed = true;
            if ran != Ran::Nothing {
                idleness = Idleness::default();
                runs += 1;
                if let Ran::Briefly(moved) = ran
                    && !runs.is_multiple_of(RUNS_PER_CLOCK)
                {
                    may_have_changed = runs.is_multiple_of(RUNS_PER_LOOK) || moved == device;
                    continue;
                }
            }
            // The clock starts late, so that a short wait never reads it.
            let now_ns = monotonic_ns();
            let deadline_ns = *deadline_ns.get_or_insert(now_ns.saturating_add(timeout_ns));
            if now_ns >= deadline_ns {
                break outcome();
            }
            let sleeps = ran == Ran::Nothing
                && !runner.note_idle(now_ns)
                && !self.linger(&mut idleness, now_ns, YIELD_FOR_NS)
                && !runner.turn_greedy();
            if sleeps {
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
        let mut runner = Runner::greedy();
        let mut runs = (0..RUNS_PER_CLOCK).map(|_| self.run_one(&mut runner));
        runs.find(|ran| !matches!(ran, Ran::Briefly(_)));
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
}
