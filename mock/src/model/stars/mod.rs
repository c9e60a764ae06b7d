//! The task scheduler: runs a submission queue's entries in order, and reports completions.

mod doorbells;
mod missions;
mod reports;
mod timed;
mod waits;
mod watched;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use jumar_tables::stars::{CountUpdate, Op, Sqe, error_type, sdma_error};
use jumar_tables::{Chip, Slot, registers};

pub(super) use self::timed::run_timed;
use self::waits::{NotifyName, after_count_wait};
use super::ccu::Timed;
use super::effect::{self, Effect};
use super::memo::{self, Action, Memo};
use super::ub::{Bell, Turn};
use super::{Refusal, refuse, rigged, roce, sdma};
use crate::map::{BadAccess, Engine, EngineId, INTERRUPTED, Map, Register, Rights, Ring, Target};
use crate::watch::Deed;

/// The `error_type` and `error_code` of an error CQE.
#[derive(Clone, Copy)]
pub(super) struct Code(pub(super) u8, pub(super) u32);

const MALFORMED: Code = Code(error_type::MALFORMED, 0);

type Verdict<T> = Result<T, Box<Refusal<Code>>>;

enum Step {
    Done,
    /// The entry stays at the head. Whatever frees it marks the queue as ready.
    Blocked,
    /// The entry has not started. The queue gives up its thread first.
    Later,
}

struct Queue<'a, 'm> {
    map: &'a Map,
    id: EngineId,
    engine: &'a Engine,
    device: u32,
    /// Ahead of the head register while the turn holds a burst.
    head: u32,
    tail: u32,
    turn: &'m mut Turn<'a>,
    /// In modelled time, where jetties run by themselves: the doorbells that wait for them.
    bells: Option<&'m mut Vec<Bell>>,
}

#[inline]
pub(super) fn run<'a>(map: &'a Map, id: EngineId, turn: &mut Turn<'a>) {
    if let Some((mut queue, ring)) = Queue::open(map, id, turn) {
        memo::with(map, queue.device, |memo| match map.is_watched() {
            false => queue.run_to_tail(ring, memo),
            true => queue.run_watched(ring, memo),
        });
    }
}

impl<'a, 'm> Queue<'a, 'm> {
    /// Reads the registers. Gives nothing if the queue may not run.
    #[inline(always)]
    fn open(map: &'a Map, id: EngineId, turn: &'m mut Turn<'a>) -> Option<(Self, Ring<'a>)> {
        let engine = map.engine(id);
        let parked = engine.parked.load(Acquire);
        if engine.enabled.load(SeqCst) == 0 || parked == 1 {
            return None;
        }
        let ring = map.ring(engine);
        let tail = engine.tail();
        let mut queue = Queue {
            map,
            id,
            engine,
            device: engine.device.load(Relaxed),
            head: engine.head(),
            tail,
            turn,
            bells: None,
        };
        let (head, depth) = (queue.head, ring.depth());
        if parked == INTERRUPTED && head == tail {
            // A queue that had nothing left to do has lost nothing.
            engine.parked.store(0, Release);
        } else if parked == INTERRUPTED {
            let refusal = refuse(Code(error_type::BUS, 0), engine.refusal.get());
            queue.fail(&ring.read(head), &refusal);
        } else if tail.max(head) >= depth {
            let why =
                format_args!("the head {head} or the tail {tail} lies beyond the ring of {depth}");
            queue.fail(&ring.read(head), &refuse(MALFORMED, why));
        } else {
            return Some((queue, ring));
        }
        None
    }

    #[inline(always)]
    fn run_to_tail(&mut self, ring: Ring<'_>, memo: &mut Memo<'a, '_>) {
        let lap = ring.depth() * u32::from(self.tail < self.head);
        memo.expect(self.tail + lap - self.head);
        while self.head != self.tail {
            let slot = ring.read(self.head);
            let step = match memo.recall(&slot) {
                Some(action) => self.act(action),
                None => self.step(&ring.read(self.head), memo, None),
            };
            match step {
                Ok(Step::Done) => self.head = ring.next(self.head),
                Ok(Step::Blocked) => break,
                Ok(Step::Later) => {
                    self.map.mark_ready(self.id);
                    break;
                }
                Err(refusal) => return self.fail(&ring.read(self.head), &refusal),
            }
        }
        self.catch_up();
    }

    #[inline(always)]
    fn act(&mut self, action: &Action<'a>) -> Verdict<Step> {
        match *action {
            Action::Move(transfer, route) => {
                if !self.turn.mover.offer(transfer) {
                    self.catch_up();
                    if self.turn.mover.did_long_work() {
                        return Ok(Step::Later);
                    }
                    self.turn.mover.offer(transfer);
                }
                self.engine.count_moved(route, transfer.bytes());
            }
            Action::Store {
                device,
                notify,
                value,
            } => {
                self.catch_up();
                self.map.change_notify(device, notify, |_| value);
            }
            Action::Wait {
                notify,
                id,
                limit_s,
            } => {
                self.catch_up();
                if !self.passes(notify, |flag| (flag != 0).then_some(0)) {
                    return self.block(limit_s, &NotifyName(false, id));
                }
            }
        }
        Ok(Step::Done)
    }

    /// Finishes the entries before `head`, and lets software see that.
    #[inline(always)]
    fn catch_up(&mut self) {
        self.turn.finish();
        self.engine.set_head(self.head);
    }

    /// Decodes an entry and runs it.
    #[inline(never)]
    fn step(
        &mut self,
        slot: &Slot,
        memo: &mut Memo<'a, '_>,
        timed: Option<Timed<'_>>,
    ) -> Verdict<Step> {
        let sqe = Sqe::decode(self.map.chip, slot).map_err(|why| refuse(MALFORMED, why))?;
        if sqe.wr_cqe && !self.has_completion_room() {
            return Ok(Step::Blocked);
        }
        let step = match sqe.op {
            Op::Sdma {
                src,
                dst,
                len,
                reduce,
            } => match sdma::prepare(self.map, self.device, [src, dst], len.into(), reduce)? {
                (effect, route) if self.map.is_rigged() => {
                    self.catch_up();
                    let ends = [src, dst].map(|addr| self.map.owner_of(self.device, addr));
                    rigged::apply(self.map, self.engine, &mut self.turn.mover, ends, effect)
                        .map_err(|why| {
                            refuse(Code(error_type::EXCEPTION, sdma_error::WRITE), why)
                        })?;
                    self.engine.count_moved(route, len.into());
                    Step::Done
                }
                (Effect::Transfer(transfer), route) => {
                    self.learn(&sqe, slot, memo, Action::Move(transfer, route))?
                }
                (Effect::Record(from, register), route) => {
                    self.catch_up();
                    effect::record(self.map, self.engine, from, register);
                    self.engine.count_moved(route, len.into());
                    Step::Done
                }
            },
            Op::NotifyWait {
                id,
                clear: true,
                timeout_s,
            } => {
                let (notify, limit_s) = (self.notify(false, id)?, self.limit_s(&sqe, timeout_s));
                self.learn(
                    &sqe,
                    slot,
                    memo,
                    Action::Wait {
                        notify,
                        id,
                        limit_s,
                    },
                )?
            }
            Op::WriteValue {
                addr,
                len,
                physical,
                value,
                ..
            } => {
                self.catch_up();
                match self.write_value(addr, len, physical, value)? {
                    Some(store) => self.learn(&sqe, slot, memo, store)?,
                    None => Step::Done,
                }
            }
            Op::UbDoorbell { first, second } => match (self.ring(&sqe, first, None)?, second) {
                (Step::Done, Some(second)) => self.ring(&sqe, second, None)?,
                (step, _) => step,
            },
            Op::UbDirect { jetty, wqe_slots } => self.ring_direct(&sqe, jetty, wqe_slots)?,
            Op::CcuLaunch => self.launch(&sqe, slot, timed)?,
            _ => {
                self.catch_up();
                self.control(&sqe)?
            }
        };
        if sqe.wr_cqe && matches!(step, Step::Done) {
            self.report(slot, sqe.op);
        }
        Ok(step)
    }

    /// Runs a common entry, and remembers what its bytes came to.
    #[inline(always)]
    fn learn(
        &mut self,
        sqe: &Sqe,
        slot: &Slot,
        memo: &mut Memo<'a, '_>,
        action: Action<'a>,
    ) -> Verdict<Step> {
        if !sqe.wr_cqe {
            memo.remember(slot, action);
        }
        match self.map.is_watched() {
            false => self.act(&action),
            true => self.act_watched(&action),
        }
    }

    /// Runs an entry that moves no data.
    #[inline]
    fn control(&mut self, sqe: &Sqe) -> Verdict<Step> {
        let (map, device) = (self.map, self.device);
        match sqe.op {
            Op::Placeholder => {}
            Op::NotifyRecord { id } | Op::NotifyReset { id } => {
                let cell = self.notify(false, id)?;
                let value = matches!(sqe.op, Op::NotifyRecord { .. }).into();
                map.note(self.engine, || map.recording(cell, value));
                map.change_notify(device, cell, |_| value);
            }
            Op::CountRecord { id, mode, value } => {
                let cell = self.notify(true, id)?;
                map.note(self.engine, || Deed::Set(map.flag(cell, 0)));
                map.change_notify(device, cell, |count| match mode {
                    CountUpdate::Set => value,
                    CountUpdate::Add => count.wrapping_add(value),
                    CountUpdate::Or => count | value,
                    CountUpdate::And => count & value,
                });
            }
            Op::NotifyWait {
                id,
                clear,
                timeout_s,
            } => {
                let pass = |flag| (flag != 0).then_some(u32::from(!clear));
                return self.wait(sqe, false, id, timeout_s, pass);
            }
            Op::CountWait {
                id,
                until,
                value,
                clear,
                timeout_s,
            } => {
                let pass = |count| after_count_wait(count, until, value, clear);
                return self.wait(sqe, true, id, timeout_s, pass);
            }
            other => {
                let why = format_args!("SQE type {} is not modelled", other.sqe_type());
                return Err(refuse(MALFORMED, why));
            }
        }
        Ok(Step::Done)
    }

    /// Stores the value, unless that is to a plain notify, which is left to the caller.
    #[inline]
    fn write_value(
        &self,
        addr: u64,
        len: u8,
        physical: bool,
        value: [u64; 4],
    ) -> Verdict<Option<Action<'a>>> {
        let doorbell = || {
            registers::physical_roce_doorbell(
                self.map.chip,
                self.map.seats[self.device as usize].physical_id,
            )
        };
        if physical && len == 8 && doorbell() == Some(addr) {
            let rung = roce::ring(self.map, self.engine, value[0]);
            return rung
                .map(|()| None)
                .map_err(|why| refuse(MALFORMED, format_args!("RoCE doorbell: {why}")));
        }
        let target = match (physical, len) {
            (true, 4 | 8) => self
                .map
                .translate_physical(self.device, addr)
                .map(Target::Register),
            (true, _) => Err(BadAccess::NoRegister),
            (false, _) => (self
                .map
                .translate(self.device, addr, len.into(), Rights::WRITE))
            .map(|(target, _)| target),
        };
        // On the 910 family the bus error's bit of the report means a trap.
        let failure = match self.map.chip {
            Chip::Ascend950 => Code(error_type::BUS, 0),
            _ => Code(error_type::EXCEPTION, 0),
        };
        match target {
            Ok(target) if self.map.is_rigged() => {
                let ends = [self.device, self.map.owner_of(self.device, addr)];
                if rigged::lands(self.map, ends, target).map_err(|why| refuse(failure, why))? {
                    effect::store(self.map, self.engine, target, &value);
                }
            }
            Ok(Target::Register(Register::Notify(notify))) => {
                let (device, value) = (notify.device, value[0] as u32 & 1);
                return Ok(self.map.notify(notify).map(|notify| Action::Store {
                    device,
                    notify,
                    value,
                }));
            }
            Ok(target) => effect::store(self.map, self.engine, target, &value),
            Err(why) => {
                let why = format_args!("write-value cannot store {len} bytes at {addr:#x}: {why}");
                return Err(refuse(failure, why));
            }
        }
        Ok(None)
    }
}
