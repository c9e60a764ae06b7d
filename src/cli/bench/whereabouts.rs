//! The machine of a job on the vendor backend: from files if any are named, else from the devices.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use jumar::Chip;
use jumar::hal::vendor::Runtime;
use jumar::topology::{RankTable, RootInfoFile, TopoFile, Topology};

use super::classify;
use super::launcher::variable;
use crate::machine::MachineArgs;

const ROOT_INFO_FILE: &str = "JUMAR_ROOT_INFO_FILE";
const REMEDY: &str = "name a rank table with --rank-table or RANK_TABLE_FILE";

/// `ranks` is the size of the job, if anything has fixed it.
pub fn topology(
    args: &MachineArgs,
    runtime: &'static Runtime,
    ranks: Option<usize>,
    spans_hosts: bool,
) -> Result<Topology> {
    let (chip, visible) = (runtime.chip(), runtime.device_count() as usize);
    let is_950 = chip == Chip::Ascend950;
    // Whoever names a root-info file wants it used, even where the other variables are inherited.
    let inherits = !is_950 || variable(ROOT_INFO_FILE).is_none();
    let from_variable = |name| variable(name).filter(|_| inherits).map(PathBuf::from);
    let table_path = (args.rank_table.clone())
        .or_else(|| from_variable("JUMAR_RANK_TABLE"))
        .or_else(|| from_variable("RANK_TABLE_FILE"));
    let (table, source) = match table_path {
        Some(path) => {
            let (table, source) = (RankTable::load(&path)?, path.display().to_string());
            let listed = table.ranks();
            let ranks = ranks.unwrap_or(listed.min(visible));
            let first = table.first_ranks(ranks);
            let short = || format!("{source}: the job has {ranks} ranks, and this table {listed}");
            (first.with_context(short)?, source)
        }
        None if spans_hosts => bail!("a machine of several hosts cannot be discovered: {REMEDY}"),
        None => (
            discover(runtime, ranks.unwrap_or(visible))?,
            "this host".into(),
        ),
    };
    let named = (args.topo_file.clone()).or(from_variable("JUMAR_TOPO_FILE").filter(|_| is_950));
    let topo_path = match named {
        None if is_950 && table.ranks() > 1 => {
            let file = root_info("name the topology file with --topo-file")?;
            Some(file.topo_file().to_owned())
        }
        named => named,
    };
    let file = topo_path.map(TopoFile::load).transpose()?;
    Topology::from_rank_table_on(chip, &table, file.as_ref()).context(source)
}

fn root_info(remedy: &str) -> Result<RootInfoFile> {
    let path = variable(ROOT_INFO_FILE).unwrap_or(RootInfoFile::USUAL_PATH.into());
    RootInfoFile::load(path).map_err(|error| {
        anyhow::anyhow!("the 950's wiring cannot be discovered: {error}; {remedy}")
    })
}

/// A table of the first `ranks` visible devices.
fn discover(runtime: &'static Runtime, ranks: usize) -> Result<RankTable> {
    let (visible, is_950) = (runtime.device_count(), runtime.chip() == Chip::Ascend950);
    ensure!(
        ranks <= visible as usize,
        "the job has {ranks} ranks, and {visible} devices are visible: {REMEDY}"
    );
    let mut ids = Vec::new();
    for id in 0..ranks as u32 {
        let device = runtime.open(id).map_err(classify)?;
        let physical_id = device.facts().physical_id;
        ensure!(
            !ids.contains(&physical_id),
            "two visible devices have physical id {physical_id}, so they are in several servers, \
             which cannot be discovered: {REMEDY}"
        );
        for other in (0..id).filter(|_| !is_950) {
            ensure!(
                device.links_to(other).map_err(classify)? != 0,
                "the runtime knows no link between devices {other} and {id}: {REMEDY}"
            );
        }
        ids.push(physical_id);
    }
    match is_950 {
        true => Ok(root_info(REMEDY)?.rank_table(&ids)?),
        false => RankTable::of_server(&ids).context("a job needs a rank"),
    }
}
