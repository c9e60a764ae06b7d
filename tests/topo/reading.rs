//! What holds for every format: encodings, syntax, limits, and telling formats apart.

use std::fs;

use jumar::topology::{FileErrorKind, RankTable, TableFormat, TopoFile, Topology};
use serde_json::{Value, json};

use super::fixtures::*;

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    RankTable::parse(bytes.as_ref()).unwrap_err().to_string()
}

#[test]
fn the_content_decides_format_and_chip() {
    for (file, format, chip) in [
        (V1_0, TableFormat::V1_0, "910b"),
        (V1_2, TableFormat::V1_2, "910-93"),
        (LAB, TableFormat::GroupList, "910b"),
        (CLOUD, TableFormat::GroupList, "910b"),
        (V2_0, TableFormat::V2_0, "950"),
    ] {
        let found = RankTable::load(file).unwrap().format();
        assert_eq!((found, found.implied_chip().name()), (format, chip));
    }
}

#[test]
fn encodings_line_ends_unknown_keys_and_numbers_change_nothing() {
    let text = fs::read_to_string(V1_0).unwrap().replace("ash", "机🌲");
    let expected = RankTable::parse(text.as_bytes()).unwrap();
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        let units = [0xfeff].into_iter().chain(text.encode_utf16());
        units.flat_map(unit).collect()
    };
    let replaced = |from, to| text.replace(from, to).into_bytes();
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        replaced("\n", "\r\n\t"),
        replaced("\n", ""),
        replaced("{", r#"{"extra": [{"rank_id": null}, 1.5], "#),
        replaced("{", r#"{"status": "initializing", "rank_id": "99", "#),
        replaced("\"4\"", "4"),
        replaced("\"1.0\"", "1.0"),
        replaced("\"1.0\"", "1"),
    ] {
        let table = RankTable::parse(&bytes).unwrap();
        assert_eq!(table.placement(), expected.placement());
    }
    assert_eq!(expected.placement().servers()[0].id, "机🌲");
}

#[test]
fn syntax_errors_have_a_line_a_column_and_a_cause() {
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    for (text, place, cause) in [
        ("{\n \"é\": 1, // why\n}", "line 2, column 10", "comments"),
        ("/* why */ {}", "line 1, column 1", "comments"),
        ("{\"a\": [1,\n]}", "line 2, column 1", "trailing comma"),
        ("{\"a\": [1", "line 1, column 8", "cut off"),
        ("{'a': 1}", "line 1, column 2", "not JSON"),
        ("{} {}", "line 1, column 4", "trailing characters"),
        (&deep, "line 1, column 132", "limit of 127 levels"),
        (" \n", "", "empty"),
    ] {
        let error = RankTable::parse(text.as_bytes()).unwrap_err();
        assert_eq!(
            (error.kind(), error.place()),
            (FileErrorKind::Syntax, place)
        );
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(refusal(b"{\"a\": \"caf\xe9\"}").starts_with("line 1, column 11: not text in UTF-8"));
    assert!(refusal(b"{\0}\0").contains("UTF-16 with a byte-order mark"));
    assert_eq!(refusal("[1]"), "found a list of 1, expected a JSON object");
}

#[test]
fn status_is_checked_before_anything_else() {
    let error = table(&json!({"status": "initializing", "version": "9"})).unwrap_err();
    assert_eq!(error.kind(), FileErrorKind::Incomplete);
    let expected = r#"status: found "initializing", expected "completed""#;
    assert_eq!(error.to_string(), expected);
    assert_refusals(
        V2_0,
        "",
        &format!(r#"status = "initializing" => {expected}"#),
    );
    for file in [V1_0, V1_2, LAB, CLOUD] {
        assert_refusals(file, "", r#"status = => "status" is missing"#);
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let root_info = edited(V2_0, r#"topo_file_path = "x"; rank_list[0].rank_id ="#);
    for (json, expected) in [
        (edited(WIRING, ""), "a topology file, not a rank table"),
        (root_info, "root-info file"),
        (json!({"version": "1.1", "node_list": []}), "not supported"),
        (
            json!({"version": "1.2", "decode_device_list": []}),
            "prefill",
        ),
        (edited(V1_0, r#"version = "3.0""#), r#"found "3.0""#),
        (edited(V1_0, r#"version = "2.0""#), r#"needs "rank_list""#),
    ] {
        let error = table(&json).unwrap_err();
        assert_eq!(error.kind(), FileErrorKind::WrongFormat);
        assert!(error.to_string().contains(expected), "{error}");
    }
    for file in [V1_0, LAB, V2_0] {
        let message = TopoFile::load(file).unwrap_err().to_string();
        assert_eq!(
            message,
            format!("{file}: this is a rank table, not a topology file")
        );
    }
}

#[test]
fn a_misspelt_key_is_pointed_out_but_a_similar_real_one_is_not() {
    let cases = r#"
        @.rank_id =; @.rankID = "0" => @: "rank_id" is missing (is "rankID" a misspelling
        @.device_id =; @.devcie_id = "0" => @: "device_id" is missing (is "devcie_id" a
        version =; verison = "1.0" => "version" is missing (is "verison" a misspelling"#;
    assert_refusals(V1_0, "server_list[0].device[0]", cases);
    let error = table(&edited(V1_0, "server_list[0].device[0].device_id =")).unwrap_err();
    assert!(error.to_string().ends_with(r#""device_id" is missing"#));
}

#[test]
fn quoted_values_are_short_and_harmless() {
    let message = refusal(json!({"status": "\u{1b}[2J\n".repeat(9999)}).to_string());
    assert!(message.len() < 300 && !message.contains(char::is_control));
    assert!(message.contains("(49995 bytes)"));
}

#[test]
fn what_cannot_be_a_table_is_refused_without_reading_it_all() {
    let folder = tempfile::tempdir().unwrap();
    let sized = |name: &str, bytes| {
        let path = folder.path().join(name);
        fs::File::create(&path).unwrap().set_len(bytes).unwrap();
        path
    };
    for (path, expected) in [
        (folder.path().into(), "directory"),
        (folder.path().join("absent"), "cannot read"),
        (sized("empty", 0), "empty"),
        (sized("huge", (1 << 30) + 1), "limit of 1024 MiB"),
        (sized("zeros", 1 << 30), "not text"),
        ("/dev/zero".into(), "not text"),
    ] {
        let message = RankTable::load(&path).unwrap_err().to_string();
        let problem = message.strip_prefix(path.to_str().unwrap()).unwrap();
        assert!(problem.contains(expected), "{message}");
    }
    let error = TopoFile::load(sized("wiring", (4 << 20) + 1)).unwrap_err();
    assert!(error.to_string().contains("limit of 4 MiB"));
    assert!(refusal("[".repeat((1 << 24) + 1)).contains("limit of 16777216 values"));
    assert!(refusal("{".repeat((1 << 21) + 1)).contains("limit of 2097152 objects"));
    assert!(refusal(r#""rank_id""#.repeat((1 << 17) + 1)).contains("limit of 131072 rank ids"));
    let long = json!({"status": "completed", "version": "1.0", "server_list": vec![0; 65537]});
    let expected = "server_list: found a list of 65537, expected at most 65536 entries";
    assert_eq!(refusal(long.to_string()), expected);
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        pointers(child, format!("{at}/{key}"), all);
    }
    for (index, child) in value.as_array().into_iter().flatten().enumerate() {
        pointers(child, format!("{at}/{index}"), all);
    }
    all.push(at);
}

#[test]
fn any_value_anywhere_gives_a_refusal_or_a_consistent_machine() {
    let strangers = json!([
        null,
        true,
        -1,
        0,
        1,
        64,
        1e99,
        "",
        "0",
        "CLOS",
        [],
        {},
        [{}]
    ]);
    for file in [V1_0, V1_2, LAB, CLOUD, V2_0, WIRING] {
        let (original, mut all) = (edited(file, ""), Vec::new());
        pointers(&original, String::new(), &mut all);
        for (pointer, stranger) in all.iter().flat_map(|p| {
            strangers
                .as_array()
                .unwrap()
                .iter()
                .map(move |stranger| (p, stranger))
        }) {
            let mut json = original.clone();
            *json.pointer_mut(pointer).unwrap() = stranger.clone();
            let (ranks, wiring) = match file {
                WIRING => (RankTable::load(V2_0), topo_file(&json).ok()),
                V2_0 => (table(&json), TopoFile::load(WIRING).ok()),
                _ => (table(&json), None),
            };
            let built = ranks.map(|ranks| Topology::from_rank_table(&ranks, wiring.as_ref()));
            let Ok(Ok(machine)) = built else { continue };
            let mut complete = true;
            for a in 0..machine.ranks() {
                let linked = |&b: &usize| machine.links(a, b).iter().any(|l| l.is_usable());
                let peers: Vec<_> = (0..machine.ranks()).filter(linked).collect();
                assert_eq!(
                    Vec::from_iter(machine.neighbours(a)),
                    peers,
                    "{file} {pointer}"
                );
                complete &= peers.len() + 1 == machine.ranks();
            }
            assert_eq!(machine.is_complete(), complete, "{file} {pointer}");
        }
    }
}
