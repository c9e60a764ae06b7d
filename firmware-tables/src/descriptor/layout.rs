//! Field tables.

use crate::stars::is_v2;
use crate::word::WordTable;
use crate::{Chip, roce, stars, ub};

/// The fields of one descriptor on one chip.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) name: &'static str,
    pub(crate) size_bytes: usize,
    pub(crate) words: &'static [WordTable],
}

/// A field's place. Bit 0 is the lowest bit of the first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// Its name, unique in its layout.
    pub name: &'static str,
    /// Its lowest bit.
    pub bit_offset: usize,
    /// From 1 to 64.
    pub bit_width: u32,
}

impl Field {
    /// The largest value that fits.
    pub(super) fn max(&self) -> u64 {
        u64::MAX >> (64 - self.bit_width)
    }
}

impl Layout {
    /// Every descriptor of a chip's rings.
    pub fn all(chip: Chip) -> impl Iterator<Item = &'static Self> {
        let tables = match is_v2(chip) {
            true => [stars::layout::ALL_V2, ub::layout::ALL],
            false => [stars::layout::ALL_V1, roce::layout::ALL],
        };
        tables.into_iter().flatten().copied()
    }

    /// The chip's descriptor of that name.
    pub fn named(chip: Chip, name: &str) -> Option<&'static Self> {
        Self::all(chip).find(|layout| layout.name == name)
    }

    /// Such as `notify-record` or `ub-write-reduce`.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The descriptor's size, with any reserved bytes at its end.
    pub const fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The fields, from bit 0 up.
    pub fn fields(&self) -> impl Iterator<Item = Field> + use<> {
        let fields_and_gaps = self.words.iter().flat_map(|word| {
            let fields = word.fields.iter();
            fields.scan(word.bit_offset, |next, &(name, bit_width)| {
                let bit_offset = *next;
                *next += bit_width as usize;
                Some(Field {
                    name: name.trim_start_matches("r#"),
                    bit_offset,
                    bit_width,
                })
            })
        });
        fields_and_gaps.filter(|field| field.name != "__")
    }

    /// The field of that name.
    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields().find(|field| field.name == name)
    }
}

/// Declares layouts as `CONSTANT "name", ..: bytes [Word, ..]`. Names on one line share the words.
macro_rules! layouts {
    ($($($constant:ident $name:literal),+: $size_bytes:literal $words:tt)+) => {$($(
        pub(crate) const $constant: Layout = Layout {
            name: $name,
            size_bytes: $size_bytes,
            words: layouts!(@tables $words),
        };
    )+)+};
    (@tables [$($word:ident),+]) => { &[$($word::TABLE),+] };
}
pub(crate) use layouts;
