//! Bad input, a closed output and injected faults.

use super::*;

#[test]
fn bad_input_is_refused_with_value_place_and_expectation() {
    for (args, words) in [
        ("all-sum", ["all-sum", "COLLECTIVE", "all-to-all"]),
        ("all-reduce -b 8Q", ["8Q", "--minbytes", "8K"]),
        ("all-reduce -b -1", ["-1", "--minbytes", "from 1"]),
        ("all-reduce -b 0", ["'0'", "--minbytes", "from 1"]),
        ("all-reduce -e 2T", ["2T", "--maxbytes", "1024G"]),
        ("all-reduce -b 2K -e 1K", ["2048", "--minbytes", "1024"]),
        ("all-reduce -f 1", ["'1'", "--stepfactor", "above 1"]),
        ("all-reduce -f nan", ["nan", "--stepfactor", "above 1"]),
        ("all-reduce -f 1.001", ["1.001", "--stepfactor", "1000"]),
        ("all-reduce -n 0", ["'0'", "--iters", "1..="]),
        ("all-reduce -w -1", ["-1", "--warmup_iters", "0..="]),
        ("all-reduce -d int128", ["int128", "--datatype", "bfloat16"]),
        ("all-reduce -d hif8", ["hif8", "--datatype", "fp32"]),
        ("all-reduce -o avg", ["avg", "--op", "sum, prod"]),
        ("broadcast -r 8", ["8", "--root", "0 to 7"]),
        ("broadcast --algorithm x", ["\"x\"", "algorithm", "ring"]),
        ("all-to-all --algorithm rhd", ["rhd", "cannot", "ring"]),
        ("reduce --algorithm ring,x", ["\"x\"", "algorithm", "ring"]),
        (
            "send-recv --algorithm ring",
            ["ring", "send-recv", "pairwise"],
        ),
        (
            "send-recv --in-place",
            ["--in-place", "send-recv", "cannot"],
        ),
        ("reduce --segments 33", ["33", "--segments", "1..=32"]),
        ("reduce --mode fast --seed 1", ["--seed", "sim", "fast"]),
        (
            "reduce --mode fast --timing-only",
            ["--timing-only", "sim", "fast"],
        ),
        (
            "reduce --timing-only --callers processes",
            ["--timing-only", "processes", "single"],
        ),
        (
            "reduce --backend vendor --mode sim",
            ["--mode", "mock", "jumar exec"],
        ),
        (
            "reduce --backend vendor --timing-only",
            ["--timing-only", "needs", "mock"],
        ),
        (
            "reduce --plot none/a.svg",
            ["--plot", "none/a.svg", "No such"],
        ),
        ("reduce --plot a.png", ["--plot", "a.png", ".svg"]),
        ("barrier --plot a.svg", ["--plot", "barrier", "size"]),
        ("broadcast --callers all", ["all", "--callers", "threads"]),
        ("broadcast --ranks 0", ["0", "--ranks", "65536"]),
        (
            "broadcast --ranks 5000 --callers threads",
            ["5000", "--callers", "4096"],
        ),
        (
            "broadcast --chip 910b --transport ub",
            ["ub", "transport", "910b"],
        ),
        (
            "broadcast --rank-table Cargo.toml",
            ["Cargo.toml", "line 1", "expected"],
        ),
        (
            "all-reduce -e 1024G --ranks 64",
            ["1.00 TiB", "needs 128.00 TiB", "available"],
        ),
    ] {
        let message = bench(args, 2);
        assert!(words.iter().all(|it| message.contains(it)), "{message}");
    }
}

#[test]
fn a_closed_output_ends_the_run_quietly() {
    use std::process::{Command, Stdio};
    use std::time::Instant;

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_jumar"));
    command.args("bench all-reduce -e 64K -n 1 -w 0".split(' '));
    let spawned = command.stdout(writer).stderr(Stdio::piped()).spawn();
    let (mut child, started) = (spawned.unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && started.elapsed() < TIMEOUT {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
}

#[test]
fn injected_faults_fail_the_run_by_name() {
    let run = |callers: &str, fault: &str| {
        let mut command = cargo_bin_cmd!("jumar");
        let args = format!("bench all-reduce --ranks 3 -b 1K -e 1K -n 3 -w 1 --callers {callers}");
        command.args(args.split(' ')).args(["--fault", fault]);
        let output = command.timeout(TIMEOUT).output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    for callers in ["single", "threads", "processes"] {
        for (fault, status, words) in [
            ("flip-bit:rank=1,nth=1", 1, "wrong elements"),
            ("flip-bit:rank=0,nth=4", 1, "wrong elements"),
            ("kill:rank=2,call=3", 1, "rank 2 "),
            (
                "drop-notify:rank=1,nth=3",
                1,
                "a notify from rank 1 to rank ",
            ),
            ("link-down:from=0,to=1,nth=1", 1, "EI0012"),
            (
                "kill:rank=0,call=9999",
                0,
                "the fault kill:rank=0,call=9999 never fired",
            ),
            ("slow:rank=3,ms=1", 2, "there is no rank 3"),
            ("melt:rank=1", 2, "there is no fault \"melt\""),
        ] {
            let (code, said) = run(callers, fault);
            let is_right = code == Some(status) && said.contains(words);
            assert!(is_right, "{callers}, {fault}: {code:?}, {said}");
        }
    }
    assert_eq!(run("single", "slow:rank=1,ms=1"), (Some(0), String::new()));
}
