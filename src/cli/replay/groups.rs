//! Which ranks exchange data with each other.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use jumar::topology::Topology;

use super::workload::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupKind {
    Tp,
    Dp,
    Ep,
    DpEp,
}

impl GroupKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tp => "tp",
            Self::Dp => "dp",
            Self::Ep => "ep",
            Self::DpEp => "dp-ep",
        }
    }
}

/// The first pipeline stage: ranks of the shape TP x EP x DP_EP, where TP is fastest.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub ranks: usize,
    tp: usize,
    ep: usize,
}

impl Stage {
    pub fn of(header: &Header, world: usize) -> Result<Self> {
        let &Header { tp, ep, pp, .. } = header;
        let hint = header.world.map_or("; choose another --ranks", |_| "");
        ensure!(
            world.is_multiple_of(tp * ep * pp),
            "{world} ranks are not a multiple of tp {tp} x ep {ep} x pp {pp}{hint}"
        );
        let ranks = world / pp;
        Ok(Self { ranks, tp, ep })
    }

    /// The distance between a group's ranks, and their number.
    fn stride_and_size(self, kind: GroupKind) -> (usize, usize) {
        match kind {
            GroupKind::Tp => (1, self.tp),
            GroupKind::Dp => (self.tp, self.ranks / self.tp),
            GroupKind::Ep => (self.tp, self.ep),
            GroupKind::DpEp => (self.tp * self.ep, self.ranks / self.tp / self.ep),
        }
    }

    pub fn group_size(self, kind: GroupKind) -> usize {
        self.stride_and_size(kind).1
    }

    /// Every group of a kind, in the order of their first ranks.
    pub fn groups(self, kind: GroupKind) -> Vec<Vec<usize>> {
        let (stride, size) = self.stride_and_size(kind);
        let firsts = (0..self.ranks).filter(|rank| (rank / stride).is_multiple_of(size));
        let group = |first: usize| (first..).step_by(stride).take(size).collect();
        firsts.map(group).collect()
    }
}

/// Keeps the first of the groups that lie alike in the machine.
///
/// The model's links and ports belong to devices, and groups of one kind share none. So those
/// that lie alike take equally long.
pub fn keep_representatives(groups: &mut Vec<Vec<usize>>, topology: &Topology) {
    let tie = |a: usize, b: usize| {
        let links = topology.links(a, b).into_iter();
        let links = links.map(|link| (link.kind as u8, link.layer, link.ports));
        let (a, b) = (topology.place(a), topology.place(b));
        let together = [a.server == b.server, a.super_pod == b.super_pod];
        (together, links.collect::<Vec<_>>())
    };
    let mut seen = HashSet::new();
    groups.retain(|group| {
        let ties = |pair: &[usize]| [tie(pair[0], pair[1]), tie(group[0], pair[1])];
        seen.insert(group.windows(2).map(ties).collect::<Vec<_>>())
    });
}
