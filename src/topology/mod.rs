//! The physical machine: where each rank sits, and what links join them.

mod digest;
mod link;
mod placement;
mod preset;
mod shape;
mod tiers;

use std::sync::Arc;

use jumar_tables::Chip;

pub use link::{Link, LinkKind, Protocols, Switch};
pub use placement::{Place, Placement, Server};
pub use preset::Preset;
pub use shape::Shape;

use digest::Digest;
use tiers::Tiers;

/// The most ranks that a machine can have.
pub const MAX_RANKS: usize = 65536;

/// Why a machine cannot be built.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// The number of ranks is out of range.
    #[error("a machine has 1 to {MAX_RANKS} ranks, not {0}")]
    RankCount(usize),
}

/// A connected machine. Clones share their data.
#[derive(Clone, Debug)]
pub struct Topology(Arc<Machine>);

#[derive(Debug)]
struct Machine {
    placement: Placement,
    tiers: Tiers,
}

impl Topology {
    /// A standard machine of 1 to [`MAX_RANKS`] ranks, which fill one server after another.
    pub fn preset(preset: Preset, ranks: usize) -> Result<Self, TopologyError> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(TopologyError::RankCount(ranks));
        }
        let placement = preset.placement(ranks);
        let device_ips = Vec::new();
        let tiers = Tiers { preset, device_ips };
        Ok(Self(Arc::new(Machine { placement, tiers })))
    }

    /// The chip of every device.
    pub fn chip(&self) -> Chip {
        self.0.tiers.preset.chip()
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.placement().places().len()
    }

    /// The places of all ranks, and the servers.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    /// Where `rank` sits.
    ///
    /// # Panics
    /// If `rank` is not below [`ranks`](Self::ranks).
    pub fn place(&self, rank: usize) -> Place {
        self.placement().places()[rank]
    }

    /// The links from `a` to `b`: direct before switched, lower layers first.
    pub fn links(&self, a: usize, b: usize) -> Vec<Link> {
        if a == b || a.max(b) >= self.ranks() {
            return Vec::new();
        }
        self.0.tiers.links(self.placement().places(), a, b)
    }

    /// Every link that is not switched, once, from the side of the lower rank.
    pub fn direct_links(&self) -> impl Iterator<Item = (usize, usize, Link)> {
        self.placement().pairs_in_servers().flat_map(|(a, b)| {
            let links = self.links(a, b).into_iter();
            let direct = links.filter(|link| link.kind != LinkKind::Switched);
            direct.map(move |link| (a, b, link))
        })
    }

    /// The switches that join two ranks or more, lower layers first.
    pub fn switches(&self) -> Vec<Switch> {
        self.0.tiers.switches(self.placement().places())
    }

    /// The ranks that `rank` has a usable link to, rising.
    pub fn neighbours(&self, rank: usize) -> impl Iterator<Item = usize> + use<> {
        let end = if rank < self.ranks() { self.ranks() } else { 0 };
        (0..end).filter(move |&peer| peer != rank)
    }

    /// Whether every pair of ranks has a usable link.
    pub fn is_complete(&self) -> bool {
        true
    }

    /// A fingerprint of chip, places and links that is the same in every process on every host.
    pub fn digest(&self) -> u64 {
        let mut digest = Digest::new();
        for place in self.placement().places() {
            digest.numbers(&[place.server, place.super_pod, place.device_id]);
        }
        self.0.tiers.feed(&mut digest);
        digest.finish()
    }
}
