//! The task scheduler: runs a submission queue's entries in order, and reports completions.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use jumar_tables::registers;
use jumar_tables::stars::{
    self, CountCondition, CountUpdate, Cqe, Header, JettyBell, JettyName, Op, Outcome, Sqe,
    error_type,
};
use jumar_tables::ub::Wqe;
use jumar_tables::{Chip, Slot};

use super::effect::{self, Effect};
use super::memo::{self, Action, Memo};
use super::ub::{Reached, Turn};
use super::{Refusal, refuse, roce, sdma};
use crate::host::monotonic_ns;
use crate::map::{
    BadAccess, Engine, EngineId, EngineKind, INTERRUPTED, Map, NotifyCell, NotifyRef, Register,
    Rights, Ring, Target,
};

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

/// Whether it counts, and its id.
struct NotifyName(bool, u32);

impl fmt::Display for NotifyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.0 { "counting notify" } else { "notify" };
        write!(f, "{kind} {}", self.1)
    }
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
}

#[inline]
pub(super) fn run<'a>(map: &'a Map, id: EngineId, turn: &mut Turn<'a>) {
    let engine = map.engine(id);
    let parked = engine.parked.load(Acquire);
    if engine.enabled.load(SeqCst) == 0 || parked == 1 {
        return;
    }
    let ring = map.ring(engine);
    let tail = engine.tail.load(Acquire);
    let mut queue = Queue {
        map,
        id,
        engine,
        device: engine.device.load(Relaxed),
        head: engine.head.load(Acquire),
        tail,
        turn,
    };
    if parked == INTERRUPTED {
        // A queue that had nothing left to do has lost nothing.
        if queue.head == tail {
            return engine.parked.store(0, Release);
        }
        return queue.fail(
            &ring.read(queue.head),
            &refuse(Code(error_type::BUS, 0), engine.refusal.get()),
        );
    }
    if tail.max(queue.head) >= ring.depth() {
        let (head, depth) = (queue.head, ring.depth());
        let why =
            format_args!("the head {head} or the tail {tail} lies beyond the ring of {depth}");
        return queue.fail(&ring.read(head), &refuse(MALFORMED, why));
    }
    memo::with(map, queue.device, |memo| queue.run_to_tail(ring, memo));
}

impl<'a> Queue<'a, '_> {
    #[inline(always)]
    fn run_to_tail(&mut self, ring: Ring<'_>, memo: &mut Memo<'a, '_>) {
        while self.head != self.tail {
            let slot = ring.read(self.head);
            let step = match memo.recall(&slot) {
                Some(action) => self.act(action),
                None => self.step(&ring.read(self.head), memo),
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
        self.engine.head.store(self.head, Release);
    }

    /// Decodes an entry and runs it.
    #[inline(never)]
    fn step(&mut self, slot: &Slot, memo: &mut Memo<'a, '_>) -> Verdict<Step> {
        let sqe = Sqe::decode(self.map.chip, slot).map_err(|why| refuse(MALFORMED, why))?;
        if sqe.wr_cqe && !self.has_completion_room() {
            return Ok(Step::Blocked);
        }
        let mut common = |queue: &mut Self, action| {
            if !sqe.wr_cqe {
                memo.remember(slot, action);
            }
            queue.act(&action)
        };
        let step = match sqe.op {
            Op::Sdma {
                src,
                dst,
                len,
                reduce,
            } => match sdma::prepare(self.map, self.device, [src, dst], len.into(), reduce)? {
                (Effect::Transfer(transfer), route) => common(self, Action::Move(transfer, route))?,
                (Effect::Record(from, register), route) => {
                    self.catch_up();
                    effect::record(self.map, from, register);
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
                common(
                    self,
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
                    Some(store) => common(self, store)?,
                    None => Step::Done,
                }
            }
            Op::UbDoorbell { first, second } => match (self.ring(&sqe, first, None)?, second) {
                (Step::Done, Some(second)) => self.ring(&sqe, second, None)?,
                (step, _) => step,
            },
            Op::UbDirect { jetty, wqe_slots } => self.ring_direct(&sqe, jetty, wqe_slots)?,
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

    /// Writes the completion of the entry at the head, before software can see the head move.
    #[cold]
    fn report(&mut self, slot: &Slot, op: Op) {
        self.turn.finish();
        let outcome = match op {
            Op::Placeholder => Outcome::Timestamp(monotonic_ns()),
            _ => Outcome::Done {
                sqe_type: op.sqe_type(),
            },
        };
        self.complete(slot, self.map.ring(self.engine).next(self.head), outcome);
    }

    /// Runs a jetty up to the index rung, and passes with the completion that ends there.
    #[inline]
    fn ring(&mut self, sqe: &Sqe, bell: JettyBell, direct: Option<&[Slot; 2]>) -> Verdict<Step> {
        let JettyName { die, function, id } = bell.jetty;
        let jetty = self
            .map
            .device(self.device)
            .engine(EngineKind::Jetty, id.into());
        let Some(jetty) = jetty.filter(|_| (die, function) == (0, 0)) else {
            return Err(refuse(
                MALFORMED,
                format_args!("there is no jetty {id} on die {die}, function {function}"),
            ));
        };
        match self.turn.ring(jetty, bell.pi, direct) {
            Ok(Reached::Completion) => Ok(Step::Done),
            Ok(Reached::Pause) => Ok(Step::Later),
            Ok(Reached::Silence) => self.block(
                self.limit_s(sqe, 0),
                &format_args!("a completion of jetty {id}"),
            ),
            Err(refusal) => Err(refuse(
                Code(error_type::EXCEPTION, refusal.code.pair().0.into()),
                refusal.reason,
            )),
        }
    }

    /// Takes the request from the slots behind the entry, and leaves the head on the last of them.
    #[cold]
    fn ring_direct(&mut self, sqe: &Sqe, jetty: JettyName, wqe_slots: u8) -> Verdict<Step> {
        let ring = self.map.ring(self.engine);
        let (mut last, mut blocks) = (self.head, [Slot::default(); 2]);
        for block in blocks.iter_mut().take(wqe_slots.into()) {
            last = ring.next(last);
            if last == self.tail {
                return Err(refuse(MALFORMED, "the tail cuts off a direct request"));
            }
            *block = ring.read(last);
        }
        let pi = Wqe::decode(&blocks)
            .map_err(|why| refuse(MALFORMED, why))?
            .direct_pi;
        let step = self.ring(sqe, JettyBell { jetty, pi }, Some(&blocks))?;
        if let Step::Done = step {
            self.head = last;
        }
        Ok(step)
    }

    /// Runs an entry that moves no data.
    #[inline]
    fn control(&mut self, sqe: &Sqe) -> Verdict<Step> {
        let (map, device) = (self.map, self.device);
        match sqe.op {
            Op::Placeholder => {}
            Op::NotifyRecord { id } => map.change_notify(device, self.notify(false, id)?, |_| 1),
            Op::NotifyReset { id } => map.change_notify(device, self.notify(false, id)?, |_| 0),
            Op::CountRecord { id, mode, value } => {
                map.change_notify(device, self.notify(true, id)?, |count| match mode {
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

    #[inline]
    fn notify(&self, counting: bool, id: u32) -> Verdict<&'a NotifyCell> {
        let notify = NotifyRef {
            device: self.device,
            counting,
            id,
        };
        let beyond = || refuse(MALFORMED, format_args!("notify {id} lies beyond the table"));
        self.map.notify(notify).ok_or_else(beyond)
    }

    #[inline]
    fn wait(
        &self,
        sqe: &Sqe,
        counting: bool,
        id: u32,
        timeout_s: u32,
        pass: impl Fn(u32) -> Option<u32>,
    ) -> Verdict<Step> {
        match self.passes(self.notify(counting, id)?, pass) {
            true => Ok(Step::Done),
            false => self.block(self.limit_s(sqe, timeout_s), &NotifyName(counting, id)),
        }
    }

    #[inline(always)]
    fn passes(&self, notify: &NotifyCell, pass: impl Fn(u32) -> Option<u32>) -> bool {
        let passed = self.map.try_notify(self.device, notify, self.id, pass);
        if passed {
            self.engine.blocked.store(0, Relaxed);
        }
        passed
    }

    fn limit_s(&self, sqe: &Sqe, timeout_s: u32) -> u32 {
        wait_limit_s(self.map.chip, sqe.kernel_credit, timeout_s)
    }

    /// Holds the entry, or fails it once it has waited for `what` too long.
    #[inline(always)]
    fn block(&self, limit_s: u32, what: &dyn fmt::Display) -> Verdict<Step> {
        let engine = self.engine;
        // No clock is read here. The scheduler's watchdog sees how long a wait stays the same.
        let blocked = engine.blocked.load(Relaxed);
        if blocked == 0 {
            let serial = engine.waits.load(Relaxed).wrapping_add(1).max(1);
            engine.waits.store(serial, Relaxed);
            engine
                .blocked
                .store(u64::from(serial) << 32 | u64::from(limit_s), Relaxed);
        } else if engine.expired.load(Acquire) == blocked {
            let why = format_args!("the wait for {what} timed out after {} s", blocked as u32);
            return Err(refuse(Code(error_type::TIMEOUT, 0), why));
        }
        Ok(Step::Blocked)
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
            let rung = roce::ring(self.map, self.device, value[0]);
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
        match target {
            Ok(Target::Register(Register::Notify(notify))) => {
                let (device, value) = (notify.device, value[0] as u32 & 1);
                return Ok(self.map.notify(notify).map(|notify| Action::Store {
                    device,
                    notify,
                    value,
                }));
            }
            Ok(target) => effect::store(self.map, target, &value),
            Err(why) => {
                // On the 910 family that bit of the report means a trap.
                let is_950 = self.map.chip == Chip::Ascend950;
                let bit = if is_950 {
                    error_type::BUS
                } else {
                    error_type::EXCEPTION
                };
                let why = format_args!("write-value cannot store {len} bytes at {addr:#x}: {why}");
                return Err(refuse(Code(bit, 0), why));
            }
        }
        Ok(None)
    }

    /// A full completion queue holds its submission queue until software writes the CQ head.
    fn has_completion_room(&self) -> bool {
        let completions = self
            .map
            .completions(self.engine, self.map.chip.limits().cqe_bytes);
        let next = completions.slot(self.engine.completed.load(Relaxed) + 1);
        next != self.engine.completion_head.load(Acquire)
    }

    /// Reports the entry at the head as failed, and parks the queue on it.
    #[cold]
    fn fail(&mut self, slot: &Slot, refusal: &Refusal<Code>) {
        self.catch_up();
        if !self.has_completion_room() {
            return;
        }
        let Code(error_type, error_code) = refusal.code;
        self.engine.refusal.set(&refusal.reason);
        self.map.note_fault(self.device, &refusal.reason);
        self.engine.blocked.store(0, Relaxed);
        let outcome = Outcome::Failed {
            sqe_type: Header::peek(self.map.chip, slot).sqe_type,
            error_type,
            error_code,
        };
        self.complete(slot, self.head, outcome);
        self.engine.parked.store(1, Release);
    }

    #[cold]
    fn complete(&self, slot: &Slot, head: u32, outcome: Outcome) {
        let (chip, engine) = (self.map.chip, self.engine);
        let completions = self.map.completions(engine, chip.limits().cqe_bytes);
        let nth = engine.completed.load(Relaxed);
        let header = Header::peek(chip, slot);
        let cqe = Cqe {
            phase: completions.phase(nth),
            sq_id: engine.id.load(Relaxed) as u16,
            sq_head: head as u16,
            task_id: header.task_id,
            stream_id: header.stream_id,
            placeholder: header.sqe_type == stars::sqe_type::PLACEHOLDER,
            outcome,
        };
        // Every value came from a field of the same width.
        completions.write(nth, &cqe.encode(chip).unwrap_or_default());
        engine.completed.store(nth + 1, Relaxed);
        engine
            .completion_tail
            .store(completions.slot(nth + 1), Release);
        fence(SeqCst);
        self.map.device(self.device).completion.raise(u32::MAX);
    }
}

/// The count that a wait leaves behind, if it passes.
#[inline]
fn after_count_wait(count: u32, until: CountCondition, value: u32, clear: bool) -> Option<u32> {
    let (passes, cleared) = match until {
        CountCondition::Less => (count < value, 0),
        CountCondition::Equal => (count == value, 0),
        CountCondition::Greater => (count > value, 0),
        CountCondition::AtLeast => (count >= value, 0),
        CountCondition::AllBits => (count & value == value, count & !value),
    };
    passes.then_some(if clear { cleared } else { count })
}

/// The shorter of a wait's timeout and its watchdog credit, in seconds. 0 is for ever.
#[inline]
fn wait_limit_s(chip: Chip, kernel_credit: u8, timeout_s: u32) -> u32 {
    let credit_s =
        stars::credit_ns(chip, kernel_credit).map(|ns| ns.div_ceil(1_000_000_000).max(1));
    match (credit_s, timeout_s) {
        (None, _) => timeout_s,
        (Some(credit_s), 0) => credit_s as u32,
        (Some(credit_s), _) => timeout_s.min(credit_s as u32),
    }
}
