//! UB work requests, as descriptors in a jetty's ring.

use jumar::ReduceOp;
use jumar::hal::Reduction;
use jumar::tables::ub::{self, Op, Placement, Wqe};
use jumar::tables::{Slot, slot_to_bytes};
use zerocopy::FromZeros;

use super::jetties::Jetty;
use super::ports::MAX_INLINE_BYTES;
use super::{Hccp, owner_bit, reduce_type, write_slot};
use crate::abi::Ptr;
use crate::abi::bits::jfs_wr_flag::*;
use crate::abi::constants::*;
use crate::abi::ub::{SendWrData, SendWrResp, WrReduceInfo};
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Cause, Result, one_of, refuse, within};

fn reduction(info: WrReduceInfo) -> Result<Option<Reduction>> {
    let op = match info.reduce_opcode {
        _ if info.reduce_en == 0 => return Ok(None),
        8 => ReduceOp::Max,
        9 => ReduceOp::Min,
        10 => ReduceOp::Sum,
        code => refuse!(
            Invalid,
            "reduceOpcode is {code}, but must be 8 (max), 9 (min) or 10 (sum)"
        ),
    };
    Ok(Some(Reduction {
        dtype: reduce_type(info.reduce_data_type)?,
        op,
    }))
}

/// The model's descriptor holds less than the call allows, so longer data takes several.
fn inline_writes(request: &SendWrData) -> Result<Vec<Op>> {
    one_of(
        "the opcode of an inline request",
        request.ub_opcode,
        &[RA_UB_OPC_WRITE],
    )?;
    let (len, most) = (request.inline_size.into(), MAX_INLINE_BYTES.into());
    let bytes = request.inline_data.read_list("inlineData", len, most)?;
    let write = |piece: &[u8]| {
        let value = piece
            .iter()
            .rfold(0, |value, &byte| value << 8 | u128::from(byte));
        Op::WriteInline {
            data: [value as u64, (value >> 64) as u64],
            len: piece.len() as u8,
        }
    };
    Ok(bytes
        .chunks(ub::MAX_INLINE_BYTES.into())
        .map(write)
        .collect())
}

impl Hccp {
    fn remote(&self, jetty: &Jetty, segment: Handle, addr: u64) -> Result<ub::Remote> {
        let segment = self.remote_segments.get(segment)?;
        self.check_port(jetty.port, "imported memory", segment.port)?;
        Ok(ub::Remote {
            addr,
            token_id: segment.token_id,
            token_value: segment.token_value,
        })
    }

    fn transfer(&self, jetty: &Jetty, request: &SendWrData) -> Result<Op> {
        within("numSge", request.num_sge, 0..=1)?;
        let mut sge = None;
        if request.num_sge == 1 {
            let range = request.sges.read("sges")?;
            let segment = self.segments.get(range.lmem_handle)?;
            self.check_port(jetty.port, "registered memory", segment.port)?;
            let (addr, len, token_id) = (range.addr, range.len, segment.token_id());
            sge = (len > 0).then_some(ub::Sge {
                addr,
                len,
                token_id,
            });
        }
        Ok(match request.ub_opcode {
            RA_UB_OPC_WRITE => Op::Write(sge),
            RA_UB_OPC_READ => Op::Read(sge),
            RA_UB_OPC_WRITE_NOTIFY => {
                let notify = request.ub_notify_info;
                let remote = self.remote(jetty, notify.notify_handle, notify.notify_addr)?;
                Op::WriteNotify(
                    sge,
                    ub::Notify {
                        remote,
                        data: notify.notify_data,
                    },
                )
            }
            code => refuse!(Invalid, "opcode is {code:#x}, but must be 0, 2 or 0x10"),
        })
    }

    /// The blocks of one request, if it were the next in the ring.
    fn encode(&self, jetty: &Jetty, request: &SendWrData) -> Result<Vec<Slot>> {
        if jetty.ccu.is_some() {
            refuse!(Invalid, "only the CCU posts on a jetty of JETTY_MODE_CCU");
        }
        let (target, flags) = (
            self.remote_jetties.get(request.ub_rem_qp_handle)?,
            request.ub_flags,
        );
        self.check_port(jetty.port, "imported jetty", target.port)?;
        let mut imports = self.remote_jetties.values();
        let first = imports.find(|it| (it.port, it.id) == (target.port, target.id));
        if let Some(other) = first.filter(|first| first.eid != target.eid) {
            refuse!(
                Invalid,
                "a post finds its target by number, so this would go to jetty {} of {}, not of {}; \
                 give each remote port a UB context of its own",
                target.id,
                other.eid,
                target.eid
            );
        }
        let mut remote = self.remote(jetty, request.rmem_handle, request.remote_addr)?;
        let placement = match PLACE_ORDER.of(flags) {
            0 => Placement::Unordered,
            1 => Placement::Relaxed,
            2 => Placement::Strong,
            order => refuse!(Invalid, "placeOrder is {order}, but must be from 0 to 2"),
        };
        let ops = match INLINE_FLAG.is_set(flags) {
            true => inline_writes(request)?,
            false => vec![self.transfer(jetty, request)?],
        };
        let mut blocks = Vec::new();
        for (index, &op) in ops.iter().enumerate() {
            let wqe = Wqe {
                order: ub::Order {
                    placement,
                    completion: COMP_ORDER.is_set(flags),
                    fence: FENCE.is_set(flags),
                },
                cqe: COMPLETE_ENABLE.is_set(flags) && index + 1 == ops.len(),
                owner: owner_bit(jetty.ring, jetty.posted + blocks.len() as u64),
                direct_pi: 0,
                tpn: target.tpn,
                eid: target.eid.0,
                remote,
                reduce: reduction(request.ub_reduce_info)?,
                op,
            };
            let encoded = wqe
                .encode()
                .map_err(|error| Cause::Invalid.because(error))?;
            blocks.extend(&encoded[..wqe.blocks()]);
            remote.addr = remote.addr.wrapping_add(ub::MAX_INLINE_BYTES.into());
        }
        Ok(blocks)
    }
}

/// A full ring ends the batch early, and only `done` tells.
pub fn post(
    process: &Process,
    handle: Handle,
    requests: Ptr<SendWrData>,
    responses: Ptr<SendWrResp>,
    count: u32,
    done: Ptr<u32>,
) -> Result<()> {
    let mut hccp = process.hccp();
    let device = hccp
        .ports
        .get(hccp.jetties.get(handle)?.port)?
        .device
        .clone();
    let done = done.out("completeNum")?;
    done.set(0);
    within("num", count, 1..=u32::MAX)?;
    for index in 0..count {
        let request = requests.at(index as usize).read("wrList")?;
        let out = responses.at(index as usize).out("opResp")?;
        let blocks = hccp.encode(hccp.jetties.get(handle)?, &request)?;
        let jetty = hccp.jetties.get_mut(handle)?;
        if jetty.posted + blocks.len() as u64 > jetty.reclaimed + u64::from(jetty.ring.slots) {
            let (id, slots) = (jetty.ring.id, jetty.ring.slots);
            refuse!(
                Code(0),
                "request {index} finds all {slots} blocks of jetty {id} taken; RaCtxUpdateCi frees them"
            );
        }
        let mut response = SendWrResp::new_zeroed();
        let bell = &mut response.doorbell_info;
        for block in &blocks {
            write_slot(&device, jetty.ring, jetty.posted, block)?;
            jetty.posted += 1;
        }
        for (copy, block) in bell.dwqe.as_chunks_mut().0.iter_mut().zip(&blocks) {
            *copy = slot_to_bytes(block);
            bell.dwqe_size += copy.len() as u16;
        }
        // The mock's jetties are all on die 0 and function 0.
        (bell.bits, bell.jetty_id, bell.pi_val) =
            ([0; 2], jetty.ring.id as u16, jetty.posted as u16);
        out.set(response);
        done.set(index + 1);
    }
    Ok(())
}

/// `last` is the last block that has finished, not the one after it.
pub fn reclaim(process: &Process, handle: Handle, last: u16) -> Result<()> {
    let mut hccp = process.hccp();
    let device = hccp
        .ports
        .get(hccp.jetties.get(handle)?.port)?
        .device
        .clone();
    let jetty = hccp.jetties.get_mut(handle)?;
    let (from, head) = (
        jetty.reclaimed as u16,
        device.raw.send_queue_head(jetty.ring)?,
    );
    let freed = last.wrapping_add(1).wrapping_sub(from);
    if freed > head.wrapping_sub(from) {
        let id = jetty.ring.id;
        refuse!(
            Invalid,
            "ci is {last}, but jetty {id} has finished only the blocks from {from} to before {head}"
        );
    }
    jetty.reclaimed += u64::from(freed);
    Ok(())
}
