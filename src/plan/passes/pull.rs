//! Has ranks fetch their results. What is pushed at a plain buffer must be staged and copied again,
//! whereas a result that many fetch is staged once, at its source.

use crate::plan::{Area, Steps};

/// Only the pushes with which a rank ends a step can wait for a step of their own.
pub(super) fn pull(steps: Steps) -> Steps {
    let (layout, mut rewritten) = (steps.layout, Vec::new());
    for moves in steps.steps {
        let mut has_later_work = vec![false; layout.goal.ranks as usize];
        let (mut kept, mut pulls) = (Vec::new(), Vec::new());
        for (by, step) in moves.into_iter().rev() {
            let is_push = step.to.rank != by && step.to.area == Area::Output && !step.reduces;
            has_later_work[by as usize] |= !is_push;
            match has_later_work[by as usize] {
                true => kept.push((by, step)),
                false => pulls.push((step.to.rank, step)),
            }
        }
        for mut moves in [kept, pulls].into_iter().filter(|it| !it.is_empty()) {
            moves.reverse();
            rewritten.push(moves);
        }
    }
    Steps {
        layout,
        steps: rewritten,
    }
}
