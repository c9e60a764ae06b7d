//! Regular wiring, where the links of a pair follow from the two places alone.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use jumar_hal::net::{Address, LinkProtocol};
use jumar_tables::Chip;

use super::digest::Digest;
use super::rates::Build;
use super::{Link, LinkKind, Place, Preset, Protocols, Switch};

/// A way to divide a machine into groups of devices.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    /// Aligned runs of this many device ids in one server: a package, a module.
    Devices(u32),
    /// The devices of one server that lie above each other, in rows of this many ids.
    Columns(u32),
    Server,
    SuperPod,
    Cluster,
}

impl Scope {
    pub fn group(self, place: Place) -> (u32, u32) {
        match self {
            Self::Devices(run) => (place.server, place.device_id / run),
            Self::Columns(row) => (place.server, place.device_id % row),
            Self::Server => (place.server, 0),
            Self::SuperPod => (place.super_pod, 0),
            Self::Cluster => (0, 0),
        }
    }
}

/// The links of all pairs that lie in different `between` groups and in one `within` group.
#[derive(Debug)]
pub(super) struct Tier {
    pub kind: LinkKind,
    pub layer: u8,
    pub between: Scope,
    pub within: Scope,
    pub protocols: Protocols,
    pub ports: u32,
    /// Tells apart the meshes that a device is in.
    pub instance: u32,
}

impl Tier {
    pub const fn mesh(kind: LinkKind, within: Scope, protocols: Protocols) -> Self {
        Self {
            kind,
            ..Self::switch(0, Scope::Devices(1), within, protocols, 1)
        }
    }

    pub const fn switch(
        layer: u8,
        between: Scope,
        within: Scope,
        protocols: Protocols,
        ports: u32,
    ) -> Self {
        Self {
            kind: LinkKind::Switched,
            layer,
            between,
            within,
            protocols,
            ports,
            instance: 0,
        }
    }

    pub fn joins(&self, a: Place, b: Place) -> bool {
        self.within.group(a) == self.within.group(b)
            && self.between.group(a) != self.between.group(b)
    }
}

/// Mesh ports are numbered by the peer's device id, and switch ports from here by layer.
pub(super) const FIRST_SWITCH_PORT: u16 = 128;

/// An address for a port that no file names, from ranges that no public network routes.
pub(super) fn synthetic_address(chip: Chip, rank: usize, port: u16) -> Address {
    let rank = rank as u16;
    let [high, low] = rank.to_be_bytes();
    Address::from(match chip {
        Chip::Ascend950 => IpAddr::from(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, rank, port)),
        _ => IpAddr::from(Ipv4Addr::new(240, high, low, port as u8)),
    })
}

/// The wiring of a preset, or of a rank table that gives only places. Every pair has a link.
#[derive(Debug)]
pub(super) struct Tiers {
    pub preset: Preset,
    /// The RoCE address of each rank, as far as a table gives them.
    pub device_ips: Vec<Option<IpAddr>>,
    /// In a subset, the number that each rank has in the whole machine. Else empty.
    pub origins: Vec<usize>,
}

impl Tiers {
    pub fn origin(&self, rank: usize) -> usize {
        self.origins.get(rank).copied().unwrap_or(rank)
    }

    pub fn address(&self, tier: &Tier, rank: usize, peer: Place) -> Address {
        let port = match tier.kind {
            LinkKind::Switched => FIRST_SWITCH_PORT + u16::from(tier.layer),
            _ => peer.device_id as u16,
        };
        match self.device_ips.get(rank) {
            Some(&Some(ip)) if tier.protocols.contains(LinkProtocol::Roce) => ip.into(),
            _ => synthetic_address(self.preset.chip(), self.origin(rank), port),
        }
    }

    pub fn links(&self, places: &[Place], a: usize, b: usize) -> Vec<Link> {
        let tiers = self.preset.tiers().iter();
        tiers
            .filter(|tier| tier.joins(places[a], places[b]))
            .map(|tier| {
                let local = self.address(tier, a, places[b]);
                let remote = self.address(tier, b, places[a]);
                Link {
                    kind: tier.kind,
                    layer: tier.layer,
                    ports: tier.ports,
                    instance: tier.instance,
                    ..Link::direct(local, remote, tier.protocols)
                }
            })
            .collect()
    }

    pub fn first_build(&self, a: Place, b: Place) -> Option<Build> {
        let tier = self.preset.tiers().iter().find(|tier| tier.joins(a, b))?;
        Some(Build {
            kind: tier.kind,
            protocols: tier.protocols,
            ports: tier.ports,
        })
    }

    pub fn switches(&self, places: &[Place]) -> Vec<Switch> {
        let mut switches = Vec::new();
        let tiers = self.preset.tiers().iter();
        for tier in tiers.filter(|tier| tier.kind == LinkKind::Switched) {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for (rank, &place) in places.iter().enumerate() {
                let member = (rank, self.address(tier, rank, place));
                let group = tier.within.group(place);
                groups.entry(group).or_default().push(member);
            }
            let in_use = groups.into_values().filter(|members| {
                let first = places[members[0].0];
                members.iter().any(|&(b, _)| tier.joins(first, places[b]))
            });
            switches.extend(in_use.map(|members| Switch {
                layer: tier.layer,
                protocols: tier.protocols,
                ports: tier.ports,
                on_host: false,
                plane: None,
                members,
            }));
        }
        switches
    }

    pub fn feed(&self, digest: &mut Digest) {
        digest.text(self.preset.name());
        for &origin in &self.origins {
            digest.numbers(&[origin as u32]);
        }
        for ip in &self.device_ips {
            digest.address(ip.map(Address::from).unwrap_or_default());
        }
    }
}
