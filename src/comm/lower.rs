//! One rank's part of a plan, as tasks on addresses.

use std::ops::Range;

use jumar_hal::{DeviceAddr, Reduction, Result};

pub(super) use super::emit::Lanes;
use super::emit::{Emitter, Place};
use super::links::{Item, Links, Need, STAGING};
use super::member::Member;
use super::signature::CallFacts;
use crate::choice::{Choice, LINE_BYTES};
use crate::plan::{Area, Buffers, Chunks, Move, Op, Rank};

/// Where a rank's own data is.
#[derive(Default)]
pub(super) struct OwnBuffers {
    /// As the caller gave them, for reports.
    pub(super) spans: [Option<jumar_hal::Span>; 2],
    /// The start of the input and of the output, if the call has any.
    pub(super) addrs: Vec<DeviceAddr>,
    /// In a V form, the elements of each rank's block within the buffer that has all.
    pub(super) blocks: Vec<Range<usize>>,
}

pub(super) struct Lowering<'a> {
    member: &'a Member,
    facts: &'a CallFacts,
    choice: &'a Choice,
    own: &'a OwnBuffers,
}

/// The elements of each block that one run of the plan covers.
#[derive(Clone, Copy)]
struct Piece {
    start: u64,
    len: u64,
    /// Elements in a chunk that the end of the piece does not cut off.
    chunk: u64,
}

/// Bytes from the start of a source buffer to the start of a destination buffer.
#[derive(Clone, Copy)]
struct Extent {
    from: u64,
    to: u64,
    len: u64,
}

/// Whether `next` reduces into what `op` has just written.
fn is_one_fold(op: &Op, next: &Op) -> bool {
    let target = |step: Move| (step.to, step.segment, step.lane);
    matches!((*op, *next), (Op::Move(a), Op::Move(b)) if b.reduces && target(a) == target(b))
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        member: &'a Member,
        facts: &'a CallFacts,
        choice: &'a Choice,
        own: &'a OwnBuffers,
    ) -> Self {
        Self {
            member,
            facts,
            choice,
            own,
        }
    }

    fn program(&self) -> &'a [Op] {
        &self.choice.plan.programs[self.member.rank as usize]
    }

    fn window(&self, area: Area) -> u32 {
        self.facts
            .places
            .get(area as usize)
            .map_or(STAGING, |place| place.window)
    }

    /// What this rank must give to its peers and take from them.
    pub(super) fn needs(&self) -> Vec<Need> {
        let rank = self.member.rank;
        let visitors = self.choice.plan.visitors(rank);
        let mut needs: Vec<_> = visitors
            .map(|(peer, area)| Need::Give(peer, Item::Window(self.window(area))))
            .collect();
        for op in self.program() {
            match *op {
                Op::Record { to, notify } => needs.extend([Need::Take(to, Item::Notify(notify))]),
                Op::Wait { from, notify } => needs.extend([Need::Give(from, Item::Notify(notify))]),
                Op::Join => {}
                Op::Move(step) => {
                    let remote = step.ends().into_iter().filter(|end| end.rank != rank);
                    needs.extend(
                        remote.map(|end| Need::Take(end.rank, Item::Window(self.window(end.area)))),
                    );
                }
            }
        }
        needs.sort_unstable();
        needs.dedup();
        needs
    }

    /// The tasks, once all needs are met.
    pub(super) fn tasks(&self, links: &mut Links) -> Result<Lanes> {
        let mut emitter = Emitter::new(self.member, links);
        for start in (0..self.facts.count).step_by(self.choice.piece as usize) {
            let piece = self.piece_at(start);
            for ops in self.program().chunk_by(is_one_fold) {
                match ops[0] {
                    Op::Move(_) => self.transfer(&mut emitter, ops, piece)?,
                    Op::Join => emitter.join()?,
                    Op::Record { to, notify } => emitter.signal(to, notify)?,
                    Op::Wait { from, notify } => emitter.wait(from, notify)?,
                }
            }
            emitter.join()?;
        }
        Ok(emitter.finish())
    }

    /// Emits moves that have one destination. Where they are cut alike, each extent is finished
    /// before the next is begun, so that a CPU makes one pass over it.
    fn transfer(&self, emitter: &mut Emitter<'_>, ops: &[Op], piece: Piece) -> Result<()> {
        let (dtype, op) = (self.facts.dtype, self.facts.call.op);
        let mut parts = Vec::new();
        for step in ops.iter().filter_map(Op::as_move) {
            let ends = [
                self.base(emitter.links, step.from)?,
                self.base(emitter.links, step.to)?,
            ];
            let extents = self.extents(step, piece).into_iter();
            parts.extend(extents.map(|extent| (step, ends, extent)));
        }
        if !parts.is_sorted_by_key(|(.., extent)| extent.to) {
            let mut sorted = parts.clone();
            sorted.sort_by_key(|(.., extent)| extent.to);
            let is_cut_alike = sorted.is_sorted_by(|(.., a), (.., b)| {
                (a.to, a.len) == (b.to, b.len) || a.to + a.len <= b.to
            });
            if is_cut_alike {
                parts = sorted;
            }
        }
        for (step, [from, to], extent) in parts {
            let reduce = step.reduces.then_some(Reduction { dtype, op });
            let (from, to) = (from.offset(extent.from), to.offset(extent.to));
            emitter.transfer(step.lane.into(), from, to, extent.len, reduce)?;
        }
        Ok(())
    }

    fn piece_at(&self, start: u64) -> Piece {
        let len = self.choice.piece.min(self.facts.count - start);
        let chunk = len.div_ceil(self.choice.plan.layout.cuts());
        // Long chunks start on cache lines. Scratch has room for that: see `Choice::piece`.
        let line = LINE_BYTES / self.facts.dtype.size();
        let chunk = if chunk >= 16 * line {
            chunk.next_multiple_of(line)
        } else {
            chunk
        };
        Piece { start, len, chunk }
    }

    /// The start of the buffer that `chunks` are part of.
    fn base(&self, links: &mut Links, chunks: Chunks) -> Result<Place> {
        let Chunks { rank, area, .. } = chunks;
        if rank == self.member.rank {
            let own = self.own.addrs.get(area as usize).copied();
            return own
                .map_or_else(|| links.staging(self.member), Ok)
                .map(Place::Local);
        }
        let window = links.window_of(rank, self.window(area))?;
        Ok(Place::Remote(
            links.via(rank)?,
            window.offset(self.offset_in_window(rank, area)),
        ))
    }

    fn offset_in_window(&self, rank: Rank, area: Area) -> u64 {
        let Some(place) = self.facts.places.get(area as usize) else {
            return 0;
        };
        let (send_block, recv_block) = match self.facts.buffers {
            Buffers::Registered { in_place: true } => {
                self.facts.call.collective.in_place_blocks(rank as usize)
            }
            _ => (0, 0),
        };
        let block = if area == Area::Input {
            send_block
        } else {
            recv_block
        };
        place.offset_bytes + block as u64 * self.facts.count * self.facts.dtype.size()
    }

    /// As many of `chunks` as lie one behind another: how many, their first element within their
    /// buffer, and how many elements they have.
    fn elements(&self, chunks: Chunks, segment: u8, piece: Piece) -> (u32, u64, u64) {
        let (plan, segment) = (&self.choice.plan, u64::from(segment));
        if chunks.area == Area::Scratch {
            let index = segment * u64::from(plan.scratch_chunks) + u64::from(chunks.first);
            return (
                chunks.len,
                index * piece.chunk,
                u64::from(chunks.len) * piece.chunk,
            );
        }
        let per_block = plan.layout.chunks_per_block;
        let (block, index) = (chunks.first / per_block, chunks.first % per_block);
        let (start, count) = self.block(chunks.area, block);
        let within =
            piece.start + (segment * u64::from(per_block) + u64::from(index)) * piece.chunk;
        let len = count.min(piece.start + piece.len).saturating_sub(within);
        let taken = chunks.len.min(per_block - index);
        (
            taken,
            start + within,
            len.min(u64::from(taken) * piece.chunk),
        )
    }

    /// The first element of a block, and how many it has. A V form touches no peer's buffers.
    fn block(&self, area: Area, index: u32) -> (u64, u64) {
        let (blocks, count) = (&self.own.blocks, self.facts.count);
        if blocks.is_empty() {
            return (u64::from(index) * count, count);
        }
        let has_all = (area == Area::Input) == self.facts.call.collective.reduces();
        let block = &blocks[if has_all { index } else { self.member.rank } as usize];
        (
            if has_all { block.start as u64 } else { 0 },
            block.len() as u64,
        )
    }

    /// The bytes of a move. Empty chunks fall away, and neighbours merge.
    fn extents(&self, step: Move, piece: Piece) -> Vec<Extent> {
        let size = self.facts.dtype.size();
        let mut extents: Vec<Extent> = Vec::new();
        let mut done = 0;
        while done < step.from.len {
            let rest = |end: Chunks| self.elements(end.part(done..end.len), step.segment, piece);
            let [(from_chunks, from, from_len), (to_chunks, to, to_len)] = step.ends().map(rest);
            done += from_chunks.min(to_chunks);
            let (from, to, len) = (from * size, to * size, from_len.min(to_len) * size);
            match extents.last_mut() {
                _ if len == 0 => {}
                Some(last) if (last.from + last.len, last.to + last.len) == (from, to) => {
                    last.len += len
                }
                _ => extents.push(Extent { from, to, len }),
            }
        }
        extents
    }
}
