//! Element types and reduce operators. Each engine has its own codes for those it knows.

use core::fmt;

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// 8-bit signed integer.
    I8,
    /// 16-bit signed integer.
    I16,
    /// 32-bit signed integer.
    I32,
    /// 64-bit signed integer.
    I64,
    /// 8-bit unsigned integer.
    U8,
    /// 16-bit unsigned integer.
    U16,
    /// 32-bit unsigned integer.
    U32,
    /// 64-bit unsigned integer.
    U64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Huawei's tapered 8-bit float. Moved, never reduced.
    Hif8,
    /// 8-bit float with 4 exponent bits. Moved, never reduced.
    F8E4M3,
    /// 8-bit float with 5 exponent bits. Moved, never reduced.
    F8E5M2,
    /// 8-bit power of two. Moved, never reduced.
    F8E8M0,
}

impl DataType {
    /// Every type, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
        Self::Hif8,
        Self::F8E4M3,
        Self::F8E5M2,
        Self::F8E8M0,
    ];

    /// Bytes in one element.
    #[inline]
    pub const fn size(self) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::Hif8 | Self::F8E4M3 | Self::F8E5M2 | Self::F8E8M0 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether elements of this type can be reduced, by an engine or by the host.
    pub const fn is_reducible(self) -> bool {
        !matches!(
            self,
            Self::Hif8 | Self::F8E4M3 | Self::F8E5M2 | Self::F8E8M0
        )
    }

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "fp16",
            Self::Bf16 => "bf16",
            Self::F32 => "fp32",
            Self::F64 => "fp64",
            Self::Hif8 => "hif8",
            Self::F8E4M3 => "fp8e4m3",
            Self::F8E5M2 => "fp8e5m2",
            Self::F8E8M0 => "fp8e8m0",
        }
    }
}

/// How two elements combine.
///
/// Integers wrap. Floats round to nearest even after every operation. A NaN operand makes the
/// maximum or minimum NaN, and -0 counts as less than +0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Addition.
    Sum,
    /// Multiplication, which no engine has.
    Prod,
    /// The greater.
    Max,
    /// The lesser.
    Min,
}

impl ReduceOp {
    /// Every operator, in the order of declaration.
    pub const ALL: &[Self] = &[Self::Sum, Self::Prod, Self::Max, Self::Min];

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Max => "max",
            Self::Min => "min",
        }
    }
}

/// An operator on a type: `destination[i] = op(destination[i], source[i])`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    /// The elements' type.
    pub dtype: DataType,
    /// The operator.
    pub op: ReduceOp,
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.op, self.dtype)
    }
}
