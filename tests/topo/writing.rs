//! Machines, written as files and loaded again.

use jumar::Chip;
use jumar::topology::{Link, LinkKind, Preset, RankTable, TopoFile, Topology, super_device_id};

fn reloaded(machine: &Topology) -> (RankTable, Topology) {
    let files = machine.to_files();
    let table = RankTable::parse(files.rank_table.as_bytes()).unwrap();
    let wiring = files
        .topo_file
        .map(|text| TopoFile::parse(text.as_bytes()).unwrap());
    let loaded = Topology::from_rank_table(&table, wiring.as_ref()).unwrap();
    assert_eq!(
        (loaded.chip(), loaded.placement()),
        (machine.chip(), machine.placement())
    );
    (table, loaded)
}

/// A link without the names that only files give it.
fn unnamed(mut link: Link) -> Link {
    (link.plane, link.local_ports, link.remote_ports) = Default::default();
    link
}

#[test]
fn presets_come_back_with_their_links_across_servers_and_pods() {
    for &preset in Preset::ALL {
        for ranks in [1, 2, 8, 19, 275, 787] {
            let machine = Topology::preset(preset, ranks).unwrap();
            let (table, loaded) = reloaded(&machine);
            let edges = [0, 1, 7, 8, 15, 16, 255, 256, 257, 767, 768, ranks - 1];
            let peers = move || (0..ranks).step_by(13).chain(edges);
            for (a, b) in edges.into_iter().flat_map(|a| peers().map(move |b| (a, b))) {
                let links = machine.links(a, b);
                let mut found: Vec<_> = loaded.links(a, b).into_iter().map(unnamed).collect();
                if preset.chip() == Chip::Ascend950 {
                    let gained = found.split_off(links.len());
                    let is_above = |link: &Link| {
                        link.kind == LinkKind::Switched && link.layer > links.last().unwrap().layer
                    };
                    assert!(gained.iter().all(is_above) && (ranks > 8 || gained.is_empty()));
                    assert!(
                        links
                            .iter()
                            .all(|link| table.addresses(a).contains(&link.local))
                    );
                }
                assert_eq!(found, links, "{preset} x {ranks}: {a} to {b}");
            }
        }
    }
}

#[test]
fn a_part_of_the_grid_comes_back_as_a_grid() {
    let dims = "3x4".parse().unwrap();
    let machine = Topology::preset_for_dims(Preset::Ascend950Mesh2D, &dims).unwrap();
    let loaded = reloaded(&machine).1;
    assert_eq!(loaded.shape(7), machine.shape(7));
    assert_eq!(loaded.direct_links().count(), 4 * 3 + 3 * 6);
}

#[test]
fn machines_from_files_come_back_the_same() {
    let wiring = TopoFile::load("tests/data/950-wiring.json").unwrap();
    let table = |name| RankTable::load(format!("tests/data/{name}.json")).unwrap();
    let mut machines = vec![
        Topology::from_topo_file(&wiring),
        Topology::from_rank_table(&table("950-two-servers"), Some(&wiring)),
        Topology::from_rank_table_on(Chip::Ascend910_93, &table("910b-two-servers"), None),
    ];
    for name in [
        "910b-two-servers",
        "910-93-two-pods",
        "group-lab",
        "group-cloud",
    ] {
        machines.push(Topology::from_rank_table(&table(name), None));
    }
    for machine in machines.into_iter().map(Result::unwrap) {
        let (ranks, loaded) = (machine.ranks(), reloaded(&machine).1);
        for (a, b) in (0..ranks).flat_map(|a| (0..ranks).map(move |b| (a, b))) {
            assert_eq!(loaded.links(a, b), machine.links(a, b));
        }
    }
}

#[test]
fn a_server_whose_devices_differ_in_ports_can_be_written() {
    let edge = |b| {
        format!(
            r#"{{"link_type": "PEER2PEER", "protocols": ["UB_CTP"], "local_a": 0, "local_a_ports": ["0/{b}"], "local_b": {b}, "local_b_ports": ["0/0"]}}"#
        )
    };
    let peers =
        r#""peer_count": 3, "peer_list": [{"local_id": 0}, {"local_id": 1}, {"local_id": 2}]"#;
    let star = format!(
        r#"{{"version": "2.0", {peers}, "edge_count": 2, "edge_list": [{}, {}]}}"#,
        edge(1),
        edge(2)
    );
    let machine = Topology::from_topo_file(&TopoFile::parse(star.as_bytes()).unwrap()).unwrap();
    assert_eq!(reloaded(&machine).1.digest(), machine.digest());
}

#[test]
fn a_super_device_id_is_that_of_a_real_table() {
    assert_eq!(super_device_id(24, 15), 102563855);
}
