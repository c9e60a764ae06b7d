//! Making connections, and using them too early or too late.

use super::control::Route;
use super::expect::{Checked, invalid, junk};
use super::link::Link;
use super::rig::{Held, Rig};
use crate::net::Path;
use crate::{Access, ConnectionConfig, ConnectionId, Exported};

checks! { connections:
    EachPath an_end_connects_once,
    EachPath a_junk_record_connects_nothing,
    EachPath an_unconnected_end_is_unusable,
    EachPath stale_and_foreign_connections_are_refused,
    EachPath an_import_belongs_to_its_connection,
}

fn an_end_connects_once(rig: &Rig) -> Checked {
    let (device, [(own, _), (peer, record)]) = (rig.first().device(), raw_ends(rig)?);
    device.connect(own, &record)?;
    invalid(device.connect(own, &record), "connecting twice")?;
    Ok(invalid(
        device.connect(peer, &record),
        "connecting another device's end",
    )?)
}

fn a_junk_record_connects_nothing(rig: &Rig) -> Checked {
    let (device, [(own, _), (_, record)]) = (rig.first().device(), raw_ends(rig)?);
    let link = rig.link()?;
    let (_, memory) = link.register(link.far.allocate(64)?, Access::Read)?;
    for (what, bytes) in junk(&record)
        .into_iter()
        .chain([("a region's export", memory)])
    {
        invalid(
            device.connect(own, &bytes),
            format_args!("connecting to {what}"),
        )?;
    }
    Ok(device.connect(own, &record)?)
}

fn an_unconnected_end_is_unusable(rig: &Rig) -> Checked {
    let [(via, _), _] = raw_ends(rig)?;
    is_unusable(rig.link()?, via, "an unconnected end")
}

fn stale_and_foreign_connections_are_refused(rig: &Rig) -> Checked {
    let [(stale, _), (_, record)] = raw_ends(rig)?;
    let end = rig.first();
    end.device().connect(stale, &record)?;
    end.release(Held::Connection(stale))?;
    let link = rig.link()?;
    for (via, what) in [
        (stale, "a destroyed end"),
        (link.far_via, "another device's end"),
    ] {
        is_unusable(link, via, what)?;
        invalid(
            end.release(Held::Connection(via)),
            format_args!("destroying {what}"),
        )?;
    }
    Ok(())
}

fn an_import_belongs_to_its_connection(rig: &Rig) -> Checked {
    let (importer, other) = (rig.link()?, rig.link()?);
    takes_no_tasks(importer, other.via, "a connection that did not import it")
}

/// Nothing can be done through `via`, not even with what works through `good`.
fn is_unusable(good: Link<'_>, via: ConnectionId, what: &str) -> Checked {
    let (near, far, bad) = (good.near, good.far, Link { via, ..good });
    let registered = bad.reversed().register(near.allocate(64)?, Access::Read);
    invalid(registered, format_args!("registering for {what}"))?;
    invalid(
        bad.reversed().export(near.notify()?),
        format_args!("exporting to {what}"),
    )?;
    let (_, memory) = good.register(far.allocate(64)?, Access::Read)?;
    invalid(
        bad.import_region(&memory),
        format_args!("importing through {what}"),
    )?;
    takes_no_tasks(good, via, what)
}

fn takes_no_tasks(good: Link<'_>, via: ConnectionId, what: &str) -> Checked {
    let (bad, local) = (Link { via, ..good }, good.near.allocate(64)?);
    let remote = good.share(good.far.allocate(64)?, Access::ReadWrite)?;
    let (lane, (_, notify)) = (good.near.stream()?, good.notify()?);
    for (task, verb) in [
        (bad.write(local, remote, None), "writing to a region"),
        (bad.read(remote, local), "reading a region"),
        (bad.signal(notify), "signalling a notify"),
    ] {
        invalid(lane.offer(&[task]), format_args!("{verb} through {what}"))?;
    }
    Ok(())
}

/// Both ends and their records, made through the trait: a `Connection` would catch these mistakes
/// before the backend saw them.
fn raw_ends(rig: &Rig) -> Checked<[(ConnectionId, Exported); 2]> {
    let [first, second] = rig.ends().map(|end| -> Checked<_> {
        let config = match end.path()? {
            Path::Mapped => ConnectionConfig::Mapped,
            Path::Roce(config) => ConnectionConfig::Roce(*config),
            Path::Ub(_) => {
                let route = Route::of(end)?;
                route.jetty(route.list()?)
            }
        };
        let made = end.device().create_connection(&config)?;
        end.keep(Held::Connection(made.0));
        Ok(made)
    });
    Ok([first?, second?])
}
