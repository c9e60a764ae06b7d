//! Which programs a share holds. Its instruction space is a ring, so the oldest go first.

use std::ops::Range;

/// Where a program lies in a share, on each die alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub(super) offset: u16,
}

impl Place {
    /// The start of the share, where any program fits.
    pub const FIRST: Self = Self { offset: 0 };
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Residents {
    /// By id, the newest last.
    programs: Vec<(u64, Range<usize>)>,
}

impl Residents {
    pub(crate) fn len(&self) -> usize {
        self.programs.len()
    }

    /// Where program `id` lies, and whether it is new there. `len` is at most `space`.
    pub(crate) fn place(&mut self, id: u64, len: usize, space: usize) -> (Place, bool) {
        let place = |start: usize| Place {
            offset: start as u16,
        };
        if let Some((_, held)) = self.programs.iter().find(|program| program.0 == id) {
            return (place(held.start), false);
        }
        let next = self.programs.last().map_or(0, |newest| newest.1.end);
        let start = if next + len <= space { next } else { 0 };
        (self.programs).retain(|(_, held)| held.end <= start || start + len <= held.start);
        self.programs.push((id, start..start + len));
        (place(start), true)
    }
}
