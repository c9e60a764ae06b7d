//! Injected faults end in right data or in an error that names them, and the survivors go on.

use std::sync::Mutex;
use std::{env, thread};

use jumar::ErrorKind::{Aborted, Deadlock, Fault, InvalidArgument};
use jumar::hal::FaultStatus;
use jumar::hal::diagnostics::{HISTORY_TASKS, TaskKind};
use jumar::mock::{Machine, Usage};
use jumar::tables::{roce, ub};
use jumar::testing::{Cluster, InjectedFault, Mode, Rank, machine_in};
use jumar::topology::{RankTable, Topology};
use jumar::{Chip, Collective, DataType, Error, ReduceOp, Transport};

use crate::case::{Case, Trial};
use crate::support::{Dice, assert_error, assert_no_leak, config, topology};

const PATHS: [&str; 4] = ["mapped", "910", "ub", "roce"];
const RANKS: usize = 4;
/// A fault on a link that none of so many calls uses is given up.
const MAX_CALLS: usize = 40;

fn cluster_over(path: &str, mode: Mode, algorithm: &str) -> Cluster {
    let topology = match path {
        "roce" => {
            let table = RankTable::load("tests/data/910b-two-servers.json").unwrap();
            Topology::from_rank_table(&table, None).unwrap()
        }
        "910" => topology(Chip::Ascend910B, RANKS),
        _ => topology(Chip::Ascend950, RANKS),
    };
    let config = config(|config| {
        (config.algorithm, config.staging_bytes) = (Some(algorithm.into()), Some(4096));
        if path == "ccu" {
            config.engine = jumar::Engine::Ccu;
        }
        config.transport = if path == "ub" {
            Transport::Ub
        } else {
            Transport::Auto
        };
    });
    Cluster::on(&machine_in(&topology, mode).unwrap(), &topology, &config).unwrap()
}

/// Has every rank call, whatever happens to the others, and gives the first error.
fn call_all(cluster: &Cluster, trial: &Trial) -> Option<Error> {
    let mut refusals = Vec::new();
    let call = |rank: &Rank| {
        refusals.extend(trial.enqueue(rank).err());
        Ok(())
    };
    let failure = cluster.run(call).err();
    refusals.into_iter().next().or(failure)
}

/// Every rank has `error`, and a new communicator of those that live works.
fn assert_recovery(cluster: Cluster, error: &Error, dead: Option<usize>) {
    for rank in cluster.ranks() {
        assert_eq!(rank.comm.barrier(&rank.stream).as_ref(), Err(error));
    }
    let living: Vec<_> = (0..RANKS).filter(|&rank| Some(rank) != dead).collect();
    let call = |&id: &usize| {
        let Rank { npu, comm, .. } = &cluster.ranks()[id];
        let (comm, stream) = (comm.subgroup(&living).unwrap(), npu.stream().unwrap());
        let data = npu.upload(&[id as i32 + 1; 3]).unwrap();
        comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)
            .unwrap();
        (comm, stream, data)
    };
    let (calls, sum): (Vec<_>, usize) = (living.iter().map(call).collect(), living.iter().sum());
    for (_, stream, data) in &calls {
        stream.synchronize().unwrap();
        assert_eq!(
            data.to_vec::<i32>().unwrap(),
            [(sum + living.len()) as i32; 3]
        );
    }
    // A failed stream lets go of its work at the next look.
    cluster
        .ranks()
        .iter()
        .for_each(|rank| drop(rank.stream.synchronize()));
    drop(calls);
    assert_no_leak(cluster);
}

#[test]
fn a_failed_link_surfaces_as_each_engines_own_report() {
    for (path, kind) in PATHS.into_iter().zip(["error-cqe", "link-down"].repeat(2)) {
        for mode in [Mode::Fast, Mode::sim(1)] {
            let (cluster, case) = (
                cluster_over(path, mode, "ring"),
                Case::new(Collective::AllReduce, 64),
            );
            case.check(&cluster);
            let fault = format!("{kind}:from=1,to=2,nth=1").parse().unwrap();
            cluster.machine().inject(fault).unwrap();
            assert_eq!(cluster.machine().report().unfired, [fault]);
            let error = call_all(&cluster, &Trial::new(&case, cluster.ranks())).unwrap();
            println!("{error:#}");
            assert_error::<()>(Err(error.clone()), Fault, "from device 1 to device 2");
            let code = match (path, error.fault().unwrap().status) {
                ("ub", FaultStatus::Ub(ub::Status::AckTimeout)) => "EI0018",
                ("roce", FaultStatus::Roce(roce::Status::RetriesExhausted)) => "EI0013",
                ("mapped" | "910", FaultStatus::Stars { .. }) => "EI0012",
                other => panic!("{other:?}"),
            };
            let report = error.report().unwrap();
            let peer = format!("remote rank:[{}]", error.peer().unwrap());
            let words = [
                code,
                &peer,
                "opType[OpType::ALLREDUCE]",
                "opIndex[2]",
                "count[64]",
                "NW(",
            ];
            assert!(words.iter().all(|word| report.contains(word)), "{report}");
            let report = cluster.machine().report();
            assert_eq!((report.faults, report.unfired), (0, vec![]));
            assert_recovery(cluster, &error, None);
        }
    }
}

#[test]
fn a_flipped_bit_spoils_one_call_on_every_path() {
    for path in PATHS {
        let mut case = Case::new(Collective::AllToAll, 16);
        (case.dtype, case.memory) = (DataType::U8, crate::case::Memory::Registered);
        let cluster = cluster_over(path, Mode::Fast, "auto");
        let trial = Trial::new(&case, cluster.ranks());
        assert_eq!(
            (call_all(&cluster, &trial), trial.first_wrong()),
            (None, None)
        );
        cluster
            .machine()
            .inject(InjectedFault::FlipBit { rank: 3, nth: 1 })
            .unwrap();
        assert_eq!(call_all(&cluster, &trial), None);
        assert!(trial.first_wrong().unwrap().contains("rank 3"));
        assert_eq!(
            (call_all(&cluster, &trial), trial.first_wrong()),
            (None, None)
        );
    }
}

#[test]
fn a_kill_strikes_at_its_call_in_every_communicator() {
    let cluster = Cluster::new(RANKS).unwrap();
    let pair = [0, 2].map(|id| cluster.ranks()[id].comm.subgroup(&[0, 2]).unwrap());
    cluster
        .machine()
        .inject("kill:rank=2,call=3".parse().unwrap())
        .unwrap();
    let barrier = || cluster.run(|rank| rank.comm.barrier(&rank.stream));
    barrier().and_then(|_| barrier()).unwrap();
    let error = assert_error(barrier(), Aborted, "rank 2 was killed at its call 3");
    assert_error(
        pair[0].barrier(&cluster.ranks()[0].stream),
        Aborted,
        "rank 1 was killed",
    );
    drop(pair);
    assert_recovery(cluster, &error, Some(2));
}

#[test]
fn bad_faults_are_refused_by_name() {
    let machine = Machine::new(Chip::Ascend950, 4).unwrap();
    for (text, words) in [
        (
            "",
            "there is no fault \"\": expected one of kill, slow, drop-notify",
        ),
        ("kill", "rank is missing: expected kill:rank=N,call=N"),
        ("kill:rank=1", "call is missing"),
        ("kill:rank=1,nth=2", "kill has no key \"nth\""),
        ("slow:rank=1,rank=2,ms=1", "rank is given twice"),
        ("slow:rank=-1,ms=1", "rank is \"-1\", not a number"),
        (
            "slow:rank=4294967296,ms=1",
            "not a number from 0 to 4294967295",
        ),
        ("slow:rank=1,ms=3600001", "the limit is 3600000"),
        (
            "flip-bit:rank=4,nth=1",
            "there is no rank 4: the machine has 4",
        ),
        ("drop-notify:rank=1,nth=0", "nth is 0, expected at least 1"),
        (
            "link-down:from=1,to=1,nth=1",
            "from and to are the same rank",
        ),
        ("error-cqe:from=1,nth=1", "to is missing"),
    ] {
        let injected = text.parse().and_then(|fault| machine.inject(fault));
        assert_error(injected, InvalidArgument, words);
    }
    assert_eq!(machine.report().unfired, []);
}

#[test]
fn a_history_has_the_latest_tasks_and_keeps_nothing_alive() {
    let cluster = cluster_over("ub", Mode::Fast, "ring");
    let trial = Trial::new(&Case::new(Collective::AllReduce, 64), cluster.ranks());
    (0..30).for_each(|_| assert_eq!(call_all(&cluster, &trial), None));
    let history = cluster.ranks()[1].stream.history();
    assert_eq!(history.len(), HISTORY_TASKS);
    assert!(
        history
            .windows(2)
            .all(|pair| pair[0].task + 1 == pair[1].task)
    );
    let calls = history
        .iter()
        .map(|it| it.operation.as_ref().unwrap().index);
    let mut calls: Vec<_> = calls.collect();
    calls.dedup();
    assert_eq!(calls, (calls[0]..=30).collect::<Vec<_>>());

    let pass = |rank: &Rank| match (rank.id, rank.npu.upload(&[7u8])?) {
        (1, data) => rank.comm.recv(&data, 3, &rank.stream),
        (3, data) => rank.comm.send(&data, 1, &rank.stream),
        _ => Ok(()),
    };
    cluster.run(pass).unwrap();
    let history = cluster.ranks()[1].stream.history();
    let last = history[HISTORY_TASKS - 3..].iter();
    let last: Vec<_> = last.map(|it| (it.kind, it.remote_rank())).collect();
    let (signal, wait) = (TaskKind::UbInlineWrite, TaskKind::NotifyWait);
    assert_eq!(
        last,
        [(signal, Some(3)), (wait, Some(3)), (TaskKind::Sdma, None)]
    );

    let machine = cluster.machine().clone();
    let streams: Vec<_> = cluster.into_iter().map(|rank| rank.stream).collect();
    drop(trial);
    let Usage {
        notifies,
        regions,
        jetties,
        ..
    } = machine.usage();
    assert_eq!([notifies, regions, jetties], [0; 3]);
    assert_eq!(streams[1].history().len(), HISTORY_TASKS);
}

#[test]
fn a_kernels_failed_link_is_named_by_both_its_ranks() {
    for mode in [Mode::Fast, Mode::sim(1)] {
        let cluster = cluster_over("ccu", mode, "auto");
        let fault = "error-cqe:from=1,to=2,nth=1".parse().unwrap();
        cluster.machine().inject(fault).unwrap();
        let trial = Trial::new(
            &Case::new(jumar::Collective::AllReduce, 256),
            cluster.ranks(),
        );
        let error = call_all(&cluster, &trial).unwrap();
        let mut ends = [error.rank(), error.peer()];
        ends.sort();
        assert_eq!(ends, [Some(1), Some(2)], "{error}");
    }
}

/// One random fault, and random calls until it has fired. Returns how it ended.
fn suffer(seed: u64) -> &'static str {
    let mut dice = Dice(seed);
    let mode = dice.pick(&[Mode::Fast, Mode::sim(seed)]);
    let cluster = cluster_over(dice.pick(&PATHS), mode, "auto");
    let (from, nth) = (dice.below(RANKS), 1 + dice.below(4));
    let to = (from + 1 + dice.below(RANKS - 1)) % RANKS;
    let fault = match seed % 6 {
        0 => format!("kill:rank={from},call={nth}"),
        1 => format!("slow:rank={from},ms={nth}"),
        2 => format!("drop-notify:rank={from},nth={}", 1 + dice.below(16)),
        3 => format!("flip-bit:rank={from},nth={nth}"),
        4 => format!("error-cqe:from={from},to={to},nth={}", nth / 2 + 1),
        _ => format!("link-down:from={from},to={to},nth={}", nth / 2 + 1),
    };
    let (fault, machine) = (fault.parse().unwrap(), cluster.machine().clone());
    machine.inject(fault).unwrap();
    let mut is_spoilt = false;
    let has_fired = || machine.report().unfired.is_empty();
    let mut calls = (0..MAX_CALLS).take_while(|&call| call < 3 || !has_fired());
    let error = calls.find_map(|_| {
        let trial = Trial::new(&Case::random(RANKS, &mut dice), cluster.ranks());
        let error = call_all(&cluster, &trial);
        is_spoilt |= error.is_none() && trial.first_wrong().is_some();
        error
    });
    let has_fired = has_fired();
    let about = format!("{fault} in {mode:?}: {error:?}");
    assert!(
        !is_spoilt || has_fired && seed % 6 == 3,
        "wrong data after {about}"
    );
    let Some(error) = error else {
        assert!(
            !has_fired || [1, 3].contains(&(seed % 6)),
            "no error after {about}"
        );
        assert_no_leak(cluster);
        return match (has_fired, is_spoilt) {
            (false, _) => "missed",
            (true, true) => "spoilt",
            (true, false) => "right",
        };
    };
    let (kind, ends) = (error.kind(), [error.rank(), error.peer()]);
    let (outcome, is_named) = match fault {
        InjectedFault::Kill { .. } => ("dead", (kind, ends[0]) == (Aborted, Some(from))),
        InjectedFault::DropNotify { .. } => ("stalled", (kind, ends[0]) == (Deadlock, Some(from))),
        InjectedFault::ErrorCqe { .. } | InjectedFault::LinkDown { .. } => (
            "cut",
            kind == Fault && ends.contains(&Some(from)) && ends.contains(&Some(to)),
        ),
        _ => ("failed", false),
    };
    assert!(
        has_fired && is_named,
        "the culprit is not named after {about}"
    );
    assert_recovery(cluster, &error, (outcome == "dead").then_some(from));
    outcome
}

/// Stalls take time but no work, so several seeds run at once.
fn campaign(seeds: std::ops::Range<u64>) {
    let (seeds, outcomes) = (
        Mutex::new(seeds),
        Mutex::new(std::collections::BTreeMap::new()),
    );
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let outcome = std::panic::catch_unwind(|| suffer(seed));
            let outcome = outcome.unwrap_or_else(|_| panic!("replay with JUMAR_SEED={seed}"));
            *outcomes.lock().unwrap().entry(outcome).or_insert(0) += 1;
        }
    };
    thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(work))));
    let mut outcomes = outcomes.into_inner().unwrap();
    println!("{outcomes:?}");
    let missed = outcomes.remove("missed").unwrap_or(0);
    assert!(
        10 * missed < outcomes.values().sum(),
        "{missed} never fired"
    );
    assert_eq!(
        Vec::from_iter(outcomes.into_keys()),
        ["cut", "dead", "right", "spoilt", "stalled"]
    );
}

#[test]
fn random_faults_end_in_right_data_or_name_their_culprit() {
    campaign(0..36);
}

#[test]
#[ignore = "a campaign"]
fn a_thousand_random_faults() {
    let first = env::var("JUMAR_SEED").map_or(0, |seed| seed.parse().unwrap());
    campaign(first..first + 1000);
}
