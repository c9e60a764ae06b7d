//! Where a rank stands among the ranks of a mesh.

use std::fmt;
use std::ops::Range;

use super::invalid;
use crate::{ErrorKind, Result};

/// A rank in a line or a grid. Die 0 works along the line or the row, and die 1 along the column:
/// those ranks are the die's *axis*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    rank: usize,
    /// A line has one row.
    sides: [usize; 2],
}

impl Shape {
    /// The most ranks on an axis, which is as many as one instruction reduces.
    pub(crate) const MAX_SIDE: usize = 8;

    /// `dims` is `[ranks]` or `[columns, rows]`. Ranks count along the rows.
    pub fn new(rank: usize, dims: &[usize]) -> Result<Self> {
        let fits = dims.iter().all(|side| (2..=Self::MAX_SIDE).contains(side));
        let sides = match *dims {
            [ranks] if fits => [ranks, 1],
            [columns, rows] if fits => [columns, rows],
            _ => {
                return Err(ErrorKind::Unsupported.because(format_args!(
                    "a CCU mesh has one or two dimensions of 2 to {} ranks, not {dims:?}",
                    Self::MAX_SIDE
                )));
            }
        };
        let shape = Self { rank, sides };
        match shape.ranks() {
            ranks if rank < ranks => Ok(shape),
            ranks => Err(invalid(format_args!("rank {rank} is not one of {ranks}"))),
        }
    }

    /// The rank itself.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn ranks(self) -> usize {
        self.sides[0] * self.sides[1]
    }

    /// The dies at work: one in a line, both in a grid.
    pub fn dies(self) -> Range<u8> {
        0..1 + u8::from(self.is_grid())
    }

    /// The ranks that it has channels to.
    pub fn peers(self) -> impl Iterator<Item = usize> {
        (self.dies()).flat_map(move |die| self.others(die).map(move |at| self.rank_at(die, at)))
    }

    pub(super) fn is_grid(self) -> bool {
        self.sides[1] > 1
    }

    /// How many ranks are on the die's axis.
    pub(super) fn side(self, die: u8) -> usize {
        self.sides[usize::from(die)]
    }

    /// How far apart their numbers are.
    pub(super) fn stride(self, die: u8) -> usize {
        [1, self.sides[0]][usize::from(die)]
    }

    pub(super) fn position(self, die: u8) -> usize {
        self.rank / self.stride(die) % self.side(die)
    }

    /// The positions of its peers on the die's axis.
    pub(super) fn others(self, die: u8) -> impl Iterator<Item = usize> {
        (0..self.side(die)).filter(move |&at| at != self.position(die))
    }

    pub(super) fn rank_at(self, die: u8, position: usize) -> usize {
        self.rank + position * self.stride(die) - self.position(die) * self.stride(die)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sides {
            [ranks, 1] => write!(f, "rank {} of {ranks}", self.rank),
            [columns, rows] => write!(f, "rank {} of {columns}x{rows}", self.rank),
        }
    }
}
