//! The arithmetic of Add, Max and Min.
#![allow(unsafe_code)]

use arrayvec::ArrayVec;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use jumar_tables::DataType;
use jumar_tables::ccu::SLICE_BYTES;
use zerocopy::{FromBytes, IntoBytes};

use super::issue::Fold;
use crate::map::Bytes;
use crate::model::kernels::{self, MAX_SOURCES};

const MAX_ELEMENTS: usize = SLICE_BYTES as usize;
const MAX_HALVES: usize = MAX_ELEMENTS / 2;

/// Combines `sources`, of `fold.len` bytes each, and fills `targets` in turn. A source is either
/// a target's slice or apart from all. Gives `None` if there is no kernel for that.
pub(super) fn reduce(fold: &Fold, sources: &[Bytes<'_>], targets: &[Bytes<'_>]) -> Option<()> {
    if fold.converts() {
        sum_as_floats(fold, sources, targets);
        return Some(());
    }
    let kernel = kernels::fold(fold.reduction)?;
    let starts = sources
        .iter()
        .map(|source| source.start().as_ptr().cast_const());
    let starts: ArrayVec<_, MAX_SOURCES> = starts.collect();
    // SAFETY: issuing saw 2 to 8 sources of whole elements. The type stays, so the one target is as
    // long as they are, and each is that target or apart from it.
    unsafe { kernel(targets[0].start().as_ptr(), &starts, targets[0].len()) };
    Some(())
}

/// Sums from left to right in `f32`, and rounds once.
fn sum_as_floats(fold: &Fold, sources: &[Bytes<'_>], targets: &[Bytes<'_>]) {
    let count = (fold.len / fold.reduction.dtype.size()) as usize;
    // Unlike 0, this leaves a sum of negative zeros negative.
    let sums = &mut [-0.0f32; MAX_ELEMENTS][..count];
    let (mut raw, mut widened) = ([f16::ZERO; MAX_HALVES], [0f32; MAX_HALVES]);
    for source in sources {
        // SAFETY: the launcher rules out racing writes.
        unsafe { source.read(&mut raw.as_mut_bytes()[..source.len()]) };
        match fold.reduction.dtype {
            DataType::F16 => {
                raw[..count].convert_to_f32_slice(&mut widened[..count]);
                add(sums, &widened, |float| float);
            }
            DataType::Bf16 => add(sums, &raw, |half| {
                f32::from_bits(u32::from(half.to_bits()) << 16)
            }),
            _ => add(sums, raw.as_bytes(), |byte| byte.cast_signed().into()),
        }
    }
    for sum in &mut *sums {
        *sum = if sum.is_nan() {
            f32::from_bits(0x7fc0_0000)
        } else {
            *sum
        };
    }
    let per_slice = MAX_ELEMENTS / fold.output.size() as usize;
    for (target, sums) in targets.iter().zip(sums.chunks(per_slice)) {
        let bytes = match fold.output {
            DataType::F32 => sums.as_bytes(),
            output => narrow(sums, output, &mut raw[..sums.len()]),
        };
        // SAFETY: the launcher rules out racing accesses.
        unsafe { target.write(bytes) };
    }
}

#[inline(always)]
fn add<T: Copy>(sums: &mut [f32], terms: &[T], widen: impl Fn(T) -> f32) {
    (sums.iter_mut().zip(terms)).for_each(|(sum, &term)| *sum += widen(term));
}

/// Rounds to the nearest even `output`, with `halves` as room for either kind.
fn narrow<'h>(sums: &[f32], output: DataType, halves: &'h mut [f16]) -> &'h [u8] {
    match <[bf16]>::mut_from_bytes(halves.as_mut_bytes()) {
        Ok(halves) if output == DataType::Bf16 => halves.convert_from_f32_slice(sums),
        _ => halves.convert_from_f32_slice(sums),
    }
    halves.as_bytes()
}
