//! The nonuniform hierarchical ring: as few steps as Bruck's rule, but the largest messages go to
//! the nearest rank. In return their blocks lie apart.

use super::bruck;
use super::rule::{Rule, Send, doublings};

pub(super) const RULE: Rule = Rule {
    name: "nhr",
    sends: |size, round, member| {
        let distance = 1 << (doublings(size) - 1 - round);
        let behind = (0..(size - 1 + distance) / (2 * distance)).map(|index| 2 * distance * index);
        let send = |behind| Send::round(size, member + distance, member + size - behind, 1);
        behind.flat_map(send).collect()
    },
    hop: None,
    ..bruck::RULE
};
