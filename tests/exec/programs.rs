//! C programs that know only the tables.

use std::process::Command;

use crate::support::{HOME, Program, run};

#[test]
fn two_processes_move_data_over_the_mapped_path_where_hardware_has_one() {
    let program = Program::named("mapped");
    for (machine, arguments) in [
        ("--chip 950", "7 near"),
        ("--chip 910b", "1 near"),
        ("--chip 910-93", "15 near"),
        ("--chip 910-93 --ranks 32", "17 far"),
        ("--chip 910-93 --ranks 769", "768 beyond"),
        ("--chip 910b --ranks 16", "8 beyond"),
        ("--chip 950 --ranks 16", "9 beyond"),
    ] {
        program.run(machine, arguments).expect_clean();
    }
}

#[test]
fn two_processes_move_data_over_ub() {
    let program = Program::named("ub");
    for (ranks, peer) in [(2, "1"), (16, "8"), (264, "259")] {
        program
            .run(&format!("--ranks {ranks}"), peer)
            .expect_clean();
    }
}

#[test]
fn two_processes_move_data_over_roce() {
    let program = Program::named("roce");
    program.run("--chip 910b --ranks 16", "8").expect_clean();
    program.run("--chip 910-93 --ranks 32", "19").expect_clean();
    program
        .run("--rank-table tests/data/910b-two-servers.json", "3")
        .expect_clean();
    let refused = program.run("--chip 910b --ranks 16", "9 bad-key").expect(1);
    refused
        .says("failed with remote access error")
        .says("error: the machine saw 2 faults");
}

#[test]
fn the_runtimes_rules_hold_on_each_chip() {
    let program = Program::named("rules");
    for chip in ["950", "910b", "910-93"] {
        for case in ["contexts", "forks", "peers", "host_work"] {
            program
                .run(&format!("--chip {chip} --ranks 8"), case)
                .expect_clean();
        }
        let faulty = program.run(&format!("--chip {chip}"), "fault").expect(1);
        let faulty = faulty
            .says("a task failed (507013)")
            .says("error: the machine saw a fault");
        assert!(!faulty.stderr.contains("rules.c"), "{}", faulty.stderr);
    }
    program.run("--chip 950", "counts").expect_clean();
    let late = program.run("--chip 910b", "late").expect(1);
    assert!(!late.stderr.contains("rules.c"), "{}", late.stderr);
    run(program
        .on("--chip 910b --ranks 16", "visible")
        .env("ASCEND_RT_VISIBLE_DEVICES", "2,5,11"))
    .expect_clean();
    let full = run(program
        .on("--chip 910b", "full_stream")
        .env("JUMAR_DROPIN_FULL_STREAM_MS", "30"));
    full.expect_clean()
        .says("aclrtWaitAndResetNotify refused (507002): stream 0 has been full");
}

#[test]
fn leaks_are_warnings() {
    let program = Program::named("rules");
    program
        .run("", "leak")
        .expect(0)
        .says("leaked until device 0 was reset: allocations and imports: 1");
    program
        .run("", "leak_and_exit")
        .expect(0)
        .says("warning: leaked")
        .says("streams: 1, notifies: 1");
}

#[test]
fn each_set_up_call_can_be_made_to_fail() {
    let program = Program::named("rules");
    let failing =
        |nth: &str| run(program.on("", "set_up").env("JUMAR_DROPIN_FAIL_CALL", nth)).expect_clean();
    for (nth, function, codes) in [
        ("1", "aclInit", "507000 0 0 0"),
        ("2", "aclrtSetDevice", "0 507033 107002 107002"),
        ("3", "aclrtMalloc", "0 0 207001 0"),
        // The free before it is not counted.
        ("4", "aclrtCreateNotify", "0 0 0 207009"),
    ] {
        let outcome = failing(nth)
            .says(function)
            .says(&format!("made to fail by JUMAR_DROPIN_FAIL_CALL={nth}"));
        assert_eq!(outcome.stdout, codes);
    }
    let spared = failing("5");
    assert_eq!((&*spared.stdout, &*spared.stderr), ("0 0 0 0", ""));
    failing("x").says("JUMAR_DROPIN_FAIL_CALL is \"x\", but must be a whole number");
}

#[test]
fn the_library_outside_exec_says_how_to_run_it() {
    let program = Program::named("rules");
    let alone = || {
        let mut command = Command::new(program.path());
        command
            .arg("set_up")
            .env("LD_LIBRARY_PATH", HOME.join("lib64"))
            .env_remove("JUMAR_MACHINE");
        command
    };
    let outcome = run(&mut alone())
        .says("aclInit refused (207004)")
        .says("jumar exec -- PROGRAM");
    assert_eq!(outcome.stdout, "207004 207004 207004 207004");
    run(alone().env("JUMAR_MACHINE", "nonsense"))
        .expect(0)
        .says("cannot attach to the machine at \"nonsense\"");
}
