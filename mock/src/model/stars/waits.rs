//! Entries that hold their queue until a notify lets them pass.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use jumar_tables::Chip;
use jumar_tables::stars::{self, CountCondition, Sqe, error_type};

use super::{Code, MALFORMED, Queue, Step, Verdict, refuse};
use crate::map::{NotifyCell, NotifyRef};
use crate::watch::Deed;

impl<'a> Queue<'a, '_> {
    #[inline]
    pub(super) fn notify(&self, counting: bool, id: u32) -> Verdict<&'a NotifyCell> {
        let notify = NotifyRef {
            device: self.device,
            counting,
            id,
        };
        let beyond = || refuse(MALFORMED, format_args!("notify {id} lies beyond the table"));
        self.map.notify(notify).ok_or_else(beyond)
    }

    #[inline]
    pub(super) fn wait(
        &self,
        sqe: &Sqe,
        counting: bool,
        id: u32,
        timeout_s: u32,
        pass: impl Fn(u32) -> Option<u32>,
    ) -> Verdict<Step> {
        let (map, cell) = (self.map, self.notify(counting, id)?);
        if !self.passes(cell, pass) {
            return self.block(self.limit_s(sqe, timeout_s), &NotifyName(counting, id));
        }
        // A wait that clears a plain notify is an `Action`.
        map.note(self.engine, || {
            Deed::Passed(map.flag(cell, (!counting).into()), false)
        });
        Ok(Step::Done)
    }

    #[inline(always)]
    pub(super) fn passes(&self, notify: &NotifyCell, pass: impl Fn(u32) -> Option<u32>) -> bool {
        let passed = self.map.try_notify(self.device, notify, self.id, pass);
        if passed {
            self.engine.blocked.store(0, Relaxed);
        }
        passed
    }

    pub(super) fn limit_s(&self, sqe: &Sqe, timeout_s: u32) -> u32 {
        wait_limit_s(self.map.chip, sqe.kernel_credit, timeout_s)
    }

    /// Holds the entry, or fails it once it has waited for `what` too long.
    #[inline(always)]
    pub(super) fn block(&self, limit_s: u32, what: &dyn fmt::Display) -> Verdict<Step> {
        let engine = self.engine;
        // No clock is read here. The scheduler's watchdog sees how long a wait stays the same.
        let blocked = engine.blocked.load(Relaxed);
        if blocked == 0 {
            let serial = engine.waits.load(Relaxed).wrapping_add(1).max(1);
            engine.waits.store(serial, Relaxed);
            engine
                .blocked
                .store(u64::from(serial) << 32 | u64::from(limit_s), Relaxed);
        } else if engine.expired.load(Acquire) == blocked {
            let why = format_args!("the wait for {what} timed out after {} s", blocked as u32);
            return Err(refuse(Code(error_type::TIMEOUT, 0), why));
        }
        Ok(Step::Blocked)
    }
}

/// Whether it counts, and its id.
pub(super) struct NotifyName(pub(super) bool, pub(super) u32);

impl fmt::Display for NotifyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.0 { "counting notify" } else { "notify" };
        write!(f, "{kind} {}", self.1)
    }
}

/// The count that a wait leaves behind, if it passes.
#[inline]
pub(super) fn after_count_wait(
    count: u32,
    until: CountCondition,
    value: u32,
    clear: bool,
) -> Option<u32> {
    let (passes, cleared) = match until {
        CountCondition::Less => (count < value, 0),
        CountCondition::Equal => (count == value, 0),
        CountCondition::Greater => (count > value, 0),
        CountCondition::AtLeast => (count >= value, 0),
        CountCondition::AllBits => (count & value == value, count & !value),
    };
    passes.then_some(if clear { cleared } else { count })
}

/// The shorter of a wait's timeout and its watchdog credit, in seconds. 0 is for ever.
#[inline]
fn wait_limit_s(chip: Chip, kernel_credit: u8, timeout_s: u32) -> u32 {
    let credit_s =
        stars::credit_ns(chip, kernel_credit).map(|ns| ns.div_ceil(1_000_000_000).max(1));
    match (credit_s, timeout_s) {
        (None, _) => timeout_s,
        (Some(credit_s), 0) => credit_s as u32,
        (Some(credit_s), _) => timeout_s.min(credit_s as u32),
    }
}
