//! Measures jumar against its targets for speed and scale: `cargo bench --bench versus_mpi -- --help`.

mod contenders;
mod grid;
mod lab;
mod launch;
mod options;
mod parts;
mod peers;
mod plot;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;

use crate::grid::Grid;
use crate::lab::Lab;
use crate::options::{Options, Part};

fn main() -> ExitCode {
    // Cargo passes this for `cargo bench`, but not for `cargo test --all-targets`.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    match run(&Options::parse(), &mut io::stdout()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Tells whether every launch succeeded. A missed target is a result, not a failure.
fn run(options: &Options, out: &mut dyn Write) -> Result<bool> {
    let (started, lab) = (Instant::now(), Lab::new(options)?);
    let (mut grid, mut targets) = (Grid::default(), Vec::new());
    for part in options.parts() {
        targets.extend(match part {
            Part::Grid => {
                plot::check_path(&options.plot)?;
                grid = Grid::measure(&lab);
                grid.targets()
            }
            Part::Large => parts::large(&lab),
            Part::Ccu => parts::ccu(&lab),
            Part::Launch => parts::launch(&lab),
            Part::Scale => parts::scale(&lab),
            Part::Busy => parts::busy(&lab),
        });
    }
    let failures = lab.failures();
    report::write(out, options, &targets, &grid, &failures)?;
    plot::save(&options.plot, &grid)?;
    eprintln!("took {} s", started.elapsed().as_secs());
    Ok(failures.is_empty())
}
