//! Single calls give what the reference gives.

use jumar::testing::Cluster;
use jumar::{Chip, Collective, DataType, ReduceOp, algorithm_names};

use crate::case::{COLLECTIVES, Case, Memory, Placing, Trial};
use crate::support::{CHIPS, Dice, SMALL_STAGING_BYTES, assert_no_leak, cluster, config, topology};

/// Whether `algorithm` has a form for `collective` within one server.
fn serves(algorithm: &str, collective: Collective) -> bool {
    use Collective::*;
    match algorithm {
        "hierarchical" | "parallel" => false,
        "mesh-two-shot" => matches!(collective, AllReduce | Broadcast | Reduce),
        "rhd" | "nhr" => collective != AllToAll,
        "binomial" | "double-binary-tree" => collective == AllReduce || collective.has_root(),
        _ => true,
    }
}

fn served(algorithm: &str) -> impl Iterator<Item = Collective> {
    let all = COLLECTIVES.iter().copied();
    all.filter(move |&collective| serves(algorithm, collective))
}

fn algorithms() -> impl Iterator<Item = &'static str> {
    algorithm_names().chain(["mesh", "auto"])
}

fn every_algorithm_and_count(chip: Chip, sizes: impl IntoIterator<Item = usize>) {
    let mut dice = Dice(chip as u64);
    for ranks in sizes {
        for algorithm in algorithms() {
            let cluster = cluster(chip, ranks, algorithm);
            for collective in served(algorithm) {
                for count in [Some(0), Some(1), Some(ranks - 1), Some(37), None] {
                    let mut case = Case::random_of(collective, ranks, &mut dice);
                    let (send_blocks, recv_blocks) = case.blocks(ranks);
                    let staged = SMALL_STAGING_BYTES / case.dtype.size();
                    let past_staging = staged as usize / send_blocks.max(recv_blocks) + 3;
                    case.count = count.unwrap_or(past_staging);
                    case.check(&cluster);
                }
            }
            assert_no_leak(cluster);
        }
    }
}

#[test]
fn every_algorithm_and_count_on_the_950() {
    every_algorithm_and_count(Chip::Ascend950, 1..=8);
}

#[test]
fn every_algorithm_and_count_on_the_910b() {
    every_algorithm_and_count(Chip::Ascend910B, 1..=8);
}

#[test]
fn every_algorithm_and_count_on_the_910_93() {
    every_algorithm_and_count(Chip::Ascend910_93, (1..=8).chain([16]));
}

#[test]
fn every_algorithm_with_every_kind_of_buffer_in_several_pieces() {
    for algorithm in algorithm_names() {
        let cluster = cluster(Chip::Ascend950, 3, algorithm);
        for collective in served(algorithm) {
            for placing in Placing::ALL {
                for memory in Memory::ALL {
                    let mut case = Case::new(collective, 1031);
                    (case.placing, case.memory) = (placing, memory);
                    (case.dtype, case.root, case.offsets) = (DataType::I32, 2, [1, 3]);
                    case.check(&cluster);
                }
            }
        }
    }
}

#[test]
fn every_type_and_operator_on_every_chip() {
    let mut dice = Dice(4);
    for chip in CHIPS {
        let cluster = cluster(chip, 3, "auto");
        for &dtype in DataType::ALL {
            for &collective in &COLLECTIVES {
                let ops = match collective.reduces() {
                    true if dtype.is_reducible() => ReduceOp::ALL,
                    true => &[],
                    false => &[ReduceOp::Sum],
                };
                for &op in ops {
                    let mut case = Case::random_of(collective, 3, &mut dice);
                    (case.dtype, case.op, case.count) = (dtype, op, 67);
                    case.check(&cluster);
                }
            }
        }
        assert_no_leak(cluster);
    }
}

#[test]
fn host_reductions_longer_than_their_bounce_buffer() {
    let config = config(|config| config.algorithm = Some("hub".into()));
    let cluster = Cluster::with_config(&topology(Chip::Ascend910B, 2), &config).unwrap();
    for memory in [Memory::Plain, Memory::Registered] {
        let mut case = Case::new(Collective::AllReduce, (256 << 10) / 8 + 5);
        (case.dtype, case.op, case.memory) = (DataType::I64, ReduceOp::Prod, memory);
        case.check(&cluster);
    }
}

#[test]
fn a_call_with_more_tasks_than_the_ring_has_slots() {
    let config = config(|config| config.staging_bytes = Some(16));
    for chip in CHIPS {
        let cluster = Cluster::with_config(&topology(chip, 2), &config).unwrap();
        Case::new(Collective::AllReduce, 5001).check(&cluster);
    }
}

#[test]
fn a_named_algorithm_is_the_one_that_runs() {
    for algorithm in algorithm_names() {
        let cluster = cluster(Chip::Ascend950, 4, algorithm);
        for &collective in &COLLECTIVES {
            let trial = Trial::new(&Case::new(collective, 8), cluster.ranks());
            let (call, send, recv) = trial.arguments(0);
            let chosen = cluster.ranks()[0].comm.algorithm_for(call, send, recv);
            let expected = serves(algorithm, collective).then_some(algorithm);
            assert_eq!(chosen.ok().as_deref(), expected, "{algorithm} {collective}");
        }
    }
}

#[test]
fn sums_that_round_have_the_same_bits_on_every_rank_and_in_every_run() {
    for algorithm in algorithms().filter(|name| serves(name, Collective::AllReduce)) {
        let run = || {
            let cluster = cluster(Chip::Ascend950, 7, algorithm);
            let sums = cluster.run_threads(|rank| {
                let mut dice = Dice(rank.id as u64);
                let values = [(); 99].map(|()| 1.0 / (1 + dice.below(999)) as f32);
                let data = rank.npu.upload(&values)?;
                rank.comm
                    .all_reduce(&data, &data, ReduceOp::Sum, &rank.stream)?;
                rank.stream.synchronize()?;
                data.to_vec::<f32>()
            });
            sums.unwrap()
        };
        let sums = [run(), run()].concat();
        assert!(sums.iter().all(|sum| *sum == sums[0]), "{algorithm}");
    }
}

#[test]
fn each_method_calls_its_own_collective() {
    let cluster = Cluster::new(2).unwrap();
    let results = cluster.run(|rank| {
        let (comm, stream, base) = (&rank.comm, &rank.stream, 10 * rank.id as i32);
        let (send, recv) = ([base + 1, base + 2], [0; 11]);
        let (send, recv) = (rank.npu.upload(&send)?, rank.npu.upload(&recv)?);
        comm.all_reduce(&send, recv.slice(0..2)?, ReduceOp::Prod, stream)?;
        comm.all_gather(&send, recv.slice(2..6)?, stream)?;
        comm.reduce_scatter(&send, recv.slice(6..7)?, ReduceOp::Sum, stream)?;
        comm.all_to_all(&send, recv.slice(7..9)?, stream)?;
        comm.broadcast(&send, recv.slice(9..11)?, 1, stream)?;
        Ok(recv)
    });
    let results = results.unwrap();
    let of = |rank: usize| results[rank].to_vec::<i32>().unwrap();
    assert_eq!(of(0), [11, 24, 1, 2, 11, 12, 12, 1, 11, 11, 12]);
    assert_eq!(of(1), [11, 24, 1, 2, 11, 12, 14, 2, 12, 11, 12]);
}
