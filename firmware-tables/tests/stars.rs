//! Typed SQEs and CQEs against the bytes of the vendor's builders.

mod common;

use common::*;
use jumar_tables::stars::*;
use jumar_tables::{Chip, DataType, ReduceOp, Reduction};

/// Labels and tuning that a vector may set, but a typed SQE does not carry.
fn default_of(vector: &Vector, field: &str) -> Option<u64> {
    match (vector.name, field) {
        ("sdma", "qos") => Some(6),
        ("sdma", "part_id" | "link_type") | ("write-value", "notify_id") => Some(0),
        ("placeholder", "pre_p" | "block_dim" | "flip_num") => Some(0),
        _ => None,
    }
}

fn op_of(v: &Vector) -> Option<Op> {
    let jetty = |n: &str| JettyName {
        die: v.get(&format!("die_id{n}")),
        function: v.get(&format!("func_id{n}")),
        id: v.get(&format!("jetty_id{n}")),
    };
    let bell = |n: &str| JettyBell {
        jetty: jetty(n),
        pi: v.get(&format!("pi{n}")),
    };
    let (id, value, timeout_s) = (v.get("notify_id"), v.get("cnt_value"), v.get("timeout"));
    let clear = v.flag("clr_flag");
    Some(match v.name {
        "placeholder" => Op::Placeholder,
        "notify-record" if clear => Op::NotifyReset { id },
        "notify-record" => Op::NotifyRecord { id },
        "notify-wait" => Op::NotifyWait {
            id,
            clear: clear || v.chip != A5,
            timeout_s,
        },
        "count-notify-record" => {
            let modes = [CountUpdate::Set, CountUpdate::Add, CountUpdate::Or];
            Op::CountRecord {
                id,
                mode: modes[v.get::<usize>("record_mode")],
                value,
            }
        }
        "count-notify-wait" => {
            let until = match (v.get("bitmap"), v.get("wait_mode")) {
                (1u8, 0u8) => CountCondition::AllBits,
                (0, 1) => CountCondition::Equal,
                (0, 3) => CountCondition::AtLeast,
                other => panic!("{other:?}"),
            };
            Op::CountWait {
                id,
                until,
                value,
                clear,
                timeout_s,
            }
        }
        "write-value" | "rdma-doorbell" => {
            let labels = v.get::<u64>("wr_length") | v.get::<u64>("rdma_type") << 32;
            Op::WriteValue {
                addr: v.get("write_addr"),
                len: 1 << v.get::<u8>("awsize"),
                physical: !v.flag("va"),
                value: [v.get("value0"), labels, 0, 0],
                label: v.get("sub_type"),
            }
        }
        "sdma" => Op::Sdma {
            src: v.get("src_addr"),
            dst: v.get("dst_addr"),
            len: v.get("length"),
            reduce: match v.get("opcode") {
                0u8 => None,
                0x71 => Some(Reduction {
                    dtype: DataType::F32,
                    op: ReduceOp::Sum,
                }),
                0x82 => Some(Reduction {
                    dtype: DataType::Bf16,
                    op: ReduceOp::Max,
                }),
                other => panic!("{other}"),
            },
        },
        "ub-doorbell" => Op::UbDoorbell {
            first: bell("1"),
            second: (v.get::<u8>("doorbell_num") == 2).then(|| bell("2")),
        },
        "ub-direct" => Op::UbDirect {
            jetty: jetty(""),
            wqe_slots: v.get("sqe_length"),
        },
        _ => return None,
    })
}

#[test]
fn sqes_decode_from_and_encode_to_the_builders_bytes() {
    let mut checked = 0;
    for v in vectors() {
        let Some(op) = op_of(&v) else { continue };
        let sqe = Sqe {
            task_id: v.get("task_id"),
            stream_id: v.get("stream_id"),
            wr_cqe: v.flag("wr_cqe"),
            kernel_credit: v.get("kernel_credit"),
            op,
        };
        assert_eq!(Sqe::decode(v.chip, &words(&v.bytes)), Ok(sqe), "{v:?}");
        let fields = v.fields.iter();
        let plain: Vec<_> = fields
            .map(|&(name, value)| (name, default_of(&v, name).unwrap_or(value)))
            .collect();
        assert_eq!(
            sqe.encode(v.chip),
            Ok(words(&build(v.chip, v.name, &plain))),
            "{v:?}"
        );
        if sqe.task_id == 1 || matches!(op, Op::NotifyReset { .. } | Op::UbDirect { .. }) {
            assert_eq!(
                Sqe::new(v.chip, 1, op).kernel_credit,
                sqe.kernel_credit,
                "{v:?}"
            );
        }
        checked += 1;
    }
    assert_eq!(checked, 30 + 2 * 18);
}

#[test]
fn count_modes_that_no_vector_has_use_their_codes() {
    let (id, value) = (3, 6);
    let wait = |until| Op::CountWait {
        id,
        until,
        value,
        clear: true,
        timeout_s: 0,
    };
    for (name, changes, op) in [
        (
            "count-notify-record",
            [("record_mode", 4), ("bitmap", 0)],
            Op::CountRecord {
                id,
                mode: CountUpdate::And,
                value,
            },
        ),
        (
            "count-notify-wait",
            [("wait_mode", 0), ("bitmap", 0)],
            wait(CountCondition::Less),
        ),
        (
            "count-notify-wait",
            [("wait_mode", 2), ("bitmap", 0)],
            wait(CountCondition::Greater),
        ),
    ] {
        let [slot, _] = altered(A5, name, &changes);
        assert_eq!(Sqe::new(A5, 1, op).encode(A5), Ok(slot));
        assert_eq!(Sqe::decode(A5, &slot).unwrap().op, op);
    }
}

#[test]
fn headers_of_all_sqes_can_be_peeked() {
    for v in vectors().iter().filter(|v| v.get::<u8>("type") != 0) {
        let expected = Header {
            sqe_type: v.get("type"),
            task_id: v.get("task_id"),
            stream_id: v.get("stream_id"),
            extra_slots: v.get("sqe_length"),
        };
        assert_eq!(Header::peek(v.chip, &words(&v.bytes)), expected);
    }
    let [slot, _] = altered(A5, "placeholder", &[("timeout_type", 0xff)]);
    assert_eq!(Header::peek(A5, &slot).extra_slots, 0);
}

#[test]
#[rustfmt::skip]
fn malformed_sqes_are_refused_with_the_reason() {
    let refused = |chip, name, changes: &[(&str, u64)], reason: &str| {
        let error = Sqe::decode(chip, &altered(chip, name, changes)[0]).unwrap_err();
        assert_eq!(error.to_string(), reason);
    };
    refused(A5, "ccu-launch", &[("sqe_length", 0)], "sqe_length is 0, but must be 1");
    refused(A2, "sdma", &[("type", 16)], "SQE type 16 is unknown or not modelled");
    refused(A2, "sdma", &[("type", 9)], "SQE type 9 is unknown or not modelled");
    refused(A5, "notify-wait", &[("ptr_mode", 1)], "ptr_mode is 1, which is not modelled");
    refused(A2, "sdma", &[("ptr_mode", 1)], "ptr_mode is 1, which is not modelled");
    refused(A5, "notify-wait", &[("sqe_length", 1)], "sqe_length is 1, but must be 0");
    refused(A5, "ub-direct", &[("wqe_size", 1)], "sqe_length is 1, but must be 2");
    refused(A5, "ub-doorbell", &[("doorbell_num", 3)], "doorbell_num is 3, but must be from 1 to 2");
    refused(A5, "count-notify-record", &[("record_mode", 3)], "record_mode is 3, but must be 0, 1, 2 or 4");
    refused(A5, "count-notify-record", &[("clr_flag", 1)], "clr_flag of a counting record is 1, which is not modelled");
    refused(A5, "count-notify-wait", &[("wait_mode", 1)], "wait_mode of a bitmap wait is 1, but must be 0");
    refused(A5, "write-value", &[("awsize", 6)], "awsize is 6, but must be from 0 to 5");
    refused(A2, "write-value", &[("write_addr", 0x12)], "write_addr 0x12 is not a multiple of 4");
    refused(A2, "sdma", &[("length", 0)], "length is 0, but must be from 1 to 4294967295");
    refused(A2, "sdma", &[("opcode", 0x51)], "this chip's SDMA has no reduce with type code 5 and operator code 1");
    refused(A5, "sdma", &[("opcode", 0x74)], "this chip's SDMA has no reduce with type code 7 and operator code 4");
    refused(A5, "sdma", &[("opcode", 0x71), ("dst_addr", 6)], "dst_addr 0x6 is not a multiple of 4");
    refused(A5, "sdma", &[("opcode", 0x61), ("length", 7)], "length 7 is not a whole number of fp16 elements");
    for field in ["stride", "d2d_offset_flag", "src_offset_low", "dst_offset_low", "src_offset_high", "dst_offset_high"] {
        refused(A5, "sdma", &[(field, 1)], &format!("{field} is 1, which is not modelled"));
    }
}

#[test]
fn the_910b_refuses_notifies_meant_for_the_950() {
    let refusal = |name, changes| {
        Sqe::decode(A2, &altered(A5, name, changes)[0])
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        refusal("count-notify-wait", &[]),
        "the 910b has no counting notifies"
    );
    assert_eq!(
        refusal("notify-record", &[("notify_id", 8192)]),
        "notify_id is 8192, but must be from 0 to 8191"
    );
}

#[test]
#[rustfmt::skip]
fn what_the_bytes_cannot_say_is_refused() {
    let refused = |chip, op, reason: &str| {
        assert_eq!(Sqe::new(chip, 0, op).encode(chip).unwrap_err().to_string(), reason);
    };
    let write = |addr, len| Op::WriteValue { addr, len, physical: false, value: [0; 4], label: 0 };
    let sdma = |len, reduce| Op::Sdma { src: 0, dst: 0, len, reduce };
    let direct = |die, function, wqe_slots| Op::UbDirect { jetty: JettyName { die, function, id: 0 }, wqe_slots };
    let product = Reduction { dtype: DataType::F32, op: ReduceOp::Prod };
    refused(A5, Op::NotifyRecord { id: 1 << 17 }, "notify id 131072 does not fit in 17 bits");
    refused(A2, Op::NotifyRecord { id: 1 << 16 }, "notify id 65536 does not fit in 13 bits");
    refused(A2, Op::NotifyReset { id: 0 }, "the 910b has no task that resets a notify");
    refused(A2, Op::NotifyWait { id: 0, clear: false, timeout_s: 0 }, "the 910b has no wait that leaves its notify set");
    refused(A3, Op::CountRecord { id: 0, mode: CountUpdate::Add, value: 1 }, "the 910-93 has no counting notifies");
    refused(A5, write(1 << 49, 4), "write address 562949953421312 does not fit in 49 bits");
    refused(A5, write(0, 12), "write length is 12, but must be 1, 2, 4, 8, 16 or 32");
    refused(A5, write(0, 64), "write length is 64, but must be 1, 2, 4, 8, 16 or 32");
    refused(A5, sdma(0, None), "SDMA length is 0, but must be at least 1");
    refused(A5, sdma(4, Some(product)), "this chip's SDMA has no prod of fp32");
    refused(A2, direct(0, 0, 1), "the 910b has no UB");
    refused(A5, direct(2, 0, 1), "jetty die 2 does not fit in 1 bits");
    refused(A5, direct(0, 128, 1), "jetty function 128 does not fit in 7 bits");
    refused(A5, direct(0, 0, 0), "number of WQE slots is 0, but must be 1 or 2");
}

#[test]
fn task_ids_wrap_at_16_bits_only_on_the_910_family() {
    let task_id = |chip| Sqe::new(chip, 0x1_0002, Op::Placeholder).task_id;
    assert_eq!([A5, A2, A3].map(task_id), [0x1_0002, 2, 2]);
}

#[test]
fn sdma_reduces_exactly_its_types_under_their_codes() {
    use DataType::*;
    let types = [
        (I8, 0),
        (I16, 1),
        (I32, 2),
        (U32, 5),
        (F16, 6),
        (F32, 7),
        (Bf16, 8),
    ];
    let ops = [(ReduceOp::Sum, 1), (ReduceOp::Max, 2), (ReduceOp::Min, 3)];
    for &chip in Chip::ALL {
        for &dtype in DataType::ALL {
            for &op in ReduceOp::ALL {
                let type_code = types
                    .iter()
                    .find(|t| t.0 == dtype && (dtype != U32 || chip == A5));
                let codes = type_code.zip(ops.iter().find(|o| o.0 == op));
                let reduction = Reduction { dtype, op };
                assert_eq!(
                    sdma_reduces(chip, reduction),
                    codes.is_some(),
                    "{reduction}"
                );
                let Some((t, o)) = codes else { continue };
                let sqe = Sqe::new(
                    chip,
                    0,
                    Op::Sdma {
                        src: 0,
                        dst: 8,
                        len: 4,
                        reduce: Some(reduction),
                    },
                );
                let slot = sqe.encode(chip).unwrap();
                assert_eq!(slot[2] as u8, t.1 << 4 | o.1);
                assert_eq!(Sqe::decode(chip, &slot), Ok(sqe));
            }
        }
    }
}

#[test]
fn the_950_grants_one_more_unit_of_credit() {
    assert_eq!(credit_ns(A5, 0), Some(4_294_967_296));
    assert_eq!(credit_ns(A2, 2), Some(8_589_934_592));
    assert_eq!((credit_ns(A5, 255), credit_ns(A2, 255)), (None, None));
}

#[test]
fn cqes_match_their_vectors() {
    let mut checked = 0;
    for v in vectors().iter().filter(|v| v.name == "stars-cqe") {
        let (sqe_type, error_code) = (v.get("sqe_type"), v.get("error_code"));
        let cqe = Cqe {
            phase: v.flag("phase"),
            sq_id: v.get("sq_id"),
            sq_head: v.get("sq_head"),
            task_id: v.get("task_id"),
            stream_id: v.get("stream_id"),
            placeholder: false,
            outcome: match v.get("error_type") {
                0 => Outcome::Done { sqe_type },
                error_type => Outcome::Failed {
                    sqe_type,
                    error_type,
                    error_code,
                },
            },
        };
        assert_eq!(cqe.encode(v.chip), Ok(words(&v.bytes)));
        assert_eq!(Cqe::decode(v.chip, &words(&v.bytes)), cqe);
        checked += 1;
    }
    assert_eq!(checked, 9);
}

#[test]
fn a_timestamp_replaces_the_error_fields_unless_the_error_bit_is_set() {
    for (flags, placeholder) in [(0b1000, true), (0b0100, false)] {
        let words = [flags, 0x1234_0000_0c04, 0, 0];
        let cqe = Cqe::decode(A5, &words);
        assert_eq!(cqe.outcome, Outcome::Timestamp(0x1234_0000_0c04));
        assert_eq!(cqe.placeholder, placeholder);
        assert_eq!(cqe.encode(A5), Ok(words));
    }
    let failed = Outcome::Failed {
        sqe_type: 3,
        error_type: error_type::TIMEOUT,
        error_code: 0x1234,
    };
    assert_eq!(
        Cqe::decode(A5, &[0x8008, 0x1234_0000_0c04, 0, 0]).outcome,
        failed
    );
}

#[test]
fn a_cqe_that_would_read_back_as_another_is_refused() {
    let refusal = |placeholder, outcome| {
        let cqe = Cqe {
            placeholder,
            outcome,
            ..Cqe::decode(A5, &[0; 4])
        };
        cqe.encode(A5).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(true, Outcome::Done { sqe_type: 3 }),
        "the 950 has no completion of a placeholder without a timestamp"
    );
    assert_eq!(
        refusal(
            false,
            Outcome::Failed {
                sqe_type: 7,
                error_type: 0x40,
                error_code: 0
            }
        ),
        "error type is 64, but must be non-zero in its low 6 bits"
    );
}

#[test]
fn the_lowest_error_bit_picks_the_runtimes_code() {
    for (chip, sqe_type, error_type, error_code, expected) in [
        (A5, 7, 0x40, 9, 0),
        (A5, 7, 0b1, 0, 0x103),
        (A5, 7, 0b110, 0, 0x112),
        (A2, 7, 0b10, 0, 0x104),
        (A5, 7, 0b100, 0, 0x105),
        (A5, 7, 0b1000, 0, 0x106),
        (A5, 7, 0b1_0000, 0, 0x113),
        (A5, 7, 0b10_0000, 0, 0x114),
        (A5, 9, 0b1, 5, 5),
        (A2, 8, 0b1, 5, 0x103),
        (A5, 11, 0b1, 1, 0x20b),
        (A5, 11, 0b100, 1, 0x20c),
        (A5, 11, 0b1, 0x8, 0x220),
        (A2, 11, 0b1, 0x9, 0x222),
        (A2, 11, 0b1, 0xa, 0x221),
        (A2, 11, 0b1, 0x35, 0x35),
    ] {
        assert_eq!(
            runtime_code(chip, sqe_type, error_type, error_code),
            expected
        );
    }
}
