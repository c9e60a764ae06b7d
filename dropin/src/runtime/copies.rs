//! Copies and reduces.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use jumar::hal::{DeviceAddr, Reduction, Span, Task};
use jumar::{DataType, ReduceOp};

use super::claims::{self, Use};
use super::contexts::Context;
use super::memory::{Block, Kind};
use super::streams::Stream;
use crate::abi::constants::*;
use crate::abi::{Addr, Enum};
use crate::entry;
use crate::handles::Handle;
use crate::process::Process;
use crate::refusal::{Result, refuse, within};

const FILL_BYTES: u64 = 1 << 18;

/// A copy between the host and device memory that the host makes itself.
struct HostCopy {
    owner: Arc<Context>,
    device: Span,
    host: Addr,
    is_upload: bool,
}

impl HostCopy {
    fn new(process: &Process, to: Addr, from: Addr, len: u64) -> Result<Self> {
        let is_upload = to.is_device();
        let (device, host) = if is_upload { (to, from) } else { (from, to) };
        if is_imported(process, device) {
            refuse!(
                Invalid,
                "{:#x} is imported, so the host cannot copy it",
                device.0
            );
        }
        let owner = owner_of(process, device, len)?;
        Ok(Self {
            owner,
            device: DeviceAddr(device.0).span(len),
            host,
            is_upload,
        })
    }

    fn run(&self) -> Result<()> {
        let (hal, span) = (&self.owner.device.hal, self.device);
        // SAFETY: the C caller passed the host's buffer with this length, and answers for races.
        let copied = unsafe {
            match self.is_upload {
                true => self
                    .host
                    .with_source(span.len, |bytes| hal.upload(bytes, span)),
                false => self
                    .host
                    .with_bytes(span.len, |bytes| hal.download(span, bytes)),
            }
        };
        Ok(copied?)
    }
}

/// The context of the block that holds the whole range.
fn owner_of(process: &Process, addr: Addr, len: u64) -> Result<Arc<Context>> {
    match process.runtime().block_at(addr) {
        Some((block, offset)) if len <= block.span.len - offset => Ok(Arc::clone(&block.context)),
        Some((block, _)) => refuse!(
            Invalid,
            "{len} bytes at {:#x} leave the {}",
            addr.0,
            block.span
        ),
        None => refuse!(Invalid, "{:#x} is not allocated, or was freed", addr.0),
    }
}

fn is_imported(process: &Process, addr: Addr) -> bool {
    let mut runtime = process.runtime();
    runtime
        .block_at(addr)
        .is_some_and(|(block, _)| matches!(block.kind, Kind::Imported(_)))
}

fn check_ends(process: &Process, to: Addr, room: u64, from: Addr, len: u64) -> Result<()> {
    if len > room {
        refuse!(Invalid, "count is {len}, but destMax only {room}");
    }
    within("count", len, 1..=process.chip().limits().memory_bytes)?;
    for (name, addr) in [("dst", to), ("src", from)] {
        if addr.0 == 0 {
            refuse!(Null, "{name} is null");
        }
        if let Some((
            Block {
                kind: Kind::Pinned,
                span,
                ..
            },
            offset,
        )) = process.runtime().block_at(addr)
            && len > span.len - offset
        {
            refuse!(
                Invalid,
                "{len} bytes at {name} leave its {} bytes of pinned memory",
                span.len
            );
        }
    }
    Ok(())
}

/// The address by which the device of `context` reaches `addr`, if it does.
///
/// A device address that is not allocated is passed on, and fails when its task runs.
fn reach(process: &Process, context: &Arc<Context>, addr: Addr) -> Result<Option<DeviceAddr>> {
    let mut runtime = process.runtime();
    let Some((block, offset)) = runtime.block_at(addr) else {
        return Ok(addr.is_device().then_some(DeviceAddr(addr.0)));
    };
    let start = match &mut block.kind {
        _ if block.context.is(context) => block.span.addr,
        Kind::Pinned => return Ok(None),
        Kind::Imported(_) => return context.check_owns("import", &block.context).map(|()| None),
        Kind::Device(allocation) => {
            let offer = || block.context.device.raw.offer_memory(block.span);
            allocation
                .loans
                .lend(&block.context, context, offer)?
                .span
                .addr
        }
    };
    Ok(Some(start.offset(offset)))
}

fn check_kind(process: &Process, kind: Enum, to: Addr, from: Addr) -> Result<()> {
    let ends = (from.is_device(), to.is_device());
    let expected = match kind {
        ACL_MEMCPY_DEFAULT => ends,
        ACL_MEMCPY_HOST_TO_HOST => (false, false),
        ACL_MEMCPY_HOST_TO_DEVICE | ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE => (false, true),
        ACL_MEMCPY_DEVICE_TO_HOST => (true, false),
        ACL_MEMCPY_DEVICE_TO_DEVICE
        | ACL_MEMCPY_INNER_DEVICE_TO_DEVICE
        | ACL_MEMCPY_INTER_DEVICE_TO_DEVICE => (true, true),
        _ => refuse!(Invalid, "kind is {kind}, but must be from 0 to 7"),
    };
    if ends != expected {
        let [from, to] =
            [ends.0, ends.1].map(|is_device| if is_device { "device" } else { "host" });
        refuse!(
            Invalid,
            "kind is {kind}, but the pointers lead from {from} to {to}"
        );
    }
    if (kind == ACL_MEMCPY_DEFAULT || ends != (true, true))
        && (is_imported(process, to) || is_imported(process, from))
    {
        refuse!(
            Invalid,
            "imported memory can only be copied as ACL_MEMCPY_DEVICE_TO_DEVICE"
        );
    }
    Ok(())
}

/// The pointers decide the direction.
pub fn copy(
    process: &'static Process,
    to: Addr,
    room: u64,
    from: Addr,
    len: u64,
    kind: Enum,
) -> Result<()> {
    let context = process.runtime().current()?;
    within(
        "kind",
        kind,
        ACL_MEMCPY_HOST_TO_HOST..=ACL_MEMCPY_INTER_DEVICE_TO_DEVICE,
    )?;
    if len == 0 {
        return Ok(());
    }
    check_ends(process, to, room, from, len)?;
    match (from.is_device(), to.is_device()) {
        (true, true) => {
            for addr in [to, from] {
                owner_of(process, addr, len)?;
            }
            let task = device_task(process, &context, to, from, len, None)?;
            Stream::run_once(process, context, task)?;
        }
        (false, false) => {
            let [from, to] =
                [from, to].map(|addr| std::ptr::with_exposed_provenance_mut::<u8>(addr.0 as usize));
            // SAFETY: the C caller passed both buffers with this length.
            unsafe { std::ptr::copy(from, to, len as usize) };
        }
        _ => HostCopy::new(process, to, from, len)?.run()?,
    }
    claims::check(process, from, len, Use::Reads)?;
    claims::check(process, to, len, Use::Writes)
}

pub fn fill(process: &'static Process, to: Addr, room: u64, value: i32, len: u64) -> Result<()> {
    process.runtime().current()?;
    if len == 0 {
        return Ok(());
    }
    check_ends(process, to, room, to, len)?;
    if !to.is_device() {
        // SAFETY: the C caller passed the buffer with this length.
        unsafe { to.with_bytes(len, |bytes| bytes.fill(value as u8)) };
        return Ok(());
    }
    let owner = owner_of(process, to, len)?;
    let piece = vec![value as u8; len.min(FILL_BYTES) as usize];
    for offset in (0..len).step_by(piece.len()) {
        let span = DeviceAddr(to.0 + offset).span(FILL_BYTES.min(len - offset));
        // SAFETY: the C caller answers for races.
        unsafe { owner.device.hal.upload(&piece[..span.len as usize], span) }?;
    }
    claims::check(process, to, len, Use::Writes)
}

pub fn copy_async(
    process: &Process,
    to: Addr,
    room: u64,
    from: Addr,
    len: u64,
    kind: Enum,
    stream: Handle,
) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    if len == 0 {
        return Ok(());
    }
    check_ends(process, to, room, from, len)?;
    check_kind(process, kind, to, from)?;
    if !from.is_device() && !to.is_device() {
        refuse!(Unsupported, "a stream cannot copy from host to host");
    }
    if from == to {
        return Ok(());
    }
    let context = &stream.context;
    if let (Some(from), Some(to)) = (reach(process, context, from)?, reach(process, context, to)?) {
        return stream.push(Task::Copy {
            from: from.span(len),
            to,
            reduce: None,
        });
    }
    let copy = HostCopy::new(process, to, from, len)?;
    let is_pinned = process.runtime().block_at(copy.host).is_some();
    if !is_pinned {
        // No engine reaches pageable memory, so the call itself waits and copies.
        return stream.drain(Duration::MAX).and_then(|()| copy.run());
    }
    // The mock's engines reach only the memory that was pinned through their own device.
    stream.push_host(move || entry::in_stream("a queued copy", copy.run()))
}

fn device_task(
    process: &Process,
    context: &Arc<Context>,
    to: Addr,
    from: Addr,
    len: u64,
    reduce: Option<Reduction>,
) -> Result<Task> {
    let end = |name: &str, addr: Addr| match reach(process, context, addr)? {
        Some(reached) if addr.is_device() => Ok(reached),
        _ => refuse!(
            Invalid,
            "{name} is {:#x}, which is not device memory",
            addr.0
        ),
    };
    Ok(Task::Copy {
        from: end("src", from)?.span(len),
        to: end("dst", to)?,
        reduce,
    })
}

#[allow(clippy::too_many_arguments, reason = "the vendor's signature")]
pub fn reduce_async(
    process: &Process,
    to: Addr,
    from: Addr,
    len: u64,
    kind: Enum,
    dtype: Enum,
    stream: Handle,
    reserved: Addr,
) -> Result<()> {
    let stream = process.runtime().stream(stream)?;
    if reserved.0 != 0 {
        refuse!(Invalid, "reserve must be null");
    }
    check_ends(process, to, len, from, len)?;
    let op = match kind {
        ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM => ReduceOp::Sum,
        ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX => ReduceOp::Max,
        ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN => ReduceOp::Min,
        _ => refuse!(
            Unsupported,
            "kind is {kind}, but must be 10 (sum), 11 (max) or 12 (min)"
        ),
    };
    let dtype = match dtype {
        ACL_INT8 => DataType::I8,
        ACL_INT16 => DataType::I16,
        ACL_INT32 => DataType::I32,
        ACL_UINT32 => DataType::U32,
        ACL_FLOAT16 => DataType::F16,
        ACL_FLOAT => DataType::F32,
        ACL_BF16 => DataType::Bf16,
        _ => refuse!(Unsupported, "no engine reduces type {dtype}"),
    };
    let reduce = Some(Reduction { dtype, op });
    stream.push(device_task(
        process,
        &stream.context,
        to,
        from,
        len,
        reduce,
    )?)
}
