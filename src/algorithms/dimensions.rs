//! Algorithms with a rule for each dimension of the ranks' shape.
//!
//! Reducing starts in dimension 0, so the further out a dimension is, the less data crosses it.
//! Where no shape is given it is the machine's: boards, servers, super pods.

use super::grid::{self, Level, Rooted};
use super::rule::Rule;
use super::{Built, Draft, Unfit, bruck, double_tree, mesh, ring};
use crate::Collective;
use crate::plan::Rank;
use crate::topology::{LinkKind, Topology};

struct Shape {
    sizes: Vec<u32>,
    /// Dimension 0 changes fastest.
    ranks: Vec<Rank>,
}

/// A mesh within a server, and Bruck's rule beyond.
pub(super) fn hierarchical(draft: &mut Draft<'_>) -> Built {
    let shape = Shape::of(draft)?;
    let levels = shape.suited_levels(draft.topology)?;
    grid::build(draft, &levels, &shape.ranks, Rooted::TwoShot)
}

/// As `hierarchical`, but half of the data takes the dimensions in the opposite order, so that the
/// links of all work at once.
pub(super) fn parallel(draft: &mut Draft<'_>) -> Built {
    if draft.goal.collective == Collective::Barrier {
        return hierarchical(draft);
    }
    let shape = Shape::of(draft)?;
    let mut levels = shape.suited_levels(draft.topology)?;
    grid::build(draft, &levels, &shape.ranks, Rooted::TwoShot)?;
    levels.reverse();
    grid::build(draft, &levels, &shape.ranks, Rooted::TwoShot)
}

/// A local ring, a mesh within the node, and globally a double binary tree for all-reduce and a
/// ring for the rest.
pub(super) fn composed(draft: &mut Draft<'_>) -> Built {
    let shape = Shape::of(draft)?;
    let last = shape.sizes.len() - 1;
    let levels = shape.levels(|dimension, _| match dimension {
        0 => &ring::BOTH_WAYS,
        _ if dimension < last.max(2) => &mesh::RULE,
        _ if draft.goal.collective == Collective::AllReduce => &double_tree::RULE,
        _ => &ring::BOTH_WAYS,
    });
    grid::build(draft, &levels, &shape.ranks, Rooted::TwoShot)
}

/// The user's choice of rules, from dimension 0 on.
pub(super) fn by_rules(draft: &mut Draft<'_>, rules: &[&'static Rule]) -> Built {
    let shape = Shape::of(draft)?;
    if shape.sizes.len() != rules.len() {
        return Err(Unfit::Dimensions(shape.sizes.len()));
    }
    let rooted = match rules.iter().any(|rule| rule.is_tree) {
        true => Rooted::Tree,
        false => Rooted::TwoShot,
    };
    let levels = shape.levels(|dimension, _| rules[dimension]);
    grid::build(draft, &levels, &shape.ranks, rooted)
}

impl Shape {
    fn of(draft: &Draft<'_>) -> Result<Self, Unfit> {
        let mut ranks: Vec<Rank> = draft.ranks_from(0).collect();
        if let Some(dims) = draft.dims {
            let sizes = dims.sizes().to_vec();
            return Ok(Self { sizes, ranks });
        }
        let topology = draft.topology;
        let place = |rank: Rank| topology.place(rank as usize);
        ranks.sort_by_key(|&rank| (place(rank).super_pod, place(rank).server));
        let common_size = |key: &dyn Fn(Rank) -> u32| {
            let mut sizes = ranks.chunk_by(|&a, &b| key(a) == key(b)).map(<[_]>::len);
            (sizes.next()).filter(|&first| sizes.all(|size| size == first))
        };
        let server = common_size(&|rank| place(rank).server);
        let server = server.ok_or(Unfit::Shape("its servers must be of one size"))?;
        // Pods of different sizes count as one, and so do boards.
        let pod = common_size(&|rank| place(rank).super_pod).unwrap_or(ranks.len());
        let is_wired = |&&peer: &&Rank| {
            let links = topology.links(ranks[0] as usize, peer as usize);
            links
                .first()
                .is_some_and(|link| link.kind == LinkKind::Direct)
        };
        let board = 1 + ranks[1..server].iter().take_while(is_wired).count();
        let board = if server.is_multiple_of(board) {
            board
        } else {
            1
        };
        let sizes = [board, server / board, pod / server, ranks.len() / pod];
        let mut sizes: Vec<_> = sizes.map(|size| size as u32).into();
        sizes.retain(|&size| size > 1);
        if sizes.is_empty() {
            sizes.push(1);
        }
        Ok(Self { sizes, ranks })
    }

    /// The outermost first. `rule` gets a dimension, and the last rank of its first group.
    fn levels(&self, rule: impl Fn(usize, Rank) -> &'static Rule) -> Vec<Level> {
        let (mut levels, mut stride) = (Vec::new(), 1);
        for (dimension, &size) in self.sizes.iter().enumerate() {
            let rule = rule(dimension, self.ranks[((size - 1) * stride) as usize]);
            levels.insert(0, Level { size, stride, rule });
            stride *= size;
        }
        levels
    }

    fn suited_levels(&self, topology: &Topology) -> Result<Vec<Level>, Unfit> {
        if self.sizes.iter().filter(|&&size| size > 1).count() < 2 {
            return Err(Unfit::Shape("it needs more than one server, or dimensions"));
        }
        let server = |rank: Rank| topology.place(rank as usize).server;
        Ok(
            self.levels(|_, last| match server(self.ranks[0]) == server(last) {
                true => &mesh::RULE,
                false => &bruck::RULE,
            }),
        )
    }
}
