//! What each chunk holds, in terms of the inputs.
//!
//! Each rank's input stands for a pseudo-random weight, and a reduce adds weights. So a wrong set of
//! inputs passes with a chance of about 2^-64, and ranges of chunks never need to be expanded.

use std::ops::Range;

use rangemap::RangeMap;

use super::{At, Property, Verdict};
use crate::Collective;
use crate::plan::{Area, Chunks, Goal, Layout, Move, Plan, Rank, clip};

/// The content of a range of chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Value {
    weight: u64,
    inputs: u64,
    /// Chunk `i` holds the inputs' chunk `i + shift`. All-gather numbers its inputs across all
    /// ranks and gives them no weight, so that its ranges merge.
    shift: i64,
}

struct Memory {
    layout: Layout,
    in_place: bool,
    /// Three areas a rank. Where nothing was written there is a gap.
    areas: Vec<RangeMap<u32, Value>>,
}

/// The finaliser of SplitMix64.
fn weight_of(rank: Rank) -> u64 {
    let mut bits = (u64::from(rank) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl Value {
    fn new(weight: u64, inputs: u32, shift: i64) -> Self {
        let inputs = inputs.into();
        Self {
            weight,
            inputs,
            shift,
        }
    }

    /// The same content, seen `chunks` further on.
    fn moved(self, chunks: i64) -> Self {
        let shift = self.shift - chunks;
        Self { shift, ..self }
    }
}

pub(super) fn check(plan: &Plan, in_place: bool, moves: &[(At, Move)]) -> Verdict {
    let layout = plan.layout;
    let Goal {
        collective,
        ranks,
        root,
    } = layout.goal;
    let per_block = layout.chunks_per_block;
    let whole = |area: Area, rank| area.of(rank, 0..layout.chunks(area).unwrap_or(0));
    let mut memory = Memory {
        layout,
        in_place,
        areas: vec![RangeMap::new(); 3 * ranks as usize],
    };
    for rank in (0..ranks).filter(|&rank| !collective.has_root() || rank == root) {
        let value = match collective {
            Collective::AllGather => Value::new(0, 1, (rank * per_block).into()),
            _ => Value::new(weight_of(rank), 1, 0),
        };
        memory.write(whole(Area::Input, rank), value);
    }
    for &(at, step) in moves {
        memory.run(at, step)?;
    }

    let everyone = (0..ranks).map(weight_of).fold(0, u64::wrapping_add);
    for rank in 0..ranks {
        let (output, own) = (whole(Area::Output, rank), i64::from(rank * per_block));
        match collective {
            Collective::AllReduce => memory.expect(output, Value::new(everyone, ranks, 0))?,
            Collective::AllGather => memory.expect(output, Value::new(0, 1, 0))?,
            Collective::ReduceScatter => memory.expect(output, Value::new(everyone, ranks, own))?,
            Collective::Broadcast => memory.expect(output, Value::new(weight_of(root), 1, 0))?,
            _ => (0..ranks).try_for_each(|from| {
                let block = output.part(from * per_block..(from + 1) * per_block);
                memory.expect(
                    block,
                    Value::new(weight_of(from), 1, own - i64::from(block.first)),
                )
            })?,
        }
    }
    Ok(())
}

impl Memory {
    /// The area's index, and how far chunk numbers lie above their own there.
    fn locate(&self, chunks: Chunks) -> (usize, u32) {
        let place = if self.in_place {
            self.layout.in_place(chunks)
        } else {
            chunks
        };
        (
            3 * place.rank as usize + place.area as usize,
            place.first - chunks.first,
        )
    }

    fn write(&mut self, chunks: Chunks, value: Value) {
        let (area, above) = self.locate(chunks);
        let range = chunks.first + above..chunks.range().end + above;
        self.areas[area].insert(range, value.moved(above.into()));
    }

    /// The values by position within `chunks`, or the first part that has none.
    fn read(&self, chunks: Chunks) -> Result<Vec<(Range<u32>, Value)>, Chunks> {
        let (area, above) = self.locate(chunks);
        let range = chunks.first + above..chunks.range().end + above;
        let within = |part: Range<u32>| part.start - range.start..part.end - range.start;
        if let Some(gap) = self.areas[area].gaps(&range).next() {
            return Err(chunks.part(within(gap)));
        }
        let parts = self.areas[area].overlapping(&range);
        let seen = |(part, value): (_, &Value)| {
            (within(clip(part, &range)), value.moved(-i64::from(above)))
        };
        Ok(parts.map(seen).collect())
    }

    fn run(&mut self, at: At, step: Move) -> Verdict {
        let read = |memory: &Self, chunks| {
            let unwritten = |gap| format!("{at} reads {gap}, which was never written");
            memory
                .read(chunks)
                .or_else(|gap| Property::Initialised.fails(unwritten(gap)))
        };
        for (part, value) in read(self, step.from)? {
            let to = step.to.part(part);
            let value = value.moved(i64::from(step.to.first) - i64::from(step.from.first));
            if to.area != Area::Scratch
                && value.shift % i64::from(self.layout.chunks_per_block) != 0
            {
                // The end of a block may cut such a chunk off.
                return Property::Correct.fails(format_args!(
                    "{at} puts data from elsewhere in a block into {to}"
                ));
            }
            if !step.reduces {
                self.write(to, value);
                continue;
            }
            for (part, mut sum) in read(self, to)? {
                let to = to.part(part);
                if sum.shift != value.shift {
                    return Property::Correct.fails(format_args!(
                        "{at} reduces different chunks of the inputs into {to}"
                    ));
                }
                sum.weight = sum.weight.wrapping_add(value.weight);
                sum.inputs = sum.inputs.saturating_add(value.inputs);
                self.write(to, sum);
            }
        }
        Ok(())
    }

    fn expect(&self, output: Chunks, wanted: Value) -> Verdict {
        let unwritten = |gap| Property::Correct.fails(format_args!("{gap} is never written"));
        let parts = self.read(output).or_else(unwritten)?;
        let Some((part, found)) = parts.into_iter().find(|&(_, value)| value != wanted) else {
            return Ok(());
        };
        let output = output.part(part);
        let rank_of = |weight| (0..self.layout.goal.ranks).find(|&rank| weight_of(rank) == weight);
        let fault = if found.shift != wanted.shift {
            let [found, wanted] =
                [found, wanted].map(|value| i64::from(output.first) + value.shift);
            format!("starts at input chunk {found}, not {wanted}")
        } else if let Some(rank) = rank_of(wanted.weight.wrapping_sub(found.weight)) {
            format!("lacks the input of rank {rank}")
        } else if let Some(rank) = rank_of(found.weight.wrapping_sub(wanted.weight)) {
            format!("has the input of rank {rank} once too often")
        } else {
            format!(
                "holds {} inputs, which are not the {} wanted",
                found.inputs, wanted.inputs
            )
        };
        Property::Correct.fails(format_args!("{output} {fault}"))
    }
}
