//! The results as Markdown.

use std::fs;
use std::io::{Result, Write};

use crate::contenders::Contender;
use crate::grid::{Cell, Grid};
use crate::lab::{Failures, cores};
use crate::options::{Options, name_of};

/// Of those that failed for one cause.
const NAMED_FAILURES: usize = 4;
const GRID_LEGEND: &str = "\
Microseconds a call on fp32, and in brackets the faster MPI's time over jumar's. `single` is one thread calling for all
ranks, which saves context switches. Registered buffers, the default, save copies. Only the columns with plain buffers and a
process for each rank (`processes`, plain; C, drop-in) are like for like with MPI.";

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

/// A row of the first table.
pub struct Target {
    pub what: String,
    pub measured: String,
    pub ratio: Option<f64>,
    pub goal: Option<Goal>,
    /// Whether the ratio rests on all that the goal is about.
    pub is_whole: bool,
}

impl Target {
    fn verdict(&self) -> &'static str {
        match (self.goal, self.ratio) {
            (None, _) => "",
            (_, None) => "not measured",
            _ if !self.is_whole => "measured in part",
            (Some(Goal::AtLeast(goal)), Some(ratio)) if ratio >= goal => "met",
            (Some(Goal::AtMost(goal)), Some(ratio)) if ratio <= goal => "met",
            _ => "**missed**",
        }
    }
}

pub fn write(
    out: &mut dyn Write,
    options: &Options,
    targets: &[Target],
    grid: &Grid,
    failures: &Failures,
) -> Result<()> {
    let repeats = options.repeats;
    writeln!(
        out,
        "Wall times on {}. Each is the least of its launches: {repeats}.",
        machine()
    )?;
    if !targets.is_empty() {
        write_targets(out, targets)?;
    }
    if !grid.cells.is_empty() {
        write_grid(out, grid)?;
        write_losses(out, grid)?;
    }
    if !failures.is_empty() {
        writeln!(out, "\n## Failures\n")?;
    }
    for (cause, all) in failures {
        let (named, others) = all.split_at(all.len().min(NAMED_FAILURES));
        let more = (!others.is_empty()).then(|| format!(" and {} more", others.len()));
        writeln!(
            out,
            "- {}{}: {cause}",
            named.join("; "),
            more.unwrap_or_default()
        )?;
    }
    Ok(())
}

fn machine() -> String {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let model = (cpus.lines()).find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let pages = read("/sys/kernel/mm/transparent_hugepage/enabled");
    format!(
        "{} cores of {}, Linux {}, with transparent huge pages at `{}`",
        cores(),
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        read("/proc/sys/kernel/osrelease").trim(),
        pages.split(['[', ']']).nth(1).unwrap_or("never")
    )
}

fn write_targets(out: &mut dyn Write, targets: &[Target]) -> Result<()> {
    writeln!(out, "\n## Targets\n")?;
    writeln!(
        out,
        "| What | Measured | Ratio | Target | |\n|---|---|---:|---|---|"
    )?;
    for target in targets {
        let (what, measured, verdict) = (&target.what, &target.measured, target.verdict());
        let ratio = target.ratio.map(figure).unwrap_or_default();
        let goal = match target.goal {
            Some(Goal::AtLeast(goal)) => format!("at least {goal}"),
            Some(Goal::AtMost(goal)) => format!("at most {goal}"),
            None => "none".into(),
        };
        writeln!(
            out,
            "| {what} | {measured} | {ratio} | {goal} | {verdict} |"
        )?;
    }
    Ok(())
}

fn write_grid(out: &mut dyn Write, grid: &Grid) -> Result<()> {
    writeln!(out, "\n## The grid\n\n{GRID_LEGEND}\n")?;
    let headings: Vec<_> = grid.contenders.iter().map(|it| it.heading()).collect();
    writeln!(
        out,
        "| Collective | Ranks | Size | {} |",
        headings.join(" | ")
    )?;
    writeln!(out, "|---|{}", "---:|".repeat(2 + headings.len()))?;
    for &cell in &grid.cells {
        let (collective, size) = (name_of(cell.collective), size_text(cell.bytes));
        let entries: Vec<_> = (grid.contenders.iter())
            .map(|&it| entry(grid, cell, it))
            .collect();
        writeln!(
            out,
            "| {collective} | {} | {size} | {} |",
            cell.ranks,
            entries.join(" | ")
        )?;
    }
    Ok(())
}

fn entry(grid: &Grid, cell: Cell, contender: Contender) -> String {
    match (grid.time_us(cell, contender), grid.ratio(cell, contender)) {
        (Some(time_us), Some(ratio)) => format!("{} ({})", figure(time_us), figure(ratio)),
        (Some(time_us), None) => figure(time_us),
        _ if grid.has_failed(cell, contender) => "failed".into(),
        _ => String::new(),
    }
}

fn write_losses(out: &mut dyn Write, grid: &Grid) -> Result<()> {
    let mut heading = "\n## Where jumar loses\n\n";
    for &contender in &grid.contenders {
        let ratios =
            (grid.cells.iter()).filter_map(|&cell| Some((cell, grid.ratio(cell, contender)?)));
        let compared = ratios.clone().count();
        let losses: Vec<_> = (ratios.filter(|&(_, ratio)| ratio < 1.0))
            .map(|(cell, ratio)| format!("{cell} ({})", figure(ratio)))
            .collect();
        if compared > 0 {
            let (name, lost) = (contender.heading(), losses.len());
            let colon = if lost > 0 { ": " } else { "" };
            let list = losses.join(", ");
            writeln!(
                out,
                "{heading}- {name}, in {lost} of {compared} cells{colon}{list}."
            )?;
            heading = "";
        }
    }
    Ok(())
}

/// Two decimals below 10, one below 100, and none above.
pub fn figure(value: f64) -> String {
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.decimals$}")
}

pub fn time_text(time_us: f64) -> String {
    match time_us < 1e3 {
        true => format!("{} \u{b5}s", figure(time_us)),
        false => format!("{} ms", figure(time_us / 1e3)),
    }
}

/// In the largest unit that divides it.
pub fn size_text(bytes: u64) -> String {
    let unit = (bytes.trailing_zeros() as usize / 10).min(3);
    format!(
        "{} {}",
        bytes >> (10 * unit),
        ["B", "KiB", "MiB", "GiB"][unit]
    )
}
