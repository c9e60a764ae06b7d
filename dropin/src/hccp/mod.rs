//! HCCP, the network service of a device. Its calls need no context.

pub mod ccu;
mod ccu_commands;
pub mod jetties;
pub mod paths;
pub mod ports;
pub mod queue_pairs;
pub mod rdma;
pub mod segments;
pub mod service;
pub mod ub_posts;

use std::collections::BTreeMap;

use jumar::hal::{Access, DeviceAddr, Span};
use jumar::mock::{RawSendQueue, RegisterBlock};
use jumar::tables::{SLOT_BYTES, Slot, slot_to_bytes};

use crate::abi::Addr;
use crate::handles::Table;
use crate::process::{Device, Process};
use crate::refusal::{Result, refuse};

/// What this process holds of the service, on all devices.
#[derive(Default)]
pub struct Hccp {
    addresses: Option<service::Addresses>,
    /// By the machine's number of the device: whether asynchronous calls are enabled.
    attached: BTreeMap<usize, bool>,

    ports: Table<ports::Port>,
    completion_queues: Table<jetties::CompletionQueue>,
    jetties: Table<jetties::Jetty>,
    remote_jetties: Table<jetties::RemoteJetty>,
    token_ids: Table<segments::TokenId>,
    segments: Table<segments::Segment>,
    remote_segments: Table<segments::RemoteSegment>,
    requests: Table<paths::Request>,
    lines: Table<ccu::Line>,

    nics: Table<rdma::Nic>,
    regions: Table<rdma::Region>,
    queue_pairs: Table<queue_pairs::QueuePair>,
}

/// Refuses to close `what` before the things that were made from it.
fn check_unused(what: &str, users: &[(&str, bool)]) -> Result<()> {
    match users.iter().find(|(_, exists)| *exists) {
        Some((user, _)) => refuse!(InUse, "the {what} still has {user}"),
        None => Ok(()),
    }
}

/// What peers may do, if anything.
fn remote_access(may_read: bool, may_write: bool) -> Option<Access> {
    match (may_read, may_write) {
        (true, true) => Some(Access::ReadWrite),
        (true, false) => Some(Access::Read),
        (false, true) => Some(Access::Write),
        (false, false) => None,
    }
}

/// A range of the device's memory, of its notifies or of a CCU die's window.
fn registrable(process: &Process, device: &Device, addr: u64, len: u64) -> Result<Span> {
    let span = DeviceAddr(addr).span(len);
    let tables = [RegisterBlock::Notifies, RegisterBlock::CountingNotifies].into_iter();
    match tables
        .filter_map(|block| device.raw.register_span(block))
        .chain(device.raw.ccu_windows())
        .any(|table| table.overlaps(span))
    {
        true => Ok(span),
        false => process
            .runtime()
            .device_range(device.index, Addr(addr), len),
    }
}

/// Fills the slot that comes after `posted` others.
#[allow(unsafe_code)]
fn write_slot(device: &Device, ring: RawSendQueue, posted: u64, slot: &Slot) -> Result<()> {
    let addr = ring
        .sq
        .offset(posted % u64::from(ring.slots) * SLOT_BYTES as u64);
    // SAFETY: the callers have seen the engine pass this slot, and no doorbell covers it yet.
    Ok(unsafe { device.raw.write(addr, &slot_to_bytes(slot)) }?)
}

/// The owner bit of that slot.
fn owner_bit(ring: RawSendQueue, posted: u64) -> bool {
    posted & u64::from(ring.slots) == 0
}

/// The element type that both network engines call `code`.
fn reduce_type(code: u8) -> Result<jumar::DataType> {
    use jumar::DataType::*;
    match [I8, I16, I32, U8, U16, U32, F16, F32, Bf16].get(usize::from(code)) {
        Some(&dtype) => Ok(dtype),
        None => refuse!(Unsupported, "the mock reduces no type {code}"),
    }
}
