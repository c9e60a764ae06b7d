//! The names of ports.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use super::quoted;
use crate::{Error, ErrorKind, Result};

/// The name of a UB port: 16 bytes in network order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Eid(pub [u8; 16]);

/// The address of a port. An EID is held as the IPv6 address with the same bytes.
///
/// Addresses sort by family, then by their bytes. The scope id counts in no comparison or hash.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    ip: IpAddr,
    scope_id: u32,
}

impl Eid {
    /// Reads exactly 32 hex digits of either case, first byte first.
    pub fn from_hex(text: &str) -> Option<Self> {
        let digits = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let value = u128::from_str_radix(text, 16).ok().filter(|_| digits)?;
        Some(Self(value.to_be_bytes()))
    }

    /// The last byte first, as descriptors and CCU channels hold it.
    #[must_use]
    pub fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }
}

/// As [`Eid::from_hex`]. A printed EID has colons, and so parses as an [`Address`].
impl FromStr for Eid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_hex(text).ok_or_else(|| malformed(text, "an EID", "exactly 32 hex digits"))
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
        self.ip
    }

    /// The address as an EID. An IPv4 address follows twelve zero bytes, with no `ffff`.
    ///
    /// This is not the EID of a UBOE port, which only the device knows.
    pub fn eid(self) -> Eid {
        match self.ip {
            IpAddr::V4(ip) => Eid(ip.to_ipv6_compatible().octets()),
            IpAddr::V6(ip) => Eid(ip.octets()),
        }
    }

    /// The interface of a link-local IPv6 address. It is 0 unless it was set.
    pub fn scope_id(self) -> u32 {
        self.scope_id
    }

    /// Sets the scope id.
    #[must_use]
    pub fn with_scope_id(self, scope_id: u32) -> Self {
        Self { scope_id, ..self }
    }

    /// Whether it is anything but the default, 0.0.0.0.
    pub fn is_valid(self) -> bool {
        self != Self::default()
    }
}

impl Default for Address {
    fn default() -> Self {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED).into()
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        Self { ip, scope_id: 0 }
    }
}

impl From<Eid> for Address {
    fn from(eid: Eid) -> Self {
        IpAddr::from(eid.0).into()
    }
}

/// Reads IPv6 if the text has two colons or more, and IPv4 otherwise.
impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (what, form) = if text.matches(':').nth(1).is_some() {
            (
                "an IPv6 address",
                "up to eight groups of hex digits, and no zone",
            )
        } else {
            (
                "an IPv4 address",
                "four numbers up to 255, with no leading zeros",
            )
        };
        let ip = IpAddr::from_str(text).map_err(|_| malformed(text, what, form))?;
        Ok(ip.into())
    }
}

/// The form in the vendor's logs. [`Address::ip`] and [`Address::eid`] print shorter ones.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (eid, scope_id) = (self.eid(), self.scope_id);
        let IpAddr::V6(ip) = self.ip else {
            return write!(f, "IpAddress[{eid}, AF=IPv4, addr={}]", self.ip);
        };
        write!(f, "IpAddress[{eid}, AF=IPv6, addr=")?;
        // Unlike Rust, glibc prints a dotted quad after exactly six groups of zeros.
        match u32::try_from(ip.to_bits()) {
            Ok(low) if low > 0xffff => write!(f, "::{}", Ipv4Addr::from(low))?,
            _ => write!(f, "{ip}")?,
        }
        write!(f, ", scopeId={scope_id:#x}]")
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        self.ip == other.ip
    }
}

impl Eq for Address {}

impl PartialOrd for Address {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Address {
    fn cmp(&self, other: &Self) -> Ordering {
        self.ip.cmp(&other.ip)
    }
}

impl Hash for Address {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ip.hash(state);
    }
}

fn malformed(text: &str, what: &str, form: &str) -> Error {
    let text = quoted(text);
    ErrorKind::InvalidArgument.because(format_args!("{text} is not {what}: expected {form}"))
}
