//! The contract between jumar and a backend.
//!
//! Handles are plain integers, so that the backend can be chosen at run time and a lowered plan is
//! plain data. A backend refuses one that is stale or another device's.
//!
//! New work is a new [`Task`] variant, and a new method has a default body that says
//! "unsupported", so a backend written today keeps compiling.
#![allow(unsafe_code)]

mod ccu;
mod handles;
mod info;
mod memory;
mod notifies;
#[cfg(feature = "mockall")]
mod scripted;
mod streams;
mod task;
mod tp;
mod transport;

pub use ccu::*;
pub use handles::*;
pub use info::*;
pub use memory::*;
pub use notifies::*;
#[cfg(feature = "mockall")]
pub use scripted::MockDevice;
pub use streams::*;
pub use task::*;
pub use tp::*;
pub use transport::*;

/// One NPU, real or mock.
pub trait Device: Memory + Streams + Notifies + Transport + Send + Sync {
    /// What the device is, and what it can do.
    fn info(&self) -> &DeviceInfo;

    /// Its CCU, if [`Capabilities::ccu_dies`] says that it has one.
    fn ccu(&self) -> crate::Result<&dyn Ccu> {
        Err(crate::ErrorKind::Unsupported.because("this device or its backend has no CCU"))
    }
}
