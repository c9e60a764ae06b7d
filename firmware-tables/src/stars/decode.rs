//! From a slot that nobody vouches for to a task, or to the reason for refusing it.

use super::layout::*;
use super::{
    CountCondition, CountUpdate, Header, JettyBell, JettyName, Op, Sqe, is_v2, sdma_codes, sqe_type,
};
use crate::reduce::check_elements;
use crate::{Chip, DecodeError, Slot};

impl Sqe {
    /// Reads a task's first slot. Labels and bus attributes that change no result are dropped.
    ///
    /// Whether a notify, jetty or address exists is left to the device.
    #[inline(always)]
    pub fn decode(chip: Chip, slot: &Slot) -> Result<Self, DecodeError> {
        let header = Header::peek(chip, slot);
        let v2 = is_v2(chip);
        let wr_cqe = if v2 {
            DecodeError::unless_zero("ptr_mode", HeaderV2::read(slot).ptr_mode())?;
            HeaderV2::read(slot).wr_cqe()
        } else {
            HeaderV1::read(slot).wr_cqe()
        };
        let op = match header.sqe_type {
            sqe_type::PLACEHOLDER => Op::Placeholder,
            sqe_type::NOTIFY_RECORD if v2 => record_v2(slot)?,
            sqe_type::NOTIFY_RECORD => Op::NotifyRecord {
                id: notify_id_v1(chip, slot)?,
            },
            sqe_type::NOTIFY_WAIT if v2 => wait_v2(slot)?,
            sqe_type::NOTIFY_WAIT => Op::NotifyWait {
                id: notify_id_v1(chip, slot)?,
                clear: true,
                timeout_s: TimeoutV1::read(slot).timeout(),
            },
            sqe_type::WRITE_VALUE => write_value(slot)?,
            sqe_type::UB_DMA if v2 && DoorbellMode::read(slot).mode() => ub_doorbell(slot)?,
            sqe_type::UB_DMA if v2 => ub_direct(slot),
            sqe_type::CCU if v2 => Op::CcuLaunch,
            sqe_type::SDMA => sdma(chip, slot)?,
            other => return Err(DecodeError::SqeType(other)),
        };
        let extra_slots = match op {
            Op::UbDirect { wqe_slots, .. } => wqe_slots,
            Op::CcuLaunch => 1,
            _ => 0,
        };
        DecodeError::unless_equal("sqe_length", header.extra_slots, extra_slots)?;
        Ok(Self {
            task_id: header.task_id,
            stream_id: header.stream_id,
            wr_cqe,
            kernel_credit: Credit::read(slot).kernel_credit(),
            op,
        })
    }
}

/// Reads the word as the 950 would, so that an SQE meant for that chip does not pass for another
/// notify's.
#[inline(always)]
fn notify_id_v1(chip: Chip, slot: &Slot) -> Result<u32, DecodeError> {
    let notify = NotifyV2::read(slot);
    if notify.cnt_flag() {
        let feature = "counting notifies";
        return Err(DecodeError::Unsupported { chip, feature });
    }
    let max = NotifyV1::FULL.notify_id().into();
    DecodeError::unless_within("notify_id", notify.notify_id(), 0, max)?;
    Ok(notify.notify_id())
}

#[inline(always)]
fn record_v2(slot: &Slot) -> Result<Op, DecodeError> {
    let notify = NotifyV2::read(slot);
    let id = notify.notify_id();
    if !notify.cnt_flag() {
        return Ok(match notify.clr_flag() {
            true => Op::NotifyReset { id },
            false => Op::NotifyRecord { id },
        });
    }
    DecodeError::unless_zero("clr_flag of a counting record", notify.clr_flag())?;
    let count = Count::read(slot);
    let mode = match count.record_mode() {
        0 => CountUpdate::Set,
        1 => CountUpdate::Add,
        2 => CountUpdate::Or,
        4 => CountUpdate::And,
        other => return Err(DecodeError::RecordMode(other)),
    };
    let value = count.cnt_value();
    Ok(Op::CountRecord { id, mode, value })
}

#[inline(always)]
fn wait_v2(slot: &Slot) -> Result<Op, DecodeError> {
    let notify = NotifyV2::read(slot);
    let (id, clear) = (notify.notify_id(), notify.clr_flag());
    let timeout_s = TimeoutV2::read(slot).timeout();
    if !notify.cnt_flag() {
        return Ok(Op::NotifyWait {
            id,
            clear,
            timeout_s,
        });
    }
    let count = Count::read(slot);
    let until = match count.wait_mode() {
        mode if count.bitmap() => {
            DecodeError::unless_equal("wait_mode of a bitmap wait", mode, 0)?;
            CountCondition::AllBits
        }
        0 => CountCondition::Less,
        1 => CountCondition::Equal,
        2 => CountCondition::Greater,
        _ => CountCondition::AtLeast,
    };
    Ok(Op::CountWait {
        id,
        until,
        value: count.cnt_value(),
        clear,
        timeout_s,
    })
}

#[inline(always)]
fn write_value(slot: &Slot) -> Result<Op, DecodeError> {
    let target = WriteTarget::read(slot);
    DecodeError::unless_within("awsize", target.awsize(), 0, 5)?;
    let len = 1 << target.awsize();
    DecodeError::unless_aligned("write_addr", target.write_addr(), len)?;
    Ok(Op::WriteValue {
        addr: target.write_addr(),
        len,
        physical: !target.va(),
        value: [
            Value0::read(slot).value0(),
            Value1::read(slot).value1(),
            Value2::read(slot).value2(),
            Value3::read(slot).value3(),
        ],
        label: WriteLabel::read(slot).sub_type(),
    })
}

#[inline(always)]
fn sdma(chip: Chip, slot: &Slot) -> Result<Op, DecodeError> {
    let (opcode, len) = if is_v2(chip) {
        let control = SdmaControlV2::read(slot);
        let (length, offsets) = (SdmaLengthV2::read(slot), SdmaOffsets::read(slot));
        DecodeError::unless_zero("stride", control.stride())?;
        DecodeError::unless_zero("d2d_offset_flag", control.d2d_offset_flag())?;
        DecodeError::unless_zero("src_offset_low", length.src_offset_low())?;
        DecodeError::unless_zero("dst_offset_low", offsets.dst_offset_low())?;
        DecodeError::unless_zero("src_offset_high", offsets.src_offset_high())?;
        DecodeError::unless_zero("dst_offset_high", offsets.dst_offset_high())?;
        (control.opcode(), length.length())
    } else {
        let control = SdmaControlV1::read(slot);
        DecodeError::unless_zero("ptr_mode", control.ptr_mode())?;
        (control.opcode(), SdmaLengthV1::read(slot).length())
    };
    DecodeError::unless_within("length", len, 1, u32::MAX)?;
    let src = SdmaSource::read(slot).src_addr();
    let dst = SdmaDestination::read(slot).dst_addr();
    let mut reduce = None;
    if opcode != 0 {
        let reduction = sdma_codes(chip).decode(opcode >> 4, opcode & 0xf)?;
        check_elements(reduction.dtype, [("src_addr", src), ("dst_addr", dst)], len)?;
        reduce = Some(reduction);
    }
    Ok(Op::Sdma {
        src,
        dst,
        len,
        reduce,
    })
}

#[inline(always)]
fn ub_doorbell(slot: &Slot) -> Result<Op, DecodeError> {
    let bells = DoorbellMode::read(slot).doorbell_num();
    DecodeError::unless_within("doorbell_num", bells, 1, 2)?;
    let bell = |die, function, id, pi| JettyBell {
        jetty: JettyName { die, function, id },
        pi,
    };
    let (one, two) = (Bell1::read(slot), Bell2::read(slot));
    let first = bell(one.die_id1(), one.func_id1(), one.jetty_id1(), one.pi1());
    let second = bell(two.die_id2(), two.func_id2(), two.jetty_id2(), two.pi2());
    Ok(Op::UbDoorbell {
        first,
        second: (bells == 2).then_some(second),
    })
}

#[inline(always)]
fn ub_direct(slot: &Slot) -> Op {
    let jetty = DirectJetty::read(slot);
    Op::UbDirect {
        jetty: JettyName {
            die: jetty.die_id(),
            function: jetty.func_id(),
            id: jetty.jetty_id(),
        },
        wqe_slots: DirectMode::read(slot).wqe_size() + 1,
    }
}
