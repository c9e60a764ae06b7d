//! Rank tables, topology files and the driver's root-info file.

use jumar::topology::{RankTable, RootInfoFile, TopoFile, Topology, TopologyError};

use crate::assert_placed;
use crate::fuzzer::{assert_tidy, fuzz};

const TABLES_910: [&str; 4] = [
    include_str!("../data/910b-two-servers.json"),
    include_str!("../data/910-93-two-pods.json"),
    include_str!("../data/group-lab.json"),
    include_str!("../data/group-cloud.json"),
];
const TABLE_950: &str = include_str!("../data/950-two-servers.json");
const WIRING: &str = include_str!("../data/950-wiring.json");

fn load(table: &str, wiring: Option<&str>) -> Topology {
    let wiring = wiring.map(|text| TopoFile::parse(text.as_bytes()).unwrap());
    let table = RankTable::parse(table.as_bytes()).unwrap();
    Topology::from_rank_table(&table, wiring.as_ref()).unwrap()
}

/// Whether there is a machine. If so, it must survive being written and read.
fn survives(machine: Result<Topology, TopologyError>) -> bool {
    let machine = match machine {
        Ok(machine) => machine,
        Err(error) => {
            error
                .to_string()
                .lines()
                .for_each(|line| _ = assert_tidy(line));
            return false;
        }
    };
    let files = machine.to_files();
    let loaded = load(&files.rank_table, files.topo_file.as_deref());
    assert_eq!(loaded.placement(), machine.placement());
    let ranks = machine.ranks();
    for (a, b) in (0..ranks).flat_map(|a| (0..ranks).map(move |b| (a, b))) {
        assert_eq!(loaded.links(a, b), machine.links(a, b), "{a} to {b}");
    }
    true
}

#[test]
fn fuzzed_tables_of_the_910_family_survive_writing() {
    fuzz("910 rank tables", &TABLES_910, 3000, |bytes| {
        let table = RankTable::parse(bytes).map_err(assert_placed);
        table.is_ok_and(|table| survives(Topology::from_rank_table(&table, None)))
    });
}

#[test]
fn fuzzed_tables_of_the_950_survive_writing() {
    let wiring = TopoFile::parse(WIRING.as_bytes()).unwrap();
    let clos = TABLE_950.replace("TOPO_FILE_DESC", "CLOS");
    fuzz("950 rank tables", &[TABLE_950, &clos], 1000, |bytes| {
        let table = RankTable::parse(bytes).map_err(assert_placed);
        table.is_ok_and(|table| survives(Topology::from_rank_table(&table, Some(&wiring))))
    });
}

#[test]
fn fuzzed_topology_files_survive_writing_alone_and_with_a_table() {
    let table = RankTable::parse(TABLE_950.as_bytes()).unwrap();
    fuzz("topology files", &[WIRING], 1000, |bytes| {
        TopoFile::parse(bytes)
            .map_err(assert_placed)
            .is_ok_and(|file| {
                survives(Topology::from_topo_file(&file))
                    | survives(Topology::from_rank_table(&table, Some(&file)))
            })
    });
}

#[test]
fn fuzzed_root_info_files_give_a_table_or_are_refused() {
    let sample = TABLE_950.replace(r#""rank_count": 4"#, r#""topo_file_path": "wiring.json""#);
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz("root-info files", &[sample], 500, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        let loaded = RootInfoFile::load(&file).map_err(assert_placed);
        loaded.is_ok_and(|info| info.rank_table(&[1, 0]).map_err(assert_tidy).is_ok())
    });
}

#[test]
fn the_case_of_keys_and_fixed_words_changes_nothing() {
    let wiring = WIRING.to_uppercase().replace("D2H", "d2h");
    let wiring = wiring
        .replace("HOST", "host")
        .replace("UB_CTP", "ub_ctp")
        .replace("PEER2", "Peer2");
    let table = TABLE_950
        .replace("plane_id", "Plane_ID")
        .replace("TOPO_FILE_DESC", "topo_file_desc");
    let (found, expected) = (load(&table, Some(&wiring)), load(TABLE_950, Some(WIRING)));
    assert_eq!(found.to_files(), expected.to_files());

    let table = TABLES_910[1].replace("super_pod_list", "Super_Pod_List");
    let pods = load(&table.replace("completed", "Completed"), None);
    assert_eq!([0, 2, 4].map(|rank| pods.place(rank).super_pod), [0, 0, 1]);
}
