//! Entries that this thread has decoded and checked before, by their bytes.
//!
//! Decoding an entry and translating its addresses take longer than running a small one. What they
//! come to depends only on the bytes, the device and the machine's tables. Whatever withdraws an
//! address starts a new epoch before it waits out the engines, and that voids all that was kept.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use jumar_tables::Slot;
use jumar_tables::stars::Header;

use super::burst::Transfer;
use crate::map::{Map, NotifyCell, Route};

const ENTRIES_LOG2: u32 = 10;

/// What a common entry does.
#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    Move(Transfer<'a>, Route),
    /// Gives a notify of some device a value.
    Store {
        device: u32,
        notify: &'a NotifyCell,
        value: u32,
    },
    /// Waits for a notify, and clears it.
    Wait {
        notify: &'a NotifyCell,
        id: u32,
        limit_s: u32,
    },
}

#[derive(Clone, Copy)]
struct Entry {
    key: Slot,
    /// The mapping's serial number, and the machine's epoch.
    scope: [u64; 2],
    /// It lives as long as that mapping.
    action: Option<Action<'static>>,
}

type Entries = [Entry; 1 << ENTRIES_LOG2];

thread_local! {
    static ENTRIES: Cell<Option<Box<Entries>>> = const { Cell::new(None) };
}

#[cold]
fn no_entries() -> Box<Entries> {
    let empty = Entry {
        key: Slot::default(),
        scope: [0; 2],
        action: None,
    };
    vec![empty; 1 << ENTRIES_LOG2]
        .try_into()
        .unwrap_or_else(|_| unreachable!())
}

/// The memory of one run of a queue.
pub(super) struct Memo<'a, 'e> {
    entries: &'e mut Entries,
    scope: [u64; 2],
    device: u32,
    is_bypassed: bool,
    map: std::marker::PhantomData<fn(&'a Map) -> &'a Map>,
}

/// Calls `run` for a queue of `device` that has been claimed. It may remember only what `map` gave.
#[inline(always)]
pub(super) fn with<'a>(map: &'a Map, device: u32, mut run: impl FnMut(&mut Memo<'a, '_>)) {
    let scope = [map.serial, map.header().epoch.load(SeqCst)];
    // A thread that is ending has none, nor has a run that a user's `Fabric` starts within another.
    let own = ENTRIES.try_with(Cell::take).ok().flatten();
    let mut entries = own.unwrap_or_else(no_entries);
    run(&mut Memo {
        entries: &mut entries,
        scope,
        device,
        is_bypassed: false,
        map: std::marker::PhantomData,
    });
    let _ = ENTRIES.try_with(|own| own.set(Some(entries)));
}

impl<'a> Memo<'a, '_> {
    /// Notes how many entries wait. Too many would only push each other out.
    #[inline(always)]
    pub(super) fn expect(&mut self, entries: u32) {
        self.is_bypassed = entries > 1 << (ENTRIES_LOG2 - 1);
    }

    /// The bytes, with the device in place of the ids that differ from task to task.
    #[inline(always)]
    fn key(&self, slot: &Slot) -> (Slot, usize) {
        let mut key = *slot;
        key[0] = slot[0] & !Header::IDS | u64::from(self.device) << Header::IDS.trailing_zeros();
        let mixed = key[0] ^ key[1] ^ key[2] ^ key[4].rotate_right(28) ^ key[5].rotate_right(17);
        (
            key,
            (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTRIES_LOG2)) as usize,
        )
    }

    #[inline(always)]
    pub(super) fn recall(&self, slot: &Slot) -> Option<&Action<'a>> {
        if self.is_bypassed {
            return None;
        }
        let (key, index) = self.key(slot);
        let look = |entry: &'_ Entry| {
            let pairs = (key.iter().zip(&entry.key)).chain(self.scope.iter().zip(&entry.scope));
            pairs.fold(0, |bits, (a, b)| bits | a ^ b) == 0
        };
        let ways = [&self.entries[index], &self.entries[index ^ 1]];
        ways.into_iter().find(|entry| look(entry))?.action.as_ref()
    }

    /// What had the place moves to the one beside it, so that two entries can share a hash.
    #[inline]
    pub(super) fn remember(&mut self, slot: &Slot, action: Action<'a>) {
        if self.is_bypassed {
            return;
        }
        let (key, index) = self.key(slot);
        // SAFETY: `recall` gives it out only under the same serial number, which no other mapping
        // ever has, and for no longer than that mapping is borrowed.
        let action = Some(unsafe { std::mem::transmute::<Action<'a>, Action<'static>>(action) });
        if self.entries[index].scope == self.scope {
            self.entries[index ^ 1] = self.entries[index];
        }
        self.entries[index] = Entry {
            key,
            scope: self.scope,
            action,
        };
    }
}
