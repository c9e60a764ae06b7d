//! A subgroup's meeting. Its rank 0 hosts it, and mails the invitation through the parent meeting.
//! From then on the two have nothing to do with each other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jumar_hal::{ErrorKind, Result};

use super::line::{Line, Outbox};
use super::wire::Message;
use super::{Host, Invitation, RemoteSeat, RootInfo, check_address};
use crate::comm::bootstrap::{DeviceTag, Group, Topic, fingerprint};
use crate::lock;
use crate::plan::Rank;

pub(in crate::comm::bootstrap) struct Branch {
    parent: Arc<Line>,
    /// As ranks of the parent.
    members: Arc<[Rank]>,
    tag: u64,
    host: OnceLock<Host>,
}

/// How a rank finds its host.
pub(in crate::comm::bootstrap) enum Directions {
    Known(Invitation),
    /// This rank hosts a subgroup of the meeting at that address.
    Own(Invitation, SocketAddr),
    Mailed(Letter),
}

/// An invitation that is on its way.
pub(in crate::comm::bootstrap) struct Letter {
    parent: Arc<Line>,
    from: Rank,
    topic: Topic,
    /// Keeps the parent's line open, also if its communicator is dropped.
    _outbox: Option<Outbox>,
}

impl Branch {
    pub(super) fn new(parent: &Arc<Line>, Group { members, tag }: Group) -> Self {
        Self {
            parent: Arc::clone(parent),
            members,
            tag,
            host: OnceLock::new(),
        }
    }

    /// Takes the seat of `rank` of the group.
    pub(in crate::comm::bootstrap) fn attend(
        &self,
        rank: Rank,
        device: DeviceTag,
        timeout: Duration,
    ) -> Result<RemoteSeat> {
        let (parent, outbox) = (&self.parent, self.parent.outbox.upgrade());
        let directions = if rank == 0 {
            let mut invitation = RootInfo::draw()?;
            if !parent.origin.ip().is_loopback() {
                invitation.address.set_ip(address_towards(parent.origin)?);
            }
            let host = Host::listen(invitation)?;
            let invitation = self.host.get_or_init(|| host).invitation();
            let text = [&invitation.key, invitation.address.to_string().as_bytes()].concat();
            let topic = self.next_topic();
            for &member in &self.members[1..] {
                // If the line has ended, the members learn so from the parent's host.
                let mail = Message::Mail(member, topic, text.clone());
                outbox.as_ref().inspect(|outbox| drop(outbox.send(mail)));
            }
            Directions::Own(invitation, parent.origin)
        } else {
            Directions::Mailed(Letter {
                parent: Arc::clone(parent),
                from: self.members[0],
                topic: self.next_topic(),
                _outbox: outbox,
            })
        };
        RemoteSeat::dial(directions, rank, self.members.len() as u32, device, timeout)
    }

    /// Groups of the same members and tag are told apart by the order in which they are made.
    fn next_topic(&self) -> Topic {
        let members = self.members.iter().flat_map(|rank| rank.to_le_bytes());
        let members = fingerprint(members.chain(self.tag.to_le_bytes()));
        let mut state = lock(&self.parent.state);
        let made = state.groups.entry(members).or_default();
        *made += 1;
        let words = [members, *made].into_iter();
        Topic::of_group(fingerprint(words.flat_map(u64::to_le_bytes)))
    }
}

/// This host's address on the network of `peer`. Nothing is sent.
fn address_towards(peer: SocketAddr) -> Result<IpAddr> {
    let any: IpAddr = match peer {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0));
    let address = socket.and_then(|socket| socket.connect(peer).and_then(|()| socket.local_addr()));
    address.map(|address| address.ip()).map_err(|error| {
        ErrorKind::Network.because(format_args!("this host has no route to {peer}: {error}"))
    })
}

impl Directions {
    pub(super) fn origin(&self) -> SocketAddr {
        match self {
            Self::Known(invitation) => invitation.address,
            Self::Own(_, origin) => *origin,
            Self::Mailed(letter) => letter.parent.origin,
        }
    }

    /// The host's address, if it is known from the start.
    pub(super) fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Known(invitation) | Self::Own(invitation, _) => Some(invitation.address),
            Self::Mailed(_) => None,
        }
    }

    /// Polled until there is one.
    pub(super) fn invitation(&self) -> Result<Option<Invitation>> {
        match self {
            Self::Known(invitation) | Self::Own(invitation, _) => Ok(Some(*invitation)),
            Self::Mailed(letter) => letter.open().map_err(|error| error.context("joining")),
        }
    }
}

impl Letter {
    fn open(&self) -> Result<Option<Invitation>> {
        let (parent, from) = (&self.parent, self.from);
        let mut state = lock(&parent.state);
        let Some(text) = state.mail.remove(&(from, self.topic)) else {
            if state.closed.contains(&from) {
                let error = format!("rank 0, the parent's rank {from}, left without joining");
                return Err(ErrorKind::Aborted.because(error).with_rank(0));
            }
            return match parent.failure.get().filter(|_| state.has_ended) {
                Some(cause) => Err(cause.clone().context("the parent has failed")),
                None => Ok(None),
            };
        };
        let parse = || {
            let (key, address) = text.split_first_chunk()?;
            Some(Invitation {
                address: str::from_utf8(address).ok()?.parse().ok()?,
                key: *key,
                is_from_table: false,
            })
        };
        let invitation =
            parse().ok_or_else(|| ErrorKind::Network.because("the invitation is malformed"))?;
        if parent.origin.ip().is_loopback() {
            check_address(invitation.address)?;
        }
        Ok(Some(invitation))
    }
}
