//! A machine as the files that a cluster would have.

use jumar_hal::net::LinkProtocol;
use jumar_tables::Chip;

use super::files::{Edge, End, Level, Member, NetType, PortGroup, write};
use super::tiers::{FIRST_SWITCH_PORT, Tier, Tiers};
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
    let first = match tier.kind {
        LinkKind::Switched => FIRST_SWITCH_PORT.into(),
        _ => peer,
    };
    (first..first + tier.ports).map(move |port| format!("{}/{port}", tier.layer))
}

/// The devices that `local_id` meets in a mesh, or a single `None` for a switch.
fn far_ends(tiers: &Tiers, tier: &Tier, local_id: u32) -> Vec<Option<u32>> {
    if tier.kind == LinkKind::Switched {
        return vec![None];
    }
    let place = |device_id| Place {
        server: 0,
        super_pod: 0,
        device_id,
    };
    let mates = (0..peers(tiers)).filter(|&id| tier.joins(place(local_id), place(id)));
    mates.map(Some).collect()
}

fn edges(tiers: &Tiers) -> Vec<Edge> {
    let mut edges = Vec::new();
    for tier in tiers.preset.tiers() {
        let end = |local_id, peer| End {
            local_id,
            ports: port_names(tier, peer).collect(),
        };
        for a in 0..peers(tiers) {
            let far_ends = far_ends(tiers, tier, a).into_iter();
            for b in far_ends.filter(|b| b.is_none_or(|b| b > a)) {
                edges.push(Edge {
                    index: edges.len(),
                    layer_hint: tier.layer,
                    a: end(a, b.unwrap_or(a)),
                    b: b.map(|b| end(b, a)),
                    protocols: tier.protocols,
                    instance: tier.instance,
                    on_host: false,
                    topo_type: if b.is_some() { "1DMESH" } else { "CLOS" },
                });
            }
        }
    }
    edges
}

/// Every rank has all its ports of layer 0, and joins the switches above that some pair needs.
fn members(tiers: &Tiers, placement: &Placement) -> Vec<Member> {
    let (places, all) = (placement.places(), tiers.preset.tiers());
    let is_needed = |tier: &&Tier| {
        let is_apart = |&place: &Place| tier.between.group(place) != tier.between.group(places[0]);
        tier.layer > 0 && places.iter().any(is_apart)
    };
    let needed: Vec<_> = all.iter().filter(is_needed).collect();
    let member = |(rank, &place): (usize, &Place)| {
        let local_id = place.device_id % peers(tiers);
        let groups = |tier: &'static Tier| {
            let far_ends = far_ends(tiers, tier, local_id).into_iter();
            far_ends.map(move |peer| {
                let device_id = peer.unwrap_or(local_id);
                PortGroup {
                    address: tiers.address(tier, rank, Place { device_id, ..place }),
                    ports: port_names(tier, device_id).collect(),
                    plane: "0".into(),
                }
            })
        };
        let in_server = all.iter().filter(|tier| tier.layer == 0);
        let server = Level {
            layer: 0,
            instance: placement.servers()[place.server as usize].id.clone(),
            net_type: NetType::TopoFileDesc,
            groups: in_server.flat_map(groups).collect(),
        };
        let above = needed.iter().map(|&tier| Level {
            layer: tier.layer,
            instance: format!("switch-{}-{}", tier.layer, tier.within.group(place).0),
            net_type: NetType::Clos,
            groups: groups(tier).collect(),
        });
        Member {
            local_id,
            replaces: None,
            levels: [server].into_iter().chain(above).collect(),
        }
    };
    places.iter().enumerate().map(member).collect()
}
