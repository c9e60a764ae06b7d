//! Real rank tables, topology files and workloads, which stay out of this repository.
//!
//! Run with `JUMAR_SAMPLES=FOLDER cargo test --test samples -- --ignored`, where the folder
//! holds `rank-tables/index.csv`, `workloads/index.csv` and the files that they list.

use std::path::PathBuf;

use jumar::topology::{Link, LinkKind, RankTable, Shape, TopoFile, Topology};

fn samples(kind: &str) -> PathBuf {
    let folder =
        std::env::var_os("JUMAR_SAMPLES").expect("JUMAR_SAMPLES names the samples' folder");
    PathBuf::from(folder).join(kind)
}

fn sample(name: &str) -> PathBuf {
    samples("rank-tables").join(name)
}

fn machine(table: &str, wiring: &str) -> Topology {
    let table = RankTable::load(sample(table)).unwrap();
    let wiring = (!wiring.is_empty()).then(|| TopoFile::load(sample(wiring)).unwrap());
    Topology::from_rank_table(&table, wiring.as_ref()).unwrap()
}

/// What our message must say for the reason that the index gives.
fn refusal_words(reason: &str) -> &'static [&'static str] {
    const WORDS: &[(&str, &[&str])] = &[
        ("comment on line 2", &["line 2,", "comments"]),
        ("appears twice", &["server_id", "10.*.*.*", "twice"]),
        ("not an IP", &["device_ip", "192.1.*.6", "IP address"]),
        ("deivce", &["server_list[0]:", "\"device\"", "deivce"]),
        ("prefill/decode", &["no server_list", "prefill"]),
        ("root-info", &["rank_list[0]:", "no rank_id", "root-info"]),
        (
            "no device_id",
            &["rank_list[0]:", "\"device_id\" is missing"],
        ),
    ];
    let known = WORDS.iter().find(|(key, _)| reason.contains(key));
    known
        .unwrap_or_else(|| panic!("unknown reason: {reason}"))
        .1
}

#[test]
#[ignore = "needs JUMAR_SAMPLES"]
fn every_sample_loads_or_is_refused_as_the_index_says() {
    let index = std::fs::read_to_string(sample("index.csv")).unwrap();
    assert!(index.starts_with("file,source,format,ranks,servers,expected,topology,"));
    assert!(index.lines().count() > 24);
    for line in index.lines().skip(1) {
        let cells: Vec<_> = line.split(',').collect();
        let [file, _, format, ranks, servers, expected, wiring, ..] = cells[..] else {
            panic!("short row: {line}");
        };
        let table = RankTable::load(sample(file));
        if expected != "ok" {
            let message = table.expect_err(file).to_string();
            let mut words = refusal_words(expected).iter().chain([&file]);
            assert!(words.all(|word| message.contains(word)), "{message}");
            continue;
        }
        let built = if format == "topology" {
            assert!(table.unwrap_err().to_string().contains("not a rank table"));
            Topology::from_topo_file(&TopoFile::load(sample(file)).unwrap()).unwrap()
        } else {
            assert_eq!(table.unwrap().format().name(), format, "{file}");
            machine(file, wiring)
        };
        let found = [built.ranks(), built.placement().servers().len()];
        assert_eq!(found.map(|n| n.to_string()), [ranks, servers], "{file}");
    }
}

/// The direct links, the switched paths, and the pairs with neither.
fn survey(machine: &Topology) -> [Vec<String>; 3] {
    let [mut direct, mut switched, mut apart] = [const { Vec::new() }; 3];
    for a in 0..machine.ranks() {
        for b in a + 1..machine.ranks() {
            let links = machine.links(a, b);
            apart.extend(links.is_empty().then(|| format!("{a}-{b}")));
            for Link {
                kind,
                layer,
                plane,
                ports,
                ..
            } in links
            {
                match kind {
                    LinkKind::Direct => direct.push(format!("{a}-{b}")),
                    _ => switched.push(format!("{a}-{b} L{layer} {} x{ports}", plane.unwrap())),
                }
            }
        }
    }
    assert_eq!(machine.is_complete(), apart.is_empty());
    [direct, switched, apart]
}

#[test]
#[ignore = "needs JUMAR_SAMPLES"]
fn full_meshes_have_a_direct_link_a_pair() {
    let eight = machine("v2-950-8p.json", "topo-atlas-850-1.json");
    assert_eq!(survey(&eight).map(|list| list.len()), [28, 0, 0]);
    let link = &eight.links(0, 1)[0];
    assert_eq!([&link.local_ports, &link.remote_ports], [&["1/7"]; 2]);
    assert_eq!(link.local.eid().0[12..], [0xdf, 0, 0, 0x11]);
    assert_eq!(link.remote.eid().0[12..], [0xdf, 0, 0, 0x23]);
    assert_eq!(eight.shape(0), Shape::Mesh1D);
    let sixteen = machine("v2-16p-mesh.json", "topo-16p-mesh.json");
    assert_eq!(survey(&sixteen).map(|list| list.len()), [120, 0, 0]);
}

#[test]
#[ignore = "needs JUMAR_SAMPLES"]
fn the_2x2_mesh_has_axes_and_no_diagonals() {
    let machine = machine("v2-2x2-mesh.json", "topo-2x2-mesh.json");
    let [direct, switched, apart] = survey(&machine);
    assert_eq!(direct, ["0-1", "0-2", "1-3", "2-3"]);
    assert_eq!(switched, ["0-2 L0 plane0 x1", "1-3 L0 plane1 x1"]);
    assert_eq!(apart, ["0-3", "1-2"]);
    for (rank, x, y) in [(0, vec![0, 1], vec![0, 2]), (3, vec![2, 3], vec![1, 3])] {
        assert_eq!(machine.shape(rank), Shape::Mesh2D { x, y });
    }
}

#[test]
#[ignore = "needs JUMAR_SAMPLES"]
fn two_servers_meet_on_four_planes() {
    let [direct, switched, apart] = survey(&machine("v2-4p-2servers.json", "topo-2p-server.json"));
    assert_eq!(direct, ["0-1", "2-3"]);
    let planes = [
        "0-2 L1 plane0 x4",
        "0-2 L1 plane1 x2",
        "1-3 L1 plane2 x4",
        "1-3 L1 plane3 x2",
    ];
    assert_eq!(switched, planes);
    assert_eq!(apart, ["0-3", "1-2"]);
}

#[test]
#[ignore = "needs JUMAR_SAMPLES"]
fn factory_files_have_their_known_wiring() {
    let server = |name| {
        let file = TopoFile::load(sample(name)).unwrap();
        (file.edge_count(), Topology::from_topo_file(&file).unwrap())
    };
    let (edges, eight) = server("topo-atlas-850-1.json");
    let brief = |s: &jumar::topology::Switch| format!("{} {} x{}", s.layer, s.protocols, s.ports);
    let switches: Vec<_> = eight.switches().iter().map(brief).collect();
    assert_eq!(edges, 52);
    assert_eq!(switches, ["1 UB_CTP+UB_MEM x8", "2 UB_TP x1", "3 ROCE x1"]);

    let (edges, sixteen) = server("topo-atlas-850-2.json");
    let pairs: usize = (0..16).map(|rank| sixteen.neighbours(rank).count()).sum();
    assert_eq!(
        (edges, sixteen.direct_links().count(), pairs / 2),
        (136, 120, 88)
    );
}

/// Runs every collective at `sizes`, which are 16 times apart, and expects no wrong element.
#[cfg(feature = "cli")]
fn bench_all(table: &str, wiring: Option<&str>, chip: &str, ranks: usize, sizes: &[u64]) {
    for &collective in jumar::Collective::ALL {
        // Sends are not relayed, and these machines have ranks that share no link.
        let is_batch = matches!(
            collective,
            jumar::Collective::AllToAllV | jumar::Collective::SendRecv
        );
        if is_batch && ["v2-2x2-mesh.json", "v2-4p-2servers.json"].contains(&table) {
            continue;
        }
        let mut bench = assert_cmd::cargo::cargo_bin_cmd!("jumar");
        let (least, most) = (sizes[0], sizes[sizes.len() - 1]);
        bench.args(
            format!("bench {collective} -b {least} -e {most} -f 16 -n 1 -w 0 --format json")
                .split(' '),
        );
        bench.arg("--rank-table").arg(sample(table));
        if let Some(wiring) = wiring {
            bench.arg("--topo-file").arg(sample(wiring));
        }
        let timeout = std::time::Duration::from_secs(300);
        let run = bench.timeout(timeout).assert().success();
        let json: serde_json::Value = serde_json::from_slice(&run.get_output().stdout).unwrap();
        assert_eq!(
            (&json["chip"], &json["ranks"]),
            (&chip.into(), &ranks.into())
        );
        let rows = json["rows"].as_array().unwrap().iter();
        let found = rows.map(|row| ["bytes", "wrong"].map(|key| row[key].as_u64().unwrap()));
        let sizes = if collective == jumar::Collective::Barrier {
            &[0]
        } else {
            sizes
        };
        let expected: Vec<_> = sizes.iter().map(|&size| [size, 0]).collect();
        assert_eq!(found.collect::<Vec<_>>(), expected, "{collective}, {table}");
    }
}

#[test]
#[cfg(feature = "cli")]
#[ignore = "needs JUMAR_SAMPLES"]
fn every_collective_is_right_from_1_kib_to_64_mib_on_the_vendors_tables() {
    let sizes = [10, 14, 18, 22, 26].map(|power| 1 << power);
    bench_all("v1-910b-8p.json", None, "910b", 8, &sizes);
    bench_all(
        "v2-950-8p.json",
        Some("topo-atlas-850-1.json"),
        "950",
        8,
        &sizes,
    );
}

#[test]
#[cfg(feature = "cli")]
#[ignore = "needs JUMAR_SAMPLES"]
fn every_collective_is_right_across_servers_and_through_relays() {
    let sizes = [10, 14, 18].map(|power| 1 << power);
    bench_all(
        "v2-4p-2servers.json",
        Some("topo-2p-server.json"),
        "950",
        4,
        &sizes,
    );
    bench_all(
        "v2-2x2-mesh.json",
        Some("topo-2x2-mesh.json"),
        "950",
        4,
        &sizes,
    );
    bench_all("v1-4p-2servers.json", None, "910b", 4, &sizes);
    bench_all("v1.2-16p-2pods.json", None, "910-93", 16, &sizes);
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs JUMAR_SAMPLES"]
fn every_workload_replays_the_collectives_that_the_index_counts() {
    let folder = samples("workloads");
    let index = std::fs::read_to_string(folder.join("index.csv")).unwrap();
    assert!(index.starts_with("file,source,ranks,layers,collectives"));
    assert!(index.lines().count() > 5);
    for line in index.lines().skip(1) {
        let [file, _, ranks, layers, counts] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("malformed row: {line}");
        };
        let mut command = assert_cmd::cargo::cargo_bin_cmd!("jumar");
        command.args(["replay", "--format", "json"]);
        if ranks.starts_with("any") {
            command.args(["--ranks", "16"]);
        }
        let run = command.arg(folder.join(file)).assert().success();
        let report: serde_json::Value = serde_json::from_slice(&run.get_output().stdout).unwrap();
        assert_eq!(report["ranks"], ranks.parse().unwrap_or(16), "{file}");
        assert_eq!(report["layers"].to_string(), layers, "{file}");
        assert!(report["step_us"].as_f64() > report["compute_us"].as_f64());

        let mut calls = std::collections::BTreeMap::<_, u64>::new();
        for row in report["rows"].as_array().unwrap() {
            let name = match (row["op"].as_str().unwrap(), row["group"].as_str().unwrap()) {
                (op, "tp" | "dp") => op.replace('-', ""),
                (op, group) => op.replace('-', "") + "_" + &group.replace('-', "_"),
            };
            *calls.entry(name.to_uppercase()).or_default() += row["calls"].as_u64().unwrap();
        }
        let found: Vec<_> = calls.iter().map(|(op, n)| format!("{op}={n}")).collect();
        // That file's all-gathers are for groups of one rank.
        let skipped = if file.contains("zero3") {
            "ALLGATHER=12 "
        } else {
            ""
        };
        assert_eq!(skipped.to_owned() + &found.join(" "), counts, "{file}");
    }
}
