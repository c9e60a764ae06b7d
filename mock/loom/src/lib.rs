//! Runs the mock's own `map/{notify,ready,ring,sleep}.rs` under loom, which tries the orders of
//! threads and the stale values that weak memory allows. Use `cargo test` in this folder.
#![cfg(test)]

// Those files take a few names from crates that would take far longer to build than this one.
extern crate self as jumar_hal;
extern crate self as jumar_tables;

mod map;
mod rings;
mod wakes;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use loom::thread::JoinHandle;

use crate::map::Map;
use crate::map::sync::{PLANTED, Planted};

type Slot = [u64; 8];
type Result<T> = std::result::Result<T, String>;

enum ErrorKind {
    Timeout,
}

impl ErrorKind {
    fn because(self, why: impl ToString) -> String {
        why.to_string()
    }
}

/// How often a thread may lose its core in one execution. Stale values are not limited.
const PREEMPTIONS: usize = 2;

/// What loom says of an access to plain memory that nothing orders, and of a sleep without end.
const RACE: &str = "Causality violation";
const HANG: &str = "deadlock";

/// Checks that `model` holds as written, and that each planted fault makes it fail with its words.
fn check(model: fn(&Arc<Map>), faults: &[(Planted, &str)]) {
    let explore = || {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(PREEMPTIONS);
        builder.check(move || model(&Arc::new(Map::new())));
    };
    explore();
    for &(fault, words) in faults {
        PLANTED.set(Some(fault));
        let outcome = panic::catch_unwind(AssertUnwindSafe(explore));
        PLANTED.set(None);
        let Err(panic) = outcome else {
            panic!("{fault:?} went unnoticed");
        };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
        assert!(text.contains(words), "{fault:?}: {text}");
    }
}

fn spawn<T: 'static>(map: &Arc<Map>, work: impl FnOnce(&Map) -> T + 'static) -> JoinHandle<T> {
    let map = Arc::clone(map);
    loom::thread::spawn(move || work(&map))
}
