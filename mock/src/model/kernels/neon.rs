//! The kernels for aarch64.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::isa::{Isa, LINE_BYTES};
use super::operators::{F16, Format, Operator};
use super::sweep::sweep;
use super::vector::Vector;

pub(super) struct Neon;

// SAFETY: 16 plain bytes, aligned to 16.
unsafe impl Vector for uint32x4_t {}

impl Isa for Neon {
    type Vector = uint32x4_t;
    type F16Sum = F16Sum;

    #[inline]
    fn is_available() -> bool {
        is_aarch64_feature_detected!("neon")
    }

    #[target_feature(enable = "neon")]
    unsafe fn fold<O: Operator>(dst: *mut u8, sources: &[*const u8], len: usize) {
        // SAFETY: the caller has the same duties.
        unsafe { sweep::<O>(dst, sources, len) }
    }

    #[target_feature(enable = "neon")]
    unsafe fn stream_lines(dst: *mut u8, src: *const u8, lines: usize) {
        for offset in (0..lines * LINE_BYTES).step_by(LINE_BYTES) {
            // SAFETY: the line is within both ranges, and the block touches nothing else.
            unsafe {
                asm!(
                    "ldp {a:q}, {b:q}, [{src}]",
                    "ldp {c:q}, {d:q}, [{src}, #32]",
                    "stnp {a:q}, {b:q}, [{dst}]",
                    "stnp {c:q}, {d:q}, [{dst}, #32]",
                    src = in(reg) src.add(offset),
                    dst = in(reg) dst.add(offset),
                    a = out(vreg) _,
                    b = out(vreg) _,
                    c = out(vreg) _,
                    d = out(vreg) _,
                    options(nostack, preserves_flags),
                );
            }
        }
    }
}

/// Adds in `f32`, whose precision is enough for the second rounding to be harmless. Arithmetic in
/// half precision is an extension; these conversions are not.
pub(super) struct F16Sum;

impl Operator for F16Sum {
    const ELEMENT_BYTES: usize = 2;
    type Vector = uint32x4_t;
    type Partial = uint32x4_t;

    #[inline(always)]
    unsafe fn start(first: uint32x4_t) -> uint32x4_t {
        first
    }

    #[inline(always)]
    unsafe fn combine(sum: uint32x4_t, next: uint32x4_t) -> uint32x4_t {
        // SAFETY: the caller vouches for NEON, and both types are 16 plain bytes.
        unsafe {
            let [sum_low, sum_high] = transmute::<uint32x4_t, [float16x4_t; 2]>(sum);
            let [next_low, next_high] = transmute::<uint32x4_t, [float16x4_t; 2]>(next);
            let low = vaddq_f32(vcvt_f32_f16(sum_low), vcvt_f32_f16(next_low));
            let high = vaddq_f32(vcvt_f32_f16(sum_high), vcvt_f32_f16(next_high));
            transmute::<[float16x4_t; 2], uint32x4_t>([vcvt_f16_f32(low), vcvt_f16_f32(high)])
        }
    }

    #[inline(always)]
    unsafe fn finish(sum: uint32x4_t) -> uint32x4_t {
        F16::canonical(sum)
    }
}
