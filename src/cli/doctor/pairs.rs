//! Finds two devices for each transport.

use jumar::Chip;
use jumar::hal::net::{LinkProtocol, Path, UbContext};
use jumar::hal::vendor::{Runtime, VendorNpu};
use jumar::hal::{PathKind, QueuePairConfig};
use jumar::topology::Topology;

use super::survey::Survey;

const UB: [LinkProtocol; 4] = [
    LinkProtocol::UbCtp,
    LinkProtocol::UbTp,
    LinkProtocol::UbRtp,
    LinkProtocol::Uboe,
];

pub struct Pair {
    pub devices: [u32; 2],
    pub is_across_servers: bool,
    /// `None` for the checks that need no path, whose two devices may be the same.
    pub path: Option<[Path; 2]>,
}

/// A transport's name, and its pair or why it has none.
pub type Found = (&'static str, Result<Pair, String>);

/// The path between two devices, if they have one of the kind that is looked for.
type Between<'a> = &'a dyn Fn([&VendorNpu; 2]) -> jumar::Result<Option<[Path; 2]>>;

struct Search {
    runtime: &'static Runtime,
    ids: Vec<u32>,
}

/// Every pair starts at the first device that opens. No device is left open.
pub fn find(runtime: &'static Runtime, survey: &Survey, topology: Option<&Topology>) -> Vec<Found> {
    let usable = survey.devices.iter().filter(|it| it.error.is_none());
    let ids: Vec<_> = usable.map(|device| device.id).collect();
    let local = ids.first().map(|&first| Pair {
        devices: [first, *ids.get(1).unwrap_or(&first)],
        is_across_servers: false,
        path: None,
    });
    let search = Search { runtime, ids };
    let mapped: Between = &|_| Ok(Some([Path::Mapped, Path::Mapped]));
    let mut found = vec![
        ("one device", local.ok_or_else(|| "no device opens".into())),
        (
            "mapped within a server",
            search.first(PathKind::Mapped, false, mapped),
        ),
    ];
    if runtime.chip() == Chip::Ascend910_93 {
        let in_pod: Between = &|ends| {
            let [a, b] = ends.map(|end| end.facts().super_pod);
            Ok(mapped(ends)?.filter(|_| a.is_some() && a == b))
        };
        found.push((
            "mapped across a super pod",
            search.first(PathKind::Mapped, true, in_pod),
        ));
    }
    if runtime.chip() == Chip::Ascend950 {
        for (name, is_across) in [("UB within a server", false), ("UB across servers", true)] {
            let unwired =
                "which ports face each other is unknown: give --rank-table and --topo-file";
            let pair = topology.ok_or_else(|| unwired.into()).and_then(|topology| {
                search.first(PathKind::Ub, is_across, &|ends| ub(topology, ends))
            });
            found.push((name, pair));
        }
    } else {
        // A process on real devices sees one server, whose ports meet at their switch.
        let first = |is_across| search.first(PathKind::Roce, is_across, &roce);
        found.push(("RoCE", first(true).or_else(|_| first(false))));
    }
    found
}

impl Search {
    fn first(
        &self,
        kind: PathKind,
        is_across_servers: bool,
        between: Between,
    ) -> Result<Pair, String> {
        let [own, peers @ ..] = &self.ids[..] else {
            return Err("no device opens".into());
        };
        let near = self.runtime.open(*own).map_err(|error| error.to_string())?;
        let has_kind = |end: &VendorNpu| end.npu().info().capabilities.path(kind).is_some();
        if !has_kind(&near) {
            return Err(format!("device {own} lacks it"));
        }
        let path_to = |peer| {
            if (near.links_to(peer)? == 0) != is_across_servers {
                return Ok(None);
            }
            let far = self.runtime.open(peer)?;
            if has_kind(&far) {
                between([&near, &far])
            } else {
                Ok(None)
            }
        };
        let mut why = format!("no visible device is such a peer of device {own}");
        for &peer in peers {
            match path_to(peer) {
                Ok(None) => {}
                Ok(path) => {
                    let devices = [*own, peer];
                    return Ok(Pair {
                        devices,
                        is_across_servers,
                        path,
                    });
                }
                Err(error) => why = error.to_string(),
            }
        }
        Err(why)
    }
}

fn roce(ends: [&VendorNpu; 2]) -> jumar::Result<Option<[Path; 2]>> {
    for end in ends {
        if end.roce_addresses()?.is_empty() {
            let id = end.npu().info().id;
            let why = format!("device {id} has no IP address: set one with hccn_tool");
            return Err(jumar::ErrorKind::NotFound.because(why));
        }
    }
    Ok(Some(ends.map(|_| Path::Roce(QueuePairConfig::default()))))
}

fn ub(topology: &Topology, [near, far]: [&VendorNpu; 2]) -> jumar::Result<Option<[Path; 2]>> {
    let links = topology.links(rank_of(topology, near)?, rank_of(topology, far)?);
    Ok(links
        .iter()
        .filter(|link| link.is_usable())
        .find_map(|link| {
            let protocol = UB.into_iter().find(|&one| link.protocols.contains(one))?;
            let ends = [(link.local, link.remote), (link.remote, link.local)];
            Some(ends.map(|(local, remote)| Path::Ub(UbContext::new(protocol, local, remote))))
        }))
}

/// Physical ids repeat from server to server, so a device is told by its ports.
fn rank_of(topology: &Topology, device: &VendorNpu) -> jumar::Result<usize> {
    let (eids, physical_id) = (device.eids()?, device.facts().physical_id);
    let has_port = |&rank: &usize| {
        let mut links = (topology.neighbours(rank)).flat_map(|peer| topology.links(rank, peer));
        links.any(|link| eids.contains(&link.local.eid()))
    };
    let mut ranks = (0..topology.ranks()).filter(|&it| topology.place(it).device_id == physical_id);
    ranks.find(has_port).ok_or_else(|| {
        let id = device.npu().info().id;
        jumar::ErrorKind::NotFound.because(format!("the rank table lists no port of device {id}"))
    })
}
