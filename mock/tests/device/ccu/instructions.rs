//! The effect of each load, control instruction, transfer and signal.

use jumar_hal::{DataType, ReduceOp, Reduction};
use jumar_tables::ccu::{Combine, XN_OFFSET};

use super::*;

in_both_modes! {
    loads_and_additions_fill_their_registers,
    registers_outlast_a_launch_so_arguments_can_take_several,
    a_jump_is_taken_while_its_register_differs,
    flags_are_set_cleared_and_awaited_by_their_masks,
    a_wait_needs_all_its_flags_which_the_other_die_can_set,
    registers_are_sent_to_the_channels_die,
    each_transfer_moves_its_length_between_its_ends,
    transfers_between_memories_reduce_into_their_destination,
    a_program_reaches_its_registers_by_address,
}

const TO_SECOND: u16 = 2;

fn loads_and_additions_fill_their_registers() -> Result<()> {
    let bench = Bench::new(1)?;
    let die = &bench.dies[0][1];
    let mut launch = die.load(&[
        ArgumentToGsa {
            to: Gsa(0),
            argument: 12,
        },
        ArgumentToXn {
            to: Xn(0),
            argument: 5,
        },
        ValueToGsa {
            to: Gsa(1),
            value: u64::MAX,
        },
        ValueToXn {
            to: Xn(1),
            value: u64::MAX - 1,
            secret: 1,
        },
        AddGsaXn {
            to: Gsa(2),
            a: Gsa(0),
            b: Xn(0),
        },
        AddGsa {
            to: Gsa(3),
            a: Gsa(0),
            b: Gsa(1),
        },
        AddXn {
            to: Xn(3071),
            a: Xn(0),
            b: Xn(1),
        },
    ])?;
    launch.arguments = std::array::from_fn(|nth| 100 + nth as u64);
    die.start(launch)?;
    die.finish()?;
    assert_eq!(
        die.share.registers(Resource::Gsa)?[..4],
        [112, u64::MAX, 217, 111]
    );
    assert_eq!(
        [0, 1, 3071].map(|id| die.register(Resource::Xn, id)),
        [105, u64::MAX - 1, 103]
    );
    assert_eq!(bench.first().register(Resource::Xn, 0), 0, "the other die");
    Ok(())
}

fn registers_outlast_a_launch_so_arguments_can_take_several() -> Result<()> {
    let bench = Bench::new(1)?;
    let (die, arguments) = (bench.first(), Vec::from_iter(500..530));
    let code = (0..30).map(|id| ArgumentToXn {
        to: Xn(id),
        argument: id % 13,
    });
    let launch = die.load(&Vec::from_iter(code))?;
    launch
        .with_arguments(&arguments)
        .try_for_each(|launch| die.start(launch))?;
    die.finish()?;
    assert_eq!(die.share.registers(Resource::Xn)?[..30], arguments);
    Ok(())
}

fn a_jump_is_taken_while_its_register_differs() -> Result<()> {
    let bench = Bench::new(1)?;
    // Long enough to give up its thread on the way.
    bench.first().run(&[
        constant(1, 1),
        constant(2, 2),
        AddXn {
            to: Xn(0),
            a: Xn(0),
            b: Xn(1),
        },
        Jump {
            target: Xn(2),
            condition: Xn(0),
            unless: 100_000,
        },
    ])?;
    assert_eq!(bench.first().register(Resource::Xn, 0), 100_000);
    Ok(())
}

fn flags_are_set_cleared_and_awaited_by_their_masks() -> Result<()> {
    let bench = Bench::new(1)?;
    let wait = |mask, clears| Wait {
        flags: flags(1, mask),
        clears,
    };
    bench.first().run(&[
        set(flags(1, 0xff00)),
        set(flags(1, 0x000f)),
        SetFlags {
            wait: wait(0x0003, false),
            set: flags(2, 0xff),
        },
        ClearFlags {
            wait: wait(0x0300, true),
            clear: flags(2, 0x0f0f),
        },
        // The wait clears first, so this bit stays.
        SetFlags {
            wait: wait(0x8000, true),
            set: flags(1, 0x8000),
        },
        set(flags(65535, 0)),
    ])?;
    assert_eq!(
        bench.first().share.registers(Resource::Cke)?[..3],
        [0, 0xfc0f, 0xf0]
    );
    Ok(())
}

fn a_wait_needs_all_its_flags_which_the_other_die_can_set() -> Result<()> {
    let bench = Bench::new(1)?;
    let [waiter, other] = &bench.dies[0];
    waiter.start(waiter.load(&[take(flags(7, 0b101))])?)?;
    let signal = |mask| {
        let (from, wait) = (flags(3, mask), Wait::default());
        other.run(&[
            set(flags(3, 0b0111)),
            SyncFlags {
                to: 7,
                from,
                channel: LOOPBACK,
                wait,
                set: DONE,
            },
            take(DONE),
        ])
    };
    signal(0b1011)?;
    assert!(bench.machine.settle(LONG) && !waiter.stream.is_idle()?);
    assert_eq!(waiter.register(Resource::Cke, 7), 0b0011);
    signal(0b0100)?;
    waiter.finish()?;
    assert_eq!(
        (
            waiter.register(Resource::Cke, 7),
            other.register(Resource::Cke, 3)
        ),
        (0b0010, 0b0111)
    );
    Ok(())
}

fn registers_are_sent_to_the_channels_die() -> Result<()> {
    let bench = Bench::new(2)?;
    let (near, far, wait, channel) = (
        &bench.dies[0][1],
        &bench.dies[1][1],
        Wait::default(),
        TO_SECOND,
    );
    near.run(&[
        constant(1, 11),
        ValueToGsa {
            to: Gsa(1),
            value: 22,
        },
        SyncXn {
            to: Xn(5),
            from: Xn(1),
            channel,
            set_at_peer: flags(9, 1),
            wait,
            set: flags(4, 1),
        },
        SyncGsa {
            to: Gsa(6),
            from: Gsa(1),
            channel,
            set_at_peer: flags(9, 4),
            wait,
            set: flags(4, 2),
        },
        // Both have read their registers by now.
        constant(1, 0),
        ValueToGsa {
            to: Gsa(1),
            value: 0,
        },
    ])?;
    let seen = [(Resource::Xn, 5), (Resource::Gsa, 6), (Resource::Cke, 9)];
    assert_eq!(seen.map(|(file, id)| far.register(file, id)), [11, 22, 5]);
    assert_eq!(seen.map(|(file, id)| near.register(file, id)), [0; 3]);
    assert_eq!(near.register(Resource::Cke, 4), 3);
    Ok(())
}

fn each_transfer_moves_its_length_between_its_ends() -> Result<()> {
    const SIZE: usize = 3 * 4096;
    // Indices into memory here, memory there, slices here and slices there, by the transfer's code.
    let ends = [
        (0, 2),
        (1, 2),
        (2, 0),
        (2, 1),
        (3, 0),
        (2, 2),
        (3, 2),
        (2, 3),
        (1, 0),
        (0, 1),
        (0, 0),
    ];
    let bench = Bench::unwatched(2, MODE.get())?;
    let dies = [bench.first(), &bench.dies[1][0]];
    for (code, (from, to)) in ends.into_iter().enumerate() {
        for (has_length, len) in [(true, 5001), (false, 4096)] {
            let mut expected = [0, 1, 2, 3].map(|nth| pattern(nth, 2 * SIZE));
            let buffers = [0, 1].map(|nth| dies[nth].upload(&expected[nth]));
            for (die, content) in dies.iter().zip(&expected[2..]) {
                let (source, mut program) = (die.upload(content), Program::default());
                let source_at = Place::Memory(program.memory(die, &source, 0));
                die.run(
                    &program
                        .copy(source_at, slice(0), 2 * SIZE as u64, LOOPBACK)
                        .code,
                )?;
            }
            let mut program = Program::default();
            let mut place = |end: usize, at: usize| match end {
                0 => Place::Memory(program.memory(dies[0], &buffers[0], at as u64)),
                1 => Place::PeerMemory(program.memory(dies[1], &buffers[1], at as u64)),
                2 => slice(at as u16 / 4096),
                _ => Place::PeerSlice(Slice(at as u16 / 4096)),
            };
            let (source, target) = (place(from, 0), place(to, SIZE));
            let channel = if (from | to) & 1 == 1 {
                TO_SECOND
            } else {
                LOOPBACK
            };
            let mut one = ccu::Transfer::new(source, target, program.value(5001), channel, DONE);
            (one.has_length, one.wait) = (
                has_length,
                Wait {
                    flags: flags(1, 1),
                    clears: true,
                },
            );
            one.set_at_peer = if code == 7 { flags(2, 8) } else { NO_FLAGS };
            assert_eq!(usize::from(Transfer(one).encode().unwrap()[0]), code);
            dies[0].run(
                &program
                    .push([set(flags(1, 1)), Transfer(one), take(DONE)])
                    .code,
            )?;

            let moved = expected[from][..len].to_vec();
            expected[to][SIZE..][..len].copy_from_slice(&moved);
            let found = [
                buffers[0].to_vec()?,
                buffers[1].to_vec()?,
                dies[0].slices(6)?,
                dies[1].slices(6)?,
            ];
            assert!(found == expected, "code {code}, {len} bytes");
            assert_eq!(dies[0].register(Resource::Cke, 1), 0);
            assert_eq!(
                dies[1].register(Resource::Cke, 2),
                if code >= 7 { 8 } else { 0 }
            );
        }
    }
    Ok(())
}

fn transfers_between_memories_reduce_into_their_destination() -> Result<()> {
    let bench = Bench::new(2)?;
    let (near, far) = (bench.first(), &bench.dies[1][0]);
    let (own, twin, peers) = (
        near.upload(&[1, -5, 9]),
        near.upload(&[0, 0, 30]),
        far.upload(&[10, 20, -30]),
    );
    let mut program = Program::default();
    let here = Place::Memory(program.memory(near, &own, 0));
    let there = Place::PeerMemory(program.memory(far, &peers, 0));
    let looped = Place::PeerMemory(program.memory(near, &twin, 0));
    let length = program.value(12);
    let steps = [
        (here, there, ReduceOp::Sum, TO_SECOND),
        (there, here, ReduceOp::Max, TO_SECOND),
        (here, looped, ReduceOp::Min, LOOPBACK),
    ];
    for (from, to, op, channel) in steps {
        let mut one = ccu::Transfer::new(from, to, length, channel, DONE);
        one.combine = Combine::new(Reduction {
            dtype: DataType::I32,
            op,
        })
        .unwrap();
        program.push([Transfer(one), take(DONE)]);
    }
    near.run(&program.code)?;
    assert_eq!(
        [peers.to_vec::<i32>()?, own.to_vec()?, twin.to_vec()?],
        [[11, 15, -21], [11, 15, 9], [0, 0, 9]]
    );
    assert_eq!(bench.machine.traffic(0)?.ub, 24);
    Ok(())
}

fn a_program_reaches_its_registers_by_address() -> Result<()> {
    let bench = Bench::new(1)?;
    let die = &bench.dies[0][1];
    let (buffer, window) = (die.upload(&[3u64, 4, 0]), die.share.window());
    let mut program = Program::default();
    let registers = Place::Memory(
        program.address(window.addr.0 + XN_OFFSET + 8 * 10, die.share.token(window)?),
    );
    let memory = Place::Memory(program.memory(die, &buffer, 0));
    program.copy(memory, registers, 16, LOOPBACK);
    program.push([AddXn {
        to: Xn(12),
        a: Xn(10),
        b: Xn(11),
    }]);
    die.run(&program.copy(registers, memory, 24, LOOPBACK).code)?;
    assert_eq!(buffer.to_vec::<u64>()?, [3, 4, 7]);
    Ok(())
}
