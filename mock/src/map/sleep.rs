//! How callers and workers sleep without missing what should wake them.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::sync::{fence, futex};
use super::{Map, Signal};

impl Map {
    /// Sleeps on `signal`, unless the wait `has_ended` or there is an engine to run.
    pub(crate) fn sleep_in_wait(
        &self,
        signal: &Signal,
        timeout: Duration,
        has_ended: impl FnOnce() -> bool,
    ) {
        let sleepers = &self.header().scheduling.sleepers;
        sleepers.fetch_add(1, SeqCst);
        signal.sleep(timeout, || has_ended() || self.has_unclaimed_work());
        sleepers.fetch_sub(1, SeqCst);
    }

    /// If so, a thread that stops running engines must `summon` a worker.
    #[inline]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.header().scheduling.sleepers.load(SeqCst) != 0
    }

    /// Wakes a worker if the ready set has work for one. Returns `false` if all are busy.
    pub(crate) fn summon(&self) -> bool {
        let shared = &self.header().scheduling;
        if shared.looking.load(SeqCst) != 0 || !self.has_unclaimed_work() {
            return true;
        }
        let is_one_asleep = shared.asleep.load(SeqCst) != 0;
        if is_one_asleep && shared.summoned.swap(1, SeqCst) == 0 {
            shared.doorbell.force(1);
        }
        is_one_asleep
    }

    /// Whether a worker was summoned. One that asks looks at the ready set next.
    pub(crate) fn answer_summons(&self) -> bool {
        self.header().scheduling.summoned.swap(0, SeqCst) != 0
    }

    /// A worker's sleep, which a doorbell ends too. Returns whether one rang.
    pub(crate) fn rest_until_rung(&self, timeout: Duration, stops: impl Fn() -> bool) -> bool {
        let shared = &self.header().scheduling;
        shared.asleep.fetch_add(1, SeqCst);
        (shared.doorbell).sleep(timeout, || stops() || self.needs_worker());
        shared.asleep.fetch_sub(1, SeqCst);
        shared.doorbell.wanted.swap(0, SeqCst) == 0
    }

    /// A worker's sleep, which only a summons is sure to end.
    pub(crate) fn rest(&self, timeout: Duration, stops: impl Fn() -> bool) {
        self.doze(timeout, || stops() || self.has_unclaimed_work());
    }

    /// The same, though engines are ready.
    pub(crate) fn doze(&self, timeout: Duration, stops: impl Fn() -> bool) {
        let shared = &self.header().scheduling;
        let seen = shared.doorbell.futex.load(SeqCst);
        shared.asleep.fetch_add(1, SeqCst);
        if shared.summoned.load(SeqCst) == 0 && !stops() {
            shared.doorbell.sleep_after(seen, timeout);
        }
        shared.asleep.fetch_sub(1, SeqCst);
    }

    /// A summons that stayed unanswered would keep the next from waking anyone.
    fn needs_worker(&self) -> bool {
        self.header().scheduling.summoned.load(SeqCst) != 0 || self.has_unclaimed_work()
    }
}

impl Signal {
    /// Sleeps until the signal is raised or `timeout` passes, unless `needless` holds.
    ///
    /// `needless` is asked after the wish to be woken is visible, so no change falls between.
    pub(crate) fn sleep(&self, timeout: Duration, needless: impl FnOnce() -> bool) {
        let seen = self.futex.load(SeqCst);
        self.wanted.store(1, SeqCst);
        fence(SeqCst);
        if !needless() {
            self.sleep_after(seen, timeout);
        }
    }

    /// Sleeps unless the signal was forced since `futex` read `seen`. `raise` may not wake it.
    pub(crate) fn sleep_after(&self, seen: u32, timeout: Duration) {
        let timeout = timeout.min(Duration::from_secs(3600)).try_into().ok();
        // Every outcome means the same: look again.
        let _ = futex::wait(&self.futex, futex::Flags::empty(), seen, timeout.as_ref());
    }

    /// Wakes up to `count` sleepers, if there are any. A sequentially consistent store or a fence
    /// must lie between the change that they wait for and this.
    #[inline]
    pub(crate) fn raise(&self, count: u32) {
        if self.wanted.load(SeqCst) != 0 && self.wanted.swap(0, SeqCst) != 0 {
            self.force(count);
        }
    }

    #[cold]
    pub(crate) fn force(&self, count: u32) {
        self.futex.fetch_add(1, SeqCst);
        // It fails only for a bad address.
        let _ = futex::wake(
            &self.futex,
            futex::Flags::empty(),
            count.min(i32::MAX as u32),
        );
    }
}
