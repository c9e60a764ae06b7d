//! Among 64 ranks, all survivors get a short report. `--nocapture` shows it, and how soon it came.

use std::time::SystemTime;

use jumar::ErrorKind::{Aborted, Mismatch, Network};
use jumar::{ErrorKind, Result};

use crate::actor::{Actor, Job, assert_error};

const CULPRIT: usize = 37;

fn stamp(actor: &Actor, event: &str) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    eprintln!("{now} ms: rank {} {event}", actor.rank);
}

/// All but the culprit are in call 2 when it does `harm`.
fn suffer(
    actor: &Actor,
    (kind, words): (ErrorKind, &[&str]),
    harm: impl FnOnce(&Job) -> Result<()>,
) -> Result<()> {
    let job = actor.join()?;
    // Each process proves its plans afresh, and a barrier's is the cheapest.
    let barrier = || job.comm.barrier(&job.stream);
    job.finish(barrier())?;
    let called = (actor.rank != CULPRIT).then(barrier);
    actor.meet();
    let Some(called) = called else {
        stamp(actor, "strikes");
        return harm(&job);
    };
    let outcome = job.finish(called);
    stamp(actor, "is told");
    let error = assert_error(outcome, kind, words);
    let text = format!("{error:#}");
    let rows: usize = text.lines().map(|line| line.len().div_ceil(80)).sum();
    assert!(rows <= 24 && error.rank() == Some(CULPRIT), "{text}");
    if actor.rank == 0 {
        eprintln!("{text}");
    }
    Ok(())
}

pub fn mismatch(actor: &Actor) -> Result<()> {
    let words =
        ["barrier #2: the call differs: rank 37 has all-reduce; ranks 0-36, 38-63 have barrier"];
    suffer(actor, (Mismatch, &words), |job| {
        assert_error(job.sum(0), Mismatch, &words);
        Ok(())
    })
}

pub fn death(actor: &Actor) -> Result<()> {
    let kind = if actor.is_thread() { Aborted } else { Network };
    let words = ["rank 37 ", "last call: barrier #1"];
    suffer(actor, (kind, &words), |job| actor.die(job))
}
