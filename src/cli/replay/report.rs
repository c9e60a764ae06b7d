//! A replay's results, as a table or as JSON.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use jumar::testing::Mode;
use jumar::{Chip, Collective};
use serde::Serialize;

use super::player::{Job, Outcome, Row};

const FORMAT_VERSION: u32 = 1;
const COLUMNS: [(&str, Align); 11] = [
    ("op", Align::Left),
    ("group", Align::Left),
    ("size", Align::Right),
    ("overlaps", Align::Left),
    ("calls", Align::Right),
    ("bytes", Align::Right),
    ("algorithm", Align::Left),
    ("time (us)", Align::Right),
    ("exposed (us)", Align::Right),
    ("busbw (GB/s)", Align::Right),
    ("first layer", Align::Left),
];

#[derive(Clone, Copy)]
enum Align {
    Left,
    Right,
}

#[derive(Serialize)]
pub struct Report<'a> {
    format_version: u32,
    note: String,
    policy: &'static str,
    layers: usize,
    chip: &'static str,
    ranks: usize,
    stage_ranks: usize,
    all_groups: bool,
    seed: u64,
    step_us: f64,
    compute_us: f64,
    exposed_us: f64,
    update_us: f64,
    communication_us: f64,
    rows: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct Line<'a> {
    op: &'static str,
    group: &'static str,
    group_size: usize,
    overlaps: bool,
    calls: u32,
    bytes: u64,
    algorithm: &'a str,
    time_us: f64,
    exposed_us: f64,
    /// `None` where no time passed.
    bus_gbps: Option<f64>,
    first_layer: &'a str,
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

impl<'a> Report<'a> {
    pub fn of(job: &'a Job, outcome: &'a Outcome) -> Self {
        let chip = job.topology.chip();
        let seed = match job.mode {
            Mode::Sim { seed, .. } => seed,
            _ => 0,
        };
        let mut note = String::from("Times are modelled, not measured on a device.");
        if chip == Chip::Ascend950 {
            note += " The 950's model is uncalibrated.";
        }
        if seed != 0 {
            note += " The seed adds random delays, so they estimate nothing.";
        }
        let total = |part: fn(&Row) -> Duration| microseconds(outcome.rows.iter().map(part).sum());
        Self {
            format_version: FORMAT_VERSION,
            note,
            policy: job.workload.header.policy.name(),
            layers: job.workload.layers.len(),
            chip: chip.name(),
            ranks: job.topology.ranks(),
            stage_ranks: job.stage.ranks,
            all_groups: job.all_groups,
            seed,
            step_us: microseconds(outcome.step),
            compute_us: microseconds(outcome.compute),
            exposed_us: total(|row| row.exposed),
            update_us: microseconds(outcome.update),
            communication_us: total(|row| row.time),
            rows: outcome.rows.iter().map(|row| Line::of(job, row)).collect(),
        }
    }

    pub fn write_json(&self, out: &mut impl Write) -> Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        Ok(writeln!(out)?)
    }

    pub fn write_table(&self, out: &mut impl Write) -> Result<()> {
        let (policy, layers, chip, ranks) = (self.policy, self.layers, self.chip, self.ranks);
        let plural = if layers == 1 { "" } else { "s" };
        write!(out, "{policy}, {layers} layer{plural}, on {ranks} x {chip}")?;
        if self.stage_ranks != ranks {
            write!(out, ": one pipeline stage of {} ranks", self.stage_ranks)?;
        }
        writeln!(out, "\n{}\n", self.note)?;
        for (name, us) in [
            ("step time", self.step_us),
            ("  compute", self.compute_us),
            ("  exposed communication", self.exposed_us),
            ("  updates", self.update_us),
            ("all communication", self.communication_us),
        ] {
            let percent = 100.0 * us / self.step_us.max(f64::MIN_POSITIVE);
            writeln!(out, "{name:<24}{us:>16.3} us {percent:>6.1}%")?;
        }
        writeln!(out)?;
        if self.rows.is_empty() {
            let why = "No collective ran: the policy has none here, or each group has one rank.";
            return Ok(writeln!(out, "{why}")?);
        }
        let mut lines = vec![COLUMNS.map(|(title, _)| title.to_owned())];
        lines.extend(self.rows.iter().map(Line::cells));
        let widest = |column: usize| lines.iter().map(|cells| cells[column].len()).max();
        let widths: Vec<_> = (0..COLUMNS.len()).filter_map(widest).collect();
        for cells in &lines {
            let padded =
                (cells.iter().zip(&widths).zip(COLUMNS)).map(|((cell, &width), (_, align))| {
                    match align {
                        Align::Left => format!("{cell:<width$}"),
                        Align::Right => format!("{cell:>width$}"),
                    }
                });
            writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

impl<'a> Line<'a> {
    fn of(job: &'a Job, row: &'a Row) -> Self {
        let (exchange, group_size) = (row.first.exchange, job.group_size(row.first));
        let others = (group_size - 1) as f64 / group_size as f64;
        let bus_factor = match exchange.collective {
            Collective::AllReduce => 2.0 * others,
            Collective::Broadcast => 1.0,
            _ => others,
        };
        let bus_bytes = bus_factor * exchange.bytes as f64 * f64::from(row.calls);
        Self {
            op: exchange.collective.name(),
            group: exchange.group.name(),
            group_size,
            overlaps: row.first.overlaps,
            calls: row.calls,
            bytes: exchange.bytes,
            algorithm: &row.algorithm,
            time_us: microseconds(row.time),
            exposed_us: microseconds(row.exposed),
            bus_gbps: (!row.time.is_zero()).then(|| bus_bytes / row.time.as_nanos() as f64),
            first_layer: &job.workload.layers[row.first.layer].name,
        }
    }

    fn cells(&self) -> [String; COLUMNS.len()] {
        [
            self.op.into(),
            self.group.into(),
            self.group_size.to_string(),
            if self.overlaps { "yes" } else { "no" }.into(),
            self.calls.to_string(),
            self.bytes.to_string(),
            self.algorithm.into(),
            format!("{:.3}", self.time_us),
            format!("{:.3}", self.exposed_us),
            (self.bus_gbps).map_or("-".into(), |gbps| format!("{gbps:.2}")),
            // A terminal must not act on a name.
            self.first_layer.escape_debug().to_string(),
        ]
    }
}
