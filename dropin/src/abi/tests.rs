//! Holds every declaration against the tables that were measured on the vendor's headers.

use std::collections::BTreeSet;

use jumar::Chip;

use super::{bits, ccu, constants, hccl, roce, runtime, ub};
use crate::exports::{SIGNATURES, UPPER_SIGNATURES};

pub struct Struct {
    pub name: &'static str,
    pub size: usize,
    pub align: usize,
    /// Name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

fn rows(table: &str) -> Vec<Vec<String>> {
    let read = |prefix| {
        let path = format!(
            "{}/../hal/tests/data/{prefix}-{table}.csv",
            env!("CARGO_MANIFEST_DIR")
        );
        std::fs::read_to_string(path).unwrap()
    };
    let texts = ["abi", "roce-abi"].map(read);
    let lines = texts.iter().flat_map(|text| text.lines().skip(1));
    lines
        .map(|line| line.split(',').map(String::from).collect())
        .collect()
}

/// The name and the detail of each row of HCCL's table.
fn hccl_rows() -> Vec<(&'static str, &'static str)> {
    let row = |line: &'static str| {
        let mut fields = line.rsplit_once(',')?.0.splitn(4, ',').skip(2);
        Some((fields.next()?, fields.next()?.trim_matches('"')))
    };
    let table = include_str!("../../../tests/data/hccl-abi.csv");
    table.lines().filter_map(row).collect()
}

/// A name without what differs between C's style and Rust's.
fn plain(name: &str) -> String {
    let name = name.trim_start_matches("r#").trim_start_matches("bs.");
    name.replace(['_', '.', ' '], "").to_lowercase()
}

fn field<'a>(rows: &'a [Vec<String>], owner: &str, name: &str) -> &'a [String] {
    let is_it =
        |row: &&Vec<String>| plain(&row[0]) == plain(owner) && plain(&row[3]) == plain(name);
    rows.iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("the tables have no {owner}.{name}"))
}

fn number(text: &str) -> usize {
    text.parse().unwrap()
}

#[test]
fn structs_have_the_measured_sizes_and_offsets() {
    let rows = rows("types");
    for it in [runtime::STRUCTS, ub::STRUCTS, roce::STRUCTS, ccu::STRUCTS]
        .into_iter()
        .flatten()
    {
        let row = rows
            .iter()
            .find(|row| plain(&row[0]) == plain(it.name))
            .expect(it.name);
        assert_eq!(
            (it.size, it.align),
            (number(&row[1]), number(&row[2])),
            "{}",
            it.name
        );
        for &(name, offset, size) in it.fields.iter().filter(|field| !field.0.starts_with('_')) {
            let measured = match name {
                // Bit-fields are counted from the start of their struct.
                "bits" => (0, size),
                _ => (
                    number(&field(&rows, it.name, name)[4]),
                    number(&field(&rows, it.name, name)[5]),
                ),
            };
            assert_eq!((offset, size), measured, "{}.{name}", it.name);
        }
    }
}

#[test]
fn bit_fields_lie_where_they_were_measured() {
    let rows = rows("types");
    for &(owner, name, bits) in bits::ALL {
        let row = field(&rows, owner, name);
        let (low, width) = match row[6]
            .strip_prefix("bits ")
            .and_then(|run| run.split_once('+'))
        {
            Some((low, width)) => (number(low), number(width)),
            None => (0, 8 * number(&row[5])),
        };
        assert_eq!(
            (bits.first, bits.width),
            (8 * number(&row[4]) + low, width),
            "{owner}.{name}"
        );
    }
}

#[test]
fn a_bit_field_straddles_bytes_and_spares_its_neighbours() {
    let (field, mut bytes) = (bits::Bits { first: 5, width: 6 }, [0xff, 0xff]);
    field.set(&mut bytes, 0b10_0001);
    assert_eq!((bytes, field.get(&bytes)), ([0x3f, 0xfc], 0b10_0001));
}

#[test]
fn constants_have_the_measured_values() {
    let rows = rows("constants");
    let lower = rows.iter().map(|row| (&*row[1], &*row[2]));
    let rows: Vec<_> = lower.chain(hccl_rows()).collect();
    for &(name, value) in constants::CONSTANTS {
        let row = rows
            .iter()
            .find(|row| row.0.rsplit('.').next() == Some(name));
        assert_eq!(value.to_string(), row.expect(name).1, "{name}");
    }
}

#[test]
fn hccls_structs_have_the_measured_sizes_and_offsets() {
    let rows = hccl_rows();
    let detail = |name: &str| {
        rows.iter()
            .find(|row| plain(row.0) == plain(name))
            .expect(name)
            .1
    };
    for it in hccl::STRUCTS {
        assert_eq!(
            detail(it.name),
            format!("size={} align={}", it.size, it.align)
        );
        for (name, offset, size) in it.fields.iter().filter(|field| !field.0.starts_with('_')) {
            let measured = detail(&format!("{}.{name}", it.name));
            let ours = format!("offset={offset} size={size} ");
            assert!(measured.starts_with(&ours), "{name}: {ours}");
        }
    }
}

#[test]
fn the_upper_exports_take_parameters_of_the_measured_widths() {
    let is_wide = |kind: &str, wide: &[&str]| wide.iter().any(|word| kind.contains(word));
    let rows = hccl_rows();
    for (name, _, parameters, _) in UPPER_SIGNATURES {
        let prototype = rows.iter().find(|row| row.0 == *name).expect(name).1;
        let measured = prototype.split_once('(').unwrap().1.split(", ");
        let wide = [
            "*",
            "64_t",
            "size_t",
            "HcclComm ",
            "aclrtStream ",
            "aclrtEvent ",
        ];
        let measured = measured
            .filter(|&it| it != "void)")
            .map(|it| is_wide(it, &wide));
        let ours = parameters
            .iter()
            .map(|it| is_wide(it, &["Ptr", "Addr", "Handle", "u64", "i64"]));
        assert!(measured.eq(ours), "{prototype}: {parameters:?}");
    }
}

/// A type of the tables, as the exports spell it.
fn spelled(measured: &str) -> String {
    match measured
        .strip_prefix("*mut ")
        .or(measured.strip_prefix("*const "))
    {
        Some("void") => "addr".into(),
        Some(target) => format!("ptr<{}>", spelled(target)),
        None if measured.starts_with("enum ") => "enum".into(),
        None if measured == "fn(*mut void)" => "callback".into(),
        None => plain(measured),
    }
}

#[test]
fn exports_are_the_measured_functions() {
    let mut measured = BTreeSet::new();
    for row in rows("functions") {
        let parameters = row[3]
            .split("; ")
            .filter_map(|it| Some(spelled(it.split_once(": ")?.1)));
        let chips = row[5]
            .split(' ')
            .map(|chip| chip.to_lowercase().replace('_', "-"));
        measured.insert((
            row[1].clone(),
            spelled(&row[2]),
            Vec::from_iter(parameters),
            BTreeSet::from_iter(chips),
        ));
    }
    let ours = |rust: &&str| plain(rust).replace("handle", "addr");
    let exported = SIGNATURES.iter().map(|(name, result, parameters, chips)| {
        let chips = chips.iter().copied().map(Chip::name).map(String::from);
        (
            name.to_string(),
            ours(result),
            parameters.iter().map(ours).collect(),
            chips.collect(),
        )
    });
    let exported: BTreeSet<_> = exported.collect();
    let differing = Vec::from_iter(exported.symmetric_difference(&measured));
    assert!(differing.is_empty(), "{differing:#?}");
    assert_eq!(exported.len(), 118);
}
