//! Typed RoCE descriptors against the bytes of the vendor's driver.

mod common;

use common::*;
use jumar_tables::descriptor::{Descriptor, Kind};
use jumar_tables::roce::*;
use jumar_tables::{DataType, ReduceOp, Reduction};

const WRITE: &str = "83010000001000000000000000000001 000000000005000000200000c1120000 001000000003000000100000c0120000";
const SUM: &str = "94010000001000000000000000000001 000000270005000000200000c1120000 001000000003000000100000c0120000";
const ATOMIC: &str = "97110000040000000000000000000001 000000000005000000200000c1120000 01000000000000000000000000000000";
const READ: &str = "05030000040000000000000000000001 000000000005000000200000c1120000 040000000003000000100000c0120000";

fn wqe(op: Op) -> Wqe {
    Wqe {
        owner: true,
        cqe: true,
        fence: false,
        remote_addr: 0x12c1_0000_2000,
        rkey: 0x500,
        op,
    }
}

fn sge(len: u32) -> Option<Sge> {
    Some(Sge {
        addr: 0x12c0_0000_1000,
        len,
        lkey: 0x300,
    })
}

fn changed(example: &str, changes: &[(&str, u64)]) -> [u64; 8] {
    let mut descriptor = Descriptor::identify(Kind::RoceWqe, A2, &hex(example)).unwrap();
    for &(name, value) in changes {
        descriptor = descriptor.with(name, value).unwrap();
    }
    words(descriptor.bytes())
}

#[test]
fn wqes_match_the_drivers_bytes() {
    let sum = Reduction {
        dtype: DataType::F32,
        op: ReduceOp::Sum,
    };
    let fenced_read = Wqe {
        owner: false,
        fence: true,
        ..wqe(Op::Read(sge(4)))
    };
    for (example, name, wqe) in [
        (WRITE, "roce-wqe", wqe(Op::Write(sge(4096)))),
        (SUM, "roce-wqe", wqe(Op::Reduce(sge(4096), sum))),
        (ATOMIC, "roce-wqe-atomic-write", wqe(Op::AtomicWrite(1))),
        (READ, "roce-wqe", fenced_read),
    ] {
        let bytes = hex(example);
        assert_eq!(wqe.encode(), Ok(words(&bytes)));
        let with_stale_end = [&bytes[..], &[0xff; 16]].concat();
        assert_eq!(Wqe::decode(&words(&with_stale_end)), Ok(wqe));

        let read = Descriptor::identify(Kind::RoceWqe, A3, &bytes).unwrap();
        assert_eq!(
            (read.layout().name(), read.get("rkey")),
            (name, Some(0x500))
        );
        let fields: Vec<_> = read
            .fields()
            .map(|(field, value)| (field.name, value))
            .collect();
        assert_eq!(build(A3, name, &fields)[..48], bytes);
    }
}

#[test]
fn an_empty_transfer_has_no_sge() {
    let slot = changed(
        WRITE,
        &["sge_num", "msg_len", "length", "lkey", "local_addr"].map(|name| (name, 0)),
    );
    assert_eq!(wqe(Op::Write(None)).encode(), Ok(slot));
    assert_eq!(Wqe::decode(&slot), Ok(wqe(Op::Write(None))));
}

#[test]
fn roce_reduces_exactly_its_types_under_their_codes() {
    use DataType::*;
    let types = [(I8, 0), (I16, 1), (I32, 2), (F16, 6), (F32, 7), (Bf16, 8)];
    let ops = [(ReduceOp::Max, 0), (ReduceOp::Min, 1), (ReduceOp::Sum, 2)];
    for &dtype in DataType::ALL {
        for &op in ReduceOp::ALL {
            let codes = types
                .iter()
                .find(|t| t.0 == dtype)
                .zip(ops.iter().find(|o| o.0 == op));
            let reduction = Reduction { dtype, op };
            assert_eq!(reduces(reduction), codes.is_some());
            let expected =
                codes.map(|(t, o)| changed(SUM, &[("reduce_type", t.1), ("reduce_op", o.1)]));
            assert_eq!(
                wqe(Op::Reduce(sge(4096), reduction)).encode().ok(),
                expected
            );
        }
    }
}

#[test]
#[rustfmt::skip]
fn malformed_wqes_are_refused_with_a_reason_and_a_status() {
    let refused = |example, changes: &[(&str, u64)], status, reason: &str| {
        let error = Wqe::decode(&changed(example, changes)).unwrap_err();
        assert_eq!((error.to_string().as_str(), Status::of_refusal(error).code()), (reason, status));
    };
    let length = |len| [("length", len), ("msg_len", len)];
    assert!(Wqe::decode(&changed(WRITE, &length(1 << 31))).is_ok());
    refused(WRITE, &length(0x8000_0001), 0x01, "length 2147483649 is above the 2147483648 bytes that one request may move");
    refused(WRITE, &[("msg_len", 8)], 0x01, "msg_len is 8, but the payload has 4096 bytes");
    refused(ATOMIC, &[("msg_len", 8)], 0x01, "msg_len is 8, but the payload has 4 bytes");
    refused(WRITE, &[("opcode", 0x16)], 0x02, "opcode 0x16 is unknown or not modelled");
    refused(WRITE, &[("sge_num", 2)], 0x02, "sge_num is 2, but must be from 0 to 1");
    refused(WRITE, &[("inline_en", 1)], 0x02, "inline_en outside an atomic write is 1, which is not modelled");
    refused(ATOMIC, &[("inline_en", 0)], 0x02, "inline_en is 0, but must be 1");
    refused(SUM, &[("reduce_type", 3)], 0x02, "RoCE has no reduce with type code 3 and operator code 2");
    refused(SUM, &[("local_addr", 2)], 0x12, "local_addr 0x2 is not a multiple of 4");
    refused(ATOMIC, &[("rmt_addr", 4)], 0x12, "rmt_addr 0x4 is not a multiple of 8");
}

#[test]
fn doorbells_match_the_drivers_values() {
    for (pi, value) in [
        (1, 0x4_0001_0000_047c),
        (2, 0x4_0002_0000_047c),
        (3, 0x4_0003_0000_047c),
        (32769, 0x4_8001_0000_047c),
    ] {
        let doorbell = Doorbell {
            qpn: 0x47c,
            pi,
            sl: 4,
        };
        assert_eq!(
            (doorbell.encode(), Doorbell::decode(value)),
            (Ok(value), Ok(doorbell))
        );
    }
    let error = Doorbell {
        qpn: 0,
        pi: 0,
        sl: 8,
    }
    .encode()
    .unwrap_err();
    assert_eq!(error.to_string(), "service level 8 does not fit in 3 bits");
    let error = Doorbell::decode(1 << 24).unwrap_err();
    assert_eq!(error.to_string(), "cmd is 1, which is not modelled");
}

#[test]
fn the_cqe_that_the_vendor_published_is_read_and_rebuilt() {
    let published = [0x0004_1580, 0x1500_047c << 32, 0, 0];
    let cqe = Cqe {
        owner: true,
        status: Status::RetriesExhausted,
        opcode: 0,
        qpn: 0x47c,
        wqe_idx: 4,
        len: 0,
    };
    assert_eq!(
        (Cqe::decode(&published), cqe.encode()),
        (cqe, Ok(published))
    );
}

#[test]
fn statuses_have_their_verbs_codes_and_others_survive() {
    let codes = [
        0, 1, 2, 4, 5, 6, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x22, 0x33,
    ];
    let verbs = [0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16, 21];
    assert_eq!(
        codes.map(|code| Status::from_code(code).verbs_status()),
        verbs
    );
    assert_eq!(codes.map(|code| Status::from_code(code).code()), codes);
    assert_eq!(Status::from_code(0x33), Status::Unknown(0x33));
}
