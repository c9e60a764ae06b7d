//! The standard machines.

use std::collections::HashMap;

use jumar::topology::{MAX_RANKS, Preset, Shape, Topology};
use jumar_tables::Chip;

use super::fixtures::{between, places};

fn preset(preset: Preset, ranks: usize) -> Topology {
    Topology::preset(preset, ranks).unwrap()
}

#[test]
fn each_chip_has_a_preset_of_its_name() {
    for &chip in Chip::ALL {
        let default = Preset::for_chip(chip);
        assert_eq!((default.chip(), default.name()), (chip, chip.name()));
        assert_eq!(preset(default, 1).chip(), chip);
    }
}

#[test]
fn the_950_is_meshes_of_8_in_pods_of_32() {
    let machine = preset(Preset::Ascend950, 259);
    assert_eq!(places(&machine)[255..257], [(31, 0, 7), (32, 1, 0)]);
    assert_eq!(between(&machine, 0, 7), ["direct 0 UB_CTP+UB_MEM x1"]);
    assert_eq!(between(&machine, 0, 255), ["switched 1 UB_CTP+UB_MEM x8"]);
    assert_eq!(between(&machine, 255, 256), ["switched 2 UB_TP x1"]);
    assert_eq!(machine.direct_links().count(), 32 * 28 + 3);
    let switches = machine.switches();
    let sizes: Vec<_> = switches
        .iter()
        .map(|s| (s.layer, s.members.len()))
        .collect();
    assert_eq!(sizes, [(1, 256), (2, 259)]);
    assert_eq!(machine.shape(0), Shape::Mesh1D);
}

#[test]
fn the_910b_is_meshes_of_8_on_roce() {
    let machine = preset(Preset::Ascend910B, 4096);
    assert_eq!(places(&machine)[4095], (511, 0, 7));
    assert_eq!(between(&machine, 0, 7), ["direct 0 HCCS x1"]);
    assert_eq!(between(&machine, 0, 9), ["switched 1 ROCE x1"]);
}

#[test]
fn the_910_93_is_packages_on_switches_in_pods_of_48() {
    let machine = preset(Preset::Ascend910_93, 769);
    assert_eq!(places(&machine)[767..], [(47, 0, 15), (48, 1, 0)]);
    assert_eq!(between(&machine, 2, 3), ["sio 0 HCCS x1"]);
    assert_eq!(between(&machine, 1, 2), ["switched 0 HCCS x1"]);
    let in_pod = ["switched 1 HCCS x1", "switched 2 ROCE x1"];
    assert_eq!(between(&machine, 0, 767), in_pod);
    assert_eq!(between(&machine, 0, 768), ["switched 2 ROCE x1"]);
    assert_eq!(machine.shape(0), Shape::Mesh1DClos);
}

#[test]
fn a_full_server_has_the_links_of_its_product() {
    for (name, devices, direct, switch) in [
        ("950", 8, 28, None),
        ("950-pod", 64, 8 * 28, Some((0, 8))),
        ("950-4x4", 16, 4 * 6, Some((0, 4))),
        ("950-16", 16, 120, None),
        ("950-clos", 16, 0, Some((1, 8))),
        ("950-2d", 64, 448, Some((0, 4))),
        ("910b", 8, 28, None),
        ("910b-16", 16, 2 * 28, Some((0, 1))),
        ("910-93", 16, 8, Some((0, 1))),
    ] {
        let found = *Preset::ALL.iter().find(|it| it.name() == name).unwrap();
        assert!(name.starts_with(found.chip().name()));
        assert_eq!(found.ranks_per_server(), devices, "{name}");
        let machine = preset(found, devices);
        assert_eq!(machine.direct_links().count(), direct, "{name}");
        let switches = machine.switches().into_iter();
        let switches = switches.map(|it| (it.layer, it.ports, it.members.len()));
        let expected = switch.map(|(layer, ports)| (layer, ports, devices));
        assert_eq!(Vec::from_iter(switches), expected.as_slice(), "{name}");
        assert_eq!(places(&preset(found, devices + 1))[devices], (1, 0, 0));
    }
}

#[test]
fn the_modules_of_the_910b_16_meet_over_pcie() {
    let machine = preset(Preset::Ascend910B16, 32);
    assert_eq!(between(&machine, 8, 15), ["direct 0 HCCS x1"]);
    assert_eq!(between(&machine, 7, 8), ["switched 0 PCIE x1"]);
    assert_eq!(between(&machine, 15, 16), ["switched 1 ROCE x1"]);
}

#[test]
fn the_950_pod_is_boards_of_8_on_three_layers_of_switches() {
    let machine = preset(Preset::Ascend950Pod, 2049);
    let in_rack = "switched 0 UB_CTP+UB_MEM x8";
    assert_eq!(
        between(&machine, 8, 15),
        ["direct 0 UB_CTP+UB_MEM x1", in_rack]
    );
    assert_eq!(between(&machine, 7, 8), [in_rack]);
    assert_eq!(between(&machine, 63, 64), ["switched 1 UB_CTP+UB_MEM x8"]);
    assert_eq!(between(&machine, 0, 2048), ["switched 2 UB_TP x4"]);
}

#[test]
fn the_950_2d_has_a_mesh_in_each_row_and_column() {
    let machine = preset(Preset::Ascend950Mesh2D, 64);
    let (x, y) = ((16..24).collect(), (3..64).step_by(8).collect());
    assert_eq!(machine.shape(19), Shape::Mesh2D { x, y });
    assert_eq!(between(&machine, 0, 9), ["switched 0 UB_CTP+UB_MEM x4"]);
}

#[test]
fn dims_are_the_grid_of_the_950_2d_alone() {
    let shaped = |preset, dims: &str| Topology::preset_for_dims(preset, &dims.parse().unwrap());
    let machine = shaped(Preset::Ascend950Mesh2D, "3x2x2").unwrap();
    assert_eq!(
        places(&machine)[2..7],
        [(0, 0, 2), (0, 0, 8), (0, 0, 9), (0, 0, 10), (1, 0, 0)]
    );
    let (x, y) = (vec![9, 10, 11], vec![7, 10]);
    assert_eq!(machine.shape(10), Shape::Mesh2D { x, y });
    assert_eq!(machine.direct_links().count(), 2 * (2 * 3 + 3));
    let error = shaped(Preset::Ascend950Mesh2D, "2x9").unwrap_err();
    assert_eq!(
        error.to_string(),
        "the grid of 950-2d is at most 8x8, not 2x9"
    );
    let plain = shaped(Preset::Ascend950, "2x9").unwrap();
    assert_eq!(plain.digest(), preset(Preset::Ascend950, 18).digest());
}

#[test]
fn every_pair_of_every_preset_has_a_link_beyond_a_super_pod_too() {
    for &name in Preset::ALL {
        let machine = preset(name, 2100);
        assert!(
            (0..2100).all(|peer| peer == 9 || !machine.links(9, peer).is_empty()),
            "{name}"
        );
    }
}

#[test]
fn rank_counts_run_from_1_to_65536() {
    for ranks in [0, MAX_RANKS + 1, usize::MAX] {
        let message = Topology::preset(Preset::Ascend950, ranks).unwrap_err();
        let expected = format!("a machine has 1 to 65536 ranks, not {ranks}");
        assert_eq!(message.to_string(), expected);
    }
    let largest = preset(Preset::Ascend950, 65536);
    assert!(largest.is_complete());
    assert_eq!(largest.neighbours(65535).count(), 65535);
    let link = &largest.links(65535, 0)[0];
    assert_ne!(link.local, link.remote);
}

#[test]
fn oneself_and_ranks_out_of_range_have_no_links() {
    let machine = preset(Preset::Ascend950, 3);
    for (a, b) in [(1, 1), (0, 3), (usize::MAX, 0)] {
        assert_eq!(machine.links(a, b), []);
    }
    assert_eq!(Vec::from_iter(machine.neighbours(1)), [0, 2]);
    assert_eq!(machine.neighbours(3).count(), 0);
}

#[test]
fn each_port_has_its_own_address_and_both_ends_agree() {
    for &name in Preset::ALL {
        let machine = preset(name, 35);
        let mut owners = HashMap::new();
        for (a, b) in (0..35).flat_map(|a| machine.neighbours(a).map(move |b| (a, b))) {
            let (out, back) = (machine.links(a, b), machine.links(b, a));
            assert!(!out.is_empty() && out.len() == back.len());
            for (out, back) in out.iter().zip(back) {
                assert_eq!((out.local, out.remote), (back.remote, back.local));
                let peer = (out.kind.name() != "switched").then_some(b);
                let port = (a, out.layer, peer);
                assert_eq!(*owners.entry(out.local.eid()).or_insert(port), port);
            }
        }
    }
}

#[test]
fn the_digest_tells_chips_and_sizes_apart() {
    let digest = |name, ranks| preset(name, ranks).digest();
    assert_eq!(digest(Preset::Ascend950, 8), digest(Preset::Ascend950, 8));
    assert_ne!(digest(Preset::Ascend950, 8), digest(Preset::Ascend950, 7));
    assert_ne!(digest(Preset::Ascend950, 8), digest(Preset::Ascend910B, 8));
}
