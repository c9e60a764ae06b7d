//! `jumar bench`, as a user runs it.
#![cfg(feature = "cli")]

mod failures;
mod simulated;

use std::time::Duration;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(120);
/// With the bus bandwidth's factor on 4 ranks, from nccl-tests.
const COLLECTIVES: [(&str, f64); 13] = [
    ("all-reduce", 1.5),
    ("all-gather", 0.75),
    ("reduce-scatter", 0.75),
    ("all-to-all", 0.75),
    ("broadcast", 1.0),
    ("reduce", 1.0),
    ("scatter", 0.75),
    ("gather", 0.75),
    ("all-gather-v", 0.75),
    ("reduce-scatter-v", 0.75),
    ("all-to-all-v", 0.75),
    ("send-recv", 1.0),
    ("barrier", 0.0),
];

/// Checks the exit status, and returns standard output for 0 and standard error otherwise.
#[track_caller]
fn bench(args: &str, status: i32) -> String {
    let mut command = cargo_bin_cmd!("jumar");
    command.arg("bench").args(args.split_whitespace());
    let run = command.timeout(TIMEOUT).assert().code(status);
    let output = run.get_output().clone();
    let (said, silent) = match status {
        0 => (output.stdout, output.stderr),
        _ => (output.stderr, output.stdout),
    };
    assert_eq!(String::from_utf8_lossy(&silent), "", "{args}");
    String::from_utf8(said).unwrap()
}

/// A run with one timed call of each size, none of which may be wrong.
#[track_caller]
fn quick(args: &str) -> Value {
    let text = bench(&format!("{args} -n 1 -w 0 --format json"), 0);
    let json: Value = serde_json::from_str(&text).unwrap();
    let wrong = column(&json, "wrong");
    assert!(
        !wrong.is_empty() && wrong.iter().all(|it| it == 0),
        "{args}"
    );
    json
}

fn column(json: &Value, key: &str) -> Vec<Value> {
    let rows = json["rows"].as_array().unwrap();
    rows.iter().map(|row| row[key].clone()).collect()
}

#[test]
fn every_collective_is_right_however_it_is_called() {
    for (collective, _) in COLLECTIVES {
        let places = if ["all-to-all-v", "send-recv"].contains(&collective) {
            1
        } else {
            2
        };
        for callers in ["single", "threads"] {
            for buffers in ["registered", "plain"] {
                for place in &["", "--in-place"][..places] {
                    let json = quick(&format!(
                        "{collective} --ranks 5 -r 3 -b 7 -e 2M -f 500 \
                         --callers {callers} --buffers {buffers} {place}"
                    ));
                    let found = ["collective", "callers", "buffers"].map(|key| &json[key]);
                    assert_eq!(found, [collective, callers, buffers]);
                }
            }
        }
    }
}

#[test]
fn every_type_is_reduced_by_every_operator() {
    let types = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 fp16 bf16 fp32 fp64";
    for dtype in types.split(' ') {
        for op in ["sum", "prod", "max", "min"] {
            let json = quick(&format!("all-reduce -e 5K -d {dtype} -o {op}"));
            assert_eq!(
                ["dtype", "op"].map(|key| &json["rows"][0][key]),
                [dtype, op]
            );
        }
    }
}

#[test]
fn types_have_the_names_of_both_tools() {
    for (name, dtype) in [
        ("float", "fp32"),
        ("half", "fp16"),
        ("double", "fp64"),
        ("bfp16", "bf16"),
        ("bfloat16", "bf16"),
        ("hif8", "hif8"),
        ("f8e4m3", "fp8e4m3"),
        ("f8e5m2", "fp8e5m2"),
        ("FP8E8M0", "fp8e8m0"),
    ] {
        let json = quick(&format!("all_gather --ranks 2 -e 1K --datatype {name}"));
        assert_eq!(column(&json, "dtype"), [dtype]);
        assert_eq!(column(&json, "op"), [Value::Null]);
    }
}

#[test]
fn sizes_step_by_the_factor_and_round_down_to_whole_blocks() {
    for (args, sizes) in [
        ("all-reduce -e 32K", &[8192, 16384, 32768][..]),
        ("all-reduce -e 100", &[100]),
        ("barrier", &[0]),
        ("all-gather-v --ranks 5 -e 1K", &[1020]),
        ("broadcast -b 1k -e 3KiB -f 1.5", &[1024, 1536, 2304]),
        ("broadcast -b 1 -e 3 -f 1.1 -d int8", &[1, 2, 3]),
        ("all-to-all --ranks 3 -b 1 -e 100 -f 10", &[12, 12, 96]),
        ("all-gather --ranks 3 -b 1K -e 1K -d fp64", &[1008]),
    ] {
        assert_eq!(column(&quick(args), "bytes"), sizes, "{args}");
    }
}

#[test]
fn bandwidths_follow_from_size_and_time() {
    for (collective, factor) in COLLECTIVES {
        let json = quick(&format!("{collective} --ranks 4 -e 4K"));
        let number = |key| json["rows"][0][key].as_f64().unwrap();
        let gbps = 4096.0 / (number("wall_us") * 1e-6) / 1e9;
        let moved = f64::from(collective != "barrier");
        assert!((number("alg_gbps") / gbps - moved).abs() < 1e-9);
        assert!((number("bus_gbps") / gbps - factor).abs() < 1e-9);
    }
}

#[test]
fn json_and_csv_have_the_fixed_keys() {
    let args = "reduce-scatter --chip 910b --ranks 2 -e 1K -o max --algorithm ring \
                --engine stream --backend mock --transport mapped";
    let mut json = quick(args);
    for key in ["wall_us", "alg_gbps", "bus_gbps"] {
        assert!(json["rows"][0][key].take().as_f64().unwrap() > 0.0);
    }
    let expected = json!({
        "format_version": 1, "backend": "mock", "chip": "910b", "ranks": 2,
        "collective": "reduce-scatter", "callers": "single", "buffers": "registered",
        "rows": [{
            "bytes": 1024, "dtype": "fp32", "op": "max", "algorithm": "ring", "engine": "stream",
            "wall_us": null, "modelled_us": null, "alg_gbps": null, "bus_gbps": null, "wrong": 0,
        }],
    });
    assert_eq!(json, expected);

    let csv = bench(&format!("{args} -b 512 -n 1 -w 0 --format csv"), 0);
    let [keys, _, last] = csv.lines().collect::<Vec<_>>()[..] else {
        panic!("{csv}");
    };
    assert_eq!(
        keys,
        "format_version,backend,chip,ranks,collective,callers,buffers,\
         bytes,dtype,op,algorithm,engine,wall_us,modelled_us,alg_gbps,bus_gbps,wrong"
    );
    let start = "1,mock,910b,2,reduce-scatter,single,registered,1024,fp32,max,ring,stream,";
    assert!(last.starts_with(start) && last.ends_with(",0"), "{last}");
    assert_eq!(last.split(',').nth(13), Some(""));
}

#[test]
fn the_table_says_what_was_timed() {
    let table = bench(
        "broadcast --minbytes 1K --maxbytes 4K --stepfactor 4 --iters 3 --warmup_iters 1 \
         --root 2 --op sum --callers threads --buffers plain --in-place",
        0,
    );
    for words in [
        "# broadcast in place, ranks 8, chip 950",
        "the mock's wall time",
        "# callers: threads",
        "# buffers: plain",
        "# Out of bounds values : 0 OK\n# Avg bus bandwidth",
    ] {
        assert!(table.contains(words), "{table}");
    }
    let rows = table.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows.len(), 2);
    assert_eq!(rows[1][..5], ["4096", "1024", "fp32", "none", "2"]);
    assert_eq!(rows[1][8..10], ["0", "3"]);
}

#[test]
fn dims_and_segments_reach_the_communicator() {
    let json = quick("all-reduce --dims 4x2x8 --algorithm composed -e 1K");
    assert_eq!(column(&json, "algorithm"), ["composed"]);
    // One server has one dimension, unless it is given more.
    quick("all-gather --dims 2x2x2 --algorithm ring_mesh_rhd -e 1K");
    let time = |segments| {
        let args = "broadcast -b 1M -e 1M --chip 910b --mode sim --algorithm ring";
        quick(&format!("{args} --segments {segments}"))["rows"][0]["modelled_us"].as_f64()
    };
    assert!(time(8) < time(1));
}

#[test]
fn all_algorithms_are_run_and_drawn_but_for_those_that_cannot_serve() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut command) = (folder.path().join("a.svg"), cargo_bin_cmd!("jumar"));
    command.args("bench all-to-all --ranks 3 -b 1K -e 1M -f 32 --mode sim --algorithm all --format json --plot".split(' '));
    let run = command.arg(&path).timeout(TIMEOUT).assert().success();
    let json: Value = serde_json::from_slice(&run.get_output().stdout).unwrap();
    let (notes, svg) = (
        String::from_utf8_lossy(&run.get_output().stderr),
        std::fs::read_to_string(path).unwrap(),
    );
    assert!(
        notes.contains("note: skipped rhd: rhd cannot serve"),
        "{notes}"
    );
    let requested = column(&json, "requested");
    for name in jumar::algorithm_names().chain(["auto"]) {
        let has_run = !notes.contains(&format!("skipped {name}:"));
        assert_eq!(
            requested.iter().filter(|it| *it == name).count(),
            3 * usize::from(has_run)
        );
        assert_eq!(svg.lines().any(|line| line == name), has_run, "{name}");
    }
    // A dot for each row in each chart.
    assert_eq!(svg.matches("<circle").count(), 2 * requested.len());
    for words in ["all-to-all on 3", "Ascend 950", "uncalibrated", "\n1K\n"] {
        assert!(svg.contains(words), "{words}");
    }
    assert!(svg.contains("modelled time") && !svg.contains("wall"));
}

#[test]
fn one_rank_runs_with_as_many_iterations_as_it_likes() {
    let table = bench("all-reduce --ranks 1 -e 8 --in-place", 0);
    assert!(table.contains("values : 0 OK"), "{table}");
}

#[test]
fn a_trace_has_every_rank_whoever_calls_and_repeats_in_a_simulation() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let trace = |options: &str| {
        quick(&format!(
            "all-reduce --ranks 3 -b 1K -e 1K {options} --trace {}",
            path.display()
        ));
        std::fs::read_to_string(&path).unwrap()
    };
    for (options, clock) in [
        ("--callers processes", "wall"),
        ("--callers processes --seed 2", "modelled"),
    ] {
        let trace: Value = serde_json::from_str(&trace(options)).unwrap();
        assert_eq!(trace["otherData"]["clock"], clock);
        let events = trace["traceEvents"].as_array().unwrap();
        assert!((0..3).all(|rank| events.iter().any(|e| e["ph"] == "f" && e["pid"] == rank)));
    }
    assert_eq!(trace("--seed 2"), trace("--seed 2"));
    let nowhere = format!(
        "barrier --trace {}/none/trace.json",
        folder.path().display()
    );
    assert!(bench(&nowhere, 2).contains("--trace: cannot write"));
}

#[test]
fn logs_name_the_algorithm_once_for_each_rank() {
    let mut command = cargo_bin_cmd!("jumar");
    command.args("bench all-reduce --ranks 2 -b 8 -e 8 -n 9 --algorithm ring".split(' '));
    let run = command.env("JUMAR_LOG", "debug").timeout(TIMEOUT).assert();
    let logs = String::from_utf8(run.success().get_output().stderr.clone()).unwrap();
    assert_eq!(logs.matches("algorithm=\"ring\"").count(), 2, "{logs}");
    command.env("JUMAR_LOG", "loud").assert().code(2);
}

#[test]
fn rows_tell_which_engine_ran() {
    for (args, engine) in [
        ("all-reduce --engine ccu", "ccu"),
        (
            "all-to-all --engine ccu --ranks 3 --callers processes --in-place",
            "ccu",
        ),
        (
            "all-gather --engine ccu --topology 950-2d --dims 3x2 --callers threads",
            "ccu",
        ),
        (
            "reduce-scatter --engine ccu --dims 2x2 --callers processes --buffers plain",
            "ccu",
        ),
        ("all-reduce --mode sim --ranks 4", "ccu"),
        ("all-reduce --mode sim --ranks 4 -o prod", "stream"),
        ("all-reduce --mode sim --ranks 4 --engine stream", "stream"),
        ("all-reduce", "stream"),
    ] {
        let json = quick(&format!("{args} -b 100 -e 200K -f 2000"));
        assert_eq!(column(&json, "engine"), [engine; 2], "{args}");
    }
    for args in [
        "barrier",
        "all-reduce --chip 910b",
        "all-reduce -d int64",
        "all-gather --ranks 9",
    ] {
        let refusal = bench(&format!("{args} --engine ccu"), 2);
        assert!(refusal.contains("the CCU cannot serve"), "{refusal}");
    }
}
