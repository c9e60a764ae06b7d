//! The conformance suite on the devices and on the mock, and where the two differ.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use jumar::Chip;
use jumar::hal::conformance::{Outcome, Report, Suite, Verdict};
use jumar::hal::vendor::Runtime;
use jumar::mock::{Machine, MachineConfig, Seat};
use serde::Serialize;

use super::pairs::{Found, Pair};

#[derive(Default, Serialize)]
pub struct Probe {
    pub runs: Vec<Run>,
    pub untried: Vec<Untried>,
}

/// A transport for which no pair of devices was found.
#[derive(Serialize)]
pub struct Untried {
    pub transport: &'static str,
    pub why: String,
}

#[derive(Serialize)]
pub struct Run {
    pub transport: &'static str,
    pub devices: [u32; 2],
    pub passed: Vec<&'static str>,
    pub skipped: Vec<Remark>,
    pub failed: Vec<Remark>,
    pub observations: Vec<Remark>,
    pub differences: Vec<Difference>,
}

/// A check and its reason, or an experiment's subject and result.
#[derive(Serialize)]
pub struct Remark {
    pub name: String,
    pub text: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub name: String,
    pub device: String,
    pub mock: String,
}

impl Probe {
    pub fn run(
        runtime: &'static Runtime,
        pairs: Vec<Found>,
        wants: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut probe = Self::default();
        for (transport, pair) in pairs {
            let pair = match pair {
                Ok(pair) => pair,
                Err(why) => {
                    probe.untried.push(Untried { transport, why });
                    continue;
                }
            };
            let [a, b] = pair.devices;
            let suite = pair.path.clone().map_or(Suite::local(a != b), Suite::over);
            let suite = suite.only(&wants);
            if io::stderr().is_terminal() {
                let _ = writeln!(io::stderr(), "probing {transport}");
            }
            // Opened for each check, since a failed task stops its whole context.
            let open = |id| runtime.open(id).map(|device| device.npu().clone());
            let on_device = suite.run(|| Ok([open(a)?, open(b)?]));
            let mock = mock_of(runtime.chip(), &pair).context("starting the mock")?;
            let on_mock = suite.run(|| Ok([mock.npu(0)?, mock.npu(1)?]));
            probe
                .runs
                .push(Run::of(transport, pair.devices, &on_device, &on_mock));
        }
        Ok(probe)
    }

    pub fn count(&self, of: fn(&Run) -> usize) -> usize {
        self.runs.iter().map(of).sum()
    }

    pub fn error(&self) -> Option<String> {
        let failed = self.count(|run| run.failed.len());
        match (failed, self.count(|run| run.differences.len())) {
            (0, 0) if self.count(|run| run.passed.len()) > 0 => None,
            (0, 0) => Some("no check could run".into()),
            (_, differences) => Some(format!(
                "failed checks: {failed}, differences from the mock: {differences}"
            )),
        }
    }
}

fn mock_of(chip: Chip, pair: &Pair) -> jumar::Result<Machine> {
    let peer = Seat::new(0, pair.is_across_servers.into(), 1);
    Machine::with_config(MachineConfig::new(chip, vec![Seat::new(0, 0, 0), peer]))
}

impl Run {
    fn of(transport: &'static str, devices: [u32; 2], device: &Report, mock: &Report) -> Self {
        let remark = |outcome: &Outcome| Remark {
            name: outcome.check.into(),
            text: reason(&outcome.verdict),
        };
        let seen = device.outcomes.iter().flat_map(|it| &it.observations);
        let both = device.outcomes.iter().zip(&mock.outcomes);
        Self {
            transport,
            devices,
            passed: device.passed().map(|outcome| outcome.check).collect(),
            skipped: device.skipped().map(remark).collect(),
            failed: device.failed().map(remark).collect(),
            observations: Vec::from_iter(seen.map(|it| Remark {
                name: it.subject.clone(),
                text: it.seen.clone(),
            })),
            differences: both
                .flat_map(|(device, mock)| differences(device, mock))
                .collect(),
        }
    }
}

fn reason(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Passed => "passed".into(),
        Verdict::Skipped(why) => why.clone(),
        Verdict::Failed(error) => error.to_string(),
        other => format!("{other:?}"),
    }
}

/// What only one side tried is no difference: the backend claims less than the mock can do.
fn differences(device: &Outcome, mock: &Outcome) -> Vec<Difference> {
    use Verdict::{Failed, Passed};
    if let (Passed, Failed(_)) | (Failed(_), Passed) = (&device.verdict, &mock.verdict) {
        return vec![Difference {
            name: device.check.into(),
            device: reason(&device.verdict),
            mock: reason(&mock.verdict),
        }];
    }
    let unlike = device.observations.iter().filter_map(|own| {
        let other = (mock.observations.iter()).find(|it| it.subject == own.subject)?;
        (own != other).then(|| Difference {
            name: own.subject.clone(),
            device: own.seen.clone(),
            mock: other.seen.clone(),
        })
    });
    unlike.collect()
}

#[cfg(test)]
mod tests {
    use jumar::ErrorKind;

    use super::*;

    /// A run on the mock, against the same with `plant` applied to its outcome.
    fn planted(plant: impl FnOnce(&mut Outcome)) -> (Option<String>, String) {
        let machine = Machine::new(Chip::Ascend910B, 2).unwrap();
        let suite = Suite::local(true).only(|name| name.ends_with("integer_overflow_in_a_copy"));
        let mock = suite.run(|| Ok([machine.npu(0)?, machine.npu(1)?]));
        let mut device = mock.clone();
        plant(&mut device.outcomes[0]);
        let probe = Probe {
            runs: vec![Run::of("one device", [0, 1], &device, &mock)],
            untried: Vec::new(),
        };
        let mut text = Vec::new();
        crate::doctor::text::probe(&probe, &mut text).unwrap();
        (probe.error(), String::from_utf8(text).unwrap())
    }

    #[test]
    fn a_device_that_saturates_differs_from_the_mock() {
        let (error, text) = planted(|outcome| outcome.observations[0].seen = "0x7f".into());
        assert_eq!(
            error.unwrap(),
            "failed checks: 0, differences from the mock: 1"
        );
        let lines = "max + 1 in a copy\n    device: 0x7f\n    mock:   0x80\n";
        assert!(text.contains(lines), "{text}");
    }

    #[test]
    fn a_check_that_fails_on_the_device_alone_differs() {
        let failed = Verdict::Failed(ErrorKind::Mismatch.because("byte 3 is wrong"));
        let (error, text) = planted(|outcome| outcome.verdict = failed);
        assert_eq!(
            error.unwrap(),
            "failed checks: 1, differences from the mock: 1"
        );
        let lines = "in_a_copy\n    device: byte 3 is wrong\n    mock:   passed\n";
        assert!(text.contains(lines), "{text}");
    }

    #[test]
    fn a_sum_that_the_device_does_not_claim_is_no_difference() {
        assert_eq!(
            planted(|outcome| drop(outcome.observations.remove(0))).0,
            None
        );
    }

    #[test]
    fn skips_alone_are_no_success() {
        let (error, _) = planted(|outcome| outcome.verdict = Verdict::Skipped("no".into()));
        assert_eq!(error.unwrap(), "no check could run");
    }
}
