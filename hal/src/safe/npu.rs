//! The safe face of a device.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Buffer, Element, Owned, Pinned, Slice, Stream};
use crate::ccu::Ledger;
use crate::diagnostics::Watch;
use crate::net::TpManager;
use crate::{
    Access, ConnectionId, CountingNotifyId, DataType, Device, DeviceInfo, ErrorKind, EventId,
    Exported, HostFunctionId, ImportId, NotifyId, RegionId, RemoteAddr, RemoteNotify, Result,
};

/// One NPU of any backend. Clones are the same device.
#[derive(Clone)]
pub struct Npu {
    device: Arc<dyn Device>,
    tp_manager: TpManager,
    ccu_ledger: Arc<Mutex<Ledger>>,
    watch: Option<Arc<Watch>>,
    communicators: Arc<AtomicU32>,
}

impl Npu {
    /// Puts the safe layer on `device`.
    ///
    /// # Safety
    /// The device does what its traits say, since the safe layer relies on that: its pinned memory
    /// is as long as was asked for and lasts until it is freed, for one. It has no other `Npu`.
    #[allow(unsafe_code)]
    pub unsafe fn new(device: Arc<dyn Device>) -> Self {
        let tp_manager = TpManager::new(Arc::clone(&device));
        Self {
            watch: device.watch(),
            communicators: Arc::default(),
            device,
            tp_manager,
            ccu_ledger: Arc::default(),
        }
    }

    /// The raw interface.
    #[inline]
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// What the device is, and what it can do.
    pub fn info(&self) -> &DeviceInfo {
        self.device.info()
    }

    /// The device's transport paths, which all clones share.
    pub fn tp_manager(&self) -> &TpManager {
        &self.tp_manager
    }

    /// For a backend that puts the safe layer on one device several times.
    pub(crate) fn with_ccu_ledger(mut self, ledger: &Arc<Mutex<Ledger>>) -> Self {
        self.ccu_ledger = Arc::clone(ledger);
        self
    }

    /// What sees this device's stalls, if its backend can.
    #[inline]
    #[doc(hidden)]
    pub fn watch(&self) -> Option<&Arc<Watch>> {
        self.watch.as_ref()
    }

    /// Numbers a communicator of this device, from 1.
    #[doc(hidden)]
    pub fn number_communicator(&self) -> u32 {
        self.communicators
            .fetch_add(1, Ordering::Relaxed)
            .wrapping_add(1)
    }

    pub(crate) fn ccu_ledger(&self) -> &Mutex<Ledger> {
        &self.ccu_ledger
    }

    /// Allocates `count` elements. They are not zeroed.
    pub fn allocate(&self, dtype: DataType, count: usize) -> Result<Buffer> {
        let too_large = || format!("{count} elements of {dtype} do not fit in 64 bits of address");
        let bytes = (count as u64).checked_mul(dtype.size());
        let bytes = bytes.ok_or_else(|| ErrorKind::InvalidArgument.because(too_large()))?;
        let span = self.device.allocate(bytes.max(1))?;
        Ok(Buffer::new(self.own(span), dtype, count))
    }

    /// Allocates a buffer that holds a copy of `values`.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.allocate(T::TYPE, values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Allocates host memory that tasks can copy to and from.
    pub fn allocate_pinned(&self, len: u64) -> Result<Pinned> {
        Ok(self.own(self.device.allocate_pinned(len)?))
    }

    /// Creates a stream.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(self, self.device.create_stream()?, None)
    }

    /// Creates a notify that is clear.
    pub fn notify(&self) -> Result<Owned<NotifyId>> {
        Ok(self.own(self.device.create_notify()?))
    }

    /// Creates a counting notify that holds 0.
    pub fn counting_notify(&self) -> Result<Owned<CountingNotifyId>> {
        Ok(self.own(self.device.create_counting_notify()?))
    }

    /// Creates an event for [`Stream::timestamp`].
    pub fn event(&self) -> Result<Owned<EventId>> {
        Ok(self.own(self.device.create_event()?))
    }

    /// The device's time between two events of one stream, which has been synchronised since.
    pub fn elapsed(&self, start: &Owned<EventId>, end: &Owned<EventId>) -> Result<Duration> {
        self.device.elapsed(start.id(), end.id())
    }

    /// Makes `function` available to [`Task::Host`](crate::Task::Host).
    pub fn host_function(
        &self,
        function: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Owned<HostFunctionId>> {
        Ok(self.own(self.device.add_host_function(Arc::new(function))?))
    }

    /// Lets the peer of `via` reach `slice`. The region keeps the buffer alive.
    pub fn register(
        &self,
        via: ConnectionId,
        slice: Slice<'_>,
        access: Access,
    ) -> Result<(Owned<RegionId>, Exported)> {
        let (id, exported) = self.device.register(via, slice.span(), access)?;
        let memory = slice.buffer().hold();
        Ok((Owned::new(&self.device, id, Some(memory)), exported))
    }

    /// Lets the peer of `via` record `notify`. The region keeps the notify alive.
    pub fn export_notify(
        &self,
        via: ConnectionId,
        notify: &Owned<NotifyId>,
    ) -> Result<(Owned<RegionId>, Exported)> {
        let (id, exported) = self.device.export_notify(via, notify.id())?;
        Ok((Owned::new(&self.device, id, Some(notify.hold())), exported))
    }

    /// Makes usable the memory that the peer of `via` registered.
    pub fn import_region(
        &self,
        via: ConnectionId,
        region: &Exported,
    ) -> Result<(Owned<ImportId>, RemoteAddr)> {
        let (id, addr) = self.device.import_region(via, region)?;
        Ok((self.own(id), addr))
    }

    /// Makes usable the notify that the peer of `via` exported.
    pub fn import_notify(
        &self,
        via: ConnectionId,
        notify: &Exported,
    ) -> Result<(Owned<ImportId>, RemoteNotify)> {
        let (id, remote) = self.device.import_notify(via, notify)?;
        Ok((self.own(id), remote))
    }

    fn own<H: super::Handle>(&self, id: H) -> Owned<H> {
        Owned::new(&self.device, id, None)
    }

    /// Refuses a buffer of another device.
    #[doc(hidden)]
    pub fn check_buffer(&self, buffer: &Buffer) -> Result<()> {
        self.check_owns("buffer", buffer.device())
    }

    /// Refuses what belongs to another device.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, owner: &Arc<dyn Device>) -> Result<()> {
        if Arc::ptr_eq(&self.device, owner) {
            return Ok(());
        }
        let (theirs, ours) = (owner.info().id, self.info().id);
        let other = if theirs == ours { "another " } else { "" };
        Err(ErrorKind::InvalidArgument.because(format_args!(
            "the {what} belongs to {other}device {theirs}, not to device {ours}"
        )))
    }
}

impl PartialEq for Npu {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.device, &other.device)
    }
}

impl fmt::Debug for Npu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Npu({} #{})", self.info().chip, self.info().id)
    }
}
