//! Some ranks of a machine, as a machine.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use super::reach::Reach;
use super::tiers::Tiers;
use super::{Machine, Placement, Topology, TopologyError, Wiring};
use crate::lock;

/// The subsets of one machine that are in use, so that all ranks of a group share one.
#[derive(Debug, Default)]
pub(super) struct Subsets(Mutex<HashMap<Box<[usize]>, Weak<Machine>>>);

impl Topology {
    /// The machine whose rank `i` is `ranks[i]` of this one, with the same devices, links and
    /// addresses. Servers and super pods are numbered afresh.
    ///
    /// The ranks must reach each other without the rest. The cost does not grow with this machine.
    pub fn subset(&self, ranks: &[usize]) -> Result<Self, TopologyError> {
        let mut known = lock(&self.0.subsets.0);
        if let Some(machine) = known.get(ranks).and_then(Weak::upgrade) {
            return Ok(Self(machine));
        }
        self.check_subset(ranks)?;
        let subset = self.cut(ranks)?;
        if known.len() == known.capacity() {
            known.retain(|_, machine| machine.strong_count() > 0);
            let alive = known.len();
            known.reserve(alive);
        }
        known.insert(ranks.into(), Arc::downgrade(&subset.0));
        Ok(subset)
    }

    fn check_subset(&self, ranks: &[usize]) -> Result<(), TopologyError> {
        if ranks.is_empty() {
            return Err(TopologyError::RankCount(0));
        }
        let (mut seen, ranks_here) = (HashSet::new(), self.ranks());
        ranks.iter().try_for_each(|&rank| match rank {
            _ if rank >= ranks_here => Err(TopologyError::NoSuchRank {
                rank,
                ranks: ranks_here,
            }),
            _ if !seen.insert(rank) => Err(TopologyError::RepeatedRank(rank)),
            _ => Ok(()),
        })
    }

    fn cut(&self, ranks: &[usize]) -> Result<Self, TopologyError> {
        let placement = Placement::new(ranks.iter().map(|&rank| {
            let place = self.place(rank);
            let server = &self.placement().servers()[place.server as usize];
            (server.id.clone(), place.super_pod, place.device_id)
        }));
        let wiring = match &self.0.wiring {
            Wiring::Tiers(tiers) => {
                let ips = ranks.iter().map(|&rank| tiers.device_ips.get(rank));
                Wiring::Tiers(Tiers {
                    preset: tiers.preset,
                    device_ips: ips.map(|ip| ip.copied().flatten()).collect(),
                    origins: ranks.iter().map(|&rank| tiers.origin(rank)).collect(),
                })
            }
            Wiring::Graph(graph, _) => {
                let graph = graph.subset(ranks);
                let reach = Reach::new(&graph, &placement);
                let mut parts = reach.parts();
                if parts.len() > 1 {
                    // The caller knows the ranks by their numbers here.
                    for part in &mut parts {
                        part.iter_mut().for_each(|rank| *rank = ranks[*rank]);
                        part.sort_unstable();
                    }
                    let omissions = String::new();
                    return Err(TopologyError::Disconnected { parts, omissions });
                }
                Wiring::Graph(graph, reach)
            }
        };
        Ok(Self::new(placement, wiring, self.0.is_listed))
    }
}
