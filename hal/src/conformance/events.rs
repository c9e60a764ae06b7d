//! The device's clock.

use std::thread;
use std::time::Instant;

use super::expect::{Checked, invalid, require};
use super::lane::{GLANCE, Lane};
use super::rig::{End, Held, Rig, record};
use crate::{ErrorKind, EventId, Result, Task};

checks! { events:
    Once events_time_what_lies_between_them,
    Once a_timestamp_replaces_the_one_before,
    Both stale_and_foreign_events_are_refused,
}

fn event(end: End<'_>) -> Checked<EventId> {
    let made = end.kept(end.device().create_event(), Held::Event);
    let lacks = matches!(&made, Err(error) if error.kind() == ErrorKind::Unsupported);
    require(!lacks, "the device has no events")?;
    Ok(made?)
}

fn stamp(event: EventId) -> Task {
    Task::Timestamp { event }
}

/// Has `lane` note `event` after a glance. It is queued at once, so the host's clock would be wrong.
fn stamp_late(end: End<'_>, lane: &Lane<'_>, event: EventId) -> Result<()> {
    let gate = end.notify()?;
    lane.queue(&[end.wait(gate), stamp(event)])?;
    thread::sleep(GLANCE);
    end.stream()?.run(&[record(gate)])?;
    lane.finish()
}

fn events_time_what_lies_between_them(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, start, stop) = (end.stream()?, event(end)?, event(end)?);
    let started = Instant::now();
    lane.run(&[stamp(start)])?;
    stamp_late(end, &lane, stop)?;
    let (timed, most) = (end.device().elapsed(start, stop)?, started.elapsed());
    // The device's clock is not the host's.
    ensure!(
        (GLANCE / 2..=most * 2).contains(&timed),
        "a wait of between {GLANCE:?} and {most:?} was timed at {timed:?}"
    );
    Ok(())
}

fn a_timestamp_replaces_the_one_before(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, reused, other) = (end.stream()?, event(end)?, event(end)?);
    lane.run(&[stamp(reused), stamp(other)])?;
    stamp_late(end, &lane, reused)?;
    let timed = end.device().elapsed(other, reused)?;
    ensure!(
        timed >= GLANCE / 2,
        "an event that was noted again after {GLANCE:?} is only {timed:?} later"
    );
    Ok(())
}

fn stale_and_foreign_events_are_refused(rig: &Rig) -> Checked {
    let [end, other] = rig.ends();
    let (lane, stale, foreign) = (end.stream()?, event(end)?, event(other)?);
    end.release(Held::Event(stale))?;
    let successor = event(end)?;
    lane.run(&[stamp(successor)])?;
    for (id, what) in [
        (stale, "a destroyed event"),
        (foreign, "another device's event"),
    ] {
        invalid(lane.offer(&[stamp(id)]), format_args!("noting {what}"))?;
        let timed = end.device().elapsed(successor, id);
        invalid(timed, format_args!("the time until {what}"))?;
        let released = end.release(Held::Event(id));
        invalid(released, format_args!("destroying {what}"))?;
    }
    Ok(())
}
