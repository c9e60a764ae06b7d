//! One call on all ranks: its buffers, and the comparison of every byte of them afterwards.

use std::ops::Range;

use jumar::testing::{Cluster, Rank};
use jumar::{Buffer, Call, Collective, DataType, ReduceOp, Result, Slice, Stream, Window};

use crate::reference;
use crate::support::Dice;

/// Fills outputs, and the guards around inputs and outputs.
const POISON: u8 = 0xa5;
const GUARD_BYTES: usize = 64;

/// Those that a send buffer and a receive buffer describe.
pub const COLLECTIVES: [Collective; 8] = {
    use Collective::*;
    [
        AllReduce,
        AllGather,
        ReduceScatter,
        AllToAll,
        Broadcast,
        Reduce,
        Scatter,
        Gather,
    ]
};

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub collective: Collective,
    pub op: ReduceOp,
    pub root: usize,
    pub dtype: DataType,
    /// Elements in a block.
    pub count: usize,
    pub placing: Placing,
    pub memory: Memory,
    /// Elements between the guard and the send buffer, and the receive buffer.
    pub offsets: [usize; 2],
    /// Decides the inputs.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placing {
    Apart,
    InPlace,
    /// Apart, within one allocation.
    SideBySide,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Plain,
    Registered,
    /// Ranks differ in all that they may: placing, offsets, and which one buffer is registered.
    Mixed,
}

impl Placing {
    pub const ALL: [Self; 3] = [Self::Apart, Self::InPlace, Self::SideBySide];
}

impl Memory {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Registered, Self::Mixed];
}

impl Case {
    /// On plain fp32 buffers that are apart, with sum and root 0.
    pub fn new(collective: Collective, count: usize) -> Self {
        Self {
            collective,
            op: ReduceOp::Sum,
            root: 0,
            dtype: DataType::F32,
            count,
            placing: Placing::Apart,
            memory: Memory::Plain,
            offsets: [0, 0],
            seed: 1,
        }
    }

    /// Any valid call of `collective`, mostly a small one.
    pub fn random_of(collective: Collective, ranks: usize, dice: &mut Dice) -> Self {
        let mut dtypes = DataType::ALL.to_vec();
        dtypes.retain(|dtype| dtype.is_reducible() || !collective.reduces());
        let counts = [1, ranks - 1, 2 * dice.below(20) + 1, dice.below(300)];
        Self {
            collective,
            op: dice.pick(ReduceOp::ALL),
            root: dice.below(ranks),
            dtype: dice.pick(&dtypes),
            count: dice.pick(&counts),
            placing: dice.pick(&Placing::ALL),
            memory: dice.pick(&Memory::ALL),
            offsets: [dice.below(4), dice.below(4)],
            seed: dice.bits(),
        }
    }

    pub fn random(ranks: usize, dice: &mut Dice) -> Self {
        Self::random_of(dice.pick(&COLLECTIVES), ranks, dice)
    }

    /// The blocks in the send buffer and in the receive buffer.
    pub fn blocks(&self, ranks: usize) -> (usize, usize) {
        match self.collective {
            Collective::AllGather | Collective::Gather => (1, ranks),
            Collective::ReduceScatter | Collective::Scatter => (ranks, 1),
            Collective::AllToAll => (ranks, ranks),
            _ => (1, 1),
        }
    }

    /// Runs on `cluster` from this thread, and panics unless every byte is right.
    #[track_caller]
    pub fn check(&self, cluster: &Cluster) {
        let trial = Trial::new(self, cluster.ranks());
        if let Err(error) = cluster.run(|rank| trial.enqueue(rank)) {
            panic!("{self:?} on {:?}: {error:?}", cluster.machine());
        }
        trial.check();
    }

    /// The allocation and the bytes of the send buffer and of the receive buffer.
    fn layout(&self, rank: usize, ranks: usize) -> [(usize, Range<usize>); 2] {
        let (placing, shift) = match self.memory {
            Memory::Mixed => (Placing::ALL[(self.placing as usize + rank) % 3], rank),
            _ => (self.placing, 0),
        };
        let size = self.dtype.size() as usize;
        let (block, (send_blocks, recv_blocks)) = (self.count * size, self.blocks(ranks));
        let [send, recv] = self.offsets.map(|at| GUARD_BYTES + (at + shift) * size);
        let (send, recv_allocation, recv) = match (placing, self.collective) {
            (Placing::Apart, _) => (send, 1, recv),
            (Placing::SideBySide, _) => (send, 0, send + send_blocks * block + recv),
            (Placing::InPlace, Collective::AllGather | Collective::Gather) => {
                (send + rank * block, 0, send)
            }
            (Placing::InPlace, Collective::ReduceScatter | Collective::Scatter) => {
                (send, 0, send + rank * block)
            }
            (Placing::InPlace, _) => (send, 0, send),
        };
        [
            (0, send..send + send_blocks * block),
            (recv_allocation, recv..recv + recv_blocks * block),
        ]
    }
}

/// A [`Case`] with its buffers on the devices.
pub struct Trial {
    case: Case,
    parts: Vec<Part>,
}

/// One rank's share of a trial.
struct Part {
    layout: [(usize, Range<usize>); 2],
    /// Each allocation, with what it must hold in the end.
    allocations: Vec<(Buffer, Vec<u8>)>,
    _windows: Vec<Window>,
}

impl Trial {
    pub fn new(case: &Case, ranks: &[Rank]) -> Self {
        let input = |rank: &Rank| reference::input(case, rank.id, ranks.len());
        let inputs: Vec<_> = ranks.iter().map(input).collect();
        let outputs = reference::outputs(case, &inputs);
        let part = |rank: &Rank| {
            let layout = case.layout(rank.id, ranks.len());
            let [(_, send), (last, recv)] = layout.clone();
            let mut images = vec![vec![POISON; send.end.max(recv.end) + GUARD_BYTES]; last + 1];
            images[0][send].copy_from_slice(&inputs[rank.id]);
            let upload = |image: Vec<u8>| (rank.npu.upload(&image).unwrap(), image);
            let mut allocations: Vec<_> = images.into_iter().map(upload).collect();
            // Where a rank gets nothing, its buffer must stay as it is.
            allocations[last].1[recv][..outputs[rank.id].len()].copy_from_slice(&outputs[rank.id]);
            let registered = match case.memory {
                Memory::Registered => &allocations[..],
                Memory::Mixed if last == 1 => &allocations[rank.id % 2..][..1],
                _ => &[],
            };
            let register = |(buffer, _): &(Buffer, _)| rank.comm.register(buffer.clone()).unwrap();
            let mut windows: Vec<_> = registered.iter().map(register).collect();
            if case.memory == Memory::Mixed && last == 0 {
                // Windows are numbered by the order of registration, so every rank needs one.
                windows.push(register(&upload(Vec::new())));
            }
            Part {
                layout,
                allocations,
                _windows: windows,
            }
        };
        let parts = ranks.iter().map(part).collect();
        Self { case: *case, parts }
    }

    /// The call, its send buffer and its receive buffer.
    pub fn arguments(&self, rank: usize) -> (Call, Slice<'_>, Slice<'_>) {
        let (case, part) = (&self.case, &self.parts[rank]);
        let [send, recv] = part.layout.clone().map(|(allocation, bytes)| {
            let bytes = part.allocations[allocation].0.slice(bytes).unwrap();
            bytes.cast(case.dtype).unwrap()
        });
        (Call::new(case.collective, case.op, case.root), send, recv)
    }

    pub fn enqueue(&self, rank: &Rank) -> Result<()> {
        self.enqueue_on(rank, &rank.stream)
    }

    pub fn enqueue_on(&self, rank: &Rank, stream: &Stream) -> Result<()> {
        let (call, send, recv) = self.arguments(rank.id);
        rank.comm.enqueue(call, send, recv, stream)
    }

    /// The first byte that is not what it must be: of a result, an input or a guard.
    pub fn first_wrong(&self) -> Option<String> {
        for (rank, part) in self.parts.iter().enumerate() {
            for (index, (buffer, expected)) in part.allocations.iter().enumerate() {
                let actual = buffer.to_vec::<u8>().unwrap();
                if actual != *expected {
                    let at = (0..).find(|&at| actual[at] != expected[at])?;
                    return Some(format!(
                        "rank {rank}, allocation {index}, byte {at}: {:#x} instead of {:#x}; \
                         the buffers are at {:?}",
                        actual[at], expected[at], part.layout
                    ));
                }
            }
        }
        None
    }

    #[track_caller]
    pub fn check(&self) {
        if let Some(wrong) = self.first_wrong() {
            let (ranks, case) = (self.parts.len(), self.case);
            panic!("{case:?} on {ranks} ranks: {wrong}");
        }
    }
}

#[test]
fn the_comparison_finds_a_missing_result_a_changed_input_and_a_touched_guard() {
    let cluster = Cluster::new(2).unwrap();
    let trial = Trial::new(&Case::new(Collective::AllGather, 3), cluster.ranks());
    assert!(trial.first_wrong().is_some());
    cluster.run(|rank| trial.enqueue(rank)).unwrap();
    let after_result = GUARD_BYTES + 2 * 3 * 4;
    for (allocation, at) in [(0, GUARD_BYTES), (1, GUARD_BYTES - 1), (1, after_result)] {
        assert_eq!(trial.first_wrong(), None);
        let byte = trial.parts[1].allocations[allocation].0.slice(at..=at);
        let byte = byte.unwrap();
        let before = byte.to_vec::<u8>().unwrap();
        byte.write(&[before[0] ^ 1]).unwrap();
        let place = format!("rank 1, allocation {allocation}, byte {at}:");
        assert!(trial.first_wrong().unwrap().starts_with(&place));
        byte.write(&before).unwrap();
    }
}
