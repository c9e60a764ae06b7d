//! Keeps a host function out of the vendor's runtime, which forbids calls from the thread that runs
//! one. Calls are refused, and releases are put off.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::thread;

use crate::{ErrorKind, Result};

thread_local! {
    /// It has no destructor, so it can be read while a thread ends.
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    static RELEASES: RefCell<Vec<Box<dyn FnOnce() + Send>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `function`, which must not unwind. Another thread then does its releases, in order.
pub(crate) fn run<T>(function: impl FnOnce() -> T) -> T {
    IS_RUNNING.set(true);
    let result = function();
    IS_RUNNING.set(false);
    // A failed spawn must not drop them here.
    let releases = ManuallyDrop::new(RELEASES.take());
    if releases.is_empty() {
        return result;
    }
    let release_all = move || {
        ManuallyDrop::into_inner(releases)
            .into_iter()
            .for_each(|release| release())
    };
    let helper = thread::Builder::new().name("jumar-release".into());
    if let Err(error) = helper.spawn(release_all) {
        tracing::warn!("leaking what a host function dropped: cannot start a thread: {error}");
    }
    result
}

/// Whether this thread is in a host function.
#[inline]
pub(crate) fn is_running() -> bool {
    IS_RUNNING.get()
}

/// Fails in a host function.
#[inline]
pub(crate) fn refuse() -> Result<()> {
    match is_running() {
        true => Err(ErrorKind::InvalidArgument
            .because("a host function cannot use a device: make this call on another thread")),
        false => Ok(()),
    }
}

/// Puts `release` off until the host function that [`is_running`] has returned.
pub(crate) fn defer(release: impl FnOnce() + Send + 'static) {
    RELEASES.with_borrow_mut(|releases| releases.push(Box::new(release)));
}
