//! Where each rank sits.

use std::collections::HashMap;
use std::hash::Hash;

/// The place of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Place {
    /// The index of its server; in a 2.0 table, of its layer-0 instance.
    pub server: u32,
    /// The index of its super pod; in a 2.0 table, of its layer-1 instance. 0 on the 910B.
    pub super_pod: u32,
    /// Its physical id on its host.
    pub device_id: u32,
}

/// A server, board or rack: the devices that share layer 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// The rank table's `server_id` or layer-0 `net_instance_id`. Any text.
    pub id: String,
    /// Its ranks, rising.
    pub ranks: Vec<usize>,
}

/// The places of all ranks.
///
/// Servers and super pods are numbered from 0 in the order of their lowest ranks, so the order
/// of a file's entries does not matter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    places: Vec<Place>,
    servers: Vec<Server>,
    super_pods: usize,
}

/// The index of `key` among the distinct keys seen so far.
pub(super) fn dense_index<K: Hash + Eq>(seen: &mut HashMap<K, u32>, key: K) -> u32 {
    let next = seen.len() as u32;
    *seen.entry(key).or_insert(next)
}

impl Placement {
    /// Takes each rank's server id, anything that identifies its super pod, and its device id.
    pub(super) fn new<P: Hash + Eq>(ranks: impl Iterator<Item = (String, P, u32)>) -> Self {
        let (mut server_ids, mut pod_ids) = (HashMap::new(), HashMap::new());
        let (mut places, mut servers) = (Vec::new(), Vec::new());
        for (rank, (id, pod, device_id)) in ranks.enumerate() {
            let server = dense_index(&mut server_ids, id.clone());
            if server as usize == servers.len() {
                let ranks = Vec::new();
                servers.push(Server { id, ranks });
            }
            servers[server as usize].ranks.push(rank);
            places.push(Place {
                server,
                super_pod: dense_index(&mut pod_ids, pod),
                device_id,
            });
        }
        Self {
            places,
            servers,
            super_pods: pod_ids.len(),
        }
    }

    /// The same ranks, with each server as a super pod of its own.
    pub(super) fn with_lone_servers(&self) -> Self {
        Self::new(self.places.iter().map(|place| {
            let server_id = self.servers[place.server as usize].id.clone();
            (server_id, place.server, place.device_id)
        }))
    }

    /// The places, by rank.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// The servers, by [`Place::server`].
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// How many super pods there are.
    pub fn super_pods(&self) -> usize {
        self.super_pods
    }

    /// The other ranks in the server of `rank`.
    pub(super) fn server_mates(&self, rank: usize) -> impl Iterator<Item = usize> {
        let server = &self.servers[self.places[rank].server as usize];
        let ranks = server.ranks.iter().copied();
        ranks.filter(move |&mate| mate != rank)
    }

    /// Each pair of ranks that share a server, the lower first. Only these can have direct links.
    pub(super) fn pairs_in_servers(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.places.len()).flat_map(|a| {
            let higher = self.server_mates(a).filter(move |&b| b > a);
            higher.map(move |b| (a, b))
        })
    }
}
