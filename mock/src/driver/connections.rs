//! Connections, and the regions and imports that go through them.

use std::sync::atomic::Ordering::Relaxed;

use jumar_hal::{
    ConnectionConfig, ConnectionId, ErrorKind, Exported, ImportId, RegionId, RemoteAddr, Result,
    Transport,
};

use super::Driver;
use super::exports::Subject;
use crate::firmware::{Grant, lock};
use crate::map::{Resource, Rights, Route};

pub(super) struct Connection {
    route: Route,
    /// Known once connected.
    peer: Option<u32>,
}

impl Transport for Driver {
    fn create_connection(&self, config: &ConnectionConfig) -> Result<(ConnectionId, Exported)> {
        let route = match config {
            ConnectionConfig::Mapped => Route::Mapped,
            other => {
                return Err(
                    ErrorKind::Unsupported.because(format_args!("the mock has no {other:?}"))
                );
            }
        };
        let mut owned = lock(&self.owned);
        let id = self.tag.handle(owned.next_serial());
        owned
            .connections
            .insert(id, Connection { route, peer: None });
        let record = self.export(Subject::Connection, [self.device.into(), route as u64]);
        Ok((ConnectionId(id), record))
    }

    fn connect(&self, local: ConnectionId, remote: &Exported) -> Result<()> {
        let [peer, route] = self.open(Subject::Connection, remote)?;
        let peer = self.platform.check_device(peer as usize)?;
        let mut owned = lock(&self.owned);
        let connection = owned.connections.get_mut(&local.0);
        let connection = connection.ok_or_else(|| self.bad_handle("connection", local.0))?;
        let refuse = |why| Err(ErrorKind::InvalidArgument.because(why));
        if connection.peer.is_some() {
            return refuse("a connection connects only once");
        }
        if route != connection.route as u64 {
            return refuse("the two ends of a connection use different transports");
        }
        self.platform.firmware.check_mappable(self.device, peer)?;
        connection.peer = Some(peer);
        Ok(())
    }

    unsafe fn destroy_connection(&self, connection: ConnectionId) -> Result<()> {
        let removed = lock(&self.owned).connections.remove(&connection.0);
        removed
            .map(drop)
            .ok_or_else(|| self.bad_handle("connection", connection.0))
    }
}

impl Driver {
    fn far_end(&self, via: ConnectionId) -> Result<(u32, Route)> {
        let owned = lock(&self.owned);
        let connection = owned.connections.get(&via.0);
        let connection = connection.ok_or_else(|| self.bad_handle("connection", via.0))?;
        let unconnected = || ErrorKind::InvalidArgument.because("the connection has no peer yet");
        Ok((connection.peer.ok_or_else(unconnected)?, connection.route))
    }

    /// Registers something for the peer of `via`, with `register`, and exports it.
    pub(super) fn share(
        &self,
        via: ConnectionId,
        subject: Subject,
        rights: Rights,
        register: impl FnOnce(Grant) -> Result<u32>,
    ) -> Result<(RegionId, Exported)> {
        let (peer, route) = self.far_end(via)?;
        let key = register(Grant {
            owner: self.device,
            peer,
            route,
            rights,
            token: 0,
        })?;
        let addr = self.platform.map.region(key).addr.load(Relaxed);
        let exported = self.export(subject, [key.into(), addr]);
        Ok((RegionId(self.tag.handle(key.into())), exported))
    }

    pub(super) fn import(
        &self,
        via: ConnectionId,
        subject: Subject,
        exported: &Exported,
    ) -> Result<(ImportId, RemoteAddr)> {
        let firmware = &self.platform.firmware;
        let (peer, route) = self.far_end(via)?;
        let [key, _] = self.open(subject, exported)?;
        let region = firmware.granted(key as u32, peer, self.device, route)?;
        if region.is_register() != (subject == Subject::Notify) {
            return Err(
                ErrorKind::InvalidArgument.because("the export names another kind of region")
            );
        }
        let (addr, mapping) = match firmware.physical_addr(region) {
            Some(addr) => (addr, None),
            None => firmware
                .map_region(key as u32, region)
                .map(|addr| (addr, Some(addr)))?,
        };
        let mut owned = lock(&self.owned);
        let id = self.tag.handle(owned.next_serial());
        owned.imports.insert(id, mapping);
        firmware.count_taken(Resource::Import);
        Ok((ImportId(id), RemoteAddr { addr, key: via.0 }))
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
