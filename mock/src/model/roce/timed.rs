//! A queue pair in modelled time. Writes overtake reduces, and reads unless they are fenced.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use jumar_tables::roce::{Op, Status, Wqe};

use super::{decode, execute, finish, flushed};
use crate::map::{Engine, EngineId, Map, QueuePairName};
use crate::model::burst::Mover;
use crate::model::time::{Rule, Timeline, Trip, Window};

const WRITE: u8 = 1;
const REDUCE: u8 = 2;
const READ: u8 = 4;

/// Each with its index, and what it asks for unless that cannot be decoded.
pub(in crate::model) type Requests = Window<(u32, Option<Wqe>), Status>;

fn plan(map: &Map, pair: &Engine, wqe: &Wqe) -> (Rule, Trip) {
    let (is, lands_after, sge) = match wqe.op {
        Op::Write(sge) => (WRITE, WRITE, sge),
        Op::Reduce(sge, _) => (REDUCE, WRITE, sge),
        // A read's return frees the source of an earlier reduce, which is read as it lands.
        Op::Read(sge) => (READ, WRITE | REDUCE | READ, sge),
        _ => (WRITE, WRITE | REDUCE, None),
    };
    let rule = Rule {
        is,
        starts_after: if wqe.fence { READ } else { 0 },
        lands_after,
    };
    let (device, qpn) = (pair.device.load(Relaxed), pair.id.load(Relaxed));
    let trip = map
        .queue_pair_peer(QueuePairName { device, qpn })
        .map(|peer| {
            let [from, to] = if is == READ {
                [peer, device]
            } else {
                [device, peer]
            };
            Trip::between(from, to, sge.map_or(0, |sge| sge.len.into()), is == REDUCE)
        });
    (rule, trip.unwrap_or_default())
}

pub(in crate::model) fn run_timed<'a>(
    map: &'a Map,
    id: EngineId,
    mover: &mut Mover<'a>,
    timeline: &mut Timeline,
    requests: &mut Requests,
) {
    let pair = map.engine(id);
    let (ring, tail) = (map.ring(pair), pair.tail.load(Acquire));
    let after = |index: u32| (index + 1) % (2 * ring.depth());
    let mut next = (requests.last()).map_or(pair.head.load(Relaxed), |last| after(last.0));
    while next != tail && !requests.is_full() {
        let wqe = decode(&ring.read(next % ring.depth()), next < ring.depth());
        let request = ((next, wqe.as_ref().ok().copied()), map.request_strand(pair));
        requests.push(request, wqe.map(|wqe| plan(map, pair, &wqe)));
        next = after(next);
    }
    let if_enabled = |wqe: Option<Wqe>| {
        let wqe = wqe.filter(|_| pair.enabled.load(SeqCst) != 0);
        wqe.ok_or_else(flushed)
    };
    requests.advance((map, id), timeline, Status::LocalProtection, |request| {
        execute(map, pair, &if_enabled(request.1)?, mover)
    });
    while let Some(((index, wqe), verdict)) = requests.pop() {
        // What lay behind a failure has yet to be flushed.
        if verdict.is_err() || next != tail {
            map.mark_ready(id);
        }
        let outcome = match pair.enabled.load(SeqCst) {
            0 => Err(flushed()),
            _ => verdict.and_then(|()| if_enabled(wqe)),
        };
        finish(map, pair, index, after(index), outcome);
    }
}
