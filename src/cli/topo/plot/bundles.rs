//! Direct links, sorted into the kinds that the legend names.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jumar::topology::Link;

use super::layout::Spot;
use crate::topo::counted;

/// The direct links that look alike and share a line of the legend.
pub struct Bundle {
    pub label: String,
    pub is_usable: bool,
    pub pairs: Vec<[usize; 2]>,
}

/// Links within a row come before those between rows.
pub fn bundles(links: &[(usize, usize, Link)], spots: &[Spot]) -> Vec<Bundle> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for &(a, b, ref link) in links {
        let crosses_rows = spots[a].row != spots[b].row;
        let kind = (crosses_rows, label(link), link.is_usable());
        kinds.entry(kind).or_default().push([a, b]);
    }
    let bundle = |((crosses_rows, label, is_usable), pairs): (&(bool, String, bool), &Vec<_>)| {
        let has_twin = kinds.contains_key(&(!crosses_rows, label.clone(), *is_usable));
        let label = match (has_twin, crosses_rows) {
            (false, _) => label.clone(),
            (true, false) => format!("{label}, within rows"),
            (true, true) => format!("{label}, between rows"),
        };
        Bundle {
            label,
            is_usable: *is_usable,
            pairs: pairs.clone(),
        }
    };
    kinds.iter().map(bundle).collect()
}

fn label(link: &Link) -> String {
    let ports = counted(link.ports as usize, "port");
    let unused = if link.is_usable() { "" } else { ", never used" };
    format!("{}, {}, {ports}{unused}", link.kind.name(), link.protocols)
}

impl Bundle {
    /// Its line of the legend. Nobody can count arcs, so that tells whether meshes are full.
    pub fn summary(&self) -> String {
        let meshes = self.full_mesh_size().filter(|&size| size > 2);
        let meshes = meshes.map_or(String::new(), |size| {
            format!(", fully meshed in groups of {size}")
        });
        format!(
            "{}{meshes}: {}",
            counted(self.pairs.len(), "link"),
            self.label
        )
    }

    /// If the links form full meshes of one size and nothing else, that size.
    fn full_mesh_size(&self) -> Option<usize> {
        let mut reached = HashMap::<_, BTreeSet<_>>::new();
        for pair in &self.pairs {
            for rank in pair {
                reached.entry(rank).or_default().extend(pair);
            }
        }
        let size = reached.values().next()?.len();
        let is_full = |[a, b]: &[usize; 2]| {
            let mesh: &BTreeSet<usize> = &reached[a];
            mesh.len() == size && *mesh == reached[b]
        };
        self.pairs.iter().all(is_full).then_some(size)
    }
}
