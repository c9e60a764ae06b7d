//! What an instruction means. Every value of every field has a place here, so that decoding loses
//! nothing. Whether an id exists is left to the die.

use crate::ReduceOp;

/// A general register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Xn(pub u16);

/// An address register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gsa(pub u16);

/// A memory slice: its die in bit 15, above its index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slice(pub u16);

impl Slice {
    /// Slice `index` of die 0 or 1.
    pub const fn new(die: u8, index: u16) -> Self {
        Self((die as u16) << 15 | index)
    }

    /// The die that has it.
    pub const fn die(self) -> u8 {
        (self.0 >> 15) as u8
    }

    /// Its place among that die's slices.
    pub const fn index(self) -> u16 {
        self.0 & 0x7fff
    }
}

/// Some bits of one CKE register. With a mask of 0, as by default, the id does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags {
    /// The register.
    pub cke: u16,
    /// The bits.
    pub mask: u16,
}

/// What an instruction waits for before it starts. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wait {
    /// All of these must be set.
    pub flags: Flags,
    /// Whether passing clears them.
    pub clears: bool,
}

/// Device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    /// Holds the address.
    pub addr: Gsa,
    /// Holds its [`Token`](super::Token).
    pub token: Xn,
}

/// An end of a [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// This device's memory.
    Memory(Memory),
    /// The memory of the channel's peer.
    PeerMemory(Memory),
    /// Slices of this die.
    Slice(Slice),
    /// Slices of the channel's peer.
    PeerSlice(Slice),
}

/// How a transfer reduces into its destination, as raw codes. The default copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Combine {
    /// Whether it reduces at all.
    pub enabled: bool,
    /// 4 bits, numbered as for UB.
    pub type_code: u8,
    /// 4 bits, numbered as for UB.
    pub op_code: u8,
    /// Always 0.
    pub udf_type: u8,
}

/// One of the eleven instructions that move data, told apart by their ends. It is asynchronous.
///
/// At most one end is a peer's. A peer's slices are written only from this die's slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// The source.
    pub from: Place,
    /// The destination.
    pub to: Place,
    /// Holds the length in bytes.
    pub length: Xn,
    /// If not, 4096 bytes are moved.
    pub has_length: bool,
    /// Picks the peer. Local transfers name a loopback channel.
    pub channel: u16,
    /// Only between this device's memory and a peer's.
    pub combine: Combine,
    /// Set at the peer afterwards. Only into a peer's slices.
    pub set_at_peer: Flags,
    /// Awaited first.
    pub wait: Wait,
    /// Set when the data has landed.
    pub set: Flags,
}

impl Transfer {
    /// A copy that waits for nothing, and then sets `set`.
    pub fn new(from: Place, to: Place, length: Xn, channel: u16, set: Flags) -> Self {
        Self {
            from,
            to,
            length,
            has_length: true,
            channel,
            combine: Combine::default(),
            set_at_peer: Flags::default(),
            wait: Wait::default(),
            set,
        }
    }
}

/// Add, Max or Min: combines slices in order, and writes over the first. It is asynchronous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// Any but a product.
    pub op: ReduceOp,
    /// The sources come first. A widened result fills 2 or 4 of these in turn.
    pub slices: [Slice; 8],
    /// How many are sources. The field holds 2 to 9, of which 9 does not run.
    pub sources: u8,
    /// Holds the bytes of each source, at most 4096.
    pub length: Xn,
    /// The sources' type, 5 bits. See [`Reduce::types`].
    pub type_code: u8,
    /// The type of a sum, 2 bits. Otherwise 0.
    pub cast_code: u8,
    /// Awaited first.
    pub wait: Wait,
    /// Set when the result is written.
    pub set: Flags,
}

/// An instruction of set V1. [`Instruction::name`] gives the vendor's name. Additions wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Instruction {
    /// `to` = the launch's argument number `argument`.
    ArgumentToGsa { to: Gsa, argument: u16 },
    /// `to` = the launch's argument number `argument`.
    ArgumentToXn { to: Xn, argument: u16 },
    /// `to = value`
    ValueToGsa { to: Gsa, value: u64 },
    /// `to = value`. A `secret` other than 0 marks a token, which is not displayed.
    ValueToXn { to: Xn, value: u64, secret: u16 },
    /// `to = a + b`
    AddGsaXn { to: Gsa, a: Gsa, b: Xn },
    /// `to = a + b`
    AddGsa { to: Gsa, a: Gsa, b: Gsa },
    /// `to = a + b`
    AddXn { to: Xn, a: Xn, b: Xn },
    /// Describes the loop over instructions `first..=last`, whose [`LoopWord`](super::LoopWord) is
    /// in `word`. Only a group runs it.
    Loop { first: u16, last: u16, word: Xn },
    /// Runs the loops described from instruction `loops` on, by the
    /// [`ParallelWord`](super::ParallelWord) in `parallel` and the
    /// [`OffsetWord`](super::OffsetWord) in `offsets`, until all have finished.
    LoopGroup {
        loops: u16,
        parallel: Xn,
        offsets: Xn,
        high_performance: bool,
    },
    /// Waits, then sets flags.
    SetFlags { wait: Wait, set: Flags },
    /// Waits, then clears flags.
    ClearFlags { wait: Wait, clear: Flags },
    /// Goes to the instruction whose id is in `target`, unless `condition` holds `unless`.
    Jump {
        target: Xn,
        condition: Xn,
        unless: u64,
    },
    /// Moves data.
    Transfer(Transfer),
    /// Sets in the peer's CKE `to` those of the flags `from` that are set. It is asynchronous.
    SyncFlags {
        to: u16,
        from: Flags,
        channel: u16,
        wait: Wait,
        set: Flags,
    },
    /// Copies `from` to the peer's `to`, then sets flags there. It is asynchronous.
    SyncGsa {
        to: Gsa,
        from: Gsa,
        channel: u16,
        set_at_peer: Flags,
        wait: Wait,
        set: Flags,
    },
    /// Copies `from` to the peer's `to`, then sets flags there. It is asynchronous.
    SyncXn {
        to: Xn,
        from: Xn,
        channel: u16,
        set_at_peer: Flags,
        wait: Wait,
        set: Flags,
    },
    /// Combines slices.
    Reduce(Reduce),
}

impl Instruction {
    /// What it waits for before it starts.
    #[inline]
    pub fn wait(&self) -> Wait {
        match *self {
            Self::SetFlags { wait, .. }
            | Self::ClearFlags { wait, .. }
            | Self::Transfer(Transfer { wait, .. })
            | Self::SyncFlags { wait, .. }
            | Self::SyncGsa { wait, .. }
            | Self::SyncXn { wait, .. }
            | Self::Reduce(Reduce { wait, .. }) => wait,
            _ => Wait::default(),
        }
    }
}
