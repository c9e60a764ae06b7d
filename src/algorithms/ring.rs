//! Data goes round, from each rank to its neighbour.

use super::rule::{Rule, Send};
use super::tree::Tree;

/// Each member passes on the block that it got last.
pub(super) const CLOCKWISE: Rule = Rule {
    name: "single-ring",
    rounds: |size| size - 1,
    sends: |size, round, member| Send::round(size, member + 1, member + size - round, 1).collect(),
    hop: Some(|_, round, distance| u32::from(round < distance)),
    tree: |size, root| Tree::counted_from(root, size, (1..size).map(|next| [(next - 1, next)])),
    is_tree: false,
    twin: None,
};

const ANTICLOCKWISE: Rule = Rule {
    sends: |size, round, member| Send::round(size, member + size - 1, member + round, 1).collect(),
    tree: |size, root| {
        let chain = (1..size).rev().map(|next| [((next + 1) % size, next)]);
        Tree::counted_from(root, size, chain)
    },
    ..CLOCKWISE
};

/// Half of each block goes each way. In an all-to-all each block takes the shorter way.
pub(super) const BOTH_WAYS: Rule = Rule {
    name: "ring",
    hop: Some(|size, round, distance| match 2 * distance <= size {
        true => u32::from(round < distance),
        false => (size - 1) * u32::from(round < size - distance),
    }),
    twin: Some(&ANTICLOCKWISE),
    ..CLOCKWISE
};
