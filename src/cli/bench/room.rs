//! Refuses a job that the mock cannot hold, before it starts.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use indicatif::BinaryBytes;
use jumar::topology::Topology;
use jumar::{Chip, Collective, Transport};

use super::BenchArgs;
use super::case::Case;

/// Allows for a rank's rings, its staging area and its share of the checking.
const RANK_OVERHEAD_BYTES: u64 = 2 << 20;
/// The rings of a jetty or a queue pair.
const LINK_BYTES: u64 = 48 << 10;
/// A machine's jetties, queue pairs and streams together.
const MAX_ENGINES: u64 = 1 << 18;

/// The jetties and queue pairs of a job that links every pair. Other jobs have too few to matter.
pub fn network_links(args: &BenchArgs, topology: &Topology) -> u64 {
    let algorithm = args.algorithm.to_ascii_lowercase();
    let links_all = algorithm.starts_with("mesh")
        || (algorithm == "auto" && args.collective == Collective::AllToAll);
    if !links_all || !topology.is_complete() {
        return 0;
    }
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

pub fn check_room(case: &Case, links: u64, available_bytes: u64) -> Result<()> {
    let (collective, ranks) = (case.collective, case.ranks as u64);
    ensure!(
        links + ranks <= MAX_ENGINES,
        "{collective} on {ranks} ranks links every pair, and needs {} jetties, queue pairs and \
         streams where the mock has {MAX_ENGINES}; lower --ranks, or name another --algorithm",
        links + ranks
    );
    let each = case.allocated_bytes() + RANK_OVERHEAD_BYTES;
    let needed = each
        .saturating_mul(ranks)
        .saturating_add(links * LINK_BYTES);
    ensure!(
        needed <= available_bytes,
        "{collective} of {} on {ranks} ranks needs {} of memory, and {} are available; \
         lower -e or --ranks",
        BinaryBytes(case.bytes()),
        BinaryBytes(needed),
        BinaryBytes(available_bytes)
    );
    Ok(())
}
