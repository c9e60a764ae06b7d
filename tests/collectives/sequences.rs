//! Many calls with no wait between them, in any order of ranks, threads and streams.

use std::thread;

use jumar::mock::Usage;
use jumar::testing::{Cluster, Rank};
use jumar::{Chip, Collective, DataType, ErrorKind, ReduceOp};

use crate::case::{COLLECTIVES, Case, Memory, Trial};
use crate::support::{CHIPS, Dice, assert_error, assert_no_leak, cluster, topology};

/// Those that serve every collective.
const ALGORITHMS: [&str; 4] = ["auto", "mesh", "hub", "ring"];

pub fn random_trials(cluster: &Cluster, calls: usize, dice: &mut Dice) -> Vec<Trial> {
    let ranks = cluster.ranks();
    let trial = |_| Trial::new(&Case::random(ranks.len(), dice), ranks);
    (0..calls).map(trial).collect()
}

/// Has each rank make calls `0..calls`. Ranks take turns of random lengths, in a random order.
pub fn interleave(ranks: usize, calls: usize, dice: &mut Dice, mut call: impl FnMut(usize, usize)) {
    let mut made = vec![0; ranks];
    while made.iter().any(|&made| made < calls) {
        let rank = dice.below(ranks);
        let end = calls.min(made[rank] + dice.pick(&[1, 1, 2, 9]));
        (made[rank]..end).for_each(|index| call(rank, index));
        made[rank] = end;
    }
}

/// Makes random calls from this thread, in a random order of ranks, and compares.
pub fn check_from_one_thread(cluster: &Cluster, calls: usize, dice: &mut Dice) {
    let (ranks, trials) = (cluster.ranks(), random_trials(cluster, calls, dice));
    interleave(ranks.len(), calls, dice, |rank, index| {
        trials[index].enqueue(&ranks[rank]).unwrap();
    });
    cluster.synchronize().unwrap();
    trials.iter().for_each(Trial::check);
}

/// Makes random calls from a thread for each rank, and compares.
pub fn check_from_threads(cluster: &Cluster, calls: usize, dice: &mut Dice) {
    let trials = random_trials(cluster, calls, dice);
    let work = |rank: &Rank| trials.iter().try_for_each(|trial| trial.enqueue(rank));
    cluster.run_threads(work).unwrap();
    trials.iter().for_each(Trial::check);
}

fn on_random_clusters(seed: u64, check: impl Fn(&Cluster, &mut Dice)) {
    let mut dice = Dice(seed);
    for chip in CHIPS {
        for algorithm in ALGORITHMS {
            let cluster = cluster(chip, 2 + dice.below(7), algorithm);
            check(&cluster, &mut dice);
            assert_no_leak(cluster);
        }
    }
}

#[test]
fn random_calls_from_one_thread_in_any_order_of_ranks() {
    on_random_clusters(1, |cluster, dice| check_from_one_thread(cluster, 40, dice));
}

#[test]
fn random_calls_from_threads() {
    on_random_clusters(2, |cluster, dice| check_from_threads(cluster, 40, dice));
}

#[test]
fn random_calls_on_changing_streams() {
    on_random_clusters(3, |cluster, dice| {
        let (ranks, trials) = (cluster.ranks(), random_trials(cluster, 20, dice));
        let three = |rank: &Rank| [(); 3].map(|()| rank.npu.stream().unwrap());
        let streams: Vec<_> = ranks.iter().map(three).collect();
        let mut choice = Dice(dice.bits());
        interleave(ranks.len(), trials.len(), dice, |rank, index| {
            let stream = &streams[rank][choice.below(3)];
            trials[index].enqueue_on(&ranks[rank], stream).unwrap();
        });
        for stream in streams.iter().flatten() {
            stream.synchronize().unwrap();
        }
        trials.iter().for_each(Trial::check);
    });
}

#[test]
fn two_communicators_on_one_machine_are_independent() {
    let mut dice = Dice(4);
    for chip in CHIPS {
        let first = cluster(chip, 5, "ring");
        let second = Cluster::on(first.machine(), &topology(chip, 3), &Cluster::config()).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| check_from_threads(&first, 15, &mut Dice(5)));
            check_from_one_thread(&second, 15, &mut dice);
        });

        // They can share streams, too.
        let [ours, theirs] = [&first, &second].map(|both| random_trials(both, 5, &mut dice));
        for rank in first.ranks() {
            for (ours, theirs) in ours.iter().zip(&theirs) {
                ours.enqueue(rank).unwrap();
                if let Some(twin) = second.ranks().get(rank.id) {
                    theirs.enqueue_on(twin, &rank.stream).unwrap();
                }
            }
        }
        first.synchronize().unwrap();
        ours.iter().chain(&theirs).for_each(Trial::check);

        second.ranks()[0].comm.abort("its test is over");
        check_from_one_thread(&first, 3, &mut dice);
    }
}

#[test]
fn each_call_sees_the_result_of_the_one_before() {
    for algorithm in ALGORITHMS {
        for is_registered in [false, true] {
            let cluster = cluster(Chip::Ascend950, 3, algorithm);
            let results = cluster.run_threads(|rank| {
                let data = rank.npu.upload(&[rank.id as i32; 700])?;
                let window = is_registered.then(|| rank.comm.register(data.clone()));
                let _window = window.transpose()?;
                for _ in 0..100 {
                    rank.comm
                        .all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
                }
                Ok(data)
            });
            for result in results.unwrap() {
                let expected = [3_i32.wrapping_pow(100); 700];
                assert_eq!(result.to_vec::<i32>().unwrap(), expected, "{algorithm}");
            }
        }
    }
}

#[test]
fn rank_0_can_queue_5000_calls_before_any_other_rank_calls() {
    const CALLS: usize = 5000;
    let cluster = Cluster::new(4).unwrap();
    let sums = cluster.run(|rank| {
        let values: Vec<_> = (0..CALLS).map(|call| (call << rank.id) as i32).collect();
        let send = rank.npu.upload(&values)?;
        let recv = rank.npu.upload(&[-1; CALLS])?;
        for call in 0..CALLS {
            let (send, recv) = (send.slice(call..=call)?, recv.slice(call..=call)?);
            rank.comm
                .all_reduce(send, recv, ReduceOp::Sum, &rank.stream)?;
        }
        Ok(recv)
    });
    let expected: Vec<_> = (0..CALLS as i32).map(|call| 15 * call).collect();
    for sums in sums.unwrap() {
        assert_eq!(sums.to_vec::<i32>().unwrap(), expected);
    }
}

#[test]
fn work_goes_on_after_its_communicator_is_dropped() {
    let mut dice = Dice(6);
    for algorithm in ALGORITHMS {
        let cluster = cluster(Chip::Ascend950, 4, algorithm);
        let (machine, trials) = (
            cluster.machine().clone(),
            random_trials(&cluster, 10, &mut dice),
        );
        let call_and_leave = |rank: Rank| {
            for trial in &trials {
                trial.enqueue(&rank).unwrap();
            }
            rank.stream
        };
        let streams: Vec<_> = cluster.into_iter().map(call_and_leave).collect();
        for stream in streams {
            stream.synchronize().unwrap();
        }
        trials.iter().for_each(Trial::check);
        drop(trials);
        assert_eq!(machine.usage(), Usage::default());
    }
}

#[test]
fn a_rank_that_has_finished_can_go_while_others_still_run() {
    let mut dice = Dice(7);
    for algorithm in ALGORITHMS {
        for &collective in &COLLECTIVES {
            for memory in [Memory::Plain, Memory::Registered] {
                let cluster = cluster(dice.pick(&CHIPS), 4, algorithm);
                let mut case = Case::random_of(collective, 4, &mut dice);
                (case.memory, case.dtype) = (memory, DataType::I32);
                let trial = &Trial::new(&case, cluster.ranks());
                thread::scope(|scope| {
                    for rank in cluster {
                        scope.spawn(move || {
                            trial.enqueue(&rank).unwrap();
                            rank.stream.synchronize().unwrap();
                        });
                    }
                });
                trial.check();
            }
        }
    }
}

#[test]
fn a_call_that_is_refused_on_another_stream_leaves_the_order_of_calls_alone() {
    let cluster = cluster(Chip::Ascend950, 2, "auto");
    let [first, second] = [1, 2].map(|seed| {
        Trial::new(
            &Case {
                seed,
                ..Case::new(Collective::AllReduce, 256)
            },
            cluster.ranks(),
        )
    });
    let [early, late] = cluster.ranks() else {
        unreachable!()
    };
    first.enqueue(early).unwrap();
    let refusing = early.npu.stream().unwrap();
    assert_error(
        first.enqueue_on(early, &refusing),
        ErrorKind::InUse,
        "another stream",
    );
    assert!(refusing.is_idle().unwrap());
    drop(refusing);

    let other = early.npu.stream().unwrap();
    second.enqueue_on(early, &other).unwrap();
    first.enqueue(late).unwrap();
    second.enqueue(late).unwrap();
    other.synchronize().unwrap();
    cluster.synchronize().unwrap();
    first.check();
    second.check();
}

#[test]
fn a_run_that_fails_half_way_cannot_pair_its_calls_with_later_ones() {
    let cluster = cluster(Chip::Ascend950, 2, "auto");
    let trial = Trial::new(&Case::new(Collective::AllReduce, 4), cluster.ranks());
    let half = cluster.run(|rank| match rank.id {
        0 => trial.enqueue(rank),
        _ => Err(ErrorKind::InvalidArgument.because("a slip")),
    });
    assert_error(half, ErrorKind::InvalidArgument, "a slip");
    assert_error(
        trial.enqueue(&cluster.ranks()[1]),
        ErrorKind::Aborted,
        "rank 1 gave up: a slip",
    );
}
