//! What mpirun, Slurm and torchrun tell a process, and where such processes meet.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Range, RangeInclusive};
use std::{env, fs, iter};

use anyhow::{Context, Result, bail, ensure};
use jumar::Rendezvous;
use jumar::topology::MAX_RANKS;

const ADDRESS: &str = "JUMAR_BOOTSTRAP_ADDR";
const PORT: &str = "JUMAR_BOOTSTRAP_PORT";
const JOB: &str = "JUMAR_JOB_ID";
/// Below torchrun's usual ports, and those that the system hands out.
const PORTS: Range<u64> = 10_000..29_000;

/// The names of a launcher's variables.
struct Launcher {
    name: &'static str,
    rank: &'static str,
    ranks: &'static str,
    local_rank: &'static str,
    hosts: Hosts,
    /// Together they tell one job from another.
    job: &'static [&'static str],
}

/// The variable that shows whether a job has several hosts.
enum Hosts {
    LocalRanks(&'static str),
    Count(&'static str),
}

/// One launcher may run within another, so the innermost comes first.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        name: "torchrun",
        rank: "RANK",
        ranks: "WORLD_SIZE",
        local_rank: "LOCAL_RANK",
        hosts: Hosts::LocalRanks("LOCAL_WORLD_SIZE"),
        job: &["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"],
    },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        ranks: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        hosts: Hosts::LocalRanks("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    Launcher {
        name: "MPICH",
        rank: "PMI_RANK",
        ranks: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        hosts: Hosts::LocalRanks("MPI_LOCALNRANKS"),
        job: &[],
    },
    Launcher {
        name: "Slurm",
        rank: "SLURM_PROCID",
        ranks: "SLURM_NTASKS",
        local_rank: "SLURM_LOCALID",
        hosts: Hosts::Count("SLURM_STEP_NUM_NODES"),
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// This process's place in a job.
pub struct Launch {
    launcher: &'static Launcher,
    pub rank: usize,
    pub ranks: usize,
    pub local_rank: usize,
    pub spans_hosts: bool,
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

fn number(name: &str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
    let (first, last) = (range.start(), range.end());
    let parse = |text: String| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.with_context(|| format!("{name} is {text:?}, expected {first} to {last}"))
    };
    variable(name).map(parse).transpose()
}

impl Launcher {
    fn is_present(&self) -> bool {
        let has = |name| variable(name).is_some();
        match self.name {
            // Slurm sets the other two as well.
            "MPICH" => has(self.local_rank),
            // A batch script has these variables too, but is no step.
            "Slurm" if has("SLURM_JOB_NODELIST") && !has("SLURM_STEP_ID") => false,
            _ => has(self.rank) && has(self.ranks),
        }
    }
}

impl Launch {
    /// `None` unless a launcher started this process.
    pub fn of_this_process() -> Result<Option<Self>> {
        let Some(launcher) = LAUNCHERS.iter().find(|one| one.is_present()) else {
            return Ok(None);
        };
        let needed = |name, range| {
            let by = launcher.name;
            number(name, range)?.with_context(|| format!("{name} is not set, as it is by {by}"))
        };
        let ranks = needed(launcher.ranks, 1..=MAX_RANKS)?;
        let rank = needed(launcher.rank, 0..=ranks - 1)?;
        let spans_hosts = match launcher.hosts {
            Hosts::LocalRanks(name) => number(name, 1..=ranks)?.is_some_and(|here| here < ranks),
            Hosts::Count(name) => number(name, 1..=MAX_RANKS)?.is_some_and(|hosts| hosts > 1),
        };
        Ok(Some(Self {
            launcher,
            rank,
            ranks,
            local_rank: needed(launcher.local_rank, 0..=ranks - 1)?,
            spans_hosts,
        }))
    }

    pub fn launcher(&self) -> &'static str {
        self.launcher.name
    }

    pub fn rendezvous(&self, is_drop_in: bool) -> Result<Rendezvous> {
        let (job, port) = (self.job(), number(PORT, 1..=u16::MAX.into())?);
        if let Some(text) = variable(ADDRESS) {
            let address = parse_address(&text, is_drop_in)?;
            return Rendezvous::at(address, &job.unwrap_or_default()).context(ADDRESS);
        }
        ensure!(
            !self.spans_hosts || is_drop_in,
            "this job has several hosts, and the bootstrap stays on loopback unless asked: set \
             {ADDRESS} to an address of rank 0's host and a free port, as IP:PORT"
        );
        let port = match (port, &job) {
            (Some(port), _) => port as u16,
            (None, Some(job)) => port_of(job),
            (None, None) => bail!("{} names no job: set {JOB} or {PORT}", self.launcher()),
        };
        let address = (Ipv4Addr::LOCALHOST, port).into();
        Ok(Rendezvous::at(address, &job.unwrap_or_default())?)
    }

    /// A text that all ranks of this job have, and no other job.
    fn job(&self) -> Option<String> {
        let parts = self.launcher.job.iter().filter_map(|name| variable(name));
        let named = || parts.reduce(|all, part| format!("{all} {part}"));
        let proxy = || hydra_proxy().filter(|_| !self.spans_hosts);
        let job = variable(JOB).or_else(named).or_else(proxy)?;
        Some(job + &variable("JUMAR_MACHINE").unwrap_or_default())
    }
}

/// MPICH names no job, but one process starts all of a job's ranks on a host.
fn hydra_proxy() -> Option<String> {
    let field = |pid: &str, key: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim().to_owned())
    };
    let mut ancestors = iter::successors(field("self", "PPid:"), |pid| field(pid, "PPid:"));
    ancestors.find(|pid| field(pid, "Name:").is_some_and(|name| name.starts_with("hydra_pmi")))
}

fn port_of(job: &str) -> u16 {
    let mut hasher = DefaultHasher::new();
    job.hash(&mut hasher);
    (PORTS.start + hasher.finish() % (PORTS.end - PORTS.start)) as u16
}

fn parse_address(text: &str, is_drop_in: bool) -> Result<SocketAddr> {
    let address = text.parse::<SocketAddr>().ok();
    let address = address.with_context(|| format!("{ADDRESS} is {text:?}, expected IP:PORT"))?;
    ensure!(
        address.ip().is_loopback() || !is_drop_in,
        "{ADDRESS} is {text}, expected a loopback address: the drop-in's machine is on one host"
    );
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_devices_may_leave_loopback() {
        // This only reads text. Nothing listens or dials.
        assert!(parse_address("0.0.0.0:1", false).is_ok());
        assert!(parse_address("127.0.0.1:1", true).is_ok());
        let error = parse_address("0.0.0.0:1", true).unwrap_err();
        assert!(error.to_string().contains("expected a loopback address"));
    }
}
