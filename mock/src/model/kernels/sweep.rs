//! The one loop behind every fold.

use std::array;

use super::MAX_SOURCES;
use super::isa::LINE_BYTES;
use super::operators::Operator;
use super::vector::Vector;
use crate::map::prefetch;

/// Vectors folded side by side, to hide each operation's latency and the walk over the sources.
/// The pieces of the tail add up to one byte less than this many vectors.
const UNROLL: usize = 4;
const AHEAD_BYTES: usize = 1024;

/// Folds `len` bytes. The tail goes through the same operator as the body, in part-filled vectors.
///
/// # Safety
///
/// As for [`super::Fold`], and the CPU has the instructions of `O`.
#[inline(always)]
pub(super) unsafe fn sweep<O: Operator>(dst: *mut u8, sources: &[*const u8], len: usize) {
    debug_assert!((2..=MAX_SOURCES).contains(&sources.len()));
    let is_wide = const { size_of::<O::Vector>() == 32 };
    let block_bytes = const { UNROLL * size_of::<O::Vector>() };
    // SAFETY: the blocks cover the high bits of `len`, and each piece one of its low bits, so every
    // step is within the caller's ranges. Only a wide vector is asked to hold 32 bytes.
    unsafe {
        let mut offset = 0;
        while offset < len - len % block_bytes {
            // Narrow floats take so many instructions that the CPU would not look far enough ahead.
            if O::ELEMENT_BYTES == 2 {
                for source in sources {
                    let ahead = source.wrapping_add(offset + AHEAD_BYTES);
                    (0..block_bytes / LINE_BYTES).for_each(|line| {
                        prefetch(ahead.wrapping_add(line * LINE_BYTES));
                    });
                }
            }
            if is_wide {
                step::<O, UNROLL, 32>(dst, sources, offset);
            } else {
                step::<O, UNROLL, 16>(dst, sources, offset);
            }
            offset += block_bytes;
        }
        if is_wide {
            piece::<O, 2, 32>(dst, sources, len);
            piece::<O, 1, 32>(dst, sources, len);
        } else {
            piece::<O, 2, 16>(dst, sources, len);
        }
        piece::<O, 1, 16>(dst, sources, len);
        piece::<O, 1, 8>(dst, sources, len);
        piece::<O, 1, 4>(dst, sources, len);
        piece::<O, 1, 2>(dst, sources, len);
        piece::<O, 1, 1>(dst, sources, len);
    }
}

/// Folds the `VECTORS * BYTES` bytes that this bit of `len` stands for, if it is set.
///
/// # Safety
///
/// As for [`sweep`], and a vector of `O` has at least `BYTES` bytes.
#[inline(always)]
unsafe fn piece<O: Operator, const VECTORS: usize, const BYTES: usize>(
    dst: *mut u8,
    sources: &[*const u8],
    len: usize,
) {
    let bit = VECTORS * BYTES;
    if BYTES >= O::ELEMENT_BYTES && len & bit != 0 {
        // SAFETY: the offset is the higher bits of `len`, so the piece ends at or before `len`.
        unsafe { step::<O, VECTORS, BYTES>(dst, sources, len & !(2 * bit - 1)) }
    }
}

/// Folds `VECTORS` vectors that hold `BYTES` bytes each. It reads every source before it writes, so
/// any of them may be the destination.
///
/// # Safety
///
/// As for [`piece`], and the ranges have `VECTORS * BYTES` bytes at `offset`.
#[inline(always)]
unsafe fn step<O: Operator, const VECTORS: usize, const BYTES: usize>(
    dst: *mut u8,
    sources: &[*const u8],
    offset: usize,
) {
    // SAFETY: the caller vouches for a first source, for the bytes at `offset` and for the CPU.
    unsafe {
        let load = |source: *const u8, index: usize| {
            O::Vector::load::<BYTES>(source.add(offset).add(index * BYTES))
        };
        let (&first, others) = sources.split_first().unwrap_unchecked();
        let mut partials: [_; VECTORS] = array::from_fn(|index| O::start(load(first, index)));
        for &source in others {
            for (index, partial) in partials.iter_mut().enumerate() {
                *partial = O::combine(*partial, load(source, index));
            }
        }
        for (index, &partial) in partials.iter().enumerate() {
            O::finish(partial).store::<BYTES>(dst.add(offset).add(index * BYTES));
        }
    }
}
