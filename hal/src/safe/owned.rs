//! Handles that are released on drop.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt::Debug;
use std::mem;
use std::sync::{Arc, Mutex};

use super::{host_task, lock};
use crate::{
    CountingNotifyId, Device, EventId, HostFunctionId, ImportId, NotifyId, PinnedSpan, RegionId,
    Result, Span,
};

/// Something kept alive for another's sake.
pub(crate) type Hold = Arc<dyn Any + Send + Sync>;

mod sealed {
    pub trait Release {
        /// # Safety
        /// No unfinished task names the resource, and nothing uses it again.
        unsafe fn release(self, device: &dyn crate::Device) -> crate::Result<()>;
    }
}

/// A handle that [`Owned`] can release.
pub trait Handle: Copy + Debug + Send + Sync + 'static + sealed::Release {}

macro_rules! handles {
    ($($handle:ty => |$id:ident, $device:ident| $release:expr;)*) => {$(
        impl Handle for $handle {}
        impl sealed::Release for $handle {
            #[allow(unused_unsafe)]
            unsafe fn release(self, $device: &dyn Device) -> Result<()> {
                let $id = self;
                // SAFETY: the caller's duty is that of each method called here.
                unsafe { $release }
            }
        }
    )*};
}

handles! {
    Span => |span, device| device.free(span);
    PinnedSpan => |pinned, device| device.free(pinned.span());
    NotifyId => |id, device| device.destroy_notify(id);
    CountingNotifyId => |id, device| device.destroy_counting_notify(id);
    EventId => |id, device| device.destroy_event(id);
    HostFunctionId => |id, device| device.remove_host_function(id);
    RegionId => |id, device| device.deregister(id);
    ImportId => |id, device| device.release_import(id);
}

/// A shared owner of one resource, which is released when the last clone drops.
///
/// Whoever submits a task that names the resource keeps a clone until the task has finished.
#[derive(Clone)]
pub struct Owned<H: Handle>(Arc<Resource<H>>);

/// Pinned host memory.
pub type Pinned = Owned<PinnedSpan>;

struct Resource<H: Handle> {
    id: H,
    device: Arc<dyn Device>,
    /// What must outlive the resource, such as the memory under a region.
    parent: Option<Hold>,
    released: Mutex<bool>,
}

impl<H: Handle> Owned<H> {
    /// Takes a handle that `device` has just made.
    pub(crate) fn new(device: &Arc<dyn Device>, id: H, parent: Option<Hold>) -> Self {
        Self(Arc::new(Resource {
            id,
            device: Arc::clone(device),
            parent,
            released: Mutex::new(false),
        }))
    }

    /// Names a resource that its real owner releases.
    pub(super) fn borrowed(device: &Arc<dyn Device>, id: H) -> Self {
        let borrowed = Self::new(device, id, None);
        *lock(&borrowed.0.released) = true;
        borrowed
    }

    /// The handle, for use in tasks.
    #[inline]
    pub fn id(&self) -> H {
        self.0.id
    }

    pub(crate) fn device(&self) -> &Arc<dyn Device> {
        &self.0.device
    }

    pub(crate) fn hold(&self) -> Hold {
        self.0.clone()
    }
}

impl Owned<RegionId> {
    /// Withdraws the region now, for all its owners. After `Ok` no peer touches it.
    ///
    /// On a path without [`revokes`](crate::PathCapabilities::revokes) the error is `Unsupported`.
    /// There a region ends only by being dropped, after its peer has released the import.
    pub fn deregister(&self) -> Result<()> {
        let mut released = lock(&self.0.released);
        if !*released {
            self.0.device.revoke(self.0.id)?;
            *released = true;
        }
        Ok(())
    }
}

impl<H: Handle> Drop for Resource<H> {
    fn drop(&mut self) {
        if *lock(&self.released) {
            return;
        }
        if host_task::is_running() {
            let heir = Owned::new(&self.device, self.id, self.parent.take());
            return host_task::defer(move || drop(heir));
        }
        // SAFETY: this was the last owner, and submitters keep one until their tasks finish.
        if let Err(error) = unsafe { self.id.release(&*self.device) } {
            mem::forget(self.parent.take());
            tracing::warn!("leaking {:?}: {error}", self.id);
        }
    }
}

impl<H: Handle> Debug for Owned<H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.id.fmt(f)
    }
}
