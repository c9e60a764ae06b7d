//! The MC2 form of all-gather and reduce-scatter: one launch, which works through the blocks in
//! turns. Each turn has its own exchange and closing barrier.

use super::{Buffers, Form, Job, Kernel, Kind, Recipe, all_gather, reduce_scatter};
use crate::ccu::{Address, Builder, Layout, Run, Size, Var, invalid};
use crate::{ErrorKind, Result};

/// How a block is cut into turns. Counts are in elements, which for all-gather are bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Turns {
    /// All turns, those of the tail included: the vendor's `turnNum`.
    pub turns: u64,
    /// What each turn before the tail moves.
    pub count: u64,
    /// The turns of the tail: `tailTurnNum`.
    pub tail_turns: u64,
    /// What each of those moves, which may be more: `tailCount`.
    pub tail_count: u64,
}

impl Kernel {
    /// All-gather or reduce-scatter on a line, whose run is that of [`turns`](Self::turns).
    pub fn in_turns(layout: &Layout, recipe: Recipe) -> Result<Self> {
        let program: fn(&mut Builder<'_>, _) = match recipe.kind {
            Kind::AllGather if !layout.shape.is_grid() => |k, _| {
                in_turns(k, |k, [input, output], block, size| {
                    all_gather::spread(k, input, output, block, size);
                })
            },
            Kind::ReduceScatter if !layout.shape.is_grid() => |k, arithmetic| {
                in_turns(k, |k, buffers, block, size| {
                    reduce_scatter::collect(k, buffers, block, size, arithmetic);
                })
            },
            _ => {
                return Err(ErrorKind::Unsupported.because(
                    "only all-gather and reduce-scatter on a line of ranks run in turns",
                ));
            }
        };
        let form = Form {
            program,
            ..recipe.kind.form(layout.shape)?
        };
        let kernel = Self::build(layout, recipe, form, None)?;
        Ok(Self {
            is_in_turns: true,
            ..kernel
        })
    }

    /// The run of a kernel [in turns](Self::in_turns), which together cover a block of `buffers`.
    pub fn turns(&self, buffers: &Buffers, turns: Turns) -> Result<Run> {
        if !self.is_in_turns {
            return Err(invalid("this kernel was not built in turns"));
        }
        let job = Job::new(self.recipe, self.program.layout.shape, buffers)?;
        let Some(head_turns) = turns.turns.checked_sub(turns.tail_turns) else {
            return Err(invalid(format_args!(
                "{} turns cannot have a tail of {}",
                turns.turns, turns.tail_turns
            )));
        };
        let stretches = [
            (head_turns, turns.count),
            (turns.tail_turns, turns.tail_count),
        ];
        let [head, tail] = stretches.map(|(turns, count)| turns.saturating_mul(count));
        if head.saturating_add(tail) != job.count {
            return Err(invalid(format_args!(
                "the turns cover {} elements, but a block has {}",
                head.saturating_add(tail),
                job.count
            )));
        }
        let mut arguments = vec![job.input, job.output, job.own_block() * job.input_size];
        for (turns, count) in stretches {
            let (turns, count) = if turns.min(count) == 0 {
                (0, 0)
            } else {
                (turns, count)
            };
            let bytes = count * job.input_size;
            arguments.extend([turns, bytes, count * job.output_size, bytes]);
        }
        Ok(Run { die: 0, arguments })
    }
}

fn in_turns(k: &mut Builder<'_>, turn: impl Fn(&mut Builder<'_>, [Address; 2], Var, Size)) {
    let (input, output, block) = (
        k.address("input"),
        k.address("output"),
        k.value("own block"),
    );
    let (read, written) = (k.variable(0), k.variable(0));
    for stretch in ["turns", "tail turns"] {
        let turns = k.value(stretch);
        let (input_step, output_step) = (k.value("input step"), k.value("output step"));
        let size = k.size("bytes of a turn");
        k.repeat(turns, |k| {
            let buffers = [k.offset(input, read), k.offset(output, written)];
            turn(k, buffers, block, size);
            k.add(read, input_step);
            k.add(written, output_step);
        });
    }
}
