//! The vendor backend on the drop-in.

use std::collections::BTreeSet;

use jumar::hal::vendor::Runtime;
use jumar::hal::{Access, ConnectionConfig, ConnectionId, ErrorKind, Npu, Result};
use serde_json::{Value, json};

use crate::doctor::{JUMAR, findings, list};
use crate::support::{again_under_exec, exec, is_under_exec, run};

const ONLY_ON_THE_950: [&str; 5] = [
    "ccu::a_load_waits_for_the_launches_before_it",
    "notifies::records_change_a_count",
    "notifies::a_count_wait_holds_until_its_condition",
    "notifies::a_count_wait_clears_as_asked",
    "notifies::stale_and_foreign_counters_are_refused",
];
const SETS_BITS: &str = "transfers::only_ub_sets_bits_of_a_counter";
const WRITES_REDUCE: &str = "reductions::writes_reduce_as_claimed";
const READS_REDUCE: &str = "reductions::reads_reduce_as_claimed";
const REVOKING: [&str; 3] = [
    "faults::a_deregistered_region_cannot_be_written",
    "faults::a_deregistered_region_cannot_be_read",
    "faults::a_withdrawn_notify_is_out_of_reach",
];

/// A transport, the peer of device 0, and what is skipped outside the faulting checks.
type Expected<'a> = (&'a str, u32, &'a [&'a str]);

fn assert_runs(found: &Value, expected: &[Expected], skips: impl Fn(&Expected) -> Vec<String>) {
    let runs = list(&found["probe"]["runs"]);
    assert_eq!(found["error"], Value::Null, "{found:#}");
    assert_eq!(found["probe"]["untried"], json!([]));
    assert_eq!(runs.len(), expected.len());
    for (run, expected @ (transport, peer, _)) in runs.iter().zip(expected) {
        assert_eq!(run["transport"], *transport);
        assert_eq!(run["devices"], json!([0, peer]), "{transport}");
        assert_eq!([&run["failed"], &run["differences"]], [&json!([]); 2]);
        assert!(!list(&run["passed"]).is_empty(), "{transport}");
        let skipped = list(&run["skipped"]).iter();
        let skipped = skipped.map(|skip| skip["name"].as_str().unwrap().to_owned());
        assert_eq!(
            BTreeSet::from_iter(skipped),
            BTreeSet::from_iter(skips(expected)),
            "{transport}"
        );
    }
}

fn conforms(machine: &str, expected: &[Expected]) {
    let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| name.to_owned()));
    let probe = [JUMAR, "doctor", "--probe", "--format", "json"];
    let outcome = run(exec(machine).args(probe));
    let found = findings(&outcome);
    assert_runs(&found, expected, |(_, _, skips)| owned(skips));
    assert!(!found.to_string().contains("faults::"));
    assert_eq!(outcome.expect(0).stderr, "", "a leak, or a refused call");

    let outcome = run(exec(machine)
        .args(probe)
        .args(["--faults", "--only", "faults::"]));
    assert_runs(
        &findings(&outcome),
        expected,
        |&(transport, ..)| match transport {
            "one device" => owned(&["faults::a_new_stream_runs_after_a_fault"]),
            _ if transport.starts_with("mapped") => owned(&REVOKING),
            _ => Vec::new(),
        },
    );
    // The status is that of `exec`, which cannot know that the faults were meant.
    let outcome = outcome.expect(1).says("the machine saw");
    assert!(!outcome.stderr.contains("leaked"), "{}", outcome.stderr);
}

#[test]
fn the_950_conforms() {
    let reducing = [
        WRITES_REDUCE,
        READS_REDUCE,
        "experiments::integer_overflow_in_a_transfer",
        "experiments::rounding_in_a_transfer",
    ];
    let expected: [Expected; _] = [
        ("one device", 1, &["control::a_device_without_ub_says_so"]),
        ("mapped within a server", 1, &reducing),
        ("UB within a server", 1, &[]),
        ("UB across servers", 8, &[]),
    ];
    conforms("--chip 950 --ranks 9", &expected);
}

#[test]
fn the_910b_conforms() {
    let expected: [Expected; _] = [
        ("one device", 1, &ONLY_ON_THE_950),
        ("mapped within a server", 1, &[SETS_BITS, WRITES_REDUCE]),
        ("RoCE", 8, &[SETS_BITS, READS_REDUCE]),
    ];
    conforms("--chip 910b --ranks 9", &expected);
}

#[test]
fn the_910_93_conforms() {
    let expected: [Expected; _] = [
        ("one device", 1, &ONLY_ON_THE_950),
        ("mapped within a server", 1, &[SETS_BITS, WRITES_REDUCE]),
        ("mapped across a super pod", 16, &[SETS_BITS, WRITES_REDUCE]),
        ("RoCE", 16, &[SETS_BITS, READS_REDUCE]),
    ];
    conforms("--chip 910-93 --ranks 17", &expected);
}

/// Runs this test again under `exec`, where it does `body` and must cause no warning.
fn on_drop_in(machine: &str, body: impl FnOnce(&dyn Fn(u32) -> Npu) -> Result<()>) {
    if is_under_exec() {
        let runtime = Runtime::load().unwrap();
        body(&|id| runtime.open(id).unwrap().npu().clone()).unwrap();
        return runtime.finalize().unwrap();
    }
    assert_eq!(again_under_exec(machine, &[]).expect(0).stderr, "");
}

fn map(a: &Npu, b: &Npu) -> Result<[ConnectionId; 2]> {
    let (own, own_record) = a.device().create_connection(&ConnectionConfig::Mapped)?;
    let (theirs, their_record) = b.device().create_connection(&ConnectionConfig::Mapped)?;
    a.device().connect(own, &their_record)?;
    b.device().connect(theirs, &own_record)?;
    Ok([own, theirs])
}

#[test]
fn a_910b_maps_nothing_of_another_server() {
    on_drop_in("--chip 910b --ranks 9", |open| {
        let error = map(&open(0), &open(8)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(
            error.to_string().ends_with("it is in another server"),
            "{error}"
        );
        Ok(())
    });
}

#[test]
fn two_devices_of_a_process_each_import_one_allocation() {
    on_drop_in("--chip 910-93 --ranks 17", |open| {
        let owner = open(16);
        let buffer = owner.upload(&[7u8; 64])?;
        let (mut regions, mut imports) = (Vec::new(), Vec::new());
        for reader in [open(0), open(1)] {
            let [to_reader, via] = map(&owner, &reader)?;
            let (region, exported) = owner.register(to_reader, buffer.all(), Access::Read)?;
            regions.push(region);
            let (import, from) = reader.device().import_region(via, &exported)?;
            let (device, to) = (reader.device(), reader.device().allocate(64)?);
            let (stream, reduce) = (device.create_stream()?, None);
            let mut bytes = [0; 64];
            #[allow(unsafe_code)]
            // SAFETY: both ends outlive the read, which ends before the download.
            unsafe {
                device.submit(
                    stream,
                    &[jumar::hal::Task::Read {
                        via,
                        from,
                        to,
                        reduce,
                    }],
                )?;
                assert!(
                    device
                        .wait_any(&[(stream, 1)], crate::support::PATIENCE)?
                        .is_some()
                );
                device.download(to, &mut bytes)?;
            }
            assert_eq!(bytes, [7; 64]);
            imports.push((reader, import));
        }
        Ok(())
    });
}
