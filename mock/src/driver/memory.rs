//! The HAL's memory.

use jumar_hal::{
    Access, ConnectionId, ErrorKind, Exported, ImportId, Memory, PinnedSpan, RegionId, RemoteAddr,
    Result, Span,
};

use super::Driver;
use super::exports::Subject;
use crate::map::{Bytes, Map, Rights, WindowKind};

/// The bytes of `span`, which the host may copy.
pub(crate) fn host_view(map: &Map, device: u32, span: Span) -> Result<Bytes<'_>> {
    map.host_view(device, span.addr.0, span.len).map_err(|why| {
        ErrorKind::InvalidArgument.because(format_args!(
            "the host cannot reach {span} of device {device}: {why}"
        ))
    })
}

impl Driver {
    fn host_side(&self, span: Span, len: usize) -> Result<Bytes<'_>> {
        if span.len != len as u64 {
            return Err(ErrorKind::InvalidArgument
                .because(format_args!("the host has {len} bytes for {span}")));
        }
        host_view(&self.platform.map, self.device, span)
    }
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
        let (span, _) = self
            .platform
            .firmware
            .allocate(self.device, len, WindowKind::Pinned)?;
        let host = host_view(&self.platform.map, self.device, span)?.start();
        // SAFETY: allocations are aligned, and lie in a zeroed mapping that outlives this driver.
        Ok(unsafe { PinnedSpan::new(span, host) })
    }

    unsafe fn free(&self, span: Span) -> Result<()> {
        let kinds = [WindowKind::Memory, WindowKind::Pinned];
        self.platform.firmware.free(self.device, span, &kinds)
    }

    unsafe fn upload(&self, from: &[u8], to: Span) -> Result<()> {
        let to = self.host_side(to, from.len())?;
        // SAFETY: the caller rules out other accesses.
        unsafe { to.write(from) };
        Ok(())
    }

    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()> {
        let from = self.host_side(from, to.len())?;
        // SAFETY: the caller rules out writes.
        unsafe { from.read(to) };
        Ok(())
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
