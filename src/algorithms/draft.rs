//! The steps that an algorithm is writing.

use std::fmt;

use crate::plan::{Goal, Layout, MAX_MOVES, Move, Rank, Steps};
use crate::topology::{Dims, Topology};

/// Why an algorithm has no plan, from the least to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unfit {
    Collective,
    Shape(&'static str),
    /// The shape has this many dimensions, and the algorithm another number.
    Dimensions(usize),
    TooLarge,
}

pub(super) type Built = Result<(), Unfit>;

/// What an algorithm makes.
#[derive(Clone, Debug)]
pub(crate) struct Sketch {
    /// Whole collectives that run side by side, each on an equal share of every block.
    pub(crate) parts: Vec<Steps>,
    /// Whether its steps use different links, so that segments could overlap.
    pub(crate) is_pipelined: bool,
}

pub(super) struct Draft<'a> {
    pub(super) goal: Goal,
    pub(super) topology: &'a Topology,
    pub(super) dims: Option<&'a Dims>,
    /// 1 unless the algorithm cuts blocks.
    pub(super) chunks_per_block: u32,
    pub(super) is_pipelined: bool,
    parts: Vec<Vec<Vec<(Rank, Move)>>>,
    moves_left: usize,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        goal: Goal,
        topology: &'a Topology,
        dims: Option<&'a Dims>,
        max_moves: usize,
    ) -> Self {
        Self {
            goal,
            topology,
            dims,
            chunks_per_block: 1,
            is_pipelined: false,
            parts: Vec::new(),
            moves_left: max_moves,
        }
    }

    /// Starts the collective anew, for another share of the data.
    pub(super) fn next_part(&mut self) {
        self.parts.push(vec![Vec::new()]);
    }

    /// Starts a step, whose moves may use the results of all earlier ones.
    pub(super) fn next_step(&mut self) {
        self.parts
            .last_mut()
            .into_iter()
            .for_each(|steps| steps.push(Vec::new()));
    }

    /// Refuses now if there is no room for this many moves for each rank.
    pub(super) fn expect_each(&self, moves: u64) -> Built {
        let fits = moves.saturating_mul(self.goal.ranks.into()) <= self.moves_left as u64;
        fits.then_some(()).ok_or(Unfit::TooLarge)
    }

    /// Has rank `by` issue `step`, after its other moves of this step.
    pub(super) fn add(&mut self, by: Rank, step: Move) -> Built {
        if self.parts.is_empty() {
            self.next_part();
        }
        let moves = self.parts.last_mut().and_then(|steps| steps.last_mut());
        let moves = moves.expect("a part has a step");
        match moves.last_mut() {
            Some((issuer, last)) if *issuer == by && last.is_continued_by(step) => {
                last.from.len += step.from.len;
                last.to.len += step.to.len;
            }
            _ => {
                self.moves_left = self.moves_left.checked_sub(1).ok_or(Unfit::TooLarge)?;
                moves.push((by, step));
            }
        }
        Ok(())
    }

    /// In a barrier, tells `to` all that `from` knows.
    pub(super) fn signal(&mut self, from: Rank, to: Rank) -> Built {
        self.add(from, Move::signal(from, to))
    }

    /// Every rank, going round from `first`.
    pub(super) fn ranks_from(&self, first: Rank) -> impl Iterator<Item = Rank> + use<> {
        (first..self.goal.ranks).chain(0..first)
    }

    pub(super) fn finish(mut self) -> Sketch {
        let layout = Layout {
            goal: self.goal,
            chunks_per_block: self.chunks_per_block,
            segments: 1,
        };
        self.parts.resize_with(self.parts.len().max(1), Vec::new);
        let parts = self.parts.into_iter().map(|mut steps| {
            steps.retain(|moves| !moves.is_empty());
            Steps { layout, steps }
        });
        Sketch {
            parts: parts.collect(),
            is_pipelined: self.is_pipelined,
        }
    }
}

impl Sketch {
    pub(crate) fn moves(&self) -> impl Iterator<Item = &(Rank, Move)> {
        self.parts.iter().flat_map(Steps::moves)
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective => f.write_str("it has no form for that collective"),
            Self::Shape(why) => f.write_str(why),
            Self::Dimensions(count) => {
                write!(
                    f,
                    "it must name one rule for each dimension, and the shape has {count}"
                )
            }
            Self::TooLarge => write!(f, "its plan would have more than {MAX_MOVES} moves"),
        }
    }
}
