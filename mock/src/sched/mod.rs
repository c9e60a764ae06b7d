//! Who runs the engines, and when. In `fast` that is whichever thread has nothing better to do;
//! `sim` has a module of its own.
//!
//! A caller that waits runs any ready engine itself, so a small collective never changes threads.
//! Workers join for long descriptors, and keep streams moving while nobody waits. Only the
//! machine's owner has workers, since another process may exit at any time, and would break what
//! its workers were running.

mod caller;
mod idleness;
mod runner;
mod sim;
mod stalls;
mod threads;
mod waiting;
mod watchdog;
mod workers;

use std::sync::Arc;

use jumar_hal::Result;

pub(crate) use self::sim::{HostFunctions, Sim, Waiter};
use self::stalls::Stalls;
use self::workers::Workers;
use crate::map::Map;

pub(crate) struct Scheduler {
    map: Arc<Map>,
    /// What the watchdog does besides.
    chore: Box<dyn Fn() + Send + Sync>,
    /// Whether each device could have a core to itself.
    is_roomy: bool,
    workers: Workers,
    /// Only in the process that made a simulated machine.
    pub(crate) sim: Option<Sim>,
    pub(crate) stalls: Stalls,
}

impl Scheduler {
    /// Starts the first worker. It runs until [`Scheduler::stop`].
    pub(crate) fn start(
        map: Arc<Map>,
        cores: u32,
        sim: Option<Sim>,
        chore: impl Fn() + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let devices = map.seats.len();
        let scheduler = Arc::new(Self {
            map,
            chore: Box::new(chore),
            is_roomy: devices <= cores as usize && cores > 1,
            workers: Workers::new(cores as usize - 1),
            sim,
            stalls: Stalls::new(),
        });
        scheduler.start_first_worker()?;
        Ok(scheduler)
    }

    /// Notes that this thread has looked at a queue's progress.
    #[inline]
    pub(crate) fn note_poll(&self) {
        if let Some(sim) = &self.sim {
            sim.caller.poll();
        }
    }
}
