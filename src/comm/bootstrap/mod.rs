//! How ranks find each other, swap what their devices export, and see that they agree.

mod board;
mod custody;
mod meeting;
mod sheet;
mod tcp;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use jumar_hal::{Error, ErrorKind, Npu, Result};

pub(super) use self::custody::Deposit;
use self::meeting::Meeting;
use self::sheet::Sheet;
pub use self::tcp::RootInfo;
use self::tcp::{Branch, Directions, Host, Invitation, RemoteSeat, own_address};
use super::signature::Signature;
use crate::plan::Rank;
use crate::topology::{RankTable, Topology};

/// Where the ranks of one communicator meet. Each communicator needs one of its own.
///
/// Over TCP, one process hosts the meeting. When the last clone of the host's rendezvous and the
/// last communicator that joined through it are dropped, the drop waits until the ranks in other
/// processes have left, for at most the timeout.
#[derive(Clone)]
pub struct Rendezvous(Venue);

#[derive(Clone)]
enum Venue {
    /// Sized by the first rank to come.
    InProcess(Arc<OnceLock<Result<Arc<Meeting>>>>),
    Host(Arc<Host>),
    Guest(RootInfo),
    /// Rank 0 starts to host when it joins.
    Table {
        address: SocketAddr,
        /// A hash of the job's name, or 0.
        job: u64,
        host: Arc<OnceLock<Host>>,
    },
    /// Some ranks of a meeting in this process.
    Part(Arc<Meeting>, Group),
    /// Some ranks of a meeting over TCP.
    Branch(Arc<Branch>),
}

/// What a message is about. Each ordered pair of ranks uses a topic once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Topic(u64);

/// The same for two ranks exactly if they use one device: a server, if known, above an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct DeviceTag(u64);

/// One rank's line to the others. All methods may be called from any thread, and none waits for
/// another rank to call.
pub(super) trait Bootstrap: Send + Sync {
    fn send(&self, to: Rank, topic: Topic, bytes: Vec<u8>);

    /// Takes a message, if it has come.
    fn receive(&self, from: Rank, topic: Topic) -> Option<Vec<u8>>;

    /// Polled until the board has compared this rank's call `number` with that of the first rank
    /// to make it. After that it is not asked about `number` again. A mismatch fails every rank.
    fn agree(&self, number: u64, signature: &Signature) -> Poll<Result<()>>;

    /// Posts an error for all ranks, unless there is one already. After it, `failure` is the first
    /// cause; over TCP that takes a short wait for the host.
    fn fail(&self, error: &Error);

    /// The first error of any rank. Every call asks, so it is cheap.
    fn failure(&self) -> Option<Error>;

    /// Says that this rank makes no call after number `last`.
    fn leave(&self, last: u64);

    /// Keeps exports until their importer has released them or is dead.
    fn keep(&self, deposit: Deposit);

    /// Tells `owner` that this rank has released its import of `window`.
    fn release(&self, owner: Rank, window: u32);

    /// Tells all that this rank has released every import, for good.
    fn close(&self);

    /// Something whose drop waits, for a limited time, until this rank's process may end.
    fn lingering(&self) -> Option<Box<dyn Send + Sync>> {
        None
    }

    /// A rank that has left and will never make call `number`.
    fn left_before(&self, number: u64) -> Option<Rank>;

    /// Whether `rank` has closed or is gone. If so, all that it sent to this rank has come.
    fn has_closed(&self, rank: Rank) -> bool;

    /// Where the next group of these ranks meets. This rank is one of them.
    fn subgroup(&self, group: Group) -> Rendezvous;

    /// A number that all ranks of this meeting have, and no others. `None` until it is known.
    fn identity(&self) -> Option<u64>;

    /// The latest collective that this rank has put on the board, if the board is at hand.
    fn last_call(&self) -> Option<String>;

    /// The earliest call up to `number` that some ranks have not reached, and those ranks.
    fn absent(&self, number: u64) -> (u64, Vec<Rank>);
}

/// What the ranks of one subgroup give alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Group {
    /// As ranks of the parent.
    pub(super) members: Arc<[Rank]>,
    pub(super) tag: u64,
}

impl Rendezvous {
    /// For ranks within this process. Give each a clone.
    pub fn in_process() -> Self {
        Self(Venue::InProcess(Arc::default()))
    }

    /// Hosts a meeting on a free loopback port. Ranks join through the rendezvous, or through
    /// [`from_root_info`](Self::from_root_info). Keep it until the job ends, or join through it.
    ///
    /// ```
    /// use jumar::{Rendezvous, RootInfo};
    ///
    /// let (for_this_process, root_info) = Rendezvous::host()?;
    /// let text = root_info.to_string();
    /// let for_another = Rendezvous::from_root_info(&text.parse::<RootInfo>()?);
    /// # Ok::<(), jumar::Error>(())
    /// ```
    pub fn host() -> Result<(Self, RootInfo)> {
        let host = Host::listen(RootInfo::draw()?)?;
        let root_info = RootInfo(host.invitation());
        Ok((Self(Venue::Host(Arc::new(host))), root_info))
    }

    /// The meeting of the host that made `root_info`. Nothing is dialled before a rank joins.
    pub fn from_root_info(root_info: &RootInfo) -> Self {
        Self(Venue::Guest(root_info.clone()))
    }

    /// A meeting that rank 0 hosts on a loopback `port`, by default its `host_port` in `table`.
    ///
    /// Other ranks dial until their timeout, and are admitted if they join with the same topology.
    pub fn from_rank_table(table: &RankTable, port: Option<u16>) -> Result<Self> {
        let invalid = |why| Err(ErrorKind::InvalidArgument.because(why));
        match port.or(table.host_port) {
            None => invalid("no port is given, and the rank table has no host_port for rank 0"),
            Some(0) => invalid("the port is 0, expected 1 to 65535"),
            Some(port) => Ok(Self(Venue::Table {
                address: own_address(port),
                job: 0,
                host: Arc::default(),
            })),
        }
    }

    /// A meeting that rank 0 hosts at `address`, for processes that a launcher has started.
    ///
    /// Other ranks dial until their timeout, and are admitted if they have the same `job` and
    /// topology. This is the only rendezvous that can leave loopback. Its traffic is not encrypted,
    /// so name another address only on a network that you trust, and make `job` hard to guess.
    pub fn at(address: SocketAddr, job: &str) -> Result<Self> {
        let ip = address.ip();
        if address.port() == 0 || ip.is_unspecified() || ip.is_multicast() {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the address is {address}, expected one of rank 0's host and a port from 1 to 65535"
            )));
        }
        Ok(Self(Venue::Table {
            address,
            job: fingerprint(job.bytes()),
            host: Arc::default(),
        }))
    }

    /// Takes the seat of `rank`. `timeout` bounds whatever goes on in the background.
    pub(super) fn attend(
        &self,
        rank: Rank,
        device: DeviceTag,
        topology: &Topology,
        timeout: Duration,
    ) -> Result<Box<dyn Bootstrap>> {
        let ranks = topology.ranks() as u32;
        let invitation = match &self.0 {
            Venue::InProcess(meeting) => {
                let meeting = meeting.get_or_init(|| Meeting::new(ranks, Sheet::private));
                let seat = meeting.clone()?.take_seat(rank, ranks)?;
                seat.claim(device);
                return Ok(Box::new(seat));
            }
            Venue::Part(whole, group) => return Ok(Box::new(whole.seat_among(group, rank)?)),
            Venue::Branch(branch) => return Ok(Box::new(branch.attend(rank, device, timeout)?)),
            Venue::Host(host) => host.invitation(),
            Venue::Guest(root_info) => root_info.0,
            Venue::Table { address, job, host } => {
                let invitation = Invitation::from_table(*address, *job, topology.digest());
                if rank == 0
                    && (host.get().is_some() || host.set(Host::listen(invitation)?).is_err())
                {
                    return Err(meeting::taken(rank));
                }
                invitation
            }
        };
        let seat = RemoteSeat::dial(Directions::Known(invitation), rank, ranks, device, timeout)?;
        Ok(Box::new(seat))
    }
}

/// The same in every build.
fn fingerprint(bytes: impl Iterator<Item = u8>) -> u64 {
    let mut digest = crate::topology::Digest::new();
    bytes.for_each(|byte| digest.bytes(&[byte]));
    digest.finish()
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread
        .map(drop)
        .map_err(|error| ErrorKind::Runtime.because(format_args!("cannot start a thread: {error}")))
}

impl DeviceTag {
    /// A mock machine numbers all its devices. Real ones know only their place in their server.
    pub(super) fn of(npu: &Npu, topology: &Topology, rank: usize) -> Self {
        let (info, server) = (npu.info(), u64::from(topology.place(rank).server));
        Self(match npu.watch() {
            Some(_) => u64::from(u32::MAX) << 32 | u64::from(info.id),
            None => server << 32 | u64::from(info.physical_id),
        })
    }
}

impl fmt::Display for DeviceTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ((self.0 >> 32) as u32, self.0 as u32) {
            (u32::MAX, id) => write!(f, "device {id}"),
            (server, id) => write!(f, "device {id} of server {server}"),
        }
    }
}

impl Topic {
    pub(super) const CONNECTION: Self = Self::new(0, 0);

    pub(super) const fn new(class: u32, index: u32) -> Self {
        Self((class as u64) << 32 | index as u64)
    }

    /// The same topic for another set of links. Classes are below 2^16.
    pub(super) const fn within(self, scope: u8) -> Self {
        Self(self.0 | (scope as u64) << 48)
    }

    /// The invitation to the group with this fingerprint.
    const fn of_group(fingerprint: u64) -> Self {
        Self(1 << 63 | fingerprint)
    }
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Venue::InProcess(_) => f.write_str("Rendezvous(in process)"),
            Venue::Part(..) | Venue::Branch(_) => f.write_str("Rendezvous(subgroup)"),
            Venue::Host(host) => write!(f, "Rendezvous(host of {:?})", RootInfo(host.invitation())),
            Venue::Guest(root_info) => write!(f, "Rendezvous({root_info:?})"),
            Venue::Table {
                address, job: 0, ..
            } => write!(f, "Rendezvous(rank table, port {})", address.port()),
            Venue::Table { address, .. } => write!(f, "Rendezvous(at {address})"),
        }
    }
}
