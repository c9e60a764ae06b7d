//! No bytes make a decoder panic, and what one accepts survives being encoded again.

mod common;

use std::sync::LazyLock;

use common::{slots, vectors, words};
use jumar_tables::descriptor::{Descriptor, Kind};
use jumar_tables::{Chip, registers, roce, stars, ub};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Noise rarely gets past a decoder's first check, so most cases are real bytes with a few changed.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    static REAL: LazyLock<Vec<Vec<u8>>> =
        LazyLock::new(|| vectors().into_iter().map(|v| v.bytes).collect());
    let changes = prop::collection::vec((0..128usize, any::<u8>()), 0..8);
    let damaged = (prop::sample::select(&REAL[..]), changes).prop_map(|(mut bytes, changes)| {
        let len = bytes.len();
        for (at, value) in changes {
            bytes[at % len] = value;
        }
        bytes
    });
    let noise = |len| prop::collection::vec(any::<u8>(), len);
    prop_oneof![4 => damaged, 2 => noise(64..65), 1 => noise(0..300)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn typed_values_survive_encoding(bytes in bytes()) {
        let blocks = slots(&bytes);
        for &chip in Chip::ALL {
            if let Ok(sqe) = stars::Sqe::decode(chip, &blocks[0]) {
                prop_assert_eq!(stars::Sqe::decode(chip, &sqe.encode(chip)?), Ok(sqe));
            }
            let cqe = stars::Cqe::decode(chip, &words(&bytes));
            if let Ok(words) = cqe.encode(chip) {
                prop_assert_eq!(stars::Cqe::decode(chip, &words), cqe);
            }
        }
        if let Ok(wqe) = ub::Wqe::decode(&blocks) {
            prop_assert_eq!(ub::Wqe::decode(&wqe.encode()?), Ok(wqe));
            prop_assert_eq!(usize::from(ub::extra_blocks(&blocks[0])), wqe.blocks() - 1);
        }
        if let Ok(wqe) = roce::Wqe::decode(&blocks[0]) {
            prop_assert_eq!(roce::Wqe::decode(&wqe.encode()?), Ok(wqe));
        }
        if let Ok(doorbell) = roce::Doorbell::decode(blocks[0][0]) {
            prop_assert_eq!(roce::Doorbell::decode(doorbell.encode()?), Ok(doorbell));
        }
        let cqe = ub::Cqe::decode(&blocks[0]);
        prop_assert_eq!(ub::Cqe::decode(&cqe.encode()?), cqe);
        let cqe = roce::Cqe::decode(&words(&bytes));
        prop_assert_eq!(roce::Cqe::decode(&cqe.encode()?), cqe);
    }

    #[test]
    fn every_set_bit_is_in_one_field_or_stray(
        bytes in bytes(),
        chip in prop::sample::select(Chip::ALL),
    ) {
        for &kind in Kind::ALL {
            let Ok(read) = Descriptor::identify(kind, chip, &bytes) else { continue };
            let mut ones = read.stray_bits().count() as u32;
            for (field, value) in read.fields() {
                ones += value.count_ones();
                prop_assert!(!read.meaning(kind, chip, field.name).to_string().contains('\n'));
            }
            prop_assert_eq!(ones, read.bytes().iter().map(|byte| byte.count_ones()).sum::<u32>());
        }
    }

    #[test]
    fn a_register_found_at_an_offset_lies_there(bits: u64, shift in 0..64u32) {
        let at = bits >> shift;
        for &chip in Chip::ALL {
            if let Some(id) = registers::notify_at(chip, at) {
                prop_assert_eq!(registers::notify_offset(chip, id), Some(at));
            }
            if let Some((id, register)) = registers::counting_at(chip, at) {
                prop_assert_eq!(registers::counting_offset(chip, id, register), Some(at));
            }
            if let Some((id, register)) = registers::queue_register_at(chip, at) {
                prop_assert_eq!(registers::queue_offset(chip, id, register), Some(at));
            }
        }
    }
}
