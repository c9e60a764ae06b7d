//! A hub in each server, and one above them. Few transfers cross the network, where each costs a
//! CPU several tasks, and each hub's data stays with one core.

use super::{Built, Draft, hub};
use crate::Collective::*;
use crate::plan::{Area, Chunks, Move, Rank};

/// The ranks of each server. Each list starts with its hub, and the first with the root.
struct Servers(Vec<Vec<Rank>>);

pub(super) fn build(draft: &mut Draft<'_>) -> Built {
    let (root, ranks) = (draft.goal.root, draft.goal.ranks);
    let servers = Servers::of(draft);
    let input = |rank| Area::Input.at(rank, 0);
    let output = |rank| Area::Output.at(rank, 0);
    match draft.goal.collective {
        AllReduce => {
            servers.fold(draft, input, output)?;
            servers.hand_out(draft, |from, to| Move::copy(output(from), output(to)))
        }
        Reduce => servers.fold(draft, input, |hub| match hub == root {
            true => output(root),
            false => Area::Scratch.at(hub, 0),
        }),
        Broadcast => {
            draft.add(root, Move::copy(input(root), output(root)))?;
            servers.hand_out(draft, |from, to| Move::copy(output(from), output(to)))
        }
        AllGather => {
            let block = Area::Output;
            servers.within(draft, |hub, rank| {
                Move::copy(input(rank), block.at(hub, rank))
            })?;
            draft.next_step();
            for (hub, rank) in servers.remote_ranks() {
                draft.add(root, Move::copy(block.at(hub, rank), block.at(root, rank)))?;
            }
            let all = |rank| block.of(rank, 0..ranks);
            servers.hand_out(draft, |from, to| Move::copy(all(from), all(to)))
        }
        ReduceScatter => {
            let sum = Area::Scratch;
            let all = |area: Area| move |rank| area.of(rank, 0..ranks);
            servers.fold(draft, all(Area::Input), all(sum))?;
            for (hub, rank) in servers.remote_ranks() {
                draft.add(root, Move::copy(sum.at(root, rank), sum.at(hub, rank)))?;
            }
            draft.next_step();
            servers.within(draft, |hub, rank| {
                Move::copy(sum.at(hub, rank), output(rank))
            })
        }
        AllToAll => servers.transpose(draft),
        _ => hub::one(draft),
    }
}

impl Servers {
    fn of(draft: &Draft<'_>) -> Self {
        let server = |rank: Rank| draft.topology.place(rank as usize).server;
        let root = draft.goal.root;
        let mut ranks: Vec<Rank> = (0..draft.goal.ranks).collect();
        ranks.sort_by_key(|&rank| (server(rank) != server(root), server(rank), rank != root));
        let servers = ranks.chunk_by(|&a, &b| server(a) == server(b));
        Self(servers.map(<[_]>::to_vec).collect())
    }

    fn remote_hubs(&self) -> impl Iterator<Item = Rank> {
        self.0[1..].iter().map(|ranks| ranks[0])
    }

    /// Each rank outside the root's server, behind its hub.
    fn remote_ranks(&self) -> impl Iterator<Item = (Rank, Rank)> {
        (self.0[1..].iter()).flat_map(|ranks| ranks.iter().map(|&rank| (ranks[0], rank)))
    }

    /// Has each hub make one move for each rank of its server, its own first.
    fn within(&self, draft: &mut Draft<'_>, step: impl Fn(Rank, Rank) -> Move) -> Built {
        self.0.iter().try_for_each(|ranks| {
            (ranks.iter()).try_for_each(|&rank| draft.add(ranks[0], step(ranks[0], rank)))
        })
    }

    /// Leaves the whole reduction in the root's `sum`.
    fn fold(
        &self,
        draft: &mut Draft<'_>,
        input: impl Fn(Rank) -> Chunks,
        sum: impl Fn(Rank) -> Chunks,
    ) -> Built {
        self.within(draft, |hub, rank| {
            Move::new(input(rank), sum(hub), rank != hub)
        })?;
        draft.next_step();
        let root = draft.goal.root;
        (self.remote_hubs()).try_for_each(|hub| draft.add(root, Move::reduce(sum(hub), sum(root))))
    }

    /// Each hub fetches what a rank has for its server, and deals it out while that is in the
    /// cache. Where a server's ranks are consecutive, that is one transfer.
    fn transpose(&self, draft: &mut Draft<'_>) -> Built {
        draft.expect_each(draft.goal.ranks.into())?;
        for near in &self.0 {
            let hub = near[0];
            for from in draft.ranks_from(hub) {
                let fetched = |at| Area::Scratch.at(hub, at);
                for (at, &to) in (0..).zip(near) {
                    draft.add(hub, Move::copy(Area::Input.at(from, to), fetched(at)))?;
                }
                for (at, &to) in (0..).zip(near) {
                    draft.add(hub, Move::copy(fetched(at), Area::Output.at(to, from)))?;
                }
            }
        }
        Ok(())
    }

    /// Passes the root's result to the other hubs, and from each to the rest of its server.
    fn hand_out(&self, draft: &mut Draft<'_>, copy: impl Fn(Rank, Rank) -> Move) -> Built {
        let root = draft.goal.root;
        (self.remote_hubs()).try_for_each(|hub| draft.add(root, copy(root, hub)))?;
        draft.next_step();
        self.0.iter().try_for_each(|ranks| {
            (ranks[1..].iter()).try_for_each(|&rank| draft.add(ranks[0], copy(ranks[0], rank)))
        })
    }
}
