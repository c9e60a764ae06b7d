//! Collectives and their failures, with the board behind a socket.

use std::time::Duration;

use jumar::ErrorKind::{Aborted, InUse, InvalidArgument, Mismatch, Network, Timeout};
use jumar::mock::Usage;
use jumar::{Collective, ReduceOp, Rendezvous, RootInfo};

use super::{Job, QuietPort, call, listener, rendezvous_at, table};
use crate::case::{Case, Trial};
use crate::failures::assert_all_fail;
use crate::sequences::{check_from_one_thread, check_from_threads};
use crate::support::{CHIPS, Dice, assert_error, topology};

#[test]
fn random_calls_from_one_thread_and_from_threads() {
    let mut dice = Dice(1);
    for chip in CHIPS {
        let (_host, info) = Rendezvous::host().unwrap();
        let info = RootInfo::from_bytes(&info.to_bytes()).unwrap();
        let job = Job::of(topology(chip, 3 + dice.below(6)));
        let cluster = job.cluster(&Rendezvous::from_root_info(&info));
        check_from_one_thread(&cluster, 15, &mut dice);
        check_from_threads(&cluster, 15, &mut dice);
        drop(cluster);
        assert_eq!(job.machine.usage(), Usage::default());
    }
}

#[test]
fn a_rank_can_call_far_ahead_of_the_board_and_leave_before_others_join() -> jumar::Result<()> {
    let (job, (host, _)) = (Job::new(2).with_timeout(Duration::MAX), Rendezvous::host()?);
    let mut results = Vec::new();
    for rank in 0..2 {
        let comm = job.join(&host, rank)?;
        let (data, stream) = (comm.npu().upload(&[rank as i32])?, comm.npu().stream()?);
        for _ in 0..100 {
            comm.all_reduce(data.slice(..0)?, data.slice(..0)?, ReduceOp::Sum, &stream)?;
        }
        for _ in 0..20 {
            comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
        }
        results.push((data, stream));
    }
    drop(host);
    for (data, stream) in results {
        stream.synchronize()?;
        assert_eq!(data.to_vec::<i32>()?, [1 << 19]);
    }
    Ok(())
}

#[test]
fn a_mismatch_reaches_every_rank_and_those_that_join_later() -> jumar::Result<()> {
    let (job, (host, _)) = (Job::new(4), Rendezvous::host()?);
    let comms = [0, 1, 2].map(|rank| job.join(&host, rank).unwrap());
    call(&comms[0], 0)?;
    call(&comms[1], 0)?;
    let words = "broadcast #1: the count differs: rank 2 has 5; ranks 0-1 have 0";
    let error = assert_error(call(&comms[2], 5), Mismatch, words);
    assert_eq!((error.rank(), error.peer()), (Some(2), Some(0)));
    assert_eq!(call(&comms[0], 0), Err(error.clone()));
    assert_eq!(
        job.join(&host, 3).and_then(|late| call(&late, 0)),
        Err(error)
    );
    Ok(())
}

#[test]
fn another_number_of_ranks_fails_the_communicator() -> jumar::Result<()> {
    let (host, _) = Rendezvous::host()?;
    let first = Job::new(2).join(&host, 0)?;
    call(&first, 0)?;
    let other = Job::new(3).join(&host, 2).and_then(|comm| call(&comm, 0));
    let error = assert_error(other, Mismatch, "ranks differs: rank 2 has 3");
    assert_eq!(call(&first, 0), Err(error));
    Ok(())
}

#[test]
fn a_rank_that_aborts_or_leaves_is_named() {
    for (aborts, words) in [(true, "rank 2 gave up: tired"), (false, "rank 2 left")] {
        let cluster = Job::new(3).cluster(&Rendezvous::host().unwrap().0);
        let trial = Trial::new(&Case::new(Collective::AllReduce, 8), cluster.ranks());
        let mut ranks: Vec<_> = cluster.into_iter().collect();
        if aborts {
            ranks[2].comm.abort("tired");
        }
        ranks.pop();
        assert_all_fail(&ranks, &trial, Aborted, words, 2);
    }
}

#[test]
fn a_rank_that_never_joins_is_named_after_the_timeout() -> jumar::Result<()> {
    let job = Job::new(2).with_timeout(Duration::from_secs(3));
    let comm = job.join(&Rendezvous::host()?.0, 0)?;
    let error = assert_error(call(&comm, 8), Timeout, "rank 1 has not joined");
    assert_eq!(error.rank(), Some(1));
    Ok(())
}

#[test]
fn a_rank_table_meets_at_the_port_of_rank_0_again_and_again() -> jumar::Result<()> {
    let port = QuietPort::new();
    let (table, topology) = table(3, &format!(r#""host_port": "{}","#, port.address.port()));
    let job = Job::of(topology);
    for _ in 0..3 {
        let cluster = job.cluster(&Rendezvous::from_rank_table(&table, None)?);
        check_from_one_thread(&cluster, 5, &mut Dice(2));
    }
    Ok(())
}

#[test]
fn ranks_of_a_table_wait_for_rank_0_and_need_its_topology() -> jumar::Result<()> {
    let (port, (two, topology)) = (QuietPort::new(), table(2, ""));
    let meeting = || Rendezvous::from_rank_table(&two, Some(port.address.port())).unwrap();
    let job = Job::of(topology);
    let early = job.join(&meeting(), 1)?;
    let (data, stream) = (early.npu().upload(&[0_u8])?, early.npu().stream()?);
    early.broadcast(&data, &data, 0, &stream)?;
    let waited = stream.synchronize_timeout(Duration::from_millis(100));
    assert_error(waited, Timeout, "did not finish");
    let root = job.join(&meeting(), 0)?;
    let (seven, of_root) = (root.npu().upload(&[7_u8])?, root.npu().stream()?);
    root.broadcast(&seven, &seven, 0, &of_root)?;
    of_root.synchronize()?;
    stream.synchronize()?;
    assert_eq!(data.to_vec::<u8>()?, [7]);

    let next = job.join(&meeting(), 0)?;
    let alien = Job::of(table(3, "").1).join(&meeting(), 1);
    let alien = alien.and_then(|comm| call(&comm, 0));
    assert_error(alien, Mismatch, "rank 1 has another topology than the host");
    assert_error(job.join(&meeting(), 0), InUse, "cannot listen on 127.0.0.1");
    call(&next, 0)?;
    call(&job.join(&meeting(), 1)?, 0)
}

#[test]
fn a_rank_table_needs_a_port() {
    let meeting = |port| Rendezvous::from_rank_table(&table(2, "").0, port);
    assert_error(meeting(None), InvalidArgument, "no host_port for rank 0");
    assert_error(meeting(Some(0)), InvalidArgument, "the port is 0");
}

#[test]
fn a_host_that_does_not_listen_or_does_not_answer_is_named() {
    let (port, silent, secret) = (QuietPort::new(), listener(), "0".repeat(32));
    let (table, topology) = table(2, "");
    let mut job = Job::of(topology);
    let mut expect = |rendezvous, timeout_s, words: String| {
        job.config.timeout = Duration::from_secs(timeout_s);
        let called = job.join(&rendezvous, 1).and_then(|comm| call(&comm, 0));
        let words = format!("rank 1 cannot reach the bootstrap's host at {words}");
        assert_error(called, Network, &words);
    };
    let at = port.address;
    expect(rendezvous_at(at, &secret), 3600, format!("{at}: "));
    let of_table = Rendezvous::from_rank_table(&table, Some(at.port())).unwrap();
    expect(of_table, 1, format!("{at} within 1s: "));
    let at = silent.local_addr().unwrap();
    let words = format!("{at} within 1s: it does not answer");
    expect(rendezvous_at(at, &secret), 1, words);
}
