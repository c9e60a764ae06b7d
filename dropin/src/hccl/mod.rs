//! HCCL, on jumar's communicator.
//!
//! | Module | Is |
//! |---|---|
//! | `communicators` | every way to make one, and what can be asked of it |
//! | `settings` | the versioned config and the `HCCL_*` variables |
//! | `roll_call` | how ranks learn each other's devices, before they join |
//! | `closing` | destroying a communicator without waiting for its peers |
//! | `call` | an operator's way from its arguments to a stream |
//! | `collectives`, `transfers` | the operators |
//! | `types` | what each chip moves and reduces |
//! | `groups` | calls that are put off until `HcclGroupEnd` |

mod call;
pub mod closing;
pub mod collectives;
pub mod communicators;
pub mod groups;
mod roll_call;
pub mod settings;
pub mod transfers;
mod types;

use std::ffi::CStr;
use std::sync::Arc;

use jumar::topology::Topology;
use jumar::{Communicator, ErrorKind, Rendezvous};

use crate::abi::constants::*;
use crate::abi::{Char, Enum, Ptr};
use crate::handles::{Table, named};
use crate::refusal::{Cause, Refusal, Result};

/// What this process holds of HCCL.
#[derive(Default)]
pub struct Hccl {
    comms: Table<Arc<Comm>>,
    /// The machine, with rank r on device r.
    machine: Option<Topology>,
    /// One for each thread that a roll call has yet to wake, by the call's number.
    invitations: Vec<(u64, Rendezvous)>,
    closing: closing::Closing,
    /// What `HcclSetConfig` was given.
    deterministic: Option<u32>,
}

struct Comm {
    inner: Communicator,
    name: String,
    /// The machine's number of this rank's device.
    device: usize,
    topology: Topology,
    is_part: bool,
    logs_calls: bool,
}

named!(Comm = "communicator");

/// The vendor's code for an error of jumar's, and its name for that in logs.
fn translate(error: &jumar::Error) -> Refusal {
    let (cause, label) = match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::NotFound => (Cause::Invalid, "EI0003: "),
        ErrorKind::Unsupported => (Cause::Unsupported, "EI0003: "),
        ErrorKind::Mismatch => (Cause::Invalid, "EI0005: "),
        ErrorKind::Exhausted | ErrorKind::InUse => (Cause::Exhausted, "EI0007: "),
        ErrorKind::Timeout | ErrorKind::Deadlock => (Cause::Code(HCCL_E_TIMEOUT), "EI0002: "),
        ErrorKind::Fault | ErrorKind::Aborted | ErrorKind::Network => {
            (Cause::Code(HCCL_E_REMOTE), "")
        }
        _ => (Cause::Internal, "EI9999: "),
    };
    cause.because(format_args!("{label}{error}"))
}

impl Comm {
    fn explain(&self, error: jumar::Error) -> Refusal {
        match self.inner.failure() == Some(error.clone()) && error.kind() != ErrorKind::Deadlock {
            // It names the communicator already.
            true => translate(&error),
            false => translate(&error.context(format_args!("communicator {:?}", self.name))),
        }
    }
}

pub fn error_string(code: Enum) -> Result<Ptr<Char>> {
    const TEXTS: [&CStr; 25] = [
        c"no error",
        c"parameter error",
        c"empty pointer",
        c"memory error",
        c"internal error",
        c"not support feature",
        c"not found",
        c"resource unavailable",
        c"system call failed",
        c"timeout",
        c"cannot open a file",
        c"cannot connect over TCP",
        c"cannot connect over RoCE",
        c"TCP transfer failed",
        c"RoCE transfer failed",
        c"runtime call failed",
        c"driver call failed",
        c"profiling call failed",
        c"CCE call failed",
        c"network call failed",
        c"try again",
        c"error cqe",
        c"communicator is suspended",
        c"retry failed",
        c"out of memory",
    ];
    let text = usize::try_from(code).ok().and_then(|code| TEXTS.get(code));
    Ok(Ptr::to(text.unwrap_or(&c"unknown error")))
}
