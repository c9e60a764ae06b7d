//! The findings as text, fit to paste into a bug report.

use std::env::consts::ARCH;
use std::io::{Result, Write};

use super::probe::{Probe, Remark};
use super::survey::{Device, Survey};

pub fn survey(survey: &Survey, out: &mut impl Write) -> Result<()> {
    writeln!(out, "jumar {} on {ARCH}", env!("CARGO_PKG_VERSION"))?;
    if survey.drop_in {
        writeln!(
            out,
            "The library is jumar's drop-in: these are mock devices, not NPUs."
        )?;
    }
    writeln!(out, "\nLibraries")?;
    for library in &survey.libraries {
        let path = library.path.as_deref().unwrap_or("not found");
        writeln!(out, "  {}: {path}", library.name)?;
        for tried in &library.tried {
            writeln!(out, "    tried {tried}")?;
        }
    }
    for package in &survey.packages {
        writeln!(
            out,
            "  {} package: version {}",
            package.name, package.version
        )?;
    }
    if survey.packages.is_empty() {
        writeln!(
            out,
            "  versions: unknown, since there is no share/info beside them"
        )?;
    }
    let (count, listed) = (survey.device_count, survey.devices.len());
    writeln!(
        out,
        "\nDevices: {count} x {} (chip {})",
        survey.soc_name, survey.chip
    )?;
    survey.devices.iter().try_for_each(|it| device(it, out))?;
    if listed < count as usize {
        writeln!(out, "  only the first {listed} were opened")?;
    }
    let alike = |a: &Device, b: &Device| (&a.capabilities, &a.lacks) == (&b.capabilities, &b.lacks);
    let groups = survey.devices.chunk_by(alike);
    (groups.filter(|group| group[0].error.is_none())).try_for_each(|group| offers(group, out))
}

fn device(device: &Device, out: &mut impl Write) -> Result<()> {
    if let Some(error) = &device.error {
        return writeln!(out, "  {}: does not open: {error}", device.id);
    }
    let facts = [
        device.physical_id.map(|id| format!("physical id {id}")),
        device.sdid.map(|id| format!("SDID {id:#x}")),
        device.super_pod.map(|id| format!("super pod {id}")),
        device.mainboard.map(|id| format!("mainboard {id:#x}")),
    ];
    let known = Vec::from_iter(facts.into_iter().flatten());
    writeln!(out, "  {}: {}", device.id, known.join(", "))
}

fn offers(alike: &[Device], out: &mut impl Write) -> Result<()> {
    let first = &alike[0];
    match alike {
        [_, .., last] => writeln!(out, "\nCapabilities of devices {} to {}", first.id, last.id)?,
        _ => writeln!(out, "\nCapabilities of device {}", first.id)?,
    }
    for capability in &first.capabilities {
        let colon = if capability.types.is_empty() {
            ""
        } else {
            ": "
        };
        writeln!(
            out,
            "  {}{colon}{}",
            capability.name,
            capability.types.join(" ")
        )?;
    }
    for lack in &first.lacks {
        writeln!(out, "  LACKS {}: {}", lack.capability, lack.why)?;
        writeln!(out, "    to do: {}", lack.remedy)?;
    }
    Ok(())
}

pub fn probe(probe: &Probe, out: &mut impl Write) -> Result<()> {
    for run in &probe.runs {
        let ([a, b], passed) = (run.devices, run.passed.len());
        let (skipped, failed) = (run.skipped.len(), run.failed.len());
        let devices = if a == b {
            format!("device {a}")
        } else {
            format!("devices {a} and {b}")
        };
        writeln!(
            out,
            "\nProbe, {} ({devices}): {passed} passed, {skipped} skipped, {failed} failed",
            run.transport
        )?;
        for (word, remarks) in [
            ("FAIL", &run.failed),
            ("skip", &run.skipped),
            ("saw ", &run.observations),
        ] {
            for Remark { name, text } in remarks {
                writeln!(out, "  {word} {name}: {text}")?;
            }
        }
    }
    for untried in &probe.untried {
        writeln!(out, "\nNot probed, {}: {}", untried.transport, untried.why)?;
    }
    let count = probe.count(|run| run.differences.len());
    writeln!(out, "\nDifferences from the mock: {count}")?;
    for run in &probe.runs {
        for difference in &run.differences {
            writeln!(out, "  {}: {}", run.transport, difference.name)?;
            writeln!(out, "    device: {}", difference.device)?;
            writeln!(out, "    mock:   {}", difference.mock)?;
        }
    }
    Ok(())
}
