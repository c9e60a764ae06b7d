//! The steps of one row: warm up, time, then check.

use std::time::Duration;

use jumar::Result;

use super::callers::Team;

/// Long enough for small calls to go round every ring, whose first lap is page faults.
const WARM_UP: Duration = Duration::from_millis(20);
const TIMED: Duration = Duration::from_millis(100);
const MIN_ITERATIONS: u32 = 3;
const MAX_ITERATIONS: u32 = 1_000_000;
/// These are all queued before any is waited for.
const MAX_DEVICE_CALLS: u32 = 1000;

pub struct Measured {
    pub algorithm: String,
    pub iterations: u32,
    pub wall_us: f64,
    pub device_us: Option<f64>,
    pub wrong: u64,
}

/// What is `None` is chosen by how long the calls take.
pub fn measure(team: &dyn Team, iterations: Option<u32>, warm_up: Option<u32>) -> Result<Measured> {
    let algorithm = team.algorithm()?;
    team.load(0)?;
    // The first call makes the links, so it is never timed.
    team.time(1)?;
    if let Some(calls @ 1..) = warm_up {
        team.time(calls)?;
    }
    let iterations = match (iterations, warm_up) {
        (Some(iterations), Some(_)) => iterations,
        (Some(iterations), None) => find_pace(team).map(|_| iterations)?,
        (None, _) => find_pace(team)?,
    };
    let elapsed = team.time(iterations)?;
    let device_calls = iterations.min(MAX_DEVICE_CALLS);
    let on_device = team.time_on_device(device_calls)?;
    let each_us = |all: Duration, calls| all.as_nanos() as f64 / 1e3 / f64::from(calls);

    // Calls in place have used up the inputs, and all have left right answers lying about.
    team.load(1)?;
    team.time(1)?;
    Ok(Measured {
        algorithm,
        iterations,
        wall_us: each_us(elapsed, iterations),
        device_us: on_device.map(|all| each_us(all, device_calls)),
        wrong: team.count_wrong(1)?,
    })
}

/// Warms up in growing batches, and tells how many calls take [`TIMED`] at the best pace seen.
fn find_pace(team: &dyn Team) -> Result<u32> {
    let (mut batch, mut spent, mut calls) = (1, Duration::ZERO, 0);
    while spent < WARM_UP && batch < MAX_ITERATIONS {
        let elapsed = team.time(batch)?;
        calls = calls.max((f64::from(batch) * TIMED.div_duration_f64(elapsed)) as u32);
        spent += elapsed;
        batch *= 2;
    }
    Ok(calls.clamp(MIN_ITERATIONS, MAX_ITERATIONS))
}
