//! Link data, and the context of a UB connection.
#![allow(unsafe_code)]

use std::sync::Arc;

use jumar_hal::ErrorKind::{self, InvalidArgument, NotFound, Runtime, Unsupported};
use jumar_hal::net::{
    Address, AddressKind, CommProtocol, Deployment, Direction, Endpoint, LinkData, LinkProtocol,
    Location, LocationKind, UbContext, VnicCache,
};
use jumar_hal::{MockDevice, Npu, Result, UbPort};
use mockall::predicate::eq;

use crate::{address, assert_fails};

fn pair(protocol: CommProtocol) -> [Endpoint; 2] {
    [("192.168.1.10", 5), ("2001:db8::1", 6)]
        .map(|(ip, id)| Endpoint::new(protocol, address(ip), Location::device(id)))
}

fn link(protocol: CommProtocol) -> LinkData {
    let [local, remote] = pair(protocol);
    LinkData::from_endpoints(&local, &remote).unwrap()
}

/// A device that takes no calls.
fn silent_npu() -> Npu {
    // SAFETY: a scripted device runs nothing, and hands out no pinned memory.
    unsafe { Npu::new(Arc::new(MockDevice::new())) }
}

/// A cache whose device expects each of these look-ups once, in order.
fn vnics(answers: &[(u32, Result<&str>)]) -> VnicCache {
    let mut device = MockDevice::new();
    for (id, answer) in answers.iter().cloned() {
        let expectation = device.expect_vnic_address().with(eq(id)).once();
        expectation.return_const(answer.map(|ip| address(ip).ip()));
    }
    // SAFETY: a scripted device runs nothing, and hands out no pinned memory.
    VnicCache::new(&unsafe { Npu::new(Arc::new(device)) })
}

fn ends(link: &LinkData) -> [(u32, Address, u32); 2] {
    [link.local, link.remote].map(|end| (end.rank, end.address, end.device_id))
}

#[test]
fn plain_link_takes_ranks_from_physical_ids() {
    let link = link(CommProtocol::UB_CTP);
    assert_eq!(
        (link.deployment, link.protocol),
        (Deployment::DeviceNet, LinkProtocol::UbCtp)
    );
    assert_eq!(
        ends(&link),
        [
            (5, address("192.168.1.10"), 0),
            (6, address("2001:db8::1"), 0)
        ]
    );
    assert_eq!(
        (link.reuse_index, link.hops, link.direction, link.local_die),
        (0, 0, None, 0)
    );
    assert_eq!((link.port_group_size, link.is_full_mesh), (1, false));
    let reused = link.with_reuse_index(3);
    assert_eq!((reused.reuse_index, reused.local.device_id), (3, 0));
}

#[test]
fn only_the_local_endpoint_decides_deployment_and_protocol() {
    let [mut local, mut remote] = pair(CommProtocol::ROCE);
    local.location = Location::host(11);
    (remote.protocol, remote.location.kind) = (CommProtocol::RESERVED, LocationKind::RESERVED);
    let link = LinkData::from_endpoints(&local, &remote).unwrap();
    assert_eq!(
        (link.deployment, link.protocol),
        (Deployment::HostNet, LinkProtocol::Roce)
    );
    assert_eq!((link.local.rank, link.remote.rank), (11, 6));
}

#[test]
fn link_reports_the_first_flaw_of_its_endpoints() {
    let ([good, peer], mut local, mut remote) =
        (pair(CommProtocol::ROCE), Endpoint::BLANK, Endpoint::BLANK);
    let link = LinkData::from_endpoints;
    assert_fails(link(&local, &remote), InvalidArgument, "location kind -1");
    local.location.kind = LocationKind(2);
    assert_fails(link(&local, &remote), InvalidArgument, "location kind 2");
    local.location = good.location;
    assert_fails(
        link(&local, &remote),
        InvalidArgument,
        "local endpoint: protocol -1",
    );
    local.protocol = good.protocol;
    assert_fails(
        link(&local, &remote),
        Unsupported,
        "local endpoint: address kind -1",
    );
    local.address = good.address;
    assert_fails(
        link(&local, &remote),
        Unsupported,
        "remote endpoint: address kind -1",
    );
    remote.address = peer.address;
    link(&local, &remote).unwrap();
}

#[test]
fn link_with_ranks_keeps_its_addresses_unless_it_is_pcie() {
    let link = link(CommProtocol::UB_TP).with_reuse_index(2);
    let link = link.with_ranks([8, 9], [1, 2], &vnics(&[])).unwrap();
    assert_eq!(
        ends(&link),
        [
            (8, address("192.168.1.10"), 1),
            (9, address("2001:db8::1"), 2)
        ]
    );
    assert_eq!(link.reuse_index, 2);
}

#[test]
fn pcie_links_look_up_each_virtual_nic_once() {
    let vnics = vnics(&[
        (1, Ok("10.0.0.1")),
        (2, Ok("10.0.0.2")),
        (3, Ok("10.0.0.3")),
    ]);
    for (peer, ip) in [(2, "10.0.0.2"), (3, "10.0.0.3"), (2, "10.0.0.2")] {
        let link = link(CommProtocol::PCIE).with_ranks([8, 9], [1, peer], &vnics);
        assert_eq!(
            ends(&link.unwrap()),
            [(8, address("10.0.0.1"), 1), (9, address(ip), peer)]
        );
    }
}

#[test]
fn a_missing_virtual_nic_is_an_error_that_is_not_cached() {
    let down = Err(ErrorKind::Network.because("down"));
    let vnics = vnics(&[
        (1, Ok("10.0.0.1")),
        (2, Ok("0.0.0.0")),
        (2, down),
        (2, Ok("10.0.0.2")),
    ]);
    let link = || link(CommProtocol::PCIE).with_ranks([0, 1], [1, 2], &vnics);
    assert_fails(link(), NotFound, "virtual NIC of device 2 has no address");
    assert_fails(link(), ErrorKind::Network, "virtual NIC of device 2: down");
    assert_eq!(link().unwrap().remote.address, address("10.0.0.2"));
}

#[test]
fn default_link_is_host_roce_between_blank_ends() {
    let link = LinkData::default();
    assert_eq!(
        (link.deployment, link.protocol, link.reuse_index),
        (Deployment::HostNet, LinkProtocol::Roce, 0)
    );
    assert_eq!(ends(&link), [(0, address("0.0.0.0"), 0); 2]);
}

#[test]
fn device_pcie_is_p2p_only_in_a_topology() {
    let deployments = [
        Deployment::in_topology(LinkProtocol::Pcie, false),
        link(CommProtocol::PCIE).deployment,
        Deployment::in_topology(LinkProtocol::UbCtp, false),
        Deployment::in_topology(LinkProtocol::Roce, true),
    ];
    let expected = [(0, "P2P"), (1, "DEV_NET"), (1, "DEV_NET"), (2, "HOST_NET")];
    assert_eq!(
        deployments.map(|found| (found as u32, found.name())),
        expected
    );
}

#[test]
fn link_equality_leaves_out_device_ids_and_the_die() {
    let survives = |change: fn(&mut LinkData)| {
        let mut changed = LinkData::default();
        change(&mut changed);
        changed == LinkData::default()
    };
    assert!(survives(|link| link.local.device_id = 1));
    assert!(survives(|link| link.remote.device_id = 1));
    assert!(survives(|link| link.local_die = 1));
    assert!(!survives(|link| link.deployment = Deployment::P2p));
    assert!(!survives(|link| link.protocol = LinkProtocol::Tcp));
    assert!(!survives(|link| link.local.rank = 1));
    assert!(!survives(|link| link.remote.rank = 1));
    assert!(!survives(|link| link.local.address = address("::")));
    assert!(!survives(|link| link.remote.address = address("::")));
    assert!(!survives(|link| link.reuse_index = 1));
    assert!(!survives(|link| link.hops = 1));
    assert!(!survives(|link| link.direction = Some(Direction::Both)));
    assert!(!survives(|link| link.port_group_size = 2));
    assert!(!survives(|link| link.is_full_mesh = true));
}

#[test]
fn link_prints_as_the_vendor_does() {
    let link = link(CommProtocol::UB_CTP).with_ranks([0, 1], [0, 1], &vnics(&[]));
    assert_eq!(
        link.unwrap().to_string(),
        "LinkData:type=PortDeploymentType::DEV_NET, protocol=LinkProtocol::UB_CTP, localRankId=0, \
         localAddr=IpAddress[0000:0000:0000:0000:0000:0000:c0a8:010a, AF=IPv4, addr=192.168.1.10], \
         remoteRankId=1, remoteAddr=IpAddress[2001:0db8:0000:0000:0000:0000:0000:0001, AF=IPv6, \
         addr=2001:db8::1, scopeId=0x0], reuseIdx=0"
    );
}

#[test]
fn context_keeps_qos_up_to_7_and_makes_the_rest_4() {
    let ([local, remote], npu) = (pair(CommProtocol::UB_RTP), silent_npu());
    for (asked, qos) in (0..8).zip(0..).chain([(8, 4), (256, 4), (0xffff_ffff, 4)]) {
        let (context, device) =
            UbContext::from_endpoints(&local, &remote, asked, || Ok(npu.clone())).unwrap();
        assert!(device == npu);
        assert_eq!(
            (context.protocol(), context.qos(), context.depth()),
            (LinkProtocol::UbRtp, qos, None)
        );
        assert_eq!(
            [context.local(), context.remote()],
            ["192.168.1.10", "2001:db8::1"].map(address)
        );
    }
}

#[test]
fn context_reports_its_first_failing_step() {
    let ([good, peer], mut local, mut remote) =
        (pair(CommProtocol::UB_CTP), Endpoint::BLANK, Endpoint::BLANK);
    let context = |local: &Endpoint, remote: &Endpoint| {
        UbContext::from_endpoints(local, remote, 0, || Err(NotFound.because("none is set")))
    };
    assert_fails(context(&local, &remote), InvalidArgument, "protocol -1");
    (local.protocol, local.address.kind) = (good.protocol, AddressKind::ID);
    assert_fails(
        context(&local, &remote),
        Unsupported,
        "local endpoint: address kind 2",
    );
    local.address = good.address;
    assert_fails(
        context(&local, &remote),
        Unsupported,
        "remote endpoint: address kind -1",
    );
    remote.address = peer.address;
    assert_fails(
        context(&local, &remote),
        Runtime,
        "current device: none is set",
    );
}

#[test]
fn context_accepts_a_protocol_that_has_no_tp() {
    let [local, remote] = pair(CommProtocol::ROCE);
    let (context, _) = UbContext::from_endpoints(&local, &remote, 0, || Ok(silent_npu())).unwrap();
    assert_fails(context.tp_key(), Unsupported, "ROCE has no transport paths");
}

#[test]
fn a_depth_that_is_set_lies_between_16_and_the_ports_limit() {
    let context = UbContext::new(LinkProtocol::UbCtp, address("::1"), address("::2"));
    let check = |depth| context.with_depth(depth).check_depth(&UbPort::new(1024));
    for depth in [16, 17, 1024, 0xffff_ffff] {
        check(depth).unwrap();
    }
    for depth in [0, 15, 1025, 0xffff_fffe] {
        let words = format!("depth {depth} is out of range: expected 16 to 1024");
        assert_fails(check(depth), InvalidArgument, &words);
    }
    assert_eq!(context.with_depth(16).with_depth(0xffff_ffff).depth(), None);
}
