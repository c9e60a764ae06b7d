//! `jumar topo`: a machine's ranks and links.

mod csv;
mod json;
mod logical;
mod table;

use std::io::Write;

use anyhow::Result;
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

const LINKS_UNKNOWN: &str = "links are unknown: a 2.0 rank table needs --topo-file for them";

/// Prints the machine to `out`.
pub fn run(args: &TopoArgs, out: &mut dyn Write) -> Result<()> {
    let machine = args.machine.machine()?;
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
