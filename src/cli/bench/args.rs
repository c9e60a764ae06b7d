//! The options of `jumar bench`, and the cases that they ask for.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use jumar::{Collective, Config, DataType, ReduceOp, Transport};

use super::case::Case;
use crate::machine::{MachineArgs, parse_name};

const DEFAULT_MIN_BYTES: u64 = 8 << 10;
const DEFAULT_MAX_BYTES: u64 = 64 << 20;
const MAX_BYTES: u64 = 1 << 40;
const MAX_SIZES: usize = 1000;
const MAX_ITERATIONS: i64 = 1_000_000_000;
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
    /// all-reduce, all-gather, reduce-scatter, all-to-all or broadcast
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
    /// Timed calls of each size [default: as many as take 0.1 s]
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_ITERATIONS))]
    pub(super) iters: Option<u32>,
    /// Untimed calls before those [default: as many as take 0.02 s]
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
    /// The rank that broadcasts
    #[arg(short, long, value_name = "RANK", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u32))]
    root: u32,
    #[arg(long, value_name = "NAME", default_value = "auto", help = algorithm_help())]
    pub(super) algorithm: String,
    /// What runs the algorithm on the device
    #[arg(long, value_enum, default_value_t = Engine::Auto)]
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
    /// How to print the results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub(super) format: Format,
    #[command(flatten)]
    pub(super) machine: MachineArgs,
    /// What the vendor backend has found.
    #[arg(skip)]
    pub(super) site: Site,
}

/// Where a job runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub is_drop_in: bool,
    /// Then the ranks share no clock.
    pub spans_hosts: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Engine {
    Auto,
    Stream,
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

    pub(super) fn config(&self) -> Config {
        let mut config = Config::default();
        config.algorithm = Some(self.algorithm.clone());
        config.transport = self.transport;
        config.timeout = TIMEOUT;
        config.staging_bytes = self.site.is_drop_in.then_some(DROP_IN_STAGING_BYTES);
        config
    }

    /// A case for each size, from the smallest up. There is at least one.
    pub(super) fn cases(&self, ranks: usize) -> Result<Vec<Case>> {
        let (collective, dtype, root) = (self.collective, self.datatype, self.root as usize);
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
        let block_step = Case::blocks(collective, ranks) as u64 * dtype.size();
        let case = |bytes: u64| Case {
            collective,
            dtype,
            op: collective.reduces().then_some(self.op),
            root,
            ranks,
            count: (bytes / block_step).max(1) as usize,
            buffers: self.buffers,
            in_place: self.in_place,
        };
        Ok(self.sizes()?.into_iter().map(case).collect())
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
    format!("auto, {}, or a family such as mesh", names.join(", "))
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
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

fn parse_type(text: &str) -> Result<DataType, String> {
    let own = DataType::ALL.iter().map(|&dtype| (dtype.name(), dtype));
    let names: Vec<_> = own.chain(TYPE_ALIASES.iter().copied()).collect();
    parse_name(text, &names, |(name, _)| name).map(|(_, dtype)| dtype)
}
