//! What a submission queue entry means.

use super::layout::{ExtraSlots, HeaderV1, HeaderV2};
use super::{UNLIMITED_CREDIT, is_v2, sqe_type};
use crate::{Chip, Reduction, Slot};

/// One task of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sqe {
    /// Echoed in the completion. 16 bits on the 910 family.
    pub task_id: u32,
    /// Echoed in the completion. The 950 has no such field, and ignores it.
    pub stream_id: u16,
    /// Whether success, too, writes a completion.
    pub wr_cqe: bool,
    /// The watchdog: see [`credit_ns`](super::credit_ns).
    pub kernel_credit: u8,
    /// What to do.
    pub op: Op,
}

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Nothing. Its completion carries a timestamp.
    Placeholder,
    /// Sets a notify of this device.
    NotifyRecord {
        /// The notify.
        id: u32,
    },
    /// Clears a notify of this device (950).
    NotifyReset {
        /// The notify.
        id: u32,
    },
    /// Blocks the queue until a notify is set.
    NotifyWait {
        /// The notify.
        id: u32,
        /// Whether passing clears it. The 910 family always does.
        clear: bool,
        /// 0 waits for ever.
        timeout_s: u32,
    },
    /// Changes a counting notify of this device (950).
    CountRecord {
        /// The counting notify.
        id: u32,
        /// How `value` enters the count.
        mode: CountUpdate,
        /// The operand.
        value: u32,
    },
    /// Blocks the queue until a counting notify meets a condition (950).
    CountWait {
        /// The counting notify.
        id: u32,
        /// How the count compares with `value`.
        until: CountCondition,
        /// The operand.
        value: u32,
        /// Whether passing clears the count, or under `AllBits` the bits of `value`.
        clear: bool,
        /// 0 waits for ever.
        timeout_s: u32,
    },
    /// Stores the first `len` bytes of `value`.
    WriteValue {
        /// A multiple of `len`, 49 bits at most.
        addr: u64,
        /// Bytes: a power of two from 1 to 32.
        len: u8,
        /// Whether `addr` is physical.
        physical: bool,
        /// Little-endian words. Those past `len` are carried, but not stored.
        value: [u64; 4],
        /// One of [`write_label`](super::write_label), or 0.
        label: u32,
    },
    /// Copies, or reduces into `dst`.
    Sdma {
        /// Where to read.
        src: u64,
        /// Where to write.
        dst: u64,
        /// Bytes, never 0.
        len: u32,
        /// `None` copies.
        reduce: Option<Reduction>,
    },
    /// Rings one or two jetties and waits for their transfers (950).
    UbDoorbell {
        /// The first jetty.
        first: JettyBell,
        /// The second, if any.
        second: Option<JettyBell>,
    },
    /// Runs the WQE that follows in the queue, and waits for it (950).
    UbDirect {
        /// The jetty that runs it.
        jetty: JettyName,
        /// Slots that the WQE takes: 1 or 2.
        wqe_slots: u8,
    },
    /// Runs a CCU mission (950). Its fields fill two slots: see [`Launch`](crate::ccu::Launch).
    CcuLaunch,
}

/// How hardware names a UB send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JettyName {
    /// The IO die: 0 or 1.
    pub die: u8,
    /// The function, 7 bits.
    pub function: u8,
    /// The jetty within that function.
    pub id: u16,
}

/// A jetty, and how far it may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JettyBell {
    /// The jetty.
    pub jetty: JettyName,
    /// The free-running producer index, in 64-byte blocks.
    pub pi: u16,
}

/// How a record changes a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountUpdate {
    /// `count = value`
    Set,
    /// `count += value`, wrapping.
    Add,
    /// `count |= value`
    Or,
    /// `count &= value`
    And,
}

/// When a wait on a count passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountCondition {
    /// `count < value`
    Less,
    /// `count == value`
    Equal,
    /// `count > value`
    Greater,
    /// `count >= value`
    AtLeast,
    /// `count & value == value`
    AllBits,
}

impl Sqe {
    /// A task with the credit that the vendor's builders give it, and no completion on success.
    /// On the 910 family `task_id` wraps at 16 bits.
    #[inline(always)]
    pub const fn new(chip: Chip, task_id: u32, op: Op) -> Self {
        let v2 = is_v2(chip);
        let kernel_credit = match op {
            Op::NotifyWait { .. } | Op::CountWait { .. } => UNLIMITED_CREDIT,
            Op::Placeholder | Op::NotifyReset { .. } | Op::UbDirect { .. } if v2 => 253,
            Op::Sdma { .. } if !v2 => 240,
            _ => 254,
        };
        Self {
            task_id: if v2 { task_id } else { task_id & 0xffff },
            stream_id: 0,
            wr_cqe: false,
            kernel_credit,
            op,
        }
    }
}

impl Op {
    /// The `type` field of the SQE that does this.
    #[inline(always)]
    pub const fn sqe_type(&self) -> u8 {
        match self {
            Self::Placeholder => sqe_type::PLACEHOLDER,
            Self::NotifyRecord { .. } | Self::NotifyReset { .. } | Self::CountRecord { .. } => {
                sqe_type::NOTIFY_RECORD
            }
            Self::NotifyWait { .. } | Self::CountWait { .. } => sqe_type::NOTIFY_WAIT,
            Self::WriteValue { .. } => sqe_type::WRITE_VALUE,
            Self::Sdma { .. } => sqe_type::SDMA,
            Self::UbDoorbell { .. } | Self::UbDirect { .. } => sqe_type::UB_DMA,
            Self::CcuLaunch => sqe_type::CCU,
        }
    }
}

/// What can be read from any SQE, even a malformed one: enough to report it and to step over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// One of [`sqe_type`], or anything else below 64.
    pub sqe_type: u8,
    /// As in [`Sqe`].
    pub task_id: u32,
    /// As in [`Sqe`].
    pub stream_id: u16,
    /// Slots after this one that belong to the same task.
    pub extra_slots: u8,
}

impl Header {
    /// The bits of the first word that hold the task's id and the stream's, on every chip.
    #[doc(hidden)]
    pub const IDS: u64 = 0xffff_ffff << 32;

    /// Gives an entry another task id. On the 910 family it wraps at 16 bits.
    #[inline(always)]
    #[doc(hidden)]
    pub fn renumber(chip: Chip, slot: &mut Slot, task_id: u32) {
        let shift = if is_v2(chip) { 32 } else { 48 };
        slot[0] = slot[0] & !(u64::MAX << shift) | u64::from(task_id) << shift;
    }

    /// Reads the header of a task's first slot.
    #[inline(always)]
    pub fn peek(chip: Chip, slot: &Slot) -> Self {
        if !is_v2(chip) {
            let header = HeaderV1::read(slot);
            return Self {
                sqe_type: header.r#type(),
                task_id: header.task_id().into(),
                stream_id: header.stream_id(),
                extra_slots: 0,
            };
        }
        let header = HeaderV2::read(slot);
        let extra_slots = match header.r#type() {
            // These have no length: its bits are reserved, or belong to another field.
            sqe_type::PLACEHOLDER | sqe_type::WRITE_VALUE | sqe_type::SDMA => 0,
            _ => ExtraSlots::read(slot).sqe_length(),
        };
        Self {
            sqe_type: header.r#type(),
            task_id: header.task_id(),
            stream_id: 0,
            extra_slots,
        }
    }
}
