//! Ranks disagree: in the first call, and after a hundred good ones.

use jumar::ErrorKind::Mismatch;
use jumar::ReduceOp::{Max, Sum};
use jumar::topology::{Preset, Topology};
use jumar::{Buffer, Config, DataType, Result, Slice, Transport};

use crate::actor::{Actor, Job, assert_error, config};

const POISON: u8 = 0xa5;

/// All ranks `call`, `odd` last. It gets a buffer of `bytes` between two guards, and whether the
/// rank is the odd one. `words` follow the call's number.
fn quarrel(
    actor: &Actor,
    (odd, bytes): (usize, usize),
    words: &str,
    call: impl Fn(&Job, Slice<'_>, bool) -> Result<()>,
) -> Result<()> {
    for good in [0, 100] {
        let (job, is_odd) = (actor.join()?, actor.rank == odd);
        job.sums(good)?;
        let whole: Buffer = actor.npu.upload(&vec![POISON; bytes + 128])?;
        let data = whole.slice(64..64 + bytes)?;
        // A rank that has not yet reached the board would be missing from the message.
        let early = (!is_odd).then(|| call(&job, data, false));
        if good > 0 {
            actor.meet();
        }
        let outcome = job.finish(early.unwrap_or_else(|| call(&job, data, true)));
        // A rank that needs nothing of the odd one may have finished, and hears at its next call.
        let outcome = outcome.and_then(|()| job.sum(1));
        let number = format!("#{}: ", good + 1);
        let (field, values) = words.split_once(": ").unwrap();
        let values = values.split("; ").map(|side| match good {
            0 => side.rsplit(' ').next().unwrap(),
            _ => side,
        });
        let words: Vec<_> = [&number, field].into_iter().chain(values).collect();
        let error = actor.assert_failure(&job, outcome, (Mismatch, &words), None);
        assert!(error.rank() == Some(odd) || (good == 0 && error.peer() == Some(odd)));
        let after = whole.to_vec::<u8>()?;
        assert_eq!([&after[..64], &after[64 + bytes..]], [[POISON; 64]; 2]);
    }
    Ok(())
}

fn sum_of(job: &Job, data: Slice<'_>, dtype: DataType) -> Result<()> {
    let data = data.cast(dtype)?;
    job.comm.all_reduce(data, data, Sum, &job.stream)
}

pub fn counts(actor: &Actor) -> Result<()> {
    for count in [409_598, 1_000_000] {
        let words = format!("the count differs: rank 2 has {count}; ranks 0-1, 3 have 409600");
        let bytes = 4 * if actor.rank == 2 { count } else { 409_600 };
        quarrel(actor, (2, bytes), &words, |job, data, _| {
            sum_of(job, data, DataType::F32)
        })?;
    }
    Ok(())
}

pub fn types_operators_and_roots(actor: &Actor) -> Result<()> {
    let words = "the type differs: rank 0 has fp32; ranks 1-3 have int32";
    quarrel(actor, (0, 64), words, |job, data, is_odd| {
        sum_of(
            job,
            data,
            [DataType::I32, DataType::F32][usize::from(is_odd)],
        )
    })?;
    let words = "the operator differs: rank 1 has max; ranks 0, 2-3 have sum";
    quarrel(actor, (1, 64), words, |job, data, is_odd| {
        (job.comm).all_reduce(data, data, if is_odd { Max } else { Sum }, &job.stream)
    })?;
    let words = "the root differs: rank 3 has 3; ranks 0-2 have 0";
    quarrel(actor, (3, 64), words, |job, data, is_odd| {
        (job.comm).broadcast(data, data, if is_odd { 3 } else { 0 }, &job.stream)
    })
}

pub fn order(actor: &Actor) -> Result<()> {
    let words = "the call differs: rank 0 has all-reduce; ranks 1-3 have all-to-all";
    for skips in [false, true] {
        quarrel(actor, (0, 64), words, |job, data, is_odd| {
            let exchange = || job.comm.all_to_all(data, data, &job.stream);
            let sum = || sum_of(job, data, DataType::I32);
            match is_odd {
                true if skips => sum(),
                true => sum().and_then(|()| exchange()),
                false => exchange().and_then(|()| sum()),
            }
        })?;
    }
    Ok(())
}

pub fn settings(actor: &Actor) -> Result<()> {
    type Change = fn(&mut Config);
    let usual = &actor.topology;
    let (larger, backwards) = (
        Topology::preset(Preset::Ascend950, 5)?,
        usual.subset(&[3, 2, 1, 0])?,
    );
    let changes: [(Change, _, [&str; 3]); 5] = [
        (
            |it| it.staging_bytes = Some(4096),
            usual,
            ["staging area differs", " 4096 bytes", " 1048576 bytes"],
        ),
        (
            |it| it.algorithm = Some("ring".into()),
            usual,
            ["algorithm differs", " ring", " auto"],
        ),
        (
            |it| it.transport = Transport::Mapped,
            usual,
            ["transport differs", " mapped", " auto"],
        ),
        (|_| (), &larger, ["number of ranks differs", " 5", " 4"]),
        (
            |_| (),
            &backwards,
            ["topology's digest differs", "rank 2 has 0x", "joining"],
        ),
    ];
    for (change, topology, words) in changes {
        let job = match actor.rank {
            2 => actor.join_as(topology, &config(change)),
            _ => actor.join_as(usual, &config(|_| ())),
        };
        assert_error(
            actor.first_call(job),
            Mismatch,
            &[&words[..], &["\"world\""]].concat(),
        );
    }
    actor.join()?.sum(3)
}
