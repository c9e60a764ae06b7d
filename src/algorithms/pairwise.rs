//! Every rank deals with every other directly, but with one at a time.

use super::mesh;
use super::rule::{Rule, Send};

pub(super) const RULE: Rule = Rule {
    name: "pairwise",
    rounds: |size| size - 1,
    sends: |size, round, member| Send::round(size, member + round + 1, member, 1).collect(),
    hop: Some(|_, round, distance| distance * u32::from(distance == round + 1)),
    ..mesh::RULE
};
