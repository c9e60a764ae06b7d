//! A communicator's settings.

use std::fmt;
use std::time::Duration;

use jumar_hal::{Costs, DEFAULT_TIMEOUT};

use crate::plan::CheckedPlan;
use crate::topology::Dims;

/// Small enough for the areas of a server's ranks to stay in a CPU's cache together.
const MOCK_STAGING_BYTES: u64 = 1 << 20;
const CHIP_STAGING_BYTES: u64 = 200 << 20;

/// The settings of a [`Communicator`](crate::Communicator). All ranks must have the same, but for
/// the timeout and the name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// See [`algorithm_names`](crate::algorithm_names). By default each call takes the cheapest
    /// for the machine that runs it.
    pub algorithm: Option<String>,
    /// The ranks' logical shape, for algorithms that work dimension by dimension. By default it is
    /// the machine's: boards, servers, super pods.
    pub dims: Option<Dims>,
    /// Cuts the data into 1 to 32 segments, each a step behind the one before, so that an
    /// algorithm's phases overlap. By default each call takes the cheapest number.
    pub segments: Option<u32>,
    /// Algorithms of your own. A call with a plan's collective, ranks and root runs that plan,
    /// whatever `algorithm` says. V forms do not, and subgroups inherit none.
    pub plans: Vec<CheckedPlan>,
    /// What runs the collectives on the device.
    pub engine: Engine,
    /// How ranks reach each other.
    pub transport: Transport,
    /// The size of the area through which plain buffers pass, piece by piece. By default 1 MiB in
    /// `fast`, which keeps it in cache, and 200 MiB on a chip or a simulated one.
    pub staging_bytes: Option<u64>,
    /// How long a rank waits for another, rounded up to whole seconds.
    pub timeout: Duration,
    /// What reports call the communicator. By default each device numbers those that it joins.
    pub name: Option<String>,
}

/// What runs a collective on the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// On a chip or a simulated one, the CCU where it can serve and the model says that it is
    /// cheaper. Streams in `fast`, and if an algorithm, segments, plans or a transport are named.
    #[default]
    Auto,
    /// Plans, as tasks of streams.
    Stream,
    /// Kernels of the 950's CCU. A collective that none serves is refused. Barriers, sends and
    /// receives, and the copies of a single rank, still run on streams.
    Ccu,
}

/// Which transport a link uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// The fastest that the link offers. On the 950 that is the mapped path within a server and
    /// UB beyond; on the 910 family the mapped path over HCCS and RoCE beyond.
    #[default]
    Auto,
    /// Only the mapped path.
    Mapped,
    /// Only UB.
    Ub,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            algorithm: None,
            dims: None,
            segments: None,
            plans: Vec::new(),
            engine: Engine::Auto,
            transport: Transport::Auto,
            staging_bytes: None,
            timeout: DEFAULT_TIMEOUT,
            name: None,
        }
    }
}

impl Config {
    pub(crate) fn staging_bytes_on(&self, costs: Costs) -> u64 {
        self.staging_bytes.unwrap_or(match costs.shared_cores {
            Some(_) => MOCK_STAGING_BYTES,
            None => CHIP_STAGING_BYTES,
        })
    }
}

impl Transport {
    /// Every choice, in the order of declaration.
    pub const ALL: &[Self] = &[Self::Auto, Self::Mapped, Self::Ub];

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Mapped => "mapped",
            Self::Ub => "ub",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Engine {
    /// Every choice, in the order of declaration.
    pub const ALL: &[Self] = &[Self::Auto, Self::Stream, Self::Ccu];

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Stream => "stream",
            Self::Ccu => "ccu",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
