//! A whole cluster of mock devices in a few lines, for tests.
//!
//! ```
//! use jumar::testing::{Cluster, for_each_seed};
//! use jumar::{Chip, ReduceOp};
//!
//! // Each seed picks another of the orders that hardware leaves free.
//! for_each_seed(0..3, |mode| {
//!     let cluster = Cluster::in_mode(Chip::Ascend950, 4, mode)?;
//!     let largest = cluster.run(|rank| {
//!         let data = rank.npu.upload(&[rank.id as i32])?;
//!         rank.comm.all_reduce(&data, &data, ReduceOp::Max, &rank.stream)?;
//!         Ok(data)
//!     })?;
//!     for data in largest {
//!         assert_eq!(data.to_vec::<i32>()?, [3]);
//!     }
//!     cluster.finish() // fails after a race or a leak
//! })?;
//! # Ok::<(), jumar::Error>(())
//! ```

mod seeds;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jumar_hal::diagnostics::Attendance;
use jumar_hal::{Chip, ErrorKind, Npu, Result, Stream};
use jumar_mock::{Fabric, Machine, MachineConfig, Seat, Usage, Wire};
pub use jumar_mock::{InjectedFault, Mode};

pub use self::seeds::for_each_seed;
use crate::topology::{Preset, Topology};
use crate::{Communicator, Config, Rendezvous};

/// How long the ranks of a [`Cluster`] wait for each other, unless its [`Config`] says otherwise.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A mock machine with a communicator and a stream on each device.
#[derive(Debug)]
pub struct Cluster {
    ranks: Vec<Rank>,
    machine: Machine,
}

/// What one rank of a [`Cluster`] has.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rank {
    /// Its number, which is also that of its device in the machine.
    pub id: usize,
    /// Its device.
    pub npu: Npu,
    /// Its communicator.
    pub comm: Communicator,
    /// A stream for its work.
    pub stream: Stream,
}

/// A mock machine with one device for each rank of `topology`, where that puts it.
pub fn machine_for(topology: &Topology) -> Result<Machine> {
    machine_in(topology, Mode::Fast)
}

/// As [`machine_for`], in any mode. A simulation has the topology's links.
pub fn machine_in(topology: &Topology, mode: Mode) -> Result<Machine> {
    let places = topology.placement().places().iter();
    let seats = places.map(|place| Seat::new(place.super_pod, place.server, place.device_id));
    let mut config = MachineConfig::new(topology.chip(), seats.collect());
    config.mode = mode;
    config.fabric = Some(Arc::new(Wires(topology.clone())));
    Machine::with_config(config)
}

/// Device `r` is rank `r`.
#[derive(Debug)]
struct Wires(Topology);

impl Fabric for Wires {
    fn wire(&self, from: u32, to: u32, reduces: bool) -> Wire {
        let wire = match reduces {
            true => self.0.reducing_wire(from, to),
            false => self.0.wire(from, to),
        };
        let resources = [wire.sending, wire.receiving];
        Wire::new(resources, wire.bytes_per_ns, wire.latency_ns)
    }
}

impl Rank {
    /// Says that it makes no further call, so that a stall is reported at once.
    fn has_called(&self) -> Option<Attendance> {
        Some(self.npu.watch()?.attend(self.npu.info().id))
    }
}

impl Cluster {
    /// `ranks` Ascend 950s, eight to a server.
    pub fn new(ranks: usize) -> Result<Self> {
        Self::of(Chip::Ascend950, ranks)
    }

    /// `ranks` devices in the chip's standard servers.
    pub fn of(chip: Chip, ranks: usize) -> Result<Self> {
        Self::in_mode(chip, ranks, Mode::Fast)
    }

    /// As [`Cluster::of`], in any mode. For other topologies and settings, see [`machine_in`].
    ///
    /// ```
    /// use jumar::Chip;
    /// use jumar::testing::{Cluster, Mode};
    ///
    /// let cluster = Cluster::in_mode(Chip::Ascend950, 8, Mode::sim(0))?;
    /// cluster.advance(std::time::Duration::from_micros(3))?;
    /// assert_eq!(cluster.now().map(|now| now.as_nanos()), Some(3000));
    /// # Ok::<(), jumar::Error>(())
    /// ```
    pub fn in_mode(chip: Chip, ranks: usize, mode: Mode) -> Result<Self> {
        let topology = Topology::preset(Preset::for_chip(chip), ranks)?;
        Self::on(&machine_in(&topology, mode)?, &topology, &Self::config())
    }

    /// The settings of [`Cluster::new`]: the defaults, with a timeout of 30 s.
    pub fn config() -> Config {
        Config {
            timeout: TIMEOUT,
            ..Config::default()
        }
    }

    /// Any topology, with any settings.
    pub fn with_config(topology: &Topology, config: &Config) -> Result<Self> {
        Self::on(&machine_for(topology)?, topology, config)
    }

    /// A new communicator on a machine that exists already. Rank `r` takes device `r`.
    pub fn on(machine: &Machine, topology: &Topology, config: &Config) -> Result<Self> {
        Self::through(&Rendezvous::in_process(), machine, topology, config)
    }

    /// As [`Cluster::on`], with ranks that meet at `rendezvous`.
    #[doc(hidden)]
    pub fn through(
        rendezvous: &Rendezvous,
        machine: &Machine,
        topology: &Topology,
        config: &Config,
    ) -> Result<Self> {
        let join = |id| {
            let npu = machine.npu(id)?;
            let comm = Communicator::join(&npu, topology, rendezvous, id, config)?;
            let stream = npu.stream()?;
            Ok(Rank {
                id,
                npu,
                comm,
                stream,
            })
        };
        Ok(Self {
            ranks: (0..topology.ranks()).map(join).collect::<Result<_>>()?,
            machine: machine.clone(),
        })
    }

    /// The ranks, in order.
    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    /// The machine under the ranks.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The modelled time, if the machine is simulated.
    pub fn now(&self) -> Option<Duration> {
        self.machine.now()
    }

    /// Lets modelled time pass, in which queued work goes on.
    pub fn advance(&self, duration: Duration) -> Result<()> {
        self.machine.advance(duration)
    }

    /// Calls `work` for each rank in turn on this thread, then waits for all streams.
    ///
    /// `work` must not synchronise after a collective, since later ranks have not called it yet.
    /// If it fails when only some ranks have called, the communicator is aborted, or later calls
    /// would be paired wrongly.
    pub fn run<T>(&self, work: impl FnMut(&Rank) -> Result<T>) -> Result<Vec<T>> {
        let results = self
            .ranks
            .iter()
            .map(work)
            .collect::<Result<_>>()
            .inspect_err(|error| {
                let made = |rank: &Rank| rank.comm.calls_made();
                if let Some(pair) = self
                    .ranks
                    .windows(2)
                    .find(|pair| made(&pair[0]) != made(&pair[1]))
                {
                    pair[1].comm.abort(error);
                }
            })?;
        let _attended: Vec<_> = self.ranks.iter().map(Rank::has_called).collect();
        self.synchronize()?;
        Ok(results)
    }

    /// Calls `work` for each rank on a thread of its own, as a real job would, then waits for that
    /// rank's stream. A rank that fails or panics aborts the others, and its error is returned.
    pub fn run_threads<T: Send>(&self, work: impl Fn(&Rank) -> Result<T> + Sync) -> Result<Vec<T>> {
        let first_error = std::sync::OnceLock::new();
        let attended = std::sync::Mutex::new(Vec::new());
        let run = |rank: &Rank| {
            let finish = || {
                let result = work(rank);
                crate::lock(&attended).push(rank.has_called());
                result.and_then(|result| rank.stream.synchronize().map(|()| result))
            };
            let outcome = catch_unwind(AssertUnwindSafe(finish));
            match &outcome {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => rank.comm.abort(first_error.get_or_init(|| error.clone())),
                Err(_) => rank.comm.abort("its thread panicked"),
            }
            outcome
        };
        let outcomes = thread::scope(|scope| {
            let spawn = |rank: &'_ Rank| -> Result<_> {
                let (id, run) = (rank.id, &run);
                let thread = thread::Builder::new().name(format!("rank-{id}"));
                thread
                    .spawn_scoped(scope, move || run(&self.ranks[id]))
                    .map_err(|error| {
                        let error = format!("cannot start a thread for rank {id}: {error}");
                        rank.comm.abort(&error);
                        ErrorKind::Exhausted.because(error)
                    })
            };
            let threads = self.ranks.iter().map(spawn).collect::<Result<Vec<_>>>()?;
            Result::<_>::Ok(
                threads
                    .into_iter()
                    .map(|thread| thread.join().flatten())
                    .collect::<Vec<_>>(),
            )
        })?;
        let results = outcomes.into_iter().collect::<thread::Result<Vec<_>>>();
        let results = results.unwrap_or_else(|panic| resume_unwind(panic));
        first_error
            .into_inner()
            .map_or_else(|| results.into_iter().collect(), Err)
    }

    /// Waits for all streams and ends the ranks. Fails if the machine has ever had a race, or if
    /// anything on it is still held: drop your buffers first.
    pub fn finish(self) -> Result<()> {
        let finished = self.synchronize();
        let Self { ranks, machine } = self;
        drop(ranks);
        let report = machine.report();
        if report.races > 0 {
            return Err(ErrorKind::Race.because(report.first_race));
        }
        finished?;
        match machine.usage() {
            held if held == Usage::default() => Ok(()),
            held => Err(ErrorKind::InUse.because(format_args!(
                "the cluster has ended, and this has leaked or is still held: {held}"
            ))),
        }
    }

    /// Waits until every rank's stream has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.ranks
            .iter()
            .try_for_each(|rank| rank.stream.synchronize())
    }
}

/// Takes the ranks apart, so that they can end one by one.
impl IntoIterator for Cluster {
    type Item = Rank;
    type IntoIter = std::vec::IntoIter<Rank>;

    fn into_iter(self) -> Self::IntoIter {
        self.ranks.into_iter()
    }
}
