//! Stalls and injected faults among ranks that are processes.

use std::thread;
use std::time::{Duration, Instant};

use jumar::mock::Machine;
use jumar::testing::{Mode, machine_in};
use jumar::{Collective, DataType, Rendezvous, Result};

use crate::child::{Child, order, part};
use crate::support::{Job, RANKS, Trial};

/// Runs a call, then does what `scene` says, and tells how that ended.
fn be_a_rank(part: &str) -> Result<()> {
    let [rank, scene, locator, root_info] =
        part.splitn(4, ' ').collect::<Vec<_>>().try_into().unwrap();
    let (rank, rendezvous) = (
        rank.parse().unwrap(),
        Rendezvous::from_root_info(&root_info.parse()?),
    );
    let npu = Machine::attach(locator)?.npu(rank)?;
    let (comm, stream) = Job::over("mapped").join(&npu, &rendezvous, rank);
    let other = comm.subgroup(&[0, 1, 2, 3])?;
    let trials =
        [&comm, &other].map(|comm| Trial::new(comm, Collective::AllReduce, 8, false).unwrap());
    let first = trials[0]
        .run(&comm, &stream)
        .and_then(|()| trials[1].run(&other, &stream));
    let started = Instant::now();
    let outcome = first.and_then(|()| {
        let mut calls = [(&trials[0], &comm), (&trials[1], &other)];
        match scene {
            "receive" => comm.recv(&npu.allocate(DataType::U8, 8)?, rank ^ 1, &stream)?,
            "swap" if rank == 2 => calls.reverse(),
            "slow" if rank == 2 => thread::sleep(Duration::from_secs(1)),
            _ => {}
        }
        calls
            .iter()
            .try_for_each(|(trial, comm)| trial.enqueue(comm, &stream))?;
        trials[0].check(&stream)
    });
    if scene == "receive" {
        // At once, when some processes have yet to hear the verdict.
        let (again, stream) = (comm.subgroup(&[0, 1, 2, 3])?, npu.stream()?);
        Trial::new(&again, Collective::AllReduce, 8, false)?.run(&again, &stream)?;
    }
    let told = outcome.map_err(|error| (error.kind(), error.rank(), error.to_string()));
    eprintln!("ended {told:?} after {:?}", started.elapsed());
    order();
    Ok(())
}

/// Each of `ranks` must end with all of `words`.
fn play(
    mode: Mode,
    scene: &str,
    fault: Option<&str>,
    ranks: &[usize],
    words: &[&str],
) -> Result<()> {
    if let Some(part) = part() {
        be_a_rank(&part)?;
        std::process::exit(0);
    }
    let machine = machine_in(&Job::over("mapped").topology, mode)?;
    machine.set_stall_patience(Duration::ZERO);
    fault.map_or(Ok(()), |fault| machine.inject(fault.parse()?))?;
    let (_host, root_info) = Rendezvous::host()?;
    let start = |rank| Child::start(&format!("{rank} {scene} {} {root_info}", machine.locator()));
    let children: Vec<_> = (0..RANKS).map(start).collect();
    for &rank in ranks {
        let told = children[rank].expect("ended");
        println!("{told}");
        assert!(words.iter().all(|word| told.contains(word)), "{told}");
    }
    Ok(())
}

#[test]
fn processes_that_receive_first_all_get_the_cycle() -> Result<()> {
    let words = [
        "Deadlock, Some(0)",
        "rank 0 -> rank 1 -> rank 0",
        "rank 3 waits for rank 2",
    ];
    play(Mode::Fast, "receive", None, &[0, 1, 2, 3], &words)
}

#[test]
fn a_process_that_swaps_two_calls_is_named_to_all() -> Result<()> {
    let words = [
        "Deadlock, Some(2)",
        "rank 2 -> ranks 0-1, 3 -> rank 2",
        "CCU die 0, mission 1",
    ];
    play(Mode::sim(0), "swap", None, &[0, 1, 2, 3], &words)
}

#[test]
fn a_slow_process_is_waited_for() -> Result<()> {
    play(Mode::Fast, "slow", None, &[0, 1, 2, 3], &["Ok(())"])
}

#[test]
fn an_injected_kill_ends_the_process() -> Result<()> {
    let fault = Some("kill:rank=1,call=3");
    play(
        Mode::Fast,
        "plain",
        fault,
        &[0, 2, 3],
        &["Some(1)", "rank 1 is gone"],
    )
}
