//! Collectives along the edges of a tree. Receivers pull, so that siblings work at once.

use std::ops::Range;

use super::partials::{Home, Partials};
use super::{Built, Draft};
use crate::plan::{Area, Chunks, Move, Rank};

/// Edges as (parent, child), by the step in which a broadcast takes them.
#[derive(Default)]
pub(super) struct Tree {
    pub(super) root: u32,
    pub(super) rounds: Vec<Vec<(u32, u32)>>,
}

impl Tree {
    /// From edges whose ends are counted from the root, round the group.
    pub(super) fn counted_from(
        root: Option<u32>,
        size: u32,
        rounds: impl IntoIterator<Item = impl IntoIterator<Item = (u32, u32)>>,
    ) -> Self {
        let rounds = rounds.into_iter().map(|edges| edges.into_iter().collect());
        let rounds = rounds.collect();
        Self { root: 0, rounds }.renamed(|member| (member + root.unwrap_or(0)) % size)
    }

    pub(super) fn renamed(mut self, name: impl Fn(u32) -> u32) -> Self {
        self.root = name(self.root);
        for (parent, child) in self.rounds.iter_mut().flatten() {
            (*parent, *child) = (name(*parent), name(*child));
        }
        self
    }

    /// Calls `edge` for each parent and child, step by step from the root.
    pub(super) fn down(
        &self,
        draft: &mut Draft<'_>,
        edge: impl FnMut(&mut Draft<'_>, Rank, Rank) -> Built,
    ) -> Built {
        walk(self.rounds.iter(), draft, edge)
    }

    /// As `down`, from the leaves.
    pub(super) fn up(
        &self,
        draft: &mut Draft<'_>,
        edge: impl FnMut(&mut Draft<'_>, Rank, Rank) -> Built,
    ) -> Built {
        walk(self.rounds.iter().rev(), draft, edge)
    }

    pub(super) fn broadcast(&self, draft: &mut Draft<'_>) -> Built {
        let root = self.root;
        let data = |rank| {
            if rank == root {
                Area::Input
            } else {
                Area::Output
            }
            .at(rank, 0)
        };
        draft.add(root, Move::copy(data(root), Area::Output.at(root, 0)))?;
        self.down(draft, |draft, parent, child| {
            draft.add(child, Move::copy(data(parent), data(child)))
        })
    }

    pub(super) fn reduce(&self, draft: &mut Draft<'_>) -> Built {
        let mut partials = Partials::new(draft, Home::Root);
        self.up(draft, |draft, parent, child| {
            partials.accumulate(draft, parent, child, 0..1)
        })?;
        partials.start(draft, self.root, 0..1)
    }

    pub(super) fn scatter(&self, draft: &mut Draft<'_>) -> Built {
        let blocks = Subtrees::new(self, Area::Input, Area::Output);
        let (whole, own) = blocks.at_root();
        draft.add(self.root, Move::copy(whole, own))?;
        self.down(draft, |draft, parent, child| {
            let mut ends = blocks.crossing(parent, child);
            ends.try_for_each(|(above, below)| draft.add(child, Move::copy(above, below)))
        })
    }

    /// Children push here, for the same reason that they pull in a scatter.
    pub(super) fn gather(&self, draft: &mut Draft<'_>) -> Built {
        let blocks = Subtrees::new(self, Area::Output, Area::Input);
        let (whole, own) = blocks.at_root();
        draft.add(self.root, Move::copy(own, whole))?;
        self.up(draft, |draft, parent, child| {
            let mut ends = blocks.crossing(parent, child);
            ends.try_for_each(|(above, below)| draft.add(child, Move::copy(below, above)))
        })
    }
}

fn walk<'a>(
    rounds: impl Iterator<Item = &'a Vec<(Rank, Rank)>>,
    draft: &mut Draft<'_>,
    mut edge: impl FnMut(&mut Draft<'_>, Rank, Rank) -> Built,
) -> Built {
    for edges in rounds {
        (edges.iter()).try_for_each(|&(parent, child)| edge(draft, parent, child))?;
        draft.next_step();
    }
    Ok(())
}

/// Where the blocks of a scatter or a gather rest. A rank keeps those of the ranks below it in
/// scratch, in an order that has each subtree in one piece.
struct Subtrees {
    /// The root's buffer of all blocks, and each rank's buffer of its own.
    whole: Area,
    own: Area,
    /// The ranks in that order, the root first.
    order: Vec<Rank>,
    /// Each rank's subtree within it.
    spans: Vec<Range<u32>>,
}

impl Subtrees {
    fn new(tree: &Tree, whole: Area, own: Area) -> Self {
        let edges = || {
            tree.rounds
                .iter()
                .flatten()
                .map(|&(a, b)| (a as usize, b as usize))
        };
        let ranks = edges().count() + 1;
        let mut sizes = vec![1; ranks];
        edges()
            .rev()
            .for_each(|(parent, child)| sizes[parent] += sizes[child]);
        let (mut spans, mut order) = (vec![0..ranks as u32; ranks], vec![tree.root; ranks]);
        // Children fill their parent's span from its end.
        let mut free_ends = vec![ranks as u32; ranks];
        for (parent, child) in edges() {
            free_ends[child] = free_ends[parent];
            free_ends[parent] -= sizes[child];
            spans[child] = free_ends[parent]..free_ends[child];
            order[free_ends[parent] as usize] = child as Rank;
        }
        Self {
            whole,
            own,
            order,
            spans,
        }
    }

    fn at_root(&self) -> (Chunks, Chunks) {
        let root = self.order[0];
        (self.whole.at(root, root), self.own.at(root, 0))
    }

    /// The blocks that cross an edge: where the parent has them, and where the child does.
    fn crossing(&self, parent: Rank, child: Rank) -> impl Iterator<Item = (Chunks, Chunks)> {
        let Range { start, end } = self.spans[child as usize];
        // The root has its blocks in the order of ranks.
        let stride = if parent == self.order[0] { 1 } else { end };
        let rest = (start + 1..end).step_by(stride as usize);
        let parts = rest.map(move |first| first..end.min(first + stride));
        let parts = std::iter::once(start..start + 1).chain(parts);
        parts.map(move |part| (self.place(parent, part.clone()), self.place(child, part)))
    }

    fn place(&self, rank: Rank, part: Range<u32>) -> Chunks {
        match self.spans[rank as usize].start {
            0 => self.whole.at(rank, self.order[part.start as usize]),
            own if own == part.start => self.own.at(rank, 0),
            own => Area::Scratch.of(rank, part.start - own - 1..part.end - own - 1),
        }
    }
}
