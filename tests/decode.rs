//! `jumar decode`, run as a user runs it.
#![cfg(feature = "cli")]

use std::time::Duration;

use assert_cmd::assert::Assert;
use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};

const VECTORS: &str = include_str!("../firmware-tables/tests/data/descriptor-vectors.csv");
const ROCE_SUM: &str = "94010000001000000000000000000001 000000270005000000200000c1120000 001000000003000000100000c0120000";
const ROCE_ERROR: &str = "80150400 00000000 00000000 7c040015 00000000 00000000 00000000 00000000";

fn decode(args: &[&str]) -> Assert {
    let mut command = cargo_bin_cmd!("jumar");
    command.timeout(Duration::from_secs(30));
    command.arg("decode").args(args).assert()
}

fn text(args: &[&str]) -> String {
    let run = decode(args).success().stderr("");
    String::from_utf8(run.get_output().stdout.clone()).unwrap()
}

fn json(args: &[&str]) -> Value {
    serde_json::from_str(&text(&[args, &["--format", "json"]].concat())).unwrap()
}

fn error(args: &[&str]) -> String {
    let run = decode(args).code(2).stdout("");
    String::from_utf8(run.get_output().stderr.clone()).unwrap()
}

fn vectors() -> impl Iterator<Item = Vec<&'static str>> {
    VECTORS
        .lines()
        .skip(1)
        .map(|line| line.split(',').collect())
}

fn vector(name: &str, nth: usize) -> &'static str {
    vectors().filter(|row| row[0] == name).nth(nth).unwrap()[3]
}

fn zero_filled(start: &str, bytes: usize) -> String {
    format!("{start:0<digits$}", digits = 2 * bytes)
}

#[track_caller]
fn assert_has_row(text: &str, row: &str) {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.lines().any(|line| squeezed(line) == row),
        "no {row:?} in\n{text}"
    );
}

#[test]
fn every_vector_decodes_to_its_name_and_fields() {
    for row in vectors() {
        let kind = match row[0] {
            "stars-cqe" => "cqe",
            "ub-cqe" => "ub-cqe",
            name if name.starts_with("ub-write") || name.starts_with("ub-read") => "ub-wqe",
            _ => "sqe",
        };
        let report = json(&[kind, row[3], "--chip", row[1]]);
        assert_eq!(report["name"], row[0]);
        let fields = report["fields"].as_array().unwrap().iter();
        let set: Vec<_> = fields
            .filter(|field| field["value"] != 0)
            .map(|field| format!("{}={}", field["name"].as_str().unwrap(), field["value"]))
            .collect();
        assert_eq!(set.join(";"), row[2]);
    }
}

#[test]
fn json_gives_each_fields_place() {
    let report = json(&["roce-cqe", ROCE_ERROR]);
    assert_eq!(
        (&report["format_version"], &report["chip"]),
        (&json!(1), &json!("910b"))
    );
    let status = json!({"name": "status", "bit_offset": 8, "bit_width": 8, "value": 0x15});
    assert_eq!(report["fields"][4], status);
}

#[test]
fn text_explains_coded_fields() {
    for (kind, hex, row) in [
        ("sqe", vector("sdma", 1), "0-5 type 11 0xb SDMA"),
        (
            "sqe",
            vector("sdma", 1),
            "128-135 opcode 113 0x71 sum of fp32",
        ),
        (
            "sqe",
            vector("count-notify-wait", 2),
            "160-161 wait_mode 3 0x3 at least",
        ),
        (
            "cqe",
            vector("stars-cqe", 1),
            "64-71 error_type 4 0x4 timeout, runtime code 0x105",
        ),
        (
            "ub-wqe",
            vector("ub-write-reduce", 0),
            "300-303 reduce_op 10 0xa sum",
        ),
        (
            "ub-cqe",
            vector("ub-cqe", 1),
            "24-31 status 3 0x3 remote access aborted",
        ),
        ("roce-wqe", ROCE_SUM, "152-155 reduce_type 7 0x7 fp32"),
        (
            "roce-cqe",
            ROCE_ERROR,
            "8-15 status 21 0x15 retries exhausted, verbs status 12",
        ),
    ] {
        let text = text(&[kind, hex]);
        assert_has_row(&text, row);
        assert!(
            !text.contains("refuse") && !text.contains("reserved"),
            "{text}"
        );
    }
}

#[test]
fn the_example_in_the_docs_is_real_output() {
    let page = include_str!("../docs/descriptors.md");
    let example = page.split("```console\n$ jumar decode ").nth(1).unwrap();
    let (command, rest) = example.split_once('\n').unwrap();
    let args: Vec<_> = command.split(' ').collect();
    assert_eq!(text(&args), rest.split("```").next().unwrap());
}

#[test]
fn a_refused_descriptor_is_shown_with_the_reason_last() {
    let text = text(&["sqe", &zero_filled("14000000090000000700000001", 64)]);
    assert!(text.starts_with("unknown-sqe on the 950\n"), "{text}");
    assert_has_row(&text, "32-63 task_id 9 0x9");
    assert_has_row(&text, "reserved or unknown bits are set: 64-66, 96");
    let reason = "the model would refuse this unknown-sqe: SQE type 20 is unknown or not modelled";
    assert_eq!(text.lines().last(), Some(reason));
}

#[test]
fn hex_may_be_written_in_the_usual_ways() {
    let plain = vector("stars-cqe", 2);
    let bytes: Vec<_> = (0..32).map(|index| &plain[2 * index..][..2]).collect();
    let expected = json(&["cqe", plain]);
    for hex in [
        format!("0X{}", plain.to_uppercase()),
        format!("0x{}", bytes.join(" 0x")),
        bytes.join(":"),
        bytes.join("\r\n") + "\n",
        plain[..40].to_owned(),
    ] {
        assert_eq!(json(&["cqe", &hex]), expected, "{hex}");
    }
    assert_eq!(json(&[&["cqe"], &bytes[..]].concat()), expected);
}

#[test]
fn whole_slots_read_like_their_written_part() {
    let notify = vector("ub-write-notify", 0);
    let with_stale_end = format!("{notify}{}", "ff".repeat(32));
    assert_eq!(
        json(&["ub-wqe", &with_stale_end]),
        json(&["ub-wqe", notify])
    );
    assert_eq!(
        json(&["roce-wqe", ROCE_SUM, &"00".repeat(16)]),
        json(&["roce-wqe", ROCE_SUM])
    );
}

#[test]
fn a_direct_sqe_shows_the_wqe_behind_it() {
    for (nth, name, bytes) in [
        (0, "ub-read", 64),
        (1, "ub-write-notify", 96),
        (1, "ub-write-notify", 128),
    ] {
        let args = [
            "sqe",
            vector("ub-direct", nth),
            &zero_filled(vector(name, 0), bytes),
        ];
        let report = json(&args);
        assert_eq!(report["name"], "ub-direct");
        assert_eq!(report["wqe"], json(&["ub-wqe", vector(name, 0)]));
        assert_has_row(&text(&args), &format!("followed by {name} on the 950"));
    }
}

#[test]
fn chips_are_named_in_any_case() {
    for (given, chip) in [("910B", "910b"), ("910_93", "910-93"), ("910-93", "910-93")] {
        assert_eq!(
            json(&["cqe", &"00".repeat(16), "--chip", given])["chip"],
            chip
        );
    }
}

#[test]
#[rustfmt::skip]
fn bad_input_is_named_with_what_was_expected() {
    let refused = |args: &[&str], message: &str| {
        let error = error(args);
        assert!(error.contains(message), "{error}");
    };
    refused(&["sqe", "0x06 0g"], "'g' at position 7 is not a hex digit (0-9, a-f)");
    refused(&["sqe", "06é"], "'é' at position 3 is not a hex digit");
    refused(&["sqe", "06:000"], "at position 4 has an odd length, 3, but a byte takes two");
    refused(&["sqe", "0x00041580 0x00000000"], "0x00000000 at position 12 looks like a word");
    refused(&["sqe", "0x"], "\"0x\" has no hex digits");
    refused(&["sqe", "0600"], "got 2 bytes, but notify-record takes 64 on the 950");
    refused(&["ub-wqe", &vector("ub-write-notify", 0)[..128]], "got 64 bytes, but ub-write-notify takes 96 or 128");
    refused(&["sqe", vector("ub-direct", 1), &vector("ub-write-notify", 0)[..128]], "in the WQE that follows the SQE: got 64 bytes");
    refused(&["roce-cqe", ROCE_ERROR, "--chip", "950"], "the 950 has no roce-cqe");
    refused(&["sqe", "00", "--chip", "310"], "expected one of 950, 910-93, 910b");
    refused(&["wqe", "00"], "sqe, cqe, ub-wqe, ub-cqe, roce-wqe, roce-cqe");
}

#[test]
fn ccu_instructions_show_their_fields_and_their_text() {
    let load = zero_filled("01008b060400", 32);
    let report = json(&["ccu", &load]);
    assert_eq!(report["name"], "LoadSqeArgsToXn");
    let fields = json!([
        {"name": "xnId", "bit_offset": 16, "bit_width": 16, "value": 1675},
        {"name": "sqeArgsId", "bit_offset": 32, "bit_width": 16, "value": 4},
    ]);
    assert_eq!(report["fields"], fields);
    assert_has_row(&text(&["ccu", &load]), "LoadSqeArgsToXn xn1675 = arg4");

    let unknown = zero_filled("0308", 32);
    let refusal = "there is no instruction of type 1 with code 3";
    assert_eq!(json(&["ccu", &unknown])["refusal"], refusal);
    let listing = "    0  LoadSqeArgsToXn xn1675 = arg4\n    1  unknown 0x0803\n";
    assert_eq!(text(&["ccu", &load, &unknown]), listing);
    assert!(error(&["ccu", &load, "00"]).contains("in instruction 1: got 1 byte"));
    assert!(error(&["ccu", &load, "--chip", "910b"]).contains("the 910b has no ccu"));
}
