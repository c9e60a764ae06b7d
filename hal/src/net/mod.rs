//! Addresses, links, transport paths and connections.
//!
//! | To | Use |
//! |---|---|
//! | name a port | [`Address`], [`Eid`], and the vendor's [`Endpoint`] and [`CommAddr`] |
//! | describe a link | [`LinkProtocol`], [`LinkData`], [`UbContext`] |
//! | share the routes between UB ports | [`TpManager`] |
//! | reach a peer | [`Connection`], which takes its own route from the manager |
//!
//! Whatever waits for the control plane is polled, and gives back what it took when it is dropped.

mod address;
mod connection;
mod context;
mod endpoint;
mod link;
mod protocol;
mod route;
mod tp;

use crate::lock;

pub use address::{Address, Eid};
pub use connection::{Connection, ConnectionState, Path};
pub use context::UbContext;
pub use endpoint::{AddressKind, CommAddr, Endpoint, Location, LocationKind};
pub use link::{Deployment, Direction, LinkData, LinkEnd, VnicCache};
pub use protocol::{CommProtocol, LinkProtocol, PortClass};
pub use tp::{
    AttributesAcquire, AttributesLease, LevelRule, Tp, TpAcquire, TpKey, TpLease, TpManager,
};

/// Someone's text, cut to a length that suits a message.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(64) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
