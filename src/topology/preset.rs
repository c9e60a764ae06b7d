//! The standard machines. A new one is a variant, a `Layout` and an entry in `Preset::ALL`.

use std::fmt;

use jumar_hal::net::LinkProtocol;
use jumar_tables::Chip;

use super::placement::Placement;
use super::tiers::{Scope, Tier};
use super::{Dims, LinkKind, Protocols, TopologyError};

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
    /// `910b-16`: servers of two full meshes of 8 that meet over PCIe, joined by RoCE.
    Ascend910B16,
    /// `950-pod`: racks of eight full meshes of 8 on a switch.
    Ascend950Pod,
    /// `950-4x4`: servers of four full meshes of 4 on a switch.
    Ascend950FourByFour,
    /// `950-16`: servers that are full meshes of 16.
    Ascend950Mesh16,
    /// `950-clos`: servers of 16 that meet through switches alone.
    Ascend950Clos,
    /// `950-2d`: racks of 8 x 8 on a switch, in which each row and each column is a full mesh.
    Ascend950Mesh2D,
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
        // Only `910b-16` or a rank table fills a server's second module.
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

const ASCEND_910B_16: Layout = Layout {
    name: "910b-16",
    ranks_per_server: 16,
    ..ASCEND_910B
};

const ASCEND_950_POD: Layout = Layout {
    name: "950-pod",
    ranks_per_server: 64,
    tiers: &[
        Tier::mesh(LinkKind::Direct, Scope::Devices(8), UB),
        Tier::switch(0, Scope::Devices(1), Scope::Server, UB, 8),
        Tier::switch(1, Scope::Server, Scope::SuperPod, UB, 8),
        Tier::switch(2, Scope::SuperPod, Scope::Cluster, UB_TP, 4),
    ],
    ..ASCEND_950
};

/// For the products whose files end below layer 2, so that they too can grow to any size.
const ASSUMED_LAYER_2: Tier = Tier::switch(2, Scope::SuperPod, Scope::Cluster, UB_TP, 1);

const ASCEND_950_4X4: Layout = Layout {
    name: "950-4x4",
    ranks_per_server: 16,
    tiers: &[
        Tier::mesh(LinkKind::Direct, Scope::Devices(4), UB),
        Tier::switch(0, Scope::Devices(1), Scope::Server, UB, 4),
        // Assumed: the ports of layer 0, as in the rack.
        Tier::switch(1, Scope::Server, Scope::SuperPod, UB, 4),
        ASSUMED_LAYER_2,
    ],
    ..ASCEND_950
};

const ASCEND_950_16: Layout = Layout {
    name: "950-16",
    ranks_per_server: 16,
    tiers: &[
        Tier::mesh(LinkKind::Direct, Scope::Server, UB),
        // Assumed: of 18 ports, those that the mesh and layer 2 leave.
        Tier::switch(1, Scope::Server, Scope::SuperPod, UB, 2),
        ASSUMED_LAYER_2,
    ],
    ..ASCEND_950
};

const ASCEND_950_CLOS: Layout = Layout {
    name: "950-clos",
    ranks_per_server: 16,
    tiers: &[
        Tier::switch(1, Scope::Devices(1), Scope::SuperPod, UB, 8),
        ASSUMED_LAYER_2,
    ],
    ..ASCEND_950
};

/// The devices in a row or column of `950-2d`: a die has mesh ports for seven peers.
pub(super) const GRID_SIDE: u32 = 8;

const ASCEND_950_2D: Layout = Layout {
    name: "950-2d",
    ranks_per_server: (GRID_SIDE * GRID_SIDE) as usize,
    tiers: &[
        Tier::mesh(LinkKind::Direct, Scope::Devices(GRID_SIDE), UB),
        Tier {
            instance: 1,
            ..Tier::mesh(LinkKind::Direct, Scope::Columns(GRID_SIDE), UB)
        },
        Tier::switch(0, Scope::Devices(1), Scope::Server, UB, 4),
        // Assumed: the ports of layer 0, as in the other rack.
        Tier::switch(1, Scope::Server, Scope::SuperPod, UB, 4),
        ASSUMED_LAYER_2,
    ],
    ..ASCEND_950
};

impl Preset {
    /// Every preset. A chip's default comes before its others.
    pub const ALL: &[Self] = &[
        Self::Ascend950,
        Self::Ascend950Pod,
        Self::Ascend950FourByFour,
        Self::Ascend950Mesh16,
        Self::Ascend950Clos,
        Self::Ascend950Mesh2D,
        Self::Ascend910B,
        Self::Ascend910B16,
        Self::Ascend910_93,
    ];

    const fn layout(self) -> &'static Layout {
        match self {
            Self::Ascend950 => &ASCEND_950,
            Self::Ascend910B => &ASCEND_910B,
            Self::Ascend910_93 => &ASCEND_910_93,
            Self::Ascend910B16 => &ASCEND_910B_16,
            Self::Ascend950Pod => &ASCEND_950_POD,
            Self::Ascend950FourByFour => &ASCEND_950_4X4,
            Self::Ascend950Mesh16 => &ASCEND_950_16,
            Self::Ascend950Clos => &ASCEND_950_CLOS,
            Self::Ascend950Mesh2D => &ASCEND_950_2D,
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

    /// The device ids of a full server.
    pub(super) fn all_devices(self) -> Vec<u32> {
        (0..self.ranks_per_server() as u32).collect()
    }

    /// The device ids that a job of this shape takes in each server.
    pub(super) fn devices_for(self, dims: &Dims) -> Result<Vec<u32>, TopologyError> {
        let mut devices = self.all_devices();
        if self == Self::Ascend950Mesh2D {
            let [columns, rows] = [0, 1].map(|at| dims.sizes().get(at).copied().unwrap_or(1));
            if columns.max(rows) > GRID_SIDE {
                return Err(TopologyError::GridSize { columns, rows });
            }
            devices.retain(|id| id % GRID_SIDE < columns && id / GRID_SIDE < rows);
        }
        Ok(devices)
    }

    /// Fills `devices` of one server after another.
    pub(super) fn placement(self, ranks: usize, devices: &[u32]) -> Placement {
        Placement::new((0..ranks).map(|rank| {
            let server = rank / devices.len();
            let pod = server / self.layout().servers_per_pod;
            (
                format!("server-{server}"),
                pod,
                devices[rank % devices.len()],
            )
        }))
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
