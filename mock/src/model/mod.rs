//! The chip. Its engines act on ring bytes and registers alone, and trust none of them.
//!
//! An engine is a resumable state machine whose state lies in the machine's memory. Whoever has
//! claimed it calls [`run`], which returns when the engine must wait or has done long work.
//! A [`Simulation`] runs the same engines in modelled time.

pub(crate) mod blockage;
mod burst;
mod ccu;
mod effect;
mod kernels;
mod memo;
mod rigged;
mod roce;
mod sdma;
mod stars;
mod time;
mod ub;

use std::fmt::Display;

use self::burst::Mover;
pub(crate) use self::time::Simulation;
use self::ub::Turn;
use crate::map::{EngineId, EngineKind, Map};

/// Why an engine refuses a descriptor: the chip's report, and the reason in words.
struct Refusal<Code> {
    code: Code,
    reason: String,
}

#[cold]
fn refuse<Code>(code: Code, reason: impl Display) -> Box<Refusal<Code>> {
    let reason = reason.to_string();
    Box::new(Refusal { code, reason })
}

/// A network engine's refusal of a range of `device`.
#[cold]
fn out_of_reach<Code>(
    engine: &str,
    code: Code,
    device: u32,
    addr: u64,
    len: u64,
    why: &dyn Display,
) -> Box<Refusal<Code>> {
    refuse(
        code,
        format_args!("{engine} cannot reach {len} bytes at {addr:#x} of device {device}: {why}"),
    )
}

/// Runs a claimed engine, and returns whether it did long work. `before_long_work` is called when
/// that is about to start, so that other engines need not wait for this thread.
#[inline]
pub(crate) fn run(map: &Map, id: EngineId, before_long_work: &dyn Fn()) -> bool {
    let mut turn = Turn::new(map, Mover::new(map, before_long_work));
    match map.engine(id).kind() {
        Some(EngineKind::Queue) => stars::run(map, id, &mut turn),
        Some(EngineKind::Jetty) => ub::run(id, &mut turn),
        Some(EngineKind::QueuePair) => roce::run(map, id, &mut turn.mover),
        None => {}
    }
    turn.mover.did_long_work()
}
