//! The UB engine: runs a jetty's requests in order, up to the index that was rung.
//!
//! A queue that rings a jetty waits for it anyway, so it runs the jetty itself. Requests of several
//! jetties can then share one pass over memory. They are reported when that pass has been made.

mod timed;

use std::fmt::Display;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use arrayvec::ArrayVec;
use jumar_tables::ub::{self, Cqe, Op, Remote, Sge, Status, Wqe};
use jumar_tables::{SLOT_BYTES, Slot};

pub(super) use self::timed::{Bell, Requests};
use super::burst::Mover;
use super::effect::{self, Effect};
use super::{Refusal, out_of_reach, refuse, rigged};
use crate::map::{Engine, EngineId, EngineKind, Map, Rights, Route, Target};

type Verdict<T> = Result<T, Box<Refusal<Status>>>;

/// The work of one thread's turn: a burst of transfers, and the requests that end with it.
pub(super) struct Turn<'a> {
    map: &'a Map,
    pub(super) mover: Mover<'a>,
    unreported: ArrayVec<Finished, 32>,
    /// The jetties that this turn has claimed.
    claimed: ArrayVec<EngineId, 32>,
}

/// A request whose data may still be in the burst.
struct Finished {
    jetty: EngineId,
    /// The index after its last block.
    end: u16,
    /// The `tpn` and the length, if it asked for a completion.
    cqe: Option<(u32, u32)>,
}

/// How far a jetty came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reached {
    /// The request that ends at the index rung, which wrote a completion.
    Completion,
    /// That index, but nothing says so.
    Silence,
    /// Not that index yet. The thread is given up first.
    Pause,
}

/// Runs a jetty that the scheduler claimed, because its doorbell register was written.
pub(super) fn run(id: EngineId, turn: &mut Turn<'_>) {
    let map = turn.map;
    let pi = map.engine(id).tail.load(Acquire) as u16;
    match turn.advance(id, pi, None) {
        Ok(Reached::Pause) => map.mark_ready(id),
        Ok(_) => {}
        Err(refusal) => map.note_fault(map.engine(id).device.load(Relaxed), &refusal.reason),
    }
    turn.finish();
}

impl<'a> Turn<'a> {
    #[inline]
    pub(super) fn new(map: &'a Map, mover: Mover<'a>) -> Self {
        let (unreported, claimed) = (ArrayVec::new(), ArrayVec::new());
        Self {
            map,
            mover,
            unreported,
            claimed,
        }
    }

    /// Moves the burst's data, reports the requests, and lets their jetties go.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        self.mover.finish();
        if !self.claimed.is_empty() || !self.unreported.is_empty() {
            self.release_jetties();
        }
    }

    fn release_jetties(&mut self) {
        self.report();
        self.claimed
            .drain(..)
            .for_each(|id| self.map.engine(id).release());
    }

    fn report(&mut self) {
        self.mover.finish();
        for Finished { jetty, end, cqe } in self.unreported.drain(..) {
            let jetty = self.map.engine(jetty);
            if let Some((tpn, len)) = cqe {
                complete(self.map, jetty, end, Status::Success, tpn, len);
                jetty.acknowledged.store(end.into(), Relaxed);
            }
            jetty.head.store(end.into(), Release);
        }
    }

    /// Rings a jetty for a queue. `direct` is a copy of the request that ends at `pi`.
    #[inline]
    pub(super) fn ring(
        &mut self,
        id: EngineId,
        pi: u16,
        direct: Option<&[Slot; 2]>,
    ) -> Verdict<Reached> {
        let jetty = self.map.engine(id);
        if !self.claimed.contains(&id) {
            if self.claimed.is_full() {
                self.finish();
            }
            if !jetty.try_claim(self.map.own) {
                return Ok(Reached::Pause);
            }
            self.claimed.push(id);
        }
        if jetty.kind() != Some(EngineKind::Jetty) {
            return Err(refuse(Status::Flushed, "the jetty was destroyed"));
        }
        jetty.tail.store(pi.into(), Relaxed);
        self.advance(id, pi, direct)
    }

    #[inline]
    fn advance(&mut self, id: EngineId, pi: u16, direct: Option<&[Slot; 2]>) -> Verdict<Reached> {
        let jetty = self.map.engine(id);
        let last = self
            .unreported
            .iter()
            .rfind(|finished| finished.jetty == id);
        let (mut head, mut is_acknowledged) = match last {
            Some(last) => (last.end, last.cqe.is_some()),
            None => {
                let head = jetty.head.load(Acquire);
                (head as u16, jetty.acknowledged.load(Relaxed) == head)
            }
        };
        while head != pi {
            let (end, blocks) = self.fetch(jetty, head, pi, direct);
            let outcome = blocks.and_then(|blocks| self.execute(jetty, &blocks));
            let cqe = match outcome {
                Ok(Some(cqe)) => cqe,
                Ok(None) => return Ok(Reached::Pause),
                Err(refusal) => return Err(self.suspend(jetty, end, pi, refusal)),
            };
            if self.unreported.is_full() {
                self.report();
            }
            self.unreported.push(Finished {
                jetty: id,
                end,
                cqe,
            });
            (head, is_acknowledged) = (end, cqe.is_some());
        }
        Ok(if is_acknowledged {
            Reached::Completion
        } else {
            Reached::Silence
        })
    }

    /// The index after the request at `head`, and a copy of it.
    #[inline(always)]
    fn fetch(
        &self,
        jetty: &Engine,
        head: u16,
        pi: u16,
        direct: Option<&[Slot; 2]>,
    ) -> (u16, Verdict<[Slot; 2]>) {
        let ring = self.map.ring(jetty);
        let block = |index: u16| ring.read(u32::from(index) & (ring.depth() - 1));
        let (first, rung) = (block(head), pi.wrapping_sub(head));
        let blocks = 1 + u16::from(ub::extra_blocks(&first));
        let end = head.wrapping_add(blocks.min(rung));
        if jetty.enabled.load(SeqCst) == 0 {
            return (end, Err(stopped()));
        }
        if u32::from(rung) > ring.depth() || blocks > rung {
            let size = ring.depth();
            let why = format_args!(
                "index {pi} is not the end of a request within {size} blocks of index {head}"
            );
            return (end, Err(refuse(Status::LocalLength, why)));
        }
        let second = if blocks > 1 {
            block(head.wrapping_add(1))
        } else {
            Slot::default()
        };
        let copy = direct.filter(|_| end == pi).copied();
        (end, Ok(copy.unwrap_or([first, second])))
    }

    /// Gives what the request's completion says, or `None` if it has not started.
    #[inline]
    fn execute(
        &mut self,
        jetty: &Engine,
        blocks: &[Slot; 2],
    ) -> Verdict<Option<Option<(u32, u32)>>> {
        let wqe = Wqe::decode(blocks).map_err(|why| refuse(Status::of_refusal(why), why))?;
        if wqe.op == Op::Nop {
            return Ok(Some(wqe.cqe.then_some((wqe.tpn, 0))));
        }
        let (map, device) = (self.map, jetty.device.load(Relaxed));
        let Some(peer) = map.tp_peer(device, wqe.tpn, wqe.eid) else {
            let (tpn, eid) = (wqe.tpn, jumar_hal::net::Eid(wqe.eid));
            return Err(refuse(
                Status::AckTimeout,
                format_args!("no TP {tpn} leads to port {eid}"),
            ));
        };
        let ends = Ends { map, device, peer };
        // Every address is checked before any byte moves.
        let (sge, value) = match wqe.op {
            Op::Write(sge) | Op::Read(sge) => (sge, None),
            Op::WriteNotify(sge, notify) => (
                sge,
                Some((
                    ends.remote(notify.remote, 8, Rights::WRITE)?,
                    [notify.data, 0],
                )),
            ),
            Op::WriteInline { data, len } if wqe.reduce.is_none() => (
                None,
                Some((ends.remote(wqe.remote, len.into(), Rights::WRITE)?, data)),
            ),
            _ => {
                return Err(refuse(
                    Status::UnsupportedOpcode,
                    "an inline reduce is not modelled",
                ));
            }
        };
        let sge = sge.filter(|sge| sge.len > 0);
        let (is_rigged, lost) = (map.is_rigged(), |why| refuse(Status::AckTimeout, why));
        match sge.map(|sge| ends.effect(&wqe, sge)).transpose()? {
            Some(effect) if is_rigged => {
                let is_read = matches!(wqe.op, Op::Read(_));
                let ends = if is_read {
                    [peer, device]
                } else {
                    [device, peer]
                };
                rigged::apply(map, jetty, &mut self.mover, ends, effect).map_err(lost)?;
            }
            Some(Effect::Transfer(transfer)) => {
                if !self.mover.offer(transfer) {
                    self.mover.finish();
                    if self.mover.did_long_work() {
                        return Ok(None);
                    }
                    self.mover.offer(transfer);
                }
                map.note(jetty, || transfer.deed());
            }
            Some(Effect::Record(from, register)) => {
                self.mover.finish();
                effect::record(map, jetty, from, register);
            }
            _ => {}
        }
        if let Some((target, value)) = value
            && (!is_rigged || rigged::lands(map, [device, peer], target).map_err(lost)?)
        {
            self.mover.finish();
            effect::store(map, jetty, target, &value);
        }
        let len = sge.map_or(0, |sge| sge.len);
        jetty.count_moved(Route::Ub, len.into());
        Ok(Some(wqe.cqe.then_some((wqe.tpn, len))))
    }

    /// Reports the request that ends at `end` as failed, flushes the rest, and stops the jetty.
    #[cold]
    fn suspend(
        &mut self,
        jetty: &Engine,
        mut end: u16,
        pi: u16,
        refusal: Box<Refusal<Status>>,
    ) -> Box<Refusal<Status>> {
        self.report();
        if jetty.enabled.swap(0, SeqCst) != 0 {
            jetty.refusal.set(&refusal.reason);
        }
        complete(self.map, jetty, end, refusal.code, 0, 0);
        let ring = self.map.ring(jetty);
        while end != pi && u32::from(pi.wrapping_sub(end)) < ring.depth() {
            let first = ring.read(u32::from(end) & (ring.depth() - 1));
            let blocks = 1 + u16::from(ub::extra_blocks(&first));
            end = end.wrapping_add(blocks.min(pi.wrapping_sub(end)));
            complete(self.map, jetty, end, Status::Flushed, 0, 0);
        }
        jetty.head.store(pi.into(), Release);
        refusal
    }
}

#[cold]
fn stopped() -> Box<Refusal<Status>> {
    let why = "the jetty has stopped after an error or an abort";
    refuse(Status::Flushed, why)
}

/// The two devices of a request.
struct Ends<'a> {
    map: &'a Map,
    device: u32,
    peer: u32,
}

impl<'a> Ends<'a> {
    #[inline]
    fn remote(&self, remote: Remote, len: u64, need: Rights) -> Verdict<Target<'a>> {
        let segment = self.map.segment(remote.token_id);
        let segment =
            segment.and_then(|segment| segment.admits(self.device, remote.token_value, need));
        let target =
            segment.and_then(|segment| self.map.within(segment, self.peer, remote.addr, len));
        target.map_err(|why| {
            out_of_reach(
                "UB",
                Status::RemoteAccess,
                self.peer,
                remote.addr,
                len,
                &why,
            )
        })
    }

    #[inline]
    fn effect(&self, wqe: &Wqe, sge: Sge) -> Verdict<Effect<'a>> {
        let len = u64::from(sge.len);
        let here = |why: &dyn Display| {
            out_of_reach("UB", Status::LocalAccess, self.device, sge.addr, len, why)
        };
        let there = |why: &dyn Display| {
            out_of_reach(
                "UB",
                Status::RemoteAccess,
                self.peer,
                wqe.remote.addr,
                len,
                why,
            )
        };
        let local = self.map.segment(sge.token_id);
        let local = local.and_then(|segment| self.map.within(segment, self.device, sge.addr, len));
        let local = local.map_err(|why| here(&why))?;
        if let Op::Read(_) = wqe.op {
            let from = self
                .remote(wqe.remote, len, Rights::READ)?
                .memory()
                .map_err(|why| there(&why))?;
            return Effect::new(from, local, wqe.reduce).map_err(|why| here(&why));
        }
        let to = self.remote(wqe.remote, len, Rights::to_store(wqe.reduce.is_some()))?;
        Effect::new(local.memory().map_err(|why| here(&why))?, to, wqe.reduce)
            .map_err(|why| there(&why))
    }
}

#[inline]
fn complete(map: &Map, jetty: &Engine, end: u16, status: Status, tpn: u32, len: u32) {
    let completions = map.completions(jetty, SLOT_BYTES as u32);
    let nth = jetty.completed.load(Relaxed);
    let cqe = Cqe {
        owner: completions.phase(nth),
        status,
        flush_done: false,
        jetty_id: jetty.id.load(Relaxed),
        entry_idx: end.wrapping_sub(1) & (jetty.depth.load(Relaxed) - 1) as u16,
        tpn,
        len,
        user_data: 0,
    };
    // Every value came from a field of the same width.
    completions.write(nth, &cqe.encode().unwrap_or_default());
    jetty.completed.store(nth + 1, Relaxed);
}
