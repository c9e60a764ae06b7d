//! One rank's part of a plan, as tasks on addresses.

use std::collections::BTreeSet;

use jumar_hal::{
    Capabilities, DeviceAddr, ErrorKind, PathCapabilities, Reduction, RemoteAddr, Result, Task,
};

use super::links::{BOUNCE_BYTES, Item, Links, Need, STAGING, Via};
use super::member::Member;
use super::signature::CallFacts;
use crate::plan::menu::{Choice, LINE_BYTES};
use crate::plan::{Area, Buffers, Chunks, Move, Op, Rank};

pub(super) struct Lowering<'a> {
    member: &'a Member,
    facts: &'a CallFacts,
    choice: &'a Choice,
    /// This rank's input and output.
    addrs: [DeviceAddr; 2],
}

/// The elements of each block that one run of the plan covers.
#[derive(Clone, Copy)]
struct Piece {
    start: u64,
    len: u64,
    /// Elements in a chunk that the end of the piece does not cut off.
    chunk: u64,
}

#[derive(Clone, Copy)]
enum Place {
    Local(DeviceAddr),
    Remote(Via, RemoteAddr),
}

/// Bytes from the start of a source buffer to the start of a destination buffer.
#[derive(Clone, Copy)]
struct Extent {
    from: u64,
    to: u64,
    len: u64,
}

struct Emitter<'a> {
    member: &'a Member,
    links: &'a mut Links,
    capabilities: &'a Capabilities,
    tasks: Vec<Task>,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        member: &'a Member,
        facts: &'a CallFacts,
        choice: &'a Choice,
        addrs: [DeviceAddr; 2],
    ) -> Self {
        Self {
            member,
            facts,
            choice,
            addrs,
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
        let mut needs: BTreeSet<_> = visitors
            .map(|(peer, area)| Need::Give(peer, Item::Window(self.window(area))))
            .collect();
        for op in self.program() {
            match *op {
                Op::Record { to, notify } => needs.extend([Need::Take(to, Item::Notify(notify))]),
                Op::Wait { from, notify } => needs.extend([Need::Give(from, Item::Notify(notify))]),
                Op::Move(step) => {
                    let remote = step.ends().into_iter().filter(|end| end.rank != rank);
                    needs.extend(
                        remote.map(|end| Need::Take(end.rank, Item::Window(self.window(end.area)))),
                    );
                }
            }
        }
        needs.into_iter().collect()
    }

    /// The tasks, once all needs are met.
    pub(super) fn tasks(&self, links: &mut Links) -> Result<Vec<Task>> {
        let member = self.member;
        let mut emitter = Emitter {
            member,
            links,
            capabilities: &member.npu.info().capabilities,
            tasks: Vec::new(),
        };
        let (dtype, op) = (self.facts.dtype, self.facts.call.op);
        for start in (0..self.facts.count).step_by(self.choice.piece as usize) {
            let piece = self.piece_at(start);
            for &op_of_plan in self.program() {
                match op_of_plan {
                    Op::Record { to, notify } => emitter.signal(to, notify)?,
                    Op::Wait { from, notify } => emitter.tasks.push(Task::Wait {
                        notify: emitter.links.notify_from(from, notify)?,
                        timeout: member.timeout,
                    }),
                    Op::Move(step) => {
                        let from = self.base(emitter.links, step.from)?;
                        let to = self.base(emitter.links, step.to)?;
                        let reduce = step.reduces.then_some(Reduction { dtype, op });
                        for extent in self.extents(step, piece) {
                            emitter.transfer(
                                from.offset(extent.from),
                                to.offset(extent.to),
                                extent.len,
                                reduce,
                            )?;
                        }
                    }
                }
            }
        }
        Ok(emitter.tasks)
    }

    fn piece_at(&self, start: u64) -> Piece {
        let len = self.choice.piece.min(self.facts.count - start);
        let chunk = len.div_ceil(self.choice.plan.layout.chunks_per_block.into());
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
            let own = self.addrs.get(area as usize).copied();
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

    /// The first element of a chunk within its buffer, and how many it has.
    fn elements(&self, area: Area, index: u32, piece: Piece) -> (u64, u64) {
        if area == Area::Scratch {
            return (u64::from(index) * piece.chunk, piece.chunk);
        }
        let per_block = self.choice.plan.layout.chunks_per_block;
        let (block, within) = (
            u64::from(index / per_block),
            u64::from(index % per_block) * piece.chunk,
        );
        let first = block * self.facts.count + piece.start + within;
        (first, piece.len.saturating_sub(within).min(piece.chunk))
    }

    /// The bytes of a move. Empty chunks fall away, and neighbours merge.
    fn extents(&self, step: Move, piece: Piece) -> Vec<Extent> {
        let size = self.facts.dtype.size();
        let mut extents: Vec<Extent> = Vec::new();
        for (from, to) in step.from.range().zip(step.to.range()) {
            let (from, from_len) = self.elements(step.from.area, from, piece);
            let (to, to_len) = self.elements(step.to.area, to, piece);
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

impl Place {
    fn offset(self, bytes: u64) -> Self {
        match self {
            Self::Local(addr) => Self::Local(addr.offset(bytes)),
            Self::Remote(via, addr) => Self::Remote(via, addr.offset(bytes)),
        }
    }
}

impl Emitter<'_> {
    fn signal(&mut self, peer: Rank, notify: crate::plan::Notify) -> Result<()> {
        let (via, notify) = (
            self.links.via(peer)?.id,
            self.links.notify_at(peer, notify)?,
        );
        match self.tasks.last_mut() {
            Some(Task::Write {
                via: last,
                then: then @ None,
                ..
            }) if *last == via => *then = Some(notify),
            _ => self.tasks.push(Task::Signal { via, notify }),
        }
        Ok(())
    }

    fn transfer(
        &mut self,
        from: Place,
        to: Place,
        len: u64,
        reduce: Option<Reduction>,
    ) -> Result<()> {
        let path =
            |via: Via| -> PathCapabilities { self.capabilities.path(via.kind).unwrap_or_default() };
        let (task, able) = match (from, to) {
            // The call is in place.
            (Place::Local(from), Place::Local(to)) if from == to => return Ok(()),
            (Place::Local(from), Place::Local(to)) => {
                let from = from.span(len);
                (
                    Task::Copy { from, to, reduce },
                    self.capabilities.copy_reduces,
                )
            }
            (Place::Remote(via, from), Place::Local(to)) => {
                let to = to.span(len);
                (
                    Task::Read {
                        via: via.id,
                        from,
                        to,
                        reduce,
                    },
                    path(via).read_reduces,
                )
            }
            (Place::Local(from), Place::Remote(via, to)) => {
                let (from, then) = (from.span(len), None);
                (
                    Task::Write {
                        via: via.id,
                        from,
                        to,
                        reduce,
                        then,
                    },
                    path(via).write_reduces,
                )
            }
            (Place::Remote(..), Place::Remote(..)) => {
                return Err(ErrorKind::Internal.because("a plan moves data between two peers"));
            }
        };
        match (reduce.filter(|&reduction| !able.contains(reduction)), to) {
            (None, _) => self.tasks.push(task),
            (Some(reduction), Place::Local(to)) => {
                self.reduce_indirectly(from, to, len, reduction)?
            }
            (Some(reduction), Place::Remote(..)) => {
                return Err(ErrorKind::Unsupported
                    .because(format_args!("this link cannot write with {reduction}")));
            }
        }
        Ok(())
    }

    /// Fetches a peer's data first, and leaves to the host what the copy engine cannot reduce.
    fn reduce_indirectly(
        &mut self,
        from: Place,
        to: DeviceAddr,
        len: u64,
        reduction: Reduction,
    ) -> Result<()> {
        for at in (0..len).step_by(BOUNCE_BYTES as usize) {
            let (len, to) = (BOUNCE_BYTES.min(len - at), to.offset(at));
            let from = match from.offset(at) {
                Place::Local(from) => from.span(len),
                remote => {
                    let bounce = self.links.bounce(self.member)?;
                    self.transfer(remote, Place::Local(bounce), len, None)?;
                    bounce.span(len)
                }
            };
            if self.capabilities.copy_reduces.contains(reduction) {
                let reduce = Some(reduction);
                self.tasks.push(Task::Copy { from, to, reduce });
            } else {
                self.tasks.extend(
                    self.links
                        .host_reduce(self.member)?
                        .tasks(from, to, reduction),
                );
            }
        }
        Ok(())
    }
}
