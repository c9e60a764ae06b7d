//! Jobs and checked calls that the tests share.

use std::time::Duration;

use jumar::testing::Cluster;
use jumar::topology::{Preset, RankTable, Topology};
use jumar::{Buffer, Call, Collective, Communicator, Config, DataType, Npu, ReduceOp};
use jumar::{Rendezvous, Result, Stream, Transport, Window};

pub const PATHS: [&str; 3] = ["mapped", "ub", "roce"];
pub const RANKS: usize = 4;

pub struct Job {
    pub topology: Topology,
    pub config: Config,
}

impl Job {
    /// Four ranks that use one of [`PATHS`]. No timeout comes to a test's aid.
    pub fn over(path: &str) -> Self {
        let mut config = Cluster::config();
        config.timeout = Duration::from_secs(900);
        config.transport = if path == "ub" {
            Transport::Ub
        } else {
            Transport::Auto
        };
        let topology = match path {
            "roce" => two_servers(),
            _ => Topology::preset(Preset::Ascend950, RANKS).unwrap(),
        };
        Self { topology, config }
    }

    pub fn join(&self, npu: &Npu, rendezvous: &Rendezvous, rank: usize) -> (Communicator, Stream) {
        let comm = Communicator::join(npu, &self.topology, rendezvous, rank, &self.config);
        (comm.unwrap(), npu.stream().unwrap())
    }
}

fn two_servers() -> Topology {
    let table = RankTable::load("tests/data/910b-two-servers.json").unwrap();
    Topology::from_rank_table(&table, None).unwrap()
}

/// One rank's buffers for a collective in which rank `r` sends `10 r + b` as block `b`.
pub struct Trial {
    collective: Collective,
    buffers: [Buffer; 2],
    due: Vec<i32>,
    _windows: Vec<Window>,
}

impl Trial {
    /// Those that take no more than two buffers, and have data.
    pub const COLLECTIVES: &[Collective] = Collective::ALL.split_at(8).0;

    pub fn new(
        comm: &Communicator,
        collective: Collective,
        count: usize,
        registers: bool,
    ) -> Result<Self> {
        let (own, ranks) = (comm.rank() as i32, 0..RANKS as i32);
        let sum = |block| ranks.clone().map(|rank| 10 * rank + block).sum();
        let due: Vec<i32> = match collective {
            Collective::AllReduce => vec![sum(0)],
            Collective::ReduceScatter => vec![sum(own)],
            Collective::AllGather => ranks.map(|rank| 10 * rank).collect(),
            Collective::AllToAll => ranks.map(|rank| 10 * rank + own).collect(),
            Collective::Reduce if own == 1 => vec![sum(0)],
            Collective::Reduce => vec![-1],
            Collective::Gather if own == 1 => ranks.map(|rank| 10 * rank).collect(),
            Collective::Gather => vec![-1; RANKS],
            Collective::Scatter => vec![10 + own],
            _ => vec![10],
        };
        let sent = (0..collective.send_blocks(RANKS) as i32).map(|block| 10 * own + block);
        let lay = |blocks: Vec<i32>| {
            let blocks = blocks.into_iter().map(|value| [value].repeat(count));
            blocks.collect::<Vec<_>>().concat()
        };
        let (npu, due) = (comm.npu(), lay(due));
        let buffers = [
            npu.upload(&lay(sent.collect()))?,
            npu.upload(&[-1].repeat(due.len()))?,
        ];
        let registered = buffers.iter().filter(|_| registers);
        let windows = registered.map(|buffer| comm.register(buffer.clone()));
        let _windows = windows.collect::<Result<_>>()?;
        Ok(Self {
            collective,
            buffers,
            due,
            _windows,
        })
    }

    pub fn enqueue(&self, comm: &Communicator, stream: &Stream) -> Result<()> {
        let ([send, recv], root) = (&self.buffers, usize::from(self.collective.has_root()));
        let call = Call::new(self.collective, ReduceOp::Sum, root);
        comm.enqueue(call, send.all(), recv.all(), stream)
    }

    pub fn check(&self, stream: &Stream) -> Result<()> {
        stream.synchronize()?;
        let is_right = self.buffers[1].to_vec::<i32>()? == self.due;
        assert!(is_right, "{} gave a wrong result", self.collective);
        Ok(())
    }

    pub fn run(&self, comm: &Communicator, stream: &Stream) -> Result<()> {
        self.enqueue(comm, stream)?;
        self.check(stream)
    }
}

/// A call of no elements, which needs the board and no other rank.
pub fn empty_call(comm: &Communicator, stream: &Stream) -> Result<()> {
    let nothing = comm.npu().allocate(DataType::U8, 0)?;
    comm.broadcast(&nothing, &nothing, 0, stream)?;
    stream.synchronize()
}
