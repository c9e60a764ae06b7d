//! `jumar doctor`: what the vendor's libraries and the devices offer, and whether it works.

mod pairs;
mod probe;
mod survey;
mod text;

use std::env;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use jumar::hal::conformance::Suite;
use jumar::hal::vendor::Runtime;
use jumar::topology::Topology;
use serde::Serialize;

use self::probe::Probe;
use self::survey::Survey;
pub use self::survey::is_drop_in;
use crate::Fault;
use crate::machine::{Machine, MachineArgs};

#[derive(Debug, clap::Args)]
pub struct DoctorArgs {
    /// Run the conformance suite on the devices and on the mock, and compare them
    #[arg(long)]
    probe: bool,
    /// Add the checks that make tasks fail on purpose. A device may need a reset afterwards
    #[arg(long, requires = "probe")]
    faults: bool,
    /// Run only the checks whose name contains TEXT
    #[arg(long, value_name = "TEXT", requires = "probe")]
    only: Option<String>,
    /// A rank table that lists these devices' UB ports [default: $JUMAR_RANK_TABLE]
    #[arg(long, value_name = "FILE", requires = "probe")]
    rank_table: Option<PathBuf>,
    /// The wiring of a 950 server, for that table [default: $JUMAR_TOPO_FILE]
    #[arg(long, value_name = "FILE", requires = "probe")]
    topo_file: Option<PathBuf>,
    /// How to print the findings
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// What every format prints.
#[derive(Serialize)]
struct Findings {
    format_version: u32,
    jumar: &'static str,
    /// Why the exit status is 1.
    error: Option<String>,
    #[serde(flatten)]
    survey: Option<Survey>,
    probe: Option<Probe>,
}

impl DoctorArgs {
    fn wants(&self, check: &str) -> bool {
        (self.faults || !check.starts_with("faults::"))
            && self.only.as_ref().is_none_or(|text| check.contains(text))
    }

    /// The machine, if the files tell both its addresses and its wiring.
    fn topology(&self) -> Result<Option<Topology>> {
        let file = |given: &Option<PathBuf>, variable| {
            let set = env::var_os(variable).filter(|path| !path.is_empty());
            given.clone().or(set.map(PathBuf::from))
        };
        let files = MachineArgs {
            rank_table: file(&self.rank_table, "JUMAR_RANK_TABLE"),
            topo_file: file(&self.topo_file, "JUMAR_TOPO_FILE"),
            ..MachineArgs::default()
        };
        Ok(match files.machine()? {
            Machine::Wired(topology) if files.rank_table.is_some() => Some(topology),
            _ => None,
        })
    }
}

pub fn run(args: &DoctorArgs, out: &mut impl Write) -> Result<()> {
    if let Some(text) = &args.only
        && Suite::new([]).only(|name| args.wants(name)).is_empty()
    {
        bail!(
            "--only {text:?} matches no check: expected part of a name, such as transfers:: \
             (faults:: needs --faults)"
        );
    }
    let topology = args.probe.then(|| args.topology()).transpose()?.flatten();
    let mut findings = Findings {
        format_version: 1,
        jumar: env!("CARGO_PKG_VERSION"),
        error: None,
        survey: None,
        probe: None,
    };
    match Runtime::load() {
        Err(error) => findings.error = Some(survey::with_remedy(&error)),
        Ok(runtime) => {
            let survey = findings.survey.insert(Survey::of(runtime));
            if let Format::Text = args.format {
                // A probe takes minutes, and may not come back.
                text::survey(survey, out)?;
                out.flush()?;
            }
            if args.probe {
                let pairs = pairs::find(runtime, survey, topology.as_ref());
                findings.probe = Some(Probe::run(runtime, pairs, |name| args.wants(name))?);
            }
            let unprobed = || findings.probe.as_ref()?.error();
            let unclosed = runtime.finalize().err().map(|error| error.to_string());
            findings.error = survey.error().or_else(unprobed).or(unclosed);
        }
    }
    match (args.format, &findings.probe) {
        (Format::Text, None) => {}
        (Format::Text, Some(probe)) => text::probe(probe, out)?,
        (Format::Json, _) => {
            serde_json::to_writer_pretty(&mut *out, &findings)?;
            writeln!(out)?;
        }
    }
    out.flush()?;
    findings
        .error
        .map_or(Ok(()), |error| Err(Fault(error).into()))
}
