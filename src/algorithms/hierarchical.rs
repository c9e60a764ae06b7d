//! A rule for each level: a mesh within a server, and Bruck's between servers and between pods.
//!
//! The slower a level's links, the smaller the share of the data that crosses them.

use super::rule::{Grid, Rule};
use super::{Built, Draft, Unfit, bruck, mesh};
use crate::plan::Rank;

pub(super) fn build(draft: &mut Draft<'_>) -> Built {
    let place = |rank: Rank| draft.topology.place(rank as usize);
    let mut ranks: Vec<Rank> = draft.ranks_from(0).collect();
    ranks.sort_by_key(|&rank| (place(rank).super_pod, place(rank).server));
    let common_size = |key: &dyn Fn(Rank) -> u32| {
        let mut sizes = ranks.chunk_by(|&a, &b| key(a) == key(b)).map(<[_]>::len);
        sizes
            .next()
            .filter(|&first| sizes.all(|size| size == first))
    };
    let per_server = common_size(&|rank| place(rank).server);
    let per_server = per_server.ok_or(Unfit::Shape("its servers must be of one size"))?;
    if per_server == ranks.len() {
        return Err(Unfit::Shape("it needs more than one server"));
    }
    // Pods of different sizes count as one.
    let per_pod = common_size(&|rank| place(rank).super_pod).unwrap_or(ranks.len());
    let (pods, servers) = (ranks.len() / per_pod, per_pod / per_server);

    let at = |position: usize| {
        let (pod, rest) = (position % pods, position / pods);
        ranks[pod * per_pod + rest % servers * per_server + rest / servers]
    };
    let levels: [(usize, Rule); 3] = [
        (pods, bruck::doubling),
        (servers, bruck::doubling),
        (per_server, mesh::direct),
    ];
    let grid = Grid {
        levels: levels.map(|(size, rule)| (size as u32, rule)).into(),
        ranks: (0..ranks.len()).map(at).collect(),
    };
    grid.build(draft)
}
