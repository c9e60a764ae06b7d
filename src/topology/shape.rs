//! The shape of the physical links of layer 0 around a rank.

use std::collections::{BTreeMap, BTreeSet};

use super::{LinkKind, Topology};

/// How a rank reaches the others of its server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// One mesh. A rank without links in its server is a mesh of one.
    Mesh1D,
    /// One switch.
    Clos,
    /// One mesh and one switch.
    Mesh1DClos,
    /// A row and a column of a grid that fills the server, with or without switches.
    Mesh2D {
        /// The ranks of the mesh whose two lowest are consecutive, rising, this rank included.
        x: Vec<usize>,
        /// The ranks of the other mesh.
        y: Vec<usize>,
    },
    /// Anything else.
    Irregular,
}

impl Shape {
    /// The name in results.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Mesh1D => "MESH_1D",
            Self::Clos => "CLOS",
            Self::Mesh1DClos => "MESH_1D_CLOS",
            Self::Mesh2D { .. } => "MESH_2D",
            Self::Irregular => "IRREGULAR",
        }
    }
}

impl Topology {
    /// The shape of the usable layer-0 links of `rank`.
    ///
    /// # Panics
    /// If `rank` is not below [`ranks`](Self::ranks).
    pub fn shape(&self, rank: usize) -> Shape {
        let mut meshes = BTreeMap::<_, BTreeSet<_>>::new();
        let mut switches = BTreeSet::new();
        for peer in self.placement().server_mates(rank) {
            let links = self.links(rank, peer).into_iter();
            for link in links.filter(|link| link.layer == 0 && link.is_usable()) {
                if link.kind == LinkKind::Switched {
                    switches.insert(link.instance);
                } else {
                    let mesh = meshes.entry(link.instance).or_default();
                    mesh.extend([rank, peer]);
                }
            }
        }
        let meshes: Vec<_> = meshes.into_values().map(Vec::from_iter).collect();
        let is_x = |mesh: &[usize]| mesh[0] + 1 == mesh[1];
        let server = self.placement().server_mates(rank).count() + 1;
        match (&meshes[..], switches.len()) {
            ([] | [_], 0) => Shape::Mesh1D,
            ([], 1) => Shape::Clos,
            ([_], 1) => Shape::Mesh1DClos,
            ([x, y] | [y, x], _) if is_x(x) && !is_x(y) && x.len() * y.len() == server => {
                Shape::Mesh2D {
                    x: x.clone(),
                    y: y.clone(),
                }
            }
            _ => Shape::Irregular,
        }
    }
}
