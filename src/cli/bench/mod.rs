//! `jumar bench`: times a collective over a range of sizes, and checks its results.
//!
//! The options make a `case` of each size. Each rank has a `part` in it, whose data comes from
//! `values` by way of a `pattern`. The `callers` drive the parts, `measure` says how often, and
//! `report` and `plot` show the outcome. Where ranks are `processes`, each runs `joined` to the
//! others. So it does on the `vendor` backend, where a `launcher` may have started it, and its
//! `whereabouts` come from files or from the devices.

mod args;
mod callers;
mod case;
mod joined;
mod launcher;
mod measure;
mod part;
mod pattern;
mod plot;
mod processes;
mod report;
mod room;
mod scrutiny;
#[cfg(test)]
mod tests;
mod values;
mod vendor;
mod whereabouts;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use jumar::ErrorKind;
use jumar::topology::Topology;

use self::args::{Backend, Callers, PAIRWISE};
pub use self::args::{BenchArgs, Buffers, parse_size, parse_type};
use self::callers::{InProcess, Ranks};
use self::case::{Case, is_batch};
use self::measure::{Measured, measure};
use self::plot::Plot;
use self::processes::Ticket;
use self::report::Report;
use self::scrutiny::Scrutiny;
use crate::watch::Watch;
use crate::{Fault, faults};

/// Every case under every algorithm. All ranks work out the same.
struct Job {
    args: BenchArgs,
    topology: Topology,
    algorithms: Vec<String>,
    cases: Vec<Case>,
}

/// How a job gets on. Algorithms are named as they were asked for.
enum Step<'a> {
    Starting(&'a str, &'a Case),
    Measured(&'a str, &'a Case, Measured),
    Skipped(&'a str, anyhow::Error),
}

/// Prints a row for each size to `out`, as soon as it has been measured.
pub fn run(args: &BenchArgs, out: &mut dyn Write) -> Result<()> {
    let args = &args.with_plan()?;
    if args.backend == Backend::Vendor {
        return vendor::run(args, out);
    }
    let job = Job::on_mock(args)?;
    if let Some(ticket) = Ticket::of_this_process()? {
        return ticket.serve(&job, out);
    }
    room::check(&job, jumar::mock::available_memory())?;
    let (topology, mode) = (&job.topology, job.args.site.mode);
    ensure!(
        args.trace.is_none() || job.algorithms.len() == 1,
        "--trace takes one algorithm, not {}",
        job.algorithms.len()
    );
    let watch = Watch::new(args.trace.as_deref())?;
    let outcome = match args.callers() {
        Callers::Processes => processes::launch(topology, mode, &watch, &args.faults),
        callers => {
            let mut ranks =
                InProcess::new(callers, topology, mode, &watch).with_faults(&args.faults);
            let outcome = job.lead(&mut ranks, out);
            faults::warn_of(ranks.unfired());
            // Exit frees thousands of links sooner than taking them down does.
            outcome.map(|()| std::mem::forget(ranks))
        }
    };
    watch.finish(outcome)
}

impl Job {
    fn new(args: BenchArgs, topology: Topology) -> Result<Self> {
        Ok(Self {
            algorithms: args.algorithms()?,
            cases: args.cases(topology.ranks())?,
            args,
            topology,
        })
    }

    fn on_mock(args: &BenchArgs) -> Result<Self> {
        let (mut args, topology) = (args.clone(), args.machine.topology()?);
        args.site.mode = args.mode()?;
        args.faults.check(topology.ranks())?;
        Self::new(args, topology)
    }

    /// Sweeps, and reports on it.
    fn lead(&self, ranks: &mut dyn Ranks, out: &mut dyn Write) -> Result<()> {
        let mut plot = self.args.plot.as_deref().map(Plot::new).transpose()?;
        let mut report = Report::new(self, out);
        // It is drawn only between sizes: a ticking thread would compete with the ranks.
        let progress = ProgressBar::new((self.algorithms.len() * self.cases.len()) as u64)
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        let swept = self.sweep(ranks, &mut |step| {
            match step {
                Step::Starting(algorithm, case) => {
                    progress.set_message(format!("{algorithm}, {}", BinaryBytes(case.bytes())));
                    progress.force_draw();
                }
                Step::Measured(algorithm, case, measured) => {
                    progress.suspend(|| report.row(algorithm, case, &measured))?;
                    plot.iter_mut()
                        .for_each(|plot| plot.add(algorithm, case, &measured));
                    progress.inc(1);
                }
                Step::Skipped(algorithm, why) => {
                    let _ = progress
                        .suspend(|| writeln!(io::stderr(), "note: skipped {algorithm}: {why:#}"));
                    progress.inc(self.cases.len() as u64);
                }
            }
            Ok(())
        });
        drop(progress);
        let finished = report.finish(swept.is_ok()).map_err(Into::into);
        let draw = |()| plot.map_or(Ok(()), |plot| plot.save(self));
        verdict(report.wrong(), swept.and(finished).and_then(draw))
    }

    fn sweep(&self, ranks: &mut dyn Ranks, tell: &mut dyn FnMut(Step) -> Result<()>) -> Result<()> {
        for (index, algorithm) in self.algorithms.iter().enumerate() {
            let may_skip = self.args.may_skip(algorithm);
            if may_skip && let Err(why) = room::links(self, algorithm) {
                tell(Step::Skipped(algorithm, why))?;
                continue;
            }
            ranks
                .configure(&self.args.config(algorithm))
                .map_err(classify)?;
            for (row, case) in (index * self.cases.len() + 1..).zip(&self.cases) {
                tell(Step::Starting(algorithm, case))?;
                let is_last = row == self.algorithms.len() * self.cases.len();
                match self.measure(ranks, algorithm, case, is_last) {
                    Ok(measured) => tell(Step::Measured(algorithm, case, measured))?,
                    // Every rank gets this refusal, before it has enqueued anything.
                    Err(why) if may_skip && why.kind() == ErrorKind::Unsupported => {
                        tell(Step::Skipped(algorithm, why.into()))?;
                        break;
                    }
                    Err(error) => {
                        return Err(classify(
                            error.context(format_args!("at {} bytes", case.bytes())),
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    fn measure(
        &self,
        ranks: &dyn Ranks,
        algorithm: &str,
        case: &Case,
        is_last: bool,
    ) -> jumar::Result<Measured> {
        let (args, mut team) = (&self.args, ranks.seat(case)?);
        if args.faults.flips_bits() {
            team = Box::new(Scrutiny::new(team));
        }
        let mut measured = measure(&*team, args.site.mode, args.iters, args.warmup_iters)?;
        if is_last {
            team.end_job();
        }
        if is_batch(case.collective) {
            measured.algorithm = if algorithm == PAIRWISE {
                PAIRWISE
            } else {
                "batch"
            }
            .into();
        }
        Ok(measured)
    }
}

/// Tells a job that the machine refuses from one that failed on it.
fn classify(error: jumar::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::Unsupported | ErrorKind::Exhausted => error.into(),
        _ => Fault(format!("{error:#}")).into(),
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
