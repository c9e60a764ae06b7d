//! Modelled times against the textbook's formulas, and `auto` against every named algorithm.

use jumar::Collective::{self, *};
use jumar::testing::{Cluster, Mode, machine_in};
use jumar::topology::{Preset, Topology};
use jumar::{Call, DataType, ReduceOp, Result, algorithm_names};

use crate::support::config;

const MESH_BYTES_PER_NS: f64 = 47.6;
const CLOS_BYTES_PER_NS: f64 = 8.0 * 42.8;

fn cluster(preset: Preset, ranks: usize, algorithm: &str, segments: Option<u32>) -> Cluster {
    let topology = Topology::preset(preset, ranks).unwrap();
    let config = config(|config| {
        (config.algorithm, config.segments) = (Some(algorithm.into()), segments);
        config.staging_bytes = Some(4 << 30);
    });
    let machine = machine_in(&topology, Mode::TIMING_ONLY).unwrap();
    Cluster::on(&machine, &topology, &config).unwrap()
}

/// The time for a whole buffer of `bytes`, registered, and in place but for all-to-all.
fn time_ns(cluster: &Cluster, collective: Collective, bytes: usize) -> Result<f64> {
    let (ranks, start) = (cluster.ranks().len(), cluster.now().unwrap());
    let blocks = [collective.send_blocks(ranks), collective.recv_blocks(ranks)];
    let (len, count) = (bytes / 4, bytes / 4 / blocks[0].max(blocks[1]));
    cluster.run(|rank| {
        let window = rank
            .comm
            .register(rank.npu.allocate(DataType::F32, 2 * len)?)?;
        let (send, recv) = match collective {
            AllToAll => (0, ranks),
            _ => collective.in_place_blocks(rank.id),
        };
        let part =
            |first: usize, blocks: usize| window.slice(first * count..(first + blocks) * count);
        let call = Call::new(collective, ReduceOp::Sum, 0);
        (rank.comm).enqueue(
            call,
            part(send, blocks[0])?,
            part(recv, blocks[1])?,
            &rank.stream,
        )?;
        Ok(window)
    })?;
    Ok((cluster.now().unwrap() - start).as_nanos() as f64)
}

/// Holds the time that more data takes against `passes` of it over one link.
#[track_caller]
fn assert_passes(
    cluster: &Cluster,
    collective: Collective,
    passes: f64,
    bytes_per_ns: f64,
    name: &str,
) {
    const BYTES: usize = 240 << 20;
    let [once, twice] =
        [BYTES, 2 * BYTES].map(|bytes| time_ns(cluster, collective, bytes).unwrap());
    let found = (twice - once) * bytes_per_ns / BYTES as f64;
    assert!(
        (found / passes - 1.0).abs() < 0.001,
        "{name} {collective}: {found}, not {passes}"
    );
}

#[test]
fn bandwidth_terms_on_a_mesh_are_those_of_the_formulas() {
    let (p, log_p, f) = (8.0, 3.0, 7.0 / 8.0);
    let (local_copy, local_reduce) = (MESH_BYTES_PER_NS / 750.0, MESH_BYTES_PER_NS / 483.0);
    for (name, collective, segments, passes) in [
        ("mesh", AllGather, 1, 1.0 / p),
        ("single-ring", AllGather, 1, f),
        ("ring", AllGather, 1, f / 2.0),
        ("rhd", AllGather, 1, f),
        ("bruck", AllGather, 1, f),
        ("nhr", AllGather, 1, f),
        ("mesh", ReduceScatter, 1, 1.0 / p + f * local_reduce),
        ("mesh-two-shot", AllReduce, 1, 2.0 / p + f * local_reduce),
        ("single-ring", AllReduce, 1, 2.0 * f),
        ("ring", AllReduce, 1, f),
        ("rhd", AllReduce, 1, 2.0 * f),
        ("bruck", AllReduce, 1, 2.0 * f),
        ("nhr", AllReduce, 1, 2.0 * f),
        ("mesh-one-shot", Broadcast, 1, 1.0),
        ("mesh-two-shot", Broadcast, 1, 2.0 / p),
        ("binomial", Broadcast, 1, log_p),
        ("single-ring", Broadcast, 1, p - 1.0),
        ("single-ring", Broadcast, 10, (p - 2.0 + 10.0) / 10.0),
        ("bruck", Broadcast, 1, 2.0 * f),
        ("mesh", Scatter, 1, 1.0 / p),
        ("binomial", Scatter, 1, f),
        ("binomial", Gather, 1, f),
        ("mesh", AllToAll, 1, (1.0 + local_copy) / p),
        ("pairwise", AllToAll, 1, f + local_copy / p),
        ("bruck", AllToAll, 1, log_p / 2.0 + local_copy / p),
    ] {
        let cluster = cluster(Preset::Ascend950, 8, name, Some(segments));
        assert_passes(&cluster, collective, passes, MESH_BYTES_PER_NS, name);
    }
}

#[test]
fn through_a_switch_all_peers_share_the_ports() {
    for name in ["mesh", "ring", "bruck"] {
        let cluster = cluster(Preset::Ascend950Clos, 6, name, Some(1));
        assert_passes(&cluster, AllGather, 5.0 / 6.0, CLOS_BYTES_PER_NS, name);
    }
}

#[test]
fn latency_terms_grow_with_the_steps_of_the_formulas() {
    // The numbers of ranks at which each takes one step more.
    for (name, sizes) in [("single-ring", [4, 5, 6, 7]), ("rhd", [2, 4, 8, 16])] {
        let times = sizes.map(|ranks| {
            let cluster = cluster(Preset::Ascend950Mesh16, ranks, name, Some(1));
            time_ns(&cluster, AllGather, 4 * ranks).unwrap()
        });
        let steps = [1, 2, 3].map(|index| times[index] - times[index - 1]);
        let is_alike = |step: &f64| (step / steps[0] - 1.0).abs() < 0.01;
        assert!(
            steps[0] > 0.0 && steps.iter().all(is_alike),
            "{name}: {times:?}"
        );
    }
}

#[test]
fn segments_overlap_the_phases_of_a_composition() {
    let time = |segments| {
        let cluster = cluster(Preset::Ascend910B, 32, "hierarchical", Some(segments));
        time_ns(&cluster, AllReduce, 1 << 30).unwrap()
    };
    // A rank moves an eighth over each mesh link, and three quarters of that over RoCE.
    let [mesh, roce] = [1.0 / 18.3, 0.75 / 23.8].map(|ns| 2.0 * ns * f64::from(1 << 27));
    assert!(time(1) > mesh + roce);
    assert!(time(16) < mesh + 0.7 * roce, "{} {mesh} {roce}", time(16));
}

fn assert_auto_is_near_the_best(preset: Preset, ranks: usize, collectives: &[Collective]) {
    for &collective in collectives {
        let times = |name| {
            let cluster = cluster(preset, ranks, name, None);
            [4 << 10, 4 << 20, 256 << 20].map(|bytes| time_ns(&cluster, collective, bytes).ok())
        };
        let auto = times("auto").map(Option::unwrap);
        for name in algorithm_names() {
            let named = times(name);
            let is_near =
                |(auto, named): (&f64, Option<f64>)| named.is_none_or(|ns| *auto < 1.3 * ns);
            let case =
                format!("{collective} on {ranks} of {preset}: auto {auto:?}, {name} {named:?}");
            assert!(auto.iter().zip(named).all(is_near), "{case}");
        }
    }
}

#[test]
fn auto_is_near_the_best_named_algorithm() {
    assert_auto_is_near_the_best(Preset::Ascend950, 8, &[AllReduce]);
    assert_auto_is_near_the_best(Preset::Ascend950, 16, &[ReduceScatter]);
    assert_auto_is_near_the_best(Preset::Ascend910B, 16, &[AllToAll]);
}

#[test]
#[ignore = "a campaign"]
fn auto_is_near_the_best_named_algorithm_for_every_collective() {
    for (preset, ranks) in [
        (Preset::Ascend950, 8),
        (Preset::Ascend950, 16),
        (Preset::Ascend910B, 16),
        (Preset::Ascend910_93, 12),
    ] {
        assert_auto_is_near_the_best(preset, ranks, &crate::case::COLLECTIVES);
    }
}
