//! Programs on the 950's collective communication unit.
//!
//! Reserve a [`Share`] of a die, tie its [`Channel`]s to peers, load instructions, and launch them
//! on a stream. [`jumar_tables::ccu`] has the instructions, and [`Ccu`](crate::Ccu) is the raw
//! interface underneath.
//!
//! ```
//! use jumar_hal::Chip;
//! use jumar_hal::ccu::{Launch, Resource, Share};
//! use jumar_tables::ccu::{Instruction, Xn};
//!
//! let npu = jumar_mock::Machine::new(Chip::Ascend950, 1)?.npu(0)?;
//! let needs = [Resource::Instruction, Resource::Xn, Resource::Mission].map(|each| (each, 1));
//! let share = Share::reserve(&npu, 0, &needs)?;
//! let [start, xn, mission] = needs.map(|(each, _)| share.ids(each).start);
//!
//! let load = Instruction::ValueToXn { to: Xn(xn), value: 42, secret: 0 };
//! share.load(start, &load.encode()?)?;
//! let stream = npu.stream()?;
//! // SAFETY: the program touches only a register of the share.
//! unsafe { share.launch(&stream, Launch::new(0, mission as u8, start, 1), [None, None]) }?;
//! stream.synchronize()?;
//! assert_eq!(share.registers(Resource::Xn)?, [42]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod channel;
mod ledger;
mod share;

pub use channel::{Channel, Peer};
pub use jumar_tables::ccu::{Launch, Resource, Token};
pub(crate) use ledger::Ledger;
pub use share::Share;

use std::ops::Range;

/// A run of ids of each [`Resource`].
type Ids = [Range<u16>; Resource::ALL.len()];

/// Releases something now, or as soon as this thread may use a device.
fn release(release: impl FnOnce() + Send + 'static) {
    match crate::safe::host_task::is_running() {
        true => crate::safe::host_task::defer(release),
        false => release(),
    }
}
