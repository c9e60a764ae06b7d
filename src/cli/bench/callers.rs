//! Who calls for the ranks. The timed loops are here.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jumar::testing::{Cluster, InjectedFault, Mode};
use jumar::topology::Topology;
use jumar::{Config, Engine, ErrorKind, Result};

use super::args::Callers;
use super::case::Case;
use super::part::Part;
use super::values::Values;
use crate::faults::FaultArgs;
use crate::watch::Watch;

/// How long the first thread waits for the last to start.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The ranks of a job, wherever they run.
pub trait Ranks {
    /// Gives them a communicator with these settings.
    fn configure(&mut self, config: &Config) -> Result<()>;

    /// Gives those of this process their parts in `case`.
    fn seat(&self, case: &Case) -> Result<Box<dyn Team + '_>>;
}

/// From the first rank's start to the last rank's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed {
    pub wall: Duration,
    /// Where a simulation's clock can be read.
    pub modelled: Option<Duration>,
}

/// All ranks of a case, wherever they run. Each method returns when every rank has finished it.
pub trait Team {
    /// Makes the links by one call. Gives the algorithm that ran and its engine, or why the call is refused.
    fn first_call(&self) -> Result<(String, Engine)>;

    /// Gives every rank the inputs of `round`, and poisons its output.
    fn load(&self, round: u64) -> Result<()>;

    /// Calls and synchronises `iterations` times.
    fn time(&self, iterations: u32) -> Result<Elapsed>;

    /// Queues `calls` in a row between two events. Gives the slowest device's time, if there is one.
    fn time_on_device(&self, _calls: u32) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// How many elements of all outputs are not those of `round`.
    fn count_wrong(&self, round: u64) -> Result<u64>;

    /// Ends the last case of a job, after which the process exits.
    fn end_job(self: Box<Self>) {}
}

/// Mock ranks that are all in this process.
pub struct InProcess<'a> {
    callers: Callers,
    topology: &'a Topology,
    mode: Mode,
    watch: &'a Watch,
    cluster: Option<Cluster>,
    /// Each machine gets them all.
    faults: FaultArgs,
    unfired: Vec<InjectedFault>,
}

struct Local<'a> {
    callers: Callers,
    cluster: &'a Cluster,
    case: Case,
    parts: Vec<Part<'a>>,
}

impl<'a> InProcess<'a> {
    pub fn new(callers: Callers, topology: &'a Topology, mode: Mode, watch: &'a Watch) -> Self {
        Self {
            callers,
            topology,
            mode,
            watch,
            cluster: None,
            faults: FaultArgs::default(),
            unfired: Vec::new(),
        }
    }

    pub fn with_faults(mut self, faults: &FaultArgs) -> Self {
        (self.faults, self.unfired) = (faults.clone(), faults.all.clone());
        self
    }

    /// The faults that have fired on none so far.
    pub fn unfired(&mut self) -> &[InjectedFault] {
        if let Some(cluster) = &self.cluster {
            let here = cluster.machine().report().unfired;
            self.unfired.retain(|fault| here.contains(fault));
        }
        &self.unfired
    }
}

impl Ranks for InProcess<'_> {
    /// On a new machine, so that a seed does to an algorithm in a list what it does to it alone.
    fn configure(&mut self, config: &Config) -> Result<()> {
        self.unfired();
        self.cluster = None;
        let machine = self.watch.machine(self.topology, self.mode)?;
        self.faults.inject(&machine)?;
        self.cluster = Some(Cluster::on(&machine, self.topology, config)?);
        Ok(())
    }

    fn seat(&self, case: &Case) -> Result<Box<dyn Team + '_>> {
        let cluster = self.cluster.as_ref().expect("ranks are configured first");
        let ranks = cluster.ranks().iter();
        let parts = ranks.map(|rank| Part::new(case, &rank.comm, &rank.stream));
        Ok(Box::new(Local {
            callers: self.callers,
            cluster,
            case: *case,
            parts: parts.collect::<Result<_>>()?,
        }))
    }
}

impl Team for Local<'_> {
    fn first_call(&self) -> Result<(String, Engine)> {
        // One end of a transfer can be refused, while others wait for it.
        let abort = |error: &_| self.cluster.ranks()[0].comm.abort(error);
        time_single(&self.parts, 1).inspect_err(abort)?;
        Ok(self.parts[0].last_method())
    }

    fn load(&self, round: u64) -> Result<()> {
        let values = Values::new(&self.case, round);
        self.parts.iter().try_for_each(|part| part.load(&values))
    }

    fn time(&self, iterations: u32) -> Result<Elapsed> {
        let start = self.cluster.now();
        let wall = match self.callers {
            Callers::Single => time_single(&self.parts, iterations),
            _ => time_threads(self.cluster, &self.parts, iterations),
        }?;
        let modelled = self
            .cluster
            .now()
            .zip(start)
            .map(|(end, start)| end - start);
        Ok(Elapsed { wall, modelled })
    }

    fn count_wrong(&self, round: u64) -> Result<u64> {
        let (values, parts) = (Values::new(&self.case, round), self.parts.iter());
        parts.map(|part| part.count_wrong(&values)).sum()
    }

    /// Nobody else has anything of this machine, and exit frees it far sooner.
    fn end_job(self: Box<Self>) {
        std::mem::forget(self);
    }
}

fn time_single(parts: &[Part], iterations: u32) -> Result<Duration> {
    let callers = parts.iter().map(Part::caller).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    for _ in 0..iterations {
        for caller in &callers {
            caller.enqueue()?;
        }
        for caller in &callers {
            caller.synchronize()?;
        }
    }
    Ok(start.elapsed())
}

fn time_threads(cluster: &Cluster, parts: &[Part], iterations: u32) -> Result<Duration> {
    let callers = parts.iter().map(Part::caller).collect::<Result<Vec<_>>>()?;
    let (gate, epoch) = (Gate::new(parts.len()), Instant::now());
    let spans = cluster.run_threads(|rank| {
        let caller = callers[rank.id];
        gate.pass()?;
        let start = epoch.elapsed();
        for _ in 0..iterations {
            caller.enqueue()?;
            caller.synchronize()?;
        }
        Ok(start..epoch.elapsed())
    })?;
    let first_start = spans.iter().map(|span| span.start).min();
    let last_end = spans.iter().map(|span| span.end).max();
    Ok(last_end.unwrap_or_default() - first_start.unwrap_or_default())
}

/// Keeps the starting of threads out of the time. A `Barrier` would hang if one failed to start.
struct Gate {
    absent: Mutex<usize>,
    opened: Condvar,
}

impl Gate {
    fn new(threads: usize) -> Self {
        Self {
            absent: Mutex::new(threads),
            opened: Condvar::new(),
        }
    }

    fn pass(&self) -> Result<()> {
        let mut absent = self.absent.lock().unwrap_or_else(PoisonError::into_inner);
        *absent -= 1;
        if *absent == 0 {
            self.opened.notify_all();
        }
        let waited = (self.opened).wait_timeout_while(absent, START_TIMEOUT, |absent| *absent > 0);
        match *waited.unwrap_or_else(PoisonError::into_inner).0 {
            0 => Ok(()),
            absent => Err(ErrorKind::Timeout.because(format_args!(
                "{absent} ranks' threads did not start within {START_TIMEOUT:?}"
            ))),
        }
    }
}
