//! Who last wrote each chunk, and who has read it since.

use std::ops::Range;

use jumar_hal::ranges::RangeMap;

use super::clock::Event;
use super::{Chunks, Layout, Move};

/// The earlier accesses that a new one must come after.
pub(super) struct Accesses {
    layout: Layout,
    /// Whether input and output are one buffer.
    in_place: bool,
    buffers: Vec<History>,
}

/// A move that has been made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) event: Event,
    pub(super) lane: u8,
}

/// Of one buffer. Reads are apart from writes, or many writers would cut one list of readers into
/// as many copies.
#[derive(Clone, Default)]
struct History {
    writers: RangeMap<u32, Access>,
    /// Every read since. A pass that reorders moves needs more than each rank's latest.
    readers: RangeMap<u32, Readers>,
}

#[derive(Clone, Default)]
struct Readers(Vec<Access>);

/// This decides whether neighbours merge. Long lists never do: comparing them would cost every read.
impl PartialEq for Readers {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() <= 8 && self.0 == other.0
    }
}

impl Accesses {
    pub(super) fn new(layout: Layout, in_place: bool) -> Self {
        Self {
            layout,
            in_place,
            buffers: vec![History::default(); layout.buffers()],
        }
    }

    fn locate(&self, segment: u8, chunks: Chunks) -> (usize, Range<u32>) {
        let chunks = match self.in_place {
            true => self.layout.in_place(chunks),
            false => chunks,
        };
        (self.layout.buffer(segment, chunks), chunks.range())
    }

    /// The earlier accesses that conflict with `step`, each with the end of `step` that it meets.
    pub(super) fn conflicts(&self, step: Move) -> impl Iterator<Item = (Chunks, Access)> {
        [(step.from, false), (step.to, true)]
            .into_iter()
            .flat_map(move |(end, writes)| {
                let (buffer, range) = self.locate(step.segment, end);
                let History { writers, readers } = &self.buffers[buffer];
                let reads = writes.then(|| readers.within(&range)).into_iter().flatten();
                let accesses = (writers.within(&range).map(|(_, writer)| writer))
                    .chain(reads.flat_map(|(_, all)| &all.0));
                accesses.map(move |&access| (end, access))
            })
    }

    pub(super) fn is_written(&self, segment: u8, chunks: Chunks) -> bool {
        let (buffer, range) = self.locate(segment, chunks);
        self.buffers[buffer].writers.within(&range).next().is_some()
    }

    /// The further ranges, and the readers, that looking at `step` goes through.
    pub(super) fn clutter(&self, step: Move) -> (usize, usize) {
        let (mut ranges, mut reads) = (0, 0);
        for (end, writes) in [(step.from, false), (step.to, true)] {
            let (buffer, range) = self.locate(step.segment, end);
            let History { writers, readers } = &self.buffers[buffer];
            let lists = || readers.within(&range);
            ranges += writers.within(&range).count().max(lists().count()).max(1) - 1;
            // A read of exactly one run only adds to its list.
            if writes || !readers.has_run(&range) {
                reads += lists().map(|(_, all)| all.0.len()).sum::<usize>();
            }
        }
        (ranges, reads)
    }

    pub(super) fn add(&mut self, step: Move, event: Event) {
        let lane = step.lane;
        let access = Access { event, lane };
        let (buffer, range) = self.locate(step.segment, step.from);
        // Apart from the output, an input is never written, so its readers do not matter.
        if self.in_place || step.from.area != super::Area::Input {
            (self.buffers[buffer].readers).update(&range, |all| all.0.push(access));
        }

        let (buffer, range) = self.locate(step.segment, step.to);
        self.buffers[buffer].readers.remove(&range);
        self.buffers[buffer].writers.insert(range, access);
    }
}
