//! The checker against planted faults, and the inputs against real arithmetic.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use clap::Parser;
use jumar::testing::{Cluster, Mode};
use jumar::{Collective, DataType, ErrorKind, ReduceOp, Slice, bf16, f16};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::args::Buffers;
use super::callers::{Elapsed, Team};
use super::case::Case;
use super::measure::{Measured, measure};
use super::part::Part;
use super::pattern::Pattern;
use super::report::Report;
use super::room::{self, check_memory, links};
use super::values::Values;
use super::{Job, classify, verdict};
use crate::{Command, Fault};

pub(super) fn case(collective: Collective, dtype: DataType, ranks: usize, count: usize) -> Case {
    Case {
        collective,
        dtype,
        op: collective.reduces().then_some(ReduceOp::Sum),
        root: 1,
        ranks,
        count,
        buffers: Buffers::Registered,
        in_place: false,
    }
}

pub(super) fn job(options: &str) -> Job {
    let words = ["jumar", "bench"].into_iter().chain(options.split(' '));
    let Command::Bench(args) = Command::parse_from(words) else {
        panic!("another command");
    };
    Job::on_mock(&args).unwrap()
}

/// Each rank's wrong elements, after `act` has stood in for the collective.
fn wrong_after(case: &Case, act: impl FnOnce(&[Part])) -> Vec<u64> {
    let (cluster, values) = (Cluster::new(case.ranks).unwrap(), Values::new(case, 1));
    let ranks = cluster.ranks().iter();
    let parts = ranks.map(|rank| Part::new(case, &rank.comm, &rank.stream).unwrap());
    let parts: Vec<_> = parts.collect();
    parts.iter().for_each(|part| part.load(&values).unwrap());
    act(&parts);
    let wrong = parts.iter().map(|part| part.count_wrong(&values).unwrap());
    wrong.collect()
}

fn call(parts: &[Part]) {
    let callers: Vec<_> = parts.iter().map(|part| part.caller().unwrap()).collect();
    callers.iter().for_each(|it| it.enqueue().unwrap());
    callers.iter().for_each(|it| it.synchronize().unwrap());
}

fn edit(slice: Slice<'_>, change: impl FnOnce(&mut [u8])) {
    let slice = slice.cast(DataType::U8).unwrap();
    let mut bytes = slice.to_vec().unwrap();
    change(&mut bytes);
    slice.write(&bytes).unwrap();
}

/// Ranks' wrong elements when the output of rank 2 is changed after a sound call.
fn wrong_after_damage(case: &Case, change: impl FnOnce(&mut [u8])) -> Vec<u64> {
    wrong_after(case, |parts| {
        call(parts);
        edit(parts[2].caller().unwrap().recv, change);
    })
}

#[test]
fn a_collective_that_moves_nothing_is_wrong_wherever_something_was_due() {
    for (collective, apart, in_place) in [
        (Collective::AllReduce, [10; 3], [10; 3]),
        (Collective::AllGather, [30; 3], [20; 3]),
        (Collective::ReduceScatter, [10; 3], [10; 3]),
        (Collective::AllToAll, [30; 3], [20; 3]),
        (Collective::Broadcast, [10; 3], [10, 0, 10]),
        (Collective::Reduce, [0, 10, 0], [0, 10, 0]),
        (Collective::Scatter, [10; 3], [10, 0, 10]),
        (Collective::Gather, [0, 30, 0], [0, 20, 0]),
        (Collective::AllGatherV, [30; 3], [12, 30, 18]),
        (Collective::ReduceScatterV, [18, 0, 12], [18, 0, 12]),
    ] {
        for (in_place, expected) in [(false, apart), (true, in_place)] {
            let mut case = case(collective, DataType::F32, 3, 10);
            case.in_place = in_place;
            assert_eq!(wrong_after(&case, |_| ()), expected, "{case:?}");
            assert_eq!(wrong_after(&case, call), [0; 3], "{case:?}");
        }
    }
}

#[test]
fn a_batch_that_moves_nothing_is_wrong_everywhere() {
    for (collective, len) in [(Collective::AllToAllV, 30), (Collective::SendRecv, 10)] {
        let case = case(collective, DataType::F32, 3, 10);
        assert_eq!(wrong_after(&case, |_| ()), [len; 3]);
        assert_eq!(wrong_after(&case, call), [0; 3]);
    }
}

#[test]
fn a_write_to_a_rank_that_is_due_nothing_is_wrong() {
    for collective in [Collective::Reduce, Collective::Gather] {
        for in_place in [false, true] {
            let mut case = case(collective, DataType::F32, 3, 10);
            case.in_place = in_place;
            assert_eq!(wrong_after_damage(&case, |bytes| bytes[0] ^= 1), [0, 0, 1]);
        }
    }
}

#[test]
fn blocks_of_the_v_forms_are_uneven_and_fill_the_size() {
    let counts = |collective, ranks, rank| {
        let layouts = case(collective, DataType::U8, ranks, 8).layouts(rank);
        layouts.map(|layout| layout.counts)
    };
    assert_eq!(
        counts(Collective::AllGatherV, 5, 3),
        [vec![12], vec![14, 0, 10, 12, 4]]
    );
    assert_eq!(
        counts(Collective::AllToAllV, 4, 1),
        [[8, 14, 0, 10], [0, 14, 8, 10]]
    );
}

#[test]
fn blocks_that_change_places_are_wrong_even_with_one_byte_each() {
    for collective in [Collective::AllGather, Collective::AllToAll] {
        let case = case(collective, DataType::Hif8, 4, 1);
        let wrong = wrong_after_damage(&case, |bytes| bytes.swap(0, 3));
        assert_eq!(wrong, [0, 0, 2, 0]);
    }
}

#[test]
fn a_block_meant_for_another_rank_is_wrong() {
    for (collective, len) in [(Collective::ReduceScatter, 10), (Collective::AllToAll, 30)] {
        let wrong = wrong_after(&case(collective, DataType::I32, 3, 10), |parts| {
            call(parts);
            let [from, to] = [0, 1].map(|rank| parts[rank].caller().unwrap().recv);
            to.write(&from.to_vec::<i32>().unwrap()).unwrap();
        });
        assert_eq!(wrong, [0, len, 0]);
    }
}

#[test]
fn a_piece_that_lands_a_power_of_two_away_is_wrong() {
    let case = case(Collective::Broadcast, DataType::F32, 3, 1 << 18);
    for distance in (2..20).map(|power| 1 << power) {
        let wrong = wrong_after_damage(&case, |bytes| bytes.copy_within(..4, distance));
        assert_eq!(wrong, [0, 0, 1], "{distance}");
    }
}

#[test]
fn one_bit_makes_one_wrong_element_anywhere() {
    let case = case(Collective::AllReduce, DataType::F64, 3, 70_001);
    for byte in [0, 262_143, 262_144, 560_007] {
        let wrong = wrong_after_damage(&case, |bytes| bytes[byte] ^= 1);
        assert_eq!(wrong, [0, 0, 1], "{byte}");
    }
}

#[test]
fn a_contribution_that_is_missing_or_doubled_spoils_every_element() {
    for collective in [Collective::AllReduce, Collective::ReduceScatter] {
        for factor in [0.0, 2.0] {
            let wrong = wrong_after(&case(collective, DataType::F32, 3, 2000), |parts| {
                let send = parts[1].caller().unwrap().send;
                let mut input = send.to_vec::<f32>().unwrap();
                input.iter_mut().for_each(|value| *value *= factor);
                send.write(&input).unwrap();
                call(parts);
            });
            assert_eq!(wrong, [2000; 3]);
        }
    }
}

#[test]
fn the_results_of_an_earlier_round_are_wrong() {
    let case = case(Collective::AllReduce, DataType::F32, 3, 10);
    let wrong = wrong_after(&case, |parts| {
        let earlier = Values::new(&case, 0);
        parts.iter().for_each(|part| part.load(&earlier).unwrap());
        call(parts);
    });
    assert_eq!(wrong, [10; 3]);
}

/// Reduces the inputs with the type's own arithmetic, in several orders and with faults.
fn reduce_as<T>(dtype: DataType, op: ReduceOp, combine: fn(T, T) -> T)
where
    T: Copy + FromBytes + IntoBytes + Immutable,
{
    for ranks in [2, 3, 8, 37, 300, 1100] {
        let mut case = case(Collective::AllReduce, dtype, ranks, 40);
        case.op = Some(op);
        let values = Values::new(&case, 1);
        let elements = |pattern: Pattern| {
            let mut elements = T::new_vec_zeroed(case.count).unwrap();
            pattern.lay(0, elements.as_mut_bytes());
            elements
        };
        let inputs: Vec<_> = (0..ranks).map(|it| elements(values.input(it, 0))).collect();
        let expected = elements(values.output(0, 0));
        let is_right = |order: &mut dyn Iterator<Item = usize>| {
            let mut result = inputs[order.next().unwrap()].clone();
            for rank in order {
                let pairs = result.iter_mut().zip(&inputs[rank]);
                pairs.for_each(|(sum, &next)| *sum = combine(*sum, next));
            }
            result.as_bytes() == expected.as_bytes()
        };
        assert!(is_right(&mut (0..ranks).rev()), "{case:?}");
        // Terms of one sign first make the largest partial sums.
        for index in [0, 39] {
            let mut by_sign: Vec<_> = (0..ranks).collect();
            by_sign.sort_by_key(|&rank| inputs[rank][index].as_bytes().last().map(|top| top >> 7));
            assert!(is_right(&mut by_sign.into_iter()), "{case:?}");
        }

        // Each rank decides a maximum or a minimum only if there are as many elements as ranks.
        let counts_twice = matches!(op, ReduceOp::Sum | ReduceOp::Prod);
        if counts_twice || ranks <= case.count {
            for rank in (0..ranks).step_by(1 + ranks / 10) {
                let mut missing = (0..ranks).filter(|&other| other != rank);
                assert!(!is_right(&mut missing), "{rank} of {case:?}");
                let mut doubled = (0..ranks).chain([rank]);
                assert_ne!(is_right(&mut doubled), counts_twice, "{rank} of {case:?}");
            }
        }
    }
}

#[test]
fn reductions_are_exact_in_any_order_and_need_every_rank() {
    macro_rules! check {
        ($sum:ident, $prod:ident: $($dtype:ident => $rust:ty),*) => {$(
            reduce_as::<$rust>(DataType::$dtype, ReduceOp::Sum, |a, b| a.$sum(b));
            reduce_as::<$rust>(DataType::$dtype, ReduceOp::Prod, |a, b| a.$prod(b));
            reduce_as::<$rust>(DataType::$dtype, ReduceOp::Max, |a, b| a.max(b));
            reduce_as::<$rust>(DataType::$dtype, ReduceOp::Min, |a, b| a.min(b));
        )*};
    }
    use std::ops::{Add, Mul};
    check!(wrapping_add, wrapping_mul: I8 => i8, I16 => i16, I32 => i32, I64 => i64);
    check!(wrapping_add, wrapping_mul: U8 => u8, U16 => u16, U32 => u32, U64 => u64);
    check!(add, mul: F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64);
}

#[test]
fn no_two_blocks_of_a_small_machine_start_with_the_same_byte() {
    let values = Values::new(&case(Collective::AllToAll, DataType::U8, 16, 1), 1);
    let first_byte = |source: usize| {
        let mut byte = [0];
        values.input(source / 16, source % 16).lay(0, &mut byte);
        byte
    };
    assert_eq!((0..256).map(first_byte).collect::<HashSet<_>>().len(), 256);
}

/// Ranks whose every call takes 5 ms, and that note what they are told.
#[derive(Default)]
struct Scripted(RefCell<Vec<String>>);

impl Team for Scripted {
    fn first_call(&self) -> jumar::Result<(String, jumar::Engine)> {
        self.0.borrow_mut().push("first".into());
        Ok(("ring".into(), jumar::Engine::Stream))
    }

    fn load(&self, round: u64) -> jumar::Result<()> {
        self.0.borrow_mut().push(format!("load{round}"));
        Ok(())
    }

    fn time(&self, iterations: u32) -> jumar::Result<Elapsed> {
        self.0.borrow_mut().push(iterations.to_string());
        Ok(Elapsed {
            wall: Duration::from_millis(5) * iterations,
            modelled: None,
        })
    }

    fn count_wrong(&self, round: u64) -> jumar::Result<u64> {
        self.0.borrow_mut().push(format!("check{round}"));
        Ok(7)
    }
}

#[test]
fn a_row_is_warmed_up_timed_then_checked_on_fresh_data() {
    for (iterations, warm_up, steps) in [
        (Some(9), Some(6), "first load0 6 9 load1 1 check1"),
        (Some(9), Some(0), "first load0 9 load1 1 check1"),
        (Some(9), None, "first load0 1 2 4 9 load1 1 check1"),
        (None, None, "first load0 1 2 4 20 load1 1 check1"),
    ] {
        let team = Scripted::default();
        let measured = measure(&team, Mode::Fast, iterations, warm_up).unwrap();
        assert_eq!(team.0.borrow().join(" "), steps);
        assert_eq!((measured.wall_us, measured.wrong), (5000.0, Some(7)));
    }
}

#[test]
fn a_simulation_needs_few_calls_and_timing_touches_no_data() {
    for (mode, steps, wrong) in [
        (Mode::sim(0), "first load0 2 load1 1 check1", Some(7)),
        (Mode::TIMING_ONLY, "first 2", None),
    ] {
        let team = Scripted::default();
        assert_eq!(measure(&team, mode, None, None).unwrap().wrong, wrong);
        assert_eq!(team.0.borrow().join(" "), steps);
    }
}

#[test]
fn wrong_elements_fail_the_table_and_the_run() {
    let (job, mut out) = (job("all-reduce"), Vec::new());
    let mut report = Report::new(&job, &mut out);
    for wrong in [3, 0] {
        let measured = Measured {
            algorithm: "ring".into(),
            engine: jumar::Engine::Stream,
            iterations: 5,
            wall_us: 2.0,
            modelled_us: None,
            device_us: None,
            wrong: Some(wrong),
        };
        let case = case(Collective::AllReduce, DataType::F32, 8, 1000);
        report.row("auto", &case, &measured).unwrap();
    }
    report.finish(true).unwrap();
    assert!(verdict(report.wrong(), Ok(())).unwrap_err().is::<Fault>());
    let words = String::from_utf8(out).unwrap();
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("4000 1000 fp32 sum -1 2.00 2.000 3.500 3 5 ring"));
    assert!(words.ends_with("values : 3 FAILED # Avg bus bandwidth : 3.500"));

    let closed = std::io::Error::from(std::io::ErrorKind::BrokenPipe);
    assert!(verdict(1, Err(closed.into())).unwrap_err().is::<Fault>());
}

#[test]
fn a_device_that_fails_is_a_fault_and_one_that_refuses_is_not() {
    let is_fault = |kind: ErrorKind| classify(kind.because("why")).is::<Fault>();
    assert!(is_fault(ErrorKind::Fault) && is_fault(ErrorKind::Timeout));
    assert!(!is_fault(ErrorKind::Unsupported) && !is_fault(ErrorKind::InvalidArgument));
}

#[test]
fn a_job_in_place_needs_half_the_room() {
    let mut case = case(Collective::AllReduce, DataType::F32, 8, 16 << 20);
    let message = check_memory(&case, Mode::Fast, 0, 1 << 30)
        .unwrap_err()
        .to_string();
    assert!(message.contains("needs 1.02 GiB of memory, and 1.00 GiB are available"));
    case.in_place = true;
    check_memory(&case, Mode::Fast, 0, 530 << 20).unwrap();
    check_memory(&case, Mode::TIMING_ONLY, 0, 16 << 20).unwrap();
    case.buffers = Buffers::Plain;
    check_memory(&case, Mode::sim(0), 0, 1 << 30).unwrap_err();
}

#[test]
fn links_take_room_where_every_pair_has_one() {
    for (options, expected) in [
        ("all-to-all --ranks 16", 16 * 8),
        ("all-to-all --ranks 16 --transport ub", 16 * 15),
        ("all-to-all --ranks 32 --chip 910-93", 0),
        ("all-to-all --ranks 16 --algorithm bruck", 0),
        ("all-to-all-v --ranks 16", 16 * 8),
        ("all-gather-v --ranks 16 --algorithm pairwise", 16 * 8),
        ("all-gather --ranks 16 --algorithm direct", 16 * 8),
        ("all-gather --ranks 16 --algorithm mesh_ring", 0),
        ("gather --ranks 16 --algorithm mesh", 0),
        ("all-reduce --ranks 16", 0),
        ("all-reduce --ranks 9 --chip 910b --algorithm MESH", 8 + 8),
    ] {
        let job = job(options);
        assert_eq!(
            links(&job, &job.algorithms[0]).unwrap(),
            expected,
            "{options}"
        );
    }
    // 2 MiB a rank, and 48 KiB a jetty.
    let linked = job("all-to-all --ranks 64 --transport ub -b 64 -e 64");
    room::check(&linked, 318 << 20).unwrap();
    room::check(&linked, 316 << 20).unwrap_err();
    // 512 ranks have 512 streams and 512 * 511 jetties, which is all there are.
    links(&job("all-to-all --ranks 512 --transport ub"), "auto").unwrap();
    links(&job("all-to-all --ranks 513 --transport ub"), "auto").unwrap_err();
}
