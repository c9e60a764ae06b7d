//! Connections: a mapping's permit, a jetty, or a queue pair.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering::Release;
use std::task::Poll;

use jumar_hal::net::Eid;
use jumar_hal::{
    ConnectionConfig, ConnectionId, ErrorKind, Exported, JettyConfig, QueuePairConfig, Result,
    Span, TpHandle, TpQuery, TpReply, TpRequest, Transport, UbPort,
};

use super::control_plane::Ports;
use super::exports::Subject;
use super::handles::{MAX_SLOTS, slot_index};
use super::send_ring::SendRing;
use super::{Driver, host_write};
use crate::firmware::{Grant, RingShape, check_range, lock};
use crate::map::{EngineKind, NOBODY, QueuePairName, Rights, Route, WindowKind, eid_words};

/// Rings are small by default, which keeps them in the cache.
const DEFAULT_SLOTS: u32 = 512;
const MIN_DEPTH: u32 = 16;
const BLOCKS_PER_DEPTH: u32 = 4;
const MAX_JETTY_DEPTH: u32 = RingShape::MAX_SLOTS / BLOCKS_PER_DEPTH;

pub(super) struct Connection {
    pub(super) id: ConnectionId,
    /// Known once connected.
    peer: Option<u32>,
    pub(super) wire: Wire,
    /// What gives back its resources, in the order in which they were taken.
    undo: Undo,
}

type Undo = Vec<Box<dyn FnOnce(&Driver) -> Result<()> + Send>>;

pub(super) enum Wire {
    Mapped,
    Ub(Jetty),
    Roce(QueuePair),
}

pub(super) struct Jetty {
    pub(super) ring: SendRing,
    pub(super) ports: Ports,
    pub(super) tpn: u32,
    tp: TpHandle,
}

pub(super) struct QueuePair {
    pub(super) ring: SendRing,
    pub(super) service_level: u8,
    /// A word that holds 1, the source of every record, and its key.
    pub(super) one_word: (Span, u32),
    pub(super) peer_one_word: (u64, u32),
}

/// A connection's handle tells its route, so that a mapped task needs no look-up.
#[inline]
pub(super) fn route_of(connection: ConnectionId) -> Route {
    Route::ALL[(connection.0 / MAX_SLOTS) as usize % Route::ALL.len()]
}

impl Connection {
    #[inline]
    pub(super) fn peer(&self) -> Result<u32> {
        self.peer
            .ok_or_else(|| ErrorKind::InvalidArgument.because("the connection has no peer yet"))
    }

    pub(super) fn ring(&mut self) -> Option<&mut SendRing> {
        match &mut self.wire {
            Wire::Mapped => None,
            Wire::Ub(Jetty { ring, .. }) | Wire::Roce(QueuePair { ring, .. }) => Some(ring),
        }
    }
}

impl Wire {
    /// The route, and what the other end must know.
    fn record(&self) -> (Route, [u64; 4]) {
        match self {
            Self::Mapped => (Route::Mapped, [0; 4]),
            Self::Ub(jetty) => (Route::Ub, port_words(jetty.ports.local, jetty.ports.remote)),
            Self::Roce(QueuePair {
                ring,
                one_word: (word, key),
                ..
            }) => (Route::Roce, [ring.id.into(), word.addr.0, (*key).into(), 0]),
        }
    }
}

fn port_words(from: Eid, to: Eid) -> [u64; 4] {
    let ([a, b], [c, d]) = (eid_words(from.0), eid_words(to.0));
    [a, b, c, d]
}

impl Driver {
    #[inline]
    pub(super) fn with_connection<T>(
        &self,
        id: ConnectionId,
        action: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self
            .streams
            .connections
            .get(slot_index(id.0) as usize)
            .map(|slot| slot.lock());
        let live = slot
            .as_deref_mut()
            .and_then(Option::as_mut)
            .filter(|connection| connection.id == id);
        action(live.ok_or_else(|| self.bad_handle("connection", id.0))?)
    }

    fn open_ring(&self, shape: RingShape, undo: &mut Undo) -> Result<SendRing> {
        let firmware = &self.platform.firmware;
        let key = firmware.register_everything(self.device)?;
        undo.push(Box::new(move |driver| {
            driver.platform.firmware.deregister(driver.device, key)
        }));
        let engine = firmware.create_engine(self.device, shape)?;
        undo.push(Box::new(move |driver| {
            driver.platform.firmware.destroy_engine(engine)
        }));
        firmware.map.engine(engine).enabled.store(1, Release);
        Ok(SendRing::new(&firmware.map, engine, shape.kind, key))
    }

    fn open_jetty(&self, config: &JettyConfig, undo: &mut Undo) -> Result<Wire> {
        self.check_has_ub()?;
        let depth = config.depth.unwrap_or(DEFAULT_SLOTS / BLOCKS_PER_DEPTH);
        check_range("a jetty's depth", depth, MIN_DEPTH..=MAX_JETTY_DEPTH)?;
        check_range("a jetty's priority", config.priority.into(), 0..=15)?;
        check_range(
            "a jetty's timeout code",
            config.error_timeout.into(),
            0..=31,
        )?;
        let (tp, ports) = (config.tp, self.use_tp(config.local, config.tp)?);
        undo.push(Box::new(move |driver| driver.leave_tp(tp, true)));
        let mut shape = RingShape::of_sender(
            self.info.chip,
            EngineKind::Jetty,
            (depth * BLOCKS_PER_DEPTH).next_power_of_two(),
        )?;
        // The task scheduler takes each completion as it comes.
        shape.completion_depth = 64;
        Ok(Wire::Ub(Jetty {
            ring: self.open_ring(shape, undo)?,
            ports,
            tpn: 0,
            tp,
        }))
    }

    fn open_queue_pair(&self, config: &QueuePairConfig, undo: &mut Undo) -> Result<Wire> {
        let depth = config.depth.unwrap_or(DEFAULT_SLOTS);
        check_range(
            "a queue pair's depth",
            depth,
            MIN_DEPTH..=RingShape::MAX_SLOTS,
        )?;
        check_range(
            "a queue pair's service level",
            config.service_level.into(),
            0..=7,
        )?;
        check_range("a queue pair's retries", config.retries.into(), 1..=7)?;
        check_range(
            "a queue pair's timeout code",
            config.ack_timeout.into(),
            5..=20,
        )?;
        let shape = RingShape::of_sender(
            self.info.chip,
            EngineKind::QueuePair,
            depth.next_power_of_two(),
        )?;
        let firmware = &self.platform.firmware;
        let (word, _) = firmware.allocate(self.device, 4, WindowKind::Memory)?;
        undo.push(Box::new(move |driver| {
            driver
                .platform
                .firmware
                .free(driver.device, word, &[WindowKind::Memory])
        }));
        // SAFETY: nobody else knows of the word yet.
        unsafe { host_write(&firmware.map, self.device, &1u32.to_le_bytes(), word.addr)? };
        let grant = Grant {
            owner: self.device,
            peer: NOBODY,
            route: Route::Roce,
            rights: Rights::BOTH,
            token: 0,
        };
        let key = firmware.register_memory(grant, word)?;
        undo.push(Box::new(move |driver| {
            driver.platform.firmware.deregister(driver.device, key)
        }));
        Ok(Wire::Roce(QueuePair {
            ring: self.open_ring(shape, undo)?,
            service_level: config.service_level,
            one_word: (word, key),
            peer_one_word: (0, 0),
        }))
    }

    /// A free slot, and a handle for it.
    fn connection_handle(&self, route: Route) -> Result<ConnectionId> {
        let mut owned = lock(&self.owned);
        let slots = &self.streams.connections;
        let index = match owned.free_connections.pop() {
            Some(index) => index,
            None if (slots.count() as u64) < MAX_SLOTS => slots.push(Default::default()) as u32,
            None => {
                let device = self.device;
                return Err(ErrorKind::Exhausted.because(format_args!(
                    "device {device}: all {MAX_SLOTS} connections are in use"
                )));
            }
        };
        let generation = owned.next_serial() * Route::ALL.len() as u64 + route as u64;
        Ok(ConnectionId(self.tag.slot_handle(index, generation as u32)))
    }

    /// Takes every step, and gives the first error.
    fn give_back(&self, undo: Undo) -> Result<()> {
        undo.into_iter()
            .rev()
            .map(|step| step(self))
            .fold(Ok(()), Result::and)
    }
}

impl Transport for Driver {
    fn create_connection(&self, config: &ConnectionConfig) -> Result<(ConnectionId, Exported)> {
        self.platform.map.revive_links(self.device);
        let mut undo = Undo::new();
        let wire = match config {
            ConnectionConfig::Mapped => Ok(Wire::Mapped),
            ConnectionConfig::Ub(config) => self.open_jetty(config, &mut undo),
            ConnectionConfig::Roce(config) => self.open_queue_pair(config, &mut undo),
            other => Err(ErrorKind::Unsupported.because(format_args!("the mock has no {other:?}"))),
        };
        let (id, wire) =
            match wire.and_then(|wire| Ok((self.connection_handle(wire.record().0)?, wire))) {
                Ok(made) => made,
                Err(error) => return self.give_back(undo).and(Err(error)),
            };
        let (route, [a, b, c, d]) = wire.record();
        *self.streams.connections[slot_index(id.0) as usize].lock() = Some(Connection {
            id,
            peer: None,
            wire,
            undo,
        });
        Ok((
            id,
            self.export(
                Subject::Connection,
                [self.device.into(), route as u64, a, b, c, d],
            ),
        ))
    }

    fn connect(&self, local: ConnectionId, remote: &Exported) -> Result<()> {
        let [peer, route, record @ ..] = self.open::<6>(Subject::Connection, remote)?;
        let (firmware, peer) = (
            &self.platform.firmware,
            self.platform.check_device(peer as usize)?,
        );
        self.with_connection(local, |connection| {
            let refuse = |why| Err(ErrorKind::InvalidArgument.because(why));
            if connection.peer.is_some() {
                return refuse("a connection connects only once");
            }
            if route != route_of(local) as u64 {
                return refuse("the two ends of a connection use different transports");
            }
            match &mut connection.wire {
                Wire::Mapped => firmware.check_mappable(self.device, peer)?,
                Wire::Ub(Jetty {
                    ports: Ports { local, remote },
                    ..
                }) if record != port_words(*remote, *local) => {
                    return Err(ErrorKind::Network.because(format_args!(
                        "the TP of device {peer} does not lead back from {remote} to {local}"
                    )));
                }
                Wire::Ub(jetty) => jetty.tpn = self.route_tp(jetty.tp, peer)?,
                Wire::Roce(pair) => {
                    let [qpn, addr, key, _] = record;
                    firmware.connect_queue_pair(
                        pair.ring.engine,
                        QueuePairName {
                            device: peer,
                            qpn: qpn as u32,
                        },
                    )?;
                    firmware
                        .map
                        .region(pair.one_word.1)
                        .peer
                        .store(peer, Release);
                    pair.peer_one_word = (addr, key as u32);
                }
            }
            connection.peer = Some(peer);
            Ok(())
        })
    }

    unsafe fn destroy_connection(&self, id: ConnectionId) -> Result<()> {
        let index = slot_index(id.0);
        let slot = self.streams.connections.get(index as usize);
        let removed = slot.and_then(|slot| slot.lock().take_if(|connection| connection.id == id));
        let mut connection = removed.ok_or_else(|| self.bad_handle("connection", id.0))?;
        lock(&self.owned).free_connections.push(index);
        let drained = connection
            .ring()
            .map_or(Ok(()), |ring| ring.drain(&self.platform));
        drained.and(self.give_back(connection.undo))
    }

    fn ub_port(&self, _local: Eid) -> Result<UbPort> {
        self.check_has_ub().map(|()| UbPort::new(MAX_JETTY_DEPTH))
    }

    fn uboe_eid(&self, ip: Ipv4Addr) -> Result<Eid> {
        self.check_has_ub()
            .map(|()| Eid(ip.to_ipv6_mapped().octets()))
    }

    fn vnic_address(&self, physical_id: u32) -> Result<IpAddr> {
        let exists = self
            .platform
            .map
            .device_beside(self.device, physical_id)
            .is_some();
        // A label from the link-local block.
        let label = Ipv4Addr::from_bits(0xa9fe_0100 + physical_id % 0xfe00);
        Ok(if exists { label } else { Ipv4Addr::UNSPECIFIED }.into())
    }

    fn request_tp(&self, query: &TpQuery) -> Result<TpRequest> {
        self.ask(query)
    }

    fn poll_tp(&self, request: TpRequest) -> Result<Poll<TpReply>> {
        self.poll_answer(request)
    }

    fn abandon_tp(&self, request: TpRequest) {
        self.forget_request(request);
    }

    fn release_tp(&self, tp: TpHandle) -> Result<()> {
        self.leave_tp(tp, false)
    }
}
