//! Random calls on random machines, under both schedulers.

use jumar::testing::{Cluster, Mode, machine_in};
use jumar::topology::{Dims, Preset, Topology};
use jumar::{Chip, Engine, ErrorKind, algorithm_names};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::case::{COLLECTIVES, Case, Trial};
use crate::support::{Dice, assert_no_leak, config};
use crate::{engines, varied};

const RULES: [&str; 8] = [
    "mesh", "ring", "bruck", "rhd", "nhr", "pairwise", "binomial", "tree",
];

#[derive(Clone, Debug)]
struct Setting {
    preset: Preset,
    shape: Vec<u32>,
    algorithm: String,
    segments: Option<u32>,
    engine: Engine,
    staging_bytes: u64,
}

fn settings() -> impl Strategy<Value = Setting> {
    let shapes = prop::collection::vec(1..=5u32, 1..=3);
    let shapes = shapes.prop_filter("small", |shape| shape.iter().product::<u32>() <= 20);
    let shaped = shapes.prop_flat_map(|shape| {
        let by_dimension = prop::collection::vec(select(&RULES[..]), shape.len());
        let algorithms = prop_oneof![
            1 => Just("auto".to_string()),
            1 => by_dimension.prop_map(|rules| rules.join("_")),
            4 => select(Vec::from_iter(algorithm_names().map(String::from))),
        ];
        (Just(shape), algorithms)
    });
    let segments = prop::option::weighted(0.3, 1..=4u32);
    let parts = (
        select(Preset::ALL),
        shaped,
        segments,
        select(&[16 << 10, 1 << 20][..]),
    );
    let planned = (parts, select(&[Engine::Auto, Engine::Stream][..])).prop_map(
        |((preset, (shape, algorithm), segments, staging_bytes), engine)| Setting {
            preset,
            shape,
            algorithm,
            segments,
            engine,
            staging_bytes,
        },
    );
    prop_oneof![5 => planned, 1 => on_the_ccu()]
}

fn on_the_ccu() -> impl Strategy<Value = Setting> {
    let mut presets = Preset::ALL.to_vec();
    presets.retain(|preset| preset.chip() == Chip::Ascend950);
    let line = (1..=8u32).prop_map(|ranks| vec![ranks]);
    let shapes = prop_oneof![line, prop::collection::vec(2..=4u32, 2)];
    let algorithms = select(&["auto", "auto", "mesh", "mesh-one-shot", "mesh-two-shot"][..]);
    let parts = (
        select(presets),
        shapes,
        algorithms,
        select(&[1 << 10, 1 << 20][..]),
    );
    parts.prop_map(|(preset, shape, algorithm, staging_bytes)| Setting {
        preset,
        shape,
        algorithm: algorithm.into(),
        segments: None,
        engine: Engine::Ccu,
        staging_bytes,
    })
}

/// Returns how many calls the algorithm could serve.
fn run(setting: &Setting, mode: Mode, dice: &mut Dice) -> usize {
    let dims = Dims::new(&setting.shape).unwrap();
    let topology = Topology::preset_for_dims(setting.preset, &dims).unwrap();
    let config = config(|config| {
        (config.algorithm, config.dims) = (Some(setting.algorithm.clone()), Some(dims));
        (config.segments, config.staging_bytes) = (setting.segments, Some(setting.staging_bytes));
        config.engine = setting.engine;
    });
    let cluster = Cluster::on(&machine_in(&topology, mode).unwrap(), &topology, &config).unwrap();
    let (ranks, mut served) = (topology.ranks(), 0);
    let serves = |case: &Case| {
        let trial = Trial::new(case, cluster.ranks());
        let (call, send, recv) = trial.arguments(0);
        let refusal = cluster.ranks()[0]
            .comm
            .algorithm_for(call, send, recv)
            .err();
        assert!(
            refusal
                .iter()
                .all(|error| error.kind() == ErrorKind::Unsupported),
            "{refusal:?}"
        );
        refusal.is_none()
    };
    for _ in 0..3 {
        let mut case = match setting.engine {
            Engine::Ccu => engines::random_case(ranks, setting.shape.len() == 2, dice),
            _ => Case::random(ranks, dice),
        };
        case.count = dice.pick(&[case.count, case.count, case.count, 0, 1, 1500]);
        if serves(&case) {
            case.check(&cluster);
            served += 1;
        }
    }
    if setting.engine != Engine::Ccu && dice.below(3) == 0 && serves(&Case::new(COLLECTIVES[1], 1))
    {
        let counts = Vec::from_iter((0..ranks).map(|_| dice.pick(&[0, 1, 7, 300])));
        varied::check_both(&cluster, &counts);
    }
    assert_eq!(cluster.machine().report().races, 0);
    assert_no_leak(cluster);
    served
}

fn check(cases: u32, seed: u64) {
    let mut runner = TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..ProptestConfig::default()
    });
    let served = std::cell::Cell::new(0);
    let result = runner.run(&(settings(), any::<u64>()), |(setting, seed)| {
        for mode in [Mode::Fast, Mode::sim(seed)] {
            served.set(served.get() + run(&setting, mode, &mut Dice(seed)));
        }
        Ok(())
    });
    result.unwrap();
    assert!(
        served.get() > 4 * cases as usize,
        "only {served:?} calls ran"
    );
}

#[test]
fn random_calls_on_random_machines_are_right_under_both_schedulers() {
    check(100, 1);
}

#[test]
#[ignore = "a campaign"]
fn thousands_of_random_calls_are_right_under_both_schedulers() {
    let seed = std::env::var("JUMAR_SEED").map_or(2, |seed| seed.parse().unwrap());
    check(2000, seed);
}
