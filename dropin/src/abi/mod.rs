//! The vendor's types and constants.
//!
//! Names are the vendor's, in Rust's case, with `_` for the dot of a nested field. A field that
//! starts with `_` covers bytes that the drop-in leaves alone. Enums and flags are integers, since
//! a caller can pass any value. A field named `bits` holds the bit-fields of [`bits`].

/// Declares C structs, and lists their fields for the tests.
macro_rules! structs {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy, zerocopy::FromBytes)]
            #[repr(C)]
            $(#[$meta])*
            pub struct $name { $(pub $field: $type),* }
        )*

        #[cfg(test)]
        pub const STRUCTS: &[super::tests::Struct] = &[$(super::tests::Struct {
            name: stringify!($name),
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
            ),*],
        }),*];
    };
}

pub mod bits;
pub mod ccu;
pub mod constants;
pub mod hccl;
mod pointers;
pub mod roce;
pub mod runtime;
#[cfg(test)]
pub mod tests;
pub mod ub;

pub use pointers::{Addr, Callback, Char, Enum, Out, Ptr};
