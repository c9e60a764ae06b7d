//! C programs that are written for HCCL, on jumar's headers.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{HOME, Outcome, Program, exec, folder, run};

static OPERATORS: LazyLock<Program> = LazyLock::new(|| build("operators"));
static RULES: LazyLock<Program> = LazyLock::new(|| build("hccl_rules"));

fn build(name: &str) -> Program {
    let include = format!("-I{}", HOME.join("include").display());
    let source = format!("#include \"{name}.c\"\n");
    Program::build("cc", &["-Itests/c", &include], &source).unwrap_or_else(|it| panic!("{it}"))
}

#[track_caller]
fn expect_checked(outcome: Outcome, ranks: usize, calls: usize) {
    let expected = format!("checked {calls} calls\n").repeat(ranks);
    assert_eq!(outcome.expect_clean().stdout, expected);
}

#[test]
fn every_operator_is_right_with_threads_and_with_forks() {
    for (chip, ranks, how) in [
        ("950", 4, "threads"),
        ("950 --mode sim --seed 5", 3, "threads"),
        ("950", 10, "forks"),
        ("910b", 3, "forks"),
        ("910-93", 5, "threads"),
    ] {
        let machine = format!("--chip {chip} --ranks {ranks}");
        expect_checked(OPERATORS.run(&machine, how), ranks, 21);
    }
}

#[test]
#[ignore = "needs MPICH"]
fn every_operator_is_right_under_mpirun() {
    let mpirun = "mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n 4";
    let mut command = exec("--ranks 4");
    command.args(mpirun.split(' ')).arg(OPERATORS.path());
    expect_checked(run(command.arg("launched")), 4, 21);
}

#[test]
fn the_910_family_refuses_v_forms_on_servers_that_do_not_suit_it() {
    let uneven = OPERATORS.run("--chip 910b --ranks 9", "threads uniform");
    expect_checked(uneven.says("needs as many on each"), 9, 19);
    let pods = OPERATORS.run(
        "--rank-table tests/data/910-93-two-pods.json",
        "threads uniform",
    );
    pods.expect_clean().says("the 910_93 does this on one");
}

#[test]
fn each_chip_takes_its_own_types_and_operators() {
    // M for moved, the operators of all-reduce, and those of reduce-scatter-v.
    let (all, no_product) = ("0123", "023");
    for chip in ["950", "910-93", "910b"] {
        let is_950 = chip == "950";
        let varied = if is_950 { all } else { no_product };
        let taken = |dtype| match dtype {
            5 if chip == "910b" => format!("M{all}/"),
            0 | 2..=5 => format!("M{all}/{varied}"),
            1 | 11 => format!("M{no_product}/{no_product}"),
            6 | 10 if is_950 => format!("M{all}/"),
            6..=10 => "M/".into(),
            14..=17 if is_950 => "M/".into(),
            _ => "/".into(),
        };
        let expected: String = (0..=18).map(|it| format!("{it}:{} ", taken(it))).collect();
        let outcome = RULES.run(&format!("--chip {chip} --ranks 1"), "types threads");
        assert_eq!(outcome.expect_clean().stdout, expected, "{chip}");
    }
}

#[test]
fn a_refused_call_says_why_and_queues_nothing() {
    (RULES.run("--ranks 4", "arguments threads").expect_clean())
        .says("is host memory")
        .says("is not allocated, or was freed")
        .says("needs 128 bytes, but its allocation has 32")
        .says("belongs to device 0")
        .says("107002): this thread has no context")
        .says("107003): the communicator is on device 3, but the stream on device 0");
}

#[test]
fn configs_groups_and_events_keep_the_vendors_rules() {
    for chip in ["950", "910b"] {
        for case in [
            "configs forks",
            "alone threads",
            "events threads",
            "resets threads",
        ] {
            RULES
                .run(&format!("--chip {chip} --ranks 3"), case)
                .expect_clean();
        }
    }
}

#[test]
fn the_950_pairs_a_batchs_items_by_size() {
    RULES.run("--ranks 2", "sorted threads").expect_clean();
}

#[test]
fn kernels_keep_stream_order_and_refuse_bad_tensors() {
    (build("kernels").run("--ranks 1", "").expect(0))
        .says("shape [3] does not broadcast to [2, 2]")
        .says("several elements in one place")
        .says("needs 28 bytes, but its allocation has 24")
        .says("is no executor of this process, or was released")
        .says("a kernel failed: an integer is divided by zero");
}

#[test]
fn variables_are_checked() {
    let with = |name, value| run(RULES.on("--ranks 2", "works threads").env(name, value));
    for (name, good, bad) in [
        ("HCCL_BUFFSIZE", "1024", "0"),
        ("HCCL_EXEC_TIMEOUT", "0", "-1"),
        ("HCCL_CONNECT_TIMEOUT", "7200", "119"),
        ("HCCL_DETERMINISTIC", "true", "1"),
        ("HCCL_OP_EXPANSION_MODE", "AIV", "HOST"),
        (
            "HCCL_ALGO",
            "allreduce=level0:NA;level1:H-D_R",
            "level1:star",
        ),
        ("HCCL_ALGO", "level0:null;level1:AHC_BROKE", "level1:RING"),
    ] {
        assert_eq!(with(name, good).expect(0).stderr, "");
        (with(name, bad).expect(70)).says(&format!("(1): EI0001: {name} is {bad:?}, but must be"));
    }
    for (mode, status) in [("HOST", 0), ("CCU_MS", 70)] {
        let mut command = RULES.on("--chip 910b --ranks 2", "works threads");
        run(command.env("HCCL_OP_EXPANSION_MODE", mode)).expect(status);
    }
    (with("HCCL_ENTRY_LOG_ENABLE", "1").expect(0)).says("rank 1: all-reduce of 1 int32");
}

#[test]
fn events_give_modelled_time_in_a_simulation() {
    let outcome = RULES.run("--chip 910b --ranks 2 --mode sim", "timing threads");
    // 8 MiB over a link of 18.3 GB/s, and then a local copy or two.
    let wire_ms = f64::from(8 << 20) / 18.3e6;
    let stdout = outcome.expect_clean().stdout;
    assert_eq!(stdout.lines().count(), 2);
    for ms in stdout.lines().map(|line| line.parse::<f64>().unwrap()) {
        assert!((0.95 * wire_ms..1.3 * wire_ms).contains(&ms), "{ms}");
    }
}

#[test]
fn a_simulation_finds_a_result_that_is_read_before_synchronising() {
    // With one rank, no peer's call can come between the read and the write and order them.
    (RULES.run("--ranks 1 --mode sim", "haste threads").expect(1))
        .says("race on 4 bytes")
        .says("the host reads");
    for how in ["early threads", "early forks"] {
        let outcome = RULES.run("--ranks 2 --mode sim", how).expect(1);
        outcome.says("the host reads them, and an unfinished operator of stream 0 writes them");
    }
}

#[test]
fn sub_communicators_meet_by_their_ids() {
    for how in ["twins threads", "twins forks"] {
        RULES.run("--ranks 2", how).expect(0);
    }
}

#[test]
fn a_rank_that_ends_right_after_joining_is_named() {
    for _ in 0..8 {
        let outcome = RULES.run("--ranks 2", "bolt forks");
        assert!(outcome.stderr.contains("is gone"), "{}", outcome.stderr);
    }
}

#[test]
fn ranks_that_disagree_or_stay_away_are_named() {
    for (chip, how) in [("950", "threads"), ("910b", "forks")] {
        let machine = format!("--chip {chip} --ranks 4");
        let case = |name: &str| RULES.on(&machine, &format!("{name} {how}"));
        let outcome = run(&mut case("disagreement")).expect(1);
        outcome
            .says("all-reduce #4: the count differs")
            .says("rank 2 has 5");
        (run(&mut case("clashes")).expect_clean())
            .says("(HCCL_BUFFSIZE) differs")
            .says("both join as rank 1")
            .says("ranks 0 and 3 both use device 0");
    }
    let absent = run(RULES
        .on("--ranks 3", "absence forks")
        .env("JUMAR_DROPIN_CONNECT_MS", "500"));
    absent.expect(0).says("2 of 3 did not join within 500ms");
    let [late, dead] =
        ["lateness threads", "death forks"].map(|it| RULES.run("--chip 910b --ranks 3", it));
    for (outcome, cause) in [(late, "rank 1 has not"), (dead, "rank 1 ")] {
        assert!(
            !outcome.stderr.contains("hccl_rules.c"),
            "{}",
            outcome.stderr
        );
        outcome.says(cause);
    }
}

#[test]
fn a_buffer_freed_in_flight_and_sends_that_cross_are_explained() {
    for how in ["threads", "forks"] {
        let machine = "--ranks 2 --stall-ms 100";
        (RULES.run(machine, &format!("freed {how}")).expect(1))
            .says("all-reduce #1: rank 0: ")
            .says("nothing is allocated there, or it was freed");
        (RULES.run(machine, &format!("cycle {how}")).expect(1))
            .says("deadlock: each waits for the next: rank 1 -> rank 0 -> rank 1")
            .says("(9): EI0002: ");
    }
}

#[test]
fn two_jobs_with_one_rank_table_never_meet() {
    // Each job has one of two ranks. If they met, neither would time out.
    let job = |rank| {
        let mut command = OPERATORS.on("--ranks 2", "launched");
        run(command
            .env("PMI_RANK", rank)
            .env("JUMAR_DROPIN_CONNECT_MS", "1000"))
    };
    LazyLock::force(&OPERATORS);
    std::thread::scope(|scope| {
        scope.spawn(|| job("0").expect(70).says("rank 1 of 2 did not join"));
        job("1").expect(70).says("rank 0 of 2 did not join");
    });
}

#[test]
fn a_program_that_dies_leaves_no_rank_behind() {
    let outcome = RULES.run("--ranks 3", "orphans forks").expect(128 + 9);
    assert_eq!(outcome.stdout.lines().count(), 3);
    for pid in outcome.stdout.lines() {
        assert!(!fs::exists(format!("/proc/{pid}")).unwrap());
    }
}

#[test]
fn the_toolkit_is_written_where_asked_but_not_over_other_files() {
    let folder = folder();
    let write = |path: &Path| {
        run(Command::new(env!("CARGO_BIN_EXE_jumar"))
            .arg("toolkit")
            .arg(path))
    };
    let copy = folder.path().join("new/toolkit");
    for _ in 0..2 {
        write(&copy).expect(0);
    }
    for name in [
        "include/hccl/hccl.h",
        "include/acl/acl.h",
        "lib64/libhccl.so",
    ] {
        let [copied, provided] = [&copy, &HOME].map(|it| fs::read(it.join(name)).unwrap());
        assert!(copied == provided, "{name}");
    }
    write(folder.path())
        .expect(2)
        .says("neither empty nor an earlier copy");
}
