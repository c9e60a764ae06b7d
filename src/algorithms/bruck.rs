//! Bruck's rule: as many steps as the number of ranks has bits, for any number.

use super::binomial;
use super::rule::{Rule, Send, doublings};

/// Each member sends all that it has to a member twice as far as the last.
pub(super) const RULE: Rule = Rule {
    name: "bruck",
    rounds: doublings,
    sends: |size, round, member| {
        let distance = 1 << round;
        let count = (size - distance).min(distance);
        Send::round(size, member + distance, member + size + 1 - count, count).collect()
    },
    hop: Some(|_, round, distance| distance & (1 << round)),
    tree: binomial::tree,
    is_tree: false,
    twin: None,
};
