//! The `jumar` command.

mod machine;
mod topo;

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;

/// Collective communication for Ascend NPUs.
#[derive(Parser)]
#[command(name = "jumar", version)]
enum Command {
    /// Show a machine's ranks and links.
    Topo(topo::TopoArgs),
}

fn main() -> ExitCode {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let result = match Command::parse() {
        Command::Topo(args) => topo::run(&args, &mut out),
    };
    match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
