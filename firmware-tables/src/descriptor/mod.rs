//! Any descriptor as a list of named fields, whatever their values.
//!
//! ```
//! use jumar_tables::Chip;
//! use jumar_tables::descriptor::{Descriptor, Kind, Layout};
//!
//! let layout = Layout::named(Chip::Ascend950, "notify-wait").unwrap();
//! let built = Descriptor::from_fields(layout, [("type", 7), ("notify_id", 12)]).unwrap();
//!
//! let read = Descriptor::identify(Kind::Sqe, Chip::Ascend950, built.bytes()).unwrap();
//! assert_eq!(read.layout().name(), "notify-wait");
//! assert_eq!(read.get("notify_id"), Some(12));
//! ```

mod layout;
mod meaning;

pub(crate) use layout::layouts;
pub use layout::{Field, Layout};

use core::fmt;

use crate::stars::is_v2;
use crate::word::{flip_bits, read_bits};
use crate::{Chip, SLOT_BYTES, ccu, roce, stars, ub};

/// The ring or memory that some bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A STARS submission queue.
    Sqe,
    /// A STARS completion queue.
    Cqe,
    /// A jetty's send ring.
    UbWqe,
    /// A UB completion queue.
    UbCqe,
    /// A queue pair's send ring.
    RoceWqe,
    /// A RoCE completion queue.
    RoceCqe,
    /// A CCU's instruction memory.
    Ccu,
}

impl Kind {
    /// Every kind, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::Sqe,
        Self::Cqe,
        Self::UbWqe,
        Self::UbCqe,
        Self::RoceWqe,
        Self::RoceCqe,
        Self::Ccu,
    ];

    /// The name on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sqe => "sqe",
            Self::Cqe => "cqe",
            Self::UbWqe => "ub-wqe",
            Self::UbCqe => "ub-cqe",
            Self::RoceWqe => "roce-wqe",
            Self::RoceCqe => "roce-cqe",
            Self::Ccu => "ccu",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Bytes that cannot be a descriptor of the kind asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum IdentifyError {
    #[error("the {chip} has no {kind}")]
    NotOnChip { kind: Kind, chip: Chip },
    #[error(
        "got {len} {}, but {name} takes {} on the {chip}",
        if *len == 1 { "byte" } else { "bytes" },
        Alternatives(expected)
    )]
    Length {
        name: &'static str,
        chip: Chip,
        len: usize,
        expected: &'static [usize],
    },
}

/// A value that no field of a layout takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum FieldError<'a> {
    #[error("{layout} has no field {field}")]
    Unknown {
        layout: &'static str,
        field: &'a str,
    },
    #[error("{field} {value} does not fit in {bits} bits")]
    TooWide {
        field: &'a str,
        value: u64,
        bits: u32,
    },
}

struct Alternatives<'a>(&'a [usize]);

impl fmt::Display for Alternatives<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, number) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { " or " };
            write!(f, "{separator}{number}")?;
        }
        Ok(())
    }
}

/// The largest layout takes two slots.
const MAX_BYTES: usize = 2 * SLOT_BYTES;
type Words = [u64; MAX_BYTES / 8];

/// A descriptor's bytes, with the layout that gives them names.
#[derive(Clone, PartialEq, Eq)]
pub struct Descriptor {
    layout: &'static Layout,
    bytes: [u8; MAX_BYTES],
}

impl Descriptor {
    /// Finds out which descriptor `bytes` are. An SQE of unknown type is an `unknown-sqe`, and
    /// likewise `unknown-ub-wqe` and `unknown-ccu`: they have only their header's fields.
    ///
    /// `bytes` may stop after the part that is written, or run to the end of the last slot.
    pub fn identify(kind: Kind, chip: Chip, bytes: &[u8]) -> Result<Self, IdentifyError> {
        let words = to_words(padded(bytes, MAX_BYTES));
        let layout = match (kind, is_v2(chip)) {
            (Kind::Sqe, _) => stars::layout::identify_sqe(chip, &words),
            (Kind::Cqe, true) => &stars::layout::CQE_V2,
            (Kind::Cqe, false) => &stars::layout::CQE_V1,
            (Kind::UbWqe, true) => ub::layout::identify_wqe(&words),
            (Kind::UbCqe, true) => &ub::layout::CQE,
            (Kind::RoceWqe, false) => roce::layout::identify_wqe(&words),
            (Kind::RoceCqe, false) => &roce::layout::CQE,
            (Kind::Ccu, true) => ccu::layout::identify(words[0] as u16),
            _ => return Err(IdentifyError::NotOnChip { kind, chip }),
        };
        let expected = accepted_lengths(kind, layout, &words);
        if !expected.contains(&bytes.len()) {
            return Err(IdentifyError::Length {
                name: layout.name,
                chip,
                len: bytes.len(),
                expected,
            });
        }
        let bytes = padded(bytes, layout.size_bytes);
        Ok(Self { layout, bytes })
    }

    /// Builds a descriptor in which all other bits are zero. Nothing is implied by the layout, not
    /// even its type or opcode.
    pub fn from_fields<'a>(
        layout: &'static Layout,
        values: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> Result<Self, FieldError<'a>> {
        let bytes = [0; MAX_BYTES];
        let mut values = values.into_iter();
        values.try_fold(Self { layout, bytes }, |descriptor, (name, value)| {
            descriptor.with(name, value)
        })
    }

    /// Replaces one field's value.
    pub fn with(mut self, name: &str, value: u64) -> Result<Self, FieldError<'_>> {
        let field = self.layout.field(name).ok_or(FieldError::Unknown {
            layout: self.layout.name,
            field: name,
        })?;
        if value > field.max() {
            return Err(FieldError::TooWide {
                field: name,
                value,
                bits: field.bit_width,
            });
        }
        let mut words = self.words();
        flip_bits(&mut words, field.bit_offset, self.read(field) ^ value);
        self.bytes = zerocopy::transmute!(words.map(u64::to_le));
        Ok(self)
    }

    /// Which descriptor this is.
    pub const fn layout(&self) -> &'static Layout {
        self.layout
    }

    /// The layout's size in bytes, in memory order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.layout.size_bytes]
    }

    /// The value of the field of that name.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.layout.field(name).map(|field| self.read(field))
    }

    /// Every field with its value, from bit 0 up.
    pub fn fields(&self) -> impl Iterator<Item = (Field, u64)> {
        self.layout.fields().map(|field| (field, self.read(field)))
    }

    /// The offsets of bits that are set, but belong to no field.
    pub fn stray_bits(&self) -> impl Iterator<Item = usize> + use<> {
        let mut words = self.words();
        for (field, value) in self.fields() {
            flip_bits(&mut words, field.bit_offset, value);
        }
        (0..8 * MAX_BYTES).filter(move |&bit| read_bits(&words, bit) & 1 != 0)
    }

    fn words(&self) -> Words {
        to_words(self.bytes)
    }

    fn read(&self, field: Field) -> u64 {
        read_bits(&self.words(), field.bit_offset) & field.max()
    }
}

/// Shows only the name, since the bytes may hold a token.
impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descriptor")
            .field("layout", &self.layout.name)
            .finish_non_exhaustive()
    }
}

/// At most `limit` of `bytes`, then zeros.
fn padded(bytes: &[u8], limit: usize) -> [u8; MAX_BYTES] {
    core::array::from_fn(|index| match bytes.get(index) {
        Some(&byte) if index < limit => byte,
        _ => 0,
    })
}

fn to_words(bytes: [u8; MAX_BYTES]) -> Words {
    let words: Words = zerocopy::transmute!(bytes);
    words.map(u64::from_le)
}

fn accepted_lengths(kind: Kind, layout: &'static Layout, words: &Words) -> &'static [usize] {
    match kind {
        Kind::Sqe if *layout == stars::layout::UB_DIRECT => &[64, 128, 160, 192],
        Kind::Cqe if *layout == stars::layout::CQE_V2 => &[20, 32],
        Kind::UbWqe => {
            let first = core::array::from_fn(|index| words[index]);
            match (layout.size_bytes, ub::extra_blocks(&first)) {
                (SLOT_BYTES, 0) => &[64],
                (SLOT_BYTES, 1) => &[64, 128],
                (SLOT_BYTES, 2) => &[64, 192],
                (SLOT_BYTES, _) => &[64, 256],
                (_, 0 | 1) => &[96, 128],
                (_, 2) => &[96, 128, 192],
                (_, _) => &[96, 128, 256],
            }
        }
        Kind::RoceWqe => &[48, 64],
        _ => core::slice::from_ref(&layout.size_bytes),
    }
}
