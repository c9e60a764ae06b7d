//! The work that a stream does.

use std::time::Duration;

use jumar_tables::Reduction;
use jumar_tables::ccu::Launch;
use jumar_tables::stars::{CountCondition, CountUpdate};

use super::{
    ConnectionId, CountingNotifyId, DeviceAddr, EventId, HostFunctionId, NotifyId, RemoteAddr,
    RemoteNotify, Span,
};

/// One unit of stream work. It is plain data, so it can be cached, compared and replayed.
///
/// A task starts when the one before it on its stream has finished. Nothing but notifies orders two
/// streams. A transfer of no bytes moves nothing, and a reduce needs whole, aligned elements.
/// Timeouts round up to whole seconds, and one that passes fails the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Sets a notify. A second record before the wait is lost.
    Record {
        /// A notify of this device.
        notify: NotifyId,
    },
    /// Holds the stream until a notify is set, then clears it.
    Wait {
        /// A notify of this device.
        notify: NotifyId,
        /// How long to wait.
        timeout: Duration,
    },
    /// Changes a count.
    CountRecord {
        /// A counting notify of this device.
        notify: CountingNotifyId,
        /// How `value` changes the count.
        update: CountUpdate,
        /// The operand.
        value: u32,
    },
    /// Holds the stream until a count meets a condition.
    CountWait {
        /// A counting notify of this device.
        notify: CountingNotifyId,
        /// How the count must compare with `value`.
        until: CountCondition,
        /// The operand.
        value: u32,
        /// Whether to zero the count then; for [`CountCondition::AllBits`], only `value`'s bits.
        clear: bool,
        /// How long to wait.
        timeout: Duration,
    },
    /// Copies or reduces within this device's memory and its pinned host memory.
    Copy {
        /// The source, which must not overlap the destination.
        from: Span,
        /// The destination.
        to: DeviceAddr,
        /// Combines with what the destination holds, instead of replacing it.
        reduce: Option<Reduction>,
    },
    /// Copies or reduces into a peer's memory.
    ///
    /// It has finished when its source may be reused. Only `then`, or a later [`Task::Signal`] of
    /// this stream to any peer, tells anyone that the data has landed.
    Write {
        /// The connection that imported `to`.
        via: ConnectionId,
        /// The source, in this device's memory.
        from: Span,
        /// The destination.
        to: RemoteAddr,
        /// Combines with what the destination holds, instead of replacing it.
        reduce: Option<Reduction>,
        /// A notify of that peer, recorded after the data.
        then: Option<RemoteNotify>,
    },
    /// Copies or reduces from a peer's memory. It has finished when the data is here.
    Read {
        /// The connection that imported `from`.
        via: ConnectionId,
        /// The source.
        from: RemoteAddr,
        /// The destination, in this device's memory.
        to: Span,
        /// Combines with what the destination holds, instead of replacing it.
        reduce: Option<Reduction>,
    },
    /// Records a peer's notify, after this stream's earlier writes have landed.
    Signal {
        /// The connection that imported `notify`.
        via: ConnectionId,
        /// The notify.
        notify: RemoteNotify,
    },
    /// Notes the device's time.
    Timestamp {
        /// Where, in place of any earlier time.
        event: EventId,
    },
    /// Runs host code on a thread of the backend, and holds the stream meanwhile.
    Host {
        /// The code.
        function: HostFunctionId,
        /// What it is called with.
        argument: u64,
    },
    /// Runs a mission of the open [`Ccu`](super::Ccu), which no other stream may be running. Two
    /// dies that wait for each other need a stream each. A timeout of 0 is the default one.
    Ccu(Launch),
    /// Replaces instructions of the open CCU, which no other stream's mission may be running.
    ///
    /// Loading is the host's work, so `submit` takes this only once the stream has run dry.
    CcuLoad {
        /// The die.
        die: u8,
        /// The id of the first instruction.
        first: u16,
        /// Whole instructions, in this device's pinned host memory.
        from: Span,
    },
}

impl Task {
    /// The connection that the task uses, if any.
    pub fn connection(&self) -> Option<ConnectionId> {
        match *self {
            Self::Write { via, .. } | Self::Read { via, .. } | Self::Signal { via, .. } => {
                Some(via)
            }
            _ => None,
        }
    }
}
