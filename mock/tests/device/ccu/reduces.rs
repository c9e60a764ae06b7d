//! Add, Max and Min against plain loops.

use half::{bf16, f16};
use jumar_hal::DataType::{self, *};
use jumar_hal::{ReduceOp, Reduction};

use super::*;

in_both_modes! {
    every_reduce_combines_its_slices_in_order_and_rounds_once,
}

fn value(dtype: DataType, bytes: &[u8]) -> f64 {
    let half = || u16::from_le_bytes([bytes[0], bytes[1]]);
    let word = || u32::from_le_bytes(bytes.try_into().unwrap());
    match dtype {
        I8 => bytes[0].cast_signed().into(),
        U8 => bytes[0].into(),
        I16 => half().cast_signed().into(),
        I32 => word().cast_signed().into(),
        F16 => f16::from_bits(half()).into(),
        Bf16 => bf16::from_bits(half()).into(),
        _ => f32::from_bits(word()).into(),
    }
}

fn bytes(dtype: DataType, value: f64) -> Vec<u8> {
    match dtype {
        F16 => f16::from_f32(value as f32).to_le_bytes().into(),
        Bf16 => bf16::from_f32(value as f32).to_le_bytes().into(),
        F32 => (value as f32).to_le_bytes().into(),
        _ => (value as i64).to_le_bytes()[..dtype.size() as usize].into(),
    }
}

/// Eight slices of elements. Floats are finite, and their sums need rounding.
fn elements(dtype: DataType) -> Vec<u8> {
    let noise = pattern(7, 8 * 4096);
    if !matches!(dtype, F16 | Bf16 | F32) {
        return noise;
    }
    let element = |noise: &[u8]| bytes(dtype, value(I16, noise) / 77.0);
    noise
        .chunks(dtype.size() as usize)
        .flat_map(element)
        .collect()
}

fn every_reduce_combines_its_slices_in_order_and_rounds_once() -> Result<()> {
    let bench = Bench::new(1)?;
    let die = &bench.dies[0][1];
    let kept = [F32, U8, I16, I32].map(|dtype| (ReduceOp::Sum, dtype, dtype));
    let cast =
        [F16, Bf16, I8].map(|input| [F32, F16, Bf16].map(|output| (ReduceOp::Sum, input, output)));
    let extremes = [F32, F16, Bf16, I8, U8, I16, I32]
        .map(|dtype| [ReduceOp::Max, ReduceOp::Min].map(|op| (op, dtype, dtype)));
    let order = [5, 0, 7, 2, 1, 6, 3, 4];
    for (op, dtype, output) in [&kept, cast.as_flattened(), extremes.as_flattened()].concat() {
        for (sources, len) in [(2, 4096), (8, 1100)] {
            let (before, size) = (elements(dtype), dtype.size() as usize);
            let (source, mut program) = (die.upload(&before), Program::default());
            let from = Place::Memory(program.memory(die, &source, 0));
            program.copy(from, Place::Slice(Slice::new(1, 0)), 8 * 4096, LOOPBACK);
            let (slices, length) = (
                order.map(|index| Slice::new(1, index as u16)),
                program.value(len as u64),
            );
            let reduce = ccu::Reduce::new(
                Reduction { dtype, op },
                output,
                slices,
                sources,
                length,
                DONE,
            );
            die.run(&program.push([Reduce(reduce.unwrap()), take(DONE)]).code)?;

            let combine = |a: f64, b: f64| match (op, output) {
                (ReduceOp::Max, _) => a.max(b),
                (ReduceOp::Min, _) => a.min(b),
                (_, F32 | F16 | Bf16) => (a as f32 + b as f32).into(),
                _ => a + b,
            };
            let result = (0..len).step_by(size).flat_map(|at| {
                let terms = order[..sources]
                    .iter()
                    .map(|index| value(dtype, &before[4096 * index + at..][..size]));
                bytes(output, terms.reduce(combine).unwrap())
            });
            let mut expected = before.clone();
            for (part, index) in Vec::from_iter(result).chunks(4096).zip(order) {
                expected[4096 * index..][..part.len()].copy_from_slice(part);
            }
            assert!(
                die.slices(8)? == expected,
                "{op} of {sources} x {dtype} to {output}"
            );
        }
    }
    Ok(())
}
