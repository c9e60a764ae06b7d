//! What a UB connection is made from.

use super::{Address, LinkProtocol};

/// The two ports of a UB connection, and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UbContext {
    protocol: LinkProtocol,
    local: Address,
    remote: Address,
    qos: u8,
    depth: Option<u32>,
}

impl UbContext {
    /// A context with QoS 4 and no depth.
    pub fn new(protocol: LinkProtocol, local: Address, remote: Address) -> Self {
        Self {
            protocol,
            local,
            remote,
            qos: 4,
            depth: None,
        }
    }

    /// Sets the QoS. Anything above 7 becomes 4.
    #[must_use]
    pub fn with_qos(mut self, qos: u32) -> Self {
        self.qos = if qos <= 7 { qos as u8 } else { 4 };
        self
    }

    /// Sets the depth of the send queue. `u32::MAX` unsets it.
    #[must_use]
    pub fn with_depth(mut self, depth: u32) -> Self {
        self.depth = (depth != u32::MAX).then_some(depth);
        self
    }
}
