//! What a check shares over a connection, and the tasks that use it.

use super::rig::{End, Held};
use crate::{
    Access, ConnectionId, Exported, ImportId, NotifyId, RegionId, RemoteAddr, RemoteNotify, Result,
    Span, Task,
};

/// A connection, seen from one end.
#[derive(Clone, Copy)]
pub(super) struct Link<'a> {
    pub(super) near: End<'a>,
    pub(super) far: End<'a>,
    pub(super) via: ConnectionId,
    pub(super) far_via: ConnectionId,
}

impl Link<'_> {
    /// The same connection, from the other end.
    pub(super) fn reversed(self) -> Self {
        Self {
            near: self.far,
            far: self.near,
            via: self.far_via,
            far_via: self.via,
        }
    }

    /// Registers memory of the far end for the near one.
    pub(super) fn register(self, span: Span, access: Access) -> Result<(RegionId, Exported)> {
        let made = self.far.device().register(self.far_via, span, access);
        made.inspect(|&(id, _)| self.far.keep(Held::Region(id)))
    }

    pub(super) fn export(self, notify: NotifyId) -> Result<(RegionId, Exported)> {
        let made = self.far.device().export_notify(self.far_via, notify);
        made.inspect(|&(id, _)| self.far.keep(Held::Region(id)))
    }

    pub(super) fn import_region(self, region: &Exported) -> Result<(ImportId, RemoteAddr)> {
        let made = self.near.device().import_region(self.via, region);
        self.near.kept(made, |(id, _)| Held::Import(id))
    }

    pub(super) fn import_notify(self, notify: &Exported) -> Result<(ImportId, RemoteNotify)> {
        let made = self.near.device().import_notify(self.via, notify);
        self.near.kept(made, |(id, _)| Held::Import(id))
    }

    /// Lets the near end reach `span` of the far one.
    pub(super) fn share(self, span: Span, access: Access) -> Result<RemoteAddr> {
        Ok(self.import_region(&self.register(span, access)?.1)?.1)
    }

    /// A new notify of the far end, and its name at the near one.
    pub(super) fn notify(self) -> Result<(NotifyId, RemoteNotify)> {
        let notify = self.far.notify()?;
        Ok((notify, self.import_notify(&self.export(notify)?.1)?.1))
    }

    pub(super) fn write(self, from: Span, to: RemoteAddr, then: Option<RemoteNotify>) -> Task {
        Task::Write {
            via: self.via,
            from,
            to,
            reduce: None,
            then,
        }
    }

    pub(super) fn read(self, from: RemoteAddr, to: Span) -> Task {
        Task::Read {
            via: self.via,
            from,
            to,
            reduce: None,
        }
    }

    pub(super) fn signal(self, notify: RemoteNotify) -> Task {
        let via = self.via;
        Task::Signal { via, notify }
    }
}
