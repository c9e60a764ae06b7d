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
//!
//! ```
//! use std::net::IpAddr;
//!
//! use jumar_hal::Chip;
//! use jumar_hal::net::{Connection, ConnectionState, LinkProtocol, Path, UbContext};
//!
//! let machine = jumar_mock::Machine::new(Chip::Ascend950, 2)?;
//! let ports = [1, 2].map(|host| IpAddr::from([127, 0, 0, host]).into());
//! let end = |device: usize| {
//!     let context = UbContext::new(LinkProtocol::UbCtp, ports[device], ports[1 - device]);
//!     let mut end = Connection::new(&machine.npu(device)?, Path::Ub(context));
//!     while end.poll()? == ConnectionState::Init {}
//!     jumar_hal::Result::<_>::Ok(end)
//! };
//! let (mut a, mut b) = (end(0)?, end(1)?);
//! a.import(&b.record()?)?;
//! b.import(&a.record()?)?;
//! assert_eq!([a.state(), b.state()], [ConnectionState::Ready; 2]);
//! # Ok::<(), jumar_hal::Error>(())
//! ```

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
