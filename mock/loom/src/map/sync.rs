//! Loom's atomics with what they lack: `SeqCst` accesses, a futex, and planted faults.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use loom::thread::Thread;

/// A mistake that the code could have made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Planted {
    /// Every access to the words of this name is `Relaxed`.
    Unordered(&'static str),
    /// Those that are `SeqCst` only acquire and release.
    NotSequential(&'static str),
    /// Fences of this kind are left out.
    NoFence(Ordering),
    /// Loads of the words of this name give 0, as if nobody looked.
    Ignored(&'static str),
    /// Their compare-and-swap is a plain store.
    NotAtomic(&'static str),
}

/// The name of a word that stays 0, and that loom does not hear of.
pub const UNUSED: &str = "unused";

thread_local! {
    /// All threads of a model run on the thread of its test.
    pub static PLANTED: Cell<Option<Planted>> = const { Cell::new(None) };
}

loom::thread_local! {
    /// Loom takes `SeqCst` accesses for `AcqRel`. What they add on aarch64 is that such a load
    /// waits for such a store. So a fence goes before that load, and nowhere else. It is a little
    /// stronger than the chip, since it also orders the weaker accesses between the two.
    static HAS_STORED: Cell<bool> = Cell::new(false);
}

fn is_planted(fault: Planted) -> bool {
    PLANTED.get() == Some(fault)
}

pub fn fence(order: Ordering) {
    if !is_planted(Planted::NoFence(order)) {
        loom::sync::atomic::fence(order);
    }
}

pub fn sleep(_: Duration) {
    loom::thread::yield_now();
}

macro_rules! atomics {
    ($($atomic:ident $int:ident)*) => {$(
        pub struct $atomic {
            word: loom::sync::atomic::$atomic,
            name: &'static str,
            sleepers: RefCell<Vec<Thread>>,
        }

        impl $atomic {
            pub fn named(name: &'static str) -> Self {
                let (word, sleepers) = Default::default();
                Self { word, name, sleepers }
            }

            /// The ordering for loom. `plain` is what `SeqCst` implies for this kind of access.
            fn order(&self, order: Ordering, plain: Ordering) -> Ordering {
                if is_planted(Planted::Unordered(self.name)) {
                    return Relaxed;
                }
                if order == SeqCst && !is_planted(Planted::NotSequential(self.name)) {
                    HAS_STORED.with(|has_stored| {
                        if plain != Release && has_stored.take() {
                            loom::sync::atomic::fence(SeqCst);
                        }
                        has_stored.set(has_stored.get() || plain != Acquire);
                    });
                }
                if order == SeqCst { plain } else { order }
            }

            pub fn load(&self, order: Ordering) -> $int {
                match self.name == UNUSED || is_planted(Planted::Ignored(self.name)) {
                    true => 0,
                    false => self.word.load(self.order(order, Acquire)),
                }
            }

            /// A swap, since loom lets another thread's swap overlook a store.
            pub fn store(&self, value: $int, order: Ordering) {
                if self.name != UNUSED {
                    self.word.swap(value, self.order(order, Release));
                }
            }

            pub fn swap(&self, value: $int, order: Ordering) -> $int {
                self.word.swap(value, self.order(order, AcqRel))
            }

            pub fn fetch_add(&self, value: $int, order: Ordering) -> $int {
                self.word.fetch_add(value, self.order(order, AcqRel))
            }

            pub fn fetch_sub(&self, value: $int, order: Ordering) -> $int {
                self.word.fetch_sub(value, self.order(order, AcqRel))
            }

            pub fn fetch_or(&self, value: $int, order: Ordering) -> $int {
                self.word.fetch_or(value, self.order(order, AcqRel))
            }

            pub fn fetch_and(&self, value: $int, order: Ordering) -> $int {
                self.word.fetch_and(value, self.order(order, AcqRel))
            }

            pub fn compare_exchange(
                &self,
                old: $int,
                new: $int,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$int, $int> {
                if is_planted(Planted::NotAtomic(self.name)) {
                    self.swap(new, success);
                    return Ok(old);
                }
                let failure = self.order(failure, Acquire);
                self.word.compare_exchange(old, new, self.order(success, AcqRel), failure)
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                mut change: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                let mut old = self.load(fetch);
                while let Some(new) = change(old) {
                    match self.compare_exchange(old, new, set, fetch) {
                        Ok(_) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
                Err(old)
            }
        }
    )*};
}

atomics!(AtomicU32 u32 AtomicU64 u64);

/// No timeout ever passes, so a lost wake-up is a deadlock.
pub mod futex {
    use super::*;

    pub struct Flags;

    impl Flags {
        pub fn empty() -> Self {
            Self
        }
    }

    pub fn wait(futex: &AtomicU32, _: Flags, seen: u32, _: Option<&Duration>) {
        // The kernel reads the latest value. Loom changes threads only before an atomic access.
        if futex.word.fetch_add(0, Relaxed) == seen {
            futex.sleepers.borrow_mut().push(loom::thread::current());
            loom::thread::park();
        }
    }

    pub fn wake(futex: &AtomicU32, _: Flags, count: u32) {
        let mut sleepers = futex.sleepers.borrow_mut();
        let count = sleepers.len().min(count as usize);
        sleepers.drain(..count).for_each(|thread| thread.unpark());
    }
}
