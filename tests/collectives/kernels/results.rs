//! The built-in kernels against plain loops.

use jumar::ccu::{Arithmetic, Buffers, Kernel, Kind, Layout, Recipe};
use jumar::testing::Mode;
use jumar::{DataType, DataType::*, ErrorKind, ReduceOp};

use super::rig::{Call, Rig};
use crate::support::{Dice, PATIENCE, assert_error};

const SLICE: usize = 4096;
/// Few enough for small sizes to take several rounds of all loops.
const FEW_LOOPS: u8 = 3;
const WIDENINGS: [(DataType, DataType); 7] = [
    (I8, F32),
    (I8, F16),
    (I8, Bf16),
    (F16, F32),
    (Bf16, F32),
    (F16, Bf16),
    (Bf16, F16),
];

fn kinds(dims: &[usize]) -> impl Iterator<Item = Kind> {
    let all = Kind::ALL.iter().copied();
    all.filter(|&kind| dims.len() == 1 || kind != Kind::AllToAll)
}

/// Bytes on both sides of a slice, of a round of all loops, and of the tail's two loops.
fn boundaries(loops: u8) -> Vec<usize> {
    let round = usize::from(loops) * SLICE;
    let edges = [SLICE, 2 * SLICE, round, round + SLICE, 2 * round];
    edges
        .iter()
        .flat_map(|edge| [edge - 4, *edge, edge + 4])
        .collect()
}

/// The count at which the first loop group of die 0 moves `elements`.
fn count_for(kind: Kind, dims: &[usize], elements: usize) -> usize {
    let parts = if kind == Kind::AllReduceTwoShot {
        dims[0]
    } else {
        1
    };
    (elements * parts * dims.iter().sum::<usize>()).div_ceil(dims[0])
}

/// Each kind at each size, and with one, two and no elements. Types and who is in place vary.
fn sweep(dims: &[usize], mode: Mode, loops: u8, sizes: &[usize], dice: &mut Dice) {
    let mut rig = Rig::with_loops(dims, mode, loops);
    let sizes = sizes.iter().map(Some).chain([None]);
    for bytes in sizes {
        let call = |kind| {
            let dtype = dice.pick(&[U8, I16, I32, F16, Bf16, F32]);
            let count = match bytes {
                Some(bytes) => count_for(kind, dims, bytes / dtype.size() as usize),
                None => dice.pick(&[0, 1, 1, 2, 5]),
            };
            let arithmetic = Arithmetic::new(
                dtype,
                dice.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]),
            );
            let some = dice.bits();
            Call {
                kind,
                arithmetic,
                count,
                in_place: dice.pick(&[0, !0, some]),
            }
        };
        let mut calls: Vec<_> = kinds(dims).map(call).collect();
        for at in 1..calls.len() {
            calls.swap(at, dice.below(at + 1));
        }
        rig.check(&calls);
    }
}

#[test]
fn lines_are_right_at_every_boundary() {
    let mut dice = Dice(1);
    for ranks in 2..=8 {
        sweep(
            &[ranks],
            Mode::Fast,
            FEW_LOOPS,
            &boundaries(FEW_LOOPS),
            &mut dice,
        );
        let some = [(); 3].map(|()| dice.pick(&boundaries(FEW_LOOPS)));
        sweep(
            &[ranks],
            Mode::sim(ranks as u64),
            FEW_LOOPS,
            &some,
            &mut dice,
        );
    }
}

#[test]
fn grids_are_right_at_every_boundary() {
    let mut dice = Dice(2);
    let sizes = boundaries(FEW_LOOPS);
    sweep(&[3, 2], Mode::Fast, FEW_LOOPS, &sizes, &mut dice);
    sweep(&[2, 2], Mode::sim(1), FEW_LOOPS, &sizes, &mut dice);
    for (seed, dims) in (2..).zip([[2, 4], [5, 3], [2, 8]]) {
        sweep(
            &dims,
            Mode::sim(seed),
            FEW_LOOPS,
            &[dice.pick(&sizes)],
            &mut dice,
        );
    }
}

#[test]
fn the_largest_grid_is_right() {
    let call = |kind| Call {
        in_place: 0x5555_5555,
        ..Call::new(kind, I32, 19)
    };
    Rig::new(&[8, 8], Mode::Fast).check(&kinds(&[8, 8]).map(call).collect::<Vec<_>>());
}

#[test]
fn a_default_share_is_right_at_its_boundaries() {
    let (loops, mut dice) = (Layout::DEFAULT_LOOPS, Dice(3));
    sweep(&[3], Mode::Fast, loops, &boundaries(loops)[6..], &mut dice);
    sweep(
        &[2, 2],
        Mode::sim(4),
        loops,
        &boundaries(loops)[11..13],
        &mut dice,
    );
}

#[test]
#[ignore = "a campaign"]
fn every_shape_is_right_at_every_boundary_under_every_scheduler() {
    let seed = std::env::var("JUMAR_SEED").map_or(0, |seed| seed.parse().unwrap());
    let lines = (2..=8).map(|ranks| vec![ranks]);
    let grids = (2..=8).flat_map(|rows| (2..=8).map(move |columns| vec![columns, rows]));
    for dims in lines.chain(grids) {
        let mut dice = Dice(seed);
        for mode in [Mode::Fast, Mode::sim(seed + 1), Mode::sim(seed + 2)] {
            sweep(&dims, mode, FEW_LOOPS, &boundaries(FEW_LOOPS), &mut dice);
            if dims.iter().product::<usize>() <= 8 {
                let loops = Layout::DEFAULT_LOOPS;
                sweep(&dims, mode, loops, &boundaries(loops), &mut dice);
            }
        }
        println!("{dims:?} is right");
    }
}

#[test]
fn any_kernel_follows_any_other_under_any_seed() {
    for (dims, seeds) in [(&[3][..], 1..5), (&[2, 3], 1..5)] {
        let pairs = kinds(dims).flat_map(|first| kinds(dims).flat_map(move |next| [first, next]));
        let call = |(kind, nth): (Kind, u64)| Call {
            in_place: nth * 11,
            ..Call::new(kind, I32, 13)
        };
        let calls: Vec<_> = pairs.zip(0..).map(call).collect();
        seeds.for_each(|seed| Rig::new(dims, Mode::sim(seed)).check(&calls));
    }
}

/// The programs are many times as long as the share, so each evicts others.
#[test]
fn every_type_and_operator_is_right() {
    let types = [I8, U8, I16, I32, F16, Bf16, F32];
    let ops = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min];
    let all = types
        .iter()
        .flat_map(|&dtype| ops.map(|op| Arithmetic::new(dtype, op)));
    let all = all.chain([U16, U32].map(|dtype| Arithmetic::new(dtype, ReduceOp::Sum)));
    for dims in [&[3][..], &[2, 2]] {
        let calls = |arithmetic| {
            let reducing = kinds(dims).filter(|kind| kind.collective().reduces());
            reducing.map(move |kind| Call {
                kind,
                arithmetic,
                count: 100,
                in_place: 0,
            })
        };
        let calls: Vec<_> = all.clone().flat_map(calls).collect();
        Rig::new(dims, Mode::Fast).check(&[&calls[..], &calls[..6]].concat());
    }
}

#[test]
fn sums_widen() {
    for (dims, mode) in [
        (&[2][..], Mode::Fast),
        (&[5], Mode::sim(1)),
        (&[2, 3], Mode::Fast),
    ] {
        let mut rig = Rig::with_loops(dims, mode, FEW_LOOPS);
        for (input, output) in WIDENINGS {
            // Two rounds, an odd piece and two whole ones.
            let elements = (8 * SLICE + 10) / input.size() as usize;
            let arithmetic = Arithmetic::widening(input, output);
            let call = |kind| Call {
                kind,
                arithmetic,
                count: count_for(kind, dims, elements),
                in_place: 0,
            };
            let reducing = kinds(dims).filter(|kind| kind.collective().reduces());
            rig.check(&reducing.map(call).collect::<Vec<_>>());
        }
    }
}

#[test]
fn little_scratch_memory_cuts_a_job_into_runs() {
    for (dims, mode) in [(&[3][..], Mode::sim(2)), (&[3, 2], Mode::sim(3))] {
        let mut rig = Rig::new(dims, mode);
        rig.scratch_bytes = 1000;
        let call = |kind| Call {
            in_place: 0b101,
            ..Call::new(kind, F32, 1234)
        };
        rig.check(&kinds(dims).map(call).collect::<Vec<_>>());
    }
}

#[test]
fn a_job_beyond_one_loop_group_is_cut_into_runs() {
    // Two loops move at most 8192 * 2 * 4096 bytes.
    let call = Call {
        in_place: !0,
        ..Call::new(Kind::AllReduceTwoShot, I32, (16 << 20) + 1025)
    };
    let mut rig = Rig::with_loops(&[2], Mode::Fast, 2);
    let data = rig.prepare(call);
    for rank in 0..2 {
        let kernel = Kernel::new(rig.layout(rank), call.recipe()).unwrap();
        let runs = kernel.runs(&data.buffers[rank]).unwrap();
        assert_eq!(runs.len(), 2);
        rig.launch(rank, kernel.program(), &runs);
    }
    rig.finish();
    data.check();
}

/// Sums every rank's `values` with `kind`, and gives each rank's bits.
fn sums(
    dims: &[usize],
    kind: Kind,
    arithmetic: Arithmetic,
    values: impl Fn(usize) -> Vec<u8>,
) -> jumar::Result<Vec<Vec<u8>>> {
    let mut rig = Rig::new(dims, Mode::Fast);
    let mut buffers = Vec::new();
    for rank in 0..rig.npus.len() {
        let input = rig.npus[rank].upload(&values(rank))?;
        let len = input.len() * (arithmetic.output.size() / arithmetic.input.size()) as usize;
        let [output, scratch] = [(); 2].map(|()| rig.npus[rank].allocate(U8, len).unwrap());
        let all = [input, output, scratch];
        let [input, output, scratch] = all.each_ref().map(|buffer| buffer.all().span());
        let kernel = Kernel::new(rig.layout(rank), Recipe::new(kind, arithmetic))?;
        rig.launch(
            rank,
            kernel.program(),
            &kernel.runs(&Buffers::new(input, output).with_scratch(scratch))?,
        );
        buffers.push(all);
    }
    let finished: Vec<_> = rig
        .streams
        .iter()
        .map(|stream| stream.synchronize_timeout(PATIENCE))
        .collect();
    finished.into_iter().collect::<jumar::Result<()>>()?;
    buffers.iter().map(|all| all[1].to_vec()).collect()
}

#[test]
fn all_ranks_get_the_same_bits_of_sums_that_round() {
    let value = |rank: usize, at: usize| Dice((rank * 1000 + at) as u64).bits() as i32 as f32 / 7.0;
    let bytes = |values: &dyn Fn(usize) -> f32| {
        (0..200)
            .flat_map(|at| values(at).to_le_bytes())
            .collect::<Vec<_>>()
    };
    let in_order = bytes(&|at| (0..6).map(|rank| value(rank, at)).sum());
    assert_ne!(
        in_order,
        bytes(&|at| (0..6).rev().map(|rank| value(rank, at)).sum())
    );
    for kind in [Kind::AllReduceOneShot, Kind::AllReduceTwoShot] {
        let of = |dims| {
            sums(dims, kind, Arithmetic::new(F32, ReduceOp::Sum), |rank| {
                bytes(&|at| value(rank, at))
            })
            .unwrap()
        };
        assert_eq!(of(&[6]), vec![in_order.clone(); 6]);
        let grid = of(&[3, 2]);
        assert!(grid.iter().all(|bits| *bits == grid[0]));
    }
}

#[test]
fn a_widened_sum_exceeds_what_its_sources_hold() {
    let widened = sums(
        &[8],
        Kind::AllReduceTwoShot,
        Arithmetic::widening(I8, F32),
        |_| vec![127, 0x80],
    );
    assert_eq!(
        widened.unwrap(),
        vec![[1016f32, -1024.0].map(f32::to_le_bytes).concat(); 8]
    );
}

#[test]
fn sums_of_8_bit_floats_fault_as_unsupported() {
    let result = sums(
        &[2],
        Kind::AllReduceOneShot,
        Arithmetic::widening(F8E4M3, F32),
        |_| vec![0; 8],
    );
    assert_error(
        result,
        ErrorKind::Fault,
        "sums of fp8e4m3 are not supported",
    );
}

#[test]
fn no_kernel_races_with_itself_or_with_the_next() -> jumar::Result<()> {
    jumar::testing::for_each_seed(0..3, |mode| {
        let mut dice = crate::support::dice_of(mode);
        let dims = dice.pick(&[&[2][..], &[3], &[4], &[2, 2], &[3, 2]]);
        let (kinds, sizes): (Vec<_>, _) = (kinds(dims).collect(), boundaries(FEW_LOOPS));
        let call = |_| {
            let (kind, bytes) = (dice.pick(&kinds), dice.pick(&sizes));
            Call {
                in_place: dice.bits(),
                ..Call::new(kind, I32, count_for(kind, dims, bytes / 4))
            }
        };
        let calls: Vec<_> = (0..4).map(call).collect();
        // A race fails the wait for the streams.
        Rig::with_loops(dims, mode, FEW_LOOPS).check(&calls);
        Ok(())
    })
}
