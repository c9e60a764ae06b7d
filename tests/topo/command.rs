//! `jumar topo`, as a user runs it.

use std::time::Duration;

use assert_cmd::cargo::cargo_bin_cmd;
use jumar::topology::{Preset, RankTable, TopoFile, Topology};
use serde_json::{Value, json};

use super::fixtures::*;

/// Checks the exit status, and returns standard output for 0 and standard error otherwise.
#[track_caller]
pub fn topo(args: &str, status: i32) -> String {
    let mut command = cargo_bin_cmd!("jumar");
    command.arg("topo").args(args.split_whitespace());
    let run = command
        .timeout(Duration::from_secs(120))
        .assert()
        .code(status);
    let output = run.get_output().clone();
    assert_eq!(output.stdout.is_empty(), status != 0);
    String::from_utf8(if status == 0 {
        output.stdout
    } else {
        output.stderr
    })
    .unwrap()
}

fn topo_json(args: &str) -> Value {
    serde_json::from_str(&topo(&format!("{args} --format json"), 0)).unwrap()
}

#[test]
fn options_imply_each_other() {
    for (args, chip, ranks, servers) in [
        ("", "950", 8, 1),
        ("--ranks 9", "950", 9, 2),
        ("--dims 3x2x4", "950", 24, 3),
        ("--topology 950-pod", "950", 64, 1),
        ("--topology 910B_16 --ranks 17", "910b", 17, 2),
        ("--topology 950-2d --dims 4x2x8", "950", 64, 8),
        ("--topology 950-2d --dims 5", "950", 5, 1),
        ("--chip 910B", "910b", 8, 1),
        ("--chip 910_93", "910-93", 16, 1),
        (
            "--topology 910-93 --chip 910-93 --ranks 17",
            "910-93",
            17,
            2,
        ),
        ("--topology 910b", "910b", 8, 1),
        (&format!("--rank-table {V1_2}"), "910-93", 6, 3),
        (
            &format!("--rank-table {V1_0} --chip 910-93"),
            "910-93",
            4,
            2,
        ),
        (&format!("--topo-file {WIRING}"), "950", 2, 1),
    ] {
        let json = topo_json(args);
        let found = ["format_version", "chip", "ranks", "servers"].map(|key| &json[key]);
        assert_eq!(json!(found), json!([1, chip, ranks, servers]), "{args}");
    }
}

#[test]
fn contradictions_and_bad_input_exit_2_naming_both_sides() {
    for (args, names) in [
        (
            "--chip 950 --topology 910b",
            ["--chip 950", "--topology 910b"],
        ),
        ("--chip 310p", ["310p", "950, 910-93, 910b"]),
        ("--dims 4x0", ["--dims", "dimension 1 has size 0"]),
        ("--dims 4x2 --ranks 8", ["--dims", "--ranks"]),
        (
            &format!("--dims 4 --rank-table {V1_0}"),
            ["--dims", "--rank-table"],
        ),
        ("--topology 950-2d --dims 16x4", ["--dims", "at most 8x8"]),
        ("--ranks 0", ["--ranks", "1 to 65536"]),
        (
            &format!("--ranks 2 --rank-table {V1_0}"),
            ["--ranks", "--rank-table"],
        ),
        (
            &format!("--chip 950 --rank-table {V1_0}"),
            ["format 1.0", "the 950"],
        ),
        (
            &format!("--chip 910b --rank-table {V2_0}"),
            [V2_0, "the 910b"],
        ),
        (
            &format!("--chip 910b --topo-file {WIRING}"),
            ["950", "910b"],
        ),
        (&format!("--rank-table {WIRING}"), [WIRING, "topology file"]),
    ] {
        let message = topo(args, 2);
        assert!(names.iter().all(|name| message.contains(name)), "{message}");
    }
}

#[test]
fn the_help_names_every_preset() {
    let help = topo("--help", 0);
    let words: Vec<_> = help.split([' ', ',', '\n']).collect();
    assert!(Preset::ALL.iter().all(|it| words.contains(&it.name())));
}

#[test]
fn collectives_are_right_on_two_servers_of_every_preset() {
    let two_servers = |it: &Preset| format!("{it} --ranks {}", it.ranks_per_server() + 2);
    let machines = Preset::ALL.iter().map(two_servers);
    for machine in machines.chain(["950-2d --dims 3x2x2".into()]) {
        for collective in ["all-reduce", "all-gather"] {
            let args = format!("{collective} --topology {machine} -b 8K -e 8K -n 1 -w 0");
            let mut command = cargo_bin_cmd!("jumar");
            command
                .args(["bench", "--format", "json"])
                .args(args.split(' '));
            let run = command.timeout(Duration::from_secs(120)).assert().success();
            let json: Value = serde_json::from_slice(&run.get_output().stdout).unwrap();
            assert_eq!(json["rows"][0]["wrong"], 0, "{args}");
        }
    }
}

#[test]
fn a_2_0_table_alone_has_places_and_unknown_links() {
    let args = format!("--rank-table {V2_0}");
    assert!(topo(&args, 0).contains("links are unknown"));
    let json = topo_json(&args);
    assert_eq!(json["places"][2]["server_id"], "birch");
    assert_eq!(
        (&json["links_known"], &json["links"]),
        (&json!(false), &Value::Null)
    );
}

#[test]
fn json_and_csv_list_links_and_switches() {
    let args = format!("--rank-table {V2_0} --topo-file {WIRING}");
    let json = topo_json(&args);
    assert_eq!(json["links"][1]["ranks"], json!([2, 3]));
    assert_eq!(
        json["links"][1]["addresses"][1],
        "0000000000000000000000000000ab30"
    );
    assert_eq!(json["switches"][0]["ranks"], json!([0, 1, 2, 3]));
    let csv = topo(&format!("{args} --format csv"), 0);
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), 1 + 4 + 2 + 4);
    assert!(rows.iter().all(|row| row.len() == rows[0].len()));
    assert_eq!(rows[6][..4], ["direct", "2", "1", "birch"]);
}

#[test]
fn rings_and_trees_are_those_of_astra_sim() {
    let vectors = include_str!("../data/topology-vectors.csv");
    let (header, rows) = vectors.split_once('\n').unwrap();
    let rows: Vec<_> = rows.lines().collect();
    let dims = |row: &str| row.split(',').next().unwrap().to_owned();
    let shapes: Vec<_> = rows.chunk_by(|a, b| dims(a) == dims(b)).collect();
    assert_eq!(shapes.len(), 15);
    for rows in shapes {
        let printed = topo(&format!("--dims {} --format csv", dims(rows[0])), 0);
        assert_eq!(printed, format!("{header}\n{}\n", rows.join("\n")));
    }
}

#[test]
fn all_trees_lists_those_of_any_size_and_dimension() {
    let csv = topo("--dims 2x5x2 --format csv --all-trees", 0);
    assert_eq!(csv.lines().count(), 1 + 20 * 3 * 2);
    assert!(csv.contains("\n2x5x2,17,1,tree,3,5,,,11,15,19,15,-1,-1\n"));
    assert_eq!(topo_json("--dims 2x5x2")["dims"], json!([2, 5, 2]));
}

#[test]
fn another_process_finds_the_same_digest() {
    let (table, wiring) = (RankTable::load(V2_0), TopoFile::load(WIRING));
    let machine = Topology::from_rank_table(&table.unwrap(), Some(&wiring.unwrap())).unwrap();
    let json = topo_json(&format!("--rank-table {V2_0} --topo-file {WIRING}"));
    assert_eq!(json["digest"], format!("{:016x}", machine.digest()));
}

#[test]
fn a_large_machine_is_summed_up() {
    let text = topo("--ranks 4096", 0);
    assert!(text.starts_with("Ascend 950: 4096 ranks in 512 servers and 16 super pods\n"));
    assert!(text.contains("14336") && text.contains("0-4095"));
    assert!(text.lines().count() < 50);
}

#[test]
fn a_users_text_stays_text() {
    let hostile = "=1+1,\"x\"\n\u{1b}[2J";
    let text = std::fs::read_to_string(V2_0).unwrap();
    let text = text.replace("\"ash\"", &json!(hostile).to_string());
    let text = text
        .replace("\"birch\"", "\"007\"")
        .replace("\"red\"", "\"@a\\tb\"");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let args = format!(
        "--rank-table {} --topo-file {WIRING}",
        file.path().display()
    );

    let json = topo_json(&args);
    assert_eq!(json["places"][0]["server_id"], hostile);
    assert_eq!(json["places"][2]["server_id"], "007");
    let csv = topo(&format!("{args} --format csv"), 0);
    assert!(csv.contains(r#"rank,0,0,"'=1+1,""x""\n\u{1b}[2J",0,0,"#));
    assert!(csv.ends_with(",'@a\\tb\n"));
    let table = topo(&args, 0);
    assert!(table.contains(r"\n\u{1b}[2J") && !table.contains(['\u{1b}', '\t']));
}

#[test]
fn the_documented_example_is_what_the_command_prints() {
    let args = format!("--rank-table {V2_0} --topo-file {WIRING}");
    let example = format!("$ jumar topo {args}\n{}```", topo(&args, 0));
    assert!(include_str!("../../docs/rank-tables.md").contains(&example));
}

#[test]
fn the_documented_csv_is_what_the_command_prints() {
    let args = "--dims 2 --format csv";
    let example = format!("$ jumar topo {args}\n{}```", topo(args, 0));
    assert!(include_str!("../../docs/topologies.md").contains(&example));
}
