//! The 950's collective communication unit: instruction set V1, its launch entry and its channels.
//!
//! ```
//! use jumar_tables::ccu::{Instruction, Xn};
//!
//! let add = Instruction::AddXn { to: Xn(1), a: Xn(2), b: Xn(3) };
//! let bytes = add.encode()?;
//! assert_eq!(bytes[..8], [6, 0, 1, 0, 2, 0, 3, 0]);
//! assert_eq!(Instruction::decode(&bytes), Ok(add));
//! assert_eq!(add.to_string(), "LoadXX xn1 = xn2 + xn3");
//! # Ok::<(), jumar_tables::EncodeError>(())
//! ```

mod arithmetic;
mod channel;
mod codec;
mod contexts;
mod instruction;
mod launch;
pub(crate) mod layout;
mod loops;
mod text;

pub use channel::{ChannelEntry, Token};
pub use contexts::MissionContext;
// What the vendor backend and the drop-in say to each other through the CCU's driver.
#[doc(hidden)]
pub use contexts::{
    Capacities, FIRST_JETTY, JETTIES, JettyContext, PORTS, PortEntry, WQE_BLOCKS, ring_offset,
};
pub use instruction::{
    Combine, Flags, Gsa, Instruction, Memory, Place, Reduce, Slice, Transfer, Wait, Xn,
};
pub use launch::{ARGUMENTS, Launch, status};
pub use loops::{LoopWord, OffsetWord, ParallelWord, Split};
pub use text::disassemble;

use core::fmt;

/// The dies of a 950, each with a CCU of its own.
pub const DIES: u8 = 2;
/// Bytes in an instruction.
pub const INSTRUCTION_BYTES: usize = 32;
/// Bytes in a memory slice.
pub const SLICE_BYTES: u64 = 4096;
/// The most that one transfer to or from slices moves, through consecutive ones.
pub const MAX_SLICE_TRANSFER_BYTES: u64 = 8 * SLICE_BYTES;
/// The most that one transfer from memory to memory moves.
pub const MAX_TRANSFER_BYTES: u64 = 256 << 20;

/// The size of the window in which a die's resources have addresses.
pub const WINDOW_BYTES: u64 = 72 << 20;
/// Where the GSA registers lie in the window, 8 bytes each.
pub const GSA_OFFSET: u64 = 0x90_0000;
/// Where the Xn registers lie in the window, 8 bytes each.
pub const XN_OFFSET: u64 = 0x90_8000;

/// What a die has a fixed number of. All its missions share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// A place in instruction memory.
    Instruction,
    /// A memory slice (MS).
    Slice,
    /// An address register.
    Gsa,
    /// A general register.
    Xn,
    /// A register of 16 flags.
    Cke,
    /// A tie to one die of one peer.
    Channel,
    /// A program counter, which one launch at a time has.
    Mission,
    /// What runs one instance of a loop.
    LoopEngine,
}

impl Resource {
    /// Every resource, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::Instruction,
        Self::Slice,
        Self::Gsa,
        Self::Xn,
        Self::Cke,
        Self::Channel,
        Self::Mission,
        Self::LoopEngine,
    ];

    /// How many a die has. Ids start at 0.
    pub const fn count(self) -> u16 {
        match self {
            Self::Instruction => 32768,
            Self::Slice => 1536,
            Self::Gsa | Self::Xn => 3072,
            Self::Cke => 1024,
            Self::Channel => 128,
            Self::Mission => 16,
            Self::LoopEngine => 200,
        }
    }
}

/// The name in the plural.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Instruction => "instructions",
            Self::Slice => "slices",
            Self::Gsa => "GSA registers",
            Self::Xn => "Xn registers",
            Self::Cke => "CKE registers",
            Self::Channel => "channels",
            Self::Mission => "missions",
            Self::LoopEngine => "loop engines",
        })
    }
}
