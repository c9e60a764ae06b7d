//! Whole collectives on the mock, against a plain reference.

mod barrier;
mod case;
mod costs;
mod engines;
mod failures;
mod injected;
mod kernels;
mod network;
mod own_plans;
#[cfg(feature = "cli")]
mod plan_command;
mod property;
mod races;
mod reference;
mod refusals;
mod results;
mod rings;
mod sequences;
mod simulated;
mod stalls;
mod support;
mod tcp;
mod traces;
mod varied;
