//! Who can reach whom in a graph, worked out over switches instead of over pairs.

use std::collections::{BTreeMap, HashMap};

use super::Placement;
use super::graph::Graph;
use super::placement::dense_index;

/// The usable links of a graph, as groups of ranks in which all are linked to all.
#[derive(Debug)]
pub(super) struct Reach {
    /// The ranks that share a switch and a protocol.
    groups: Vec<Vec<usize>>,
    /// By rank, its groups, each with its layer.
    memberships: Vec<Vec<(u8, usize)>>,
    /// By rank, the peers that it has a direct link to.
    direct: Vec<Vec<usize>>,
}

impl Reach {
    pub fn new(graph: &Graph, placement: &Placement) -> Self {
        let ranks = placement.places().len();
        let mut reach = Self {
            groups: Vec::new(),
            memberships: vec![Vec::new(); ranks],
            direct: vec![Vec::new(); ranks],
        };
        let mut indices = HashMap::new();
        for (rank, attachments) in graph.attachments.iter().enumerate() {
            for attachment in attachments {
                for protocol in attachment.protocols.usable(attachment.on_host) {
                    let group = dense_index(&mut indices, (attachment.switch, protocol)) as usize;
                    reach.groups.resize(indices.len(), Vec::new());
                    if reach.groups[group].last() != Some(&rank) {
                        reach.groups[group].push(rank);
                        reach.memberships[rank].push((attachment.layer, group));
                    }
                }
            }
        }
        for (a, b) in placement.pairs_in_servers() {
            if graph.direct_links(a, b).any(|link| link.is_usable()) {
                reach.direct[a].push(b);
                reach.direct[b].push(a);
            }
        }
        reach
    }

    /// The peers of `rank` at layer 0, some more than once.
    fn in_server(&self, rank: usize) -> impl Iterator<Item = usize> {
        let groups = self.memberships[rank].iter().filter(|m| m.0 == 0);
        let switched = groups.flat_map(|&(_, group)| &self.groups[group]);
        switched.chain(&self.direct[rank]).copied()
    }

    fn groups_above_server(&self, rank: usize) -> Vec<usize> {
        let groups = self.memberships[rank].iter().filter(|m| m.0 > 0);
        groups.map(|&(_, group)| group).collect()
    }

    pub fn neighbours(&self, rank: usize) -> Vec<usize> {
        let mut peers: Vec<_> = self.in_server(rank).collect();
        for group in self.groups_above_server(rank) {
            peers.extend(&self.groups[group]);
        }
        peers.sort();
        peers.dedup();
        peers.retain(|&peer| peer != rank);
        peers
    }

    pub fn is_complete(&self) -> bool {
        let ranks = self.direct.len();
        if self.groups.iter().any(|group| group.len() == ranks) {
            return true;
        }
        // Ranks on the same upper switches miss the same peers, which layer 0 must then supply.
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for rank in 0..ranks {
            let groups = self.groups_above_server(rank);
            alike.entry(groups).or_default().push(rank);
        }
        alike.iter().all(|(groups, members)| {
            let mut reached = vec![false; ranks];
            for &peer in groups.iter().flat_map(|&group| &self.groups[group]) {
                reached[peer] = true;
            }
            let missed: Vec<_> = (0..ranks).filter(|&peer| !reached[peer]).collect();
            members.iter().all(|&rank| {
                let supplied = |&peer| peer == rank || self.in_server(rank).any(|p| p == peer);
                missed.iter().all(supplied)
            })
        })
    }

    /// The connected parts, each rising, in the order of their lowest ranks.
    pub fn parts(&self) -> Vec<Vec<usize>> {
        let mut rank_seen = vec![false; self.direct.len()];
        let mut group_seen = vec![false; self.groups.len()];
        let mut parts = Vec::new();
        for start in 0..rank_seen.len() {
            let (mut part, mut pending) = (Vec::new(), vec![start]);
            while let Some(rank) = pending.pop() {
                if std::mem::replace(&mut rank_seen[rank], true) {
                    continue;
                }
                part.push(rank);
                pending.extend(&self.direct[rank]);
                for &(_, group) in &self.memberships[rank] {
                    if !std::mem::replace(&mut group_seen[group], true) {
                        pending.extend(&self.groups[group]);
                    }
                }
            }
            if !part.is_empty() {
                part.sort_unstable();
                parts.push(part);
            }
        }
        parts
    }
}
