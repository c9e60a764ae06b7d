//! The words that steer a loop group, and how a size is split into them.

use crate::EncodeError;
use crate::word::{fit, words};

words! {
    LoopBits: u64 @ 0 { iterations: u16 = 13, step: u32 = 32, engine: u8 = 8, __: u16 = 11 }
    ParallelBits: u64 @ 0 { __: u64 = 41, loops: u8 = 7, first_copied: u8 = 7, copies: u8 = 7, __: u8 = 2 }
    OffsetBits: u64 @ 0 { cke: u16 = 10, slice: u16 = 11, addr: u32 = 32, __: u16 = 11 }
}

/// How often one loop runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoopWord {
    /// At most 8191. A loop of 0 does not run, but a program may add the count to such a word.
    pub iterations: u16,
    /// Bytes added to every address in each iteration.
    pub step: u32,
    /// The loop engine.
    pub engine: u8,
}

/// Which instances a group starts: each loop once, and some of them again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ParallelWord {
    /// How many loops there are, at most 127.
    pub loops: u8,
    /// The loops from this one on are copied.
    pub first_copied: u8,
    /// How many extra copies each of those gets, at most 127.
    pub copies: u8,
}

/// What each copy of a loop adds to the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OffsetWord {
    /// To every local CKE id, 10 bits.
    pub cke: u16,
    /// To every slice index, 11 bits.
    pub slice: u16,
    /// To every address.
    pub addr: u32,
}

impl LoopWord {
    /// The most iterations of a loop.
    pub const MAX_ITERATIONS: u16 = LoopBits::FULL.iterations();

    /// The register's value.
    pub fn encode(self) -> Result<u64, EncodeError> {
        let iterations = fit("iterations", self.iterations, Self::MAX_ITERATIONS)?;
        let bits = LoopBits::ZERO.with_iterations(iterations);
        Ok(bits.with_step(self.step).with_engine(self.engine).0)
    }

    /// Reads a register's value. Any bits make one.
    #[inline]
    pub const fn decode(word: u64) -> Self {
        let bits = LoopBits(word);
        Self {
            iterations: bits.iterations(),
            step: bits.step(),
            engine: bits.engine(),
        }
    }
}

impl ParallelWord {
    /// The register's value.
    pub fn encode(self) -> Result<u64, EncodeError> {
        let max = ParallelBits::FULL.loops();
        let bits = ParallelBits::ZERO
            .with_loops(fit("number of loops", self.loops, max)?)
            .with_first_copied(fit("first copied loop", self.first_copied, max)?)
            .with_copies(fit("number of copies", self.copies, max)?);
        Ok(bits.0)
    }

    /// Reads a register's value. Any bits make one.
    #[inline]
    pub const fn decode(word: u64) -> Self {
        let bits = ParallelBits(word);
        Self {
            loops: bits.loops(),
            first_copied: bits.first_copied(),
            copies: bits.copies(),
        }
    }

    /// Every instance, as its loop and its copy.
    #[inline]
    pub fn instances(self) -> impl Iterator<Item = (u8, u8)> {
        (0..=self.copies).flat_map(move |copy| {
            let first = if copy == 0 { 0 } else { self.first_copied };
            (first..self.loops).map(move |nth| (nth, copy))
        })
    }
}

impl OffsetWord {
    /// The register's value.
    pub fn encode(self) -> Result<u64, EncodeError> {
        let bits = OffsetBits::ZERO
            .with_cke(fit("CKE offset", self.cke, OffsetBits::FULL.cke())?)
            .with_slice(fit("slice offset", self.slice, OffsetBits::FULL.slice())?);
        Ok(bits.with_addr(self.addr).0)
    }

    /// Reads a register's value. Any bits make one.
    #[inline]
    pub const fn decode(word: u64) -> Self {
        let bits = OffsetBits(word);
        Self {
            cke: bits.cke(),
            slice: bits.slice(),
            addr: bits.addr(),
        }
    }
}

/// A size as two passes of a program with some loop instances, each of which moves one piece.
///
/// The main pass runs every instance. The tail has one iteration: its first loop moves `residual`
/// bytes, and any further instances a whole piece each, behind that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    /// The bytes of the main pass, which is skipped if there are none.
    pub main_bytes: u64,
    /// The loop of the main pass, on engine 0.
    pub main: LoopWord,
    /// The group of the tail, which is skipped if it has no loops.
    pub tail: ParallelWord,
    /// The length of the tail's first loop.
    pub residual: u64,
}

impl Split {
    /// Splits `size` bytes for 1 to 128 `instances` of `piece_bytes` each.
    pub fn new(size: u64, instances: u8, piece_bytes: u32) -> Result<Self, EncodeError> {
        let invalid = |field, value, expected| {
            Err(EncodeError::Invalid {
                field,
                value,
                expected,
            })
        };
        let (piece, width) = (
            u64::from(piece_bytes),
            u64::from(instances) * u64::from(piece_bytes),
        );
        if !(1..=128).contains(&instances) {
            return invalid(
                "number of loop instances",
                instances.into(),
                "from 1 to 128",
            );
        }
        if piece == 0 {
            return invalid("size of a piece", 0, "at least 1");
        }
        let step = fit("bytes of an iteration", width, u32::MAX)?;
        let max = Self::max_size(instances, piece_bytes);
        let (iterations, pieces, rest) = match size {
            _ if size > max => return Err(EncodeError::TooLong { size, max }),
            _ if size == max => (size / width - 1, instances - 1, piece),
            _ => (size / width, (size % width / piece) as u8, size % piece),
        };
        let (loops, first_copied, residual) = match (pieces, rest) {
            (0, 0) => (0, 0, 0),
            (_, 0) => (1, 0, piece),
            (0, _) => (1, 0, rest),
            (_, _) => (2, 1, rest),
        };
        Ok(Self {
            main_bytes: iterations * width,
            main: LoopWord {
                iterations: iterations as u16,
                step,
                engine: 0,
            },
            tail: ParallelWord {
                loops,
                first_copied,
                copies: pieces.saturating_sub(1),
            },
            residual,
        })
    }

    /// The largest size that such a program moves in one launch.
    pub const fn max_size(instances: u8, piece_bytes: u32) -> u64 {
        (LoopWord::MAX_ITERATIONS as u64 + 1) * instances as u64 * piece_bytes as u64
    }

    /// The four arguments, as the vendor's `CalMultiOpSize` gives them. Its successor `CalGoSize`
    /// has `main.iterations` alone as the second.
    pub fn words(self) -> Result<[u64; 4], EncodeError> {
        Ok([
            self.main_bytes,
            self.main.encode()?,
            self.tail.encode()?,
            self.residual,
        ])
    }
}
