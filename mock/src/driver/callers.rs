//! What happens to the threads that call: long waits are watched, and injected faults strike.

use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::{ErrorKind, Result, StreamId, Streams};
use nix::sys::signal::{Signal, raise};

use super::Driver;
use crate::map::ProcessId;

/// How often a long wait shows that it goes on.
const ROUND: Duration = Duration::from_millis(20);

impl Driver {
    /// As `wait_any`, for a wait that may become part of a stall.
    pub(super) fn wait_watched(
        &self,
        marks: &[(StreamId, u64)],
        timeout: Duration,
    ) -> Result<Option<usize>> {
        let mut reached = self.wait_any(marks, ROUND)?;
        if reached.is_none() {
            let waiting = self.platform.scheduler.stalls.watch.waiting(self.device);
            let started = Instant::now();
            while reached.is_none() && started.elapsed() < timeout - ROUND {
                waiting.goes_on();
                reached = self.wait_any(marks, ROUND)?;
            }
        }
        Ok(reached)
    }

    pub(super) fn suffer_caller_faults(&self) -> Result<()> {
        let (map, stalls) = (&self.platform.map, &self.platform.scheduler.stalls);
        let (late_ms, death) = map.strike_call(self.device);
        let Some(call) = death else {
            thread::sleep(Duration::from_millis(late_ms));
            return Ok(());
        };
        if map.own != ProcessId::OWNER && stalls.has_one_device() {
            // If this fails, the rank still dies below.
            let _ = raise(Signal::SIGKILL);
        }
        Err(ErrorKind::Aborted.because(format_args!("was killed at its call {call} (injected)")))
    }
}
