//! The measured tables, which were made by compiling the vendor's structs and running its builders.
#![allow(dead_code, reason = "each test binary uses its own part")]

use jumar_tables::descriptor::{Descriptor, Layout};
use jumar_tables::{Chip, Slot};

pub const A5: Chip = Chip::Ascend950;
pub const A2: Chip = Chip::Ascend910B;
pub const A3: Chip = Chip::Ascend910_93;

/// One descriptor as the vendor's code wrote it.
#[derive(Debug)]
pub struct Vector {
    pub name: &'static str,
    pub chip: Chip,
    /// Those that are not zero.
    pub fields: Vec<(&'static str, u64)>,
    pub bytes: Vec<u8>,
}

impl Vector {
    pub fn get<T: TryFrom<u64, Error: std::fmt::Debug>>(&self, name: &str) -> T {
        let field = self.fields.iter().find(|field| field.0 == name);
        field.map_or(0, |field| field.1).try_into().unwrap()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get::<u64>(name) == 1
    }
}

pub fn rows(csv: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    csv.lines().skip(1).map(|line| line.split(',').collect())
}

pub fn chips(name: &str) -> &'static [Chip] {
    match name {
        "950" => &[A5],
        "910b" => &[A2, A3],
        _ => panic!("unknown chip {name}"),
    }
}

/// Every row, once for each chip that it serves.
pub fn vectors() -> Vec<Vector> {
    let field = |pair: &'static str| {
        let (name, value) = pair.split_once('=').unwrap();
        (name, value.parse().unwrap())
    };
    rows(include_str!("../data/descriptor-vectors.csv"))
        .flat_map(|row| {
            chips(row[1]).iter().map(move |&chip| Vector {
                name: row[0],
                chip,
                fields: row[2].split(';').map(field).collect(),
                bytes: hex(row[3]),
            })
        })
        .collect()
}

pub fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// The first `N` little-endian words of `bytes`, padded with zeros.
pub fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    std::array::from_fn(|word| u64::from_le_bytes(std::array::from_fn(|at| byte(8 * word + at))))
}

/// Bytes with any field values, also those that no typed encoder writes.
pub fn build(chip: Chip, name: &str, fields: &[(&str, u64)]) -> Vec<u8> {
    let layout = Layout::named(chip, name).unwrap();
    let descriptor = Descriptor::from_fields(layout, fields.iter().copied()).unwrap();
    descriptor.bytes().to_vec()
}

/// The chip's first vector of that name, with some fields changed.
pub fn altered(chip: Chip, name: &str, changes: &[(&str, u64)]) -> [Slot; 2] {
    let vectors = vectors();
    let vector = vectors.iter().find(|v| v.chip == chip && v.name == name);
    let bytes = build(chip, name, &[&vector.unwrap().fields[..], changes].concat());
    slots(&bytes)
}

pub fn slots(bytes: &[u8]) -> [Slot; 2] {
    [words(bytes), words(bytes.get(64..).unwrap_or_default())]
}
