//! The chip. Its engines act on ring bytes and registers alone, and trust none of them.
//!
//! An engine is a resumable state machine whose state lies in the machine's memory. Whoever has
//! claimed it calls [`run`], which returns when the engine must wait or has done long work.

mod burst;
mod kernels;
mod sdma;
mod stars;

use std::fmt::Display;

use self::burst::Mover;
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

/// Runs a claimed engine, and returns whether it did long work. `before_long_work` is called when
/// that is about to start, so that other engines need not wait for this thread.
#[inline]
pub(crate) fn run(map: &Map, id: EngineId, before_long_work: &dyn Fn()) -> bool {
    let mut mover = Mover::new(map.seats.len(), before_long_work);
    match map.engine(id).kind() {
        Some(EngineKind::Queue) => stars::run(map, id, &mut mover),
        Some(EngineKind::Jetty | EngineKind::QueuePair) | None => {}
    }
    mover.did_long_work()
}
