//! The HAL's memory.

use std::fmt::Display;

use jumar_hal::{
    Access, ConnectionId, DeviceAddr, ErrorKind, Exported, ImportId, Memory, PinnedSpan, RegionId,
    RemoteAddr, Result, Span,
};

use super::Driver;
use super::exports::Subject;
use crate::map::{Bytes, Map, Rights, WindowKind};

/// The bytes of `span`, which the host may copy, unless they keep no contents.
fn host_view(map: &Map, device: u32, span: Span) -> Result<Option<Bytes<'_>>> {
    let refuse = |kind: ErrorKind, why: &dyn Display| {
        kind.because(format_args!(
            "the host cannot reach {span} of device {device}: {why}"
        ))
    };
    let view = map.host_view(device, span.addr.0, span.len);
    let view = view.map_err(|why| refuse(ErrorKind::InvalidArgument, &why))?;
    let room = map.room_for(span.len);
    room.map_err(|why| refuse(ErrorKind::Exhausted, &why))?;
    Ok(view)
}

/// # Safety
/// Nothing else touches the bytes at `to` meanwhile.
pub(crate) unsafe fn host_write(map: &Map, device: u32, from: &[u8], to: DeviceAddr) -> Result<()> {
    let span = to.span(from.len() as u64);
    if let Some(to) = host_view(map, device, span)? {
        // SAFETY: the caller's duty is the same.
        unsafe { to.write(from) };
    }
    map.host_copied(device, span, true)
}

/// # Safety
/// Nothing writes the bytes at `from` meanwhile.
pub(crate) unsafe fn host_read(
    map: &Map,
    device: u32,
    from: DeviceAddr,
    to: &mut [u8],
) -> Result<()> {
    match host_view(map, device, from.span(to.len() as u64))? {
        // SAFETY: the caller's duty is the same.
        Some(from) => unsafe { from.read(to) },
        None => to.fill(0),
    }
    map.host_copied(device, from.span(to.len() as u64), false)
}

fn check_host_len(span: Span, len: usize) -> Result<()> {
    if span.len == len as u64 {
        return Ok(());
    }
    Err(ErrorKind::InvalidArgument.because(format_args!("the host has {len} bytes for {span}")))
}

impl Memory for Driver {
    fn allocate(&self, len: u64) -> Result<Span> {
        Ok(self
            .platform
            .firmware
            .allocate(self.device, len, WindowKind::Memory)?
            .0)
    }

    fn allocate_pinned(&self, len: u64) -> Result<PinnedSpan> {
        let (firmware, map) = (&self.platform.firmware, &self.platform.map);
        let (span, backing) = firmware.allocate(self.device, len, WindowKind::Pinned)?;
        let outside = || ErrorKind::Internal.because("an allocation lies outside the heap");
        let host = map.bytes(backing, len).ok_or_else(outside)?.start();
        // SAFETY: allocations are aligned, and lie in a zeroed mapping that outlives this driver.
        Ok(unsafe { PinnedSpan::new(span, host) })
    }

    unsafe fn free(&self, span: Span) -> Result<()> {
        let kinds = [WindowKind::Memory, WindowKind::Pinned];
        self.platform.firmware.free(self.device, span, &kinds)
    }

    unsafe fn upload(&self, from: &[u8], to: Span) -> Result<()> {
        check_host_len(to, from.len())?;
        // SAFETY: the caller rules out other accesses.
        unsafe { host_write(&self.platform.map, self.device, from, to.addr) }
    }

    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()> {
        check_host_len(from, to.len())?;
        // SAFETY: the caller rules out writes.
        unsafe { host_read(&self.platform.map, self.device, from.addr, to) }
    }

    fn register(
        &self,
        via: ConnectionId,
        span: Span,
        access: Access,
    ) -> Result<(RegionId, Exported)> {
        let register = |grant| self.platform.firmware.register_memory(grant, span);
        self.share(via, Subject::Memory, Rights::of(access), register)
    }

    fn deregister(&self, region: RegionId) -> Result<()> {
        let key = u32::try_from(self.payload("region", region.0)?);
        let key = key.map_err(|_| self.bad_handle("region", region.0))?;
        self.platform.firmware.deregister(self.device, key)
    }

    fn import_region(
        &self,
        via: ConnectionId,
        region: &Exported,
    ) -> Result<(ImportId, RemoteAddr)> {
        self.import(via, Subject::Memory, region)
    }

    unsafe fn release_import(&self, import: ImportId) -> Result<()> {
        self.unimport(import)
    }
}
