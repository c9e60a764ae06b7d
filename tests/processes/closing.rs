//! An export outlasts its import, and no more than that.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use jumar::hal::Access;
use jumar::hal::net::{Connection, Path};
use jumar::mock::{Machine, Usage};
use jumar::testing::machine_for;
use jumar::{Chip, Collective, Communicator, Rendezvous, Result, Stream};

use crate::child::{Child, order, part, until};
use crate::recorder::Ledger;
use crate::relay::Relay;
use crate::support::{Job, PATHS, RANKS, Trial};

type Rank = (Communicator, Stream);

/// A job on recorded devices.
struct Rig {
    job: Job,
    machine: Machine,
    ledger: Ledger,
}

impl Rig {
    fn over(path: &str) -> Self {
        let (job, ledger) = (Job::over(path), Ledger::default());
        let machine = machine_for(&job.topology).unwrap();
        Self {
            job,
            machine,
            ledger,
        }
    }

    fn join(&self, rendezvous: &Rendezvous, rank: usize) -> Rank {
        let npu = self.ledger.watch(&self.machine.npu(rank).unwrap());
        self.job.join(&npu, rendezvous, rank)
    }

    fn join_all(&self, rendezvous: &Rendezvous) -> Vec<Rank> {
        (0..RANKS).map(|rank| self.join(rendezvous, rank)).collect()
    }

    fn exports(&self) -> usize {
        self.ledger.open().exports.len()
    }

    #[track_caller]
    fn assert_closed_in_order(&self) {
        assert_eq!(self.ledger.open().breaches, HashSet::new());
        assert_eq!(self.machine.usage(), Usage::default());
    }
}

/// An all-to-all from one thread. The trials hold the windows.
fn call(ranks: &[Rank], registers: bool) -> Vec<Trial> {
    let start = |(comm, stream): &Rank| {
        let trial = Trial::new(comm, Collective::AllToAll, 50_000, registers).unwrap();
        trial.enqueue(comm, stream).map(|()| trial).unwrap()
    };
    let trials: Vec<_> = ranks.iter().map(start).collect();
    for (trial, (_, stream)) in trials.iter().zip(ranks) {
        trial.check(stream).unwrap();
    }
    trials
}

#[test]
fn the_recorder_sees_what_is_closed_too_early() -> Result<()> {
    let (machine, ledger) = (Machine::new(Chip::Ascend950, 2)?, Ledger::default());
    let [owner, peer] = [machine.npu(0)?, machine.npu(1)?].map(|npu| ledger.watch(&npu));
    let [mut near, mut far] = [&owner, &peer].map(|npu| Connection::new(npu, Path::Mapped));
    near.poll().and(far.poll())?;
    near.import(&far.record()?)
        .and(far.import(&near.record()?))?;
    let buffer = owner.upload(&[0])?;
    let (region, bytes) = owner.register(near.id().unwrap(), buffer.all(), Access::Read)?;
    let _import = peer.import_region(far.id().unwrap(), &bytes)?;
    assert!(ledger.open().breaches.is_empty());
    drop((near, region));
    assert_eq!(ledger.open().breaches.len(), 2);
    Ok(())
}

#[test]
fn one_thread_closes_windows_and_ranks_in_order_without_waiting() {
    for path in PATHS {
        for rendezvous in [Rendezvous::in_process(), Rendezvous::host().unwrap().0] {
            let rig = Rig::over(path);
            let ranks = rig.join_all(&rendezvous);
            call(&ranks, false);
            call(&ranks, true);
            let without_windows = rig.exports();
            let trials = call(&ranks, true);
            assert!(rig.exports() > without_windows);
            drop(trials);
            assert_eq!(rig.exports(), without_windows);
            let windows_that_outlive_their_ranks = call(&ranks, true);
            drop((ranks, windows_that_outlive_their_ranks));
            rig.assert_closed_in_order();
        }
    }
}

#[test]
fn ranks_that_share_nothing_but_the_host_close_in_order() {
    for path in PATHS {
        let (rig, (_host, root_info)) = (Rig::over(path), Rendezvous::host().unwrap());
        let relays = [1, 2, 3, 4].map(|disguise| Relay::new(&root_info, disguise));
        let join = |rank: usize| rig.join(&relays[rank].rendezvous(), rank);
        let ranks = [0, 1, 2, 3].map(join);
        let before = rig.machine.usage().bytes;
        let trials = call(&ranks, true);
        let with_windows = rig.machine.usage().bytes;
        drop(trials);
        let windows = (2 * RANKS * RANKS * 50_000 * size_of::<i32>()) as u64;
        assert!(with_windows >= before + windows);
        until("the windows are freed", || {
            rig.machine.usage().bytes <= with_windows - windows
        });
        call(&ranks, false);
        thread::scope(|scope| {
            for rank in ranks {
                scope.spawn(|| drop(rank));
                thread::sleep(Duration::from_millis(20));
            }
        });
        rig.assert_closed_in_order();
    }
}

#[test]
fn an_export_that_is_never_released_goes_after_the_timeout() {
    let mut rig = Rig::over("mapped");
    let (rendezvous, timeout) = (Rendezvous::in_process(), Duration::from_secs(3));
    rig.job.config.timeout = timeout;
    let mut ranks = rig.join_all(&rendezvous);
    call(&ranks, false);
    let dropped = Instant::now();
    ranks.pop();
    until("an export is closed early", || {
        !rig.ledger.open().breaches.is_empty()
    });
    assert!(dropped.elapsed() >= timeout);
    drop(ranks);
    assert_eq!(rig.machine.usage(), Usage::default());
}

#[test]
fn a_process_keeps_its_exports_until_another_has_closed_or_died() {
    if let Some(part) = part() {
        let (locator, root_info) = part.split_once(' ').unwrap();
        let npu = Machine::attach(locator).unwrap().npu(3).unwrap();
        let rendezvous = Rendezvous::from_root_info(&root_info.parse().unwrap());
        let rank = [Job::over("mapped").join(&npu, &rendezvous, 3)];
        call(&rank, false);
        eprintln!("called");
        order();
        drop(rank);
        return eprintln!("closed");
    }
    for dies in [false, true] {
        let (rig, (host, root_info)) = (Rig::over("mapped"), Rendezvous::host().unwrap());
        let mut child = Child::start(&format!("{} {root_info}", rig.machine.locator()));
        let ranks = [0, 1, 2].map(|rank| rig.join(&host, rank));
        call(&ranks, false);
        child.expect("called");
        thread::scope(|scope| {
            let dropping = scope.spawn(|| drop(ranks));
            thread::sleep(Duration::from_millis(300));
            assert!(!dropping.is_finished() && rig.exports() > 0);
            match dies {
                true => child.kill(),
                false => child.tell("close"),
            }
        });
        until("the exports are closed", || rig.exports() == 0);
        if !dies {
            child.expect("closed");
            child.finish();
            rig.assert_closed_in_order();
        }
    }
}
