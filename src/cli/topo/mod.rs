//! `jumar topo`: a machine's ranks and links.

mod csv;
mod json;
mod logical;
mod plot;
mod table;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jumar::topology::{Dims, Placement, Protocols, Topology};
use jumar_hal::net::{Address, LinkProtocol};
use jumar_tables::Chip;

use crate::machine::{Machine, MachineArgs};

/// The options of `jumar topo`.
#[derive(Debug, clap::Args)]
pub struct TopoArgs {
    /// The table sums up a large machine; json and csv list everything. With --dims, csv lists the
    /// rings and trees instead of the links
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// In csv, list the trees of every dimension, not only of a last one whose size is 2, 4, 8, ...
    #[arg(long, requires = "dims")]
    all_trees: bool,
    /// Also draw the devices and links, of at most 1024 ranks
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

/// What every format prints.
struct View<'a> {
    chip: Chip,
    placement: &'a Placement,
    /// None where the links are unknown.
    topology: Option<&'a Topology>,
    dims: Option<Dims>,
}

impl View<'_> {
    fn headline(&self) -> String {
        let ranks = counted(self.placement.places().len(), "rank");
        let servers = counted(self.placement.servers().len(), "server");
        let pods = match self.placement.super_pods() {
            1 => String::new(),
            pods => format!(" and {pods} super pods"),
        };
        format!("Ascend {}: {ranks} in {servers}{pods}", self.chip)
    }
}

const MAX_TEXT_CHARS: usize = 64;
const LINKS_UNKNOWN: &str = "links are unknown: a 2.0 rank table needs --topo-file for them";

/// Prints the machine to `out`.
pub fn run(args: &TopoArgs, out: &mut dyn Write) -> Result<()> {
    let machine = args.machine.machine()?;
    if let Some(option) = args.machine.mode_option() {
        eprintln!("note: {option} changes nothing here, since nothing runs");
    }
    let view = match &machine {
        Machine::Wired(topology) => View {
            chip: topology.chip(),
            placement: topology.placement(),
            topology: Some(topology),
            dims: args.machine.dims(),
        },
        Machine::Unwired(table) => View {
            chip: table.format().implied_chip(),
            placement: table.placement(),
            topology: None,
            dims: None,
        },
    };
    if let Some(path) = &args.plot {
        plot::save(&view, path).with_context(|| format!("--plot {}", path.display()))?;
    }
    if view.topology.is_none() && !matches!(args.format, Format::Table) {
        eprintln!("note: {LINKS_UNKNOWN}");
    }
    match (args.format, &view.dims) {
        (Format::Table, _) => table::write(&view, out)?,
        (Format::Json, _) => json::write(&view, out)?,
        (Format::Csv, None) => csv::write(&view, out)?,
        (Format::Csv, Some(dims)) => logical::write(dims, args.all_trees, out)?,
    }
    Ok(())
}

/// An address as rank tables spell it: a UB port's 16 bytes are an EID.
fn address_text(address: Address, protocols: Protocols) -> String {
    use LinkProtocol::{UbCtp, UbMem, UbRtp, UbTp};
    let is_ub = |protocol| matches!(protocol, UbCtp | UbTp | UbMem | UbRtp);
    if address.ip().is_ipv6() && protocols.iter().any(is_ub) {
        format!("{:032x}", u128::from_be_bytes(address.eid().0))
    } else {
        address.ip().to_string()
    }
}

fn position(on_host: bool) -> &'static str {
    if on_host { "host" } else { "device" }
}

/// A user's text, cut short, with nothing that a terminal would act on.
fn shown(text: &str) -> String {
    let head: String = text.chars().take(MAX_TEXT_CHARS).collect();
    let cut = if head.len() < text.len() { "..." } else { "" };
    format!("{}{cut}", head.escape_debug())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
