//! The field view against the measured tables.

mod common;

use std::collections::BTreeMap;

use common::*;
use jumar_tables::descriptor::{Descriptor, Kind, Layout};
use jumar_tables::{Chip, slot_from_bytes, slot_to_bytes};

fn kind_of(name: &str) -> Kind {
    match name {
        "stars-cqe" => Kind::Cqe,
        "ub-cqe" => Kind::UbCqe,
        _ if name.starts_with("ub-write") || name.starts_with("ub-read") => Kind::UbWqe,
        _ => Kind::Sqe,
    }
}

#[test]
fn every_layout_equals_its_measured_table() {
    for &chip in Chip::ALL {
        let mut measured = BTreeMap::<_, Vec<_>>::new();
        let tables = rows(include_str!("data/descriptor-fields.csv"))
            .chain(rows(include_str!("data/roce-fields.csv")));
        for row in tables.filter(|row| chips(row[1]).contains(&chip)) {
            measured.entry(row[0]).or_default().push(row[2..].join(","));
        }
        // A no-op is a bare header, which nobody measured apart.
        let ours: BTreeMap<_, Vec<_>> = Layout::all(chip)
            .filter(|layout| layout.name() != "ub-nop")
            .map(|layout| {
                let size = layout.size_bytes();
                let fields = layout.fields();
                let rows =
                    fields.map(|f| format!("{size},{},{},{}", f.name, f.bit_offset, f.bit_width));
                (layout.name(), rows.collect())
            })
            .collect();
        assert_eq!(ours, measured, "{chip}");
    }
}

#[test]
fn every_vector_is_identified_read_and_rebuilt() {
    let vectors = vectors();
    assert_eq!(vectors.len(), 60 + 2 * 21);
    for vector in vectors {
        let read = Descriptor::identify(kind_of(vector.name), vector.chip, &vector.bytes).unwrap();
        assert_eq!(read.layout().name(), vector.name);
        let set = read.fields().filter(|&(_, value)| value != 0);
        let set: Vec<_> = set.map(|(field, value)| (field.name, value)).collect();
        assert_eq!(set, vector.fields);
        assert_eq!(read.stray_bits().count(), 0);
        assert_eq!(
            build(vector.chip, vector.name, &vector.fields),
            vector.bytes
        );
    }
}

#[test]
fn bad_fields_are_refused_by_name() {
    let layout = Layout::named(A2, "notify-record").unwrap();
    let refusal = |name, value| {
        let error = Descriptor::from_fields(layout, [(name, value)]).unwrap_err();
        error.to_string()
    };
    assert_eq!(
        refusal("notify_id", 8192),
        "notify_id 8192 does not fit in 13 bits"
    );
    assert_eq!(
        refusal("cnt_flag", 1),
        "notify-record has no field cnt_flag"
    );
}

#[test]
fn a_later_value_replaces_an_earlier_one_across_words() {
    let bytes = build(
        A5,
        "ub-cqe",
        &[("local_id", 0xfffff), ("local_id", 0x1_0002)],
    );
    assert_eq!(bytes[5..10], [0, 2, 0, 1, 0]);
}

#[test]
fn unknown_sqe_shows_its_header_and_leaves_the_rest_stray() {
    let mut bytes = [0; 64];
    (bytes[0], bytes[4], bytes[63]) = (20, 9, 0x80);
    let read = Descriptor::identify(Kind::Sqe, A5, &bytes).unwrap();
    assert_eq!(read.layout().name(), "unknown-sqe");
    assert_eq!((read.get("type"), read.get("task_id")), (Some(20), Some(9)));
    assert_eq!(read.stray_bits().collect::<Vec<_>>(), [511]);
}

#[test]
fn wrong_length_or_chip_is_refused() {
    let refusal = |kind, chip| {
        Descriptor::identify(kind, chip, &[0; 17])
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        refusal(Kind::Cqe, A5),
        "got 17 bytes, but stars-cqe takes 20 or 32 on the 950"
    );
    assert_eq!(refusal(Kind::UbWqe, A2), "the 910b has no ub-wqe");
}

#[test]
fn slots_are_little_endian() {
    let bytes = std::array::from_fn(|index| index as u8);
    let slot = slot_from_bytes(&bytes);
    assert_eq!(
        (slot[0], slot[7]),
        (0x0706_0504_0302_0100, 0x3f3e_3d3c_3b3a_3938)
    );
    assert_eq!(slot_to_bytes(&slot), bytes);
}
