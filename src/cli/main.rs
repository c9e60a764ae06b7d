//! The `jumar` command.

mod bench;
mod decode;
mod doctor;
mod exec;
mod faults;
#[cfg(test)]
#[path = "../../tests/parsers/fuzzer.rs"]
mod fuzzer;
mod machine;
mod plan;
mod replay;
mod topo;
mod watch;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

/// Collective communication for Ascend NPUs.
#[derive(Parser)]
#[command(name = "jumar", version)]
enum Command {
    /// Time a collective over a range of sizes, and check its results
    Bench(bench::BenchArgs),
    /// Build, check and show the plan that a collective would run
    Plan(plan::PlanArgs),
    /// Check a plan of your own
    Check(plan::CheckArgs),
    /// Model a training step's time, from a SimAI workload file
    Replay(replay::ReplayArgs),
    /// Show a machine's ranks and links
    Topo(topo::TopoArgs),
    /// Show the fields of a descriptor, given its bytes
    Decode(decode::DecodeArgs),
    /// Run a program on a mock machine, through the vendor's C interface
    Exec(exec::ExecArgs),
    /// Write the headers and libraries that `exec` provides to a folder
    Toolkit {
        /// A new or empty folder, or an earlier copy
        folder: std::path::PathBuf,
    },
    /// Check the vendor's libraries and the devices
    Doctor(doctor::DoctorArgs),
}

/// What a run found wrong, which is exit status 1. Every other error is bad usage or input.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fault(String);

fn main() -> ExitCode {
    if let Some(name) = std::env::var_os("JUMAR_LOG").filter(|name| !name.is_empty()) {
        let Ok(level) = name.to_string_lossy().parse::<LevelFilter>() else {
            let known = "off, error, warn, info or debug";
            let _ = writeln!(io::stderr(), "error: JUMAR_LOG is {name:?}, not {known}");
            return ExitCode::from(2);
        };
        let logs = tracing_subscriber::fmt().with_writer(io::stderr);
        logs.with_max_level(level).init();
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let result = match Command::parse() {
        Command::Bench(args) => bench::run(&args, &mut out),
        Command::Plan(args) => plan::run(&args, &mut out),
        Command::Check(args) => plan::check(&args, &mut out),
        Command::Replay(args) => replay::run(&args, &mut out),
        Command::Topo(args) => topo::run(&args, &mut out),
        Command::Decode(args) => decode::run(&args, &mut out),
        Command::Toolkit { folder } => exec::write_toolkit(&folder),
        Command::Doctor(args) => doctor::run(&args, &mut out),
        Command::Exec(args) => match exec::run(&args) {
            Ok(status) => return ExitCode::from(status),
            Err(error) => Err(error),
        },
    };
    match result.and(out.flush().map_err(Into::into)) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::from(if error.is::<Fault>() { 1 } else { 2 })
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let io = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let json = || error.downcast_ref::<serde_json::Error>()?.io_error_kind();
    io.or_else(json) == Some(io::ErrorKind::BrokenPipe)
}
