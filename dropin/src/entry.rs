//! What every exported call passes through.

use std::cell::{Cell, RefCell};
use std::ffi::CString;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jumar::Chip;

use crate::abi::{Char, Ptr};
use crate::process::{self, FAIL_CALL, Process};
use crate::refusal::{Cause, Refusal, Result, refuse};

const MAX_WARNINGS: u64 = 20;

/// This process's warnings so far.
pub static WARNINGS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
    static UNREAD_MESSAGE: RefCell<Option<CString>> = const { RefCell::new(None) };
    /// What the caller was last given, which stays valid until it asks again.
    static READ_MESSAGE: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// The kinds of call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Acquires or sets up something, and gives this code when that runs out or is made to fail.
    SetUp(i32),
    /// Queues, waits, polls or releases.
    Work,
    /// Touches no resource, so that a callback may make it.
    Query,
}

/// Runs the body of `function`, and gives its code.
pub fn enter(
    function: &str,
    chips: &[Chip],
    role: Role,
    body: impl FnOnce(&'static Process) -> Result<()>,
) -> i32 {
    let outcome = guard(|| {
        let process = Process::get()?;
        let chip = process.chip();
        if !chips.contains(&chip) {
            refuse!(Unsupported, "the {chip} has no such call");
        }
        if role != Role::Query && IS_IN_CALLBACK.get() {
            refuse!(Invalid, "a callback must not allocate, free, queue or wait");
        }
        let Role::SetUp(code) = role else {
            return body(process);
        };
        if let Some(nth) = process.count_set_up_call() {
            let reason = format!("made to fail by {FAIL_CALL}={nth}");
            process::say(format_args!("{function} returns {code}: {reason}"));
            return Err(Cause::Code(code).because(reason).routine());
        }
        body(process).map_err(|refusal| match refusal.cause {
            Cause::Exhausted => refusal.with_code(code),
            _ => refusal,
        })
    });
    outcome.map_or_else(|refusal| report(function, &refusal), |()| 0)
}

/// Runs the body of a function that has no code to return.
pub fn answer<T>(function: &str, otherwise: T, body: impl FnOnce() -> Result<T>) -> T {
    guard(body).unwrap_or_else(|refusal| {
        report(function, &refusal);
        otherwise
    })
}

fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    outcome.unwrap_or_else(|_| refuse!(Internal, "the drop-in panicked, which is a bug in jumar"))
}

/// Keeps the reason for this thread, warns, and gives the code.
pub fn report(function: &str, refusal: &Refusal) -> i32 {
    let (code, reason) = (refusal.cause.code(function), &refusal.reason);
    if !refusal.is_routine {
        // HCCL has one code for all of the runtime's.
        let inner = match refusal.cause {
            Cause::Code(inner) if inner != code => format!(", from the runtime's {inner}"),
            _ => String::new(),
        };
        warn(format_args!("{function} refused ({code}{inner}): {reason}"));
    }
    let message = CString::new(format!("{function}: {reason}")).ok();
    // A call from an exit handler comes after the thread's variables are gone.
    let _ = UNREAD_MESSAGE.try_with(|unread| unread.replace(message));
    code
}

pub fn warn(message: impl Display) {
    match WARNINGS.fetch_add(1, Relaxed) {
        ..MAX_WARNINGS => process::say(format_args!("warning: {message}")),
        MAX_WARNINGS => process::say("warning: this process's further warnings are not shown"),
        _ => {}
    }
}

/// Ends the drop-in's own host code in a stream. Unwinding is how that fails its stream.
pub fn in_stream(what: &str, outcome: Result<()>) {
    if let Err(refusal) = outcome {
        warn(format_args!("{what} failed: {}", refusal.reason));
        resume_unwind(Box::new(()));
    }
}

pub fn recent_message() -> Result<Ptr<Char>> {
    let message = UNREAD_MESSAGE.try_with(RefCell::take).ok().flatten();
    let lent = READ_MESSAGE.try_with(|read| {
        read.replace(message);
        read.borrow().as_deref().map(Ptr::to)
    });
    Ok(lent.ok().flatten().unwrap_or(Ptr::NULL))
}

/// Runs the caller's own code.
pub fn as_callback(code: impl FnOnce()) {
    let was_in_callback = IS_IN_CALLBACK.replace(true);
    code();
    IS_IN_CALLBACK.set(was_in_callback);
}
