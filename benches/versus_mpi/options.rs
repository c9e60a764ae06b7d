//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

use crate::contenders::Contender;
use crate::grid::{Collective, RANKS, SIZES};

/// The most that the C programs take.
const MAX_BYTES: u64 = 1 << 32;

/// Measures jumar's mock beside Open MPI, MPICH and SimGrid SMPI, and prints Markdown.
///
/// Lists take commas. --collective, --ranks, --sizes and --contenders shape the grid, and
/// without --only they leave the other parts out.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench versus_mpi --")]
pub struct Options {
    /// The parts to run [default: all]
    #[arg(long, value_name = "PART,..", value_delimiter = ',')]
    only: Vec<Part>,
    /// [default: all]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    collective: Vec<Collective>,
    /// 2 to 256 [default: 2,8,64]
    #[arg(long, value_name = "N,..", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(2..=256))]
    ranks: Vec<u32>,
    /// Of a rank's larger buffer [default: 8,4K,256K,16M]
    #[arg(long, value_name = "SIZE,..", value_delimiter = ',', value_parser = parse_size)]
    sizes: Vec<u64>,
    /// [default: all]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Launches of everything, of which the least counts
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    pub repeats: u32,
    /// How long one launch may take
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub timeout: u32,
    /// The build of the command to time [default: this checkout's]
    #[arg(long, value_name = "PATH", hide_default_value = true)]
    #[arg(default_value = env!("CARGO_BIN_EXE_jumar"))]
    pub jumar: PathBuf,
    /// Where the grid is drawn
    #[arg(long, value_name = "FILE.svg")]
    #[arg(default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/versus_mpi.svg"))]
    pub plot: PathBuf,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Part {
    /// Every collective, number of ranks and size, beside both MPIs
    Grid,
    /// All-reduce of 8 x 16 MiB against the copy limit, and bf16 and fp16 against fp32
    Large,
    /// The same on the CCU, beside both MPIs
    Ccu,
    /// The whole command against mpirun
    Launch,
    /// The whole command at 1024 ranks against SMPI, and at 4096
    Scale,
    /// Beside one busy process
    Busy,
}

impl Options {
    pub fn parts(&self) -> Vec<Part> {
        let is_whole_grid = self.collective.is_empty()
            && self.ranks.is_empty()
            && self.sizes.is_empty()
            && self.contenders.is_empty();
        match is_whole_grid {
            true => chosen(&self.only, Part::value_variants()),
            false => chosen(&self.only, &[Part::Grid]),
        }
    }

    pub fn collectives(&self) -> Vec<Collective> {
        chosen(&self.collective, Collective::value_variants())
    }

    pub fn ranks(&self) -> Vec<u32> {
        chosen(&self.ranks, &RANKS)
    }

    pub fn sizes(&self) -> Vec<u64> {
        chosen(&self.sizes, &SIZES)
    }

    pub fn contenders(&self) -> Vec<Contender> {
        chosen(&self.contenders, Contender::value_variants())
    }
}

fn chosen<T: Copy + Ord>(given: &[T], default: &[T]) -> Vec<T> {
    let mut items = if given.is_empty() { default } else { given }.to_vec();
    items.sort();
    items.dedup();
    items
}

/// A choice as the command line spells it.
pub fn name_of(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().unwrap_or_default();
    value.get_name().to_owned()
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    (bytes.ok())
        .filter(|bytes| (1..=MAX_BYTES).contains(bytes))
        .ok_or("expected from 1 to 4G bytes, such as 8, 4K or 16M")
}
