//! Completion queues, jetties, and the imports that tie a jetty's requests to a peer.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};

use jumar::hal::net::Eid;
use jumar::mock::{RawSendQueue, RegisterBlock};
use jumar::tables::SLOT_BYTES;
use jumar::tables::ccu::{self, JettyContext, Token};
use jumar::tables::registers::{JETTY_DOORBELL_OFFSET, JETTY_PAGE_BYTES};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::segments::TOKEN_ID_SHIFT;
use super::{Hccp, check_unused};
use crate::abi::Ptr;
use crate::abi::bits::cstm_jfs_flag::SQ_CSTM;
use crate::abi::bits::jfs_flag::ERROR_SUSPEND;
use crate::abi::constants::*;
use crate::abi::ub::{CqInfoT, QpCreateAttr, QpCreateInfo, QpImportInfoT};
use crate::handles::{Handle, named};
use crate::process::{Device, Process};
use crate::refusal::{Result, one_of, ra, refuse, within};

const KEY_MAGIC: [u8; 8] = *b"jumar-jt";
const BLOCKS_PER_DEPTH: u32 = 4;
const MIN_BLOCKS: u32 = 64;
const MIN_CCU_BLOCKS: u32 = 16;

/// The mock gives each jetty completions of its own, so this holds none.
pub struct CompletionQueue {
    pub(super) port: Handle,
    /// The CCU die that polls it, if one does.
    die: Option<u8>,
}

pub struct Jetty {
    pub(super) port: Handle,
    completion_queues: [Handle; 2],
    pub(super) ring: RawSendQueue,
    /// Blocks ever filled, and those of them that the program has reclaimed.
    pub(super) posted: u64,
    pub(super) reclaimed: u64,
    pub(super) ccu: Option<CcuJetty>,
}

/// A jetty that a CCU die drives.
pub(super) struct CcuJetty {
    device: usize,
    pub die: u8,
    pub id: u16,
    blocks: u32,
    doorbell: u64,
    token: Token,
}

pub struct RemoteJetty {
    pub(super) port: Handle,
    tp: u64,
    pub(super) tpn: u32,
    pub(super) eid: Eid,
    /// Its number on its own device.
    pub(super) id: u64,
}

/// What a `QpKey` holds.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Key {
    magic: [u8; 8],
    eid: [u8; 16],
    device: u64,
    id: u64,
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

impl CcuJetty {
    pub(super) fn matches(&self, context: &JettyContext) -> bool {
        (context.doorbell, context.token) == (self.doorbell, self.token)
            && 1 << context.blocks_log2 == self.blocks
            && u32::from(context.first_block) + self.blocks <= ccu::WQE_BLOCKS.into()
    }
}

impl Hccp {
    pub(super) fn ccu_jetties(&self, device: &Device) -> impl Iterator<Item = &CcuJetty> {
        let all = self.jetties.values().filter_map(|jetty| jetty.ccu.as_ref());
        all.filter(|jetty| jetty.device == device.index)
    }

    /// The die in whose window a new CCU jetty has its ring.
    fn die_of_jetty(&self, device: &Device, attr: &QpCreateAttr) -> Result<u8> {
        let (id, ring, first) = (attr.ub_jetty_id, attr.ub_ext_mode_sq, ccu::FIRST_JETTY);
        within(
            "jettyId",
            id,
            first.into()..=(first + ccu::JETTIES - 1).into(),
        )?;
        one_of("sqCstm", SQ_CSTM.of(attr.ub_ext_mode_cstm_flag), &[1])?;
        let blocks = attr.sq_depth * BLOCKS_PER_DEPTH;
        within(
            "the ring's blocks",
            blocks,
            MIN_CCU_BLOCKS..=ccu::WQE_BLOCKS.into(),
        )?;
        one_of("buffSize", ring.buff_size, &[blocks * SLOT_BYTES as u32])?;
        let start = ccu::ring_offset(id as u16 - first);
        let mut dies = (0..).zip(self.ccu_dies(device)?);
        let Some((die, _)) = dies.find(|(_, die)| die.window().addr.0 + start == ring.buff_va)
        else {
            refuse!(
                Invalid,
                "buffVa is not at offset {start:#x} of a die's window"
            );
        };
        // The numbers are the UB function's, and all ports have the same.
        if let Some(other) = self.ccu_jetties(device).find(|it| id == u32::from(it.id)) {
            refuse!(InUse, "CCU die {} has a jetty {id} already", other.die);
        }
        Ok(die)
    }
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
    let is_for_ccu = both.r#in.ub_mode == JFC_MODE_CCU_POLL;
    if !is_for_ccu && both.r#in.ub_mode != JFC_MODE_STARS_POLL {
        refuse!(
            Unsupported,
            "mode is {}, but the mock has only JFC_MODE_STARS_POLL and JFC_MODE_CCU_POLL",
            both.r#in.ub_mode
        );
    }
    // Every port is on die 0.
    let is_on_other_die =
        both.r#in.ub_ccu_ex_cfg_valid != 0 && both.r#in.ub_ccu_ex_cfg_cqe_flag != 0;
    let die = is_for_ccu.then_some(is_on_other_die.into());
    let handle = hccp.completion_queues.add(CompletionQueue { port, die });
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
    let is_for_ccu = attr.ub_mode == JETTY_MODE_CCU;
    for queue in completion_queues {
        let queue = hccp.completion_queues.get(queue)?;
        hccp.check_port(port, "completion queue", queue.port)?;
        if queue.die.is_some() != is_for_ccu {
            refuse!(
                Invalid,
                "JETTY_MODE_CCU and JFC_MODE_CCU_POLL go only with each other"
            );
        }
    }
    one_of("transportMode", attr.transport_mode, &[CONN_RM])?;
    one_of(
        "mode",
        attr.ub_mode,
        &[
            JETTY_MODE_URMA_NORMAL,
            JETTY_MODE_CCU,
            JETTY_MODE_USER_CTL_NORMAL,
        ],
    )?;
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
    let die = match is_for_ccu {
        true => Some(hccp.die_of_jetty(&device, &attr)?),
        false => one_of("jettyId", attr.ub_jetty_id, &[0]).map(|()| None)?,
    };
    if hccp.completion_queues.get(attr.scq_handle)?.die != die {
        refuse!(
            Invalid,
            "the completion queue is in the other CCU die: see ccuExCfg"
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
        id: if is_for_ccu {
            attr.ub_jetty_id
        } else {
            ring.id
        }
        .into(),
        token_digest: digest(attr.ub_token_value),
    };
    let mut made = QpCreateInfo::new_zeroed();
    made.key.value[..size_of::<Key>()].copy_from_slice(key.as_bytes());
    made.key.size = size_of::<Key>() as u8;
    (made.ub_id, made.ub_sq_buff_va, made.ub_wqebb_size) = (ring.id, ring.sq.0, SLOT_BYTES as u64);
    let doorbell = u64::from(ring.id) * JETTY_PAGE_BYTES + JETTY_DOORBELL_OFFSET;
    let pages = device.raw.register_span(RegisterBlock::Jetties);
    made.ub_db_addr = pages.map_or(0, |pages| pages.addr.offset(doorbell).0);
    let ccu = die.map(|die| CcuJetty {
        device: device.index,
        die,
        id: attr.ub_jetty_id as u16,
        blocks: attr.sq_depth * BLOCKS_PER_DEPTH,
        doorbell: made.ub_db_addr,
        token: Token::new(ring.id, attr.ub_token_value),
    });
    if is_for_ccu {
        (made.ub_id, made.ub_sq_buff_va) = (attr.ub_jetty_id, attr.ub_ext_mode_sq.buff_va);
        made.ub_db_token_id = ring.id << TOKEN_ID_SHIFT;
    }
    info.set(made);
    out.set(hccp.jetties.add(Jetty {
        port,
        completion_queues,
        ring,
        posted: 0,
        reclaimed: 0,
        ccu,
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
    hccp.ports.get(port)?;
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
        id,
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
    // Only a CCU's jetties have numbers that their maker chose. The driver's do not soon come again.
    let is_chosen = id.wrapping_sub(ccu::FIRST_JETTY.into()) < ccu::JETTIES.into();
    let is_same = |old: &RemoteJetty| (old.port, old.eid.0, old.id) == (port, eid, id);
    if is_chosen && hccp.remote_jetties.values().any(is_same) {
        refuse!(
            Code(ra::IMPORTED),
            "this context has imported jetty {id} of that port already"
        );
    }
    let local = hccp.ports.get_mut(port)?;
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
        id,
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
