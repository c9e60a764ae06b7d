//! Picks the transport between two ranks. Both ends pick the same from the same topology.

use jumar_hal::net::{LinkProtocol, Path, UbContext};
use jumar_hal::{Capabilities, Chip, ErrorKind, QueuePairConfig, Result};

use super::Transport;
use super::member::Member;
use crate::plan::Rank;
use crate::topology::{Link, Topology};

const MAPPED: &[LinkProtocol] = &[LinkProtocol::Hccs, LinkProtocol::UbMem, LinkProtocol::Pcie];
/// From the lightest to the most general.
const UB: &[LinkProtocol] = &[
    LinkProtocol::UbCtp,
    LinkProtocol::UbTp,
    LinkProtocol::UbRtp,
    LinkProtocol::Uboe,
];

const CPU_SLOTS: u32 = 4096;
/// UB counts its depth in the largest requests.
const SLOTS_PER_DEPTH: u32 = 4;

pub(super) fn has_ub(link: &Link) -> bool {
    link.is_usable() && UB.iter().any(|&one| link.protocols.contains(one))
}

pub(super) fn choose(member: &Member, transport: Transport, peer: Rank) -> Result<Path> {
    let capabilities = &member.npu.info().capabilities;
    let ends = [member.rank as usize, peer as usize];
    let path = between(&member.topology, capabilities, transport, ends)?;
    // A CPU goes round every ring of every rank, so together they had better stay in its cache.
    let slots = (CPU_SLOTS / member.terms.ranks)
        .next_power_of_two()
        .clamp(64, 512);
    Ok(match (path, member.terms.costs.shared_cores) {
        (Path::Ub(context), Some(_)) => Path::Ub(context.with_depth(slots / SLOTS_PER_DEPTH)),
        (Path::Roce(mut config), Some(_)) => {
            config.depth = Some(slots);
            Path::Roce(config)
        }
        (path, _) => path,
    })
}

/// Refuses a forced transport that some link of `rank` lacks, before any call meets that link.
pub(super) fn check(
    topology: &Topology,
    capabilities: &Capabilities,
    transport: Transport,
    rank: usize,
) -> Result<()> {
    let mut peers = topology
        .neighbours(rank)
        .take_while(|_| transport != Transport::Auto);
    peers.try_for_each(|peer| between(topology, capabilities, transport, [rank, peer]).map(drop))
}

fn between(
    topology: &Topology,
    capabilities: &Capabilities,
    transport: Transport,
    [rank, peer]: [usize; 2],
) -> Result<Path> {
    let mut links = topology.links(rank, peer);
    links.retain(Link::is_usable);
    // The first link is the most direct.
    let first = |protocols: &[LinkProtocol]| {
        links.iter().find_map(|link| {
            Some((
                link,
                *protocols
                    .iter()
                    .find(|&&one| link.protocols.contains(one))?,
            ))
        })
    };
    let mapped = capabilities.mapped.and(first(MAPPED)).map(|_| Path::Mapped);
    let ub = capabilities.ub.and(first(UB));
    let ub = ub.map(|(link, protocol)| Path::Ub(UbContext::new(protocol, link.local, link.remote)));
    let roce = capabilities
        .roce
        .and(first(&[LinkProtocol::Roce]))
        .map(|(link, _)| {
            let mut config = QueuePairConfig::default();
            config.local = Some(link.local);
            Path::Roce(config)
        });
    let is_in_server = topology.place(rank).server == topology.place(peer).server;
    let maps_fastest = topology.chip() != Chip::Ascend950
        || (is_in_server && first(&[LinkProtocol::UbMem]).is_some());
    let path = match transport {
        Transport::Mapped => mapped,
        Transport::Ub => ub,
        Transport::Auto if maps_fastest => mapped.or(ub).or(roce),
        Transport::Auto => ub.or(mapped),
    };
    path.ok_or_else(|| {
        let offered: Vec<_> = links
            .iter()
            .map(|link| link.protocols.to_string())
            .collect();
        let (offered, chip) = (offered.join(" and "), topology.chip());
        let wanted = match transport {
            Transport::Auto => format!("this {chip} can use none of that"),
            forced => format!("the {forced} transport needs more"),
        };
        let error = format_args!("ranks {rank} and {peer} are linked by {offered}, and {wanted}");
        ErrorKind::Unsupported
            .because(error)
            .with_rank(rank)
            .with_peer(peer)
    })
}
