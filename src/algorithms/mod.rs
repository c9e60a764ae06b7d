//! The built-in algorithms. Each is a pure function that says which chunks move in which step.
//!
//! An algorithm is written for buffers that are registered and apart, and for ranks that all share
//! links. Passes add staging, in-place protection, relays and notifies.

mod bruck;
mod hierarchical;
mod hub;
mod mesh;
mod ring;
mod rule;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

use jumar_hal::ErrorKind;

use crate::plan::{Goal, Layout, Move, Rank, Steps};
use crate::topology::Topology;

/// The most moves that a plan may have, over all ranks.
pub(crate) const MAX_MOVES: usize = 1 << 22;

pub(crate) struct Algorithm {
    pub(crate) name: &'static str,
    build: fn(&mut Draft<'_>) -> Built,
}

/// Where two cost the same, the earlier is picked.
const REGISTRY: &[Algorithm] = &[
    Algorithm::new("mesh-two-shot", mesh::two_shot),
    Algorithm::new("mesh-one-shot", mesh::one_shot),
    Algorithm::new("hub", hub::build),
    Algorithm::new("hierarchical", hierarchical::build),
    Algorithm::new("bruck", bruck::build),
    Algorithm::new("ring", ring::build),
];

/// Why an algorithm has no plan, from the least to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unfit {
    Collective,
    Shape(&'static str),
    TooLarge,
}

type Built = Result<(), Unfit>;

/// The steps that an algorithm is writing.
struct Draft<'a> {
    goal: Goal,
    topology: &'a Topology,
    /// 1 unless the algorithm cuts blocks.
    chunks_per_block: u32,
    steps: Vec<Vec<(Rank, Move)>>,
    moves_left: usize,
}

/// The names of the built-in algorithms.
///
/// The part of a name before a hyphen, such as `mesh`, stands for the cheapest of that family.
pub fn algorithm_names() -> impl Iterator<Item = &'static str> {
    REGISTRY.iter().map(|algorithm| algorithm.name)
}

/// Every name and every family, once.
pub(crate) fn spellings() -> impl Iterator<Item = &'static str> {
    let families = algorithm_names().filter_map(|name| Some(name.split_once('-')?.0));
    algorithm_names().chain(families.collect::<BTreeSet<_>>())
}

/// The name or family that `text` spells, or `None` for `auto`.
pub(crate) fn find_name(text: &str) -> jumar_hal::Result<Option<&'static str>> {
    let wanted = text.to_ascii_lowercase().replace('_', "-");
    let found = spellings().find(|&spelling| spelling == wanted);
    if found.is_some() || wanted == "auto" {
        return Ok(found);
    }
    let known = spellings().collect::<Vec<_>>().join(", ");
    Err(ErrorKind::InvalidArgument.because(format_args!(
        "there is no algorithm {text:?}: expected one of auto, {known}"
    )))
}

/// The algorithms with this name or of this family, or all.
pub(crate) fn named(name: Option<&str>) -> impl Iterator<Item = &'static Algorithm> {
    REGISTRY
        .iter()
        .filter(move |algorithm| algorithm.name.starts_with(name.unwrap_or("")))
}

impl Algorithm {
    const fn new(name: &'static str, build: fn(&mut Draft<'_>) -> Built) -> Self {
        Self { name, build }
    }

    /// Gives up as soon as there are more than `max_moves`.
    pub(crate) fn steps(
        &self,
        goal: Goal,
        topology: &Topology,
        max_moves: usize,
    ) -> Result<Steps, Unfit> {
        let mut draft = Draft {
            goal,
            topology,
            chunks_per_block: 1,
            steps: vec![Vec::new()],
            moves_left: max_moves,
        };
        (self.build)(&mut draft)?;
        let layout = Layout {
            goal,
            chunks_per_block: draft.chunks_per_block,
        };
        let steps = draft.steps;
        Ok(Steps { layout, steps })
    }
}

impl Draft<'_> {
    /// Starts a step, whose moves may use the results of all earlier ones.
    fn next_step(&mut self) {
        self.steps.push(Vec::new());
    }

    /// Has rank `by` issue `step`, after its other moves of this step.
    fn add(&mut self, by: Rank, step: Move) -> Built {
        self.moves_left = self.moves_left.checked_sub(1).ok_or(Unfit::TooLarge)?;
        self.steps
            .last_mut()
            .ok_or(Unfit::TooLarge)?
            .push((by, step));
        Ok(())
    }

    /// Every rank, going round from `first`.
    fn ranks_from(&self, first: Rank) -> impl Iterator<Item = Rank> + use<> {
        (first..self.goal.ranks).chain(0..first)
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective => f.write_str("it has no form for that collective"),
            Self::Shape(why) => f.write_str(why),
            Self::TooLarge => write!(f, "its plan would have more than {MAX_MOVES} moves"),
        }
    }
}
