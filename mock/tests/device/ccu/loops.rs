//! Loop groups, and a whole collective made of them.

use jumar_hal::{DataType, ReduceOp, Reduction};
use rand::RngExt;

use super::*;

in_both_modes! {
    a_group_starts_each_loop_once_and_copies_the_later_ones,
    instances_run_side_by_side,
    copies_and_iterations_shift_addresses_by_their_tokens_scale,
    a_mesh_all_reduce_runs_back_to_back,
}

fn reduce(
    dtype: DataType,
    slices: [u16; 8],
    sources: usize,
    length: Xn,
    set: Flags,
) -> Instruction {
    let reduction = Reduction {
        dtype,
        op: ReduceOp::Sum,
    };
    Reduce(ccu::Reduce::new(reduction, dtype, slices.map(Slice), sources, length, set).unwrap())
}

fn a_group_starts_each_loop_once_and_copies_the_later_ones() -> Result<()> {
    let bench = Bench::new(1)?;
    let count = |id: u16| {
        [
            AddXn {
                to: Xn(id),
                a: Xn(id),
                b: Xn(9),
            },
            set(flags(10, 1 << id)),
        ]
    };
    let bodies = [0, 1, 2, 3].map(count);
    let loops = [0, 1, 2, 3].map(|nth| (&bodies[nth][..], loop_word(1 + nth as u64, 0)));
    let mut program = Program::default();
    program
        .push([constant(9, 1)])
        .group(&loops, parallel_word(4, 1, 3), offset_word(2, 0, 0));
    bench.first().run(&program.code)?;
    let registers = |file| bench.first().share.registers(file);
    assert_eq!(registers(Resource::Xn)?[..4], [1, 8, 12, 16]);
    assert_eq!(
        registers(Resource::Cke)?[10..19],
        [15, 0, 14, 0, 14, 0, 14, 0, 0]
    );
    Ok(())
}

fn instances_run_side_by_side() -> Result<()> {
    let bench = Bench::new(1)?;
    let (ping, pong) = (flags(1, 1), flags(2, 1));
    let loops = [
        (&[take(ping), set(pong)][..], 50),
        (&[set(ping), take(pong)], 50),
    ];
    let mut program = Program::default();
    bench
        .first()
        .run(&program.group(&loops, parallel_word(2, 0, 0), 0).code)?;
    assert_eq!(bench.first().share.registers(Resource::Cke)?[1..3], [0, 0]);
    Ok(())
}

fn copies_and_iterations_shift_addresses_by_their_tokens_scale() -> Result<()> {
    let bench = Bench::new(1)?;
    let (die, bytes) = (bench.first(), pattern(1, 100));
    let (input, output) = (die.upload(&bytes), die.upload(&[0u8; 400]));
    let (span, mut program) = (output.all().span(), Program::default());
    let from = Place::Memory(program.memory(die, &input, 0));
    let to = Place::Memory(program.address(span.addr.0, die.share.token(span)? + (2 << 53)));
    let length = program.value(5);
    let body = [
        transfer(from, slice(1), length, LOOPBACK, DONE),
        take(DONE),
        transfer(slice(1), to, length, LOOPBACK, DONE),
        take(DONE),
    ];
    die.run(
        &program
            .group(
                &[(&body, loop_word(3, 30))],
                parallel_word(1, 0, 1),
                offset_word(1, 2, 10),
            )
            .code,
    )?;

    let mut expected = vec![0; 400];
    for at in [0, 30, 60, 10, 40, 70] {
        expected[4 * at..][..5].copy_from_slice(&bytes[at..][..5]);
    }
    assert_eq!(output.to_vec::<u8>()?, expected);
    let slices = die.slices(4)?;
    assert_eq!(
        [&slices[4096..][..5], &slices[3 * 4096..][..5]],
        [&bytes[60..65], &bytes[70..75]]
    );
    Ok(())
}

/// Outside a loop the model takes no short cut. Large steps make it bypass the cache too.
#[test]
fn a_loop_does_what_its_body_does_written_out() -> Result<()> {
    const SIZE: u64 = 5 * 4096;
    let bench = Bench::new(8)?;
    let die = bench.first();
    for seed in 0..150 {
        let mut random = crate::seeded(seed);
        let step = [0, 100, 4096, 96 << 10][seed as usize % 4];
        let before = pattern(seed, (SIZE + 2 * step) as usize);
        let (buffer, mut setup) = (die.upload(&before), Program::default());
        let places = [0, 4, 4096, 6000, 8192].map(|at| setup.memory(die, &buffer, at));
        let lengths = [64, 4096, 4096, 8192].map(|len| setup.value(len));
        let stride = setup.value(step);
        setup.copy(Place::Memory(places[0]), slice(0), SIZE, LOOPBACK);
        let mut body = Vec::new();
        for _ in 0..14 {
            let mut pick = |count: usize| random.random_range(0..count);
            let (memory, own, done) = (
                Place::Memory(places[pick(5)]),
                pick(4) as u16,
                flags(pick(2) as u16, 1),
            );
            body.push(match pick(8) {
                0..3 => transfer(memory, slice(own), lengths[pick(4)], LOOPBACK, done),
                3..6 => transfer(slice(own), memory, lengths[pick(4)], LOOPBACK, done),
                6 => reduce(
                    DataType::I32,
                    [0; 8].map(|_| pick(5) as u16),
                    2 + pick(3),
                    lengths[pick(3)],
                    done,
                ),
                _ => transfer(slice(own), slice(own + 1), lengths[pick(3)], LOOPBACK, done),
            });
            body.push(SetFlags {
                wait: Wait {
                    flags: done,
                    clears: true,
                },
                set: flags(2, (pick(8) / 7) as u16),
            });
        }
        let (mut looped, mut written_out) = (setup.clone(), setup);
        looped.group(&[(&body, loop_word(3, step))], parallel_word(1, 0, 0), 0);
        for _ in 0..3 {
            let advance = places.map(|Memory { addr, .. }| AddGsaXn {
                to: addr,
                a: addr,
                b: stride,
            });
            written_out.push(body.clone()).push(advance);
        }
        let outcome = |program: &Program| {
            buffer.write(&before)?;
            die.run(&[ClearFlags {
                wait: Wait::default(),
                clear: flags(2, 1),
            }])?;
            die.run(&program.code)?;
            Result::<_>::Ok((
                buffer.to_vec::<u8>()?,
                die.slices(5)?,
                die.share.registers(Resource::Cke)?,
            ))
        };
        assert!(outcome(&looped)? == outcome(&written_out)?, "seed {seed}");
    }
    Ok(())
}

/// A two-shot mesh all-reduce of `f32`, each rank's part being `iterations` rounds of `copies` slices.
fn all_reduce(
    bench: &Bench,
    rank: usize,
    buffers: &[[Buffer; 2]],
    iterations: u64,
    copies: u64,
) -> Program {
    let (ranks, mut program) = (buffers.len() as u16, Program::default());
    let offset = rank as u64 * iterations * copies * 4096;
    let mut parts = |which: usize| -> Vec<_> {
        let part =
            |(dies, own): (&[Die; 2], &[Buffer; 2])| program.memory(&dies[0], &own[which], offset);
        bench.dies.iter().zip(buffers).map(part).collect()
    };
    let (inputs, outputs, length) = (parts(0), parts(1), program.value(4096));
    let (all, one, result) = (
        flags(100, (1 << ranks) - 1),
        flags(100, 1),
        Place::Memory(outputs[rank]),
    );
    let read = |peer: u16| {
        transfer(
            Place::PeerMemory(inputs[usize::from(peer)]),
            slice(peer),
            length,
            1 + peer,
            flags(100, 1 << peer),
        )
    };
    let write = |peer: u16| {
        transfer(
            slice(0),
            Place::PeerMemory(outputs[usize::from(peer)]),
            length,
            1 + peer,
            flags(100, 1 << peer),
        )
    };
    let sum = reduce(
        DataType::F32,
        [0, 1, 2, 3, 4, 5, 6, 7],
        ranks.into(),
        length,
        one,
    );
    let gather = (0..ranks).map(read).chain([
        take(all),
        sum,
        take(one),
        transfer(slice(0), result, length, LOOPBACK, one),
        take(one),
    ]);
    let spread = [transfer(result, slice(0), length, LOOPBACK, one), take(one)]
        .into_iter()
        .chain((0..ranks).map(write))
        .chain([take(all)]);
    let barrier = |cke| {
        let (from, wait) = (flags(0, 1 << rank), Wait::default());
        let signal = move |peer| SyncFlags {
            to: cke,
            from,
            channel: 1 + peer,
            wait,
            set: NO_FLAGS,
        };
        (0..ranks).map(signal).chain([take(flags(cke, all.mask))])
    };
    program.push([set(flags(0, 0xffff))]).push(barrier(1));
    for body in [Vec::from_iter(gather), Vec::from_iter(spread)] {
        let loops = [(&body[..], loop_word(iterations, copies * 4096))];
        program.group(
            &loops,
            parallel_word(1, 0, copies - 1),
            offset_word(1, 8, 4096),
        );
    }
    program.push(barrier(2));
    program
}

fn check_all_reduce(bench: &Bench, iterations: u64, copies: u64) -> Result<()> {
    let ranks = bench.dies.len();
    let count = ranks * (iterations * copies) as usize * 1024;
    let element = |rank: usize, at: usize| (at % 1009 * (rank + 1)) as f32;
    let buffers: Vec<_> = (0..ranks)
        .map(|rank| {
            let input = Vec::from_iter((0..count).map(|at| element(rank, at)));
            [0, 1].map(|_| bench.dies[rank][0].upload(&input))
        })
        .collect();
    let load = |rank: usize| {
        bench.dies[rank][0].load(&all_reduce(bench, rank, &buffers, iterations, copies).code)
    };
    let launches = (0..ranks).map(load).collect::<Result<Vec<_>>>()?;
    for (dies, &launch) in bench.dies.iter().zip(&launches).cycle().take(2 * ranks) {
        dies[0].start(launch)?;
    }
    bench.dies.iter().try_for_each(|dies| dies[0].finish())?;
    let sums =
        Vec::from_iter((0..count).map(|at| (0..ranks).map(|rank| element(rank, at)).sum::<f32>()));
    for (rank, [_, output]) in buffers.iter().enumerate() {
        assert!(output.to_vec::<f32>()? == sums, "rank {rank}");
    }
    Ok(())
}

fn a_mesh_all_reduce_runs_back_to_back() -> Result<()> {
    check_all_reduce(&Bench::new(3)?, 3, 5)?;
    check_all_reduce(&Bench::new(8)?, 2, 32)
}

#[test]
fn instances_overlap_in_modelled_time() -> Result<()> {
    let bench = Bench::in_mode(2, Mode::sim(0))?;
    check_all_reduce(&bench, 4, 32)?;
    // Two launches each bring 1 MiB over each link, at 47.6 bytes a nanosecond. One slice at a
    // time, the latency alone would add 384 µs.
    let time_us = bench.machine.now().unwrap().as_micros();
    assert!((44..200).contains(&time_us), "{time_us} µs");
    Ok(())
}

#[test]
fn a_missing_wait_shows_under_some_seed() -> Result<()> {
    let is_right = |seed, waits| {
        let bench = Bench::unwatched(1, Mode::sim(seed))?;
        let (die, mut program) = (bench.first(), Program::default());
        let buffer = die.upload(&[7u8, 0]);
        let [from, to] = [0, 1].map(|at| Place::Memory(program.memory(die, &buffer, at)));
        let length = program.value(1);
        program.push([transfer(from, slice(0), length, LOOPBACK, DONE)]);
        program.push((waits == 1).then(|| take(DONE)));
        die.run(
            &program
                .push([transfer(slice(0), to, length, LOOPBACK, NO_FLAGS)])
                .code,
        )?;
        Result::<_>::Ok(buffer.to_vec::<u8>()? == [7, 7])
    };
    let right = |waits| {
        (1..=20)
            .map(|seed| is_right(seed, waits).map(u32::from))
            .sum::<Result<u32>>()
    };
    assert_eq!(right(1)?, 20);
    assert!((1..20).contains(&right(0)?));
    Ok(())
}
