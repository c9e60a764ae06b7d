//! Requests and doorbells that the engines refuse.

use rand::{Rng, RngExt};

use super::*;
use crate::seeded;

/// What goes wrong, how it is brought about, and the status of UB and of RoCE.
type Flaw = (&'static str, fn(&mut Rig, &mut Slot), [u16; 2]);

const FLAWS: [Flaw; 9] = [
    (
        "a wrong secret",
        |rig, wqe| {
            if rig.is_ub() {
                wqe[4] ^= 1
            } else {
                wqe[2] ^= 1 << 60
            }
        },
        [0x302, 0x13],
    ),
    (
        "another region",
        |rig, wqe| {
            wqe[if rig.is_ub() { 1 } else { 2 }] ^= u64::from(rig.keys[0] ^ rig.keys[1]) << 32
        },
        [0x302, 0x13],
    ),
    (
        "one byte too far",
        |rig, wqe| wqe[if rig.is_ub() { 5 } else { 3 }] += 1,
        [0x302, 0x13],
    ),
    (
        "one byte too early",
        |rig, wqe| wqe[if rig.is_ub() { 5 } else { 3 }] -= 1,
        [0x302, 0x13],
    ),
    (
        "a withdrawn region",
        |rig, _| rig.raw[1].deregister(rig.keys[1]).unwrap(),
        [0x302, 0x13],
    ),
    (
        "a local range too far",
        |rig, wqe| wqe[if rig.is_ub() { 7 } else { 5 }] += 1,
        [0x202, 0x04],
    ),
    (
        "a wrong local key",
        |rig, wqe| wqe[if rig.is_ub() { 6 } else { 4 }] ^= 64 << 32,
        [0x202, 0x04],
    ),
    (
        "a send",
        |rig, wqe| wqe[0] &= if rig.is_ub() { !(0xff << 40) } else { !0x1f },
        [0x100, 0x02],
    ),
    (
        "no way to the peer",
        |rig, wqe| {
            if rig.is_ub() {
                wqe[2] += 1
            } else {
                // SAFETY: nothing else uses the peer's ring.
                unsafe { rig.raw[1].destroy_send_queue(rig.senders[1]) }.unwrap()
            }
        },
        [0x500, 0x15],
    ),
];

#[test]
fn a_bad_request_gets_its_status_changes_nothing_and_flushes_the_rest() {
    for (index, chip) in CHIPS.into_iter().enumerate() {
        for (name, spoil, statuses) in FLAWS {
            let mut rig = Rig::new(chip, Access::ReadWrite);
            let (mut bad, good) = (rig.request(false, 128), rig.request(false, 128));
            spoil(&mut rig, &mut bad);
            rig.post(bad);
            rig.post(good);
            // A RoCE error fails no task.
            assert_eq!(rig.ring(), !rig.is_ub(), "{chip}: {name}");
            let completions = [rig.completion(0), rig.completion(1)];
            assert_eq!(
                completions,
                [(1, statuses[index], 0), (1, [0x600, 0x05][index], 1)],
                "{chip}: {name}"
            );
            assert_eq!(
                [rig.bytes(0), rig.bytes(1)],
                [[1; 256], [2; 256]],
                "{chip}: {name}"
            );
            assert!(
                rig.raw[0]
                    .request_refusal(rig.senders[0])
                    .unwrap()
                    .is_some()
            );
            if rig.is_ub() {
                let code = rig.load::<13>(0, rig.queue.cq)[12];
                assert_eq!(
                    u16::from(code),
                    statuses[0] >> 8,
                    "the queue's report of {name}"
                );
            }
        }
    }
}

#[test]
fn rights_are_checked() {
    for (chip, refused) in CHIPS.into_iter().zip([0x302, 0x13]) {
        for (access, is_read) in [Access::Read, Access::Write]
            .into_iter()
            .flat_map(|access| [(access, false), (access, true)])
        {
            let mut rig = Rig::new(chip, access);
            rig.post(rig.request(is_read, 128));
            rig.ring();
            let is_allowed = is_read == (access == Access::Read);
            assert_eq!(rig.completion(0).1, if is_allowed { 0 } else { refused });
            assert_eq!(rig.bytes(0)[64] == rig.bytes(1)[64], is_allowed);
        }
    }
}

#[test]
fn a_doorbell_that_overruns_the_ring_is_refused() {
    for chip in CHIPS {
        let mut rig = Rig::new(chip, Access::ReadWrite);
        (0..SLOTS).for_each(|_| rig.post(rig.request(false, 128)));
        assert!(!rig.run(&[rig.doorbell(SLOTS + 1)]));
        assert_eq!(rig.bytes(1), [2; 256]);
        assert!(
            rig.raw[0]
                .refusal(rig.queue)
                .unwrap()
                .unwrap()
                .contains("17")
        );
    }
}

#[test]
fn a_roce_request_of_another_lap_is_refused() {
    let mut rig = Rig::new(Chip::Ascend910B, Access::ReadWrite);
    let mut stale = rig.request(false, 128);
    stale[0] ^= 0x80;
    rig.post(stale);
    assert!(rig.ring());
    assert_eq!((rig.bytes(1), rig.completion(0)), ([2; 256], (1, 0x02, 0)));
}

#[test]
fn requests_with_flipped_bits_change_nothing_outside_the_segments() {
    let mut rng = seeded(5);
    for chip in CHIPS.repeat(100) {
        let mut rig = Rig::new(chip, Access::ReadWrite);
        for _ in 0..4 {
            let mut wqe = rig.request(rng.random(), rng.random_range(0..=128));
            wqe[rng.random_range(0..8)] ^= 1 << (rng.next_u32() % 64);
            rig.post(wqe);
        }
        rig.ring();
        for end in [0, 1] {
            let mut bytes = rig.bytes(end);
            bytes[SEGMENT].fill(0);
            assert_eq!(bytes, with_segment(end as u8 + 1, 0));
        }
    }
}
