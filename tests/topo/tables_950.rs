//! The fields of 2.0 rank tables and of topology files.

use jumar::topology::TopoFile;
use serde_json::{Value, json};

use super::fixtures::*;

/// A JSON list of `count` distinct strings.
fn names(count: usize) -> Value {
    (0..count).map(|n| format!("0/{n}")).collect()
}

#[test]
fn order_case_strings_and_optional_fields_change_nothing() {
    let wiring = edited(WIRING, "");
    let digest = machine_950(&edited(V2_0, ""), &wiring).unwrap().digest();
    let edits = r#"status = "completed"; detour = "false"; rank_count = "4";
        rank_list[1].rank_id = "1"; rank_list[1].device_port = 65535;
        rank_list[1].control_plane = {"addr_type": "IPv6", "addr": "::1", "listen_port": 65536};
        @.addr_type = "eid"; @.addr = "0000000000000000000000000000AB00"; @.net_addr = 1"#;
    let address = "rank_list[0].level_list[0].rank_addr_list[0]";
    let mut json = edited(V2_0, &edits.replace('@', address));
    json["rank_list"].as_array_mut().unwrap().reverse();
    assert_eq!(machine_950(&json, &wiring).unwrap().digest(), digest);
    json["rank_list"][0]["level_list"][0]["rank_addr_list"][0]["addr"] = json!("f".repeat(32));
    assert_ne!(machine_950(&json, &wiring).unwrap().digest(), digest);
}

#[test]
fn rank_fields_are_checked() {
    let spare = "@.local_id = 64; @.replaced_local_id";
    let cases = format!(
        r#"
        detour = true => detour: found true, expected "true" or "false"
        rank_count = => "rank_count" is missing
        rank_count = 5 => rank_count: found 5, expected 4
        rank_list = [] => rank_list: found a list of 0, expected a list of 1 to 65536 entries
        @.rank_id = 1.7 => @.rank_id: found 1.7, expected an integer
        @.rank_id = 0 => @.rank_id: 0 appears twice...rank_list[0].rank_id
        @.rank_id = 9 => @.rank_id: found 9...rank 3 is missing
        @.local_id = 65 => @.local_id: found 65, expected an integer from 0 to 64
        @.local_id = 0 => @.local_id: 0 appears twice in one layer-0...rank_list[2].local_id
        @.local_id = 64 => @: "replaced_local_id" is missing
        {spare} = 64 => @.replaced_local_id: found 64, expected an integer from 0 to 63
        {spare} = 0 => rank_list[0].local_id: found 0...the spare at @.local_id replaces
        {spare} = 5; rank_list[1].local_id = 64; rank_list[1].replaced_local_id = 6 => @...one spare
        @.device_id = 65 => @.device_id: found 65, expected an integer from 0 to 64
        @.device_port = 0 => @.device_port: found 0
        @.host_port = 65536 => @.host_port: found 65536
        @.control_plane = {{"addr_type": "IPV4"}} => @.control_plane: "addr" is missing
        @.control_plane = {{"addr_type": "IPV6", "addr": "::1"}} => @.control_plane: "listen_port"
        @.level_list = [] => @.level_list: found a list of 0, expected a list of 1 to 8
        @.level_list[0] = => @.level_list[0].net_layer: found 1, expected 0"#
    );
    assert_refusals(V2_0, "rank_list[3]", &cases);
}

#[test]
fn level_fields_are_checked() {
    let (long, many) = ("x".repeat(1025), names(25));
    let cases = format!(
        r#"
        @.net_layer = 8 => @.net_layer: found 8, expected an integer from 0 to 7
        @.net_layer = 0 => @.net_layer: found 0, expected a layer above
        @.net_instance_id = "" => @.net_instance_id: found ""
        @.net_instance_id = "{long}" => @.net_instance_id:...1 to 1024 bytes
        @.net_type = "MESH" => @.net_type: found "MESH", expected "CLOS" or
        @.net_type = "TOPO_FILE_DESC" => @.net_type:...expected "CLOS" above layer 0
        @.rank_addr_list = => @: "rank_addr_list" is missing
        @.rank_addr_list = {many} => @.rank_addr_list: found a list of 25...0 to 24
        @.rank_addr_list = [] => @.rank_addr_list:...expected 1 as at rank_list[0].level_list[1]"#
    );
    assert_refusals(V2_0, "rank_list[3].level_list[1]", &cases);
}

#[test]
fn address_fields_are_checked() {
    let (long, many, zeros) = ("x".repeat(1025), names(17), "0".repeat(30));
    let ipv4 = r#"@.addr_type = "IPv4"; @.addr = "192.0.2.1""#;
    let cases = format!(
        r#"
        @.addr_type = "MAC" => @.addr_type: found "MAC", expected "EID", "IPV4" or "IPV6"
        @.addr = "0x{zeros}" => @.addr:...32 hex digits
        @.addr = "{zeros}" => @.addr:...32 hex digits
        @.addr = "::1" => @.addr:...32 hex digits
        {ipv4}; @.addr = "192.0.2.01" => @.addr:...without leading zeros
        {ipv4}; @.addr_type = "IPV6" => @.addr:...an IPv6 address
        @.ports = [] => @.ports: found a list of 0
        @.ports = {many} => @.ports: found a list of 17...1 to 16
        @.ports = ["0/1", "0/1"] => @.ports[1]: "0/1" appears twice...@.ports[0]
        @.ports = ["{zeros}123"] => @.ports[0]:...1 to 32 bytes
        @.plane_id = "{long}" => @.plane_id:...1024 bytes
        @.backup_addr = ["192.0.2.2"] => @.backup_addr:...an EID has no backups
        {ipv4}; @.backup_addr = ["::1"] => @.backup_addr[0]:...an IPv4 address
        {ipv4}; @.backup_addr = {many} => @.backup_addr:...0 to 16"#
    );
    assert_refusals(V2_0, "rank_list[0].level_list[1].rank_addr_list[0]", &cases);
}

#[test]
fn topology_file_fields_are_checked() {
    let many = names(65);
    let cases = format!(
        r#"
        version = "1.0" => version: found "1.0", expected "2.0"
        peer_count = 3 => peer_count: found 3, expected 2
        peer_list = [] => peer_list: found a list of 0, expected a list of 1 to 65
        peer_list[1].local_id = 65 => peer_list[1].local_id: found 65
        peer_list[1].local_id = 0 => peer_list[1].local_id: 0 appears twice...peer_list[0]
        edge_count = 4 => edge_count: found 4, expected 5
        @.link_type = "P2P" => @.link_type: found "P2P", expected "PEER2PEER" or "PEER2NET"
        @.protocols = [] => @.protocols: found a list of 0
        @.protocols[1] = "UB" => @.protocols[1]: found "UB", expected one of UB_CTP
        @.local_a = 2 => @.local_a: found 2, expected a local_id from peer_list
        @.local_b = => @: "local_b" is missing
        @.local_b = 0 => @.local_b: found 0, expected a peer other than local_a
        @.local_a_ports = [] => @.local_a_ports: found a list of 0
        @.local_b_ports = {many} => @.local_b_ports: found a list of 65...1 to 64
        @.local_b_ports = [""] => @.local_b_ports[0]:...1 to 32 bytes
        @.topo_type = "RING" => @.topo_type: found "RING"
        @.topo_instance_id = -1 => @.topo_instance_id: found -1
        @.position = "NIC" => @.position: found "NIC", expected "DEVICE" or "HOST""#
    );
    assert_refusals(WIRING, "edge_list[0]", &cases);
}

#[test]
fn a_topology_file_may_have_blanks_aliases_and_a_wrong_net_layer() {
    let edits = r#"@.position = ""; @.topo_type = ""; @.net_layer = "seven"; @.local_b = 99;
                   @.protocols = ["UBG"]; edge_list[2].protocols = ["UB_RTP", "UBOE"]"#;
    let wiring = edited(WIRING, &edits.replace('@', "edge_list[1]"));
    let machine = machine_950(&edited(V2_0, ""), &wiring).unwrap();
    assert_eq!(between(&machine, 0, 3), ["switched 1 UB_RTP x2"]);
    let bare = "edge_list = []; edge_count = 0; peer_list[0].local_id = 64";
    assert_eq!(topo_file(&edited(WIRING, bare)).unwrap().peers(), [1, 64]);
}

#[test]
fn identical_edges_merge_even_when_reversed() {
    assert_eq!(TopoFile::load(WIRING).unwrap().edge_count(), 5);
    let reversed = r#"edge_list[4] = {"link_type": "PEER2PEER", "topo_type": "1DMESH",
        "protocols": ["UB_MEM", "UB_CTP"], "local_a": 1, "local_a_ports": ["1/3"],
        "local_b": 0, "local_b_ports": ["1/2"]}"#;
    assert_eq!(
        topo_file(&edited(WIRING, reversed)).unwrap().edge_count(),
        4
    );
}

#[test]
fn a_peer_has_at_most_256_edges() {
    let mut json = edited(WIRING, "edge_count = 257");
    let edge = |n: u32| json!({"link_type": "PEER2NET", "protocols": ["PCIE"], "local_a": 0, "local_a_ports": [n]});
    json["edge_list"] = (0..257).map(edge).collect();
    let expected = "edge_list: found 257 edges of peer 0, expected at most 256";
    assert_eq!(topo_file(&json).unwrap_err().to_string(), expected);
}
