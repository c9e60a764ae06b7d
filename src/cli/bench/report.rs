//! The results as a table, JSON or CSV, written a row at a time.

use std::io::{self, Write};

use jumar::Chip;
use jumar::Engine;
use jumar::testing::Mode;
use serde_json::{Value, json};

use super::Job;
use super::args::{Backend, Buffers, Callers, Format, name_of};
use super::case::Case;
use super::measure::Measured;

/// Each column's title, unit and width.
const COLUMNS: [(&str, &str, usize); 13] = [
    ("size", "(B)", 11),
    ("count", "(elements)", 11),
    ("type", "", 8),
    ("redop", "", 6),
    ("root", "", 5),
    ("time", "(us)", 11),
    ("algbw", "(GB/s)", 8),
    ("busbw", "(GB/s)", 8),
    ("#wrong", "", 7),
    ("iters", "", 8),
    ("algorithm", "", 18),
    ("device", "(us)", 11),
    ("wall", "(us)", 11),
];

type Fields = Vec<(&'static str, Value)>;

/// It writes nothing before the first row, so a job that is refused leaves no output.
pub struct Report<'a> {
    job: &'a Job,
    out: &'a mut dyn Write,
    rows: usize,
    /// As it was asked for.
    last_algorithm: String,
    wrong: u64,
    total_bus_gbps: f64,
}

impl<'a> Report<'a> {
    pub fn new(job: &'a Job, out: &'a mut dyn Write) -> Self {
        Self {
            job,
            out,
            rows: 0,
            last_algorithm: String::new(),
            wrong: 0,
            total_bus_gbps: 0.0,
        }
    }

    /// The wrong elements of all rows.
    pub fn wrong(&self) -> u64 {
        self.wrong
    }

    /// `algorithm` is the name that was asked for.
    pub fn row(&mut self, algorithm: &str, case: &Case, measured: &Measured) -> io::Result<()> {
        let is_first = self.rows == 0;
        self.rows += 1;
        self.wrong += measured.wrong.unwrap_or(0);
        self.total_bus_gbps += bandwidths(case, measured).1;
        match self.job.args.format {
            Format::Table => self.table_row(is_first, algorithm, case, measured)?,
            Format::Json => self.json_row(is_first, self.row_fields(algorithm, case, measured))?,
            Format::Csv => self.csv_row(is_first, self.row_fields(algorithm, case, measured))?,
        }
        self.out.flush()
    }

    /// After a failure JSON is still closed, but a table gets no verdict.
    pub fn finish(&mut self, is_complete: bool) -> io::Result<()> {
        match self.job.args.format {
            Format::Table if is_complete => {
                let verdict = if self.wrong == 0 { "OK" } else { "FAILED" };
                let mean_gbps = self.total_bus_gbps / self.rows as f64;
                let (out, wrong) = (&mut self.out, self.wrong);
                match self.job.args.timing_only {
                    true => writeln!(out, "# Nothing was checked  : --timing-only moves no data")?,
                    false => writeln!(out, "# Out of bounds values : {wrong} {verdict}")?,
                }
                if self.job.algorithms.len() == 1 {
                    writeln!(out, "# Avg bus bandwidth    : {mean_gbps:.3}")?;
                }
            }
            Format::Json if self.rows > 0 => writeln!(self.out, "\n  ]\n}}")?,
            _ => {}
        }
        self.out.flush()
    }

    fn job_fields(&self) -> Fields {
        let mut fields = vec![
            ("format_version", json!(1)),
            ("backend", json!(name_of(self.job.args.backend))),
            ("chip", json!(self.job.topology.chip().name())),
            ("ranks", json!(self.job.topology.ranks())),
            ("collective", json!(self.job.args.collective.name())),
            ("callers", json!(name_of(self.job.args.callers()))),
            ("buffers", json!(name_of(self.job.args.buffers))),
        ];
        if self.job.args.backend == Backend::Vendor {
            fields.push(("drop_in", json!(self.job.args.site.is_drop_in)));
        }
        if let Mode::Sim {
            seed, timing_only, ..
        } = self.job.args.site.mode
        {
            fields.extend([
                ("mode", json!("sim")),
                ("seed", json!(seed)),
                ("timing_only", json!(timing_only)),
                ("calibrated", json!(is_calibrated(self.job.topology.chip()))),
                ("gbps_from", json!("modelled_us")),
            ]);
        }
        fields
    }

    fn row_fields(&self, algorithm: &str, case: &Case, measured: &Measured) -> Fields {
        let (alg_gbps, bus_gbps) = bandwidths(case, measured);
        let mut fields = vec![
            ("bytes", json!(case.bytes())),
            ("dtype", json!(case.dtype.name())),
            ("op", json!(case.op.map(|op| op.name()))),
            ("algorithm", json!(measured.algorithm)),
            ("engine", json!(measured.engine.name())),
            ("wall_us", json!(measured.wall_us)),
            ("modelled_us", json!(measured.modelled_us)),
            ("alg_gbps", json!(alg_gbps)),
            ("bus_gbps", json!(bus_gbps)),
            ("wrong", json!(measured.wrong)),
        ];
        fields.extend(measured.device_us.map(|us| ("device_us", json!(us))));
        if self.job.algorithms.len() > 1 {
            fields.push(("requested", json!(algorithm)));
        }
        fields
    }

    fn json_row(&mut self, is_first: bool, row: Fields) -> io::Result<()> {
        let members = |fields: Vec<(&str, Value)>| -> Vec<_> {
            let member = |(key, value)| format!("\"{key}\": {value}");
            fields.into_iter().map(member).collect()
        };
        if is_first {
            let job = members(self.job_fields()).join(",\n  ");
            write!(self.out, "{{\n  {job},\n  \"rows\": [")?;
        }
        let row = members(row).join(", ");
        let separator = if is_first { "" } else { "," };
        write!(self.out, "{separator}\n    {{{row}}}")
    }

    fn csv_row(&mut self, is_first: bool, row: Fields) -> io::Result<()> {
        let cell = |(key, value)| match value {
            Value::Null => (key, String::new()),
            Value::String(text) => (key, text),
            number => (key, number.to_string()),
        };
        let fields = self.job_fields().into_iter();
        let fields = fields.chain(row);
        let (keys, cells): (Vec<_>, Vec<_>) = fields.map(cell).unzip();
        if is_first {
            writeln!(self.out, "{}", keys.join(","))?;
        }
        writeln!(self.out, "{}", cells.join(","))
    }

    fn table_row(
        &mut self,
        is_first: bool,
        algorithm: &str,
        case: &Case,
        measured: &Measured,
    ) -> io::Result<()> {
        if is_first {
            self.table_header()?;
        }
        if self.job.algorithms.len() > 1 && self.last_algorithm != algorithm {
            writeln!(self.out, "# --algorithm {algorithm}")?;
            self.last_algorithm = algorithm.into();
        }
        let (alg_gbps, bus_gbps) = bandwidths(case, measured);
        let root = case.collective.has_root().then_some(case.root as i64);
        let cells: [&str; _] = [
            &case.bytes().to_string(),
            &case.count.to_string(),
            case.dtype.name(),
            case.op.map_or("none", |op| op.name()),
            &root.unwrap_or(-1).to_string(),
            &format!("{:.2}", measured.time_us()),
            &format!("{alg_gbps:.3}"),
            &format!("{bus_gbps:.3}"),
            &measured
                .wrong
                .map_or("N/A".into(), |wrong| wrong.to_string()),
            &measured.iterations.to_string(),
            &match measured.engine {
                Engine::Ccu => format!("ccu:{}", measured.algorithm),
                _ => measured.algorithm.clone(),
            },
            &format!("{:.2}", measured.device_us.unwrap_or_default()),
            &format!("{:.2}", measured.wall_us),
        ];
        self.table_line(' ', cells)
    }

    fn table_header(&mut self) -> io::Result<()> {
        let (args, out) = (&self.job.args, &mut self.out);
        let (collective, transport) = (args.collective, args.transport);
        let (ranks, chip) = (self.job.topology.ranks(), self.job.topology.chip());
        let place = if args.in_place { "in" } else { "out of" };
        let time = match args.site.mode {
            Mode::Fast => format!("# time:    {}", time_note(self.job)),
            _ => format!(
                "# model:   {}; the bandwidths follow from it\n\
                 # wall:    how long this computer took to simulate a call",
                time_note(self.job)
            ),
        };
        let mut shape = String::new();
        shape.extend(args.machine.dims().map(|dims| format!(", dims {dims}")));
        shape.extend(args.segments.map(|count| format!(", segments {count}")));
        let callers = match args.callers() {
            Callers::Single => "single (one thread calls for all ranks)",
            Callers::Threads => "threads (each rank has its own)",
            Callers::Processes => "processes (each rank has its own)",
        };
        let buffers = match args.buffers {
            Buffers::Registered => "registered (peers reach them directly)",
            Buffers::Plain => "plain (they pass through a staging area)",
        };
        writeln!(
            out,
            "# {collective} {place} place, ranks {ranks}, chip {chip}, transport {transport}{shape}\n\
             {time}\n# callers: {callers}\n# buffers: {buffers}"
        )?;
        if cfg!(debug_assertions) && args.site.mode == Mode::Fast {
            writeln!(out, "# This is a debug build: use --release for timing.")?;
        }
        writeln!(out, "#")?;
        let is_sim = args.site.mode != Mode::Fast;
        let title = |(title, ..): (&'static str, _, _)| {
            if is_sim && title == "time" {
                "modelled"
            } else {
                title
            }
        };
        self.table_line('#', COLUMNS.map(title))?;
        self.table_line('#', COLUMNS.map(|(_, unit, _)| unit))
    }

    fn table_line(&mut self, margin: char, cells: [&str; COLUMNS.len()]) -> io::Result<()> {
        let is_fast = self.job.args.site.mode == Mode::Fast;
        let line: String = (cells.iter().zip(COLUMNS))
            .filter(|(_, (title, ..))| match *title {
                "device" => is_fast && self.job.args.backend == Backend::Vendor,
                "wall" => !is_fast,
                _ => true,
            })
            .map(|(cell, (.., width))| format!(" {cell:>width$}"))
            .collect();
        writeln!(self.out, "{margin}{}", line.trim_end())
    }
}

/// Whether the model of the chip was fitted to any measurement.
fn is_calibrated(chip: Chip) -> bool {
    chip != Chip::Ascend950
}

/// Says what kind of time a job's figures are.
pub fn time_note(job: &Job) -> String {
    let (args, chip) = (&job.args, job.topology.chip());
    let Mode::Sim { seed, .. } = args.site.mode else {
        let note = match args.backend {
            Backend::Mock => "the mock's wall time on this computer, not an NPU's",
            Backend::Vendor if args.site.is_drop_in => {
                "the library is jumar's drop-in, so both times are the mock's, not an NPU's"
            }
            Backend::Vendor => "the host's wall clock; device: between two events of a stream",
        };
        return note.into();
    };
    let mut note = match seed {
        0 => "modelled time, an estimate and not a measurement".into(),
        _ => {
            format!("modelled time with the random delays of seed {seed}, which estimates nothing")
        }
    };
    if !is_calibrated(chip) {
        note += &format!("; the {chip}'s model is uncalibrated");
    }
    if args.callers() != Callers::Single {
        note += "; with these callers it varies from run to run";
    }
    note
}

/// Algorithm and bus bandwidth, in 10^9 bytes a second. A call that takes no time moves nothing.
pub fn bandwidths(case: &Case, measured: &Measured) -> (f64, f64) {
    let alg_gbps = case.bytes() as f64 / measured.time_us() / 1e3;
    let alg_gbps = if alg_gbps.is_finite() { alg_gbps } else { 0.0 };
    (alg_gbps, alg_gbps * case.bus_factor())
}
