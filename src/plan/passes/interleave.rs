//! Makes one list of steps from an algorithm's parts, cut into segments that overlap in time.

use crate::plan::{Layout, Move, Steps};

/// Each part becomes `depth` segments, each a step behind the one before. So while one segment
/// crosses a slow link, the next already crosses a fast one.
pub(super) fn interleave(parts: &[Steps], depth: u32) -> Steps {
    let mut steps: Vec<Vec<_>> = Vec::new();
    let delayed = (0..depth as usize).flat_map(|delay| parts.iter().map(move |part| (delay, part)));
    for (segment, (delay, part)) in (0..).zip(delayed) {
        let busy = part.steps.iter().filter(|moves| !moves.is_empty());
        for (at, moves) in (delay..).zip(busy) {
            steps.resize_with(steps.len().max(at + 1), Vec::new);
            let in_segment = |&(by, step)| (by, Move { segment, ..step });
            steps[at].extend(moves.iter().map(in_segment));
        }
    }
    let layout = Layout {
        segments: parts.len() as u32 * depth,
        ..parts[0].layout
    };
    Steps { layout, steps }
}
