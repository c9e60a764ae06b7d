//! Connections between devices, and the control plane that routes them.

use std::net::{IpAddr, Ipv4Addr};
use std::task::Poll;

use super::{ConnectionId, Exported, TpHandle, TpProtocol, TpQuery, TpReply, TpRequest, UbPort};
use crate::net::{Address, Eid};
use crate::{ErrorKind, Result};

/// How a connection reaches its peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionConfig {
    /// By mapping the peer's memory and notifies.
    Mapped,
    /// Through a UB jetty.
    Ub(JettyConfig),
    /// Through a RoCE queue pair.
    Roce(QueuePairConfig),
}

/// The settings of a UB send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JettyConfig {
    /// The port that listed `tp`.
    pub local: Eid,
    /// The route to the peer.
    pub tp: TpHandle,
    /// The kind of `tp`.
    pub protocol: TpProtocol,
    /// The first packet's sequence number, which all jetties on one TP share.
    pub psn: u32,
    /// From 0 to 15.
    pub priority: u8,
    /// The code of the wait for an acknowledgement, from 0 to 31.
    pub error_timeout: u8,
    /// Requests that can be unfinished at once, from 16 up. By default the backend picks.
    pub depth: Option<u32>,
}

/// The settings of a RoCE queue pair. The default is the vendor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuePairConfig {
    /// The address of this device's port. By default the first that it has.
    pub local: Option<Address>,
    /// The traffic class of its IP packets.
    pub traffic_class: u8,
    /// From 0 to 7.
    pub service_level: u8,
    /// How often a packet is sent again, from 1 to 7.
    pub retries: u8,
    /// The wait for an acknowledgement is 4.096 µs times 2 to this power, from 5 to 20.
    pub ack_timeout: u8,
    /// Requests that can be unfinished at once, from 16 up. By default the backend picks.
    pub depth: Option<u32>,
}

impl JettyConfig {
    /// A jetty on `tp` with priority 2, sequence number 0 and a timeout of 4 s.
    pub fn new(local: Eid, tp: TpHandle, protocol: TpProtocol) -> Self {
        Self {
            local,
            tp,
            protocol,
            psn: 0,
            priority: 2,
            error_timeout: 8,
            depth: None,
        }
    }
}

impl Default for QueuePairConfig {
    fn default() -> Self {
        Self {
            local: None,
            traffic_class: 132,
            service_level: 4,
            retries: 7,
            ack_timeout: 20,
            depth: None,
        }
    }
}

/// The connections of a [`Device`](super::Device).
///
/// Both ends create one, swap what they exported, then connect.
/// [`Connection`](crate::net::Connection) takes these steps, and asks the control plane for what
/// UB needs.
///
/// The tasks on a connection must run in the order of their submission, also across streams. A
/// network connection is of no further use after one of them has failed or was discarded.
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

    /// Describes this device's UB port `local`.
    fn ub_port(&self, _local: Eid) -> Result<UbPort> {
        no_ub()
    }

    /// The EID of the UBOE port with this address, here or on a peer.
    fn uboe_eid(&self, _ip: Ipv4Addr) -> Result<Eid> {
        no_ub()
    }

    /// The address of the virtual NIC of a device of this server. It may be 0.0.0.0.
    fn vnic_address(&self, _physical_id: u32) -> Result<IpAddr> {
        Err(ErrorKind::Unsupported.because("this device knows of no virtual NICs"))
    }

    /// Puts a question to the control plane, and does not wait for the answer.
    fn request_tp(&self, _query: &TpQuery) -> Result<TpRequest> {
        no_ub()
    }

    /// The answer, if it has come. An answer or an error ends the request.
    fn poll_tp(&self, _request: TpRequest) -> Result<Poll<TpReply>> {
        no_ub()
    }

    /// Ends a request whose answer nobody will fetch.
    fn abandon_tp(&self, _request: TpRequest) {}

    /// Gives back a listed TP. It goes once no jetty uses it.
    fn release_tp(&self, _tp: TpHandle) -> Result<()> {
        no_ub()
    }
}

fn no_ub<T>() -> Result<T> {
    Err(ErrorKind::Unsupported.because("this device has no UB"))
}
