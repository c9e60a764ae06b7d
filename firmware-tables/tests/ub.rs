//! Typed UB requests and completions against the bytes of the vendor's builder.

mod common;

use common::*;
use jumar_tables::ub::*;
use jumar_tables::{DataType, ReduceOp, Reduction};

const TYPES: [DataType; 9] = {
    use DataType::*;
    [I8, I16, I32, U8, U16, U32, F16, F32, Bf16]
};
const OPS_FROM_8: [ReduceOp; 3] = [ReduceOp::Max, ReduceOp::Min, ReduceOp::Sum];

fn wqe_of(v: &Vector) -> Wqe {
    let remote = |prefix: &str| Remote {
        addr: v.get(&format!("{prefix}_addr")),
        token_id: v.get(&format!("{prefix}_token_id")),
        token_value: v.get(&format!("{prefix}_token_value")),
    };
    let sge = Some(Sge {
        addr: v.get("local_addr"),
        len: v.get("length"),
        token_id: v.get("local_token_id"),
    });
    let placements = [Placement::Unordered, Placement::Relaxed, Placement::Strong];
    let eid = [v.get::<u64>("rmt_eid_high"), v.get("rmt_eid_low")].map(u64::to_be_bytes);
    Wqe {
        order: Order {
            placement: placements[v.get::<usize>("place_order")],
            completion: v.flag("comp_order"),
            fence: v.flag("fence"),
        },
        cqe: v.flag("cqe"),
        owner: v.flag("owner"),
        direct_pi: 0,
        tpn: v.get("tpn"),
        eid: eid.concat().try_into().unwrap(),
        remote: remote("rmt"),
        reduce: v.name.contains("reduce").then(|| Reduction {
            dtype: TYPES[v.get::<usize>("reduce_type")],
            op: OPS_FROM_8[v.get::<usize>("reduce_op") - 8],
        }),
        op: match v.name {
            "ub-write" | "ub-write-reduce" => Op::Write(sge),
            "ub-read" | "ub-read-reduce" => Op::Read(sge),
            "ub-write-inline" => Op::WriteInline {
                data: [v.get("inline_data0"), v.get("inline_data1")],
                len: v.get("inline_len"),
            },
            _ => Op::WriteNotify(
                sge,
                Notify {
                    remote: remote("notify"),
                    data: v.get("notify_data"),
                },
            ),
        },
    }
}

fn example(name: &str) -> Wqe {
    Wqe::decode(&altered(A5, name, &[])).unwrap()
}

#[test]
fn wqes_decode_from_and_encode_to_the_builders_bytes() {
    let mut checked = 0;
    for v in vectors().iter().filter(|v| v.flag("token_en")) {
        let (wqe, blocks) = (wqe_of(v), slots(&v.bytes));
        assert_eq!(Wqe::decode(&blocks), Ok(wqe), "{v:?}");
        assert_eq!(wqe.encode(), Ok(blocks), "{v:?}");
        assert_eq!(wqe.blocks(), v.bytes.len().div_ceil(64));
        assert_eq!(usize::from(extra_blocks(&blocks[0])), wqe.blocks() - 1);
        checked += 1;
    }
    assert_eq!(checked, 21);
}

#[test]
fn the_eid_is_in_network_order() {
    assert_eq!(example("ub-write").eid[12..], [192, 168, 10, 2]);
}

#[test]
fn requests_without_data_have_no_sge() {
    let no_sge = [
        ("sge_num", 0),
        ("length", 0),
        ("local_token_id", 0),
        ("local_addr", 0),
    ];
    for (opcode, op) in [(3, Op::Write(None)), (6, Op::Read(None)), (0x11, Op::Nop)] {
        let changes = [&no_sge[..], &[("opcode", opcode), ("sqe_bb_idx", 9)]].concat();
        let blocks = altered(A5, "ub-write", &changes);
        let wqe = Wqe {
            op,
            direct_pi: 9,
            ..example("ub-write")
        };
        assert_eq!((wqe.encode(), Wqe::decode(&blocks)), (Ok(blocks), Ok(wqe)));
    }
}

#[test]
fn long_requests_can_be_stepped_over() {
    let extra = |name, field, value| extra_blocks(&altered(A5, name, &[(field, value)])[0]);
    assert_eq!(
        [2, 6, 13, 255].map(|sges| extra("ub-write", "sge_num", sges)),
        [1, 2, 3, 3]
    );
    assert_eq!(
        [0, 3, 4, 11].map(|sges| extra("ub-write-notify", "sge_num", sges)),
        [1, 1, 2, 3]
    );
    assert_eq!(
        [17, 208].map(|len| extra("ub-write-inline", "inline_len", len)),
        [1, 3]
    );
}

#[test]
#[rustfmt::skip]
fn malformed_wqes_are_refused_with_a_reason_and_a_status() {
    use Status::*;
    for (name, change, status, reason) in [
        ("ub-write", ("opcode", 0xb), UnsupportedOpcode, "opcode 0xb is unknown or not modelled"),
        ("ub-write", ("place_order", 3), UnsupportedOpcode, "place_order is 3, but must be from 0 to 2"),
        ("ub-write", ("sge_num", 2), UnsupportedOpcode, "sge_num is 2, but must be from 0 to 1"),
        ("ub-write", ("token_en", 0), RemoteAccess, "token_en is 0, but every segment asks for its token value"),
        ("ub-read", ("inline_en", 1), UnsupportedOpcode, "inline_en outside a plain write is 1, which is not modelled"),
        ("ub-write-notify", ("length", 0x1000_0001), LocalLength, "length 268435457 is above the 268435456 bytes that one request may move"),
        ("ub-write-inline", ("inline_len", 17), UnsupportedOpcode, "inline_len is 17, but must be from 0 to 16"),
        ("ub-write-reduce", ("opcode", 0x11), UnsupportedOpcode, "udf_flag of a no-op is 1, which is not modelled"),
        ("ub-write-reduce", ("udf_type", 1), UnsupportedOpcode, "udf_type is 1, which is not modelled"),
        ("ub-write-reduce", ("reduce_op", 11), UnsupportedOpcode, "UB has no reduce with type code 7 and operator code 11"),
        ("ub-read-reduce", ("rmt_addr", 2), UnsupportedOpcode, "rmt_addr 0x2 is not a multiple of 4"),
        ("ub-read-reduce", ("length", 6), LocalLength, "length 6 is not a whole number of fp32 elements"),
    ] {
        let error = Wqe::decode(&altered(A5, name, &[change])).unwrap_err();
        assert_eq!((error.to_string().as_str(), Status::of_refusal(error)), (reason, status));
    }
}

#[test]
fn what_the_bytes_cannot_say_is_refused() {
    let wqe = example("ub-write");
    let remote = Remote {
        token_id: 1 << 20,
        ..wqe.remote
    };
    let with_op = |op| Wqe { op, ..wqe };
    for (wqe, reason) in [
        (
            Wqe {
                tpn: 1 << 24,
                ..wqe
            },
            "tpn 16777216 does not fit in 24 bits",
        ),
        (
            Wqe { remote, ..wqe },
            "remote token id 1048576 does not fit in 20 bits",
        ),
        (
            with_op(Op::WriteNotify(None, Notify { remote, data: 1 })),
            "notify token id 1048576 does not fit in 20 bits",
        ),
        (
            with_op(Op::WriteInline {
                data: [0; 2],
                len: 17,
            }),
            "inline length is 17, but must be at most 16",
        ),
    ] {
        assert_eq!(wqe.encode().unwrap_err().to_string(), reason);
    }
}

#[test]
fn ub_reduces_nine_types_and_no_product() {
    for &dtype in DataType::ALL {
        for &op in ReduceOp::ALL {
            let expected = TYPES.contains(&dtype) && OPS_FROM_8.contains(&op);
            assert_eq!(reduces(Reduction { dtype, op }), expected);
        }
    }
}

#[test]
fn debug_hides_token_values() {
    let secrets = [
        ("rmt_token_value", 123_456_789),
        ("notify_token_value", 123_456_789),
    ];
    let wqe = Wqe::decode(&altered(A5, "ub-write-notify", &secrets)).unwrap();
    let text = format!("{wqe:?}");
    assert!(
        text.contains("token_id: 657363") && !text.contains("123456789"),
        "{text}"
    );
}

#[test]
fn cqes_match_their_vectors() {
    let vectors: Vec<_> = vectors()
        .into_iter()
        .filter(|v| v.name == "ub-cqe")
        .collect();
    let statuses = [Status::Success, Status::RemoteAccess, Status::AckTimeout];
    assert_eq!(vectors.len(), statuses.len());
    for (v, status) in vectors.iter().zip(statuses) {
        let cqe = Cqe {
            owner: v.flag("owner"),
            status,
            flush_done: false,
            jetty_id: v.get("local_id"),
            entry_idx: v.get("entry_idx"),
            tpn: v.get("tpn"),
            len: v.get("byte_cnt"),
            user_data: v.get("user_data"),
        };
        assert_eq!(cqe.encode(), Ok(words(&v.bytes)));
        assert_eq!(Cqe::decode(&words(&v.bytes)), cqe);
    }
}

#[test]
fn status_pairs_have_their_urma_codes_and_others_survive() {
    let pairs = [
        (0, 0),
        (1, 0),
        (2, 1),
        (2, 2),
        (2, 3),
        (2, 4),
        (3, 1),
        (3, 2),
        (3, 4),
        (4, 0),
        (5, 0),
        (6, 0),
    ];
    let urma_codes = [0, 1, 2, 4, 5, 15, 6, 8, 16, 10, 9, 11];
    for (pair, urma_code) in pairs.into_iter().zip(urma_codes) {
        let status = Status::from_pair(pair.0, pair.1);
        assert_eq!((status.pair(), status.urma_code()), (pair, Some(urma_code)));
    }
    let invalid = Status::from_pair(3, 3);
    assert_eq!(
        (invalid, invalid.pair(), invalid.urma_code()),
        (Status::Unknown(0x303), (3, 3), None)
    );
}
