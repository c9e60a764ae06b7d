//! The calls that all ranks of a communicator make together.

use jumar_hal::{ReduceOp, Result, Slice, Stream};

use super::{Blocks, Communicator, Engine};
use crate::{Call, Collective};

impl Communicator {
    /// Enqueues `recv = op(send of every rank)`.
    pub fn all_reduce<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,
        op: ReduceOp,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::AllReduce, op, 0);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `block r of recv = send of rank r`.
    pub fn all_gather<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::AllGather, ReduceOp::Sum, 0);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `recv = op(this rank's block of send of every rank)`.
    pub fn reduce_scatter<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,
        op: ReduceOp,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::ReduceScatter, op, 0);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `block r of recv = this rank's block of send of rank r`.
    pub fn all_to_all<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::AllToAll, ReduceOp::Sum, 0);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `recv = send of root`. Only the root's `send` is read.
    pub fn broadcast<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,
        root: usize,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::Broadcast, ReduceOp::Sum, root);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `recv of root = op(send of every rank)`. Only the root's `recv` is written.
    pub fn reduce<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,
        op: ReduceOp,
        root: usize,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::Reduce, op, root);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `recv = this rank's block of send of root`. Only the root's `send` is read.
    pub fn scatter<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,

        root: usize,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::Scatter, ReduceOp::Sum, root);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `block r of recv of root = send of rank r`. Only the root's `recv` is written.
    pub fn gather<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: impl Into<Slice<'a>>,

        root: usize,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::Gather, ReduceOp::Sum, root);
        self.enqueue(call, send.into(), recv.into(), stream)
    }

    /// Enqueues `block r of recv = send of rank r`, where the blocks differ in size.
    ///
    /// All ranks give the same counts, and any displacements. Data passes through the staging area.
    pub fn all_gather_v<'a>(
        &self,
        send: impl Into<Slice<'a>>,
        recv: Blocks<'a>,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::AllGatherV, ReduceOp::Sum, 0);
        self.enqueue_varied(call, [send.into(), recv.data], recv, stream)
    }

    /// Enqueues `recv = op(this rank's block of send of every rank)`, where the blocks differ in
    /// size.
    ///
    /// All ranks give the same counts, and any displacements. Data passes through the staging area.
    pub fn reduce_scatter_v<'a>(
        &self,
        send: Blocks<'a>,
        recv: impl Into<Slice<'a>>,
        op: ReduceOp,
        stream: &Stream,
    ) -> Result<()> {
        let call = Call::new(Collective::ReduceScatterV, op, 0);
        self.enqueue_varied(call, [send.data, recv.into()], send, stream)
    }

    /// Holds `stream` until every rank's stream has got here.
    pub fn barrier(&self, stream: &Stream) -> Result<()> {
        let member = &self.member;
        self.calls
            .lock()
            .enqueue(member, [None, None], stream, |calls| {
                calls.prepare_barrier(member)
            })
    }

    /// Enqueues any collective that needs no more than two buffers. A barrier ignores them.
    ///
    /// Calls of one communicator run one after another, even on different streams.
    pub fn enqueue(
        &self,
        call: Call,
        send: Slice<'_>,
        recv: Slice<'_>,
        stream: &Stream,
    ) -> Result<()> {
        let (member, buffers) = (&self.member, [Some(send.buffer()), Some(recv.buffer())]);
        self.calls.lock().enqueue(member, buffers, stream, |calls| {
            calls.prepare(member, call, send, recv)
        })
    }

    fn enqueue_varied(
        &self,
        call: Call,
        slices: [Slice<'_>; 2],
        blocks: Blocks<'_>,
        stream: &Stream,
    ) -> Result<()> {
        let (member, buffers) = (&self.member, slices.map(|slice| Some(slice.buffer())));
        self.calls.lock().enqueue(member, buffers, stream, |calls| {
            calls.prepare_varied(member, call, slices, [blocks.counts, blocks.displacements])
        })
    }

    /// The name of the algorithm that this call would run, or why it would be refused. A call
    /// without elements runs `none`.
    pub fn algorithm_for(&self, call: Call, send: Slice<'_>, recv: Slice<'_>) -> Result<String> {
        let prepared = self.calls.lock().prepare(&self.member, call, send, recv)?;
        Ok(prepared.method().0.into())
    }

    /// The name of the algorithm of this rank's last collective, or `none` if that had no plan.
    pub fn last_algorithm(&self) -> String {
        self.calls.lock().last_method(&self.member).0.into()
    }

    /// What ran this rank's last collective: [`Engine::Ccu`], or else [`Engine::Stream`].
    ///
    /// Ask once its stream is synchronised. Before that, a rank may not have heard that another has
    /// no share of the CCU. The same holds for the names of algorithms.
    pub fn last_engine(&self) -> Engine {
        self.calls.lock().last_method(&self.member).1
    }
}
