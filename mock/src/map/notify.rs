//! Notify registers: their values, and waking the queues that wait for them.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{EngineId, EngineKind, Map, NotifyCell};

/// One notify of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NotifyRef {
    pub(crate) device: u32,
    pub(crate) counting: bool,
    pub(crate) id: u32,
}

/// Stands for the waiter when there is more than one. Others are an [`EngineId`] plus one.
const SEVERAL: u32 = u32::MAX;

fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn join(value: u32, waiter: u32) -> u64 {
    u64::from(waiter) << 32 | u64::from(value)
}

impl Map {
    /// `None` if the chip has no such notify.
    #[inline(always)]
    pub(crate) fn notify(&self, notify: NotifyRef) -> Option<&NotifyCell> {
        let (block, [plain, counting]) = (self.device(notify.device), self.notify_ids);
        let (table, ids) = match notify.counting {
            false => (&block.notifies[..], plain),
            true => (&block.counting_notifies[..], counting),
        };
        table.get(notify.id as usize).filter(|_| notify.id < ids)
    }

    /// Changes the value, and marks whoever waits for it as ready.
    #[inline]
    pub(crate) fn change_notify(
        &self,
        device: u32,
        cell: &NotifyCell,
        change: impl Fn(u32) -> u32,
    ) {
        let before = cell.update(|value, _| Some(join(change(value), 0)));
        self.wake(device, before.1);
    }

    /// Lets `engine` pass if `pass` gives the value to leave behind. Otherwise notes that it waits.
    #[inline]
    pub(crate) fn try_notify(
        &self,
        device: u32,
        cell: &NotifyCell,
        engine: EngineId,
        pass: impl Fn(u32) -> Option<u32>,
    ) -> bool {
        let me = engine.0 + 1;
        let (value, waiter) = cell.update(|value, waiter| match pass(value) {
            Some(left) => Some(join(left, 0)),
            None if waiter == me || waiter == SEVERAL => None,
            None => Some(join(value, if waiter == 0 { me } else { SEVERAL })),
        });
        let passed = pass(value).is_some();
        if passed {
            // Clearing a count can satisfy a wait for "less" or "equal".
            self.wake(device, waiter);
        }
        passed
    }

    #[inline(always)]
    fn wake(&self, device: u32, waiter: u32) {
        match waiter {
            0 => {}
            SEVERAL => (self.device(device).engines(EngineKind::Queue))
                .for_each(|queue| self.mark_ready(queue)),
            one => self.mark_ready(EngineId(one - 1)),
        }
    }
}

impl NotifyCell {
    pub(crate) fn value(&self) -> u32 {
        split(self.word.load(Acquire)).0
    }

    /// Replaces the word if `change` gives one, and returns the value and waiter it was given.
    #[inline]
    fn update(&self, change: impl Fn(u32, u32) -> Option<u64>) -> (u32, u32) {
        let change = |word| {
            let (value, waiter) = split(word);
            change(value, waiter)
        };
        let (Ok(before) | Err(before)) = self.word.fetch_update(AcqRel, Acquire, change);
        split(before)
    }
}
