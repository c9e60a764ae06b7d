//! What an instruction set supplies, and the kernels that are built from it.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use jumar_tables::{DataType, ReduceOp, Reduction};

use super::Fold;
use super::operators::{
    Bf16, Bf16Sum, F16, F32, F32Sum, FloatExtreme, IntegerExtreme, IntegerSum, Operator,
};
use super::vector::Vector;

pub(super) const LINE_BYTES: usize = 64;

/// An instruction set.
pub(super) trait Isa {
    /// Its widest register.
    type Vector: Vector;
    /// The one operator that the compiler cannot vectorise by itself.
    type F16Sum: Operator;

    /// Whether this CPU has the set.
    fn is_available() -> bool;

    /// [`sweep`](super::sweep::sweep), compiled for the set.
    ///
    /// # Safety
    ///
    /// As for [`Fold`], and the set is available.
    unsafe fn fold<O: Operator>(dst: *mut u8, sources: &[*const u8], len: usize);

    /// Copies whole cache lines, with non-temporal stores if the set has them.
    ///
    /// # Safety
    ///
    /// As for [`super::stream_copy`]; the set is available, and `dst` is aligned to a line.
    unsafe fn stream_lines(dst: *mut u8, src: *const u8, lines: usize);

    /// Orders `stream_lines` before later stores. Works whether or not the set is available.
    fn stream_fence() {
        fence(Ordering::Release);
    }

    /// Copies between ranges that may overlap. Works whether or not the set is available.
    ///
    /// # Safety
    ///
    /// As for [`super::copy`].
    #[inline(always)]
    unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
        // SAFETY: the caller vouches for both ranges.
        unsafe { ptr::copy(src, dst, len) }
    }
}

/// The kernel of `I` for `reduction`, which may be called only if `I` is available.
pub(super) fn select<I: Isa>(reduction: Reduction) -> Option<Fold> {
    match reduction.op {
        ReduceOp::Sum => sum::<I>(reduction.dtype),
        ReduceOp::Max => extreme::<I, true>(reduction.dtype),
        ReduceOp::Min => extreme::<I, false>(reduction.dtype),
        _ => None,
    }
}

fn sum<I: Isa>(dtype: DataType) -> Option<Fold> {
    Some(match dtype {
        DataType::I8 | DataType::U8 => I::fold::<IntegerSum<I::Vector, u8>>,
        DataType::I16 | DataType::U16 => I::fold::<IntegerSum<I::Vector, u16>>,
        DataType::I32 | DataType::U32 => I::fold::<IntegerSum<I::Vector, u32>>,
        DataType::F16 => I::fold::<I::F16Sum>,
        DataType::Bf16 => I::fold::<Bf16Sum<I::Vector>>,
        DataType::F32 => I::fold::<F32Sum<I::Vector>>,
        _ => return None,
    })
}

fn extreme<I: Isa, const MAX: bool>(dtype: DataType) -> Option<Fold> {
    Some(match dtype {
        DataType::I8 => I::fold::<IntegerExtreme<I::Vector, i8, MAX>>,
        DataType::I16 => I::fold::<IntegerExtreme<I::Vector, i16, MAX>>,
        DataType::I32 => I::fold::<IntegerExtreme<I::Vector, i32, MAX>>,
        DataType::U8 => I::fold::<IntegerExtreme<I::Vector, u8, MAX>>,
        DataType::U16 => I::fold::<IntegerExtreme<I::Vector, u16, MAX>>,
        DataType::U32 => I::fold::<IntegerExtreme<I::Vector, u32, MAX>>,
        DataType::F16 => I::fold::<FloatExtreme<I::Vector, F16, MAX>>,
        DataType::Bf16 => I::fold::<FloatExtreme<I::Vector, Bf16, MAX>>,
        DataType::F32 => I::fold::<FloatExtreme<I::Vector, F32, MAX>>,
        _ => return None,
    })
}

/// Streams the whole lines of `dst`. Its ragged ends take ordinary stores, because streaming part of
/// a line is slow.
///
/// # Safety
///
/// As for [`super::stream_copy`], and `I` is available.
#[inline(always)]
pub(super) unsafe fn stream_copy<I: Isa>(dst: *mut u8, src: *const u8, len: usize) {
    let head = (dst.addr().wrapping_neg() % LINE_BYTES).min(len);
    let lines = (len - head) / LINE_BYTES;
    let tail = head + lines * LINE_BYTES;
    // SAFETY: the three parts divide the caller's ranges, and the second starts on a line of `dst`.
    unsafe {
        if head > 0 {
            ptr::copy_nonoverlapping(src, dst, head);
        }
        if lines > 0 {
            I::stream_lines(dst.add(head), src.add(head), lines);
        }
        if tail < len {
            ptr::copy_nonoverlapping(src.add(tail), dst.add(tail), len - tail);
        }
    }
}
