//! Ends waits whose limit has passed, and looks for processes that have died and for stalls.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::Scheduler;
use super::stalls::Vigil;
use crate::host::monotonic_ns;
use crate::map::{Map, ProcessId};

/// A wait ends at most twice this after its limit.
pub(super) const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Watchdog {
    next_look_ns: u64,
    seen_ps: u64,
    vigil: Vigil,
}

impl Scheduler {
    /// Has this process's communicators look for the faults that concern callers, if there are any.
    pub(crate) fn heed_faults(&self) {
        if self.map.has_caller_faults() {
            self.stalls.watch.intercept_calls();
        }
    }
}

impl Watchdog {
    /// Looks at every blocked engine, unless it did so a moment ago.
    pub(super) fn look(&mut self, scheduler: &Scheduler) {
        let map = &scheduler.map;
        let now_ns = monotonic_ns();
        if now_ns < self.next_look_ns {
            return;
        }
        self.next_look_ns = now_ns + PERIOD.as_nanos() as u64 / 2;
        // If every process looked at every other, they would do little else.
        let keeps_watch = scheduler.is_owner() || map.living(ProcessId::OWNER).is_none();
        if keeps_watch {
            map.notice_deaths();
        }
        (scheduler.chore)();
        scheduler.heed_faults();
        self.vigil.look(map, &scheduler.stalls, now_ns);
        if keeps_watch {
            self.end_overdue_waits(map, now_ns);
        }
    }

    fn end_overdue_waits(&mut self, map: &Map, now_ns: u64) {
        // A simulation may be far slower than the chip, so only the time that it is stuck counts.
        let is_stuck = !map.mode.is_sim() || !map.has_work_in_time();
        let now_ps = map.header().clock.now_ps.load(Relaxed);
        let has_moved = std::mem::replace(&mut self.seen_ps, now_ps) != now_ps;
        for id in map.engine_ids() {
            let engine = map.engine(id);
            let blocked = engine.blocked.load(Relaxed);
            let limit_ns = u64::from(blocked as u32) * 1_000_000_000;
            if limit_ns == 0 {
                continue;
            }
            let [seen, since_ns] = &engine.watched;
            if seen.load(Acquire) != blocked || has_moved {
                since_ns.store(now_ns, Relaxed);
                seen.store(blocked, Release);
            } else if is_stuck && now_ns.saturating_sub(since_ns.load(Relaxed)) >= limit_ns {
                map.end_wait(id, blocked, false);
            }
        }
    }
}
