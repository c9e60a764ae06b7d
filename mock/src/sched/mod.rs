//! Who runs the engines, and when. In `fast` that is whichever thread has nothing better to do;
//! `sim` has a module of its own.
//!
//! A caller that waits runs any ready engine itself, so a small collective never changes threads.
//! Workers join for long descriptors, and keep streams moving while nobody waits. Only the
//! machine's owner has workers, since another process may exit at any time, and would break what
//! its workers were running.

mod caller;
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
use crate::map::{EngineId, Map};
use crate::model;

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

/// What running one engine came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ran {
    Nothing,
    Briefly,
    Long,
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

    /// Runs the first ready engine at or after `cursor`, and moves `cursor` past it.
    #[inline]
    fn run_one(self: &Arc<Self>, cursor: &mut EngineId) -> Ran {
        let Some(id) = self.map.claim_ready(*cursor) else {
            return Ran::Nothing;
        };
        let is_long = model::run(&self.map, id, &|| self.summon_if_needed());
        self.map.end_run(id);
        cursor.0 = id.0 + 1;
        if is_long { Ran::Long } else { Ran::Briefly }
    }
}
