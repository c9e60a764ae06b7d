//! How one rank reaches another: over which wire, or through whom when they share no link.

use std::cell::OnceCell;
use std::collections::VecDeque;

use super::{Move, Rank};
use crate::topology::{Preset, Topology, Wire};

/// Shortest paths over the usable links.
pub(crate) struct Routes {
    topology: Topology,
    /// The neighbours of each rank, rising. Empty when every pair has a link.
    neighbours: Vec<Vec<Rank>>,
    /// For each destination, the next rank on the way there from every rank.
    next_hops: Vec<OnceCell<Vec<Rank>>>,
}

impl Routes {
    pub(crate) fn of(topology: &Topology) -> Self {
        let ranks = if topology.is_complete() {
            0
        } else {
            topology.ranks()
        };
        let neighbours = |rank| topology.neighbours(rank).map(|peer| peer as Rank).collect();
        Self::new(topology, (0..ranks).map(neighbours).collect())
    }

    /// For a user's plan on no machine in particular: all ranks share links.
    pub(crate) fn complete(ranks: u32) -> Self {
        let any = Topology::preset(Preset::Ascend950, ranks as usize)
            .expect("a plan has no more ranks than a preset can");
        Self::new(&any, Vec::new())
    }

    /// For a connected graph of some of the topology's links.
    pub(crate) fn new(topology: &Topology, neighbours: Vec<Vec<Rank>>) -> Self {
        Self {
            topology: topology.clone(),
            next_hops: vec![OnceCell::new(); neighbours.len()],
            neighbours,
        }
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The wire of two ranks that are linked.
    pub(crate) fn wire(&self, from: Rank, to: Rank) -> Wire {
        self.topology.wire(from, to)
    }

    /// The wire that the data of `step` takes.
    pub(crate) fn wire_of(&self, step: &Move) -> Wire {
        match step.reduces {
            true => self.topology.reducing_wire(step.from.rank, step.to.rank),
            false => self.wire(step.from.rank, step.to.rank),
        }
    }

    /// How far round `to` is from `from`: in servers, in packages of two, and within one. The peers
    /// that ranks have at one distance all differ, and are behind the same kind of link.
    pub(crate) fn distance(&self, from: Rank, to: Rank) -> [u32; 3] {
        let [from, to] = [from, to].map(|rank| self.topology.place(rank as usize));
        [
            to.server.wrapping_sub(from.server),
            (to.device_id / 2).wrapping_sub(from.device_id / 2),
            (to.device_id ^ from.device_id) & 1,
        ]
    }

    pub(crate) fn leaves_server(&self, from: Rank, to: Rank) -> bool {
        let server = |rank: Rank| self.topology.place(rank as usize).server;
        server(from) != server(to)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.neighbours.is_empty()
    }

    pub(crate) fn are_linked(&self, a: Rank, b: Rank) -> bool {
        a == b || self.is_complete() || self.neighbours[a as usize].binary_search(&b).is_ok()
    }

    /// The ranks after `from` on the way to `to`, which is the last.
    pub(crate) fn hops(&self, from: Rank, to: Rank) -> impl Iterator<Item = Rank> {
        let next = move |&at: &Rank| match self.are_linked(at, to) {
            true => (at != to).then_some(to),
            false => Some(self.next_hops[to as usize].get_or_init(|| self.search(to))[at as usize]),
        };
        std::iter::successors(Some(from), next).skip(1)
    }

    fn search(&self, to: Rank) -> Vec<Rank> {
        let mut next = vec![None; self.neighbours.len()];
        next[to as usize] = Some(to);
        let mut frontier = VecDeque::from([to]);
        while let Some(near) = frontier.pop_front() {
            // Starting past the destination spreads the relays over the ranks.
            let neighbours = &self.neighbours[near as usize];
            let (below, above) = neighbours.split_at(neighbours.partition_point(|&far| far < to));
            for &far in above.iter().chain(below) {
                if next[far as usize].is_none() {
                    next[far as usize] = Some(near);
                    frontier.push_back(far);
                }
            }
        }
        // A rank that cannot get there is sent straight on, and the checker misses the link.
        next.into_iter().map(|hop| hop.unwrap_or(to)).collect()
    }
}
