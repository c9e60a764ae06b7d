//! Rank tables and topology files.
//!
//! Every format is checked in one order: JSON, `status`, format, fields, rules across entries.

mod devices;
mod discover;
mod error;
mod group_list;
pub(crate) mod json;
mod node;
mod rank_list;
mod server_list;
mod source;
mod topo_file;
pub(super) mod write;

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use jumar_hal::net::Address;
use jumar_tables::Chip;

pub use discover::RootInfoFile;
pub use error::{FileError, FileErrorKind};
pub(super) use rank_list::{Level, Member, NetType, PortGroup};
pub use source::read_text;
pub use topo_file::TopoFile;
pub(super) use topo_file::{Edge, End};

use super::{Placement, TopologyError};
use node::{ANY_LENGTH, Node};

type Result<T> = std::result::Result<T, FileError>;

const MAX_TABLE_MIB: u64 = 1024;

/// The format of a rank table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableFormat {
    /// The oldest form, with `group_list` and no version.
    GroupList,
    /// Version 1.0: servers and their devices.
    V1_0,
    /// Version 1.2, which adds super pods.
    V1_2,
    /// Version 2.0: ranks with their addresses at each network layer.
    V2_0,
}

impl TableFormat {
    /// The version, or `group_list`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::GroupList => "group_list",
            Self::V1_0 => "1.0",
            Self::V1_2 => "1.2",
            Self::V2_0 => "2.0",
        }
    }

    /// The chip that is assumed unless another is given. No table names its chip.
    pub const fn implied_chip(self) -> Chip {
        match self {
            Self::GroupList | Self::V1_0 => Chip::Ascend910B,
            Self::V1_2 => Chip::Ascend910_93,
            Self::V2_0 => Chip::Ascend950,
        }
    }

    /// Checks that `chip` takes this format: it is the implied one, or the 910_93 with 1.0.
    #[doc(hidden)]
    pub fn check_chip(self, chip: Chip) -> std::result::Result<(), TopologyError> {
        if chip == self.implied_chip() || (self, chip) == (Self::V1_0, Chip::Ascend910_93) {
            return Ok(());
        }
        Err(TopologyError::WrongChip { format: self, chip })
    }
}

impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a table says about each rank's network.
#[derive(Clone, Debug)]
pub(super) enum Network {
    DeviceIps(Vec<Option<IpAddr>>),
    Levels(Arc<[Member]>),
}

/// A checked rank table of any format. Its addresses are labels: nothing connects to them.
#[derive(Clone, Debug)]
pub struct RankTable {
    format: TableFormat,
    placement: Placement,
    pub(super) network: Network,
    /// The `host_port` of rank 0.
    pub(crate) host_port: Option<u16>,
}

impl RankTable {
    /// Reads a table of at most 1 GiB. The file may have any name.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load(path.as_ref(), MAX_TABLE_MIB, Self::parse)
    }

    /// Reads a table from JSON in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // A table far past the limit of ranks is refused unparsed. Nearer to it, the place is named.
        let ids = (&["\"rank_id\""][..], 2 * super::MAX_RANKS, "rank ids");
        let value = json::parse(bytes, MAX_TABLE_MIB, &[ids])?;
        let root = Node::root(&value)?;
        check_status(&root)?;
        let format = format_of(&root)?;
        if format != TableFormat::V2_0 {
            root.field("status")?;
        }
        let (placement, network) = match format {
            TableFormat::GroupList => group_list::read(&root)?,
            TableFormat::V1_0 | TableFormat::V1_2 => server_list::read(&root, format)?,
            TableFormat::V2_0 => rank_list::read(&root)?,
        };
        Ok(Self {
            format,
            placement,
            network,
            host_port: host_port(&root, format),
        })
    }

    /// The format, as told by the content.
    pub fn format(&self) -> TableFormat {
        self.format
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.placement.places().len()
    }

    /// The places of all ranks, on the format's implied chip.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The addresses that the table gives `rank`, each once, lower layers first.
    pub fn addresses(&self, rank: usize) -> Vec<Address> {
        let mut addresses: Vec<Address> = match &self.network {
            Network::DeviceIps(ips) => {
                Vec::from_iter(ips.get(rank).copied().flatten().map(Address::from))
            }
            Network::Levels(members) => {
                let levels = members
                    .get(rank)
                    .into_iter()
                    .flat_map(|member| &member.levels);
                levels
                    .flat_map(|level| &level.groups)
                    .map(|group| group.address)
                    .collect()
            }
        };
        let mut seen = HashSet::new();
        addresses.retain(|&address| seen.insert(address));
        addresses
    }
}

fn load<T>(path: &Path, limit_mib: u64, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = json::read(path, limit_mib).and_then(|bytes| parse(&bytes));
    parsed.map_err(|error| error.in_file(path))
}

/// The `host_port` of rank 0, in a table that has been checked.
fn host_port(root: &Node, format: TableFormat) -> Option<u16> {
    fn list<'a>(node: &Node<'a>, key: &str) -> Vec<Node<'a>> {
        let list = node.get(key).and_then(|list| list.list(ANY_LENGTH).ok());
        list.unwrap_or_default()
    }
    let entries = match format {
        TableFormat::GroupList => return None,
        TableFormat::V2_0 => list(root, "rank_list"),
        TableFormat::V1_0 | TableFormat::V1_2 => {
            let servers = list(root, "server_list");
            servers.iter().flat_map(|s| list(s, "device")).collect()
        }
    };
    let number = |entry: &Node, key| entry.get(key)?.integer(0..=u16::MAX.into()).ok();
    let first = entries.iter().find(|e| number(e, "rank_id") == Some(0))?;
    number(first, "host_port").map(|port| port as u16)
}

fn check_status(root: &Node) -> Result<()> {
    match root.get("status") {
        Some(status) if status.word(&["completed"]).is_err() => {
            let problem = format!("found {}, expected \"completed\"", status.shown());
            Err(status.refuse(FileErrorKind::Incomplete, problem))
        }
        _ => Ok(()),
    }
}

fn is_rank_table(root: &Node) -> bool {
    let lists = ["server_list", "group_list", "rank_list"];
    lists.iter().any(|key| root.has(key))
}

/// Some tools write the version as a number, and then shorten 1.0 to 1.
fn is_version(version: &Node, name: &str) -> bool {
    let text = version.text(ANY_LENGTH);
    text.is_ok_and(|text| text == name || Some(&*text) == name.strip_suffix(".0"))
}

fn format_of(root: &Node) -> Result<TableFormat> {
    let wrong = |node: &Node, problem: &str| Err(node.refuse(FileErrorKind::WrongFormat, problem));
    if !is_rank_table(root) {
        if root.has("peer_list") || root.has("edge_list") {
            return wrong(root, "this is a topology file, not a rank table");
        }
        if root.has("prefill_device_list") || root.has("decode_device_list") {
            let problem = "no server_list: this is an inference server's list of prefill and \
                           decode devices, not a rank table";
            return wrong(root, problem);
        }
    }
    if root.has("group_list") && root.get("version").is_none() {
        return Ok(TableFormat::GroupList);
    }
    let version = root.field("version")?;
    let found = version.shown();
    let formats = [
        (TableFormat::V1_0, "server_list"),
        (TableFormat::V1_2, "server_list"),
        (TableFormat::V2_0, "rank_list"),
    ];
    let known = formats.iter().find(|f| is_version(&version, f.0.name()));
    match known {
        Some((_, list)) if !root.has(list) && is_rank_table(root) => {
            let problem =
                format!("found {found}, a format that needs \"{list}\", which is missing");
            wrong(&version, &problem)
        }
        Some(&(format, _)) => Ok(format),
        None if is_version(&version, "1.1") => {
            let problem = "1.1, the format for mixed host and device ranks, is not supported";
            wrong(&version, problem)
        }
        None => {
            let problem = format!("found {found}, expected \"1.0\", \"1.2\" or \"2.0\"");
            wrong(&version, &problem)
        }
    }
}
