//! `--backend vendor`: a thread for each local device, or this process as one rank of a launcher's.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use jumar::hal::vendor::Runtime;
use jumar::testing::Mode;
use jumar::topology::MAX_RANKS;
use jumar::{Communicator, Rendezvous, Stream};

use super::args::{Callers, Site};
use super::joined::Member;
use super::launcher::{Launch, variable};
use super::{BenchArgs, Job, classify, whereabouts};
use crate::doctor::is_drop_in;
use crate::exec::SEED_VARIABLE;

struct Run {
    job: Job,
    runtime: &'static Runtime,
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
    let outcome = Run::new(args, runtime, launch.as_ref()).and_then(|run| match &launch {
        Some(launch) => run.run_as_process(launch, out),
        None => run.run_as_threads(out),
    });
    let finalized = runtime.finalize().map_err(classify);
    outcome.and(finalized)
}

fn check_options(args: &BenchArgs, launch: Option<&Launch>) -> Result<()> {
    if let Some(preset) = args.machine.preset {
        bail!("--topology {preset} makes a mock machine: give it to `jumar exec` instead");
    }
    let trace = args.trace.as_ref().map(|_| "--trace");
    if let Some(option) = args.machine.mode_option().or(trace) {
        bail!("{option} is for a mock machine: give it to `jumar exec` instead");
    }
    ensure!(
        args.faults.all.is_empty(),
        "--fault is for a mock machine: give it to `jumar exec` instead"
    );
    ensure!(!args.timing_only, "--timing-only needs --backend mock");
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

/// How `jumar exec` runs the machine behind the drop-in.
fn mode_of_drop_in() -> Result<Mode> {
    let seed = variable(SEED_VARIABLE).map(|text| {
        text.parse()
            .with_context(|| format!("{SEED_VARIABLE} is {text:?}, expected a number"))
    });
    Ok(seed.transpose()?.map_or(Mode::Fast, Mode::sim))
}

impl Run {
    fn new(args: &BenchArgs, runtime: &'static Runtime, launch: Option<&Launch>) -> Result<Self> {
        if let Some(chip) = args.machine.chip.filter(|&chip| chip != runtime.chip()) {
            bail!("--chip {chip}: the devices are of the {}", runtime.chip());
        }
        let mut args = args.clone();
        args.callers = Some(launch.map_or(Callers::Threads, |_| Callers::Processes));
        let is_drop_in = is_drop_in(runtime.libraries()[0]);
        args.site = Site {
            is_drop_in,
            mode: if is_drop_in {
                mode_of_drop_in()?
            } else {
                Mode::Fast
            },
            spans_hosts: launch.is_some_and(|launch| launch.spans_hosts),
        };
        let ranks = launch.map(|launch| launch.ranks).or(args.machine.ranks());
        let topology = whereabouts::topology(&args.machine, runtime, ranks, args.site.spans_hosts)?;
        Ok(Self {
            job: Job::new(args, topology)?,
            runtime,
        })
    }

    fn run_as_process(&self, launch: &Launch, out: &mut dyn Write) -> Result<()> {
        let is_drop_in = self.job.args.site.is_drop_in;
        let device = match self.runtime.device_count() as usize {
            // The launcher shows each process its own.
            1 => 0,
            // Every process sees the devices of all servers.
            visible if is_drop_in && visible >= launch.ranks => launch.rank,
            _ => launch.local_rank,
        };
        let rank = self.join(&launch.rendezvous(is_drop_in)?, launch.rank, device)?;
        let mut member = self.member(&rank);
        member.run(out).inspect_err(|error| member.abort(error))
    }

    fn run_as_threads(&self, out: &mut dyn Write) -> Result<()> {
        let (count, visible) = (self.job.topology.ranks(), self.runtime.device_count());
        ensure!(
            count <= visible as usize,
            "the job has {count} ranks, and {visible} devices are visible: lower --ranks, or start \
             a process for each rank with mpirun, srun or torchrun"
        );
        let rendezvous = Rendezvous::in_process();
        let ranks = (0..count).map(|rank| self.join(&rendezvous, rank, rank));
        let ranks = ranks.collect::<Result<Vec<_>>>()?;
        let first_error = OnceLock::new();
        let fail = |member: &Member, error| member.abort(first_error.get_or_init(|| error));
        let act = |rank: &Rank, out: &mut dyn Write| {
            let mut member = self.member(rank);
            match catch_unwind(AssertUnwindSafe(|| member.run(out))) {
                Ok(outcome) => outcome.unwrap_or_else(|error| fail(&member, error)),
                Err(panic) => {
                    member.abort(&anyhow::anyhow!("its thread panicked"));
                    resume_unwind(panic)
                }
            }
        };
        thread::scope(|scope| {
            for (id, rank) in ranks.iter().enumerate().skip(1) {
                let thread = thread::Builder::new().name(format!("rank-{id}"));
                let started = thread.spawn_scoped(scope, || act(rank, &mut io::sink()));
                if let Err(error) = started.context(format!("cannot start rank {id}'s thread")) {
                    return fail(&self.member(rank), error);
                }
            }
            act(&ranks[0], out);
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }

    fn join(&self, rendezvous: &Rendezvous, rank: usize, device: usize) -> Result<Rank> {
        let join = || -> jumar::Result<_> {
            let (device, config) = (
                self.runtime.open(device as u32)?,
                self.job.args.usual_config(),
            );
            let stream = device.npu().stream()?;
            let comm =
                Communicator::join(device.npu(), &self.job.topology, rendezvous, rank, &config)?;
            Ok(Rank { stream, comm })
        };
        join().map_err(|error| classify(error.context(format_args!("rank {rank}"))))
    }

    fn member<'a>(&'a self, rank: &'a Rank) -> Member<'a> {
        Member::new(&self.job, &rank.comm, &rank.stream, None)
    }
}
