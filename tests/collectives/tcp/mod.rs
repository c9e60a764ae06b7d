//! Ranks that meet over TCP. All traffic goes to loopback ports that these tests hold.

mod lifetime;
mod meetings;
mod root_info;
mod strays;

use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use jumar::mock::Machine;
use jumar::testing::{Cluster, machine_for};
use jumar::topology::{RankTable, Topology};
use jumar::{Chip, Communicator, Config, DataType, Rendezvous, Result, RootInfo};

use crate::support::{PATIENCE, SMALL_STAGING_BYTES, config, topology};

/// A machine whose ranks join one by one.
struct Job {
    machine: Machine,
    topology: Topology,
    config: Config,
}

impl Job {
    fn new(ranks: usize) -> Self {
        Self::of(topology(Chip::Ascend950, ranks))
    }

    fn of(topology: Topology) -> Self {
        Self {
            machine: machine_for(&topology).unwrap(),
            topology,
            config: config(|config| config.staging_bytes = Some(SMALL_STAGING_BYTES)),
        }
    }

    fn with_timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = timeout;
        self
    }

    fn join(&self, rendezvous: &Rendezvous, rank: usize) -> Result<Communicator> {
        let npu = self.machine.npu(rank)?;
        Communicator::join(&npu, &self.topology, rendezvous, rank, &self.config)
    }

    fn cluster(&self, rendezvous: &Rendezvous) -> Cluster {
        Cluster::through(rendezvous, &self.machine, &self.topology, &self.config).unwrap()
    }
}

/// Broadcasts `count` elements and waits. With none, that needs the host and no other rank.
fn call(comm: &Communicator, count: usize) -> Result<()> {
    let npu = comm.npu();
    let (data, stream) = (npu.allocate(DataType::U8, count)?, npu.stream()?);
    comm.broadcast(&data, &data, 0, &stream)?;
    stream.synchronize_timeout(PATIENCE)
}

/// One server of 910Bs, with `extra` in the entry of rank 0, which is listed last.
fn table(ranks: usize, extra: &str) -> (RankTable, Topology) {
    let device = |rank| {
        let extra = if rank == 0 { extra } else { "" };
        format!(r#"{{{extra} "rank_id": "{rank}", "device_id": "{rank}"}}"#)
    };
    let devices = (0..ranks).rev().map(device).collect::<Vec<_>>().join(",");
    let text = format!(
        r#"{{"status": "completed", "version": "1.0",
            "server_list": [{{"server_id": "ash", "device": [{devices}]}}]}}"#
    );
    let table = RankTable::parse(text.as_bytes()).unwrap();
    let topology = Topology::from_rank_table(&table, None).unwrap();
    (table, topology)
}

fn listener() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

/// A port where nobody listens. A connection keeps the system from handing it to anyone else.
struct QuietPort {
    address: SocketAddr,
    _ends: [TcpStream; 2],
}

impl QuietPort {
    fn new() -> Self {
        let listener = listener();
        let address = listener.local_addr().unwrap();
        let _ends = [
            TcpStream::connect(address).unwrap(),
            listener.accept().unwrap().0,
        ];
        // A process that another test is starting may hold a copy of the descriptor.
        let _ = TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both);
        Self { address, _ends }
    }
}

fn secret_of(root_info: &RootInfo) -> String {
    root_info.to_string().rsplit('/').next().unwrap().into()
}

fn rendezvous_at(address: SocketAddr, secret: &str) -> Rendezvous {
    Rendezvous::from_root_info(&format!("jumar-1/{address}/{secret}").parse().unwrap())
}
