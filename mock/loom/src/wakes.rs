//! Nobody sleeps through what it waits for.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use loom::thread::JoinHandle;

use crate::map::sync::Planted::{Ignored, NoFence, NotAtomic, NotSequential, Unordered};
use crate::map::{EngineId, Map, QUEUES};
use crate::{HANG, RACE, check, spawn};

const FOR_EVER: Duration = Duration::MAX;

fn record(map: &Map) {
    map.memory[0].set(7);
    map.change_notify(0, &map.device(0).notifies[0], |_| 1);
}

/// Whether a wait of `queue` passes. It leaves the notify set.
fn passes(map: &Map, queue: EngineId) -> bool {
    let cell = &map.device(0).notifies[0];
    let passes = map.try_notify(0, cell, queue, |flag| (flag != 0).then_some(flag));
    assert!(!passes || map.memory[0].get() == 7);
    passes
}

#[test]
fn a_record_passes_or_readies_every_wait() {
    check(
        |map| {
            let waits = QUEUES.map(|queue| spawn(map, move |map| passes(map, queue)));
            record(map);
            for (wait, queue) in waits.into_iter().zip(QUEUES) {
                let has_passed = wait.join().unwrap();
                assert!(has_passed || map.is_ready(queue), "a record was lost");
                assert!(passes(map, queue), "a record was lost");
            }
        },
        &[
            (NotAtomic("word"), "a record was lost"),
            (Unordered("word"), RACE),
        ],
    );
}

/// Finishes the one task of a ready queue, if there is one.
fn run_one(map: &Map) -> bool {
    let claimed = map.claim_ready(QUEUES[0]);
    if let Some(id) = claimed {
        map.engine(id).set_head(1);
        map.end_run(id);
    }
    claimed.is_some()
}

/// A caller's wait for that task.
fn wait(map: &Map, queue: EngineId) {
    let has_ended = || map.engine(queue).head() == 1;
    while !has_ended() {
        if !run_one(map) {
            map.sleep_in_wait(&map.device(0).progress, FOR_EVER, has_ended);
        }
    }
}

/// A worker that is about to rest, and ends when it has run a task.
fn worker(map: &Arc<Map>, rest: fn(&Map)) -> JoinHandle<()> {
    spawn(map, move |map| {
        loop {
            rest(map);
            map.answer_summons();
            if run_one(map) {
                return;
            }
        }
    })
}

#[test]
fn the_end_of_a_run_wakes_every_waiter() {
    check(
        |map| {
            map.mark_ready(QUEUES[0]);
            let id = map.claim_ready(QUEUES[0]).unwrap();
            assert!(!map.has_unclaimed_work());
            let waiters = [(); 2].map(|()| spawn(map, move |map| wait(map, id)));
            map.engine(id).set_head(1);
            map.end_run(id);
            waiters.into_iter().for_each(|one| one.join().unwrap());
        },
        &[(NoFence(SeqCst), HANG), (NotSequential("claim"), HANG)],
    );
}

#[test]
fn a_doorbell_wakes_an_idle_worker() {
    check(
        |map| {
            let worker = worker(map, |map| _ = map.rest_until_rung(FOR_EVER, || false));
            map.poke(QUEUES[0]);
            worker.join().unwrap();
        },
        &[(NotSequential("ready"), HANG), (Ignored("wanted"), HANG)],
    );
}

#[test]
fn a_caller_that_leaves_hands_a_sleepers_work_to_a_worker() {
    check(
        |map| {
            let stops = |map: &Map| map.word.load(SeqCst) != 0;
            let worker = spawn(map, move |map| {
                while !stops(map) {
                    map.answer_summons();
                    while run_one(map) {}
                    map.rest(FOR_EVER, || stops(map));
                }
            });
            let leaver = spawn(map, |map| {
                map.mark_ready(QUEUES[0]);
                if map.has_sleepers() {
                    map.summon();
                }
            });
            wait(map, QUEUES[0]);
            map.word.store(1, SeqCst);
            map.header().scheduling.doorbell.force(1);
            leaver.join().unwrap();
            worker.join().unwrap();
        },
        &[
            (NotSequential("sleepers"), HANG),
            (NotSequential("asleep"), HANG),
        ],
    );
}

#[test]
fn a_summons_that_came_too_late_does_not_swallow_the_next() {
    check(
        |map| {
            // What a summons leaves behind that comes when the worker has woken by itself.
            map.header().scheduling.summoned.store(1, Relaxed);
            let worker = worker(map, |map| map.rest(FOR_EVER, || false));
            map.mark_ready(QUEUES[0]);
            map.summon();
            worker.join().unwrap();
        },
        &[(Ignored("summoned"), HANG)],
    );
}
