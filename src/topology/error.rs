//! Why a machine cannot be built.

use jumar_tables::Chip;

use super::preset::GRID_SIDE;
use super::text::{abridge, id_ranges};
use super::{MAX_RANKS, TableFormat};

/// Why a machine cannot be built from a preset, or from files that are each valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// The number of ranks is out of range.
    #[error("a machine has 1 to {MAX_RANKS} ranks, not {0}")]
    RankCount(usize),
    /// The first two dimensions do not fit the rack of `950-2d`.
    #[error("the grid of 950-2d is at most {GRID_SIDE}x{GRID_SIDE}, not {columns}x{rows}")]
    GridSize {
        /// The size of dimension 0.
        columns: u32,
        /// The size of dimension 1.
        rows: u32,
    },
    /// The chip does not take tables of this format.
    #[error(
        "a rank table of format {format} is for the {}, not for the {chip}",
        format.implied_chip()
    )]
    WrongChip {
        /// The table's format.
        format: TableFormat,
        /// The chip that was asked for.
        chip: Chip,
    },
    /// A 2.0 table of several ranks came without a topology file.
    #[error("a topology file is needed: a 2.0 rank table does not say how its ranks are wired")]
    NeedsTopoFile,
    /// A table for the 910 family came with a topology file.
    #[error("a topology file goes with a rank table of format 2.0, not {0}")]
    UnwantedTopoFile(TableFormat),
    /// The topology file does not describe one of the table's devices.
    #[error("rank {rank} has local_id {local_id}, which is not in the topology file's peer_list")]
    UnknownPeer {
        /// The rank.
        rank: usize,
        /// Its `local_id`.
        local_id: u32,
    },
    /// A subset names a rank that the machine lacks.
    #[error("there is no rank {rank}: the topology has {ranks}")]
    NoSuchRank {
        /// The rank.
        rank: usize,
        /// How many the machine has.
        ranks: usize,
    },
    /// A subset names a rank twice.
    #[error("rank {0} is listed twice")]
    RepeatedRank(usize),
    /// Some ranks cannot reach others, even by relay.
    #[error(
        "the ranks fall into {} parts that no usable link joins: {}{}{omissions}",
        parts.len(),
        abridge(parts.iter().map(|part| format!("[{}]", id_ranges(part))), ", "),
        if omissions.is_empty() { "" } else { "; " }
    )]
    Disconnected {
        /// The ranks of each part.
        parts: Vec<Vec<usize>>,
        /// The first few [omissions](super::Topology::omissions), which may be the cause.
        omissions: String,
    },
}

impl From<TopologyError> for jumar_hal::Error {
    fn from(error: TopologyError) -> Self {
        jumar_hal::ErrorKind::InvalidArgument.because(error)
    }
}

impl From<super::FileError> for jumar_hal::Error {
    fn from(error: super::FileError) -> Self {
        jumar_hal::ErrorKind::InvalidArgument.because(error)
    }
}
