//! The safe layer's streams: backlogs, failures, and many threads.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::ErrorKind::{Aborted, Fault, InvalidArgument, Timeout};
use jumar_hal::ReduceOp::Sum;
use jumar_hal::{Chip, CountCondition, CountUpdate, Npu, Result, Stream, StreamRef, Task};
use jumar_mock::{Machine, Usage};
use rand::RngExt;

use crate::leases::assert_fails;
use crate::{LONG, eventually, one_npu, seeded};

/// Several rings' worth.
const MANY: i32 = 7000;

#[test]
fn one_wait_moves_the_backlogs_of_streams_that_need_each_other() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (first, second) = (npu.stream()?, npu.stream()?);
    let (ping, pong) = (npu.notify()?, npu.notify()?);
    let state = npu.upload(&[1i32, 0, 0])?;
    for _ in 0..MANY {
        first.wait(&ping, LONG)?;
        // Counts up, and sums the counts, which comes out right only in order.
        first.reduce(state.slice(0..1)?, state.slice(1..2)?, Sum)?;
        first.reduce(state.slice(1..2)?, state.slice(2..3)?, Sum)?;
        first.record(&pong)?;
    }
    for _ in 0..MANY {
        second.record(&ping)?;
        second.wait(&pong, LONG)?;
    }
    first.synchronize_timeout(LONG)?;
    assert_eq!(state.to_vec::<i32>()?, [1, MANY, MANY * (MANY + 1) / 2]);
    second.synchronize_timeout(LONG)
}

#[test]
fn a_backlog_drains_with_nobody_waiting() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (stream, opener, gate) = (npu.stream()?, npu.stream()?, npu.notify()?);
    let (one, sum) = (npu.upload(&[1i32])?, npu.upload(&[0i32])?);
    let (done, is_done) = mpsc::channel();
    stream.wait(&gate, LONG)?;
    (0..MANY).try_for_each(|_| stream.reduce(&one, &sum, Sum))?;
    stream.run_on_host(move || done.send(()).unwrap())?;
    opener.record(&gate)?;
    is_done.recv_timeout(LONG).unwrap();
    eventually(|| stream.is_idle().unwrap());
    assert_eq!(sum.to_vec::<i32>()?, [MANY]);
    Ok(())
}

#[test]
fn a_follower_waits_for_what_its_leader_has_now_and_no_more() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (leader, follower, opener) = (npu.stream()?, npu.stream()?, npu.stream()?);
    let (gate, never, spare) = (npu.notify()?, npu.notify()?, npu.notify()?);
    let (log, entries) = mpsc::channel();
    let note = |stream: &Stream, name: &'static str| {
        let log = log.clone();
        stream.run_on_host(move || log.send(name).unwrap())
    };
    leader.wait(&gate, LONG)?;
    (0..MANY).try_for_each(|_| leader.record(&spare))?;
    note(&leader, "leader")?;
    follower.follow(&leader.downgrade(), LONG)?;
    note(&follower, "follower")?;
    leader.wait(&never, 2 * LONG)?;
    assert_fails(
        follower.synchronize_timeout(Duration::from_millis(20)),
        Timeout,
        "",
    );

    opener.record(&gate)?;
    follower.synchronize_timeout(LONG)?;
    assert_eq!(
        entries.try_iter().collect::<Vec<_>>(),
        ["leader", "follower"]
    );
    drop((leader, follower, opener, gate, never, spare));
    assert_eq!(machine.usage(), Usage::default());
    Ok(())
}

#[test]
fn a_follower_fails_if_its_leader_is_dropped_or_takes_too_long() -> Result<()> {
    let (_, npu) = one_npu()?;
    let never = npu.notify()?;
    // The hand-over lies in the leader's ring, or in its backlog.
    for queued in [0, MANY] {
        let (leader, patient, hasty) = (npu.stream()?, npu.stream()?, npu.stream()?);
        (0..=queued).try_for_each(|_| leader.wait(&never, 2 * LONG))?;
        patient.follow(&leader.downgrade(), 2 * LONG)?;
        hasty.follow(&leader.downgrade(), Duration::from_millis(1))?;
        assert_fails(hasty.synchronize_timeout(LONG), Timeout, "");
        assert!(hasty.is_idle().is_err(), "only the host's wait timed out");
        drop(leader);
        assert_fails(
            patient.synchronize_timeout(LONG),
            Aborted,
            "the stream that it follows",
        );
    }
    Ok(())
}

#[test]
fn following_nothing_enqueues_nothing() -> Result<()> {
    let machine = Machine::new(Chip::Ascend950, 2)?;
    let (npu, foreign) = (machine.npu(0)?, machine.npu(1)?.stream()?);
    let (stream, idle, dropped) = (npu.stream()?, npu.stream()?, npu.stream()?.downgrade());
    for leader in [
        stream.downgrade(),
        idle.downgrade(),
        dropped,
        StreamRef::default(),
    ] {
        stream.follow(&leader, LONG)?;
    }
    assert_fails(
        stream.follow(&foreign.downgrade(), LONG),
        InvalidArgument,
        "to device 1",
    );
    assert_eq!(machine.usage().notifies, 0);
    assert!(stream.is_idle()?);
    Ok(())
}

#[test]
fn a_count_gathers_several_streams() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (gatherer, counter) = (npu.stream()?, npu.counting_notify()?);
    for _ in 0..2 {
        gatherer.wait_count(&counter, CountCondition::AtLeast, 3, LONG)?;
        for _ in 0..3 {
            assert_fails(gatherer.synchronize_timeout(Duration::ZERO), Timeout, "");
            let sender = npu.stream()?;
            sender.record_count(&counter, CountUpdate::Add, 1)?;
            sender.synchronize_timeout(LONG)?;
        }
        gatherer.synchronize_timeout(LONG)?;
    }
    Ok(())
}

#[test]
fn a_wait_that_times_out_frees_its_streams_buffers_with_nobody_waiting() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (stream, opener, gate) = (npu.stream()?, npu.stream()?, npu.notify()?);
    let (from, to) = (npu.upload(&[1u8])?, npu.upload(&[2u8])?);
    stream.wait(&gate, LONG)?;
    stream.wait(&npu.notify()?, Duration::ZERO)?;
    stream.copy(&from, &to)?;
    opener.record(&gate)?;
    eventually(|| to.to_vec::<u8>().is_ok());
    assert_eq!(to.to_vec::<u8>()?, [2]);
    assert_fails(
        stream.synchronize_timeout(LONG),
        Timeout,
        "task 1: the wait for notify",
    );
    Ok(())
}

#[test]
fn every_call_after_a_failure_gives_the_first_cause() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (stream, opener, gate) = (npu.stream()?, npu.stream()?, npu.notify()?);
    let (from, to) = (npu.upload(&[1u8])?, npu.upload(&[2u8])?);
    stream.wait(&gate, LONG)?;
    stream.run_on_host(|| std::panic::resume_unwind(Box::new(())))?;
    (0..MANY).try_for_each(|_| stream.copy(&from, &to))?;
    opener.record(&gate)?;

    let first = stream.synchronize_timeout(LONG).unwrap_err();
    assert_eq!(
        (first.kind(), first.fault().map(|fault| fault.task)),
        (Fault, Some(1))
    );
    for later in [
        stream.copy(&from, &to),
        stream.record(&gate),
        stream.is_idle().map(drop),
        stream.synchronize(),
    ] {
        assert_eq!(later, Err(first.clone()));
    }
    assert_eq!(to.to_vec::<u8>()?, [2]);
    drop((stream, opener, gate, from, to));
    assert_eq!(machine.usage(), Usage::default());
    Ok(())
}

#[test]
fn threads_share_a_stream() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (stream, one) = (npu.stream()?, npu.upload(&[1i32])?);
    in_threads(4, |_| {
        let sum = npu.upload(&[0i32])?;
        for round in 1..=20 {
            (0..300).try_for_each(|_| stream.reduce(&one, &sum, Sum))?;
            stream.synchronize_timeout(LONG)?;
            assert_eq!(sum.to_vec::<i32>()?, [300 * round]);
        }
        Ok(())
    })
}

fn in_threads(count: usize, body: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..count).map(|i| scope.spawn(move || body(i))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

/// Threads hand a token round, each through a stream of its own. They use the raw trait, whose wait
/// sleeps until it is woken: the safe layer's looks again by itself, and would hide a lost wake-up.
fn pass_a_token(npu: &Npu, threads: usize, rounds: u64, with_host_task: bool) -> Result<()> {
    let turns = (0..threads)
        .map(|_| npu.notify())
        .collect::<Result<Vec<_>>>()?;
    let (device, function) = (npu.device(), npu.host_function(drop)?);
    in_threads(threads, |own| {
        let stream = device.create_stream()?;
        let mut tasks = vec![
            Task::Wait {
                notify: turns[own].id(),
                timeout: 2 * LONG,
            },
            Task::Record {
                notify: turns[(own + 1) % threads].id(),
            },
        ];
        if own == 0 {
            tasks.reverse();
        }
        if with_host_task {
            tasks.insert(
                1,
                Task::Host {
                    function: function.id(),
                    argument: 0,
                },
            );
        }
        let mut rng = seeded(own as u64);
        for round in 1..=rounds {
            // Pauses of about the time after which a waiter goes to sleep.
            if rng.random_ratio(1, 8) {
                thread::sleep(Duration::from_micros(rng.random_range(0..200)));
            }
            // SAFETY: the notifies and the function outlive the stream.
            assert_eq!(unsafe { device.submit(stream, &tasks) }?, tasks.len());
            let started = Instant::now();
            let reached = device.wait_any(&[(stream, round * tasks.len() as u64)], LONG)?;
            assert!(
                reached.is_some() && started.elapsed() < LONG,
                "round {round} slept through"
            );
        }
        device.destroy_stream(stream)
    })
}

#[test]
fn no_wake_up_is_lost() -> Result<()> {
    let (_, npu) = one_npu()?;
    pass_a_token(&npu, 2, 3000, false)?;
    pass_a_token(&npu, 6, 500, false)?;
    pass_a_token(&npu, 3, 500, true)
}
