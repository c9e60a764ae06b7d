//! What each collective must give, by plain loops over bytes.

use jumar::{Collective, DataType, ReduceOp, bf16, f16};

use crate::case::Case;
use crate::support::Dice;

/// The send buffer of `rank`. Floats that get reduced are such that every order is exact.
pub fn input(case: &Case, rank: usize, ranks: usize) -> Vec<u8> {
    let mut dice = Dice(Dice(case.seed ^ rank as u64).bits());
    let (dtype, size) = (case.dtype, case.dtype.size() as usize);
    let is_rounded = case.collective.reduces() && to_float(dtype, 0).is_some();
    let mut bytes = Vec::new();
    for index in 0..case.count * case.blocks(ranks).0 {
        let bits = match case.op {
            // Odd factors keep a product from wrapping to zero.
            ReduceOp::Prod if !is_rounded => dice.bits() | 1,
            _ if !is_rounded => dice.bits(),
            ReduceOp::Prod if (rank + index) % ranks < 4 => {
                from_float(dtype, dice.pick(&[-3.0, -0.5, 0.5, 2.0, 3.0]))
            }
            ReduceOp::Prod => from_float(dtype, dice.pick(&[-1.0, 1.0])),
            _ => {
                // bf16 holds the integers up to 256.
                let most = (256 / ranks).max(1);
                from_float(dtype, dice.below(2 * most + 1) as f64 - most as f64)
            }
        };
        bytes.extend_from_slice(&bits.to_le_bytes()[..size]);
    }
    bytes
}

/// The receive buffer of each rank.
pub fn outputs(case: &Case, inputs: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (ranks, len) = (inputs.len(), case.count * case.dtype.size() as usize);
    let block = |bytes: &[u8], rank: usize| bytes[rank * len..][..len].to_vec();
    let at_root = |result: Vec<u8>| {
        let mut outputs = vec![Vec::new(); ranks];
        outputs[case.root] = result;
        outputs
    };
    match case.collective {
        Collective::Reduce => at_root(reduce(case.dtype, case.op, inputs)),
        Collective::Gather => at_root(inputs.concat()),
        Collective::Scatter => (0..ranks)
            .map(|rank| block(&inputs[case.root], rank))
            .collect(),
        Collective::AllReduce => vec![reduce(case.dtype, case.op, inputs); ranks],
        Collective::AllGather => vec![inputs.concat(); ranks],
        Collective::Broadcast => vec![inputs[case.root].clone(); ranks],
        Collective::ReduceScatter => {
            let whole = reduce(case.dtype, case.op, inputs);
            (0..ranks).map(|rank| block(&whole, rank)).collect()
        }
        Collective::AllToAll => (0..ranks)
            .map(|rank| inputs.iter().flat_map(|from| block(from, rank)).collect())
            .collect(),
        other => panic!("there is no reference for {other}"),
    }
}

fn reduce(dtype: DataType, op: ReduceOp, inputs: &[Vec<u8>]) -> Vec<u8> {
    let size = dtype.size() as usize;
    let mut result = Vec::new();
    for at in (0..inputs[0].len()).step_by(size) {
        let elements = inputs.iter().map(|input| {
            let mut bytes = [0; 8];
            bytes[..size].copy_from_slice(&input[at..at + size]);
            u64::from_le_bytes(bytes)
        });
        let bits = elements.reduce(|a, b| combine(dtype, op, a, b)).unwrap();
        result.extend_from_slice(&bits.to_le_bytes()[..size]);
    }
    result
}

fn combine(dtype: DataType, op: ReduceOp, a: u64, b: u64) -> u64 {
    use DataType::{I8, I16, I32, I64};
    let floats = to_float(dtype, a).zip(to_float(dtype, b));
    let unused_bits = 64 - 8 * dtype.size();
    let is_less = match (floats, dtype) {
        (Some((a, b)), _) => a < b,
        (None, I8 | I16 | I32 | I64) => ((a << unused_bits) as i64) < (b << unused_bits) as i64,
        (None, _) => a < b,
    };
    match (op, floats) {
        (ReduceOp::Sum, Some((a, b))) => from_float(dtype, a + b),
        (ReduceOp::Prod, Some((a, b))) => from_float(dtype, a * b),
        (ReduceOp::Sum, None) => a.wrapping_add(b),
        (ReduceOp::Prod, None) => a.wrapping_mul(b),
        (ReduceOp::Max, _) => [a, b][usize::from(is_less)],
        (ReduceOp::Min, _) => [b, a][usize::from(is_less)],
        _ => panic!("there is no reference for {op}"),
    }
}

fn to_float(dtype: DataType, bits: u64) -> Option<f64> {
    match dtype {
        DataType::F16 => Some(f16::from_bits(bits as u16).to_f64_const()),
        DataType::Bf16 => Some(bf16::from_bits(bits as u16).to_f64()),
        DataType::F32 => Some(f32::from_bits(bits as u32).into()),
        DataType::F64 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

fn from_float(dtype: DataType, value: f64) -> u64 {
    match dtype {
        DataType::F16 => f16::from_f64_const(value).to_bits().into(),
        DataType::Bf16 => bf16::from_f64(value).to_bits().into(),
        DataType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

#[test]
fn the_reference_gives_results_worked_out_on_paper() {
    let inputs = [vec![1, 200], vec![3, 100]];
    let of = |collective, count, dtype, op| {
        let mut case = Case::new(collective, count);
        (case.dtype, case.op, case.root) = (dtype, op, 1);
        outputs(&case, &inputs)
    };
    use {Collective::*, DataType::*, ReduceOp::*};
    assert_eq!(of(AllReduce, 2, U8, Sum), [[4, 44], [4, 44]]);
    assert_eq!(of(AllReduce, 2, U8, Max), [[3, 200], [3, 200]]);
    assert_eq!(of(AllReduce, 2, I8, Min), [[1, 200], [1, 200]]);
    assert_eq!(of(ReduceScatter, 1, U8, Prod), [[3], [32]]);
    assert_eq!(of(AllGather, 2, U8, Sum), [[1, 200, 3, 100]; 2]);
    assert_eq!(of(AllToAll, 1, U8, Sum), [[1, 3], [200, 100]]);
    assert_eq!(of(Broadcast, 2, U8, Sum), [[3, 100], [3, 100]]);
    assert_eq!(of(Reduce, 2, U8, Sum), [vec![], vec![4, 44]]);
    assert_eq!(of(Scatter, 1, U8, Sum), [[3], [100]]);
    assert_eq!(of(Gather, 2, U8, Sum), [vec![], vec![1, 200, 3, 100]]);
}
