//! One row's worth of work: a collective at one size.

use std::ops::Range;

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
    /// The elements in a block. Those of a V form have so many on average.
    pub count: usize,
    pub buffers: Buffers,
    pub in_place: bool,
}

/// Where the blocks of one buffer lie, in elements. They follow each other without gaps.
pub struct Layout {
    pub counts: Vec<usize>,
    pub displacements: Vec<usize>,
}

impl Layout {
    fn of(counts: impl Iterator<Item = usize>) -> Self {
        let counts: Vec<_> = counts.collect();
        let place = |end: &mut usize, count| Some(std::mem::replace(end, *end + count));
        Self {
            displacements: counts.iter().scan(0, place).collect(),
            counts,
        }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let blocks = self.displacements.iter().zip(&self.counts);
        blocks.map(|(&start, count)| start..start + count)
    }
}

/// Whether it runs as a batch of sends and receives, which has no plan and is never in place.
pub fn is_batch(collective: Collective) -> bool {
    matches!(collective, Collective::AllToAllV | Collective::SendRecv)
}

impl Case {
    /// The blocks in a rank's larger buffer.
    pub fn blocks(collective: Collective, ranks: usize) -> usize {
        (collective.send_blocks(ranks)).max(collective.recv_blocks(ranks))
    }

    pub fn call(&self) -> Call {
        Call::new(self.collective, self.op.unwrap_or(ReduceOp::Sum), self.root)
    }

    pub fn is_varied(&self) -> bool {
        self.collective != self.collective.uniform()
    }

    /// The ranks before and after `rank` on the ring.
    pub fn neighbours(&self, rank: usize) -> [usize; 2] {
        [rank + self.ranks - 1, rank + 1].map(|other| other % self.ranks)
    }

    /// The elements in block `index` of a buffer that has one for each rank. Those of a V form go
    /// 7/4, 0, 5/4 times the average, and two that are left over 3/2, 1/2.
    fn share(&self, index: usize) -> usize {
        let (count, in_group) = (self.count, (self.ranks - index / 3 * 3).min(3));
        match (in_group, index % 3) {
            _ if !self.is_varied() => count,
            (3, 0) => 2 * count - count / 4,
            (3, 1) => 0,
            (3, _) => count + count / 4,
            (2, 0) => 2 * count - count / 2,
            (2, _) => count / 2,
            _ => count,
        }
    }

    pub fn largest_block(&self) -> usize {
        self.share(0)
    }

    /// The send and the receive buffer of `rank`.
    pub fn layouts(&self, rank: usize) -> [Layout; 2] {
        let (collective, ranks) = (self.collective, self.ranks);
        if collective == Collective::AllToAllV {
            let between = |from, to| self.share((to + ranks - from) % ranks);
            return [
                Layout::of((0..ranks).map(|to| between(rank, to))),
                Layout::of((0..ranks).map(|from| between(from, rank))),
            ];
        }
        [collective.send_blocks(ranks), collective.recv_blocks(ranks)].map(|blocks| match blocks {
            1 => Layout::of([self.share(rank)].into_iter()),
            _ => Layout::of((0..blocks).map(|index| self.share(index))),
        })
    }

    /// The elements that hold any rank's send and receive buffer. Rank 0's are the largest.
    pub fn lens(&self) -> [usize; 2] {
        self.layouts(0).map(|layout| layout.len())
    }

    /// The size of a rank's larger buffer.
    pub fn bytes(&self) -> u64 {
        (Self::blocks(self.collective, self.ranks) * self.count) as u64 * self.dtype.size()
    }

    /// The size of all of a rank's buffers.
    pub fn allocated_bytes(&self) -> u64 {
        match self.in_place {
            true => self.bytes(),
            false => self.lens().iter().sum::<usize>() as u64 * self.dtype.size(),
        }
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
    pub fn bus_factor(&self) -> f64 {
        let others = (self.ranks - 1) as f64 / self.ranks as f64;
        match self.collective {
            Collective::AllReduce => 2.0 * others,
            Collective::Broadcast | Collective::Reduce | Collective::SendRecv => 1.0,
            _ => others,
        }
    }
}
