//! The one error type of devices, streams and communicators.

use std::fmt;
use std::sync::Arc;

use jumar_tables::{roce, ub};

use crate::ConnectionId;

/// A result with jumar's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words, with the facts that a program can match on.
///
/// It is cheap to clone, because the first error of a communicator is given to every later call.
/// `{:#}` prints its [`report`](Self::report) too.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    rank: Option<usize>,
    peer: Option<usize>,
    fault: Option<Fault>,
    report: Option<String>,
}

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range, or a handle is stale or another device's. Nothing was done.
    InvalidArgument,
    /// This chip or backend lacks what was asked for.
    Unsupported,
    /// What was asked for does not exist.
    NotFound,
    /// Memory, streams, notifies or another resource ran out.
    Exhausted,
    /// Unfinished work, or a registration, still uses the resource.
    InUse,
    /// A deadline passed.
    Timeout,
    /// A task failed on the device. [`Error::fault`] has the chip's report.
    Fault,
    /// The work was discarded before it finished.
    Aborted,
    /// Ranks disagree about a call or a setting.
    Mismatch,
    /// A peer, or the control plane, cannot be reached.
    Network,
    /// The operating system or the device's runtime failed.
    Runtime,
    /// A state that should not occur.
    Internal,
    /// A simulation has found a race, or a use of memory that is freed or was never written.
    Race,
    /// Nothing can run, and nobody is left to call. Only the mock can tell.
    Deadlock,
}

impl ErrorKind {
    /// Every kind, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::InvalidArgument,
        Self::Unsupported,
        Self::NotFound,
        Self::Exhausted,
        Self::InUse,
        Self::Timeout,
        Self::Fault,
        Self::Aborted,
        Self::Mismatch,
        Self::Network,
        Self::Runtime,
        Self::Internal,
        Self::Race,
        Self::Deadlock,
    ];

    /// An error of this kind. The message is lower case, with no full stop.
    #[cold]
    pub fn because(self, message: impl fmt::Display) -> Error {
        Error(Arc::new(Details {
            kind: self,
            message: message.to_string(),
            rank: None,
            peer: None,
            fault: None,
            report: None,
        }))
    }
}

/// The device's report of a failed task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The device's id.
    pub device: u32,
    /// The id of the stream's hardware queue.
    pub stream: u32,
    /// How many tasks were submitted to that stream before this one.
    pub task: u64,
    /// What the engine reported.
    pub status: FaultStatus,
    /// The connection at fault, if its engine reported apart from the stream.
    pub connection: Option<ConnectionId>,
}

/// An engine's code for a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultStatus {
    /// The fields of the task scheduler's error CQE.
    Stars {
        /// The failed descriptor's type.
        sqe_type: u8,
        /// A mask of [`jumar_tables::stars::error_type`].
        error_type: u8,
        /// The engine's own code.
        error_code: u32,
    },
    /// The status of a UB completion.
    Ub(ub::Status),
    /// The status of a RoCE completion.
    Roce(roce::Status),
    /// The context of a CCU mission.
    Ccu {
        /// The die.
        die: u8,
        /// The mission.
        mission: u8,
        /// The id of the instruction at which it stopped.
        instruction: u16,
        /// One of [`jumar_tables::ccu::status`].
        status: u16,
    },
    /// The code that the vendor's runtime reported.
    Runtime(i32),
    /// A host function panicked.
    Host,
}

impl Fault {
    /// The report of `task` on hardware queue `stream` of `device`.
    pub fn new(device: u32, stream: u32, task: u64, status: FaultStatus) -> Self {
        Self {
            device,
            stream,
            task,
            status,
            connection: None,
        }
    }
}

impl Error {
    /// The error's class.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank at fault, which need not be the one that reports the error.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The rank at the other end of a failed transfer.
    pub fn peer(&self) -> Option<usize> {
        self.0.peer
    }

    /// The device's report, if a task failed.
    pub fn fault(&self) -> Option<Fault> {
        self.0.fault
    }

    /// A few lines about the task that failed and those before it, in the process that queued it.
    pub fn report(&self) -> Option<&str> {
        self.0.report.as_deref()
    }

    pub(crate) fn with_report(mut self, report: String) -> Self {
        Arc::make_mut(&mut self.0).report = Some(report);
        self
    }

    /// Puts `place` and a colon before the message.
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{place}: {}", details.message);
        self
    }

    /// Names the rank at fault.
    #[must_use]
    #[doc(hidden)]
    pub fn with_rank(mut self, rank: usize) -> Self {
        Arc::make_mut(&mut self.0).rank = Some(rank);
        self
    }

    /// Names the rank at the other end.
    #[must_use]
    #[doc(hidden)]
    pub fn with_peer(mut self, peer: usize) -> Self {
        Arc::make_mut(&mut self.0).peer = Some(peer);
        self
    }

    /// Attaches the device's report.
    #[must_use]
    pub fn with_fault(mut self, fault: Fault) -> Self {
        Arc::make_mut(&mut self.0).fault = Some(fault);
        self
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        match self.report().filter(|_| f.alternate()) {
            Some(report) => write!(f, "\n{report}"),
            None => Ok(()),
        }
    }
}

// `unwrap` and a test's `?` print this, so it should read like a message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self:#}", self.0.kind)
    }
}
