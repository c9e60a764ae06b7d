//! Ranks that disagree, stay away, leave or give up fail all ranks, and are named.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use jumar::ErrorKind::{Aborted, Mismatch, NotFound, Timeout};
use jumar::mock::Usage;
use jumar::testing::{Cluster, Rank};
use jumar::{Chip, Collective, DataType, ErrorKind, ReduceOp};

use crate::case::{Case, Memory, Placing, Trial};
use crate::sequences::{interleave, random_trials};
use crate::support::{CHIPS, Dice, assert_error, assert_no_leak, cluster, config, topology};

/// Has each of `ranks` call. An error may come from the call, or from the wait that follows.
pub fn assert_all_fail(ranks: &[Rank], trial: &Trial, kind: ErrorKind, words: &str, by: usize) {
    let called: Vec<_> = ranks.iter().map(|rank| trial.enqueue(rank)).collect();
    for (rank, called) in ranks.iter().zip(called) {
        let outcome = called.and_then(|()| rank.stream.synchronize());
        assert_eq!(assert_error(outcome, kind, words).rank(), Some(by));
    }
}

#[test]
fn a_call_that_differs_in_any_field_names_the_field_and_the_rank() {
    type Change = fn(&mut Case);
    let (reduce, broadcast) = (Collective::AllReduce, Collective::Broadcast);
    #[rustfmt::skip]
    let changes: [(Collective, Change, &str); 8] = [
        (reduce, |c| c.collective = Collective::AllGather, "the call differs: rank 3 has all-gather; ranks 0-2 have all-reduce"),
        (reduce, |c| c.dtype = DataType::I32, "the type differs: rank 3 has int32; ranks 0-2 have fp32"),
        (reduce, |c| c.count = 7, "all-reduce #2: the count differs: rank 3 has 7; ranks 0-2 have 8"),
        (reduce, |c| c.count = 0, "the count differs: rank 3 has 0"),
        (reduce, |c| c.op = ReduceOp::Max, "the operator differs: rank 3 has max; ranks 0-2 have sum"),
        (broadcast, |c| c.root = 3, "broadcast #2: the root differs: rank 3 has 3; ranks 0-2 have 0"),
        (reduce, |c| c.memory = Memory::Plain, "the kind of buffers differs: rank 3 has plain"),
        (reduce, |c| c.placing = Placing::InPlace, "rank 3 has registered, in place"),
    ];
    let other_window: (_, Change, _) = (reduce, |_| (), "the send buffer differs: rank 3 has ");
    for (collective, change, words) in changes.into_iter().chain([other_window]) {
        let cluster = Cluster::new(4).unwrap();
        let mut case = Case::new(collective, 8);
        case.memory = Memory::Registered;
        case.check(&cluster);
        {
            let (ranks, usual) = (cluster.ranks(), Trial::new(&case, cluster.ranks()));
            change(&mut case);
            let odd = Trial::new(&case, ranks);
            for rank in &ranks[..3] {
                usual.enqueue(rank).unwrap();
            }
            assert_all_fail(&ranks[3..], &odd, Mismatch, words, 3);
            assert_error(cluster.synchronize(), Mismatch, words);
            assert_all_fail(ranks, &usual, Mismatch, words, 3);
        }
        assert_no_leak(cluster);
    }
}

#[test]
fn the_first_two_ranks_to_disagree_are_both_named() {
    let cluster = Cluster::new(4).unwrap();
    let outcome = cluster.run(|rank| {
        let data = rank.npu.upload(&[0])?;
        rank.comm.broadcast(&data, &data, rank.id, &rank.stream)
    });
    let error = assert_error(outcome, Mismatch, "rank 1 has 1; rank 0 has 0");
    assert_eq!((error.rank(), error.peer()), (Some(1), Some(0)));
}

#[test]
fn registered_buffers_at_different_offsets_are_a_mismatch() {
    let cluster = Cluster::new(3).unwrap();
    let outcome = cluster.run(|rank| {
        let window = rank.comm.register(rank.npu.upload(&[0; 8])?)?;
        let at = 4 + rank.id / 2;
        let (send, recv) = (window.slice(..2)?, window.slice(at..at + 2)?);
        rank.comm.broadcast(send, recv, 0, &rank.stream)
    });
    let words = "the receive buffer differs: rank 2 has window 1 at byte 20; ranks 0-1 have";
    assert_error(outcome, Mismatch, words);
}

#[test]
fn a_rank_that_never_calls_is_named_after_the_timeout() {
    let config = config(|config| config.timeout = Duration::from_secs(1));
    let cluster = Cluster::with_config(&topology(Chip::Ascend950, 3), &config).unwrap();
    let trial = Trial::new(&Case::new(Collective::AllReduce, 8), cluster.ranks());
    let words = "all-reduce #1: rank 2 has not reached call #1";
    assert_all_fail(&cluster.ranks()[..2], &trial, Timeout, words, 2);
    drop(trial);
    assert_no_leak(cluster);
}

#[test]
fn a_wait_that_ends_early_names_the_late_rank_and_can_be_taken_up_again() {
    let cluster = Cluster::new(3).unwrap();
    let (ranks, case) = (cluster.ranks(), Case::new(Collective::AllReduce, 8));
    case.check(&cluster);
    let trial = Trial::new(&case, ranks);
    trial.enqueue(&ranks[0]).unwrap();
    trial.enqueue(&ranks[2]).unwrap();
    let waited = ranks[0].stream.synchronize_timeout(Duration::ZERO);
    assert_error(waited, Timeout, "rank 1 has not reached call #2");
    trial.enqueue(&ranks[1]).unwrap();
    cluster.synchronize().unwrap();
    trial.check();
}

/// Does `harm` to the last of three ranks, both before and after their links are made.
fn fail_last_rank(harm: impl Fn(Rank, &Trial) -> Option<Rank>, words: &str) {
    for (chip, has_links) in [(Chip::Ascend950, false), (Chip::Ascend910B, true)] {
        let cluster = Cluster::of(chip, 3).unwrap();
        let (machine, case) = (
            cluster.machine().clone(),
            Case::new(Collective::AllReduce, 8),
        );
        if has_links {
            case.check(&cluster);
        }
        let trial = Trial::new(&case, cluster.ranks());
        let mut ranks: Vec<_> = cluster.into_iter().collect();
        trial.enqueue(&ranks[0]).unwrap();
        let last = harm(ranks.pop().unwrap(), &trial);
        assert_error(ranks[0].stream.synchronize(), Aborted, words);
        assert_all_fail(&ranks, &trial, Aborted, words, 2);
        drop((ranks, last, trial));
        assert_eq!(machine.usage(), Usage::default());
    }
}

#[test]
fn a_rank_that_leaves_is_named() {
    fail_last_rank(|_, _| None, "rank 2 left the communicator without calling");
}

#[test]
fn a_rank_that_aborts_is_named_with_its_reason() {
    let abort = |rank: Rank, _: &Trial| {
        rank.comm.abort("no more data");
        Some(rank)
    };
    fail_last_rank(abort, "rank 2 gave up: no more data");
}

#[test]
fn a_rank_that_drops_its_stream_with_work_in_flight_is_named() {
    let call_and_go = |rank: Rank, trial: &Trial| trial.enqueue(&rank).map(|()| None).unwrap();
    fail_last_rank(call_and_go, "the stream was dropped");
}

#[test]
fn dropping_everything_with_work_in_flight_leaks_nothing() {
    let mut dice = Dice(1);
    for _ in 0..12 {
        let cluster = cluster(dice.pick(&CHIPS), 4, "auto");
        let trials = random_trials(&cluster, 8, &mut dice);
        let made = [(); 4].map(|()| 4 + dice.below(5));
        interleave(4, 8, &mut dice, |rank, index| {
            if index < made[rank] {
                trials[index].enqueue(&cluster.ranks()[rank]).unwrap();
            }
        });
        drop(trials);
        assert_no_leak(cluster);
    }
}

#[test]
fn a_thread_that_fails_or_panics_ends_the_others() {
    let run = |fail: fn() -> jumar::Result<()>| {
        let cluster = Cluster::new(4).unwrap();
        let trial = Trial::new(&Case::new(Collective::AllToAll, 8), cluster.ranks());
        cluster.run_threads(|rank| match rank.id {
            2 => fail(),
            _ => trial.enqueue(rank),
        })
    };
    let failed = run(|| Err(NotFound.because("no such file")));
    assert_error(failed, NotFound, "no such file");
    let panic = catch_unwind(AssertUnwindSafe(|| run(|| panic!("planted")))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"planted"));
}
