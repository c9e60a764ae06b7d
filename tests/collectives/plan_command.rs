//! `jumar plan`, `jumar check` and `bench --plan`, as a user runs them.

use std::time::Duration;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};

/// Runs beside a `plan.json`, and gives standard output for status 0 and standard error otherwise.
#[track_caller]
fn jumar(args: &str, plan: &str, status: i32) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("plan.json"), plan).unwrap();
    let mut command = cargo_bin_cmd!("jumar");
    command.current_dir(&folder).args(args.split_whitespace());
    let run = command
        .timeout(Duration::from_secs(120))
        .assert()
        .code(status);
    let output = run.get_output().clone();
    assert!(status == 0 || output.stdout.is_empty());
    String::from_utf8(if status == 0 {
        output.stdout
    } else {
        output.stderr
    })
    .unwrap()
}

fn printed(args: &str) -> String {
    jumar(&format!("plan {args} --format json"), "", 0)
}

#[test]
fn every_printed_plan_passes_the_check() {
    for args in [
        "all-reduce --mode sim -b 64M",
        "all-gather --in-place",
        "reduce-scatter-v",
        "all-to-all --buffers plain --ranks 3",
        "gather -r 2 --dims 2x2",
        "barrier",
        "all-to-all --topology 950-16 --ranks 17 --algorithm hub --mode sim -b 1K",
    ] {
        let summary = jumar("check plan.json", &printed(args), 0);
        assert!(summary.ends_with("passed\n"), "{summary}");
        assert!(jumar(&format!("plan {args}"), "", 0).starts_with(&summary));
    }
}

#[test]
fn text_lists_few_ranks_and_sums_up_many() {
    let ranks = |args| jumar(args, "", 0).matches("\nrank ").count();
    assert_eq!(ranks("plan all-reduce"), 8);
    assert_eq!(ranks("plan all-reduce --ranks 32"), 0);
    assert_eq!(ranks("plan all-reduce --ranks 32 --rank 31"), 1);
    assert!(jumar("plan all-reduce --rank 8", "", 2).contains("from 0 to 7"));
    assert!(jumar("plan all-to-all-v", "", 2).contains("has no plan: each pair"));
}

#[test]
fn planted_mutants_are_named() {
    let right = printed("all-reduce --ranks 4 --algorithm rhd --mode sim");
    let right: Value = serde_json::from_str(&right).unwrap();
    let program = right["programs"][1].as_array().unwrap();
    let first = |verb: &str| program.iter().position(|op| op["op"] == verb).unwrap();
    let check = |plant: &dyn Fn(&mut Vec<Value>)| {
        let mut plan = right.clone();
        plant(plan["programs"][1].as_array_mut().unwrap());
        jumar("check plan.json", &plan.to_string(), 1)
    };
    let (wait, reduce) = (first("wait"), first("reduce"));
    let dropped = check(&|ops| _ = ops.remove(wait));
    let doubled = check(&|ops| ops.insert(reduce, ops[reduce].clone()));
    let shifted = check(&|ops| {
        let chunk = &mut ops[reduce]["from"]["chunk"];
        *chunk = json!(chunk.as_u64().unwrap().abs_diff(1));
    });
    for (message, property) in [(dropped, "balanced"), (doubled, "correct"), (shifted, "")] {
        let parts = [property, "rank ", ", step ", " chunk"];
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }

    let mut shared = right.clone();
    let programs = shared["programs"].as_array_mut().unwrap().iter_mut();
    let ops = programs.flat_map(|program| program.as_array_mut().unwrap());
    ops.filter_map(|op| op.get_mut("notify"))
        .for_each(|notify| *notify = json!("early-0"));
    let message = jumar("check plan.json", &shared.to_string(), 1);
    assert!(
        message.contains(", step ") && message.contains("early notify 0"),
        "{message}"
    );
}

#[test]
fn a_malformed_file_is_bad_input() {
    assert!(
        jumar("check plan.json", "{\n\"format_version\": 1,\n}", 2).contains("plan.json: line 3")
    );
    assert!(jumar("check absent.json", "", 2).contains("absent.json: cannot read"));
}

#[test]
fn bench_runs_both_forms_and_never_a_wrong_plan() {
    let json_of = |plan: jumar::plan::CheckedPlan| {
        let mut json = Vec::new();
        plan.write_json(&mut json).unwrap();
        String::from_utf8(json).unwrap()
    };
    let steps = json_of(crate::own_plans::example::ring(3, 2).check().unwrap());
    let programs = printed("reduce -r 2 --ranks 3 --algorithm binomial --mode sim --segments 2");
    let bench = |args: &str, plan: &str, status| {
        let common = "--plan plan.json -b 4K -e 4K -n 1 -w 0 --format json";
        jumar(&format!("bench {args} {common}"), plan, status)
    };
    for (args, plan, name) in [
        ("all-reduce --in-place", &steps, "my-ring"),
        (
            "all-reduce --buffers plain --callers processes",
            &steps,
            "my-ring",
        ),
        ("reduce", &programs, "binomial"),
    ] {
        let report: Value = serde_json::from_str(&bench(args, plan, 0)).unwrap();
        let row = &report["rows"][0];
        assert_eq!(
            [&report["ranks"], &row["algorithm"], &row["wrong"]],
            [&json!(3), &json!(name), &json!(0)]
        );
    }
    let wrong = steps.replacen("\"op\": \"reduce\"", "\"op\": \"copy\"", 1);
    assert!(bench("all-reduce", &wrong, 1).contains("fails the correct check"));
    for (args, why) in [
        ("broadcast", "is for reduce, not broadcast"),
        ("reduce -r 1", "is for root 2, not 1"),
        ("reduce --ranks 4", "is for 3 ranks, not 4"),
        ("reduce --buffers plain", "is proved for registered buffers"),
        ("reduce --algorithm ring", "cannot be used with"),
    ] {
        let message = bench(args, &programs, 2);
        assert!(message.contains(why), "{message}");
    }
}

#[test]
fn a_kernel_is_listed_with_its_resources_and_arguments_for_each_die() {
    let args = "reduce-scatter --engine ccu --topology 950-2d --dims 3x2 -b 6K -d int32 -o max";
    let text = jumar(&format!("plan {args} --rank 4"), "", 0);
    for die in 0..2 {
        let title = format!("reduce-scatter (max of int32), rank 4 of 3x2, die {die}\n  share");
        assert!(text.contains(&title), "{text}");
    }
    let json: Value = serde_json::from_str(&printed(args)).unwrap();
    assert_eq!(json["programs"].as_array().unwrap().len(), 6);
    let dies = json["programs"][4]["dies"].as_array().unwrap();
    // A block has 256 elements, which the dies split 3 to 2.
    for (die, half) in dies.iter().zip([153 * 4, 103 * 4]) {
        let arguments = die["runs"][0]["arguments"].as_array().unwrap();
        assert!(arguments.contains(&json!({"name": "bytes of a half", "value": half})));
        assert_eq!(die["runs"][0]["launches"][0]["arguments"][1], 1u64 << 48);
        let [line, hex] = ["text", "hex"].map(|key| die["program"][1][key].as_str().unwrap());
        assert!(text.contains(line));
        assert!(jumar(&format!("decode ccu {hex}"), "", 0).contains(line));
    }
    let refusal = jumar("plan broadcast --engine ccu", "", 2);
    assert!(refusal.contains("the CCU cannot serve broadcast"));
}
