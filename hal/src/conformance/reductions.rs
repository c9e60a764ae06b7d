//! Every reduction that a device claims, against a plain loop.

use half::{bf16, f16};

use super::expect::{Checked, invalid, pattern, refused, require, same_bytes};
use super::lane::Lane;
use super::rig::{Rig, part};
use crate::{Access, DataType, ErrorKind, ReduceOp, Reduction, Reductions, Result, Span, Task};

checks! { reductions:
    Once copies_reduce_as_claimed,
    EachPath writes_reduce_as_claimed,
    EachPath reads_reduce_as_claimed,
    Once copies_refuse_the_rest,
    EachPath transfers_refuse_the_rest,
}

/// Room for every case, and for guard elements on both sides.
const LEN: u64 = 8 * 1100;

/// The first element of the source and of the target, and the count.
const CASES: [(u64, u64, u64); 3] = [(0, 0, 1), (3, 1, 7), (1, 2, 1031)];

/// Tries each of `claimed`. `perform` gets the bytes of a source and a target, the byte offsets
/// and length to reduce, and gives the target's new bytes.
fn each_claimed(
    claimed: Reductions,
    mut perform: impl FnMut(Reduction, [&[u8]; 2], [u64; 3]) -> Result<Vec<u8>>,
) -> Checked {
    require(claimed.iter().next().is_some(), "no reduction is claimed")?;
    for reduction in claimed.iter() {
        let (dtype, size) = (reduction.dtype, reduction.dtype.size());
        ensure!(
            dtype.is_reducible(),
            "{reduction} is claimed, and has no meaning"
        );
        let (source, target) = (operands(dtype, 1), operands(dtype, 2));
        for (from, to, count) in CASES {
            let [from, to, len] = [from, to, count].map(|elements| elements * size);
            let what = format!("{reduction} over {count} elements");
            let found = perform(reduction, [&source, &target], [from, to, len]);
            let mut expected = target.clone();
            let results = expected[to as usize..][..len as usize].chunks_mut(size as usize);
            for (result, operand) in results.zip(source[from as usize..].chunks(size as usize)) {
                let combined = combine(reduction, word(result), word(operand));
                result.copy_from_slice(&combined.to_le_bytes()[..size as usize]);
            }
            let found = found.map_err(|error| error.context(&what))?;
            same_bytes(&found, &expected, what)?;
        }
    }
    Ok(())
}

fn copies_reduce_as_claimed(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, source, target) = (end.stream()?, end.allocate(LEN)?, end.allocate(LEN)?);
    let claimed = end.device().info().capabilities.copy_reduces;
    each_claimed(claimed, |reduction, bytes, [from, to, len]| {
        end.upload(bytes[0], source)?;
        end.upload(bytes[1], target)?;
        lane.run(&[Task::Copy {
            from: part(source, from, len),
            to: target.addr.offset(to),
            reduce: Some(reduction),
        }])?;
        end.download(target, LEN)
    })
}

fn writes_reduce_as_claimed(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (source, target) = (near.allocate(LEN)?, far.allocate(LEN)?);
    let (remote, (landed, notify)) = (link.share(target, Access::ReadWrite)?, link.notify()?);
    let (writer, receiver) = (near.stream()?, far.stream()?);
    let mut signals_apart = false;
    let claimed = rig.path_capabilities()?.write_reduces;
    each_claimed(claimed, |reduction, bytes, [from, to, len]| {
        near.upload(bytes[0], source)?;
        far.upload(bytes[1], target)?;
        signals_apart = !signals_apart;
        let write = Task::Write {
            via: link.via,
            from: part(source, from, len),
            to: remote.offset(to),
            reduce: Some(reduction),
            then: (!signals_apart).then_some(notify),
        };
        writer.run(&[write, link.signal(notify)][..1 + usize::from(signals_apart)])?;
        receiver.run(&[far.wait(landed)])?;
        far.download(target, LEN)
    })
}

fn reads_reduce_as_claimed(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far) = (link.near, link.far);
    let (source, target) = (far.allocate(LEN)?, near.allocate(LEN)?);
    let (lane, remote) = (near.stream()?, link.share(source, Access::ReadWrite)?);
    let claimed = rig.path_capabilities()?.read_reduces;
    each_claimed(claimed, |reduction, bytes, [from, to, len]| {
        far.upload(bytes[0], source)?;
        near.upload(bytes[1], target)?;
        lane.run(&[Task::Read {
            via: link.via,
            from: remote.offset(from),
            to: part(target, to, len),
            reduce: Some(reduction),
        }])?;
        near.download(target, LEN)
    })
}

/// Offers what is not claimed, and what is claimed but not over whole, aligned elements. `task`
/// reduces a part of `local`.
fn refuses_the_rest(
    lane: &Lane<'_>,
    claimed: Reductions,
    local: Span,
    task: impl Fn(Span, Option<Reduction>) -> Task,
) -> Checked {
    for reduction in Reductions::matching(|_| true).iter() {
        let offer = |at, len| lane.offer(&[task(part(local, at, len), Some(reduction))]);
        if !claimed.contains(reduction) {
            let what = format_args!("the unclaimed {reduction}");
            refused(offer(0, 16), ErrorKind::Unsupported, what)?;
        } else if reduction.dtype.size() > 1 {
            invalid(offer(0, 17), format_args!("{reduction} over 17 bytes"))?;
            invalid(offer(1, 16), format_args!("{reduction} at an odd address"))?;
        }
    }
    Ok(())
}

fn copies_refuse_the_rest(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, source, to) = (end.stream()?, end.allocate(64)?, end.allocate(64)?.addr);
    let claimed = end.device().info().capabilities.copy_reduces;
    refuses_the_rest(&lane, claimed, source, |from, reduce| Task::Copy {
        from,
        to,
        reduce,
    })
}

fn transfers_refuse_the_rest(rig: &Rig) -> Checked {
    let (link, claimed) = (rig.link()?, rig.path_capabilities()?);
    let (lane, local, via) = (link.near.stream()?, link.near.allocate(64)?, link.via);
    let remote = link.share(link.far.allocate(64)?, Access::ReadWrite)?;
    refuses_the_rest(&lane, claimed.write_reduces, local, |from, reduce| {
        Task::Write {
            via,
            from,
            to: remote,
            reduce,
            then: None,
        }
    })?;
    refuses_the_rest(&lane, claimed.read_reduces, local, |to, reduce| {
        Task::Read {
            via,
            from: remote,
            to,
            reduce,
        }
    })
}

/// Integers of the whole range. Floats of both signs whose sums must be rounded, and neither zeros,
/// subnormals nor NaNs, since nothing is known of how a chip treats those.
fn operands(dtype: DataType, seed: u64) -> Vec<u8> {
    let mut bytes = pattern(seed, LEN);
    let size = dtype.size() as usize;
    for element in bytes.chunks_mut(size) {
        let random = word(element);
        let magnitude = 1.0 + (random >> 1) as f64 / 2f64.powi(8 * size as i32 - 1) * 99.0;
        let value = if random & 1 == 0 {
            magnitude
        } else {
            -magnitude
        };
        let bits = match dtype {
            DataType::F16 => f16::from_f64(value).to_bits().into(),
            DataType::Bf16 => bf16::from_f64(value).to_bits().into(),
            DataType::F32 => (value as f32).to_bits().into(),
            DataType::F64 => value.to_bits(),
            _ => random,
        };
        element.copy_from_slice(&bits.to_le_bytes()[..size]);
    }
    bytes
}

fn word(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The bits of `op(a, b)`, in the low bytes.
fn combine(Reduction { dtype, op }: Reduction, a: u64, b: u64) -> u64 {
    macro_rules! float {
        ($float:ty) => {{
            let (a, b) = (<$float>::from_bits(a as _), <$float>::from_bits(b as _));
            u64::from(
                match op {
                    ReduceOp::Sum => a + b,
                    ReduceOp::Prod => a * b,
                    ReduceOp::Max => a.max(b),
                    _ => a.min(b),
                }
                .to_bits(),
            )
        }};
    }
    let unused_bits = 64 - 8 * dtype.size();
    let widen = |bits: u64| match dtype {
        DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => {
            i128::from((bits << unused_bits) as i64 >> unused_bits)
        }
        _ => i128::from(bits),
    };
    match (dtype, op) {
        (DataType::F16, _) => float!(f16),
        (DataType::Bf16, _) => float!(bf16),
        (DataType::F32, _) => float!(f32),
        (DataType::F64, _) => float!(f64),
        (_, ReduceOp::Sum) => a.wrapping_add(b),
        (_, ReduceOp::Prod) => a.wrapping_mul(b),
        (_, ReduceOp::Max) => widen(a).max(widen(b)) as u64,
        _ => widen(a).min(widen(b)) as u64,
    }
}
