//! One rank's connections, and the notifies and memory that go through them.
//!
//! Nothing is made before a plan needs it. Both ends of a link read the same plan, so each knows
//! what to send and what to expect, and neither waits: set-up is polled.
//!
//! An export must outlast its import. So a rank first releases its imports and says so, and leaves
//! its exports with the bootstrap until the peer has said the same.

use std::collections::hash_map::Entry;
use std::task::{Poll, ready};

use foldhash::HashMap;
use jumar_hal::net::{Connection, ConnectionState};
use jumar_hal::{
    Access, Buffer, ConnectionId, DataType, DeviceAddr, Error, ErrorKind, Exported, ImportId,
    NotifyId, Owned, PathKind, RegionId, RemoteAddr, RemoteNotify, Result, Task,
};

use super::bootstrap::{Deposit, Topic};
use super::holders::{self, Holdings};
use super::host_reduce::HostReduce;
use super::member::Member;
use super::{Transport, pairs, paths};
use crate::plan::{Notify, Rank};

/// The number of the staging area among the windows.
pub(super) const STAGING: u32 = 0;
/// The size of the buffer through which a rank reduces what its engines cannot.
pub(super) const BOUNCE_BYTES: u64 = 256 << 10;

/// Something that must exist before a call's tasks can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// The peer gets this rank's.
    Give(Rank, Item),
    /// This rank gets the peer's.
    Take(Rank, Item),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item {
    Notify(Notify),
    Window(u32),
}

#[derive(Default)]
pub(super) struct Links {
    windows: HashMap<u32, Exposure>,
    /// What peers record here.
    incoming: HashMap<(Rank, Notify), (Owned<RegionId>, Owned<NotifyId>)>,
    outgoing: HashMap<(Rank, Notify), (Owned<ImportId>, RemoteNotify)>,
    connections: HashMap<Rank, Link>,
    /// The fork and the join of each side lane.
    lanes: Vec<[Owned<NotifyId>; 2]>,
    bounce: Option<Buffer>,
    host_reduce: Option<HostReduce>,
    is_revoked: bool,
    /// Further links, each to one peer, which share nothing with these or with each other.
    channels: HashMap<(Rank, Scope), Links>,
    scope: Scope,
}

/// Tells the links between the same two ranks apart. Plans have 0.
pub(super) type Scope = u8;
/// The connections that the CCU's channels take their ports from.
const CCU: Scope = Scope::MAX;

/// What one peer may still have imported, and the connection that must outlast it.
type Remains = (Option<Vec<Owned<RegionId>>>, Link);

/// One window on all ranks: this rank's buffer, and the peers' that it reaches.
#[derive(Default)]
struct Exposure {
    exports: HashMap<Rank, Owned<RegionId>>,
    imports: HashMap<Rank, (Owned<ImportId>, RemoteAddr)>,
    /// The staging area is allocated at first use.
    buffer: Option<Buffer>,
}

struct Link {
    connection: Connection,
    has_sent_record: bool,
    has_exported: bool,
}

/// The way to a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Via {
    pub(super) id: ConnectionId,
    pub(super) kind: PathKind,
}

fn missing<T>(found: Option<T>) -> Result<T> {
    found.ok_or_else(|| ErrorKind::Internal.because("a plan uses a link that was not set up"))
}

fn about_link(error: Error, peer: Rank) -> Error {
    let error = error.context(format_args!("link to rank {peer}"));
    error.with_peer(peer as usize)
}

impl Links {
    /// The links of `scope` to `peer`. They are revoked and closed with these.
    pub(super) fn channel(&mut self, peer: Rank, scope: Scope) -> &mut Self {
        self.channels.entry((peer, scope)).or_insert_with(|| Self {
            scope,
            ..Self::default()
        })
    }

    pub(super) fn expose(&mut self, window: u32, buffer: Buffer) {
        self.windows.entry(window).or_default().buffer = Some(buffer);
    }

    pub(super) fn withdraw(&mut self, member: &Member, window: u32) {
        let exposure = self.windows.remove(&window).unwrap_or_default();
        for (owner, import) in exposure.imports {
            drop(import);
            member.bootstrap.release(owner, window);
        }
        for (importer, region) in exposure.exports {
            Self::deposit(member, importer, Some(window), region);
        }
    }

    /// Gives up everything, once no task of this rank is left.
    pub(super) fn close(self, member: &Member) {
        let remains = self.release_imports();
        member.bootstrap.close();
        for (importer, remains) in remains {
            Self::deposit(member, importer, None, remains);
        }
    }

    fn release_imports(mut self) -> Vec<(Rank, Remains)> {
        self.outgoing.clear();
        let mut exports: HashMap<Rank, Vec<Owned<RegionId>>> = HashMap::default();
        for (_, exposure) in self.windows.drain() {
            for (importer, region) in exposure.exports {
                exports.entry(importer).or_default().push(region);
            }
        }
        for ((importer, _), (region, _)) in self.incoming.drain() {
            exports.entry(importer).or_default().push(region);
        }
        let own = self
            .connections
            .drain()
            .filter(|(_, link)| link.has_exported);
        let own = own.map(|(importer, link)| (importer, (exports.remove(&importer), link)));
        let channels = self.channels.into_values().flat_map(Self::release_imports);
        own.chain(channels).collect()
    }

    fn deposit(member: &Member, importer: Rank, window: Option<u32>, exports: impl Send + 'static) {
        member.bootstrap.keep(Deposit {
            importer,
            window,
            timeout: member.timeout,
            exports: Box::new(exports),
        });
    }

    /// Shuts every peer out, for good. After `Ok` none touches this rank's memory or notifies.
    ///
    /// `Unsupported` means that the only regions left are on a path that cannot revoke.
    pub(super) fn revoke(&mut self) -> Result<()> {
        if !self.is_revoked {
            let memory = self
                .windows
                .values()
                .flat_map(|window| window.exports.values());
            let regions = memory.chain(self.incoming.values().map(|(region, _)| region));
            let errors = regions.filter_map(|region| region.deregister().err());
            let channels = self.channels.values_mut();
            let errors = errors.chain(channels.filter_map(|channel| channel.revoke().err()));
            let gravest = errors.min_by_key(|error| error.kind() == ErrorKind::Unsupported);
            gravest.map_or(Ok(()), Err)?;
            self.is_revoked = true;
        }
        Ok(())
    }

    /// Meets what it can of `needs`, and keeps the rest there.
    pub(super) fn poll_needs(
        &mut self,
        member: &Member,
        needs: &mut Vec<Need>,
    ) -> Poll<Result<()>> {
        if let Some(cause) = member.bootstrap.failure() {
            return Poll::Ready(Err(cause));
        }
        let mut unmet = Vec::new();
        for &need in needs.iter() {
            let (Need::Give(peer, _) | Need::Take(peer, _)) = need;
            let polled = self.poll_need(member, need).map_err(|error| {
                let error = self.explain_shortage(member, needs, error);
                about_link(error, peer).with_rank(member.rank as usize)
            });
            if polled?.is_pending() {
                unmet.push(need);
            }
        }
        *needs = unmet;
        if needs.is_empty() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    /// If something has run out, says what `needs` still lack, and who holds what.
    #[cold]
    fn explain_shortage(&self, member: &Member, needs: &[Need], error: Error) -> Error {
        if error.kind() != ErrorKind::Exhausted {
            return error;
        }
        let lacks = |need: &&Need| match **need {
            Need::Give(peer, Item::Notify(notify)) => !self.incoming.contains_key(&(peer, notify)),
            _ => false,
        };
        let wanted = match needs.iter().filter(lacks).count() {
            0 => String::new(),
            count => format!("; notifies that the call still needs: {count}"),
        };
        ErrorKind::Exhausted.because(format_args!("{error}{wanted}{}", holders::others(member)))
    }

    pub(super) fn holdings(&self) -> Holdings {
        let staging = self.windows.get(&STAGING).and_then(|it| it.buffer.as_ref());
        let mut all = Holdings {
            notifies: self.incoming.len() + 2 * self.lanes.len(),
            connections: self.connections.len(),
            staging_bytes: staging.map_or(0, |buffer| buffer.all().span().len),
        };
        for channel in self.channels.values().map(Self::holdings) {
            all.notifies += channel.notifies;
            all.connections += channel.connections;
            all.staging_bytes += channel.staging_bytes;
        }
        all
    }

    fn poll_need(&mut self, member: &Member, need: Need) -> Poll<Result<()>> {
        let (Need::Give(peer, item) | Need::Take(peer, item)) = need;
        let via = ready!(self.poll_connection(member, peer))?;
        if let (Need::Give(..), Some(link)) = (need, self.connections.get_mut(&peer)) {
            link.has_exported = true;
        }
        let (npu, topic) = (&member.npu, item.topic().within(self.scope));
        let send = |exported: Exported| member.bootstrap.send(peer, topic, exported.0);
        let receive = || {
            member
                .bootstrap
                .receive(peer, topic)
                .map_or(Poll::Pending, |bytes| Poll::Ready(Exported(bytes)))
        };
        match need {
            Need::Give(_, Item::Notify(notify)) => {
                if let Entry::Vacant(entry) = self.incoming.entry((peer, notify)) {
                    let notify = npu.notify()?;
                    let (region, exported) = npu.export_notify(via, &notify)?;
                    entry.insert((region, notify));
                    send(exported);
                }
            }
            Need::Take(_, Item::Notify(notify)) => {
                if let Entry::Vacant(entry) = self.outgoing.entry((peer, notify)) {
                    entry.insert(npu.import_notify(via, &ready!(receive()))?);
                }
            }
            Need::Give(_, Item::Window(window)) => {
                let buffer = self.buffer(member, window)?;
                if let Entry::Vacant(entry) =
                    self.windows.entry(window).or_default().exports.entry(peer)
                {
                    let (region, exported) = npu.register(via, buffer.all(), Access::ReadWrite)?;
                    entry.insert(region);
                    send(exported);
                }
            }
            Need::Take(_, Item::Window(window)) => {
                if let Entry::Vacant(entry) =
                    self.windows.entry(window).or_default().imports.entry(peer)
                {
                    entry.insert(npu.import_region(via, &ready!(receive()))?);
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    /// A UB connection for a channel of the CCU.
    pub(super) fn poll_for_ccu(
        &mut self,
        member: &Member,
        peer: Rank,
    ) -> Poll<Result<ConnectionId>> {
        let polled = self.channel(peer, CCU).poll_connection(member, peer);
        polled.map_err(|error| about_link(error, peer))
    }

    fn poll_connection(&mut self, member: &Member, peer: Rank) -> Poll<Result<ConnectionId>> {
        let transport = match self.scope {
            CCU => Transport::Ub,
            _ => member.terms.transport,
        };
        let topic = Topic::CONNECTION.within(self.scope);
        let link = match self.connections.entry(peer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Link {
                connection: Connection::new(&member.npu, paths::choose(member, transport, peer)?),
                has_sent_record: false,
                has_exported: false,
            }),
        };
        let connection = &mut link.connection;
        let mut state = connection.poll()?;
        if state == ConnectionState::Exchangeable {
            if !std::mem::replace(&mut link.has_sent_record, true) {
                member.bootstrap.send(peer, topic, connection.record()?.0);
            }
            if let Some(record) = member.bootstrap.receive(peer, topic) {
                connection.import(&Exported(record))?;
                state = connection.poll()?;
            }
        }
        // Nothing is sent to the peer before this, so what arrives from it shows that it is ready.
        match state {
            ConnectionState::Ready => Poll::Ready(missing(connection.id())),
            _ => Poll::Pending,
        }
    }

    /// This rank's buffer of `window`.
    fn buffer(&mut self, member: &Member, window: u32) -> Result<Buffer> {
        let slot = &mut self.windows.entry(window).or_default().buffer;
        if slot.is_none() && window == STAGING {
            let bytes = match self.scope {
                0 => member.terms.staging_bytes,
                _ => pairs::staging_bytes(member),
            } as usize;
            let staging = member.npu.allocate(DataType::U8, bytes);
            *slot = Some(staging.map_err(|error| error.context("the staging area"))?);
        }
        missing(slot.clone())
    }

    pub(super) fn staging(&mut self, member: &Member) -> Result<DeviceAddr> {
        Ok(self.buffer(member, STAGING)?.all().span().addr)
    }

    pub(super) fn bounce(&mut self, member: &Member) -> Result<DeviceAddr> {
        let buffer = match &mut self.bounce {
            Some(buffer) => buffer,
            none => none.insert(member.npu.allocate(DataType::U8, BOUNCE_BYTES as usize)?),
        };
        Ok(buffer.all().span().addr)
    }

    /// The notifies with which side lane `lane` forks and joins. Calls run one at a time, so all
    /// share them.
    pub(super) fn lane_notifies(&mut self, member: &Member, lane: usize) -> Result<[NotifyId; 2]> {
        while self.lanes.len() <= lane {
            self.lanes
                .push([member.npu.notify()?, member.npu.notify()?]);
        }
        Ok(self.lanes[lane].each_ref().map(Owned::id))
    }

    pub(super) fn host_reduce(&mut self, member: &Member) -> Result<&HostReduce> {
        Ok(match &mut self.host_reduce {
            Some(host) => host,
            none => none.insert(HostReduce::new(&member.npu, BOUNCE_BYTES)?),
        })
    }

    pub(super) fn via(&self, peer: Rank) -> Result<Via> {
        let connection = &missing(self.connections.get(&peer))?.connection;
        let (id, kind) = (missing(connection.id())?, connection.kind());
        Ok(Via { id, kind })
    }

    pub(super) fn peer_of(&self, via: ConnectionId) -> Option<Rank> {
        let mut links = self.connections.iter();
        links
            .find(|(_, link)| link.connection.id() == Some(via))
            .map(|(&peer, _)| peer)
    }

    /// The peer that `task` reaches or waits for, and the way there.
    pub(super) fn peer_in(&self, task: &Task) -> Option<(Rank, PathKind)> {
        let own = match task {
            Task::Wait { notify, .. } => {
                let mut incoming = self.incoming.iter();
                incoming.find_map(|(&(peer, _), (_, own))| (own.id() == *notify).then_some(peer))
            }
            _ => self.peer_of(task.connection()?),
        };
        let own = own.and_then(|peer| Some((peer, self.connections.get(&peer)?.connection.kind())));
        own.or_else(|| self.channels.values().find_map(|links| links.peer_in(task)))
    }

    pub(super) fn window_of(&self, peer: Rank, window: u32) -> Result<RemoteAddr> {
        let import = self
            .windows
            .get(&window)
            .and_then(|window| window.imports.get(&peer));
        Ok(missing(import)?.1)
    }

    pub(super) fn notify_from(&self, peer: Rank, notify: Notify) -> Result<NotifyId> {
        Ok(missing(self.incoming.get(&(peer, notify)))?.1.id())
    }

    pub(super) fn notify_at(&self, peer: Rank, notify: Notify) -> Result<RemoteNotify> {
        Ok(missing(self.outgoing.get(&(peer, notify)))?.1)
    }
}

impl Item {
    fn topic(self) -> Topic {
        match self {
            Self::Window(window) => Topic::new(1, window),
            Self::Notify(Notify::Early(index)) => Topic::new(2, index),
            Self::Notify(Notify::Late(index)) => Topic::new(3, index),
        }
    }
}
