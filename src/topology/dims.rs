//! A logical shape, and the groups and rings along its dimensions.

use std::fmt;
use std::str::FromStr;

use super::MAX_RANKS;
use super::text::quote;

/// The most dimensions that a shape can have.
pub const MAX_DIMENSIONS: usize = 16;

/// Why a shape cannot be made, or cannot answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DimsError {
    /// A part of the text is not a size.
    #[error(
        "found {}, expected sizes of 1 to {MAX_RANKS} joined by x, such as 4x2x8",
        quote(.0)
    )]
    Syntax(String),
    /// There are no dimensions, or too many.
    #[error("a shape has 1 to {MAX_DIMENSIONS} dimensions, not {0}")]
    DimensionCount(usize),
    /// This dimension has no ranks.
    #[error("dimension {0} has size 0, expected at least 1")]
    EmptyDimension(usize),
    /// The product of these sizes is too large.
    #[error("a shape has at most {MAX_RANKS} ranks, and {} has more", joined(.0))]
    TooManyRanks(Vec<u32>),
    /// A rank, dimension or index is too large.
    #[error("{what} {value} is out of range, expected 0 to {}", count - 1)]
    OutOfRange {
        /// `rank`, `dimension` or `index`.
        what: &'static str,
        /// What was asked for.
        value: usize,
        /// How many there are.
        count: usize,
    },
    /// The rank is not in the group.
    #[error("rank {rank} is not among the {group}")]
    NotAMember {
        /// The rank.
        rank: u32,
        /// The group.
        group: Group,
    },
}

impl From<DimsError> for jumar_hal::Error {
    fn from(error: DimsError) -> Self {
        jumar_hal::ErrorKind::InvalidArgument.because(error)
    }
}

fn check_below(what: &'static str, value: usize, count: usize) -> Result<(), DimsError> {
    if value < count {
        return Ok(());
    }
    Err(DimsError::OutOfRange { what, value, count })
}

fn joined(sizes: &[u32]) -> String {
    Vec::from_iter(sizes.iter().map(u32::to_string)).join("x")
}

/// Ranks arranged in a box, with dimension 0 varying fastest. It says who talks to whom, and
/// nothing of the links between them.
///
/// ```
/// use jumar::topology::{Dims, Direction};
///
/// let dims: Dims = "4x2x8".parse()?;
/// let column = dims.group(13, 2)?;
/// assert_eq!(Vec::from_iter(column.members()), [5, 13, 21, 29, 37, 45, 53, 61]);
/// assert_eq!(column.receiver(61, Direction::Clockwise)?, 5);
/// # Ok::<(), jumar::topology::DimsError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dims(Box<[u32]>);

impl Dims {
    /// A shape of 1 to [`MAX_DIMENSIONS`] dimensions and 1 to [`MAX_RANKS`] ranks.
    pub fn new(sizes: &[u32]) -> Result<Self, DimsError> {
        if !(1..=MAX_DIMENSIONS).contains(&sizes.len()) {
            return Err(DimsError::DimensionCount(sizes.len()));
        }
        if let Some(dimension) = sizes.iter().position(|&size| size == 0) {
            return Err(DimsError::EmptyDimension(dimension));
        }
        if sizes.iter().copied().fold(1, u32::saturating_mul) as usize > MAX_RANKS {
            return Err(DimsError::TooManyRanks(sizes.into()));
        }
        Ok(Self(sizes.into()))
    }

    /// The size of each dimension.
    pub fn sizes(&self) -> &[u32] {
        &self.0
    }

    /// The product of the sizes.
    pub fn ranks(&self) -> u32 {
        self.0.iter().product()
    }

    /// The ranks that differ from `rank` in `dimension` alone, `rank` among them.
    pub fn group(&self, rank: u32, dimension: usize) -> Result<Group, DimsError> {
        check_below("rank", rank as usize, self.ranks() as usize)?;
        check_below("dimension", dimension, self.0.len())?;
        let (stride, size) = (self.0[..dimension].iter().product(), self.0[dimension]);
        let base = rank - rank / stride % size * stride;
        Ok(Group { base, stride, size })
    }
}

impl FromStr for Dims {
    type Err = DimsError;

    fn from_str(text: &str) -> Result<Self, DimsError> {
        let size = |part: &str| {
            let is_digits = part.bytes().all(|byte| byte.is_ascii_digit());
            part.parse().ok().filter(|_| is_digits)
        };
        let sizes: Option<Vec<u32>> = text.split(['x', 'X']).map(size).collect();
        Self::new(&sizes.ok_or_else(|| DimsError::Syntax(text.into()))?)
    }
}

impl fmt::Display for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&joined(&self.0))
    }
}

/// A way round a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Data goes to the next higher index, and from the last to the first.
    Clockwise,
    /// Data goes to the next lower index, and from the first to the last.
    Anticlockwise,
}

impl Direction {
    /// The other way round.
    pub const fn reversed(self) -> Self {
        match self {
            Self::Clockwise => Self::Anticlockwise,
            Self::Anticlockwise => Self::Clockwise,
        }
    }
}

/// Evenly spaced ranks along one dimension of a [`Dims`], which form a ring in index order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    base: u32,
    stride: u32,
    size: u32,
}

impl Group {
    /// The rank at index 0.
    pub const fn base(self) -> u32 {
        self.base
    }

    /// The step in rank from one index to the next.
    pub const fn stride(self) -> u32 {
        self.stride
    }

    /// How many members there are: at least 1.
    pub const fn size(self) -> u32 {
        self.size
    }

    /// Whether rank 0 is a member. One group of each dimension is, and can stand for the others
    /// in an estimate of time. All groups move data.
    pub const fn is_enabled(self) -> bool {
        self.base == 0
    }

    /// The ranks, by index.
    pub fn members(self) -> impl ExactSizeIterator<Item = u32> + Clone {
        (0..self.size).map(move |index| self.base + index * self.stride)
    }

    /// The rank at `index`.
    pub fn member(self, index: u32) -> Result<u32, DimsError> {
        check_below("index", index as usize, self.size as usize)?;
        Ok(self.base + index * self.stride)
    }

    /// The index of `rank`.
    pub fn index(self, rank: u32) -> Result<u32, DimsError> {
        match rank.checked_sub(self.base) {
            Some(offset) if offset % self.stride == 0 && offset / self.stride < self.size => {
                Ok(offset / self.stride)
            }
            _ => Err(DimsError::NotAMember { rank, group: self }),
        }
    }

    /// The rank that `rank` sends to in the ring. In a group of one, itself.
    pub fn receiver(self, rank: u32, direction: Direction) -> Result<u32, DimsError> {
        let places = match direction {
            Direction::Clockwise => 1,
            Direction::Anticlockwise => self.size - 1,
        };
        self.member((self.index(rank)? + places) % self.size)
    }

    /// The rank that `rank` receives from in the ring.
    pub fn sender(self, rank: u32, direction: Direction) -> Result<u32, DimsError> {
        self.receiver(rank, direction.reversed())
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { base, stride, size } = self;
        write!(f, "{size} ranks from {base} in steps of {stride}")
    }
}
