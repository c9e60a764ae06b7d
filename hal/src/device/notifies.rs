//! Notifies, which order one stream after another.

use super::{ConnectionId, CountingNotifyId, Exported, ImportId, NotifyId, RegionId, RemoteNotify};
use crate::{ErrorKind, Result};

/// The notifies of a [`Device`](super::Device). Only streams can record them or wait on them.
pub trait Notifies {
    /// Creates a notify that is clear.
    fn create_notify(&self) -> Result<NotifyId>;

    /// Destroys a notify. It fails while the notify is exported.
    ///
    /// # Safety
    /// No unfinished task names it.
    unsafe fn destroy_notify(&self, notify: NotifyId) -> Result<()>;

    /// Lets the peer of `via` record `notify`, until the region is deregistered.
    fn export_notify(&self, via: ConnectionId, notify: NotifyId) -> Result<(RegionId, Exported)>;

    /// Makes usable a notify of either kind that the peer of `via` exported for this device.
    fn import_notify(
        &self,
        via: ConnectionId,
        notify: &Exported,
    ) -> Result<(ImportId, RemoteNotify)>;

    /// Creates a counting notify that holds 0.
    fn create_counting_notify(&self) -> Result<CountingNotifyId> {
        no_counting_notifies()
    }

    /// Destroys a counting notify. It fails while the notify is exported.
    ///
    /// # Safety
    /// No unfinished task names it.
    unsafe fn destroy_counting_notify(&self, _notify: CountingNotifyId) -> Result<()> {
        no_counting_notifies()
    }

    /// Lets the peer of `via` set bits of `notify`. Only UB can.
    fn export_counting_notify(
        &self,
        _via: ConnectionId,
        _notify: CountingNotifyId,
    ) -> Result<(RegionId, Exported)> {
        no_counting_notifies()
    }
}

fn no_counting_notifies<T>() -> Result<T> {
    Err(ErrorKind::Unsupported.because("this device has no counting notifies"))
}
