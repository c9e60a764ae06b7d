//! A jetty in modelled time. It runs by itself, and keeps only the order that requests ask for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use jumar_tables::Slot;
use jumar_tables::ub::{Op, Placement, Status, Wqe};

use super::{Reached, Turn, Verdict, complete, refuse, stopped};
use crate::map::{Engine, EngineId, Map};
use crate::model::time::{Rule, Timeline, Trip, Window};

const READ: u8 = 1;
/// Relaxed or strong.
const PLACED: u8 = 2;

pub(in crate::model) type Requests = Window<Request, Status>;

pub(in crate::model) struct Request {
    blocks: [Slot; 2],
    /// The index after its last block.
    end: u16,
    /// The `tpn` and the length of a completion that waits for the earlier requests.
    held: Option<(u32, u32)>,
    has_cqe: bool,
}

/// A doorbell entry that waits for the completion of the request that ends at `pi`.
pub(in crate::model) struct Bell {
    pub(in crate::model) queue: EngineId,
    jetty: EngineId,
    pi: u16,
    direct: Option<[Slot; 2]>,
    answer: Option<Result<(), (Status, String)>>,
}

impl Bell {
    /// Rings `jetty` unless `queue` has already, and says what has come of it.
    pub(in crate::model) fn ring(
        bells: &mut Vec<Self>,
        map: &Map,
        [queue, jetty]: [EngineId; 2],
        pi: u16,
        direct: Option<&[Slot; 2]>,
    ) -> Verdict<Reached> {
        let is_own = |bell: &&Self| (bell.queue, bell.jetty, bell.pi) == (queue, jetty, pi);
        match bells.iter().find(is_own).map(|bell| &bell.answer) {
            Some(Some(Ok(()))) => return Ok(Reached::Completion),
            Some(Some(Err((status, reason)))) => return Err(refuse(*status, reason)),
            Some(None) => {}
            None => {
                bells.push(Self {
                    queue,
                    jetty,
                    pi,
                    direct: direct.copied(),
                    answer: None,
                });
                map.engine(jetty).tail.store(pi.into(), Release);
                map.mark_ready(jetty);
            }
        }
        Ok(Reached::Silence)
    }

    fn answer(&mut self, map: &Map, answer: Result<(), (Status, String)>) {
        self.answer = Some(answer);
        map.mark_ready(self.queue);
    }
}

fn unanswered(bells: &mut [Bell], jetty: EngineId) -> impl Iterator<Item = &mut Bell> {
    let bells = bells.iter_mut();
    bells.filter(move |bell| bell.jetty == jetty && bell.answer.is_none())
}

fn acknowledge(map: &Map, bells: &mut [Bell], jetty: EngineId, end: u16) {
    let waiting = unanswered(bells, jetty).filter(|bell| bell.pi == end);
    waiting.for_each(|bell| bell.answer(map, Ok(())));
}

fn plan(map: &Map, jetty: &Engine, blocks: &[Slot; 2]) -> Verdict<(Rule, Trip)> {
    let wqe = Wqe::decode(blocks).map_err(|why| refuse(Status::of_refusal(why), why))?;
    let class = |class, applies: bool| if applies { class } else { 0 };
    let (order, is_read) = (wqe.order, matches!(wqe.op, Op::Read(_)));
    let rule = Rule {
        is: class(READ, is_read) | class(PLACED, order.placement != Placement::Unordered),
        starts_after: class(READ, order.fence),
        lands_after: class(PLACED, order.placement == Placement::Strong),
    };
    let bytes = match wqe.op {
        Op::Write(Some(sge)) | Op::Read(Some(sge)) | Op::WriteNotify(Some(sge), _) => sge.len,
        _ => 0,
    };
    let device = jetty.device.load(Relaxed);
    let trip = map.tp_peer(device, wqe.tpn, wqe.eid).map(|peer| {
        let [from, to] = if is_read {
            [peer, device]
        } else {
            [device, peer]
        };
        Trip::between(from, to, bytes.into(), wqe.reduce.is_some())
    });
    let is_sound = |trip: &Trip| trip.ends.iter().flatten().all(|&end| map.has_device(end));
    Ok((rule, trip.filter(is_sound).unwrap_or_default()))
}

impl Turn<'_> {
    pub(in crate::model) fn run_timed(
        &mut self,
        id: EngineId,
        timeline: &mut Timeline,
        requests: &mut Requests,
        bells: &mut [Bell],
    ) {
        let (map, jetty) = (self.map, self.map.engine(id));
        let pi = jetty.tail.load(Acquire) as u16;
        let head = jetty.head.load(Acquire);
        if jetty.acknowledged.load(Relaxed) == head {
            acknowledge(map, bells, id, head as u16);
        }
        let mut next = requests.last().map_or(head as u16, |last| last.end);
        while next != pi && !requests.is_full() {
            let (end, blocks) = self.fetch(jetty, next, pi, None);
            let direct = unanswered(bells, id).find_map(|b| b.direct.filter(|_| b.pi == end));
            let blocks = blocks.map(|blocks| direct.unwrap_or(blocks));
            let request = Request {
                blocks: blocks.as_ref().copied().unwrap_or_default(),
                end,
                held: None,
                has_cqe: false,
            };
            let request = (request, map.request_strand(jetty));
            requests.push(request, blocks.and_then(|blocks| plan(map, jetty, &blocks)));
            next = end;
        }

        let report = |bells: &mut [Bell], end, (tpn, len)| {
            complete(map, jetty, end, Status::Success, tpn, len);
            acknowledge(map, bells, id, end);
        };
        requests.advance((map, id), timeline, Status::LocalAccess, |request| {
            if jetty.enabled.load(SeqCst) == 0 {
                return Err(stopped());
            }
            // It always starts, since the burst is empty.
            request.held = self.execute(jetty, &request.blocks)?.flatten();
            self.mover.finish();
            request.has_cqe = request.held.is_some();
            let is_eager = Wqe::decode(&request.blocks).is_ok_and(|wqe| !wqe.order.completion);
            if let Some(cqe) = request.held.take_if(|_| is_eager) {
                report(bells, request.end, cqe);
            }
            Ok(())
        });

        while let Some((request, verdict)) = requests.pop() {
            if let Err(refusal) = verdict {
                let refusal = self.suspend(jetty, request.end, pi, refusal);
                timeline.cancel(id);
                *requests = Requests::default();
                let failure = || Err((refusal.code, refusal.reason.clone()));
                let told = unanswered(bells, id).map(|bell| bell.answer(map, failure()));
                if told.count() == 0 {
                    map.note_fault(jetty.device.load(Relaxed), &refusal.reason);
                }
                return;
            }
            if let Some(cqe) = request.held {
                report(bells, request.end, cqe);
            }
            if request.has_cqe {
                jetty.acknowledged.store(request.end.into(), Relaxed);
            }
            jetty.head.store(request.end.into(), Release);
            if next != pi {
                map.mark_ready(id);
            }
        }
    }
}
