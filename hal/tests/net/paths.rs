//! Acquiring, sharing and releasing TPs.

use std::collections::HashSet;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::ErrorKind::{Exhausted, Internal, InvalidArgument, Network, NotFound};
use jumar_hal::TpProtocol::{Ctp, Tp, UbRtp, Uboe};
use jumar_hal::net::{TpKey, TpLease};
use jumar_hal::{TpAttributes, TpHandle, TpQuery, TpReply};

use crate::plane::{PROTOCOLS, Plane, finish, key, uboe_eid};
use crate::{address, assert_fails};

/// The queries so far, each as its verb and its mask.
fn conversation(plane: &Plane) -> String {
    let words = |query: &TpQuery| match query {
        TpQuery::Read { fields, .. } => format!("read {fields:#x}"),
        TpQuery::Write { fields, .. } => format!("write {fields:#x}"),
        _ => "list".into(),
    };
    plane
        .books()
        .queries
        .iter()
        .map(words)
        .collect::<Vec<_>>()
        .join(", ")
}

fn written(plane: &Plane, index: usize) -> TpAttributes {
    match plane.books().queries[index] {
        TpQuery::Write { attributes, .. } => attributes,
        other => panic!("{other:?} is not a write"),
    }
}

#[test]
fn each_protocol_reads_and_writes_its_own_fields() {
    for (protocol, dscp_mode, expected) in [
        (Ctp, 0, "list, read 0x20400"),
        (Tp, 0, "list, read 0x20400, write 0x400"),
        (UbRtp, 0, "list, read 0x60500, write 0x400, write 0x100"),
        (UbRtp, 1, "list, read 0x60500, write 0x400"),
        (Uboe, 0, "list, read 0x60500, write 0x400, write 0x1fc"),
        (Uboe, 1, "list, read 0x60500, write 0x400, write 0x1fc"),
    ] {
        let plane = Plane::with(|books| books.attributes.dscp_mode = dscp_mode);
        let lease = plane.lease(key(protocol, 4)).unwrap();
        assert_eq!(conversation(&plane), expected);
        assert_eq!(
            (lease.tp().handle, lease.tp().priority),
            (TpHandle(100), Some(5))
        );
        let (local, remote) = match protocol {
            Uboe => (uboe_eid(1), uboe_eid(2)),
            _ => (address("fe80::1").eid(), address("fe80::2").eid()),
        };
        assert_eq!(
            plane.books().queries[0],
            TpQuery::List {
                local,
                remote,
                protocol
            }
        );
        assert_eq!(lease.tp().local, local);
        assert!(protocol == Ctp || written(&plane, 2).service_level == 5);
        drop(lease);
        assert!(plane.holds_nothing());
    }
}

#[test]
fn uboe_writes_its_ips_and_keeps_a_dscp_that_is_not_its_to_set() {
    for (dscp_mode, dscp) in [(0, 33), (1, 12)] {
        let plane = Plane::with(|books| {
            (books.attributes.dscp_mode, books.attributes.dscp) = (dscp_mode, 12)
        });
        plane.lease(key(Uboe, 4)).unwrap();
        let written = written(&plane, 3);
        assert_eq!(
            written.source_ip,
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 1]
        );
        assert_eq!(
            written.destination_ip,
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 2]
        );
        assert_eq!(written.dscp, dscp);
    }
}

#[test]
fn uboe_refuses_an_ipv6_address() {
    let (plane, mut key) = (Plane::new(), key(Uboe, 4));
    key.remote = address("fe80::2");
    assert_fails(
        plane.lease(key),
        InvalidArgument,
        "fe80::2 is not a UBOE address",
    );
    assert!(plane.holds_nothing());
}

#[test]
fn pcie_cards_and_old_control_planes_only_list() {
    for (is_card, has_attributes, priority) in [
        (true, true, Some(2)),
        (true, false, Some(2)),
        (false, false, None),
    ] {
        let plane = Plane::with(|books| {
            (books.port.is_pcie_card, books.port.has_tp_attributes) = (is_card, has_attributes);
        });
        assert_eq!(plane.lease(key(UbRtp, 4)).unwrap().tp().priority, priority);
        assert_eq!(conversation(&plane), "list");
    }
}

#[test]
fn first_acquire_is_pending_twice_and_takes_no_use_until_then() {
    let (plane, key) = (Plane::new(), key(Ctp, 4));
    let (manager, mut acquire) = (plane.npu.tp_manager(), plane.acquire(key));
    assert!(plane.books().calls.is_empty());
    for _ in 0..2 {
        assert!(acquire.poll().unwrap().is_pending());
        assert_eq!(manager.uses(&key), 0);
    }
    let first = acquire.poll().unwrap();
    assert!(first.is_ready());
    let second = plane.npu.clone().tp_manager().acquire(key).poll().unwrap();
    assert!(second.is_ready());
    assert_eq!(manager.uses(&key), 2);
    drop(first);
    assert_eq!((manager.uses(&key), plane.count("release_tp")), (1, 0));
    drop(second);
    assert_eq!((manager.uses(&key), plane.count("release_tp")), (0, 1));
}

#[test]
fn key_is_protocol_direction_and_the_low_byte_of_qos() {
    let (plane, base) = (Plane::new(), key(Ctp, 4));
    let back = TpKey::new(Ctp, base.remote, base.local, 4);
    let leases =
        [base, key(Ctp, 0x104), key(Ctp, 5), key(Tp, 4), back].map(|key| plane.lease(key).unwrap());
    assert_eq!(leases[0].tp(), leases[1].tp());
    assert_eq!(plane.books().listed.len(), 4);
}

#[test]
fn callers_share_a_request_that_outlives_the_one_who_began_it() {
    let (plane, key) = (Plane::with(|books| books.delay = 3), key(Ctp, 4));
    let mut callers = [(); 3].map(|()| plane.acquire(key));
    assert!(
        callers
            .iter_mut()
            .all(|caller| caller.poll().unwrap().is_pending())
    );
    let [first, mut second, mut third] = callers;
    drop(first);
    let lease = finish(|| second.poll()).unwrap();
    assert_eq!(
        third.poll().unwrap().map(|lease| lease.tp()),
        Poll::Ready(lease.tp())
    );
    assert_eq!(conversation(&plane), "list, read 0x20400");
    assert_eq!(plane.count("abandon_tp"), 0);
}

#[test]
fn a_tp_is_not_kept_for_a_waiter() {
    let (plane, key) = (Plane::new(), key(Ctp, 4));
    let mut slow = plane.acquire(key);
    assert!(slow.poll().unwrap().is_pending());
    let gone = plane.lease(key).unwrap().tp().handle;
    assert!(plane.books().listed.is_empty());
    assert_ne!(finish(|| slow.poll()).unwrap().tp().handle, gone);
    assert!(plane.holds_nothing());
}

#[test]
fn after_a_shared_request_fails_the_other_caller_starts_afresh() {
    let (plane, key) = (Plane::new(), key(Tp, 4));
    let (mut unlucky, mut other) = (plane.acquire(key), plane.acquire(key));
    assert!(unlucky.poll().unwrap().is_pending() && other.poll().unwrap().is_pending());
    plane.fail_next_call();
    assert_eq!(
        unlucky.poll().unwrap_err().to_string(),
        "TP path from fe80::1 to fe80::2 at QoS 4: cannot read the TP's attributes: planted fault in poll_tp"
    );
    assert!(plane.books().listed.is_empty());
    finish(|| other.poll()).unwrap();
    assert!(plane.holds_nothing());
}

#[test]
fn failure_at_any_call_gives_everything_back_and_can_be_retried() {
    for protocol in PROTOCOLS {
        let (sound, key) = (Plane::with(|books| books.delay = 1), key(protocol, 4));
        let _lease = sound.lease(key).unwrap();
        let calls = sound.books().calls.clone();
        for (index, call) in calls.into_iter().enumerate() {
            let plane = Plane::with(|books| (books.delay, books.fail_at) = (1, Some(index)));
            let kind = if call.ends_with("_tp") {
                Network
            } else {
                Exhausted
            };
            let mut acquire = plane.acquire(key);
            assert_fails(finish(|| acquire.poll()), kind, call);
            assert!(plane.holds_nothing(), "{protocol:?}, call {index}");
            finish(|| acquire.poll()).unwrap();
            assert!(plane.holds_nothing(), "{protocol:?}, call {index}");
        }
    }
}

#[test]
fn useless_answers_give_everything_back() {
    for (index, reply, kind, words) in [
        (0, TpReply::Listed(None), NotFound, "no route"),
        (
            1,
            TpReply::Attributes(TpAttributes::default()),
            Internal,
            "no service level",
        ),
        (0, TpReply::Written, Internal, "asked to list a TP"),
        (1, TpReply::Written, Internal, "asked to read"),
        (2, TpReply::Listed(None), Internal, "asked to write"),
    ] {
        let plane = Plane::with(|books| books.reply_to = Some((index, reply)));
        assert_fails(plane.lease(key(Tp, 4)), kind, words);
        assert!(plane.holds_nothing(), "{words}");
    }
}

#[test]
fn release_counts_down_and_ignores_another_handle() {
    let (plane, key) = (Plane::new(), key(Ctp, 4));
    let manager = plane.npu.tp_manager();
    assert_fails(
        manager.release(&key, TpHandle(100)),
        NotFound,
        "is not held",
    );
    let [tp, _] = [(); 2].map(|()| plane.lease(key).unwrap().detach());
    let by_priority = TpKey::new(Ctp, key.local, key.remote, tp.priority.unwrap().into());
    assert_fails(
        manager.release(&by_priority, tp.handle),
        NotFound,
        "at QoS 5",
    );
    for (handle, uses) in [(TpHandle(7), 2), (tp.handle, 1), (tp.handle, 0)] {
        assert_eq!(plane.count("release_tp"), 0);
        manager.release(&key, handle).unwrap();
        assert_eq!(manager.uses(&key), uses);
    }
    assert!(plane.holds_nothing());
    assert_fails(manager.release(&key, tp.handle), NotFound, "is not held");
}

#[test]
fn each_tp_has_one_random_sequence_number_below_65536() {
    let plane = Plane::new();
    let psn = |_| plane.lease(key(Ctp, 4)).unwrap().tp().psn;
    let drawn: HashSet<u32> = (0..64).map(psn).collect();
    assert!(drawn.len() > 1 && drawn.iter().all(|&psn| psn < 1 << 16));

    plane.books().has_one_tp = true;
    let leases = [0, 3, 7].map(|qos| plane.lease(key(Ctp, qos)).unwrap());
    assert!(
        leases
            .iter()
            .all(|lease| lease.tp().psn == leases[0].tp().psn)
    );
    drop(leases);
    assert!(plane.holds_nothing());
}

#[test]
fn many_threads_on_one_key_leave_the_count_exact() {
    const THREADS: usize = 8;
    let (plane, key) = (Plane::with(|books| books.delay = 1), key(UbRtp, 4));
    let deadline = Instant::now() + Duration::from_secs(120);
    let lease = || {
        let mut acquire = plane.acquire(key);
        loop {
            assert!(Instant::now() < deadline, "the acquire never finished");
            match acquire.poll().unwrap() {
                Poll::Ready(lease) => return lease,
                Poll::Pending => thread::yield_now(),
            }
        }
    };
    let work = || {
        for _ in 0..300 {
            drop(plane.acquire(key).poll().unwrap());
            let lease = lease();
            assert_eq!(plane.books().listed, [lease.tp().handle]);
        }
        [(); 50].map(|()| lease())
    };
    let kept: Vec<[TpLease; 50]> = thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(work));
        threads.map(|thread| thread.join().unwrap()).into()
    });
    assert_eq!(plane.npu.tp_manager().uses(&key), THREADS * 50);
    thread::scope(|scope| {
        for leases in kept {
            scope.spawn(move || drop(leases));
        }
    });
    assert!(plane.holds_nothing());
    assert_eq!(plane.books().most_listed, 1);
}
