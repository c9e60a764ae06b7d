//! The Rust types of buffer elements.

use half::{bf16, f16};
use jumar_tables::DataType;

mod sealed {
    pub trait Bytes: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable {}
}

/// A number that a [`Buffer`](crate::Buffer) can hold.
pub trait Element: Copy + sealed::Bytes {
    /// Its type at run time.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Bytes for $rust {}
        impl Element for $rust {
            const TYPE: DataType = DataType::$dtype;
        }
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
