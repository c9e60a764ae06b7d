//! `jumar replay`: one training step of a workload file, in modelled time.

mod channel;
mod groups;
mod player;
mod report;
mod schedule;
#[cfg(test)]
mod tests;
mod workload;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jumar::topology::Topology;

use self::groups::Stage;
use self::player::Job;
use self::report::Report;
use self::workload::Workload;
use crate::machine::MachineArgs;
use crate::watch::Watch;

#[derive(Debug, clap::Args)]
pub struct ReplayArgs {
    /// A workload file in SimAI's format
    workload: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Run every group, not one of each set that lies alike in the machine; far slower
    #[arg(long)]
    all_groups: bool,
    /// Also write every task and its time, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &ReplayArgs, out: &mut impl Write) -> Result<()> {
    let mode = args.machine.simulation("replay", true)?;
    let file = || args.workload.display().to_string();
    let workload = Workload::load(&args.workload).with_context(file)?;
    let topology = topology(&args.machine, workload.header.world)?;
    let job = Job {
        stage: Stage::of(&workload.header, topology.ranks()).with_context(file)?,
        workload,
        topology,
        mode,
        all_groups: args.all_groups,
    };
    let watch = Watch::new(args.trace.as_deref())?;
    let outcome = watch.finish(job.play(&watch).with_context(file))?;
    let report = Report::of(&job, &outcome);
    match args.format {
        Format::Table => report.write_table(out),
        Format::Json => report.write_json(out),
    }
}

/// The machine of the options, which has `world` ranks if the file says so.
fn topology(machine: &MachineArgs, world: Option<usize>) -> Result<Topology> {
    let mut machine = machine.clone();
    machine.ranks = machine.ranks.or(world);
    let topology = machine.topology()?;
    match (world, topology.ranks()) {
        (Some(world), ranks) if world != ranks => {
            bail!("the workload's all_gpus is {world}, but the machine has {ranks} ranks")
        }
        _ => Ok(topology),
    }
}
