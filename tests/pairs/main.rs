//! Sends, receives, all-to-all-v and subgroups on the mock. All traffic goes to loopback ports
//! that these tests hold.

mod all_to_all_v;
#[allow(dead_code)]
#[path = "../../mock/tests/child/mod.rs"]
mod child;
mod failures;
mod groups;
mod sends;
#[allow(dead_code)]
#[path = "../collectives/support.rs"]
mod support;

use jumar::testing::{Cluster, machine_for};
use jumar::topology::{RankTable, TopoFile, Topology};
use jumar::{Buffer, Chip, Config, Npu, Rendezvous, Result, Transport};

use crate::support::{SMALL_STAGING_BYTES, config, topology};

/// What rank `from` sends to rank `to` in the transfer that a test calls `tag`.
fn message(from: usize, to: usize, tag: usize, count: usize) -> Vec<i64> {
    let head = (from << 52 | to << 40 | tag << 28) as i64;
    (0..count as i64).map(|index| head + index).collect()
}

fn blank(npu: &Npu, count: usize) -> Result<Buffer> {
    npu.upload(&vec![-1i64; count])
}

#[track_caller]
fn assert_holds(buffer: &Buffer, due: &[i64]) {
    let found = buffer.to_vec::<i64>().unwrap();
    let wrong = found.iter().zip(due).position(|(a, b)| a != b);
    assert_eq!((found.len(), wrong), (due.len(), None));
}

/// A piece is 128 elements.
fn small() -> Config {
    config(|config| config.staging_bytes = Some(SMALL_STAGING_BYTES))
}

fn cluster(ranks: usize) -> Cluster {
    Cluster::with_config(&topology(Chip::Ascend950, ranks), &small()).unwrap()
}

fn over_tcp(topology: &Topology) -> Cluster {
    let (host, _) = Rendezvous::host().unwrap();
    Cluster::through(&host, &machine_for(topology).unwrap(), topology, &small()).unwrap()
}

fn listed(table: &str, wiring: Option<&str>) -> Topology {
    let path = |name| format!("tests/data/{name}.json");
    let wiring = wiring.map(|name| TopoFile::load(path(name)).unwrap());
    Topology::from_rank_table(&RankTable::load(path(table)).unwrap(), wiring.as_ref()).unwrap()
}

/// Small machines of each chip, with more than one server.
fn spread_out() -> [Topology; 3] {
    [
        listed("950-two-servers", Some("950-wiring")),
        listed("910b-two-servers", None),
        listed("910-93-two-pods", None),
    ]
}

/// Between them they use every transport.
fn clusters() -> impl Iterator<Item = Cluster> {
    let mut ub = small();
    ub.transport = Transport::Ub;
    let auto = spread_out().map(|topology| (topology, small()));
    let all = auto.into_iter().chain([(topology(Chip::Ascend950, 3), ub)]);
    all.map(|(topology, config)| Cluster::with_config(&topology, &config).unwrap())
}

/// Has `check` use a simulated cluster for each seed, which must then have had no race.
fn without_races(check: impl Fn(&Cluster, &mut support::Dice)) -> Result<()> {
    let topologies = spread_out();
    jumar::testing::for_each_seed(0..3, |mode| {
        let mut dice = support::dice_of(mode);
        let topology = &topologies[dice.0 as usize % topologies.len()];
        let cluster = Cluster::on(
            &jumar::testing::machine_in(topology, mode)?,
            topology,
            &small(),
        )?;
        check(&cluster, &mut dice);
        cluster.finish()
    })
}

/// Three 950s, of which the first and the last share no link.
fn chain() -> Topology {
    let edge = |a, b| {
        format!(
            r#"{{"net_layer": 0, "link_type": "PEER2PEER", "protocols": ["UB_CTP"],
                "local_a": {a}, "local_a_ports": ["0/{b}"], "local_b": {b}, "local_b_ports": ["0/{a}"],
                "topo_type": "1DMESH", "topo_instance_id": 0, "position": "DEVICE"}}"#
        )
    };
    let text = format!(
        r#"{{"version": "2.0", "peer_count": 3, "edge_count": 2, "edge_list": [{}, {}],
            "peer_list": [{{"local_id": 0}}, {{"local_id": 1}}, {{"local_id": 2}}]}}"#,
        edge(0, 1),
        edge(1, 2)
    );
    Topology::from_topo_file(&TopoFile::parse(text.as_bytes()).unwrap()).unwrap()
}
