//! The binomial tree: the ranks that have the data double with each step.

use super::bruck;
use super::rule::{Rule, doublings};
use super::tree::Tree;

pub(super) const RULE: Rule = Rule {
    name: "binomial",
    is_tree: true,
    ..bruck::RULE
};

/// The farthest go first, so that each subtree is a run of neighbours.
pub(super) fn tree(size: u32, root: Option<u32>) -> Tree {
    let round = |distance: u32| {
        let parents = (0..size - distance).step_by(2 * distance as usize);
        parents.map(move |parent| (parent, parent + distance))
    };
    let rounds = (0..doublings(size)).rev().map(|bit| round(1 << bit));
    Tree::counted_from(root, size, rounds)
}
