//! Collective communication for Ascend NPUs.

mod algorithms;
mod collective;
mod plan;
pub mod topology;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use algorithms::algorithm_names;
pub use collective::Collective;

/// A panic elsewhere must not keep resources from being released.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
