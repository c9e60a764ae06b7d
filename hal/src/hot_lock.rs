//! The lock on the path of a repeated call.

use std::thread;
use std::time::Duration;

use spin::RelaxStrategy;

/// A lock that two threads seldom want at once. Unlocking wakes nobody, and so is a plain store,
/// where a `Mutex` takes a locked instruction. A thread that finds it taken naps and looks again.
pub type HotLock<T> = spin::mutex::SpinMutex<T, Nap>;

/// How a thread waits for a [`HotLock`].
pub struct Nap;

impl RelaxStrategy for Nap {
    fn relax() {
        thread::sleep(Duration::from_micros(10));
    }
}
