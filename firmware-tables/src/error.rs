//! Why a value has no bytes, or bytes have no value.

use crate::{Chip, DataType, ReduceOp, Reduction};

/// A value that a descriptor cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum EncodeError {
    #[error("{field} {value} does not fit in {bits} bits")]
    TooWide {
        field: &'static str,
        value: u64,
        bits: u32,
    },
    #[error("{field} is {value}, but must be {expected}")]
    Invalid {
        field: &'static str,
        value: u64,
        expected: &'static str,
    },
    #[error("the {chip} has no {feature}")]
    Unsupported { chip: Chip, feature: &'static str },
    #[error("{engine} has no {reduction}")]
    Reduction {
        engine: &'static str,
        reduction: Reduction,
    },
    #[error("{engine} has no {reduction} that gives {output}")]
    Conversion {
        engine: &'static str,
        reduction: Reduction,
        output: DataType,
    },
    #[error("{size} bytes are above the {max} that one launch may move")]
    TooLong { size: u64, max: u64 },
    #[error(transparent)]
    Refused(DecodeError),
}

/// Bytes that a chip would refuse, or that the model does not execute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum DecodeError {
    #[error("SQE type {0} is unknown or not modelled")]
    SqeType(u8),
    #[error("opcode {0:#x} is unknown or not modelled")]
    Opcode(u8),
    #[error("{field} is {value}, which is not modelled")]
    Unmodelled { field: &'static str, value: u64 },
    #[error("{field} is {value}, but must be from {min} to {max}")]
    OutOfRange {
        field: &'static str,
        value: u32,
        min: u32,
        max: u32,
    },
    #[error("{field} is {value}, but must be {expected}")]
    Mismatch {
        field: &'static str,
        value: u32,
        expected: u32,
    },
    #[error("the {chip} has no {feature}")]
    Unsupported { chip: Chip, feature: &'static str },
    #[error("record_mode is {0}, but must be 0, 1, 2 or 4")]
    RecordMode(u8),
    #[error("{engine} has no reduce with type code {type_code} and operator code {op_code}")]
    ReduceCode {
        engine: &'static str,
        type_code: u8,
        op_code: u8,
    },
    #[error("{field} {addr:#x} is not a multiple of {align}")]
    Misaligned {
        field: &'static str,
        addr: u64,
        align: u8,
    },
    #[error("length {len} is not a whole number of {dtype} elements")]
    Ragged { len: u32, dtype: DataType },
    #[error("length {len} is above the {max} bytes that one request may move")]
    TooLong { len: u32, max: u32 },
    #[error("msg_len is {msg_len}, but the payload has {len} bytes")]
    MessageLength { msg_len: u32, len: u32 },
    #[error("token_en is 0, but every segment asks for its token value")]
    NoToken,
    #[error("there is no instruction of type {type} with code {code}")]
    Instruction { r#type: u16, code: u16 },
    #[error("the CCU has no {op} with dataType {type_code} and castEn {cast_code}")]
    SliceReduce {
        op: ReduceOp,
        type_code: u8,
        cast_code: u8,
    },
}

/// Checks that decoders share.
impl DecodeError {
    #[inline(always)]
    pub(crate) fn unless_zero(field: &'static str, value: impl Into<u64>) -> Result<(), Self> {
        match value.into() {
            0 => Ok(()),
            value => Err(Self::Unmodelled { field, value }),
        }
    }

    #[inline(always)]
    pub(crate) fn unless_equal<T: Into<u32>>(
        field: &'static str,
        value: T,
        expected: T,
    ) -> Result<(), Self> {
        let (value, expected) = (value.into(), expected.into());
        if value == expected {
            return Ok(());
        }
        Err(Self::Mismatch {
            field,
            value,
            expected,
        })
    }

    #[inline(always)]
    pub(crate) fn unless_within(
        field: &'static str,
        value: impl Into<u32>,
        min: u32,
        max: u32,
    ) -> Result<(), Self> {
        let value = value.into();
        if min <= value && value <= max {
            return Ok(());
        }
        Err(Self::OutOfRange {
            field,
            value,
            min,
            max,
        })
    }

    /// `align` is a power of two.
    #[inline(always)]
    pub(crate) fn unless_aligned(field: &'static str, addr: u64, align: u8) -> Result<(), Self> {
        if addr & (u64::from(align) - 1) == 0 {
            return Ok(());
        }
        Err(Self::Misaligned { field, addr, align })
    }
}
