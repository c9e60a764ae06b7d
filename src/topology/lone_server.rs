//! Stands in for the rank table when there is only a topology file.

use std::collections::BTreeMap;

use jumar_tables::Chip;

use super::files::{Level, Member, NetType, PortGroup};
use super::tiers::synthetic_address;
use super::{Placement, TopoFile};

const SERVER_ID: &str = "server-0";

/// As in a rank table, layer 1 is what joins a super pod.
pub(super) fn placement(file: &TopoFile) -> Placement {
    Placement::new(members(file).map(|member| {
        let is_in_pod = member.levels.iter().any(|level| level.layer == 1);
        (SERVER_ID.to_owned(), is_in_pod, member.local_id)
    }))
}

/// One rank per peer, with an address for each group of ports that an edge names.
pub(super) fn members(file: &TopoFile) -> impl Iterator<Item = Member> {
    file.peers.iter().enumerate().map(|(rank, &local_id)| {
        let mut layers = BTreeMap::from([(0, Vec::<PortGroup>::new())]);
        let edges = file.edges.iter();
        let ends = edges.filter_map(|edge| Some((edge, edge.end_at(local_id)?)));
        for (port, (edge, end)) in (0..).zip(ends) {
            let layer = if edge.b.is_some() { 0 } else { edge.layer_hint };
            let groups = layers.entry(layer).or_default();
            let ports: Vec<_> = end.ports.iter().cloned().collect();
            if groups.iter().all(|group| group.ports != ports) {
                groups.push(PortGroup {
                    address: synthetic_address(Chip::Ascend950, rank, port),
                    ports,
                    plane: edge.instance.to_string(),
                });
            }
        }
        let levels = layers.into_iter().map(|(layer, groups)| Level {
            layer,
            instance: SERVER_ID.to_owned(),
            net_type: NetType::Clos,
            groups,
        });
        Member {
            local_id,
            replaces: None,
            levels: levels.collect(),
        }
    })
}
