//! `jumar plan` and `jumar check`: the plan that a call would run, and a plan of the user's own.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jumar::mock::Mode;
use jumar::plan::{self, CheckedPlan, LoadError};
use jumar::topology::{Preset, Topology};
use jumar::{Chip, Collective, Config, DataType, ErrorKind, PlanRequest, ReduceOp, testing};
use jumar_hal::Costs;

use crate::Fault;
use crate::bench::{Buffers, parse_size, parse_type};
use crate::machine::{MachineArgs, parse_name};

/// Larger plans are summed up, unless one rank is asked for.
const MAX_LISTED_RANKS: usize = 16;

/// The options of `jumar plan`.
#[derive(Debug, clap::Args)]
pub struct PlanArgs {
    /// Such as all-reduce; any but all-to-all-v and send-recv, which have no plan
    #[arg(value_parser = |text: &str| parse_name(text, Collective::ALL, Collective::name))]
    collective: Collective,
    /// One name, as for `jumar bench`
    #[arg(long, value_name = "NAME", default_value = "auto")]
    algorithm: String,
    /// Show what is made of a plan of your own, on this machine
    #[arg(long, value_name = "FILE", conflicts_with = "algorithm")]
    plan: Option<PathBuf>,
    /// What runs the call on the device; ccu lists each die's kernel instead of a plan
    #[arg(long, value_enum, default_value_t = Engine::Stream)]
    engine: Engine,
    /// The size of a rank's larger buffer, in bytes, with K, M or G
    #[arg(
        short,
        long,
        alias = "minbytes",
        value_name = "SIZE",
        default_value = "1M"
    )]
    #[arg(value_parser = parse_size)]
    bytes: u64,
    /// The type of the elements
    #[arg(short, long, value_name = "TYPE", default_value = "fp32", value_parser = parse_type)]
    datatype: DataType,
    /// sum, prod, max or min; only a kernel depends on it
    #[arg(short, long, value_name = "OP", default_value = "sum")]
    #[arg(value_parser = |text: &str| parse_name(text, ReduceOp::ALL, ReduceOp::name))]
    op: ReduceOp,
    /// The root, where the collective has one [default: the plan file's, else 0]
    #[arg(short, long, value_name = "RANK")]
    root: Option<usize>,
    /// Whether peers reach the buffers directly, or through a staging area
    #[arg(long, value_enum, default_value_t = Buffers::Registered)]
    buffers: Buffers,
    /// Send from and receive into one buffer
    #[arg(long)]
    in_place: bool,
    /// Cut the data into 1 to 32 segments [default: the cheapest number]
    #[arg(long, value_name = "N")]
    segments: Option<u32>,
    /// List this rank alone [default: all of up to 16 ranks, else none; rank 0 of a kernel in text]
    #[arg(long, value_name = "RANK")]
    rank: Option<usize>,
    /// json is what `jumar check` and `jumar bench --plan` read
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    machine: MachineArgs,
}

/// The options of `jumar check`.
#[derive(Debug, clap::Args)]
pub struct CheckArgs {
    /// A plan, as steps or as programs
    #[arg(value_name = "PLAN.json")]
    file: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Engine {
    Stream,
    Ccu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Prints the plan that a call would run.
pub fn run(args: &PlanArgs, out: &mut dyn Write) -> Result<()> {
    let (collective, mut machine) = (args.collective, args.machine.clone());
    let mut config = Config::default();
    if let Some(path) = &args.plan {
        config
            .plans
            .push(load_for(path, collective, args.root, &mut machine)?);
    }
    config.algorithm = Some(args.algorithm.clone());
    (config.dims, config.segments) = (machine.dims(), args.segments);
    let topology = machine.topology()?;
    let ranks = topology.ranks();
    config
        .plans
        .iter()
        .try_for_each(|plan| check_ranks(plan, ranks))?;
    if let Some(rank) = args.rank {
        ensure!(
            rank < ranks,
            "--rank {rank}: expected a rank from 0 to {}",
            ranks - 1
        );
        ensure!(
            args.format == Format::Text || args.engine == Engine::Ccu,
            "--rank: JSON always has all ranks"
        );
    }

    let blocks = collective
        .send_blocks(ranks)
        .max(collective.recv_blocks(ranks));
    let count = args.bytes / (blocks.max(1) as u64 * args.datatype.size());
    let mut request = PlanRequest::new(
        collective,
        count,
        costs_of(topology.chip(), machine.mode()?)?,
    );
    request.root = args
        .root
        .or(config.plans.first().map(CheckedPlan::root))
        .unwrap_or(0);
    (request.dtype, request.op) = (args.datatype, args.op);
    request.buffers = match args.buffers {
        Buffers::Plain => plan::Buffers::Plain,
        Buffers::Registered => plan::Buffers::Registered {
            in_place: args.in_place,
        },
    };
    if args.engine == Engine::Ccu {
        request.buffers = plan::Buffers::Registered {
            in_place: args.in_place,
        };
        return write_kernels(args, &request, (&topology, &config), out);
    }
    let plan = request
        .plan(&topology, &config)
        .map_err(|error| match error.kind() {
            ErrorKind::Internal => Fault(error.to_string()).into(),
            _ => anyhow::Error::from(error),
        })?;

    if args.format == Format::Json {
        return Ok(plan.write_json(out)?);
    }
    write_summary(&plan, out)?;
    let listed = match args.rank {
        Some(rank) => rank..rank + 1,
        None if ranks <= MAX_LISTED_RANKS => 0..ranks,
        None => return Ok(writeln!(out, "\n--rank R lists a rank's operations")?),
    };
    for rank in listed {
        writeln!(out, "\nrank {rank}")?;
        plan.listing(rank)
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(())
}

/// A kernel has hundreds of instructions, so text lists one rank.
fn write_kernels(
    args: &PlanArgs,
    request: &PlanRequest,
    (topology, config): (&Topology, &Config),
    out: &mut dyn Write,
) -> Result<()> {
    let ranks = topology.ranks();
    if args.format == Format::Text {
        let (kernel, runs) = request.kernel(topology, config, args.rank.unwrap_or(0))?;
        write!(out, "{}", kernel.program().listing(&runs)?)?;
        if args.rank.is_none() {
            writeln!(out, "\n--rank R lists another rank's")?;
        }
        return Ok(());
    }
    let program = |rank| {
        let (kernel, runs) = request.kernel(topology, config, rank)?;
        let dies = kernel.program().listing_json(&runs)?;
        Ok(format!(r#"{{"rank": {rank}, "dies": {dies}}}"#))
    };
    let listed = args.rank.map_or(0..ranks, |rank| rank..rank + 1);
    let programs = listed.map(program).collect::<Result<Vec<_>>>()?.join(",\n");
    let collective = args.collective;
    let head = format!(r#""engine": "ccu", "collective": "{collective}", "ranks": {ranks}"#);
    Ok(writeln!(
        out,
        "{{\"format_version\": 1, {head}, \"programs\": [\n{programs}\n]}}"
    )?)
}

/// Checks a plan file.
pub fn check(args: &CheckArgs, out: &mut dyn Write) -> Result<()> {
    write_summary(&load(&args.file)?, out)
}

fn write_summary(plan: &CheckedPlan, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(out, "{plan}\ncheck             passed")?)
}

/// A plan that fails the check is a [`Fault`], and a malformed file is bad input.
fn load(path: &Path) -> Result<CheckedPlan> {
    CheckedPlan::load(path).map_err(|error| match error {
        LoadError::Violation(violation) => {
            let (path, property) = (path.display(), violation.property());
            Fault(format!("{path} fails the {property} check: {violation}")).into()
        }
        malformed => malformed.into(),
    })
}

/// Loads `--plan`, which must be for the call that the other options describe. Where they name no
/// number of ranks, `machine` gets the plan's.
pub fn load_for(
    path: &Path,
    collective: Collective,
    root: Option<usize>,
    machine: &mut MachineArgs,
) -> Result<CheckedPlan> {
    let (plan, path) = (load(path)?, path.display());
    let (own, own_root, own_ranks) = (plan.collective(), plan.root(), plan.ranks());
    ensure!(
        own == collective,
        "--plan {path} is for {own}, not {collective}"
    );
    if let Some(root) = root.filter(|_| collective.has_root()) {
        ensure!(
            root == own_root,
            "--plan {path} is for root {own_root}, not {root}"
        );
    }
    if machine.ranks().is_none() && machine.rank_table.is_none() && machine.topo_file.is_none() {
        machine.ranks = Some(own_ranks);
    }
    Ok(plan)
}

/// A communicator would pass over a plan for another number of ranks.
pub fn check_ranks(plan: &CheckedPlan, ranks: usize) -> Result<()> {
    let own = plan.ranks();
    ensure!(own == ranks, "--plan is for {own} ranks, not {ranks}");
    Ok(())
}

/// All devices of a mock have the same costs, so one device tells them.
fn costs_of(chip: Chip, mode: Mode) -> Result<Costs> {
    let machine = testing::machine_in(&Topology::preset(Preset::for_chip(chip), 1)?, mode)?;
    Ok(machine.npu(0)?.info().costs)
}
