//! The vendor's description of a port, in its C layout. Any bytes are a value: kinds are checked
//! when they are converted.

use std::fmt;
use std::net::IpAddr;

use super::{Address, CommProtocol, Eid, LinkProtocol};
use crate::{Error, ErrorKind, Result};

/// One end of a link: the vendor's `EndpointDesc`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Endpoint {
    /// What the port speaks.
    pub protocol: CommProtocol,
    /// Its address.
    pub address: CommAddr,
    /// Where it is.
    pub location: Location,
    reserved: [u8; 52],
}

/// An address of any kind. Only the bytes that its kind uses are compared.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CommAddr {
    /// How `bytes` is read.
    pub kind: AddressKind,
    /// The address, from the first byte on.
    pub bytes: [u8; 36],
}

/// The vendor's `CommAddrType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct AddressKind(pub i32);

/// Where a port is: the vendor's `EndpointLoc`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Location {
    /// On a device or on a host.
    pub kind: LocationKind,
    /// The device's physical id, or the host's id.
    pub id: u32,
    /// The device's id within its super-pod.
    pub super_device_id: u32,
    /// The index of the device's server.
    pub server_index: u32,
    /// The index of the device's super-pod.
    pub super_pod_index: u32,
    reserved: [u8; 44],
}

/// The vendor's `EndpointLocType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct LocationKind(pub i32);

impl Endpoint {
    /// Every byte is 0xff, so every kind is reserved.
    pub const BLANK: Self = Self {
        protocol: CommProtocol::RESERVED,
        address: CommAddr {
            kind: AddressKind::RESERVED,
            bytes: [0xff; 36],
        },
        location: Location {
            kind: LocationKind::RESERVED,
            id: u32::MAX,
            super_device_id: u32::MAX,
            server_index: u32::MAX,
            super_pod_index: u32::MAX,
            reserved: [0xff; 44],
        },
        reserved: [0xff; 52],
    };

    /// The port at `location` that speaks `protocol`.
    pub fn new(protocol: CommProtocol, address: impl Into<CommAddr>, location: Location) -> Self {
        Self {
            protocol,
            address: address.into(),
            location,
            ..Self::BLANK
        }
    }

    /// The protocol of the link from here to `remote`, and the addresses of its ends.
    pub(super) fn link_to(&self, remote: &Self) -> Result<(LinkProtocol, Address, Address)> {
        let here = |error: Error| error.context("local endpoint");
        let there = |error: Error| error.context("remote endpoint");
        Ok((
            self.protocol.try_into().map_err(here)?,
            self.address.try_into().map_err(here)?,
            remote.address.try_into().map_err(there)?,
        ))
    }
}

impl Location {
    /// On the device with this physical id. Its other ids are blank.
    pub fn device(physical_id: u32) -> Self {
        Self {
            kind: LocationKind::DEVICE,
            id: physical_id,
            ..Endpoint::BLANK.location
        }
    }

    /// On the host with this id.
    pub fn host(id: u32) -> Self {
        Self {
            kind: LocationKind::HOST,
            id,
            ..Endpoint::BLANK.location
        }
    }
}

impl LocationKind {
    /// Not filled in.
    pub const RESERVED: Self = Self(-1);
    /// On an NPU.
    pub const DEVICE: Self = Self(0);
    /// On a host.
    pub const HOST: Self = Self(1);
}

impl AddressKind {
    /// Not filled in.
    pub const RESERVED: Self = Self(-1);
    /// Four bytes of IPv4.
    pub const IPV4: Self = Self(0);
    /// Sixteen bytes of IPv6.
    pub const IPV6: Self = Self(1);
    /// A 32-bit number, which names no port.
    pub const ID: Self = Self(2);
    /// The sixteen bytes of an [`Eid`].
    pub const EID: Self = Self(3);

    /// The name in the vendor's header.
    pub const fn name(self) -> &'static str {
        match self {
            Self::RESERVED => "COMM_ADDR_TYPE_RESERVED",
            Self::IPV4 => "COMM_ADDR_TYPE_IP_V4",
            Self::IPV6 => "COMM_ADDR_TYPE_IP_V6",
            Self::ID => "COMM_ADDR_TYPE_ID",
            Self::EID => "COMM_ADDR_TYPE_EID",
            _ => "UNKNOWN_COMM_ADDR_TYPE",
        }
    }

    /// The vendor's `HcclAddressType`, which only the IP kinds have.
    pub fn hccl_address_type(self) -> Result<u32> {
        match self {
            Self::IPV4 => Ok(0),
            Self::IPV6 => Ok(1),
            _ => Err(ErrorKind::NotFound.because(format_args!(
                "address kind {self} has no HcclAddressType: expected IPv4 (0) or IPv6 (1)"
            ))),
        }
    }
}

impl fmt::Display for AddressKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.0, self.name())
    }
}

impl CommAddr {
    fn starting_with(kind: AddressKind, used: &[u8]) -> Self {
        let mut bytes = [0; 36];
        bytes[..used.len()].copy_from_slice(used);
        Self { kind, bytes }
    }

    fn first<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|index| self.bytes[index])
    }

    fn used(&self) -> &[u8] {
        match self.kind {
            AddressKind::IPV4 | AddressKind::ID => &self.bytes[..4],
            AddressKind::IPV6 | AddressKind::EID => &self.bytes[..16],
            _ => &[],
        }
    }
}

impl PartialEq for CommAddr {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.used() == other.used()
    }
}

impl Eq for CommAddr {}

impl From<Eid> for CommAddr {
    fn from(eid: Eid) -> Self {
        Self::starting_with(AddressKind::EID, &eid.0)
    }
}

/// An address that was made from an EID comes back as IPv6.
impl From<Address> for CommAddr {
    fn from(address: Address) -> Self {
        match address.ip() {
            IpAddr::V4(ip) => Self::starting_with(AddressKind::IPV4, &ip.octets()),
            IpAddr::V6(ip) => Self::starting_with(AddressKind::IPV6, &ip.octets()),
        }
    }
}

impl TryFrom<CommAddr> for Address {
    type Error = Error;

    fn try_from(address: CommAddr) -> Result<Self> {
        let verdict = match address.kind {
            AddressKind::IPV4 => return Ok(IpAddr::from(address.first::<4>()).into()),
            AddressKind::IPV6 | AddressKind::EID => return Ok(Eid(address.first()).into()),
            AddressKind::ID | AddressKind::RESERVED => "not supported",
            _ => "invalid",
        };
        Err(ErrorKind::Unsupported.because(format_args!(
            "address kind {} is {verdict}: expected IPv4 (0), IPv6 (1) or EID (3)",
            address.kind
        )))
    }
}
