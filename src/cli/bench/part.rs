//! One rank's part in a case. It knows nothing of backends, of other ranks or of who calls it.

use jumar::{
    Blocks, Buffer, Call, Collective, Communicator, Result, Slice, Stream, Transfer, Window,
};

use super::args::Buffers;
use super::case::{Case, Layout};
use super::values::Values;

/// A rank's buffers.
pub struct Part<'a> {
    case: Case,
    comm: &'a Communicator,
    stream: &'a Stream,
    /// To send from and to receive into. In place they are the same.
    buffers: [Buffer; 2],
    layouts: [Layout; 2],
    _windows: Vec<Window>,
}

/// A rank's call, with its arguments worked out.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    part: &'a Part<'a>,
    call: Call,
    pub send: Slice<'a>,
    pub recv: Slice<'a>,
}

impl<'a> Part<'a> {
    pub fn new(case: &Case, comm: &'a Communicator, stream: &'a Stream) -> Result<Self> {
        let mut windows = Vec::new();
        let mut allocate = |len: usize| -> Result<Buffer> {
            // Only a buffer with an address of its own can be registered.
            let buffer = comm.npu().allocate(case.dtype, len.max(1))?;
            if case.buffers == Buffers::Registered {
                windows.push(comm.register(buffer.clone())?);
            }
            Ok(buffer)
        };
        let [send_len, recv_len] = case.lens();
        let buffers = if case.in_place {
            let whole = allocate(send_len.max(recv_len))?;
            [whole.clone(), whole]
        } else {
            [allocate(send_len)?, allocate(recv_len)?]
        };
        Ok(Self {
            case: *case,
            comm,
            stream,
            buffers,
            layouts: case.layouts(comm.rank()),
            _windows: windows,
        })
    }

    pub fn caller(&self) -> Result<Caller<'_>> {
        let (case, [send, recv], [sent, received]) = (&self.case, &self.buffers, &self.layouts);
        let (send_block, recv_block) = match case.in_place {
            true => case.collective.in_place_blocks(self.comm.rank()),
            false => (0, 0),
        };
        // In place, the smaller buffer is a block of the other.
        let range = |own: &Layout, other: &Layout, block: usize| {
            let start = other.displacements.get(block).copied().unwrap_or(0);
            start..start + own.len()
        };
        Ok(Caller {
            part: self,
            call: case.call(),
            send: send.slice(range(sent, received, send_block))?,
            recv: recv.slice(range(received, sent, recv_block))?,
        })
    }

    /// Poisons the output with the inverse of what is due, then writes the input.
    pub fn load(&self, values: &Values) -> Result<()> {
        let (case, rank, caller) = (&self.case, self.comm.rank(), self.caller()?);
        let [sent, received] = &self.layouts;
        for (index, block) in received.blocks().enumerate() {
            values
                .output(rank, index)
                .inverted()
                .write(caller.recv.slice(block)?)?;
        }
        if case.in_place && case.collective.only_root_sends() && rank != case.root {
            return Ok(());
        }
        for (index, block) in sent.blocks().enumerate() {
            values.input(rank, index).write(caller.send.slice(block)?)?;
        }
        Ok(())
    }

    /// How many elements of the output differ from the reference. Where nothing is due, what was
    /// loaded must be untouched.
    pub fn count_wrong(&self, values: &Values) -> Result<u64> {
        let (case, rank, recv) = (&self.case, self.comm.rank(), self.caller()?.recv);
        let is_due = !case.collective.only_root_receives() || rank == case.root;
        let (input_block, _) = case.collective.in_place_blocks(rank);
        let wrong = |(index, block)| match values.output(rank, index) {
            due if is_due => due.count_wrong(recv.slice(block)?),
            _ if case.in_place && index == input_block => {
                values.input(rank, 0).count_wrong(recv.slice(block)?)
            }
            due => due.inverted().count_wrong(recv.slice(block)?),
        };
        self.layouts[1].blocks().enumerate().map(wrong).sum()
    }

    /// The name of what the last call ran, and on what.
    pub fn last_method(&self) -> (String, jumar::Engine) {
        (self.comm.last_algorithm(), self.comm.last_engine())
    }
}

impl Caller<'_> {
    #[inline]
    pub fn enqueue(&self) -> Result<()> {
        let Self {
            part,
            call,
            send,
            recv,
        } = *self;
        let (comm, stream, case) = (part.comm, part.stream, &part.case);
        let blocks = |data, side: usize| {
            let layout = &part.layouts[side];
            Blocks::new(data, &layout.counts, &layout.displacements)
        };
        match (case.collective, case.op) {
            (Collective::AllGatherV, _) => comm.all_gather_v(send, blocks(recv, 1), stream),
            (Collective::ReduceScatterV, Some(op)) => {
                comm.reduce_scatter_v(blocks(send, 0), recv, op, stream)
            }
            (Collective::AllToAllV, _) => {
                comm.all_to_all_v(blocks(send, 0), blocks(recv, 1), stream)
            }
            (Collective::SendRecv, _) => {
                let [before, after] = case.neighbours(comm.rank());
                let ring = [Transfer::send(send, after), Transfer::recv(recv, before)];
                comm.batch_send_recv(&ring, stream)
            }
            (Collective::Barrier, _) => comm.barrier(stream),
            _ => comm.enqueue(call, send, recv, stream),
        }
    }

    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        self.part.stream.synchronize()
    }
}
