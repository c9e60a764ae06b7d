//! The collectives, and the sizes of their buffers.

use std::fmt;

use jumar_hal::ReduceOp;

/// An operation that all ranks of a communicator call together.
///
/// Each works on *blocks* of equally many elements.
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
    ];

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
        }
    }

    /// The blocks in one rank's send buffer.
    #[inline]
    pub const fn send_blocks(self, ranks: usize) -> usize {
        match self {
            Self::ReduceScatter | Self::AllToAll => ranks,
            Self::AllReduce | Self::AllGather | Self::Broadcast => 1,
        }
    }

    /// The blocks in one rank's receive buffer.
    #[inline]
    pub const fn recv_blocks(self, ranks: usize) -> usize {
        match self {
            Self::AllGather | Self::AllToAll => ranks,
            Self::AllReduce | Self::ReduceScatter | Self::Broadcast => 1,
        }
    }

    /// Whether it takes an operator.
    #[inline]
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }

    /// Whether it takes a root.
    #[inline]
    pub const fn has_root(self) -> bool {
        matches!(self, Self::Broadcast)
    }

    /// The blocks at which the send and the receive buffer of `rank` start, when it calls in place
    /// and they are parts of one buffer.
    #[inline]
    pub const fn in_place_blocks(self, rank: usize) -> (usize, usize) {
        match self {
            Self::AllGather => (rank, 0),
            Self::ReduceScatter => (0, rank),
            Self::AllReduce | Self::AllToAll | Self::Broadcast => (0, 0),
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
