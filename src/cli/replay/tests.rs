//! Expected times are worked out on paper. Two 950s in a server have a link of 47.6 GB/s, so an
//! all-gather of 95.2 MB takes them 1000 us, and a few tasks of 2 us each.

use clap::Parser;
use serde_json::{Value, json};

use super::groups::{GroupKind, keep_representatives};
use super::schedule::{self, Action};
use super::*;
use crate::fuzzer::{assert_tidy, fuzz};

const TASKS_US: f64 = 25.0;
const RECOMPUTING: &str = "HYBRID_TRANSFORMER_FWD_IN_BCKWD";
const IDLE: &str = "idle -1 0 NONE 0 0 NONE 0 0 NONE 0 0";

fn file(header: &str, layers: &[&str]) -> String {
    format!("{header}\n{}\n{}", layers.len(), layers.join("\n"))
}

fn replay(text: impl AsRef<[u8]>, options: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let command = ["jumar", "replay", file.path().to_str().unwrap()];
    let words = command.into_iter().chain(options.split_whitespace());
    let crate::Command::Replay(args) = crate::Command::parse_from(words) else {
        unreachable!()
    };
    let mut out = Vec::new();
    run(&args, &mut out).map_err(|error| format!("{error:#}"))?;
    Ok(String::from_utf8(out).unwrap())
}

/// Also checks that the parts add up to the step.
#[track_caller]
fn report(text: &str, options: &str) -> Value {
    let json = replay(text, &format!("{options} --format json")).unwrap();
    let report: Value = serde_json::from_str(&json).unwrap();
    let parts = ["compute_us", "exposed_us", "update_us"].map(|key| number(&report[key]));
    let gap = number(&report["step_us"]) - parts.iter().sum::<f64>();
    assert!(gap.abs() < 0.02, "{report:#}");
    report
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
fn assert_just_over(value: &Value, paper_us: f64) {
    let range = paper_us..paper_us + TASKS_US;
    assert!(
        range.contains(&number(value)),
        "{value} is not in {range:?}"
    );
}

/// A step on four ranks: compute as its time, `+` for a start and `-` for a wait with the bytes.
fn order(header: &str, layers: &[&str]) -> String {
    let workload = Workload::parse(&file(header, layers)).unwrap();
    let actions = schedule::step(&workload, Stage::of(&workload.header, 4).unwrap()).unwrap();
    let words = actions.iter().map(|action| match action {
        Action::Compute(time) => time.as_nanos().to_string(),
        Action::Start(request) => format!("+{}", request.exchange.bytes),
        Action::Await(request) => format!("-{}", request.exchange.bytes),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_policy_has_its_order_of_phases() {
    let layers = [
        "a -1 1 ALLREDUCE 10 2 ALLGATHER 20 3 ALLREDUCE 30 0",
        "b -1 4 ALLTOALL 40 5 BROADCAST 50 6 REDUCESCATTER 60 0",
    ];
    for (header, expected) in [
        (
            "HYBRID_TRANSFORMER model_parallel_NPU_group: 2",
            "5 +50 -50 6 +60 2 +20 -20 3 +30 -30 1 +10 -10 -60 4 +40 -40",
        ),
        // Groups of one are skipped.
        (
            "HYBRID_TRANSFORMER model_parallel_NPU_group: 4",
            "5 +50 -50 6 2 +20 -20 3 1 +10 -10 4 +40 -40",
        ),
        (
            "DATA model_parallel_NPU_group: 4",
            "5 6 +60 2 3 +30 -30 1 -60 4",
        ),
        ("MICRO", "+30 -30 +60 -60"),
    ] {
        assert_eq!(order(header, &layers), expected, "{header}");
    }
}

#[test]
fn only_the_recomputing_policy_repeats_work_from_the_nearest_checkpoint() {
    let layers = [
        "a -1 10 NONE 0 11 NONE 0 12 NONE 0 0",
        "b -1 20 ALLREDUCE 5000 21 NONE 0 22 NONE 0 0",
        "c -1 30 NONE 0 31 NONE 0 32 NONE 0 0",
        "d -1 40 NONE 0 41 NONE 0 42 NONE 0 0",
    ];
    let keys = "model_parallel_NPU_group: 2 checkpoints: 2 1 0 checkpoint_initiates: 2 3 1";
    let plain = "41 42 31 32 21 22 11 12 10 20 +5000 -5000 30 40";
    assert_eq!(
        order(&format!("{RECOMPUTING} {keys}"), &layers),
        format!("20 +5000 -5000 30 {plain}")
    );
    assert_eq!(order(&format!("HYBRID_TRANSFORMER {keys}"), &layers), plain);
}

#[test]
fn only_forward_sizes_of_1_to_4095_are_raised() {
    let header = format!("{RECOMPUTING} model_parallel_NPU_group: 2");
    for (bytes, raised) in [(0, 0), (1, 4096), (4095, 4096), (4097, 4097)] {
        let layer = format!("a -1 1 ALLREDUCE {bytes} 2 ALLREDUCE 7 3 ALLREDUCE 9 0");
        let expected = format!("2 +7 -7 3 +9 -9 1 +{raised} -{raised}");
        assert_eq!(order(&header, &[&layer]), expected);
    }
}

fn stage(keys: &str, world: usize) -> Stage {
    let text = file(&format!("HYBRID_TRANSFORMER {keys}"), &[IDLE]);
    Stage::of(&Workload::parse(&text).unwrap().header, world).unwrap()
}

#[test]
fn groups_are_the_dimensions_of_one_stage() {
    let stage = stage("model_parallel_NPU_group: 2 ep: 3 pp: 2", 24);
    let groups = |kind| json!(stage.groups(kind));
    let tp = json!([[0, 1], [2, 3], [4, 5], [6, 7], [8, 9], [10, 11]]);
    assert_eq!(groups(GroupKind::Tp), tp);
    let dp = json!([[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]]);
    assert_eq!(groups(GroupKind::Dp), dp);
    let ep = json!([[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11]]);
    assert_eq!(groups(GroupKind::Ep), ep);
    let dp_ep = json!([[0, 6], [1, 7], [2, 8], [3, 9], [4, 10], [5, 11]]);
    assert_eq!(groups(GroupKind::DpEp), dp_ep);
}

#[test]
fn groups_that_straddle_servers_have_their_own_representatives() {
    let machine = Topology::preset(jumar::topology::Preset::Ascend950, 24).unwrap();
    let mut groups = stage("model_parallel_NPU_group: 3", 24).groups(GroupKind::Tp);
    keep_representatives(&mut groups, &machine);
    assert_eq!(groups, [[0, 1, 2], [6, 7, 8], [15, 16, 17]]);
}

#[test]
fn a_blocking_collective_is_exposed_and_followed_by_its_update() {
    let layer = "a -1 300000 ALLGATHER 95200000 200000 NONE 0 100000 NONE 0 50000";
    let header = "HYBRID_TRANSFORMER model_parallel_NPU_group: 2 all_gpus: 2";
    let report = report(&file(header, &[layer]), "");
    assert_eq!(report["format_version"], 1);
    assert_eq!(report["compute_us"], 600.0);
    assert_eq!(report["update_us"], 50.0);
    assert_just_over(&report["step_us"], 1650.0);
    let row = &report["rows"][0];
    assert_just_over(&row["time_us"], 1000.0);
    assert_eq!(row["exposed_us"], row["time_us"]);
    assert!((46.4..47.6).contains(&number(&row["bus_gbps"])), "{row}");
    let keys = ["op", "group", "group_size", "calls", "bytes", "overlaps"];
    let expected = json!(["all-gather", "tp", 2, 1, 95_200_000, false]);
    assert_eq!(json!(keys.map(|key| &row[key])), expected);
}

#[test]
fn weight_gradients_hide_behind_compute_until_their_layer_runs_forward() {
    // Layer a's backward and forward compute lie between the start and the wait.
    for (forward_us, exposed_us) in [(100, 600.0), (900, 0.0)] {
        let first = format!("a -1 {forward_us}000 NONE 0 200000 NONE 0 100000 NONE 0 0");
        let second = "b -1 5000000 NONE 0 0 NONE 0 0 ALLGATHER 95200000 7000";
        let report = report(&file("DATA", &[&first, second]), "--ranks 2");
        assert_just_over(&report["communication_us"], 1000.0);
        assert_just_over(&report["exposed_us"], exposed_us);
        let is_hidden = exposed_us == 0.0;
        assert_eq!(report["exposed_us"] == 0.0, is_hidden);
        assert_eq!(report["update_us"], if is_hidden { 0.0 } else { 7.0 });
    }
}

#[test]
fn queued_weight_gradients_take_turns() {
    let layer = "a -1 0 NONE 0 0 NONE 0 400000 ALLGATHER 95200000 0";
    let report = report(&file("DATA", &[layer, layer]), "--ranks 2");
    assert_eq!(report["rows"][0]["calls"], 2);
    assert_just_over(&report["rows"][0]["time_us"], 2000.0);
    assert_just_over(&report["step_us"], 2400.0);
}

#[test]
fn collectives_that_overlap_share_a_link() {
    let layers = [
        "a -1 0 NONE 0 0 ALLGATHER_EP 95200000 0 NONE 0 0",
        "b -1 0 NONE 0 0 NONE 0 0 ALLGATHER 190400000 0",
    ];
    // Both have half the link until the smaller has ended.
    let report = report(&file("HYBRID_TRANSFORMER ep: 2", &layers), "--ranks 2");
    assert_just_over(&report["rows"][0]["exposed_us"], 2000.0);
    assert_just_over(&report["rows"][1]["time_us"], 3000.0);
    assert_just_over(&report["step_us"], 3000.0);
}

#[test]
fn representatives_take_as_long_as_all_groups() {
    let layers = [
        "a -1 9000 ALLREDUCE 8000000 9000 ALLTOALL_EP 4000000 9000 ALLREDUCE_DP_EP 6000000 100",
        "b -1 9000 ALLGATHER 8000000 9000 REDUCESCATTER 8000000 9000 ALLGATHER 30000000 100",
        "c -1 9000 ALLTOALL_EP 2000000 9000 ALLREDUCE 50000 9000 REDUCESCATTER 30000000 100",
    ];
    for (tp, machine) in [
        (8, "--ranks 32"),
        (3, "--ranks 24"),
        (2, "--chip 910b --ranks 16"),
        (16, "--chip 910b --ranks 32"),
        (4, "--chip 910-93 --ranks 32"),
    ] {
        let header = format!("HYBRID_TRANSFORMER model_parallel_NPU_group: {tp} ep: 2");
        let step_us = |options: &str| number(&report(&file(&header, &layers), options)["step_us"]);
        let ratio = step_us(machine) / step_us(&format!("{machine} --all-groups"));
        println!("tp {tp} {machine}: {ratio:.4}");
        assert!((0.95..1.05).contains(&ratio), "tp {tp} {machine}: {ratio}");
    }
}

#[test]
fn names_stay_text_and_times_are_called_modelled() {
    let name = "\u{1b}[2J\"层\\";
    let layer = format!("{name} -1 0 NONE 0 0 NONE 0 0 ALLREDUCE 5 0");
    let text = file("MICRO", &[&layer]);
    assert_eq!(report(&text, "")["rows"][0]["first_layer"], name);
    let table = replay(&text, "").unwrap();
    let trace = tempfile::NamedTempFile::new().unwrap();
    let traced = replay(&text, &format!("--trace {}", trace.path().display()));
    assert_eq!(traced.unwrap(), table);
    assert!(
        std::fs::read_to_string(trace)
            .unwrap()
            .contains(r#""ph":"f""#)
    );
    assert!(table.ends_with("  \\u{1b}[2J\\\"层\\\\\n"), "{table}");
    assert!(table.contains("modelled") && table.contains("uncalibrated"));
    let table = replay(&text, "--chip 910b").unwrap();
    assert!(table.contains("modelled") && !table.contains("uncalibrated"));
}

#[test]
fn encodings_line_ends_case_and_spellings_change_nothing() {
    let text = file(
        "DATA all_gpus: 2",
        &["é\t-1 1 NONE 0 2 NONE 0 3 ALLREDUCE 64 4"],
    );
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let loose = "data ALL_GPUS=2.0\n1\né -1.0 1 none 0 2 None 0 3 AllReduce 6.4e1 4";
    for variant in [
        utf16,
        windows.into_bytes(),
        text.replace('\n', "\r").into(),
        loose.into(),
    ] {
        assert_eq!(replay(variant, "").unwrap(), replay(&text, "").unwrap());
    }
}

#[track_caller]
fn assert_refused(text: impl AsRef<[u8]>, options: &str, words: &str) {
    let message = replay(text, options).unwrap_err();
    assert!(message.contains(words), "{message}");
}

#[test]
fn bad_first_lines_are_refused() {
    for (header, words) in [
        ("HYBRID_DLRM 4", "the policy \"HYBRID_DLRM\" is not"),
        ("DATA ep: 0", "ep is \"0\"; expected a whole number from 1"),
        ("DATA all_gpus: 65537", "all_gpus is \"65537\""),
        ("DATA pp:", "pp is missing"),
        ("DATA pp: 1 pp: 2", "pp is given twice"),
        ("DATA checkpoints: 2 0", "layer number 2 of 2 in check"),
        ("DATA checkpoints: 0 0", "checkpoints lists more layers"),
        ("DATA checkpoints: 1 1", "checkpoints names layer 1, but"),
    ] {
        assert_refused(file(header, &[IDLE]), "", &format!("line 1: {words}"));
    }
    let header = format!("{RECOMPUTING} checkpoints: 1 1 checkpoint_initiates: 1 0");
    assert_refused(file(&header, &[IDLE, IDLE]), "", "no checkpoint before");
}

#[test]
fn bad_layers_are_refused_by_line() {
    for (fields, words) in [
        ("x", "the field after the name is \"x\""),
        ("-1 1.5", "the forward time is \"1.5\""),
        ("-1 0 NONE -4", "the forward size is \"-4\""),
        ("-1 0 NONE 1099511627777", "the forward size is"),
        ("-1 0 NONE_EP", "the forward operation is \"NONE_EP\""),
        ("-1 0 NONE 0 0 ALLREDUCEALLTOALL", "the input gradient op"),
        ("-1 0 NONE 0 0 NONE 0 0 NONE 0", "the update time is miss"),
    ] {
        let text = file("DATA", &[IDLE, &format!("b {fields}")]);
        assert_refused(text, "", &format!("line 4: layer \"b\": {words}"));
    }
    for (count, words) in [
        (3, "line 4: the file ends after 2 of its 3 layers"),
        (1, "line 4: \"idle\" follows the last"),
        (65537, "line 2: the number of layers is \"65537\""),
    ] {
        assert_refused(format!("DATA\n{count}\n{IDLE}\n{IDLE}"), "", words);
    }
    assert_refused(" \n", "", "the file is empty");
    assert_refused(b"DATA\n1\n\xe9 -1", "", "line 3: not text");
    assert_refused(vec![b' '; (16 << 20) + 1], "", "limit of 16 MiB");
    let wordy = "DATA ".repeat((1 << 18) + 1);
    assert_refused(wordy, "", "line 1: there are more than the limit of 262144");
    let endless = Workload::load("/dev/zero".as_ref()).unwrap_err();
    assert!(endless.to_string().starts_with("line 1: not text"));
}

#[test]
fn what_the_machine_cannot_run_is_refused() {
    let micro = |op: &str| file("MICRO", &[&format!("a -1 0 NONE 0 0 NONE 0 0 {op} 0")]);
    let words = "line 3: layer \"a\": all-reduce of 128000000004 bytes over 8 ranks: its buffers";
    assert_refused(micro("ALLREDUCE 128000000004"), "", words);
    assert_refused(micro("ALLTOALL 8"), "--ranks 513", "is 512 ranks");
    assert_refused(micro("ALLREDUCE 8"), "--ranks 16385", "is 16384 ranks");
    assert_refused(micro("NONE 0"), "--mode fast", "replay needs --mode sim");
    let sized = file("DATA all_gpus: 16", &[IDLE]);
    for machine in ["--ranks 8", "--dims 2x4"] {
        assert_refused(&sized, machine, "is 16, but the machine has 8 ranks");
    }
    assert_eq!(report(&sized, "--dims 4x4")["ranks"], 16);
    assert_refused(file("DATA ep: 3", &[IDLE]), "", "8 ranks are not a mult");

    let all: Vec<_> = (0..2000).map(|layer| layer.to_string()).collect();
    let all = all.join(" ");
    let header = format!("{RECOMPUTING} checkpoints: 1 0 checkpoint_initiates: 2000 {all}");
    assert_refused(file(&header, &[IDLE; 2000]), "", "1048576 actions");
}

#[test]
fn fuzzed_workloads_are_scheduled_or_refused_by_line() {
    let layers = [
        "a -1 1 ALLREDUCE 10 2 ALLGATHER_EP 20 3 ALLREDUCE_DP_EP 30 0",
        "b -1 4 ALLTOALL 40 5 BROADCAST 50 6 REDUCESCATTER 60 7",
        IDLE,
    ];
    let keys = "model_parallel_NPU_group: 2 ep: 2 pp: 1 all_gpus: 8 checkpoints: 2 1 0 \
                checkpoint_initiates: 1 2";
    let policies = [RECOMPUTING, "HYBRID_TRANSFORMER", "DATA", "MICRO"];
    let samples = policies.map(|policy| file(&format!("{policy} {keys}"), &layers));
    fuzz("workloads", &samples, 5000, |bytes| {
        let workload = match Workload::parse(&String::from_utf8_lossy(bytes)) {
            Ok(workload) => workload,
            Err(error) => {
                let message = assert_tidy(format!("{error:#}"));
                assert!(message.starts_with("line ") || message == "the file is empty");
                return false;
            }
        };
        let Ok(stage) = Stage::of(&workload.header, workload.header.world.unwrap_or(8)) else {
            return false;
        };
        let mut started = Vec::new();
        for action in schedule::step(&workload, stage).unwrap() {
            match action {
                Action::Compute(_) => {}
                Action::Start(request) => started.push(request),
                Action::Await(request) => assert_eq!(started.pop(), Some(request)),
            }
        }
        assert_eq!(started, []);
        true
    });
}
