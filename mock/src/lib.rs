//! A register-accurate mock of Ascend NPUs.
//!
//! A [`Machine`] is some devices in shared memory. Its driver implements the HAL by writing the
//! chip's descriptors into rings and ringing doorbells. Its model acts on those bytes alone, and
//! moves real data. A [`RawDevice`] offers the same rings and registers to a driver of your own.
//!
//! ```
//! use jumar_hal::{Chip, DataType};
//! use jumar_mock::{Machine, Mode};
//!
//! let machine = Machine::in_mode(Chip::Ascend910B, 1, Mode::sim(0))?;
//! let npu = machine.npu(0)?;
//! let (from, to) = (npu.upload(&[7u8; 4096])?, npu.allocate(DataType::U8, 4096)?);
//! let stream = npu.stream()?;
//! stream.copy(&from, &to)?;
//! stream.synchronize()?;
//! assert_eq!(to.to_vec::<u8>()?, [7; 4096]);
//! assert_eq!(machine.report().faults, 0);
//! println!("on the chip that would take about {:?}", machine.now());
//! # Ok::<(), jumar_hal::Error>(())
//! ```
//!
//! What these pages show is promised by semantic versioning. Items marked `#[doc(hidden)]` serve
//! jumar's own crates, and may change in any release.

// | Module | Is |
// |---|---|
// | `map` | the memory map and the bus: all that driver and chip share |
// | `firmware` | what hands out memory, queues, notifies and regions |
// | `driver` | the HAL, as descriptor bytes |
// | `model` | the chip's engines |
// | `sched` | who runs the engines, and when |
// | `watch` | the race detector and the trace |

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

#[doc(hidden)]
pub use host::available_memory;
pub use injection::InjectedFault;
pub use machine::{Machine, MachineConfig, Report, Seat, Traffic, Usage};
pub use mode::{Fabric, Mode, Wire};
#[doc(hidden)]
pub use raw::RawMapping;
pub use raw::{RawDevice, RawQueue, RawSendQueue, RegisterBlock};
pub use watch::{Actor, Race, RaceKind, TraceSummary, Unit};
