//! The files of `tests/data`, and ways to spoil them.

use jumar::topology::{FileError, Link, RankTable, TopoFile, Topology, TopologyError};
use serde_json::Value;

pub const V1_0: &str = "tests/data/910b-two-servers.json";
pub const V1_2: &str = "tests/data/910-93-two-pods.json";
pub const LAB: &str = "tests/data/group-lab.json";
pub const CLOUD: &str = "tests/data/group-cloud.json";
pub const V2_0: &str = "tests/data/950-two-servers.json";
pub const WIRING: &str = "tests/data/950-wiring.json";

/// The file with `edits` applied: `path = JSON` or `path =` to remove, joined by `;`.
/// A path is written as in messages.
pub fn edited(file: &str, edits: &str) -> Value {
    let mut root: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    for edit in edits.split(';').filter(|edit| !edit.is_empty()) {
        let (path, json) = edit.split_once(" =").unwrap();
        let pointer = format!("/{}", path.trim().replace(['.', '['], "/").replace(']', ""));
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let new = (!json.is_empty()).then(|| serde_json::from_str(json).unwrap());
        match (root.pointer_mut(parent).unwrap(), new) {
            (Value::Array(list), Some(new)) => list[key.parse::<usize>().unwrap()] = new,
            (Value::Array(list), None) => drop(list.remove(key.parse().unwrap())),
            (Value::Object(map), None) => drop(map.remove(key).unwrap()),
            (parent, new) => parent[key] = new.unwrap(),
        }
    }
    root
}

pub fn table(json: &Value) -> Result<RankTable, FileError> {
    RankTable::parse(json.to_string().as_bytes())
}

pub fn topo_file(json: &Value) -> Result<TopoFile, FileError> {
    TopoFile::parse(json.to_string().as_bytes())
}

pub fn machine_910(file: &str, edits: &str) -> Topology {
    Topology::from_rank_table(&table(&edited(file, edits)).unwrap(), None).unwrap()
}

pub fn machine_950(ranks: &Value, wiring: &Value) -> Result<Topology, TopologyError> {
    Topology::from_rank_table(&table(ranks).unwrap(), Some(&topo_file(wiring).unwrap()))
}

/// Each line of `cases` is `edits => message`. In both, `@` stands for `at`, and `...` for any text.
#[track_caller]
pub fn assert_refusals(file: &str, at: &str, cases: &str) {
    for case in cases.replace('@', at).trim().lines() {
        let (edits, expected) = case.trim().split_once(" => ").unwrap();
        let json = edited(file, edits);
        let error = match file {
            WIRING => topo_file(&json).err(),
            _ => table(&json).err(),
        };
        let message = error
            .unwrap_or_else(|| panic!("loaded: {edits}"))
            .to_string();
        let mut parts = expected.split("...");
        let start = message.strip_prefix(parts.next().unwrap());
        let rest = start.and_then(|rest| parts.try_fold(rest, |r, p| Some(r.split_once(p)?.1)));
        assert!(
            rest.is_some(),
            "{edits}\n  said: {message}\n  not:  {expected}"
        );
    }
}

/// Kind, layer, protocols and ports of each link.
pub fn between(machine: &Topology, a: usize, b: usize) -> Vec<String> {
    let brief = |l: &Link| format!("{} {} {} x{}", l.kind.name(), l.layer, l.protocols, l.ports);
    machine.links(a, b).iter().map(brief).collect()
}

/// Server, super pod and device id of each rank.
pub fn places(machine: &Topology) -> Vec<(u32, u32, u32)> {
    let places = machine.placement().places().iter();
    places
        .map(|p| (p.server, p.super_pod, p.device_id))
        .collect()
}
