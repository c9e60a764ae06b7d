//! The results as a table, JSON or CSV, written a row at a time.

use std::io::{self, Write};

use jumar::topology::Topology;
use serde_json::{Value, json};

use super::args::{Backend, BenchArgs, Buffers, Callers, Engine, Format, name_of};
use super::case::Case;
use super::measure::Measured;

/// Each column's title, unit and width.
const COLUMNS: [(&str, &str, usize); 12] = [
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
    ("algorithm", "", 14),
    ("device", "(us)", 11),
];

/// It writes nothing before the first row, so a job that is refused leaves no output.
pub struct Report<'a> {
    args: &'a BenchArgs,
    topology: &'a Topology,
    out: &'a mut dyn Write,
    rows: usize,
    wrong: u64,
    total_bus_gbps: f64,
}

impl<'a> Report<'a> {
    pub fn new(args: &'a BenchArgs, topology: &'a Topology, out: &'a mut dyn Write) -> Self {
        Self {
            args,
            topology,
            out,
            rows: 0,
            wrong: 0,
            total_bus_gbps: 0.0,
        }
    }

    /// The wrong elements of all rows.
    pub fn wrong(&self) -> u64 {
        self.wrong
    }

    pub fn row(&mut self, case: &Case, measured: &Measured) -> io::Result<()> {
        let is_first = self.rows == 0;
        self.rows += 1;
        self.wrong += measured.wrong;
        self.total_bus_gbps += bandwidths(case, measured).1;
        match self.args.format {
            Format::Table => self.table_row(is_first, case, measured)?,
            Format::Json => self.json_row(is_first, case, measured)?,
            Format::Csv => self.csv_row(is_first, case, measured)?,
        }
        self.out.flush()
    }

    /// After a failure JSON is still closed, but a table gets no verdict.
    pub fn finish(&mut self, is_complete: bool) -> io::Result<()> {
        match self.args.format {
            Format::Table if is_complete => {
                let verdict = if self.wrong == 0 { "OK" } else { "FAILED" };
                let mean_gbps = self.total_bus_gbps / self.rows as f64;
                let (out, wrong) = (&mut self.out, self.wrong);
                writeln!(out, "# Out of bounds values : {wrong} {verdict}")?;
                writeln!(out, "# Avg bus bandwidth    : {mean_gbps:.3}")?;
            }
            Format::Json if self.rows > 0 => writeln!(self.out, "\n  ]\n}}")?,
            _ => {}
        }
        self.out.flush()
    }

    fn job_fields(&self) -> Vec<(&'static str, Value)> {
        let mut fields = vec![
            ("format_version", json!(1)),
            ("backend", json!(name_of(self.args.backend))),
            ("chip", json!(self.topology.chip().name())),
            ("ranks", json!(self.topology.ranks())),
            ("collective", json!(self.args.collective.name())),
            ("callers", json!(name_of(self.args.callers()))),
            ("buffers", json!(name_of(self.args.buffers))),
        ];
        if self.args.backend == Backend::Vendor {
            fields.push(("drop_in", json!(self.args.site.is_drop_in)));
        }
        fields
    }

    fn row_fields(&self, case: &Case, measured: &Measured) -> Vec<(&'static str, Value)> {
        let (alg_gbps, bus_gbps) = bandwidths(case, measured);
        let engine = match self.args.engine {
            Engine::Auto | Engine::Stream => Engine::Stream,
        };
        let mut fields = vec![
            ("bytes", json!(case.bytes())),
            ("dtype", json!(case.dtype.name())),
            ("op", json!(case.op.map(|op| op.name()))),
            ("algorithm", json!(measured.algorithm)),
            ("engine", json!(name_of(engine))),
            ("wall_us", json!(measured.wall_us)),
            ("modelled_us", Value::Null),
            ("alg_gbps", json!(alg_gbps)),
            ("bus_gbps", json!(bus_gbps)),
            ("wrong", json!(measured.wrong)),
        ];
        fields.extend(measured.device_us.map(|us| ("device_us", json!(us))));
        fields
    }

    fn json_row(&mut self, is_first: bool, case: &Case, measured: &Measured) -> io::Result<()> {
        let members = |fields: Vec<(&str, Value)>| -> Vec<_> {
            let member = |(key, value)| format!("\"{key}\": {value}");
            fields.into_iter().map(member).collect()
        };
        if is_first {
            let job = members(self.job_fields()).join(",\n  ");
            write!(self.out, "{{\n  {job},\n  \"rows\": [")?;
        }
        let row = members(self.row_fields(case, measured)).join(", ");
        let separator = if is_first { "" } else { "," };
        write!(self.out, "{separator}\n    {{{row}}}")
    }

    fn csv_row(&mut self, is_first: bool, case: &Case, measured: &Measured) -> io::Result<()> {
        let cell = |(key, value)| match value {
            Value::Null => (key, String::new()),
            Value::String(text) => (key, text),
            number => (key, number.to_string()),
        };
        let fields = self.job_fields().into_iter();
        let fields = fields.chain(self.row_fields(case, measured));
        let (keys, cells): (Vec<_>, Vec<_>) = fields.map(cell).unzip();
        if is_first {
            writeln!(self.out, "{}", keys.join(","))?;
        }
        writeln!(self.out, "{}", cells.join(","))
    }

    fn table_row(&mut self, is_first: bool, case: &Case, measured: &Measured) -> io::Result<()> {
        if is_first {
            self.table_header()?;
        }
        let (alg_gbps, bus_gbps) = bandwidths(case, measured);
        let root = case.collective.has_root().then_some(case.root as i64);
        let cells: [&str; _] = [
            &case.bytes().to_string(),
            &case.count.to_string(),
            case.dtype.name(),
            case.op.map_or("none", |op| op.name()),
            &root.unwrap_or(-1).to_string(),
            &format!("{:.2}", measured.wall_us),
            &format!("{alg_gbps:.3}"),
            &format!("{bus_gbps:.3}"),
            &measured.wrong.to_string(),
            &measured.iterations.to_string(),
            &measured.algorithm,
            &format!("{:.2}", measured.device_us.unwrap_or_default()),
        ];
        self.table_line(' ', cells)
    }

    fn table_header(&mut self) -> io::Result<()> {
        let (args, out) = (self.args, &mut self.out);
        let (collective, transport) = (args.collective, args.transport);
        let (ranks, chip) = (self.topology.ranks(), self.topology.chip());
        let place = if args.in_place { "in" } else { "out of" };
        let time = match args.backend {
            Backend::Mock => "the mock's wall time on this computer, not an NPU's",
            Backend::Vendor if args.site.is_drop_in => {
                "the library is jumar's drop-in, so both times are the mock's, not an NPU's"
            }
            Backend::Vendor => "the host's wall clock; device: between two events of a stream",
        };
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
            "# {collective} {place} place, ranks {ranks}, chip {chip}, transport {transport}\n\
             # time:    {time}\n# callers: {callers}\n# buffers: {buffers}"
        )?;
        if cfg!(debug_assertions) {
            writeln!(out, "# This is a debug build: use --release for timing.")?;
        }
        writeln!(out, "#")?;
        self.table_line('#', COLUMNS.map(|(title, ..)| title))?;
        self.table_line('#', COLUMNS.map(|(_, unit, _)| unit))
    }

    fn table_line(&mut self, margin: char, cells: [&str; COLUMNS.len()]) -> io::Result<()> {
        // The mock has no time of a device to show.
        let shown = COLUMNS.len() - usize::from(self.args.backend == Backend::Mock);
        let cells = cells[..shown].iter().zip(COLUMNS.map(|(.., width)| width));
        let line: String = (cells.map(|(cell, width)| format!(" {cell:>width$}"))).collect();
        writeln!(self.out, "{margin}{}", line.trim_end())
    }
}

/// Algorithm and bus bandwidth, in 10^9 bytes a second.
fn bandwidths(case: &Case, measured: &Measured) -> (f64, f64) {
    let alg_gbps = case.bytes() as f64 / measured.wall_us / 1e3;
    (alg_gbps, alg_gbps * case.bus_factor())
}
