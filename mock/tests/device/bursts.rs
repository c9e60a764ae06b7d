//! The model fuses consecutive transfers. No program may be able to tell.

use half::bf16;
use jumar_hal::DataType::{self, Bf16, F32, I8, I16, I32, U8};
use jumar_hal::ReduceOp::{Max, Min, Sum};
use jumar_hal::{Chip, DeviceAddr, Npu, Reduction, Result, Task};
use jumar_mock::Machine;
use rand::{Rng, RngExt};

use crate::{LONG, seeded};

/// Transfers are between this many places, so that they often meet.
const PLACES: usize = 6;

#[derive(Clone, Copy, Debug)]
struct Transfer {
    from: usize,
    to: usize,
    len: usize,
    reduce: Option<Reduction>,
}

/// One element at a time.
fn apply(memory: &mut [u8], transfer: Transfer) {
    let Transfer { from, to, len, .. } = transfer;
    let Some(Reduction { dtype, op }) = transfer.reduce else {
        return memory.copy_within(from..from + len, to);
    };
    macro_rules! each {
        ($type:ty, $sum:expr) => {{
            const SIZE: usize = size_of::<$type>();
            for at in (0..len).step_by(SIZE) {
                let load = |at| <$type>::from_le_bytes(memory[at..at + SIZE].try_into().unwrap());
                let (a, b) = (load(to + at), load(from + at));
                let result = match op {
                    Sum => $sum(a, b),
                    Max => a.max(b),
                    _ => a.min(b),
                };
                memory[to + at..][..SIZE].copy_from_slice(&result.to_le_bytes());
            }
        }};
    }
    match dtype {
        I8 => each!(i8, i8::wrapping_add),
        I16 => each!(i16, i16::wrapping_add),
        I32 => each!(i32, i32::wrapping_add),
        Bf16 => each!(bf16, |a, b| a + b),
        _ => each!(f32, |a, b| a + b),
    }
}

/// Runs of what the model fuses: a copy, reduces into it, and copies of the result. Now and then a
/// transfer is shifted, shortened or of another kind, which must end the burst or be got right.
fn list(rng: &mut impl Rng, types: &[DataType], len: usize, longest_run: usize) -> Vec<Transfer> {
    let unit = types[0].size() as usize;
    let reduction = |rng: &mut dyn Rng| Reduction {
        dtype: types[rng.random_range(0..types.len())],
        op: [Sum, Sum, Max, Min][rng.random_range(0..4)],
    };
    let place = |rng: &mut dyn Rng| {
        let shifts = [unit, 4, 64, 4096 % len, len / 8 * 4];
        let shift = shifts.get(rng.random_range(0..25)).unwrap_or(&0);
        len * rng.random_range(0..PLACES) + shift
    };
    let mut transfers = Vec::new();
    for _ in 0..3 {
        let (first, result, usual) = (place(rng), place(rng), reduction(rng));
        let mut push = |rng: &mut dyn Rng, from, to, mut reduce| {
            let mut len = len;
            match rng.random_range(0..8 * longest_run) {
                0 => len -= 4,
                1 => reduce = Some(reduction(rng)),
                _ => {}
            }
            transfers.push(Transfer {
                from,
                to,
                len,
                reduce,
            });
        };
        if rng.random_bool(0.7) {
            push(rng, first, result, None);
        }
        for _ in 0..rng.random_range(0..=longest_run) * usize::from(rng.random_bool(0.7)) {
            let from = place(rng);
            push(rng, from, result, Some(usual));
        }
        for _ in 0..rng.random_range(0..=longest_run) {
            let (from, to) = (
                if rng.random_bool(0.8) { result } else { first },
                place(rng),
            );
            push(rng, from, to, None);
        }
    }
    transfers.retain(
        |&Transfer {
             from,
             to,
             len,
             reduce,
         }| {
            let size = reduce.map_or(1, |reduction| reduction.dtype.size() as usize);
            from.abs_diff(to) >= len && (from | to | len).is_multiple_of(size)
        },
    );
    transfers
}

fn run_as_one_batch(npu: &Npu, memory: &[u8], transfers: &[Transfer]) -> Result<Vec<u8>> {
    let (buffer, device) = (npu.upload(memory)?, npu.device());
    let addr = |at: usize| -> DeviceAddr { buffer.all().span().addr.offset(at as u64) };
    let task = |transfer: &Transfer| Task::Copy {
        from: addr(transfer.from).span(transfer.len as u64),
        to: addr(transfer.to),
        reduce: transfer.reduce,
    };
    let tasks: Vec<_> = transfers.iter().map(task).collect();
    let stream = device.create_stream()?;
    // SAFETY: the buffer outlives the stream, and nothing else touches it.
    assert_eq!(unsafe { device.submit(stream, &tasks) }?, tasks.len());
    let reached = device.wait_any(&[(stream, tasks.len() as u64)], LONG);
    device.destroy_stream(stream)?;
    assert_eq!(reached?, Some(0));
    buffer.to_vec()
}

fn equals_one_at_a_time(
    before_each: impl Fn(&Npu) -> Result<()>,
    lens: &[usize],
    longest_run: usize,
    seeds: u64,
) -> Result<()> {
    let npu = Machine::new(Chip::Ascend950, 1)?.npu(0)?;
    for seed in 0..seeds {
        let mut rng = seeded(seed);
        let len = lens[rng.random_range(0..lens.len())];
        // Floats show the order of the sums and each rounding. Integers can share their bytes.
        let types = [&[F32][..], &[Bf16], &[I8, I16, I32], &[I8, I16, I32]][seed as usize % 4];
        let mut memory = vec![0; (PLACES + 1) * len + 64];
        rng.fill_bytes(&mut memory);
        if let [float] = types {
            // From 1/2 to 2 in magnitude, so that no NaN arises.
            let elements = memory.chunks_mut(float.size() as usize);
            let tops = elements.filter_map(|element| element.last_mut());
            tops.for_each(|top| *top = *top & 0x80 | 0x3f);
        }
        let transfers = list(&mut rng, types, len, longest_run);
        before_each(&npu)?;
        let found = run_as_one_batch(&npu, &memory, &transfers)?;
        transfers
            .iter()
            .for_each(|&transfer| apply(&mut memory, transfer));
        let wrong = found.iter().zip(&memory).position(|(a, b)| a != b);
        assert_eq!(wrong, None, "seed {seed}: {transfers:#?}");
    }
    Ok(())
}

/// The model tiles from 64 KiB on.
const TILED: &[usize] = &[64 << 10, (64 << 10) + 2052];

#[test]
fn short_transfers_equal_one_at_a_time() -> Result<()> {
    equals_one_at_a_time(|_| Ok(()), &[8, 12, 64, 260], 4, 4000)
}

#[test]
fn runs_longer_than_a_burst_equal_one_at_a_time() -> Result<()> {
    equals_one_at_a_time(|_| Ok(()), &[8, 132], 150, 400)
}

#[test]
fn tiled_transfers_equal_one_at_a_time() -> Result<()> {
    equals_one_at_a_time(|_| Ok(()), TILED, 4, 300)?;
    equals_one_at_a_time(|_| Ok(()), TILED, 20, 40)
}

/// After 24 MiB of other writes, the model's stores bypass the cache.
#[test]
fn streamed_transfers_equal_one_at_a_time() -> Result<()> {
    let evict = |npu: &Npu| {
        let (stream, both) = (npu.stream()?, npu.allocate(U8, 2 << 20)?);
        let (from, to) = (both.slice(..1 << 20)?, both.slice(1 << 20..)?);
        (0..24).try_for_each(|_| stream.copy(from, to))?;
        stream.synchronize()
    };
    equals_one_at_a_time(evict, TILED, 4, 300)?;
    equals_one_at_a_time(evict, TILED, 20, 40)
}
