//! Moves the data of consecutive descriptors in one pass over memory.
//!
//! Passes over memory decide how long a large collective takes. So an engine hands its transfers to
//! a [`Mover`], which gathers those that reduce into one range and then copy it on, and runs them
//! tile by tile. The result is that of running them one by one. The engine finishes the burst
//! before it does anything that a program could observe.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering};

use arrayvec::ArrayVec;
use jumar_tables::Reduction;

use super::kernels::{self, Fold, MAX_SOURCES};
use crate::map::{Bytes, Map};
use crate::watch::Deed;

/// A burst that touches this much is worth waking another core for what else is ready.
const LONG_WORK_BYTES: usize = 64 << 10;
/// Shorter ranges stay in cache between passes anyway.
const TILE_FROM_BYTES: usize = 64 << 10;
const TILE_BYTES: usize = 2 << 10;
/// Where this much is written between two writes of a range, the cache cannot keep it.
const STREAM_FROM_BYTES: u64 = 24 << 20;
const MAX_RANGES: usize = 64;

/// Two ranges of one length that do not overlap.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    from: Bytes<'a>,
    to: Bytes<'a>,
    reduce: Option<Kernel>,
}

/// How a transfer reduces. It is whole words, since a transfer is copied just after it was made,
/// and a CPU stalls on reading a word that was written byte by byte.
#[derive(Clone, Copy)]
struct Kernel {
    fold: Fold,
    element_bytes: usize,
}

impl Kernel {
    #[inline]
    fn fits(self, range: Bytes<'_>) -> bool {
        (range.start().addr().get() | range.len()) & (self.element_bytes - 1) == 0
    }

    /// Two reductions that share their code give the same bits.
    #[inline]
    fn equals(self, other: Self) -> bool {
        std::ptr::fn_addr_eq(self.fold, other.fold) && self.element_bytes == other.element_bytes
    }
}

/// Why two ranges make no [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BadTransfer {
    Overlap,
    Reduction,
}

impl<'a> Transfer<'a> {
    #[inline]
    pub(super) fn bytes(&self) -> u64 {
        self.to.len() as u64
    }

    pub(super) fn deed(&self) -> Deed<'a> {
        Deed::Moved(self.from, self.to, self.reduce.is_some())
    }

    /// Spoils the result where no rounding hides it: in a float that is the top of the exponent.
    #[cold]
    pub(super) fn flip_a_bit(&self) {
        if let Some(last) = self.to.atomics::<AtomicU8>().last() {
            last.fetch_xor(0x40, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn new(
        from: Bytes<'a>,
        to: Bytes<'a>,
        reduce: Option<Reduction>,
    ) -> Result<Self, BadTransfer> {
        if from.overlaps(to) || from.len() != to.len() {
            return Err(BadTransfer::Overlap);
        }
        let kernel = |reduction: Reduction| {
            let element_bytes = reduction.dtype.size() as usize;
            let kernel = kernels::fold(reduction).map(|fold| Kernel {
                fold,
                element_bytes,
            });
            (kernel.filter(|it| it.fits(from) && it.fits(to))).ok_or(BadTransfer::Reduction)
        };
        let reduce = reduce.map(kernel).transpose()?;
        Ok(Self { from, to, reduce })
    }
}

impl std::fmt::Display for BadTransfer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Overlap => "its source and its destination overlap",
            Self::Reduction => "its reduce is not over whole, aligned elements of a known type",
        })
    }
}

pub(super) struct Mover<'a> {
    /// Folded in order into the first target. Empty when there is no burst.
    sources: ArrayVec<Bytes<'a>, MAX_RANGES>,
    /// The first gets the result, and the others a copy of it.
    targets: ArrayVec<Bytes<'a>, MAX_RANGES>,
    reduce: Option<Kernel>,
    /// Whether the only source still holds what the first target does.
    source_is_twin: bool,
    map: &'a Map,
    before_long_work: &'a dyn Fn(),
    did_long_work: bool,
}

impl<'a> Mover<'a> {
    #[inline]
    pub(super) fn new(map: &'a Map, before_long_work: &'a dyn Fn()) -> Self {
        Self {
            sources: ArrayVec::new(),
            targets: ArrayVec::new(),
            reduce: None,
            source_is_twin: false,
            map,
            before_long_work,
            did_long_work: false,
        }
    }

    #[inline]
    pub(super) fn did_long_work(&self) -> bool {
        self.did_long_work
    }

    /// Notes that the turn comes to touch `bytes`, by other means than a burst.
    #[inline]
    pub(super) fn expect_work(&mut self, bytes: usize) {
        if bytes >= LONG_WORK_BYTES && !std::mem::replace(&mut self.did_long_work, true) {
            (self.before_long_work)();
        }
    }

    /// Adds `transfer` to the burst, if it fits the pattern. It always fits an empty one.
    #[inline(always)]
    pub(super) fn offer(&mut self, transfer: Transfer<'a>) -> bool {
        let Transfer { from, to, reduce } = transfer;
        let Some(&result) = self.targets.first() else {
            self.sources.extend(reduce.map(|_| to));
            self.sources.push(from);
            self.targets.push(to);
            (self.reduce, self.source_is_twin) = (reduce, reduce.is_none());
            return true;
        };
        if let Some(kernel) = reduce {
            let agrees = self.reduce.is_none_or(|own| own.equals(kernel));
            let is_folding = self.targets.len() == 1 && !self.sources.is_full();
            // The first source came as a plain copy, which need not have been aligned.
            let fits = to == result && agrees && is_folding && kernel.fits(self.sources[0]);
            if fits {
                self.sources.push(from);
                (self.reduce, self.source_is_twin) = (reduce, false);
            }
            return fits;
        }
        let has_result = from == result || (self.source_is_twin && from == self.sources[0]);
        let fits = has_result && !to.overlaps(result) && !self.targets.is_full();
        if fits {
            self.targets.push(to);
            self.source_is_twin &= !to.overlaps(self.sources[0]);
        }
        fits
    }

    /// Moves the burst's data, if there is one.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        if !self.targets.is_empty() {
            self.execute();
            self.sources.clear();
            self.targets.clear();
        }
    }

    fn execute(&mut self) {
        if !self.map.mode.moves_data() {
            return;
        }
        let len = self.targets[0].len();
        if len * (self.sources.len() + self.targets.len()) >= LONG_WORK_BYTES {
            self.did_long_work = true;
            (self.before_long_work)();
        }
        if len < TILE_FROM_BYTES || !self.can_tile() {
            return self.run_cached(0, len);
        }
        match (
            self.outlasts_cache(len),
            self.sources.len() + self.targets.len(),
        ) {
            (true, _) => self.run_streamed(len),
            (false, 2) => self.run_cached(0, len),
            (false, _) => {
                let tile = 8 * TILE_BYTES;
                (0..len)
                    .step_by(tile)
                    .for_each(|at| self.run_cached(at, tile.min(len - at)));
            }
        }
    }

    /// Whether the targets have left the cache since they were last written, as they will again.
    fn outlasts_cache(&self, len: usize) -> bool {
        let recency = &self.map.header().recency;
        let bytes = (len * self.targets.len()) as u64;
        let now = recency.written.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let last_target = self.targets[self.targets.len() - 1];
        let place = self.map.offset_of(last_target.start().as_ptr());
        let hash = place.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let last = &recency.written_at[hash as usize % recency.written_at.len()];
        now.saturating_sub(last.swap(now, Ordering::Relaxed)) >= STREAM_FROM_BYTES
    }

    /// Whether no tile's stores can reach another tile, or the same bytes twice.
    fn can_tile(&self) -> bool {
        let ranges = || self.sources.iter().chain(&self.targets);
        let is_apart =
            |target: &Bytes| ranges().all(|range| range == target || !range.overlaps(*target));
        let is_single = |target| self.targets.iter().filter(|&it| it == target).count() == 1;
        self.targets.iter().all(|it| is_apart(it) && is_single(it))
    }

    /// Runs the burst on bytes `at..at + len` of each range.
    #[inline]
    fn run_cached(&self, at: usize, len: usize) {
        let result = place(self.targets[0], at);
        self.combine(result, at, len);
        for &target in &self.targets[1..] {
            // SAFETY: both lie in their ranges, and the submitter rules out racing accesses.
            unsafe { kernels::copy(place(target, at), result, len) };
        }
    }

    /// Runs the whole burst with stores that bypass the cache.
    fn run_streamed(&self, len: usize) {
        #[repr(align(64))]
        struct Tile(MaybeUninit<[u8; TILE_BYTES]>);
        let mut tile = Tile(MaybeUninit::uninit());
        let is_source = |target| self.sources.contains(target);
        let in_place: ArrayVec<bool, MAX_RANGES> = self.targets.iter().map(is_source).collect();
        // With short tiles the CPU reads the next while it writes the last. But it cannot follow
        // very many sources at once.
        let is_short = (2..=MAX_SOURCES).contains(&self.sources.len());
        let tile_bytes = TILE_BYTES / if is_short { 4 } else { 1 };
        for at in (0..len).step_by(tile_bytes) {
            let len = tile_bytes.min(len - at);
            let mut result = place(self.sources[0], at);
            if self.reduce.is_some() {
                result = tile.0.as_mut_ptr().cast();
                self.combine(result, at, len);
            }
            for (&target, &in_place) in self.targets.iter().zip(&in_place) {
                // What was just read is in the cache already, so bypassing it would gain nothing.
                let store = if in_place {
                    kernels::copy
                } else {
                    kernels::stream_copy
                };
                // SAFETY: as in `run_cached`. `result` has `len` bytes, and only a target that is
                // also a source can overlap it. Nothing reads a streamed target before the fence.
                unsafe { store(place(target, at), result, len) };
            }
        }
        kernels::stream_fence();
    }

    /// Folds or copies bytes `at..at + len` of the sources to `result`, which is the same part of
    /// the first target or a tile of our own.
    #[inline]
    fn combine(&self, result: *mut u8, at: usize, len: usize) {
        let mut partial = place(self.sources[0], at);
        let Some(Kernel { fold, .. }) = self.reduce else {
            // SAFETY: as in `run_cached`.
            return unsafe { kernels::copy(result, partial, len) };
        };
        for group in self.sources[1..].chunks(MAX_SOURCES - 1) {
            let mut operands = [partial.cast_const(); MAX_SOURCES];
            for (operand, &source) in operands[1..].iter_mut().zip(group) {
                *operand = place(source, at);
            }
            // SAFETY: as in `run_cached`. `Transfer::new` saw whole, aligned elements, and that
            // each source is apart from the first target, unless it is that target.
            unsafe { fold(result, &operands[..=group.len()], len) };
            partial = result;
        }
    }
}

#[inline]
fn place(range: Bytes<'_>, at: usize) -> *mut u8 {
    range.start().as_ptr().wrapping_add(at)
}
