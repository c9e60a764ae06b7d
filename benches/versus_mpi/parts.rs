//! The targets that are no mean of the grid. Each part times both sides of its ratios in turn.

use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::contenders::jumar_bench;
use crate::grid::Cell;
use crate::lab::Lab;
use crate::launch::{Cost, command};
use crate::peers::Peer;
use crate::report::{Goal, Target, figure, time_text};

const LARGE: Cell = Cell::all_reduce(8, 16 << 20);
const TINY: Cell = Cell::all_reduce(8, 8);
const WIDE: Cell = Cell::all_reduce(1024, 4 << 10);
const WIDEST: Cell = Cell::all_reduce(4096, 4 << 10);
/// The nearest to a peer's untimed and timed call. jumar makes a third, for its check.
const FEWEST_CALLS: &str = "-n 1 -w 0";

/// Launches something once.
type Probe<'a> = (&'a str, &'a dyn Fn() -> Result<Cost>);

pub fn large(lab: &Lab) -> Vec<Target> {
    let copy_limit = || {
        let compiler = command("cc", "-pthread -march=native");
        let program = lab.build("copy_limit", "copy_limit.c", compiler, "")?;
        Ok(command(
            program,
            &(u64::from(LARGE.ranks) * LARGE.bytes).to_string(),
        ))
    };
    let of_type = |flags| one_call(lab, Ok(jumar_bench(lab, LARGE, flags)));
    let [copy, fp32, bf16, fp16] = least(
        lab,
        [
            ("the copy limit", &|| one_call(lab, copy_limit())),
            ("fp32, 8 x 16 MiB", &|| of_type("-d fp32")),
            ("bf16, 8 x 16 MiB", &|| of_type("-d bf16")),
            ("fp16, 8 x 16 MiB", &|| of_type("-d fp16")),
        ],
    );
    let what = "All-reduce of 8 \u{d7} 16 MiB over a two-core non-temporal copy of 128 MiB";
    vec![
        time(what, fp32, copy, Goal::AtMost(1.3)),
        time(
            "That all-reduce in bf16 over fp32",
            bf16,
            fp32,
            Goal::AtMost(1.5),
        ),
        time(
            "That all-reduce in fp16 over fp32",
            fp16,
            fp32,
            Goal::AtMost(1.5),
        ),
    ]
}

pub fn ccu(lab: &Lab) -> Vec<Target> {
    let of_peer = |peer: Peer| one_call(lab, peer.command(lab, &[LARGE], None));
    let [open_mpi, mpich, ccu] = least(
        lab,
        [
            ("Open MPI, 8 x 16 MiB", &|| of_peer(Peer::OpenMpi)),
            ("MPICH, 8 x 16 MiB", &|| of_peer(Peer::Mpich)),
            ("--engine ccu, 8 x 16 MiB", &|| {
                one_call(lab, Ok(jumar_bench(lab, LARGE, "--engine ccu")))
            }),
        ],
    );
    let what = "All-reduce of 8 \u{d7} 16 MiB: MPI over `--engine ccu`";
    vec![mpi_over(what, [open_mpi, mpich], ccu, 1.0)]
}

pub fn launch(lab: &Lab) -> Vec<Target> {
    let [open_mpi, mpich, single, processes] = least(
        lab,
        [
            ("whole Open MPI", &|| whole_peer(lab, Peer::OpenMpi, TINY)),
            ("whole MPICH", &|| whole_peer(lab, Peer::Mpich, TINY)),
            ("whole command, single", &|| whole_jumar(lab, TINY, "")),
            ("whole command, processes", &|| {
                whole_jumar(lab, TINY, "--callers processes")
            }),
        ],
    );
    let row = |callers, own| {
        let what = format!("Whole command, 8 ranks, 8 B: `mpirun` over `{callers}`");
        mpi_over(&what, [open_mpi, mpich], own, 20.0)
    };
    vec![row("single", single), row("processes", processes)]
}

pub fn scale(lab: &Lab) -> Vec<Target> {
    let [smpi, fast, sim, widest] = least(
        lab,
        [
            ("SMPI, 1024 ranks", &|| whole_peer(lab, Peer::Smpi, WIDE)),
            ("fast, 1024 ranks", &|| whole_jumar(lab, WIDE, "")),
            ("sim, 1024 ranks", &|| whole_jumar(lab, WIDE, "--mode sim")),
            ("fast, 4096 ranks", &|| whole_jumar(lab, WIDEST, "")),
        ],
    );
    let what = |mode| format!("Whole command, 1024 ranks, 4 KiB: SMPI over {mode}");
    let growth = "Whole command, 4 KiB: 4096 ranks over 1024";
    vec![
        time(&what("`fast`"), smpi, fast, Goal::AtLeast(3.0)),
        memory(smpi, fast, Some(Goal::AtLeast(2.0))),
        time(&what("`sim`, races on"), smpi, sim, Goal::AtLeast(1.0)),
        memory(smpi, sim, None),
        time(growth, widest, fast, Goal::AtMost(6.0)),
        memory(widest, fast, Some(Goal::AtMost(6.0))),
    ]
}

pub fn busy(lab: &Lab) -> Vec<Target> {
    let processes = || one_call(lab, Ok(jumar_bench(lab, TINY, "--callers processes")));
    let disturbed = || {
        let _busy = Busy::start()?;
        processes()
    };
    let [idle, busy] = least(
        lab,
        [("idle", &processes), ("beside a busy process", &disturbed)],
    );
    let what = "`processes`, 8 ranks, 8 B: beside one busy process over idle";
    vec![time(what, busy, idle, Goal::AtMost(8.0))]
}

struct Busy(Child);

impl Busy {
    fn start() -> Result<Self> {
        // It also ends by itself, should this process be killed.
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "while kill -0 $PPID; do :; done"])
            .stderr(Stdio::null());
        Ok(Self(shell.spawn().context("cannot run sh")?))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The least of each probe's launches, or `None` if one failed.
fn least<const N: usize>(lab: &Lab, probes: [Probe; N]) -> [Option<Cost>; N] {
    let mut costs = [Some(Cost {
        time_us: f64::INFINITY,
        peak_bytes: f64::INFINITY,
    }); N];
    for _ in 0..lab.options.repeats {
        for (least, (name, probe)) in costs.iter_mut().zip(probes) {
            *least = least.and_then(|least| {
                let cost = probe()
                    .map_err(|error| lab.fail(name.into(), &error))
                    .ok()?;
                eprintln!("{name}: {}", time_text(cost.time_us));
                Some(Cost {
                    time_us: least.time_us.min(cost.time_us),
                    peak_bytes: least.peak_bytes.min(cost.peak_bytes),
                })
            });
        }
    }
    costs
}

/// With the time of one call, as the program reports it.
fn one_call(lab: &Lab, command: Result<Command>) -> Result<Cost> {
    let (whole, time_us) = checked(lab, command)?;
    Ok(Cost { time_us, ..whole })
}

fn whole_peer(lab: &Lab, peer: Peer, cell: Cell) -> Result<Cost> {
    Ok(checked(lab, peer.command(lab, &[cell], Some(1)))?.0)
}

fn whole_jumar(lab: &Lab, cell: Cell, flags: &str) -> Result<Cost> {
    let command = jumar_bench(lab, cell, &format!("{FEWEST_CALLS} {flags}"));
    Ok(checked(lab, Ok(command))?.0)
}

/// The status is not enough: a program has checked its results only if it gives a time.
fn checked(lab: &Lab, command: Result<Command>) -> Result<(Cost, f64)> {
    let outcome = lab.run(command);
    Ok((
        outcome.cost?,
        *outcome.times_us.first().context("it gave no time")?,
    ))
}

fn mpi_over(what: &str, mpis: [Option<Cost>; 2], own: Option<Cost>, goal: f64) -> Target {
    let faster = (mpis.into_iter().flatten()).min_by(|a, b| a.time_us.total_cmp(&b.time_us));
    Target {
        is_whole: mpis.iter().all(Option::is_some),
        ..time(what, faster, own, Goal::AtLeast(goal))
    }
}

fn time(what: &str, above: Option<Cost>, below: Option<Cost>, goal: Goal) -> Target {
    let values = [above, below].map(|cost| Some(cost?.time_us));
    quotient(what, values, time_text, Some(goal))
}

/// Follows the row of the same launches' time.
fn memory(above: Option<Cost>, below: Option<Cost>, goal: Option<Goal>) -> Target {
    let values = [above, below].map(|cost| Some(cost?.peak_bytes));
    let text = |bytes| format!("{} MiB", figure(bytes / f64::from(1 << 20)));
    quotient("The same, peak memory", values, text, goal)
}

fn quotient(
    what: &str,
    values: [Option<f64>; 2],
    text: fn(f64) -> String,
    goal: Option<Goal>,
) -> Target {
    Target {
        what: what.into(),
        measured: values
            .map(|it| it.map_or("failed".into(), text))
            .join(" / "),
        ratio: values[0].zip(values[1]).map(|(above, below)| above / below),
        goal,
        is_whole: true,
    }
}
