//! How users name algorithms.

use std::str::FromStr;

use jumar_hal::{Error, ErrorKind};

use super::rule::Rule;
use super::{Algorithm, REGISTRY, Recipe, Source, mesh};
use crate::topology::quote;

/// Stands for the cheaper of the algorithms whose names start with it.
const MESH: &str = mesh::RULE.name;
const PER_DIMENSION: &str = "one for each dimension";

/// Other names in common use, without hyphens.
const ALIASES: &[(&str, &str)] = &[
    ("direct", MESH),
    ("tree", "double-binary-tree"),
    ("dbt", "double-binary-tree"),
    ("halvingdoubling", "rhd"),
    ("recursivehalvingdoubling", "rhd"),
];

/// The algorithms that a user allows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Wanted {
    #[default]
    Any,
    /// One algorithm, or a family.
    Named(&'static str),
    /// The name of a rule for each dimension.
    PerDimension(Vec<&'static str>),
}

/// The names of the built-in algorithms.
///
/// `mesh` stands for the cheaper of the two that start with it. Names joined by `_`, such as
/// `ring_mesh_double-binary-tree`, give each dimension of the ranks' shape its own.
pub fn algorithm_names() -> impl Iterator<Item = &'static str> {
    REGISTRY.iter().map(|(recipe, _)| recipe.name())
}

/// The usual spelling of what [`Config::algorithm`](crate::Config::algorithm) may be, or why
/// `text` names nothing.
pub fn algorithm_named(text: &str) -> Result<String, Error> {
    text.parse().map(|wanted: Wanted| wanted.name())
}

/// All that [`Wanted::label`] can be.
pub(crate) fn spellings() -> impl Iterator<Item = &'static str> {
    algorithm_names().chain([MESH, PER_DIMENSION])
}

fn rules() -> impl Iterator<Item = &'static Rule> {
    let flat = REGISTRY.iter().filter_map(|(recipe, _)| match recipe {
        Recipe::Flat(rule, _) => Some(*rule),
        Recipe::Custom(..) => None,
    });
    [&mesh::RULE].into_iter().chain(flat)
}

/// The one of `names` that `text` spells, in any case and with any separators.
fn find(text: &str, mut names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    let bare = |text: &str| text.to_ascii_lowercase().replace(['-', '_'], "");
    let wanted = bare(text);
    let alias = ALIASES.iter().find(|(alias, _)| *alias == wanted);
    (names.find(|name| bare(name) == wanted)).or(alias.map(|&(_, name)| name))
}

impl FromStr for Wanted {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let names = || algorithm_names().chain([MESH]);
        let rule_names = || rules().map(|rule| rule.name);
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Any);
        }
        if let Some(name) = find(text, names()) {
            return Ok(Self::Named(name));
        }
        let per_dimension = text.split('_').map(|word| find(word, rule_names()));
        let per_dimension: Option<_> = per_dimension.collect();
        per_dimension.map(Self::PerDimension).ok_or_else(|| {
            let [names, rules] = [names().collect::<Vec<_>>(), rule_names().collect()];
            ErrorKind::InvalidArgument.because(format_args!(
                "there is no algorithm {}: expected one of auto, {}; \
                 or for each dimension one of {}, joined by _",
                quote(text),
                names.join(", "),
                rules.join(", ")
            ))
        })
    }
}

impl Wanted {
    /// What it is, in one of few words. `None` for any.
    pub(crate) fn label(&self) -> Option<&'static str> {
        match self {
            Self::Any => None,
            Self::Named(name) => Some(name),
            Self::PerDimension(_) => Some(PER_DIMENSION),
        }
    }

    /// The name that parses to it.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Any => "auto".into(),
            Self::Named(name) => (*name).into(),
            Self::PerDimension(names) => names.join("_"),
        }
    }

    pub(crate) fn algorithms(&self) -> Vec<Algorithm> {
        if let Self::PerDimension(names) = self {
            let rule = |name: &&str| rules().find(|rule| rule.name == *name);
            let source = Source::PerDimension(names.iter().filter_map(rule).collect());
            let name = self.name().into();
            return vec![Algorithm { name, source }];
        }
        let prefix = self.label().unwrap_or("");
        let entries = REGISTRY
            .iter()
            .filter(|(recipe, _)| recipe.name().starts_with(prefix));
        let algorithm = |&(recipe, pays): &(Recipe, _)| Algorithm {
            name: recipe.name().into(),
            source: Source::Registry(recipe, pays),
        };
        entries.map(algorithm).collect()
    }
}
