//! Bruck's rule: as many steps as the number of ranks has bits, for any number.

use super::rule::{self, Send};
use super::{Built, Draft};

/// Each member sends all that it has to a member twice as far as the last.
pub(super) fn doubling(size: u32) -> Vec<Vec<Send>> {
    let distances = std::iter::successors(Some(1), |distance| Some(2 * distance));
    let step = |to: u32| {
        let count = to.min(size - to);
        vec![Send {
            to,
            first: size + 1 - count,
            count,
        }]
    };
    distances
        .take_while(|&distance| distance < size)
        .map(step)
        .collect()
}

pub(super) fn build(draft: &mut Draft<'_>) -> Built {
    rule::flat(draft, doubling)
}
