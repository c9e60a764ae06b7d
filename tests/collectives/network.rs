//! Collectives over UB and RoCE, across servers and through relays.

use jumar::hal::FaultStatus;
use jumar::mock::{Machine, Usage};
use jumar::tables::{roce, ub};
use jumar::testing::{Cluster, machine_for};
use jumar::topology::{RankTable, TopoFile, Topology};
use jumar::{Chip, Collective, ErrorKind, Transport};

use crate::case::{COLLECTIVES, Case, Memory, Placing, Trial};
use crate::sequences::{check_from_one_thread, check_from_threads};
use crate::support::{
    CHIPS, Dice, SMALL_STAGING_BYTES, assert_error, assert_no_leak, cluster, config, topology,
};

fn listed(table: &str, wiring: Option<&str>) -> Topology {
    let path = |name| format!("{}/tests/data/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let wiring = wiring.map(|name| TopoFile::load(path(name)).unwrap());
    Topology::from_rank_table(&RankTable::load(path(table)).unwrap(), wiring.as_ref()).unwrap()
}

/// Small machines of more than one server.
pub fn spread_out() -> [Topology; 3] {
    [
        listed("950-two-servers", Some("950-wiring")),
        listed("910b-two-servers", None),
        listed("910-93-two-pods", None),
    ]
}

fn over(topology: &Topology, transport: Transport) -> Cluster {
    let config = config(|config| {
        (config.transport, config.staging_bytes) = (transport, Some(SMALL_STAGING_BYTES))
    });
    Cluster::with_config(topology, &config).unwrap()
}

/// The bytes that all devices have moved by mappings, UB and RoCE.
fn traffic(machine: &Machine) -> [u64; 3] {
    let each = (0..machine.devices()).map(|device| machine.traffic(device).unwrap());
    each.fold([0; 3], |[mapped, ub, roce], one| {
        [mapped + one.mapped, ub + one.ub, roce + one.roce]
    })
}

#[test]
fn random_calls_are_right_across_servers_and_over_ub() {
    let mut dice = Dice(31);
    let auto = spread_out().map(|topology| (topology, Transport::Auto));
    for (topology, transport) in auto
        .into_iter()
        .chain([(topology(Chip::Ascend950, 5), Transport::Ub)])
    {
        let cluster = over(&topology, transport);
        check_from_one_thread(&cluster, 25, &mut dice);
        check_from_threads(&cluster, 15, &mut dice);
        assert_no_leak(cluster);
    }
}

#[test]
fn all_five_are_right_on_64_ranks_of_each_chip() {
    for chip in CHIPS {
        let cluster = Cluster::of(chip, 64).unwrap();
        for (&collective, memory) in COLLECTIVES
            .iter()
            .zip([Memory::Registered, Memory::Plain].repeat(3))
        {
            Case {
                memory,
                root: 37,
                ..Case::new(collective, 3)
            }
            .check(&cluster);
        }
        assert_no_leak(cluster);
    }
}

#[test]
fn the_hubs_of_unequal_servers_are_right_in_several_pieces() {
    let cluster = cluster(Chip::Ascend950, 19, "server-hubs");
    for collective in COLLECTIVES {
        for (memory, placing) in [Memory::Plain, Memory::Registered]
            .into_iter()
            .flat_map(|memory| Placing::ALL.map(|placing| (memory, placing)))
        {
            let mut case = Case::new(collective, 1031);
            (case.memory, case.placing, case.root) = (memory, placing, 13);
            case.check(&cluster);
        }
    }
}

#[test]
fn the_log_step_rule_and_the_rule_for_each_level_are_right() {
    let mut dice = Dice(32);
    for (algorithm, chip, ranks) in [
        ("bruck", Chip::Ascend950, 11),
        ("hierarchical", Chip::Ascend910B, 24),
    ] {
        let cluster = cluster(chip, ranks, algorithm);
        for collective in [
            Collective::AllReduce,
            Collective::AllGather,
            Collective::ReduceScatter,
        ] {
            Case::random_of(collective, ranks, &mut dice).check(&cluster);
        }
    }
    let by_levels = config(|config| config.algorithm = Some("hierarchical".into()));
    let pods = Cluster::with_config(&listed("910-93-two-pods", None), &by_levels).unwrap();
    Case::new(Collective::AllReduce, 100).check(&pods);
}

#[test]
fn bytes_go_over_the_transport_that_the_topology_names() {
    const BLOCK_BYTES: u64 = 400;
    // In an all-to-all of registered buffers each ordered pair moves one block.
    let cases = [
        (Chip::Ascend950, 8, Transport::Auto, [56, 0, 0]),
        (Chip::Ascend950, 8, Transport::Ub, [0, 56, 0]),
        (Chip::Ascend950, 10, Transport::Auto, [58, 32, 0]),
        (Chip::Ascend950, 10, Transport::Mapped, [90, 0, 0]),
        (Chip::Ascend910B, 10, Transport::Auto, [58, 0, 32]),
        (Chip::Ascend910_93, 17, Transport::Auto, [272, 0, 0]),
    ];
    for (chip, ranks, transport, pairs) in cases {
        let config = config(|config| {
            (config.transport, config.algorithm) = (transport, Some("mesh-one-shot".into()))
        });
        let cluster = Cluster::with_config(&topology(chip, ranks), &config).unwrap();
        Case {
            memory: Memory::Registered,
            ..Case::new(Collective::AllToAll, 100)
        }
        .check(&cluster);
        assert_eq!(
            traffic(cluster.machine()),
            pairs.map(|pairs| pairs * BLOCK_BYTES),
            "{chip} x {ranks}, {transport}"
        );
    }
}

#[test]
fn a_transport_that_a_link_or_a_chip_lacks_is_refused_when_joining() {
    let join = |chip, ranks, transport| {
        Cluster::with_config(
            &topology(chip, ranks),
            &config(|config| config.transport = transport),
        )
    };
    assert_error(
        join(Chip::Ascend910B, 2, Transport::Ub),
        ErrorKind::Unsupported,
        "no ub transport",
    );
    assert_error(
        join(Chip::Ascend910B, 9, Transport::Mapped),
        ErrorKind::Unsupported,
        "ranks 0 and 8 are linked by ROCE",
    );
}

#[test]
fn calls_past_a_full_send_ring_wait_in_the_backlog_even_across_streams() {
    for topology in spread_out() {
        let cluster = over(&topology, Transport::Auto);
        let ranks = cluster.ranks();
        let long = Trial::new(&Case::new(Collective::AllReduce, 150_000), ranks);
        let short = Trial::new(&Case::new(Collective::AllToAll, 5), ranks);
        let others = cluster.run(|rank| {
            let other = rank.npu.stream()?;
            long.enqueue(rank)?;
            short.enqueue_on(rank, &other).map(|()| other)
        });
        others
            .unwrap()
            .iter()
            .for_each(|other| other.synchronize().unwrap());
        long.check();
        short.check();
    }
}

/// A cluster in which rank 0 is the hub, and has its links.
fn hub_over_network(chip: Chip) -> (Cluster, Trial) {
    let transport = if chip == Chip::Ascend950 {
        Transport::Ub
    } else {
        Transport::Auto
    };
    let config =
        config(|config| (config.transport, config.algorithm) = (transport, Some("hub".into())));
    let cluster = Cluster::with_config(&topology(chip, 9), &config).unwrap();
    let trial = Trial::new(
        &Case {
            memory: Memory::Registered,
            ..Case::new(Collective::Broadcast, 64)
        },
        cluster.ranks(),
    );
    cluster.run(|rank| trial.enqueue(rank)).unwrap();
    (cluster, trial)
}

#[test]
fn a_segment_that_is_withdrawn_too_early_gives_its_status_and_both_ranks() {
    let statuses = [
        FaultStatus::Ub(ub::Status::RemoteAccess),
        FaultStatus::Roce(roce::Status::RemoteAccess),
    ];
    for (chip, status) in [Chip::Ascend950, Chip::Ascend910B]
        .into_iter()
        .zip(statuses)
    {
        let (cluster, trial) = hub_over_network(chip);
        // Behind the communicator's back, rank 8 loses the region of its output. Keys count up.
        let (raw, output) = (
            cluster.machine().raw(8).unwrap(),
            trial.arguments(8).2.span(),
        );
        let is_withdrawn = (1..200).any(|key| {
            raw.registered(key)
                .is_some_and(|span| span.overlaps(output))
                && raw.deregister(key).is_ok()
        });
        assert!(is_withdrawn);
        cluster
            .ranks()
            .iter()
            .for_each(|rank| drop(trial.enqueue(rank)));
        for rank in cluster.ranks() {
            let error = assert_error(
                rank.stream.synchronize(),
                ErrorKind::Fault,
                "rank 0 to rank 8",
            );
            assert_eq!(
                (error.rank(), error.peer(), error.fault().unwrap().status),
                (Some(0), Some(8), status)
            );
        }
    }
}

#[test]
fn a_thousand_communicators_leave_nothing_behind() {
    for topology in &spread_out()[..2] {
        let machine = machine_for(topology).unwrap();
        let config = config(|config| config.staging_bytes = Some(SMALL_STAGING_BYTES));
        let mut held = Usage::default();
        for made in 0..1000 {
            let cluster = Cluster::on(&machine, topology, &config).unwrap();
            let trial = Trial::new(&Case::new(Collective::AllReduce, 1), cluster.ranks());
            // Some go while their links are still being made.
            let callers = if made % 3 == 1 {
                1 + made % topology.ranks()
            } else {
                topology.ranks()
            };
            cluster.ranks()[..callers]
                .iter()
                .for_each(|rank| trial.enqueue(rank).unwrap());
            if made % 3 == 0 {
                cluster.synchronize().unwrap();
                trial.check();
                held = machine.usage();
            }
        }
        assert!(
            held.jetties * held.tps + held.queue_pairs > 0 && held.regions * held.notifies > 0,
            "{held:?}"
        );
        assert_eq!(machine.usage(), Usage::default());
    }
}
