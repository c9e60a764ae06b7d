//! Failed tasks: their codes, and the callbacks that hear of them.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use jumar::ErrorKind;
use jumar::hal::FaultStatus;
use jumar::tables::stars::sqe_type;

use super::streams::Stream;
use crate::abi::constants::*;
use crate::abi::{Callback, Char, Ptr};
use crate::entry;
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Cause, Refusal, Result, refuse};

/// How soon a callback hears of a fault on a stream that nobody asks about.
const WATCH_PERIOD: Duration = Duration::from_millis(20);
const MAX_MODULE_NAME: usize = 255;

/// What a failure callback can ask about.
#[derive(Clone, Copy)]
struct Exception {
    handle: Handle,
    device: u32,
    stream: u32,
    task: u32,
    code: u32,
}

thread_local! {
    static EXCEPTION: Cell<Option<Exception>> = const { Cell::new(None) };
}

fn code_of(error: &jumar::Error) -> i32 {
    let (kind, Some(status)) = (error.kind(), error.fault().map(|fault| fault.status)) else {
        return match error.kind() {
            ErrorKind::Fault => ACL_ERROR_RT_SUSPECT_REMOTE_ERROR,
            // A chip would wait for the absent or disagreeing rank until its time was up.
            ErrorKind::Timeout
            | ErrorKind::Deadlock
            | ErrorKind::Mismatch
            | ErrorKind::Aborted
            | ErrorKind::Network => ACL_ERROR_RT_TASK_TIMEOUT,
            _ => ACL_ERROR_RT_TS_ERROR,
        };
    };
    let failed = match status {
        FaultStatus::Stars { sqe_type, .. } => Some(sqe_type),
        _ => None,
    };
    let is_stall = matches!(kind, ErrorKind::Timeout | ErrorKind::Deadlock);
    match status {
        _ if is_stall => ACL_ERROR_RT_TASK_TIMEOUT,
        _ if failed == Some(sqe_type::SDMA) => ACL_ERROR_RT_SYS_DMA,
        _ => ACL_ERROR_RT_TS_ERROR,
    }
}

/// Tells everyone of a stream's fault, once. No caller learns of it before the callbacks have.
pub(super) fn raise(process: &Process, stream: &Stream, error: &jumar::Error) -> Refusal {
    let announce = || {
        let code = code_of(error);
        let what = match error.kind() {
            ErrorKind::Race => "a stream fails for a race, which may be an earlier call's",
            _ => "a task failed",
        };
        entry::warn(format_args!("{what} ({code}): {error}"));
        // The machine has counted what it saw itself.
        if error.fault().is_none() && error.kind() != ErrorKind::Deadlock {
            (process.machine).note_fault(stream.context.device.index, &error.to_string());
        }
        let refusal = Cause::Code(code).because(error).routine();
        if stream.context.stops_on_failure.load(Relaxed) {
            stream.context.failure.get_or_init(|| refusal.clone());
        }
        let exception = Exception {
            handle: Handle::fresh(),
            device: stream.context.id,
            stream: stream.id,
            task: (error.fault()).map_or(u32::MAX, |fault| stream.task_id(fault.task)),
            code: match error.fault().map(|fault| fault.status) {
                // Only the stream's own code tells a launch's timeout from its other faults.
                Some(FaultStatus::Ccu { .. }) => ACL_ERROR_RT_TS_ERROR,
                _ => code,
            } as u32,
        };
        let callbacks = process.runtime().failure_callbacks.clone();
        EXCEPTION.set(Some(exception));
        for callback in callbacks.values() {
            callback.call(crate::abi::Addr(exception.handle.0));
        }
        EXCEPTION.set(None);
        refusal
    };
    stream.failure.get_or_init(announce).clone()
}

/// A null callback withdraws the module's.
pub fn register_callback(
    process: &'static Process,
    module: Ptr<Char>,
    callback: Callback,
) -> Result<()> {
    let module = module.read_text("moduleName", MAX_MODULE_NAME)?;
    let mut runtime = process.runtime();
    if callback.is_null() {
        runtime.failure_callbacks.remove(&module);
        return Ok(());
    }
    if !runtime.is_watching_faults {
        let thread = thread::Builder::new().name("jumar-faults".into());
        if let Err(error) = thread.spawn(move || watch(process)) {
            refuse!(Exhausted, "cannot start a thread: {error}");
        }
        runtime.is_watching_faults = true;
    }
    runtime.failure_callbacks.insert(module, callback);
    Ok(())
}

fn watch(process: &Process) {
    loop {
        thread::sleep(WATCH_PERIOD);
        let streams: Vec<_> = process.runtime().streams.values().cloned().collect();
        for stream in streams
            .iter()
            .filter(|stream| stream.failure.get().is_none())
        {
            // Asking is what raises a fault.
            let _ = stream.has_reached(stream.mark());
        }
    }
}

fn exception(info: Handle) -> Result<Exception> {
    match EXCEPTION.get().filter(|exception| exception.handle == info) {
        Some(exception) => Ok(exception),
        None => refuse!(
            Stale,
            "{:#x} is not what a running failure callback was given",
            info.0
        ),
    }
}

pub fn device_of(info: Handle) -> Result<u32> {
    Ok(exception(info)?.device)
}

pub fn stream_of(info: Handle) -> Result<u32> {
    Ok(exception(info)?.stream)
}

pub fn task_of(info: Handle) -> Result<u32> {
    Ok(exception(info)?.task)
}

pub fn error_code_of(info: Handle) -> Result<u32> {
    Ok(exception(info)?.code)
}
