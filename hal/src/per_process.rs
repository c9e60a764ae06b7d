//! Global state that a forked child starts afresh.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Further descendants, with no `exec` between them, share the last value.
const GENERATIONS: usize = 16;

/// A value for each process. A fork may catch another thread holding the parent's lock, and the
/// child has none of the threads that its parent's state speaks of.
pub struct PerProcess<T>([(AtomicU32, LazyLock<T>); GENERATIONS]);

impl<T: Default> PerProcess<T> {
    /// Each value starts as the default.
    #[expect(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self([const { (AtomicU32::new(0), LazyLock::new(T::default)) }; GENERATIONS])
    }

    /// This process's.
    pub fn get(&self) -> &T {
        self.of(std::process::id())
    }

    fn of(&self, process: u32) -> &T {
        let index = self.0.iter().position(|(owner, _)| {
            let taken = owner.compare_exchange(0, process, Relaxed, Relaxed);
            taken.is_ok() || taken == Err(process)
        });
        &self.0[index.unwrap_or(GENERATIONS - 1)].1
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_child_finds_neither_the_lock_nor_the_value_of_its_parent() {
        let count = PerProcess::<Mutex<u32>>::new();
        let mut held = count.of(100).lock().unwrap();
        *held = 7;
        assert_eq!(*count.of(101).try_lock().unwrap(), 0);
        drop(held);
        assert_eq!(*count.of(100).lock().unwrap(), 7);
    }
}
