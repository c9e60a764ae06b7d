//! Refuses a job that the mock cannot hold, before it starts.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use jumar::plan::MAX_RANKS;
use jumar::testing::Mode;
use jumar::{Chip, Collective, Transport};

use super::Job;
use super::args::{AUTO, Backend, Buffers, Callers, PAIRWISE};
use super::case::{Case, is_batch};

/// Allows for a rank's rings, its staging area and its share of the checking.
const RANK_OVERHEAD_BYTES: u64 = 2 << 20;
/// A chip's staging area, which takes memory as far as it is used.
const SIM_STAGING_BYTES: u64 = 200 << 20;
/// A process of its own, with the huge pages that it takes of the mock.
const PROCESS_BYTES: u64 = 6 << 20;
/// The rings of a jetty or a queue pair.
const LINK_BYTES: u64 = 48 << 10;
/// A machine's jetties, queue pairs and streams together.
const MAX_ENGINES: u64 = 1 << 18;

/// Checks the largest size, under the algorithm with the most links.
pub fn check(job: &Job, available_bytes: u64) -> Result<()> {
    let (collective, ranks) = (job.args.collective, job.topology.ranks() as u64);
    // The communicator would say so too, but only after the machine was made.
    ensure!(
        is_batch(collective) || ranks <= MAX_RANKS.into(),
        "a collective has at most {MAX_RANKS} ranks, not {ranks}"
    );
    let mut most_links = 0;
    for algorithm in &job.algorithms {
        match links(job, algorithm) {
            Ok(links) => most_links = most_links.max(links),
            Err(_) if job.args.may_skip(algorithm) => {}
            Err(error) => return Err(error),
        }
    }
    let processes = ranks * u64::from(job.args.callers() == Callers::Processes);
    let other_bytes = most_links * LINK_BYTES + processes * PROCESS_BYTES;
    let check = |case| check_memory(case, job.args.site.mode, other_bytes, available_bytes);
    job.cases.last().map_or(Ok(()), check)
}

/// The jetties and queue pairs that a job takes of the mock, if that has so many.
pub fn links(job: &Job, algorithm: &str) -> Result<u64> {
    let (collective, ranks) = (job.args.collective, job.topology.ranks() as u64);
    // Other jobs have too few to matter.
    if job.args.backend != Backend::Mock
        || !links_every_pair(collective, algorithm)
        || !job.topology.is_complete()
    {
        return Ok(0);
    }
    let links = network_pairs(job);
    let other = if is_batch(collective) {
        ""
    } else {
        ", or name another --algorithm"
    };
    ensure!(
        links + ranks <= MAX_ENGINES,
        "{collective} on {ranks} ranks links every pair, and needs {} jetties, queue pairs and \
         streams where the mock has {MAX_ENGINES}; lower --ranks{other}",
        links + ranks
    );
    Ok(links)
}

fn links_every_pair(collective: Collective, algorithm: &str) -> bool {
    match collective.uniform() {
        Collective::Scatter | Collective::Gather | Collective::SendRecv => false,
        Collective::Broadcast | Collective::Reduce => {
            algorithm == "mesh" || algorithm == "mesh-two-shot"
        }
        Collective::AllToAll if algorithm == AUTO => true,
        // A name with `_` links only within each dimension.
        _ => algorithm == PAIRWISE || (algorithm.starts_with("mesh") && !algorithm.contains('_')),
    }
}

/// The ordered pairs of ranks that do not map each other.
fn network_pairs(Job { args, topology, .. }: &Job) -> u64 {
    // Ranks of one group map each other.
    let mut groups = HashMap::<u32, u64>::new();
    for (rank, place) in (0..).zip(topology.placement().places()) {
        let group = match (args.transport, topology.chip()) {
            (Transport::Mapped, _) => 0,
            (Transport::Ub, _) => rank,
            (_, Chip::Ascend910_93) => place.super_pod,
            _ => place.server,
        };
        *groups.entry(group).or_default() += 1;
    }
    let ranks = topology.ranks() as u64;
    groups.values().map(|size| size * (ranks - size)).sum()
}

pub fn check_memory(case: &Case, mode: Mode, other_bytes: u64, available_bytes: u64) -> Result<()> {
    let (collective, ranks) = (case.collective, case.ranks as u64);
    let is_staged = case.buffers == Buffers::Plain || case.is_varied() || is_batch(collective);
    let data_bytes = match mode {
        Mode::Sim {
            timing_only: true, ..
        } => 0,
        Mode::Sim { .. } if is_staged => {
            case.allocated_bytes() + case.bytes().min(SIM_STAGING_BYTES)
        }
        _ => case.allocated_bytes(),
    };
    let each = data_bytes + RANK_OVERHEAD_BYTES;
    let needed = each.saturating_mul(ranks).saturating_add(other_bytes);
    ensure!(
        needed <= available_bytes,
        "{collective} of {} on {ranks} ranks needs {} of memory, and {} are available; \
         lower -e or --ranks{}",
        BinaryBytes(case.bytes()),
        BinaryBytes(needed),
        BinaryBytes(available_bytes),
        if data_bytes > 0 {
            ", or use --timing-only"
        } else {
            ""
        }
    );
    Ok(())
}
