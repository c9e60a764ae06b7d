//! Completions, and the codes that the vendor's runtime makes of failed ones.

use super::layout::{CqeErrorType, CqeHeader, CqeResult, CqeTaskV1, CqeTaskV2, CqeTimestamp};
use super::{is_v2, sqe_type};
use crate::word::fit;
use crate::{Chip, EncodeError};

/// Bits of a completion's `error_type`. The lowest one that is set decides.
pub mod error_type {
    /// The engine reported an exception, detailed in `error_code`.
    pub const EXCEPTION: u8 = 1 << 0;
    /// A bus error on the 950, a trap on the 910 family.
    pub const BUS: u8 = 1 << 1;
    /// The task ran out of time.
    pub const TIMEOUT: u8 = 1 << 2;
    /// The SQE is malformed.
    pub const MALFORMED: u8 = 1 << 3;
    /// A resource conflict.
    pub const CONFLICT: u8 = 1 << 4;
    /// Software set a status, in `error_code`.
    pub const SOFTWARE: u8 = 1 << 5;
    /// The bits that mean failure.
    pub const ANY: u8 = 0x3f;
}

/// Values of `error_code` when SDMA reports an exception.
pub mod sdma_error {
    /// Memory answered a read with an error.
    pub const READ: u32 = 0x8;
    /// A write timed out, or its address led nowhere.
    pub const WRITE: u32 = 0x9;
    /// A read timed out, or its data was poisoned.
    pub const READ_TIMEOUT: u32 = 0xa;
    /// A reduce overflowed.
    pub const OVERFLOW: u32 = 0x35;
}

/// An entry of a completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cqe {
    /// True on the ring's first lap, false on the second, and so on.
    pub phase: bool,
    /// The submission queue, 11 bits.
    pub sq_id: u16,
    /// That queue's head.
    pub sq_head: u16,
    /// The task's own.
    pub task_id: u32,
    /// The task's own. The 950 has no such field, and ignores it.
    pub stream_id: u16,
    /// Whether the task was a placeholder, whose success is always a timestamp.
    pub placeholder: bool,
    /// How the task ended.
    pub outcome: Outcome,
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded.
    Done {
        /// The task's type.
        sqe_type: u8,
    },
    /// A placeholder or an event succeeded at this time.
    Timestamp(u64),
    /// It failed.
    Failed {
        /// The task's type.
        sqe_type: u8,
        /// At least one bit of [`error_type`].
        error_type: u8,
        /// The engine's detail: one of [`sdma_error`], or a UB status.
        error_code: u32,
    },
}

impl Cqe {
    /// The entry's words. The 910 family's entry is the first two.
    #[inline]
    pub fn encode(&self, chip: Chip) -> Result<[u64; 4], EncodeError> {
        let mut words = [0; 4];
        let mut header = CqeHeader::ZERO
            .with_phase(self.phase)
            .with_place_hold(self.placeholder)
            .with_sq_id(fit("SQ id", self.sq_id, CqeHeader::FULL.sq_id())?)
            .with_sq_head(self.sq_head);
        if is_v2(chip) {
            CqeTaskV2::ZERO.with_task_id(self.task_id).write(&mut words);
        } else {
            CqeTaskV1::ZERO
                .with_stream_id(self.stream_id)
                .with_task_id(fit("task id", self.task_id, CqeTaskV1::FULL.task_id())?)
                .write(&mut words);
        }
        let result = |sqe_type| {
            fit("SQE type", sqe_type, CqeResult::FULL.sqe_type())
                .map(|sqe_type| CqeResult::ZERO.with_sqe_type(sqe_type))
        };
        match self.outcome {
            Outcome::Done { .. } if self.placeholder => {
                let feature = "completion of a placeholder without a timestamp";
                return Err(EncodeError::Unsupported { chip, feature });
            }
            Outcome::Done { sqe_type } => result(sqe_type)?.write(&mut words),
            Outcome::Timestamp(time) => {
                header.set_evt(!self.placeholder);
                CqeTimestamp::ZERO.with_timestamp(time).write(&mut words);
            }
            Outcome::Failed { error_type, .. } if error_type & error_type::ANY == 0 => {
                return Err(EncodeError::Invalid {
                    field: "error type",
                    value: error_type.into(),
                    expected: "non-zero in its low 6 bits",
                });
            }
            Outcome::Failed {
                sqe_type,
                error_type,
                error_code,
            } => {
                header.set_error_bit(true);
                let error = CqeErrorType::ZERO.with_error_type(error_type);
                error.write(&mut words);
                result(sqe_type)?
                    .with_error_code(error_code)
                    .write(&mut words);
            }
        }
        header.write(&mut words);
        Ok(words)
    }

    /// Reads an entry. Any bits make one.
    #[inline]
    pub fn decode(chip: Chip, words: &[u64; 4]) -> Self {
        let header = CqeHeader::read(words);
        let (task_id, stream_id) = if is_v2(chip) {
            (CqeTaskV2::read(words).task_id(), 0)
        } else {
            let task = CqeTaskV1::read(words);
            (task.task_id().into(), task.stream_id())
        };
        let result = CqeResult::read(words);
        let sqe_type = result.sqe_type();
        let error_type = CqeErrorType::read(words).error_type();
        let outcome = if (header.evt() || header.place_hold()) && !header.error_bit() {
            Outcome::Timestamp(CqeTimestamp::read(words).timestamp())
        } else if error_type & error_type::ANY == 0 {
            Outcome::Done { sqe_type }
        } else {
            Outcome::Failed {
                sqe_type,
                error_type,
                error_code: result.error_code(),
            }
        };
        Self {
            phase: header.phase(),
            sq_id: header.sq_id(),
            sq_head: header.sq_head(),
            task_id,
            stream_id,
            placeholder: header.place_hold(),
            outcome,
        }
    }
}

/// The code that the vendor's runtime reports for a completion, or 0 if it did not fail.
///
/// The 910 family's codes for a conflict and a software status are unknown: it gets the 950's.
#[inline]
#[doc(hidden)]
pub fn runtime_code(chip: Chip, sqe_type: u8, error_type: u8, error_code: u32) -> u32 {
    let sdma = sqe_type == sqe_type::SDMA;
    let lowest_bit = error_type & error_type.wrapping_neg() & error_type::ANY;
    match lowest_bit {
        0 => 0,
        _ if is_v2(chip) && !sdma && error_code != 0 => error_code,
        error_type::EXCEPTION if sdma => match error_code {
            sdma_error::READ => 0x220,
            sdma_error::READ_TIMEOUT => 0x221,
            sdma_error::WRITE => 0x222,
            sdma_error::OVERFLOW => sdma_error::OVERFLOW,
            _ => 0x20b,
        },
        error_type::EXCEPTION => 0x103,
        error_type::BUS if is_v2(chip) => 0x112,
        error_type::BUS => 0x104,
        error_type::TIMEOUT if sdma => 0x20c,
        error_type::TIMEOUT => 0x105,
        error_type::MALFORMED => 0x106,
        error_type::CONFLICT => 0x113,
        _ => 0x114,
    }
}
