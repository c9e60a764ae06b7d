//! The HAL's notifies.

use std::sync::atomic::Ordering::Relaxed;

use jumar_hal::{
    ConnectionId, CountingNotifyId, ErrorKind, Exported, ImportId, Notifies, NotifyId, RegionId,
    RemoteNotify, Result,
};

use super::Driver;
use super::exports::Subject;
use super::handles::slot_index;
use crate::firmware::Grant;
use crate::map::{NotifyRef, Rights, Route};

impl Driver {
    fn new_notify(&self, counting: bool) -> Result<u64> {
        let (notify, generation) = self
            .platform
            .firmware
            .create_notify(self.device, counting)?;
        Ok(self.tag.slot_handle(notify.id, generation))
    }

    /// The notify behind a handle that is still good.
    #[inline]
    pub(crate) fn notify(&self, counting: bool, handle: u64) -> Result<NotifyRef> {
        let notify = NotifyRef {
            device: self.device,
            counting,
            id: slot_index(handle),
        };
        let generation = self
            .platform
            .map
            .notify(notify)
            .map(|cell| cell.generation.load(Relaxed));
        match generation {
            Some(live) if live % 2 == 1 && self.tag.slot_handle(notify.id, live) == handle => {
                Ok(notify)
            }
            _ => Err(self.bad_handle("notify", handle)),
        }
    }

    fn share_notify(&self, via: ConnectionId, notify: NotifyRef) -> Result<(RegionId, Exported)> {
        self.share(via, Subject::Notify, Rights::WRITE, |grant: Grant| {
            if notify.counting && grant.route != Route::Ub {
                return Err(ErrorKind::Unsupported.because("only UB reaches a counting notify"));
            }
            self.platform.firmware.register_notify(grant, notify)
        })
    }
}

impl Notifies for Driver {
    fn create_notify(&self) -> Result<NotifyId> {
        self.new_notify(false).map(NotifyId)
    }

    unsafe fn destroy_notify(&self, notify: NotifyId) -> Result<()> {
        self.platform
            .firmware
            .destroy_notify(self.notify(false, notify.0)?)?;
        self.notifies_destroyed.fetch_add(1, Relaxed);
        Ok(())
    }

    fn export_notify(&self, via: ConnectionId, notify: NotifyId) -> Result<(RegionId, Exported)> {
        self.share_notify(via, self.notify(false, notify.0)?)
    }

    fn import_notify(
        &self,
        via: ConnectionId,
        notify: &Exported,
    ) -> Result<(ImportId, RemoteNotify)> {
        let (id, register) = self.import(via, Subject::Notify, notify)?;
        Ok((id, RemoteNotify { register, value: 1 }))
    }

    fn create_counting_notify(&self) -> Result<CountingNotifyId> {
        self.new_notify(true).map(CountingNotifyId)
    }

    unsafe fn destroy_counting_notify(&self, notify: CountingNotifyId) -> Result<()> {
        self.platform
            .firmware
            .destroy_notify(self.notify(true, notify.0)?)
    }

    fn export_counting_notify(
        &self,
        via: ConnectionId,
        notify: CountingNotifyId,
    ) -> Result<(RegionId, Exported)> {
        self.share_notify(via, self.notify(true, notify.0)?)
    }
}
