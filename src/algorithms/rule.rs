//! What an algorithm does within one group. A grid makes every collective from that.

use std::ops::Range;

use super::tree::Tree;

/// The members of a group count from 0 to `size`.
#[derive(Debug)]
pub(crate) struct Rule {
    pub(super) name: &'static str,
    /// The steps of an all-gather.
    pub(super) rounds: fn(size: u32) -> u32,
    /// What `member` gives away in a step of an all-gather.
    pub(super) sends: fn(size: u32, round: u32, member: u32) -> Vec<Send>,
    /// How far round the group, in a step of an all-to-all, the block moves that must go
    /// `distance` in all. `None` if the rule has no all-to-all.
    pub(super) hop: Option<fn(size: u32, round: u32, distance: u32) -> u32>,
    /// The tree of rooted collectives. Without a root, it picks its own.
    pub(super) tree: fn(size: u32, root: Option<u32>) -> Tree,
    /// Whether the tree is the algorithm, and serves all-reduce too. The rest only stands in.
    pub(super) is_tree: bool,
    /// The rule that takes half of the data, at the same time, over other links.
    pub(super) twin: Option<&'static Rule>,
}

/// Member `to` gets the blocks of some members.
pub(super) struct Send {
    pub(super) to: u32,
    pub(super) blocks: Range<u32>,
}

impl Send {
    /// Any of the numbers may go round the group.
    pub(super) fn round(size: u32, to: u32, first: u32, count: u32) -> impl Iterator<Item = Self> {
        let (to, first) = (to % size, first % size);
        let end = first + count;
        let parts = [first..end.min(size), 0..end.saturating_sub(size)];
        let parts = parts.into_iter().filter(|part| !part.is_empty());
        parts.map(move |blocks| Self { to, blocks })
    }
}

/// How many powers of two lie below `size`.
pub(super) fn doublings(size: u32) -> u32 {
    size.next_power_of_two().ilog2()
}
