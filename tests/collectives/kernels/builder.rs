//! What the builder's statements do, and what it refuses.

use std::cell::Cell;

use jumar::ccu::{Arithmetic, Builder, Layout, Place, Program, Run, Shape};
use jumar::hal::ccu::Resource;
use jumar::testing::Mode;
use jumar::{DataType, ErrorKind, ReduceOp};

use super::rig::Rig;
use crate::support::assert_error;

fn run(arguments: &[u64]) -> [Run; 1] {
    let arguments = arguments.to_vec();
    [Run { die: 0, arguments }]
}

/// What `kernel` leaves in the first register of the inbox, for each list of arguments.
fn results(kernel: impl Fn(&mut Builder<'_>), arguments: &[&[u64]]) -> Vec<u64> {
    let mut rig = Rig::new(&[2], Mode::Fast);
    let program = Program::build(rig.layout(1), "test", kernel).unwrap();
    let result = |arguments: &&[u64]| {
        rig.launch(1, &program, &run(arguments));
        rig.finish();
        rig.meshes[1].shares()[0].registers(Resource::Xn).unwrap()[0]
    };
    arguments.iter().map(result).collect()
}

#[test]
fn conditions_pick_their_branch() {
    let kernel = |k: &mut Builder<'_>| {
        let (x, result) = (k.value("x"), k.inbox(0));
        let [nothing, one, ten] = [0, 1, 10].map(|value| k.variable(value));
        k.set(result, nothing);
        k.if_equal(x, 5, |k| k.add(result, one));
        k.unless_equal(x, 7, |k| k.add(result, ten));
    };
    assert_eq!(results(kernel, &[&[5], &[6], &[7]]), [11, 10, 0]);
}

#[test]
fn functions_nest_and_loops_count() {
    let kernel = |k: &mut Builder<'_>| {
        let product = k.function(|k, [a, b]| {
            let product = k.variable(0);
            k.repeat(a, |k| k.add(product, b));
            product
        });
        let square = k.function(|k, [a]| k.call(product, [a, a]));
        let (a, b) = (k.value("a"), k.value("b"));
        let (a, b) = (k.call(square, [a]), k.call(square, [b]));
        let (result, sum) = (k.inbox(0), k.sum(a, b));
        k.set(result, sum);
    };
    assert_eq!(results(kernel, &[&[3, 4], &[0, 9], &[1, 0]]), [25, 81, 1]);
}

#[test]
fn arguments_span_several_launches() {
    for count in [12, 13, 25, 26] {
        let kernel = |k: &mut Builder<'_>| {
            let (bits, result) = (k.variable(0), k.inbox(0));
            for _ in 0..count {
                let next = k.value("digit");
                k.add(bits, bits);
                k.add(bits, next);
            }
            k.set(result, bits);
        };
        let number = 0x2d3_9a71 & ((1 << count) - 1);
        let digits: Vec<_> = (0..count).rev().map(|at| number >> at & 1).collect();
        assert_eq!(results(kernel, &[&digits]), [number]);
    }
}

/// Each pass pulls the next rank's word, so that after `n` passes the words have gone `n` places.
#[test]
fn ranks_keep_step_in_a_loop() {
    let rotate = |k: &mut Builder<'_>| {
        let (word, spare, passes) = (k.address("word"), k.address("spare"), k.value("passes"));
        let bytes = k.variable(8);
        k.repeat(passes, |k| {
            let [words] = k.exchange([word]);
            let pulled = k.copy(words[(k.position() + 1) % k.side()], spare, bytes);
            k.wait([pulled]);
            k.barrier();
            let stored = k.copy(spare, word, bytes);
            k.wait([stored]);
        });
    };
    for seed in 1..=8 {
        let mut rig = Rig::new(&[5], Mode::sim(seed));
        let words: Vec<_> = (0u64..)
            .zip(&rig.npus)
            .map(|(rank, npu)| npu.upload(&[rank, 0]).unwrap())
            .collect();
        for (rank, word) in words.iter().enumerate() {
            let program = Program::build(rig.layout(rank), "rotate", rotate).unwrap();
            let addr = word.all().span().addr.0;
            for passes in [0, 0, 0, 6, 0, 1] {
                rig.launch(rank, &program, &run(&[addr, addr + 8, passes]));
            }
        }
        rig.finish();
        let found = words.iter().map(|word| word.to_vec::<u64>().unwrap()[0]);
        assert_eq!(found.collect::<Vec<_>>(), [2, 3, 4, 0, 1]);
    }
}

/// In `fast` a rank runs on as far as it can, so it would set a flag twice if any step let it.
#[test]
fn no_signal_is_lost_where_a_kernel_or_a_pass_has_one_step() {
    let steps: [fn(&mut Builder<'_>); 3] = [|_| (), |k| k.barrier(), |k| k.meet_other_die()];
    let mut rig = Rig::new(&[2, 2], Mode::Fast);
    let runs = [0, 1, 0, 1, 0, 1].map(|die| Run {
        die,
        arguments: vec![5],
    });
    for rank in 0..4 {
        for step in steps {
            let count_passes = |k: &mut Builder<'_>| {
                let (passes, count, one) = (k.value("passes"), k.inbox(0), k.variable(1));
                k.repeat(passes, |k| {
                    step(k);
                    k.add(count, one);
                });
            };
            let program = Program::build(rig.layout(rank), "count", count_passes).unwrap();
            rig.launch(rank, &program, &runs);
        }
    }
    rig.finish();
    for share in rig.meshes.iter().flat_map(|mesh| mesh.shares()) {
        assert_eq!(share.registers(Resource::Xn).unwrap()[0], 3 * 3 * 5);
    }
}

fn layout(dims: &[usize]) -> Layout {
    Layout::first(Shape::new(0, dims).unwrap(), Layout::DEFAULT_LOOPS).unwrap()
}

#[track_caller]
fn refused(kind: ErrorKind, words: &str, kernel: impl Fn(&mut Builder<'_>)) {
    let error = assert_error(Program::build(&layout(&[3]), "mine", kernel), kind, words);
    assert!(error.to_string().contains("kernel mine, die 0"), "{error}");
}

#[test]
fn shortages_name_the_resource_with_need_and_supply() {
    let short = |words, kernel: fn(&mut Builder<'_>)| refused(ErrorKind::Exhausted, words, kernel);
    short("out of Xn registers: need 303, but there are 224", |k| {
        (0..300).for_each(|value| _ = k.variable(value));
    });
    short("out of signals: need 21, but there are 16", |k| {
        (0..20).for_each(|_| k.barrier())
    });
    short("out of instructions: need 70006, but there are 4096", |k| {
        let x = k.variable(1);
        (0..70_000).for_each(|_| k.add(x, x));
    });
    short("out of GSA registers: need 401, but there are 384", |k| {
        let (at, bytes) = (k.address("at"), k.value("bytes"));
        let copies: Vec<_> = (0..200).map(|_| k.copy(at, at, bytes)).collect();
        k.wait(copies);
    });
}

#[test]
fn misuse_is_named() {
    let misuse =
        |words, kernel: fn(&mut Builder<'_>)| refused(ErrorKind::InvalidArgument, words, kernel);
    misuse("a copy is not waited for", |k| {
        let (at, bytes) = (k.address("at"), k.value("bytes"));
        let _forgotten = k.copy(at, at, bytes);
    });
    misuse("in the block that starts it", |k| {
        let (at, bytes) = (k.address("at"), k.value("bytes"));
        let copied = k.copy(at, at, bytes);
        k.repeat(bytes, |k| k.wait([copied]));
    });
    misuse("peers at both ends", |k| {
        let (at, bytes) = (k.address("at"), k.value("bytes"));
        let [all] = k.exchange([at]);
        let copied = k.copy(all[1], all[2], bytes);
        k.wait([copied]);
    });
    misuse("cannot be passed on", |k| {
        let at = k.address("at");
        let [all] = k.exchange([at]);
        k.exchange([all[1]]);
    });
    misuse("a barrier cannot stand in a condition", |k| {
        let x = k.value("x");
        k.if_equal(x, 0, |k| k.repeat(x, Builder::barrier));
    });
    misuse("only one die", |k| k.meet_other_die());
    misuse("2 to 8 sources, not 9", |k| {
        let (at, size) = (k.address("at"), k.size("bytes"));
        k.reduce(
            &[at; 9],
            &[at],
            size,
            Arithmetic::new(DataType::F32, ReduceOp::Sum),
        );
    });
    misuse("1 to 16 targets, not 0", |k| {
        let (at, size) = (k.address("at"), k.size("bytes"));
        k.broadcast(at, &[], size);
    });
    let lonely = Program::build(&layout(&[2, 2]), "mine", |k| {
        if k.die() == 0 {
            k.meet_other_die();
        }
    });
    assert_error(
        lonely,
        ErrorKind::InvalidArgument,
        "the dies do not meet equally often",
    );
    let kept = Cell::new(None);
    let across = Program::build(&layout(&[2, 2]), "mine", |k| {
        let own = k.variable(1);
        k.add(own, kept.replace(Some(own)).unwrap_or(own));
    });
    assert_error(
        across,
        ErrorKind::InvalidArgument,
        "die 1: a variable, event or function belongs to another",
    );
}

#[test]
fn arguments_are_checked() {
    let program = Program::build(&layout(&[2]), "mine", |k| _ = k.size("bytes")).unwrap();
    let launches = |runs: &[Run]| program.launches(Place::FIRST, 0, runs);
    let invalid = ErrorKind::InvalidArgument;
    assert_error(launches(&run(&[1, 2])), invalid, "takes 1 arguments, not 2");
    assert_error(launches(&run(&[1 << 30])), invalid, "805306368");
    assert_error(
        launches(&[Run {
            die: 1,
            arguments: vec![1],
        }]),
        invalid,
        "does not run on die 1",
    );
}

#[test]
fn a_size_has_the_vendors_words_at_64_loops() {
    let layout = Layout::first(Shape::new(0, &[2]).unwrap(), 64).unwrap();
    let program = Program::build(&layout, "mine", |k| _ = k.size("bytes")).unwrap();
    let words = program.words(7, &run(&[266_244])[0]).unwrap();
    assert_eq!(words, [7, 262_144, 2_147_483_649, 285_873_023_221_760, 4]);
}
