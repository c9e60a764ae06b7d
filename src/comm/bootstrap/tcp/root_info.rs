//! What the host of a meeting hands to the ranks.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use jumar_hal::{Error, ErrorKind, Result};

use super::wire::VERSION;
use super::{Invitation, Key, check_address, own_address};

/// The address of a [`Rendezvous`](crate::Rendezvous), and the secret that admits to it.
///
/// As text it is `jumar-VERSION/ADDRESS/SECRET`. The text and the bytes contain the secret, so
/// keep them out of logs. `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct RootInfo(pub(in crate::comm::bootstrap) Invitation);

impl RootInfo {
    /// The size of HCCL's root info.
    pub const BYTES: usize = 4108;

    /// A new secret, with no port yet.
    pub(in crate::comm::bootstrap) fn draw() -> Result<Invitation> {
        let mut key = Key::default();
        getrandom::fill(&mut key).map_err(|error| {
            ErrorKind::Runtime.because(format_args!("the system has no random numbers: {error}"))
        })?;
        Ok(Invitation {
            address: own_address(0),
            key,
            is_from_table: false,
        })
    }

    /// Where the host listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The text, then zeros.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let (text, mut bytes) = (self.to_string(), [0; Self::BYTES]);
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave, up to the first zero.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).parse()
    }
}

/// No error repeats the text, since it may hold a secret.
impl FromStr for RootInfo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |why: &str| ErrorKind::InvalidArgument.because(why);
        let parse = || {
            let rest = text.trim().strip_prefix("jumar-");
            let (version, rest) = rest
                .and_then(|rest| rest.split_once('/'))
                .and_then(|(version, rest)| Some((version.parse::<u32>().ok()?, rest)))
                .ok_or_else(|| invalid("expected jumar-VERSION/ADDRESS/SECRET"))?;
            if version != VERSION {
                return Err(ErrorKind::Unsupported.because(format_args!(
                    "its format version is {version}, expected {VERSION}"
                )));
            }
            let (address, secret) = rest.split_once('/').unwrap_or((rest, ""));
            let address = address
                .parse()
                .map_err(|_| invalid("expected an IP address and a port after the version"))?;
            check_address(address)?;
            let key = u128::from_str_radix(secret, 16)
                .ok()
                .filter(|_| secret.len() == 32 && !secret.starts_with('+'))
                .ok_or_else(|| invalid("expected a secret of 32 hex digits after the address"))?;
            Ok(Self(Invitation {
                address,
                key: key.to_be_bytes(),
                is_from_table: false,
            }))
        };
        parse().map_err(|error| error.context("root info"))
    }
}

impl fmt::Display for RootInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secret = u128::from_be_bytes(self.0.key);
        write!(f, "jumar-{VERSION}/{}/{secret:032x}", self.address())
    }
}

impl fmt::Debug for RootInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RootInfo({})", self.address())
    }
}
