//! The operators that all ranks call. Each checks its arguments in the vendor's order.
#![allow(clippy::too_many_arguments, reason = "the vendor's signatures")]

use jumar::{Chip, Collective, ReduceOp};

use super::call::{Call, Layout, check_count};
use super::types::{moved, reduced};
use crate::abi::{Addr, Enum, Ptr};
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Result, refuse};

/// The arguments of a collective whose blocks all have one size.
struct Uniform {
    collective: Collective,
    send: Addr,
    recv: Addr,
    count: u64,
    dtype: Enum,
    op: Option<Enum>,
    root: u32,
}

impl Uniform {
    fn new(collective: Collective, send: Addr, recv: Addr, count: u64, dtype: Enum) -> Self {
        Self {
            collective,
            send,
            recv,
            count,
            dtype,
            op: None,
            root: 0,
        }
    }

    fn launch(self, process: &'static Process, comm: Handle, stream: Handle) -> Result<()> {
        use Collective::*;
        let collective = self.collective;
        if self.count == 0 {
            return Ok(());
        }
        let [send_name, recv_name] = match collective {
            Broadcast => ["buf"; 2],
            _ => ["sendBuf", "recvBuf"],
        };
        let buffers = [(send_name, self.send), (recv_name, self.recv)];
        let needed = &buffers[usize::from(collective == Scatter)..];
        let mut call = Call::open(process, comm, stream, needed)?;
        if collective != Reduce {
            call.check_rank("root", self.root)?;
        }
        let count = check_count("the count", self.count)?;
        let (dtype, op) = match self.op {
            Some(op) => reduced(call.chip, collective, self.dtype, op)?,
            None => (moved(call.chip, self.dtype)?, ReduceOp::Sum),
        };
        let root = call.check_rank("root", self.root)?;
        let (ranks, is_root) = (call.ranks(), call.rank() == root);
        let (sent, received) = match collective {
            AllGather => (1, ranks),
            ReduceScatter => (ranks, 1),
            AllToAll => (ranks, ranks),
            Scatter => (if is_root { ranks } else { 0 }, 1),
            Reduce => (1, usize::from(is_root)),
            _ => (1, 1),
        };
        let send = call.data(send_name, self.send, sent * count, dtype)?;
        let recv = call.data(recv_name, self.recv, received * count, dtype)?;
        let recv = recv.written_if(!(collective == Broadcast && is_root));
        let what = format_args!("{collective} of {count} {dtype}");
        call.launch(what, move |comm, on| {
            let call = jumar::Call::new(collective, op, root);
            comm.enqueue(call, send.on(on)?, recv.on(on)?, &on.stream)
        })
    }
}

pub fn all_reduce(
    process: &'static Process,
    send: Addr,
    recv: Addr,
    count: u64,
    dtype: Enum,
    op: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let mut call = Uniform::new(Collective::AllReduce, send, recv, count, dtype);
    call.op = Some(op);
    call.launch(process, comm, stream)
}

pub fn reduce(
    process: &'static Process,
    send: Addr,
    recv: Addr,
    count: u64,
    dtype: Enum,
    op: Enum,
    root: u32,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let mut call = Uniform::new(Collective::Reduce, send, recv, count, dtype);
    (call.op, call.root) = (Some(op), root);
    call.launch(process, comm, stream)
}

pub fn reduce_scatter(
    process: &'static Process,
    send: Addr,
    recv: Addr,
    count: u64,
    dtype: Enum,
    op: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let mut call = Uniform::new(Collective::ReduceScatter, send, recv, count, dtype);
    call.op = Some(op);
    call.launch(process, comm, stream)
}

pub fn broadcast(
    process: &'static Process,
    data: Addr,
    count: u64,
    dtype: Enum,
    root: u32,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let call = Uniform::new(Collective::Broadcast, data, data, count, dtype);
    Uniform { root, ..call }.launch(process, comm, stream)
}

pub fn scatter(
    process: &'static Process,
    send: Addr,
    recv: Addr,
    count: u64,
    dtype: Enum,
    root: u32,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let call = Uniform::new(Collective::Scatter, send, recv, count, dtype);
    Uniform { root, ..call }.launch(process, comm, stream)
}

pub fn all_gather(
    process: &'static Process,
    send: Addr,
    recv: Addr,
    count: u64,
    dtype: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    Uniform::new(Collective::AllGather, send, recv, count, dtype).launch(process, comm, stream)
}

pub fn all_to_all(
    process: &'static Process,
    send: Addr,
    count: u64,
    dtype: Enum,
    recv: Addr,
    recv_count: u64,
    recv_type: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    if count != recv_count {
        refuse!(
            Invalid,
            "EI0003: sendCount is {count}, but recvCount {recv_count}"
        );
    }
    if count > 0 {
        check_exchange([send, recv], [dtype, recv_type])?;
    }
    Uniform::new(Collective::AllToAll, send, recv, count, dtype).launch(process, comm, stream)
}

pub fn barrier(process: &'static Process, comm: Handle, stream: Handle) -> Result<()> {
    let call = Call::open(process, comm, stream, &[])?;
    call.launch(format_args!("barrier"), |comm, on| comm.barrier(&on.stream))
}

pub fn all_gather_v(
    process: &'static Process,
    send: Addr,
    count: u64,
    recv: Addr,
    counts: Ptr<u64>,
    displacements: Ptr<u64>,
    dtype: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let mut call = Call::open(process, comm, stream, &[])?;
    let layout = call.layout([("recvCounts", counts), ("recvDispls", displacements)])?;
    if layout.extent() == 0 && count == 0 {
        return Ok(());
    }
    let (count, dtype) = (check_count("sendCount", count)?, moved(call.chip, dtype)?);
    check_servers(&call)?;
    let send = call.data("sendBuf", send, count, dtype)?;
    let recv = call
        .data("recvBuf", recv, layout.extent(), dtype)?
        .written_if(true);
    call.launch(
        format_args!("all-gather-v of {count} {dtype}"),
        move |comm, on| comm.all_gather_v(send.on(on)?, layout.of(recv, on)?, &on.stream),
    )
}

pub fn reduce_scatter_v(
    process: &'static Process,
    send: Addr,
    counts: Ptr<u64>,
    displacements: Ptr<u64>,
    recv: Addr,
    count: u64,
    dtype: Enum,
    op: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let mut call = Call::open(process, comm, stream, &[])?;
    let layout = call.layout([("sendCounts", counts), ("sendDispls", displacements)])?;
    if layout.extent() == 0 && count == 0 {
        return Ok(());
    }
    let count = check_count("recvCount", count)?;
    let (dtype, op) = reduced(call.chip, Collective::ReduceScatterV, dtype, op)?;
    check_servers(&call)?;
    let send = call.data("sendBuf", send, layout.extent(), dtype)?;
    let recv = call.data("recvBuf", recv, count, dtype)?.written_if(true);
    call.launch(
        format_args!("reduce-scatter-v of {count} {dtype}"),
        move |comm, on| comm.reduce_scatter_v(layout.of(send, on)?, recv.on(on)?, op, &on.stream),
    )
}

pub fn all_to_all_v(
    process: &'static Process,
    send: Addr,
    send_counts: Ptr<u64>,
    send_displacements: Ptr<u64>,
    dtype: Enum,
    recv: Addr,
    recv_counts: Ptr<u64>,
    recv_displacements: Ptr<u64>,
    recv_type: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let call = Call::open(process, comm, stream, &[])?;
    let sent = call.layout([("sendCounts", send_counts), ("sdispls", send_displacements)])?;
    let received = call.layout([("recvCounts", recv_counts), ("rdispls", recv_displacements)])?;
    exchange(call, [send, recv], [dtype, recv_type], [sent, received])
}

pub fn all_to_all_vc(
    process: &'static Process,
    send: Addr,
    matrix: Ptr<u64>,
    dtype: Enum,
    recv: Addr,
    recv_type: Enum,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let call = Call::open(process, comm, stream, &[])?;
    let (rank, ranks) = (call.rank(), call.ranks());
    let line = |first, step: usize| {
        let count = |peer| {
            let count = matrix.at(first + peer * step).read("sendCountMatrix")?;
            check_count("a count of sendCountMatrix", count)
        };
        (0..ranks)
            .map(count)
            .collect::<Result<_>>()
            .map(Layout::packed)
    };
    let layouts = [line(rank * ranks, 1)?, line(rank, ranks)?];
    exchange(call, [send, recv], [dtype, recv_type], layouts)
}

fn exchange(
    mut call: Call,
    [send, recv]: [Addr; 2],
    dtypes: [Enum; 2],
    [sent, received]: [Layout; 2],
) -> Result<()> {
    check_exchange([send, recv], dtypes)?;
    let dtype = moved(call.chip, dtypes[0])?;
    let send = call.data("sendBuf", send, sent.extent(), dtype)?;
    let recv = call
        .data("recvBuf", recv, received.extent(), dtype)?
        .written_if(true);
    call.launch(format_args!("all-to-all-v of {dtype}"), move |comm, on| {
        comm.all_to_all_v(sent.of(send, on)?, received.of(recv, on)?, &on.stream)
    })
}

fn check_exchange([send, recv]: [Addr; 2], [sent, received]: [Enum; 2]) -> Result<()> {
    if send == recv && send.0 != 0 {
        refuse!(
            Invalid,
            "EI0003: sendBuf and recvBuf are both {:#x}, and must differ",
            send.0
        );
    }
    if sent != received {
        refuse!(
            Invalid,
            "EI0003: sendType is {sent}, but recvType {received}"
        );
    }
    Ok(())
}

/// Where the 910 family has all-gather-v and reduce-scatter-v.
fn check_servers(call: &Call) -> Result<()> {
    let servers = call.target.comm.topology.placement().servers();
    let (count, first) = (servers.len(), servers[0].ranks.len());
    let unequal = servers
        .iter()
        .map(|it| it.ranks.len())
        .find(|&ranks| ranks != first);
    match (call.chip, unequal) {
        (Chip::Ascend910_93, _) if count > 1 => {
            refuse!(
                Unsupported,
                "the ranks are on {count} servers, and the 910_93 does this on one"
            )
        }
        (Chip::Ascend910B, Some(other)) => refuse!(
            Unsupported,
            "one server has {first} ranks and another {other}, and the 910B needs as many on each"
        ),
        _ => Ok(()),
    }
}
