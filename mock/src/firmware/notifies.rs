//! Handing out notifies.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use jumar_hal::{ErrorKind, Result};
use jumar_tables::Chip;
use jumar_tables::registers::{self, CountRegister};

use super::Firmware;
use crate::map::{
    COUNTING_TABLE_ADDR, NOTIFY_TABLE_ADDR, NotifyCell, NotifyRef, ProcessId, Resource,
};

const SERIAL_BITS: u32 = 20;
const SERIAL_MASK: u32 = (1 << SERIAL_BITS) - 1;

pub(super) fn holder(cell: &NotifyCell) -> Option<ProcessId> {
    let generation = cell.generation.load(Acquire);
    (generation % 2 == 1).then_some(ProcessId(generation >> SERIAL_BITS))
}

/// The address, on its own device, of the register that records `notify`.
pub(crate) fn notify_addr(chip: Chip, notify: NotifyRef) -> Option<u64> {
    Some(match notify.counting {
        false => NOTIFY_TABLE_ADDR + registers::notify_offset(chip, notify.id)?,
        true => {
            COUNTING_TABLE_ADDR
                + registers::counting_offset(chip, notify.id, CountRegister::BitWrite)?
        }
    })
}

impl Firmware {
    /// A clear notify, and its generation. Ids go round, so that a late
    /// record for a destroyed notify does not meet its successor.
    pub(crate) fn create_notify(&self, device: u32, counting: bool) -> Result<(NotifyRef, u32)> {
        let limits = self.map.chip.limits();
        let (count, name) = match counting {
            false => (limits.notifies, "notifies"),
            true => (limits.counting_notifies, "counting notifies"),
        };
        if count == 0 {
            let chip = self.map.chip;
            return Err(ErrorKind::Unsupported.because(format_args!("the {chip} has no {name}")));
        }
        let next = &self.map.device(device).next_notify[usize::from(counting)];
        let first = next.load(Relaxed);
        for id in (first..count).chain(0..first.min(count)) {
            let notify = NotifyRef {
                device,
                counting,
                id,
            };
            let Some(cell) = self.map.notify(notify) else {
                continue;
            };
            let held =
                |generation: u32| self.process.0 << SERIAL_BITS | generation & SERIAL_MASK | 1;
            let take = |generation: u32| generation.is_multiple_of(2).then(|| held(generation));
            if let Ok(before) = cell.generation.fetch_update(AcqRel, Acquire, take) {
                next.store(id + 1, Relaxed);
                self.map.device(device).notifies_used[usize::from(counting)]
                    .fetch_max(id + 1, AcqRel);
                self.map.change_notify(device, cell, |_| 0);
                self.count_taken(Resource::Notify);
                return Ok((notify, held(before)));
            }
        }
        Err(ErrorKind::Exhausted.because(format_args!(
            "device {device}: out of {name}: all {count} are in use"
        )))
    }

    pub(crate) fn destroy_notify(&self, notify: NotifyRef) -> Result<()> {
        let NotifyRef { device, id, .. } = notify;
        let not_held = || {
            ErrorKind::InvalidArgument.because(format_args!(
                "notify {id} of device {device} is not allocated"
            ))
        };
        let cell = self.map.notify(notify).ok_or_else(not_held)?;
        if cell.exports.load(Acquire) != 0 {
            return Err(ErrorKind::InUse.because(format_args!(
                "notify {id} of device {device} is still exported"
            )));
        }
        let give = |generation: u32| (generation % 2 == 1).then_some(generation.wrapping_add(1));
        (cell.generation.fetch_update(AcqRel, Acquire, give)).map_err(|_| not_held())?;
        self.count_returned(Resource::Notify);
        Ok(())
    }
}
