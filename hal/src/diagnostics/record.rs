//! What is known about one task, and about the call that it belongs to.

use std::fmt;
use std::sync::Arc;

use super::{DmaOp, LinkType, OpType, TaskKind};
use crate::{DataType, ReduceOp, Span};

/// In place of a notify id or a channel: there is none.
pub const NONE: u64 = u64::MAX;

/// Finds the rank at the far end of a channel.
pub type Resolver = Arc<dyn Fn(u64) -> Option<u32> + Send + Sync>;

/// One task. Its methods give the descriptions that the vendor's logs have.
#[derive(Clone)]
#[non_exhaustive]
pub struct TaskRecord {
    /// The id of its stream's hardware queue.
    pub stream: u32,
    /// Its number on that stream.
    pub task: u32,
    /// What it does.
    pub kind: TaskKind,
    /// With what.
    pub parameters: Parameters,
    /// The peer, unless there is a `resolver`.
    #[doc(hidden)]
    pub stored_rank: Option<u32>,
    /// What the `resolver` is asked about.
    #[doc(hidden)]
    pub channel: u64,
    /// Finds the peer whenever that is printed, so that nobody looks it up beforehand.
    #[doc(hidden)]
    pub resolver: Option<Resolver>,
    /// When it began and ended, if that was measured.
    pub times: [u64; 2],
    /// Its id on the AICPU, if that queued it.
    pub aicpu_task: u64,
    /// The call that it belongs to.
    pub operation: Option<Arc<OperationRecord>>,
    /// Whether it is on the caller's stream, and not on a side lane.
    pub is_master: bool,
}

/// The operands of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parameters {
    /// The kind says it all.
    None,
    /// A copy.
    Dma(Transfer, DmaOp),
    /// A copy that reduces.
    Reduce(Transfer, crate::Reduction),
    /// A record or a wait.
    Notify {
        /// The notify, or [`NONE`].
        id: u64,
        /// What is stored or awaited.
        value: u32,
    },
    /// A CCU mission.
    Ccu {
        /// The die.
        die: u8,
        /// The mission, and the one that executes it.
        missions: [u8; 2],
        /// The first instruction.
        instruction: u16,
        /// The id of this execution.
        execution: u64,
    },
    /// A kernel on the vector cores.
    Aiv {
        /// The vendor's number of the collective.
        command: u32,
        /// The call's tag.
        tag: u32,
        /// Elements.
        count: u64,
        /// Blocks of cores.
        blocks: u32,
        /// The communicator's size.
        ranks: u32,
        /// The own rank.
        rank: u32,
        /// The peer of a send or a receive.
        peer: Option<u32>,
        /// The elements' type.
        dtype: DataType,
    },
}

/// What a task moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The source.
    pub from: u64,
    /// The destination.
    pub to: u64,
    /// The length.
    pub bytes: u64,
    /// The notify that follows the data, or [`NONE`].
    pub notify: u64,
    /// The way.
    pub link: LinkType,
}

/// One call of a communicator, as its tasks share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationRecord {
    /// Which call.
    pub op_type: Option<OpType>,
    /// Its operator, if it reduces.
    pub op: Option<ReduceOp>,
    /// Its elements' type.
    pub dtype: Option<DataType>,
    /// An operator as the C interface numbers it. A known one counts in `indop_data`.
    #[doc(hidden)]
    pub api_op: Option<u32>,
    /// The same for the type.
    #[doc(hidden)]
    pub api_dtype: Option<u32>,
    /// Elements.
    pub count: u64,
    /// The root.
    pub root: u32,
    /// The peer of a send or a receive.
    pub peer: u32,
    /// The input and the output.
    pub spans: [Option<Span>; 2],
    /// The input, output and scratch buffers, if the call holds them as objects.
    pub buffers: [Option<Span>; 3],
    /// The own rank.
    pub rank: u32,
    /// The communicator's size.
    pub ranks: u32,
    /// The call's name.
    pub tag: String,
    /// The algorithm's name.
    pub algorithm: String,
    /// The name of this use of the algorithm.
    pub algorithm_tag: String,
    /// The communicator's number.
    pub comm_index: u32,
    /// The communicator's name, which is also its group's.
    pub comm_id: String,
    /// The call's number.
    pub index: u64,
    /// When it began and ended, if that was measured.
    pub times: [u64; 2],
    /// The addresses of the head and tail counters, if there are any.
    #[doc(hidden)]
    pub counters: [u64; 2],
}

impl TaskRecord {
    /// A local task of the caller's stream that belongs to no call.
    pub fn new(stream: u32, task: u32, kind: TaskKind, parameters: Parameters) -> Self {
        Self {
            stream,
            task,
            kind,
            parameters,
            stored_rank: None,
            channel: NONE,
            resolver: None,
            times: [0; 2],
            aicpu_task: 0,
            operation: None,
            is_master: true,
        }
    }

    /// The peer, or `None` for a local task. A resolver's answer counts even if it is `None`.
    pub fn remote_rank(&self) -> Option<u32> {
        match &self.resolver {
            Some(resolve) => resolve(self.channel),
            None => self.stored_rank,
        }
    }
}

impl fmt::Debug for TaskRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.full())
    }
}
