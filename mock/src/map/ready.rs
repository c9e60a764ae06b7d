//! Which engines may be able to move, and who runs them.
//!
//! A ready bit means "look at this engine". Whoever claims an engine clears its bit before looking,
//! so a change that comes later sets it again and is never missed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};

use jumar_hal::{ErrorKind, Result};

use super::sync::{fence, sleep};
use super::{Engine, EngineId, Map, ProcessId};

/// No run of an engine comes near this.
const QUIESCE_TIMEOUT: Duration = Duration::from_secs(60);

const PROCESS_MASK: u64 = u32::MAX as u64;

impl Engine {
    #[inline]
    pub(crate) fn try_claim(&self, process: ProcessId) -> bool {
        let idle = self.claim.load(Relaxed) & !PROCESS_MASK;
        let claimed = idle | u64::from(process.0);
        (self.claim.compare_exchange(idle, claimed, SeqCst, Relaxed)).is_ok()
    }

    /// Claims an engine that `dead` has claimed.
    pub(super) fn take_over(&self, dead: ProcessId, heir: ProcessId) -> bool {
        let inherit = |claim| {
            (claim & PROCESS_MASK == dead.0.into())
                .then_some(claim & !PROCESS_MASK | u64::from(heir.0))
        };
        self.claim.fetch_update(SeqCst, SeqCst, inherit).is_ok()
    }

    #[inline]
    pub(crate) fn is_claimed(&self) -> bool {
        self.claim.load(SeqCst) & PROCESS_MASK != 0
    }

    /// Counts the claim as past. Whoever releases an engine looks at the ready set afterwards.
    #[inline]
    pub(crate) fn release(&self) {
        let past = (self.claim.load(Relaxed) | PROCESS_MASK).wrapping_add(1);
        self.claim.store(past, SeqCst);
    }
}

impl Map {
    /// Notes that `engine` may be able to move. What made it so was stored before.
    #[inline]
    pub(crate) fn mark_ready(&self, engine: EngineId) {
        let words = &self.header().ready;
        words[engine.0 as usize / 64 % words.len()].fetch_or(1 << (engine.0 % 64), SeqCst);
    }

    #[inline]
    pub(crate) fn is_ready(&self, engine: EngineId) -> bool {
        let words = &self.header().ready;
        words[engine.0 as usize / 64 % words.len()].load(Relaxed) >> (engine.0 % 64) & 1 != 0
    }

    /// Like `mark_ready`, for a change made by software, which may not go on to run the engine.
    #[inline]
    pub(crate) fn poke(&self, engine: EngineId) {
        self.mark_ready(engine);
        self.header().scheduling.doorbell.raise(1);
    }

    /// The first ready engine that `accept` takes, searching round from `from`.
    #[inline]
    fn find_ready(&self, from: EngineId, accept: impl Fn(&Engine) -> bool) -> Option<EngineId> {
        let header = self.header();
        let count = header.scheduling.engines_used.load(Acquire).div_ceil(64) as usize;
        let words = header
            .ready
            .get(..count)
            .filter(|words| !words.is_empty())?;
        let mut index = from.0 as usize / 64;
        let mut mask = u64::MAX << (from.0 % 64);
        // The first word comes twice: its high bits first, and all of it last.
        for _ in 0..=count {
            if index >= count {
                index = 0;
            }
            let mut bits = words[index].load(SeqCst) & mask;
            while bits != 0 {
                let id = EngineId(index as u32 * 64 + bits.trailing_zeros());
                if accept(self.engine(id)) {
                    return Some(id);
                }
                bits &= bits - 1;
            }
            (index, mask) = (index + 1, u64::MAX);
        }
        None
    }

    /// Claims a ready engine for this process.
    #[inline]
    pub(crate) fn claim_ready(&self, from: EngineId) -> Option<EngineId> {
        self.claim_ready_if(from, |_| true)
    }

    /// The same, among those that are wanted.
    #[inline]
    pub(crate) fn claim_ready_if(
        &self,
        from: EngineId,
        is_wanted: impl Fn(&Engine) -> bool,
    ) -> Option<EngineId> {
        let id = self.find_ready(from, |engine| {
            is_wanted(engine) && !engine.is_claimed() && engine.try_claim(self.own)
        })?;
        self.header().ready[id.0 as usize / 64].fetch_and(!(1 << (id.0 % 64)), SeqCst);
        Some(id)
    }

    /// Lets a claimed engine go, and wakes those who wait for its device.
    #[inline]
    pub(crate) fn end_run(&self, id: EngineId) {
        let engine = self.engine(id);
        let device = engine.device.load(Relaxed);
        engine.release();
        self.device(device).progress.raise(u32::MAX);
    }

    /// Empties the ready set into `engines`, for the one thread that runs them all.
    pub(crate) fn take_ready(&self, engines: &mut Vec<EngineId>) {
        let header = self.header();
        let count = header.scheduling.engines_used.load(Acquire).div_ceil(64);
        let words = (0..count).zip(&header.ready);
        for (index, word) in words.filter(|(_, word)| word.load(SeqCst) != 0) {
            let mut bits = word.swap(0, SeqCst);
            while bits != 0 {
                engines.push(EngineId(index * 64 + bits.trailing_zeros()));
                bits &= bits - 1;
            }
        }
    }

    /// Whether some engine is ready and nobody runs it.
    #[inline]
    pub(crate) fn has_unclaimed_work(&self) -> bool {
        self.unclaimed_work(EngineId(0)).is_some()
    }

    /// The first such engine, searching round from `from`.
    #[inline]
    pub(crate) fn unclaimed_work(&self, from: EngineId) -> Option<EngineId> {
        self.find_ready(from, |engine| !engine.is_claimed())
    }

    /// Whether no engine is ready or running.
    pub(crate) fn is_still(&self) -> bool {
        let used = self.header().scheduling.engines_used.load(Acquire);
        let claims = || (0..used).map(|id| self.engine(EngineId(id)).claim.load(SeqCst));
        let before: Vec<u64> = claims().collect();
        before.iter().all(|claim| claim & PROCESS_MASK == 0)
            && self.find_ready(EngineId(0), |_| true).is_none()
            && claims().eq(before)
    }

    /// Waits until every run of `engines` that is under way has ended.
    ///
    /// An engine translates addresses only while it is claimed. So once a table entry is cleared
    /// and this has returned, none of them uses that entry, or what it remembers of it.
    pub(crate) fn quiesce(&self, engines: impl IntoIterator<Item = EngineId>) -> Result<()> {
        self.header().epoch.fetch_add(1, SeqCst);
        fence(SeqCst);
        for engine in engines.into_iter().map(|id| self.engine(id)) {
            let claim = engine.claim.load(SeqCst);
            if claim & PROCESS_MASK == 0 {
                continue;
            }
            let started = Instant::now();
            while engine.claim.load(SeqCst) == claim {
                let waited = started.elapsed();
                if waited > QUIESCE_TIMEOUT {
                    return Err(ErrorKind::Timeout.because(format_args!(
                        "process {} has run an engine of device {} for {QUIESCE_TIMEOUT:?}",
                        self.process(ProcessId(claim as u32)).pid().unwrap_or(0),
                        engine.device.load(Relaxed)
                    )));
                }
                if waited > Duration::from_millis(10) {
                    self.notice_deaths();
                }
                sleep((waited / 4).min(Duration::from_millis(1)));
            }
        }
        Ok(())
    }
}
