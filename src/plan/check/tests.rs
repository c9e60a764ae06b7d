//! Planted faults that the checker must catch.

use super::*;
use crate::algorithms::Wanted;
use crate::algorithms::tests::{PLANNED, TUNINGS, plan_for, preset};
use crate::plan::{Goal, Layout, Notify};
use crate::topology::Preset;

const APART: Buffers = Buffers::Registered { in_place: false };
const READY: Notify = Notify::Early(0);
const DONE: Notify = Notify::Late(0);

fn complete() -> Routes {
    Routes::of(&preset(Preset::Ascend950, 8))
}

/// A right all-reduce of two ranks, written by hand: rank 0 does the work.
fn pair() -> Plan {
    let [input, output] = [Area::Input, Area::Output].map(|area| move |rank| area.of(rank, 0..2));
    let goal = Goal {
        collective: Collective::AllReduce,
        ranks: 2,
        root: 0,
    };
    let worker = vec![
        Op::Wait {
            from: 1,
            notify: READY,
        },
        Op::Move(Move::copy(input(0), output(0))),
        Op::Move(Move::reduce(input(1), output(0))),
        Op::Move(Move::copy(output(0), output(1))),
        Op::Record {
            to: 1,
            notify: DONE,
        },
    ];
    let other = vec![
        Op::Record {
            to: 0,
            notify: READY,
        },
        Op::Wait {
            from: 0,
            notify: DONE,
        },
    ];
    Plan::new(
        Layout {
            goal,
            chunks_per_block: 2,
            segments: 1,
        },
        2,
        vec![worker, other],
    )
}

#[track_caller]
fn assert_caught(property: Property, message: &str, plant: impl FnOnce(&mut Vec<Vec<Op>>)) {
    let mut plan = pair();
    plant(&mut plan.programs);
    let violation = check(&plan, &complete(), APART).unwrap_err();
    assert_eq!(
        (violation.property, violation.message.as_str()),
        (property, message)
    );
}

fn copy(from: Chunks, to: Chunks) -> Op {
    Op::Move(Move::copy(from, to))
}

#[test]
fn the_hand_written_plan_passes_in_place_and_out_of_place() {
    assert_eq!(check(&pair(), &complete(), APART), Ok(()));
    assert_eq!(
        check(&pair(), &complete(), Buffers::Registered { in_place: true }),
        Ok(())
    );
}

#[test]
fn malformed_moves_are_named() {
    let (input, output) = (Area::Input.of(0, 0..2), Area::Output.of(0, 0..2));
    let cases = [
        (
            copy(input, Area::Output.of(0, 1..3)),
            "output chunks 1..3 of rank 0 must lie within the 2 that there are: see chunks_per_block",
        ),
        (copy(input, Area::Output.of(2, 0..2)), "there is no rank 2"),
        (copy(input, Area::Output.at(0, 0)), "they differ in length"),
        (copy(output, input), "an input is never written"),
        (copy(output, output), "they overlap"),
        (
            copy(Area::Input.of(1, 0..2), Area::Output.of(1, 0..2)),
            "both belong to other ranks",
        ),
    ];
    for (op, ending) in cases {
        let mut plan = pair();
        plan.programs[0][1] = op;
        let violation = check(&plan, &complete(), APART).unwrap_err();
        assert_eq!(violation.property, Property::WellFormed);
        assert!(
            violation.message.starts_with("rank 0, step 1: "),
            "{violation}"
        );
        assert!(violation.message.ends_with(ending), "{violation}");
    }
}

#[test]
fn a_missing_link_and_an_unregistered_buffer_are_named() {
    let unlinked = check(
        &pair(),
        &Routes::new(&preset(Preset::Ascend950, 2), vec![vec![], vec![]]),
        APART,
    )
    .unwrap_err();
    assert_eq!(unlinked.message, "rank 0, step 0: no link leads to rank 1");
    let plain = check(&pair(), &complete(), Buffers::Plain).unwrap_err();
    assert_eq!(
        plain.message,
        "rank 0, step 2: input chunks 0..2 of rank 1 is not registered"
    );
}

#[test]
fn a_dropped_wait_unbalances_its_notify() {
    let message = "rank 1, step 0: this record is never waited for: \
        early notify 0 from rank 1 to rank 0 has 1 records and 0 waits";
    assert_caught(Property::Balanced, message, |programs| {
        _ = programs[0].remove(0)
    });
}

#[test]
fn waiting_before_recording_on_both_sides_is_a_cycle() {
    let message = "deadlock: rank 0, step 0 waits for rank 1, step 0 waits for rank 0";
    assert_caught(Property::Live, message, |programs| programs[1].swap(0, 1));
}

#[test]
fn a_second_record_without_an_answer_can_be_lost() {
    let message =
        "rank 1, step 1: early notify 0 of rank 0 may still be set, so this record can be lost";
    assert_caught(Property::NotifyReuse, message, |programs| {
        for program in programs {
            program.insert(0, program[0]);
        }
    });
}

#[test]
fn unordered_writes_race() {
    let message = "rank 0, step 3 races with rank 1, step 1 on output chunks 0..2 of rank 1";
    assert_caught(Property::RaceFree, message, |programs| {
        programs[1].insert(1, copy(Area::Input.at(1, 1), Area::Output.at(1, 1)));
    });
}

#[test]
fn an_order_that_is_right_out_of_place_can_be_wrong_in_place() {
    let mut plan = pair();
    plan.programs[0][1] = copy(Area::Input.of(1, 0..2), Area::Output.of(0, 0..2));
    plan.programs[0][2] = Op::Move(Move::reduce(
        Area::Input.of(0, 0..2),
        Area::Output.of(0, 0..2),
    ));
    assert_eq!(check(&plan, &complete(), APART), Ok(()));
    let violation = check(&plan, &complete(), Buffers::Registered { in_place: true }).unwrap_err();
    assert!(violation.message.ends_with("they overlap"), "{violation}");
}

#[test]
fn reducing_into_what_was_never_written_is_caught() {
    let message = "rank 0, step 1 reads output chunks 0..2 of rank 0, which was never written";
    assert_caught(Property::Initialised, message, |programs| {
        _ = programs[0].remove(1)
    });
}

#[test]
fn a_dropped_or_doubled_reduce_names_its_rank() {
    let lacks = "after rank 0, step 1, output chunks 0..2 of rank 0 lacks the input of rank 1: \
                 no step passes input chunk 0 of rank 1 on";
    assert_caught(Property::Correct, lacks, |programs| {
        _ = programs[0].remove(2)
    });
    let twice = "rank 0, step 3 adds what rank 0, step 2 has taken from input chunk 0 of rank 1 already, \
         so output chunks 0..2 of rank 0 has the input of rank 1 too often";
    assert_caught(Property::Correct, twice, |programs| {
        let reduce = programs[0][2];
        programs[0].insert(2, reduce);
    });
}

#[test]
fn a_shifted_offset_is_caught() {
    let message =
        "rank 0, step 3 puts data from elsewhere in a block into output chunk 1 of rank 1";
    assert_caught(Property::Correct, message, |programs| {
        programs[0][3] = copy(Area::Output.at(0, 0), Area::Output.at(1, 1));
    });
}

#[test]
fn touching_a_peer_outside_its_call_is_caught() {
    let early = "rank 0, step 1 may touch input chunks 0..2 of rank 1 before that rank has started";
    assert_caught(Property::Contained, early, |programs| {
        programs[0][..3].rotate_left(1)
    });
    let late = "rank 0, step 4 may touch output chunks 0..2 of rank 1 after that rank has finished";
    assert_caught(Property::Contained, late, |programs| programs[0].swap(3, 4));
}

#[test]
fn notifies_that_could_meet_the_next_collective_are_caught() {
    let unanswered =
        "rank 1, step 1: before this wait, rank 0 may finish and record early notify 0 again";
    assert_caught(Property::Composable, unanswered, |programs| {
        programs[0][4] = Op::Record {
            to: 1,
            notify: READY,
        };
        programs[1][1] = Op::Wait {
            from: 0,
            notify: READY,
        };
    });
    let hasty =
        "rank 1, step 0: rank 0 may still be waiting for late notify 0 in the collective before";
    assert_caught(Property::Composable, hasty, |programs| {
        programs[1][0] = Op::Record {
            to: 0,
            notify: DONE,
        };
        programs[0][0] = Op::Wait {
            from: 1,
            notify: DONE,
        };
    });
}

#[test]
fn moves_on_two_lanes_race_unless_a_join_parts_them() {
    let on_side_lane = |op: Op| {
        Op::Move(Move {
            lane: 1,
            ..op.as_move().unwrap()
        })
    };
    let message = "rank 0, step 2 races with rank 0, step 1 on output chunks 0..2 of rank 0";
    assert_caught(Property::RaceFree, message, |programs| {
        programs[0][1] = on_side_lane(programs[0][1])
    });
    let mut plan = pair();
    plan.programs[0][1] = on_side_lane(plan.programs[0][1]);
    plan.programs[0].insert(2, Op::Join);
    assert_eq!(check(&plan, &complete(), APART), Ok(()));
}

#[test]
fn a_barrier_that_lets_one_rank_through_early_is_caught() {
    let topology = preset(Preset::Ascend950, 3);
    let hub = &Wanted::Named("hub").algorithms()[0];
    let mut plan = plan_for(hub, Collective::Barrier, &topology, None, APART, TUNINGS[0]).unwrap();
    // Rank 1 is released before the hub has heard from rank 2.
    let hub = &mut plan.programs[0];
    let heard = hub
        .iter()
        .position(|op| matches!(op, Op::Wait { from: 2, .. }))
        .unwrap();
    let released = hub
        .iter()
        .position(|op| matches!(op, Op::Record { to: 1, .. }))
        .unwrap();
    hub[heard..=released].rotate_left(1);
    let violation = check(&plan, &complete(), APART).unwrap_err();
    assert_eq!(
        violation.message,
        "rank 1 may finish before rank 2 has started"
    );
}

#[test]
fn sums_in_another_order_on_each_rank_are_found_to_differ() {
    let topology = preset(Preset::Ascend950, 3);
    let mesh = &Wanted::Named("mesh-one-shot").algorithms()[0];
    let mut plan = plan_for(
        mesh,
        Collective::AllReduce,
        &topology,
        None,
        APART,
        TUNINGS[0],
    )
    .unwrap();
    assert!(gives_all_the_same_bits(&plan));
    let first = plan.programs[1]
        .iter()
        .position(|op| op.as_move().is_some())
        .unwrap();
    plan.programs[1].swap(first + 1, first + 2);
    assert_eq!(check(&plan, &complete(), APART), Ok(()));
    assert!(!gives_all_the_same_bits(&plan));
}

/// Changes each operation of each built-in plan in turn. `mutate` says whether it could.
fn assert_every_mutant_is_caught(least: usize, mutate: impl Fn(&mut Plan, usize, usize) -> bool) {
    let (topology, mut mutants) = (preset(Preset::Ascend950, 4), 0);
    let dims = "2x2".parse().unwrap();
    for algorithm in Wanted::Any.algorithms() {
        let plan = |collective| {
            plan_for(
                &algorithm,
                collective,
                &topology,
                Some(&dims),
                Buffers::Plain,
                TUNINGS[0],
            )
        };
        for plan in PLANNED.into_iter().filter_map(plan) {
            // Ranks are alike, but for the root and the hub.
            for rank in [0, 2] {
                for index in 0..plan.programs[rank].len() {
                    let mut mutant = plan.clone();
                    if mutate(&mut mutant, rank, index) {
                        let (name, goal) = (&algorithm.name, plan.layout.goal);
                        let verdict = check(&mutant, &complete(), Buffers::Plain);
                        assert!(verdict.is_err(), "{name} {goal:?} rank {rank} step {index}");
                        mutants += 1;
                    }
                }
            }
        }
    }
    assert!(mutants >= least, "{mutants} mutants");
}

#[test]
fn no_operation_of_a_built_in_plan_can_be_dropped() {
    assert_every_mutant_is_caught(1000, |plan, rank, index| {
        plan.programs[rank].remove(index);
        true
    });
}

#[test]
fn no_reduce_of_a_built_in_plan_can_be_doubled() {
    assert_every_mutant_is_caught(100, |plan, rank, index| {
        let op = plan.programs[rank][index];
        plan.programs[rank].insert(index, op);
        op.as_move().is_some_and(|step| step.reduces)
    });
}

#[test]
fn no_offset_of_a_built_in_plan_can_be_shifted() {
    for is_source in [true, false] {
        assert_every_mutant_is_caught(500, |plan, rank, index| {
            let Op::Move(step) = &mut plan.programs[rank][index] else {
                return false;
            };
            if is_source {
                &mut step.from
            } else {
                &mut step.to
            }
            .first += 1;
            true
        });
    }
}

/// The builder takes a further notify only where the first may still be set.
#[test]
fn no_two_notifies_of_a_built_in_plan_can_be_shared() {
    assert_every_mutant_is_caught(10, |plan, rank, index| {
        let Op::Record { to, notify } = plan.programs[rank][index] else {
            return false;
        };
        let shared = match notify {
            Notify::Early(_) => Notify::Early(0),
            Notify::Late(_) => Notify::Late(0),
        };
        let from = rank as Rank;
        let ends = [
            (
                from,
                Op::Record { to, notify },
                Op::Record { to, notify: shared },
            ),
            (
                to,
                Op::Wait { from, notify },
                Op::Wait {
                    from,
                    notify: shared,
                },
            ),
        ];
        for (rank, old, new) in ends {
            let uses = plan.programs[rank as usize]
                .iter_mut()
                .filter(|op| **op == old);
            uses.for_each(|op| *op = new);
        }
        shared != notify
    });
}
