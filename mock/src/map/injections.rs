//! The faults that have been injected into a machine, and how near each is to striking.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use jumar_hal::{ErrorKind, Result};

use super::mapping::shared;
use super::{Map, NotifyCell};
use crate::InjectedFault;

const MAX_INJECTIONS: usize = 64;

/// The states of an [`Injection`]. One that has fired still has effects, and one that is over none.
const ARMED: u32 = 1;
const FIRED: u32 = 2;
const OVER: u32 = 3;

shared! {
    #[repr(align(128))]
    struct Injections {
        /// Set once there is a fault for engines to look for.
        is_rigged: AtomicU32,
        /// Set once one has done harm. What goes wrong after that may follow from it.
        has_struck: AtomicU32,
        used: AtomicU32,
        entries: [Injection; MAX_INJECTIONS],
    }

    struct Injection {
        /// 0 until the rest is written.
        state: AtomicU32,
        kind: AtomicU32,
        ranks: [AtomicU32; 2],
        number: AtomicU64,
        /// How many of the events that it counts there have been.
        seen: AtomicU64,
        /// Where the notify lies in the machine's memory whose record was dropped.
        victim: AtomicU64,
    }
}

impl Injection {
    fn fault(&self) -> InjectedFault {
        let ranks = self.ranks.each_ref().map(|rank| rank.load(Relaxed));
        InjectedFault::from_parts(self.kind.load(Relaxed), ranks, self.number.load(Relaxed))
    }

    fn has_fired(&self) -> bool {
        self.state.load(Acquire) == FIRED
    }
}

impl Map {
    pub(crate) fn inject(&self, fault: InjectedFault) -> Result<()> {
        fault.check(self.seats.len())?;
        let table = &self.header().injections;
        let next = |used| (used < MAX_INJECTIONS as u32).then_some(used + 1);
        let index = table
            .used
            .fetch_update(AcqRel, Acquire, next)
            .map_err(|_| {
                let why = format_args!("a machine takes at most {MAX_INJECTIONS} faults");
                ErrorKind::Exhausted.because(why)
            })?;
        let (entry, (kind, ranks, number)) = (&table.entries[index as usize], fault.to_parts());
        entry.kind.store(kind, Relaxed);
        (entry.ranks.iter().zip(ranks)).for_each(|(cell, rank)| cell.store(rank, Relaxed));
        entry.number.store(number, Relaxed);
        entry.state.store(ARMED, Release);
        if !fault.is_of_caller() {
            table.is_rigged.store(1, SeqCst);
            // An entry that an engine remembers would pass unseen.
            self.header().epoch.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn is_rigged(&self) -> bool {
        self.header().injections.is_rigged.load(Relaxed) != 0
    }

    fn injections(&self) -> impl Iterator<Item = (InjectedFault, &Injection)> {
        let table = &self.header().injections;
        let entries = table.entries.iter().take(table.used.load(Acquire) as usize);
        let written = entries.filter(|entry| entry.state.load(Acquire) != 0);
        written.map(|entry| (entry.fault(), entry))
    }

    pub(crate) fn unfired_faults(&self) -> Vec<InjectedFault> {
        let armed = self
            .injections()
            .filter(|(_, it)| it.state.load(Acquire) == ARMED);
        armed.map(|(fault, _)| fault).collect()
    }

    pub(crate) fn has_caller_faults(&self) -> bool {
        self.injections().any(|(fault, _)| fault.is_of_caller())
    }

    /// Counts an event, and fires `entry` if that is the one it waits for.
    fn counts_to(&self, entry: &Injection) -> bool {
        let is_due = entry.seen.fetch_add(1, AcqRel) + 1 == entry.number.load(Relaxed);
        if is_due {
            self.header().injections.has_struck.store(1, SeqCst);
            entry.state.store(FIRED, Release);
        }
        is_due
    }

    /// Counts a call of `device`. Gives how many milliseconds late it is, and the call it died at.
    pub(crate) fn strike_call(&self, device: u32) -> (u64, Option<u64>) {
        let (mut late_ms, mut death) = (0, None);
        for (fault, entry) in self.injections() {
            match fault {
                InjectedFault::Slow { rank, ms } if rank == device => {
                    entry.state.store(FIRED, Release);
                    late_ms += ms;
                }
                InjectedFault::Kill { rank, call }
                    if rank == device && (entry.has_fired() || self.counts_to(entry)) =>
                {
                    death = death.or(Some(call));
                }
                _ => {}
            }
        }
        (late_ms, death)
    }

    /// The reason why nothing passes between the two, if their link is down.
    pub(crate) fn check_link(&self, ends: [u32; 2]) -> Result<(), String> {
        for (fault, entry) in self.injections() {
            if let InjectedFault::LinkDown { from, to, .. } = fault
                && entry.has_fired()
                && [[from, to], [to, from]].contains(&ends)
            {
                return Err(format!(
                    "the link from device {from} to device {to} is down (injected)"
                ));
            }
        }
        Ok(())
    }

    /// Counts a transfer of data. Gives whether a bit of it flips, or why it fails.
    pub(crate) fn strike_transfer(&self, ends: [u32; 2]) -> Result<bool, String> {
        let (mut flips, mut fails) = (false, false);
        for (fault, entry) in self.injections() {
            match fault {
                InjectedFault::FlipBit { rank, .. }
                    if rank == ends[1] && self.mode.moves_data() =>
                {
                    flips |= self.counts_to(entry);
                }
                InjectedFault::ErrorCqe { from, to, .. }
                | InjectedFault::LinkDown { from, to, .. }
                    if [from, to] == ends =>
                {
                    fails |= self.counts_to(entry);
                }
                _ => {}
            }
        }
        self.check_link(ends)?;
        let [from, to] = ends;
        match fails {
            true => Err(format!(
                "a transfer from device {from} to device {to} failed (injected)"
            )),
            false => Ok(flips),
        }
    }

    /// Counts a record of a peer's `notify`. Gives whether it arrives, or why it fails.
    pub(crate) fn strike_record(
        &self,
        ends: [u32; 2],
        notify: &NotifyCell,
    ) -> Result<bool, String> {
        self.check_link(ends)?;
        let mut arrives = true;
        for (fault, entry) in self.injections().filter(|_| ends[0] != ends[1]) {
            if matches!(fault, InjectedFault::DropNotify { rank, .. } if rank == ends[0])
                && self.counts_to(entry)
            {
                entry.victim.store(self.offset_of(notify), Release);
                arrives = false;
            }
        }
        Ok(arrives)
    }

    /// The device whose record of `notify` was dropped.
    pub(crate) fn lost_record(&self, notify: &NotifyCell) -> Option<u32> {
        let is_victim = |entry: &Injection| entry.victim.load(Acquire) == self.offset_of(notify);
        let mut fired = self.injections().filter(|(_, entry)| entry.has_fired());
        let (_, entry) = fired.find(|(_, entry)| is_victim(entry))?;
        Some(entry.ranks[0].load(Relaxed))
    }

    /// `device` makes a new connection, so its links are up again.
    pub(crate) fn revive_links(&self, device: u32) {
        self.end_faults(|fault| {
            matches!(fault, InjectedFault::LinkDown { from, to, .. } if [from, to].contains(&device))
        });
    }

    /// A stall has been reported, so the next is not blamed on the same records.
    pub(crate) fn forget_lost_records(&self) {
        self.end_faults(|fault| matches!(fault, InjectedFault::DropNotify { .. }));
    }

    fn end_faults(&self, which: impl Fn(InjectedFault) -> bool) {
        for (_, entry) in self.injections().filter(|&(fault, _)| which(fault)) {
            let _ = entry.state.compare_exchange(FIRED, OVER, AcqRel, Relaxed);
        }
    }
}

impl InjectedFault {
    fn is_of_caller(self) -> bool {
        matches!(self, Self::Kill { .. } | Self::Slow { .. })
    }
}
