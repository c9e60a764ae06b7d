//! Bit positions of RoCE descriptors.

use super::opcode;
use crate::descriptor::{Layout, layouts};
use crate::word::words;

words! {
    Control: u64 @ 0 {
        opcode: u8 = 5, __: u8 = 2, owner: bool = 1, cqe: bool = 1, fence: bool = 1, so: bool = 1,
        se: bool = 1, inline_en: bool = 1, __: u32 = 19, msg_len: u32 = 32,
    }
    Ranges: u64 @ 64 { immediate: u32 = 32, __: u32 = 24, sge_num: u8 = 8 }
    MoreRanges: u32 @ 128 { ext_sge_idx: u32 = 24, __: u8 = 8 }
    Reduce: u8 @ 152 { reduce_type: u8 = 4, reduce_op: u8 = 3, __: u8 = 1 }
    InlineType: u8 @ 152 { __: u8 = 7, inline_type: bool = 1 }
    RemoteKey: u32 @ 160 { rkey: u32 = 32 }
    RemoteAddr: u64 @ 192 { rmt_addr: u64 = 64 }
    SgeLength: u64 @ 256 { length: u32 = 32, lkey: u32 = 32 }
    SgeAddr: u64 @ 320 { local_addr: u64 = 64 }
    AtomicData: u32 @ 256 { data: u32 = 32 }

    CqeHeader: u64 @ 0 {
        opcode: u8 = 5, rq_inline: bool = 1, s_r: bool = 1, owner: bool = 1, status: u8 = 8,
        wqe_idx: u16 = 16, immediate: u32 = 32,
    }
    CqeQueue: u64 @ 64 { xrc_srqn: u32 = 24, __: u8 = 8, qpn: u32 = 24, sub_status: u8 = 8 }
    CqeLength: u32 @ 128 { byte_cnt: u32 = 32 }
    CqeSourceMac: u64 @ 160 { smac: u64 = 48, port_type: u8 = 2, __: u16 = 14 }
    CqeSource: u32 @ 224 {
        rmt_qpn: u32 = 24, sl: u8 = 3, port: u8 = 3, grh: bool = 1, loopback: bool = 1,
    }

    DoorbellValue: u64 @ 0 {
        qpn: u32 = 24, cmd: u8 = 4, __: u8 = 4, pi: u16 = 16, sl: u8 = 3, __: u16 = 13,
    }
    DoorbellIndex: u32 @ 0 {
        vf_id: u16 = 12, sq_depth_log2: u8 = 4, die_id: u8 = 8, __: u8 = 7, qpn_en: bool = 1,
    }
}

layouts! {
    WQE "roce-wqe":
        64 [Control, Ranges, MoreRanges, Reduce, InlineType, RemoteKey, RemoteAddr,
            SgeLength, SgeAddr]
    ATOMIC_WRITE "roce-wqe-atomic-write":
        64 [Control, Ranges, MoreRanges, InlineType, RemoteKey, RemoteAddr, AtomicData]
    CQE "roce-cqe": 32 [CqeHeader, CqeQueue, CqeLength, CqeSourceMac, CqeSource]
    DOORBELL_VALUE "roce-doorbell-value": 8 [DoorbellValue]
    DOORBELL_INDEX "roce-db-index": 4 [DoorbellIndex]
}

pub(crate) const ALL: &[&Layout] = &[&WQE, &ATOMIC_WRITE, &CQE, &DOORBELL_VALUE, &DOORBELL_INDEX];

pub(crate) fn identify_wqe(words: &[u64]) -> &'static Layout {
    match Control::read(words).opcode() {
        opcode::ATOMIC_WRITE => &ATOMIC_WRITE,
        _ => &WQE,
    }
}
