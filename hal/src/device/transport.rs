//! Connections between devices.

use super::{ConnectionId, Exported};
use crate::Result;

/// How a connection reaches its peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionConfig {
    /// By mapping the peer's memory and notifies.
    Mapped,
}

/// The connections of a [`Device`](super::Device).
///
/// Both ends create one, swap what they exported, then connect. One stream at a time may have
/// unfinished tasks on a connection.
pub trait Transport {
    /// Creates this end of a connection, and the record that the other end needs.
    fn create_connection(&self, config: &ConnectionConfig) -> Result<(ConnectionId, Exported)>;

    /// Ties this end to the one that exported `remote`. It does not wait for that end.
    fn connect(&self, local: ConnectionId, remote: &Exported) -> Result<()>;

    /// Destroys this end.
    ///
    /// # Safety
    /// No unfinished task names it.
    unsafe fn destroy_connection(&self, connection: ConnectionId) -> Result<()>;
}
