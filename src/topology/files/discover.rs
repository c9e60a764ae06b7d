//! Rank tables that nobody wrote: of one host's devices, or of a part of another table.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::node::{ANY_LENGTH, ANY_U32, Node};
use super::{Network, RankTable, Result, TableFormat, json, load};
use crate::topology::{MAX_RANKS, Placement};

const MAX_ROOT_INFO_MIB: u64 = 16;

/// What the 950's driver says of one host: each device's addresses, and where its topology file is.
#[derive(Clone, Debug)]
pub struct RootInfoFile {
    path: PathBuf,
    topo_file: PathBuf,
    /// By physical id.
    entries: Vec<(u32, Value)>,
}

impl RootInfoFile {
    /// Where the driver's tools put it.
    pub const USUAL_PATH: &str = "/etc/hccl_rootinfo.json";

    /// Reads a file of at most 16 MiB. An entry is checked when it is used.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = load(path.as_ref(), MAX_ROOT_INFO_MIB, Self::parse)?;
        file.path = path.as_ref().into();
        Ok(file)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let value = json::parse(bytes, MAX_ROOT_INFO_MIB, &[])?;
        let root = Node::root(&value)?;
        let topo_file = PathBuf::from(&*root.field("topo_file_path")?.text(ANY_LENGTH)?);
        let mut entries = Vec::new();
        let nodes = root.field("rank_list")?.list(1..=MAX_RANKS)?;
        for node in &nodes {
            let id = node.field("device_id")?.integer(ANY_U32)?;
            entries.push((id, node.value().clone()));
        }
        Ok(Self {
            path: PathBuf::new(),
            topo_file,
            entries,
        })
    }

    /// The topology file that it names.
    pub fn topo_file(&self) -> &Path {
        &self.topo_file
    }

    /// A 2.0 table with a rank on each of these physical ids, in this order.
    pub fn rank_table(&self, device_ids: &[u32]) -> jumar_hal::Result<RankTable> {
        let refuse = |why: &dyn std::fmt::Display| {
            let path = self.path.display();
            jumar_hal::ErrorKind::InvalidArgument.because(format_args!("{path}: {why}"))
        };
        let mut ranks = Vec::new();
        for (rank, wanted) in device_ids.iter().enumerate() {
            let found = self.entries.iter().find(|(id, _)| id == wanted);
            let lacking = || refuse(&format_args!("rank_list has no device_id {wanted}"));
            let mut entry = found.ok_or_else(lacking)?.1.clone();
            entry["rank_id"] = rank.into();
            // Some of these files call layer 0 by a name that no rank table has.
            let net_type = entry.pointer_mut("/level_list/0/net_type");
            if let Some(name) = net_type.filter(|name| **name == "MESH") {
                *name = "TOPO_FILE_DESC".into();
            }
            ranks.push(entry);
        }
        let table = json!({"version": "2.0", "rank_count": ranks.len(), "rank_list": ranks});
        RankTable::parse(table.to_string().as_bytes())
            .map_err(|error| refuse(&format_args!("as a table of {device_ids:?}: {error}")))
    }
}

impl RankTable {
    /// One server of the 910 family, with a rank on each of these physical ids, in this order.
    /// `None` if there are none, or one repeats.
    #[doc(hidden)]
    pub fn of_server(device_ids: &[u32]) -> Option<Self> {
        let repeats = |at: usize| device_ids[..at].contains(&device_ids[at]);
        let is_sound =
            (1..=MAX_RANKS).contains(&device_ids.len()) && !(0..device_ids.len()).any(repeats);
        is_sound.then(|| Self {
            format: TableFormat::V1_0,
            placement: Placement::new(device_ids.iter().map(|&id| ("server-0".into(), 0, id))),
            network: Network::DeviceIps(vec![None; device_ids.len()]),
            host_port: None,
        })
    }

    /// The table of ranks 0 to `ranks` - 1. `None` if that is none, or more than there are.
    #[doc(hidden)]
    pub fn first_ranks(&self, ranks: usize) -> Option<Self> {
        let (places, servers) = (self.placement.places(), self.placement.servers());
        let places = places.get(..ranks).filter(|_| ranks > 0)?;
        let placement = Placement::new(places.iter().map(|place| {
            let server_id = servers[place.server as usize].id.clone();
            (server_id, place.super_pod, place.device_id)
        }));
        let network = match &self.network {
            Network::DeviceIps(ips) => {
                Network::DeviceIps(ips.iter().take(ranks).copied().collect())
            }
            Network::Levels(members) => Network::Levels(members[..ranks].into()),
        };
        Some(Self {
            placement,
            network,
            ..*self
        })
    }
}
