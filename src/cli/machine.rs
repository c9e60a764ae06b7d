//! The options that choose a machine.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jumar::testing::Mode;
use jumar::topology::{Dims, Preset, RankTable, TopoFile, Topology, TopologyError};
use jumar_tables::Chip;

/// A preset, or a rank table.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Machine")]
pub struct MachineArgs {
    /// 950, 910b or 910-93 [default: the preset's or the rank table's, else 950]
    #[arg(long, value_parser = parse_chip)]
    pub chip: Option<Chip>,
    /// A standard machine: 950, 950-pod, 950-4x4, 950-16, 950-clos, 950-2d, 910b, 910b-16 or 910-93
    /// [default: the chip's]
    #[arg(long = "topology", value_name = "PRESET", value_parser = parse_preset)]
    pub preset: Option<Preset>,
    /// 1 to 65536; more than a server holds add servers [default: one full server]
    #[arg(long, value_name = "N", conflicts_with_all = ["rank_table", "topo_file"])]
    pub ranks: Option<usize>,
    /// The logical shape, such as 4x2x8, with dimension 0 fastest; it gives the number of ranks,
    /// and the grid of 950-2d
    #[arg(long, value_name = "AxBx..", conflicts_with_all = ["ranks", "rank_table", "topo_file"])]
    pub dims: Option<Dims>,
    /// A rank table of any format
    #[arg(long, value_name = "FILE")]
    pub rank_table: Option<PathBuf>,
    /// The wiring of a 950 server, for a 2.0 rank table; alone, that one server
    #[arg(long, value_name = "FILE")]
    pub topo_file: Option<PathBuf>,
    /// How the mock runs [default: fast, unless only sim can serve]
    #[arg(long = "mode", value_name = "MODE", value_enum)]
    pub scheduler: Option<Scheduler>,
    /// Implies sim. 0 gives the modelled time; others add random delays, and so try other orders
    /// [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scheduler {
    /// As fast as this computer can
    Fast,
    /// In the chip's modelled time
    Sim,
}

/// What the options describe.
pub enum Machine {
    Wired(Topology),
    /// A 2.0 table without its topology file: places, but no links.
    Unwired(RankTable),
}

impl MachineArgs {
    /// The logical shape, if one is named.
    pub fn dims(&self) -> Option<Dims> {
        self.dims.clone()
    }

    /// The number of ranks, if `--ranks` or `--dims` names it.
    pub fn ranks(&self) -> Option<usize> {
        let of_dims = self.dims.as_ref().map(|dims| dims.ranks() as usize);
        self.ranks.or(of_dims)
    }

    /// How the mock runs: `fast`, unless `--mode sim` or a seed is given.
    pub fn mode(&self) -> Result<Mode> {
        match (self.scheduler, self.seed) {
            (None | Some(Scheduler::Fast), None) => Ok(Mode::Fast),
            _ => self.simulation("--seed", false),
        }
    }

    /// `sim`, for a command or an option, called `user`, that nothing else can serve.
    pub fn simulation(&self, user: &str, timing_only: bool) -> Result<Mode> {
        if self.scheduler == Some(Scheduler::Fast) {
            bail!("{user} needs --mode sim, not fast");
        }
        let seed = self.seed.unwrap_or(0);
        Ok(match timing_only {
            true => Mode::timing_only(seed),
            false => Mode::sim(seed),
        })
    }

    /// `--mode` or `--seed`, if one is given, for a command that starts no mock.
    pub fn mode_option(&self) -> Option<&'static str> {
        (self.scheduler.map(|_| "--mode")).or(self.seed.map(|_| "--seed"))
    }

    /// The machine, with its links.
    pub fn topology(&self) -> Result<Topology> {
        match self.machine()? {
            Machine::Wired(topology) => Ok(topology),
            Machine::Unwired(_) => {
                let (files, error) = (self.files(), TopologyError::NeedsTopoFile);
                bail!("{files}: {error}; name it with --topo-file")
            }
        }
    }

    /// As much of the machine as the options tell.
    pub fn machine(&self) -> Result<Machine> {
        let chip = self.chosen_chip()?;
        let table = self.rank_table.as_ref().map(RankTable::load).transpose()?;
        let file = self.topo_file.as_ref().map(TopoFile::load).transpose()?;
        let topology = match (table, file) {
            (Some(table), file) => {
                let chip = chip.unwrap_or(table.format().implied_chip());
                match Topology::from_rank_table_on(chip, &table, file.as_ref()) {
                    Err(TopologyError::NeedsTopoFile) => return Ok(Machine::Unwired(table)),
                    built => built.with_context(|| self.files())?,
                }
            }
            (None, Some(file)) => {
                if let Some(chip) = chip.filter(|&chip| chip != Chip::Ascend950) {
                    bail!("--topo-file describes a server of the 950, not of the {chip}");
                }
                Topology::from_topo_file(&file).with_context(|| self.files())?
            }
            (None, None) => {
                let default = Preset::for_chip(chip.unwrap_or(Chip::Ascend950));
                let preset = self.preset.unwrap_or(default);
                let ranks = self.ranks.unwrap_or(preset.ranks_per_server());
                match &self.dims {
                    Some(dims) => Topology::preset_for_dims(preset, dims).context("--dims")?,
                    None => Topology::preset(preset, ranks).context("--ranks")?,
                }
            }
        };
        Ok(Machine::Wired(topology))
    }

    fn chosen_chip(&self) -> Result<Option<Chip>> {
        match (self.chip, self.preset) {
            (Some(chip), Some(preset)) if preset.chip() != chip => bail!(
                "--chip {chip} contradicts --topology {preset}, which is built from the {}",
                preset.chip()
            ),
            (chip, preset) => Ok(chip.or(preset.map(Preset::chip))),
        }
    }

    fn files(&self) -> String {
        let paths = self.rank_table.iter().chain(&self.topo_file);
        let names: Vec<_> = paths.map(|path| path.display().to_string()).collect();
        names.join(" with ")
    }
}

/// Reads a chip's name in any case, with `_` or `-`.
pub fn parse_chip(text: &str) -> Result<Chip, String> {
    parse_name(text, Chip::ALL, Chip::name)
}

fn parse_preset(text: &str) -> Result<Preset, String> {
    parse_name(text, Preset::ALL, Preset::name)
}

/// Finds the one of `all` that `text` names, in any case, with `_` or `-`.
pub fn parse_name<T: Copy>(
    text: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, String> {
    let wanted = text.to_ascii_lowercase().replace('_', "-");
    let found = all.iter().copied().find(|&item| name(item) == wanted);
    found.ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        format!("expected one of {}", names.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_on_a_2_0_table_asks_for_the_topology_file() {
        let args = MachineArgs {
            rank_table: Some("tests/data/950-two-servers.json".into()),
            ..MachineArgs::default()
        };
        let message = args.topology().unwrap_err().to_string();
        assert!(message.starts_with("tests/data/950-two-servers.json: a topology file is needed"));
        assert!(message.ends_with("name it with --topo-file"));
    }
}
