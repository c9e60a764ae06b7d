//! Recursive halving and doubling: pairs swap what they have, then pairs of pairs.
//!
//! Members beyond the largest power of two hand their data to a partner below it, in a step before
//! the others, and get the result in one after them.

use super::bruck;
use super::rule::{Rule, Send};

pub(super) const RULE: Rule = Rule {
    name: "rhd",
    rounds: |size| size.ilog2() + 2,
    sends,
    hop: None,
    ..bruck::RULE
};

fn sends(size: u32, round: u32, member: u32) -> Vec<Send> {
    let (core, last) = (1 << size.ilog2(), size.ilog2() + 1);
    let (partner, is_extra) = (member ^ core, member >= core);
    let (to, parts) = match round {
        0 if is_extra => (partner, [member..member + 1, 0..0]),
        _ if round == 0 || is_extra => return Vec::new(),
        _ if round < last => {
            let distance = 1 << (round - 1);
            let first = member - member % distance;
            let extras = first + core..size.min(first + core + distance);
            (member ^ distance, [first..first + distance, extras])
        }
        _ if partner < size => (partner, [0..partner, partner + 1..size]),
        _ => return Vec::new(),
    };
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    parts.map(|blocks| Send { to, blocks }).collect()
}
