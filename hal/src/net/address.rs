//! The names of ports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The name of a UB port: 16 bytes in network order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Eid(pub [u8; 16]);

/// The address of a port. An EID is held as the IPv6 address with the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(IpAddr);

impl Eid {
    /// Reads exactly 32 hex digits of either case, first byte first.
    pub fn from_hex(text: &str) -> Option<Self> {
        let digits = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let value = u128::from_str_radix(text, 16).ok().filter(|_| digits)?;
        Some(Self(value.to_be_bytes()))
    }
}

impl fmt::Display for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = Ipv6Addr::from(self.0).segments();
        write!(f, "{first:04x}")?;
        rest.iter().try_for_each(|group| write!(f, ":{group:04x}"))
    }
}

impl Address {
    /// The address as IP.
    pub fn ip(self) -> IpAddr {
        self.0
    }

    /// The address as an EID. An IPv4 address follows twelve zero bytes, with no `ffff`.
    pub fn eid(self) -> Eid {
        match self.0 {
            IpAddr::V4(ip) => Eid(ip.to_ipv6_compatible().octets()),
            IpAddr::V6(ip) => Eid(ip.octets()),
        }
    }
}

impl Default for Address {
    fn default() -> Self {
        Self(Ipv4Addr::UNSPECIFIED.into())
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        Self(ip)
    }
}

impl From<Eid> for Address {
    fn from(eid: Eid) -> Self {
        Self(Ipv6Addr::from(eid.0).into())
    }
}
