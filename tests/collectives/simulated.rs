//! Collectives in modelled time.

use std::time::Duration;

use jumar::testing::{Cluster, Mode, machine_in};
use jumar::topology::Topology;
use jumar::{Chip, Collective, DataType, ReduceOp, Result, Transport};

use crate::case::{Case, Trial};
use crate::network::spread_out;
use crate::sequences::{check_from_one_thread, check_from_threads};
use crate::support::{CHIPS, Dice, SMALL_STAGING_BYTES, assert_no_leak, config, topology};

fn simulated(topology: &Topology, transport: Transport, mode: Mode) -> Cluster {
    let config = config(|config| {
        (config.transport, config.staging_bytes) = (transport, Some(SMALL_STAGING_BYTES))
    });
    Cluster::on(&machine_in(topology, mode).unwrap(), topology, &config).unwrap()
}

/// One server of each chip, each across servers, and UB within a server.
pub fn machines() -> impl Iterator<Item = (Topology, Transport)> {
    let servers = CHIPS.map(|chip| topology(chip, 5)).into_iter();
    let auto = servers.chain(spread_out()).map(|t| (t, Transport::Auto));
    auto.chain([(topology(Chip::Ascend950, 4), Transport::Ub)])
}

/// How long `case` takes.
fn time(cluster: &Cluster, case: &Case) -> Duration {
    let (trial, start) = (Trial::new(case, cluster.ranks()), cluster.now().unwrap());
    cluster.run(|rank| trial.enqueue(rank)).unwrap();
    assert!(cluster.machine().settle(crate::support::PATIENCE));
    cluster.now().unwrap() - start
}

#[test]
fn random_calls_are_right_under_every_seed() {
    let mut dice = Dice(77);
    for (topology, transport) in machines() {
        for seed in 0..3 {
            let cluster = simulated(&topology, transport, Mode::sim(seed));
            check_from_one_thread(&cluster, 6, &mut dice);
            check_from_threads(&cluster, 3, &mut dice);
            assert_no_leak(cluster);
        }
    }
}

#[test]
fn one_thread_replays_a_seed_exactly() {
    for (topology, transport) in machines() {
        let run = |seed| {
            let cluster = simulated(&topology, transport, Mode::sim(seed));
            check_from_one_thread(&cluster, 6, &mut Dice(5));
            // Enough pieces to overfill the rings.
            Case::new(Collective::AllReduce, 120_000).check(&cluster);
            (cluster.now(), cluster.machine().schedule())
        };
        assert_eq!(run(9), run(9), "{:?}", topology.chip());
    }
}

#[test]
fn neither_setting_links_up_nor_leaving_the_data_out_changes_the_time() {
    for (topology, transport) in machines() {
        let case = Case::new(Collective::AllReduce, 3000);
        let cluster = simulated(&topology, transport, Mode::sim(0));
        let first = time(&cluster, &case);
        let hollow = simulated(&topology, transport, Mode::TIMING_ONLY);
        for other in [time(&cluster, &case), time(&hollow, &case)] {
            // The clock is read in whole nanoseconds.
            assert!(
                first.abs_diff(other).as_nanos() <= 1,
                "{first:?}, {other:?}"
            );
        }
    }
}

#[test]
fn timing_only_runs_a_size_that_no_host_has_at_about_the_links_rate() -> Result<()> {
    const BYTES: usize = 32 << 30;
    let cluster = Cluster::in_mode(Chip::Ascend950, 2, Mode::TIMING_ONLY)?;
    cluster.run(|rank| {
        let buffer = rank.npu.allocate(DataType::F32, BYTES / 4)?;
        (rank.comm).all_reduce(&buffer, &buffer, ReduceOp::Sum, &rank.stream)
    })?;
    // Two ranks each send the whole size, over a link of 47.6 GB/s. Staging copies come on top.
    let on_wire = BYTES as f64 / 47.6e9;
    let ratio = cluster.now().unwrap().as_secs_f64() / on_wire;
    assert!((1.0..1.3).contains(&ratio), "{ratio}");
    Ok(())
}

#[test]
#[ignore = "a campaign"]
fn a_thousand_ranks_are_simulated() -> Result<()> {
    let cluster = Cluster::in_mode(Chip::Ascend950, 1024, Mode::sim(1))?;
    let sums = cluster.run(|rank| {
        let buffer = rank.npu.upload(&[rank.id as i32; 1024])?;
        (rank.comm).all_reduce(&buffer, &buffer, ReduceOp::Sum, &rank.stream)?;
        Ok(buffer)
    })?;
    for sum in sums {
        assert_eq!(sum.to_vec::<i32>()?, [1023 * 512; 1024]);
    }
    Ok(())
}
