//! All-to-all on a grid.
//!
//! A block is known by its *slot*: how far it must go in each dimension. Every rank has one block
//! of each slot at all times, and all ranks pass the same slots on in a step. A block on its way
//! alternates between two rows of scratch.

use super::grid::{Grid, Level, Round};
use super::{Built, Draft, bruck};
use crate::plan::{Area, Chunks, Move};

/// Neighbouring slots that make the same hop.
struct Run {
    slots: std::ops::Range<u32>,
    hop: u32,
    /// The hops that they have made.
    made: u32,
    is_last: bool,
}

pub(super) fn build(draft: &mut Draft<'_>, grid: &Grid) -> Built {
    let ranks = draft.goal.ranks;
    draft.expect_each(ranks.into())?;
    let with_hops = |level: &Level| match level.rule.hop {
        Some(_) => *level,
        None => Level {
            rule: &bruck::RULE,
            ..*level
        },
    };
    let grid = Grid {
        levels: grid.levels.iter().map(with_hops).collect(),
        ranks: grid.ranks.clone(),
    };
    let rounds = grid.rounds(0);
    let hop = |round: &Round, slot: u32| {
        let Level { size, rule, .. } = round.level;
        (rule.hop).map_or(0, |hop| hop(size, round.number, slot / round.unit % size))
    };
    let hops_of = |slot| rounds.iter().filter(|round| hop(round, slot) > 0).count() as u32;
    let hops: Vec<u32> = (0..ranks).map(hops_of).collect();
    let mut hops_made = vec![0; ranks as usize];

    for rank in draft.ranks_from(0) {
        draft.add(
            rank,
            Move::copy(Area::Input.at(rank, rank), Area::Output.at(rank, rank)),
        )?;
    }
    for round in &rounds {
        let mut runs: Vec<Run> = Vec::new();
        for slot in (0..ranks).filter(|&slot| hop(round, slot) > 0) {
            let (hop, made) = (hop(round, slot), hops_made[slot as usize]);
            hops_made[slot as usize] += 1;
            let is_last = made + 1 == hops[slot as usize];
            // Only in scratch are neighbouring slots sure to be neighbouring chunks.
            let joins = |run: &Run| {
                let is_alike = (run.slots.end, run.hop, run.made) == (slot, hop, made);
                is_alike && made > 0 && !is_last && !run.is_last
            };
            match runs.last_mut() {
                Some(run) if joins(run) => run.slots.end += 1,
                _ => runs.push(Run {
                    slots: slot..slot + 1,
                    hop,
                    made,
                    is_last,
                }),
            }
        }
        for position in 0..ranks {
            for run in &runs {
                let step = run.step(&grid, position, round.unit);
                draft.add(step.from.rank, step)?;
            }
        }
        draft.next_step();
    }
    Ok(())
}

impl Run {
    /// What the rank at `position` pushes. One hop is `unit` slots.
    fn step(&self, grid: &Grid, position: u32, unit: u32) -> Move {
        let rank = |position: u32| grid.ranks[position as usize];
        let row = |at: u32, made: u32| -> Chunks {
            let row = (made - 1) % 2 * grid.ranks.len() as u32;
            Area::Scratch.of(rank(at), row + self.slots.start..row + self.slots.end)
        };
        let (slot, next) = (
            self.slots.start,
            shifted(grid, position, self.hop * unit, true),
        );
        let from = match self.made {
            0 => Area::Input.at(rank(position), rank(shifted(grid, position, slot, true))),
            made => row(position, made),
        };
        let to = match self.is_last {
            true => Area::Output.at(rank(next), rank(shifted(grid, next, slot, false))),
            false => row(next, self.made + 1),
        };
        Move::copy(from, to)
    }
}

/// The position that lies `slot` ahead of `position` or behind it, in each dimension.
fn shifted(grid: &Grid, position: u32, slot: u32, is_ahead: bool) -> u32 {
    let (mut unit, mut shifted) = (1, 0);
    for &Level { size, .. } in &grid.levels {
        let distance = slot / unit % size;
        let distance = if is_ahead { distance } else { size - distance };
        shifted += (position / unit + distance) % size * unit;
        unit *= size;
    }
    shifted
}
