//! `jumar bench`: times a collective over a range of sizes, and checks its results.
//!
//! The options make a `case` of each size. Each rank has a `part` in it, whose data comes from
//! `values` by way of a `pattern`. The `callers` drive the parts, `measure` says how often, and
//! `report` prints the outcome. Where ranks are `processes`, each runs `joined` to the others.
//! So it does on the `vendor` backend, where a `launcher` may have started it, and its
//! `whereabouts` come from files or from the devices.

mod args;
mod callers;
mod case;
mod joined;
mod launcher;
mod measure;
mod part;
mod pattern;
mod processes;
mod report;
mod room;
#[cfg(test)]
mod tests;
mod values;
mod vendor;
mod whereabouts;

use std::io::Write;

use anyhow::Result;
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use jumar::ErrorKind;
use jumar::testing::{Cluster, machine_in};
use jumar::topology::Topology;

pub use self::args::BenchArgs;
use self::args::{Backend, Callers};
use self::callers::Team;
use self::case::Case;
use self::measure::Measured;
use self::processes::Ticket;
use self::report::Report;
use crate::Fault;

/// Gives the ranks of this process their parts in a case.
type Seat<'a> = dyn Fn(&Case) -> jumar::Result<Box<dyn Team + 'a>> + 'a;

/// Prints a row for each size to `out`, as soon as it has been measured.
pub fn run(args: &BenchArgs, out: &mut dyn Write) -> Result<()> {
    if args.backend == Backend::Vendor {
        return vendor::run(args, out);
    }
    let topology = args.machine.topology()?;
    let mode = args.machine.mode()?;
    let cases = args.cases(topology.ranks())?;
    if let Some(ticket) = Ticket::of_this_process()? {
        return ticket.serve(args, &topology, &cases, out);
    }
    if let Some(largest) = cases.last() {
        let links = room::network_links(args, &topology);
        room::check_room(largest, links, jumar::mock::available_memory())?;
    }
    match args.callers() {
        Callers::Processes => processes::launch(&topology, mode),
        callers => {
            let machine = machine_in(&topology, mode).map_err(classify)?;
            let cluster = Cluster::on(&machine, &topology, &args.config()).map_err(classify)?;
            let seat = |case: &Case| callers::seat(callers, &cluster, case);
            lead(args, &topology, &cases, &seat, out)
        }
    }
}

/// Measures all cases, and reports on them.
fn lead(
    args: &BenchArgs,
    topology: &Topology,
    cases: &[Case],
    seat: &Seat,
    out: &mut dyn Write,
) -> Result<()> {
    let mut report = Report::new(args, topology, out);
    let swept = sweep(args, seat, cases, &mut report);
    let finished = report.finish(swept.is_ok());
    verdict(report.wrong(), swept.and(finished.map_err(Into::into)))
}

fn sweep(args: &BenchArgs, seat: &Seat, cases: &[Case], report: &mut Report) -> Result<()> {
    // It is drawn only between sizes: a ticking thread would compete with the ranks.
    let progress = ProgressBar::new(cases.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    for case in cases {
        progress.set_message(BinaryBytes(case.bytes()).to_string());
        progress.force_draw();
        let measured = measure_case(args, case, seat)?;
        progress.suspend(|| report.row(case, &measured))?;
        progress.inc(1);
    }
    Ok(())
}

fn measure_case(args: &BenchArgs, case: &Case, seat: &Seat) -> Result<Measured> {
    seat(case)
        .and_then(|team| measure::measure(&*team, args.iters, args.warmup_iters))
        .map_err(|error| classify(error.context(format_args!("at {} bytes", case.bytes()))))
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
