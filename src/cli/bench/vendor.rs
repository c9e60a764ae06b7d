//! `--backend vendor`: a thread for each local device, or this process as one rank of a launcher's.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use jumar::hal::vendor::Runtime;
use jumar::topology::{MAX_RANKS, Topology};
use jumar::{Communicator, Rendezvous, Stream};

use super::args::{Callers, Site};
use super::case::Case;
use super::launcher::Launch;
use super::{BenchArgs, classify, joined, whereabouts};
use crate::doctor::is_drop_in;

struct Job {
    args: BenchArgs,
    runtime: &'static Runtime,
    topology: Topology,
    cases: Vec<Case>,
}

struct Rank {
    stream: Stream,
    comm: Communicator,
}

pub fn run(args: &BenchArgs, out: &mut dyn Write) -> Result<()> {
    // One task, such as a shell that Slurm has started, may ask for threads.
    let wants_threads = args.machine.ranks().is_some() || args.callers == Some(Callers::Threads);
    let launch = Launch::of_this_process()?.filter(|launch| launch.ranks > 1 || !wants_threads);
    check_options(args, launch.as_ref())?;
    let runtime = Runtime::load()?;
    let outcome = Job::new(args, runtime, launch.as_ref()).and_then(|job| match &launch {
        Some(launch) => job.run_as_process(launch, out),
        None => job.run_as_threads(out),
    });
    let finalized = runtime.finalize().map_err(classify);
    outcome.and(finalized)
}

fn check_options(args: &BenchArgs, launch: Option<&Launch>) -> Result<()> {
    if let Some(preset) = args.machine.preset {
        bail!("--topology {preset} makes a mock machine: give it to `jumar exec` instead");
    }
    if let Some(option) = args.machine.mode_option() {
        bail!("{option} is for a mock machine: give it to `jumar exec` instead");
    }
    if let Some(ranks) = args.machine.ranks() {
        ensure!(
            (1..=MAX_RANKS).contains(&ranks),
            "--ranks {ranks}: expected 1 to {MAX_RANKS}"
        );
    }
    match (args.callers, launch) {
        (Some(Callers::Single), _) => {
            bail!("--callers single: the vendor backend expects threads or processes")
        }
        (Some(Callers::Processes), None) => bail!(
            "--callers processes: on the vendor backend, start them with mpirun, srun or torchrun"
        ),
        (Some(Callers::Threads), Some(launch)) => bail!(
            "--callers threads: {} has started a process for each rank",
            launch.launcher()
        ),
        _ => {}
    }
    if let (Some(ranks), Some(launch)) = (args.machine.ranks(), launch) {
        let (by, started) = (launch.launcher(), launch.ranks);
        let option = match args.machine.dims() {
            Some(dims) => format!("--dims {dims}"),
            None => format!("--ranks {ranks}"),
        };
        ensure!(ranks == started, "{option}: {by} has started {started}");
    }
    Ok(())
}

impl Job {
    fn new(args: &BenchArgs, runtime: &'static Runtime, launch: Option<&Launch>) -> Result<Self> {
        if let Some(chip) = args.machine.chip.filter(|&chip| chip != runtime.chip()) {
            bail!("--chip {chip}: the devices are of the {}", runtime.chip());
        }
        let mut args = args.clone();
        args.callers = Some(launch.map_or(Callers::Threads, |_| Callers::Processes));
        args.site = Site {
            is_drop_in: is_drop_in(runtime.libraries()[0]),
            spans_hosts: launch.is_some_and(|launch| launch.spans_hosts),
        };
        let ranks = launch.map(|launch| launch.ranks).or(args.machine.ranks());
        let topology = whereabouts::topology(&args.machine, runtime, ranks, args.site.spans_hosts)?;
        Ok(Self {
            cases: args.cases(topology.ranks())?,
            args,
            runtime,
            topology,
        })
    }

    fn run_as_process(&self, launch: &Launch, out: &mut dyn Write) -> Result<()> {
        let is_drop_in = self.args.site.is_drop_in;
        let device = match self.runtime.device_count() as usize {
            // The launcher shows each process its own.
            1 => 0,
            // Every process sees the devices of all servers.
            visible if is_drop_in && visible >= launch.ranks => launch.rank,
            _ => launch.local_rank,
        };
        let rank = self.join(&launch.rendezvous(is_drop_in)?, launch.rank, device)?;
        self.take_part(&rank, out)
            .inspect_err(|error| rank.comm.abort(format_args!("{error:#}")))
    }

    fn run_as_threads(&self, out: &mut dyn Write) -> Result<()> {
        let (count, visible) = (self.topology.ranks(), self.runtime.device_count());
        ensure!(
            count <= visible as usize,
            "the job has {count} ranks, and {visible} devices are visible: lower --ranks, or start \
             a process for each rank with mpirun, srun or torchrun"
        );
        let rendezvous = Rendezvous::in_process();
        let ranks = (0..count).map(|rank| self.join(&rendezvous, rank, rank));
        let ranks = ranks.collect::<Result<Vec<_>>>()?;
        let first_error = OnceLock::new();
        let fail = |rank: &Rank, error| {
            let first: &anyhow::Error = first_error.get_or_init(|| error);
            rank.comm.abort(format_args!("{first:#}"));
        };
        let act = |rank: &Rank, out: &mut dyn Write| match catch_unwind(AssertUnwindSafe(|| {
            self.take_part(rank, out)
        })) {
            Ok(outcome) => outcome.unwrap_or_else(|error| fail(rank, error)),
            Err(panic) => {
                rank.comm.abort("its thread panicked");
                resume_unwind(panic)
            }
        };
        thread::scope(|scope| {
            for (id, rank) in ranks.iter().enumerate().skip(1) {
                let thread = thread::Builder::new().name(format!("rank-{id}"));
                let started = thread.spawn_scoped(scope, || act(rank, &mut io::sink()));
                if let Err(error) = started.context(format!("cannot start rank {id}'s thread")) {
                    return fail(rank, error);
                }
            }
            act(&ranks[0], out);
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }

    fn join(&self, rendezvous: &Rendezvous, rank: usize, device: usize) -> Result<Rank> {
        let join = || -> jumar::Result<_> {
            let (device, config) = (self.runtime.open(device as u32)?, self.args.config());
            let stream = device.npu().stream()?;
            let comm = Communicator::join(device.npu(), &self.topology, rendezvous, rank, &config)?;
            Ok(Rank { stream, comm })
        };
        join().map_err(|error| classify(error.context(format_args!("rank {rank}"))))
    }

    fn take_part(&self, Rank { stream, comm }: &Rank, out: &mut dyn Write) -> Result<()> {
        joined::run(&self.args, &self.topology, &self.cases, comm, stream, out)
    }
}
