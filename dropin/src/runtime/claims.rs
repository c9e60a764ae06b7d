//! The buffers of operators that may not have finished.
//!
//! The race detector sees only what the engines do. An operator that still waits for its peers has
//! done nothing yet, so a simulation also holds the host's accesses against these.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use super::backlog::Backlog;
use crate::abi::Addr;
use crate::lock;
use crate::process::Process;
use crate::refusal::Result;

/// Of a stream that is never synchronised, only so many of the latest are kept.
const MAX_CLAIMS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reads,
    Writes,
    Frees,
}

#[derive(Default)]
pub struct Claims(Mutex<VecDeque<Claim>>);

struct Claim {
    bytes: Range<u64>,
    writes: bool,
    /// The place in the stream at which it ends, once its operator is queued.
    mark: Option<u64>,
}

impl Claims {
    /// Notes a buffer of the operator that is about to be queued.
    pub fn add(&self, bytes: Range<u64>, writes: bool) {
        let (mut claims, mark) = (lock(&self.0), None);
        if claims.len() == MAX_CLAIMS {
            claims.pop_front();
        }
        claims.push_back(Claim {
            bytes,
            writes,
            mark,
        });
    }

    /// That operator ends at `mark`, or was refused.
    pub fn settle(&self, mark: Option<u64>) {
        let mut claims = lock(&self.0);
        let first = claims.partition_point(|claim| claim.mark.is_some());
        match mark {
            Some(_) => claims.range_mut(first..).for_each(|it| it.mark = mark),
            None => claims.truncate(first),
        }
    }

    pub(super) fn release(&self, reached: u64) {
        lock(&self.0).retain(|claim| claim.mark.is_none_or(|mark| mark > reached));
    }

    /// The mark of the latest operator that `how` must come after, and whether that writes.
    fn conflict(&self, bytes: &Range<u64>, how: Use) -> Option<(u64, bool)> {
        let claims = lock(&self.0);
        let claim = claims.iter().rfind(|claim| {
            let overlaps = claim.bytes.start.max(bytes.start) < claim.bytes.end.min(bytes.end);
            overlaps && claim.mark.is_some() && (claim.writes || how != Use::Reads)
        })?;
        Some((claim.mark?, claim.writes))
    }
}

/// Fails if the host has just used bytes that an unfinished operator needs.
///
/// Asking a stream counts as waiting for it, so this comes after the detector has seen the access.
pub(super) fn check(process: &Process, Addr(addr): Addr, len: u64, how: Use) -> Result<()> {
    if !process.machine.finds_races() {
        return Ok(());
    }
    let streams: Vec<_> = process.runtime().streams.values().cloned().collect();
    for stream in streams {
        let unfinished = |backlog: &Backlog| {
            let (mark, writes) = backlog
                .claims
                .as_ref()?
                .conflict(&(addr..addr + len), how)?;
            (backlog.stream.has_reached(mark) == Ok(false)).then_some(writes)
        };
        if let Some(writes) = stream.backlog.get().and_then(unfinished) {
            let host = ["reads", "writes", "frees"][how as usize];
            let operator = if writes { "writes" } else { "reads" };
            let (device, id) = (stream.context.device.index, stream.id);
            let race = format!(
                "race on {len} bytes at {addr:#x}: the host {host} them, and an unfinished \
                 operator of stream {id} {operator} them; synchronise that stream first"
            );
            process.machine.note_fault(device, &race);
            return Err(jumar::ErrorKind::Race.because(race).into());
        }
    }
    Ok(())
}
