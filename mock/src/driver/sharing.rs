//! The regions and imports that go through a connection.

use std::sync::atomic::Ordering::Relaxed;

use jumar_hal::{ConnectionId, ErrorKind, Exported, ImportId, RegionId, RemoteAddr, Result};

use super::Driver;
use super::connections::route_of;
use super::exports::Subject;
use crate::firmware::{Grant, lock};
use crate::map::{Resource, Rights, Route, token_id_of};

/// What a network request needs to reach a peer's region. It travels in [`RemoteAddr::key`].
pub(super) struct Credentials {
    pub(super) token_id: u32,
    /// UB's token value, or RoCE's key.
    pub(super) secret: u32,
}

impl Credentials {
    /// The bits beside the token id, which tell most connections from each other.
    #[inline]
    fn mark(via: ConnectionId) -> u32 {
        ((via.0 ^ via.0 >> 12) as u32) << 20
    }

    fn key(&self, via: ConnectionId) -> u64 {
        u64::from(self.secret) << 32 | u64::from(Self::mark(via) | self.token_id)
    }

    #[inline]
    pub(super) fn of(remote: RemoteAddr, via: ConnectionId) -> Result<Self> {
        let (token_id, secret) = (token_id_of(remote.key as u32), (remote.key >> 32) as u32);
        let credentials = Self { token_id, secret };
        check_import(remote, credentials.key(via)).map(|()| credentials)
    }
}

#[inline]
pub(super) fn check_import(remote: RemoteAddr, key: u64) -> Result<()> {
    match remote.key == key {
        true => Ok(()),
        false => Err(ErrorKind::InvalidArgument.because(format_args!(
            "{remote:?} was imported by another connection"
        ))),
    }
}

impl Driver {
    /// Registers something for the peer of `via`, with `register`, and exports it.
    pub(super) fn share(
        &self,
        via: ConnectionId,
        subject: Subject,
        rights: Rights,
        register: impl FnOnce(Grant) -> Result<u32>,
    ) -> Result<(RegionId, Exported)> {
        let (peer, route) = (
            self.with_connection(via, |connection| connection.peer())?,
            route_of(via),
        );
        let token = if route == Route::Ub {
            lock(&self.owned).next_token()?
        } else {
            0
        };
        let key = register(Grant {
            owner: self.device,
            peer,
            route,
            rights,
            token,
        })?;
        let addr = self.platform.map.region(key).addr.load(Relaxed);
        let exported = self.export(subject, [key.into(), addr, token.into()]);
        Ok((RegionId(self.tag.handle(key.into())), exported))
    }

    pub(super) fn import(
        &self,
        via: ConnectionId,
        subject: Subject,
        exported: &Exported,
    ) -> Result<(ImportId, RemoteAddr)> {
        let firmware = &self.platform.firmware;
        let (peer, route) = (
            self.with_connection(via, |connection| connection.peer())?,
            route_of(via),
        );
        let [key, addr, token] = self.open(subject, exported)?;
        let (key, token) = (key as u32, token as u32);
        let region = firmware.granted(key, peer, self.device, route)?;
        if region.is_register() != (subject == Subject::Notify) {
            return Err(
                ErrorKind::InvalidArgument.because("the export names another kind of region")
            );
        }
        let over_network = |token_id, secret| RemoteAddr {
            addr,
            key: Credentials { token_id, secret }.key(via),
        };
        let (remote, mapping) = match (route, firmware.physical_addr(region)) {
            (Route::Ub, _) => (over_network(token_id_of(key), token), None),
            (Route::Roce, _) => (over_network(0, key), None),
            (_, Some(addr)) => (RemoteAddr { addr, key: via.0 }, None),
            (_, None) => {
                let addr = firmware.map_region(key, region)?;
                (RemoteAddr { addr, key: via.0 }, Some(addr))
            }
        };
        let mut owned = lock(&self.owned);
        let id = self.tag.handle(owned.next_serial());
        owned.imports.insert(id, mapping);
        firmware.count_taken(Resource::Import);
        Ok((ImportId(id), remote))
    }

    pub(super) fn unimport(&self, import: ImportId) -> Result<()> {
        let mapping = lock(&self.owned).imports.remove(&import.0);
        let mapping = mapping.ok_or_else(|| self.bad_handle("import", import.0))?;
        self.platform.firmware.count_returned(Resource::Import);
        mapping.map_or(Ok(()), |addr| {
            self.platform.firmware.unmap(self.device, addr)
        })
    }
}
