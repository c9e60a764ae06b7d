//! Addresses, links, transport paths and connections.

mod address;
mod protocol;

pub use address::{Address, Eid};
pub use protocol::LinkProtocol;
