//! The processes that share a machine, and what the others do when one dies.
//!
//! Each holds a lock on one byte of the machine's file, which the kernel drops however it ends.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{EngineId, EngineKind, INTERRUPTED, MAX_PROCESSES, Map, Process};
use crate::host::monotonic_ns;

/// A place among the machine's processes, counted from 1. The first is the machine's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProcessId(pub(crate) u32);

impl ProcessId {
    pub(crate) const OWNER: Self = Self(1);
}

impl Process {
    /// `None` while the place is free.
    pub(crate) fn pid(&self) -> Option<u32> {
        Some(self.pid.load(Acquire)).filter(|&pid| pid != 0)
    }
}

impl Map {
    #[inline]
    pub(crate) fn process(&self, id: ProcessId) -> &Process {
        &self.header().processes[(id.0 as usize).wrapping_sub(1) % MAX_PROCESSES]
    }

    /// Every place that has ever been taken.
    pub(crate) fn processes(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        let ids = (1..=self.header().processes_used.load(Acquire)).map(ProcessId);
        ids.map(|id| (id, self.process(id)))
    }

    pub(super) fn take_place(&self) -> io::Result<ProcessId> {
        for id in (1..=MAX_PROCESSES as u32).map(ProcessId) {
            let place = self.process(id);
            // The lock comes first, or the place would look like a dead process's.
            if place.pid().is_some() || !self.mapping.lock_byte(id.0, true)? {
                continue;
            }
            self.header().processes_used.fetch_max(id.0, AcqRel);
            if place
                .pid
                .compare_exchange(0, std::process::id(), AcqRel, Relaxed)
                .is_ok()
            {
                return Ok(id);
            }
            self.mapping.lock_byte(id.0, false)?;
        }
        Err(io::Error::other(format!(
            "{MAX_PROCESSES} processes share it already"
        )))
    }

    /// The pid of the process in this place, unless it has ended.
    pub(crate) fn living(&self, id: ProcessId) -> Option<u32> {
        // A child that was forked and did not exec keeps its parent's lock.
        let exists = |pid| kill(Pid::from_raw(pid as i32), None) != Err(Errno::ESRCH);
        let pid = self.process(id).pid();
        pid.filter(|&pid| id == self.own || (self.mapping.is_byte_locked(id.0) && exists(pid)))
    }

    /// Looks for processes that have ended, and takes the engines from them that they were running.
    pub(crate) fn notice_deaths(&self) {
        for (id, process) in self.processes().filter(|&(id, _)| id != self.own) {
            let Some(pid) = process
                .pid()
                .filter(|_| process.ended_ns.load(Acquire) == 0)
            else {
                continue;
            };
            if self.living(id).is_none() && process.pid() == Some(pid) {
                self.recover_from(id, pid);
                // The owner alone frees places, so it cannot mark the next process in this one.
                if self.own == ProcessId::OWNER || id == ProcessId::OWNER {
                    process.ended_ns.store(monotonic_ns(), Release);
                }
            }
        }
    }

    /// How much of a descriptor the dead process ran is unknown, so none is run again.
    #[cold]
    fn recover_from(&self, dead: ProcessId, pid: u32) {
        let device = self.process(dead).device.load(Relaxed).checked_sub(1);
        let role = device.map_or(String::new(), |device| {
            format!(", which drove device {device},")
        });
        self.header().epoch.fetch_add(1, SeqCst);
        for id in (0..self.header().scheduling.engines_used.load(Acquire)).map(EngineId) {
            let engine = self.engine(id);
            if engine.take_over(dead, self.own) {
                engine
                    .refusal
                    .set(&format!("process {pid}{role} died while it ran this queue"));
                match engine.kind() {
                    Some(EngineKind::Queue) => drop(engine.parked.compare_exchange(
                        0,
                        INTERRUPTED,
                        SeqCst,
                        Relaxed,
                    )),
                    _ => engine.enabled.store(0, SeqCst),
                }
                engine.release();
            }
            // It may have died between a change and the wake-up that goes with it.
            self.poke(id);
        }
        for device in (0..self.seats.len() as u32).map(|device| self.device(device)) {
            device.progress.force(u32::MAX);
            device.completion.force(u32::MAX);
        }
    }

    /// Counts a refused descriptor, and keeps the reason for the first. What follows an injected
    /// fault does not count.
    #[cold]
    pub(crate) fn note_fault(&self, device: u32, reason: &str) {
        let is_expected = self.header().injections.has_struck.load(SeqCst) != 0;
        if !is_expected && self.header().faults.fetch_add(1, Relaxed) == 0 {
            self.header()
                .first_fault
                .set(&format!("device {device}: {reason}"));
        }
    }
}
