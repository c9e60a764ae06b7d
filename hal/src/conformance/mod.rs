//! The suite that defines what a backend must do.
//!
//! It drives two devices through the raw [`Device`](crate::Device) trait. A backend that gives a
//! wrong answer, panics or hangs fails that check, and the others still run. Checks in the group
//! `faults` make tasks fail on purpose, so a backend on which a fault stops the whole device needs
//! them opened afresh for each. Those in `experiments` accept any answer, and report what they saw.
//!
//! ```
//! use jumar_hal::Chip;
//! use jumar_hal::conformance::Suite;
//! use jumar_hal::net::Path;
//!
//! // For a backend of your own, give `unsafe { Npu::new(Arc::new(device)) }`.
//! let machine = jumar_mock::Machine::new(Chip::Ascend950, 2)?;
//! let suite = Suite::new([[Path::Mapped, Path::Mapped]]).only(|name| name.starts_with("memory::"));
//! let report = suite.run(|| Ok([machine.npu(0)?, machine.npu(1)?]));
//! assert!(report.is_clean() && report.passed().count() > 0, "{report}");
//! # Ok::<(), jumar_hal::Error>(())
//! ```
#![allow(unsafe_code)]

/// Fails the check with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err($crate::ErrorKind::Mismatch.because(format_args!($($message)+)).into());
        }
    };
}

/// A group's list of checks, each named after its function.
macro_rules! checks {
    ($group:ident: $($scope:ident $run:ident,)*) => {
        pub(super) const CHECKS: &[super::Check] = &[$(super::Check {
            name: concat!(stringify!($group), "::", stringify!($run)),
            scope: super::Scope::$scope,
            run: $run,
        }),*];
    };
}

mod ccu;
mod connections;
mod control;
mod events;
mod expect;
mod experiments;
mod faults;
mod host;
mod lane;
mod link;
mod memory;
mod notifies;
mod reductions;
mod regions;
mod report;
mod rig;
mod streams;
mod transfers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

pub use report::{Observation, Outcome, Report, Verdict};

use self::expect::{Checked, Stop};
use self::rig::Rig;
use crate::net::{Connection, Path};
use crate::{ErrorKind, Npu, Result};

const GROUPS: &[&[Check]] = &[
    memory::CHECKS,
    streams::CHECKS,
    notifies::CHECKS,
    host::CHECKS,
    events::CHECKS,
    ccu::CHECKS,
    control::CHECKS,
    connections::CHECKS,
    regions::CHECKS,
    transfers::CHECKS,
    reductions::CHECKS,
    experiments::CHECKS,
    faults::CHECKS,
];

/// A whole check may take this many times the patience for one step.
const STEPS_PER_CHECK: u32 = 6;

struct Check {
    name: &'static str,
    scope: Scope,
    run: fn(&Rig) -> Checked,
}

#[derive(PartialEq)]
enum Scope {
    Once,
    /// Once, with handles of the second device to offer the first.
    Both,
    EachPath,
    EachUbPath,
}

/// The checks, and what they need to know about the two devices.
#[derive(Clone, Debug)]
pub struct Suite {
    paths: Vec<[Path; 2]>,
    patience: Duration,
    names: Vec<&'static str>,
}

impl Suite {
    /// Every check. Those between peers run over each of `paths`, which has an end for each device.
    pub fn new(paths: impl IntoIterator<Item = [Path; 2]>) -> Self {
        Self {
            paths: paths.into_iter().collect(),
            patience: Duration::from_secs(20),
            names: all_checks().map(|check| check.name).collect(),
        }
    }

    /// The checks that need no path. With `has_two` false they need only the first device.
    #[doc(hidden)]
    pub fn local(has_two: bool) -> Self {
        Self::new([]).within(|scope| *scope == Scope::Once || has_two && *scope == Scope::Both)
    }

    /// The checks between peers that suit `path`.
    #[doc(hidden)]
    pub fn over(path: [Path; 2]) -> Self {
        let is_ub = matches!(path[0], Path::Ub(_));
        Self::new([path])
            .within(|scope| *scope == Scope::EachPath || is_ub && *scope == Scope::EachUbPath)
    }

    fn within(mut self, suits: impl Fn(&Scope) -> bool) -> Self {
        let suited = all_checks().filter(|check| suits(&check.scope));
        self.names = suited.map(|check| check.name).collect();
        self
    }

    /// Sets how long a device may make no progress: 20 s by default, and from 1 s to an hour.
    #[must_use]
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.patience = patience.clamp(Duration::from_secs(1), Duration::from_secs(3600));
        self
    }

    /// Keeps the checks whose name, of the form `group::claim`, is wanted.
    #[must_use]
    pub fn only(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        self.names.retain(|name| is_wanted(name));
        self
    }

    /// Whether no check is left.
    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Runs the checks one after another. `devices` is called before each, and may give the same
    /// pair every time. A check gives back all that it took, unless the backend cannot be stopped.
    pub fn run(&self, mut devices: impl FnMut() -> Result<[Npu; 2]>) -> Report {
        let mut outcomes = Vec::new();
        for check in all_checks().filter(|check| self.names.contains(&check.name)) {
            for path in self.paths_of(check) {
                let ends = path.map(|index| self.paths[index].clone());
                let npus = devices().map_err(|error| error.context("opening the devices"));
                let kind = (npus.as_ref().ok().zip(ends.as_ref()))
                    .map(|(npus, ends)| Connection::new(&npus[0], ends[0].clone()).kind());
                let checked = npus
                    .map_err(Stop::from)
                    .and_then(|npus| self.isolate(check, npus, ends));
                let (verdict, observations) = match checked {
                    Ok(seen) => (Verdict::Passed, seen),
                    Err(Stop::Skip(why)) => (Verdict::Skipped(why), Vec::new()),
                    Err(Stop::Fail(error)) => (Verdict::Failed(error), Vec::new()),
                };
                outcomes.push(Outcome {
                    check: check.name,
                    path: path.zip(kind),
                    verdict,
                    observations,
                });
            }
        }
        Report { outcomes }
    }

    /// With no path that suits it, a check still runs once, so that a skip is reported.
    fn paths_of(&self, check: &Check) -> Vec<Option<usize>> {
        let suits = |&index: &usize| match check.scope {
            Scope::Once | Scope::Both => false,
            Scope::EachPath => true,
            Scope::EachUbPath => matches!(self.paths[index][0], Path::Ub(_)),
        };
        let paths: Vec<_> = (0..self.paths.len()).filter(suits).map(Some).collect();
        if paths.is_empty() { vec![None] } else { paths }
    }

    /// Runs a check on a thread of its own, which is left behind if the backend never returns.
    fn isolate(
        &self,
        check: &'static Check,
        npus: [Npu; 2],
        ends: Option<[Path; 2]>,
    ) -> Checked<Vec<Observation>> {
        let patience = self.patience;
        let (sender, receiver) = mpsc::channel();
        let body = move || {
            let rig = Rig::new(npus, ends, patience);
            let checked = catch_unwind(AssertUnwindSafe(|| {
                if matches!(check.scope, Scope::EachPath | Scope::EachUbPath) {
                    rig.path_capabilities()?;
                }
                (check.run)(&rig).map(|()| rig.observations.take())
            }));
            let checked = checked.unwrap_or_else(|payload| Err(panicked(&*payload)));
            let _ = sender.send(match (checked, rig.close()) {
                (Ok(_) | Err(Stop::Skip(_)), Err(error)) => Err(error.context("tidying up").into()),
                (checked, _) => checked,
            });
        };
        let thread = thread::Builder::new().name(check.name.into());
        thread.spawn(body).map_err(|error| {
            ErrorKind::Runtime.because(format_args!("cannot start a thread: {error}"))
        })?;
        let limit = patience * STEPS_PER_CHECK;
        match receiver.recv_timeout(limit) {
            Ok(checked) => checked,
            Err(RecvTimeoutError::Disconnected) => Err(panicked(&"while tidying up")),
            Err(RecvTimeoutError::Timeout) => Err(ErrorKind::Timeout
                .because(format_args!("the check did not return within {limit:?}"))
                .into()),
        }
    }
}

fn all_checks() -> impl Iterator<Item = &'static Check> {
    GROUPS.iter().copied().flatten()
}

fn panicked(payload: &dyn std::any::Any) -> Stop {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied());
    let why = format!("the backend panicked: {}", text.unwrap_or("no message"));
    ErrorKind::Internal.because(why).into()
}
