//! From a 2.0 table and a topology file to links.

use jumar::topology::{RankTable, Shape, TopoFile, Topology, TopologyError};
use serde_json::{Value, json};

use super::fixtures::*;

const DIRECT: &str = "direct 0 UB_CTP+UB_MEM x1";
const SWITCHED: &str = "switched 1 UB_CTP x2";

/// The fixtures after edits. In the table's, `#` applies an edit to each of the four ranks.
fn build(table_edits: &str, wiring_edits: &str) -> Result<Topology, TopologyError> {
    let each = |edit: &str| match edit.contains('#') {
        true => (0..4)
            .map(|r| edit.replace('#', &format!("rank_list[{r}]")) + ";")
            .collect(),
        false => format!("{edit};"),
    };
    let table_edits: String = table_edits.split(';').map(each).collect();
    machine_950(&edited(V2_0, &table_edits), &edited(WIRING, wiring_edits))
}

fn address(ports: &[&str], plane: &str) -> Value {
    json!({"addr_type": "IPV4", "addr": "192.0.2.1", "ports": ports, "plane_id": plane})
}

#[test]
fn edges_and_planes_become_links() {
    let machine = build("", "").unwrap();
    assert_eq!(
        places(&machine),
        [(0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 0, 1)]
    );
    assert_eq!(between(&machine, 2, 3), [DIRECT, SWITCHED]);
    assert_eq!(between(&machine, 0, 3), [SWITCHED]);
    let links = machine.links(3, 2);
    assert_eq!(links[0].local.eid().0[14..], [0xab, 0x30]);
    assert_eq!(links[0].remote.eid().0[14..], [0xab, 0x20]);
    assert_eq!(links[0].local_ports, ["1/3"]);
    assert_eq!(links[1].local.eid().0[14..], [0xab, 0x31]);
    assert_eq!(links[1].remote_ports, ["0/1", "0/2"]);
    assert_eq!(links[1].plane.as_deref(), Some("red"));
    assert!(machine.is_complete());
    assert_eq!(machine.shape(0), Shape::Mesh1D);
}

#[test]
fn a_path_needs_one_instance_one_plane_and_equal_port_groups() {
    for edit in [
        r#"rank_list[3].level_list[1].net_instance_id = "south""#,
        r#"rank_list[3].level_list[1].net_layer = 3"#,
        r#"rank_list[3].level_list[1].rank_addr_list[0].plane_id ="#,
        r#"rank_list[3].level_list[1].rank_addr_list[0].ports = ["0/1", "0/8"]"#,
        r#"rank_list[3].level_list[1].rank_addr_list[0].ports = ["0/8"]"#,
        r#"rank_list[3].level_list[1].net_type = "1DMESH""#,
    ] {
        let machine = build(edit, "").unwrap();
        assert_eq!(between(&machine, 2, 3), [DIRECT], "{edit}");
        assert_eq!(Vec::from_iter(machine.neighbours(3)), [2]);
        assert_eq!(Vec::from_iter(machine.neighbours(0)), [1, 2]);
        assert!(!machine.is_complete());
    }
}

#[test]
fn a_clos_plane_gives_one_path_the_widest() {
    let three = json!([
        address(&["0/3"], "red"),
        address(&["0/1", "0/2"], "red"),
        address(&["0/3"], "tan"),
    ]);
    let machine = build(&format!("#.level_list[1].rank_addr_list = {three}"), "").unwrap();
    assert_eq!(between(&machine, 0, 2), [SWITCHED, "switched 1 UB_CTP x1"]);
}

#[test]
fn an_address_joins_by_the_edge_that_fits_its_ports_best() {
    let narrow = |edge| {
        let at = format!("edge_list[{edge}]");
        format!(r#"{at}.local_a_ports = ["0/1"]; {at}.protocols = ["UB_TP"]; {at}.position =;"#)
    };
    let wiring = narrow(3) + &narrow(4);
    assert_eq!(between(&build("", &wiring).unwrap(), 0, 2), [SWITCHED]);
    let machine = build(
        r#"#.level_list[1].rank_addr_list[0].ports = ["0/1"]"#,
        &wiring,
    );
    assert_eq!(between(&machine.unwrap(), 0, 2), ["switched 1 UB_TP x1"]);
}

#[test]
fn each_pair_of_addresses_on_an_edge_is_a_link() {
    let two = json!([address(&["1/2"], "0"), address(&["1/3"], "0")]);
    let both = r#"edge_list[0].local_a_ports = ["1/2", "1/3"]"#;
    let machine = build(&format!("#.level_list[0].rank_addr_list = {two}"), both);
    assert_eq!(between(&machine.unwrap(), 0, 1), [DIRECT, DIRECT, SWITCHED]);
}

#[test]
fn host_and_tcp_links_are_listed_but_join_nothing() {
    for wiring in [
        r#"edge_list[2].position = "HOST""#,
        r#"edge_list[1].protocols = ["TCP", "ROCE"]; edge_list[2].protocols = ["TCP"]"#,
    ] {
        let machine = build("", wiring).unwrap();
        let usable: Vec<_> = machine.links(1, 2).iter().map(|l| l.is_usable()).collect();
        assert_eq!(usable, [false]);
        assert_eq!(Vec::from_iter(machine.neighbours(1)), [0]);
        assert!(!machine.is_complete());
    }
    let error = build(r#"#.level_list[1].rank_addr_list[0].ports = ["d2h"]"#, "");
    let expected = "the ranks fall into 2 parts that no usable link joins: [0-1], [2-3]";
    assert_eq!(error.unwrap_err().to_string(), expected);
}

#[test]
fn a_dropped_edge_is_named_and_fatal_only_if_it_splits_the_machine() {
    let lost = r#"rank_list[3].level_list[0].rank_addr_list[0].ports = ["1/8"]"#;
    let dropped = "edge_list[0] between ranks 2 and 3 is dropped, \
                   as rank 3 has no layer-0 address on port \"1/3\"";
    assert_eq!(
        Vec::from_iter(build(lost, "").unwrap().omissions()),
        [dropped]
    );
    let error = build(&format!("{lost}; rank_list[3].level_list[1] ="), "").unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with(&format!(": [0-2], [3]; {dropped}"))
    );
    let error = build(r#"#.level_list[1].net_type = "2DMESH""#, "").unwrap_err();
    assert!(
        error
            .to_string()
            .contains("net_type 2DMESH gives rank 0 no network at layer 1")
    );
}

#[test]
fn every_rank_needs_a_peer_and_the_spare_borrows_one() {
    let error = build("rank_list[3].local_id = 7", "").unwrap_err();
    assert_eq!(
        error,
        TopologyError::UnknownPeer {
            rank: 3,
            local_id: 7
        }
    );
    let spare = "rank_list[3] =; rank_count = 3;
                 rank_list[1].local_id = 64; rank_list[1].replaced_local_id = 1";
    assert_eq!(
        between(&build(spare, "").unwrap(), 0, 1),
        [DIRECT, SWITCHED]
    );
}

#[test]
fn only_a_lone_rank_needs_no_topology_file() {
    let error = Topology::from_rank_table(&RankTable::load(V2_0).unwrap(), None).unwrap_err();
    assert!(error.to_string().starts_with("a topology file is needed"));
    let lone = edited(
        V2_0,
        "rank_list[3] =; rank_list[2] =; rank_list[1] =; rank_count = 1",
    );
    let machine = Topology::from_rank_table(&table(&lone).unwrap(), None).unwrap();
    assert_eq!((machine.chip().name(), machine.ranks()), ("950", 1));
    assert_eq!(machine.shape(0), Shape::Mesh1D);
}

#[test]
fn a_topology_file_alone_is_one_server() {
    let machine = Topology::from_topo_file(&TopoFile::load(WIRING).unwrap()).unwrap();
    let expected = [DIRECT, "switched 1 UB_CTP x3", "switched 3 ROCE x1"];
    assert_eq!(between(&machine, 0, 1), expected);
    assert!(machine.links(0, 1)[2].on_host);
}

#[test]
fn switches_at_layer_0_shape_the_server() {
    let shape = |edits: &str| {
        let file = topo_file(&edited(WIRING, edits)).unwrap();
        Topology::from_topo_file(&file).unwrap().shape(1)
    };
    let lowered = "edge_list[1].net_layer = 0; edge_list[2].net_layer = 0";
    assert_eq!(shape(lowered), Shape::Mesh1DClos);
    assert_eq!(
        shape(&format!("{lowered}; edge_list[0] =; edge_count = 4")),
        Shape::Clos
    );
}

#[test]
fn the_mesh_of_consecutive_ranks_is_x() {
    let mut edges = Vec::new();
    for (a, b) in (0..6).flat_map(|a| (a + 1..6).map(move |b| (a, b))) {
        let mesh = match (a / 3 == b / 3, a % 3 == b % 3) {
            (true, _) => 3 + a / 3,
            (_, true) => a % 3,
            _ => continue,
        };
        edges.push(json!({
            "link_type": "PEER2PEER", "protocols": ["UB_CTP"], "topo_instance_id": mesh,
            "local_a": a, "local_a_ports": [b], "local_b": b, "local_b_ports": [a],
        }));
    }
    let peers: Value = (0..6).map(|id| json!({"local_id": id})).collect();
    let file = json!({
        "version": "2.0", "peer_count": 6, "peer_list": peers, "edge_count": 9, "edge_list": edges,
    });
    let machine = Topology::from_topo_file(&topo_file(&file).unwrap()).unwrap();
    let (x, y) = (vec![3, 4, 5], vec![1, 4]);
    assert_eq!(machine.shape(4), Shape::Mesh2D { x, y });
    assert_eq!(Vec::from_iter(machine.neighbours(4)), [1, 3, 5]);
}

#[test]
fn the_largest_table_is_worked_out_without_visiting_pairs() {
    let json = edited(
        V2_0,
        r#"rank_list[1].level_list[1].rank_addr_list[0].plane_id = "tan""#,
    );
    let templates = [0, 1].map(|rank| json["rank_list"][rank].to_string());
    let entry = |rank: usize| {
        let text = templates[rank % 2].replace("ash", &(rank / 2).to_string());
        text.replace(
            &format!("\"rank_id\":{}", rank % 2),
            &format!("\"rank_id\":{rank}"),
        )
    };
    let list = Vec::from_iter((0..65536).map(entry)).join(",");
    let text = format!(r#"{{"version": "2.0", "rank_count": 65536, "rank_list": [{list}]}}"#);
    let (table, wiring) = (RankTable::parse(text.as_bytes()), TopoFile::load(WIRING));
    let machine = Topology::from_rank_table(&table.unwrap(), Some(&wiring.unwrap())).unwrap();
    assert!(!machine.is_complete());
    assert_eq!(machine.neighbours(65535).count(), 32768);
    assert_eq!(between(&machine, 1, 65535), [SWITCHED]);
}
