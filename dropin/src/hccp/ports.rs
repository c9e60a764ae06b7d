//! UB ports, and the context that a process opens on each.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jumar::hal::TpHandle;
use jumar::hal::net::Eid;
use jumar::tables::ub;
use zerocopy::FromZeros;

use super::service::{eid_of, ip_from};
use super::{Hccp, check_unused};
use crate::abi::bits::tp_type_cap::{CTP, RTP};
use crate::abi::constants::*;
use crate::abi::ub::*;
use crate::abi::{Char, Enum, Ptr};
use crate::handles::{Handle, named};
use crate::process::{Device, Process};
use crate::refusal::{Result, one_of, refuse, within};

pub(super) const MAX_INLINE_BYTES: u32 = 64;
const UBOE_FEATURE: u32 = 1 << 19;
const MAX_IPS: u64 = 32;
const MIN_SETTING_BYTES: u32 = 2048;

pub struct Port {
    pub(super) device: Device,
    pub(super) eid: Eid,
    /// By handle.
    pub(super) tps: BTreeMap<u64, Tp>,
}

pub(super) struct Tp {
    pub remote: Eid,
    /// The `tpType` that an import over it may give.
    pub import_types: &'static [u32],
    /// From the first import on.
    pub tpn: Option<u32>,
    pub imports: u32,
}

named!(Port = "UB context");

impl Port {
    pub(super) fn drop_tp(&mut self, handle: u64) -> Result<()> {
        if let Some(tp) = self.tps.remove(&handle) {
            self.device.hal.release_tp(TpHandle(handle))?;
            tp.tpn.map_or(Ok(()), |tpn| self.device.raw.close_tp(tpn))?;
        }
        Ok(())
    }
}

impl Hccp {
    pub(super) fn device_in(&self, process: &Process, info: RaInfo) -> Result<Device> {
        one_of("mode", info.mode, &[NETWORK_OFFLINE])?;
        self.device(process, info.phy_id)
    }

    /// Refuses a `what` that was made in another context than `port`.
    pub(super) fn check_port(&self, port: Handle, what: &str, maker: Handle) -> Result<&Port> {
        let found = self.ports.get(port)?;
        if port != maker {
            refuse!(Invalid, "the {what} belongs to another UB context");
        }
        Ok(found)
    }
}

pub fn count(process: &Process, info: RaInfo, count: Ptr<u32>) -> Result<()> {
    let hccp = process.hccp();
    count.write(
        "num",
        hccp.addresses_of(&hccp.device_in(process, info)?).len() as u32,
    )
}

/// `count` gives the room, and takes how much of it was used.
pub fn list(
    process: &Process,
    info: RaInfo,
    list: Ptr<HccpDevEidInfo>,
    count: Ptr<u32>,
) -> Result<()> {
    let hccp = process.hccp();
    let device = hccp.device_in(process, info)?;
    let addresses = hccp.addresses_of(&device);
    within("num", count.read("num")?, addresses.len() as u32..=u32::MAX)?;
    for (index, &address) in addresses.iter().enumerate() {
        let (mut entry, name) = (HccpDevEidInfo::new_zeroed(), format!("udma{index}"));
        entry.name[..name.len()].copy_from_slice(name.as_bytes());
        (entry.eid_index, entry.eid.raw) = (index as u32, eid_of(address).0);
        (entry.die_id, entry.chip_id, entry.func_id) = (0, device.seat.physical_id, 0);
        entry.dev_feature = if address.ip().is_ipv4() {
            UBOE_FEATURE
        } else {
            0
        };
        list.at(index).write("infoList", entry)?;
    }
    count.write("num", addresses.len() as u32)
}

pub fn open(
    process: &Process,
    config: Ptr<CtxInitCfg>,
    attr: Ptr<CtxInitAttr>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (config, attr, out) = (
        config.read("cfg")?,
        attr.read("attr")?,
        handle.out("ctxHandle")?,
    );
    let device = hccp.device_in(
        process,
        RaInfo {
            mode: config.mode,
            phy_id: attr.phy_id,
        },
    )?;
    let (eid, index) = (Eid(attr.ub_eid.raw), attr.ub_eid_index);
    if hccp
        .addresses_of(&device)
        .get(index as usize)
        .copied()
        .map(eid_of)
        != Some(eid)
    {
        refuse!(
            Invalid,
            "physical id {} has no port {eid} with eidIndex {index}",
            attr.phy_id
        );
    }
    out.set(hccp.ports.add(Port {
        device,
        eid,
        tps: BTreeMap::new(),
    }));
    Ok(())
}

/// TPs that no jetty was imported over, and unanswered requests, go with the context.
pub fn close(process: &Process, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.ports.get(handle)?;
    let users = [
        (
            "an imported jetty",
            hccp.remote_jetties.values().any(|it| it.port == handle),
        ),
        ("a jetty", hccp.jetties.values().any(|it| it.port == handle)),
        (
            "a completion queue",
            hccp.completion_queues.values().any(|it| it.port == handle),
        ),
        (
            "imported memory",
            hccp.remote_segments.values().any(|it| it.port == handle),
        ),
        (
            "registered memory",
            hccp.segments.values().any(|it| it.port == handle),
        ),
        (
            "a token id",
            hccp.token_ids.values().any(|it| it.port == handle),
        ),
    ];
    check_unused("UB context", &users)?;
    let mut port = hccp.ports.remove(handle)?;
    for request in hccp.requests.extract(|request| request.port == handle) {
        port.device.hal.abandon_tp(request.id);
    }
    let tps: Vec<_> = port.tps.keys().copied().collect();
    tps.into_iter().try_for_each(|tp| port.drop_tp(tp))
}

pub fn limits(process: &Process, port: Handle, attr: Ptr<DevBaseAttr>) -> Result<()> {
    let hccp = process.hccp();
    let (port, mut limits) = (hccp.ports.get(port)?, DevBaseAttr::new_zeroed());
    let depth = port.device.hal.ub_port(port.eid)?.max_depth;
    (limits.sq_max_depth, limits.rq_max_depth) = (depth, depth);
    (limits.sq_max_sge, limits.rq_max_sge, limits.ub_max_jfs_rsge) = (1, 1, 1);
    limits.ub_max_jfs_inline_len = MAX_INLINE_BYTES;
    (limits.ub_die_id, limits.ub_chip_id, limits.ub_func_id) = (0, port.device.seat.physical_id, 0);
    limits.ub_rm_tp_cap = RTP.mask() | CTP.mask();
    for (sl, info) in (0..).zip(&mut limits.ub_priority_info) {
        *info = CtxSlInfo {
            sl,
            tp_type: limits.ub_rm_tp_cap,
        };
    }
    (limits.max_read_size, limits.max_write_size) = (ub::MAX_WQE_BYTES, ub::MAX_WQE_BYTES);
    limits.max_msg_size = ub::MAX_WQE_BYTES.into();
    attr.write("attr", limits)
}

pub fn eids_by_ip(
    process: &Process,
    port: Handle,
    ips: Ptr<IpInfo>,
    eids: Ptr<HccpEid>,
    count: Ptr<u32>,
) -> Result<()> {
    let hccp = process.hccp();
    let device = &hccp.ports.get(port)?.device;
    for (index, info) in ips
        .read_list("ip", count.read("num")?.into(), MAX_IPS)?
        .iter()
        .enumerate()
    {
        let ip = ip_from(info.family, info.ip)?;
        let (IpAddr::V4(known), Some(_)) = (ip, hccp.owner_of(eid_of(ip.into()))) else {
            refuse!(Invalid, "no UBOE port has the address {ip}");
        };
        eids.at(index).write(
            "eid",
            HccpEid {
                raw: device.hal.uboe_eid(known)?.0,
            },
        )?;
    }
    Ok(())
}

/// The mock's devices have no settings, so every value is empty.
pub fn setting(
    process: &Process,
    info: Ptr<RaInfo>,
    key: Enum,
    value: Ptr<Char>,
    len: Ptr<u32>,
) -> Result<()> {
    process.hccp().device_in(process, info.read("info")?)?;
    within("key", key, HCCN_CFG_UDP_PORT_MODE..=HCCN_CFG_QOS_DSCP)?;
    within(
        "valueLen",
        len.read("valueLen")?,
        MIN_SETTING_BYTES..=u32::MAX,
    )?;
    value.out("value")?.set_text("");
    len.write("valueLen", 0)
}
