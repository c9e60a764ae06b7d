//! `jumar exec`: a program on a mock machine, through the drop-in library.

mod cache;
mod child;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jumar::mock::{Machine, Usage};
use jumar::testing::Mode;
use jumar::topology::RankTable;
use nix::sys::memfd::{MFdFlags, memfd_create};

use self::cache::Home;
pub use self::cache::write_toolkit;
use self::child::Signals;
use crate::Fault;
use crate::faults::{FaultArgs, warn_of};
use crate::machine::MachineArgs;
use crate::watch::{Watch, replay_advice};

/// Tells the program that its machine is simulated, and so that events give modelled time.
pub const SEED_VARIABLE: &str = "JUMAR_SIM_SEED";

#[derive(Debug, clap::Args)]
pub struct ExecArgs {
    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, last = true)]
    command: Vec<OsString>,
    /// Also write every task and its time, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    faults: FaultArgs,
    /// How long every rank must wait, with nothing to run, before that is reported as a deadlock
    #[arg(long, value_name = "MS", default_value_t = 2000)]
    stall_ms: u64,
}

/// A file without a name, which other processes can open for as long as this one lives.
struct Served(File);

impl Served {
    fn new(name: &str, text: &str) -> Result<Self> {
        let made = memfd_create(name, MFdFlags::MFD_CLOEXEC).map_err(io::Error::from);
        let written = made
            .map(File::from)
            .and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file));
        written
            .map(Self)
            .with_context(|| format!("cannot hold {name} in memory"))
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

/// Gives the exit status.
pub fn run(args: &ExecArgs) -> Result<u8> {
    let topology = args.machine.topology()?;
    let mode = args.machine.mode()?;
    args.faults.check(topology.ranks())?;
    let files = topology.to_files();
    if args.machine.rank_table.is_none() && args.machine.topo_file.is_some() {
        // A topology file can give a device more ports than a rank table has room for.
        RankTable::parse(files.rank_table.as_bytes())
            .context("--topo-file needs a --rank-table for this server")?;
    }
    let rank_table = Served::new("rank-table.json", &files.rank_table)?;
    let topo_file = files
        .topo_file
        .map(|text| Served::new("topo.json", &text))
        .transpose()?;
    let watch = Watch::new(args.trace.as_deref())?;
    let home = Home::provide()?;
    // Before the machine starts its threads, which inherit the mask.
    let signals = Signals::hold()?;
    let machine = watch.machine(&topology, mode)?;

    args.faults.inject(&machine)?;
    machine.set_stall_patience(Duration::from_millis(args.stall_ms));

    let mut library_path = home.path().join("lib64").into_os_string();
    if let Some(rest) = env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
        library_path.extend([":".into(), rest]);
    }
    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .env("LD_LIBRARY_PATH", library_path)
        // It would lead the vendor backend past the drop-in, perhaps to real devices.
        .env_remove("JUMAR_ASCEND_LIB_DIR")
        .env("ASCEND_HOME_PATH", home.path())
        .env("ASCEND_OPP_PATH", home.path().join("opp"))
        .env("JUMAR_MACHINE", machine.locator())
        .env("JUMAR_RANK_TABLE", rank_table.path());
    match &topo_file {
        Some(file) => command.env("JUMAR_TOPO_FILE", file.path()),
        None => command.env_remove("JUMAR_TOPO_FILE"),
    };
    match mode {
        Mode::Sim { seed, .. } => command.env(SEED_VARIABLE, seed.to_string()),
        _ => command.env_remove(SEED_VARIABLE),
    };
    let status = child::run(command, signals)?;
    match watch.finish(verdict(&machine, status)) {
        Ok(0) => Ok(0),
        Err(error) if status == 0 => Err(error),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            Ok(status)
        }
        Ok(_) => {
            let _ = replay_advice(mode).map(|advice| writeln!(io::stderr(), "note: {advice}"));
            Ok(status)
        }
    }
}

/// Warns of leaks, and gives `status` unless the machine saw a fault.
fn verdict(machine: &Machine, status: u8) -> Result<u8> {
    machine.reap();
    let report = machine.report();
    warn_of(&report.unfired);
    let leaks = report.leaked;
    if leaks != Usage::default() {
        let _ = writeln!(
            io::stderr(),
            "warning: leaked by processes that have ended, the rings of their queues included: {leaks}"
        );
    }
    let faults = match report.faults {
        0 => return Ok(status),
        1 => format!("the machine saw a fault: {}", report.first_fault),
        count => format!(
            "the machine saw {count} faults (the warnings above say more), first: {}",
            report.first_fault
        ),
    };
    Err(Fault(faults).into())
}
