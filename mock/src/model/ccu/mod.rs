//! The CCU: runs a mission's instructions, for the queue whose entry launched it.
//!
//! A mission's place lies in the machine's memory, so any thread can resume it. An asynchronous
//! instruction is *issued*, which reads its registers, and later *completed*, which checks its
//! addresses, moves its data and sets its flags. Only in modelled time does anything lie between.

mod code;
mod complete;
mod issue;
mod loops;
mod shortcut;
mod sums;
mod timed;

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use jumar_tables::ccu::{self, Instruction, Launch, Resource, Xn, status};

use self::code::Decoder;
use self::issue::Shift;
use self::shortcut::Shortcut;
pub(super) use self::timed::{Operations, Timed};
use super::burst::Mover;
use super::{Refusal, refuse};
use crate::map::{Die, EngineId, Map, Mission};
use crate::watch::Deed;

/// A mission gives up its thread after this many instructions. Moving data counts too.
const FUEL: i64 = 1 << 16;
const BYTES_PER_FUEL: u64 = 1 << 10;
/// A mission that runs this many instructions, and neither waits nor moves data, never ends.
const MAX_SPINS: u32 = 1 << 26;

/// The code is a mission's status.
type Verdict<T> = Result<T, Box<Refusal<u16>>>;

/// How far a mission, or a part of one, came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reached {
    End,
    /// Flags that are not set, or operations under way. Whatever ends that marks the queue as ready.
    Wait,
    /// The end of its turn on this thread.
    Pause,
}

/// One turn of a mission.
pub(super) struct Run<'a, 'r> {
    map: &'a Map,
    queue: EngineId,
    device: u32,
    die: &'a Die,
    mission: &'a Mission,
    launch: &'r Launch,
    mover: &'r mut Mover<'a>,
    timed: Option<Timed<'r>>,
    decoder: Decoder,
    shortcut: Shortcut<'a>,
    /// The instruction that a fault would be blamed on.
    at: u32,
    fuel: i64,
    spins: u32,
    /// Bytes of this turn.
    moved: u64,
}

impl Mission {
    /// Puts a mission that a queue has just taken at the start of `launch`.
    pub(super) fn begin(&self, launch: &Launch) {
        let start = u32::from(launch.start);
        self.range[0].store(start, Relaxed);
        self.range[1].store(start + u32::from(launch.count), Relaxed);
        self.pc.store(start, Relaxed);
        self.spins.store(0, Relaxed);
        self.status.store(0, Relaxed);
        self.instances.store(0, Relaxed);
    }
}

impl<'a, 'r> Run<'a, 'r> {
    pub(super) fn new(
        map: &'a Map,
        queue: EngineId,
        launch: &'r Launch,
        mover: &'r mut Mover<'a>,
        timed: Option<Timed<'r>>,
    ) -> Self {
        let device = map.engine(queue).device.load(Relaxed);
        let die = &map.ccu(device).dies[usize::from(launch.die)];
        let mission = &die.missions[usize::from(launch.mission)];
        Self {
            map,
            queue,
            device,
            die,
            mission,
            launch,
            mover,
            timed,
            decoder: Decoder::of_thread(),
            shortcut: Shortcut::new(map, device),
            at: mission.pc.load(Relaxed),
            fuel: FUEL,
            moved: 0,
            spins: mission.spins.load(Relaxed),
        }
    }

    /// Runs the mission as far as it goes. `key` is the launch's.
    pub(super) fn advance(&mut self, key: u32) -> Verdict<Reached> {
        match self.die.key.load(Acquire) {
            0 => return Err(refuse(status::WRONG_KEY, "the CCU is not open")),
            own if own != key => {
                return Err(refuse(status::WRONG_KEY, "the launch has the wrong key"));
            }
            _ => {}
        }
        self.land()?;
        self.fuel = FUEL;
        let reached = self.follow_flow()?;
        let spins = if reached == Reached::Wait {
            0
        } else {
            self.spins
        };
        self.mission.spins.store(spins, Relaxed);
        Ok(match reached {
            Reached::End if self.has_operations() => Reached::Wait,
            Reached::Pause if self.timed.is_some() => {
                self.pause();
                Reached::Wait
            }
            other => other,
        })
    }

    fn follow_flow(&mut self) -> Verdict<Reached> {
        let end = self.mission.range[1].load(Relaxed);
        loop {
            let pc = self.mission.pc.load(Relaxed);
            if pc == end {
                return Ok(Reached::End);
            }
            if self.fuel <= 0 {
                self.mover.expect_work(usize::MAX);
                return Ok(Reached::Pause);
            }
            let next = match self.fetch(pc)? {
                Instruction::Jump {
                    target,
                    condition,
                    unless,
                } => match (
                    self.count_jump().and(self.xn(target))?,
                    self.xn(condition)? != unless,
                ) {
                    (_, false) => pc + 1,
                    (target, _) if target < self.die.code.len() as u64 || target == end.into() => {
                        target as u32
                    }
                    (target, _) => return Err(beyond(Resource::Instruction, target)),
                },
                Instruction::LoopGroup {
                    loops,
                    parallel,
                    offsets,
                    ..
                } => match self.run_group(loops, parallel, offsets)? {
                    Reached::End => pc + 1,
                    other => return Ok(other),
                },
                other if self.issue(&other, &Shift::default())? => pc + 1,
                _ => return Ok(Reached::Wait),
            };
            self.mission.pc.store(next, Relaxed);
        }
    }

    #[inline(always)]
    fn fetch(&mut self, pc: u32) -> Verdict<Instruction> {
        let words = entry(&self.die.code, Resource::Instruction, pc)?;
        (self.at, self.fuel, self.spins) = (pc, self.fuel - 1, self.spins + 1);
        if self.spins > MAX_SPINS {
            let why = format_args!(
                "it never ends: {MAX_SPINS} instructions have neither waited nor moved data"
            );
            return Err(refuse(status::KILLED, why));
        }
        (self.decoder.decode(words)).map_err(|why| refuse(status::UNSUPPORTED, why))
    }

    #[inline(always)]
    fn register(&self, file: Resource, id: u16) -> Verdict<&'a AtomicU64> {
        entry(self.die.registers(file), file, id.into())
    }

    #[inline(always)]
    fn xn(&self, Xn(id): Xn) -> Verdict<u64> {
        Ok(self.register(Resource::Xn, id)?.load(Relaxed))
    }

    #[inline(always)]
    fn note<D: Into<Option<Deed<'a>>>>(&self, deed: impl FnOnce() -> D) {
        if self.map.is_watched() {
            self.map.note(self.map.engine(self.queue), deed);
        }
    }

    /// Sets flags of the mission's own die.
    #[inline(always)]
    fn set_flags(&mut self, flags @ ccu::Flags { cke, mask }: ccu::Flags) {
        let flag = || self.map.flag(&self.die.cke[usize::from(cke)], mask.into());
        self.note(|| (mask != 0).then(|| Deed::Set(flag().inner(true))));
        self.shortcut.set_flags(self.die, flags);
    }

    /// Notes in the mission's context that it has failed, and says where and why.
    #[cold]
    pub(super) fn stop(&self, status: u16, why: &dyn Display) -> String {
        let Launch { die, mission, .. } = self.launch;
        self.mission.stopped_at.store(self.at, Relaxed);
        self.mission.status.store(status.into(), Release);
        let words = self.die.code.get(self.at as usize).map(code::read);
        let text = ccu::disassemble(&code::bytes(words.unwrap_or_default()));
        format!(
            "CCU die {die}, mission {mission}, pc {} `{text}`: {why}",
            self.at
        )
    }
}

/// One of a die's `resource`.
#[inline(always)]
fn entry<T>(table: &[T], resource: Resource, id: u32) -> Verdict<&T> {
    (table.get(id as usize)).ok_or_else(|| beyond(resource, id.into()))
}

#[cold]
fn beyond(resource: Resource, id: u64) -> Box<Refusal<u16>> {
    let count = resource.count();
    refuse(
        status::LOCAL_ACCESS,
        format_args!("id {id} lies beyond the {count} {resource}"),
    )
}

#[cold]
fn unsupported(why: impl Display) -> Box<Refusal<u16>> {
    refuse(status::UNSUPPORTED, why)
}
