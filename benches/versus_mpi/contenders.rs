//! The columns of the grid, and how each is launched.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::grid::{Cell, Collective};
use crate::lab::Lab;
use crate::options::name_of;
use crate::peers::Peer;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    /// Open MPI, tuned
    #[value(name = "openmpi")]
    OpenMpi,
    /// MPICH, tuned
    Mpich,
    /// 950s, one thread calling for all ranks, registered buffers
    Single,
    /// The same on 910Bs
    #[value(name = "910b")]
    Single910b,
    /// 950s, a process for each rank, registered buffers
    Processes,
    /// The same with plain buffers, which is like for like with MPI
    Plain,
    /// All-reduce from C through the drop-in, a process for each rank, plain buffers
    DropIn,
}

impl Contender {
    pub const MPIS: [Self; 2] = [Self::OpenMpi, Self::Mpich];

    pub fn heading(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Single => "`single`",
            Self::Single910b => "`single`, 910B",
            Self::Processes => "`processes`",
            Self::Plain => "`processes`, plain",
            Self::DropIn => "C, drop-in",
        }
    }

    pub fn is_mpi(self) -> bool {
        Self::MPIS.contains(&self)
    }

    pub fn runs(self, collective: Collective) -> bool {
        self != Self::DropIn || collective == Collective::AllReduce
    }

    /// Whether one launch can time both sizes. Launching MPI takes far longer than a small cell.
    pub fn shares_launch(self, a: Cell, b: Cell) -> bool {
        match self {
            Self::OpenMpi => Peer::OpenMpi.tuning(a) == Peer::OpenMpi.tuning(b),
            Self::Mpich => Peer::Mpich.tuning(a) == Peer::Mpich.tuning(b),
            _ => self == Self::DropIn,
        }
    }

    /// Times `cells`, which share a launch, in order.
    pub fn command(self, lab: &Lab, cells: &[Cell]) -> Result<Command> {
        let flags = match self {
            Self::OpenMpi => return Peer::OpenMpi.command(lab, cells, None),
            Self::Mpich => return Peer::Mpich.command(lab, cells, None),
            Self::DropIn => return drop_in(lab, cells),
            Self::Single => "",
            Self::Single910b => "--chip 910b",
            Self::Processes => "--callers processes",
            Self::Plain => "--callers processes --buffers plain",
        };
        Ok(jumar_bench(lab, cells[0], flags))
    }
}

pub fn jumar_bench(lab: &Lab, cell: Cell, flags: &str) -> Command {
    let (collective, Cell { ranks, bytes, .. }) = (name_of(cell.collective), cell);
    // MPI's broadcast has one buffer, so its root copies nothing to itself.
    let is_broadcast = cell.collective == Collective::Broadcast;
    let place = if is_broadcast { "--in-place" } else { "" };
    lab.jumar(&format!(
        "bench {collective} --ranks {ranks} -b {bytes} -e {bytes} --format json {place} {flags}"
    ))
}

fn drop_in(lab: &Lab, cells: &[Cell]) -> Result<Command> {
    let mut compiler = lab.jumar("exec -- sh -c");
    compiler.args([
        r#"cc -pthread -I"$ASCEND_HOME_PATH/include" -L"$ASCEND_HOME_PATH/lib64" "$@""#,
        "cc",
    ]);
    let program = lab.build("hccl_bench", "hccl_bench.c", compiler, "-lhccl -lascendcl")?;
    let ranks = cells[0].ranks;
    let mut run = lab.jumar(&format!("exec --ranks {ranks} --"));
    run.arg(program)
        .arg(ranks.to_string())
        .args(cells.iter().map(|cell| cell.bytes.to_string()));
    Ok(run)
}
