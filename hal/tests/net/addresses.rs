//! Addresses, endpoints and protocols.

use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;

use jumar_hal::ErrorKind::{InvalidArgument, NotFound, Unsupported};
use jumar_hal::TpProtocol;
use jumar_hal::net::{
    Address, AddressKind, CommAddr, CommProtocol, Eid, Endpoint, LinkProtocol, Location, PortClass,
};

use crate::{address, assert_fails};

const EID: &str = "000000000000002000100000df001001";
const EID_BYTES: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0x20, 0, 0x10, 0, 0, 0xdf, 0, 0x10, 1];

/// An address whose unused bytes are `filler`.
fn raw(kind: i32, used: &[u8], filler: u8) -> CommAddr {
    let mut bytes = [filler; 36];
    bytes[..used.len()].copy_from_slice(used);
    CommAddr {
        kind: AddressKind(kind),
        bytes,
    }
}

fn from_eid(hex: &str) -> Address {
    hex.parse::<Eid>().unwrap().into()
}

#[test]
fn endpoint_has_the_vendors_layout() {
    assert_eq!(
        [
            size_of::<Endpoint>(),
            size_of::<CommAddr>(),
            size_of::<Location>()
        ],
        [160, 40, 64]
    );
    let ids = [
        offset_of!(Location, super_device_id),
        offset_of!(Location, server_index),
        offset_of!(Location, super_pod_index),
    ];
    assert_eq!(ids, [8, 12, 16]);
    let endpoint = Endpoint::new(CommProtocol::UBOE, address("::a00:1"), Location::host(9));
    let bytes = bytes_of(endpoint);
    assert_eq!(bytes[..8], [7, 0, 0, 0, 1, 0, 0, 0]);
    assert_eq!(bytes[20..24], [10, 0, 0, 1]);
    assert_eq!(bytes[44..52], [1, 0, 0, 0, 9, 0, 0, 0]);
    let on_device = Endpoint::new(CommProtocol::UBOE, address("::a00:1"), Location::device(3));
    assert_eq!(bytes_of(on_device)[44..52], [0, 0, 0, 0, 3, 0, 0, 0]);
}

/// As a C program sees it.
#[allow(unsafe_code)]
fn bytes_of(endpoint: Endpoint) -> [u8; 160] {
    // SAFETY: its fields are words and arrays of whole words' length, so it has no padding.
    unsafe { std::mem::transmute(endpoint) }
}

#[test]
fn every_kind_of_a_blank_endpoint_is_minus_one() {
    let blank = Endpoint::BLANK;
    assert_eq!(bytes_of(blank), [0xff; 160]);
    assert_eq!(
        [
            blank.protocol.0,
            blank.address.kind.0,
            blank.location.kind.0
        ],
        [-1; 3]
    );
}

#[test]
fn kinds_have_the_vendors_names_and_address_types() {
    for (kind, name, address_type) in [
        (0, "COMM_ADDR_TYPE_IP_V4", Ok(0)),
        (1, "COMM_ADDR_TYPE_IP_V6", Ok(1)),
        (2, "COMM_ADDR_TYPE_ID", Err(NotFound)),
        (3, "COMM_ADDR_TYPE_EID", Err(NotFound)),
        (-1, "COMM_ADDR_TYPE_RESERVED", Err(NotFound)),
        (4, "UNKNOWN_COMM_ADDR_TYPE", Err(NotFound)),
    ] {
        assert_eq!(AddressKind(kind).name(), name);
        assert_eq!(
            AddressKind(kind)
                .hccl_address_type()
                .map_err(|error| error.kind()),
            address_type
        );
    }
}

#[test]
fn ipv4_converts_with_no_ffff_in_its_eid() {
    let converted = Address::try_from(raw(0, &[192, 168, 1, 10], 0xff)).unwrap();
    assert!(converted.ip().is_ipv4());
    assert_eq!(
        converted.eid().0,
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 192, 168, 1, 10]
    );
    assert_eq!(CommAddr::from(converted), raw(0, &[192, 168, 1, 10], 0));
}

#[test]
fn ipv6_and_eid_both_convert_to_ipv6_and_come_back_as_it() {
    for kind in [1, 3] {
        let converted = Address::try_from(raw(kind, &EID_BYTES, 0xff)).unwrap();
        assert!(converted.ip().is_ipv6());
        assert_eq!((converted.eid().0, converted.scope_id()), (EID_BYTES, 0));
        assert_eq!(CommAddr::from(converted), raw(1, &EID_BYTES, 0));
    }
    assert_eq!(CommAddr::from(Eid(EID_BYTES)), raw(3, &EID_BYTES, 0));
}

#[test]
fn other_kinds_are_refused_by_number_and_name() {
    for (kind, words) in [
        (2, "2 (COMM_ADDR_TYPE_ID) is not supported"),
        (-1, "-1 (COMM_ADDR_TYPE_RESERVED) is not supported"),
        (4, "4 (UNKNOWN_COMM_ADDR_TYPE) is invalid"),
        (-2, "-2 (UNKNOWN_COMM_ADDR_TYPE) is invalid"),
    ] {
        assert_fails(Address::try_from(raw(kind, &[], 1)), Unsupported, words);
    }
}

#[test]
fn comm_addrs_compare_the_bytes_that_their_kind_uses() {
    for (kind, len) in [(0, 4), (1, 16), (2, 4), (3, 16)] {
        let used = &[7; 16][..len];
        assert_eq!(raw(kind, used, 0), raw(kind, used, 1));
        assert_ne!(raw(kind, &used[1..], 0), raw(kind, &used[1..], 1));
    }
    assert_eq!(raw(-1, &[], 0), raw(-1, &[], 1));
    assert_ne!(raw(1, &EID_BYTES, 0), raw(3, &EID_BYTES, 0));
}

#[test]
fn an_eid_equals_its_ipv6_address_and_never_an_ipv4_one() {
    assert_eq!(from_eid(EID), address("::20:10:0:df00:1001"));
    let (eid, ipv4) = (
        from_eid("000000000000000000000000c0a8010a"),
        address("192.168.1.10"),
    );
    assert_eq!(eid.eid(), ipv4.eid());
    assert_ne!(eid, ipv4);
}

#[test]
fn addresses_sort_by_family_then_bytes() {
    let sorted = [
        "9.0.0.255",
        "10.0.0.1",
        "255.0.0.0",
        "::",
        "::ff",
        "::100",
        "1::",
    ]
    .map(address);
    assert!(sorted.is_sorted_by(|a, b| a < b));
}

#[test]
fn scope_id_is_printed_but_never_compared() {
    let (plain, hasher) = (address("fe80::1"), RandomState::new());
    let scoped = plain.with_scope_id(26);
    assert_eq!(plain, scoped);
    assert!(plain.cmp(&scoped).is_eq());
    assert_eq!(hasher.hash_one(plain), hasher.hash_one(scoped));
    assert!(scoped.to_string().ends_with("addr=fe80::1, scopeId=0x1a]"));
}

#[test]
fn only_the_default_address_is_invalid() {
    assert_eq!(Address::default(), address("0.0.0.0"));
    let valid = ["0.0.0.0", "0.0.0.1", "::"].map(|text| address(text).is_valid());
    assert_eq!(valid, [false, true, true]);
}

#[test]
fn addresses_print_as_the_vendor_does() {
    for (address, printed) in [
        (
            address("192.168.1.10"),
            "IpAddress[0000:0000:0000:0000:0000:0000:c0a8:010a, AF=IPv4, addr=192.168.1.10]",
        ),
        (
            address("2001:db8::1"),
            "IpAddress[2001:0db8:0000:0000:0000:0000:0000:0001, AF=IPv6, addr=2001:db8::1, scopeId=0x0]",
        ),
        (
            from_eid(EID),
            "IpAddress[0000:0000:0000:0020:0010:0000:df00:1001, AF=IPv6, addr=::20:10:0:df00:1001, scopeId=0x0]",
        ),
        (
            from_eid("000000000000000000000000c0a8010a"),
            "IpAddress[0000:0000:0000:0000:0000:0000:c0a8:010a, AF=IPv6, addr=::192.168.1.10, scopeId=0x0]",
        ),
    ] {
        assert_eq!(address.to_string(), printed);
    }
    let reversed = Eid(EID_BYTES).reversed();
    assert_eq!(
        reversed.to_string(),
        "0110:00df:0000:1000:2000:0000:0000:0000"
    );
}

#[test]
fn dotted_quads_appear_where_glibc_puts_them() {
    for text in [
        "::",
        "::1",
        "::ffff",
        "::0.1.0.0",
        "::ffff:1.2.3.4",
        "::1:102:304",
        "1:0:1:0:1::",
    ] {
        let printed = address(text).to_string();
        assert!(printed.contains(&format!("addr={text},")), "{printed}");
    }
}

#[test]
fn an_eid_is_exactly_32_hex_digits() {
    assert_eq!(EID.parse(), Ok(Eid(EID_BYTES)));
    assert_eq!(EID.to_uppercase().parse(), Ok(Eid(EID_BYTES)));
    let printed = Eid(EID_BYTES).to_string();
    assert_eq!(address(&printed).eid().0, EID_BYTES);
    let spoilt = |start: &str| format!("{start}{}", &EID[2..]);
    let bad = ["0", "000", "0x", "+0", "g0", "é"].map(spoilt);
    for text in bad.into_iter().chain([printed, String::new()]) {
        assert_fails(
            text.parse::<Eid>(),
            InvalidArgument,
            &format!("{text:?} is not an EID"),
        );
    }
}

#[test]
fn malformed_addresses_are_refused_as_the_family_they_resemble() {
    for text in [
        "",
        "1.2.3",
        "1.2.3.4.5",
        "1.2.3.256",
        "1.2.3.04",
        " 1.2.3.4",
        "1.2.3.4:5",
        EID,
    ] {
        assert_fails(
            text.parse::<Address>(),
            InvalidArgument,
            &format!("{text:?} is not an IPv4"),
        );
    }
    for text in [
        "fe80::1%eth0",
        "fe80::1%1",
        "1::2::3",
        "1:2:3",
        "::12345",
        "[::1]",
    ] {
        assert_fails(
            text.parse::<Address>(),
            InvalidArgument,
            &format!("{text:?} is not an IPv6"),
        );
    }
    let error = "é".repeat(10_000).parse::<Address>().unwrap_err();
    assert!(error.to_string().len() < 300);
}

#[test]
fn protocols_map_to_links_ports_and_tps() {
    use PortClass::{HccsPcie, Rdma, Ub};
    for (protocol, number, name, value, class, tp) in [
        (CommProtocol::HCCS, 0, "HCCS", 3, None, None),
        (CommProtocol::ROCE, 1, "ROCE", 2, Some(Rdma), None),
        (CommProtocol::PCIE, 2, "PCIE", 6, Some(HccsPcie), None),
        (
            CommProtocol::UB_CTP,
            4,
            "UB_CTP",
            0,
            Some(Ub),
            Some(TpProtocol::Ctp),
        ),
        (
            CommProtocol::UB_TP,
            5,
            "UB_TP",
            1,
            Some(Ub),
            Some(TpProtocol::Tp),
        ),
        (CommProtocol::UB_MEM, 6, "UB_MEM", 5, Some(Ub), None),
        (
            CommProtocol::UBOE,
            7,
            "UBOE",
            7,
            Some(Ub),
            Some(TpProtocol::Uboe),
        ),
        (
            CommProtocol::UB_RTP,
            9,
            "UB_RTP",
            8,
            Some(Ub),
            Some(TpProtocol::UbRtp),
        ),
    ] {
        let link = LinkProtocol::try_from(protocol).unwrap();
        assert_eq!(
            (protocol.0, link.name(), link as u32, link.port_class()),
            (number, name, value, class)
        );
        assert_eq!(
            TpProtocol::try_from(link).map_err(|error| error.kind()),
            tp.ok_or(Unsupported)
        );
    }
    assert_eq!(LinkProtocol::Tcp as u32, 4);
}

#[test]
fn other_protocols_are_refused_by_number() {
    let named = [
        CommProtocol::SIO,
        CommProtocol::HCCS_ONLY,
        CommProtocol::RESERVED,
    ];
    assert_eq!(named.map(|protocol| protocol.0), [3, 8, -1]);
    for number in [3, 8, -1, 10, i32::MIN] {
        let link = LinkProtocol::try_from(CommProtocol(number));
        assert_fails(link, InvalidArgument, &format!("protocol {number} "));
    }
}
