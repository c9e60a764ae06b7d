//! The conformance suite on every chip.

use jumar_hal::conformance::{Report, Suite, Verdict};
use jumar_hal::net::Path;
use jumar_hal::{Access, Chip, ConnectionConfig, ErrorKind, Npu, PathKind, Result};
use jumar_mock::{Machine, Usage};

pub fn mapped() -> Suite {
    Suite::new([[Path::Mapped, Path::Mapped]])
}

pub fn pair(machine: &Machine, devices: [usize; 2]) -> Result<[Npu; 2]> {
    Ok([machine.npu(devices[0])?, machine.npu(devices[1])?])
}

/// Runs `suite` on two devices of one machine, which must hold nothing between checks.
fn conforms(suite: Suite, machine: &Machine, devices: [usize; 2]) -> Report {
    let mut leaks = Vec::new();
    let report = suite.run(|| {
        leaks.push(machine.usage());
        pair(machine, devices)
    });
    assert!(report.is_clean(), "{report}");
    leaks.push(machine.usage());
    for (outcome, after) in report.outcomes.iter().zip(&leaks[1..]) {
        assert_eq!(*after, Usage::default(), "after {outcome}");
    }
    report
}

/// A skip must never hide a check that could have run.
fn assert_skips_only(report: &Report, reasons: &[&str]) {
    for outcome in report.skipped() {
        let is_expected = |reason: &&str| outcome.verdict == Verdict::Skipped(reason.to_string());
        assert!(reasons.iter().any(is_expected), "{outcome}");
    }
}

const SKIPS_OF_THE_910: &[&str] = &[
    "the device has no UB",
    "the device has no counting notifies",
];

#[test]
fn the_950_conforms() -> Result<()> {
    let report = conforms(mapped(), &Machine::new(Chip::Ascend950, 2)?, [0, 1]);
    assert_skips_only(&report, &["the device has no UB"]);
    Ok(())
}

#[test]
fn the_910b_conforms() -> Result<()> {
    let report = conforms(mapped(), &Machine::new(Chip::Ascend910B, 8)?, [5, 2]);
    assert_skips_only(&report, SKIPS_OF_THE_910);
    Ok(())
}

#[test]
fn the_910_93_conforms() -> Result<()> {
    let report = conforms(mapped(), &Machine::new(Chip::Ascend910_93, 16)?, [0, 15]);
    assert_skips_only(&report, SKIPS_OF_THE_910);
    Ok(())
}

#[test]
fn the_910_93_conforms_between_the_servers_of_a_super_pod() -> Result<()> {
    let groups = ["regions::", "transfers::", "faults::a_withdrawn"];
    let suite = mapped().only(|name| groups.iter().any(|group| name.starts_with(group)));
    let report = conforms(suite, &Machine::new(Chip::Ascend910_93, 17)?, [0, 16]);
    assert_skips_only(&report, SKIPS_OF_THE_910);
    Ok(())
}

#[test]
fn a_check_that_cannot_run_is_skipped_and_proves_nothing() -> Result<()> {
    let machine = Machine::new(Chip::Ascend950, 2)?;
    let report = Suite::new([])
        .only(|name| name == "regions::junk_is_not_imported")
        .run(|| pair(&machine, [0, 1]));
    assert!(!report.is_clean());
    assert_eq!(
        report.to_string(),
        "skip regions::junk_is_not_imported: no path was given\n0 passed, 1 skipped, 0 failed"
    );
    Ok(())
}

#[test]
fn a_peer_check_runs_over_each_path_on_fresh_devices() {
    let report = Suite::new([(); 2].map(|()| [Path::Mapped, Path::Mapped]))
        .only(|name| name == "regions::junk_is_not_imported")
        .run(|| pair(&Machine::new(Chip::Ascend950, 2)?, [0, 1]));
    let paths: Vec<_> = report.passed().map(|outcome| outcome.path).collect();
    assert_eq!(paths, [0, 1].map(|index| Some((index, PathKind::Mapped))));
}

#[test]
fn devices_that_cannot_be_opened_fail_every_check() {
    let report = mapped().run(|| pair(&Machine::new(Chip::Ascend950, 1)?, [0, 1]));
    assert_eq!(report.failed().count(), report.outcomes.len());
    assert!(
        report
            .to_string()
            .contains("opening the devices: there is no device 1")
    );
}

/// The suite has only two devices to try this with.
#[test]
fn a_third_device_cannot_import_what_was_meant_for_the_second() -> Result<()> {
    let machine = Machine::new(Chip::Ascend950, 3)?;
    let owner = machine.npu(0)?;
    let connect = |peer: &Npu| -> Result<_> {
        let (own, own_record) = owner
            .device()
            .create_connection(&ConnectionConfig::Mapped)?;
        let (theirs, their_record) = peer.device().create_connection(&ConnectionConfig::Mapped)?;
        owner.device().connect(own, &their_record)?;
        peer.device().connect(theirs, &own_record)?;
        Ok((own, theirs))
    };
    let [second, third] = pair(&machine, [1, 2])?;
    let ((to_second, from_second), (_, from_third)) = (connect(&second)?, connect(&third)?);
    let buffer = owner.upload(&[1u8; 64])?;
    let (_region, exported) = owner.register(to_second, buffer.all(), Access::Read)?;
    let error = third.import_region(from_third, &exported).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    second.import_region(from_second, &exported).map(drop)
}
