//! Registering, exporting and importing. What a region's limits do to tasks is under `faults`.

use super::expect::{Checked, invalid, junk, pattern, refused};
use super::rig::{Held, Rig, part};
use crate::{Access, ErrorKind};

checks! { regions:
    EachPath an_import_starts_at_its_region,
    EachPath a_region_lies_within_device_memory,
    EachPath what_is_exported_cannot_be_freed,
    EachPath junk_is_not_imported,
    EachPath an_export_serves_only_its_peer,
    EachPath stale_and_foreign_regions_are_refused,
}

fn an_import_starts_at_its_region(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let bytes = pattern(1, 10_000);
    let (memory, lane) = (link.far.filled(&bytes)?, link.near.stream()?);
    // They overlap, and none starts on a page.
    for (at, len) in [(24, 100), (64, 9000), (9999, 1)] {
        let remote = link.share(part(memory, at, len), Access::Read)?;
        let target = link.near.filled(&pattern(2, len))?;
        lane.run(&[link.read(remote, target)])?;
        let expected = &bytes[at as usize..][..len as usize];
        (link.near).holds(target, expected, format_args!("a region at offset {at}"))?;
    }
    Ok(())
}

fn a_region_lies_within_device_memory(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (memory, pinned) = (link.far.allocate(4096)?, link.far.pinned(4096)?.span());
    let freed = link.far.allocate(4096)?;
    link.far.release(Held::Memory(freed))?;
    for (span, what) in [
        (part(memory, 1, 4096), "a byte more than an allocation"),
        (part(memory, 64, u64::MAX), "a range that wraps round"),
        (pinned, "pinned memory"),
        (freed, "freed memory"),
    ] {
        invalid(
            link.register(span, Access::ReadWrite),
            format_args!("registering {what}"),
        )?;
    }
    Ok(())
}

fn what_is_exported_cannot_be_freed(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (far, memory, notify) = (link.far, link.far.allocate(4096)?, link.far.notify()?);
    let register = |at| link.register(part(memory, at, 64), Access::Read);
    for (region, _) in [register(0)?, register(1024)?] {
        refused(
            far.release(Held::Memory(memory)),
            ErrorKind::InUse,
            "freeing under a region",
        )?;
        far.release(Held::Region(region))?;
    }
    far.release(Held::Memory(memory))?;

    let (region, _) = link.export(notify)?;
    refused(
        far.release(Held::Notify(notify)),
        ErrorKind::InUse,
        "destroying an exported notify",
    )?;
    far.release(Held::Region(region))?;
    Ok(far.release(Held::Notify(notify))?)
}

fn junk_is_not_imported(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (_, memory) = link.register(link.far.allocate(64)?, Access::ReadWrite)?;
    let (_, notify) = link.export(link.far.notify()?)?;
    for (what, bytes) in junk(&memory)
        .into_iter()
        .chain([("a notify", notify.clone())])
    {
        invalid(
            link.import_region(&bytes),
            format_args!("importing {what} as memory"),
        )?;
    }
    for (what, bytes) in junk(&notify)
        .into_iter()
        .chain([("memory", memory.clone())])
    {
        invalid(
            link.import_notify(&bytes),
            format_args!("importing {what} as a notify"),
        )?;
    }
    link.import_region(&memory)?;
    link.import_notify(&notify)?;
    Ok(())
}

fn an_export_serves_only_its_peer(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (_, memory) = link.register(link.far.allocate(64)?, Access::ReadWrite)?;
    let (_, notify) = link.export(link.far.notify()?)?;
    let back = link.reversed();
    invalid(
        back.import_region(&memory),
        "importing memory meant for the other end",
    )?;
    Ok(invalid(
        back.import_notify(&notify),
        "importing a notify meant for the other end",
    )?)
}

fn stale_and_foreign_regions_are_refused(rig: &Rig) -> Checked {
    let link = rig.link()?;
    let (near, far, memory) = (link.near, link.far, link.far.allocate(64)?);
    let (region, exported) = link.register(memory, Access::Read)?;
    let (import, _) = link.import_region(&exported)?;
    let (region, import) = (Held::Region(region), Held::Import(import));
    invalid(
        near.release(region),
        "deregistering another device's region",
    )?;
    invalid(far.release(import), "releasing another device's import")?;
    near.release(import)?;
    far.release(region)?;
    let _successors = link.share(memory, Access::Read)?;
    invalid(near.release(import), "releasing an import twice")?;
    invalid(far.release(region), "deregistering twice")?;
    Ok(invalid(
        link.export(near.notify()?),
        "exporting another device's notify",
    )?)
}
