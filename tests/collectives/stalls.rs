//! Hangs are reported with the cycle or the absent rank, and slow ranks are not.

use std::thread;
use std::time::Duration;

use jumar::ErrorKind::Deadlock;
use jumar::testing::{Cluster, Mode, Rank, machine_in};
use jumar::{Chip, Communicator, DataType, Error, ReduceOp, Result, Transfer};

use crate::support::{assert_error, assert_no_leak, config, topology};

/// Longer than a stall takes to be reported.
const LATE: Duration = Duration::from_millis(900);

/// In both modes. A stall that is missed ends in a timeout, which is another kind of error.
fn clusters(ranks: usize) -> [Cluster; 2] {
    let topology = topology(Chip::Ascend950, ranks);
    let config = config(|config| config.name = Some("world".into()));
    [Mode::Fast, Mode::sim(3)]
        .map(|mode| Cluster::on(&machine_in(&topology, mode).unwrap(), &topology, &config).unwrap())
}

fn sum(rank: &Rank, comm: &Communicator) -> Result<()> {
    let data = rank.npu.upload(&[1i32; 4])?;
    comm.all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)
}

#[track_caller]
fn assert_stall<T: std::fmt::Debug>(outcome: Result<T>, rank: usize, lines: &[&str]) -> Error {
    let error = assert_error(outcome, Deadlock, "deadlock: ");
    let text = error.to_string();
    println!("{text}");
    assert!(lines.iter().all(|line| text.contains(line)), "{text}");
    assert!(
        text.lines().count() <= 24 && text.lines().all(|line| line.len() <= 120),
        "{text}"
    );
    assert_eq!(error.rank(), Some(rank), "{text}");
    error
}

#[test]
fn a_rank_that_skips_a_call_is_named_to_all() {
    for (cluster, has_links) in clusters(4).into_iter().zip([true, false]) {
        if has_links {
            cluster.run(|rank| sum(rank, &rank.comm)).unwrap();
        }
        let skip = |rank: &Rank| match rank.id {
            2 => rank.stream.synchronize(),
            _ => sum(rank, &rank.comm),
        };
        let (outcome, number, place) = match has_links {
            true => (cluster.run_threads(skip), 2, "waits for notify"),
            false => (
                cluster.run(skip),
                1,
                "rank 0: device 0, in the host's backlog",
            ),
        };
        let call = format!("all-reduce #{number} on \"world\"");
        let lines = [
            &format!("rank 2 has nothing queued for {call}"),
            &format!("ranks 0-1, 3 wait for rank 2 in {call}"),
            place,
        ];
        let error = assert_stall(outcome, 2, &lines);
        for rank in cluster.ranks() {
            let outcome = sum(rank, &rank.comm).and_then(|()| rank.stream.synchronize());
            assert_eq!(outcome, Err(error.clone()));
        }
        assert_no_leak(cluster);
    }
}

#[test]
fn a_ring_of_ranks_that_all_receive_first_is_a_cycle() {
    for (ranks, cycle) in [
        (2, "rank 0 -> rank 1 -> rank 0"),
        (
            64,
            "rank 0 -> rank 1 -> rank 2 -> 60 more -> rank 63 -> rank 0",
        ),
    ] {
        for cluster in clusters(ranks) {
            let outcome = cluster.run_threads(|rank| {
                let data = rank.npu.allocate(DataType::U8, 8)?;
                rank.comm.recv(&data, (rank.id + 1) % ranks, &rank.stream)?;
                rank.comm
                    .send(&data, (rank.id + ranks - 1) % ranks, &rank.stream)
            });
            let first = "rank 0 waits for rank 1 in send #1 from rank 1 to rank 0";
            assert_stall(outcome, 0, &[cycle, first]);
            assert_no_leak(cluster);
        }
    }
}

#[test]
fn two_communicators_called_in_opposite_orders_blame_the_fewer_ranks() {
    for (cluster, has_links) in clusters(8).into_iter().zip([false, true]) {
        let all: Vec<_> = (0..8).collect();
        let others = cluster.run(|rank| rank.comm.subgroup(&all)).unwrap();
        let both = |odd: Option<usize>| {
            cluster.run(|rank| {
                let mut order = [&rank.comm, &others[rank.id]];
                order.rotate_left(usize::from(Some(rank.id) == odd));
                order.into_iter().try_for_each(|comm| sum(rank, comm))
            })
        };
        if has_links {
            both(None).unwrap();
        }
        let number = 1 + usize::from(has_links);
        let lines = [
            "each waits for the next: rank 5 -> ranks 0-4, 6-7 -> rank 5",
            &format!("in all-reduce #{number} on communicator 2"),
            &format!("ranks 0-4, 6-7 wait for rank 5 in all-reduce #{number} on \"world\""),
        ];
        assert_stall(both(Some(5)), 5, &lines);
    }
}

#[test]
fn a_batch_names_only_the_peer_that_is_missing() {
    for cluster in clusters(3) {
        let outcome = cluster.run(|rank| {
            let data = rank.npu.allocate(DataType::U8, 8)?;
            let sends = [1, 2].map(|to| Transfer::send(&data, to));
            match rank.id {
                0 => rank.comm.batch_send_recv(&sends, &rank.stream),
                1 => rank.comm.recv(&data, 0, &rank.stream),
                _ => Ok(()),
            }
        });
        let headline = "rank 2 has nothing queued for send #1 from rank 0 to rank 2";
        let error = assert_stall(outcome, 2, &[headline]);
        assert!(!error.to_string().contains("rank 1"), "{error}");
    }
}

#[test]
fn a_rank_that_its_own_work_holds_is_named() {
    let [cluster, _] = clusters(3);
    cluster.run(|rank| sum(rank, &rank.comm)).unwrap();
    let outcome = cluster.run(|rank| {
        if rank.id == 1 {
            rank.stream.wait(&rank.npu.notify()?, Duration::MAX)?;
        }
        sum(rank, &rank.comm)
    });
    let lines = [
        "nothing that is queued ends the wait of device 1",
        "wait for rank 1 in",
    ];
    assert_stall(outcome, 1, &lines);
}

#[test]
fn ranks_on_threads_of_their_own_all_get_the_report() {
    let [cluster, _] = clusters(2);
    let receive = |rank: &Rank| {
        let data = rank.npu.allocate(DataType::U8, 8)?;
        rank.comm.recv(&data, 1 - rank.id, &rank.stream)?;
        rank.stream.synchronize()
    };
    thread::scope(|scope| {
        for rank in cluster.ranks() {
            scope.spawn(move || assert_stall(receive(rank), 0, &["rank 0 -> rank 1 -> rank 0"]));
        }
    });
}

#[test]
fn a_slow_rank_is_waited_for() {
    let finish = |rank: &Rank| sum(rank, &rank.comm).and_then(|()| rank.stream.synchronize());
    let check = |cluster: Cluster| {
        cluster.machine().set_stall_patience(Duration::ZERO);
        // It has never called, and the thread that made it is the one that waits.
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(LATE);
                finish(&cluster.ranks()[1]).unwrap();
            });
            finish(&cluster.ranks()[0]).unwrap();
        });
        // Every rank waits, but a host function is still at work.
        let late = |rank: &Rank| {
            if rank.id == 1 {
                rank.stream.run_on_host(|| thread::sleep(LATE))?;
            }
            sum(rank, &rank.comm)
        };
        cluster.run(late).unwrap();
    };
    thread::scope(|scope| clusters(2).map(|cluster| drop(scope.spawn(move || check(cluster)))));
}

#[test]
fn a_rank_that_waits_for_another_machine_is_waited_for() -> Result<()> {
    let (cluster, other) = (Cluster::new(2)?, Cluster::new(1)?);
    let finish = |rank: &Rank| sum(rank, &rank.comm).and_then(|()| rank.stream.synchronize());
    thread::scope(|scope| {
        let late = scope.spawn(|| {
            let elsewhere = &other.ranks()[0].stream;
            elsewhere.run_on_host(|| thread::sleep(LATE))?;
            elsewhere.synchronize()?;
            finish(&cluster.ranks()[1])
        });
        finish(&cluster.ranks()[0]).and(late.join().unwrap())
    })
}

#[test]
fn a_cycle_through_a_subgroup_is_told_by_devices() -> Result<()> {
    let cluster = Cluster::new(8)?;
    let group = |rank: &Rank| (rank.id >= 4).then(|| rank.comm.subgroup(&[4, 5, 6, 7]));
    let groups = cluster.run(|rank| group(rank).transpose())?;
    let outcome = cluster.run(|rank| {
        let own = groups[rank.id].iter().filter(|_| rank.id != 5);
        own.chain([&rank.comm]).try_for_each(|comm| sum(rank, comm))
    });
    let lines = [
        "devices 0-3, 5 -> devices 4, 6-7 -> ",
        "for rank 1 (device 5)",
    ];
    assert_stall(outcome, 5, &lines);
    Ok(())
}
