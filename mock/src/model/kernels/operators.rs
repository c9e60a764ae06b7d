//! The arithmetic of each reduction, on a vector of any width.

use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::Add;

use super::vector::{Lane, Vector};

/// An operator on one element type, applied to a vector of each source in turn.
///
/// The methods are unsafe for one reason: the CPU must have the instructions that they use.
pub(super) trait Operator {
    const ELEMENT_BYTES: usize;
    /// Elements as they lie in memory, in 16 or 32 bytes.
    type Vector: Vector;
    /// What stays in registers between sources.
    type Partial: Copy;

    unsafe fn start(first: Self::Vector) -> Self::Partial;
    unsafe fn combine(partial: Self::Partial, next: Self::Vector) -> Self::Partial;
    unsafe fn finish(partial: Self::Partial) -> Self::Vector;
}

/// The bit patterns of a float type.
pub(super) trait Format {
    type Bits: Lane + Ord;
    type Signed: Lane + Ord;
    /// The only NaN that a fold writes.
    const NAN: Self::Bits;

    fn is_negative(bits: Self::Bits) -> bool;
    fn is_nan(bits: Self::Bits) -> bool;

    /// Replaces every NaN by `NAN`: which one an addition yields differs between CPUs.
    #[inline(always)]
    fn canonical<V: Vector>(floats: V) -> V {
        floats.map(|bits| if Self::is_nan(bits) { Self::NAN } else { bits })
    }
}

macro_rules! float_format {
    ($name:ident, $bits:ty, $signed:ty, infinity: $infinity:literal, nan: $nan:literal) => {
        pub(super) struct $name;

        impl Format for $name {
            type Bits = $bits;
            type Signed = $signed;
            const NAN: $bits = $nan;

            #[inline(always)]
            fn is_negative(bits: $bits) -> bool {
                bits.cast_signed() < 0
            }

            #[inline(always)]
            fn is_nan(bits: $bits) -> bool {
                bits.cast_signed() & <$signed>::MAX > $infinity
            }
        }
    };
}
float_format!(F16, u16, i16, infinity: 0x7c00, nan: 0x7e00);
float_format!(Bf16, u16, i16, infinity: 0x7f80, nan: 0x7fc0);
float_format!(F32, u32, i32, infinity: 0x7f80_0000, nan: 0x7fc0_0000);

pub(super) struct IntegerSum<V, L>(PhantomData<(V, L)>);

impl<V: Vector, L: Lane> Operator for IntegerSum<V, L>
where
    Wrapping<L>: Add<Output = Wrapping<L>>,
{
    const ELEMENT_BYTES: usize = size_of::<L>();
    type Vector = V;
    type Partial = V;

    #[inline(always)]
    unsafe fn start(first: V) -> V {
        first
    }

    #[inline(always)]
    unsafe fn combine(sum: V, next: V) -> V {
        sum.zip(next, |a: L, b| (Wrapping(a) + Wrapping(b)).0)
    }

    #[inline(always)]
    unsafe fn finish(sum: V) -> V {
        sum
    }
}

/// The maximum if `MAX`, or else the minimum.
pub(super) struct IntegerExtreme<V, L, const MAX: bool>(PhantomData<(V, L)>);

impl<V: Vector, L: Lane + Ord, const MAX: bool> Operator for IntegerExtreme<V, L, MAX> {
    const ELEMENT_BYTES: usize = size_of::<L>();
    type Vector = V;
    type Partial = V;

    #[inline(always)]
    unsafe fn start(first: V) -> V {
        first
    }

    #[inline(always)]
    unsafe fn combine(extreme: V, next: V) -> V {
        extreme.zip(next, |a: L, b| if MAX { a.max(b) } else { a.min(b) })
    }

    #[inline(always)]
    unsafe fn finish(extreme: V) -> V {
        extreme
    }
}

pub(super) struct F32Sum<V>(PhantomData<V>);

impl<V: Vector> Operator for F32Sum<V> {
    const ELEMENT_BYTES: usize = 4;
    type Vector = V;
    type Partial = V;

    #[inline(always)]
    unsafe fn start(first: V) -> V {
        first
    }

    #[inline(always)]
    unsafe fn combine(sum: V, next: V) -> V {
        sum.zip(next, f32::add)
    }

    #[inline(always)]
    unsafe fn finish(sum: V) -> V {
        F32::canonical(sum)
    }
}

/// Adds in `f32`, whose precision is enough for the second rounding to be harmless. The low and the
/// high halves of each 32-bit lane are summed apart, which needs no shuffle.
pub(super) struct Bf16Sum<V>(PhantomData<V>);

const HIGH_HALF: u32 = 0xffff_0000;

/// Rounds an `f32` to nearest even. A NaN survives: none that arises here has bits in its low half.
#[inline(always)]
fn round_to_bf16(bits: u32) -> u32 {
    bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) & HIGH_HALF
}

impl<V: Vector> Operator for Bf16Sum<V> {
    const ELEMENT_BYTES: usize = 2;
    type Vector = V;
    type Partial = (V, V);

    #[inline(always)]
    unsafe fn start(first: V) -> (V, V) {
        (
            first.map(|pair: u32| pair << 16),
            first.map(|pair: u32| pair & HIGH_HALF),
        )
    }

    #[inline(always)]
    unsafe fn combine((low, high): (V, V), next: V) -> (V, V) {
        // SAFETY: this operator needs no particular instructions.
        let (next_low, next_high) = unsafe { Self::start(next) };
        (
            low.zip(next_low, f32::add).map(round_to_bf16),
            high.zip(next_high, f32::add).map(round_to_bf16),
        )
    }

    #[inline(always)]
    unsafe fn finish((low, high): (V, V)) -> V {
        Bf16::canonical(low.zip(high, |low: u32, high| low >> 16 | high))
    }
}

/// The maximum if `MAX`, or else the minimum, found by comparing bits as integers.
///
/// Read as unsigned, floats run from +0 through +inf to the positive NaNs, then from -0 through
/// -inf to the negative NaNs. So three integer extremes hold both answers, and any NaN.
pub(super) struct FloatExtreme<V, F, const MAX: bool>(PhantomData<(V, F)>);

#[derive(Clone, Copy)]
pub(super) struct BitExtremes<V> {
    /// The greatest positive operand, if there is one.
    signed_max: V,
    /// The most negative operand, if there is a negative one.
    unsigned_max: V,
    /// The operand nearest to zero, if all have one sign.
    unsigned_min: V,
}

impl<V: Vector, F: Format, const MAX: bool> Operator for FloatExtreme<V, F, MAX> {
    const ELEMENT_BYTES: usize = size_of::<F::Bits>();
    type Vector = V;
    type Partial = BitExtremes<V>;

    #[inline(always)]
    unsafe fn start(first: V) -> BitExtremes<V> {
        BitExtremes {
            signed_max: first,
            unsigned_max: first,
            unsigned_min: first,
        }
    }

    #[inline(always)]
    unsafe fn combine(seen: BitExtremes<V>, next: V) -> BitExtremes<V> {
        BitExtremes {
            signed_max: seen.signed_max.zip(next, F::Signed::max),
            unsigned_max: seen.unsigned_max.zip(next, F::Bits::max),
            unsigned_min: seen.unsigned_min.zip(next, F::Bits::min),
        }
    }

    #[inline(always)]
    unsafe fn finish(seen: BitExtremes<V>) -> V {
        let (wanted_sign, other_sign) = if MAX {
            (seen.signed_max, seen.unsigned_max)
        } else {
            (seen.unsigned_max, seen.signed_max)
        };
        let extreme = wanted_sign.zip(seen.unsigned_min, |farthest, nearest| {
            if F::is_negative(farthest) == MAX {
                nearest
            } else {
                farthest
            }
        });
        let extreme = extreme.zip(
            other_sign,
            |bits, other| if F::is_nan(other) { other } else { bits },
        );
        F::canonical(extreme)
    }
}
