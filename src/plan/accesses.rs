//! Who last wrote each chunk, and who has read it since.

use rangemap::RangeMap;

use super::clock::Event;
use super::{Chunks, Layout, Move, clip};

/// The earlier accesses that a new one must come after.
pub(super) struct Accesses {
    /// Given when input and output are one buffer.
    in_place: Option<Layout>,
    /// Three areas a rank.
    areas: Vec<RangeMap<u32, History>>,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct History {
    writer: Option<Event>,
    /// The latest read of each rank.
    readers: Vec<Event>,
}

impl Accesses {
    pub(super) fn new(layout: Layout, in_place: bool) -> Self {
        Self {
            in_place: in_place.then_some(layout),
            areas: vec![RangeMap::new(); 3 * layout.goal.ranks as usize],
        }
    }

    fn locate(&self, chunks: Chunks) -> (usize, std::ops::Range<u32>) {
        let chunks = self
            .in_place
            .map_or(chunks, |layout| layout.in_place(chunks));
        (
            3 * chunks.rank as usize + chunks.area as usize,
            chunks.range(),
        )
    }

    /// The earlier accesses that conflict with `step`, each with the end of `step` that it meets.
    pub(super) fn conflicts(&self, step: Move) -> impl Iterator<Item = (Chunks, Event)> {
        [(step.from, false), (step.to, true)]
            .into_iter()
            .flat_map(|(end, writes)| {
                let (area, range) = self.locate(end);
                let histories = self.areas[area]
                    .overlapping(range)
                    .map(|(_, history)| history);
                let events = histories.flat_map(move |history| {
                    let readers = history.readers.iter().filter(move |_| writes);
                    history.writer.iter().chain(readers)
                });
                events.map(move |&event| (end, event))
            })
    }

    pub(super) fn add(&mut self, step: Move, event: Event) {
        let (area, range) = self.locate(step.from);
        let area = &mut self.areas[area];
        let known = area
            .overlapping(&range)
            .map(|(part, history)| (clip(part, &range), history.clone()));
        let fresh = area.gaps(&range).map(|gap| (gap, History::default()));
        for (part, mut history) in known.chain(fresh).collect::<Vec<_>>() {
            history.readers.retain(|reader| reader.rank != event.rank);
            history.readers.push(event);
            area.insert(part, history);
        }

        let (area, range) = self.locate(step.to);
        let written = History {
            writer: Some(event),
            readers: Vec::new(),
        };
        self.areas[area].insert(range, written);
    }
}
