//! Plans, from their bytes through the check to the passes.

use jumar::hal::Costs;
use jumar::mock::Mode;
use jumar::plan::{Buffers, CheckedPlan, LoadError};
use jumar::testing::machine_in;
use jumar::topology::{Preset, Topology};
use jumar::{Collective, Config, ErrorKind, PlanRequest};

use crate::assert_placed;
use crate::fuzzer::{assert_tidy, fuzz};

const THROUGH_SCRATCH: &str = r#"{
  "format_version": 1, "name": "a", "collective": "broadcast", "ranks": 2, "root": 1, "chunks_per_block": 2,
  "steps": [[
    {"rank": 1, "op": "copy", "from": {"rank": 1, "buffer": "input", "chunk": 0, "count": 2}, "to": {"rank": 1, "buffer": "output", "chunk": 0, "count": 2}},
    {"rank": 1, "op": "copy", "from": {"rank": 1, "buffer": "input", "chunk": 0, "count": 2}, "to": {"rank": 0, "buffer": "scratch", "chunk": 1, "count": 2}}
  ], [
    {"rank": 0, "op": "copy", "from": {"rank": 0, "buffer": "scratch", "chunk": 1, "count": 2}, "to": {"rank": 0, "buffer": "output", "chunk": 0, "count": 2}}
  ]]
}"#;
const BARRIER: &str = r#"{
  "format_version": 1, "name": "a", "collective": "barrier", "ranks": 2,
  "steps": [[{"rank": 0, "op": "signal", "peer": 1}], [{"rank": 1, "op": "signal", "peer": 0}]]
}"#;

fn of_the_manual() -> &'static str {
    let mut parts = include_str!("../../docs/plans.md").split("```json\n");
    parts.nth(1).unwrap().split("```").next().unwrap()
}

fn machine(ranks: usize) -> Topology {
    Topology::preset(Preset::Ascend950, ranks).unwrap()
}

fn costs() -> Costs {
    let machine = machine_in(&machine(1), Mode::sim(0)).unwrap();
    machine.npu(0).unwrap().info().costs
}

fn json_of(plan: &CheckedPlan) -> String {
    let mut json = Vec::new();
    plan.write_json(&mut json).unwrap();
    String::from_utf8(json).unwrap()
}

fn programs(collective: Collective, ranks: usize, buffers: Buffers, segments: u32) -> String {
    let (mut request, mut config) = (
        PlanRequest::new(collective, 1 << 16, costs()),
        Config::default(),
    );
    (request.buffers, config.segments) = (buffers, Some(segments));
    json_of(&request.plan(&machine(ranks), &config).unwrap())
}

/// A plan that passes the check must survive being written and read.
fn checked(bytes: &[u8]) -> Option<CheckedPlan> {
    match CheckedPlan::from_json(bytes) {
        Ok(plan) => {
            assert_eq!(CheckedPlan::from_json(json_of(&plan)).as_ref(), Ok(&plan));
            plan.to_string()
                .lines()
                .for_each(|line| _ = assert_tidy(line));
            return Some(plan);
        }
        Err(LoadError::File(error)) => assert_placed(error),
        Err(violation) => assert!(assert_tidy(violation).contains("rank")),
    }
    None
}

#[test]
fn fuzzed_steps_that_pass_the_check_also_pass_it_as_programs() {
    let costs = costs();
    fuzz(
        "plans of steps",
        &[of_the_manual(), THROUGH_SCRATCH, BARRIER],
        3000,
        |bytes| {
            let Some(plan) = checked(bytes) else {
                return false;
            };
            let (topology, mut config) = (machine(plan.ranks()), Config::default());
            let mut request = PlanRequest::new(plan.collective(), 1000, costs);
            request.root = plan.root();
            config.plans.push(plan);
            for buffers in [Buffers::Plain, Buffers::Registered { in_place: true }] {
                request.buffers = buffers;
                match request.plan(&topology, &config) {
                    Ok(made) => _ = CheckedPlan::from_json(json_of(&made)).unwrap(),
                    Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
                }
            }
            true
        },
    );
}

#[test]
fn fuzzed_programs_survive_writing_or_are_refused_by_place() {
    let registered = |in_place| Buffers::Registered { in_place };
    let samples = [
        programs(Collective::AllReduce, 2, registered(false), 2),
        programs(Collective::AllToAll, 2, registered(true), 1),
        programs(Collective::ReduceScatter, 2, Buffers::Plain, 1),
        programs(Collective::Gather, 3, registered(false), 1),
        programs(Collective::Barrier, 3, Buffers::Plain, 1),
    ];
    fuzz("plans of programs", &samples, 1500, |bytes| {
        checked(bytes).is_some()
    });
}

#[test]
fn encodings_case_and_the_spelling_of_numbers_change_nothing() {
    let in_place = Buffers::Registered { in_place: true };
    for text in [
        of_the_manual(),
        &programs(Collective::AllReduce, 2, in_place, 1),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let words = [
            "copy",
            "input",
            "wait",
            "early",
            "all-reduce",
            "registered-in-place",
        ];
        let shout =
            |text: String, word: &&str| text.replace(word, &word.to_uppercase().replace('-', "_"));
        for variant in [
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.into_bytes(),
            text.replace(": 1,", ": \"1\",")
                .replace(": 0}", ": 0.0}")
                .into(),
            words.iter().fold(text.into(), shout).into(),
        ] {
            assert_eq!(
                CheckedPlan::from_json(variant),
                Ok(CheckedPlan::from_json(text).unwrap())
            );
        }
    }
}

#[test]
fn a_value_of_the_wrong_form_is_refused_by_line() {
    let (good, end) = (
        of_the_manual(),
        r#"{"rank": 0, "buffer": "input", "chunk": 0}"#,
    );
    let signal = r#"{"rank": 0, "op": "signal", "peer": 1}"#;
    let as_list = r#"["signal", 0, null, null, null, null, 1, null]"#;
    for (text, line, expected) in [
        ("[1]".into(), 1, "a JSON object"),
        (
            good.replace(end, r#"[0, "input", 0, 1]"#),
            5,
            "a JSON object",
        ),
        (BARRIER.replace(signal, as_list), 3, "a JSON object"),
        (good.replace("\"copy\"", r#"{"copy": null}"#), 5, "a string"),
        (
            good.replace("\"copy\"", r#""copy", "lane": 256"#),
            5,
            "an integer from 0 to 255",
        ),
        (
            good.replace(": 2,", ": 2.5,"),
            2,
            "an integer from 0 to 4294967295",
        ),
        (
            good.replace(": 2,", ": \"+2\","),
            2,
            "an integer from 0 to 4294967295",
        ),
    ] {
        let message = CheckedPlan::from_json(text).unwrap_err().to_string();
        assert!(message.starts_with(&format!("line {line}, ")), "{message}");
        assert!(
            message.ends_with(&format!("expected {expected}")),
            "{message}"
        );
    }
}
