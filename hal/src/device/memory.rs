//! Device memory, pinned host memory, and sharing them with peers.

use std::ptr::NonNull;

use super::{ConnectionId, Exported, ImportId, RegionId, RemoteAddr, Span};
use crate::Result;

/// What a peer may do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Only read it.
    Read,
    /// Only write it.
    Write,
    /// Read, write and reduce.
    ReadWrite,
}

/// Host memory that a device's tasks can copy to and from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinnedSpan {
    span: Span,
    host: NonNull<u8>,
}

// SAFETY: this is only a name for the memory; every access through it is `unsafe`.
unsafe impl Send for PinnedSpan {}
// SAFETY: as for `Send`.
unsafe impl Sync for PinnedSpan {}

impl PinnedSpan {
    /// Pairs the device's and the host's name of the same bytes.
    ///
    /// # Safety
    /// `host` is 64-byte aligned, and valid for `span.len` initialised bytes until `span` is freed.
    pub unsafe fn new(span: Span, host: NonNull<u8>) -> Self {
        Self { span, host }
    }

    /// The memory as tasks name it.
    pub fn span(self) -> Span {
        self.span
    }

    /// The memory as the host names it.
    pub fn host(self) -> NonNull<u8> {
        self.host
    }
}

/// The memory of a [`Device`](super::Device).
pub trait Memory {
    /// Allocates `len` bytes, at least one, aligned to 64. They are not zeroed.
    fn allocate(&self, len: u64) -> Result<Span>;

    /// Allocates host memory for [`Task::Host`](super::Task::Host) to work on.
    fn allocate_pinned(&self, len: u64) -> Result<PinnedSpan>;

    /// Frees a whole allocation of either kind. It fails while any of it is registered.
    ///
    /// # Safety
    /// Nothing uses the allocation again, and no unfinished task names it.
    unsafe fn free(&self, span: Span) -> Result<()>;

    /// Copies from the host at once. It is not ordered with any stream.
    ///
    /// # Safety
    /// No task, here or on a peer, and no other thread touches `to` meanwhile.
    unsafe fn upload(&self, from: &[u8], to: Span) -> Result<()>;

    /// Copies to the host at once. It is not ordered with any stream.
    ///
    /// # Safety
    /// No task, here or on a peer, and no other thread writes `from` meanwhile.
    unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()>;

    /// Lets the peer of `via` reach `span`, which lies within one allocation of device memory.
    fn register(
        &self,
        via: ConnectionId,
        span: Span,
        access: Access,
    ) -> Result<(RegionId, Exported)>;

    /// Withdraws a region or an exported notify. On a path that
    /// [`revokes`](super::PathCapabilities::revokes), no peer touches it after `Ok`, and a peer's
    /// task that tries faults on that peer. On any other, the peer must release its import first.
    fn deregister(&self, region: RegionId) -> Result<()>;

    /// Withdraws a region whatever its peer is doing. On a path that cannot, the error is
    /// `Unsupported` and the region stays. The default suits a backend whose paths all can.
    fn revoke(&self, region: RegionId) -> Result<()> {
        self.deregister(region)
    }

    /// Makes usable what the peer of `via` registered for this device, and gives its first byte.
    fn import_region(&self, via: ConnectionId, region: &Exported)
    -> Result<(ImportId, RemoteAddr)>;

    /// Releases an imported region or notify.
    ///
    /// # Safety
    /// No unfinished task names it, and none is submitted later.
    unsafe fn release_import(&self, import: ImportId) -> Result<()>;
}
