//! The RoCE port of a device, and the memory that is registered with it.

use jumar::hal::Access;
use jumar::hal::net::Address;
use jumar::mock::RegisterBlock;
use zerocopy::FromZeros;

use super::service::{ip_fields, ip_from};
use super::{Hccp, check_unused, registrable, remote_access};
use crate::abi::constants::*;
use crate::abi::roce::{InterfaceInfo, MrInfoT, RaGetIfattr, Rdev, RdevInitInfo};
use crate::abi::{Enum, Ptr};
use crate::handles::{Handle, named};
use crate::process::{Device, Process};
use crate::refusal::{Cause, Result, one_of, ra, refuse, within};

/// `RaRdevGetHandle` alone returns a bare error number.
const NO_SUCH_DEVICE: i32 = -19;

pub struct Nic {
    pub(super) device: Device,
    pub(super) address: Address,
}

pub struct Region {
    nic: Handle,
    key: u32,
}

named!(Nic = "RDMA handle", Region = "memory region");

impl Hccp {
    fn interfaces(&self, process: &Process, config: Ptr<RaGetIfattr>) -> Result<&[Address]> {
        let config = config.read("config")?;
        one_of(
            "nicPosition",
            config.nic_position,
            &[NETWORK_OFFLINE as u32],
        )?;
        Ok(self.addresses_of(&self.device(process, config.phy_id)?))
    }

    fn nic_of(&self, device: &Device) -> Option<Handle> {
        self.nics.find(|nic| nic.device.index == device.index)
    }
}

pub fn count_interfaces(
    process: &Process,
    config: Ptr<RaGetIfattr>,
    count: Ptr<u32>,
) -> Result<()> {
    count.write(
        "num",
        process.hccp().interfaces(process, config)?.len() as u32,
    )
}

/// `count` gives the room, and takes how much of it was used.
pub fn list_interfaces(
    process: &Process,
    config: Ptr<RaGetIfattr>,
    list: Ptr<InterfaceInfo>,
    count: Ptr<u32>,
) -> Result<()> {
    let hccp = process.hccp();
    let addresses = hccp.interfaces(process, config)?;
    within(
        "num",
        count.read("num")?,
        addresses.len() as u32..=MAX_INTERFACE_NUM,
    )?;
    for (index, address) in addresses.iter().enumerate() {
        let (mut info, name) = (InterfaceInfo::new_zeroed(), format!("eth{index}"));
        (info.family, info.ifaddr.ip) = ip_fields(address.ip());
        info.ifaddr.mask = [255, 0, 0, 0];
        info.ifname[..name.len()].copy_from_slice(name.as_bytes());
        list.at(index).write("interfaceInfos", info)?;
    }
    count.write("num", addresses.len() as u32)
}

pub fn open(process: &Process, init: RdevInitInfo, rdev: Rdev, handle: Ptr<Handle>) -> Result<()> {
    let (mut hccp, out) = (process.hccp(), handle.out("rdmaHandle")?);
    one_of("mode", init.mode, &[NETWORK_OFFLINE])?;
    one_of("notifyType", init.notify_type, &[NOTIFY])?;
    let (id, device) = (rdev.phy_id, hccp.device(process, rdev.phy_id)?);
    let ip = ip_from(rdev.family, rdev.local_ip)?;
    if !hccp.addresses_of(&device).contains(&ip.into()) {
        refuse!(
            Code(HCCP_EINVALIDIPS),
            "{ip} is no address of physical id {id}"
        );
    }
    if hccp.nic_of(&device).is_some() {
        refuse!(
            Code(ra::EXISTS),
            "the port of physical id {id} is open already"
        );
    }
    out.set(hccp.nics.add(Nic {
        device,
        address: ip.into(),
    }));
    Ok(())
}

pub fn find(process: &Process, physical_id: u32, handle: Ptr<Handle>) -> Result<()> {
    let (hccp, out) = (process.hccp(), handle.out("rdmaHandle")?);
    let nic = hccp
        .device(process, physical_id)
        .ok()
        .and_then(|device| hccp.nic_of(&device));
    let reason = format_args!("physical id {physical_id} has no open port");
    out.set(nic.ok_or_else(|| Cause::Code(NO_SUCH_DEVICE).because(reason).routine())?);
    Ok(())
}

pub fn close(process: &Process, nic: Handle, notify_type: u32) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.nics.get(nic)?;
    one_of("notifyType", notify_type, &[NOTIFY])?;
    let users = [
        (
            "a queue pair",
            hccp.queue_pairs.values().any(|pair| pair.nic == nic),
        ),
        (
            "registered memory",
            hccp.regions.values().any(|region| region.nic == nic),
        ),
    ];
    check_unused("port", &users)?;
    hccp.nics.remove(nic).map(drop)
}

/// The host writes the ring itself.
pub fn posting_mode(process: &Process, nic: Handle, mode: Ptr<i32>) -> Result<()> {
    process.hccp().nics.get(nic)?;
    mode.write("supportLite", LITE_ALIGN_4KB)
}

pub fn status(process: &Process, nic: Handle, status: Ptr<Enum>) -> Result<()> {
    process.hccp().nics.get(nic)?;
    status.write("status", PORT_STATUS_ACTIVE)
}

pub fn notify_range(process: &Process, nic: Handle, addr: Ptr<u64>, len: Ptr<u64>) -> Result<()> {
    let Some(table) = process
        .hccp()
        .nics
        .get(nic)?
        .device
        .raw
        .register_span(RegisterBlock::Notifies)
    else {
        refuse!(Internal, "the device has no notifies");
    };
    addr.write("va", table.addr.0)
        .and_then(|()| len.write("size", table.len))
}

pub fn register(
    process: &Process,
    nic: Handle,
    info: Ptr<MrInfoT>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let device = &hccp.nics.get(nic)?.device;
    let (mut region, out) = (info.read("info")?, handle.out("mrHandle")?);
    let allows = |right| region.access & right != 0;
    let access = remote_access(
        allows(RA_ACCESS_REMOTE_READ),
        allows(RA_ACCESS_REMOTE_WRITE),
    );
    let span = registrable(process, device, region.addr.0, region.size);
    let key = span.and_then(|span| {
        Ok(device
            .raw
            .register(span, access.unwrap_or(Access::Read), 0)?)
    });
    let key = key.map_err(|refusal| refusal.with_code(ra::BAD_REGION))?;
    // No region has the key 0.
    (region.lkey, region.rkey) = (key, access.map_or(0, |_| key));
    out.set(hccp.regions.add(Region { nic, key }));
    info.write("info", region)
}

pub fn deregister(process: &Process, nic: Handle, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    let (device, region) = (&hccp.nics.get(nic)?.device, hccp.regions.get(handle)?);
    if region.nic != nic {
        refuse!(Invalid, "the memory region belongs to another port");
    }
    device.raw.deregister(region.key)?;
    hccp.regions.remove(handle).map(drop)
}
