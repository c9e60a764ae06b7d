//! Follows one wrong chunk of a result through the moves, to where the mistake was made.

use std::collections::BTreeMap;

use super::At;
use crate::plan::{Area, Chunks, Layout, Move, Rank};
use crate::topology::id_ranges;

/// A rank, an area and a chunk, where buffers that are in place count as one.
type Place = (Rank, Area, u32);

/// Two moves, the earlier first, that take the same chunk towards one result.
type Fork = (At, At, Chunks);

/// The moves of one segment, in an order in which they can run.
pub(super) struct History<'a> {
    pub(super) layout: Layout,
    pub(super) in_place: bool,
    pub(super) moves: &'a [&'a (At, Move)],
}

/// How often what a chunk holds gets into the result, and the last move that takes it there.
#[derive(Clone, Copy)]
struct Share(u64, Option<At>);

impl History<'_> {
    /// The last move into the first of `chunks`.
    pub(super) fn last_write(&self, chunks: Chunks) -> Option<At> {
        let wanted = self.place(chunks);
        let is_hit = |to| self.offset_in(to, wanted).is_some();
        let last = self.moves.iter().rfind(|(_, step)| is_hit(step.to));
        last.map(|(at, _)| *at)
    }

    /// Why `output`, which begins with input chunk `chunk` of some ranks, does not have it once of
    /// each that `is_wanted`. It gives the likeliest move at fault too.
    pub(super) fn explain(
        &self,
        output: Chunks,
        chunk: u32,
        is_wanted: impl Fn(Rank) -> bool,
    ) -> Option<(Option<At>, String)> {
        let (shares, fork) = self.trace_back(output);
        let input = |rank| Area::Input.at(rank, chunk);
        let count = |rank| shares.get(&self.place(input(rank))).map_or(0, |it| it.0);
        let those = |is_wrong: fn(u64, u64) -> bool| {
            let ranks = 0..self.layout.goal.ranks;
            let ranks = ranks.filter(|&rank| is_wrong(count(rank), is_wanted(rank).into()));
            ranks.map(|rank| rank as usize).collect::<Vec<_>>()
        };
        let name = |ranks: &[usize]| match ranks {
            [rank] => format!("the input of rank {rank}"),
            _ => format!("the inputs of ranks {}", id_ranges(ranks)),
        };
        let (surplus, lacking) = (those(|n, due| n > due), those(|n, due| n < due));
        if let (Some((earlier, later, twice)), [_, ..]) = (fork, &surplus[..]) {
            let why = format!(
                "{later} adds what {earlier} has taken from {twice} already, \
                 so {output} has {} too often",
                name(&surplus)
            );
            return Some((Some(later), why));
        }
        let (first, lacks) = (*lacking.first()? as Rank, name(&lacking));
        let lost = input(first);
        Some(match self.trace_on(lost) {
            Some((at, end)) => (
                Some(at),
                format!("{output} lacks {lacks}: {lost} gets no further than {end}, in {at}"),
            ),
            None => {
                let last = self.last_write(output);
                let after = last.map_or(String::new(), |at| format!("after {at}, "));
                let why = format!("{after}{output} lacks {lacks}: no step passes {lost} on");
                (last, why)
            }
        })
    }

    /// The shares of what the chunks held at the start, and the last two moves that took one
    /// chunk's content towards the first of `output`.
    fn trace_back(&self, output: Chunks) -> (BTreeMap<Place, Share>, Option<Fork>) {
        let mut shares = BTreeMap::from([(self.place(output), Share(1, None))]);
        let mut fork = None;
        for &&(at, step) in self.moves.iter().rev() {
            for (to, offset) in self.within(&shares, step.to) {
                let Share(count, taker) = shares[&to];
                match step.reduces {
                    true => shares.insert(to, Share(count, taker.or(Some(at)))),
                    false => shares.remove(&to),
                };
                let from = step.from.part(offset..offset + 1);
                let share = shares.entry(self.place(from)).or_insert(Share(0, None));
                fork = fork.or(share.1.map(|later| (at, later, from)));
                *share = Share(share.0.saturating_add(count), Some(at));
            }
        }
        (shares, fork)
    }

    /// The last move that carries the content of `input`, and where to.
    fn trace_on(&self, input: Chunks) -> Option<(At, Chunks)> {
        let (mut holders, mut last) = (BTreeMap::from([(self.place(input), ())]), None);
        for &&(at, step) in self.moves {
            let carried = self.within(&holders, step.from);
            for (overwritten, _) in self.within(&holders, step.to) {
                if !step.reduces {
                    holders.remove(&overwritten);
                }
            }
            for (_, offset) in carried {
                let to = step.to.part(offset..offset + 1);
                holders.insert(self.place(to), ());
                last = Some((at, to));
            }
        }
        last
    }

    fn place(&self, chunks: Chunks) -> Place {
        let chunks = match self.in_place {
            true => self.layout.in_place(chunks),
            false => chunks,
        };
        (chunks.rank, chunks.area, chunks.first)
    }

    fn offset_in(&self, chunks: Chunks, place: Place) -> Option<u32> {
        let (rank, area, first) = self.place(chunks);
        let offset = place.2.checked_sub(first)?;
        ((rank, area) == (place.0, place.1) && offset < chunks.len).then_some(offset)
    }

    /// Those of `places` that lie in `chunks`, and how far in.
    fn within<T>(&self, places: &BTreeMap<Place, T>, chunks: Chunks) -> Vec<(Place, u32)> {
        let start @ (rank, area, first) = self.place(chunks);
        let inside = places.range(start..(rank, area, first + chunks.len));
        inside.map(|(&place, _)| (place, place.2 - first)).collect()
    }
}
