//! One rank's part in a case. It knows nothing of backends, of other ranks or of who calls it.

use jumar::{Buffer, Call, Communicator, Result, Slice, Stream, Window};

use super::args::Buffers;
use super::case::Case;
use super::values::Values;

/// A rank's buffers.
pub struct Part<'a> {
    case: Case,
    comm: &'a Communicator,
    stream: &'a Stream,
    /// To send from and to receive into. In place they are the same.
    buffers: [Buffer; 2],
    _windows: Vec<Window>,
}

/// A rank's call, with its arguments worked out.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    comm: &'a Communicator,
    stream: &'a Stream,
    call: Call,
    pub send: Slice<'a>,
    pub recv: Slice<'a>,
}

impl<'a> Part<'a> {
    pub fn new(case: &Case, comm: &'a Communicator, stream: &'a Stream) -> Result<Self> {
        let mut windows = Vec::new();
        let mut allocate = |len| -> Result<Buffer> {
            let buffer = comm.npu().allocate(case.dtype, len)?;
            if case.buffers == Buffers::Registered {
                windows.push(comm.register(buffer.clone())?);
            }
            Ok(buffer)
        };
        let buffers = if case.in_place {
            let whole = allocate(case.send_len().max(case.recv_len()))?;
            [whole.clone(), whole]
        } else {
            [allocate(case.send_len())?, allocate(case.recv_len())?]
        };
        Ok(Self {
            case: *case,
            comm,
            stream,
            buffers,
            _windows: windows,
        })
    }

    pub fn caller(&self) -> Result<Caller<'_>> {
        let (case, [send, recv]) = (&self.case, &self.buffers);
        let (send_block, recv_block) = match case.in_place {
            true => case.collective.in_place_blocks(self.comm.rank()),
            false => (0, 0),
        };
        let range = |block: usize, len| block * case.count..block * case.count + len;
        Ok(Caller {
            comm: self.comm,
            stream: self.stream,
            call: case.call(),
            send: send.slice(range(send_block, case.send_len()))?,
            recv: recv.slice(range(recv_block, case.recv_len()))?,
        })
    }

    /// Poisons the output with the inverse of what is due, then writes the input.
    pub fn load(&self, values: &Values) -> Result<()> {
        let (case, rank, caller) = (&self.case, self.comm.rank(), self.caller()?);
        for (index, block) in self.blocks(caller.recv).enumerate() {
            values.output(rank, index).inverted().write(block?)?;
        }
        let only_receives = case.collective.has_root() && rank != case.root;
        if case.in_place && only_receives {
            return Ok(());
        }
        for (index, block) in self.blocks(caller.send).enumerate() {
            values.input(rank, index).write(block?)?;
        }
        Ok(())
    }

    /// How many elements of the output differ from the reference.
    pub fn count_wrong(&self, values: &Values) -> Result<u64> {
        let blocks = self.blocks(self.caller()?.recv).enumerate();
        blocks
            .map(|(index, block)| values.output(self.comm.rank(), index).count_wrong(block?))
            .sum()
    }

    fn blocks<'s>(&self, slice: Slice<'s>) -> impl Iterator<Item = Result<Slice<'s>>> {
        let count = self.case.count;
        let starts = (0..slice.len()).step_by(count);
        starts.map(move |start| slice.slice(start..start + count))
    }
}

impl Caller<'_> {
    pub fn algorithm(&self) -> Result<String> {
        self.comm.algorithm_for(self.call, self.send, self.recv)
    }

    #[inline]
    pub fn enqueue(&self) -> Result<()> {
        (self.comm).enqueue(self.call, self.send, self.recv, self.stream)
    }

    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()
    }
}
