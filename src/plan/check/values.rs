//! What each chunk holds, in terms of the inputs.
//!
//! Each rank's input stands for a pseudo-random weight, and a reduce adds weights. So a wrong set of
//! inputs passes with a chance of about 2^-64, and ranges of chunks never need to be expanded.

use std::ops::Range;

use jumar_hal::ranges::RangeMap;

use super::blame::History;
use super::{At, Effort, Property, Verdict};
use crate::Collective;
use crate::plan::{Area, Chunks, Layout, Move, Rank};

/// The content of a range of chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Value {
    weight: u64,
    inputs: u64,
    /// Chunk `i` holds the inputs' chunk `i + shift`. All-gather numbers its inputs across all
    /// ranks and gives them no weight, so that its ranges merge.
    shift: i64,
}

/// One segment of every buffer.
struct Memory<'a> {
    layout: Layout,
    in_place: bool,
    /// The weights of all ranks, added.
    everyone: u64,
    /// For messages.
    history: History<'a>,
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

pub(super) fn check(
    layout: Layout,
    in_place: bool,
    moves: &[(At, Move)],
    mut effort: Effort,
) -> Verdict {
    if layout.goal.collective == Collective::Barrier {
        return Ok(());
    }
    let mut by_segment = vec![Vec::new(); layout.segments as usize];
    moves
        .iter()
        .for_each(|made| by_segment[usize::from(made.1.segment)].push(made));
    for (segment, moves) in by_segment.into_iter().enumerate() {
        let mut memory = Memory::with_inputs(layout, in_place, &moves);
        let verdict = (moves.iter())
            .try_for_each(|&&(at, step)| memory.run(at, step, &mut effort))
            .and_then(|()| (0..layout.goal.ranks).try_for_each(|rank| memory.check_output(rank)));
        verdict.map_err(|mut violation| {
            if layout.segments > 1 {
                violation.message += &format!(", in segment {segment}");
            }
            violation
        })?;
    }
    Ok(())
}

impl<'a> Memory<'a> {
    fn with_inputs(layout: Layout, in_place: bool, moves: &'a [&'a (At, Move)]) -> Self {
        let goal = layout.goal;
        let mut memory = Self {
            layout,
            in_place,
            everyone: (0..goal.ranks).map(weight_of).fold(0, u64::wrapping_add),
            areas: vec![RangeMap::default(); 3 * goal.ranks as usize],
            history: History {
                layout,
                in_place,
                moves,
            },
        };
        for rank in (0..goal.ranks).filter(|&rank| goal.has(rank, Area::Input)) {
            let value = match goal.collective {
                Collective::AllGather | Collective::Gather => {
                    Value::new(0, 1, (rank * layout.chunks_per_block).into())
                }
                _ => Value::new(weight_of(rank), 1, 0),
            };
            memory.write(memory.whole(Area::Input, rank), value);
        }
        memory
    }

    fn whole(&self, area: Area, rank: Rank) -> Chunks {
        area.of(rank, 0..self.layout.chunks(area).unwrap_or(0))
    }

    fn check_output(&self, rank: Rank) -> Verdict {
        let (goal, per_block) = (self.layout.goal, self.layout.chunks_per_block);
        let (output, own) = (
            self.whole(Area::Output, rank),
            i64::from(rank) * i64::from(per_block),
        );
        let of_all = |shift| Value::new(self.everyone, goal.ranks, shift);
        let of = |rank, shift| Value::new(weight_of(rank), 1, shift);
        match goal.collective {
            _ if !goal.has(rank, Area::Output) => Ok(()),
            Collective::AllReduce | Collective::Reduce => self.expect(output, of_all(0)),
            Collective::ReduceScatter => self.expect(output, of_all(own)),
            Collective::AllGather | Collective::Gather => self.expect(output, Value::new(0, 1, 0)),
            Collective::Broadcast => self.expect(output, of(goal.root, 0)),
            Collective::Scatter => self.expect(output, of(goal.root, own)),
            Collective::AllToAll => (0..goal.ranks).try_for_each(|from| {
                let block = output.part(from * per_block..(from + 1) * per_block);
                self.expect(block, of(from, own - i64::from(block.first)))
            }),
            other => Property::WellFormed.fails(format_args!("{other} has no plans")),
        }
    }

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
        let parts = self.areas[area].within(&range);
        let seen = |(part, value): (_, &Value)| (within(part), value.moved(-i64::from(above)));
        Ok(parts.map(seen).collect())
    }

    fn run(&mut self, at: At, step: Move, effort: &mut Effort) -> Verdict {
        let mut read = |memory: &Self, chunks| {
            let unwritten = |gap| format!("{at} reads {gap}, which was never written");
            let parts = (memory.read(chunks))
                .or_else(|gap| Property::Initialised.fails_at(at, gap, unwritten(gap)))?;
            effort.spend(at, parts.len() - 1, 0).map(|()| parts)
        };
        for (part, value) in read(self, step.from)? {
            let to = step.to.part(part);
            let value = value.moved(i64::from(step.to.first) - i64::from(step.from.first));
            if to.area != Area::Scratch
                && value.shift % i64::from(self.layout.chunks_per_block) != 0
            {
                // The end of a block may cut such a chunk off.
                return Property::Correct.fails_at(
                    at,
                    to,
                    format_args!("{at} puts data from elsewhere in a block into {to}"),
                );
            }
            if !step.reduces {
                self.write(to, value);
                continue;
            }
            for (part, mut sum) in read(self, to)? {
                let to = to.part(part);
                if sum.shift != value.shift {
                    return Property::Correct.fails_at(
                        at,
                        to,
                        format_args!("{at} reduces different chunks of the inputs into {to}"),
                    );
                }
                sum.weight = sum.weight.wrapping_add(value.weight);
                sum.inputs = sum.inputs.saturating_add(value.inputs);
                self.write(to, sum);
            }
        }
        Ok(())
    }

    fn expect(&self, output: Chunks, wanted: Value) -> Verdict {
        let unwritten = |gap: Chunks| {
            Property::Correct.fails_at(None, gap, format_args!("{gap} is never written"))
        };
        let parts = self.read(output).or_else(unwritten)?;
        let Some((part, found)) = parts.into_iter().find(|&(_, value)| value != wanted) else {
            return Ok(());
        };
        let output = output.part(part);
        let [found_at, wanted_at] = [found, wanted].map(|it| i64::from(output.first) + it.shift);
        let is_wanted = |rank| wanted.inputs > 1 || weight_of(rank) == wanted.weight;
        let explained = (found_at == wanted_at)
            .then(|| self.history.explain(output, wanted_at as u32, is_wanted));
        let (at, why) = explained.flatten().unwrap_or_else(|| {
            let last = self.history.last_write(output);
            let after = last.map_or(String::new(), |at| format!("after {at}, "));
            let fault = match found_at == wanted_at {
                true => "does not hold the inputs that it should".into(),
                false => format!("starts at input chunk {found_at}, not {wanted_at}"),
            };
            (last, format!("{after}{output} {fault}"))
        });
        Property::Correct.fails_at(at, output, why)
    }
}
