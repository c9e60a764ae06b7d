//! From a QoS to a service level and a DSCP.

use jumar_hal::ErrorKind::Internal;
use jumar_hal::net::LevelRule;
use jumar_hal::{TpProtocol, TpQuery};

use crate::assert_fails;
use crate::plane::{Plane, finish, key};

/// Measured on the vendor's code: for so many allowed levels, the rank that each QoS gets.
const RANKS: [(u32, [u8; 8]); 10] = [
    (1, [0, 0, 0, 0, 0, 0, 0, 0]),
    (2, [1, 1, 1, 1, 0, 0, 0, 0]),
    (3, [2, 2, 2, 1, 1, 0, 0, 0]),
    (4, [3, 3, 2, 2, 1, 1, 0, 0]),
    (5, [4, 4, 3, 3, 2, 2, 1, 1]),
    (6, [5, 5, 4, 4, 3, 3, 2, 2]),
    (7, [6, 6, 5, 5, 4, 4, 3, 3]),
    (8, [7, 6, 5, 4, 3, 2, 1, 0]),
    (12, [11, 10, 8, 7, 5, 4, 2, 1]),
    (16, [15, 13, 11, 9, 7, 5, 3, 1]),
];

fn levels(rule: LevelRule, allowed: u16) -> [u8; 8] {
    std::array::from_fn(|qos| rule.service_level(allowed, qos as u8).unwrap())
}

#[test]
fn ranks_are_the_measured_ones() {
    for (count, ranks) in RANKS {
        let lowest = u16::MAX >> (16 - count);
        assert_eq!(levels(LevelRule::ByQos, lowest), ranks);
        assert_eq!(levels(LevelRule::AmongLowest(0), lowest), ranks);
        assert_eq!(levels(LevelRule::AmongLowest(99), lowest), ranks);
        assert_eq!(levels(LevelRule::AmongLowest(count), 0xffff), ranks);
    }
}

#[test]
fn a_rank_counts_set_bits() {
    assert_eq!(levels(LevelRule::ByQos, 0x00fc)[4], 5);
    assert_eq!(levels(LevelRule::ByQos, 0x001c), [4, 4, 4, 3, 3, 2, 2, 2]);
    assert_eq!(
        levels(LevelRule::ByQos, 0x8102),
        [15, 15, 15, 8, 8, 1, 1, 1]
    );
}

#[test]
fn no_level_or_a_group_past_the_last_is_internal() {
    assert_fails(
        LevelRule::Lowest.service_level(0, 0),
        Internal,
        "no service level",
    );
    for allowed in [0x1, 0x7, 0xf, 0xff] {
        assert_fails(
            LevelRule::ByQos.service_level(allowed, 8),
            Internal,
            "QoS 8",
        );
    }
}

#[test]
fn loopback_takes_the_lowest_level_and_shares_its_key() {
    let (plane, mut key) = (Plane::new(), key(TpProtocol::Tp, 0));
    key.remote = key.local;
    let mut loopback = plane.acquire(key).with_rule(LevelRule::Lowest);
    let first = finish(|| loopback.poll()).unwrap();
    assert_eq!(first.tp().priority, Some(2));
    assert_eq!(plane.lease(key).unwrap().tp(), first.tp());
}

#[test]
fn dscp_is_the_first_match_in_the_sound_start_of_the_list() {
    for (list, dscp) in [
        ("", 33),
        ("4:10", 10),
        ("0:1,4:10,4:11", 10),
        ("3:10,5:11", 33),
        ("260:10", 33),
        ("4:63", 63),
        ("4:70", 6),
        ("4:10,oops", 10),
        ("oops,4:10", 33),
        ("0:,4:10", 33),
        ("4:+1", 33),
        ("4:99999999999999999999", 33),
        ("0:0,0:0,0:0,0:0,0:0,0:0,0:0,4:10", 10),
        ("0:0,0:0,0:0,0:0,0:0,0:0,0:0,0:0,4:10", 33),
    ] {
        let plane = Plane::with(|books| books.port.dscp_by_qos = list.into());
        plane.lease(key(TpProtocol::UbRtp, 4)).unwrap();
        let last = plane.books().queries[3];
        let TpQuery::Write {
            fields, attributes, ..
        } = last
        else {
            panic!("{last:?} is not a write");
        };
        assert_eq!((fields, attributes.dscp), (0x100, dscp), "{list}");
    }
}
