//! Runs a scene on every rank: as threads, as processes, or as processes on the vendor backend.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use jumar::mock::{Machine, Usage};
use jumar::testing::machine_for;
use jumar::topology::{Preset, RankTable, TopoFile, Topology};
use jumar::{Rendezvous, Result};

use crate::actor::{Actor, Cue};
use crate::child::{Child, PATIENCE, part, until};

const UNDER_EXEC: &str = "JUMAR_TEST_UNDER_EXEC";

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Threads,
    Processes,
    Vendor,
}

pub type Scene = fn(&Actor) -> Result<()>;

pub struct Stage {
    ranks: usize,
    topology: fn(usize) -> Result<Topology>,
}

impl Stage {
    pub const fn of(ranks: usize) -> Self {
        Self {
            ranks,
            topology: |ranks| Ok(Topology::preset(Preset::Ascend950, ranks)?),
        }
    }

    pub fn of_910b(mut self) -> Self {
        self.topology = |ranks| {
            Ok(Topology::preset(
                Preset::for_chip(jumar::Chip::Ascend910B),
                ranks,
            )?)
        };
        self
    }

    pub fn over_roce(mut self) -> Self {
        self.topology = |_| {
            let table = RankTable::load("tests/data/910b-two-servers.json")?;
            Ok(Topology::from_rank_table(&table, None)?)
        };
        self
    }

    /// A mesh of UB links, in which port `0/r` leads to rank `r`.
    pub fn with_named_ports(mut self) -> Self {
        self.topology = |ranks| {
            let edge = |(a, b)| {
                serde_json::json!({
                    "net_layer": 0, "link_type": "PEER2PEER", "protocols": ["UB_CTP"],
                    "local_a": a, "local_a_ports": [format!("0/{b}")],
                    "local_b": b, "local_b_ports": [format!("0/{a}")],
                    "topo_type": "1DMESH", "topo_instance_id": 0, "position": "DEVICE",
                })
            };
            let pairs = (0..ranks).flat_map(|b| (0..b).map(move |a| (a, b)));
            let edges: Vec<_> = pairs.map(edge).collect();
            let peers = (0..ranks).map(|id| serde_json::json!({"local_id": id}));
            let file = serde_json::json!({
                "version": "2.0", "peer_count": ranks, "edge_count": edges.len(),
                "edge_list": edges, "peer_list": peers.collect::<Vec<_>>(),
            });
            let file = TopoFile::parse(file.to_string().as_bytes())?;
            Ok(Topology::from_topo_file(&file)?)
        };
        self
    }

    /// Every rank must come to the end of `scene`, or die in it, and nothing else may leak.
    pub fn play(&self, way: Way, scene: Scene) {
        let topology = (self.topology)(self.ranks).unwrap();
        if let Some(part) = part() {
            let (rank, locator) = part.split_once(' ').unwrap();
            let machine = (way != Way::Vendor).then(|| Machine::attach(locator).unwrap());
            return Actor::in_process(rank.parse().unwrap(), topology, machine).act(scene);
        }
        if way == Way::Vendor {
            return match env::var_os(UNDER_EXEC) {
                Some(_) => self.direct_processes("", || ()),
                None => self.start_under_exec(),
            };
        }
        let machine = machine_for(&topology).unwrap();
        // Other tests' threads look as if they might yet call.
        machine.set_stall_patience(Duration::ZERO);
        // Processes are kept, or the machine would reclaim what they have leaked.
        let check = || {
            until("all is given back", || {
                machine.reap();
                machine.usage() == Usage::default()
            });
            assert_eq!(machine.report().unfired, []);
        };
        match way {
            Way::Threads => {
                direct_threads(&topology, &machine, scene);
                check();
            }
            _ => self.direct_processes(&machine.locator(), check),
        }
    }

    /// Calls `check` when all are through, and before they exit.
    fn direct_processes(&self, locator: &str, check: impl FnOnce()) {
        let (mut hosts, mut dead, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        let start = |rank| Child::start(&format!("{rank} {locator}"));
        let mut children: Vec<_> = (0..self.ranks).map(start).collect();
        while !children.is_empty() {
            let mut waiting = Vec::new();
            for child in children {
                match next_cue(&child).as_str() {
                    "meeting" => waiting.push(child),
                    "end" => ended.push(child),
                    _ => dead.push(child),
                }
            }
            let (host, root_info) = Rendezvous::host().unwrap();
            hosts.push(host);
            children = waiting;
            (children.iter_mut()).for_each(|child| child.tell(&root_info.to_string()));
        }
        check();
        ended.into_iter().for_each(Child::finish);
    }

    fn start_under_exec(&self) {
        let output = Command::new(env!("CARGO_BIN_EXE_jumar"))
            .args(["exec", "--ranks", &self.ranks.to_string(), "--"])
            .arg(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact"])
            .env(UNDER_EXEC, "1")
            .output()
            .unwrap();
        // The command's own status also counts the faults that a scene provokes.
        let said = [output.stdout, output.stderr].concat();
        let said = String::from_utf8_lossy(&said);
        // A test that fails shows its children's results too.
        let results = Vec::from_iter(said.lines().filter(|line| line.contains("test result: ")));
        assert!(
            matches!(results[..], [only] if only.contains("ok. 1 passed")),
            "{said}"
        );
    }
}

fn next_cue(child: &Child) -> String {
    loop {
        let line = child.expect("");
        match line.strip_prefix("at ") {
            Some(cue) => return cue.into(),
            None => println!("{line}"),
        }
    }
}

fn direct_threads(topology: &Topology, machine: &Machine, scene: Scene) {
    thread::scope(|scope| {
        let start = |rank| {
            let ((to_director, cues), (to_actor, orders)) = (mpsc::channel(), mpsc::channel());
            let (topology, machine) = (topology.clone(), machine.clone());
            let line = (to_director, orders);
            scope.spawn(move || Actor::on_thread(rank, topology, machine, line).act(scene));
            (cues, to_actor)
        };
        let mut actors: Vec<_> = (0..topology.ranks()).map(start).collect();
        while !actors.is_empty() {
            actors.retain(|(cues, _)| cues.recv_timeout(PATIENCE).unwrap() == Cue::Meeting);
            let rendezvous = Rendezvous::in_process();
            for (_, actor) in &actors {
                actor.send(rendezvous.clone()).unwrap();
            }
        }
    });
}
