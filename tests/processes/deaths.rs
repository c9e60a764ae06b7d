//! Ranks are killed at random moments. `JUMAR_KILLS` says how often on each path, and `JUMAR_SEED`
//! picks other moments.

use std::time::{Duration, Instant};
use std::{env, thread};

use jumar::mock::{Machine, Usage};
use jumar::testing::machine_for;
use jumar::{Collective, Communicator, Rendezvous, Result, Stream};
use rand::rngs::Xoshiro256PlusPlus as Dice;
use rand::{RngExt, SeedableRng};

use crate::child::{Child, order, part};
use crate::relay::Relay;
use crate::support::{Job, PATHS, RANKS, Trial, empty_call};

#[test]
fn survivors_name_the_dead_rank_and_recover_on_the_mapped_path() {
    campaign("mapped");
}

#[test]
fn survivors_name_the_dead_rank_and_recover_over_ub() {
    campaign("ub");
}

#[test]
fn survivors_name_the_dead_rank_and_recover_over_roce() {
    campaign("roce");
}

#[test]
fn a_death_wins_over_the_faults_that_are_seen_before_it() -> Result<()> {
    // In a mesh the others signal rank 0 before they wait for it.
    let job_over = |path: &str| {
        let mut job = Job::over(path);
        job.config.algorithm = Some("mesh".into());
        job
    };
    let prepare = |comm: &_| Trial::new(comm, Collective::AllToAll, 50_000, false).unwrap();
    if let Some(part) = part() {
        let [path, locator, root_info] = part.splitn(3, ' ').collect::<Vec<_>>()[..]
            .try_into()
            .unwrap();
        let rendezvous = Rendezvous::from_root_info(&root_info.parse()?);
        let (comm, stream) =
            job_over(path).join(&Machine::attach(locator)?.npu(0)?, &rendezvous, 0);
        prepare(&comm).run(&comm, &stream)?;
        eprintln!("called");
        order();
        return Ok(());
    }
    for path in PATHS {
        let (job, (host, root_info)) = (job_over(path), Rendezvous::host()?);
        let (machine, relay) = (
            machine_for(&job.topology)?,
            Relay::hiding_the_end(&root_info),
        );
        let child = Child::start(&format!("{path} {} {}", machine.locator(), relay.root_info));
        let ranks = [1, 2, 3].map(|rank| job.join(&machine.npu(rank).unwrap(), &host, rank));
        let trials = ranks.each_ref().map(|(comm, _)| prepare(comm));
        let call = || {
            let parts = || trials.iter().zip(&ranks);
            let called: Vec<_> = parts()
                .map(|(trial, (comm, stream))| trial.enqueue(comm, stream))
                .collect();
            let outcomes = called.into_iter().zip(parts());
            outcomes
                .map(|(called, (trial, (_, stream)))| called.and_then(|()| trial.check(stream)))
                .collect::<Vec<_>>()
        };
        assert_eq!(call(), [Ok(()), Ok(()), Ok(())]);
        child.expect("called");
        drop(child);
        machine.reap();
        for error in call().into_iter().map(Result::unwrap_err) {
            assert!(
                error.to_string().starts_with("rank 0 is gone (pid "),
                "{error}"
            );
            assert_eq!(error.rank(), Some(0));
        }
        assert!(machine.report().faults > 0);
    }
    Ok(())
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Each round has a new communicator, of the last round's survivors and one new process.
fn campaign(path: &str) {
    let job = Job::over(path);
    if let Some(part) = part() {
        return be_a_rank(&job, &part);
    }
    let (kills, seed) = (setting("JUMAR_KILLS", 6), setting("JUMAR_SEED", 1));
    println!("JUMAR_KILLS={kills} JUMAR_SEED={seed}");
    let (machine, mut dice) = (
        machine_for(&job.topology).unwrap(),
        Dice::seed_from_u64(seed),
    );
    let start = |rank| Child::start(&format!("{rank} {}", machine.locator()));
    let mut ranks: Vec<_> = (0..RANKS).map(start).collect();
    let mut slowest = Duration::ZERO;
    for round in 0..kills {
        let (host, victim) = match round {
            0 => (0, 0),
            1 => (2, 0),
            2 => (3, 3),
            _ => (dice.random_range(..RANKS), dice.random_range(..RANKS)),
        };
        // Some rounds are cut short while their first links are made.
        let (checked, longest_us) = if round % 4 == 3 {
            (0, 5_000)
        } else {
            (1, 60_000)
        };
        begin(&mut ranks, host, dice.random(), checked, u32::MAX);
        thread::sleep(Duration::from_micros(dice.random_range(..longest_us)));
        ranks[victim].kill();
        let killed = Instant::now();
        for rank in (0..RANKS).filter(|&rank| rank != victim) {
            let error = ranks[rank].expect("failed");
            assert!(
                error.starts_with(&format!("Some({victim}) "))
                    && error.contains(&format!("rank {victim} is gone (pid ")),
                "round {round}: rank {victim} was killed with the host in {host}, and {rank} says: {error}"
            );
        }
        slowest = slowest.max(killed.elapsed());
        ranks[victim] = start(victim);
    }
    begin(&mut ranks, 0, seed, 1, 5);
    for rank in ranks {
        rank.expect("done");
        rank.finish();
    }
    machine.reap();
    assert_eq!(machine.usage(), Usage::default());
    let traffic = machine.traffic(0).unwrap();
    let moved = match path {
        "mapped" => traffic.mapped,
        "ub" => traffic.ub,
        _ => traffic.roce,
    };
    assert!(moved > 0 && machine.report().leaked.streams >= kills);
    let faults = machine.report().faults;
    println!("{path}: {kills} kills, {faults} device faults, all told within {slowest:?}");
}

/// Returns when all ranks have joined and made `checked` trials, of `trials` in all.
fn begin(ranks: &mut [Child], host: usize, seed: u64, checked: u32, trials: u32) {
    ranks[host].tell("host");
    let root_info = ranks[host].expect("hosting");
    for rank in &mut *ranks {
        rank.tell(&format!("{root_info} {seed} {checked} {trials}"));
    }
    ranks.iter().for_each(|rank| drop(rank.expect("ready")));
}

fn be_a_rank(job: &Job, part: &str) {
    let (rank, locator) = part.split_once(' ').unwrap();
    let rank = rank.parse().unwrap();
    let (npu, mut hosted) = (Machine::attach(locator).unwrap().npu(rank).unwrap(), None);
    while let Some(order) = order() {
        let [root_info, seed, checked, trials] = order.split(' ').collect::<Vec<_>>()[..] else {
            let (host, root_info) = Rendezvous::host().unwrap();
            hosted = Some(host);
            eprintln!("hosting {root_info}");
            continue;
        };
        let guest = || Rendezvous::from_root_info(&root_info.parse().unwrap());
        let (comm, stream) = job.join(&npu, &hosted.take().unwrap_or_else(guest), rank);
        let mut dice = Dice::seed_from_u64(seed.parse().unwrap());
        let mut run = |count: &str| {
            (0..count.parse::<u32>().unwrap()).try_for_each(|_| trial(&comm, &stream, &mut dice))
        };
        empty_call(&comm, &stream)
            .and_then(|()| run(checked))
            .unwrap();
        eprintln!("ready");
        match run(trials) {
            Ok(()) => eprintln!("done"),
            Err(error) => eprintln!("failed {:?} {error}", error.rank()),
        }
    }
}

/// One random call, repeated. Whatever is reported as a success must be right.
fn trial(comm: &Communicator, stream: &Stream, dice: &mut Dice) -> Result<()> {
    let collective = Trial::COLLECTIVES[dice.random_range(..Trial::COLLECTIVES.len())];
    let (count, repeats) =
        [(1, 200), (1000, 100), (40_000, 20), (300_000, 5)][dice.random_range(..4_usize)];
    let (trial, depth) = (
        Trial::new(comm, collective, count, dice.random())?,
        dice.random_range(1..4),
    );
    for repeat in 0..repeats {
        trial.enqueue(comm, stream)?;
        if repeat % depth == 0 {
            stream.synchronize()?;
        }
    }
    trial.check(stream)
}
