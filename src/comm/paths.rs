//! Picks the transport between two ranks. Both ends pick the same from the same topology.

use jumar_hal::net::{LinkProtocol, Path};
use jumar_hal::{ErrorKind, QueuePairConfig, Result};

use super::Transport;
use super::member::Member;
use crate::plan::Rank;
use crate::topology::Link;

const MAPPED: [LinkProtocol; 3] = [LinkProtocol::Hccs, LinkProtocol::UbMem, LinkProtocol::Pcie];

pub(super) fn choose(member: &Member, peer: Rank) -> Result<Path> {
    let (topology, rank, peer) = (&member.topology, member.rank as usize, peer as usize);
    let mut links = topology.links(rank, peer);
    links.retain(Link::is_usable);
    let speaking = |protocol| links.iter().find(|link| link.protocols.contains(protocol));
    if member.terms.can_map
        && MAPPED
            .into_iter()
            .any(|protocol| speaking(protocol).is_some())
    {
        return Ok(Path::Mapped);
    }
    match (speaking(LinkProtocol::Roce), member.terms.transport) {
        (Some(_), Transport::Auto) => Ok(Path::Roce(QueuePairConfig::default())),
        (_, transport) => Err(ErrorKind::Unsupported
            .because(format_args!("no link offers the {transport} transport"))),
    }
}
