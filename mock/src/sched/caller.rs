//! Tells a caller that is on its way to a wait from one that expects its streams to run unattended.
//!
//! A simulation must not run ahead while its caller is still queueing work, however slowly. So
//! it looks at what the thread does: one that computes or has lost its core is still on its way,
//! and one that sleeps or polls is not.

use std::fs;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// A caller is away once it has slept or polled at this many looks in a row, over this long.
const LOOKS: u32 = 8;
const ASLEEP_FOR: Duration = Duration::from_millis(100);
/// Or once it has neither waited nor enqueued for this long, since it may be spinning.
const SILENT_FOR: Duration = Duration::from_secs(10);

/// The thread that waited last, or else made the machine.
pub(crate) struct Caller {
    thread: AtomicI32,
    has_polled: AtomicBool,
    /// Waits that have begun, and those that have not ended.
    waits: AtomicU64,
    waiting: AtomicU32,
}

pub(super) struct Waiting<'a>(&'a Caller);

/// What the worker has seen of a [`Caller`].
pub(super) struct Absence {
    waits: u64,
    enqueued: u64,
    looks: u32,
    awake_at: Instant,
    heard_at: Instant,
}

fn own_thread() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

impl Caller {
    pub(super) fn new() -> Self {
        Self {
            thread: AtomicI32::new(own_thread()),
            has_polled: AtomicBool::new(false),
            waits: AtomicU64::new(0),
            waiting: AtomicU32::new(0),
        }
    }

    pub(super) fn wait(&self) -> Waiting<'_> {
        self.thread.store(own_thread(), Relaxed);
        self.waiting.fetch_add(1, SeqCst);
        self.waits.fetch_add(1, SeqCst);
        Waiting(self)
    }

    /// Notes that this thread has asked how far a stream has come.
    #[cold]
    pub(crate) fn poll(&self) {
        if self.waiting.load(Relaxed) == 0 && self.thread.load(Relaxed) == own_thread() {
            self.has_polled.store(true, Relaxed);
        }
    }

    pub(super) fn has_not_waited_since(&self, waits: u64) -> bool {
        self.waits.load(SeqCst) == waits
    }

    /// A thread that has ended, or that the system says nothing about, counts as asleep.
    fn is_asleep(&self) -> bool {
        let path = format!("/proc/self/task/{}/stat", self.thread.load(Relaxed));
        let stat = fs::read_to_string(path).unwrap_or_default();
        // The state follows the name, which may be any text.
        let state = stat.rsplit_once(") ").map(|(_, rest)| rest);
        state.is_none_or(|state| state.starts_with(['S', 'Z']))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}

impl Absence {
    pub(super) fn new() -> Self {
        Self {
            waits: 0,
            enqueued: 0,
            looks: 0,
            awake_at: Instant::now(),
            heard_at: Instant::now(),
        }
    }

    /// Gives the caller's count of waits, if it has left work behind.
    pub(super) fn look(&mut self, caller: &Caller, has_work: bool, enqueued: u64) -> Option<u64> {
        let (now, waits) = (Instant::now(), caller.waits.load(SeqCst));
        let is_there = !has_work || waits != self.waits || caller.waiting.load(SeqCst) != 0;
        if is_there || enqueued != self.enqueued {
            self.heard_at = now;
        }
        (self.waits, self.enqueued) = (waits, enqueued);
        let has_polled = caller.has_polled.swap(false, Relaxed);
        self.looks = self.looks.saturating_add(1);
        if is_there || !(has_polled || caller.is_asleep()) {
            (self.looks, self.awake_at) = (0, now);
        }
        let is_asleep = self.looks >= LOOKS && now - self.awake_at >= ASLEEP_FOR;
        (is_asleep || now - self.heard_at >= SILENT_FOR).then_some(waits)
    }
}
