//! Every built-in algorithm is proved, through every pass.

use super::*;
use crate::Collective;
use crate::plan::{Buffers, Op, Plan, Routes, check, passes};
use crate::topology::Preset;

const EVERY_WAY: [Buffers; 3] = [
    Buffers::Plain,
    Buffers::Registered { in_place: false },
    Buffers::Registered { in_place: true },
];

fn goal(collective: Collective, ranks: u32) -> Goal {
    let root = if collective.has_root() {
        ranks * 2 / 3
    } else {
        0
    };
    Goal {
        collective,
        ranks,
        root,
    }
}

/// Proves all that can serve `topology`, and returns how many plans that was.
fn prove_all(name: Option<&str>, topology: &Topology, routes: &Routes) -> usize {
    let mut proved = 0;
    for algorithm in named(name) {
        for &collective in &Collective::ALL[..5] {
            let goal = goal(collective, topology.ranks() as u32);
            let Ok(steps) = algorithm.steps(goal, topology, MAX_MOVES) else {
                continue;
            };
            for buffers in EVERY_WAY {
                let plan = passes::finish(
                    &passes::adapt(steps.clone(), routes, buffers),
                    routes,
                    buffers,
                );
                let verdict = check::check(&plan, routes, buffers);
                assert_eq!(
                    verdict,
                    Ok(()),
                    "{} for {goal:?}, {buffers:?}",
                    algorithm.name
                );
                // Every transport can read, but not every one reduces while it writes.
                for (rank, program) in (0..).zip(&plan.programs) {
                    let mut moves = program.iter().filter_map(crate::plan::Op::as_move);
                    assert!(
                        moves.all(|step| !step.reduces || step.to.rank == rank),
                        "{}",
                        algorithm.name
                    );
                }
                proved += 1;
            }
        }
    }
    proved
}

fn preset(preset: Preset, ranks: usize) -> Topology {
    Topology::preset(preset, ranks).unwrap()
}

fn plan_of(name: &str, collective: Collective, topology: &Topology) -> Plan {
    let (routes, buffers) = (
        Routes::of(topology),
        Buffers::Registered { in_place: false },
    );
    let goal = goal(collective, topology.ranks() as u32);
    let steps = named(Some(name))
        .next()
        .unwrap()
        .steps(goal, topology, MAX_MOVES)
        .unwrap();
    passes::finish(&passes::adapt(steps, &routes, buffers), &routes, buffers)
}

#[test]
fn every_algorithm_is_right_for_every_size_of_a_server() {
    for ranks in 1..=17 {
        let topology = preset(Preset::Ascend910_93, ranks);
        let forms = 2 + 5 + 5 + 4 + 5;
        assert_eq!(
            prove_all(None, &topology, &Routes::of(&topology)),
            forms * EVERY_WAY.len()
        );
    }
}

#[test]
fn hierarchical_plans_are_right_across_servers() {
    for ranks in [16, 24, 56] {
        let topology = preset(Preset::Ascend950, ranks);
        assert_eq!(
            prove_all(Some("hierarchical"), &topology, &Routes::of(&topology)),
            12
        );
    }
}

#[test]
fn relays_serve_a_line_a_star_and_a_square() {
    let line = vec![vec![1], vec![0, 2], vec![1, 3], vec![2, 4], vec![3]];
    let star = vec![vec![3], vec![3], vec![3], vec![0, 1, 2]];
    let square = vec![vec![1, 2], vec![0, 3], vec![0, 3], vec![1, 2]];
    for neighbours in [line, star, square] {
        let topology = preset(Preset::Ascend950, neighbours.len());
        assert_eq!(prove_all(None, &topology, &Routes::new(neighbours)), 63);
    }
}

#[test]
fn small_and_large_all_reduces_synchronise_in_linear_time() {
    let topology = preset(Preset::Ascend950, 64);
    let tasks = |name| {
        plan_of(name, Collective::AllReduce, &topology)
            .programs
            .concat()
    };
    let records = |name| {
        tasks(name)
            .iter()
            .filter(|op| matches!(op, Op::Record { .. }))
            .count()
    };
    assert_eq!(records("hub"), 2 * 63);
    assert_eq!(records("mesh-two-shot"), 4 * 63);
}

#[test]
fn only_an_eighth_of_an_all_reduce_leaves_each_server() {
    let topology = preset(Preset::Ascend910B, 32);
    let plan = plan_of("hierarchical", Collective::AllReduce, &topology);
    let crossing = plan.programs[5].iter().filter_map(|op| match op {
        Op::Move(step) if step.from.rank / 8 != step.to.rank / 8 => Some(step.to.len),
        _ => None,
    });
    // Of 32 chunks, a rank has 4 in the outer level, and moves three quarters of them twice.
    assert_eq!(crossing.sum::<u32>(), 6);
}

#[test]
fn a_plan_with_too_many_moves_is_given_up() {
    let topology = preset(Preset::Ascend950, 4096);
    let ring = named(Some("ring")).next().unwrap();
    let steps = ring.steps(goal(Collective::AllReduce, 4096), &topology, 10_000);
    assert_eq!(steps.err(), Some(Unfit::TooLarge));
}
