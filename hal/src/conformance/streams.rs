//! Order, asynchrony, finite rings and waiting.

use std::time::{Duration, Instant};

use super::expect::{Checked, eventually, invalid, pattern};
use super::lane::{GLANCE, LONG_RUN, Lane};
use super::rig::{Held, Rig, copy, part, record};
use crate::Task;

checks! { streams:
    Once copies_move_exactly_their_bytes,
    Once tasks_run_in_order_round_the_ring,
    Once a_blocked_stream_holds_up_nothing_else,
    Once work_is_done_with_nobody_waiting,
    Once a_full_ring_takes_what_fits,
    Once a_refused_task_ends_its_batch,
    Once wait_any_names_the_mark_that_was_reached,
    Once destroying_discards_queued_work,
    Both stale_and_foreign_streams_are_refused,
}

/// More than any stream's ring holds.
pub(super) const OVERFLOW: u64 = 5 * 2049;

fn copies_move_exactly_their_bytes(rig: &Rig) -> Checked {
    let (end, lane) = (rig.first(), rig.first().stream()?);
    for (from, to, len) in [
        (0, 0, 0),
        (1, 2, 1),
        (7, 64, 63),
        (64, 3, 4097),
        (5, 9, 1 << 20),
    ] {
        let (bytes, mut expected) = (pattern(1, len + 128), pattern(2, len + 128));
        let (source, target) = (end.filled(&bytes)?, end.filled(&expected)?);
        lane.run(&[copy(part(source, from, len), part(target, to, len))])?;
        let moved = &bytes[from as usize..][..len as usize];
        expected[to as usize..][..moved.len()].copy_from_slice(moved);
        end.holds(
            target,
            &expected,
            format_args!("the target of a copy of {len} bytes"),
        )?;
        end.holds(
            source,
            &bytes,
            format_args!("the source of a copy of {len} bytes"),
        )?;
    }
    Ok(())
}

/// Each copy reads what the one before it wrote, so a word gets to the end only if all run in order.
fn relay(rig: &Rig, hops: u64) -> Checked<(Vec<Task>, impl Fn() -> Checked)> {
    let end = rig.first();
    let bytes = pattern(1, 8 * (hops + 1));
    let words = end.filled(&bytes)?;
    let hop = |i| copy(part(words, 8 * i, 8), part(words, 8 * (i + 1), 8));
    let expected = bytes[..8].repeat(hops as usize + 1);
    let verify = move || Ok(end.holds(words, &expected, "a word passed on by each task")?);
    Ok(((0..hops).map(hop).collect(), verify))
}

fn tasks_run_in_order_round_the_ring(rig: &Rig) -> Checked {
    let lane = rig.first().stream()?;
    ensure!(lane.progress()? == 0, "a new stream has made progress");
    ensure!(
        lane.offer(&[])? == 0,
        "an empty batch was not taken as empty"
    );
    let (tasks, verify) = relay(rig, LONG_RUN)?;
    // Batches of this size straddle the ring's end.
    tasks.chunks(500).try_for_each(|batch| lane.queue(batch))?;
    lane.finish()?;
    verify()
}

fn a_blocked_stream_holds_up_nothing_else(rig: &Rig) -> Checked {
    let end = rig.first();
    let (bytes, old) = (pattern(1, 64), pattern(2, 64));
    let (source, middle, target) = (end.filled(&bytes)?, end.filled(&old)?, end.filled(&old)?);
    let (consumer, producer, ready) = (end.stream()?, end.stream()?, end.notify()?);
    consumer.queue(&[end.wait(ready), copy(middle, target)])?;
    consumer.blocks_at(0, "a wait with no record")?;
    end.holds(target, &old, "the target of a copy behind a wait")?;
    producer.run(&[copy(source, middle), record(ready)])?;
    consumer.finish()?;
    Ok(end.holds(target, &bytes, "what one stream handed to another")?)
}

fn work_is_done_with_nobody_waiting(rig: &Rig) -> Checked {
    let end = rig.first();
    let (first, second, ready) = (end.stream()?, end.stream()?, end.notify()?);
    let (tasks, verify) = relay(rig, 100)?;
    second.queue(&[&[end.wait(ready)], &tasks[50..]].concat())?;
    first.queue(&[&tasks[..50], &[record(ready)]].concat())?;
    eventually(rig.patience, "streams to finish by themselves", || {
        Ok((second.progress()? == second.submitted()).then_some(()))
    })?;
    verify()
}

fn a_full_ring_takes_what_fits(rig: &Rig) -> Checked {
    let end = rig.first();
    let (lane, gate) = (end.stream()?, end.notify()?);
    let (tasks, verify) = relay(rig, OVERFLOW)?;
    lane.queue(&[end.wait(gate)])?;
    let rest = lane.fill(&tasks)?;
    lane.blocks_at(0, "a wait at the head of a full ring")?;
    end.stream()?.run(&[record(gate)])?;
    lane.run(rest)?;
    verify()
}

fn a_refused_task_ends_its_batch(rig: &Rig) -> Checked {
    let end = rig.first();
    let (bytes, old) = (pattern(1, 64), pattern(2, 64));
    let (source, before, after) = (end.filled(&bytes)?, end.filled(&old)?, end.filled(&old)?);
    let (lane, stale) = (end.stream()?, end.notify()?);
    end.release(Held::Notify(stale))?;
    let batch = [copy(source, before), record(stale), copy(source, after)];
    let taken = lane.offer(&batch)?;
    ensure!(
        taken == 1,
        "submit took {taken} tasks of a batch whose second is bad"
    );
    invalid(lane.offer(&batch[1..]), "a batch whose first task is bad")?;
    lane.finish()?;
    end.holds(
        before,
        &bytes,
        "the target of the task before a refused one",
    )?;
    end.holds(after, &old, "the target of the task after a refused one")?;
    lane.run(&batch[2..])?;
    Ok(end.holds(after, &bytes, "a copy on a stream that refused a task")?)
}

fn wait_any_names_the_mark_that_was_reached(rig: &Rig) -> Checked {
    let end = rig.first();
    let mut gated = Vec::new();
    for _ in 0..3 {
        let (lane, gate) = (end.stream()?, end.notify()?);
        lane.queue(&[end.wait(gate)])?;
        gated.push((lane, gate));
    }
    let expect = |marks: &[_], timeout, expected| -> Checked {
        let found = end.device().wait_any(marks, timeout)?;
        ensure!(
            found == expected,
            "wait_any gave {found:?}, not {expected:?}"
        );
        Ok(())
    };
    let mut marks: Vec<_> = gated.iter().map(|(lane, _)| (lane.id, 1)).collect();
    expect(&marks, Duration::ZERO, None)?;
    expect(&[marks[0], (marks[1].0, 0)], Duration::ZERO, Some(1))?;
    let started = Instant::now();
    expect(&marks, GLANCE, None)?;
    let waited = started.elapsed();
    ensure!(
        waited >= GLANCE,
        "a wait of {GLANCE:?} ended after {waited:?}"
    );

    let opener = end.stream()?;
    for index in [1, 2, 0] {
        opener.queue(&[record(gated[index].1)])?;
        expect(&marks, rig.patience, Some(index))?;
        // A mark beyond what was submitted is simply not reached.
        marks[index].1 = 2;
    }
    Ok(())
}

fn destroying_discards_queued_work(rig: &Rig) -> Checked {
    let end = rig.first();
    let old = pattern(2, 64);
    let (source, target) = (end.filled(&pattern(1, 64))?, end.filled(&old)?);
    let (doomed, gate) = (end.stream()?, end.notify()?);
    doomed.queue(&[end.wait(gate), copy(source, target)])?;
    doomed.blocks_at(0, "a wait with no record")?;
    end.release(Held::Stream(doomed.id))?;

    // It may well get the same queue. The record must be left for its own wait.
    let next = end.stream()?;
    ensure!(next.progress()? == 0, "a new stream has made progress");
    next.run(&[record(gate)])?;
    std::thread::sleep(GLANCE);
    next.run(&[end.wait(gate)])?;
    Ok(end.holds(target, &old, "the target of a discarded copy")?)
}

fn stale_and_foreign_streams_are_refused(rig: &Rig) -> Checked {
    let [end, other] = rig.ends();
    let (stale, foreign) = (end.stream()?.id, other.stream()?.id);
    end.release(Held::Stream(stale))?;
    let (successor, task) = (end.stream()?, [record(end.notify()?)]);
    for (id, what) in [
        (stale, "a destroyed stream"),
        (foreign, "another device's stream"),
    ] {
        let lane = Lane::new(end, id);
        invalid(lane.offer(&task), format_args!("submitting to {what}"))?;
        invalid(lane.progress(), format_args!("the progress of {what}"))?;
        let waited = end.device().wait_any(&[(id, 1)], GLANCE);
        invalid(waited, format_args!("waiting for {what}"))?;
        invalid(
            end.release(Held::Stream(id)),
            format_args!("destroying {what}"),
        )?;
    }
    Ok(successor.run(&task)?)
}
