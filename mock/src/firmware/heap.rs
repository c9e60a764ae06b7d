//! The free parts of the machine's memory that this process has taken for itself.

use std::collections::{BTreeMap, BTreeSet};

/// Free ranges, merged where they touch.
#[derive(Default)]
pub(super) struct Heap {
    /// Lengths by start.
    by_start: BTreeMap<u64, u64>,
    /// (length, start), for the best fit.
    by_len: BTreeSet<(u64, u64)>,
    /// Whether any range came back with data in it. Until then all hold zeros.
    pub(super) was_used: bool,
    /// The huge pages that small ranges share, by their start.
    pub(super) shared_pages: Vec<u64>,
}

impl Heap {
    /// The start of `len` bytes that are aligned to `align`.
    pub(super) fn take(&mut self, len: u64, align: u64) -> Option<u64> {
        let fits =
            |&&(size, start): &&(u64, u64)| start.next_multiple_of(align) + len <= start + size;
        // A few tight fits are worth trying. Beyond them, take one that fits however it is aligned.
        let tight = self.by_len.range((len, 0)..).take(8).find(fits);
        let &(size, start) = tight.or_else(|| self.by_len.range((len + align, 0)..).next())?;
        self.remove(start, size);
        let taken = start.next_multiple_of(align);
        self.insert(start, taken - start);
        self.insert(taken + len, start + size - taken - len);
        Some(taken)
    }

    pub(super) fn give(&mut self, mut start: u64, mut len: u64) {
        if let Some((&before, &size)) = self.by_start.range(..start).next_back()
            && before + size == start
        {
            self.remove(before, size);
            (start, len) = (before, len + size);
        }
        if let Some(&size) = self.by_start.get(&(start + len)) {
            self.remove(start + len, size);
            len += size;
        }
        self.insert(start, len);
    }

    fn insert(&mut self, start: u64, len: u64) {
        if len > 0 {
            self.by_start.insert(start, len);
            self.by_len.insert((len, start));
        }
    }

    fn remove(&mut self, start: u64, len: u64) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_aligned_and_merge_again_when_given_back() {
        let mut heap = Heap::default();
        heap.give(64, 4032);
        assert_eq!(heap.take(128, 1024), Some(1024));
        assert_eq!(heap.take(64, 64), Some(64));
        assert_eq!(heap.take(4032, 64), None);
        heap.give(1024, 128);
        heap.give(64, 64);
        assert_eq!(heap.take(4032, 64), Some(64));
        assert_eq!(heap.take(64, 64), None);
    }
}
