//! Bad arguments and settings are refused at once, and harm nothing.

use std::time::Duration;

use jumar::ErrorKind::{Exhausted, InUse, InvalidArgument, Mismatch, Unsupported};
use jumar::ReduceOp::Sum;
use jumar::mock::Machine;
use jumar::testing::Cluster;
use jumar::topology::{RankTable, Topology};
use jumar::{Chip, Collective, Communicator, Config, DataType, Rendezvous, Transport};

use crate::case::{Case, Trial};
use crate::support::{assert_error, assert_no_leak, cluster, config, topology};

#[test]
fn bad_buffers_are_refused_and_the_communicator_stays_usable() -> jumar::Result<()> {
    let cluster = Cluster::new(4)?;
    {
        let (rank, other) = (&cluster.ranks()[1], &cluster.ranks()[2]);
        let (comm, stream) = (&rank.comm, &rank.stream);
        let floats = rank.npu.allocate(DataType::F32, 64)?;
        let at = |range| floats.slice(range).unwrap();
        let invalid = |result, words| assert_error(result, InvalidArgument, words);

        invalid(
            comm.broadcast(&floats, &floats, 4, stream),
            "broadcast: the root is 4, but the last rank is 3",
        );
        invalid(
            comm.all_reduce(at(0..4), at(4..8).cast(DataType::I32)?, Sum, stream),
            "the send buffer holds fp32, the receive buffer int32",
        );
        invalid(
            comm.all_reduce(at(0..4), at(4..9), Sum, stream),
            "the receive buffer has 5 elements, but 4 to send on 4 ranks need 4",
        );
        invalid(
            comm.all_gather(at(0..4), at(4..8), stream),
            "the receive buffer has 4 elements, but 4 to send on 4 ranks need 16",
        );
        invalid(
            comm.reduce_scatter(at(0..7), at(8..10), Sum, stream),
            "the send buffer's 7 elements are not 4 equal blocks",
        );
        invalid(
            comm.all_to_all(at(0..6), at(8..14), stream),
            "the send buffer's 6 elements are not 4 equal blocks",
        );
        for overlapping in [
            comm.all_reduce(at(0..4), at(3..7), Sum, stream),
            comm.all_to_all(at(4..12), at(0..8), stream),
            // In place, rank 1 has the block 2..4.
            comm.all_gather(at(0..2), at(0..8), stream),
            comm.reduce_scatter(at(0..8), at(4..6), Sum, stream),
        ] {
            invalid(overlapping, "is not in place");
        }
        let fp8 = floats.all().cast(DataType::F8E4M3)?;
        assert_error(
            comm.all_reduce(fp8, fp8, Sum, stream),
            Unsupported,
            "fp8e4m3 can be moved, but not reduced",
        );

        let foreign = other.npu.allocate(DataType::F32, 64)?;
        for misplaced in [
            comm.all_reduce(&foreign, &floats, Sum, stream),
            comm.all_reduce(&floats, &foreign, Sum, stream),
            comm.register(foreign.clone()).map(drop),
        ] {
            invalid(misplaced, "the buffer belongs to device 2, not to device 1");
        }
        invalid(
            comm.all_reduce(&floats, &floats, Sum, &other.stream),
            "the stream belongs to another device",
        );

        let second = rank.npu.stream()?;
        second.copy(at(0..4), at(4..8))?;
        let busy = comm.all_reduce(&floats, &floats, Sum, stream);
        assert_error(busy, InUse, "in flight on another stream");

        let _window = comm.register(floats.clone())?;
        assert_error(comm.register(floats.clone()), InUse, "registered already");
    }
    Case::new(Collective::AllReduce, 9).check(&cluster);
    assert_no_leak(cluster);
    Ok(())
}

#[test]
fn the_host_cannot_touch_a_buffer_in_flight() {
    let cluster = Cluster::new(2).unwrap();
    let trial = Trial::new(&Case::new(Collective::AllReduce, 9), cluster.ranks());
    trial.enqueue(&cluster.ranks()[0]).unwrap();
    let (_, send, recv) = trial.arguments(0);
    assert_error(send.write(&[0.0_f32; 9]), InUse, "is in flight");
    assert_error(recv.to_vec::<f32>(), InUse, "is in flight");
}

#[test]
fn an_algorithm_without_a_plan_names_those_that_have_one() {
    for (algorithm, words) in [
        ("mesh-two-shot", "no form for that collective; these can: "),
        (
            "hierarchical",
            "more than one server, or dimensions; these can: ",
        ),
    ] {
        let cluster = cluster(Chip::Ascend950, 4, algorithm);
        let trial = Trial::new(&Case::new(Collective::AllGather, 9), cluster.ranks());
        let error = assert_error(trial.enqueue(&cluster.ranks()[0]), Unsupported, words);
        assert!(error.to_string().ends_with("ring"), "{error}");
    }
}

#[test]
fn a_staging_area_that_is_too_small_or_too_large_is_an_error() {
    for (bytes, words) in [
        (0, "the staging area has 0 bytes"),
        (3, "the staging area has 3 bytes"),
        (u64::MAX, "staging area"),
    ] {
        let config = config(|config| config.staging_bytes = Some(bytes));
        let cluster = Cluster::with_config(&topology(Chip::Ascend950, 2), &config).unwrap();
        let trial = Trial::new(&Case::new(Collective::AllReduce, 9), cluster.ranks());
        assert_error(cluster.run(|rank| trial.enqueue(rank)), Exhausted, words);
    }
}

#[test]
fn the_longest_timeout_is_usable() {
    let config = config(|config| config.timeout = Duration::MAX);
    for chip in [Chip::Ascend950, Chip::Ascend910B] {
        let cluster = Cluster::with_config(&topology(chip, 2), &config).unwrap();
        Case::new(Collective::AllReduce, 9).check(&cluster);
    }
}

#[test]
fn joining_with_a_bad_place_or_setting_is_refused() -> jumar::Result<()> {
    let (npu, two) = (
        Machine::new(Chip::Ascend910B, 2)?.npu(0)?,
        topology(Chip::Ascend910B, 2),
    );
    let (rendezvous, usual) = (Rendezvous::in_process(), Config::default());
    let join = |topology: &Topology, rank, config: &Config| {
        Communicator::join(&npu, topology, &rendezvous, rank, config)
    };
    let invalid = |result, words| assert_error(result, InvalidArgument, words);
    invalid(join(&two, 2, &usual), "no rank 2: the topology has 2");
    invalid(
        join(&topology(Chip::Ascend950, 2), 0, &usual),
        "but the device is a 910b",
    );
    let table = RankTable::parse(include_bytes!("../data/910b-two-servers.json")).unwrap();
    invalid(
        join(&Topology::from_rank_table(&table, None).unwrap(), 0, &usual),
        "puts rank 0 on device 4, but it joins on device 0",
    );
    invalid(
        join(&two, 0, &config(|c| c.algorithm = Some("bush".into()))),
        "there is no algorithm \"bush\": expected one of auto, ",
    );
    let ub = config(|config| config.transport = Transport::Ub);
    assert_error(join(&two, 0, &ub), Unsupported, "has no ub transport");

    let _first = join(&two, 0, &usual)?;
    assert_error(join(&two, 0, &usual), InUse, "rank 0 has joined already");
    Ok(())
}

#[test]
fn a_rank_that_joins_on_other_terms_is_named() -> jumar::Result<()> {
    let machine = Machine::new(Chip::Ascend950, 4)?;
    let (three, usual) = (topology(Chip::Ascend950, 3), Cluster::config());
    let ring = config(|config| config.algorithm = Some("ring".into()));
    let mapped = config(|config| config.transport = Transport::Mapped);
    let small = config(|config| config.staging_bytes = Some(64));
    let four = topology(Chip::Ascend950, 4);
    for (topology, config, words) in [
        (&three, &ring, "algorithm differs: rank 2 has ring; "),
        (&three, &mapped, "transport differs: rank 2 has mapped; "),
        (&three, &small, "area differs: rank 2 has 64 bytes; "),
        (&four, &usual, "number of ranks differs: rank 2 has 4; "),
    ] {
        let rendezvous = Rendezvous::in_process();
        let join = |rank, topology, config| {
            Communicator::join(&machine.npu(rank)?, topology, &rendezvous, rank, config)
        };
        let early = [join(0, &three, &usual)?, join(1, &three, &usual)?];
        let error = assert_error(join(2, topology, config), Mismatch, words);
        assert_eq!(error.rank(), Some(2));
        let (npu, comm) = (early[0].npu(), &early[0]);
        let data = npu.upload(&[1])?;
        let called = comm.all_reduce(&data, &data, Sum, &npu.stream()?);
        assert_eq!(called, Err(error));
    }
    Ok(())
}
