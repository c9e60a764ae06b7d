//! Moves chunks of the user's buffers into scratch: in at the start, or out at the end.

use jumar_hal::ranges::{RangeMap, RangeSet};

use crate::plan::{Area, Chunks, Move, Rank, Steps};

/// Which chunks go to scratch: for the input and the output, a set a rank.
struct Diversion([Vec<RangeSet<u32>>; 2]);

/// Keeps peers out of the user's buffers.
pub(super) fn stage(steps: Steps) -> Steps {
    let mut diversion = Diversion::none(&steps);
    for &(by, step) in steps.moves() {
        let remote = step.ends().into_iter().filter(|end| end.rank != by);
        remote
            .filter(|end| end.area != Area::Scratch)
            .for_each(|end| diversion.add(end));
    }
    diversion.apply(steps)
}

/// Keeps results from overwriting inputs that are still needed, when the two share memory.
pub(super) fn protect_inputs(steps: Steps) -> Steps {
    let layout = steps.layout;
    let numbered = || {
        let steps = steps.steps.iter().enumerate();
        steps.flat_map(|(step, moves)| {
            (0..)
                .zip(moves)
                .map(move |(i, &(by, m))| ((step, i, by), m))
        })
    };
    // Backwards, so that the first write of each chunk is the one that stays.
    let mut first_writes =
        vec![RangeMap::<u32, (usize, u32, Rank)>::default(); layout.goal.ranks as usize];
    for (when, step) in numbered().collect::<Vec<_>>().into_iter().rev() {
        if step.to.area == Area::Output && !layout.is_idle_in_place(&step) {
            first_writes[step.to.rank as usize].insert(layout.in_place(step.to).range(), when);
        }
    }

    let mut diversion = Diversion::none(&steps);
    for ((step, index, by), read) in numbered().filter(|(_, m)| m.from.area == Area::Input) {
        let (rank, range) = (read.from.rank, layout.in_place(read.from).range());
        let output_at = layout.in_place(Area::Output.at(rank, 0)).first;
        for (both, &write) in first_writes[rank as usize].within(&range) {
            let is_read_first =
                step < write.0 || ((step, by) == (write.0, write.2) && index < write.1);
            if !is_read_first {
                diversion.add(Area::Output.of(rank, both.start - output_at..both.end - output_at));
            }
        }
    }
    diversion.apply(steps)
}

impl Diversion {
    fn none(steps: &Steps) -> Self {
        Self([(); 2].map(|()| vec![RangeSet::default(); steps.layout.goal.ranks as usize]))
    }

    fn add(&mut self, chunks: Chunks) {
        self.0[chunks.area as usize][chunks.rank as usize].insert(chunks.range(), ());
    }

    fn of(&self, chunks: Chunks) -> Option<&RangeSet<u32>> {
        Some(&self.0.get(chunks.area as usize)?[chunks.rank as usize])
    }

    fn all(&self, area: Area) -> impl Iterator<Item = Chunks> {
        let ranks = (0..).zip(&self.0[area as usize]);
        ranks.flat_map(move |(rank, set)| set.ranges().map(move |range| area.of(rank, range)))
    }

    fn apply(self, mut steps: Steps) -> Steps {
        let extents = self.0.each_ref().map(|sets| {
            let extent = |set: &RangeSet<u32>| {
                let whole = set.ranges().reduce(|first, last| first.start..last.end);
                whole.unwrap_or(0..0)
            };
            Vec::from_iter(sets.iter().map(extent))
        });
        let widest = |area: Area| {
            let widths = extents[area as usize].iter().map(|it| it.end - it.start);
            widths.max().unwrap_or(0)
        };
        if widest(Area::Input) + widest(Area::Output) == 0 {
            return steps;
        }
        // Scratch mirrors a stretch of each buffer, so a chunk's neighbours stay its neighbours.
        let used = steps.scratch_chunks();
        let mirrors = [used, used + widest(Area::Input)];
        let mirror = |chunks: Chunks| {
            let area = chunks.area as usize;
            Chunks {
                area: Area::Scratch,
                first: mirrors[area] + chunks.first - extents[area][chunks.rank as usize].start,
                ..chunks
            }
        };
        let place = |chunks: Chunks| match self.of(chunks) {
            Some(set) if set.contains(chunks.first) => mirror(chunks),
            _ => chunks,
        };
        for moves in &mut steps.steps {
            let pieces = moves
                .iter()
                .flat_map(|&(by, step)| self.split(step).map(move |m| (by, m)));
            let placed = |(by, step): (Rank, Move)| {
                let [from, to] = step.ends().map(place);
                (by, Move { from, to, ..step })
            };
            *moves = pieces.map(placed).collect();
        }
        let copies_in = self
            .all(Area::Input)
            .map(|own| (own.rank, Move::copy(own, mirror(own))));
        let copies_out = self
            .all(Area::Output)
            .map(|own| (own.rank, Move::copy(mirror(own), own)));
        steps.steps.insert(0, copies_in.collect());
        steps.steps.push(copies_out.collect());
        steps
    }

    /// Cuts `step` so that each end of each piece is diverted wholly or not at all.
    fn split(&self, step: Move) -> impl Iterator<Item = Move> {
        let mut cuts = vec![0, step.from.len];
        for end in step.ends() {
            let range = end.range();
            for (diverted, ()) in self.of(end).into_iter().flat_map(|set| set.within(&range)) {
                cuts.extend([diverted.start - end.first, diverted.end - end.first]);
            }
        }
        cuts.sort_unstable();
        cuts.dedup();
        (1..cuts.len()).map(move |i| {
            let [from, to] = step.ends().map(|end| end.part(cuts[i - 1]..cuts[i]));
            Move { from, to, ..step }
        })
    }
}
