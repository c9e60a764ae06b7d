//! Element types, and arithmetic that rounds as PyTorch's does on a CPU.

use jumar::{bf16, f16};

use crate::abi::Enum;
use crate::abi::constants::*;
use crate::refusal::{Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    /// With its size in bytes, as the next.
    Signed(usize),
    Unsigned(usize),
    F16,
    Bf16,
    F32,
    F64,
    /// A type that is only ever copied.
    Opaque {
        code: Enum,
        size: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    Float(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Multiply,
    Divide,
    DivideTruncating,
    Greater,
}

impl Element {
    pub fn from_code(code: Enum) -> Result<Self> {
        let opaque = |size| Self::Opaque { code, size };
        Ok(match code {
            ACL_BOOL => Self::Bool,
            ACL_INT8 => Self::Signed(1),
            ACL_INT16 => Self::Signed(2),
            ACL_INT32 => Self::Signed(4),
            ACL_INT64 => Self::Signed(8),
            ACL_UINT8 => Self::Unsigned(1),
            ACL_UINT16 => Self::Unsigned(2),
            ACL_UINT32 => Self::Unsigned(4),
            ACL_UINT64 => Self::Unsigned(8),
            ACL_FLOAT16 => Self::F16,
            ACL_BF16 => Self::Bf16,
            ACL_FLOAT => Self::F32,
            ACL_DOUBLE => Self::F64,
            ACL_HIFLOAT8..=ACL_FLOAT8_E8M0 => opaque(1),
            ACL_COMPLEX32 => opaque(4),
            ACL_COMPLEX64 => opaque(8),
            ACL_COMPLEX128 => opaque(16),
            _ => refuse!(
                Code(super::NO_SUCH_FORM),
                "the mock's kernels have no data type {code}"
            ),
        })
    }

    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Signed(size) | Self::Unsigned(size) | Self::Opaque { size, .. } => size,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub fn check_is_number(self) -> Result<()> {
        if let Self::Opaque { code, .. } = self {
            refuse!(
                Code(super::NO_SUCH_FORM),
                "the mock only copies data type {code}"
            );
        }
        Ok(())
    }

    /// Reads the first element of `bytes`, which must be a number.
    pub fn decode(self, bytes: &[u8]) -> Number {
        let (mut word, size) = ([0; 8], self.size());
        word[..size].copy_from_slice(&bytes[..size]);
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * size);
        match self {
            Self::Bool => Number::Int((bits != 0).into()),
            Self::Signed(_) => Number::Int((((bits << unused) as i64) >> unused).into()),
            Self::Unsigned(_) | Self::Opaque { .. } => Number::Int(bits.into()),
            Self::F16 => Number::Float(f16::from_bits(bits as u16).into()),
            Self::Bf16 => Number::Float(bf16::from_bits(bits as u16).into()),
            Self::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Number::Float(f64::from_bits(bits)),
        }
    }

    /// Writes the first element of `bytes`. An integer that is too wide wraps.
    pub fn encode(self, number: Number, bytes: &mut [u8]) {
        let bits: u64 = match self {
            Self::Bool => (number.double() != 0.0).into(),
            Self::Signed(_) | Self::Unsigned(_) | Self::Opaque { .. } => match number {
                Number::Int(int) => int as u64,
                Number::Float(float) => float as i128 as u64,
            },
            Self::F16 => f16::from_f32(number.single()).to_bits().into(),
            Self::Bf16 => bf16::from_f32(number.single()).to_bits().into(),
            Self::F32 => number.single().to_bits().into(),
            Self::F64 => number.double().to_bits(),
        };
        bytes[..self.size()].copy_from_slice(&bits.to_le_bytes()[..self.size()]);
    }
}

impl Number {
    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Self::Int(left.wrapping_add(right)),
            _ => Self::Float(self.double() + other.double()),
        }
    }

    fn single(self) -> f32 {
        match self {
            Self::Int(int) => int as f32,
            Self::Float(float) => float as f32,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Float(float) => float,
        }
    }
}

impl Operator {
    /// The result for an element of type `to`.
    pub fn apply(self, left: Number, right: Number, to: Element) -> Result<Number> {
        if let (Number::Int(left), Number::Int(right), false) = (left, right, to.is_float()) {
            return Ok(Number::Int(match self {
                Self::Add => left.wrapping_add(right),
                Self::Multiply => left.wrapping_mul(right),
                Self::Greater => (left > right).into(),
                _ if right == 0 => refuse!(Invalid, "an integer is divided by zero"),
                Self::Divide | Self::DivideTruncating => left / right,
            }));
        }
        // Narrower floats are computed as `f32`.
        let round = |number: Number| match to {
            Element::F16 | Element::Bf16 | Element::F32 => number.single().into(),
            _ => number.double(),
        };
        let (left, right) = (round(left), round(right));
        Ok(match self {
            Self::Add => Number::Float(left + right),
            Self::Multiply => Number::Float(left * right),
            Self::Divide => Number::Float(left / right),
            Self::DivideTruncating => Number::Float(round(Number::Float(left / right)).trunc()),
            Self::Greater => Number::Int((left > right).into()),
        })
    }
}
