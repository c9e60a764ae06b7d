//! The wiring that a 2.0 rank table and a topology file describe together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jumar_hal::net::Address;

use super::digest::Digest;
use super::files::{Edge, End, Level, Member, NetType, PortGroup};
use super::placement::dense_index;
use super::rates::Build;
use super::text::quote;
use super::{Link, LinkKind, Placement, Protocols, Switch, TopoFile, TopologyError};

/// An address, with those of its ports that one edge uses.
type Terminal = (Address, Vec<String>);

type EdgesByEnds = BTreeMap<(u32, Option<u32>), Vec<usize>>;

/// A rank's connection to a switch.
#[derive(Clone, Debug)]
pub(super) struct Attachment {
    /// Equal for one layer, instance, plane and number of ports: such attachments have a path.
    pub switch: u32,
    pub layer: u8,
    pub protocols: Protocols,
    pub on_host: bool,
    plane: String,
    terminal: Terminal,
    instance: u32,
}

/// Holds each rank's attachments. Direct links are looked up when asked for.
#[derive(Debug)]
pub(super) struct Graph {
    pub members: Arc<[Member]>,
    pub edges: Arc<[Edge]>,
    /// The peer whose edges each rank has.
    pub peers: Vec<u32>,
    /// Indices into `edges`, by the peers at their ends.
    edges_by_ends: Arc<EdgesByEnds>,
    /// By rank, lower layers first.
    pub attachments: Vec<Vec<Attachment>>,
}

fn terminal(group: &PortGroup, end: &End) -> Option<Terminal> {
    let shared = end.ports.iter().filter(|port| group.ports.contains(port));
    let ports: Vec<_> = shared.cloned().collect();
    (!ports.is_empty()).then_some((group.address, ports))
}

impl Graph {
    pub fn new(members: Arc<[Member]>, file: &TopoFile) -> Result<Self, TopologyError> {
        let peers = members.iter().enumerate().map(|(rank, member)| {
            let local_id = member.local_id;
            // A file without the spare lends it the edges of the peer that it replaces.
            let mut ids = [local_id].into_iter().chain(member.replaces);
            let peer = ids.find(|id| file.peers.contains(id));
            peer.ok_or(TopologyError::UnknownPeer { rank, local_id })
        });
        let mut edges_by_ends = EdgesByEnds::new();
        for (index, edge) in file.edges.iter().enumerate() {
            let ends = (edge.a.local_id, edge.b.as_ref().map(|b| b.local_id));
            edges_by_ends.entry(ends).or_default().push(index);
        }
        let mut graph = Self {
            peers: peers.collect::<Result<_, _>>()?,
            members: Arc::clone(&members),
            edges: Arc::clone(&file.edges),
            edges_by_ends: Arc::new(edges_by_ends),
            attachments: Vec::new(),
        };
        let mut switches = HashMap::new();
        for (member, &peer) in members.iter().zip(&graph.peers) {
            let mut attachments = Vec::new();
            for level in member.levels.iter().filter(|level| is_built(level)) {
                graph.attach(level, peer, &mut switches, &mut attachments);
            }
            graph.attachments.push(attachments);
        }
        Ok(graph)
    }

    /// The wiring of `ranks`, numbered in that order.
    pub fn subset(&self, ranks: &[usize]) -> Self {
        fn pick<T: Clone>(all: &[T], ranks: &[usize]) -> Vec<T> {
            ranks.iter().map(|&rank| all[rank].clone()).collect()
        }
        Self {
            members: pick(&self.members, ranks).into(),
            edges: Arc::clone(&self.edges),
            peers: pick(&self.peers, ranks),
            edges_by_ends: Arc::clone(&self.edges_by_ends),
            attachments: pick(&self.attachments, ranks),
        }
    }

    fn attach<'a>(
        &self,
        level: &'a Level,
        peer: u32,
        switches: &mut HashMap<(u8, &'a str, &'a str, usize), u32>,
        attachments: &mut Vec<Attachment>,
    ) {
        for group in &level.groups {
            for (edge, terminal) in self.uplinks(peer, group, level.net_type) {
                let key = (
                    level.layer,
                    &*level.instance,
                    &*group.plane,
                    terminal.1.len(),
                );
                let switch = dense_index(switches, key);
                let same = attachments.iter_mut().find(|a| {
                    (a.switch, a.on_host, &a.terminal) == (switch, edge.on_host, &terminal)
                });
                match same {
                    Some(same) => same.protocols = same.protocols.union(edge.protocols),
                    None => attachments.push(Attachment {
                        switch,
                        layer: level.layer,
                        protocols: edge.protocols,
                        on_host: edge.on_host,
                        plane: group.plane.clone(),
                        terminal,
                        instance: edge.instance,
                    }),
                }
            }
        }
    }

    /// The edges by which the address of `group` joins its switch.
    fn uplinks(&self, peer: u32, group: &PortGroup, net_type: NetType) -> Vec<(&Edge, Terminal)> {
        let edges = self.edges_between(peer, None);
        let edges = edges.filter_map(|edge| Some((edge, terminal(group, &edge.a)?)));
        let mut uplinks: Vec<_> = edges.collect();
        if net_type == NetType::Clos {
            // The edges of different layers share ports, and only a device can say which one an
            // address is for. Assume the one with the most of its ports, and the fewest others.
            let fit = |(edge, at): &(&Edge, Terminal)| (at.1.len(), Reverse(edge.a.ports.len()));
            let best = uplinks.iter().map(fit).max();
            uplinks.retain(|uplink| Some(fit(uplink)) == best);
        }
        uplinks
    }

    fn edges_between(&self, low: u32, high: Option<u32>) -> impl Iterator<Item = &Edge> {
        let indices = self.edges_by_ends.get(&(low, high)).into_iter().flatten();
        indices.map(|&index| &self.edges[index])
    }

    fn direct_edges(&self, a: usize, b: usize) -> impl Iterator<Item = &Edge> {
        let [at_a, at_b] = [a, b].map(|rank| &self.members[rank].levels[0]);
        let wired = at_a.instance == at_b.instance && is_built(at_a) && is_built(at_b);
        let (a, b) = (self.peers[a], self.peers[b]);
        let edges = self.edges_between(a.min(b), Some(a.max(b)));
        edges.filter(move |_| wired)
    }

    fn direct_terminals(&self, rank: usize, edge: &Edge) -> Vec<Terminal> {
        let end = edge.end_at(self.peers[rank]);
        let groups = self.members[rank].levels[0].groups.iter();
        groups.filter_map(|group| terminal(group, end?)).collect()
    }

    pub fn direct_links(&self, a: usize, b: usize) -> impl Iterator<Item = Link> {
        self.direct_edges(a, b).flat_map(move |edge| {
            let remotes = self.direct_terminals(b, edge);
            let mut links = Vec::new();
            for local in self.direct_terminals(a, edge) {
                links.extend(remotes.iter().map(|remote| Link {
                    on_host: edge.on_host,
                    instance: edge.instance,
                    ..direct_link(&local, remote, edge.protocols)
                }));
            }
            links
        })
    }

    fn switched_links(&self, a: usize, b: usize) -> Vec<Link> {
        let mut links = Vec::new();
        for local in &self.attachments[a] {
            let remotes = self.attachments[b].iter();
            for remote in remotes.filter(|remote| remote.switch == local.switch) {
                let common = local.protocols.iter();
                let common: Protocols = common.filter(|&p| remote.protocols.contains(p)).collect();
                if common != Protocols::default() {
                    links.push(Link {
                        kind: LinkKind::Switched,
                        layer: local.layer,
                        on_host: local.on_host || remote.on_host,
                        instance: local.instance,
                        plane: Some(local.plane.clone()),
                        ..direct_link(&local.terminal, &remote.terminal, common)
                    });
                }
            }
        }
        // A Clos instance has one path per plane: the widest of those that can be used.
        links.sort_by_cached_key(|l| (l.layer, l.plane.clone(), !l.is_usable(), Reverse(l.ports)));
        let clos_at_0 = self.members[a].levels[0].net_type == NetType::Clos;
        links.dedup_by(|x, y| {
            (x.layer > 0 || clos_at_0) && (x.layer, &x.plane) == (y.layer, &y.plane)
        });
        links
    }

    pub fn links(&self, a: usize, b: usize) -> Vec<Link> {
        // Both ends must choose the same paths in the same order, so the lower rank decides.
        let (low, high) = (a.min(b), a.max(b));
        let mut links: Vec<_> = self.direct_links(low, high).collect();
        links.append(&mut self.switched_links(low, high));
        for link in links.iter_mut().filter(|_| a == high) {
            std::mem::swap(&mut link.local, &mut link.remote);
            std::mem::swap(&mut link.local_ports, &mut link.remote_ports);
        }
        links
    }

    /// How the first usable link is built, found without making any.
    pub fn first_build(&self, a: usize, b: usize) -> Option<Build> {
        let ports_at = |rank: usize, edge: &Edge| {
            let end = edge.end_at(self.peers[rank])?;
            let groups = self.members[rank].levels[0].groups.iter();
            let shared = groups.map(|g| end.ports.iter().filter(|p| g.ports.contains(p)).count());
            shared.max().filter(|&count| count > 0)
        };
        let direct = self.direct_edges(a, b).find_map(|edge| {
            edge.protocols.usable(edge.on_host).next()?;
            let ports = ports_at(a, edge)?.min(ports_at(b, edge)?);
            Some((LinkKind::Direct, edge.protocols, ports))
        });
        let reaches_b = |local: &&Attachment| {
            let mut remotes = self.attachments[b].iter().filter(|r| !r.on_host);
            remotes.any(|remote| {
                let mut spoken = local.protocols.usable(local.on_host);
                remote.switch == local.switch && spoken.any(|p| remote.protocols.contains(p))
            })
        };
        let (kind, protocols, ports) = direct.or_else(|| {
            let shared = self.attachments[a].iter().filter(reaches_b);
            let best =
                shared.min_by_key(|at| (at.layer, &at.plane, Reverse(at.terminal.1.len())))?;
            Some((LinkKind::Switched, best.protocols, best.terminal.1.len()))
        })?;
        Some(Build {
            kind,
            protocols,
            ports: ports as u32,
        })
    }

    pub fn switches(&self) -> Vec<Switch> {
        let mut switches = BTreeMap::new();
        for (rank, attachments) in self.attachments.iter().enumerate() {
            for attachment in attachments {
                let switch = switches.entry((attachment.layer, attachment.switch));
                let switch = switch.or_insert_with(|| Switch {
                    layer: attachment.layer,
                    protocols: attachment.protocols,
                    ports: attachment.terminal.1.len() as u32,
                    on_host: true,
                    plane: Some(attachment.plane.clone()),
                    members: Vec::new(),
                });
                switch.protocols = switch.protocols.union(attachment.protocols);
                switch.on_host &= attachment.on_host;
                switch.members.push((rank, attachment.terminal.0));
            }
        }
        let joins_two = |s: &Switch| s.members.iter().any(|member| member.0 != s.members[0].0);
        switches.into_values().filter(joins_two).collect()
    }

    /// What the files ask for but does not become a link, and why.
    pub fn omissions(&self, placement: &Placement) -> impl Iterator<Item = String> {
        let dropped = placement.pairs_in_servers().flat_map(move |(a, b)| {
            self.direct_edges(a, b).filter_map(move |edge| {
                let lacks_address = |&rank: &usize| self.direct_terminals(rank, edge).is_empty();
                let rank = [a, b].into_iter().find(lacks_address)?;
                let port = quote(edge.end_at(self.peers[rank])?.ports.first()?);
                Some(format!(
                    "edge_list[{}] between ranks {a} and {b} is dropped, \
                     as rank {rank} has no layer-0 address on port {port}",
                    edge.index
                ))
            })
        });
        let inert = self.members.iter().enumerate().flat_map(|(rank, member)| {
            let levels = member.levels.iter();
            levels.filter_map(move |level| match level.net_type {
                NetType::Inert(name) => Some(format!(
                    "net_type {name} gives rank {rank} no network at layer {}",
                    level.layer
                )),
                _ => None,
            })
        });
        dropped.chain(inert)
    }

    pub fn feed(&self, placement: &Placement, digest: &mut Digest) {
        for (a, b) in placement.pairs_in_servers() {
            for link in self.direct_links(a, b) {
                let on_host = link.on_host.into();
                digest.numbers(&[a as u32, b as u32, link.ports, link.instance, on_host]);
                digest.protocols(link.protocols);
                digest.address(link.local);
                digest.address(link.remote);
            }
        }
        for (rank, attachments) in (0..).zip(&self.attachments) {
            for a in attachments {
                let (ports, on_host) = (a.terminal.1.len() as u32, a.on_host.into());
                digest.numbers(&[rank, a.switch, a.layer.into(), ports, a.instance, on_host]);
                digest.protocols(a.protocols);
                digest.address(a.terminal.0);
                digest.text(&a.plane);
            }
        }
    }
}

fn is_built(level: &Level) -> bool {
    !matches!(level.net_type, NetType::Inert(_))
}

fn direct_link(local: &Terminal, remote: &Terminal, protocols: Protocols) -> Link {
    Link {
        ports: local.1.len().min(remote.1.len()) as u32,
        local_ports: local.1.clone(),
        remote_ports: remote.1.clone(),
        ..Link::direct(local.0, remote.0, protocols)
    }
}
