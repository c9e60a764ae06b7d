//! Format 2.0.

use std::collections::HashMap;
use std::net::IpAddr;

use jumar_hal::net::{Address, Eid};

use super::node::{ANY_U32, Node, check_unique, check_unique_ids, sort_by_rank};
use super::{FileErrorKind, Network, Result};
use crate::topology::{MAX_RANKS, Placement};

/// The local id of a rack's spare device, and the highest there is.
pub const SPARE: u32 = 64;
pub const MAX_LAYER: u32 = 7;
const NET_TYPES: &[&str] = &[
    "CLOS",
    "TOPO_FILE_DESC",
    "1DMESH",
    "2DMESH",
    "A3_SERVER",
    "A2_AX_SERVER",
];

/// A rank's part in the networks.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its peer in the topology file.
    pub local_id: u32,
    /// For the spare, the peer that it stands in for.
    pub replaces: Option<u32>,
    /// Rising from layer 0.
    pub levels: Vec<Level>,
}

#[derive(Clone, Debug)]
pub struct Level {
    pub layer: u8,
    pub instance: String,
    pub net_type: NetType,
    pub groups: Vec<PortGroup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetType {
    TopoFileDesc,
    Clos,
    /// A valid name for which no network is built.
    Inert(&'static str),
}

/// An address and the ports behind it.
#[derive(Clone, Debug)]
pub struct PortGroup {
    pub address: Address,
    pub ports: Vec<String>,
    pub plane: String,
}

/// A rank, with the places that the rules across entries may name.
struct Entry<'a> {
    rank: u32,
    rank_node: Node<'a>,
    local_node: Node<'a>,
    /// The `rank_addr_list` of each level.
    address_lists: Vec<Node<'a>>,
    device_id: u32,
    member: Member,
}

pub fn read(root: &Node) -> Result<(Placement, Network)> {
    let nodes = root.field("rank_list")?.list(1..=MAX_RANKS)?;
    if root.has("topo_file_path") && !nodes[0].has("rank_id") {
        let problem = "no rank_id: this is one host's root-info file, not a rank table";
        return Err(nodes[0].refuse(FileErrorKind::WrongFormat, problem));
    }
    if let Some(detour) = root.filled("detour") {
        detour.word(&["true", "false"])?;
    }
    let mut entries = nodes.iter().map(read_entry).collect::<Result<Vec<_>>>()?;

    let count = root.field("rank_count")?;
    count.check_count(entries.len(), "entries in rank_list")?;
    sort_by_rank(&mut entries, |entry| (entry.rank, &entry.rank_node))?;
    check_local_ids(&entries)?;
    check_address_counts(&entries)?;

    let placement = Placement::new(entries.iter().map(|entry| {
        let levels = &entry.member.levels;
        // Without layer 1, a server is its own super pod.
        let pod = levels.iter().find(|l| l.layer == 1).unwrap_or(&levels[0]);
        let pod = (pod.layer, &pod.instance);
        (levels[0].instance.clone(), pod, entry.device_id)
    }));
    let members = entries.into_iter().map(|entry| entry.member);
    Ok((placement, Network::Levels(members.collect())))
}

fn read_entry<'a>(node: &Node<'a>) -> Result<Entry<'a>> {
    let rank_node = node.field("rank_id")?;
    let rank = rank_node.integer(ANY_U32)?;
    let local_node = node.field("local_id")?;
    let local_id = local_node.integer(0..=SPARE)?;
    let replaced = || node.field("replaced_local_id")?.integer(0..=SPARE - 1);
    let replaces = (local_id == SPARE).then(replaced).transpose()?;
    let device_id = node.field("device_id")?.integer(0..=64)?;
    node.check_ports(&["device_port", "host_port"])?;
    if let Some(control) = node.get("control_plane") {
        AddrType::read(&control)?.address(&control.field("addr")?)?;
        control.field("listen_port")?.integer(1..=65536)?;
    }
    let (mut levels, mut address_lists) = (Vec::new(), Vec::new());
    for level in node.field("level_list")?.list(1..=8)? {
        levels.push(read_level(&level, levels.last())?);
        address_lists.push(level.field("rank_addr_list")?);
    }
    Ok(Entry {
        rank,
        rank_node,
        local_node,
        address_lists,
        device_id,
        member: Member {
            local_id,
            replaces,
            levels,
        },
    })
}

fn read_level(node: &Node, below: Option<&Level>) -> Result<Level> {
    let layer_node = node.field("net_layer")?;
    let layer = layer_node.integer(0..=MAX_LAYER)? as u8;
    match below.map(|level| level.layer) {
        None if layer != 0 => return Err(layer_node.expected("0: every rank starts at layer 0")),
        Some(below) if layer <= below => {
            return Err(layer_node.expected(format!("a layer above the one before it, {below}")));
        }
        _ => {}
    }
    let instance = node.field("net_instance_id")?.text(1..=1024)?.into_owned();
    let net_type = match node.filled("net_type") {
        None => NetType::Clos,
        Some(name) => match name.word(NET_TYPES)? {
            "CLOS" => NetType::Clos,
            "TOPO_FILE_DESC" if layer == 0 => NetType::TopoFileDesc,
            "TOPO_FILE_DESC" => return Err(name.expected("\"CLOS\" above layer 0")),
            other => NetType::Inert(other),
        },
    };
    let groups = node.field("rank_addr_list")?.list(0..=24)?;
    Ok(Level {
        layer,
        instance,
        net_type,
        groups: groups.iter().map(read_group).collect::<Result<_>>()?,
    })
}

fn read_group(node: &Node) -> Result<PortGroup> {
    let addr_type = AddrType::read(node)?;
    let address = addr_type.address(&node.field("addr")?)?;
    let ports = node.field("ports")?.port_names(16)?;
    check_unique_ids(&ports, "as a port")?;
    let plane = node.get("plane_id").map(|plane| plane.text(0..=1024));
    if let Some(backups) = node.get("backup_addr") {
        for backup in backups.list(0..=16)? {
            if addr_type == AddrType::Eid {
                return Err(backups.expected("none: an EID has no backups"));
            }
            addr_type.address(&backup)?;
        }
    }
    Ok(PortGroup {
        address,
        ports: ports.into_iter().map(|(name, _)| name.into()).collect(),
        plane: plane.transpose()?.unwrap_or("0".into()).into(),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AddrType {
    Eid,
    Ipv4,
    Ipv6,
}

impl AddrType {
    fn read(entry: &Node) -> Result<Self> {
        let named = |name: &str| match name.to_ascii_uppercase().as_str() {
            "EID" => Some(Self::Eid),
            "IPV4" => Some(Self::Ipv4),
            "IPV6" => Some(Self::Ipv6),
            _ => None,
        };
        let name = entry.field("addr_type")?;
        name.parsed("\"EID\", \"IPV4\" or \"IPV6\"", named)
    }

    fn address(self, node: &Node) -> Result<Address> {
        match self {
            Self::Eid => node.parsed("an EID of 32 hex digits, without 0x or colons", |text| {
                Eid::from_hex(text).map(Address::from)
            }),
            Self::Ipv4 => node.parsed("an IPv4 address without leading zeros", |text| {
                text.parse().ok().map(|ip| IpAddr::V4(ip).into())
            }),
            Self::Ipv6 => node.parsed("an IPv6 address", |text| {
                text.parse().ok().map(|ip| IpAddr::V6(ip).into())
            }),
        }
    }
}

fn check_local_ids(entries: &[Entry]) -> Result<()> {
    let spares = || entries.iter().filter(|e| e.member.replaces.is_some());
    let spare_ids = spares().map(|spare| ((), &spare.local_node));
    check_unique(spare_ids, "in a table, which may have one spare")?;
    if let Some(spare) = spares().next() {
        let replaced = |entry: &&Entry| Some(entry.member.local_id) == spare.member.replaces;
        if let Some(entry) = entries.iter().find(replaced) {
            let spare = spare.local_node.path();
            let what = format!("another id, as the spare at {spare} replaces this one");
            return Err(entry.local_node.expected(what));
        }
    }
    let ids = entries.iter().map(|entry| {
        let key = (&entry.member.levels[0].instance, entry.member.local_id);
        (key, &entry.local_node)
    });
    check_unique(ids, "in one layer-0 instance")
}

fn check_address_counts(entries: &[Entry]) -> Result<()> {
    let mut firsts = HashMap::new();
    for entry in entries {
        for (level, list) in entry.member.levels.iter().zip(&entry.address_lists) {
            let first = firsts.entry((level.layer, &level.instance));
            let (count, first) = *first.or_insert((level.groups.len(), list));
            if level.groups.len() != count {
                let first = first.path();
                let what = format!("{count} as at {first}, which is in the same instance");
                return Err(list.expected(what));
            }
        }
    }
    Ok(())
}
