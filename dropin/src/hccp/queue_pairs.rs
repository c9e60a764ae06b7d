//! RoCE queue pairs, and the descriptors in their rings.
#![allow(unsafe_code)]

use std::time::{SystemTime, UNIX_EPOCH};

use jumar::ReduceOp;
use jumar::hal::Reduction;
use jumar::hal::net::Eid;
use jumar::mock::RawSendQueue;
use jumar::tables::roce::{self, Doorbell, Op, Status, Wqe};

use super::service::eid_of;
use super::{owner_bit, reduce_type, write_slot};
use crate::abi::Ptr;
use crate::abi::constants::*;
use crate::abi::roce::{CqeErrInfo, DbInfo, SendWrRsp, Timeval, TypicalQp, WrInfo};
use crate::entry;
use crate::handles::{Handle, named};
use crate::process::{Device, Process};
use crate::refusal::{Cause, Result, one_of, refuse, within};
use crate::runtime::devices::package_and_die;

const SLOTS: u32 = 32768;
const MAX_UNFINISHED: u64 = 32765;

pub struct QueuePair {
    pub(super) nic: Handle,
    device: Device,
    ring: RawSendQueue,
    /// Known once it is connected.
    service_level: Option<u8>,
    /// Requests ever posted, and those of them that a completion has retired.
    posted: u64,
    finished: u64,
    completions_read: u64,
    error: Option<Status>,
    is_error_listed: bool,
}

named!(QueuePair = "queue pair");

impl QueuePair {
    /// Reads completions, up to the first error.
    fn reap(&mut self) -> Result<()> {
        let raw = &self.device.raw;
        while self.error.is_none()
            && let Some(cqe) = raw.queue_pair_completion(self.ring, self.completions_read)?
        {
            self.completions_read += 1;
            self.finished +=
                u64::from(cqe.wqe_idx).wrapping_sub(self.finished) % u64::from(SLOTS) + 1;
            if cqe.status != Status::Success {
                let (qpn, reason) = (
                    self.ring.id,
                    raw.request_refusal(self.ring)?.unwrap_or_default(),
                );
                entry::warn(format_args!(
                    "queue pair {qpn} failed with {}: {reason}",
                    cqe.status
                ));
                self.error = Some(cqe.status);
            }
        }
        Ok(())
    }

    fn post(&mut self, request: &WrInfo, sl: u8) -> Result<u64> {
        let (qpn, flags) = (self.ring.id, request.send_flags);
        if self.posted - self.finished >= MAX_UNFINISHED {
            let reason = format_args!("queue pair {qpn} has {MAX_UNFINISHED} unfinished requests");
            return Err(Cause::Code(ROCE_ENOMEM).because(reason).routine());
        }
        let wqe = Wqe {
            owner: owner_bit(self.ring, self.posted),
            cqe: flags & RA_SEND_SIGNALED != 0,
            fence: flags & RA_SEND_FENCE != 0,
            remote_addr: request.dst_addr,
            rkey: request.rkey,
            op: operation(request)?,
        };
        let slot = wqe
            .encode()
            .map_err(|error| Cause::Invalid.because(error))?;
        write_slot(&self.device, self.ring, self.posted, &slot)?;
        self.posted += 1;
        let pi = (self.posted % u64::from(2 * SLOTS)) as u16;
        Doorbell { qpn, pi, sl }
            .encode()
            .map_err(|error| Cause::Internal.because(error))
    }
}

fn operation(request: &WrInfo) -> Result<Op> {
    let range = request.mem_list;
    within("len", range.len, 0..=roce::MAX_WQE_BYTES)?;
    if request.send_flags & RA_SEND_INLINE != 0 {
        refuse!(
            Unsupported,
            "a device would post an inline request without its data"
        );
    }
    let sge = (range.len > 0).then_some(roce::Sge {
        addr: range.addr,
        len: range.len,
        lkey: range.lkey,
    });
    Ok(match request.op {
        RA_WR_RDMA_WRITE => Op::Write(sge),
        RA_WR_RDMA_READ => Op::Read(sge),
        RA_WR_RDMA_ATOMIC_WRITE => Op::AtomicWrite(request.imm_data),
        RA_WR_RDMA_REDUCE_WRITE => {
            let op = match request.aux.reduce_type {
                RDMA_REDUCE_OP_MAX => ReduceOp::Max,
                RDMA_REDUCE_OP_MIN => ReduceOp::Min,
                RDMA_REDUCE_OP_SUM => ReduceOp::Sum,
                code => refuse!(
                    Invalid,
                    "reduceType is {code}, but must be 0 (max), 1 (min) or 2 (sum)"
                ),
            };
            Op::Reduce(
                sge,
                Reduction {
                    dtype: reduce_type(request.aux.data_type)?,
                    op,
                },
            )
        }
        op => refuse!(Unsupported, "op is {op:#x}, but must be 0, 4, 0xf0 or 0xf5"),
    })
}

pub fn create(
    process: &Process,
    nic: Handle,
    flag: i32,
    mode: i32,
    info: Ptr<TypicalQp>,
    handle: Ptr<Handle>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (device, address) = hccp
        .nics
        .get(nic)
        .map(|nic| (nic.device.clone(), nic.address))?;
    let (mut own, out) = (info.read("qpInfo")?, handle.out("qpHandle")?);
    one_of("flag", flag, &[0])?;
    one_of("qpMode", mode, &[HCCP_RDMA_OP_MODE, HCCP_RDMA_OP_MODE_EXT])?;
    let ring = device.raw.create_send_queue(SLOTS)?;
    let handle = hccp.queue_pairs.add(QueuePair {
        nic,
        device,
        ring,
        service_level: None,
        posted: 0,
        finished: 0,
        completions_read: 0,
        error: None,
        is_error_listed: false,
    });
    (own.qpn, own.psn) = (ring.id, handle.serial() as u32 & 0xff_ffff);
    (own.gid_idx, own.gid) = (0, eid_of(address).0);
    out.set(handle);
    info.write("qpInfo", own)
}

/// A second call does nothing.
pub fn connect(
    process: &Process,
    handle: Handle,
    own: Ptr<TypicalQp>,
    peer: Ptr<TypicalQp>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let pair = hccp.queue_pairs.get(handle)?;
    let (own, peer) = (own.read("localQpInfo")?, peer.read("remoteQpInfo")?);
    if pair.service_level.is_some() {
        return Ok(());
    }
    one_of("the own qpn", own.qpn, &[pair.ring.id])?;
    let settings = [
        ("tc", own.tc, 0..=255),
        ("sl", own.sl, 0..=7),
        ("retryCnt", own.retry_cnt, 1..=7),
        ("retryTime", own.retry_time, 5..=20),
    ];
    for (name, value, range) in settings {
        within(name, value, range).map_err(|refusal| refusal.with_code(ROCE_EOPENSRC))?;
    }
    let Some(device) = hccp.owner_of(Eid(peer.gid)) else {
        refuse!(Code(ROCE_EOPENSRC), "no port has the gid {}", Eid(peer.gid));
    };
    pair.device
        .raw
        .connect_queue_pair(pair.ring, device, peer.qpn)?;
    hccp.queue_pairs.get_mut(handle)?.service_level = Some(own.sl as u8);
    Ok(())
}

pub fn destroy(process: &Process, handle: Handle) -> Result<()> {
    let pair = process.hccp().queue_pairs.remove(handle)?;
    // SAFETY: the ring is this queue pair's, and no call can find it any more.
    Ok(unsafe { pair.device.raw.destroy_send_queue(pair.ring) }?)
}

pub fn post(
    process: &Process,
    handle: Handle,
    requests: Ptr<WrInfo>,
    responses: Ptr<SendWrRsp>,
    count: u32,
    done: Ptr<u32>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let (pair, done) = (hccp.queue_pairs.get_mut(handle)?, done.out("completeNum")?);
    within("sendNum", count, 1..=u32::MAX)?;
    let (qpn, Some(sl)) = (pair.ring.id, pair.service_level) else {
        refuse!(Invalid, "queue pair {} is not connected", pair.ring.id);
    };
    pair.reap()?;
    if let Some(status) = pair.error {
        refuse!(Invalid, "queue pair {qpn} has failed: {status}");
    }
    let die = package_and_die(process.chip(), pair.device.seat).1;
    let db_index = 1 << 31 | die << 16 | SLOTS.ilog2() << 12;
    done.set(0);
    for index in 0..count {
        let request = requests.at(index as usize).read("wr")?;
        let out = responses.at(index as usize).out("opRsp")?;
        out.set(SendWrRsp {
            db: DbInfo {
                db_index,
                db_info: pair.post(&request, sl)?,
            },
        });
        done.set(index + 1);
    }
    Ok(())
}

/// Lists each queue pair's first error, once.
pub fn take_errors(
    process: &Process,
    nic: Handle,
    list: Ptr<CqeErrInfo>,
    count: Ptr<u32>,
) -> Result<()> {
    let mut hccp = process.hccp();
    hccp.nics.get(nic)?;
    let (room, mut listed) = (count.read("num")?, 0);
    within("num", room, 1..=CQE_ERR_INFO_MAX_NUM)?;
    list.out("infoList")?;
    for pair in hccp.queue_pairs.values_mut().filter(|pair| pair.nic == nic) {
        pair.reap()?;
        if let Some(status) = pair
            .error
            .filter(|_| !pair.is_error_listed && listed < room)
        {
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            let time = Timeval {
                tv_sec: now.as_secs() as i64,
                tv_usec: now.subsec_micros().into(),
            };
            let info = CqeErrInfo {
                status: status.verbs_status(),
                qpn: pair.ring.id,
                time,
            };
            list.at(listed as usize).write("infoList", info)?;
            (pair.is_error_listed, listed) = (true, listed + 1);
        }
    }
    count.write("num", listed)
}
