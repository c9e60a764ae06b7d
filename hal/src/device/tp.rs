//! What the UB control plane is asked, and what it answers.

use crate::net::Eid;

/// The kinds of transport path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TpProtocol {
    /// Leaves retries to the link.
    Ctp,
    /// Retransmits end to end.
    Tp,
    /// Routed UB.
    UbRtp,
    /// UB over Ethernet.
    Uboe,
}

/// A route from a port of this device to a peer's. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TpHandle(pub u64);

/// A question that the control plane has not answered yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TpRequest(pub u64);

/// A question for the control plane of the port `local`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TpQuery {
    /// Asks for a TP to `remote`. The reply is [`TpReply::Listed`].
    List {
        /// A port of this device.
        local: Eid,
        /// The peer's port.
        remote: Eid,
        /// The kind of TP.
        protocol: TpProtocol,
    },
    /// Reads attributes. The reply is [`TpReply::Attributes`].
    Read {
        /// The port that listed `tp`.
        local: Eid,
        /// The TP.
        tp: TpHandle,
        /// A mask of the constants of [`TpAttributes`].
        fields: u32,
    },
    /// Writes attributes. The reply is [`TpReply::Written`].
    Write {
        /// The port that listed `tp`.
        local: Eid,
        /// The TP.
        tp: TpHandle,
        /// A mask of the constants of [`TpAttributes`].
        fields: u32,
        /// The values. Those outside `fields` are ignored.
        attributes: TpAttributes,
    },
}

/// The answer to a [`TpQuery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TpReply {
    /// The TP, or `None` if there is no route.
    Listed(Option<TpHandle>),
    /// The fields that were asked for. The others are zero.
    Attributes(TpAttributes),
    /// The fields were written.
    Written,
}

/// The settings of a TP that jumar reads or writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TpAttributes {
    /// How often a packet is sent again.
    pub retries: u8,
    /// The code of the wait for an acknowledgement: 16, 128, 1000 or 4000 ms.
    pub ack_timeout: u8,
    /// For UBOE, the local IP address.
    pub source_ip: [u8; 16],
    /// For UBOE, the peer's IP address.
    pub destination_ip: [u8; 16],
    /// The traffic class of its IP packets.
    pub dscp: u8,
    /// The service level in use.
    pub service_level: u8,
    /// A bit for each service level that it may use.
    pub service_levels: u16,
    /// 0 if `dscp` is the caller's to set.
    pub dscp_mode: u8,
}

impl TpAttributes {
    /// The bit of `retries`.
    pub const RETRIES: u32 = 1 << 0;
    /// The bit of `ack_timeout`.
    pub const ACK_TIMEOUT: u32 = 1 << 1;
    /// The bit of `source_ip`.
    pub const SOURCE_IP: u32 = 1 << 2;
    /// The bit of `destination_ip`.
    pub const DESTINATION_IP: u32 = 1 << 3;
    /// The bits of the MAC addresses and the VLAN, which the backend fills in.
    pub const ETHERNET: u32 = 0xf << 4;
    /// The bit of `dscp`.
    pub const DSCP: u32 = 1 << 8;
    /// The bit of `service_level`.
    pub const SERVICE_LEVEL: u32 = 1 << 10;
    /// The bit of `service_levels`.
    pub const SERVICE_LEVELS: u32 = 1 << 17;
    /// The bit of `dscp_mode`.
    pub const DSCP_MODE: u32 = 1 << 18;
}

/// What a UB port of this device is like.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UbPort {
    /// The deepest send queue that a jetty can have.
    pub max_depth: u32,
    /// Whether the device is a PCIe card, whose TPs all have one priority.
    pub is_pcie_card: bool,
    /// Whether the control plane is new enough to read and write a TP's attributes.
    pub has_tp_attributes: bool,
    /// The device's `qos:dscp,qos:dscp` list, or nothing.
    pub dscp_by_qos: String,
}

impl UbPort {
    /// A port of an ordinary board.
    pub fn new(max_depth: u32) -> Self {
        Self {
            max_depth,
            is_pcie_card: false,
            has_tp_attributes: true,
            dscp_by_qos: String::new(),
        }
    }
}
