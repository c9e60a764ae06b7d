//! Sends and receives, alone and in batches.

use std::cmp::Reverse;

use jumar::{Chip, Transfer};

use super::call::{Call, Data, Target, check_count};
use super::groups;
use super::types::moved;
use crate::abi::constants::*;
use crate::abi::hccl::HcclSendRecvItem;
use crate::abi::{Addr, Enum, Ptr};
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Result, one_of, refuse};

const MAX_ITEMS: u64 = 1 << 20;

/// A send or a receive that has passed its checks.
pub(super) struct Item {
    is_send: bool,
    peer: usize,
    data: Data,
}

impl Item {
    fn new(call: &mut Call, item: &HcclSendRecvItem) -> Result<Self> {
        one_of("sendRecvType", item.send_recv_type, &[HCCL_SEND, HCCL_RECV])?;
        let (count, is_send) = (
            check_count("the count", item.count)?,
            item.send_recv_type == HCCL_SEND,
        );
        let dtype = moved(call.chip, item.data_type)?;
        Ok(Self {
            is_send,
            peer: call.check_rank("the peer", item.remote_rank)?,
            data: call
                .data(
                    if is_send { "sendBuf" } else { "recvBuf" },
                    item.buf,
                    count,
                    dtype,
                )?
                .written_if(!is_send),
        })
    }
}

pub(super) fn run(target: &Target, items: &[Item]) -> Result<()> {
    target.run(|comm, on| {
        let transfer = |item: &Item| match item.is_send {
            true => Ok(Transfer::send(item.data.on(on)?, item.peer)),
            false => Ok(Transfer::recv(item.data.on(on)?, item.peer)),
        };
        let transfers = items
            .iter()
            .map(transfer)
            .collect::<jumar::Result<Vec<_>>>()?;
        comm.batch_send_recv(&transfers, &on.stream)
    })
}

pub fn send(
    process: &'static Process,
    buf: Addr,
    count: u64,
    data_type: Enum,
    remote_rank: u32,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let item = HcclSendRecvItem {
        send_recv_type: HCCL_SEND,
        buf,
        count,
        data_type,
        remote_rank,
    };
    single(process, &item, comm, stream)
}

pub fn recv(
    process: &'static Process,
    buf: Addr,
    count: u64,
    data_type: Enum,
    remote_rank: u32,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    let item = HcclSendRecvItem {
        send_recv_type: HCCL_RECV,
        buf,
        count,
        data_type,
        remote_rank,
    };
    single(process, &item, comm, stream)
}

fn single(
    process: &'static Process,
    given: &HcclSendRecvItem,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    if given.count == 0 {
        return Ok(());
    }
    let mut call = Call::open(process, comm, stream, &[("the buffer", given.buf)])?;
    let item = Item::new(&mut call, given)?;
    let (peer, count) = (item.peer, given.count);
    if peer == call.rank() && !groups::is_open() {
        refuse!(
            Unsupported,
            "the peer is rank {peer} itself, which needs a batch or a group"
        );
    }
    let way = if item.is_send {
        "send to"
    } else {
        "receive from"
    };
    let target = call.accept(format_args!("{way} rank {peer} of {count} elements"));
    match groups::is_open() {
        true => groups::add_transfer(target, item),
        false => run(&target, &[item]),
    }
}

/// Like a lone send or receive, an item with no elements needs no partner.
pub fn batch(
    process: &'static Process,
    list: Ptr<HcclSendRecvItem>,
    count: u32,
    comm: Handle,
    stream: Handle,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    if groups::is_open() {
        refuse!(
            Unsupported,
            "a group holds no batches: call HcclSend and HcclRecv in it"
        );
    }
    let list = list.read_list("sendRecvInfo", count.into(), MAX_ITEMS)?;
    let (mut call, mut items) = (Call::open(process, comm, stream, &[])?, Vec::new());
    let mut list = Vec::from_iter(list.iter().enumerate().filter(|(_, item)| item.count > 0));
    if call.chip == Chip::Ascend950 {
        // So items with one peer pair by size and type, and only ties by position.
        list.sort_by_key(|(_, item)| Reverse((item.count, item.data_type)));
    }
    for (index, item) in list {
        let item = Item::new(&mut call, item);
        items.push(item.map_err(|it| {
            it.cause
                .because(format_args!("item {index}: {}", it.reason))
        })?);
    }
    run(
        &call.accept(format_args!("batch of {count} sends and receives")),
        &items,
    )
}
