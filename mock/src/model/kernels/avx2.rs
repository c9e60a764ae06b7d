//! The kernels for x86-64 with AVX2 and F16C.

use std::arch::x86_64::*;
use std::ops::RangeInclusive;
use std::ptr;

use super::isa::{Isa, LINE_BYTES};
use super::operators::{F16, Format, Operator};
use super::sweep::sweep;
use super::vector::Vector;

pub(super) struct Avx2;

// SAFETY: 32 plain bytes, aligned to 32.
unsafe impl Vector for __m256i {}
// SAFETY: 16 plain bytes, aligned to 16.
unsafe impl Vector for __m128i {}

impl Isa for Avx2 {
    type Vector = __m256i;
    type F16Sum = F16Sum;

    #[inline]
    fn is_available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
    }

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn fold<O: Operator>(dst: *mut u8, sources: &[*const u8], len: usize) {
        // SAFETY: the caller has the same duties.
        unsafe { sweep::<O>(dst, sources, len) }
    }

    #[target_feature(enable = "avx2")]
    unsafe fn stream_lines(dst: *mut u8, src: *const u8, lines: usize) {
        for offset in (0..lines * LINE_BYTES).step_by(LINE_BYTES) {
            // SAFETY: the line is within both ranges, `dst` is aligned, and the caller fences.
            unsafe {
                let low = __m256i::load::<32>(src.add(offset));
                let high = __m256i::load::<32>(src.add(offset + 32));
                _mm256_stream_si256(dst.add(offset).cast(), low);
                _mm256_stream_si256(dst.add(offset + 32).cast(), high);
            }
        }
    }

    fn stream_fence() {
        // SAFETY: SSE is part of x86-64.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
        let disjoint = dst.addr().abs_diff(src.addr()) >= len;
        // SAFETY: the caller vouches for both ranges, and the loop's other conditions are tested.
        unsafe {
            if LOOP_COPY_BYTES.contains(&len) && disjoint && Self::is_available() {
                copy_by_loop(dst, src, len);
            } else {
                ptr::copy(src, dst, len);
            }
        }
    }
}

/// Around these lengths glibc uses `rep movsb`, which on Zen 3 is 20 times slower than a loop when
/// the destination lies a few bytes further into its page than the source.
const LOOP_COPY_BYTES: RangeInclusive<usize> = 2048..=1 << 20;

/// # Safety
///
/// As for [`super::copy`]; the CPU has AVX2, the ranges are disjoint, and `len` is at least 128.
#[target_feature(enable = "avx2")]
unsafe fn copy_by_loop(dst: *mut u8, src: *const u8, len: usize) {
    const BLOCK_BYTES: usize = 128;
    let copy_block = |offset: usize| {
        // SAFETY: no `offset` below exceeds `last`, so the block is within both ranges.
        unsafe {
            let (dst, src) = (dst.add(offset), src.add(offset));
            let block = [0, 32, 64, 96].map(|at| (at, __m256i::load::<32>(src.add(at))));
            for (at, vector) in block {
                vector.store::<32>(dst.add(at));
            }
        }
    };
    // The first and the last block overlap their neighbours, so that the stores between are aligned.
    let last = len - BLOCK_BYTES;
    copy_block(0);
    let mut offset = BLOCK_BYTES - dst.addr() % LINE_BYTES;
    while offset < last {
        copy_block(offset);
        offset += BLOCK_BYTES;
    }
    copy_block(last);
}

/// Adds in `f32`, whose precision is enough for the second rounding to be harmless.
pub(super) struct F16Sum;

impl Operator for F16Sum {
    const ELEMENT_BYTES: usize = 2;
    type Vector = __m128i;
    type Partial = __m128i;

    #[inline(always)]
    unsafe fn start(first: __m128i) -> __m128i {
        first
    }

    #[inline(always)]
    unsafe fn combine(sum: __m128i, next: __m128i) -> __m128i {
        // SAFETY: the caller vouches for AVX and F16C.
        unsafe {
            let wide = _mm256_add_ps(_mm256_cvtph_ps(sum), _mm256_cvtph_ps(next));
            _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(wide)
        }
    }

    #[inline(always)]
    unsafe fn finish(sum: __m128i) -> __m128i {
        F16::canonical(sum)
    }
}
