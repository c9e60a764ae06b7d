//! Arguments at their limits, and past them.

use std::thread;

use jumar::ErrorKind::{InvalidArgument, Mismatch, Unsupported};
use jumar::ReduceOp::{Max, Sum};
use jumar::hal::Element;
use jumar::topology::{RankTable, Topology};
use jumar::{Chip, Communicator, DataType, ReduceOp, Rendezvous, Result, f16};

use crate::actor::{Actor, Job, assert_error, config};

fn reduce<T: Element>(job: &Job, op: ReduceOp, values: &[T]) -> Result<Vec<T>> {
    let data = job.comm.npu().upload(values)?;
    job.finish(job.comm.all_reduce(&data, &data, op, &job.stream))?;
    data.to_vec()
}

pub fn overflow(actor: &Actor) -> Result<()> {
    let (job, rank) = (actor.join()?, actor.rank);
    assert_eq!(reduce(&job, Sum, &[[120_i8, 100, 0, 0][rank]])?, [-36]);
    let half = f16::from_f32([60_000.0, 60_000.0, 0.0, 0.0][rank]);
    assert_eq!(reduce(&job, Sum, &[half])?, [f16::INFINITY]);

    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows = [
        [nan, 1.0, 2.0, 3.0],
        [inf, 1.0, -inf, 0.0],
        [inf, 1.0, 2.0, 3.0],
        [-0.0; 4],
    ];
    let own = rows.map(|row| row[rank]);
    let sums = reduce(&job, Sum, &own)?;
    assert!(sums[0].is_nan() && sums[1].is_nan());
    assert_eq!(
        [sums[2], sums[3]].map(f32::to_bits),
        [inf, -0.0].map(f32::to_bits)
    );
    for op in [Sum, Max] {
        let bits = || -> Result<Vec<i32>> {
            Ok(reduce(&job, op, &own)?
                .iter()
                .map(|it| it.to_bits() as i32)
                .collect())
        };
        let first = bits()?;
        // Every run and every rank has the same bits.
        assert_eq!(bits()?, first);
        assert_eq!(reduce(&job, Max, &first)?, first);
    }
    Ok(())
}

pub fn absurd_counts(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    if actor.rank == 0 {
        let minus_one = actor.npu.allocate(DataType::F32, usize::MAX).map(drop);
        assert_error(
            minus_one,
            InvalidArgument,
            &["18446744073709551615 elements"],
        );
        let data = actor.npu.upload(&[0; 8])?;
        let (counts, starts) = ([2, usize::MAX, 2, 2], [0, 2, 4, 6]);
        let blocks = jumar::Blocks::new(&data, &counts, &starts);
        let refused = job.comm.all_gather_v(data.slice(..2)?, blocks, &job.stream);
        assert_error(
            refused,
            InvalidArgument,
            &["the block of rank 1", "ends beyond"],
        );
    }
    job.sum(4)
}

/// A sum of 2^31 + 8 bytes, and then twice that gathered. Marks lie around each power of two.
pub fn over_32_bits(actor: &Actor) -> Result<()> {
    const COUNT: usize = (1 << 31) + 8;
    let (job, own) = (actor.join()?, actor.rank);
    let whole = actor.npu.allocate(DataType::I8, 2 * COUNT)?;
    let block = whole.slice(own * COUNT..(own + 1) * COUNT)?;
    let places = (3..=31).map(|power| (1 << power) - 4);
    let marks: Vec<(i8, usize)> = (1..).zip(places).collect();
    for &(mark, at) in &marks {
        whole
            .slice(own * COUNT + at..own * COUNT + at + 8)?
            .write(&[mark + own as i8; 8])?;
    }
    whole
        .slice((own + 1) * COUNT - 4..(own + 1) * COUNT)?
        .write(&[50_i8; 4])?;
    job.comm.all_reduce(block, block, Sum, &job.stream)?;
    job.finish(job.comm.all_gather(block, &whole, &job.stream))?;
    for start in [0, COUNT] {
        for &(mark, at) in &marks {
            let found = whole.slice(start + at..start + at + 8)?.to_vec::<i8>()?;
            assert_eq!(found, [2 * mark + 1; 8], "at {start} + {at}");
        }
        let last = whole.slice(start + COUNT - 4..start + COUNT)?;
        assert_eq!(last.to_vec::<i8>()?, [100; 4]);
    }
    Ok(())
}

pub fn zero_and_tiny(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    [0, 1, 3, 1009]
        .into_iter()
        .try_for_each(|count| job.sum(count))?;
    Job::of(job.comm.subgroup(&[actor.rank])?)?.sum(7)?;
    actor.meet();

    // A call without elements waits for nobody, so the next may be the first to fail.
    let outcome = job
        .sum(usize::from(actor.rank != 1))
        .and_then(|()| job.sum(1));
    let words = ["all-reduce #5: the count differs", "rank 1 has 0"];
    actor.assert_failure(&job, outcome, (Mismatch, &words), None);
    Ok(())
}

pub fn in_place(actor: &Actor) -> Result<()> {
    let (job, own) = (actor.join()?, actor.rank);
    let Job { comm, stream } = &job;
    let data = actor.npu.upload(&[own as i32; 4])?;
    let block = data.slice(own..=own)?;
    job.finish(comm.all_gather(block, &data, stream))?;
    assert_eq!(data.to_vec::<i32>()?, [0, 1, 2, 3]);
    job.finish(comm.all_reduce(&data, &data, Sum, stream))?;
    assert_eq!(data.to_vec::<i32>()?, [0, 4, 8, 12]);
    let apart = actor.npu.upload(&[-1; 4])?;
    job.finish(comm.all_reduce(&data, &apart, Sum, stream))?;
    assert_eq!(
        [data.to_vec::<i32>()?, apart.to_vec()?],
        [[0, 4, 8, 12], [0, 16, 32, 48]]
    );
    job.finish(comm.reduce_scatter(&data, block, Sum, stream))?;
    assert_eq!(block.to_vec::<i32>()?, [16 * own as i32]);
    if own == 0 {
        let (send, recv) = (data.slice(..3)?, data.slice(1..)?);
        let ranges = [send, recv].map(|it| it.span().to_string());
        let words = ["is not in place", &ranges[0], &ranges[1]];
        assert_error(
            comm.all_reduce(send, recv, Sum, stream),
            InvalidArgument,
            &words,
        );
    }
    job.sum(4)
}

/// What no engine reduces goes through the host here. Only the C interface refuses it.
pub fn invalid(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    if actor.rank == 0 {
        let (Job { comm, stream }, bytes) = (&job, actor.npu.upload(&[0_u8; 16])?);
        let words = ["the root is 4, but the last rank is 3"];
        assert_error(
            comm.broadcast(&bytes, &bytes, 4, stream),
            InvalidArgument,
            &words,
        );
        let fp8 = bytes.all().cast(DataType::F8E4M3)?;
        let words = ["fp8e4m3 can be moved, but not reduced"];
        assert_error(comm.all_reduce(fp8, fp8, Sum, stream), Unsupported, &words);
        let odd = bytes.slice(1..5)?.cast(DataType::F32).map(drop);
        assert_error(odd, InvalidArgument, &["not whole, aligned fp32 elements"]);
    }
    assert_eq!(
        reduce(&job, ReduceOp::Prod, &[actor.rank as i16 + 1])?,
        [24]
    );
    Ok(())
}

pub fn wrong_thread_or_device(actor: &Actor) -> Result<()> {
    let job = actor.join()?;
    thread::scope(|scope| scope.spawn(|| job.sum(4)).join().unwrap())?;
    if actor.rank == 0 {
        let refused = job.comm.barrier(&actor.open(1)?.stream()?);
        assert_error(refused, InvalidArgument, &["another device", "#0", "#1"]);
    }
    job.sum(4)
}

pub fn stale_configuration(actor: &Actor) -> Result<()> {
    let table = RankTable::load("tests/data/910b-two-servers.json")?;
    let refused = Topology::from_rank_table_on(Chip::Ascend950, &table, None);
    let text = refused.unwrap_err().to_string();
    assert!(text.contains("1.0") && text.contains("950"), "{text}");

    let stale = Topology::from_rank_table(&table, None)?;
    let joined = Communicator::join(
        &actor.npu,
        &stale,
        &Rendezvous::in_process(),
        actor.rank,
        &config(|_| ()),
    );
    assert_error(
        joined,
        InvalidArgument,
        &["of the 910b, but the device is a 950"],
    );

    let path = "tests/data/950-wiring.json";
    let text = RankTable::load(path).unwrap_err().to_string();
    assert!(text.contains(path), "{text}");
    actor.join()?.sum(4)
}
