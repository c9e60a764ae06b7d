use half::{bf16, f16};
use jumar_tables::DataType::{self, Bf16, F16, F32, I8, I16, I32, U8, U16, U32};
use jumar_tables::ReduceOp::{self, Max, Min, Sum};
use jumar_tables::Reduction;
use rand::{Rng, RngExt};

use super::super::isa::{LINE_BYTES, select};
use super::super::portable::Portable;
use super::super::{MAX_SOURCES, fold};
use super::{MARGIN_BYTES, first_difference, noise, seeded, skewed_start};

const TYPES: [DataType; 9] = [I8, I16, I32, U8, U16, U32, F16, Bf16, F32];
const OPS: [ReduceOp; 3] = [Sum, Max, Min];

fn reductions() -> impl Iterator<Item = Reduction> {
    TYPES
        .into_iter()
        .flat_map(|dtype| OPS.map(|op| Reduction { dtype, op }))
}

/// One operation on two elements, each in the low bits of a `u32`.
fn reference(Reduction { dtype, op }: Reduction, a: u32, b: u32) -> u32 {
    let unused_bits = 32 - 8 * dtype.size() as u32;
    let value = |bits: u32| match dtype {
        F16 => f16::from_bits(bits as u16).to_f64(),
        Bf16 => bf16::from_bits(bits as u16).to_f64(),
        F32 => f32::from_bits(bits).into(),
        I8 | I16 | I32 => ((bits << unused_bits).cast_signed() >> unused_bits).into(),
        _ => bits.into(),
    };
    let (x, y) = (value(a), value(b));
    if x.is_nan() || y.is_nan() || (op == Sum && (x + y).is_nan()) {
        return match dtype {
            F16 => 0x7e00,
            Bf16 => 0x7fc0,
            _ => 0x7fc0_0000,
        };
    }
    match (op, dtype) {
        (Sum, F16) => (f16::from_bits(a as u16) + f16::from_bits(b as u16))
            .to_bits()
            .into(),
        (Sum, Bf16) => (bf16::from_bits(a as u16) + bf16::from_bits(b as u16))
            .to_bits()
            .into(),
        (Sum, F32) => (f32::from_bits(a) + f32::from_bits(b)).to_bits(),
        (Sum, _) => a.wrapping_add(b) & u32::MAX >> unused_bits,
        _ if x.total_cmp(&y).is_gt() == (op == Max) => a,
        _ => b,
    }
}

/// The ends of every range of `dtype`, with both signs.
fn special_values(dtype: DataType) -> Vec<u32> {
    let sign = 1 << (8 * dtype.size() - 1);
    let mut magnitudes = vec![0, 1, 2, sign - 2, sign - 1];
    let float = match dtype {
        F16 => Some((10, 0x3c00, 0x7c00)),
        Bf16 => Some((7, 0x3f80, 0x7f80)),
        F32 => Some((23, 0x3f80_0000, 0x7f80_0000)),
        _ => None,
    };
    if let Some((fraction_bits, one, infinity)) = float {
        let least_normal = 1 << fraction_bits;
        let half_ulp = |bits: u32| (bits / least_normal - fraction_bits - 1) * least_normal;
        // Each with its two neighbours: subnormals, ties, overflow and both kinds of NaN.
        let quiet_nan = infinity + least_normal / 2;
        let edges = [
            least_normal,
            one,
            half_ulp(one),
            half_ulp(infinity - 1),
            infinity,
            quiet_nan,
        ];
        magnitudes.extend(
            edges
                .into_iter()
                .flat_map(|bits| [bits - 1, bits, bits + 1]),
        );
    }
    magnitudes
        .into_iter()
        .flat_map(|bits| [bits, bits | sign])
        .collect()
}

/// A mix of special values, any bits, and values close enough to one another for sums to round.
fn random_operands(
    rng: &mut impl Rng,
    dtype: DataType,
    sources: usize,
    count: usize,
) -> Vec<Vec<u32>> {
    let specials = special_values(dtype);
    let mask = u32::MAX >> (32 - 8 * dtype.size());
    let mut element = || match rng.random_range(0..16) {
        0 => specials[rng.random_range(0..specials.len())],
        1 => rng.next_u32() & mask,
        _ => (rng.next_u32() & 0x81ff_ffff | 0x4000_0000) >> mask.leading_zeros(),
    };
    (0..sources)
        .map(|_| (0..count).map(|_| element()).collect())
        .collect()
}

fn write_elements(memory: &mut [u8], size: usize, elements: &[u32]) {
    for (bytes, element) in memory.chunks_exact_mut(size).zip(elements) {
        bytes.copy_from_slice(&element.to_le_bytes()[..size]);
    }
}

/// Checks that this CPU's kernel and the portable one write `expected` and nothing else. The
/// operands whose indices are in `in_place` must be equal, and lie at the destination.
fn check(
    rng: &mut impl Rng,
    reduction: Reduction,
    operands: &[Vec<u32>],
    in_place: &[usize],
    expected: &[u32],
) {
    let size = reduction.dtype.size() as usize;
    let len = expected.len() * size;
    let stride = (len + MARGIN_BYTES).next_multiple_of(LINE_BYTES);
    for (name, kernel) in [
        ("native", fold(reduction)),
        ("portable", select::<Portable>(reduction)),
    ] {
        let mut memory = noise(rng, (operands.len() + 1) * stride);
        let mut start_of = |memory: &[u8], slot: usize| {
            slot * stride + skewed_start(memory, size * rng.random_range(0..LINE_BYTES / size))
        };
        let dst = start_of(&memory, operands.len());
        let mut starts = Vec::new();
        for (index, operand) in operands.iter().enumerate() {
            let start = if in_place.contains(&index) {
                dst
            } else {
                start_of(&memory, index)
            };
            write_elements(&mut memory[start..], size, operand);
            starts.push(start);
        }
        let mut after = memory.clone();
        write_elements(&mut after[dst..], size, expected);

        let base = memory.as_mut_ptr();
        let sources: Vec<_> = starts
            .iter()
            .map(|&at| base.wrapping_add(at).cast_const())
            .collect();
        // SAFETY: every range has a slot of `memory` to itself, or is the destination.
        unsafe { kernel.unwrap()(base.add(dst), &sources, len) };
        assert_eq!(
            first_difference(&memory, &after),
            None,
            "{name} {reduction}: {len} bytes from {starts:?} to {dst}"
        );
    }
}

fn check_against_reference(
    rng: &mut impl Rng,
    reduction: Reduction,
    operands: &[Vec<u32>],
    in_place: &[usize],
) {
    let mut expected = operands[0].clone();
    for operand in &operands[1..] {
        for (partial, &next) in expected.iter_mut().zip(operand) {
            *partial = reference(reduction, *partial, next);
        }
    }
    check(rng, reduction, operands, in_place, &expected);
}

#[test]
fn only_the_engines_reductions_have_a_kernel() {
    for &dtype in DataType::ALL {
        for &op in ReduceOp::ALL {
            let is_known = TYPES.contains(&dtype) && OPS.contains(&op);
            assert_eq!(
                fold(Reduction { dtype, op }).is_some(),
                is_known,
                "{op} of {dtype}"
            );
        }
    }
}

#[test]
fn every_length_and_source_count_matches_the_reference() {
    let mut rng = seeded();
    for reduction in reductions() {
        let size = reduction.dtype.size() as usize;
        for sources in 2..=MAX_SOURCES {
            for count in (0..=264 / size).chain([4099]) {
                let operands = random_operands(&mut rng, reduction.dtype, sources, count);
                check_against_reference(&mut rng, reduction, &operands, &[]);
            }
        }
    }
}

#[test]
fn any_sources_may_be_the_destination() {
    let mut rng = seeded();
    for reduction in reductions() {
        // Blocks, then a piece of every width.
        let count = 511 / reduction.dtype.size() as usize;
        for sources in 2..=MAX_SOURCES {
            for first in 0..sources {
                for second in first..sources {
                    let mut operands = random_operands(&mut rng, reduction.dtype, sources, count);
                    operands[second] = operands[first].clone();
                    check_against_reference(&mut rng, reduction, &operands, &[first, second]);
                }
            }
        }
    }
}

#[test]
fn all_pairs_and_triples_of_special_values_match_the_reference() {
    let mut rng = seeded();
    for reduction in reductions() {
        let specials = special_values(reduction.dtype);
        let radix = specials.len();
        for sources in [2, 3] {
            let operand = |digit| {
                let rows = 0..radix.pow(sources);
                rows.map(|row| specials[row / radix.pow(digit) % radix])
                    .collect()
            };
            let operands: Vec<_> = (0..sources).map(operand).collect();
            check_against_reference(&mut rng, reduction, &operands, &[]);
        }
    }
}

#[test]
fn known_results_hold_in_the_body_and_in_every_tail() {
    let cases: &[(DataType, ReduceOp, &[u32], u32)] = &[
        // 2048 + 1 + 1 and 256 + 1 + 1: each tie rounds back down, where a wide sum would rise.
        (F16, Sum, &[0x6800, 0x3c00, 0x3c00], 0x6800),
        (Bf16, Sum, &[0x4380, 0x3f80, 0x3f80], 0x4380),
        // The greatest value, twice, less itself: overflow is final.
        (F16, Sum, &[0x7bff, 0x7bff, 0xfbff], 0x7c00),
        (Bf16, Sum, &[0x7f7f, 0x7f7f, 0xff7f], 0x7f80),
        (F32, Sum, &[0x7f80_0000, 0xff80_0000], 0x7fc0_0000),
        (F16, Max, &[0xfc01, 0x7c00], 0x7e00),
        (Bf16, Min, &[0xff80, 0x7f81], 0x7fc0),
        (F32, Max, &[0x8000_0000, 0], 0),
        (F32, Min, &[0, 0x8000_0000], 0x8000_0000),
        (I8, Sum, &[0x7f, 1], 0x80),
        (I16, Max, &[0x8000, 1], 1),
        (U16, Max, &[0x8000, 1], 0x8000),
    ];
    let mut rng = seeded();
    for &(dtype, op, elements, result) in cases {
        let count = 255 / dtype.size() as usize;
        let operands: Vec<_> = elements.iter().map(|&bits| vec![bits; count]).collect();
        check(
            &mut rng,
            Reduction { dtype, op },
            &operands,
            &[],
            &vec![result; count],
        );
    }
}
