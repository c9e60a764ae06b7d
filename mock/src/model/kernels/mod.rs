//! The loops that move and reduce payload.
//!
//! Device memory is a shared mapping that other threads and processes write, so it is reached
//! through raw pointers only. Every entry point is compiled in this crate, which is optimised even
//! in a debug build.
//!
//! A float result that is NaN is always the positive quiet NaN with no payload. The bits of a
//! result thus depend neither on the CPU nor on where a buffer was cut.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod operators;
mod portable;
mod sweep;
#[cfg(test)]
mod tests;
mod vector;

use jumar_tables::Reduction;

#[cfg(target_arch = "x86_64")]
use avx2::Avx2 as Native;
use isa::Isa;
#[cfg(target_arch = "aarch64")]
use neon::Neon as Native;
use portable::Portable;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use portable::Portable as Native;

/// The most sources that one [`Fold`] takes.
pub(crate) const MAX_SOURCES: usize = 8;

/// Computes `dst[i] = ((sources[0][i] op sources[1][i]) op sources[2][i]) ...` in one pass, rounding
/// after every operation.
///
/// # Safety
///
/// There are 2 to [`MAX_SOURCES`] sources. `len` is in bytes and a whole number of elements. Each
/// source is readable and `dst` writable for `len` bytes. A source either equals `dst` or is
/// disjoint from it.
pub(crate) type Fold = unsafe fn(dst: *mut u8, sources: &[*const u8], len: usize);

/// The fastest kernel for `reduction` on this CPU, or `None` if no engine has that reduction.
#[inline(never)]
pub(crate) fn fold(reduction: Reduction) -> Option<Fold> {
    if Native::is_available() {
        isa::select::<Native>(reduction)
    } else {
        isa::select::<Portable>(reduction)
    }
}

/// Copies `len` bytes between ranges that may overlap.
///
/// # Safety
///
/// `src` is readable and `dst` writable for `len` bytes.
#[inline(never)]
pub(crate) unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe { Native::copy(dst, src, len) }
}

/// Copies `len` bytes, writing whole cache lines past the cache where the CPU can.
///
/// # Safety
///
/// `src` is readable and `dst` writable for `len` bytes, and the ranges are disjoint. This thread
/// calls [`stream_fence`] before anyone, itself included, touches the destination again.
#[inline(never)]
pub(crate) unsafe fn stream_copy(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller vouches for the ranges and the fence, and the CPU has the chosen set.
    unsafe {
        if Native::is_available() {
            isa::stream_copy::<Native>(dst, src, len);
        } else {
            isa::stream_copy::<Portable>(dst, src, len);
        }
    }
}

/// Orders this thread's earlier [`stream_copy`] calls before its later stores.
#[inline(never)]
pub(crate) fn stream_fence() {
    Native::stream_fence();
}
