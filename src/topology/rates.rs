//! How fast links are, and which of them share their capacity.
//!
//! The figures are the vendor's planning constants, or fitted to timings that others published.
//! Where a chip's is unknown, the 910_93's stands in.

use jumar_hal::net::LinkProtocol;
use jumar_tables::Chip;

use super::{LinkKind, Protocols, Topology, Wiring};

/// The way that bytes take from one rank to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wire {
    /// The resource that they leave by. Transfers that name the same one share its capacity.
    pub sending: u64,
    /// The resource that they arrive by. On a direct link it is `sending`.
    pub receiving: u64,
    pub bytes_per_ns: f64,
    pub latency_ns: f64,
}

/// What decides the speed of a link.
#[derive(Clone, Copy)]
pub(super) struct Build {
    pub kind: LinkKind,
    pub protocols: Protocols,
    pub ports: u32,
}

/// What a link is made of. A device has separate ports for each.
#[derive(Clone, Copy)]
enum Medium {
    Local,
    Sio,
    Mesh,
    Clos,
    Pcie,
    Roce,
}

impl Build {
    /// For a pair that has no link, and whose bytes some other rank would have to relay.
    const NONE: Self = Self {
        kind: LinkKind::Switched,
        protocols: Protocols::of(LinkProtocol::UbTp),
        ports: 1,
    };

    fn medium(self) -> Medium {
        let is_only = |protocol| self.protocols.usable(false).all(|one| one == protocol);
        match self.kind {
            _ if is_only(LinkProtocol::Roce) => Medium::Roce,
            _ if is_only(LinkProtocol::Pcie) => Medium::Pcie,
            LinkKind::Sio => Medium::Sio,
            LinkKind::Direct => Medium::Mesh,
            LinkKind::Switched => Medium::Clos,
        }
    }
}

impl Medium {
    /// Of one port, in one direction.
    fn bytes_per_ns(self, chip: Chip) -> f64 {
        match (self, chip) {
            (Self::Local, Chip::Ascend950) => 750.0,
            (Self::Local, _) => 585.0,
            (Self::Sio, _) => 204.0,
            (Self::Mesh, Chip::Ascend950) => 47.6,
            (Self::Mesh, _) => 18.3,
            (Self::Clos, Chip::Ascend950) => 42.8,
            (Self::Clos, _) => 163.0,
            (Self::Pcie, _) => 54.4,
            (Self::Roce, _) => 23.8,
        }
    }

    fn latency_ns(self, is_in_server: bool) -> f64 {
        match self {
            Self::Local => 0.0,
            Self::Roce => 1500.0,
            Self::Clos if !is_in_server => 2400.0,
            Self::Sio | Self::Mesh | Self::Clos | Self::Pcie => 200.0,
        }
    }
}

impl Topology {
    /// The first usable link from `from` to `to`, or the local copy if they are the same rank.
    ///
    /// # Panics
    /// If either is not below [`ranks`](Self::ranks).
    pub(crate) fn wire(&self, from: u32, to: u32) -> Wire {
        let (a, b, places) = (from as usize, to as usize, self.placement().places());
        let build = match &self.0.wiring {
            _ if a == b => None,
            Wiring::Tiers(tiers) => tiers.first_build(places[a], places[b]),
            Wiring::Graph(graph, _) => graph.first_build(a, b),
        };
        let build = build.unwrap_or(Build::NONE);
        let medium = if a == b {
            Medium::Local
        } else {
            build.medium()
        };
        let resource = |side: u64, rank: u32, detail: u32| {
            (side << 4 | medium as u64) << 56 | u64::from(rank) << 32 | u64::from(detail)
        };
        // Layers that list as many ports of one medium list the same ones.
        let (sending, receiving) = match build.kind {
            LinkKind::Switched if a != b => {
                (resource(1, from, build.ports), resource(2, to, build.ports))
            }
            _ => (resource(0, from, to), resource(0, from, to)),
        };
        Wire {
            sending,
            receiving,
            bytes_per_ns: medium.bytes_per_ns(self.chip()) * f64::from(build.ports),
            latency_ns: medium.latency_ns(places[a].server == places[b].server),
        }
    }

    /// As [`wire`](Self::wire), for bytes that are combined with those at their destination.
    pub(crate) fn reducing_wire(&self, from: u32, to: u32) -> Wire {
        let mut wire = self.wire(from, to);
        if from == to && self.chip() == Chip::Ascend950 {
            wire.bytes_per_ns = 483.0;
        }
        wire
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::{Preset, RankTable, TopoFile};

    #[test]
    fn each_link_has_the_rate_of_its_medium_and_ports() {
        for (preset, to, bytes_per_ns, latency_ns) in [
            (Preset::Ascend950, 0, 750.0, 0.0),
            (Preset::Ascend950, 7, 47.6, 200.0),
            (Preset::Ascend950, 8, 8.0 * 42.8, 2400.0),
            (Preset::Ascend950, 256, 42.8, 2400.0),
            (Preset::Ascend910B, 7, 18.3, 200.0),
            (Preset::Ascend910B, 8, 23.8, 1500.0),
            (Preset::Ascend910_93, 1, 204.0, 200.0),
            (Preset::Ascend910_93, 2, 163.0, 200.0),
            (Preset::Ascend910_93, 16, 163.0, 2400.0),
            (Preset::Ascend910_93, 768, 23.8, 1500.0),
        ] {
            let wire = Topology::preset(preset, 1024).unwrap().wire(0, to);
            let found = (wire.bytes_per_ns, wire.latency_ns);
            assert_eq!(found, (bytes_per_ns, latency_ns), "{preset} to {to}");
        }
    }

    #[test]
    fn peers_share_a_port_group_but_not_a_mesh_link() {
        let machine = Topology::preset(Preset::Ascend950, 24).unwrap();
        let wire = |from, to| machine.wire(from, to);
        assert_eq!(wire(0, 1).sending, wire(0, 1).receiving);
        assert_ne!(wire(0, 1).sending, wire(1, 0).sending);
        assert_ne!(wire(0, 1).sending, wire(0, 2).sending);
        assert_eq!(wire(0, 8).sending, wire(0, 16).sending);
        assert_eq!(wire(0, 8).receiving, wire(16, 8).receiving);
        assert_ne!(wire(0, 8).sending, wire(8, 0).receiving);
    }

    #[test]
    fn a_machine_from_files_has_the_wires_of_its_preset() {
        let preset = Topology::preset(Preset::Ascend950, 16).unwrap();
        let files = preset.to_files();
        let table = RankTable::parse(files.rank_table.as_bytes()).unwrap();
        let file = TopoFile::parse(files.topo_file.unwrap().as_bytes()).unwrap();
        let described = Topology::from_rank_table(&table, Some(&file)).unwrap();
        for to in 0..16 {
            assert_eq!(described.wire(3, to), preset.wire(3, to), "to {to}");
        }
    }
}
