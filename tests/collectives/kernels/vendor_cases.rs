//! The shapes of the vendor's own test of its kernels, with real buffers, and the MC2 forms.

use jumar::ccu::{Kernel, Kind, Place, Program, Run, Turns};
use jumar::testing::Mode;
use jumar::{DataType::*, ErrorKind};

use super::rig::{Call, Rig};
use crate::support::assert_error;

const COUNT: usize = 65536;

fn modes() -> [Mode; 2] {
    [Mode::Fast, Mode::sim(7)]
}

fn turns(turns: u64, count: u64, tail_turns: u64, tail_count: u64) -> Turns {
    Turns {
        turns,
        count,
        tail_turns,
        tail_count,
    }
}

#[test]
fn two_ranks_and_a_grid_of_four() {
    let calls: Vec<_> = Kind::ALL
        .iter()
        .map(|&kind| Call::new(kind, U8, COUNT))
        .collect();
    let on_grid = [&calls[..4], &[Call::new(Kind::AllGather, I32, COUNT)]].concat();
    for mode in modes() {
        Rig::new(&[2], mode).check(&calls);
        Rig::new(&[2, 2], mode).check(&on_grid);
    }
}

/// Runs it twice in a row, and then an ordinary kernel.
fn check_turns(rig: &mut Rig, mut call: Call, turns: Turns) {
    call.count = ((turns.turns - turns.tail_turns) * turns.count
        + turns.tail_turns * turns.tail_count) as usize;
    let next = Call::new(Kind::AllReduceTwoShot, I32, 9);
    let (data, next_data) = (rig.prepare(call), rig.prepare(next));
    for rank in 0..rig.npus.len() {
        let kernel = Kernel::in_turns(rig.layout(rank), call.recipe()).unwrap();
        let run = kernel.turns(&data.buffers[rank], turns).unwrap();
        rig.launch(rank, kernel.program(), &[run.clone(), run]);
        rig.launch_call(rank, next, &next_data);
    }
    rig.finish();
    data.check();
    next_data.check();
}

#[test]
fn turns_add_up_to_the_whole_collective() {
    let (gather, scatter) = (
        Call::new(Kind::AllGather, U8, 0),
        Call::new(Kind::ReduceScatter, I32, 0),
    );
    for mode in modes() {
        let mut rig = Rig::new(&[2], mode);
        check_turns(&mut rig, gather, turns(4, 65536, 1, 16_777_216));
        check_turns(&mut rig, scatter, turns(4, 4096, 1, 4096));
    }
    let widening = Call {
        arithmetic: jumar::ccu::Arithmetic::widening(I8, F32),
        ..scatter
    };
    for (seed, ranks) in (1..).zip(2..=8) {
        let mut rig = Rig::new(&[ranks], Mode::sim(seed));
        for cut in [
            turns(5, 1025, 2, 3),
            turns(2, 7, 0, 9),
            turns(2, 7, 2, 4097),
            turns(0, 1, 0, 1),
        ] {
            check_turns(&mut rig, [gather, scatter, widening][ranks % 3], cut);
        }
    }
}

#[test]
fn turns_that_do_not_fit_are_refused() {
    let mut rig = Rig::new(&[2], Mode::Fast);
    let call = Call::new(Kind::AllGather, U8, 10);
    let buffers = rig.prepare(call).buffers[0];
    let kernel = Kernel::in_turns(rig.layout(0), call.recipe()).unwrap();
    let invalid = ErrorKind::InvalidArgument;
    assert_error(
        kernel.turns(&buffers, turns(1, 5, 2, 5)),
        invalid,
        "1 turns cannot have a tail of 2",
    );
    assert_error(
        kernel.turns(&buffers, turns(3, 4, 1, 3)),
        invalid,
        "cover 11 elements, but a block has 10",
    );
    assert_error(kernel.runs(&buffers), invalid, "needs its turns");
    let other = Call::new(Kind::AllToAll, U8, 10).recipe();
    assert_error(
        Kernel::in_turns(rig.layout(0), other),
        ErrorKind::Unsupported,
        "in turns",
    );
}

/// A first kernel stands in for the compute kernel, and leaves word `i` in register `registers[i]`.
fn check_from_registers(mode: Mode, call: Call, ids: &[u16], registers: &[usize]) {
    let mut rig = Rig::new(&[2], mode);
    let data = rig.prepare(call);
    for rank in 0..2 {
        let kernel = Kernel::with_arguments_from(rig.layout(rank), call.recipe(), ids).unwrap();
        let runs = kernel.runs(&data.buffers[rank]).unwrap();
        let arguments = kernel
            .program()
            .words(rig.meshes[rank].token(), &runs[0])
            .unwrap();
        let producer = Program::build(rig.layout(rank), "producer", |k| {
            for &id in &registers[..arguments.len()] {
                let (register, word) = (k.inbox(id), k.value("word"));
                k.set(register, word);
            }
        });
        rig.launch(rank, &producer.unwrap(), &[Run { die: 0, arguments }]);
        let launches = kernel.program().launches(Place::FIRST, 1, &runs).unwrap();
        assert_eq!(
            launches
                .iter()
                .map(|launch| launch.arguments)
                .collect::<Vec<_>>(),
            [[0; 13]]
        );
        rig.launch(rank, kernel.program(), &runs);
    }
    rig.finish();
    data.check();
}

#[test]
fn arguments_come_from_registers() {
    let from_2: Vec<_> = (2..16).collect();
    let all_reduce = Call::new(Kind::AllReduceTwoShot, U8, COUNT);
    for mode in modes() {
        check_from_registers(
            mode,
            Call::new(Kind::ReduceScatter, U8, COUNT),
            &[2],
            &from_2,
        );
        check_from_registers(mode, all_reduce, &[2], &from_2);
        // In place, one register serves as input and as output.
        let in_place = Call {
            in_place: !0,
            ..all_reduce
        };
        check_from_registers(
            mode,
            in_place,
            &[31, 2, 2, 9, 9, 4],
            &[31, 2, 2, 9, 9, 4, 5, 6, 7],
        );
    }
}

#[test]
fn one_register_may_be_named_for_every_argument() {
    let rig = Rig::new(&[2], Mode::Fast);
    let recipe = Call::new(Kind::AllReduceTwoShot, U8, COUNT).recipe();
    let build = |ids| Kernel::with_arguments_from(rig.layout(1), recipe, ids);
    let listing = build(&[2; 8]).unwrap().program().listing(&[]).unwrap();
    let second = rig.layout(1).inbox(0).unwrap().start + 2;
    assert_eq!(listing.matches(&format!("= xn{second} + ")).count(), 8);
    assert!(!listing.contains("LoadSqeArgs"));
    assert_error(
        build(&[]),
        ErrorKind::InvalidArgument,
        "0 registers are named for 9 words",
    );
    assert_error(
        build(&[30]),
        ErrorKind::Exhausted,
        "out of inbox registers: need 33, but there are 32",
    );
}
