//! Plans: who moves which chunk where, and which notifies order that.
//!
//! Write an algorithm of your own with a [`Builder`], or load it with [`CheckedPlan::load`], and put
//! it in [`Config::plans`](crate::Config::plans). A [`PlanRequest`](crate::PlanRequest) gives the plan
//! that a call would run.

// A plan has no addresses, types or sizes in bytes. An algorithm gives [`Steps`], passes rewrite
// them, the last pass adds notifies to make a [`Plan`], and the checker proves that.
//
// Ranks signal each other from their main lanes alone. Side lanes only move data: they fork at the
// start of a run of moves and join at its end. So order is known rank by rank, not lane by lane,
// which keeps building and checking near linear.

mod accesses;
pub(crate) mod check;
mod clock;
pub(crate) mod passes;
mod routes;
mod user;

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

pub use check::{Property, Violation};
pub(crate) use routes::Routes;
pub(crate) use user::{Body, lack_of_plans};
pub use user::{Builder, CheckedPlan, LoadError};

use crate::Collective;

pub(crate) type Rank = u32;

/// The checker keeps a clock of all ranks for each rank.
pub const MAX_RANKS: u32 = 16384;
/// The most moves that a plan may have, over all ranks.
pub(crate) const MAX_MOVES: usize = 1 << 22;
/// The main lane and its side lanes.
pub(crate) const MAX_LANES: u8 = 16;
/// The most segments that a plan can have.
pub(crate) const MAX_SEGMENTS: u32 = 64;

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Goal {
    /// Never a V form, which runs the plan of its uniform one.
    pub(crate) collective: Collective,
    pub(crate) ranks: u32,
    /// 0 where the collective has none.
    pub(crate) root: Rank,
}

/// One of a rank's three buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Area {
    /// The send buffer, which is never written.
    Input,
    /// The receive buffer.
    Output,
    /// Room for whatever else a plan needs. It starts unwritten.
    Scratch,
}

/// Consecutive chunks of one buffer. All chunks of a plan are equally long, but the end of a block
/// cuts off those of the input and the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunks {
    /// Whose buffer it is.
    pub rank: u32,
    /// Which buffer it is.
    pub area: Area,
    /// Counted through all blocks of the buffer.
    pub first: u32,
    /// How many chunks there are.
    pub len: u32,
}

/// `to = from`, or `to = op(to, from)`. At least one end is the issuing rank's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub(crate) from: Chunks,
    pub(crate) to: Chunks,
    pub(crate) reduces: bool,
    /// The segment of both ends.
    pub(crate) segment: u8,
    /// 0 is the main lane. Within a run of moves, only those of one lane are in order.
    pub(crate) lane: u8,
}

/// The data movement of all ranks. Within a step the moves of one lane of one rank happen in order,
/// and any others must not conflict. In a barrier a move stands for a signal between its ends.
#[derive(Clone, Debug)]
pub(crate) struct Steps {
    pub(crate) layout: Layout,
    pub(crate) steps: Vec<Vec<(Rank, Move)>>,
}

/// How buffers are cut into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) goal: Goal,
    pub(crate) chunks_per_block: u32,
    /// Each block is first cut into this many segments, and each of those into chunks. A segment
    /// has scratch of its own, and is a whole collective that no other segment affects.
    pub(crate) segments: u32,
}

/// One of the notifies by which one rank signals another.
///
/// All plans of a communicator share them. The two classes make any sequence of plans safe: no
/// record of a later plan can fall on one that an earlier plan has not waited for yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Notify {
    /// May be recorded at any time, but its sender learns that it was taken before it finishes.
    Early(u32),
    /// Recorded only by a sender that knows the receiver has started this plan.
    Late(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Move(Move),
    /// Ends a run of moves, as a record or a wait does too.
    Join,
    Record {
        to: Rank,
        notify: Notify,
    },
    Wait {
        from: Rank,
        notify: Notify,
    },
}

/// What each rank's stream does, in order.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) layout: Layout,
    /// For each segment.
    pub(crate) scratch_chunks: u32,
    pub(crate) programs: Vec<Vec<Op>>,
    /// For each rank, who touches which of its buffers.
    visitors: OnceLock<Vec<Vec<(Rank, Area)>>>,
}

/// Where a call's buffers are, as far as that shapes its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Buffers {
    /// Peers cannot reach them. Each rank is in place or not as it likes.
    Plain,
    /// Peers read and write them.
    Registered {
        /// Whether the send and the receive buffer are one.
        in_place: bool,
    },
}

impl Plan {
    pub(crate) fn new(layout: Layout, scratch_chunks: u32, programs: Vec<Vec<Op>>) -> Self {
        Self {
            layout,
            scratch_chunks,
            programs,
            visitors: OnceLock::new(),
        }
    }

    /// The scratch of all segments together.
    pub(crate) fn all_scratch_chunks(&self) -> u64 {
        u64::from(self.scratch_chunks) * u64::from(self.layout.segments)
    }

    /// The other ranks that touch the memory of `owner`, each with the buffer that it touches.
    pub(crate) fn visitors(&self, owner: Rank) -> impl Iterator<Item = (Rank, Area)> {
        let index = || {
            let mut visitors = vec![Vec::new(); self.programs.len()];
            for (rank, program) in (0..).zip(&self.programs) {
                let ends = program.iter().filter_map(Op::as_move).flat_map(Move::ends);
                for end in ends.filter(|end| end.rank != rank) {
                    let (known, visit) = (&mut visitors[end.rank as usize], (rank, end.area));
                    // Those of this rank are the last, and it has one for each area at most.
                    if !known.iter().rev().take(3).any(|&other| other == visit) {
                        known.push(visit);
                    }
                }
            }
            visitors
        };
        self.visitors.get_or_init(index)[owner as usize]
            .iter()
            .copied()
    }
}

impl Op {
    pub(crate) fn as_move(&self) -> Option<Move> {
        match *self {
            Self::Move(step) => Some(step),
            Self::Join | Self::Record { .. } | Self::Wait { .. } => None,
        }
    }
}

impl Goal {
    /// Whether the collective gives `rank` that buffer.
    pub(crate) fn has(self, rank: Rank, area: Area) -> bool {
        rank == self.root
            || match area {
                Area::Input => !self.collective.only_root_sends(),
                Area::Output => !self.collective.only_root_receives(),
                Area::Scratch => true,
            }
    }
}

impl Layout {
    /// The chunks that a block is cut into, over all segments.
    pub(crate) fn cuts(self) -> u64 {
        u64::from(self.chunks_per_block) * u64::from(self.segments)
    }

    /// How many buffers there are, counting each segment's apart.
    fn buffers(self) -> usize {
        3 * self.goal.ranks as usize * self.segments as usize
    }

    /// The number of a buffer among those.
    fn buffer(self, segment: u8, chunks: Chunks) -> usize {
        let rank = usize::from(segment) * self.goal.ranks as usize + chunks.rank as usize;
        3 * rank + chunks.area as usize
    }

    pub(crate) fn chunks(self, area: Area) -> Option<u32> {
        let Goal {
            collective, ranks, ..
        } = self.goal;
        let blocks = match area {
            Area::Input => collective.send_blocks(ranks as usize),
            Area::Output => collective.recv_blocks(ranks as usize),
            Area::Scratch => return None,
        };
        Some(blocks as u32 * self.chunks_per_block)
    }

    /// The same memory when input and output are one buffer, which is then called the output.
    pub(crate) fn in_place(self, chunks: Chunks) -> Chunks {
        let (send, recv) = self.goal.collective.in_place_blocks(chunks.rank as usize);
        let block = match chunks.area {
            Area::Input => send,
            Area::Output => recv,
            Area::Scratch => return chunks,
        };
        Chunks {
            area: Area::Output,
            first: chunks.first + block as u32 * self.chunks_per_block,
            ..chunks
        }
    }

    /// Whether `step` copies a range onto itself when the call is in place.
    pub(crate) fn is_idle_in_place(self, step: &Move) -> bool {
        let is_across = step.from.area != step.to.area;
        is_across && !step.reduces && self.in_place(step.from) == self.in_place(step.to)
    }
}

impl Area {
    /// Some chunks of this buffer of `rank`.
    pub fn of(self, rank: u32, range: Range<u32>) -> Chunks {
        Chunks {
            rank,
            area: self,
            first: range.start,
            len: range.end.saturating_sub(range.start),
        }
    }

    /// One chunk of this buffer of `rank`.
    pub fn at(self, rank: u32, chunk: u32) -> Chunks {
        Chunks {
            len: 1,
            ..self.of(rank, chunk..chunk)
        }
    }
}

impl Chunks {
    pub(crate) fn range(self) -> Range<u32> {
        self.first..self.first + self.len
    }

    /// The part that `within`, counted from the first chunk, picks.
    pub(crate) fn part(self, within: Range<u32>) -> Self {
        self.area.of(
            self.rank,
            self.first + within.start..self.first + within.end,
        )
    }
}

impl Move {
    pub(crate) fn new(from: Chunks, to: Chunks, reduces: bool) -> Self {
        Self {
            from,
            to,
            reduces,
            segment: 0,
            lane: 0,
        }
    }

    pub(crate) fn copy(from: Chunks, to: Chunks) -> Self {
        Self::new(from, to, false)
    }

    pub(crate) fn reduce(from: Chunks, to: Chunks) -> Self {
        Self::new(from, to, true)
    }

    /// In a barrier, tells `to` all that `from` knows.
    pub(crate) fn signal(from: Rank, to: Rank) -> Self {
        Self::copy(Area::Scratch.of(from, 0..0), Area::Scratch.of(to, 0..0))
    }

    /// Whether this and `next` could be one longer move.
    pub(crate) fn is_continued_by(self, next: Self) -> bool {
        let follows =
            |a: Chunks, b: Chunks| (a.rank, a.area, a.range().end) == (b.rank, b.area, b.first);
        self.reduces == next.reduces && follows(self.from, next.from) && follows(self.to, next.to)
    }

    pub(crate) fn ends(self) -> [Chunks; 2] {
        [self.from, self.to]
    }
}

impl Steps {
    pub(crate) fn moves(&self) -> impl Iterator<Item = &(Rank, Move)> {
        self.steps.iter().flatten()
    }

    /// The scratch that every rank needs room for.
    pub(crate) fn scratch_chunks(&self) -> u32 {
        let ends = self.moves().flat_map(|(_, step)| step.ends());
        let scratch = ends.filter(|end| end.area == Area::Scratch);
        scratch.map(|end| end.range().end).max().unwrap_or(0)
    }
}

/// The part of `range` that lies within `bounds`.
pub(crate) fn clip(range: &Range<u32>, bounds: &Range<u32>) -> Range<u32> {
    range.start.max(bounds.start)..range.end.min(bounds.end)
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::Scratch => "scratch",
        })
    }
}

impl fmt::Display for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            rank, area, first, ..
        } = *self;
        match self.len {
            1 => write!(f, "{area} chunk {first} of rank {rank}"),
            len => {
                let end = u64::from(first) + u64::from(len);
                write!(f, "{area} chunks {first}..{end} of rank {rank}")
            }
        }
    }
}

impl fmt::Display for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain buffers",
            Self::Registered { in_place: false } => "registered buffers that are apart",
            Self::Registered { in_place: true } => "registered buffers in place",
        })
    }
}

impl fmt::Display for Notify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Early(index) => write!(f, "early notify {index}"),
            Self::Late(index) => write!(f, "late notify {index}"),
        }
    }
}
