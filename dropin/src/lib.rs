//! The vendor's C interface (ACL, the runtime, HCCP and HCCL) on the mock, as one shared library.
//!
//! `jumar exec` carries the library, and links it under each of the vendor's names.
//!
//! | Module | Is |
//! |---|---|
//! | `exports` | every symbol, with its chips and the function behind it |
//! | `abi` | the C structs, constants and pointers |
//! | `entry` | what every call passes through: panics, refusals, warnings and planted failures |
//! | `process` | this process's view of the machine |
//! | `runtime` | contexts, memory, streams, notifies, events and the mapped path |
//! | `hccp` | the network service: UB, RoCE and the CCU |
//! | `hccl` | communicators and operators, on jumar's own |
//! | `aclnn` | the kernels that PyTorch runs around its collectives |

mod abi;
mod aclnn;
mod entry;
mod exports;
mod handles;
mod hccl;
mod hccp;
mod process;
mod refusal;
mod runtime;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A call that panicked must not keep later ones from releasing resources.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
