//! The built-in collectives. Each is a program, and a function that gives its arguments.

mod all_gather;
mod all_to_all;
mod job;
mod one_shot;
mod reduce_scatter;
mod turns;
mod two_shot;

use std::fmt;

use jumar_tables::ccu::{MAX_TRANSFER_BYTES, SLICE_BYTES, Split};

pub use self::job::Buffers;
use self::job::Job;
pub use self::turns::Turns;
use super::{Arithmetic, Builder, Layout, Program, Run, Shape, invalid};
use crate::{Collective, DataType, ErrorKind, ReduceOp, Result};

/// A job is cut into at most so many runs a die.
const MAX_RUNS: u64 = 1 << 16;

/// A built-in kernel. Each has a form for a line of ranks and one for a grid, but for all-to-all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Each rank writes its block to all.
    AllGather,
    /// Each rank reads and reduces its block of all.
    ReduceScatter,
    /// Each rank reduces a part, and writes that to all.
    AllReduceTwoShot,
    /// Each rank reads and reduces everything.
    AllReduceOneShot,
    /// Each rank writes each peer's block, in one transfer.
    AllToAll,
}

/// All that the code of a built-in kernel depends on, besides the [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    kind: Kind,
    arithmetic: Arithmetic,
}

/// A built-in collective for one rank, which serves any buffers.
///
/// Inputs survive, each rank may work in place or not, and all ranks get the same bits.
#[derive(Debug)]
pub struct Kernel {
    recipe: Recipe,
    form: Form,
    program: Program,
    is_in_turns: bool,
}

#[derive(Clone, Copy, Debug)]
struct Form {
    program: fn(&mut Builder<'_>, Arithmetic),
    arguments: fn(&Job, u8) -> Vec<u64>,
    scratch: Scratch,
}

/// What a form keeps in the scratch memory, in blocks.
#[derive(Clone, Copy, Debug)]
enum Scratch {
    Nothing,
    /// A copy of the input, on a rank that works in place.
    Input,
    /// Partial results.
    Results(fn(Shape) -> usize),
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllReduceTwoShot,
        Self::AllReduceOneShot,
        Self::AllToAll,
    ];

    /// What it computes.
    pub fn collective(self) -> Collective {
        match self {
            Self::AllGather => Collective::AllGather,
            Self::ReduceScatter => Collective::ReduceScatter,
            Self::AllReduceTwoShot | Self::AllReduceOneShot => Collective::AllReduce,
            Self::AllToAll => Collective::AllToAll,
        }
    }

    /// The name of the algorithm whose pattern it has.
    pub(crate) fn algorithm(self) -> &'static str {
        match self {
            Self::AllReduceTwoShot => "mesh-two-shot",
            Self::AllReduceOneShot => "mesh-one-shot",
            _ => "mesh",
        }
    }

    fn form(self, shape: Shape) -> Result<Form> {
        Ok(match (self, shape.is_grid()) {
            (Self::AllGather, false) => all_gather::LINE,
            (Self::AllGather, true) => all_gather::GRID,
            (Self::ReduceScatter, false) => reduce_scatter::LINE,
            (Self::ReduceScatter, true) => reduce_scatter::GRID,
            (Self::AllReduceTwoShot, false) => two_shot::LINE,
            (Self::AllReduceTwoShot, true) => two_shot::GRID,
            (Self::AllReduceOneShot, false) => one_shot::LINE,
            (Self::AllReduceOneShot, true) => one_shot::GRID,
            (Self::AllToAll, false) => all_to_all::LINE,
            (Self::AllToAll, true) => {
                return Err(ErrorKind::Unsupported.because("the CCU has no all-to-all for a grid"));
            }
        })
    }

    /// The blocks of a rank's input, and of its output.
    fn blocks(self, shape: Shape) -> [u64; 2] {
        let all = shape.ranks() as u64;
        match self {
            Self::AllGather => [1, all],
            Self::ReduceScatter => [all, 1],
            Self::AllReduceTwoShot | Self::AllReduceOneShot => [1, 1],
            Self::AllToAll => [all, all],
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllReduceTwoShot => "two-shot all-reduce",
            Self::AllReduceOneShot => "one-shot all-reduce",
            Self::AllToAll => "all-to-all",
        })
    }
}

impl Recipe {
    /// A kind that only moves data ignores `arithmetic`, and counts bytes.
    pub fn new(kind: Kind, arithmetic: Arithmetic) -> Self {
        let arithmetic = match kind.collective().reduces() {
            true => arithmetic,
            false => Arithmetic::new(DataType::U8, ReduceOp::Sum),
        };
        Self { kind, arithmetic }
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        self.kind
    }

    /// The runs of a die on a default share, in place or not, or why there is no such kernel.
    pub(crate) fn count_runs(
        self,
        shape: Shape,
        block_bytes: u64,
        scratch_bytes: u64,
    ) -> Result<u64> {
        let form = self.kind.form(shape)?;
        self.arithmetic.check()?;
        let (loops, count) = (
            Layout::DEFAULT_LOOPS,
            block_bytes / self.arithmetic.input.size(),
        );
        Ok(self.cut(form, shape, loops, count, Some(scratch_bytes))?.0)
    }

    /// The runs for `count` elements a block, and the elements of one. A rank that is not in place
    /// may have no scratch memory. With any, it cuts as a rank in place does.
    fn cut(
        self,
        form: Form,
        shape: Shape,
        loops: u8,
        count: u64,
        scratch_bytes: Option<u64>,
    ) -> Result<(u64, u64)> {
        let Arithmetic { input, output, .. } = self.arithmetic;
        let each = match form.scratch {
            Scratch::Input if scratch_bytes.is_some() => self.kind.blocks(shape)[0] * input.size(),
            Scratch::Results(blocks) => blocks(shape) as u64 * output.size(),
            Scratch::Nothing | Scratch::Input => 0,
        };
        let scratch_bytes = scratch_bytes.unwrap_or(0);
        let most_bytes = Split::max_size(loops, SLICE_BYTES as u32).min(MAX_TRANSFER_BYTES);
        let fitting = scratch_bytes.checked_div(each).unwrap_or(u64::MAX);
        let most = fitting.min(most_bytes / output.size());
        if most == 0 {
            return Err(invalid(format_args!(
                "{self} needs at least {each} bytes of scratch memory here, not {scratch_bytes}"
            )));
        }
        match count.div_ceil(most) {
            need @ ..=MAX_RUNS => Ok((need, most)),
            need => Err(invalid(format_args!(
                "{count} elements, {most} at a time, need {need} runs, but the limit is {MAX_RUNS}"
            ))),
        }
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            arithmetic: Arithmetic { input, op, output },
        } = self;
        match kind.collective().reduces() {
            false => write!(f, "{kind}"),
            true if input == output => write!(f, "{kind} ({op} of {input})"),
            true => write!(f, "{kind} ({op} of {input} as {output})"),
        }
    }
}

impl Kernel {
    /// What the CCU cannot compute is `Unsupported`, on every rank alike.
    pub fn new(layout: &Layout, recipe: Recipe) -> Result<Self> {
        Self::build(layout, recipe, recipe.kind.form(layout.shape)?, None)
    }

    /// The same, for a compute kernel that leaves the [words](Program::words) of a run in the
    /// inbox. See [`Builder::take_arguments_from`].
    pub fn with_arguments_from(layout: &Layout, recipe: Recipe, ids: &[u16]) -> Result<Self> {
        Self::build(layout, recipe, recipe.kind.form(layout.shape)?, Some(ids))
    }

    fn build(layout: &Layout, recipe: Recipe, form: Form, ids: Option<&[u16]>) -> Result<Self> {
        let program = Program::build(layout, &recipe.to_string(), |k| {
            ids.inspect(|ids| k.take_arguments_from(ids));
            (form.program)(k, recipe.arithmetic);
        })?;
        Ok(Self {
            recipe,
            form,
            program,
            is_in_turns: false,
        })
    }

    /// Its instructions.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The runs that compute the collective on `buffers`: none if they are empty, and several a
    /// die if they are larger than one run, or the scratch memory, takes.
    pub fn runs(&self, buffers: &Buffers) -> Result<Vec<Run>> {
        if self.is_in_turns {
            return Err(invalid("a kernel in turns needs its turns"));
        }
        let whole = Job::new(self.recipe, self.program.layout.shape, buffers)?;
        if whole.count == 0 {
            return Ok(Vec::new());
        }
        let (shape, loops) = (whole.shape, self.program.layout.loops);
        let scratch_bytes = Some(buffers.scratch.len).filter(|&len| len > 0 || whole.is_in_place);
        let (need, most) =
            (self.recipe).cut(self.form, shape, loops, whole.count, scratch_bytes)?;
        let jobs = (0..need).map(|nth| whole.window(nth * most, most));
        let runs = jobs.flat_map(|job| {
            let arguments = self.form.arguments;
            (job.shape.dies()).map(move |die| Run {
                die,
                arguments: arguments(&job, die),
            })
        });
        Ok(runs.collect())
    }

    /// Whether some call of it needs scratch memory.
    pub(crate) fn has_scratch(&self) -> bool {
        !matches!(self.form.scratch, Scratch::Nothing)
    }
}
