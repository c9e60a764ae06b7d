//! What joins two devices.

use std::fmt;

use jumar_hal::net::{Address, LinkProtocol};

/// A set of link protocols.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Protocols(u32);

impl Protocols {
    pub(super) const fn of(protocol: LinkProtocol) -> Self {
        Self(1 << protocol as u32)
    }

    pub(super) const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether `protocol` is in the set.
    pub const fn contains(self, protocol: LinkProtocol) -> bool {
        self.0 & Self::of(protocol).0 != 0
    }

    /// The protocols, in the order of [`LinkProtocol::ALL`].
    pub fn iter(self) -> impl Iterator<Item = LinkProtocol> {
        let all = LinkProtocol::ALL.iter().copied();
        all.filter(move |&protocol| self.contains(protocol))
    }

    /// The protocols over which a device moves data without its host.
    pub(super) fn usable(self, on_host: bool) -> impl Iterator<Item = LinkProtocol> {
        self.iter()
            .filter(move |&protocol| !on_host && protocol != LinkProtocol::Tcp)
    }
}

impl FromIterator<LinkProtocol> for Protocols {
    fn from_iter<I: IntoIterator<Item = LinkProtocol>>(protocols: I) -> Self {
        let sets = protocols.into_iter().map(Self::of);
        sets.fold(Self::default(), Self::union)
    }
}

impl fmt::Debug for Protocols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl fmt::Display for Protocols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(LinkProtocol::name).collect();
        f.pad(&names.join("+"))
    }
}

/// How a link joins its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LinkKind {
    /// A wire that no other pair uses.
    Direct,
    /// The wire between the two dies of a 910_93 package.
    Sio,
    /// A path through switches. A device shares these ports among all its peers.
    Switched,
}

impl LinkKind {
    /// The name in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Sio => "sio",
            Self::Switched => "switched",
        }
    }
}

/// A full-duplex path between two devices, as one of them sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// How the ends are joined.
    pub kind: LinkKind,
    /// The network layer: 0 within a server, and higher as the network grows.
    pub layer: u8,
    /// What both ends speak.
    pub protocols: Protocols,
    /// The address of this end.
    pub local: Address,
    /// The address of the other end.
    pub remote: Address,
    /// The bandwidth coefficient: how many ports work side by side. Always 1 in the 910 family.
    pub ports: u32,
    /// Whether an end belongs to the host instead of the device.
    pub on_host: bool,
    /// The mesh or switch within the layer: a topology file's `topo_instance_id`, 1 for a
    /// column of `950-2d`, else 0.
    pub instance: u32,
    /// The plane of a switched link, where a rank table names it.
    pub plane: Option<String>,
    /// This end's ports, where a topology file names them.
    pub local_ports: Vec<String>,
    /// The other end's ports, where a topology file names them.
    pub remote_ports: Vec<String>,
}

impl Link {
    /// The plainest link, which others are written as changes to.
    pub(super) fn direct(local: Address, remote: Address, protocols: Protocols) -> Self {
        Self {
            kind: LinkKind::Direct,
            layer: 0,
            protocols,
            local,
            remote,
            ports: 1,
            on_host: false,
            instance: 0,
            plane: None,
            local_ports: Vec::new(),
            remote_ports: Vec::new(),
        }
    }

    /// Whether a communicator can use the link: it is not the host's, and speaks more than TCP.
    pub fn is_usable(&self) -> bool {
        self.protocols.usable(self.on_host).next().is_some()
    }
}

/// A switched network, which stands for the links between all pairs of its members.
///
/// A preset uses it only for the pairs that a lower layer of the same fabric does not join.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Switch {
    /// The network layer.
    pub layer: u8,
    /// What any member speaks.
    pub protocols: Protocols,
    /// How many ports each member joins with.
    pub ports: u32,
    /// Whether all members join through their hosts.
    pub on_host: bool,
    /// The plane, where a rank table names it.
    pub plane: Option<String>,
    /// Each rank with the address that it joins by, in rank order.
    pub members: Vec<(usize, Address)>,
}
