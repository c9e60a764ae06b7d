//! The driver's side of a jetty's or a queue pair's ring: what is posted, and who waits for it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use jumar_hal::{ErrorKind, Result, StreamId};
use jumar_tables::{Slot, roce};

use crate::machine::Platform;
use crate::map::{EngineId, EngineKind, Map, Ring};
use crate::sched::Waiter;

/// Requests never wait for anything, so only a machine that has stopped takes this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct SendRing {
    pub(super) engine: EngineId,
    /// The jetty's id, or the `qpn`.
    pub(super) id: u32,
    /// The key under which requests name this device's own memory.
    pub(super) local_key: u32,
    kind: EngineKind,
    depth: u64,
    /// Slots ever filled, and those of them that are known to be done with.
    posted: u64,
    finished: u64,
    /// The tasks that are not known to have succeeded.
    posts: VecDeque<Post>,
    completions_read: u64,
    /// A queue pair's first error.
    pub(super) error: Option<roce::Status>,
}

#[derive(Clone, Copy)]
struct Post {
    stream: StreamId,
    task: u64,
    /// The count of slots after its last.
    end: u64,
}

/// Slots that are being filled for one task. Nothing counts until they are committed.
pub(super) struct Batch<'a> {
    ring: &'a mut SendRing,
    map: &'a Map,
    end: u64,
}

impl SendRing {
    pub(super) fn new(map: &Map, engine: EngineId, kind: EngineKind, local_key: u32) -> Self {
        let registers = map.engine(engine);
        Self {
            engine,
            id: registers.id.load(Relaxed),
            local_key,
            kind,
            depth: registers.depth.load(Relaxed).into(),
            posted: 0,
            finished: 0,
            posts: VecDeque::new(),
            completions_read: 0,
            error: None,
        }
    }

    /// Learns what has finished: from a jetty's consumer index, or a queue pair's completions.
    #[inline]
    pub(super) fn reclaim(&mut self, map: &Map) {
        let engine = map.engine(self.engine);
        if self.kind == EngineKind::Jetty {
            let behind = (self.posted as u16).wrapping_sub(engine.head.load(Acquire) as u16);
            self.finished = self.posted.saturating_sub(behind.into());
        } else {
            let completions = map.completions(engine, roce::CQE_BYTES);
            while self.error.is_none() {
                let cqe = roce::Cqe::decode(&completions.read(self.completions_read));
                if cqe.owner != completions.phase(self.completions_read) {
                    break;
                }
                self.completions_read += 1;
                match cqe.status {
                    roce::Status::Success => {
                        self.finished += (u64::from(cqe.wqe_idx).wrapping_sub(self.finished)
                            & (self.depth - 1))
                            + 1
                    }
                    status => self.error = Some(status),
                }
            }
        }
        while self
            .posts
            .pop_front_if(|post| post.end <= self.finished)
            .is_some()
        {}
    }

    /// Room for `slots` more, or `None` until the ring has emptied further.
    #[inline]
    pub(super) fn batch<'a>(&'a mut self, map: &'a Map, slots: u64) -> Result<Option<Batch<'a>>> {
        if slots > self.depth {
            let depth = self.depth;
            return Err(ErrorKind::Exhausted.because(format_args!(
                "the transfer needs {slots} slots, and its connection's ring has {depth}"
            )));
        }
        self.reclaim(map);
        let (end, has_room) = (
            self.posted,
            self.posted + slots <= self.finished + self.depth,
        );
        Ok(has_room.then_some(Batch {
            ring: self,
            map,
            end,
        }))
    }

    /// The first task of `stream` that is not known to have succeeded.
    pub(super) fn open_task(&self, stream: StreamId) -> Option<u64> {
        self.posts
            .iter()
            .find(|post| post.stream == stream)
            .map(|post| post.task)
    }

    /// Waits for the requests whose doorbell has rung. A queue pair runs on behind its stream, and
    /// in a simulation so does a jetty.
    pub(super) fn drain(&mut self, platform: &Platform) -> Result<()> {
        let map = &platform.map;
        let engine = map.engine(self.engine);
        if self.kind == EngineKind::QueuePair || map.mode.is_sim() {
            let (rung, signal) = (
                engine.tail.load(Acquire),
                &map.device(engine.device.load(Relaxed)).progress,
            );
            let is_done = || {
                let head = engine.head.load(Acquire);
                (head == rung || head == engine.tail.load(Acquire)).then_some(())
            };
            let stuck = || {
                ErrorKind::Timeout.because(format_args!(
                    "send queue {} has not drained in {DRAIN_TIMEOUT:?}",
                    self.id
                ))
            };
            platform
                .scheduler
                .wait(signal, self.engine, Waiter::Driver, DRAIN_TIMEOUT, is_done)
                .ok_or_else(stuck)?;
            map.quiesce([self.engine])?;
            map.host_saw(engine);
        }
        self.reclaim(map);
        Ok(())
    }

    /// Makes sure that no request of a stopped stream runs later. Requests cannot be taken back,
    /// so a ring that still holds one is stopped for good.
    pub(super) fn disown(&mut self, platform: &Platform, stream: StreamId) -> Result<()> {
        if self.open_task(stream).is_some() {
            self.drain(platform)?;
        }
        if self.open_task(stream).is_some() {
            platform.map.engine(self.engine).enabled.store(0, SeqCst);
            platform.map.quiesce([self.engine])?;
        }
        Ok(())
    }
}

impl<'a> Batch<'a> {
    #[inline]
    fn ring(&self) -> Ring<'a> {
        self.map.ring(self.map.engine(self.ring.engine))
    }

    /// The owner bit of the next slot.
    #[inline]
    pub(super) fn owner(&self) -> bool {
        self.end & self.ring.depth == 0
    }

    #[inline]
    pub(super) fn push(&mut self, slot: Slot) {
        self.ring()
            .write((self.end & (self.ring.depth - 1)) as u32, slot);
        self.end += 1;
    }

    /// The index that its doorbell carries.
    #[inline]
    pub(super) fn producer_index(&self) -> u16 {
        match self.ring.kind {
            EngineKind::QueuePair => (self.end & (2 * self.ring.depth - 1)) as u16,
            _ => self.end as u16,
        }
    }

    #[inline]
    pub(super) fn commit(self, stream: StreamId, task: u64) {
        let (ring, slots) = (self.ring(), self.end - self.ring.posted);
        ring.prefetch(
            (self.end & (self.ring.depth - 1)) as u32,
            slots as usize + 1,
        );
        self.ring.posted = self.end;
        self.ring.posts.push_back(Post {
            stream,
            task,
            end: self.end,
        });
    }
}
