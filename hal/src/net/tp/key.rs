//! The name under which a TP is shared.

use std::fmt;
use std::net::IpAddr;

use crate::net::{Address, Eid};
use crate::{Device, ErrorKind, Result, TpProtocol};

/// Callers with equal keys share a TP. The way back has another key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TpKey {
    /// The kind of TP.
    pub protocol: TpProtocol,
    /// A port of this device. For UBOE it is an IPv4 address.
    pub local: Address,
    /// The peer's port, likewise.
    pub remote: Address,
    /// The QoS that was asked for, not the priority that it led to.
    pub qos: u8,
}

impl TpKey {
    /// Only the low 8 bits of `qos` count.
    pub fn new(protocol: TpProtocol, local: Address, remote: Address, qos: u32) -> Self {
        Self {
            protocol,
            local,
            remote,
            qos: qos as u8,
        }
    }

    /// The EID of the port at one of the key's addresses.
    pub(in crate::net) fn eid(&self, address: Address, device: &dyn Device) -> Result<Eid> {
        match (self.protocol, address.ip()) {
            (TpProtocol::Uboe, IpAddr::V4(ip)) => device.uboe_eid(ip),
            (TpProtocol::Uboe, ip) => Err(ErrorKind::InvalidArgument
                .because(format_args!("{ip} is not a UBOE address: expected IPv4"))),
            _ => Ok(address.eid()),
        }
    }
}

impl fmt::Display for TpKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = match self.protocol {
            TpProtocol::Ctp => "CTP",
            TpProtocol::Tp => "TP",
            TpProtocol::UbRtp => "UB_RTP",
            TpProtocol::Uboe => "UBOE",
        };
        let (local, remote, qos) = (self.local.ip(), self.remote.ip(), self.qos);
        write!(f, "{protocol} path from {local} to {remote} at QoS {qos}")
    }
}
