//! The meeting over TCP. One process keeps it (`hall`) behind a listener (`host`), and each rank
//! has a seat (`remote`) at the end of a connection to that (`line`). A subgroup is a meeting of
//! its own (`branch`).

mod branch;
mod hall;
mod host;
mod line;
mod remote;
mod root_info;
mod wire;

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use jumar_hal::{ErrorKind, Result};

pub(super) use self::branch::{Branch, Directions};
pub(super) use self::host::Host;
pub(super) use self::remote::RemoteSeat;
pub use self::root_info::RootInfo;
use super::spawn;
use crate::plan::Rank;

/// What a rank shows to be admitted.
type Key = [u8; 16];

/// Where a meeting is, and what admits to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Invitation {
    address: SocketAddr,
    key: Key,
    /// Then the host may start after the ranks, and the port may serve one meeting after another.
    is_from_table: bool,
}

impl Invitation {
    pub(super) fn from_table(address: SocketAddr, job: u64, digest: u64) -> Self {
        Self {
            address,
            key: (u128::from(job) << 64 | u128::from(digest)).to_le_bytes(),
            is_from_table: true,
        }
    }
}

/// Where to listen. This and [`check_address`] keep the bootstrap on loopback, unless the caller
/// names an address.
pub(super) fn own_address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Refuses an address that must not be dialled.
fn check_address(address: SocketAddr) -> Result<()> {
    if address.ip().is_loopback() && address.port() != 0 {
        return Ok(());
    }
    Err(ErrorKind::InvalidArgument.because(format_args!(
        "the address is {address}, expected a loopback address and a port from 1 to 65535"
    )))
}

/// What is known of a rank whose process has ended. A `pid` of 0 is unknown.
fn gone(rank: Rank, pid: u32, last_call: Option<String>) -> String {
    let pid = (pid != 0).then(|| format!("pid {pid}"));
    let last_call = last_call.map(|call| format!("last call: {call}"));
    let facts: Vec<_> = pid.into_iter().chain(last_call).collect();
    match facts.is_empty() {
        true => format!("rank {rank} is gone"),
        false => format!("rank {rank} is gone ({})", facts.join(", ")),
    }
}

/// Tells this process from others, also from its forks and from those in other containers.
fn process_tag() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}
