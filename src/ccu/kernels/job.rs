//! Buffers, checked and cut into the stretches that runs and dies work on.

use jumar_hal::{DeviceAddr, Span};

use super::{Kind, Recipe};
use crate::Result;
use crate::ccu::{Shape, invalid};

/// The memory of one rank's call. All ranks give the same lengths.
///
/// Input and output lie apart, or the smaller is the rank's own block of the larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Buffers {
    /// What the rank contributes.
    pub input: Span,
    /// What it gets.
    pub output: Span,
    /// Needed by reductions on a grid, and in place by one-shot all-reduce and all-to-all.
    /// Less of it only means more runs.
    pub scratch: Span,
}

impl Buffers {
    /// With no scratch memory.
    pub fn new(input: Span, output: Span) -> Self {
        let scratch = DeviceAddr(0).span(0);
        Self {
            input,
            output,
            scratch,
        }
    }

    /// The same with scratch memory.
    #[must_use]
    pub fn with_scratch(self, scratch: Span) -> Self {
        Self { scratch, ..self }
    }
}

/// The same `count` elements of every block.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) shape: Shape,
    /// The address of those elements in the first block.
    pub(super) input: u64,
    pub(super) output: u64,
    pub(super) scratch: u64,
    pub(super) count: u64,
    /// The elements of a whole block.
    pub(super) stride: u64,
    /// The bytes of an element.
    pub(super) input_size: u64,
    pub(super) output_size: u64,
    pub(super) is_in_place: bool,
}

/// Some elements of a job.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) start: u64,
    pub(super) len: u64,
}

impl Part {
    /// The `nth` of so many `parts` of this. The last takes the remainder.
    pub(super) fn cut(self, nth: usize, parts: usize) -> Self {
        let each = self.len / parts as u64;
        let skipped = nth as u64 * each;
        Self {
            start: self.start + skipped,
            len: if nth + 1 == parts {
                self.len - skipped
            } else {
                each
            },
        }
    }
}

impl Job {
    pub(super) fn new(recipe: Recipe, shape: Shape, buffers: &Buffers) -> Result<Self> {
        let Buffers {
            input,
            output,
            scratch,
        } = *buffers;
        let beyond = |span: &Span| span.addr.0.checked_add(span.len).is_none();
        if let Some(span) = [input, output, scratch].into_iter().find(beyond) {
            let (addr, len) = (span.addr.0, span.len);
            return Err(invalid(format_args!(
                "{len} bytes at {addr:#x} pass the last address"
            )));
        }
        let [input_blocks, output_blocks] = recipe.kind.blocks(shape);
        let (from, to) = (recipe.arithmetic.input, recipe.arithmetic.output);
        let count = input.len / (input_blocks * from.size());
        if count * input_blocks * from.size() != input.len
            || count.checked_mul(output_blocks * to.size()) != Some(output.len)
        {
            return Err(invalid(format_args!(
                "{recipe} turns {input_blocks} blocks into {output_blocks}, not {} bytes into {}",
                input.len, output.len
            )));
        }
        let own = |block: Span| shape.rank() as u64 * block.len;
        let is_in_place = overlap(input, output);
        let is_aligned = match recipe.kind {
            Kind::AllGather => input.addr.0 == output.addr.0 + own(input),
            _ if from.size() != to.size() => false,
            Kind::ReduceScatter => output.addr.0 == input.addr.0 + own(output),
            _ => input == output,
        };
        if is_in_place && !is_aligned {
            return Err(invalid(format_args!(
                "the input {input} and the output {output} overlap, but are not in place"
            )));
        }
        if overlap(scratch, input) || overlap(scratch, output) {
            return Err(invalid(format_args!(
                "the scratch memory {scratch} overlaps a buffer"
            )));
        }
        Ok(Self {
            shape,
            input: input.addr.0,
            output: output.addr.0,
            scratch: scratch.addr.0,
            count,
            stride: count,
            input_size: from.size(),
            output_size: to.size(),
            is_in_place,
        })
    }

    /// At most `most` of its elements, from `start` on.
    pub(super) fn window(self, start: u64, most: u64) -> Self {
        Self {
            input: self.input + start * self.input_size,
            output: self.output + start * self.output_size,
            count: most.min(self.count - start),
            ..self
        }
    }

    pub(super) fn all(&self) -> Part {
        Part {
            start: 0,
            len: self.count,
        }
    }

    /// What goes along the axis of `die` first, and along the other's second. It grows with the
    /// axis, so that both dies have as much to do.
    pub(super) fn half(&self, die: u8) -> Part {
        let [columns, rows] = [0, 1].map(|die| self.shape.side(die) as u64);
        let first = self.count * columns / (columns + rows);
        match die {
            0 => Part {
                start: 0,
                len: first,
            },
            _ => Part {
                start: first,
                len: self.count - first,
            },
        }
    }

    /// Where the rank's own block starts, in elements.
    pub(super) fn own_block(&self) -> u64 {
        self.shape.rank() as u64 * self.stride
    }

    /// The blocks of the ranks on the axis of `die`: the first one's start and the step, in elements.
    pub(super) fn blocks_of_axis(&self, die: u8) -> [u64; 2] {
        [self.shape.rank_at(die, 0), self.shape.stride(die)]
            .map(|blocks| blocks as u64 * self.stride)
    }

    /// Where peers read the input, and how many bytes of a block are copied there first.
    pub(super) fn staged(&self) -> [u64; 2] {
        match self.is_in_place {
            true => [self.scratch, self.count * self.input_size],
            false => [self.input, 0],
        }
    }
}

fn overlap(a: Span, b: Span) -> bool {
    a.addr.0.max(b.addr.0) < (a.addr.0 + a.len).min(b.addr.0 + b.len)
}
