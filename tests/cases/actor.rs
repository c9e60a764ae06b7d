//! One rank of a scene, and the rules that hold for every failure.

use std::fmt::Debug;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use jumar::hal::vendor::Runtime;
use jumar::mock::Machine;
use jumar::topology::Topology;
use jumar::{Buffer, Communicator, Config, Error, ErrorKind, Npu, ReduceOp};
use jumar::{Rendezvous, Result, Stream};
use nix::sys::signal::{Signal, raise};

use crate::child::{PATIENCE, order};
use crate::stage::Scene;

#[derive(PartialEq)]
pub enum Cue {
    Meeting,
    End,
}

pub struct Actor {
    pub rank: usize,
    pub topology: Topology,
    pub npu: Npu,
    /// `None` on the vendor backend.
    machine: Option<Machine>,
    /// To the director and back, for a thread.
    line: Option<(Sender<Cue>, Receiver<Rendezvous>)>,
}

/// A rank's communicator, which is called "world", with a stream.
pub struct Job {
    pub stream: Stream,
    pub comm: Communicator,
}

fn open(machine: Option<&Machine>, device: usize) -> Result<Npu> {
    match machine {
        Some(machine) => machine.npu(device),
        None => Ok(Runtime::load()?.open(device as u32)?.npu().clone()),
    }
}

/// No timeout comes to a test's aid, unless `change` says so.
pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    (config.name, config.timeout) = (Some("world".into()), 2 * PATIENCE);
    config.staging_bytes = Some(1 << 20);
    change(&mut config);
    config
}

/// The least that there is.
pub fn impatient(config: &mut Config) {
    config.timeout = Duration::from_secs(1);
}

#[track_caller]
pub fn assert_error<T: Debug>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = outcome.expect_err(words[0]);
    let text = error.to_string();
    let is_right = error.kind() == kind && words.iter().all(|word| text.contains(word));
    assert!(is_right, "expected {kind:?} with {words:?}, got {error:?}");
    error
}

impl Actor {
    pub fn in_process(rank: usize, topology: Topology, machine: Option<Machine>) -> Self {
        Self {
            rank,
            topology,
            npu: open(machine.as_ref(), rank).unwrap(),
            machine,
            line: None,
        }
    }

    pub fn on_thread(
        rank: usize,
        topology: Topology,
        machine: Machine,
        line: (Sender<Cue>, Receiver<Rendezvous>),
    ) -> Self {
        Self {
            line: Some(line),
            ..Self::in_process(rank, topology, Some(machine))
        }
    }

    pub fn act(self, scene: Scene) {
        scene(&self).unwrap();
        match &self.line {
            Some((director, _)) => drop(director.send(Cue::End)),
            None => {
                eprintln!("at end");
                order();
            }
        }
    }

    pub fn is_thread(&self) -> bool {
        self.line.is_some()
    }

    pub fn open(&self, device: usize) -> Result<Npu> {
        open(self.machine.as_ref(), device)
    }

    /// Waits for all ranks that are still in the scene, and gives them a new place to meet.
    pub fn meet(&self) -> Rendezvous {
        let Some((director, orders)) = &self.line else {
            eprintln!("at meeting");
            return Rendezvous::from_root_info(&order().unwrap().parse().unwrap());
        };
        director.send(Cue::Meeting).unwrap();
        orders.recv().unwrap()
    }

    /// All ranks call this.
    pub fn inject(&self, fault: &str) -> Result<()> {
        self.meet();
        if self.rank == 0 {
            self.machine.as_ref().unwrap().inject(fault.parse()?)?;
        }
        self.meet();
        Ok(())
    }

    /// Kills this rank's process. A thread dies as far as its peers can tell, and must then return.
    pub fn die(&self, job: &Job) -> Result<()> {
        if !self.is_thread() {
            eprintln!("at death");
            raise(Signal::SIGKILL).unwrap();
        }
        let fault = format!("kill:rank={},call=1", self.rank);
        self.machine.as_ref().unwrap().inject(fault.parse()?)?;
        assert_error(job.sum(1), ErrorKind::Aborted, &["was killed"]);
        Ok(())
    }

    pub fn join(&self) -> Result<Job> {
        self.join_with(|_| ())
    }

    /// Returns when all have joined, so that no failure comes before that.
    pub fn join_with(&self, change: impl FnOnce(&mut Config)) -> Result<Job> {
        let job = self.join_as(&self.topology, &config(change));
        self.meet();
        job
    }

    pub fn join_as(&self, topology: &Topology, config: &Config) -> Result<Job> {
        Communicator::join(&self.npu, topology, &self.meet(), self.rank, config).and_then(Job::of)
    }

    /// `outcome` must be a failure in flight that has `words`, and names the communicator. Later
    /// calls get the same, and a group of all ranks but `lost` works.
    #[track_caller]
    pub fn assert_failure(
        &self,
        job: &Job,
        outcome: Result<()>,
        (kind, words): (ErrorKind, &[&str]),
        lost: Option<usize>,
    ) -> Error {
        let error = assert_error(outcome, kind, &[words, &["\"world\""]].concat());
        let later = job.comm.barrier(&self.npu.stream().unwrap()).unwrap_err();
        assert_eq!(
            (later.to_string(), later.rank()),
            (error.to_string(), error.rank())
        );
        if self.rank == 0 {
            eprintln!("{error:#}");
        }
        self.meet();
        // There a failed task stops the device's context, which this rank keeps open.
        if self.machine.is_none() && [ErrorKind::Timeout, ErrorKind::Network].contains(&kind) {
            return error;
        }
        let living = (0..job.comm.ranks()).filter(|&rank| Some(rank) != lost);
        let group = job.comm.subgroup(&living.collect::<Vec<_>>());
        group
            .and_then(Job::of)
            .and_then(|group| group.sum(5))
            .unwrap();
        error
    }

    /// Waits until a job that cannot start has failed, which a rank of another process learns only
    /// when it calls.
    pub fn first_call(&self, job: Result<Job>) -> Result<()> {
        let outcome = (job.as_ref().map_err(Clone::clone)).and_then(|job| job.sum(1));
        self.meet();
        outcome
    }
}

impl Job {
    pub fn of(comm: Communicator) -> Result<Self> {
        let stream = comm.npu().stream()?;
        Ok(Self { stream, comm })
    }

    /// Enqueues a sum of `count` elements, of which rank `r` has `r + 1`.
    pub fn start_sum(&self, count: usize) -> Result<Buffer> {
        let Self { comm, stream } = self;
        let data = comm.npu().upload(&vec![comm.rank() as i32 + 1; count])?;
        comm.all_reduce(&data, &data, ReduceOp::Sum, stream)?;
        Ok(data)
    }

    /// Whatever is reported as a success must be right.
    pub fn sum(&self, count: usize) -> Result<()> {
        let (data, ranks) = (self.start_sum(count)?, self.comm.ranks() as i32);
        self.stream.synchronize()?;
        assert!(data.to_vec::<i32>()? == vec![ranks * (ranks + 1) / 2; count]);
        Ok(())
    }

    pub fn sums(&self, calls: usize) -> Result<()> {
        (0..calls).try_for_each(|_| self.sum(4))
    }

    /// Waits for a call that may have been refused already.
    pub fn finish<T>(&self, called: Result<T>) -> Result<()> {
        called.and_then(|_kept| self.stream.synchronize())
    }
}
