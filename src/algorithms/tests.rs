//! Every built-in algorithm is proved, through every pass.

use super::*;
use crate::Collective::{self, *};
use crate::plan::passes::{self, Signalling, Tuning};
use crate::plan::{Buffers, MAX_MOVES, Op, Plan, Routes, check};
use crate::topology::Preset;

/// The collectives that have plans of their own.
pub(crate) const PLANNED: [Collective; 9] = [
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Scatter,
    Gather,
    Barrier,
];
/// As on a CPU, and three ways of a chip.
pub(crate) const TUNINGS: [Tuning; 4] = [
    tuning(1, false, Signalling::Pooled),
    tuning(1, true, Signalling::Direct),
    tuning(1, false, Signalling::Direct),
    tuning(3, true, Signalling::Direct),
];
const APART: Buffers = Buffers::Registered { in_place: false };
const EVERY_WAY: [Buffers; 3] = [
    APART,
    Buffers::Plain,
    Buffers::Registered { in_place: true },
];

const fn tuning(depth: u32, has_lanes: bool, signalling: Signalling) -> Tuning {
    Tuning {
        depth,
        has_lanes,
        signalling,
        pulls: false,
    }
}

pub(crate) fn preset(preset: Preset, ranks: usize) -> Topology {
    Topology::preset(preset, ranks).unwrap()
}

fn goal(collective: Collective, ranks: usize) -> Goal {
    let ranks = ranks as u32;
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

pub(crate) fn plan_for(
    algorithm: &Algorithm,
    collective: Collective,
    topology: &Topology,
    dims: Option<&Dims>,
    buffers: Buffers,
    tuning: Tuning,
) -> Option<Plan> {
    let sketch = algorithm.sketch(
        goal(collective, topology.ranks()),
        topology,
        dims,
        MAX_MOVES,
    );
    Some(passes::run(&sketch.ok()?.parts, &Routes::of(topology), buffers, tuning).1)
}

fn named(name: &str) -> Vec<Algorithm> {
    name.parse::<Wanted>().unwrap().algorithms()
}

fn plan_of(name: &str, collective: Collective, topology: &Topology, dims: Option<&str>) -> Plan {
    let dims = dims.map(|dims| dims.parse().unwrap());
    plan_for(
        &named(name)[0],
        collective,
        topology,
        dims.as_ref(),
        APART,
        TUNINGS[0],
    )
    .unwrap()
}

/// Which of the kinds of buffers and tunings each form is proved with.
#[derive(Clone, Copy)]
enum Ways {
    All,
    /// One for each form, going round with the form and the number of ranks.
    One,
}

/// Proves all that `name` can serve, and returns how many forms that was.
fn prove(
    name: &str,
    topology: &Topology,
    dims: Option<&Dims>,
    routes: &Routes,
    ways: Ways,
) -> usize {
    let (ranks, mut forms) = (topology.ranks(), 0);
    let all_ways = || {
        let pulling = Tuning {
            pulls: true,
            ..TUNINGS[0]
        };
        let ways = TUNINGS.map(|tuning| EVERY_WAY.map(|buffers| (buffers, tuning)));
        [(Buffers::Plain, pulling)]
            .into_iter()
            .chain(ways.into_iter().flatten())
    };
    for algorithm in named(name) {
        for goal in PLANNED.map(|collective| goal(collective, ranks)) {
            let Ok(sketch) = algorithm.sketch(goal, topology, dims, MAX_MOVES) else {
                continue;
            };
            forms += 1;
            let (first, count) = match ways {
                Ways::All => (0, usize::MAX),
                // Segments multiply the work, and do not depend on the number of ranks.
                Ways::One => ((forms + ranks) % if ranks < 18 { 13 } else { 10 }, 1),
            };
            for (buffers, tuning) in all_ways().skip(first).take(count) {
                let plan = passes::run(&sketch.parts, routes, buffers, tuning).1;
                let case = format!(
                    "{} for {goal:?} on {dims:?}, {buffers:?}, {tuning:?}",
                    algorithm.name
                );
                assert_eq!(check::check(&plan, routes, buffers), Ok(()), "{case}");
                assert!(
                    goal.collective != AllReduce || check::gives_all_the_same_bits(&plan),
                    "{case}"
                );
                // Every transport can read, but not every one reduces while it writes.
                for (rank, program) in (0..).zip(&plan.programs) {
                    let mut moves = program.iter().filter_map(Op::as_move);
                    assert!(
                        moves.all(|step| !step.reduces || step.to.rank == rank),
                        "{case}"
                    );
                }
            }
        }
    }
    forms
}

/// Each number of ranks gets the squarest shape of two dimensions.
fn prove_sizes(sizes: impl Iterator<Item = u32>, ways: Ways) {
    for ranks in sizes {
        let topology = preset(Preset::Ascend950, ranks as usize);
        let side = (1..=ranks.isqrt())
            .rfind(|side| ranks.is_multiple_of(*side))
            .unwrap();
        let dims = Dims::new(&[ranks / side, side]).unwrap();
        let by_dimension = if side > 1 { 2 * 9 } else { 0 };
        let forms = prove("auto", &topology, Some(&dims), &Routes::of(&topology), ways);
        // Nine serve all collectives, two all but all-to-all, the trees six and two-shot four.
        assert_eq!(
            forms,
            9 * 9 + 2 * 8 + 2 * 6 + 4 + by_dimension,
            "{ranks} ranks"
        );
    }
}

#[test]
fn every_algorithm_is_right_in_every_way_for_1_to_6_ranks() {
    prove_sizes(1..=6, Ways::All);
}

#[test]
fn every_algorithm_is_right_for_7_to_26_ranks() {
    prove_sizes(7..=26, Ways::One);
}

#[test]
fn every_algorithm_is_right_for_27_to_33_ranks() {
    prove_sizes(27..=33, Ways::One);
}

#[test]
#[ignore = "a campaign"]
fn every_algorithm_is_right_in_every_way_for_7_to_33_ranks() {
    prove_sizes(7..=33, Ways::All);
}

#[test]
fn every_rule_is_right_in_every_dimension() {
    let rules = [
        "mesh",
        "ring",
        "single-ring",
        "bruck",
        "rhd",
        "nhr",
        "pairwise",
        "binomial",
        "tree",
    ];
    for (index, shape) in ["3x2x2", "2x3x2", "1x3x5"].into_iter().enumerate() {
        let dims: Dims = shape.parse().unwrap();
        let topology = preset(Preset::Ascend910B, dims.ranks() as usize);
        for first in 0..rules.len() {
            let name = [0, 1, 2]
                .map(|at| rules[(first + at * (index + 1)) % rules.len()])
                .join("_");
            let forms = prove(
                &name,
                &topology,
                Some(&dims),
                &Routes::of(&topology),
                Ways::One,
            );
            assert_eq!(forms, PLANNED.len(), "{name}");
        }
    }
}

#[test]
fn without_a_shape_the_machine_gives_one() {
    for (preset_of, ranks) in [(Preset::Ascend950, 16), (Preset::Ascend910B, 24)] {
        let topology = preset(preset_of, ranks);
        for name in ["hierarchical", "parallel", "composed", "mesh_nhr"] {
            assert_eq!(
                prove(name, &topology, None, &Routes::of(&topology), Ways::One),
                9
            );
        }
    }
}

#[test]
fn relays_serve_a_line_a_star_and_a_square() {
    let line = vec![vec![1], vec![0, 2], vec![1, 3], vec![2, 4], vec![3]];
    let star = vec![vec![3], vec![3], vec![3], vec![0, 1, 2]];
    let square = vec![vec![1, 2], vec![0, 3], vec![0, 3], vec![1, 2]];
    for neighbours in [line, star, square] {
        let topology = preset(Preset::Ascend950, neighbours.len());
        let routes = Routes::new(&topology, neighbours);
        assert_eq!(prove("auto", &topology, None, &routes, Ways::All), 113);
    }
}

#[test]
fn small_and_large_all_reduces_synchronise_in_linear_time() {
    let topology = preset(Preset::Ascend950, 64);
    let records = |name| {
        let tasks = plan_of(name, AllReduce, &topology, None).programs.concat();
        tasks
            .iter()
            .filter(|op| matches!(op, Op::Record { .. }))
            .count()
    };
    assert_eq!(records("hub"), 2 * 63);
    assert_eq!(records("mesh-two-shot"), 4 * 63);
}

/// The peers of the moves that `rank` issues, with the chunks of each.
fn transfers(plan: &Plan, rank: u32) -> Vec<(u32, u32)> {
    let moves = plan.programs[rank as usize].iter().filter_map(Op::as_move);
    let remote = moves.filter(|step| step.from.rank != step.to.rank);
    remote
        .map(|step| (step.from.rank + step.to.rank - rank, step.to.len))
        .collect()
}

#[test]
fn only_an_eighth_of_an_all_reduce_leaves_each_server() {
    let plan = plan_of(
        "hierarchical",
        AllReduce,
        &preset(Preset::Ascend910B, 32),
        None,
    );
    let crossing = transfers(&plan, 5)
        .into_iter()
        .filter(|(peer, _)| peer / 8 != 0);
    // Of 32 chunks, a rank has 4 in the outer level, and moves three quarters of them twice.
    assert_eq!(crossing.map(|(_, chunks)| chunks).sum::<u32>(), 6);
}

#[test]
fn each_rule_sends_to_the_peers_that_define_it() {
    let topology = preset(Preset::Ascend950, 8);
    let sent = |name| transfers(&plan_of(name, AllGather, &topology, None), 7);
    assert_eq!(sent("rhd"), [(6, 1), (5, 2), (3, 4)]);
    assert_eq!(sent("bruck"), [(0, 1), (1, 2), (3, 4)]);
    assert_eq!(sent("nhr"), [3, 1, 1, 0, 0, 0, 0].map(|peer| (peer, 1)));
    assert_eq!(sent("single-ring"), [(0, 1); 7]);
    assert_eq!(sent("ring"), [(0, 1), (6, 1)].repeat(7));
    assert_eq!(
        sent("pairwise"),
        [0, 1, 2, 3, 4, 5, 6].map(|peer| (peer, 1))
    );
}

#[test]
fn the_composition_is_a_ring_a_mesh_and_two_trees() {
    let topology = preset(Preset::Ascend950, 64);
    let peers = |collective, rank| {
        let plan = plan_of("composed", collective, &topology, Some("4x2x8"));
        let peers = transfers(&plan, rank).into_iter().map(|(peer, _)| peer);
        Vec::from_iter(peers.collect::<std::collections::BTreeSet<_>>())
    };
    // Index 3 of 8 has the parent 7 and the children 1 and 5 in one tree, the parent 2 in the other.
    assert_eq!(peers(AllReduce, 24), [8, 16, 25, 27, 28, 40, 56]);
    assert_eq!(peers(AllGather, 24), [16, 25, 27, 28, 32]);
}

#[test]
fn a_plan_with_too_many_moves_is_refused() {
    let topology = preset(Preset::Ascend950, 4096);
    for name in ["ring", "mesh-two-shot", "pairwise", "nhr"] {
        let sketch = named(name)[0].sketch(goal(AllReduce, 4096), &topology, None, MAX_MOVES);
        assert_eq!(sketch.err(), Some(Unfit::TooLarge), "{name}");
    }
}

#[test]
fn names_are_read_in_any_case_and_by_their_common_aliases() {
    for (text, name) in [
        ("AUTO", "auto"),
        ("Mesh_Two_Shot", "mesh-two-shot"),
        ("halvingDoubling", "rhd"),
        (
            "ring_direct_doubleBinaryTree",
            "ring_mesh_double-binary-tree",
        ),
    ] {
        assert_eq!(text.parse::<Wanted>().unwrap().name(), name);
    }
    for text in ["", "_", "ring_hub", "rings"] {
        assert!(text.parse::<Wanted>().is_err(), "{text}");
    }
}
