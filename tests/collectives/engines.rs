//! The communicator on the CCU: its results, its share, and the choice between the engines.

use std::time::Duration;

use jumar::Collective::{AllGather, AllReduce, AllToAll, Broadcast, ReduceScatter};
use jumar::ErrorKind::{Aborted, Deadlock, Exhausted, Mismatch, Unsupported};
use jumar::ccu::{Mesh, Shape};
use jumar::mock::Machine;
use jumar::testing::{Cluster, Mode, Rank, machine_in};
use jumar::topology::{Dims, Preset, Topology};
use jumar::{
    Blocks, Chip, Collective, Communicator, Config, DataType, Engine, ReduceOp, Rendezvous, Result,
    Transport,
};

use crate::case::{Case, Memory, Placing, Trial};
use crate::sequences::{check_from_one_thread, check_from_threads, interleave};
use crate::support::{Dice, assert_error, assert_no_leak, config, topology};

const MODES: [Mode; 2] = [Mode::Fast, Mode::sim(5)];
const KERNELS: [Collective; 4] = [AllReduce, AllGather, ReduceScatter, AllToAll];
const TYPES: [DataType; 7] = {
    use DataType::*;
    [I8, U8, I16, I32, F16, Bf16, F32]
};
const OPS: [ReduceOp; 3] = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min];

/// A line on a standard server, or a grid.
fn wired(sides: &[u32]) -> Topology {
    let preset = [Preset::Ascend950, Preset::Ascend950Mesh2D][sides.len() - 1];
    Topology::preset_for_dims(preset, &Dims::new(sides).unwrap()).unwrap()
}

fn on(engine: Engine) -> Config {
    config(|config| config.engine = engine)
}

fn start(sides: &[u32], mode: Mode, config: &Config) -> Cluster {
    let topology = wired(sides);
    Cluster::on(&machine_in(&topology, mode).unwrap(), &topology, config).unwrap()
}

/// Any call that a kernel serves.
pub fn random_case(ranks: usize, is_grid: bool, dice: &mut Dice) -> Case {
    let collective = dice.pick(&KERNELS[..4 - usize::from(is_grid)]);
    let mut case = Case::random_of(collective, ranks, dice);
    if collective.reduces() {
        (case.dtype, case.op) = (dice.pick(&TYPES), dice.pick(&OPS));
    }
    case
}

#[track_caller]
fn assert_ran(cluster: &Cluster, engine: Engine) {
    for rank in cluster.ranks() {
        assert_eq!(rank.comm.last_engine(), engine, "rank {}", rank.id);
    }
}

fn attempt(case: Case, cluster: &Cluster) -> Result<Vec<()>> {
    let trial = Trial::new(&case, cluster.ranks());
    cluster.run(|rank| trial.enqueue(rank))
}

#[test]
fn every_kernel_is_right_at_small_counts_and_in_several_launches() {
    let shapes: [&[u32]; 7] = [&[2], &[3], &[5], &[8], &[2, 2], &[3, 2], &[2, 4]];
    let dice = &mut Dice(1);
    for (sides, mode) in shapes
        .into_iter()
        .flat_map(|it| MODES.map(|mode| (it, mode)))
    {
        let kernels = KERNELS[..5 - sides.len()].iter().map(|&it| (it, "mesh"));
        for (collective, algorithm) in kernels.chain([(AllReduce, "mesh-one-shot")]) {
            let algorithm = match (collective, algorithm) {
                (AllReduce, "mesh") => "mesh-two-shot",
                _ => algorithm,
            };
            let mut config = on(Engine::Ccu);
            (config.algorithm, config.staging_bytes) = (Some(algorithm.into()), Some(2000));
            let cluster = start(sides, mode, &config);
            for count in [0, 1, cluster.ranks().len() - 1, 1100] {
                for placing in [Placing::Apart, Placing::InPlace] {
                    let mut case = Case::new(collective, count);
                    (case.placing, case.memory) = (placing, dice.pick(&Memory::ALL));
                    case.check(&cluster);
                }
            }
            assert_ran(&cluster, Engine::Ccu);
            assert_eq!(cluster.ranks()[0].comm.last_algorithm(), algorithm);
            cluster.finish().unwrap();
        }
    }
}

#[test]
fn the_largest_grid_and_a_single_rank_are_served() {
    for (sides, engine) in [(&[8, 8][..], Engine::Ccu), (&[1], Engine::Stream)] {
        let cluster = start(sides, Mode::Fast, &on(Engine::Ccu));
        for collective in &KERNELS[..3] {
            Case::new(*collective, 5).check(&cluster);
            assert_ran(&cluster, engine);
        }
        cluster.finish().unwrap();
    }
}

/// A share holds far fewer than these 43 programs, and each round comes back to the first.
#[test]
fn programs_are_evicted_and_come_back_while_calls_are_queued() {
    let recipes = TYPES
        .into_iter()
        .flat_map(|dtype| OPS.map(|op| (dtype, op)));
    let cases = recipes.flat_map(|(dtype, op)| {
        [AllReduce, ReduceScatter].map(|it| Case {
            dtype,
            op,
            ..Case::new(it, 9)
        })
    });
    let cases = Vec::from_iter(cases.chain([Case::new(AllGather, 9)]));
    for (sides, mode) in [&[8][..], &[2, 2]]
        .into_iter()
        .flat_map(|it| MODES.map(|mode| (it, mode)))
    {
        let (cluster, dice) = (start(sides, mode, &on(Engine::Ccu)), &mut Dice(2));
        let ranks = cluster.ranks();
        let trials = Vec::from_iter(cases.iter().map(|case| Trial::new(case, ranks)));
        // Twice in a row, so that each call is cached before its program goes.
        interleave(ranks.len(), 4 * trials.len(), dice, |rank, call| {
            let trial = &trials[call / 2 % trials.len()];
            trial.enqueue(&ranks[rank]).unwrap();
        });
        cluster.synchronize().unwrap();
        trials.into_iter().for_each(|trial| trial.check());
        cluster.finish().unwrap();
    }
}

#[test]
fn a_call_that_is_only_asked_about_loads_nothing() {
    let cluster = start(&[2], Mode::Fast, &on(Engine::Ccu));
    let trial = Trial::new(&Case::new(AllGather, 3), cluster.ranks());
    let (call, send, recv) = trial.arguments(0);
    let name = cluster.ranks()[0].comm.algorithm_for(call, send, recv);
    assert_eq!(name.unwrap(), "mesh");
    cluster.run(|rank| trial.enqueue(rank)).unwrap();
    trial.check();
}

#[test]
fn kernels_mix_with_barriers_on_changing_streams_and_threads() {
    for (sides, mode) in [&[3][..], &[2, 2]]
        .into_iter()
        .flat_map(|it| MODES.map(|mode| (it, mode)))
    {
        let (cluster, dice) = (start(sides, mode, &on(Engine::Ccu)), &mut Dice(3));
        let ranks = cluster.ranks();
        let trial = |_| Trial::new(&random_case(ranks.len(), sides.len() == 2, dice), ranks);
        let trials = Vec::from_iter((0..24).map(trial));
        let work = |rank: &Rank| {
            let other = rank.npu.stream()?;
            for (nth, trial) in trials.iter().enumerate() {
                trial.enqueue_on(rank, [&rank.stream, &other][(nth + rank.id) % 3 % 2])?;
                if nth % 5 == 0 {
                    rank.comm.barrier(&rank.stream)?;
                }
            }
            other.synchronize()
        };
        cluster.run_threads(work).unwrap();
        trials.into_iter().for_each(|trial| trial.check());
        cluster.finish().unwrap();
    }
}

#[test]
fn auto_mixes_kernels_and_plans_in_a_simulation() {
    for (sides, seed) in [(&[4][..], 1), (&[3, 2], 2)] {
        let config = config(|config| config.staging_bytes = Some(16 << 10));
        let cluster = start(sides, Mode::sim(seed), &config);
        check_from_one_thread(&cluster, 60, &mut Dice(seed));
        check_from_threads(&cluster, 20, &mut Dice(seed + 7));
        for (collective, engine) in [(AllReduce, Engine::Ccu), (Broadcast, Engine::Stream)] {
            Case::new(collective, 8).check(&cluster);
            assert_ran(&cluster, engine);
        }
        cluster.finish().unwrap();
    }
}

#[test]
fn auto_leaves_the_ccu_alone_in_fast() {
    let cluster = Cluster::new(4).unwrap();
    Case::new(AllReduce, 8).check(&cluster);
    assert_ran(&cluster, Engine::Stream);
    jumar::hal::ccu::Share::reserve_all(&cluster.ranks()[0].npu, 0).unwrap();
}

#[test]
fn auto_is_hardly_slower_than_the_faster_engine_in_modelled_time() {
    let time = |sides: &[u32], engine, collective, bytes: usize| {
        let cluster = start(sides, Mode::TIMING_ONLY, &on(engine));
        let (send, recv) = Case::new(collective, 0).blocks(cluster.ranks().len());
        let count = bytes / 4 / send.max(recv);
        let _windows = cluster
            .run(|rank| {
                let window = |blocks| {
                    (rank.comm).register(rank.npu.allocate(DataType::F32, blocks * count)?)
                };
                let (send, recv) = (window(send)?, window(recv)?);
                let call = jumar::Call::new(collective, ReduceOp::Sum, 0);
                (rank.comm).enqueue(call, send.all(), recv.all(), &rank.stream)?;
                Ok((send, recv))
            })
            .unwrap();
        cluster.now().unwrap()
    };
    for sides in [&[4][..], &[2, 2]] {
        for (&collective, bytes) in KERNELS[..5 - sides.len()]
            .iter()
            .flat_map(|it| [(it, 1 << 10), (it, 16 << 20)])
        {
            let [auto, stream, ccu] = [Engine::Auto, Engine::Stream, Engine::Ccu]
                .map(|it| time(sides, it, collective, bytes));
            assert!(
                auto <= stream.min(ccu).mul_f64(1.15),
                "{collective} of {bytes} on {sides:?}: {auto:?}, {stream:?}, {ccu:?}"
            );
        }
    }
}

#[test]
fn sums_that_round_have_the_same_bits_on_all_ranks_and_in_every_run() {
    for sides in [&[7][..], &[3, 2]] {
        let sums = [Mode::Fast, Mode::sim(1), Mode::sim(2)].map(|mode| {
            let cluster = start(sides, mode, &on(Engine::Ccu));
            let buffers = cluster.run(|rank| {
                let values = (0..3000).map(|at| 1.0 / (1 + at + 3001 * rank.id) as f32);
                let data = rank.npu.upload(&Vec::from_iter(values))?;
                (rank.comm).all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
                Ok(data)
            });
            Vec::from_iter(
                buffers
                    .unwrap()
                    .iter()
                    .map(|it| it.to_vec::<f32>().unwrap()),
            )
        });
        assert!(sums.iter().flatten().all(|sum| *sum == sums[0][0]));
    }
}

fn eight(topology: &Topology, machine: &Machine, engine: Engine) -> Vec<Cluster> {
    Vec::from_iter((0..8).map(|_| Cluster::on(machine, topology, &on(engine)).unwrap()))
}

#[test]
fn eight_communicators_in_opposite_orders_all_finish_and_a_ninth_says_why() {
    for (sides, mode) in [&[4][..], &[2, 2]]
        .into_iter()
        .flat_map(|it| MODES.map(|mode| (it, mode)))
    {
        let topology = wired(sides);
        let machine = machine_in(&topology, mode).unwrap();
        let mut clusters = eight(&topology, &machine, Engine::Ccu);
        let case = |nth: usize| Case {
            seed: nth as u64,
            ..Case::new(KERNELS[nth % 3], 1500)
        };
        let trials =
            Vec::from_iter((0..8).map(|nth| Trial::new(&case(nth), clusters[nth].ranks())));
        // The first round links and loads, and the second finds all missions ready to start.
        for _ in 0..2 {
            for (rank, step) in (0..4).flat_map(|rank| (0..8).map(move |step| (rank, step))) {
                let nth = if rank % 2 == 0 { step } else { 7 - step };
                trials[nth].enqueue(&clusters[nth].ranks()[rank]).unwrap();
            }
            clusters.iter().for_each(|it| it.synchronize().unwrap());
        }
        trials.into_iter().for_each(|trial| trial.check());
        clusters.iter().for_each(|it| assert_ran(it, Engine::Ccu));

        let ninth = || Cluster::on(&machine, &topology, &on(Engine::Ccu));
        let words = "rank 0 has no share of the CCU: device 0, CCU die 0: out of";
        assert_error(ninth(), Exhausted, words);
        clusters.clear();
        let cluster = ninth().unwrap();
        case(0).check(&cluster);
        cluster.finish().unwrap();
    }
}

#[test]
fn one_rank_without_a_share_takes_all_to_streams_and_frees_theirs() {
    let topology = wired(&[4]);
    let machine = machine_in(&topology, Mode::sim(1)).unwrap();
    let fill = |rank| {
        let (npu, shape) = (machine.npu(rank).unwrap(), Shape::new(0, &[2]).unwrap());
        Vec::from_iter(std::iter::from_fn(|| Mesh::reserve(&npu, shape).ok()))
    };
    let hogs = fill(2);
    let cluster = Cluster::on(&machine, &topology, &on(Engine::Auto)).unwrap();
    for collective in KERNELS {
        Case::new(collective, 8).check(&cluster);
        assert_ran(&cluster, Engine::Stream);
    }
    assert_eq!(fill(0).len(), 8);

    let (meeting, ccu) = (Rendezvous::in_process(), on(Engine::Ccu));
    let join = |rank| Communicator::join(&machine.npu(rank)?, &topology, &meeting, rank, &ccu);
    let first = join(0).unwrap();
    let error = assert_error(join(2), Exhausted, "rank 2 has no share of the CCU");
    assert_eq!(first.failure(), Some(error));
    drop((first, hogs));
    cluster.finish().unwrap();
}

#[test]
fn a_forced_ccu_says_why_it_cannot_serve() {
    let refused = |topology: Topology, change: fn(&mut Config), words| {
        let mut config = on(Engine::Ccu);
        change(&mut config);
        assert_error(Cluster::with_config(&topology, &config), Unsupported, words);
    };
    refused(topology(Chip::Ascend910B, 2), |_| {}, "the 910b has none");
    refused(wired(&[9]), |_| {}, "these 9 ranks form neither a line");
    refused(
        wired(&[2]),
        |it| it.algorithm = Some("ring".into()),
        "not ring",
    );
    refused(wired(&[2]), |it| it.segments = Some(2), "segments");
    refused(
        wired(&[2]),
        |it| it.transport = Transport::Mapped,
        "take UB",
    );

    let cluster = start(&[2, 2], Mode::Fast, &on(Engine::Ccu));
    let sum = Case::new(AllReduce, 4);
    for (case, words) in [
        (
            Case::new(Broadcast, 4),
            "cannot serve broadcast: it has only",
        ),
        (Case::new(AllToAll, 4), "no all-to-all for a grid"),
        (
            Case {
                dtype: DataType::F64,
                ..sum
            },
            "fp64",
        ),
        (
            Case {
                op: ReduceOp::Prod,
                ..sum
            },
            "prod",
        ),
    ] {
        assert_error(attempt(case, &cluster), Unsupported, words);
    }
    let rank = &cluster.ranks()[0];
    let empty = rank.npu.allocate(DataType::U8, 0).unwrap();
    let blocks = Blocks::new(&empty, &[0; 4], &[0; 4]);
    let refusal = rank.comm.all_to_all_v(blocks, blocks, &rank.stream);
    assert_error(refusal, Unsupported, "cannot serve all-to-all-v");
    sum.check(&cluster);
}

#[test]
fn ranks_must_agree_on_the_engine_and_on_each_call() {
    let cluster = start(&[2], Mode::Fast, &on(Engine::Ccu));
    let (meeting, topology) = (Rendezvous::in_process(), wired(&[2]));
    let join = |rank: usize, engine| {
        Communicator::join(
            &cluster.ranks()[rank].npu,
            &topology,
            &meeting,
            rank,
            &on(engine),
        )
    };
    let _first = join(0, Engine::Stream).unwrap();
    assert_error(join(1, Engine::Ccu), Mismatch, "the engine");

    let differ = |rank: &Rank| {
        let data = rank.npu.allocate(DataType::F32, 4 + rank.id)?;
        (rank.comm).all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)
    };
    assert_error(cluster.run(differ), Mismatch, "the count");
}

#[test]
fn a_kernel_that_hangs_or_is_aborted_ends_on_all_ranks_and_leaks_nothing() {
    for (sides, mode, aborts) in [
        (&[4][..], MODES[0], false),
        (&[2, 2], MODES[1], false),
        (&[2, 2], MODES[0], true),
    ] {
        let cluster = start(sides, mode, &on(Engine::Ccu));
        let (ranks, case) = (cluster.ranks(), Case::new(AllReduce, 8));
        case.check(&cluster);
        let trial = Trial::new(&case, ranks);
        ranks[..3]
            .iter()
            .for_each(|rank| trial.enqueue(rank).unwrap());
        let (kind, words) = match aborts {
            true => (Aborted, "rank 3 gave up"),
            false => (Deadlock, "wait for rank 3 in all-reduce #2"),
        };
        if aborts {
            ranks[3].comm.abort("enough");
        }
        // It tells the mock that no more calls will come, whatever other tests' threads do.
        assert_error(cluster.run(|_| Ok(())), kind, words);
        for rank in &ranks[..3] {
            let waited = rank.stream.synchronize_timeout(Duration::from_secs(20));
            assert_eq!(assert_error(waited, kind, words).rank(), Some(3));
        }
        drop(trial);
        assert_no_leak(cluster);
    }
}

#[test]
fn a_rank_can_go_as_soon_as_its_kernel_has_finished() {
    for (sides, seed) in [&[5][..], &[3, 2]]
        .into_iter()
        .flat_map(|it| (0..4).map(move |seed| (it, seed)))
    {
        let mode = if seed == 0 {
            Mode::Fast
        } else {
            Mode::sim(seed)
        };
        let cluster = start(sides, mode, &on(Engine::Ccu));
        let trial = Trial::new(&Case::new(ReduceScatter, 1100), cluster.ranks());
        for rank in cluster.ranks() {
            trial.enqueue(rank).unwrap();
        }
        for rank in cluster {
            rank.stream.synchronize().unwrap();
        }
        trial.check();
    }
}
