//! Completion queues, jetties, and the imports that tie a jetty's requests to a peer.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};

use jumar::hal::net::Eid;
use jumar::mock::{RawSendQueue, RegisterBlock};
use jumar::tables::SLOT_BYTES;
use jumar::tables::registers::{JETTY_DOORBELL_OFFSET, JETTY_PAGE_BYTES};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::check_unused;
use crate::abi::Ptr;
use crate::abi::bits::jfs_flag::ERROR_SUSPEND;
use crate::abi::constants::*;
use crate::abi::ub::{CqInfoT, QpCreateAttr, QpCreateInfo, QpImportInfoT};
use crate::handles::{Handle, named};
use crate::process::Process;
use crate::refusal::{Result, one_of, refuse, within};

const KEY_MAGIC: [u8; 8] = *b"jumar-jt";
const BLOCKS_PER_DEPTH: u32 = 4;
const MIN_BLOCKS: u32 = 64;

/// The mock gives each jetty completions of its own, so this holds none.
pub struct CompletionQueue {
    pub(super) port: Handle,
}

pub struct Jetty {
    pub(super) port: Handle,
    completion_queues: [Handle; 2],
    pub(super) ring: RawSendQueue,
    /// Blocks ever filled, and those of them that the program has reclaimed.
    pub(super) posted: u64,
    pub(super) reclaimed: u64,
}

pub struct RemoteJetty {
    pub(super) port: Handle,
    tp: u64,
    pub(super) tpn: u32,
    pub(super) eid: Eid,
}

/// What a `QpKey` holds.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Key {
    magic: [u8; 8],
    eid: [u8; 16],
    device: u64,
    token_digest: u64,
}

named!(
    CompletionQueue = "completion queue",
    Jetty = "jetty",
    RemoteJetty = "imported jetty"
);

fn digest(token_value: u32) -> u64 {
    let mut hasher = DefaultHasher::new();
    token_value.hash(&mut hasher);
    hasher.finish()
}

pub fn create_completion_queue(
    process: &Process,
    port: Handle,
    info: Ptr<CqInfoT>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.ports.get(port)?;
    let (mut both, out) = (info.read("info")?, handle.out("cqHandle")?);
    within("depth", both.r#in.depth, 64..=32768)?;
    if both.r#in.ub_mode != JFC_MODE_STARS_POLL {
        refuse!(
            Unsupported,
            "mode is {}, but the mock has only JFC_MODE_STARS_POLL",
            both.r#in.ub_mode
        );
    }
    let handle = hccp.completion_queues.add(CompletionQueue { port });
    (both.out.id, both.out.cqe_size) = (handle.serial() as u32, SLOT_BYTES as u32);
    out.set(handle);
    info.write("info", both)
}

pub fn destroy_completion_queue(process: &Process, port: Handle, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.check_port(
        port,
        "completion queue",
        hccp.completion_queues.get(handle)?.port,
    )?;
    let is_used = hccp
        .jetties
        .values()
        .any(|jetty| jetty.completion_queues.contains(&handle));
    check_unused("completion queue", &[("a jetty", is_used)])?;
    hccp.completion_queues.remove(handle).map(drop)
}

pub fn create(
    process: &Process,
    port: Handle,
    attr: Ptr<QpCreateAttr>,
    info: Ptr<QpCreateInfo>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (device, eid) = hccp
        .ports
        .get(port)
        .map(|port| (port.device.clone(), port.eid))?;
    let (attr, info, out) = (
        attr.read("attr")?,
        info.out("info")?,
        handle.out("qpHandle")?,
    );
    let completion_queues = [attr.scq_handle, attr.rcq_handle];
    for queue in completion_queues {
        hccp.check_port(
            port,
            "completion queue",
            hccp.completion_queues.get(queue)?.port,
        )?;
    }
    one_of("transportMode", attr.transport_mode, &[CONN_RM])?;
    one_of(
        "mode",
        attr.ub_mode,
        &[JETTY_MODE_URMA_NORMAL, JETTY_MODE_USER_CTL_NORMAL],
    )?;
    one_of("jettyId", attr.ub_jetty_id, &[0])?;
    within(
        "sqDepth",
        attr.sq_depth,
        1..=device.hal.ub_port(eid)?.max_depth,
    )?;
    within("priority", attr.ub_priority, 0..=15)?;
    within("errTimeout", attr.ub_err_timeout, 0..=31)?;
    if !ERROR_SUSPEND.is_set(attr.ub_jfs_flag) || attr.ub_ext_mode_pi_type != 0 {
        refuse!(
            Unsupported,
            "the mock's jetties need errorSuspend 1 and piType 0"
        );
    }
    let blocks = (attr.sq_depth * BLOCKS_PER_DEPTH)
        .next_power_of_two()
        .max(MIN_BLOCKS);
    let ring = device.raw.create_send_queue(blocks)?;

    let key = Key {
        magic: KEY_MAGIC,
        eid: eid.0,
        device: device.index as u64,
        token_digest: digest(attr.ub_token_value),
    };
    let mut made = QpCreateInfo::new_zeroed();
    made.key.value[..size_of::<Key>()].copy_from_slice(key.as_bytes());
    made.key.size = size_of::<Key>() as u8;
    (made.ub_id, made.ub_sq_buff_va, made.ub_wqebb_size) = (ring.id, ring.sq.0, SLOT_BYTES as u64);
    let doorbell = u64::from(ring.id) * JETTY_PAGE_BYTES + JETTY_DOORBELL_OFFSET;
    let pages = device.raw.register_span(RegisterBlock::Jetties);
    made.ub_db_addr = pages.map_or(0, |pages| pages.addr.offset(doorbell).0);
    info.set(made);
    out.set(hccp.jetties.add(Jetty {
        port,
        completion_queues,
        ring,
        posted: 0,
        reclaimed: 0,
    }));
    Ok(())
}

pub fn destroy(process: &Process, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    let jetty = hccp.jetties.remove(handle)?;
    // SAFETY: the ring is this jetty's, and only a call under the same lock writes it.
    Ok(unsafe {
        hccp.ports
            .get(jetty.port)?
            .device
            .raw
            .destroy_send_queue(jetty.ring)
    }?)
}

pub fn import(
    process: &Process,
    port: Handle,
    info: Ptr<QpImportInfoT>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let local = hccp.ports.get_mut(port)?;
    let (mut both, out) = (info.read("qpInfo")?, handle.out("remQpHandle")?);
    let (attr, paths) = (both.r#in, both.r#in.ub_exp_import_cfg);
    let key = attr
        .key
        .value
        .get(..attr.key.size.into())
        .and_then(|bytes| Key::read_from_bytes(bytes).ok());
    let Some(Key {
        magic: KEY_MAGIC,
        eid,
        device: peer,
        token_digest,
    }) = key
    else {
        refuse!(
            Invalid,
            "the key of {} bytes is not what RaCtxQpCreate gave",
            attr.key.size
        );
    };
    one_of("mode", attr.ub_mode, &[JETTY_IMPORT_MODE_EXP])?;
    one_of("type", attr.ub_type, &[TARGET_TYPE_JETTY])?;
    if digest(attr.ub_token_value) != token_digest {
        refuse!(Invalid, "tokenValue is not that of the peer's jetty");
    }
    if paths.peer_tp_handle == 0 {
        refuse!(Invalid, "peerTpHandle is 0");
    }
    let Some(tp) = local.tps.get_mut(&paths.tp_handle) else {
        refuse!(
            Stale,
            "this context has no TP {:#x}; a TP goes with the last import over it",
            paths.tp_handle
        );
    };
    one_of("tpType", attr.ub_tp_type, tp.import_types)?;
    let eid = Eid(eid);
    if tp.remote != eid {
        refuse!(
            Invalid,
            "the TP leads to {}, but the jetty is on {eid}",
            tp.remote
        );
    }
    let tpn = match tp.tpn {
        Some(tpn) => tpn,
        None => *tp.tpn.insert(local.device.raw.open_tp(peer as usize, eid)?),
    };
    tp.imports += 1;
    let handle = hccp.remote_jetties.add(RemoteJetty {
        port,
        tp: paths.tp_handle,
        tpn,
        eid,
    });
    (both.out.ub_tjetty_handle, both.out.ub_tpn) = (handle.0, tpn);
    out.set(handle);
    info.write("qpInfo", both)
}

pub fn unimport(process: &Process, port: Handle, handle: Handle) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.check_port(
        port,
        "imported jetty",
        hccp.remote_jetties.get(handle)?.port,
    )?;
    let remote = hccp.remote_jetties.remove(handle)?;
    let port = hccp.ports.get_mut(port)?;
    match port.tps.get_mut(&remote.tp).filter(|tp| tp.imports > 1) {
        Some(tp) => tp.imports -= 1,
        None => port.drop_tp(remote.tp)?,
    }
    Ok(())
}
