//! One row's worth of work: a collective at one size.

use jumar::{Call, Collective, DataType, ReduceOp};

use super::args::Buffers;

/// All that a rank needs to know to take part, but for its own number.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub collective: Collective,
    pub dtype: DataType,
    /// `None` where the collective does not reduce.
    pub op: Option<ReduceOp>,
    pub root: usize,
    pub ranks: usize,
    /// The elements in a block.
    pub count: usize,
    pub buffers: Buffers,
    pub in_place: bool,
}

impl Case {
    /// The blocks in a rank's larger buffer.
    pub fn blocks(collective: Collective, ranks: usize) -> usize {
        (collective.send_blocks(ranks)).max(collective.recv_blocks(ranks))
    }

    pub fn call(&self) -> Call {
        Call::new(self.collective, self.op.unwrap_or(ReduceOp::Sum), self.root)
    }

    pub fn send_len(&self) -> usize {
        self.count * self.collective.send_blocks(self.ranks)
    }

    pub fn recv_len(&self) -> usize {
        self.count * self.collective.recv_blocks(self.ranks)
    }

    /// The size of a rank's larger buffer.
    pub fn bytes(&self) -> u64 {
        self.send_len().max(self.recv_len()) as u64 * self.dtype.size()
    }

    /// The size of all of a rank's buffers.
    pub fn allocated_bytes(&self) -> u64 {
        match self.in_place {
            true => self.bytes(),
            false => (self.send_len() + self.recv_len()) as u64 * self.dtype.size(),
        }
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
    pub fn bus_factor(&self) -> f64 {
        let others = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.collective {
            Collective::AllReduce => 2.0 * others,
            Collective::Broadcast => 1.0,
            _ => others,
        }
    }
}
