//! Dropping a communicator waits for the ranks of other processes, and HCCL's callers do not expect
//! that. So a thread of its own drops it, and only the end of the process waits for that thread.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use super::Comm;
use crate::process::Process;

/// How long `HcclCommDestroy` waits, so that a program that calls `_exit` next has mostly closed.
const BRIEFLY: Duration = Duration::from_millis(200);
const AT_THE_END: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Closing {
    /// Each disconnects when its communicator is gone.
    unfinished: Vec<Receiver<()>>,
    waits_at_exit: bool,
}

pub(super) fn start(process: &Process, mut comm: Arc<Comm>) {
    let (unfinished, done) = mpsc::channel();
    let close = move || {
        // Another thread's call may still have it, and must not be the one that waits.
        while let Err(shared) = Arc::try_unwrap(comm) {
            comm = shared;
            thread::sleep(Duration::from_millis(1));
        }
        drop(unfinished);
    };
    // If no thread starts, this one drops it.
    let _ = thread::Builder::new()
        .name("jumar-close".into())
        .spawn(close);
    if done.recv_timeout(BRIEFLY) != Err(RecvTimeoutError::Timeout) {
        return;
    }
    let closing = &mut process.runtime().hccl.closing;
    (closing.unfinished).retain(|done| done.try_recv() == Err(TryRecvError::Empty));
    closing.unfinished.push(done);
    if !std::mem::replace(&mut closing.waits_at_exit, true) {
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(finish_at_exit) };
    }
}

/// Waits until the communicators that were destroyed have closed.
pub fn finish(process: &Process) {
    let unfinished = std::mem::take(&mut process.runtime().hccl.closing.unfinished);
    let started = Instant::now();
    for done in unfinished {
        while done.try_recv() == Err(TryRecvError::Empty) && started.elapsed() < AT_THE_END {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

extern "C" fn finish_at_exit() {
    let _ = std::panic::catch_unwind(|| Process::get_if_attached().map(finish));
}
