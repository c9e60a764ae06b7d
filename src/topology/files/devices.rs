//! A device of the 910 family, as formats 1.0, 1.2 and `group_list` all describe it.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::node::{ANY_U32, Node, check_unique, sort_by_rank};
use super::{Network, Result};
use crate::topology::{MAX_RANKS, Placement};

pub const MAX_DEVICE_ID: u32 = 15;
pub const SERVER_ID_BYTES: RangeInclusive<usize> = 1..=64;

pub struct Device<'a> {
    /// The whole entry.
    pub node: Node<'a>,
    pub server_id: Cow<'a, str>,
    /// Any number that tells super pods apart.
    pub super_pod: usize,
    pub rank: u32,
    rank_node: Node<'a>,
    pub id: u32,
    id_node: Node<'a>,
    /// `device_ip`, which may hold several addresses.
    pub ips: Option<(Vec<IpAddr>, Node<'a>)>,
}

impl<'a> Device<'a> {
    /// Reads `device_id`. The rank and the addresses are left to the calls below.
    pub fn read(node: Node<'a>, server_id: Cow<'a, str>, max_id: u32) -> Result<Self> {
        let id_node = node.field("device_id")?;
        Ok(Self {
            server_id,
            super_pod: 0,
            rank: 0,
            rank_node: node.clone(),
            id: id_node.integer(0..=max_id)?,
            id_node,
            ips: None,
            node,
        })
    }

    pub fn read_rank(&mut self, rank_id: Node<'a>) -> Result<()> {
        self.rank = rank_id.integer(ANY_U32)?;
        self.rank_node = rank_id;
        Ok(())
    }

    pub fn read_ips(&mut self) -> Result<()> {
        if let Some(node) = self.node.filled("device_ip") {
            let what = "an IP address, or several joined by commas";
            let split = |text: &str| text.split(',').map(|ip| ip.parse().ok()).collect();
            self.ips = Some((node.parsed(what, split)?, node));
        }
        Ok(())
    }
}

/// Applies the rules across devices, and sorts them by rank. `list` is where they came from.
pub fn check(list: &Node, devices: &mut [Device]) -> Result<()> {
    if devices.len() > MAX_RANKS {
        let found = devices.len();
        return Err(list.invalid(format!("found {found} ranks, expected at most {MAX_RANKS}")));
    }
    let ids = devices.iter().map(|d| ((&d.server_id, d.id), &d.id_node));
    check_unique(ids, "on one server")?;
    check_ips(devices)?;
    sort_by_rank(devices, |device| (device.rank, &device.rank_node))
}

fn check_ips(devices: &[Device]) -> Result<()> {
    let given = || devices.iter().filter_map(|device| device.ips.as_ref());
    let Some((first_ips, first)) = given().next() else {
        return Ok(());
    };
    let one_server = devices.iter().all(|d| d.server_id == devices[0].server_id);
    let is_v4 = first_ips[0].is_ipv4();
    for (ips, node) in given() {
        if ips.len() != first_ips.len() {
            let (count, first) = (first_ips.len(), first.path());
            return Err(node.expected(format!("as many addresses as {first} has ({count})")));
        }
        if !one_server && ips.iter().any(|ip| ip.is_ipv4() != is_v4) {
            let (family, first) = (if is_v4 { "IPv4" } else { "IPv6" }, first.path());
            let what = format!("{family} as at {first}; several servers cannot mix IPv4 and IPv6");
            return Err(node.expected(what));
        }
    }
    let each = given().flat_map(|(ips, node)| ips.iter().map(move |ip| (ip, node)));
    check_unique(each, "as a device address")
}

/// What a table keeps of `devices`, which are in rank order.
pub fn finish(devices: &[Device]) -> (Placement, Network) {
    let places = devices.iter();
    let places = places.map(|d| (d.server_id.to_string(), d.super_pod, d.id));
    let ips = devices.iter().map(|d| d.ips.as_ref().map(|ips| ips.0[0]));
    (Placement::new(places), Network::DeviceIps(ips.collect()))
}
