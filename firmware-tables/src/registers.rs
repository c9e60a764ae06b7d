//! Where registers lie, in both directions. All are 32 bits wide.
//!
//! A function gives `None` for an id past the table's end, for an offset between registers, and
//! for a register that the chip lacks or whose place on it is unknown.
//!
//! ```
//! use jumar_tables::Chip;
//! use jumar_tables::registers::{QueueRegister, notify_at, queue_offset};
//!
//! assert_eq!(queue_offset(Chip::Ascend910B, 2, QueueRegister::SqTail), Some(0x2008));
//! assert_eq!(notify_at(Chip::Ascend950, 0x1008), Some(17));
//! ```

use crate::Chip;
use crate::stars::is_v2;

/// Size of the register page of one queue id.
pub const QUEUE_PAGE_BYTES: u64 = 0x1000;

/// Size of the register page of one jetty.
pub const JETTY_PAGE_BYTES: u64 = 0x1000;

/// Where in a jetty's page software stores the producer index.
pub const JETTY_DOORBELL_OFFSET: u64 = 0x80;

/// A register in a queue's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueRegister {
    /// The doorbell: the next slot that software will fill.
    SqTail,
    /// The next slot to execute.
    SqHead,
    /// Bit 0 lets the queue run.
    SqEnable,
    /// Of unknown content (950).
    SqState,
    /// Group and priority (910 family).
    SqConfig,
    /// Takes the pulses of [`task_control`] (910 family).
    TaskControl,
    /// Bit 1 drops prefetched SQEs (910 family).
    PrefetchClear,
    /// The next completion that software will read.
    CqHead,
    /// The next completion that hardware will write.
    CqTail,
}

/// Pulses of [`QueueRegister::TaskControl`].
pub mod task_control {
    /// Pauses for a debugger.
    pub const DEBUG_PAUSE: u32 = 1 << 0;
    /// Pauses the queue.
    pub const PAUSE: u32 = 1 << 1;
    /// Kills the running task.
    pub const KILL: u32 = 1 << 2;
    /// Undoes [`DEBUG_PAUSE`].
    pub const DEBUG_RESUME: u32 = 1 << 16;
    /// Undoes [`PAUSE`].
    pub const RESUME: u32 = 1 << 17;
    /// Releases a queue that an error parked.
    pub const EXCEPTION_HANDLED: u32 = 1 << 18;
    /// Ends the queue's work, after [`KILL`].
    pub const TERMINATE: u32 = 1 << 19;
}

impl QueueRegister {
    const ALL: [Self; 9] = [
        Self::SqTail,
        Self::SqHead,
        Self::SqEnable,
        Self::SqState,
        Self::SqConfig,
        Self::TaskControl,
        Self::PrefetchClear,
        Self::CqHead,
        Self::CqTail,
    ];

    #[inline]
    const fn offset_in_page(self, chip: Chip) -> Option<u64> {
        Some(match (self, is_v2(chip)) {
            (Self::SqTail, true) => 0x000,
            (Self::SqTail, false) => 0x008,
            (Self::SqHead, _) => 0x010,
            (Self::SqEnable, _) => 0x014,
            (Self::SqState, true) => 0x028,
            (Self::SqConfig, false) => 0x200,
            (Self::TaskControl, false) => 0x210,
            (Self::PrefetchClear, false) => 0x220,
            (Self::CqHead, _) => 0x888,
            (Self::CqTail, _) => 0x890,
            _ => return None,
        })
    }
}

/// The offset of a queue's register from the first queue page.
#[inline(always)]
pub fn queue_offset(chip: Chip, id: u32, register: QueueRegister) -> Option<u64> {
    let offset = u64::from(id) * QUEUE_PAGE_BYTES + register.offset_in_page(chip)?;
    (id < chip.limits().queue_ids).then_some(offset)
}

/// The inverse of [`queue_offset`].
#[inline(always)]
pub fn queue_register_at(chip: Chip, offset: u64) -> Option<(u32, QueueRegister)> {
    let id = u32::try_from(offset / QUEUE_PAGE_BYTES).ok()?;
    let register = QueueRegister::ALL
        .into_iter()
        .find(|register| register.offset_in_page(chip) == Some(offset % QUEUE_PAGE_BYTES))?;
    (id < chip.limits().queue_ids).then_some((id, register))
}

/// A notify table: 16 slices, made of pages, which start with a few entries and are otherwise
/// empty. Every size is a power of two, kept as its exponent so that no look-up divides.
struct Table {
    slice_ids_log2: u32,
    slice_bytes_log2: u32,
    page_ids_log2: u32,
    entry_bytes_log2: u32,
}

const SLICES: u64 = 16;
const PAGE_BYTES_LOG2: u32 = 12;

const NOTIFIES_V2: Table = Table::new(4096, 0x20_0000, 16, 8);
const NOTIFIES_V1: Table = Table::new(512, 0x1_0000, 512, 4);
const COUNTS: Table = Table::new(128, 0x1_0000, 16, 32);

#[inline]
const fn low_bits(value: u64, bits: u32) -> u64 {
    value & ((1 << bits) - 1)
}

impl Table {
    const fn new(slice_ids: u32, slice_bytes: u32, page_ids: u32, entry_bytes: u32) -> Self {
        Self {
            slice_ids_log2: slice_ids.ilog2(),
            slice_bytes_log2: slice_bytes.ilog2(),
            page_ids_log2: page_ids.ilog2(),
            entry_bytes_log2: entry_bytes.ilog2(),
        }
    }

    #[inline(always)]
    const fn notifies(chip: Chip) -> Self {
        if is_v2(chip) {
            NOTIFIES_V2
        } else {
            NOTIFIES_V1
        }
    }

    #[inline]
    const fn bytes(&self) -> u64 {
        SLICES << self.slice_bytes_log2
    }

    #[inline(always)]
    fn offset(&self, id: u32) -> Option<u64> {
        let id = u64::from(id);
        let slice = id >> self.slice_ids_log2;
        let page = low_bits(id, self.slice_ids_log2) >> self.page_ids_log2;
        let entry = low_bits(id, self.page_ids_log2);
        (slice < SLICES).then_some(
            slice << self.slice_bytes_log2
                | page << PAGE_BYTES_LOG2
                | entry << self.entry_bytes_log2,
        )
    }

    /// The id whose entry starts at `offset`.
    #[inline(always)]
    fn id_at(&self, offset: u64) -> Option<u32> {
        let slice = offset >> self.slice_bytes_log2;
        let page = low_bits(offset, self.slice_bytes_log2) >> PAGE_BYTES_LOG2;
        let entry = low_bits(offset, PAGE_BYTES_LOG2) >> self.entry_bytes_log2;
        let id = (slice << self.slice_ids_log2 | page << self.page_ids_log2 | entry) as u32;
        // An offset in a gap gives an id that lies elsewhere.
        (self.offset(id) == Some(offset)).then_some(id)
    }
}

/// The span of the notify table, gaps included.
#[inline]
pub const fn notify_table_bytes(chip: Chip) -> u64 {
    Table::notifies(chip).bytes()
}

/// The offset of a notify in its table.
#[inline]
pub fn notify_offset(chip: Chip, id: u32) -> Option<u64> {
    Table::notifies(chip).offset(id)
}

/// The inverse of [`notify_offset`].
#[inline(always)]
pub fn notify_at(chip: Chip, offset: u64) -> Option<u32> {
    Table::notifies(chip).id_at(offset)
}

/// A register of a counting notify, by what writing `value` to it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CountRegister {
    /// `count = value`. Reading gives the count.
    Status = 0,
    /// `count += value`
    Add = 8,
    /// `count |= value`. Peers are given this one.
    BitWrite = 16,
    /// `count &= !value`
    BitClear = 24,
}

/// The span of the table of counting notifies, or 0 if the chip has none.
#[inline]
pub const fn counting_table_bytes(chip: Chip) -> u64 {
    if is_v2(chip) { COUNTS.bytes() } else { 0 }
}

/// The offset of a counting notify's register in its table.
#[inline]
pub fn counting_offset(chip: Chip, id: u32, register: CountRegister) -> Option<u64> {
    is_v2(chip).then_some(COUNTS.offset(id)? + register as u64)
}

/// The inverse of [`counting_offset`].
#[inline]
pub fn counting_at(chip: Chip, offset: u64) -> Option<(u32, CountRegister)> {
    let register = match low_bits(offset, COUNTS.entry_bytes_log2) {
        0 => CountRegister::Status,
        8 => CountRegister::Add,
        16 => CountRegister::BitWrite,
        24 => CountRegister::BitClear,
        _ => return None,
    };
    is_v2(chip).then_some((COUNTS.id_at(offset - register as u64)?, register))
}

/// What a physical address of the 910 family leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Physical {
    /// The notify table.
    Notify {
        /// For [`notify_at`].
        offset: u64,
    },
    /// The doorbell that all queue pairs of a RoCE port share.
    RoceDoorbell,
}

const PHYSICAL_NOTIFY_TABLE: u64 = 0x6_a010_0000;
const PHYSICAL_ROCE_DOORBELL: u64 = 0x20_0000_0230;
/// As far as a write-value SQE reaches.
const PHYSICAL_END: u64 = 1 << 49;

/// Where device 0 starts, and the exponent of the distance between devices.
#[inline]
const fn physical_map(chip: Chip) -> Option<(u64, u32)> {
    match chip {
        Chip::Ascend950 => None,
        Chip::Ascend910B => Some((0, 43)),
        // In unified mode packages lie 2^41 apart and their two dies 2^40: evenly spaced.
        Chip::Ascend910_93 => Some((1 << 45, 40)),
    }
}

#[inline]
fn physical_base(chip: Chip, phy_id: u32) -> Option<u64> {
    let (first, stride_log2) = physical_map(chip)?;
    let phy_id = u64::from(phy_id);
    (phy_id < (PHYSICAL_END - first) >> stride_log2).then(|| first + (phy_id << stride_log2))
}

/// The physical address of a device's notify (910 family).
#[inline]
pub fn physical_notify(chip: Chip, phy_id: u32, notify_id: u32) -> Option<u64> {
    Some(physical_base(chip, phy_id)? + PHYSICAL_NOTIFY_TABLE + notify_offset(chip, notify_id)?)
}

/// The physical address of a device's RoCE doorbell (910 family).
#[inline]
pub fn physical_roce_doorbell(chip: Chip, phy_id: u32) -> Option<u64> {
    Some(physical_base(chip, phy_id)? + PHYSICAL_ROCE_DOORBELL)
}

/// The physical id of the device that `addr` belongs to, and what lies there.
#[inline]
pub fn physical_at(chip: Chip, addr: u64) -> Option<(u32, Physical)> {
    let (first, stride_log2) = physical_map(chip)?;
    if !(first..PHYSICAL_END).contains(&addr) {
        return None;
    }
    let phy_id = ((addr - first) >> stride_log2) as u32;
    let within = low_bits(addr - first, stride_log2);
    if within == PHYSICAL_ROCE_DOORBELL {
        return Some((phy_id, Physical::RoceDoorbell));
    }
    let offset = within.checked_sub(PHYSICAL_NOTIFY_TABLE)?;
    (offset < notify_table_bytes(chip)).then_some((phy_id, Physical::Notify { offset }))
}
