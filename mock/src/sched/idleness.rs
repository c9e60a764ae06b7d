//! How a thread passes the time before it sleeps.
//!
//! A yield hands over a core in about half the time that a futex takes. But beside a busy program
//! it gives that a whole time slice, whereas a thread that is woken runs at once.

use std::hint::spin_loop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::Scheduler;
use crate::host::monotonic_ns;

/// Rounds of spinning, where there is a core to spare.
const SPINS: u32 = 200;
/// A thread yields at least this often before it sleeps.
const YIELDS: u32 = 20;
/// A core on which no thread of the machine has waited for this long was busy with something else.
const SLOW_YIELD_NS: u64 = 1_000_000;
/// Then everyone sleeps instead for a while, and for longer each time that it happens again soon.
const BAN_NS: std::ops::RangeInclusive<u64> = 1_000_000..=100_000_000;
const SOON_NS: u64 = 10_000_000;

/// How long a thread has had nothing to do.
#[derive(Default)]
pub(super) struct Idleness {
    rounds: u32,
    since_ns: u64,
}

impl Scheduler {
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
        let shared = &self.map.header().scheduling;
        let is_spent = idleness.rounds > spins + YIELDS && now_ns - idleness.since_ns > patience_ns;
        if is_spent || now_ns < shared.no_yield_until_ns.load(Relaxed) {
            return false;
        }
        self.last_yield_on_this_core().store(now_ns, Relaxed);
        thread::yield_now();
        let left_ns = now_ns.max(self.last_yield_on_this_core().load(Relaxed));
        let (back_ns, until_ns) = (monotonic_ns(), shared.no_yield_until_ns.load(Relaxed));
        if back_ns.saturating_sub(left_ns) > SLOW_YIELD_NS && left_ns >= until_ns {
            let is_again = left_ns - until_ns < SOON_NS;
            let ban_ns = 4 * shared.no_yield_for_ns.load(Relaxed) * u64::from(is_again);
            let ban_ns = ban_ns.clamp(*BAN_NS.start(), *BAN_NS.end());
            shared.no_yield_for_ns.store(ban_ns, Relaxed);
            shared.no_yield_until_ns.store(back_ns + ban_ns, Relaxed);
        }
        true
    }

    fn last_yield_on_this_core(&self) -> &AtomicU64 {
        let cores = &self.map.header().cores;
        &cores[rustix::thread::sched_getcpu() % cores.len()].yielded_ns
    }
}
