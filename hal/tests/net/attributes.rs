//! The cache of TPs' attributes.

use jumar_hal::ErrorKind::{Internal, Network, NotFound};
use jumar_hal::TpProtocol::Ctp;
use jumar_hal::net::{AttributesLease, TpLease};
use jumar_hal::{Result, TpHandle, TpQuery, TpReply};

use crate::assert_fails;
use crate::plane::{Plane, finish, key};

/// A TP with 7 retries and timeout code 2, whose set-up took two queries.
fn leased() -> (Plane, TpLease) {
    let plane = Plane::with(|books| {
        (books.attributes.retries, books.attributes.ack_timeout) = (7, 2);
        (books.delay, books.has_one_tp) = (2, true);
    });
    let lease = plane.lease(key(Ctp, 4)).unwrap();
    (plane, lease)
}

fn read(lease: &TpLease, fields: u32) -> Result<AttributesLease> {
    let mut acquire = lease.attributes(fields);
    finish(|| acquire.poll())
}

/// The masks that were read after set-up.
fn reads(plane: &Plane) -> Vec<u32> {
    let mask = |query: &TpQuery| match *query {
        TpQuery::Read { fields, .. } => Some(fields),
        _ => None,
    };
    plane.books().queries[2..].iter().filter_map(mask).collect()
}

#[test]
fn a_hit_must_cover_the_fields_asked_for() {
    let (plane, lease) = leased();
    let held = [0x1, 0x1, 0x2, 0x3, 0x1].map(|fields| read(&lease, fields).unwrap());
    let values = held
        .each_ref()
        .map(|held| (held.values().retries, held.values().ack_timeout));
    assert_eq!(values, [(7, 0), (7, 0), (7, 2), (7, 2), (7, 2)]);
    assert_eq!(reads(&plane), [0x1, 0x3]);
    drop(held);
    read(&lease, 0x1).unwrap();
    assert_eq!(reads(&plane), [0x1, 0x3, 0x1]);
}

#[test]
fn callers_share_a_read_and_ask_again_if_it_falls_short() {
    let (plane, lease) = leased();
    let mut callers = [0x1, 0x1, 0x2].map(|fields| lease.attributes(fields));
    assert!(
        callers
            .iter_mut()
            .all(|caller| caller.poll().unwrap().is_pending())
    );
    let [first, second, wider] = &mut callers;
    assert_eq!(finish(|| wider.poll()).unwrap().values().ack_timeout, 2);
    assert!(first.poll().unwrap().is_ready() && second.poll().unwrap().is_ready());
    assert_eq!(reads(&plane), [0x1, 0x3]);
}

#[test]
fn releases_are_counted_and_an_unknown_handle_is_not_found() {
    let (plane, lease) = leased();
    let release = || plane.npu.tp_manager().release_attributes(TpHandle(100));
    assert_fails(release(), NotFound, "attributes of TP 0x64 are not held");
    for _ in 0..2 {
        assert_eq!(read(&lease, 0x1).unwrap().detach().retries, 7);
    }
    assert_eq!([release(), release()], [Ok(()), Ok(())]);
    assert_fails(release(), NotFound, "not held");
    drop(lease);
    assert!(plane.holds_nothing());
}

#[test]
fn a_failed_or_dropped_read_leaves_what_was_cached() {
    let (plane, lease) = leased();
    let held = read(&lease, 0x1).unwrap();
    for sound_polls in 0..4 {
        let mut acquire = lease.attributes(0x2);
        assert!((0..sound_polls).all(|_| acquire.poll().unwrap().is_pending()));
        plane.fail_next_call();
        assert_fails(acquire.poll(), Network, "cannot read the TP's attributes");
        assert!(plane.books().requests.is_empty());
    }
    assert!(lease.attributes(0x2).poll().unwrap().is_pending());
    assert_eq!(plane.count("abandon_tp"), 1);
    let next = plane.books().queries.len();
    plane.books().reply_to = Some((next, TpReply::Written));
    assert_fails(read(&lease, 0x2), Internal, "asked to read");
    assert!(lease.attributes(0x1).poll().unwrap().is_ready());
    drop((held, lease));
    assert!(plane.holds_nothing());
}

#[test]
fn a_read_keeps_its_handle_listed_but_cannot_begin_after_it_went() {
    let (plane, lease) = leased();
    let (mut begun, mut late) = (lease.attributes(0x1), lease.attributes(0x1));
    assert!(begun.poll().unwrap().is_pending());
    drop(lease);
    assert_eq!(plane.count("release_tp"), 0);
    assert_eq!(finish(|| begun.poll()).unwrap().values().retries, 7);
    assert_fails(late.poll(), NotFound, "is not held");
    assert!(plane.holds_nothing());
}

#[test]
fn setting_up_the_same_tp_for_another_key_outdates_its_attributes() {
    let (plane, lease) = leased();
    let _old = read(&lease, 0x1).unwrap();
    plane.books().attributes.retries = 3;
    let _twin = plane.lease(key(Ctp, 5)).unwrap();
    assert_eq!(read(&lease, 0x1).unwrap().values().retries, 3);
}
