//! What the rings and claims publish.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use loom::thread::yield_now;

use crate::map::sync::Planted::{Ignored, NoFence, NotAtomic, NotSequential, Unordered};
use crate::map::{DEPTH, Map, QUEUES};
use crate::{RACE, check, spawn};

/// Submits task `number` if it fits, as the driver does. It doubles its own word of memory.
fn submit(map: &Map, number: u64) -> bool {
    let queue = map.engine(QUEUES[0]);
    let (ring, tail) = (map.ring(queue), number as u32 % DEPTH);
    let fits = ring.room(queue, tail) > 0;
    if fits {
        map.memory[number as usize].set(21);
        ring.write(tail, [number + 1, 0, 0, 0, 0, 0, 0, 0]);
        map.word.store(number + 1, Release);
        queue.set_tail(ring.next(tail));
    }
    fits
}

/// Runs task `number` if its doorbell has rung.
fn execute(map: &Map, number: u64) -> bool {
    let queue = map.engine(QUEUES[0]);
    let (ring, head) = (map.ring(queue), number as u32 % DEPTH);
    let has_rung = queue.tail() != head;
    if has_rung {
        let data = &map.memory[number as usize];
        data.set(2 * data.get());
        assert_eq!(ring.read(head)[0], number + 1, "the wrong descriptor");
        queue.set_head(ring.next(head));
    }
    has_rung
}

/// How many tasks have finished. The latest of them must have left its result.
fn check_progress(map: &Map) -> u64 {
    let (submitted, oldest) = map.oldest_entry(map.engine(QUEUES[0]), || {
        let submitted = map.word.load(Acquire);
        (submitted as u32 % DEPTH, submitted)
    });
    let finished = oldest.map_or(submitted, |slot| slot[0] - 1);
    if let Some(latest) = finished.checked_sub(1) {
        assert_eq!(map.memory[latest as usize].get(), 42, "not finished");
    }
    finished
}

#[test]
fn the_tail_publishes_descriptors_and_the_head_their_results() {
    check(
        |map| {
            map.add_descriptor_ring();
            let engine = spawn(map, |map| {
                for number in 0..3 {
                    while !execute(map, number) {
                        yield_now();
                    }
                }
            });
            for number in 0..3 {
                assert!(submit(map, number));
                while check_progress(map) <= number {
                    yield_now();
                }
            }
            engine.join().unwrap();
        },
        &[(Unordered("tail"), RACE), (Unordered("head"), RACE)],
    );
}

#[test]
fn progress_never_runs_ahead_while_another_thread_refills_the_ring() {
    check(
        |map| {
            map.add_descriptor_ring();
            assert!(submit(map, 0));
            let others = spawn(map, |map| {
                for number in 0..2 {
                    assert!(execute(map, number) && submit(map, number + 1));
                }
            });
            check_progress(map);
            others.join().unwrap();
        },
        &[(NoFence(Acquire), RACE), (NoFence(Release), RACE)],
    );
}

#[test]
fn the_phase_publishes_a_completion_on_every_lap() {
    fn complete(map: &Map, nth: u64) {
        let ring = map.completions(map.engine(QUEUES[0]), 16);
        ring.write(nth, &[ring.phase(nth).into(), 100 + nth]);
    }
    check(
        |map| {
            map.add_completion_ring();
            complete(map, 0);
            let engine = spawn(map, |map| (1..3).for_each(|nth| complete(map, nth)));
            let ring = map.completions(map.engine(QUEUES[0]), 16);
            // The first lap's entries have the phase set, and the second's clear.
            for (nth, phase) in [(1, 1), (2, 0)] {
                let [found, body] = ring.read(nth);
                assert!(found != phase || body == 100 + nth, "a torn completion");
            }
            engine.join().unwrap();
        },
        &[(Unordered("entries"), "a torn completion")],
    );
}

#[test]
fn an_engine_has_one_runner_and_misses_no_change() {
    /// Makes a change, and runs the engine while it is ready. That notes the changes it has seen.
    fn change_and_run(map: &Map) {
        map.word.fetch_add(1, Relaxed);
        map.mark_ready(QUEUES[0]);
        while let Some(id) = map.claim_ready(QUEUES[0]) {
            map.header().epoch.load(SeqCst);
            map.memory[0].set(map.word.load(Relaxed));
            map.end_run(id);
        }
    }
    check(
        |map| {
            let other = spawn(map, change_and_run);
            change_and_run(map);
            other.join().unwrap();
            assert_eq!(map.memory[0].get(), 2, "a change was missed");
            assert!(map.is_still());
        },
        &[
            (NotAtomic("claim"), RACE),
            (NotSequential("claim"), "a change was missed"),
            (Unordered("ready"), "a change was missed"),
        ],
    );
}

#[test]
fn no_engine_uses_an_address_once_it_is_withdrawn_and_quiesced() {
    check(
        |map| {
            // The word is the address's entry. The engine remembers it while the epoch stays.
            map.word.store(1, Relaxed);
            map.mark_ready(QUEUES[0]);
            let engine = spawn(map, |map| {
                let id = map.claim_ready(QUEUES[0]).unwrap();
                if map.header().epoch.load(SeqCst) == 0 || map.word.load(SeqCst) == 1 {
                    map.memory[0].set(1);
                }
                map.end_run(id);
            });
            map.word.store(0, SeqCst);
            map.quiesce([QUEUES[0]]).unwrap();
            map.memory[0].set(2);
            engine.join().unwrap();
        },
        &[(Unordered("claim"), RACE), (Ignored("claim"), RACE)],
    );
}
