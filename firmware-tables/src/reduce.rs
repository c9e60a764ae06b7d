//! Reduce codes. All engines number the types alike, but each has its own operator codes.

use crate::{DataType, DecodeError, EncodeError, ReduceOp, Reduction};

/// What one engine reduces, and under which codes.
pub(crate) struct ReduceCodes {
    pub engine: &'static str,
    pub sum: u8,
    pub max: u8,
    pub min: u8,
    /// Bit n is set if the engine has the type with code n.
    pub types: u16,
}

pub(crate) const SIGNED_AND_FLOAT: u16 = 0b1_1100_0111;
pub(crate) const U32: u16 = 0b10_0000;
pub(crate) const UNSIGNED: u16 = 0b11_1000;

/// The type that `code` stands for, in any engine.
#[inline]
pub(crate) const fn type_of(code: u8) -> Option<DataType> {
    Some(match code {
        0 => DataType::I8,
        1 => DataType::I16,
        2 => DataType::I32,
        3 => DataType::U8,
        4 => DataType::U16,
        5 => DataType::U32,
        6 => DataType::F16,
        7 => DataType::F32,
        8 => DataType::Bf16,
        _ => return None,
    })
}

impl ReduceCodes {
    /// The operator that `code` stands for in this engine.
    #[inline]
    pub fn op_of(&self, code: u8) -> Option<ReduceOp> {
        match code {
            _ if code == self.sum => Some(ReduceOp::Sum),
            _ if code == self.max => Some(ReduceOp::Max),
            _ if code == self.min => Some(ReduceOp::Min),
            _ => None,
        }
    }

    /// The type's code and the operator's, each at most 4 bits wide.
    #[inline]
    pub fn encode(&self, reduction: Reduction) -> Result<(u8, u8), EncodeError> {
        let engine = self.engine;
        let lacking = EncodeError::Reduction { engine, reduction };
        let type_code = match reduction.dtype {
            DataType::I8 => 0,
            DataType::I16 => 1,
            DataType::I32 => 2,
            DataType::U8 => 3,
            DataType::U16 => 4,
            DataType::U32 => 5,
            DataType::F16 => 6,
            DataType::F32 => 7,
            DataType::Bf16 => 8,
            _ => return Err(lacking),
        };
        match reduction.op {
            _ if self.types >> type_code & 1 == 0 => Err(lacking),
            ReduceOp::Sum => Ok((type_code, self.sum)),
            ReduceOp::Max => Ok((type_code, self.max)),
            ReduceOp::Min => Ok((type_code, self.min)),
            ReduceOp::Prod => Err(lacking),
        }
    }

    #[inline]
    pub fn decode(&self, type_code: u8, op_code: u8) -> Result<Reduction, DecodeError> {
        match (type_of(type_code), self.op_of(op_code)) {
            (Some(dtype), Some(op)) if self.types >> type_code & 1 != 0 => {
                Ok(Reduction { dtype, op })
            }
            _ => Err(DecodeError::ReduceCode {
                engine: self.engine,
                type_code,
                op_code,
            }),
        }
    }
}

/// Refuses a reduce that does not cover whole, aligned elements at both named addresses.
#[inline]
pub(crate) fn check_elements(
    dtype: DataType,
    addrs: [(&'static str, u64); 2],
    len: u32,
) -> Result<(), DecodeError> {
    let size = dtype.size() as u8;
    for (field, addr) in addrs {
        DecodeError::unless_aligned(field, addr, size)?;
    }
    if len & (u32::from(size) - 1) != 0 {
        return Err(DecodeError::Ragged { len, dtype });
    }
    Ok(())
}
