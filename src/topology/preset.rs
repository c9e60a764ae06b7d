//! The standard machines. A new one is a variant, a `Layout` and an entry in `Preset::ALL`.

use std::fmt;

use jumar_hal::net::LinkProtocol;
use jumar_tables::Chip;

use super::placement::Placement;
use super::tiers::{Scope, Tier};
use super::{LinkKind, Protocols};

/// A standard machine, which grows by servers and super pods to any number of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Preset {
    /// `950`: servers that are full meshes of 8, in super pods of 32 servers.
    Ascend950,
    /// `910b`: servers that are full meshes of 8, joined by RoCE.
    Ascend910B,
    /// `910-93`: servers of 16 dies on HCCS switches, in super pods of 48 servers.
    Ascend910_93,
}

struct Layout {
    name: &'static str,
    chip: Chip,
    ranks_per_server: usize,
    servers_per_pod: usize,
    /// Direct tiers first, then by layer.
    tiers: &'static [Tier],
}

const UB: Protocols = Protocols::of(LinkProtocol::UbCtp).union(Protocols::of(LinkProtocol::UbMem));
const UB_TP: Protocols = Protocols::of(LinkProtocol::UbTp);
const HCCS: Protocols = Protocols::of(LinkProtocol::Hccs);
const PCIE: Protocols = Protocols::of(LinkProtocol::Pcie);
const ROCE: Protocols = Protocols::of(LinkProtocol::Roce);

const ASCEND_950: Layout = Layout {
    name: "950",
    chip: Chip::Ascend950,
    ranks_per_server: 8,
    servers_per_pod: 32,
    tiers: &[
        Tier::mesh(LinkKind::Direct, Scope::Server, UB),
        Tier::switch(1, Scope::Server, Scope::SuperPod, UB, 8),
        Tier::switch(2, Scope::SuperPod, Scope::Cluster, UB_TP, 1),
    ],
};

const ASCEND_910B: Layout = Layout {
    name: "910b",
    chip: Chip::Ascend910B,
    ranks_per_server: 8,
    servers_per_pod: usize::MAX,
    tiers: &[
        Tier::mesh(LinkKind::Direct, Scope::Devices(8), HCCS),
        // Only a rank table can fill a server's second module.
        Tier::switch(0, Scope::Devices(8), Scope::Server, PCIE, 1),
        Tier::switch(1, Scope::Server, Scope::Cluster, ROCE, 1),
    ],
};

const ASCEND_910_93: Layout = Layout {
    name: "910-93",
    chip: Chip::Ascend910_93,
    ranks_per_server: 16,
    servers_per_pod: 48,
    tiers: &[
        Tier::mesh(LinkKind::Sio, Scope::Devices(2), HCCS),
        Tier::switch(0, Scope::Devices(2), Scope::Server, HCCS, 1),
        Tier::switch(1, Scope::Server, Scope::SuperPod, HCCS, 1),
        Tier::switch(2, Scope::Server, Scope::Cluster, ROCE, 1),
    ],
};

impl Preset {
    /// Every preset. A chip's default comes before its others.
    pub const ALL: &[Self] = &[Self::Ascend950, Self::Ascend910B, Self::Ascend910_93];

    const fn layout(self) -> &'static Layout {
        match self {
            Self::Ascend950 => &ASCEND_950,
            Self::Ascend910B => &ASCEND_910B,
            Self::Ascend910_93 => &ASCEND_910_93,
        }
    }

    /// The default machine of a chip.
    pub fn for_chip(chip: Chip) -> Self {
        let found = Self::ALL.iter().find(|preset| preset.chip() == chip);
        *found.expect("every chip has a preset")
    }

    /// The chip that the machine is built from.
    pub const fn chip(self) -> Chip {
        self.layout().chip
    }

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        self.layout().name
    }

    /// The ranks in one full server.
    pub const fn ranks_per_server(self) -> usize {
        self.layout().ranks_per_server
    }

    pub(super) const fn tiers(self) -> &'static [Tier] {
        self.layout().tiers
    }

    pub(super) fn placement(self, ranks: usize) -> Placement {
        let layout = self.layout();
        Placement::new((0..ranks).map(|rank| {
            let server = rank / layout.ranks_per_server;
            let pod = server / layout.servers_per_pod;
            let device_id = (rank % layout.ranks_per_server) as u32;
            (format!("server-{server}"), pod, device_id)
        }))
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
