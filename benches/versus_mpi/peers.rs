//! Launches `mpi_bench.c` on each peer, at the fastest settings found for it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::grid::{Cell, Collective};
use crate::lab::{Lab, cores, need};
use crate::launch::command;
use crate::options::name_of;

/// Huge pages for the buffers, and temporaries that stay mapped between calls.
const MALLOC: &str =
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4294967296";
const SMALL_BYTES: u64 = 4 << 10;
const MEDIUM_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Peer {
    OpenMpi,
    Mpich,
    Smpi,
}

impl Peer {
    /// Times `cells`, which differ only in size and have one [`Self::tuning`].
    /// Without a number of `calls`, the program picks one.
    pub fn command(self, lab: &Lab, cells: &[Cell], calls: Option<u32>) -> Result<Command> {
        let (packages, compiler, launcher) = match self {
            Self::OpenMpi => (
                "libopenmpi-dev openmpi-bin",
                "mpicc.openmpi",
                "mpirun.openmpi",
            ),
            Self::Mpich => ("libmpich-dev mpich", "mpicc.mpich", "mpirun.mpich"),
            Self::Smpi => ("libsimgrid-dev", "smpicc", "smpirun"),
        };
        need(packages, &[compiler, launcher])?;
        let program = lab.build(
            &format!("by-{compiler}"),
            "mpi_bench.c",
            Command::new(compiler),
            "",
        )?;
        let (cell, ranks) = (cells[0], cells[0].ranks);
        let mut run = command(launcher, &format!("-np {ranks} {}", self.tuning(cell)));
        run.current_dir(lab.folder()).env("GLIBC_TUNABLES", MALLOC);
        match self {
            Self::Mpich if is_crowded(cell) => {
                let compiler = command("cc", "-shared -fPIC");
                run.env(
                    "LD_PRELOAD",
                    lab.build("yield.so", "yield.c", compiler, "-ldl")?,
                );
            }
            Self::Smpi => write_platform(lab.folder(), ranks)?,
            _ => {}
        }
        run.arg(program)
            .args([name_of(cell.collective), calls.unwrap_or(0).to_string()])
            .args(cells.iter().map(|cell| cell.bytes.to_string()));
        Ok(run)
    }

    /// The launcher's options.
    pub fn tuning(self, cell: Cell) -> String {
        match self {
            Self::OpenMpi => format!(
                "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca pml ob1 \
                 --mca btl self,vader --mca osc ^ucx --mca btl_vader_eager_limit 32768 \
                 --mca mpi_yield_when_idle {} --use-hwthread-cpus \
                 --bind-to hwthread:overload-allowed {}",
                u8::from(is_crowded(cell)),
                open_mpi_algorithm(cell)
            ),
            Self::Mpich => format!(
                "-launcher fork -hosts 127.0.0.1 -iface lo -bind-to hwthread \
                 -genv UCX_TLS self,sm {}",
                match cell.collective == Collective::ReduceScatter && cell.bytes > SMALL_BYTES {
                    true => "-genv MPIR_CVAR_REDUCE_SCATTER_BLOCK_INTRA_ALGORITHM pairwise",
                    false => "",
                }
            ),
            Self::Smpi => "-platform platform.xml -hostfile hosts --log=root.thres:error \
                 --cfg=smpi/simulate-computation:no --cfg=smpi/privatization:no \
                 --cfg=contexts/stack-size:128 --cfg=contexts/guard-size:0 \
                 --cfg=network/model:CM02 --cfg=smpi/allreduce:redbcast \
                 --cfg=smpi/reduce:binomial --cfg=smpi/barrier:ompi_tree"
                .into(),
        }
    }
}

fn is_crowded(cell: Cell) -> bool {
    cell.ranks as usize > cores()
}

/// Nothing where its own choice wins.
fn open_mpi_algorithm(cell: Cell) -> String {
    use Collective::*;
    let (small, large) = (cell.bytes <= SMALL_BYTES, cell.bytes > MEDIUM_BYTES);
    let (name, algorithm) = match (cell.collective, is_crowded(cell)) {
        (AllReduce, true) => ("allreduce", "basic_linear"),
        (AllGather, true) if small || cell.ranks >= 32 => ("allgather", "linear"),
        (ReduceScatter, true) if !small && !large => ("reduce_scatter_block", "basic_linear"),
        (ReduceScatter, false) if !small && !large => ("reduce_scatter_block", "butterfly"),
        (AllToAll, true) if large => ("alltoall", "linear"),
        (Broadcast, true) if large => ("bcast", "basic_linear"),
        (Broadcast, false) if small => return "--mca coll_sm_priority 100".into(),
        _ => return String::new(),
    };
    format!("--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_{name}_algorithm {algorithm}")
}

/// One simulated cluster, with a host for each rank.
fn write_platform(folder: &Path, ranks: u32) -> Result<()> {
    let hosts: String = (1..=ranks).map(|host| format!("h{host}\n")).collect();
    fs::write(folder.join("hosts"), hosts)?;
    let platform = format!(
        r#"<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="c" prefix="h" suffix="" radical="1-{ranks}" speed="1Gf" bw="50GBps" lat="1us"/>
</platform>
"#
    );
    Ok(fs::write(folder.join("platform.xml"), platform)?)
}
