//! Addresses, links, the TP manager and connections, against a scripted device.

mod addresses;
mod attributes;
mod connections;
mod levels;
mod links;
mod paths;
mod plane;

use std::fmt::Debug;

use jumar_hal::net::Address;
use jumar_hal::{ErrorKind, Result};

fn address(text: &str) -> Address {
    text.parse().unwrap()
}

/// Asserts that `result` is an error of `kind` whose message has `words` in it.
#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
