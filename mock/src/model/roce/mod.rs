//! The RoCE engine: runs a queue pair's requests in order, some time after its doorbell.

mod timed;

use std::fmt::Display;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use jumar_tables::Slot;
use jumar_tables::roce::{CQE_BYTES, Cqe, Doorbell, Op, Status, Wqe};

pub(super) use self::timed::{Requests, run_timed};
use super::burst::Mover;
use super::effect::{self, Effect};
use super::{Refusal, out_of_reach, refuse, rigged};
use crate::map::{Engine, EngineId, EngineKind, Map, QueuePairName, Rights, Route};
use crate::watch::Deed;

type Verdict<T> = Result<T, Box<Refusal<Status>>>;

/// Takes a store to the port's doorbell register. Nothing moves before this returns.
pub(super) fn ring(map: &Map, queue: &Engine, value: u64) -> Result<(), String> {
    let device = queue.device.load(Relaxed);
    let Doorbell { qpn, pi, .. } = Doorbell::decode(value).map_err(|why| why.to_string())?;
    let id = map.device(device).engine(EngineKind::QueuePair, qpn);
    let id = id.ok_or_else(|| format!("there is no queue pair {qpn}"))?;
    let pair = map.engine(id);
    let (pi, depth) = (u32::from(pi), pair.depth.load(Relaxed));
    let (head, tail) = (pair.head.load(Acquire), pair.tail.load(Relaxed));
    let ahead = |index: u32| index.wrapping_sub(head) & (2 * depth - 1);
    if pi >= 2 * depth || !(ahead(tail)..=depth).contains(&ahead(pi)) {
        return Err(format!(
            "index {pi} lies behind {tail}, or overruns the {depth} slots of queue pair {qpn}"
        ));
    }
    map.note(queue, || Deed::Rang(pair));
    pair.tail.store(pi, Release);
    map.mark_ready(id);
    Ok(())
}

pub(super) fn run<'a>(map: &'a Map, id: EngineId, mover: &mut Mover<'a>) {
    let pair = map.engine(id);
    let (ring, tail) = (map.ring(pair), pair.tail.load(Acquire));
    let mut head = pair.head.load(Relaxed);
    while head != tail {
        let slot = ring.read(head & (ring.depth() - 1));
        let outcome = match pair.enabled.load(SeqCst) {
            0 => Err(flushed()),
            _ => decode(&slot, head < ring.depth())
                .and_then(|wqe| execute(map, pair, &wqe, mover).map(|()| wqe)),
        };
        let next = (head + 1) & (2 * ring.depth() - 1);
        finish(map, pair, head, next, outcome);
        head = next;
    }
}

fn flushed() -> Box<Refusal<Status>> {
    refuse(Status::Flushed, "")
}

/// Moves the head from a request to the `next`, and reports it.
#[inline]
fn finish(map: &Map, pair: &Engine, index: u32, next: u32, outcome: Verdict<Wqe>) {
    let index = index as u16;
    // Before the completion, which lets software post into the slot and ring again.
    pair.head.store(next, Release);
    match outcome {
        Ok(Wqe { cqe: false, .. }) => {}
        Ok(Wqe { op, .. }) => {
            let len = if let Op::Read(Some(sge)) = op {
                sge.len
            } else {
                0
            };
            complete(map, pair, index, Status::Success, op.opcode(), len);
        }
        Err(refusal) => {
            if pair.enabled.swap(0, SeqCst) != 0 {
                pair.refusal.set(&refusal.reason);
                map.note_fault(pair.device.load(Relaxed), &refusal.reason);
            }
            complete(map, pair, index, refusal.code, 0, 0);
            map.device(pair.device.load(Relaxed))
                .port_errors
                .fetch_add(1, SeqCst);
        }
    }
}

fn decode(slot: &Slot, owner: bool) -> Verdict<Wqe> {
    let wqe = Wqe::decode(slot).map_err(|why| refuse(Status::of_refusal(why), why))?;
    match wqe.owner == owner {
        true => Ok(wqe),
        false => Err(refuse(
            Status::LocalQpOperation,
            "the request's owner bit is that of another lap",
        )),
    }
}

fn execute<'a>(map: &'a Map, pair: &Engine, wqe: &Wqe, mover: &mut Mover<'a>) -> Verdict<()> {
    let (device, qpn) = (pair.device.load(Relaxed), pair.id.load(Relaxed));
    let Some(peer) = map.queue_pair_peer(QueuePairName { device, qpn }) else {
        return Err(refuse(
            Status::RetriesExhausted,
            "the peer's queue pair is destroyed or not connected",
        ));
    };
    let there = |len, why: &dyn Display| {
        out_of_reach(
            "RoCE",
            Status::RemoteAccess,
            peer,
            wqe.remote_addr,
            len,
            why,
        )
    };
    let remote = |len, need| {
        let region = map
            .live_region(wqe.rkey)
            .and_then(|region| region.admits(device, 0, need));
        region
            .and_then(|region| map.within(region, peer, wqe.remote_addr, len))
            .map_err(|why| there(len, &why))
    };
    let lost = |why| refuse(Status::RetriesExhausted, why);
    let (sge, reduce) = match wqe.op {
        Op::Write(sge) | Op::Read(sge) => (sge, None),
        Op::Reduce(sge, reduction) => (sge, Some(reduction)),
        Op::AtomicWrite(value) => {
            let to = remote(4, Rights::WRITE)?;
            if !map.is_rigged() || rigged::lands(map, [device, peer], to).map_err(lost)? {
                effect::store(map, pair, to, &[value.into()]);
            }
            return Ok(());
        }
        _ => {
            return Err(refuse(
                Status::LocalQpOperation,
                "the request is not modelled",
            ));
        }
    };
    let Some(sge) = sge.filter(|sge| sge.len > 0) else {
        return Ok(());
    };
    let len = u64::from(sge.len);
    let here = |why: &dyn Display| {
        out_of_reach("RoCE", Status::LocalProtection, device, sge.addr, len, why)
    };
    let local = map
        .live_region(sge.lkey)
        .and_then(|region| map.within(region, device, sge.addr, len));
    let local = local.map_err(|why| here(&why))?;
    let effect = if let Op::Read(_) = wqe.op {
        let from = remote(len, Rights::READ)?
            .memory()
            .map_err(|why| there(len, &why))?;
        Effect::new(from, local, None).map_err(|why| here(&why))?
    } else {
        let to = remote(len, Rights::to_store(reduce.is_some()))?;
        Effect::new(local.memory().map_err(|why| here(&why))?, to, reduce)
            .map_err(|why| there(len, &why))?
    };
    match effect {
        _ if map.is_rigged() => {
            let is_read = matches!(wqe.op, Op::Read(_));
            let ends = if is_read {
                [peer, device]
            } else {
                [device, peer]
            };
            rigged::apply(map, pair, mover, ends, effect).map_err(lost)?;
            pair.count_moved(
                Route::Roce,
                if let Effect::Transfer(_) = effect {
                    len
                } else {
                    0
                },
            );
        }
        Effect::Transfer(transfer) => {
            mover.offer(transfer);
            mover.finish();
            map.note(pair, || transfer.deed());
            pair.count_moved(Route::Roce, len);
        }
        Effect::Record(from, register) => effect::record(map, pair, from, register),
    }
    Ok(())
}

fn complete(map: &Map, pair: &Engine, wqe_idx: u16, status: Status, opcode: u8, len: u32) {
    let completions = map.completions(pair, CQE_BYTES);
    let nth = pair.completed.load(Relaxed);
    let (owner, qpn) = (completions.phase(nth), pair.id.load(Relaxed));
    let cqe = Cqe {
        owner,
        status,
        opcode,
        qpn,
        wqe_idx,
        len,
    };
    // Every value came from a field of the same width.
    completions.write(nth, &cqe.encode().unwrap_or_default());
    pair.completed.store(nth + 1, Relaxed);
}
