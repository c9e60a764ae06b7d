//! From a task to the bytes that the vendor's builders would write.

use super::layout::*;
use super::{CountCondition, CountUpdate, JettyBell, JettyName, Op, Sqe, is_v2, sdma_codes};
use crate::word::fit;
use crate::{Chip, EncodeError, Slot};

const SDMA_QOS_V1: u8 = 6;

impl Sqe {
    /// The task's first slot. The caller appends the WQE of an [`Op::UbDirect`].
    ///
    /// Addresses are not checked for alignment: that is the chip's to refuse.
    #[inline(always)]
    pub fn encode(&self, chip: Chip) -> Result<Slot, EncodeError> {
        let mut words = Slot::default();
        let slot = &mut words;
        let v2 = is_v2(chip);
        if v2 {
            HeaderV2::ZERO
                .with_type(self.op.sqe_type())
                .with_wr_cqe(self.wr_cqe)
                .with_task_id(self.task_id)
                .write(slot);
        } else {
            HeaderV1::ZERO
                .with_type(self.op.sqe_type())
                .with_wr_cqe(self.wr_cqe)
                .with_stream_id(self.stream_id)
                .with_task_id(fit("task id", self.task_id, HeaderV1::FULL.task_id())?)
                .write(slot);
        }
        Credit::ZERO
            .with_kernel_credit(self.kernel_credit)
            .write(slot);

        match self.op {
            Op::Placeholder => {}
            Op::WriteValue {
                addr,
                len,
                physical,
                value,
                label,
            } => {
                write_target(addr, len)?.with_va(!physical).write(slot);
                WriteLabel::ZERO.with_sub_type(label).write(slot);
                Value0::ZERO.with_value0(value[0]).write(slot);
                Value1::ZERO.with_value1(value[1]).write(slot);
                Value2::ZERO.with_value2(value[2]).write(slot);
                Value3::ZERO.with_value3(value[3]).write(slot);
            }
            Op::Sdma {
                src,
                dst,
                len,
                reduce,
            } => {
                let (type_code, op_code) = match reduce {
                    Some(reduction) => sdma_codes(chip).encode(reduction)?,
                    None => (0, 0),
                };
                sdma_control(v2, type_code << 4 | op_code, len, slot)?;
                SdmaSource::ZERO.with_src_addr(src).write(slot);
                SdmaDestination::ZERO.with_dst_addr(dst).write(slot);
            }

            Op::NotifyRecord { id } if v2 => notify_v2(id, false, false)?.write(slot),
            Op::NotifyRecord { id } => notify_v1(id)?.write(slot),
            Op::NotifyReset { id } if v2 => {
                notify_v2(id, false, false)?.with_clr_flag(true).write(slot);
            }
            Op::NotifyWait {
                id,
                clear,
                timeout_s,
            } if v2 => {
                notify_v2(id, false, true)?.with_clr_flag(clear).write(slot);
                TimeoutV2::ZERO.with_timeout(timeout_s).write(slot);
            }
            Op::NotifyWait {
                id,
                clear: true,
                timeout_s,
            } => {
                notify_v1(id)?.write(slot);
                TimeoutV1::ZERO.with_timeout(timeout_s).write(slot);
            }
            Op::CountRecord { id, mode, value } if v2 => {
                notify_v2(id, true, false)?.write(slot);
                count_update(mode).with_cnt_value(value).write(slot);
            }
            Op::CountWait {
                id,
                until,
                value,
                clear,
                timeout_s,
            } if v2 => {
                notify_v2(id, true, true)?.with_clr_flag(clear).write(slot);
                count_condition(until).with_cnt_value(value).write(slot);
                TimeoutV2::ZERO.with_timeout(timeout_s).write(slot);
            }
            Op::UbDoorbell { first, second } if v2 => ub_doorbell(first, second, slot)?,
            Op::UbDirect { jetty, wqe_slots } if v2 => ub_direct(jetty, wqe_slots, slot)?,
            Op::CcuLaunch if v2 => ExtraSlots::ZERO.with_sqe_length(1).write(slot),

            Op::NotifyReset { .. } => return Err(lacks(chip, "task that resets a notify")),
            Op::NotifyWait { .. } => return Err(lacks(chip, "wait that leaves its notify set")),
            Op::CountRecord { .. } | Op::CountWait { .. } => {
                return Err(lacks(chip, "counting notifies"));
            }
            Op::UbDoorbell { .. } | Op::UbDirect { .. } => return Err(lacks(chip, "UB")),
            Op::CcuLaunch => return Err(lacks(chip, "CCU")),
        }
        Ok(words)
    }
}

#[inline(always)]
const fn lacks(chip: Chip, feature: &'static str) -> EncodeError {
    EncodeError::Unsupported { chip, feature }
}

#[inline(always)]
fn notify_v2(id: u32, counting: bool, wait: bool) -> Result<NotifyV2, EncodeError> {
    Ok(NotifyV2::ZERO
        .with_notify_id(fit("notify id", id, NotifyV2::FULL.notify_id())?)
        .with_cnt_flag(counting)
        .with_sub_type(2 * u16::from(counting) + u16::from(wait)))
}

#[inline(always)]
fn notify_v1(id: u32) -> Result<NotifyV1, EncodeError> {
    Ok(NotifyV1::ZERO.with_notify_id(fit("notify id", id, NotifyV1::FULL.notify_id())?))
}

#[inline(always)]
const fn count_update(mode: CountUpdate) -> Count {
    Count::ZERO.with_record_mode(match mode {
        CountUpdate::Set => 0,
        CountUpdate::Add => 1,
        CountUpdate::Or => 2,
        CountUpdate::And => 4,
    })
}

#[inline(always)]
const fn count_condition(until: CountCondition) -> Count {
    match until {
        CountCondition::Less => Count::ZERO,
        CountCondition::Equal => Count::ZERO.with_wait_mode(1),
        CountCondition::Greater => Count::ZERO.with_wait_mode(2),
        CountCondition::AtLeast => Count::ZERO.with_wait_mode(3),
        CountCondition::AllBits => Count::ZERO.with_bitmap(true),
    }
}

#[inline(always)]
fn write_target(addr: u64, len: u8) -> Result<WriteTarget, EncodeError> {
    if !len.is_power_of_two() || len > 32 {
        return Err(EncodeError::Invalid {
            field: "write length",
            value: len.into(),
            expected: "1, 2, 4, 8, 16 or 32",
        });
    }
    let addr = fit("write address", addr, WriteTarget::FULL.write_addr())?;
    Ok(WriteTarget::ZERO
        .with_write_addr(addr)
        .with_awsize(len.trailing_zeros() as u8))
}

#[inline(always)]
fn sdma_control(v2: bool, opcode: u8, len: u32, slot: &mut Slot) -> Result<(), EncodeError> {
    // A chip may take a length of 0 for 4 GiB.
    if len == 0 {
        return Err(EncodeError::Invalid {
            field: "SDMA length",
            value: 0,
            expected: "at least 1",
        });
    }
    if v2 {
        SdmaControlV2::ZERO
            .with_opcode(opcode)
            .with_sssv(true)
            .with_dssv(true)
            .with_sns(true)
            .with_dns(true)
            .write(slot);
        SdmaLengthV2::ZERO.with_length(len).write(slot);
    } else {
        SdmaControlV1::ZERO
            .with_opcode(opcode)
            .with_sssv(true)
            .with_dssv(true)
            .with_sns(true)
            .with_dns(true)
            .with_qos(SDMA_QOS_V1)
            .write(slot);
        SdmaLengthV1::ZERO.with_length(len).write(slot);
    }
    Ok(())
}

#[inline(always)]
fn check_jetty(jetty: JettyName) -> Result<(), EncodeError> {
    fit("jetty die", jetty.die, DirectJetty::FULL.die_id())?;
    fit(
        "jetty function",
        jetty.function,
        DirectJetty::FULL.func_id(),
    )?;
    Ok(())
}

#[inline(always)]
fn ub_doorbell(
    first: JettyBell,
    second: Option<JettyBell>,
    slot: &mut Slot,
) -> Result<(), EncodeError> {
    DoorbellMode::ZERO
        .with_mode(true)
        .with_doorbell_num(1 + u8::from(second.is_some()))
        .write(slot);
    check_jetty(first.jetty)?;
    Bell1::ZERO
        .with_die_id1(first.jetty.die)
        .with_func_id1(first.jetty.function)
        .with_jetty_id1(first.jetty.id)
        .with_pi1(first.pi)
        .write(slot);
    if let Some(second) = second {
        check_jetty(second.jetty)?;
        Bell2::ZERO
            .with_die_id2(second.jetty.die)
            .with_func_id2(second.jetty.function)
            .with_jetty_id2(second.jetty.id)
            .with_pi2(second.pi)
            .write(slot);
    }
    Ok(())
}

#[inline(always)]
fn ub_direct(jetty: JettyName, wqe_slots: u8, slot: &mut Slot) -> Result<(), EncodeError> {
    if !matches!(wqe_slots, 1 | 2) {
        return Err(EncodeError::Invalid {
            field: "number of WQE slots",
            value: wqe_slots.into(),
            expected: "1 or 2",
        });
    }
    check_jetty(jetty)?;
    DirectMode::ZERO.with_wqe_size(wqe_slots - 1).write(slot);
    ExtraSlots::ZERO.with_sqe_length(wqe_slots).write(slot);
    DirectJetty::ZERO
        .with_die_id(jetty.die)
        .with_func_id(jetty.function)
        .with_jetty_id(jetty.id)
        .write(slot);
    Ok(())
}
