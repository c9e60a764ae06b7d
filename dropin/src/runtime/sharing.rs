//! Keys for memory.

use super::Runtime;
use super::memory::{Block, Kind};
use super::offers::{Import, Key, Offer};
use crate::abi::constants::*;
use crate::abi::runtime::AclrtServerPid;
use crate::abi::{Addr, Char, Ptr};
use crate::process::Process;
use crate::refusal::{Result, one_of, refuse};

impl Runtime {
    /// The exports of an allocation, and which of them has `key`.
    fn export(&mut self, key: Key) -> Result<(&mut Vec<Offer>, usize)> {
        let context = self.current()?;
        let found = self.blocks.values_mut().find_map(|block| {
            let Kind::Device(allocation) = &mut block.kind else {
                return None;
            };
            let index = allocation
                .exports
                .iter()
                .position(|offer| offer.key == key)?;
            block
                .context
                .is(&context)
                .then_some((&mut allocation.exports, index))
        });
        match found {
            Some(found) => Ok(found),
            None => refuse!(Invalid, "the key is not open on device {}", context.id),
        }
    }

    /// Where this process has mapped `key`.
    fn import(&self, key: Key) -> Option<&Block> {
        self.blocks.values().find(|block| match &block.kind {
            Kind::Imported(import) => import.key == Some(key),
            _ => false,
        })
    }
}

pub fn export(
    process: &Process,
    pointer: Addr,
    len: u64,
    key: Ptr<Char>,
    key_len: u64,
    flags: u64,
) -> Result<()> {
    const FOR_ANYONE: u64 = ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION;
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, Key::buffer(key, key_len)?);
    one_of("flags", flags, &[0, FOR_ANYONE])?;
    let span = runtime.device_range(context.device.index, pointer, len)?;
    let Some((
        Block {
            kind: Kind::Device(allocation),
            ..
        },
        offset,
    )) = runtime.block_at(pointer)
    else {
        refuse!(Internal, "the {span} have no allocation");
    };
    if offset % allocation.page != 0 {
        refuse!(
            Code(ACL_ERROR_RT_ADDR_UNALIGNED),
            "{:#x} does not start a page of {} bytes",
            pointer.0,
            allocation.page
        );
    }
    let mut offer = Offer::open(process, &context, || context.device.raw.offer_memory(span))?;
    let published = offer.publish(out, flags == FOR_ANYONE);
    allocation.exports.push(offer);
    published
}

pub fn grant(process: &Process, key: Ptr<Char>, pids: Ptr<i32>, count: u64) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.current()?;
    let (exports, index) = runtime.export(Key::read(key)?)?;
    exports[index].grant_near(pids, count)
}

pub fn grant_across(
    process: &Process,
    key: Ptr<Char>,
    servers: Ptr<AclrtServerPid>,
    count: u64,
) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.current()?;
    let (exports, index) = runtime.export(Key::read(key)?)?;
    exports[index].grant_far(process, servers, count)
}

pub fn import(process: &Process, pointer: Ptr<Addr>, key: Ptr<Char>, flags: u64) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out, key) = (runtime.current()?, pointer.out("devPtr")?, Key::read(key)?);
    one_of(
        "flags",
        flags,
        &[0, ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS],
    )?;
    if let Some(block) = runtime.import(key) {
        refuse!(
            Code(ACL_ERROR_RT_IPC_ERROR),
            "this process has imported the key already, on device {}",
            block.context.id
        );
    }
    let import = Import::open(process, &context, key, false, flags != 0)?;
    let (span, kind) = (import.mapping.span, Kind::Imported(import));
    runtime.blocks.insert(
        span.addr.0,
        Block {
            context,
            span,
            kind,
        },
    );
    out.set(Addr(span.addr.0));
    Ok(())
}

/// Ends this device's import of the key, or else its export.
pub fn close(process: &Process, key: Ptr<Char>) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, key) = (runtime.current()?, Key::read(key)?);
    let own = runtime.import(key).filter(|it| it.context.is(&context));
    if let Some(addr) = own.map(|block| block.span.addr.0)
        && let Some(mut block) = runtime.blocks.remove(&addr)
    {
        return block.release();
    }
    let (exports, index) = runtime.export(key)?;
    exports[index].withdraw()?;
    exports.swap_remove(index);
    Ok(())
}
