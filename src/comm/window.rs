//! Registered buffers.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use jumar_hal::{Buffer, HotLock, Result, Slice};

use super::calls::Calls;
use super::member::Member;
use crate::lock;

/// A [`Buffer`] that the peers of one communicator read and write in place.
///
/// Any slice of the buffer counts as registered while the window lives.
pub struct Window {
    buffer: Buffer,
    calls: Weak<HotLock<Calls>>,
}

/// Keeps a buffer exposed to peers, until the window and the calls that use it are gone.
pub(super) struct Registration {
    pub(super) id: u32,
    member: Arc<Member>,
}

impl Window {
    /// Nothing is exported yet: a peer gets the buffer when a plan first needs that.
    pub(super) fn open(
        member: &Arc<Member>,
        calls: &Arc<HotLock<Calls>>,
        buffer: Buffer,
    ) -> Result<Self> {
        member.npu.check_buffer(&buffer)?;
        calls.lock().open_window(buffer.all().span().addr, |id| {
            lock(&member.links).expose(id, buffer.clone());
            let member = Arc::clone(member);
            Registration { id, member }
        })?;
        let calls = Arc::downgrade(calls);
        Ok(Self { buffer, calls })
    }
}

impl Deref for Window {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl<'a> From<&'a Window> for Slice<'a> {
    #[inline]
    fn from(window: &'a Window) -> Self {
        window.all()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(calls) = self.calls.upgrade() {
            calls.lock().close_window(self.all().span().addr);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.member.links).withdraw(&self.member, self.id);
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Window").field(&self.buffer).finish()
    }
}
