//! Programs on the 950's collective communication unit.
//!
//! Reserve a [`Share`] of a die, tie its [`Channel`]s to peers, load instructions, and launch them
//! on a stream. [`jumar_tables::ccu`] has the instructions, and [`Ccu`](crate::Ccu) is the raw
//! interface underneath.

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
