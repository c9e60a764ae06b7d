//! Formats 1.0, 1.2 and `group_list`, and the links that follow from them.

use jumar::topology::{RankTable, TopoFile, Topology};
use jumar_tables::Chip;
use serde_json::json;

use super::fixtures::*;

fn roce_ends(machine: &Topology, a: usize, b: usize) -> [String; 2] {
    let link = machine.links(a, b).pop().unwrap();
    [link.local, link.remote].map(|end| end.ip().to_string())
}

/// Edits that remove every `device_ip` of the first `servers`.
fn without_ips(servers: usize) -> String {
    let edit = |n| format!("server_list[{}].device[{}].device_ip =;", n / 2, n % 2);
    (0..2 * servers).map(edit).collect()
}

#[test]
fn servers_meet_over_device_ip() {
    let machine = machine_910(V1_0, "");
    assert_eq!(
        places(&machine),
        [(0, 0, 4), (0, 0, 5), (1, 0, 4), (1, 0, 5)]
    );
    assert_eq!(between(&machine, 0, 1), ["direct 0 HCCS x1"]);
    assert_eq!(between(&machine, 0, 3), ["switched 1 ROCE x1"]);
    assert_eq!(roce_ends(&machine, 3, 0), ["192.0.2.21", "192.0.2.10"]);
}

#[test]
fn the_modules_of_a_910b_server_meet_over_pcie() {
    let machine = machine_910(V1_0, r#"server_list[0].device[1].device_id = "8""#);
    assert_eq!(between(&machine, 0, 1), ["switched 0 PCIE x1"]);
}

#[test]
fn ranks_may_be_interleaved_and_servers_uneven() {
    let edits = r#"server_list[0].device[0].rank_id = "2"; server_list[1].device[0].rank_id = "0";
                   server_list[1].device[1] =; server_count ="#;
    let machine = machine_910(V1_0, edits);
    assert_eq!(places(&machine), [(0, 0, 4), (1, 0, 5), (1, 0, 4)]);
    assert_eq!(machine.placement().servers()[0].id, "birch");
}

#[test]
fn the_digest_follows_addresses_and_not_the_order_of_entries() {
    let digest = machine_910(V1_2, "").digest();
    let mut json = edited(V1_2, "");
    for list in ["server_list", "super_pod_list"] {
        json[list].as_array_mut().unwrap().reverse();
    }
    let reversed = Topology::from_rank_table(&table(&json).unwrap(), None);
    assert_eq!(reversed.unwrap().digest(), digest);
    let moved = machine_910(V1_2, r#"server_list[0].device[0].device_ip = "192.0.2.99""#);
    assert_ne!(moved.digest(), digest);
}

#[test]
fn device_fields_are_checked() {
    let cases = r#"
        @.rank_id = "3x" => @.rank_id: found "3x", expected an integer
        @.rank_id = " 3" => @.rank_id: found " 3", expected an integer
        @.rank_id = "+3" => @.rank_id: found "+3", expected an integer
        @.rank_id = -1 => @.rank_id: found -1, expected an integer
        @.rank_id = => @: "rank_id" is missing
        @.device_id = "16" => @.device_id: found "16", expected an integer from 0 to 15
        @.device_ip = "192.0.*.1" => @.device_ip: found "192.0.*.1", expected an IP address
        @.backup_device_ip = "x" => @.backup_device_ip: found "x", expected an IP address
        @.device_port = "0" => @.device_port: found "0", expected an integer from 1 to 65535
        @.host_port = "65536" => @.host_port: found "65536"
        @.backup_device_port = "0" => @.backup_device_port: found "0"
        @.device_vnic_port = "0" => @.device_vnic_port: found "0"
        @.net_protocol = "udp" => @.net_protocol: found "udp", expected "rdma" or "tcp"
        @ = 3 => @: found 3, expected a JSON object
        @.rank_id = "1" => @.rank_id: "1" appears twice...server_list[0].device[1].rank_id
        @.rank_id = "4" => @.rank_id: found "4", expected a rank from 0 to 3; rank 3 is missing
        @.device_id = "4" => @.device_id: "4" appears twice...server_list[1].device[0].device_id
        @.device_ip = "192.0.2.10" => @.device_ip:...twice...server_list[0].device[0].device_ip
        @.device_ip = "2001:db8::1" => @.device_ip:...cannot mix IPv4 and IPv6
        @.device_ip = "192.0.2.1,192.0.2.2" => @.device_ip:...as many addresses as server_list[0]
        @.device_ip = "" => @: "device_ip" is missing (found ""); servers that only RoCE joins
        @.device_id = "x"; server_list[1].server_id = "ash" => @.device_id: found "x""#;
    assert_refusals(V1_0, "server_list[1].device[1]", cases);
}

#[test]
fn server_fields_are_checked() {
    let long = "x".repeat(65);
    let cases = format!(
        r#"
        server_count = "3" => server_count: found "3", expected 2, the number of entries
        server_list = [] => server_list: found a list of 0, expected a list that is not empty
        @.device = [] => @.device: found a list of 0
        @.server_id = "" => @.server_id: found "", expected a string of 1 to 64 bytes
        @.server_id = "{long}" => @.server_id:...(65 bytes), expected a string of 1 to 64 bytes
        @.server_id = "ash" => @.server_id: "ash" appears twice...server_list[0].server_id
        @.host_ip = "reserve" => @.host_ip: found "reserve", expected an IP address
        {}server_list[0].host_ip = "192.0.2.1" => @: "host_ip" is missing; rank 0 has"#,
        without_ips(2)
    );
    assert_refusals(V1_0, "server_list[1]", &cases);
}

#[test]
fn addresses_are_optional_where_roce_does_not_need_them() {
    let hosts = r#"server_list[0].host_ip = "192.0.2.1"; server_list[1].host_ip = "192.0.2.2""#;
    let [a, b] = roce_ends(&machine_910(V1_0, &(without_ips(2) + hosts)), 0, 2);
    assert_ne!(a, b);
    let one_pod = without_ips(2) + "server_list[2] =; super_pod_list[1] =";
    assert_eq!(machine_910(V1_2, &one_pod).ranks(), 4);
    for (first, second) in [
        ("", "192.0.2.1"),
        ("2001:db8::1", "192.0.2.1"),
        ("192.0.2.1,192.0.2.2", "192.0.2.3,192.0.2.4"),
    ] {
        let edits = format!(
            r#"server_list[1] =; server_count = 1; server_list[0].device[0].device_ip = "{first}";
               server_list[0].device[1].device_ip = "{second}""#
        );
        assert_eq!(machine_910(V1_0, &edits).ranks(), 2);
    }
}

#[test]
fn super_pods_share_hccs() {
    let machine = machine_910(V1_2, r#"server_list[2].device[0].super_device_id = "100""#);
    assert_eq!(places(&machine)[3..5], [(1, 0, 5), (2, 1, 4)]);
    assert_eq!(between(&machine, 0, 1), ["sio 0 HCCS x1"]);
    let in_pod = ["switched 1 HCCS x1", "switched 2 ROCE x1"];
    assert_eq!(between(&machine, 0, 2), in_pod);
    assert_eq!(between(&machine, 0, 4), ["switched 2 ROCE x1"]);
    assert_eq!(roce_ends(&machine, 0, 4), ["192.0.2.10", "192.0.2.30"]);
}

#[test]
fn without_a_pod_list_910_93_servers_meet_over_roce() {
    let v1_2 = machine_910(
        V1_2,
        "super_pod_list =; server_list[0].device[0].super_device_id =",
    );
    let v1_0 = table(&edited(V1_2, r#"version = "1.0""#)).unwrap();
    let v1_0 = Topology::from_rank_table_on(Chip::Ascend910_93, &v1_0, None).unwrap();
    for machine in [v1_2, v1_0] {
        assert_eq!(between(&machine, 0, 1), ["sio 0 HCCS x1"]);
        assert_eq!(between(&machine, 0, 2), ["switched 2 ROCE x1"]);
    }
}

#[test]
fn super_pods_are_checked() {
    let long = "x".repeat(128);
    let cases = format!(
        r#"
        @.super_pod_id = "{long}" => @.super_pod_id:...a string of 1 to 127 bytes
        @.super_pod_id = "north" => @.super_pod_id:...twice...super_pod_list[0].super_pod_id
        @.server_list = => @: "server_list" is missing
        @.server_list[0].server_id = "elm" => @.server_list[0].server_id: found "elm"
        @.server_list[0].server_id = "ash" => @.server_list[0]...twice...super_pod_list[0].server
        @ = => server_list[2].server_id: found "cedar", expected a server that super_pod_list
        server_list[1].device[0].super_device_id = => server_list[1].device[0]: "super_device_id"
        server_list[1].device[0].super_device_id = 4294967296 => server_list[1]...to 4294967295
        server_list[1].device[0].super_device_id = 100 => server_list[1]...twice...server_list[0]
        server_list[2].device[0].device_ip = => server_list[2].device[0]: "device_ip" is missing"#
    );
    assert_refusals(V1_2, "super_pod_list[1]", &cases);
}

#[test]
fn a_format_for_another_chip_is_refused_naming_both() {
    for (file, chip, expected) in [
        (
            V1_0,
            Chip::Ascend950,
            "1.0 is for the 910b, not for the 950",
        ),
        (
            V1_2,
            Chip::Ascend910B,
            "1.2 is for the 910-93, not for the 910b",
        ),
        (
            LAB,
            Chip::Ascend910_93,
            "group_list is for the 910b, not for the 910-93",
        ),
        (
            V2_0,
            Chip::Ascend910B,
            "2.0 is for the 950, not for the 910b",
        ),
    ] {
        let error = Topology::from_rank_table_on(chip, &RankTable::load(file).unwrap(), None);
        assert!(error.unwrap_err().to_string().ends_with(expected));
    }
    let (table, wiring) = (RankTable::load(V1_0), TopoFile::load(WIRING));
    let error = Topology::from_rank_table(&table.unwrap(), Some(&wiring.unwrap()));
    assert!(error.unwrap_err().to_string().ends_with("2.0, not 1.0"));
}

#[test]
fn the_lab_form_gives_ranks_and_its_groups_merge() {
    assert_eq!(places(&machine_910(LAB, "")), [(0, 0, 9), (0, 0, 2)]);
    let mut json = edited(LAB, "group_count = 2");
    let other = r#"group_list[0].instance_list[0].rank_id = 2;
        group_list[0].instance_list[0].server_id = "elm"; group_list[0].instance_list[1] =;
        group_list[0].instance_count = 1; group_list[0].device_num = 1"#;
    let other = edited(LAB, other)["group_list"][0].take();
    json["group_list"].as_array_mut().unwrap().push(other);
    let clash = table(&json).unwrap_err();
    assert_eq!(clash.place(), "group_list[1].group_name");
    json["group_list"][1]["group_name"] = json!("second");
    assert_eq!(table(&json).unwrap().placement().servers()[1].ranks, [2]);
}

#[test]
fn the_lab_form_is_checked() {
    let cases = r#"
        para_plane_nic_location = "host" => para_plane_nic_location: found "host"
        deploy_mode = => "deploy_mode" is missing; a group_list with rank ids needs it
        group_count = "2" => group_count: found "2", expected 1
        @.group_name = => @: "group_name" is missing
        @.instance_count = "3" => @.instance_count: found "3", expected 2
        @.device_num = "1" => @.device_num: found "1", expected 2
        @.server_num = "3" => @.server_num: found "3", expected...1, 2, 4, 8 or 16
        @.server_num = "0" => @.server_num: found "0"
        @.instance_list[0].devices = [{}, {}] => @.instance_list[0].devices:...exactly 1
        @.instance_list[0].server_id = "" => @.instance_list[0].server_id: found ""
        @.instance_list[0].devices[0].device_ip = "x" => @.instance_list[0]...an IP address
        @.instance_list[0].rank_id = "0" => @.instance_list[1].rank_id:...twice"#;
    assert_refusals(LAB, "group_list[0]", cases);
}

#[test]
fn the_cloud_form_ranks_by_the_bytes_of_server_id_then_by_device() {
    let machine = machine_910(CLOUD, "");
    assert_eq!(
        places(&machine),
        [(0, 0, 3), (0, 0, 5), (0, 0, 7), (1, 0, 1)]
    );
    assert_eq!(machine.placement().servers()[0].id, "10.0.0.10");
    assert_eq!(roce_ends(&machine, 0, 3), ["192.0.2.3", "192.0.2.1"]);
}

#[test]
fn the_cloud_form_is_checked() {
    let cases = r#"
        group_list[0].device_count = "3" => group_list[0].device_count: found "3", expected 4
        @.pod_name = => @: "pod_name" is missing
        @.pod_name = "p" => @.pod_name: "p" appears twice...instance_list[0].pod_name
        @.devices = [] => @.devices: found a list of 0
        @.devices[0].device_id = "8" => @.devices[0].device_id:...from 0 to 7
        @.devices[0].device_id = "7" => @.devices[0].device_id:...twice on one server
        @.devices[0].device_ip = "x" => @.devices[0].device_ip: found "x""#;
    assert_refusals(CLOUD, "group_list[0].instance_list[2]", cases);
    let lone = r#"@.instance_list[2] =; @.instance_list[1] =; @.instance_count = 1;
                  @.device_count = 1; @.instance_list[0].devices[0].device_ip = "unread""#;
    assert_eq!(
        machine_910(CLOUD, &lone.replace('@', "group_list[0]")).ranks(),
        1
    );
}

#[test]
fn a_table_holds_up_to_65536_ranks() {
    let parse = |ranks: u32| {
        let device = |rank: u32| {
            let (id, ip) = (rank % 16, std::net::Ipv4Addr::from(rank));
            format!(r#"{{"rank_id": {rank}, "device_id": {id}, "device_ip": "{ip}"}}"#)
        };
        let server = |first: u32| {
            let devices = Vec::from_iter((first..ranks.min(first + 16)).map(device)).join(",");
            format!(r#"{{"server_id": {first}, "device": [{devices}]}}"#)
        };
        let servers = Vec::from_iter((0..ranks).step_by(16).map(server)).join(",");
        let head = r#""status": "completed", "version": "1.0""#;
        RankTable::parse(format!(r#"{{{head}, "server_list": [{servers}]}}"#).as_bytes())
    };
    let machine = Topology::from_rank_table(&parse(65536).unwrap(), None).unwrap();
    assert_eq!(roce_ends(&machine, 65535, 0), ["0.0.255.255", "0.0.0.0"]);
    let expected = "server_list: found 65537 ranks, expected at most 65536";
    assert_eq!(parse(65537).unwrap_err().to_string(), expected);
}
