//! Descriptors and CCU instructions, from the measured vectors.

use std::fmt::{Debug, Display};

use jumar::tables::ccu::{self, Instruction, Launch};
use jumar::tables::descriptor::{Descriptor, Kind};
use jumar::tables::{Chip, Slot, roce, stars, ub};

use crate::fuzzer::{assert_tidy, fuzz};

fn vectors(csv: &str) -> Vec<Vec<u8>> {
    let bytes = |line: &str| {
        let hex = line.rsplit(',').next().unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    csv.lines().skip(1).map(bytes).collect()
}

/// Padded with zeros.
fn slots(bytes: &[u8]) -> [Slot; 2] {
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    let word = |start| u64::from_le_bytes(std::array::from_fn(|at| byte(start + at)));
    [0, 64].map(|start| std::array::from_fn(|at| word(start + 8 * at)))
}

/// Whether `bytes` decode. If so, the value must survive being encoded.
#[track_caller]
fn survives<B, T: PartialEq + Debug, E: Display, F: Debug>(
    bytes: &B,
    decode: impl Fn(&B) -> Result<T, E>,
    encode: impl Fn(&T) -> Result<B, F>,
) -> bool {
    let decode = |bytes: &B| decode(bytes).map_err(assert_tidy);
    let Ok(value) = decode(bytes) else {
        return false;
    };
    assert_eq!(decode(&encode(&value).unwrap()), Ok(value));
    true
}

/// Whether `bytes` are shown. If so, every set bit must be in one field, or stray.
fn is_shown(kind: Kind, chip: Chip, bytes: &[u8]) -> bool {
    let Ok(read) = Descriptor::identify(kind, chip, bytes).map_err(assert_tidy) else {
        return false;
    };
    let mut ones = read.stray_bits().count() as u32;
    for (field, value) in read.fields() {
        ones += value.count_ones();
        assert!(
            !read
                .meaning(kind, chip, field.name)
                .to_string()
                .contains('\n')
        );
    }
    assert_eq!(
        ones,
        read.bytes()
            .iter()
            .map(|byte| byte.count_ones())
            .sum::<u32>()
    );
    true
}

#[test]
fn fuzzed_descriptors_survive_encoding_and_show_every_bit() {
    let samples = vectors(include_str!(
        "../../firmware-tables/tests/data/descriptor-vectors.csv"
    ));
    let chips = Chip::ALL.iter().copied();
    fuzz("descriptors", &samples, 1500, |bytes| {
        let slots = slots(bytes);
        for chip in chips.clone() {
            survives(
                &slots[0],
                |slot| stars::Sqe::decode(chip, slot),
                |sqe| sqe.encode(chip),
            );
        }
        survives(&slots, ub::Wqe::decode, |wqe| wqe.encode());
        survives(&slots[0], roce::Wqe::decode, |wqe| wqe.encode());
        _ = Launch::decode(&slots).map_err(assert_tidy);
        let readings = (Kind::ALL.iter()).flat_map(|&kind| chips.clone().map(move |it| (kind, it)));
        let shown = readings.filter(|&(kind, chip)| is_shown(kind, chip, bytes));
        shown.count() > 0
    });
}

#[test]
fn fuzzed_instructions_survive_encoding_and_disassemble() {
    let mut samples = vectors(include_str!(
        "../../firmware-tables/tests/data/ccu-vectors.csv"
    ));
    samples.retain(|bytes| Instruction::decode(bytes.first_chunk().unwrap()).is_ok());
    fuzz("CCU instructions", &samples, 5000, |bytes| {
        is_shown(Kind::Ccu, Chip::Ascend950, bytes);
        bytes.first_chunk().is_some_and(|bytes| {
            assert_tidy(ccu::disassemble(bytes));
            survives(bytes, Instruction::decode, |one| one.encode())
        })
    });
}
