//! The 950's topology file.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use jumar_hal::net::LinkProtocol;

use super::node::{ANY_LENGTH, ANY_U32, NOT_EMPTY, Node, check_unique};
use super::rank_list::{MAX_LAYER, SPARE};
use super::{FileErrorKind, Result, is_rank_table, is_version, json, load};
use crate::topology::Protocols;

const MAX_MIB: u64 = 4;
/// Every rank repeats the work for its peer's edges. A full mesh of a rack needs 64.
const MAX_EDGES_PER_PEER: usize = 256;
const TOPO_TYPES: &[&str] = &["CLOS", "1DMESH", "2DMESH", "A3_SERVER", "A2_AX_SERVER"];

/// The checked wiring of one 950 server or rack. It applies to every layer-0 instance of a table.
#[derive(Clone, Debug)]
pub struct TopoFile {
    /// The local ids, rising.
    pub(in crate::topology) peers: Vec<u32>,
    pub(in crate::topology) edges: Arc<[Edge]>,
}

#[derive(Debug)]
pub struct Edge {
    /// Its place in `edge_list`.
    pub index: usize,
    /// `net_layer`. A table's ports decide the layer, so this counts only where there is no table.
    pub layer_hint: u8,
    /// The end with the lower local id.
    pub a: End,
    /// None for an edge to a switch.
    pub b: Option<End>,
    pub protocols: Protocols,
    pub instance: u32,
    pub on_host: bool,
    pub topo_type: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct End {
    pub local_id: u32,
    pub ports: BTreeSet<String>,
}

impl Edge {
    pub fn end_at(&self, local_id: u32) -> Option<&End> {
        let mut ends = [&self.a].into_iter().chain(&self.b);
        ends.find(|end| end.local_id == local_id)
    }
}

impl TopoFile {
    /// Reads a topology file of at most 4 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load(path.as_ref(), MAX_MIB, Self::parse)
    }

    /// Reads a topology file from JSON in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let value = json::parse(bytes, MAX_MIB, &[])?;
        let root = Node::root(&value)?;
        if is_rank_table(&root) && !root.has("peer_list") {
            let problem = "this is a rank table, not a topology file";
            return Err(root.refuse(FileErrorKind::WrongFormat, problem));
        }
        let version = root.field("version")?;
        if !is_version(&version, "2.0") {
            let problem = format!("found {}, expected \"2.0\"", version.shown());
            return Err(version.refuse(FileErrorKind::WrongFormat, problem));
        }
        let peers = read_peers(&root)?;
        let edges = read_edges(&root, &peers)?.into();
        Ok(Self { peers, edges })
    }

    /// The local ids of the devices, rising.
    pub fn peers(&self) -> &[u32] {
        &self.peers
    }

    /// How many edges there are, after identical ones are merged.
    #[doc(hidden)]
    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }
}

fn read_peers(root: &Node) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for peer in root.field("peer_list")?.list(1..=SPARE as usize + 1)? {
        let node = peer.field("local_id")?;
        ids.push((node.integer(0..=SPARE)?, node));
    }
    let count = root.field("peer_count")?;
    count.check_count(ids.len(), "entries in peer_list")?;
    check_unique(ids.iter().map(|(id, node)| (id, node)), "as a peer")?;
    let mut peers: Vec<_> = ids.iter().map(|&(id, _)| id).collect();
    peers.sort_unstable();
    Ok(peers)
}

fn read_edges(root: &Node, peers: &[u32]) -> Result<Vec<Edge>> {
    let list = root.field("edge_list")?;
    let nodes = list.list(ANY_LENGTH)?;
    let (mut edges, mut seen) = (Vec::new(), HashSet::new());
    for (index, node) in nodes.iter().enumerate() {
        let edge = read_edge(index, node, peers)?;
        let traits = (edge.protocols, edge.instance, edge.on_host, edge.topo_type);
        if seen.insert((edge.a.clone(), edge.b.clone(), traits)) {
            edges.push(edge);
        }
    }
    let count = root.field("edge_count")?;
    count.check_count(nodes.len(), "entries in edge_list")?;
    for &peer in peers {
        let found = edges.iter().filter_map(|edge| edge.end_at(peer)).count();
        if found > MAX_EDGES_PER_PEER {
            let limit = format!("expected at most {MAX_EDGES_PER_PEER}");
            return Err(list.invalid(format!("found {found} edges of peer {peer}, {limit}")));
        }
    }
    Ok(edges)
}

fn read_edge(index: usize, node: &Node, peers: &[u32]) -> Result<Edge> {
    let link_type = node.field("link_type")?.word(&["PEER2PEER", "PEER2NET"])?;
    let protocols = node.field("protocols")?.list(NOT_EMPTY)?;
    let protocols = protocols.iter().map(read_protocol).collect::<Result<_>>()?;
    let (mut a, mut b) = (read_end(node, "local_a", peers)?, None);
    if link_type == "PEER2PEER" {
        let mut other = read_end(node, "local_b", peers)?;
        if other.local_id == a.local_id {
            return Err(node.field("local_b")?.expected("a peer other than local_a"));
        }
        if other.local_id < a.local_id {
            std::mem::swap(&mut a, &mut other);
        }
        b = Some(other);
    }
    let word_or_first =
        |key, words: &[&'static str]| node.filled(key).map_or(Ok(words[0]), |n| n.word(words));
    let instance = node.get("topo_instance_id").map(|id| id.integer(ANY_U32));
    let layer = node.get("net_layer").map(|n| n.integer(0..=MAX_LAYER));
    Ok(Edge {
        index,
        layer_hint: layer.and_then(Result::ok).unwrap_or(0) as u8,
        a,
        b,
        protocols,
        instance: instance.transpose()?.unwrap_or(0),
        on_host: word_or_first("position", &["DEVICE", "HOST"])? == "HOST",
        topo_type: word_or_first("topo_type", TOPO_TYPES)?,
    })
}

fn read_protocol(node: &Node) -> Result<LinkProtocol> {
    if node.text(ANY_LENGTH)?.eq_ignore_ascii_case("UBG") {
        return Ok(LinkProtocol::UbRtp);
    }
    let names: Vec<_> = LinkProtocol::ALL.iter().map(|p| p.name()).collect();
    node.parsed(&format!("one of {}", names.join(", ")), |name| {
        let mut all = LinkProtocol::ALL.iter().copied();
        all.find(|p| p.name().eq_ignore_ascii_case(name))
    })
}

fn read_end(edge: &Node, key: &str, peers: &[u32]) -> Result<End> {
    let node = edge.field(key)?;
    let local_id = node.integer(0..=SPARE)?;
    if !peers.contains(&local_id) {
        return Err(node.expected("a local_id from peer_list"));
    }
    let ports = edge.field(&format!("{key}_ports"))?.port_names(64)?;
    let ports = ports.into_iter().map(|(name, _)| name.into()).collect();
    Ok(End { local_id, ports })
}
