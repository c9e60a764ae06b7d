//! Descriptors as little-endian words, and the macro that declares their bit fields.

use crate::EncodeError;

/// Bytes in a [`Slot`].
pub const SLOT_BYTES: usize = 64;

/// One entry of a ring. Bit 0 of word 0 is the lowest bit of the first byte.
pub type Slot = [u64; 8];

/// Reads a slot from bytes in memory order.
#[inline]
pub fn slot_from_bytes(bytes: &[u8; SLOT_BYTES]) -> Slot {
    let words: Slot = zerocopy::transmute!(*bytes);
    words.map(u64::from_le)
}

/// A slot's bytes in memory order.
#[inline]
pub fn slot_to_bytes(slot: &Slot) -> [u8; SLOT_BYTES] {
    zerocopy::transmute!(slot.map(u64::to_le))
}

/// The 64 bits from `bit_offset` up. Bits past the end are zero.
#[inline(always)]
pub(crate) fn read_bits(words: &[u64], bit_offset: usize) -> u64 {
    let word = |index: usize| u128::from(words.get(index).copied().unwrap_or(0));
    let index = bit_offset / 64;
    ((word(index) | word(index + 1) << 64) >> (bit_offset % 64)) as u64
}

/// Flips `bits` from `bit_offset` up, which writes them where the words are still zero.
#[inline(always)]
pub(crate) fn flip_bits(words: &mut [u64], bit_offset: usize, bits: u64) {
    let shifted = u128::from(bits) << (bit_offset % 64);
    let index = bit_offset / 64;
    if let Some(low) = words.get_mut(index) {
        *low ^= shifted as u64;
    }
    if let Some(high) = words.get_mut(index + 1) {
        *high ^= (shifted >> 64) as u64;
    }
}

/// Passes `value` if it is at most `max`, a field of a `FULL` word. Setters panic on wider values.
#[inline(always)]
pub(crate) fn fit<V: Copy + Into<u64>, F: Into<u64> + TryFrom<V>>(
    field: &'static str,
    value: V,
    max: F,
) -> Result<F, EncodeError> {
    let max = max.into();
    match F::try_from(value) {
        Ok(narrow) if value.into() <= max => Ok(narrow),
        _ => Err(EncodeError::TooWide {
            field,
            value: value.into(),
            bits: max.count_ones(),
        }),
    }
}

/// The names and widths of a word's fields, from its lowest bit up.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct WordTable {
    pub bit_offset: usize,
    pub fields: &'static [(&'static str, u32)],
}

/// Declares runs of bit fields, each as `Name: integer @ first bit { field: type = width, .. }`.
///
/// Each becomes a `bitfield` struct that knows its place in a descriptor, and a table for the
/// field view. A field named `__` is a gap, which another word of the same descriptor may fill.
macro_rules! words {
    ($(
        $(#[$doc:meta])*
        $name:ident: $int:ident @ $bit_offset:literal {
            $($field:ident: $type:ident = $bits:tt),+ $(,)?
        }
    )+) => {$(
        $(#[$doc])*
        #[bitfield_struct::bitfield(
            $int, new = false, default = false, debug = false, conversion = false
        )]
        pub(crate) struct $name {$(
            #[bits($bits)]
            #[inline(always)]
            #[allow(dead_code)]
            pub $field: $type,
        )+}

        #[allow(dead_code)]
        impl $name {
            pub const ZERO: Self = Self(0);
            /// Every field at its largest value.
            pub const FULL: Self = Self($int::MAX);
            pub const TABLE: $crate::word::WordTable = $crate::word::WordTable {
                bit_offset: $bit_offset,
                fields: &[$((stringify!($field), $bits)),+],
            };

            #[inline(always)]
            pub fn read(words: &[u64]) -> Self {
                Self($crate::word::read_bits(words, $bit_offset) as $int)
            }

            /// Writes this word, once, into a descriptor that started as zeros.
            #[inline(always)]
            pub fn write(self, words: &mut [u64]) {
                $crate::word::flip_bits(words, $bit_offset, self.0.into());
            }
        }
    )+};
}
pub(crate) use words;
