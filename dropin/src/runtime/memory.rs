//! Allocations, and what a pointer of the program points to.
#![allow(unsafe_code)]

use std::sync::Arc;

use jumar::hal::{DeviceAddr, Span};
use zerocopy::FromZeros;

use super::Runtime;
use super::claims::{self, Use};
use super::contexts::Context;
use super::offers::{Import, Loans, Offer};
use crate::abi::constants::*;
use crate::abi::runtime::AclrtPtrAttributes;
use crate::abi::{Addr, Enum, Ptr};
use crate::process::Process;
use crate::refusal::{Result, refuse, within};

pub const PAGE: u64 = 4096;
const HUGE_PAGE: u64 = 2 << 20;
const HUGE_ABOVE: u64 = 1 << 20;
const LAST_MEMORY_KIND: Enum = 17;

/// A range of addresses that the program was given.
pub struct Block {
    pub context: Arc<Context>,
    /// As the context's device names it.
    pub span: Span,
    pub kind: Kind,
}

pub enum Kind {
    Device(Allocation),
    Pinned,
    Imported(Import),
}

pub struct Allocation {
    pub page: u64,
    pub exports: Vec<Offer>,
    pub loans: Loans,
}

impl Runtime {
    /// The block that holds `addr`, and how far into it that lies.
    pub(super) fn block_at(&mut self, addr: Addr) -> Option<(&mut Block, u64)> {
        let (start, block) = self.blocks.range_mut(..=addr.0).next_back()?;
        let offset = addr.0 - start;
        (offset < block.span.len).then_some((block, offset))
    }

    /// A range of the allocations of device `index`. It may end in the rest of the last page, which
    /// the mock does not back and so cuts off.
    pub fn device_range(&mut self, index: usize, addr: Addr, len: u64) -> Result<Span> {
        let (block, offset) = self.block_at(addr).unzip();
        let Some(Block {
            context,
            span,
            kind: Kind::Device(allocation),
        }) = block
        else {
            refuse!(
                Invalid,
                "{:#x} is not in an allocation of device memory",
                addr.0
            );
        };
        if context.device.index != index {
            refuse!(
                Invalid,
                "{:#x} belongs to another device, {}",
                addr.0,
                context.id
            );
        }
        let offset = offset.unwrap_or(0);
        if len == 0 || len > span.len.next_multiple_of(allocation.page) - offset {
            refuse!(
                Invalid,
                "{len} bytes at {:#x} are none, or leave the {span}",
                addr.0
            );
        }
        Ok(DeviceAddr(addr.0).span(len.min(span.len - offset)))
    }

    /// Checks that `len` bytes at `addr` lie in one allocation of the context's device.
    pub fn check_buffer(
        &mut self,
        context: &Context,
        name: &str,
        addr: Addr,
        len: u64,
    ) -> Result<()> {
        let Addr(at) = addr;
        match self.block_at(addr) {
            _ if at == 0 => refuse!(Null, "{name} is null"),
            _ if !addr.is_device() => refuse!(Invalid, "{name} {at:#x} is host memory"),
            None => refuse!(Invalid, "{name} {at:#x} is not allocated, or was freed"),
            Some((block, _)) if !block.context.is(context) => {
                context.check_owns(&format!("{name} {at:#x}"), &block.context)
            }
            Some((block, offset)) if len > block.span.len - offset => refuse!(
                Invalid,
                "{name} {at:#x} needs {len} bytes, but its allocation has {} from there",
                block.span.len - offset
            ),
            Some(_) => Ok(()),
        }
    }

    /// What a peer or a network engine can still reach stays, and `jumar exec` reports it.
    pub(super) fn release_blocks(&mut self, context: &Context) -> usize {
        let blocks = self
            .blocks
            .extract_if(.., |_, block| block.context.is(context));
        let release = |(_, mut block): (u64, Block)| {
            if let Kind::Device(allocation) = &mut block.kind {
                allocation
                    .exports
                    .retain_mut(|offer| offer.withdraw().is_err());
            }
            block.release()
        };
        blocks.map(release).filter(Result::is_ok).count()
    }
}

impl Block {
    pub(super) fn release(&mut self) -> Result<()> {
        match &mut self.kind {
            Kind::Imported(import) => return import.release(),
            Kind::Device(Allocation { exports, .. }) if !exports.is_empty() => {
                refuse!(
                    InUse,
                    "the {} are still exported; close the key first",
                    self.span
                )
            }
            Kind::Device(allocation) => allocation.loans.recall()?,
            Kind::Pinned => {}
        }
        // SAFETY: the mock waits out its engines, and fails the tasks that still name the memory.
        Ok(unsafe { self.context.device.hal.free(self.span) }?)
    }
}

pub fn allocate(process: &Process, pointer: Ptr<Addr>, len: u64, policy: Enum) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, pointer.out("devPtr")?);
    let page = match policy & !(ACL_MEM_TYPE_LOW_BAND_WIDTH | ACL_MEM_TYPE_HIGH_BAND_WIDTH) {
        ACL_MEM_MALLOC_HUGE_FIRST | ACL_MEM_MALLOC_HUGE_FIRST_P2P if len <= HUGE_ABOVE => PAGE,
        ACL_MEM_MALLOC_NORMAL_ONLY | ACL_MEM_MALLOC_NORMAL_ONLY_P2P => PAGE,
        ACL_MEM_MALLOC_HUGE_FIRST..=ACL_MEM_MALLOC_HUGE1G_ONLY_P2P => HUGE_PAGE,
        _ => refuse!(Invalid, "policy is {policy}, which the mock does not know"),
    };
    let span = context.device.hal.allocate(len)?;
    let kind = Kind::Device(Allocation {
        page,
        exports: Vec::new(),
        loans: Loans::default(),
    });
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

pub fn allocate_pinned(process: &Process, pointer: Ptr<Addr>, len: u64) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, pointer.out("hostPtr")?);
    let pinned = context.device.hal.allocate_pinned(len)?;
    let (host, span) = (
        pinned.host().as_ptr().expose_provenance() as u64,
        pinned.span(),
    );
    runtime.blocks.insert(
        host,
        Block {
            context,
            span,
            kind: Kind::Pinned,
        },
    );
    out.set(Addr(host));
    Ok(())
}

pub fn free(process: &Process, pointer: Addr) -> Result<()> {
    let len = (process.runtime().blocks.get(&pointer.0)).map_or(0, |block| block.span.len);
    free_block(process, pointer, "aclrtMalloc", |kind| {
        matches!(kind, Kind::Device(_))
    })?;
    claims::check(process, pointer, len, Use::Frees)
}

pub fn free_pinned(process: &Process, pointer: Addr) -> Result<()> {
    free_block(process, pointer, "aclrtMallocHost", |kind| {
        matches!(kind, Kind::Pinned)
    })
}

fn free_block(
    process: &Process,
    Addr(addr): Addr,
    maker: &str,
    fits: fn(&Kind) -> bool,
) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.current()?;
    match runtime
        .blocks
        .get_mut(&addr)
        .filter(|block| fits(&block.kind))
    {
        Some(block) => block.release()?,
        None if addr == 0 => refuse!(Null, "the pointer is null"),
        None => refuse!(Invalid, "{addr:#x} did not come from {maker}, or was freed"),
    }
    runtime.blocks.remove(&addr);
    Ok(())
}

/// Every kind of memory is the device's one, and only this process's allocations count as used.
pub fn usage(process: &Process, kind: Enum, free: Ptr<u64>, total: Ptr<u64>) -> Result<()> {
    let runtime = process.runtime();
    let (context, free, total) = (runtime.current()?, free.out("free")?, total.out("total")?);
    within("attr", kind, 0..=LAST_MEMORY_KIND)?;
    let is_own = |it: &&Block| it.context.is(&context) && matches!(it.kind, Kind::Device(_));
    let used = runtime.blocks.values().filter(is_own).map(|it| it.span.len);
    let all = process.chip().limits().memory_bytes;
    free.set(all.saturating_sub(used.sum()));
    total.set(all);
    Ok(())
}

pub fn attributes(
    process: &Process,
    pointer: Addr,
    attributes: Ptr<AclrtPtrAttributes>,
) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.current()?;
    let (out, mut found) = (
        attributes.out("attributes")?,
        AclrtPtrAttributes::new_zeroed(),
    );
    found.location.r#type = match runtime.block_at(pointer) {
        Some((
            Block {
                kind: Kind::Pinned, ..
            },
            _,
        )) => ACL_MEM_LOCATION_TYPE_HOST,
        Some((block, _)) => {
            found.location.id = block.context.id;
            if let Kind::Device(allocation) = &block.kind {
                found.page_size = allocation.page as u32;
            }
            ACL_MEM_LOCATION_TYPE_DEVICE
        }
        None => pointer
            .check_host("ptr")
            .map(|()| ACL_MEM_LOCATION_TYPE_UNREGISTERED)?,
    };
    out.set(found);
    Ok(())
}
