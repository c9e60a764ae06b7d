//! The built-in algorithms. Each is a pure function that says which chunks move in which step.
//!
//! An algorithm is written for buffers that are registered and apart, and for ranks that all share
//! links. Passes add staging, in-place protection, relays, lanes and notifies. Most algorithms are
//! only a `rule` for one group, from which `grid` makes every collective.

mod all_to_all;
mod binomial;
mod bruck;
mod dimensions;
mod double_tree;
mod draft;
mod grid;
mod halving_doubling;
mod hub;
mod mesh;
mod names;
mod nhr;
mod pairwise;
mod partials;
mod ring;
mod rule;
mod server_hubs;
#[cfg(test)]
pub(crate) mod tests;
mod tree;

use std::sync::Arc;

use self::draft::{Built, Draft};
pub(crate) use self::draft::{Sketch, Unfit};
use self::grid::Rooted;
pub(crate) use self::names::{Wanted, spellings};
pub use self::names::{algorithm_named, algorithm_names};
use self::rule::Rule;
use crate::plan::Goal;
use crate::topology::{Dims, Topology};

#[derive(Clone, Copy)]
enum Recipe {
    Flat(&'static Rule, Rooted),
    Custom(&'static str, fn(&mut Draft<'_>) -> Built),
}

/// Where a recipe can be the cheapest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pays {
    Anywhere,
    /// It does the work of another with more tasks, to keep more links busy or fewer.
    OnChips,
    /// It leaves most links idle, to keep a few cores busy with few tasks.
    OnCpus,
}

/// Where two cost the same, the earlier is picked.
const REGISTRY: &[(Recipe, Pays)] = &[
    (
        Recipe::Custom("mesh-two-shot", mesh::two_shot),
        Pays::Anywhere,
    ),
    (
        Recipe::Custom("mesh-one-shot", mesh::one_shot),
        Pays::Anywhere,
    ),
    (Recipe::Custom("hub", hub::one), Pays::Anywhere),
    (Recipe::Custom("two-hubs", hub::two), Pays::OnCpus),
    (
        Recipe::Custom("server-hubs", server_hubs::build),
        Pays::OnCpus,
    ),
    (
        Recipe::Custom("hierarchical", dimensions::hierarchical),
        Pays::Anywhere,
    ),
    (
        Recipe::Custom("parallel", dimensions::parallel),
        Pays::OnChips,
    ),
    (
        Recipe::Custom("composed", dimensions::composed),
        Pays::OnChips,
    ),
    (
        Recipe::Flat(&halving_doubling::RULE, Rooted::TwoShot),
        Pays::Anywhere,
    ),
    (Recipe::Flat(&bruck::RULE, Rooted::TwoShot), Pays::Anywhere),
    (Recipe::Flat(&nhr::RULE, Rooted::TwoShot), Pays::OnChips),
    (Recipe::Flat(&binomial::RULE, Rooted::Tree), Pays::Anywhere),
    (
        Recipe::Flat(&double_tree::RULE, Rooted::Tree),
        Pays::OnChips,
    ),
    (Recipe::Flat(&pairwise::RULE, Rooted::Tree), Pays::OnChips),
    (Recipe::Flat(&ring::BOTH_WAYS, Rooted::Tree), Pays::OnChips),
    (Recipe::Flat(&ring::CLOCKWISE, Rooted::Tree), Pays::Anywhere),
];

#[derive(Clone)]
pub(crate) struct Algorithm {
    pub(crate) name: Arc<str>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Registry(Recipe, Pays),
    PerDimension(Vec<&'static Rule>),
}

impl Recipe {
    const fn name(self) -> &'static str {
        match self {
            Self::Flat(rule, _) => rule.name,
            Self::Custom(name, _) => name,
        }
    }
}

impl Algorithm {
    /// Whether chips can gain by it, or else devices that share a CPU.
    pub(crate) fn suits(&self, is_chip: bool) -> bool {
        let others = if is_chip { Pays::OnCpus } else { Pays::OnChips };
        !matches!(self.source, Source::Registry(_, pays) if pays == others)
    }

    /// Gives up as soon as there would be more than `max_moves`.
    pub(crate) fn sketch(
        &self,
        goal: Goal,
        topology: &Topology,
        dims: Option<&Dims>,
        max_moves: usize,
    ) -> Result<Sketch, Unfit> {
        let mut draft = Draft::new(goal, topology, dims, max_moves);
        match self.source {
            Source::Registry(Recipe::Flat(rule, rooted), _) => grid::flat(&mut draft, rule, rooted),
            Source::Registry(Recipe::Custom(_, build), _) => build(&mut draft),
            Source::PerDimension(ref rules) => dimensions::by_rules(&mut draft, rules),
        }?;
        Ok(draft.finish())
    }
}
