//! A machine as the files that a cluster would have.

use jumar_hal::net::LinkProtocol;
use jumar_tables::Chip;

use super::files::{Edge, End, Level, Member, NetType, PortGroup, write};
use super::tiers::{Tier, Tiers};
use super::{LinkKind, Place, Placement, Topology, Wiring};

/// The text of the files that describe a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MachineFiles {
    /// A rank table in the format that implies the machine's chip.
    pub rank_table: String,
    /// On the 950, the wiring of each server.
    pub topo_file: Option<String>,
}

/// The id (SDID) by which a super pod knows a device. It repeats after 1024 servers.
pub fn super_device_id(server: u32, device_id: u32) -> u32 {
    server << 22 | (device_id / 2) << 18 | (device_id % 2) << 16 | device_id
}

impl Topology {
    /// Files that load as the same places, links and addresses.
    ///
    /// A 2.0 table cannot keep two members of a switch apart. So where the 950's preset has
    /// several servers, a pair also gains the links of the switches above its own, after its own.
    pub fn to_files(&self) -> MachineFiles {
        let placement = self.placement();
        let (rank_table, topo_file) = match (&self.0.wiring, self.chip()) {
            (Wiring::Graph(graph, _), _) => (
                write::rank_list(placement, &graph.members),
                Some(write::topo_file(graph.peers.iter().copied(), &graph.edges)),
            ),
            (Wiring::Tiers(tiers), Chip::Ascend950) => (
                write::rank_list(placement, &members(tiers, placement)),
                Some(write::topo_file(0..peers(tiers), &edges(tiers))),
            ),
            (Wiring::Tiers(tiers), chip) => {
                let mut all = tiers.preset.tiers().iter();
                let roce = all.find(|tier| tier.protocols.contains(LinkProtocol::Roce));
                let roce = roce.expect("the 910 family has RoCE");
                let ip = |rank| tiers.address(roce, rank, self.place(rank)).ip();
                (
                    write::server_list(placement, chip == Chip::Ascend910_93, ip),
                    None,
                )
            }
        };
        MachineFiles {
            rank_table,
            topo_file,
        }
    }
}

/// The devices of a full server.
fn peers(tiers: &Tiers) -> u32 {
    tiers.preset.ranks_per_server() as u32
}

/// The names of the ports by which a device joins a switch, or meets `peer` in a mesh.
fn port_names(tier: &Tier, peer: u32) -> impl Iterator<Item = String> {
    let (layer, first) = (
        tier.layer,
        if tier.kind == LinkKind::Switched {
            0
        } else {
            peer
        },
    );
    (first..first + tier.ports).map(move |port| format!("{layer}/{port}"))
}

fn edges(tiers: &Tiers) -> Vec<Edge> {
    let mut edges = Vec::new();
    for tier in tiers.preset.tiers() {
        let end = |local_id, peer| End {
            local_id,
            ports: port_names(tier, peer).collect(),
        };
        for a in 0..peers(tiers) {
            let (topo_type, far_ends) = match tier.kind {
                LinkKind::Switched => ("CLOS", vec![None]),
                _ => ("1DMESH", (a + 1..peers(tiers)).map(Some).collect()),
            };
            for b in far_ends {
                edges.push(Edge {
                    index: edges.len(),
                    layer_hint: tier.layer,
                    a: end(a, b.unwrap_or(a)),
                    b: b.map(|b| end(b, a)),
                    protocols: tier.protocols,
                    instance: 0,
                    on_host: false,
                    topo_type,
                });
            }
        }
    }
    edges
}

/// Every rank has all its mesh ports, and joins the switches that some pair needs.
fn members(tiers: &Tiers, placement: &Placement) -> Vec<Member> {
    let places = placement.places();
    let is_needed = |tier: &&Tier| {
        let is_apart = |&place: &Place| tier.between.group(place) != tier.between.group(places[0]);
        tier.kind != LinkKind::Switched || places.iter().any(is_apart)
    };
    let needed: Vec<_> = tiers.preset.tiers().iter().filter(is_needed).collect();
    let member = |(rank, &place): (usize, &Place)| {
        let local_id = place.device_id % peers(tiers);
        let level = |&tier: &&Tier| {
            let group = |device_id| PortGroup {
                address: tiers.address(tier, rank, Place { device_id, ..place }),
                ports: port_names(tier, device_id).collect(),
                plane: "0".into(),
            };
            let (instance, net_type, groups) = match tier.kind {
                LinkKind::Switched => (
                    format!("switch-{}-{}", tier.layer, tier.within.group(place).0),
                    NetType::Clos,
                    vec![group(local_id)],
                ),
                _ => (
                    placement.servers()[place.server as usize].id.clone(),
                    NetType::TopoFileDesc,
                    (0..peers(tiers))
                        .filter(|&id| id != local_id)
                        .map(group)
                        .collect(),
                ),
            };
            Level {
                layer: tier.layer,
                instance,
                net_type,
                groups,
            }
        };
        Member {
            local_id,
            replaces: None,
            levels: needed.iter().map(level).collect(),
        }
    };
    places.iter().enumerate().map(member).collect()
}
