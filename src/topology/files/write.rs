//! Rank tables and topology files as text.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use jumar_tables::Chip;
use serde_json::{Value, json};

use super::{Edge, Level, Member, NetType, PortGroup};
use crate::topology::tiers::synthetic_address;
use crate::topology::{Placement, super_device_id};

/// Filler addresses are numbered from here, beyond any real port.
const FIRST_FILLER_PORT: u16 = 0xf000;

/// An object of `fields` and one list, with an entry a line. Only one entry is a `Value` at a time,
/// which keeps the largest tables small in memory.
fn document(fields: Value, key: &str, entries: impl Iterator<Item = Value>) -> String {
    let fields = fields.to_string();
    let entries: Vec<_> = entries.map(|entry| entry.to_string()).collect();
    let (start, entries) = (&fields[..fields.len() - 1], entries.join(",\n"));
    format!("{start},\"{key}\":[\n{entries}\n]}}\n")
}

/// Format 1.2 if it has super pods, else 1.0. Their numbers are strings.
pub fn server_list(placement: &Placement, has_pods: bool, ip: impl Fn(usize) -> IpAddr) -> String {
    let (servers, places) = (placement.servers(), placement.places());
    let mut fields = json!({
        "status": "completed",
        "version": if has_pods { "1.2" } else { "1.0" },
        "server_count": servers.len().to_string(),
    });
    if has_pods {
        let mut pods = vec![Vec::new(); placement.super_pods()];
        for server in servers {
            pods[places[server.ranks[0]].super_pod as usize].push(json!({"server_id": server.id}));
        }
        let pod = |(id, list)| json!({"super_pod_id": format!("{id}"), "server_list": list});
        fields["super_pod_list"] = pods.into_iter().enumerate().map(pod).collect();
    }
    let device = |&rank: &usize| {
        let place = places[rank];
        let mut device = json!({
            "device_id": place.device_id.to_string(),
            "device_ip": ip(rank).to_string(),
            "rank_id": rank.to_string(),
        });
        if has_pods {
            device["super_device_id"] = super_device_id(place.server, place.device_id)
                .to_string()
                .into();
        }
        device
    };
    let entries = servers.iter().map(|server| {
        json!({"server_id": server.id, "device": Value::from_iter(server.ranks.iter().map(device))})
    });
    document(fields, "server_list", entries)
}

/// Format 2.0.
pub fn rank_list(placement: &Placement, members: &[Member]) -> String {
    // The format wants equally many addresses of all ranks of an instance. A machine that was
    // made from a topology file alone may need fillers for that, on ports that no edge has.
    let mut most = HashMap::new();
    for level in members.iter().flat_map(|member| &member.levels) {
        let most = most.entry((level.layer, &level.instance)).or_insert(0);
        *most = level.groups.len().max(*most);
    }
    let entry = |(rank, member): (usize, &Member)| {
        let levels = member.levels.iter();
        let levels = levels.map(|it| level(it, rank, most[&(it.layer, &it.instance)]));
        let mut entry = json!({
            "rank_id": rank,
            "local_id": member.local_id,
            "device_id": placement.places()[rank].device_id,
            "level_list": Value::from_iter(levels),
        });
        if let Some(replaced) = member.replaces {
            entry["replaced_local_id"] = replaced.into();
        }
        entry
    };
    let fields = json!({"status": "completed", "version": "2.0", "rank_count": members.len()});
    document(fields, "rank_list", members.iter().enumerate().map(entry))
}

fn level(level: &Level, rank: usize, addresses: usize) -> Value {
    let filler = |index: usize| {
        let port = FIRST_FILLER_PORT + (u16::from(level.layer) << 8) + index as u16;
        port_group(&PortGroup {
            address: synthetic_address(Chip::Ascend950, rank, port),
            ports: vec![format!("unused/{index}")],
            plane: "0".into(),
        })
    };
    let fillers = (level.groups.len()..addresses).map(filler);
    json!({
        "net_layer": level.layer,
        "net_instance_id": level.instance,
        "net_type": match level.net_type {
            NetType::TopoFileDesc => "TOPO_FILE_DESC",
            NetType::Clos => "CLOS",
            NetType::Inert(name) => name,
        },
        "rank_addr_list": Value::from_iter(level.groups.iter().map(port_group).chain(fillers)),
    })
}

fn port_group(group: &PortGroup) -> Value {
    let (kind, addr) = match group.address.ip() {
        IpAddr::V4(ip) => ("IPV4", ip.to_string()),
        IpAddr::V6(ip) => ("EID", format!("{:032x}", ip.to_bits())),
    };
    json!({"addr_type": kind, "addr": addr, "ports": group.ports, "plane_id": group.plane})
}

/// A topology file of `peers`, and of any other peer that an edge names.
pub fn topo_file(peers: impl Iterator<Item = u32>, edges: &[Edge]) -> String {
    let ends = edges
        .iter()
        .flat_map(|edge| [&edge.a].into_iter().chain(&edge.b));
    let peers: BTreeSet<_> = peers.chain(ends.map(|end| end.local_id)).collect();
    let fields = json!({
        "version": "2.0",
        "peer_count": peers.len(),
        "peer_list": Value::from_iter(peers.iter().map(|id| json!({"local_id": id}))),
        "edge_count": edges.len(),
    });
    let entry = |edge: &Edge| {
        let mut entry = json!({
            "link_type": if edge.b.is_some() { "PEER2PEER" } else { "PEER2NET" },
            "net_layer": edge.layer_hint,
            "topo_type": edge.topo_type,
            "topo_instance_id": edge.instance,
            "protocols": Value::from_iter(edge.protocols.iter().map(|protocol| protocol.name())),
            "position": if edge.on_host { "HOST" } else { "DEVICE" },
            "local_a": edge.a.local_id,
            "local_a_ports": edge.a.ports,
        });
        if let Some(b) = &edge.b {
            entry["local_b"] = b.local_id.into();
            entry["local_b_ports"] = json!(b.ports);
        }
        entry
    };
    document(fields, "edge_list", edges.iter().map(entry))
}
