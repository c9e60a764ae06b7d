//! A rank is absent, late or in another's place.

use std::time::Duration;
use std::{fs, thread};

use jumar::ErrorKind::{Aborted, Deadlock, InUse, Mismatch, Network, Timeout};
use jumar::{Communicator, DataType, Result};

use crate::actor::{Actor, Job, assert_error, config, impatient};

pub fn never_joins(actor: &Actor) -> Result<()> {
    let rendezvous = actor.meet();
    let join = || {
        Communicator::join(
            &actor.npu,
            &actor.topology,
            &rendezvous,
            actor.rank,
            &config(impatient),
        )
    };
    let job = (actor.rank != 5)
        .then(|| join().and_then(Job::of))
        .transpose()?;
    actor.meet();
    let Some(job) = job else {
        return Ok(());
    };
    let words = [
        "all-reduce #1: rank 5 has not joined",
        "within 1s",
        "\"world\"",
    ];
    assert_eq!(assert_error(job.sum(1), Timeout, &words).rank(), Some(5));
    let living = [0, 1, 2, 3, 4, 6, 7];
    Job::of(job.comm.subgroup_with(&living, &config(|_| ()))?)?.sum(1)
}

pub fn dies(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    job.sums(50)?;
    actor.meet();
    if actor.rank == 3 {
        job.sums(7)?;
        return actor.die(&job);
    }
    let told = match actor.is_thread() {
        true => (
            Aborted,
            &["rank 3 was killed", "last call: all-reduce #57"][..],
        ),
        false => (
            Network,
            &["rank 3 is gone (pid ", "last call: all-reduce #57"][..],
        ),
    };
    let error = actor.assert_failure(&job, job.sums(8), told, Some(3));
    assert_eq!(error.rank(), Some(3));
    Ok(())
}

pub fn leaves_early(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    job.sums(56)?;
    actor.meet();
    if actor.rank == 3 {
        return Ok(());
    }
    let words = ["all-reduce #57: rank 3 left the communicator without calling it"];
    let error = actor.assert_failure(&job, job.sum(4), (Aborted, &words), Some(3));
    assert_eq!(error.rank(), Some(3));
    Ok(())
}

/// The time that this thread has run for. Load can only make it less.
fn time_on_a_core() -> Duration {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    let ticks = fields.skip(11).take(2).map(|it| it.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}

pub fn is_late(actor: &Actor) -> Result<()> {
    const CHECKPOINT: Duration = Duration::from_secs(1);
    let job = actor.join()?;
    job.sums(11)?;
    let before = time_on_a_core();
    if actor.rank == 0 {
        thread::sleep(CHECKPOINT);
    }
    job.sum(4)?;
    assert!(time_on_a_core() - before < CHECKPOINT / 2, "it spins");

    // Only rank 1 runs out of patience, and the others hear why.
    let job = actor.join_with(|config| {
        if actor.rank == 1 {
            config.timeout = Duration::from_secs(3);
        }
    })?;
    job.sums(11)?;
    let others = (actor.rank > 1).then(|| job.start_sum(4));
    actor.meet();
    let outcome = match others {
        Some(called) => Some(job.finish(called)),
        None => (actor.rank == 1).then(|| job.sum(4)),
    };
    actor.meet();
    let words = ["all-reduce #12: rank 0 has not reached call #12 (last call: #11); rank 1 waited"];
    let outcome = outcome.unwrap_or_else(|| job.sum(4));
    let error = actor.assert_failure(&job, outcome, (Timeout, &words), None);
    assert_eq!(error.rank(), Some(0));
    if actor.rank == 1 {
        let report = error.report().unwrap();
        // On the vendor backend a kernel waits, and not a task of the stream.
        let code = match job.comm.last_engine() {
            jumar::Engine::Ccu => "EI0018",
            _ => "EI0002",
        };
        assert!(
            report.starts_with(code) && report.contains("opIndex[12]"),
            "{report}"
        );
    }
    Ok(())
}

pub fn both_send_first(actor: &Actor) -> Result<()> {
    for bytes in [1, 3 << 20] {
        let (job, peer) = (actor.join()?, actor.rank ^ 1);
        let data = actor.npu.allocate(DataType::U8, bytes)?;
        let sent = job.comm.send(&data, peer, &job.stream);
        let called = sent.and_then(|()| job.comm.recv(&data, peer, &job.stream));
        let words = [
            "rank 0 -> rank 1 -> rank 0",
            "rank 0 waits for rank 1 in send #1 from rank 0 to rank 1",
            "rank 1 waits for rank 0 in send #1 from rank 1 to rank 0",
        ];
        actor.assert_failure(&job, job.finish(called), (Deadlock, &words), None);
    }
    Ok(())
}

pub fn nobody_receives(actor: &Actor) -> Result<()> {
    let job = actor.join_with(|config| {
        if actor.rank == 0 {
            impatient(config);
        }
    })?;
    let data = actor.npu.allocate(DataType::U8, 8)?;
    if actor.rank == 0 {
        let words = ["send #1 from rank 0 to rank 1: rank 1 has not called it"];
        let sent = job.finish(job.comm.send(&data, 1, &job.stream));
        assert_eq!(assert_error(sent, Timeout, &words).rank(), Some(1));
    }
    actor.meet();
    assert_error(job.sum(1), Timeout, &["rank 1 has not called it"]);
    Ok(())
}

pub fn sizes_do_not_pair(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    let data = actor.npu.allocate(DataType::F32, 100 + actor.rank)?;
    let called = match actor.rank {
        0 => job.comm.send(&data, 1, &job.stream),
        1 => job.comm.recv(&data, 0, &job.stream),
        _ => job.comm.barrier(&job.stream),
    };
    let words =
        ["send #1 from rank 0 to rank 1: the count differs: rank 0 has 100; rank 1 has 101"];
    actor.assert_failure(&job, job.finish(called), (Mismatch, &words), None);
    Ok(())
}

pub fn shares_a_place(actor: &Actor) -> Result<()> {
    let join = |device, rank| {
        let (npu, rendezvous) = (actor.open(device)?, actor.meet());
        Job::of(Communicator::join(
            &npu,
            &actor.topology,
            &rendezvous,
            rank,
            &config(|_| ()),
        )?)
    };
    let outcome = actor.first_call(join(actor.rank % 3, actor.rank));
    let error = assert_error(outcome, Mismatch, &["ranks 0 and 3 both use device 0"]);
    assert_eq!((error.rank(), error.peer()), (Some(3), Some(0)));

    // The second to come as a rank is refused, and harms nobody.
    let rendezvous = actor.meet();
    let join = |rank| {
        Job::of(Communicator::join(
            &actor.npu,
            &actor.topology,
            &rendezvous,
            rank,
            &config(|_| ()),
        )?)
    };
    let job = join(actor.rank)?;
    job.sum(1)?;
    if actor.rank == 3 {
        assert_error(
            join(2).and_then(|twin| twin.sum(1)),
            InUse,
            &["rank 2 has joined already"],
        );
    }
    job.sum(1)
}
