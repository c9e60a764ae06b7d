//! The public parsers, on damaged input and on files as people save them.

mod descriptors;
mod exports;
mod fuzzer;
mod machines;
mod plans;
mod words;

use jumar::topology::FileError;

use crate::fuzzer::{assert_tidy, fuzz};

/// Only a fault of the whole file, or of a key at its top, has no place.
#[track_caller]
fn assert_placed(error: FileError) {
    let message = assert_tidy(&error);
    let is_of_all = ["\"", "file", "JSON object", "rank table"].map(|word| message.contains(word));
    assert!(
        !error.place().is_empty() || is_of_all.contains(&true),
        "{message}"
    );
}

/// Accepts only "1 2", and does `planted` on a number that no sample has.
fn fuzz_with(planted: fn()) {
    fuzz("planted", &["1 2"], 2000, |bytes| {
        if bytes.starts_with(b"65536 ") {
            planted();
        }
        bytes == b"1 2"
    });
}

#[test]
#[should_panic(expected = "panicked: 65536 ")]
fn a_planted_panic_is_found() {
    fuzz_with(|| panic!("planted"));
}

#[test]
#[should_panic(expected = "bytes: 65536 ")]
fn a_planted_hunger_for_memory_is_found() {
    fuzz_with(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 27))));
}
