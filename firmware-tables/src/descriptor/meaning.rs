//! What the values of coded fields stand for, in words.

use core::fmt::{self, Display, Formatter};
use core::net::Ipv6Addr;

use super::{Descriptor, Kind};
use crate::reduce::{self, ReduceCodes};
use crate::stars::{self, Outcome, is_v2, sdma_error, sqe_type};
use crate::{Chip, roce, ub};

impl Descriptor {
    /// What a field's value stands for, given the `kind` and `chip` that identified this descriptor.
    /// Empty for a field that is not coded.
    pub fn meaning(&self, kind: Kind, chip: Chip, field: &str) -> impl Display {
        fmt::from_fn(move |f| {
            let Some(value) = self.get(field) else {
                return Ok(());
            };
            match kind {
                Kind::Sqe => self.explain_sqe(chip, field, value, f),
                Kind::Cqe => self.explain_cqe(chip, field, f),
                Kind::UbWqe | Kind::UbCqe => self.explain_ub(kind, field, value, f),
                Kind::RoceWqe | Kind::RoceCqe => self.explain_roce(field, value, f),
                Kind::Ccu => Ok(()),
            }
        })
    }

    fn is_set(&self, flag: &str) -> bool {
        self.get(flag) == Some(1)
    }

    fn explain_sqe(&self, chip: Chip, field: &str, value: u64, f: &mut Formatter) -> fmt::Result {
        let sqe_type = self.get("type").unwrap_or(0) as u8;
        let counting = self.is_set("cnt_flag");
        let counting_wait = counting && sqe_type == sqe_type::NOTIFY_WAIT;
        let text = match (field, value) {
            ("type", _) => sqe_type_name(chip, sqe_type),
            ("kernel_credit", _) => match stars::credit_ns(chip, value as u8) {
                Some(ns) => return write!(f, "watchdog after {:.1} s", ns as f64 / 1e9),
                None => "no watchdog",
            },
            ("timeout", _) if sqe_type == sqe_type::NOTIFY_RECORD => "",
            ("timeout", 0) => "for ever",
            ("timeout", _) => "seconds",
            ("record_mode", _) if counting && !counting_wait => {
                nth(value, &["set", "add", "or", UNKNOWN, "and"])
            }
            ("wait_mode", _) if counting_wait && !self.is_set("bitmap") => nth(
                value,
                &["less than", "equal to", "greater than", "at least"],
            ),
            ("bitmap", 1) if counting_wait => "all bits of cnt_value",
            ("awsize", 0) => "1 byte",
            ("awsize", _) => return write!(f, "{} bytes", 1 << value),
            ("va", _) => nth(value, &["physical address", "virtual address"]),
            ("mode", _) => nth(value, &["direct WQE", "doorbell"]),
            ("link_type", _) => nth(value, &["on chip", "HCCS", "PCIe", "RoCE", "SIO"]),
            ("opcode", 0) => "copy",
            ("opcode", _) => {
                match stars::sdma_codes(chip).decode(value as u8 >> 4, value as u8 & 0xf) {
                    Ok(reduction) => return reduction.fmt(f),
                    Err(_) if value & 0xf == 5 => "memset",
                    Err(_) => UNKNOWN,
                }
            }
            _ => "",
        };
        f.write_str(text)
    }

    fn explain_cqe(&self, chip: Chip, field: &str, f: &mut Formatter) -> fmt::Result {
        let words = self.words();
        let cqe = stars::Cqe::decode(chip, &[words[0], words[1], 0, 0]);
        match (field, cqe.outcome) {
            ("error_type", Outcome::Timestamp(time)) => {
                write!(f, "from here on, 64 bits are the timestamp {time}")
            }
            ("error_type", Outcome::Done { .. }) => f.write_str("success"),
            (
                "error_type",
                Outcome::Failed {
                    sqe_type,
                    error_type,
                    error_code,
                },
            ) => {
                let bus = if is_v2(chip) { "bus error" } else { "trap" };
                let names = [
                    "exception",
                    bus,
                    "timeout",
                    "malformed SQE",
                    "resource conflict",
                    "software status",
                ];
                for (bit, name) in names.iter().enumerate() {
                    if error_type >> bit & 1 != 0 {
                        write!(f, "{name}, ")?;
                    }
                }
                let code = stars::runtime_code(chip, sqe_type, error_type, error_code);
                write!(f, "runtime code {code:#x}")
            }
            ("sqe_type", Outcome::Done { sqe_type } | Outcome::Failed { sqe_type, .. }) => {
                f.write_str(sqe_type_name(chip, sqe_type))
            }
            (
                "error_code",
                Outcome::Failed {
                    sqe_type,
                    error_code,
                    ..
                },
            ) => explain_error_code(sqe_type, error_code, f),
            _ => Ok(()),
        }
    }

    fn explain_ub(&self, kind: Kind, field: &str, value: u64, f: &mut Formatter) -> fmt::Result {
        let text = match field {
            "opcode" if kind == Kind::UbWqe => ub_opcode_name(value as u8),
            "place_order" => nth(value, &["unordered", "relaxed", "strong"]),
            "rmt_jetty_type" => nth(value, &["receive queue", "jetty", "jetty group"]),
            "s_r" => nth(value, &["send", "receive"]),
            "reduce_type" if self.is_set("udf_flag") && value == 9 => "saturating bf16",
            "reduce_type" | "reduce_op" if self.is_set("udf_flag") => {
                reduce_code_name(&ub::REDUCE_CODES, field, value as u8)
            }
            "rmt_eid_low" if kind == Kind::UbWqe => {
                let high = self.get("rmt_eid_high").unwrap_or(0);
                let eid = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(value));
                return write!(f, "EID {eid}");
            }
            "status" => {
                let substatus = self.get("substatus").unwrap_or(0);
                return ub::Status::from_pair(value as u8, substatus as u8).fmt(f);
            }
            _ => "",
        };
        f.write_str(text)
    }

    fn explain_roce(&self, field: &str, value: u64, f: &mut Formatter) -> fmt::Result {
        let reduces = self.get("opcode") == Some(roce::opcode::REDUCE.into());
        let failed = self.get("status").is_some_and(|status| status != 0);
        let text = match field {
            "opcode" if failed => "not reliable in an error",
            "opcode" => roce_opcode_name(value as u8),
            "s_r" => nth(value, &["send", "receive"]),
            "reduce_type" | "reduce_op" if reduces => {
                reduce_code_name(&roce::REDUCE_CODES, field, value as u8)
            }
            "status" => {
                let status = roce::Status::from_code(value as u8);
                return write!(f, "{status}, verbs status {}", status.verbs_status());
            }
            _ => "",
        };
        f.write_str(text)
    }
}

const UNKNOWN: &str = "unknown";

fn nth(value: u64, names: &[&'static str]) -> &'static str {
    names.get(value as usize).unwrap_or(&UNKNOWN)
}

fn reduce_code_name(codes: &ReduceCodes, field: &str, code: u8) -> &'static str {
    match field {
        "reduce_type" => reduce::type_of(code).map_or(UNKNOWN, |dtype| dtype.name()),
        _ => codes.op_of(code).map_or(UNKNOWN, |op| op.name()),
    }
}

fn explain_error_code(sqe_type: u8, error_code: u32, f: &mut Formatter) -> fmt::Result {
    f.write_str(match (sqe_type, error_code) {
        (sqe_type::SDMA, sdma_error::READ) => "memory error on a read",
        (sqe_type::SDMA, sdma_error::WRITE) => "write timeout or bad address: check link and peer",
        (sqe_type::SDMA, sdma_error::READ_TIMEOUT) => "read timeout or poisoned data",
        (sqe_type::SDMA, sdma_error::OVERFLOW) => "overflow in a reduce",
        // The substatus, which tells the local and the remote errors apart, is not passed on.
        (sqe_type::UB_DMA, _) => match error_code as u8 {
            0 => "",
            2 => "UB: local error",
            3 => "UB: remote error",
            status => return write!(f, "UB: {}", ub::Status::from_pair(status, 0)),
        },
        _ => "",
    })
}

fn sqe_type_name(chip: Chip, sqe_type: u8) -> &'static str {
    match (sqe_type, is_v2(chip)) {
        (0, true) => "AI core",
        (0, false) => "FFTS",
        (1, true) => "AI vector",
        (1, false) => "AI CPU",
        (2, true) => "fusion",
        (sqe_type::PLACEHOLDER, _) => "placeholder",
        (4, true) => "AI CPU on the host",
        (4, false) => "event record",
        (5, true) => "AI CPU on the device",
        (5, false) => "event wait",
        (sqe_type::NOTIFY_RECORD, _) => "notify record",
        (sqe_type::NOTIFY_WAIT, _) => "notify wait",
        (sqe_type::WRITE_VALUE, _) => "write value",
        (sqe_type::UB_DMA, true) => "UB DMA",
        (10, true) => "asynchronous DMA",
        (sqe_type::SDMA, _) => "SDMA",
        (12..=14, _) => "image engine",
        (15, true) => "cache maintenance",
        (15, false) => "DSA",
        (sqe_type::CCU, true) => "CCU launch",
        (16, false) => "RoCCE",
        (17, false) => "PCIe DMA",
        (18, true) => "NSC",
        (19, true) => "DSS",
        (19, false) => "CDQM",
        (20, _) => "condition",
        (sqe_type::INVALID, _) => "invalid: its builder failed",
        _ => UNKNOWN,
    }
}

fn ub_opcode_name(opcode: u8) -> &'static str {
    match opcode {
        0 => "send",
        1 => "send with immediate",
        2 => "send with invalidate",
        ub::opcode::WRITE => "write",
        4 => "write with immediate",
        ub::opcode::WRITE_NOTIFY => "write with notify",
        ub::opcode::READ => "read",
        7 => "compare and swap",
        0xb => "fetch and add",
        ub::opcode::NOP => "no-op",
        0x19 => "write with atomic add",
        _ => UNKNOWN,
    }
}

fn roce_opcode_name(opcode: u8) -> &'static str {
    match opcode {
        0 => "send",
        2 => "send with immediate",
        roce::opcode::WRITE => "write",
        4 => "write with immediate",
        roce::opcode::READ => "read",
        0x13 => "no-op",
        roce::opcode::REDUCE => "reduce",
        0x15 => "reduce with notify",
        0x16 => "write with notify",
        roce::opcode::ATOMIC_WRITE => "atomic write",
        _ => UNKNOWN,
    }
}
