//! The options of `jumar bench`, and the cases that they ask for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use jumar::ccu::Kind;
use jumar::plan::CheckedPlan;
use jumar::testing::Mode;
use jumar::{Collective, Config, DataType, Engine, ReduceOp, Transport};

use super::case::{Case, is_batch};
use crate::faults::FaultArgs;
use crate::machine::{MachineArgs, parse_name};

pub const AUTO: &str = "auto";
const ALL: &str = "all";
/// The one name that changes how a batch of sends and receives runs.
pub const PAIRWISE: &str = "pairwise";
const DEFAULT_MIN_BYTES: u64 = 8 << 10;
const DEFAULT_MAX_BYTES: u64 = 64 << 20;
const MAX_BYTES: u64 = 1 << 40;
const MAX_SIZES: usize = 1000;
const MAX_ITERATIONS: i64 = 1_000_000_000;
const MAX_SEGMENTS: i64 = 32;
const MAX_THREADS: usize = 4096;
/// The command holds a socket for each, and may have only 1024 descriptors.
const MAX_PROCESSES: usize = 512;
/// How long a rank waits for another. One call can take a minute in an unoptimised build.
const TIMEOUT: Duration = Duration::from_secs(300);
/// As on the mock. A chip's would take 200 MiB of this computer's memory for each rank.
const DROP_IN_STAGING_BYTES: u64 = 1 << 20;

/// What hccl_test and nccl-tests call the types that have another name here.
const TYPE_ALIASES: &[(&str, DataType)] = &[
    ("float", DataType::F32),
    ("half", DataType::F16),
    ("double", DataType::F64),
    ("bfp16", DataType::Bf16),
    ("bfloat16", DataType::Bf16),
    ("f8e4m3", DataType::F8E4M3),
    ("f8e5m2", DataType::F8E5M2),
];

/// The options of `jumar bench`.
#[derive(Clone, Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct BenchArgs {
    /// all-reduce, all-gather, reduce-scatter, all-to-all, broadcast, reduce, scatter, gather,
    /// all-gather-v, reduce-scatter-v, all-to-all-v, send-recv or barrier
    #[arg(value_parser = |text: &str| parse_name(text, Collective::ALL, Collective::name))]
    pub(super) collective: Collective,
    /// The first size of a rank's larger buffer, in bytes, with K, M or G [default: 8K]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size)]
    minbytes: Option<u64>,
    /// No size is larger [default: 64M]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size)]
    maxbytes: Option<u64>,
    /// Each size is this many times the one before
    #[arg(short = 'f', long, value_name = "FACTOR", default_value_t = 2.0)]
    #[arg(value_parser = parse_factor)]
    stepfactor: f64,
    /// Timed calls of each size [default: as many as take 0.1 s; in sim, 2]
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_ITERATIONS))]
    pub(super) iters: Option<u32>,
    /// Untimed calls before those [default: as many as take 0.02 s; in sim, 0]
    #[arg(short, long = "warmup_iters", alias = "warmup-iters", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(0..=MAX_ITERATIONS))]
    pub(super) warmup_iters: Option<u32>,
    /// fp16, bf16, fp32, fp64, int8 to uint64, hif8 or fp8*, or a name from nccl-tests or hccl_test
    #[arg(short, long, value_name = "TYPE", default_value = "fp32", value_parser = parse_type)]
    datatype: DataType,
    /// sum, prod, max or min
    #[arg(short, long, default_value = "sum")]
    #[arg(value_parser = |text: &str| parse_name(text, ReduceOp::ALL, ReduceOp::name))]
    op: ReduceOp,
    /// The root of broadcast, reduce, scatter or gather [default: the plan's, else 0]
    #[arg(short, long, value_name = "RANK")]
    #[arg(value_parser = value_parser!(u32))]
    root: Option<u32>,
    #[arg(long, value_name = "NAME,..", default_value = AUTO, help = algorithm_help())]
    #[arg(value_delimiter = ',', value_parser = parse_algorithm)]
    algorithm: Vec<String>,
    /// Check and run a plan of your own; it gives the default root and number of ranks
    #[arg(long, value_name = "FILE", conflicts_with = "algorithm")]
    plan: Option<PathBuf>,
    #[arg(skip)]
    checked_plan: Option<CheckedPlan>,
    /// Cut the data into 1 to 32 segments, so that an algorithm's phases overlap
    /// [default: the cheapest number]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SEGMENTS))]
    pub(super) segments: Option<u32>,
    /// What runs the algorithm on the device: auto, stream or ccu
    #[arg(long, default_value = "auto")]
    #[arg(value_parser = |text: &str| parse_name(text, Engine::ALL, Engine::name))]
    pub(super) engine: Engine,
    /// What the devices are
    #[arg(long, value_enum, default_value_t = Backend::Mock)]
    pub(super) backend: Backend,
    /// Whether one thread calls for all ranks, or each has its own thread or process
    /// [default: single on the mock; else threads, or processes under a launcher]
    #[arg(long, value_enum)]
    pub(super) callers: Option<Callers>,
    /// Whether peers reach the buffers directly, or through a staging area
    #[arg(long, value_enum, default_value_t = Buffers::Registered)]
    pub(super) buffers: Buffers,
    /// Send from and receive into one buffer
    #[arg(long)]
    pub(super) in_place: bool,
    /// auto, mapped or ub
    #[arg(long, default_value = "auto")]
    #[arg(value_parser = |text: &str| parse_name(text, Transport::ALL, Transport::name))]
    pub(super) transport: Transport,
    /// Implies sim. Move and check no data, so that sizes can exceed this computer's memory
    #[arg(long)]
    pub(super) timing_only: bool,
    /// Also draw time and bus bandwidth against size, a line for each algorithm
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,
    /// Also write every task and its time, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    pub(super) trace: Option<PathBuf>,
    /// How to print the results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub(super) format: Format,
    #[command(flatten)]
    pub(super) machine: MachineArgs,
    #[command(flatten)]
    pub(super) faults: FaultArgs,
    /// What the backend has found.
    #[arg(skip)]
    pub(super) site: Site,
}

/// Where a job runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub is_drop_in: bool,
    /// Of the mock, also where it lies behind the drop-in.
    pub mode: Mode,
    /// Then the ranks share no clock.
    pub spans_hosts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    Mock,
    Vendor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Callers {
    Single,
    Threads,
    Processes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Buffers {
    Registered,
    Plain,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

impl BenchArgs {
    pub(super) fn callers(&self) -> Callers {
        self.callers.unwrap_or(Callers::Single)
    }

    /// Loads `--plan`, and fills in what it implies.
    pub(super) fn with_plan(&self) -> Result<Self> {
        let mut args = self.clone();
        let Some(path) = &self.plan else {
            return Ok(args);
        };
        let root = self.root.map(|root| root as usize);
        let plan = crate::plan::load_for(path, self.collective, root, &mut args.machine)?;
        ensure!(
            self.segments.is_none() || plan.buffers().is_none(),
            "--segments: the programs of {} run as written",
            path.display()
        );
        if self.backend == Backend::Vendor {
            // There the devices or the launcher tell the ranks.
            args.machine.ranks = self.machine.ranks;
        }
        (args.root, args.checked_plan) = (Some(plan.root() as u32), Some(plan));
        Ok(args)
    }

    /// How the mock is to run.
    pub(super) fn mode(&self) -> Result<Mode> {
        if !self.timing_only {
            return self.machine.mode();
        }
        ensure!(
            self.callers() != Callers::Processes,
            "--timing-only moves no data, so processes cannot swap their times: expected --callers single or threads"
        );
        ensure!(
            !self.faults.flips_bits(),
            "--timing-only moves no data, so no bit can flip"
        );
        self.machine.simulation("--timing-only", true)
    }

    /// Whether an algorithm that cannot serve is left out, rather than an error.
    pub(super) fn may_skip(&self, algorithm: &str) -> bool {
        algorithm != AUTO && !self.algorithm.iter().any(|named| named == algorithm)
    }

    /// Each once, in the order given.
    pub(super) fn algorithms(&self) -> Result<Vec<String>> {
        let collective = self.collective;
        let has_effect = |name: &&str| !is_batch(collective) || [AUTO, PAIRWISE].contains(name);
        let has_engine = |name: &&str| self.engine != Engine::Ccu || name.starts_with("mesh");
        let mut algorithms = Vec::<String>::new();
        for named in &self.algorithm {
            let names = match named.as_str() {
                ALL => [AUTO]
                    .into_iter()
                    .chain(jumar::algorithm_names().filter(has_engine))
                    .filter(has_effect)
                    .collect(),
                name => vec![name],
            };
            for name in names {
                ensure!(
                    has_effect(&name),
                    "--algorithm {name}: {collective} runs as sends and receives, and expects {AUTO} or {PAIRWISE}"
                );
                if !algorithms.iter().any(|known| known == name) {
                    algorithms.push(name.into());
                }
            }
        }
        Ok(algorithms)
    }

    /// The settings of the communicator under test.
    pub(super) fn config(&self, algorithm: &str) -> Config {
        let mut config = self.usual_config();
        config.algorithm = (algorithm != AUTO).then(|| algorithm.into());
        (config.dims, config.segments) = (self.machine.dims(), self.segments);
        config.plans.extend(self.checked_plan.clone());
        config.engine = self.engine;
        config
    }

    /// Settings that serve every call.
    pub(super) fn usual_config(&self) -> Config {
        let mut config = Config::default();
        config.transport = self.transport;
        if self.engine == Engine::Stream {
            config.engine = Engine::Stream;
        }
        config.timeout = TIMEOUT;
        config.staging_bytes =
            (self.site.is_drop_in && self.site.mode == Mode::Fast).then_some(DROP_IN_STAGING_BYTES);
        config
    }

    /// A case for each size, from the smallest up. There is at least one.
    pub(super) fn cases(&self, ranks: usize) -> Result<Vec<Case>> {
        let (collective, dtype, root) = (
            self.collective,
            self.datatype,
            self.root.unwrap_or(0) as usize,
        );
        if let Some(plan) = &self.checked_plan {
            crate::plan::check_ranks(plan, ranks)?;
        }
        ensure!(
            self.engine != Engine::Ccu || Kind::ALL.iter().any(|it| it.collective() == collective),
            "--engine ccu: the CCU cannot serve {collective}: \
             it has only all-reduce, all-gather, reduce-scatter and all-to-all"
        );
        ensure!(
            root < ranks,
            "--root {root}: expected a rank from 0 to {}",
            ranks - 1
        );
        ensure!(
            dtype.is_reducible() || !collective.reduces(),
            "--datatype {dtype} can be moved, but not reduced: \
             {collective} expects an integer type, fp16, bf16, fp32 or fp64"
        );
        ensure!(
            self.callers() != Callers::Threads || ranks <= MAX_THREADS,
            "--callers threads: expected at most {MAX_THREADS} ranks, not {ranks}"
        );
        ensure!(
            self.callers() != Callers::Processes
                || self.backend == Backend::Vendor
                || ranks <= MAX_PROCESSES,
            "--callers processes: expected at most {MAX_PROCESSES} ranks, not {ranks}"
        );
        ensure!(
            !(self.in_place && is_batch(collective)),
            "--in-place: {collective} cannot receive where it sends from"
        );
        ensure!(
            self.segments.is_none() || !is_batch(collective),
            "--segments: {collective} runs as sends and receives, which have none"
        );
        let is_barrier = collective == Collective::Barrier;
        ensure!(
            self.plot.is_none() || !is_barrier,
            "--plot draws against size, and a barrier has none"
        );
        let block_step = Case::blocks(collective, ranks) as u64 * dtype.size();
        let case = |bytes: u64| Case {
            collective,
            dtype,
            op: collective.reduces().then_some(self.op),
            root,
            ranks,
            count: bytes
                .checked_div(block_step)
                .map_or(0, |count| count.max(1)) as usize,
            buffers: self.buffers,
            in_place: self.in_place,
        };
        let mut sizes = self.sizes()?;
        if is_barrier {
            sizes.truncate(1);
        }
        Ok(sizes.into_iter().map(case).collect())
    }

    fn sizes(&self) -> Result<Vec<u64>> {
        // A default gives way to the other end, where only that was given.
        let (first, last) = match (self.minbytes, self.maxbytes) {
            (Some(first), last) => (first, last.unwrap_or(DEFAULT_MAX_BYTES.max(first))),
            (None, Some(last)) => (DEFAULT_MIN_BYTES.min(last), last),
            (None, None) => (DEFAULT_MIN_BYTES, DEFAULT_MAX_BYTES),
        };
        ensure!(
            first <= last,
            "--minbytes {first}: expected no more than --maxbytes, which is {last}"
        );
        let factor = self.stepfactor;
        let next = |&size: &u64| {
            let next = ((size as f64 * factor) as u64).max(size + 1);
            (next <= last).then_some(next)
        };
        let sizes = std::iter::successors(Some(first), next);
        let sizes: Vec<_> = sizes.take(MAX_SIZES + 1).collect();
        ensure!(
            sizes.len() <= MAX_SIZES,
            "--stepfactor {factor}: expected at most {MAX_SIZES} sizes from {first} to {last} bytes"
        );
        Ok(sizes)
    }
}

/// A choice as the command line spells it.
pub fn name_of(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().unwrap_or_default();
    value.get_name().to_owned()
}

fn algorithm_help() -> String {
    let names: Vec<_> = jumar::algorithm_names().collect();
    format!(
        "auto, {}, mesh, or one for each dimension such as ring_mesh; several with commas, or all",
        names.join(", ")
    )
}

fn parse_algorithm(text: &str) -> jumar::Result<String> {
    match text.eq_ignore_ascii_case(ALL) {
        true => Ok(ALL.into()),
        false => jumar::algorithm_named(text),
    }
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    (bytes.ok())
        .filter(|bytes| (1..=MAX_BYTES).contains(bytes))
        .ok_or("expected from 1 to 1024G bytes, such as 4096, 8K or 64M")
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    (text.parse().ok())
        .filter(|&factor: &f64| factor.is_finite() && factor > 1.0)
        .ok_or("expected a number above 1")
}

pub fn parse_type(text: &str) -> Result<DataType, String> {
    let own = DataType::ALL.iter().map(|&dtype| (dtype.name(), dtype));
    let names: Vec<_> = own.chain(TYPE_ALIASES.iter().copied()).collect();
    parse_name(text, &names, |(name, _)| name).map(|(_, dtype)| dtype)
}
