//! Every collective from one rule for each dimension of a grid of ranks.
//!
//! All-gather pushes what the rules say. Reduce-scatter runs it backwards, pulling and reducing.
//! All-reduce is both. A large broadcast or reduce takes, of one of the two, only the paths that
//! have the root at one end.

use std::ops::Range;

use jumar_hal::ranges::RangeSet;

use super::partials::{Home, Partials};
use super::rule::Rule;
use super::tree::Tree;
use super::{Built, Draft, Unfit, all_to_all};
use crate::Collective;
use crate::plan::{Area, Move, Rank};

/// One dimension.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub(super) size: u32,
    /// How far apart the members of a group are in the list of ranks.
    pub(super) stride: u32,
    pub(super) rule: &'static Rule,
}

/// How broadcast and reduce work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rooted {
    Tree,
    /// Scatter then all-gather, or reduce-scatter then gather.
    TwoShot,
}

pub(super) struct Grid {
    /// In the order of an all-gather. The first one's index changes fastest with the position.
    pub(super) levels: Vec<Level>,
    /// The rank at each position.
    pub(super) ranks: Vec<Rank>,
}

/// In an all-gather, one rank gives another the blocks at some positions.
struct Handover {
    from: Rank,
    to: Rank,
    positions: Range<u32>,
}

/// One step of one level.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub(super) level: Level,
    /// The positions that one member stands for.
    pub(super) unit: u32,
    pub(super) number: u32,
}

/// Builds the goal with `rule` over all ranks.
pub(super) fn flat(draft: &mut Draft<'_>, rule: &'static Rule, rooted: Rooted) -> Built {
    let can = match draft.goal.collective {
        Collective::AllToAll => !rule.is_tree && rule.hop.is_some(),
        Collective::AllGather | Collective::ReduceScatter => !rule.is_tree,
        _ => true,
    };
    if !can {
        return Err(Unfit::Collective);
    }
    let (size, stride) = (draft.goal.ranks, 1);
    let ranks: Vec<_> = draft.ranks_from(0).collect();
    build(draft, &[Level { size, stride, rule }], &ranks, rooted)
}

/// Builds the goal on `levels`, the outermost first, and again with their twins if they have any.
pub(super) fn build(draft: &mut Draft<'_>, levels: &[Level], ranks: &[Rank], how: Rooted) -> Built {
    let collective = draft.goal.collective;
    let mut levels: Vec<_> = levels
        .iter()
        .copied()
        .filter(|level| level.size > 1)
        .collect();
    if collective == Collective::AllReduce {
        // Trees come after the others have cut the data down.
        levels.sort_by_key(|level| !level.rule.is_tree);
    }
    draft.is_pipelined |= levels.len() > 1;
    let twin = |level: &Level| level.rule.twin.filter(|_| level.size > 2);
    let is_halved = !matches!(collective, Collective::AllToAll | Collective::Barrier);
    let twins = (is_halved && levels.iter().any(|level| twin(level).is_some())).then(|| {
        let rule = |level: &Level| twin(level).unwrap_or(level.rule);
        let twins = levels.iter().map(|level| Level {
            rule: rule(level),
            ..*level
        });
        twins.collect()
    });
    [levels].into_iter().chain(twins).try_for_each(|levels| {
        draft.next_part();
        Grid::new(levels, ranks).build(draft, how)
    })
}

impl Grid {
    fn new(levels: Vec<Level>, listed: &[Rank]) -> Self {
        let rank_at = |mut position: u32| {
            let offsets = levels.iter().map(|level| {
                let member = position % level.size;
                position /= level.size;
                member * level.stride
            });
            listed[offsets.sum::<u32>() as usize]
        };
        let ranks = (0..listed.len() as u32).map(rank_at).collect();
        Self { levels, ranks }
    }

    fn build(&self, draft: &mut Draft<'_>, rooted: Rooted) -> Built {
        let (is_tree, root) = (rooted == Rooted::Tree, draft.goal.root);
        match draft.goal.collective {
            Collective::AllReduce => self.all_reduce(draft),
            Collective::AllGather => {
                self.expect(draft, 0)?;
                draft.ranks_from(0).try_for_each(|rank| {
                    let own = Move::copy(Area::Input.at(rank, 0), Area::Output.at(rank, rank));
                    draft.add(rank, own)
                })?;
                self.all_gather(draft, 0, |_, positions| self.blocks_at(positions))
            }
            Collective::ReduceScatter => {
                self.expect(draft, 0)?;
                let mut partials = Partials::new(draft, Home::OwnBlock);
                self.reduce_scatter(draft, 0, &mut partials, |at| self.blocks_at(at))
            }
            Collective::AllToAll => all_to_all::build(draft, self),
            Collective::Broadcast if is_tree => self.rooted_tree(draft, root).broadcast(draft),
            Collective::Broadcast => self.broadcast(draft),
            Collective::Reduce if is_tree => self.rooted_tree(draft, root).reduce(draft),
            Collective::Reduce => self.reduce(draft),
            Collective::Scatter => self.rooted_tree(draft, root).scatter(draft),
            Collective::Gather => self.rooted_tree(draft, root).gather(draft),
            Collective::Barrier => self.barrier(draft),
            _ => Err(Unfit::Collective),
        }
    }

    /// The steps of an all-gather that leaves out the first `skipped` levels.
    pub(super) fn rounds(&self, skipped: usize) -> Vec<Round> {
        let (mut rounds, mut unit) = (Vec::new(), 1);
        for (index, &level) in self.levels.iter().enumerate() {
            let numbers = (0..(level.rule.rounds)(level.size)).filter(|_| index >= skipped);
            rounds.extend(numbers.map(|number| Round {
                level,
                unit,
                number,
            }));
            unit *= level.size;
        }
        rounds
    }

    /// Refuses at once what would be too large, judging by the rank that sends least.
    fn expect(&self, draft: &mut Draft<'_>, skipped: usize) -> Built {
        let sends = |Round { level, number, .. }: Round| {
            let count = |member| (level.rule.sends)(level.size, number, member).len() as u64;
            count(0).min(count(level.size - 1))
        };
        draft.expect_each(self.rounds(skipped).into_iter().map(sends).sum())
    }

    fn handovers(
        &self,
        Round {
            level,
            unit,
            number,
        }: Round,
    ) -> impl Iterator<Item = Handover> {
        (0..).zip(&self.ranks).flat_map(move |(position, &from)| {
            let member = position / unit % level.size;
            let base = position - position % (unit * level.size);
            let sends = (level.rule.sends)(level.size, number, member).into_iter();
            sends.map(move |send| Handover {
                from,
                to: self.ranks[(position - member * unit + send.to * unit) as usize],
                positions: base + send.blocks.start * unit..base + send.blocks.end * unit,
            })
        })
    }

    /// The blocks of the ranks at `positions`, in runs.
    fn blocks_at(&self, positions: Range<u32>) -> Vec<Range<u32>> {
        if self.levels.len() <= 1 {
            return vec![positions];
        }
        let ranks = &self.ranks[positions.start as usize..positions.end as usize];
        let mut ranks = ranks.to_vec();
        ranks.sort_unstable();
        let runs = ranks.chunk_by(|a, b| a + 1 == *b);
        runs.map(|run| run[0]..run[0] + run.len() as u32).collect()
    }

    /// `chunks` says what a rank is given for some positions.
    fn all_gather<Runs: IntoIterator<Item = Range<u32>>>(
        &self,
        draft: &mut Draft<'_>,
        skipped: usize,
        chunks: impl Fn(Rank, Range<u32>) -> Runs,
    ) -> Built {
        for round in self.rounds(skipped) {
            for Handover {
                from,
                to,
                positions,
            } in self.handovers(round)
            {
                for run in chunks(to, positions) {
                    let own = Area::Output.of(from, run.clone());
                    draft.add(from, Move::copy(own, Area::Output.of(to, run)))?;
                }
            }
            draft.next_step();
        }
        Ok(())
    }

    fn reduce_scatter<Runs: IntoIterator<Item = Range<u32>>>(
        &self,
        draft: &mut Draft<'_>,
        skipped: usize,
        partials: &mut Partials,
        chunks: impl Fn(Range<u32>) -> Runs,
    ) -> Built {
        for round in self.rounds(skipped).into_iter().rev() {
            for Handover {
                from,
                to,
                positions,
            } in self.handovers(round)
            {
                for run in chunks(positions) {
                    partials.accumulate(draft, from, to, run)?;
                }
            }
            draft.next_step();
        }
        // A lone rank has nothing to add to its input.
        match self.ranks[..] {
            [rank] => partials.start(draft, rank, 0..1),
            _ => Ok(()),
        }
    }

    /// Every chunk ends up everywhere, so any rank may own any chunk. Numbering them by position
    /// keeps each handover in one piece. The ranks of one tree own one chunk together.
    fn all_reduce(&self, draft: &mut Draft<'_>) -> Built {
        let trees = self.tree_levels();
        self.expect(draft, trees)?;
        let tree = self.tree(trees, None);
        let width: u32 = self.levels[..trees]
            .iter()
            .map(|level| level.size)
            .product();
        let chunks = |positions: Range<u32>| Some(positions.start / width..positions.end / width);
        draft.chunks_per_block = draft.goal.ranks / width;
        draft.is_pipelined |= trees > 0;

        let mut partials = Partials::new(draft, Home::All);
        self.reduce_scatter(draft, trees, &mut partials, chunks)?;
        let groups = || (0..).zip(self.ranks.chunks(width as usize));
        tree.up(draft, |draft, parent, child| {
            groups().try_for_each(|(chunk, ranks)| {
                let [parent, child] = [parent, child].map(|member| ranks[member as usize]);
                partials.accumulate(draft, parent, child, chunk..chunk + 1)
            })
        })?;
        tree.down(draft, |draft, parent, child| {
            groups().try_for_each(|(chunk, ranks)| {
                let result = |member: u32| Area::Output.at(ranks[member as usize], chunk);
                draft.add(
                    result(child).rank,
                    Move::copy(result(parent), result(child)),
                )
            })
        })?;
        self.all_gather(draft, trees, |_, positions| chunks(positions))
    }

    fn tree_levels(&self) -> usize {
        self.levels
            .iter()
            .take_while(|level| level.rule.is_tree)
            .count()
    }

    /// The tree of the positions that the first `levels` span: each rank that one level has
    /// reached is a root in the next.
    fn tree(&self, levels: usize, root: Option<u32>) -> Tree {
        let (mut whole, mut unit) = (Tree::default(), 1);
        for level in &self.levels[..levels] {
            let tree = (level.rule.tree)(level.size, root.map(|root| root / unit % level.size));
            whole = whole.renamed(|position| position + tree.root * unit);
            whole.rounds.extend(tree.rounds.iter().map(|edges| {
                let at = |low| {
                    edges
                        .iter()
                        .map(move |&(a, b)| (low + a * unit, low + b * unit))
                };
                (0..unit).flat_map(at).collect()
            }));
            unit *= level.size;
        }
        whole
    }

    fn rooted_tree(&self, draft: &mut Draft<'_>, root: Rank) -> Tree {
        let position = self.ranks.iter().position(|&rank| rank == root);
        let tree = self.tree(self.levels.len(), position.map(|at| at as u32));
        draft.is_pipelined |= tree.rounds.len() > 1;
        tree.renamed(|position| self.ranks[position as usize])
    }

    /// The handovers, reversed, that carry the root's chunks to their owners, step by step; and the
    /// chunks that pass each rank.
    fn paths_from(&self, root: Rank) -> (Vec<Vec<Handover>>, Vec<RangeSet<u32>>) {
        let mut passing = vec![RangeSet::default(); self.ranks.len()];
        passing[root as usize].insert(0..self.ranks.len() as u32, ());
        let steps = self.rounds(0).into_iter().rev().map(|round| {
            let mut step = Vec::new();
            for Handover {
                from,
                to,
                positions,
            } in self.handovers(round)
            {
                let held = passing[to as usize].within(&positions);
                step.extend(held.map(|(positions, ())| Handover {
                    from: to,
                    to: from,
                    positions,
                }));
            }
            for Handover { to, positions, .. } in &step {
                passing[*to as usize].insert(positions.clone(), ());
            }
            step
        });
        (steps.collect(), passing)
    }

    fn broadcast(&self, draft: &mut Draft<'_>) -> Built {
        self.expect(draft, 0)?;
        let (root, ranks) = (draft.goal.root, draft.goal.ranks);
        draft.chunks_per_block = ranks;
        let [input, output] = [Area::Input, Area::Output].map(|area| area.of(root, 0..ranks));
        draft.add(root, Move::copy(input, output))?;
        let (paths, held) = self.paths_from(root);
        for step in paths {
            for Handover {
                from,
                to,
                positions,
            } in step
            {
                let area = if from == root {
                    Area::Input
                } else {
                    Area::Output
                };
                let own = Area::Output.of(to, positions.clone());
                draft.add(to, Move::copy(area.of(from, positions), own))?;
            }
            draft.next_step();
        }
        self.all_gather(draft, 0, |rank, positions| {
            held[rank as usize].gaps(&positions).collect::<Vec<_>>()
        })
    }

    fn reduce(&self, draft: &mut Draft<'_>) -> Built {
        self.expect(draft, 0)?;
        draft.chunks_per_block = draft.goal.ranks;
        let mut partials = Partials::new(draft, Home::Root);
        self.reduce_scatter(draft, 0, &mut partials, Some)?;
        for step in self.paths_from(draft.goal.root).0.into_iter().rev() {
            for Handover {
                from,
                to,
                positions,
            } in step
            {
                let result = |rank| partials.area(rank).of(rank, positions.clone());
                draft.add(to, Move::copy(result(to), result(from)))?;
            }
            draft.next_step();
        }
        Ok(())
    }

    /// Whoever would get a block gets a signal.
    fn barrier(&self, draft: &mut Draft<'_>) -> Built {
        if self.tree_levels() == self.levels.len() {
            let tree = self
                .tree(self.levels.len(), None)
                .renamed(|at| self.ranks[at as usize]);
            tree.up(draft, |draft, parent, child| draft.signal(child, parent))?;
            return tree.down(draft, |draft, parent, child| draft.signal(parent, child));
        }
        self.expect(draft, 0)?;
        for round in self.rounds(0) {
            (self.handovers(round)).try_for_each(|given| draft.signal(given.from, given.to))?;
            draft.next_step();
        }
        Ok(())
    }
}
