//! A register-accurate mock of Ascend NPUs.
//!
//! A [`Machine`] is some devices in shared memory. Its driver implements the HAL by writing the
//! chip's descriptors into rings and ringing doorbells. Its model acts on those bytes alone, and
//! moves real data. A [`RawDevice`] offers the same rings and registers to a driver of your own.
//!
//! | Module | Is |
//! |---|---|
//! | `map` | the memory map and the bus: all that driver and chip share |
//! | `firmware` | what hands out memory, queues, notifies and regions |
//! | `driver` | the HAL, as descriptor bytes |
//! | `model` | the chip's engines |
//! | `sched` | who runs the engines, and when |
//! | `watch` | the race detector and the trace |

mod driver;
mod firmware;
mod host;
mod injection;
mod machine;
mod map;
mod mode;
mod model;
mod raw;
mod sched;
mod watch;

pub use host::available_memory;
pub use injection::InjectedFault;
pub use machine::{Machine, MachineConfig, Report, Seat, Traffic, Usage};
pub use mode::{Fabric, Mode, Wire};
pub use raw::{RawDevice, RawMapping, RawQueue, RawSendQueue, RegisterBlock};
pub use watch::{Actor, Race, RaceKind, TraceSummary, Unit};
