//! Formats 1.0 and 1.2.

use std::collections::HashMap;
use std::ops::Range;

use super::devices::{self, Device, MAX_DEVICE_ID, SERVER_ID_BYTES};
use super::node::{ANY_LENGTH, ANY_U32, Id, NOT_EMPTY, Node, check_unique, check_unique_ids};
use super::{Network, Result, TableFormat};
use crate::topology::Placement;

const PORTS: &[&str] = &[
    "device_port",
    "host_port",
    "backup_device_port",
    "device_vnic_port",
];

struct Server<'a> {
    node: Node<'a>,
    id: Id<'a>,
    /// Its part of the list of all devices.
    devices: Range<usize>,
}

struct Pod<'a> {
    id: Id<'a>,
    servers: Vec<Id<'a>>,
}

pub fn read(root: &Node, format: TableFormat) -> Result<(Placement, Network)> {
    let list = root.field("server_list")?;
    let mut devices = Vec::new();
    let servers = list.list(NOT_EMPTY)?.into_iter();
    let servers = servers.map(|server| read_server(server, &mut devices));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let pods = match root.get("super_pod_list") {
        Some(list) if format == TableFormat::V1_2 => list.list(ANY_LENGTH)?,
        _ => Vec::new(),
    };
    let pods = pods.iter().map(read_pod).collect::<Result<Vec<_>>>()?;

    if let Some(count) = root.get("server_count") {
        count.check_count(servers.len(), "entries in server_list")?;
    }
    check_unique_ids(servers.iter().map(|server| &server.id), "as a server")?;
    if !pods.is_empty() {
        join_pods(&servers, &pods, &mut devices)?;
    } else if format == TableFormat::V1_2 {
        for (index, server) in servers.iter().enumerate() {
            set_pod(&mut devices[server.devices.clone()], index);
        }
    }
    devices::check(&list, &mut devices)?;
    check_nics(&servers, &devices, !pods.is_empty())?;
    Ok(devices::finish(&devices))
}

fn read_server<'a>(node: Node<'a>, devices: &mut Vec<Device<'a>>) -> Result<Server<'a>> {
    let id = node.id("server_id", SERVER_ID_BYTES)?;
    if let Some(ip) = node.filled("host_ip") {
        ip.ip()?;
    }
    let start = devices.len();
    for entry in node.field("device")?.list(NOT_EMPTY)? {
        let mut device = Device::read(entry.clone(), id.0.clone(), MAX_DEVICE_ID)?;
        device.read_rank(entry.field("rank_id")?)?;
        device.read_ips()?;
        entry.check_ports(PORTS)?;
        if let Some(ip) = entry.filled("backup_device_ip") {
            ip.ip()?;
        }
        if let Some(protocol) = entry.filled("net_protocol") {
            protocol.word(&["rdma", "tcp"])?;
        }
        devices.push(device);
    }
    let devices = start..devices.len();
    Ok(Server { node, id, devices })
}

fn read_pod<'a>(node: &Node<'a>) -> Result<Pod<'a>> {
    let id = node.id("super_pod_id", 1..=127)?;
    let servers = node.field("server_list")?.list(ANY_LENGTH)?;
    let servers = servers
        .iter()
        .map(|entry| entry.id("server_id", SERVER_ID_BYTES));
    let servers = servers.collect::<Result<_>>()?;
    Ok(Pod { id, servers })
}

fn join_pods(servers: &[Server], pods: &[Pod], devices: &mut [Device]) -> Result<()> {
    let sdids = devices.iter().map(|device| {
        let node = device.node.field("super_device_id")?;
        Ok((node.integer(ANY_U32)?, node))
    });
    let sdids = sdids.collect::<Result<Vec<_>>>()?;
    check_unique_ids(pods.iter().map(|pod| &pod.id), "as a super pod")?;
    check_unique_ids(pods.iter().flat_map(|pod| &pod.servers), "in super pods")?;
    let mut unplaced: HashMap<_, _> = servers.iter().map(|s| (&*s.id.0, s)).collect();
    for (index, pod) in pods.iter().enumerate() {
        for (id, node) in &pod.servers {
            let server = unplaced.remove(&**id);
            let server =
                server.ok_or_else(|| node.expected("the id of a server in server_list"))?;
            set_pod(&mut devices[server.devices.clone()], index);
        }
    }
    if let Some(server) = servers.iter().find(|s| unplaced.contains_key(&*s.id.0)) {
        return Err(server.id.1.expected("a server that super_pod_list names"));
    }
    let sdids = devices.iter().zip(&sdids);
    let sdids = sdids.map(|(device, (sdid, node))| ((device.super_pod, sdid), node));
    check_unique(sdids, "in one super pod")
}

/// Checks that the addresses that RoCE needs are given. `devices` are in rank order.
fn check_nics(servers: &[Server], devices: &[Device], has_pods: bool) -> Result<()> {
    let first = &devices[0];
    let mut with_host_ip = servers
        .iter()
        .filter(|s| s.node.filled("host_ip").is_some());
    if first.ips.is_none() && with_host_ip.any(|server| server.id.0 == first.server_id) {
        let reason = "; rank 0 has a host_ip and no device_ip, so every server needs one";
        return check_all_have(servers.iter().map(|s| &s.node), "host_ip", reason);
    }
    let in_one_pod = has_pods && devices.iter().all(|d| d.super_pod == first.super_pod);
    if servers.len() == 1 || in_one_pod {
        return Ok(());
    }
    let reason = "; servers that only RoCE joins need it";
    check_all_have(devices.iter().map(|d| &d.node), "device_ip", reason)
}

fn set_pod(devices: &mut [Device], pod: usize) {
    for device in devices {
        device.super_pod = pod;
    }
}

fn check_all_have<'n>(
    mut entries: impl Iterator<Item = &'n Node<'n>>,
    key: &str,
    reason: &str,
) -> Result<()> {
    let lacking = entries.find(|entry| entry.filled(key).is_none());
    lacking.map_or(Ok(()), |entry| Err(entry.missing(key, reason)))
}
