//! The steps of one row: warm up, time, then check.

use std::time::Duration;

use jumar::testing::Mode;
use jumar::{Engine, Result};

use super::callers::Team;

/// Long enough for small calls to go round every ring, whose first lap is page faults.
const WARM_UP: Duration = Duration::from_millis(20);
const TIMED: Duration = Duration::from_millis(100);
const MIN_ITERATIONS: u32 = 3;
const MAX_ITERATIONS: u32 = 1_000_000;
/// A simulation has no noise to average out.
const SIM_ITERATIONS: u32 = 2;
/// These are all queued before any is waited for.
const MAX_DEVICE_CALLS: u32 = 1000;

pub struct Measured {
    pub algorithm: String,
    pub engine: Engine,
    pub iterations: u32,
    pub wall_us: f64,
    pub modelled_us: Option<f64>,
    pub device_us: Option<f64>,
    /// `None` where no data moved.
    pub wrong: Option<u64>,
}

impl Measured {
    /// The time that bandwidths follow from.
    pub fn time_us(&self) -> f64 {
        self.modelled_us.unwrap_or(self.wall_us)
    }
}

/// What is `None` is chosen by how long the calls take, unless they are simulated.
pub fn measure(
    team: &dyn Team,
    mode: Mode,
    iterations: Option<u32>,
    warm_up: Option<u32>,
) -> Result<Measured> {
    let is_sim = mode != Mode::Fast;
    let moves_data = !matches!(mode, Mode::Sim { timing_only, .. } if timing_only);
    let (algorithm, engine) = team.first_call()?;
    if moves_data {
        team.load(0)?;
    }
    if let Some(calls @ 1..) = warm_up {
        team.time(calls)?;
    }
    let iterations = match (iterations, warm_up) {
        _ if is_sim => iterations.unwrap_or(SIM_ITERATIONS),
        (Some(iterations), Some(_)) => iterations,
        (Some(iterations), None) => find_pace(team).map(|_| iterations)?,
        (None, _) => find_pace(team)?,
    };
    let each_us = |all: Duration, calls| all.as_nanos() as f64 / 1e3 / f64::from(calls);
    let elapsed = team.time(iterations)?;
    let device_calls = iterations.min(MAX_DEVICE_CALLS);
    let device_us = team
        .time_on_device(device_calls)?
        .map(|all| each_us(all, device_calls));
    let modelled_us = elapsed.modelled.map(|all| each_us(all, iterations));

    // Calls in place have used up the inputs, and all have left right answers lying about.
    let check = || {
        team.load(1)?;
        team.time(1)?;
        team.count_wrong(1)
    };
    Ok(Measured {
        algorithm,
        engine,
        iterations,
        wall_us: each_us(elapsed.wall, iterations),
        // Through the drop-in, only events tell a simulation's time.
        modelled_us: modelled_us.or(device_us.filter(|_| is_sim)),
        device_us,
        wrong: moves_data.then(check).transpose()?,
    })
}

/// Warms up in growing batches, and tells how many calls take [`TIMED`] at the best pace seen.
fn find_pace(team: &dyn Team) -> Result<u32> {
    let (mut batch, mut spent, mut calls) = (1, Duration::ZERO, 0);
    while spent < WARM_UP && batch < MAX_ITERATIONS {
        let elapsed = team.time(batch)?.wall;
        calls = calls.max((f64::from(batch) * TIMED.div_duration_f64(elapsed)) as u32);
        spent += elapsed;
        batch *= 2;
    }
    Ok(calls.clamp(MIN_ITERATIONS, MAX_ITERATIONS))
}
