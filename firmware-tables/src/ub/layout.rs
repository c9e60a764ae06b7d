//! Bit positions of UB descriptors.

use super::opcode;
use crate::descriptor::{Layout, layouts};
use crate::word::words;

words! {
    Control: u64 @ 0 {
        sqe_bb_idx: u16 = 16, place_order: u8 = 2, comp_order: bool = 1, fence: bool = 1,
        se: bool = 1, cqe: bool = 1, inline_en: bool = 1, udf_flag: bool = 1, __: u8 = 4,
        token_en: bool = 1, rmt_jetty_type: u8 = 2, owner: bool = 1, target_hint: u8 = 8,
        opcode: u8 = 8, __: u8 = 6, inline_len: u16 = 10,
    }
    Path: u64 @ 64 { tpn: u32 = 24, sge_num: u8 = 8, rmt_token_id: u32 = 20, __: u16 = 12 }
    EidLow: u64 @ 128 { rmt_eid_low: u64 = 64 }
    EidHigh: u64 @ 192 { rmt_eid_high: u64 = 64 }
    TokenValue: u32 @ 256 { rmt_token_value: u32 = 32 }
    Function: u16 @ 288 { udf_type: u8 = 8, reduce_type: u8 = 4, reduce_op: u8 = 4 }
    RemoteAddr: u64 @ 320 { rmt_addr: u64 = 64 }

    SgeLength: u64 @ 384 { length: u32 = 32, local_token_id: u32 = 32 }
    SgeAddr: u64 @ 448 { local_addr: u64 = 64 }
    Inline0: u64 @ 384 { inline_data0: u64 = 64 }
    Inline1: u64 @ 448 { inline_data1: u64 = 64 }
    NotifyToken: u64 @ 384 { notify_token_id: u32 = 20, __: u16 = 12, notify_token_value: u32 = 32 }
    NotifyAddr: u64 @ 448 { notify_addr: u64 = 64 }
    NotifyData: u64 @ 512 { notify_data: u64 = 64 }
    NotifySgeLength: u64 @ 640 { length: u32 = 32, local_token_id: u32 = 32 }
    NotifySgeAddr: u64 @ 704 { local_addr: u64 = 64 }

    CqeHeader: u32 @ 0 {
        s_r: bool = 1, is_jetty: bool = 1, owner: bool = 1, inline_en: bool = 1, opcode: u8 = 3,
        flush_done: bool = 1, __: u8 = 8, substatus: u8 = 8, status: u8 = 8,
    }
    CqeEntry: u64 @ 32 { entry_idx: u16 = 16, local_id: u32 = 20, rmt_idx: u32 = 20, __: u8 = 8 }
    CqeTransfer: u64 @ 96 { tpn: u32 = 24, __: u8 = 8, byte_cnt: u32 = 32 }
    CqeUserData: u64 @ 160 { user_data: u64 = 64 }
    CqeEidLow: u64 @ 224 { rmt_eid_low: u64 = 64 }
    CqeEidHigh: u64 @ 288 { rmt_eid_high: u64 = 64 }
    CqeData: u64 @ 352 { data: u64 = 64 }
}

layouts! {
    WRITE "ub-write", WRITE_REDUCE "ub-write-reduce", READ "ub-read", READ_REDUCE "ub-read-reduce":
        64 [Control, Path, EidLow, EidHigh, TokenValue, Function, RemoteAddr, SgeLength, SgeAddr]
    WRITE_INLINE "ub-write-inline":
        64 [Control, Path, EidLow, EidHigh, TokenValue, Function, RemoteAddr, Inline0, Inline1]
    WRITE_NOTIFY "ub-write-notify", WRITE_REDUCE_NOTIFY "ub-write-reduce-notify":
        96 [Control, Path, EidLow, EidHigh, TokenValue, Function, RemoteAddr,
            NotifyToken, NotifyAddr, NotifyData, NotifySgeLength, NotifySgeAddr]
    NOP "ub-nop", UNKNOWN "unknown-ub-wqe":
        64 [Control, Path, EidLow, EidHigh, TokenValue, Function, RemoteAddr]
    CQE "ub-cqe":
        64 [CqeHeader, CqeEntry, CqeTransfer, CqeUserData, CqeEidLow, CqeEidHigh, CqeData]
}

pub(crate) const ALL: &[&Layout] = &[
    &WRITE,
    &WRITE_REDUCE,
    &READ,
    &READ_REDUCE,
    &WRITE_INLINE,
    &WRITE_NOTIFY,
    &WRITE_REDUCE_NOTIFY,
    &NOP,
    &CQE,
];

pub(crate) fn identify_wqe(words: &[u64]) -> &'static Layout {
    let control = Control::read(words);
    match (control.opcode(), control.udf_flag()) {
        (opcode::WRITE, _) if control.inline_en() => &WRITE_INLINE,
        (opcode::WRITE, false) => &WRITE,
        (opcode::WRITE, true) => &WRITE_REDUCE,
        (opcode::READ, false) => &READ,
        (opcode::READ, true) => &READ_REDUCE,
        (opcode::WRITE_NOTIFY, false) => &WRITE_NOTIFY,
        (opcode::WRITE_NOTIFY, true) => &WRITE_REDUCE_NOTIFY,
        (opcode::NOP, _) => &NOP,
        _ => &UNKNOWN,
    }
}
