//! Addresses, links, transport paths and connections.

mod address;
mod connection;
mod context;
mod protocol;

pub use address::{Address, Eid};
pub use connection::{Connection, ConnectionState, Path};
pub use context::UbContext;
pub use protocol::LinkProtocol;
