//! Attaching to the service, and finding devices by physical id and by address.

use std::collections::HashMap;
use std::env;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Acquire;

use jumar::hal::net::{Address, Eid};
use jumar::topology::RankTable;
use zerocopy::FromZeros;

use super::{Hccp, check_unused};
use crate::abi::constants::*;
use crate::abi::ub::{IpInfo, RaInitConfig};
use crate::abi::{Enum, Ptr};
use crate::process::{Device, Process};
use crate::refusal::{Cause, Result, one_of, ra, refuse};
use crate::runtime::devices::sdid;

const HDC_TYPE: i32 = 18;
/// The interface whose version tells whether TPs have attributes.
const TP_ATTRIBUTES: u32 = 106;
/// The interface that gives each registration a key of its own.
const REGISTER_ANEW: u32 = 101;
const MAX_VNIC_IDS: u64 = 1024;

/// The ports of the whole machine, as its rank table lists them.
pub struct Addresses {
    by_device: Vec<Vec<Address>>,
    owners: HashMap<Eid, usize>,
}

/// An address as HCCP gives it for a port: IPv4 is mapped into IPv6.
pub fn eid_of(address: Address) -> Eid {
    match address.ip() {
        IpAddr::V4(ip) => Eid(ip.to_ipv6_mapped().octets()),
        IpAddr::V6(ip) => Eid(ip.octets()),
    }
}

/// The family and the bytes of an `HccpIpAddr`.
pub fn ip_fields(ip: IpAddr) -> (i32, [u8; 16]) {
    match ip {
        IpAddr::V4(ip) => (AF_INET, (u128::from(ip.to_bits()) << 96).to_be_bytes()),
        IpAddr::V6(ip) => (AF_INET6, ip.octets()),
    }
}

pub fn ip_from(family: i32, bytes: [u8; 16]) -> Result<IpAddr> {
    one_of("family", family, &[AF_INET, AF_INET6])?;
    let [a, b, c, d, ..] = bytes;
    Ok(if family == AF_INET {
        [a, b, c, d].into()
    } else {
        bytes.into()
    })
}

impl Addresses {
    fn load() -> Result<Self> {
        let Some(path) = env::var_os("JUMAR_RANK_TABLE") else {
            refuse!(
                NoMachine,
                "JUMAR_RANK_TABLE, which `jumar exec` sets, is gone"
            );
        };
        let table = RankTable::load(path).map_err(|error| Cause::NoMachine.because(error))?;
        let by_device: Vec<_> = (0..table.ranks())
            .map(|rank| table.addresses(rank))
            .collect();
        let mut owners = HashMap::new();
        for (device, addresses) in by_device.iter().enumerate() {
            owners.extend(addresses.iter().map(|&address| (eid_of(address), device)));
        }
        Ok(Self { by_device, owners })
    }
}

impl Hccp {
    pub(super) fn addresses_of(&self, device: &Device) -> &[Address] {
        let known = self
            .addresses
            .as_ref()
            .and_then(|all| all.by_device.get(device.index));
        known.map_or(&[], Vec::as_slice)
    }

    pub(super) fn owner_of(&self, eid: Eid) -> Option<usize> {
        self.addresses.as_ref()?.owners.get(&eid).copied()
    }

    /// The device with a physical id, which must be attached.
    pub(super) fn device(&self, process: &Process, physical_id: u32) -> Result<Device> {
        let attached = self.attached.keys().copied().collect();
        let index = resolve(process, physical_id, attached)?;
        if !self.attached.contains_key(&index) {
            refuse!(
                NoMachine,
                "RaInit has not attached physical id {physical_id}"
            );
        }
        process.device(index)
    }
}

/// A physical id is unique only in its server, and this process may see many servers. The current
/// context decides; without one, the id must fit only one of the `likely` devices, or of all.
fn resolve(process: &Process, physical_id: u32, likely: Vec<usize>) -> Result<usize> {
    let seat = |index: usize| {
        process
            .seat(index)
            .ok()
            .filter(|seat| seat.physical_id == physical_id)
    };
    let fitting =
        |all: &[usize]| -> Vec<_> { all.iter().copied().filter(|&i| seat(i).is_some()).collect() };
    let current = process
        .runtime()
        .current()
        .ok()
        .map(|context| context.device.clone());
    if let Some(device) = current
        .as_ref()
        .filter(|device| device.seat.physical_id == physical_id)
    {
        return Ok(device.index);
    }
    let mut found = fitting(&likely);
    if found.is_empty() {
        found = fitting(&process.visible);
    }
    let server = current.map(|device| device.seat.server);
    let beside = found
        .iter()
        .find(|&&index| seat(index).map(|seat| seat.server) == server);
    match (beside, &found[..]) {
        (Some(&index), _) | (None, &[index]) => Ok(index),
        (None, []) => refuse!(NoMachine, "no visible device has physical id {physical_id}"),
        _ => refuse!(
            Invalid,
            "several servers have a device with physical id {physical_id}; make its context current"
        ),
    }
}

pub fn attach(process: &Process, config: Ptr<RaInitConfig>) -> Result<()> {
    let (mut hccp, config) = (process.hccp(), config.read("config")?);
    one_of(
        "nicPosition",
        config.nic_position,
        &[NETWORK_OFFLINE as u32],
    )?;
    one_of("hdcType", config.hdc_type, &[HDC_TYPE])?;
    let runtime = process.runtime();
    let serving = runtime
        .open_contexts()
        .filter(|context| context.has_net_service.load(Acquire));
    let serving: Vec<_> = serving.map(|context| context.device.index).collect();
    drop(runtime);
    let (id, index) = (
        config.phy_id,
        resolve(process, config.phy_id, serving.clone())?,
    );
    if hccp.attached.contains_key(&index) {
        let reason = format_args!("physical id {id} is attached already");
        return Err(Cause::Code(ra::EXISTS).because(reason).routine());
    }
    if !serving.contains(&index) {
        refuse!(
            Code(ra::INIT_FAILED),
            "rtOpenNetService has not started the service of physical id {id}"
        );
    }
    if hccp.addresses.is_none() {
        hccp.addresses = Some(Addresses::load()?);
    }
    hccp.attached.insert(index, config.enable_hdc_async != 0);
    Ok(())
}

pub fn detach(process: &Process, config: Ptr<RaInitConfig>) -> Result<()> {
    let mut hccp = process.hccp();
    let index = hccp.device(process, config.read("config")?.phy_id)?.index;
    let users = [
        (
            "a TLV handle",
            hccp.lines.values().any(|line| line.device.index == index),
        ),
        (
            "a UB context",
            hccp.ports.values().any(|port| port.device.index == index),
        ),
        (
            "an RDMA handle",
            hccp.nics.values().any(|nic| nic.device.index == index),
        ),
    ];
    check_unused("device", &users)?;
    hccp.attached.remove(&index);
    Ok(())
}

pub fn interface_version(
    process: &Process,
    physical_id: u32,
    interface: u32,
    version: Ptr<u32>,
) -> Result<()> {
    let out = version.out("interfaceVersion")?;
    process.hccp().device(process, physical_id)?;
    out.set(match interface {
        TP_ATTRIBUTES => 2,
        REGISTER_ANEW => 1,
        RA_RS_TYPICAL_QP_CREATE | RA_RS_SEND_NORMAL_WRLIST | RA_RS_GET_ROCE_API_VERSION => 1,
        _ => 0,
    });
    Ok(())
}

pub fn vnic_addresses(
    process: &Process,
    physical_id: u32,
    kind: Enum,
    ids: Ptr<u32>,
    count: u32,
    infos: Ptr<IpInfo>,
) -> Result<()> {
    let device = process.hccp().device(process, physical_id)?;
    one_of("type", kind, &[PHY_ID_VNIC_IP, SDID_VNIC_IP])?;
    for (index, id) in ids
        .read_list("ids", count.into(), MAX_VNIC_IDS)?
        .into_iter()
        .enumerate()
    {
        let beside = || {
            process
                .seats()
                .find(|&seat| seat.server == device.seat.server && sdid(seat) == id)
        };
        let id = match kind {
            PHY_ID_VNIC_IP => id,
            _ => beside().map_or(u32::MAX, |seat| seat.physical_id),
        };
        let mut info = IpInfo::new_zeroed();
        (info.family, info.ip) = ip_fields(device.hal.vnic_address(id)?);
        infos.at(index).write("infos", info)?;
    }
    Ok(())
}
