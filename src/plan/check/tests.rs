//! Planted faults that the checker must catch.

use super::*;
use crate::Collective;
use crate::algorithms::{self, MAX_MOVES};
use crate::plan::{Goal, Layout, Notify, passes};
use crate::topology::{Preset, Topology};

const APART: Buffers = Buffers::Registered { in_place: false };
const READY: Notify = Notify::Early(0);
const DONE: Notify = Notify::Late(0);

fn complete() -> Routes {
    Routes::new(Vec::new())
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
            "output chunks 1..3 of rank 0 must lie within the 2 that there are",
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
    let unlinked = check(&pair(), &Routes::new(vec![vec![], vec![]]), APART).unwrap_err();
    assert_eq!(unlinked.message, "rank 0, step 0: no link leads to rank 1");
    let plain = check(&pair(), &complete(), Buffers::Plain).unwrap_err();
    assert_eq!(
        plain.message,
        "rank 0, step 2: input chunks 0..2 of rank 1 is not registered"
    );
}

#[test]
fn a_dropped_wait_unbalances_its_notify() {
    let message = "early notify 0 from rank 1 to rank 0 has 1 records and 0 waits";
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
    let lacks = "output chunks 0..2 of rank 0 lacks the input of rank 1";
    assert_caught(Property::Correct, lacks, |programs| {
        _ = programs[0].remove(2)
    });
    let twice = "output chunks 0..2 of rank 0 has the input of rank 1 once too often";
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
    let late = "rank 0, step 4 may touch rank 1 after that has finished";
    assert_caught(Property::Contained, late, |programs| programs[0].swap(3, 4));
}

#[test]
fn notifies_that_could_meet_the_next_collective_are_caught() {
    let unanswered =
        "rank 0 may finish, and record early notify 0 of rank 1 again, while it is set";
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
fn no_single_operation_of_a_built_in_plan_can_be_dropped() {
    let topology = Topology::preset(Preset::Ascend950, 5).unwrap();
    let mut mutants = 0;
    for algorithm in algorithms::named(None) {
        for &collective in &Collective::ALL[..5] {
            let goal = Goal {
                collective,
                ranks: 5,
                root: 0,
            };
            let Ok(steps) = algorithm.steps(goal, &topology, MAX_MOVES) else {
                continue;
            };
            let steps = passes::adapt(steps, &complete(), Buffers::Plain);
            let plan = passes::finish(&steps, &complete(), Buffers::Plain);
            for (rank, program) in plan.programs.iter().enumerate() {
                for index in 0..program.len() {
                    let mut mutant = plan.clone();
                    mutant.programs[rank].remove(index);
                    let verdict = check(&mutant, &complete(), Buffers::Plain);
                    assert!(
                        verdict.is_err(),
                        "{} {goal:?} {rank} {index}",
                        algorithm.name
                    );
                    mutants += 1;
                }
            }
        }
    }
    assert!(mutants > 1000);
}
