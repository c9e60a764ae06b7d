//! A queue in modelled time. Each entry holds it for the cost of a task, and until its effect lands.

use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::Slot;
use jumar_tables::stars::{Op, Sqe, error_type};

use super::{Code, Queue, Step, refuse};
use crate::map::{EngineId, Map, Register};
use crate::model::ccu::{Operations, Timed};
use crate::model::memo;
use crate::model::time::{Ticket, Timeline, Trip};
use crate::model::ub::{Bell, Turn};

/// `entry` is the trip of the entry at the head, once that has started.
pub(in crate::model) fn run_timed<'a>(
    map: &'a Map,
    id: EngineId,
    turn: &mut Turn<'a>,
    timeline: &mut Timeline,
    entry: &mut Option<Ticket>,
    operations: &mut Operations,
    bells: &mut Vec<Bell>,
) {
    let Some((mut queue, ring)) = Queue::open(map, id, turn) else {
        return;
    };
    queue.bells = Some(bells);
    memo::with(map, queue.device, |memo| {
        while queue.head != queue.tail {
            let slot = ring.read(queue.head);
            let ticket = *entry.get_or_insert_with(|| {
                map.begin_entry(queue.engine, queue.head, &slot);
                let trip = queue.trip(&slot, timeline.task_ps);
                timeline.launch(map, id, trip)
            });
            if !timeline.has_landed(ticket) {
                return;
            }
            let room = timeline.check_room(map, ticket);
            let room = room.map_err(|why| refuse(Code(error_type::BUS, 0), why));
            let timed = Timed {
                timeline,
                operations,
            };
            map.enter_entry(queue.engine, queue.head, &slot);
            let step = room.and_then(|()| queue.step(&slot, memo, Some(timed)));
            queue.leave(&step);
            match step {
                Ok(Step::Done) => queue.head = ring.next(queue.head),
                Ok(Step::Blocked) => return,
                Ok(Step::Later) => return map.mark_ready(id),
                Err(refusal) => {
                    queue.fail(&slot, &refusal);
                    return timeline.retire(map, ticket);
                }
            }
            queue.catch_up();
            timeline.retire(map, ticket);
            *entry = None;
            queue.engine.blocked.store(0, Relaxed);
            if let Some(bells) = &mut queue.bells {
                bells.retain(|bell| bell.queue != id);
            }
        }
    });
}

impl Queue<'_, '_> {
    /// What an entry takes. One that will be refused takes as long as a task.
    fn trip(&self, slot: &Slot, task_ps: u64) -> Trip {
        let (map, device) = (self.map, self.device);
        let store_on = |owner: u32| Trip::between(device, owner, 0, false);
        let trip = match Sqe::decode(map.chip, slot).map(|sqe| sqe.op) {
            // Noting the time must not change it.
            Ok(Op::Placeholder) => return Trip::default(),
            Ok(Op::Sdma {
                src,
                dst,
                len,
                reduce,
            }) => {
                let [from, to] = [src, dst].map(|addr| map.owner_of(device, addr));
                Trip::between(from, to, len.into(), reduce.is_some())
            }
            Ok(Op::WriteValue { addr, physical, .. }) if physical => {
                match map.translate_physical(device, addr) {
                    Ok(Register::Notify(notify)) => store_on(notify.device),
                    _ => Trip::default(),
                }
            }
            Ok(Op::WriteValue { addr, .. }) => store_on(map.owner_of(device, addr)),
            _ => Trip::default(),
        };
        Trip {
            delay_ps: task_ps,
            ..trip
        }
    }
}
