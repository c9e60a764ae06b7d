//! The collectives, and the sizes of their buffers.

use std::fmt;

use jumar_hal::ReduceOp;

/// An operation that all ranks of a communicator call together.
///
/// Each works on *blocks*, which but for the V forms have equally many elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets the reduction of all ranks' blocks.
    AllReduce,
    /// Every rank gets all ranks' blocks, in rank order.
    AllGather,
    /// Rank `r` gets the reduction of block `r` of all ranks.
    ReduceScatter,
    /// Rank `r` gets block `r` of each rank, in rank order.
    AllToAll,
    /// Every rank gets the root's block.
    Broadcast,
    /// The root gets the reduction of all ranks' blocks.
    Reduce,
    /// Rank `r` gets block `r` of the root.
    Scatter,
    /// The root gets all ranks' blocks, in rank order.
    Gather,
    /// All-gather, with a size and a place for each block.
    AllGatherV,
    /// Reduce-scatter, with a size and a place for each block.
    ReduceScatterV,
    /// All-to-all, with a size and a place for each block of each rank.
    AllToAllV,
    /// Sends and receives, which only the ranks at their two ends call.
    SendRecv,
    /// No rank's stream goes on until all have got here.
    Barrier,
}

/// A [`Collective`] with its operator or its root, for programs that pick one at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub(crate) collective: Collective,
    pub(crate) op: ReduceOp,
    pub(crate) root: usize,
}

impl Call {
    /// What the collective does not take, operator or root, is ignored.
    #[inline]
    pub const fn new(collective: Collective, op: ReduceOp, root: usize) -> Self {
        Self {
            collective,
            op: if collective.reduces() {
                op
            } else {
                ReduceOp::Sum
            },
            root: if collective.has_root() { root } else { 0 },
        }
    }
}

impl Collective {
    /// Every collective, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllToAll,
        Self::Broadcast,
        Self::Reduce,
        Self::Scatter,
        Self::Gather,
        Self::AllGatherV,
        Self::ReduceScatterV,
        Self::AllToAllV,
        Self::SendRecv,
        Self::Barrier,
    ];

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Scatter => "scatter",
            Self::Gather => "gather",
            Self::AllGatherV => "all-gather-v",
            Self::ReduceScatterV => "reduce-scatter-v",
            Self::AllToAllV => "all-to-all-v",
            Self::SendRecv => "send-recv",
            Self::Barrier => "barrier",
        }
    }

    /// The collective that a V form is when all its blocks have one size. Any other is itself.
    #[inline]
    #[doc(hidden)]
    pub const fn uniform(self) -> Self {
        match self {
            Self::AllGatherV => Self::AllGather,
            Self::ReduceScatterV => Self::ReduceScatter,
            Self::AllToAllV => Self::AllToAll,
            other => other,
        }
    }

    /// The blocks in one rank's send buffer.
    #[inline]
    pub const fn send_blocks(self, ranks: usize) -> usize {
        match self.uniform() {
            Self::ReduceScatter | Self::AllToAll | Self::Scatter => ranks,
            Self::Barrier => 0,
            _ => 1,
        }
    }

    /// The blocks in one rank's receive buffer.
    #[inline]
    pub const fn recv_blocks(self, ranks: usize) -> usize {
        match self.uniform() {
            Self::AllGather | Self::AllToAll | Self::Gather => ranks,
            Self::Barrier => 0,
            _ => 1,
        }
    }

    /// Whether it takes an operator.
    #[inline]
    pub const fn reduces(self) -> bool {
        matches!(
            self.uniform(),
            Self::AllReduce | Self::ReduceScatter | Self::Reduce
        )
    }

    /// Whether it takes a root.
    #[inline]
    pub const fn has_root(self) -> bool {
        self.only_root_sends() || self.only_root_receives()
    }

    /// Whether the send buffers of all other ranks are ignored.
    #[inline]
    #[doc(hidden)]
    pub const fn only_root_sends(self) -> bool {
        matches!(self, Self::Broadcast | Self::Scatter)
    }

    /// Whether the receive buffers of all other ranks are ignored.
    #[inline]
    #[doc(hidden)]
    pub const fn only_root_receives(self) -> bool {
        matches!(self, Self::Reduce | Self::Gather)
    }

    /// The blocks at which the send and the receive buffer of `rank` start, when it calls in place
    /// and they are parts of one buffer.
    #[inline]
    #[doc(hidden)]
    pub const fn in_place_blocks(self, rank: usize) -> (usize, usize) {
        match self.uniform() {
            Self::AllGather | Self::Gather => (rank, 0),
            Self::ReduceScatter | Self::Scatter => (0, rank),
            _ => (0, 0),
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
