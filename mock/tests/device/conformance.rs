//! The conformance suite on every chip.

use std::net::IpAddr;

use jumar_hal::conformance::{Report, Suite, Verdict};
use jumar_hal::net::{LinkProtocol, Path, UbContext};
use jumar_hal::{
    Access, Chip, ConnectionConfig, ErrorKind, Npu, PathKind, QueuePairConfig, Result,
};
use jumar_mock::{Machine, Mode, Usage};

pub const MAPPED: [Path; 2] = [Path::Mapped, Path::Mapped];
const SHALLOWEST: u32 = 16;

/// To the mock, the addresses are only labels.
pub fn ub(protocol: LinkProtocol, depth: Option<u32>) -> [Path; 2] {
    let port = |host| IpAddr::from([127, 0, 0, host]).into();
    [(1, 2), (2, 1)].map(|(local, remote)| {
        let context = UbContext::new(protocol, port(local), port(remote));
        Path::Ub(depth.map_or(context, |depth| context.with_depth(depth)))
    })
}

fn roce(depth: Option<u32>) -> [Path; 2] {
    let mut config = QueuePairConfig::default();
    config.depth = depth;
    [Path::Roce(config), Path::Roce(config)]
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
    "no path of its kind was given",
    "the device has no counting notifies",
    "the device has no CCU",
    "no reduction is claimed",
];

#[test]
fn the_950_conforms() -> Result<()> {
    let paths = [
        MAPPED,
        ub(LinkProtocol::UbCtp, None),
        ub(LinkProtocol::UbTp, Some(SHALLOWEST)),
    ];
    let report = conforms(
        Suite::new(paths),
        &Machine::new(Chip::Ascend950, 2)?,
        [0, 1],
    );
    assert_skips_only(&report, &["the device has UB"]);
    Ok(())
}

#[test]
fn the_950_conforms_between_servers() -> Result<()> {
    let paths = [LinkProtocol::UbRtp, LinkProtocol::Uboe].map(|protocol| ub(protocol, None));
    let groups = ["control::", "connections::", "transfers::a_write"];
    let suite = Suite::new(paths).only(|name| groups.iter().any(|group| name.starts_with(group)));
    let report = conforms(suite, &Machine::new(Chip::Ascend950, 9)?, [8, 0]);
    assert_skips_only(&report, &["the device has UB"]);
    Ok(())
}

#[test]
fn the_910b_conforms() -> Result<()> {
    let machine = Machine::new(Chip::Ascend910B, 9)?;
    let within = conforms(Suite::new([MAPPED]), &machine, [5, 2]);
    assert_skips_only(&within, &SKIPS_OF_THE_910[..3]);
    let between = conforms(
        Suite::new([roce(None), roce(Some(SHALLOWEST))]),
        &machine,
        [0, 8],
    );
    assert_skips_only(&between, SKIPS_OF_THE_910);
    Ok(())
}

#[test]
fn the_910_93_conforms() -> Result<()> {
    let machine = Machine::new(Chip::Ascend910_93, 17)?;
    let within = conforms(Suite::new([MAPPED]), &machine, [0, 15]);
    assert_skips_only(&within, &SKIPS_OF_THE_910[..3]);
    let between = conforms(Suite::new([MAPPED, roce(None)]), &machine, [16, 0]);
    assert_skips_only(&between, SKIPS_OF_THE_910);
    Ok(())
}

fn conforms_in_time(chip: Chip, seed: u64, paths: [[Path; 2]; 2]) -> Result<()> {
    // These two sleep, and expect the device's clock to have seen it.
    let by_the_wall = ["events::events_time_what", "events::a_timestamp_replaces"];
    // These two record twice, which is a race. All the others must have none.
    let racy = [
        "notifies::a_wait_takes_one_record",
        "experiments::a_double_record",
    ];
    let is_left_out =
        move |name: &str| by_the_wall.iter().chain(&racy).any(|n| name.starts_with(n));
    let suite = Suite::new(paths).only(move |name| !is_left_out(name));
    conforms(suite, &Machine::in_mode(chip, 2, Mode::sim(seed))?, [0, 1]);
    Ok(())
}

#[test]
fn the_simulated_950_conforms() -> Result<()> {
    let paths = [MAPPED, ub(LinkProtocol::UbCtp, None)];
    conforms_in_time(Chip::Ascend950, 0, paths)
}

#[test]
fn the_simulated_950_conforms_with_delays() -> Result<()> {
    let paths = [MAPPED, ub(LinkProtocol::UbTp, Some(SHALLOWEST))];
    conforms_in_time(Chip::Ascend950, 1, paths)
}

#[test]
fn the_simulated_910b_conforms_with_delays() -> Result<()> {
    conforms_in_time(Chip::Ascend910B, 2, [MAPPED, roce(Some(SHALLOWEST))])
}

#[test]
fn a_path_that_the_devices_lack_is_skipped() -> Result<()> {
    let machine = Machine::new(Chip::Ascend910B, 2)?;
    let report = Suite::new([ub(LinkProtocol::UbCtp, None)])
        .only(|name| name.starts_with("transfers::"))
        .run(|| pair(&machine, [0, 1]));
    assert_eq!(report.skipped().count(), report.outcomes.len(), "{report}");
    assert!(
        report
            .to_string()
            .contains("over path 0 (Ub): a device has no Ub path")
    );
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
        "skip regions::junk_is_not_imported: no path of its kind was given\n0 passed, 1 skipped, 0 failed"
    );
    Ok(())
}

#[test]
fn a_peer_check_runs_over_each_path_on_fresh_devices() {
    let report = Suite::new([MAPPED; 2])
        .only(|name| name == "regions::junk_is_not_imported")
        .run(|| pair(&Machine::new(Chip::Ascend950, 2)?, [0, 1]));
    let paths: Vec<_> = report.passed().map(|outcome| outcome.path).collect();
    assert_eq!(paths, [0, 1].map(|index| Some((index, PathKind::Mapped))));
}

#[test]
fn devices_that_cannot_be_opened_fail_every_check() {
    let report = Suite::new([MAPPED]).run(|| pair(&Machine::new(Chip::Ascend950, 1)?, [0, 1]));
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
