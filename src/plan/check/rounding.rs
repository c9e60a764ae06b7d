//! The order in which each result is reduced, which decides how floats round.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::At;
use crate::Collective;
use crate::plan::{Area, Chunks, Layout, Move};

/// Whether each chunk of an all-reduce is the same expression on every rank.
pub(super) fn is_agreed(layout: Layout, moves: &[(At, Move)]) -> bool {
    if layout.goal.collective != Collective::AllReduce {
        return true;
    }
    let place = |segment, end: Chunks, index| (layout.buffer(segment, end), end.first + index);
    // A digest of each written chunk's expression. An input's is its buffer's number.
    let mut written = HashMap::default();
    for (_, step) in moves {
        for index in 0..step.from.len {
            let [from, to] = step.ends().map(|end| place(step.segment, end, index));
            let read = |at: (usize, u32)| written.get(&at).copied().unwrap_or(at.0 as u64);
            // Every operator gives the same for its operands either way round.
            let operands = (read(from).min(read(to)), read(from).max(read(to)));
            let value = match step.reduces {
                true => FixedState::default().hash_one(operands),
                false => read(from),
            };
            written.insert(to, value);
        }
    }
    (0..layout.segments as u8).all(|segment| {
        (0..layout.chunks_per_block).all(|chunk| {
            let result = |rank| written.get(&place(segment, Area::Output.at(rank, chunk), 0));
            (1..layout.goal.ranks).all(|rank| result(rank) == result(0))
        })
    })
}
