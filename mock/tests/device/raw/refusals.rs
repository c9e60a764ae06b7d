//! Entries and register values that the model refuses.

use rand::{Rng, RngExt};

use super::*;
use crate::seeded;

#[test]
fn a_bad_sqe_gets_an_error_cqe_and_parks_the_queue_on_it() {
    const EXCEPTION: u8 = 1 << 0;
    const MALFORMED: u8 = 1 << 3;
    for mut bench in benches() {
        let layout = bench.layout;
        let (from, to) = (bench.filled(&[7; 64]), bench.filled(&[0; 64]));
        let (good, nowhere) = (layout.copy(from.addr, to.addr, 64), DeviceAddr(0x1000));
        let foreign = bench.machine.raw(1).unwrap().allocate(64).unwrap().addr;
        let cases = [
            ("the invalid type", good.with(0, &[63]), 63, MALFORMED, 0),
            ("an image engine", good.with(0, &[12]), 12, MALFORMED, 0),
            (
                "no length",
                layout.copy(from.addr, to.addr, 0),
                11,
                MALFORMED,
                0,
            ),
            ("a sum of u8", good.with(16, &[0x31]), 11, MALFORMED, 0),
            (
                "a bad source",
                layout.copy(nowhere, to.addr, 64),
                11,
                EXCEPTION,
                0x8,
            ),
            (
                "a bad destination",
                layout.copy(from.addr, nowhere, 64),
                11,
                EXCEPTION,
                0x9,
            ),
            (
                "an unmapped peer",
                layout.copy(from.addr, foreign, 64),
                11,
                EXCEPTION,
                0x9,
            ),
            (
                "an overrun",
                layout.copy(from.addr, to.addr.offset(1), 64),
                11,
                EXCEPTION,
                0x9,
            ),
            (
                "an overlap",
                layout.copy(to.addr, to.addr.offset(31), 32),
                11,
                EXCEPTION,
                0x9,
            ),
        ];
        for (nth, (what, bad, sqe_type, error_type, error_code)) in (0..).zip(cases) {
            let first = bench.tail;
            bench.submit([
                Sqe::new(layout.record_17),
                layout.numbered(bad, 0xbad),
                good,
            ]);
            // Another doorbell does not get it going.
            bench.submit([good]);
            let expected = Cqe {
                phase: 1,
                sq_id: bench.queue.id,
                task_id: 0xbad,
                sqe_type,
                error_type,
                error_code,
            };
            assert_eq!(bench.cqe(nth), expected, "{what}");
            assert_eq!(
                (bench.get(SQ_HEAD), bench.get(CQ_TAIL)),
                (first + 1, nth + 1),
                "{what}"
            );
            assert_eq!(bench.bytes(to), [0; 64], "{what}");
            assert!(
                bench.device.refusal(bench.queue).unwrap().is_some(),
                "{what}"
            );
            bench.reset();
        }
        bench.submit([good]);
        assert_eq!(bench.bytes(to), [7; 64]);
    }
}

#[test]
fn a_tail_beyond_the_ring_is_an_error() {
    for bench in benches() {
        bench.set(bench.layout.sq_tail, bench.layout.depth);
        assert_eq!((bench.get(SQ_HEAD), bench.cqe(0).error_type), (0, 1 << 3));
    }
}

#[test]
fn any_bytes_finish_fail_or_wait() {
    for mut bench in benches() {
        let (layout, mut rng) = (bench.layout, seeded(5));
        let (from, to) = (bench.filled(&[7; 4096]), bench.filled(&[0; 4096]));
        let notify = bench.device.map_notify(1, 17).unwrap();
        let valid = [
            layout.copy(from.addr, to.addr, 256),
            layout.copy(from.addr, to.addr, 256).with(16, &[0x71]),
            layout.copy(from.addr, notify, 4),
            Sqe::new(layout.record_17),
            Sqe::new(layout.wait_17),
            layout.write_to(notify),
            layout.write_to(to.addr),
        ];
        let [mut finished, mut failed, mut waiting] = [0; 3];
        for round in 0..10_000 {
            // Noise alone seldom gets past the header, so most rounds damage a valid entry.
            let mut sqe = valid[rng.random_range(0..valid.len())];
            match round % 4 {
                0 => rng.fill_bytes(&mut sqe.0),
                1 => rng.fill_bytes(&mut sqe.0[1 + round / 4 % 63..]),
                _ => (0..3)
                    .for_each(|_| sqe.0[rng.random_range(0..64)] ^= 1 << rng.random_range(0..8)),
            }
            let (head, reported) = (bench.tail, bench.get(CQ_TAIL));
            bench.submit([sqe]);
            let has_failed = bench.get(CQ_TAIL) != reported && bench.cqe(reported).error_type != 0;
            if bench.get(SQ_HEAD) != head {
                finished += 1;
            } else if has_failed {
                failed += 1;
            } else {
                assert_eq!(sqe.0[0] & 0x3f, 7, "stuck on {:02x?}", sqe.0);
                waiting += 1;
            }
            bench.reset();
        }
        assert!(
            finished > 1000 && failed > 1000 && waiting > 10,
            "{finished} {failed} {waiting}"
        );

        let (from, to) = (bench.filled(b"alive"), bench.filled(b"....."));
        bench.submit([layout.copy(from.addr, to.addr, 5)]);
        assert_eq!(bench.bytes(to), b"alive");
    }
}
