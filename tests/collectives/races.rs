//! The race detector finds nothing in what is built in. `JUMAR_SEEDS` makes a campaign of it.

use jumar::testing::{Cluster, Mode, for_each_seed, machine_in};
use jumar::{Chip, ErrorKind, Result, algorithm_names};

use crate::case::{COLLECTIVES, Case, Trial};
use crate::sequences::interleave;
use crate::simulated::machines;
use crate::support::{SMALL_STAGING_BYTES, assert_error, config, dice_of};
use crate::varied::check_both;

#[test]
fn no_algorithm_races_with_itself_or_with_the_next_call() -> Result<()> {
    let machines: Vec<_> = machines().collect();
    for_each_seed(0..2, |mode| {
        let mut dice = dice_of(mode);
        for algorithm in algorithm_names().chain(["auto"]) {
            let (topology, transport) = &machines[dice.below(machines.len())];
            let config = config(|config| {
                (config.algorithm, config.transport) = (Some(algorithm.into()), *transport);
                config.staging_bytes = Some(SMALL_STAGING_BYTES);
            });
            let cluster = Cluster::on(&machine_in(topology, mode)?, topology, &config)?;
            let ranks = cluster.ranks();
            let trial = |one| Trial::new(&Case::random_of(one, ranks.len(), &mut dice), ranks);
            let trials = COLLECTIVES.map(trial);
            let mut is_served = [true; COLLECTIVES.len()];
            interleave(ranks.len(), trials.len(), &mut dice, |rank, index| {
                if let Err(error) = trials[index].enqueue(&ranks[rank]) {
                    assert!(error.to_string().contains(algorithm), "{error:?}");
                    is_served[index] = false;
                }
            });
            cluster.synchronize()?;
            for (trial, is_served) in trials.into_iter().zip(is_served) {
                is_served.then(|| trial.check());
            }
            if ["auto", "ring"].contains(&algorithm) {
                let counts: Vec<_> = ranks.iter().map(|_| dice.below(400)).collect();
                check_both(&cluster, &counts);
            }
            cluster.finish()?;
        }
        Ok(())
    })
}

#[test]
fn a_result_made_of_an_input_that_was_never_written_is_refused() -> Result<()> {
    let cluster = Cluster::in_mode(Chip::Ascend950, 3, Mode::sim(1))?;
    let sums = cluster.run(|rank| {
        let buffer = rank.npu.allocate(jumar::DataType::I32, 100)?;
        let written = if rank.id == 2 { 99 } else { 100 };
        buffer.slice(..written)?.write(&vec![5; written])?;
        (rank.comm).all_reduce(&buffer, &buffer, jumar::ReduceOp::Sum, &rank.stream)?;
        Ok(buffer)
    })?;
    assert_eq!(sums[0].slice(..99)?.to_vec::<i32>()?, [15; 99]);
    assert_error(sums[0].to_vec::<i32>(), ErrorKind::Race, "never written");
    assert_error(cluster.finish(), ErrorKind::Race, "the host reads 4 bytes");
    Ok(())
}

#[test]
fn a_failure_names_its_seed_and_a_leak_is_one() {
    if std::env::var_os("JUMAR_SEEDS").is_some() {
        return;
    }
    let mut runs = 0;
    let outcome = for_each_seed(3..9, |mode| {
        let cluster = Cluster::in_mode(Chip::Ascend950, 1, mode)?;
        runs += 1;
        if mode == Mode::sim(5) {
            std::mem::forget(cluster.ranks()[0].npu.upload(&[0u8; 24])?);
        }
        cluster.finish()
    });
    let error = assert_error(outcome, ErrorKind::InUse, "JUMAR_SEEDS=5 replays it");
    assert!(
        error.to_string().ends_with("allocations: 1, bytes: 24"),
        "{error}"
    );
    assert_eq!(runs, 3);
}
