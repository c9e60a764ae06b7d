//! The kernels for any CPU.

use std::ptr;

use half::f16;

use super::isa::{Isa, LINE_BYTES};
use super::operators::{F16, Format, Operator};
use super::sweep::sweep;
use super::vector::Vector;

pub(super) struct Portable;

// SAFETY: four integers, aligned to 4.
unsafe impl Vector for [u32; 4] {}

impl Isa for Portable {
    type Vector = [u32; 4];
    type F16Sum = F16Sum;

    fn is_available() -> bool {
        true
    }

    unsafe fn fold<O: Operator>(dst: *mut u8, sources: &[*const u8], len: usize) {
        // SAFETY: the caller has the same duties.
        unsafe { sweep::<O>(dst, sources, len) }
    }

    unsafe fn stream_lines(dst: *mut u8, src: *const u8, lines: usize) {
        // SAFETY: the caller vouches for two disjoint ranges of this length.
        unsafe { ptr::copy_nonoverlapping(src, dst, lines * LINE_BYTES) }
    }
}

pub(super) struct F16Sum;

impl Operator for F16Sum {
    const ELEMENT_BYTES: usize = 2;
    type Vector = [u32; 4];
    type Partial = [u32; 4];

    unsafe fn start(first: [u32; 4]) -> [u32; 4] {
        first
    }

    unsafe fn combine(sum: [u32; 4], next: [u32; 4]) -> [u32; 4] {
        sum.zip(next, |a, b| {
            (f16::from_bits(a) + f16::from_bits(b)).to_bits()
        })
    }

    unsafe fn finish(sum: [u32; 4]) -> [u32; 4] {
        F16::canonical(sum)
    }
}
