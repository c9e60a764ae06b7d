//! Notifies of both kinds, within one device.

use super::expect::{Checked, invalid, refused, require};
use super::rig::{End, Held, Rig, record};
use crate::CountCondition::{self, AllBits, AtLeast, Equal, Greater, Less};
use crate::CountUpdate::{self, Add, And, Or, Set};
use crate::{CountingNotifyId, ErrorKind, Task};

checks! { notifies:
    Once a_wait_takes_one_record,
    Once a_new_notify_is_clear,
    Both stale_and_foreign_notifies_are_refused,
    Once counters_exist_only_if_claimed,
    Once records_change_a_count,
    Once a_count_wait_holds_until_its_condition,
    Once a_count_wait_clears_as_asked,
    Both stale_and_foreign_counters_are_refused,
}

fn a_wait_takes_one_record(rig: &Rig) -> Checked {
    let end = rig.first();
    let (waiter, recorder) = (end.stream()?, end.stream()?);
    let (notify, unrelated) = (end.notify()?, end.notify()?);
    for records in [1, 2] {
        recorder.run(&vec![record(notify); records])?;
        waiter.run(&[end.wait(notify)])?;
        recorder.run(&[record(unrelated)])?;
        let what = format!("a second wait after {records} early records");
        waiter.blocks_on(end.wait(notify), &what)?;
        recorder.run(&[record(notify)])?;
        waiter.finish()?;
    }
    Ok(())
}

fn a_new_notify_is_clear(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, old) = (end.stream()?, end.notify()?);
    lane.run(&[record(old)])?;
    end.release(Held::Notify(old))?;
    let what = "a wait on a notify that replaced a recorded one";
    Ok(lane.blocks_on(end.wait(end.notify()?), what)?)
}

fn stale_and_foreign_notifies_are_refused(rig: &Rig) -> Checked {
    let [end, other] = rig.ends();
    let (lane, stale, foreign) = (end.stream()?, end.notify()?, other.notify()?);
    end.release(Held::Notify(stale))?;
    let _successor = end.notify()?;
    for (id, what) in [
        (stale, "a destroyed notify"),
        (foreign, "another device's notify"),
    ] {
        invalid(lane.offer(&[record(id)]), format_args!("recording {what}"))?;
        invalid(
            lane.offer(&[end.wait(id)]),
            format_args!("waiting on {what}"),
        )?;
        invalid(
            end.release(Held::Notify(id)),
            format_args!("destroying {what}"),
        )?;
    }
    Ok(())
}

fn counters_exist_only_if_claimed(rig: &Rig) -> Checked {
    let end = rig.first();
    Ok(match end.device().info().capabilities.counting_notifies {
        true => end.counter().map(drop),
        false => refused(
            end.counter(),
            ErrorKind::Unsupported,
            "making an unclaimed counter",
        ),
    }?)
}

pub(super) fn counting(end: End<'_>) -> Checked<End<'_>> {
    let claimed = end.device().info().capabilities.counting_notifies;
    require(claimed, "the device has no counting notifies").map(|()| end)
}

fn change(notify: CountingNotifyId, update: CountUpdate, value: u32) -> Task {
    Task::CountRecord {
        notify,
        update,
        value,
    }
}

pub(super) fn count_wait(
    end: End<'_>,
    notify: CountingNotifyId,
    until: CountCondition,
    value: u32,
    clear: bool,
) -> Task {
    Task::CountWait {
        notify,
        until,
        value,
        clear,
        timeout: end.long_timeout(),
    }
}

fn records_change_a_count(rig: &Rig) -> Checked {
    let end = counting(rig.first())?;
    let (lane, counter) = (end.stream()?, end.counter()?);
    let is = |value| count_wait(end, counter, Equal, value, false);
    lane.run(&[is(0)])?;
    for (update, value, count) in [
        (Set, 5, 5),
        (Add, 7, 12),
        (Or, 0b0110, 0b1110),
        (And, 0b0111, 0b0110),
        (Set, u32::MAX, u32::MAX),
        (Add, 3, 2),
    ] {
        let ran = lane.run(&[change(counter, update, value), is(count)]);
        ran.map_err(|error| error.context(format_args!("{update:?} {value} to get {count}")))?;
    }
    Ok(())
}

fn a_count_wait_holds_until_its_condition(rig: &Rig) -> Checked {
    let end = counting(rig.first())?;
    let (waiter, recorder, counter) = (end.stream()?, end.stream()?, end.counter()?);
    for (until, value, holding, passing) in [
        (Less, 5, 5, 4),
        (Equal, 5, 6, 5),
        (Greater, 5, 5, 6),
        (AtLeast, 5, 4, 5),
        (AllBits, 0b101, 0b110, 0b1101),
    ] {
        recorder.run(&[change(counter, Set, holding)])?;
        let what = format!("a wait for {until:?} {value} on a count of {holding}");
        waiter.blocks_on(count_wait(end, counter, until, value, false), &what)?;
        recorder.run(&[change(counter, Set, passing)])?;
        waiter
            .finish()
            .map_err(|error| error.context(format_args!("{what}, then {passing}")))?;
    }
    Ok(())
}

fn a_count_wait_clears_as_asked(rig: &Rig) -> Checked {
    let end = counting(rig.first())?;
    let (lane, counter) = (end.stream()?, end.counter()?);
    for (until, clear, left) in [(AtLeast, false, 7), (AtLeast, true, 0), (AllBits, true, 2)] {
        let ran = lane.run(&[
            change(counter, Set, 7),
            count_wait(end, counter, until, 5, clear),
            count_wait(end, counter, Equal, left, false),
        ]);
        ran.map_err(|error| error.context(format_args!("{until:?} 5 should leave {left} of 7")))?;
    }
    Ok(())
}

fn stale_and_foreign_counters_are_refused(rig: &Rig) -> Checked {
    let [end, other] = rig.ends();
    let (stale, foreign) = (counting(end)?.counter()?, counting(other)?.counter()?);
    end.release(Held::Counter(stale))?;
    let (lane, _successor) = (end.stream()?, end.counter()?);
    for (id, what) in [
        (stale, "a destroyed counter"),
        (foreign, "another device's counter"),
    ] {
        invalid(
            lane.offer(&[change(id, Add, 1)]),
            format_args!("recording {what}"),
        )?;
        let wait = count_wait(end, id, Equal, 0, false);
        invalid(lane.offer(&[wait]), format_args!("waiting on {what}"))?;
        invalid(
            end.release(Held::Counter(id)),
            format_args!("destroying {what}"),
        )?;
    }
    Ok(())
}
