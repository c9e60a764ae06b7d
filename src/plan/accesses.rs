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
    buffers: Vec<RangeMap<u32, History>>,
}

/// A move that has been made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) event: Event,
    pub(super) lane: u8,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct History {
    writer: Option<Access>,
    /// The latest read of each lane of each rank.
    readers: Vec<Access>,
}

impl Accesses {
    pub(super) fn new(layout: Layout, in_place: bool) -> Self {
        Self {
            layout,
            in_place,
            buffers: vec![RangeMap::default(); layout.buffers()],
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
                let histories = self.buffers[buffer].within(&range);
                let accesses = histories.flat_map(move |(_, history)| {
                    let readers = if writes { &history.readers[..] } else { &[] };
                    history.writer.iter().chain(readers)
                });
                accesses.map(move |&access| (end, access))
            })
    }

    /// The further ranges, and the readers, that looking at `step` goes through.
    pub(super) fn clutter(&self, step: Move) -> (usize, usize) {
        let histories = step.ends().into_iter().flat_map(|end| {
            let (buffer, range) = self.locate(step.segment, end);
            self.buffers[buffer].within(&range).enumerate()
        });
        histories.fold((0, 0), |(ranges, readers), (index, (_, history))| {
            (ranges + index.min(1), readers + history.readers.len())
        })
    }

    pub(super) fn add(&mut self, step: Move, event: Event) {
        let lane = step.lane;
        let access = Access { event, lane };
        let (buffer, range) = self.locate(step.segment, step.from);
        // Apart from the output, an input is never written, so its readers do not matter.
        if self.in_place || step.from.area != super::Area::Input {
            let is_other = |reader: &Access| (reader.event.rank, reader.lane) != (event.rank, lane);
            self.buffers[buffer].update(&range, |history| {
                history.readers.retain(is_other);
                history.readers.push(access);
            });
        }

        let (buffer, range) = self.locate(step.segment, step.to);
        let written = History {
            writer: Some(access),
            readers: Vec::new(),
        };
        self.buffers[buffer].insert(range, written);
    }
}
