//! Bit positions of STARS descriptors. `V2` is the 950's scheduler, `V1` the 910 family's.

use super::{is_v2, sqe_type};
use crate::Chip;
use crate::descriptor::{Layout, layouts};
use crate::word::words;

words! {
    HeaderV2: u64 @ 0 {
        r#type: u8 = 6, lock: bool = 1, unlock: bool = 1, ie: bool = 1, pre_p: bool = 1,
        post_p: bool = 1, wr_cqe: bool = 1, ptr_mode: bool = 1, rtt_mode: bool = 1,
        head_update: bool = 1, __: u8 = 1, block_dim: u16 = 16, task_id: u32 = 32,
    }
    HeaderV1: u64 @ 0 {
        r#type: u8 = 6, l1_lock: bool = 1, l1_unlock: bool = 1, ie: u8 = 2, pre_p: u8 = 2,
        post_p: u8 = 2, wr_cqe: bool = 1, __: u8 = 1, block_dim: u16 = 16,
        stream_id: u16 = 16, task_id: u16 = 16,
    }
    Credit: u8 @ 112 { kernel_credit: u8 = 8 }
    ExtraSlots: u8 @ 120 { __: u8 = 5, sqe_length: u8 = 3 }

    NotifyV2: u64 @ 64 {
        notify_id: u32 = 17, __: u16 = 13, cnt_flag: bool = 1, clr_flag: bool = 1,
        sub_type: u16 = 16, __: u16 = 16,
    }
    Count: u64 @ 128 {
        cnt_value: u32 = 32, wait_mode: u8 = 2, record_mode: u8 = 3, bitmap: bool = 1,
        __: u32 = 26,
    }
    TimeoutV2: u64 @ 192 { timeout: u32 = 32, exe_result: u32 = 32 }
    NotifyV1: u16 @ 64 { notify_id: u16 = 13, __: u8 = 3 }
    TimeoutV1: u32 @ 128 { timeout: u32 = 32 }

    WriteTarget: u64 @ 128 {
        write_addr: u64 = 49, __: u8 = 3, awsize: u8 = 3, snoop: bool = 1, awcache: u8 = 4,
        awprot: u8 = 3, va: bool = 1,
    }
    WriteNotifyLabel: u32 @ 192 { notify_id: u32 = 32 }
    WriteLabel: u32 @ 224 { sub_type: u32 = 32 }
    Value0: u64 @ 256 { value0: u64 = 64 }
    Value1: u64 @ 320 { value1: u64 = 64 }
    Value2: u64 @ 384 { value2: u64 = 64 }
    Value3: u64 @ 448 { value3: u64 = 64 }
    RdmaLabels: u64 @ 320 { wr_length: u32 = 32, rdma_type: u32 = 32 }

    SdmaControlV2: u64 @ 128 {
        opcode: u8 = 8, sssv: bool = 1, dssv: bool = 1, sns: bool = 1, dns: bool = 1,
        sro: bool = 1, dro: bool = 1, stride: u8 = 2, ie2: bool = 1, comp_en: bool = 1,
        __: u16 = 14, sqe_id: u16 = 16, part_id: u8 = 8, mpam_ns: bool = 1, pmg: u8 = 2,
        qos: u8 = 4, d2d_offset_flag: bool = 1,
    }
    SdmaStreamsV2: u64 @ 192 {
        src_stream_id: u16 = 16, src_sub_stream_id: u16 = 16,
        dst_stream_id: u16 = 16, dst_sub_stream_id: u16 = 16,
    }
    SdmaSource: u64 @ 256 { src_addr: u64 = 64 }
    SdmaDestination: u64 @ 320 { dst_addr: u64 = 64 }
    SdmaLengthV2: u64 @ 384 { length: u32 = 32, src_offset_low: u32 = 32 }
    SdmaOffsets: u64 @ 448 {
        dst_offset_low: u32 = 32, src_offset_high: u16 = 16, dst_offset_high: u16 = 16,
    }
    SdmaControlV1: u64 @ 120 {
        ptr_mode: bool = 1, __: u8 = 7, opcode: u8 = 8, ie2: bool = 1, sssv: bool = 1,
        dssv: bool = 1, sns: bool = 1, dns: bool = 1, qos: u8 = 4, sro: bool = 1, dro: bool = 1,
        part_id: u8 = 8, mpam: bool = 1, __: u32 = 28,
    }
    SdmaStreamsV1: u64 @ 160 {
        src_stream_id: u16 = 16, src_sub_stream_id: u16 = 16,
        dst_stream_id: u16 = 16, dst_sub_stream_id: u16 = 16,
    }
    SdmaLengthV1: u32 @ 224 { length: u32 = 32 }
    SdmaLink: u8 @ 384 { link_type: u8 = 8 }

    TaskType: u16 @ 96 { task_type: u16 = 16 }
    TimeoutType: u8 @ 120 { timeout_type: u8 = 8 }
    TaskIdFlip: u16 @ 128 { flip_num: u16 = 16 }

    DoorbellMode: u8 @ 64 { mode: bool = 1, doorbell_num: u8 = 2, __: u8 = 5 }
    Bell1: u64 @ 128 {
        jetty_id1: u16 = 16, __: u16 = 9, func_id1: u8 = 7, pi1: u16 = 16, __: u16 = 15,
        die_id1: u8 = 1,
    }
    Bell2: u64 @ 192 {
        jetty_id2: u16 = 16, __: u16 = 9, func_id2: u8 = 7, pi2: u16 = 16, __: u16 = 15,
        die_id2: u8 = 1,
    }
    DoorbellLabel: u16 @ 256 { source: u16 = 16 }
    DirectMode: u8 @ 64 { mode: bool = 1, wqe_size: u8 = 1, __: u8 = 6 }
    DirectJetty: u64 @ 128 {
        jetty_id: u16 = 16, __: u16 = 9, func_id: u8 = 7, __: u32 = 31, die_id: u8 = 1,
    }

    CcuMission: u64 @ 64 {
        mission_id: u8 = 4, die_id: u8 = 2, ccu_size: bool = 1, __: u16 = 9, task_cnt: u8 = 3,
        __: u16 = 13, timeout: u16 = 16, __: u16 = 16,
    }
    CcuProgram: u64 @ 128 { inst_start_id: u16 = 16, inst_cnt: u16 = 16, key: u32 = 32 }
    Arg0: u64 @ 192 { arg0: u64 = 64 }
    Arg1: u64 @ 256 { arg1: u64 = 64 }
    Arg2: u64 @ 320 { arg2: u64 = 64 }
    Arg3: u64 @ 384 { arg3: u64 = 64 }
    Arg4: u64 @ 448 { arg4: u64 = 64 }
    Arg5: u64 @ 512 { arg5: u64 = 64 }
    Arg6: u64 @ 576 { arg6: u64 = 64 }
    Arg7: u64 @ 640 { arg7: u64 = 64 }
    Arg8: u64 @ 704 { arg8: u64 = 64 }
    Arg9: u64 @ 768 { arg9: u64 = 64 }
    Arg10: u64 @ 832 { arg10: u64 = 64 }
    Arg11: u64 @ 896 { arg11: u64 = 64 }
    Arg12: u64 @ 960 { arg12: u64 = 64 }

    CqeHeader: u32 @ 0 {
        phase: bool = 1, warn: bool = 1, evt: bool = 1, place_hold: bool = 1, sq_id: u16 = 11,
        error_bit: bool = 1, sq_head: u16 = 16,
    }
    CqeTaskV2: u32 @ 32 { task_id: u32 = 32 }
    CqeTaskV1: u32 @ 32 { stream_id: u16 = 16, task_id: u16 = 16 }
    CqeErrorType: u8 @ 64 { error_type: u8 = 8 }
    CqeFlagsV2: u8 @ 72 { notify_attached: bool = 1, next_task_vld: bool = 1, __: u8 = 6 }
    CqeFlagsV1: u8 @ 72 { drop_flag: bool = 1, acc_error: bool = 1, __: u8 = 6 }
    CqeResult: u64 @ 64 { __: u16 = 10, sqe_type: u8 = 6, sqe_index: u16 = 16, error_code: u32 = 32 }
    /// Takes the place of the error fields.
    CqeTimestamp: u64 @ 64 { timestamp: u64 = 64 }
}

layouts! {
    RECORD_V2 "notify-record", WAIT_V2 "notify-wait",
    COUNT_RECORD "count-notify-record", COUNT_WAIT "count-notify-wait":
        64 [HeaderV2, NotifyV2, Credit, ExtraSlots, Count, TimeoutV2]
    WRITE_VALUE_V2 "write-value", RDMA_DOORBELL_V2 "rdma-doorbell":
        64 [HeaderV2, Credit, WriteTarget, WriteNotifyLabel, WriteLabel,
            Value0, Value1, Value2, Value3]
    SDMA_V2 "sdma":
        64 [HeaderV2, Credit, SdmaControlV2, SdmaStreamsV2, SdmaSource, SdmaDestination,
            SdmaLengthV2, SdmaOffsets]
    PLACEHOLDER_V2 "placeholder": 64 [HeaderV2, TaskType, Credit, TimeoutType]
    UB_DOORBELL "ub-doorbell":
        64 [HeaderV2, DoorbellMode, Credit, ExtraSlots, Bell1, Bell2, DoorbellLabel]
    UB_DIRECT "ub-direct": 64 [HeaderV2, DirectMode, Credit, ExtraSlots, DirectJetty]
    CCU_LAUNCH "ccu-launch":
        128 [HeaderV2, CcuMission, Credit, ExtraSlots, CcuProgram, Arg0, Arg1, Arg2, Arg3, Arg4,
             Arg5, Arg6, Arg7, Arg8, Arg9, Arg10, Arg11, Arg12]
    UNKNOWN_V2 "unknown-sqe": 64 [HeaderV2]
    CQE_V2 "stars-cqe": 32 [CqeHeader, CqeTaskV2, CqeErrorType, CqeFlagsV2, CqeResult]

    RECORD_V1 "notify-record", WAIT_V1 "notify-wait": 64 [HeaderV1, NotifyV1, Credit, TimeoutV1]
    WRITE_VALUE_V1 "write-value":
        64 [HeaderV1, Credit, WriteTarget, WriteLabel, Value0, Value1, Value2, Value3]
    RDMA_DOORBELL_V1 "rdma-doorbell":
        64 [HeaderV1, Credit, WriteTarget, WriteLabel, Value0, RdmaLabels]
    SDMA_V1 "sdma":
        64 [HeaderV1, Credit, SdmaControlV1, SdmaStreamsV1, SdmaLengthV1, SdmaSource,
            SdmaDestination, SdmaLink]
    PLACEHOLDER_V1 "placeholder": 64 [HeaderV1, Credit, TaskIdFlip]
    UNKNOWN_V1 "unknown-sqe": 64 [HeaderV1]
    CQE_V1 "stars-cqe": 16 [CqeHeader, CqeTaskV1, CqeErrorType, CqeFlagsV1, CqeResult]
}

pub(crate) const ALL_V2: &[&Layout] = &[
    &RECORD_V2,
    &WAIT_V2,
    &COUNT_RECORD,
    &COUNT_WAIT,
    &WRITE_VALUE_V2,
    &RDMA_DOORBELL_V2,
    &SDMA_V2,
    &PLACEHOLDER_V2,
    &UB_DOORBELL,
    &UB_DIRECT,
    &CCU_LAUNCH,
    &CQE_V2,
];

pub(crate) const ALL_V1: &[&Layout] = &[
    &RECORD_V1,
    &WAIT_V1,
    &WRITE_VALUE_V1,
    &RDMA_DOORBELL_V1,
    &SDMA_V1,
    &PLACEHOLDER_V1,
    &CQE_V1,
];

pub(crate) fn identify_sqe(chip: Chip, words: &[u64]) -> &'static Layout {
    let label = WriteLabel::read(words).sub_type();
    let rdma = label == super::write_label::RDMA_DOORBELL;
    if !is_v2(chip) {
        return match HeaderV1::read(words).r#type() {
            sqe_type::PLACEHOLDER => &PLACEHOLDER_V1,
            sqe_type::NOTIFY_RECORD => &RECORD_V1,
            sqe_type::NOTIFY_WAIT => &WAIT_V1,
            sqe_type::WRITE_VALUE if rdma => &RDMA_DOORBELL_V1,
            sqe_type::WRITE_VALUE => &WRITE_VALUE_V1,
            sqe_type::SDMA => &SDMA_V1,
            _ => &UNKNOWN_V1,
        };
    }
    // The 950's builder leaves a doorbell unlabelled, so only its 8 bytes give it away.
    let rdma = rdma || label == 0 && WriteTarget::read(words).awsize() == 3;
    let counting = NotifyV2::read(words).cnt_flag();
    match HeaderV2::read(words).r#type() {
        sqe_type::PLACEHOLDER => &PLACEHOLDER_V2,
        sqe_type::NOTIFY_RECORD if counting => &COUNT_RECORD,
        sqe_type::NOTIFY_RECORD => &RECORD_V2,
        sqe_type::NOTIFY_WAIT if counting => &COUNT_WAIT,
        sqe_type::NOTIFY_WAIT => &WAIT_V2,
        sqe_type::WRITE_VALUE if rdma => &RDMA_DOORBELL_V2,
        sqe_type::WRITE_VALUE => &WRITE_VALUE_V2,
        sqe_type::UB_DMA if DoorbellMode::read(words).mode() => &UB_DOORBELL,
        sqe_type::UB_DMA => &UB_DIRECT,
        sqe_type::SDMA => &SDMA_V2,
        sqe_type::CCU => &CCU_LAUNCH,
        _ => &UNKNOWN_V2,
    }
}
