//! The physical machine ([`Topology`]): where each rank sits, and what links join them. And the
//! logical one ([`Dims`], [`Group`], [`Tree`]): who talks to whom.
//!
//! ```
//! use jumar::topology::{LinkKind, Preset, Topology};
//!
//! let machine = Topology::preset(Preset::Ascend950, 16)?;
//! assert_eq!(machine.place(8).server, 1);
//! assert_eq!(machine.links(0, 7)[0].kind, LinkKind::Direct);
//! assert_eq!(machine.links(0, 8)[0].kind, LinkKind::Switched);
//! # Ok::<(), jumar::topology::TopologyError>(())
//! ```

mod digest;
mod dims;
mod error;
mod export;
mod files;
mod graph;
mod link;
mod lone_server;
mod placement;
mod preset;
mod rates;
mod reach;
mod shape;
mod subset;
mod text;
mod tiers;
mod tree;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use jumar_tables::Chip;

pub use dims::{Dims, DimsError, Direction, Group, MAX_DIMENSIONS};
pub use error::TopologyError;
pub use export::MachineFiles;
pub use files::{FileError, FileErrorKind, RankTable, TableFormat, TopoFile};
pub use link::{Link, LinkKind, Protocols, Switch};
pub use placement::{Place, Placement, Server};
pub use preset::Preset;
pub(crate) use rates::Wire;
pub use shape::Shape;
pub use tree::Tree;
// For the command and the drop-in.
#[doc(hidden)]
pub use {
    export::super_device_id,
    files::{RootInfoFile, read_text},
    text::{id_ranges, quote},
};

pub(crate) use digest::Digest;
pub(crate) use files::json;
use files::{Member, Network};
use graph::Graph;
use reach::Reach;
use tiers::Tiers;

/// The most ranks that a machine can have.
pub const MAX_RANKS: usize = 65536;

/// A machine in which every rank can reach every other, if need be by relay.
/// Clones share their data.
#[derive(Clone, Debug)]
pub struct Topology(Arc<Machine>);

#[derive(Debug)]
struct Machine {
    placement: Placement,
    wiring: Wiring,
    /// Whether a rank table says which device each rank has.
    is_listed: bool,
    is_complete: OnceLock<bool>,
    digest: OnceLock<u64>,
    subsets: subset::Subsets,
}

#[derive(Debug)]
enum Wiring {
    Tiers(Tiers),
    Graph(Graph, Reach),
}

impl Topology {
    /// A standard machine of 1 to [`MAX_RANKS`] ranks, which fill one server after another.
    pub fn preset(preset: Preset, ranks: usize) -> Result<Self, TopologyError> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(TopologyError::RankCount(ranks));
        }
        Ok(Self::filled(preset, ranks, &preset.all_devices()))
    }

    /// A standard machine for the ranks of a logical shape.
    ///
    /// On `950-2d`, dimensions 0 and 1 are the columns and rows that each rack fills, at most
    /// 8 of either, and further dimensions add racks. Elsewhere only the number of ranks counts.
    pub fn preset_for_dims(preset: Preset, dims: &Dims) -> Result<Self, TopologyError> {
        let devices = preset.devices_for(dims)?;
        Ok(Self::filled(preset, dims.ranks() as usize, &devices))
    }

    fn filled(preset: Preset, ranks: usize, devices: &[u32]) -> Self {
        let wiring = Wiring::Tiers(Tiers {
            preset,
            device_ips: Vec::new(),
            origins: Vec::new(),
        });
        Self::new(preset.placement(ranks, devices), wiring, false)
    }

    /// The machine of a rank table, on the chip that its format implies.
    ///
    /// A 2.0 table of more than one rank needs a topology file; the other formats take none.
    pub fn from_rank_table(
        table: &RankTable,
        topo_file: Option<&TopoFile>,
    ) -> Result<Self, TopologyError> {
        Self::from_rank_table_on(table.format().implied_chip(), table, topo_file)
    }

    /// As [`from_rank_table`](Self::from_rank_table), on a given chip.
    pub fn from_rank_table_on(
        chip: Chip,
        table: &RankTable,
        topo_file: Option<&TopoFile>,
    ) -> Result<Self, TopologyError> {
        let format = table.format();
        format.check_chip(chip)?;
        let placement = match (format, chip) {
            // Nothing says that the servers share HCCS switches.
            (TableFormat::V1_0, Chip::Ascend910_93) => table.placement().with_lone_servers(),
            _ => table.placement().clone(),
        };
        let preset = Preset::for_chip(chip);
        match (&table.network, topo_file) {
            (Network::DeviceIps(ips), None) => Ok(Self::tiered(placement, preset, ips.clone())),
            (Network::DeviceIps(_), Some(_)) => Err(TopologyError::UnwantedTopoFile(format)),
            (Network::Levels(members), Some(file)) => {
                Self::described(placement, Arc::clone(members), file)
            }
            (Network::Levels(_), None) if table.ranks() == 1 => {
                Ok(Self::tiered(placement, preset, Vec::new()))
            }
            (Network::Levels(_), None) => Err(TopologyError::NeedsTopoFile),
        }
    }

    /// The one server that a topology file describes: a rank for each peer, in the order of
    /// their local ids, with synthetic addresses.
    pub fn from_topo_file(file: &TopoFile) -> Result<Self, TopologyError> {
        let members = lone_server::members(file).collect();
        Self::described(lone_server::placement(file), members, file)
    }

    fn tiered(placement: Placement, preset: Preset, device_ips: Vec<Option<IpAddr>>) -> Self {
        let tiers = Tiers {
            preset,
            device_ips,
            origins: Vec::new(),
        };
        Self::new(placement, Wiring::Tiers(tiers), true)
    }

    fn described(
        placement: Placement,
        members: Arc<[Member]>,
        file: &TopoFile,
    ) -> Result<Self, TopologyError> {
        let graph = Graph::new(members, file)?;
        let reach = Reach::new(&graph, &placement);
        let parts = reach.parts();
        if parts.len() > 1 {
            let omissions = text::abridge(graph.omissions(&placement), "; ");
            return Err(TopologyError::Disconnected { parts, omissions });
        }
        Ok(Self::new(placement, Wiring::Graph(graph, reach), true))
    }

    fn new(placement: Placement, wiring: Wiring, is_listed: bool) -> Self {
        Self(Arc::new(Machine {
            placement,
            wiring,
            is_listed,
            is_complete: OnceLock::new(),
            digest: OnceLock::new(),
            subsets: subset::Subsets::default(),
        }))
    }

    /// The chip of every device.
    pub fn chip(&self) -> Chip {
        match &self.0.wiring {
            Wiring::Tiers(tiers) => tiers.preset.chip(),
            Wiring::Graph(..) => Chip::Ascend950,
        }
    }

    /// Whether a file says which device each rank has. A preset's ranks can take any.
    pub(crate) fn names_devices(&self) -> bool {
        self.0.is_listed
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

    /// The links from `a` to `b`, usable or not: direct before switched, lower layers first.
    ///
    /// `links(b, a)` has the same links in the same order, with their ends swapped.
    /// A rank has none to itself, and a rank out of range has none at all.
    pub fn links(&self, a: usize, b: usize) -> Vec<Link> {
        if a == b || a.max(b) >= self.ranks() {
            return Vec::new();
        }
        match &self.0.wiring {
            Wiring::Tiers(tiers) => tiers.links(self.placement().places(), a, b),
            Wiring::Graph(graph, _) => graph.links(a, b),
        }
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
        match &self.0.wiring {
            Wiring::Tiers(tiers) => tiers.switches(self.placement().places()),
            Wiring::Graph(graph, _) => graph.switches(),
        }
    }

    /// The ranks that `rank` has a usable link to, rising.
    pub fn neighbours(&self, rank: usize) -> impl Iterator<Item = usize> + use<> {
        let (all, listed) = match &self.0.wiring {
            _ if rank >= self.ranks() => (0..0, Vec::new()),
            Wiring::Graph(_, reach) if !self.is_complete() => (0..0, reach.neighbours(rank)),
            _ => (0..self.ranks(), Vec::new()),
        };
        all.filter(move |&peer| peer != rank).chain(listed)
    }

    /// Whether every pair of ranks has a usable link.
    pub fn is_complete(&self) -> bool {
        *self.0.is_complete.get_or_init(|| match &self.0.wiring {
            Wiring::Tiers(_) => true,
            Wiring::Graph(_, reach) => reach.is_complete(),
        })
    }

    /// A sentence for each edge or level of the files that did not become a link.
    pub fn omissions(&self) -> impl Iterator<Item = String> {
        let graph = match &self.0.wiring {
            Wiring::Tiers(_) => None,
            Wiring::Graph(graph, _) => Some(graph),
        };
        let graph = graph.into_iter();
        graph.flat_map(|graph| graph.omissions(self.placement()))
    }

    /// A fingerprint of chip, places and links that is the same in every process on every host.
    #[doc(hidden)]
    pub fn digest(&self) -> u64 {
        *self.0.digest.get_or_init(|| {
            let mut digest = Digest::new();
            digest.text(self.chip().name());
            for place in self.placement().places() {
                digest.numbers(&[place.server, place.super_pod, place.device_id]);
            }
            match &self.0.wiring {
                Wiring::Tiers(tiers) => tiers.feed(&mut digest),
                Wiring::Graph(graph, _) => graph.feed(self.placement(), &mut digest),
            }
            digest.finish()
        })
    }
}
