//! `jumar bench`: times a collective over a range of sizes, and checks its results.
//!
//! The options make a `case` of each size. Each rank has a `part` in it, whose data comes from
//! `values` by way of a `pattern`. The `callers` drive the parts, `measure` says how often, and
//! `report` prints the outcome.

mod args;
mod callers;
mod case;
mod measure;
mod part;
mod pattern;
mod report;
#[cfg(test)]
mod tests;
mod values;

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use jumar::testing::Cluster;
use jumar::topology::Topology;
use jumar::{Config, ErrorKind};

use self::args::Backend;
pub use self::args::BenchArgs;
use self::case::Case;
use self::report::Report;
use crate::Fault;

/// How long a rank waits for another. One call can take a minute in an unoptimised build.
const TIMEOUT: Duration = Duration::from_secs(300);
/// Allows for a rank's rings, its staging area and its share of the checking.
const RANK_OVERHEAD_BYTES: u64 = 2 << 20;

/// Prints a row for each size to `out`, as soon as it has been measured.
pub fn run(args: &BenchArgs, out: &mut dyn Write) -> Result<()> {
    let topology = args.machine.topology()?;
    let cases = args.cases(topology.ranks())?;
    if let Some(largest) = cases.last() {
        check_room(largest, jumar::mock::available_memory())?;
    }
    let cluster = start(args, &topology).map_err(classify)?;
    let mut report = Report::new(args, &topology, out);
    let swept = sweep(args, &cluster, &cases, &mut report);
    let finished = report.finish(swept.is_ok());
    verdict(report.wrong(), swept.and(finished.map_err(Into::into)))
}

fn check_room(case: &Case, available_bytes: u64) -> Result<()> {
    let each = case.allocated_bytes() + RANK_OVERHEAD_BYTES;
    let needed = each.saturating_mul(case.ranks as u64);
    ensure!(
        needed <= available_bytes,
        "{} of {} on {} ranks needs {} of memory, and {} are available; lower -e or --ranks",
        case.collective,
        BinaryBytes(case.bytes()),
        case.ranks,
        BinaryBytes(needed),
        BinaryBytes(available_bytes)
    );
    Ok(())
}

fn start(args: &BenchArgs, topology: &Topology) -> jumar::Result<Cluster> {
    let mut config = Config::default();
    config.algorithm = Some(args.algorithm.clone());
    config.transport = args.transport;
    config.timeout = TIMEOUT;
    match args.backend {
        Backend::Mock => Cluster::with_config(topology, &config),
    }
}

fn sweep(args: &BenchArgs, cluster: &Cluster, cases: &[Case], report: &mut Report) -> Result<()> {
    // It is drawn only between sizes: a ticking thread would compete with the ranks.
    let progress = ProgressBar::new(cases.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    for case in cases {
        progress.set_message(BinaryBytes(case.bytes()).to_string());
        progress.force_draw();
        let measured = callers::seat(args.callers, cluster, case)
            .and_then(|team| measure::measure(&*team, args.iters, args.warmup_iters))
            .map_err(|error| classify(error.context(format_args!("at {} bytes", case.bytes()))))?;
        progress.suspend(|| report.row(case, &measured))?;
        progress.inc(1);
    }
    Ok(())
}

/// Tells a job that the machine refuses from one that failed on it.
fn classify(error: jumar::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::Unsupported | ErrorKind::Exhausted => error.into(),
        _ => Fault(error.to_string()).into(),
    }
}

/// Wrong elements make a fault of any run, even of one that a closed pipe cut short.
fn verdict(wrong: u64, outcome: Result<()>) -> Result<()> {
    match (wrong, outcome) {
        (0, outcome) => outcome,
        (_, Ok(())) => Err(Fault(format!("wrong elements: {wrong}")).into()),
        (_, Err(error)) => Err(Fault(format!("wrong elements: {wrong}, then: {error:#}")).into()),
    }
}
