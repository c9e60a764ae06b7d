//! Resources run out, memory is misused, links fail.

use std::iter;

use jumar::ErrorKind::{Aborted, Deadlock, Exhausted, Fault, InvalidArgument};
use jumar::{DataType, ReduceOp, Result};

use crate::actor::{Actor, Job, assert_error};

pub fn out_of_notifies(actor: &Actor) -> Result<()> {
    let first = actor.join_with(|config| config.name = Some("first".into()))?;
    first.sum(4)?;
    let hoard = || -> Vec<_> { iter::from_fn(|| actor.npu.notify().ok()).collect() };
    let mut held = (actor.rank == 0).then(hoard);
    let free_before = held.as_mut().map(|held| held.drain(..1).count());
    let job = actor.join_with(|config| config.algorithm = Some("mesh-two-shot".into()))?;
    let words = [
        "all-reduce #1: rank 0: ",
        "device 0: out of notifies: all 8192 are in use; notifies that the call still needs: ",
        "communicator \"first\" holds ",
        "\"world\"",
    ];
    let error = assert_error(job.sum(4), Exhausted, &words);
    assert_eq!(error.rank(), Some(0));
    if actor.rank == 0 {
        eprintln!("{error}");
    }
    drop(job);
    actor.meet();
    if let Some(free) = free_before {
        crate::child::until("the failed call has given back its notify", || {
            hoard().len() == free
        });
    }
    first.sum(4)?;
    drop(held);
    actor.join()?.sum(4)
}

pub fn out_of_streams_or_memory(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    if actor.rank == 1 {
        let streams: Vec<_> = iter::from_fn(|| actor.npu.stream().ok()).collect();
        let words = ["device 1: out of streams: all 1984 are in use"];
        assert_error(actor.npu.stream().map(drop), Exhausted, &words);
        drop(streams);
    }
    job.sum(4)?;

    let greedy = actor.join_with(|config| config.staging_bytes = Some(1 << 39))?;
    let words = [
        "the staging area",
        "out of memory: need 549755813888 bytes",
        "are free",
        "holds",
    ];
    assert_error(greedy.sum(4), Exhausted, &words);
    job.sum(4)
}

/// A host's pointer or a freed one cannot be spelt in safe Rust.
pub fn bad_buffers(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    if actor.rank == 0 {
        let Job { comm, stream } = &job;
        let [send, short] = [(); 2].map(|()| actor.npu.allocate(DataType::F32, 1024).unwrap());
        let words = ["the receive buffer has 1024 elements", "need 4096"];
        assert_error(
            comm.all_gather(&send, &short, stream),
            InvalidArgument,
            &words,
        );
        assert_error(
            short.slice(..4096).map(drop),
            InvalidArgument,
            &["4096", "1024"],
        );
        let foreign = actor.open(1)?.allocate(DataType::F32, 1024)?;
        let refused = comm.all_reduce(&send, &foreign, ReduceOp::Sum, stream);
        assert_error(
            refused,
            InvalidArgument,
            &["belongs to device 1, not to device 0"],
        );
    }
    job.sum(4)
}

pub fn dropped_in_flight(actor: &Actor) -> Result<()> {
    // Work keeps its buffers and its communicator. Rank 0 lets go before the others have called.
    let Job { comm, stream } = actor.join()?;
    let (send, recv) = (actor.npu.upload(&[3; 999])?, actor.npu.upload(&[0; 999])?);
    if actor.rank != 0 {
        actor.meet();
    }
    comm.all_reduce(&send, &recv, ReduceOp::Sum, &stream)?;
    drop(send);
    let _in_its_place = actor.npu.upload(&[-1; 999])?;
    if actor.rank == 0 {
        actor.meet();
    }
    drop(comm);
    stream.synchronize()?;
    assert_eq!(recv.to_vec::<i32>()?, [12; 999]);

    // A stream takes its work with it.
    let mut job = actor.join()?;
    job.sum(4)?;
    actor.meet();
    if actor.rank == 1 {
        job.start_sum(4)?;
        job.stream = actor.npu.stream()?;
    }
    actor.meet();
    let words = ["all-reduce #2: rank 1", "the stream was dropped"];
    let error = actor.assert_failure(&job, job.sum(4), (Aborted, &words), None);
    assert_eq!(error.rank(), Some(1));
    Ok(())
}

/// `fault` strikes in call 9, between ranks 1 and 2. A rank may have finished that call by then.
fn break_a_link(actor: &Actor, fault: &str, words: &[&str]) -> Result<String> {
    let job = actor.join_with(|config| config.algorithm = Some("ring".into()))?;
    (0..8).try_for_each(|_| job.sum(4096))?;
    actor.inject(&format!("{fault}:from=1,to=2,nth=1"))?;
    let outcome = job.sum(4096).and_then(|()| job.sum(4096));
    let words = [&["all-reduce #9: rank "], words].concat();
    let error = actor.assert_failure(&job, outcome, (Fault, &words), None);
    let ends = [error.rank(), error.peer()];
    assert!(
        ends.contains(&Some(1)) && ends.contains(&Some(2)),
        "{error}"
    );
    Ok(error.to_string())
}

pub fn error_cqe(actor: &Actor) -> Result<()> {
    let text = break_a_link(actor, "error-cqe", &["acknowledgement timeout"])?;
    let ways = ["rank 1 to rank 2 (port 0/2)", "rank 2 to rank 1 (port 0/1)"];
    assert!(ways.iter().any(|way| text.contains(way)), "{text}");
    Ok(())
}

pub fn link_down(actor: &Actor) -> Result<()> {
    break_a_link(actor, "link-down", &["is down"]).map(drop)
}

pub fn lost_notify(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    job.sums(2)?;
    actor.inject("drop-notify:rank=2,nth=1")?;
    let told = (Deadlock, &["a notify from rank 2 to rank "][..]);
    let error = actor.assert_failure(&job, job.sums(9), told, None);
    assert_eq!(error.rank(), Some(2));
    Ok(())
}
