//! Who calls for the ranks. The timed loops are here.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jumar::testing::Cluster;
use jumar::{ErrorKind, Result};

use super::args::Callers;
use super::case::Case;
use super::part::Part;
use super::values::Values;

/// How long the first thread waits for the last to start.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// All ranks of a case, wherever they run. Each method returns when every rank has finished it.
pub trait Team {
    /// The algorithm that the call runs, or why it is refused.
    fn algorithm(&self) -> Result<String>;

    /// Gives every rank the inputs of `round`, and poisons its output.
    fn load(&self, round: u64) -> Result<()>;

    /// Calls and synchronises `iterations` times. Gives the last rank's end less the first's start.
    fn time(&self, iterations: u32) -> Result<Duration>;

    /// Queues `calls` in a row between two events. Gives the slowest device's time, if there is one.
    fn time_on_device(&self, _calls: u32) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// How many elements of all outputs are not those of `round`.
    fn count_wrong(&self, round: u64) -> Result<u64>;
}

/// Ranks that are all in this process.
struct Local<'a> {
    callers: Callers,
    cluster: &'a Cluster,
    case: Case,
    parts: Vec<Part<'a>>,
}

/// Gives every rank its part in `case`.
pub fn seat<'a>(callers: Callers, cluster: &'a Cluster, case: &Case) -> Result<Box<dyn Team + 'a>> {
    let ranks = cluster.ranks().iter();
    let parts = ranks.map(|rank| Part::new(case, &rank.comm, &rank.stream));
    Ok(Box::new(Local {
        callers,
        cluster,
        case: *case,
        parts: parts.collect::<Result<_>>()?,
    }))
}

impl Team for Local<'_> {
    fn algorithm(&self) -> Result<String> {
        self.parts[0].caller()?.algorithm()
    }

    fn load(&self, round: u64) -> Result<()> {
        let values = Values::new(&self.case, round);
        self.parts.iter().try_for_each(|part| part.load(&values))
    }

    fn time(&self, iterations: u32) -> Result<Duration> {
        match self.callers {
            Callers::Single => time_single(&self.parts, iterations),
            _ => time_threads(self.cluster, &self.parts, iterations),
        }
    }

    fn count_wrong(&self, round: u64) -> Result<u64> {
        let (values, parts) = (Values::new(&self.case, round), self.parts.iter());
        parts.map(|part| part.count_wrong(&values)).sum()
    }
}

fn time_single(parts: &[Part], iterations: u32) -> Result<Duration> {
    let callers = parts.iter().map(Part::caller).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    for _ in 0..iterations {
        for caller in &callers {
            caller.enqueue()?;
        }
        for caller in &callers {
            caller.synchronize()?;
        }
    }
    Ok(start.elapsed())
}

fn time_threads(cluster: &Cluster, parts: &[Part], iterations: u32) -> Result<Duration> {
    let callers = parts.iter().map(Part::caller).collect::<Result<Vec<_>>>()?;
    let (gate, epoch) = (Gate::new(parts.len()), Instant::now());
    let spans = cluster.run_threads(|rank| {
        let caller = callers[rank.id];
        gate.pass()?;
        let start = epoch.elapsed();
        for _ in 0..iterations {
            caller.enqueue()?;
            caller.synchronize()?;
        }
        Ok(start..epoch.elapsed())
    })?;
    let first_start = spans.iter().map(|span| span.start).min();
    let last_end = spans.iter().map(|span| span.end).max();
    Ok(last_end.unwrap_or_default() - first_start.unwrap_or_default())
}

/// Keeps the starting of threads out of the time. A `Barrier` would hang if one failed to start.
struct Gate {
    absent: Mutex<usize>,
    opened: Condvar,
}

impl Gate {
    fn new(threads: usize) -> Self {
        Self {
            absent: Mutex::new(threads),
            opened: Condvar::new(),
        }
    }

    fn pass(&self) -> Result<()> {
        let mut absent = self.absent.lock().unwrap_or_else(PoisonError::into_inner);
        *absent -= 1;
        if *absent == 0 {
            self.opened.notify_all();
        }
        let waited = (self.opened).wait_timeout_while(absent, START_TIMEOUT, |absent| *absent > 0);
        match *waited.unwrap_or_else(PoisonError::into_inner).0 {
            0 => Ok(()),
            absent => Err(ErrorKind::Timeout.because(format_args!(
                "{absent} ranks' threads did not start within {START_TIMEOUT:?}"
            ))),
        }
    }
}
