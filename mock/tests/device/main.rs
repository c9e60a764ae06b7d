//! The mock, and the HAL's safe layer on it, through their public interfaces.
#![allow(unsafe_code)]

mod bursts;
mod ccu;
mod conformance;
mod lanes;
mod leases;
mod planted;
mod races;
mod raw;
mod raw_network;
mod repeats;
mod sim;
mod stalls;
mod streams;

use std::time::{Duration, Instant};

use jumar_hal::{Chip, Npu, Result};
use jumar_mock::Machine;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

/// For what should happen at once, on a machine that may be busy.
const LONG: Duration = Duration::from_secs(60);

fn seeded(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

fn one_npu() -> Result<(Machine, Npu)> {
    let machine = Machine::new(Chip::Ascend950, 1)?;
    machine.npu(0).map(|npu| (machine, npu))
}

/// Sleeps until `holds`, so that this thread does none of the work.
#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < LONG, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
