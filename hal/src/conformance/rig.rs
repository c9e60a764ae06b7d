//! The two devices of one check, and all that it takes from them.
//!
//! Checks use the raw trait, since the safe layer would hide what they look for. The rig makes that
//! sound: it keeps every resource until all streams are destroyed, and leaks them if one cannot be.
//! In return, a check copies to or from memory only while no task of its own can touch it.

use std::cell::RefCell;
use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use super::Observation;
use super::expect::{Checked, Stop, eventually, same_bytes, wrong};
use super::lane::Lane;
use super::link::Link;
use crate::net::{Connection, ConnectionState, Path};
use crate::{
    ConnectionId, CountingNotifyId, Device, EventId, Exported, HostFunctionId, ImportId, NotifyId,
    Npu, PathCapabilities, PathKind, PinnedSpan, RegionId, Result, Span, StreamId, Task, TpHandle,
};

/// Something to give back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Held {
    Stream(StreamId),
    Memory(Span),
    Notify(NotifyId),
    Counter(CountingNotifyId),
    Function(HostFunctionId),
    Event(EventId),
    Region(RegionId),
    Import(ImportId),
    Connection(ConnectionId),
    Tp(TpHandle),
    Ccu,
}

pub(super) struct Rig {
    npus: [Npu; 2],
    path: Option<[Path; 2]>,
    pub(super) patience: Duration,
    pub(super) observations: RefCell<Vec<Observation>>,
    held: RefCell<Vec<(usize, Held)>>,
    connections: RefCell<Vec<Connection>>,
}

/// One of the rig's devices.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub(super) rig: &'a Rig,
    index: usize,
}

impl Rig {
    pub(super) fn new(npus: [Npu; 2], path: Option<[Path; 2]>, patience: Duration) -> Self {
        Self {
            npus,
            path,
            patience,
            observations: RefCell::default(),
            held: RefCell::default(),
            connections: RefCell::default(),
        }
    }

    pub(super) fn observe(&self, subject: impl Display, seen: impl Display) {
        let (subject, seen) = (subject.to_string(), seen.to_string());
        (self.observations.borrow_mut()).push(Observation { subject, seen });
    }

    pub(super) fn first(&self) -> End<'_> {
        self.ends()[0]
    }

    pub(super) fn ends(&self) -> [End<'_>; 2] {
        [0, 1].map(|index| End { rig: self, index })
    }

    pub(super) fn path(&self) -> Checked<&[Path; 2]> {
        (self.path.as_ref()).ok_or_else(|| Stop::Skip("no path of its kind was given".into()))
    }

    pub(super) fn path_kind(&self) -> Checked<PathKind> {
        Ok(Connection::new(&self.npus[0], self.path()?[0].clone()).kind())
    }

    /// What the path offers the first device. Skips the check unless both devices have it.
    pub(super) fn path_capabilities(&self) -> Checked<PathCapabilities> {
        let kind = self.path_kind()?;
        let [first, second] = (self.npus.each_ref()).map(|npu| npu.info().capabilities.path(kind));
        (second.and(first)).ok_or_else(|| Stop::Skip(format!("a device has no {kind:?} path")))
    }

    /// A new connection from the first device to the second, over the check's path.
    pub(super) fn link(&self) -> Checked<Link<'_>> {
        let path = self.path()?;
        let [mut first, mut second] =
            [0, 1].map(|index| Connection::new(&self.npus[index], path[index].clone()));
        self.poll_until(&mut first, ConnectionState::Exchangeable)?;
        self.poll_until(&mut second, ConnectionState::Exchangeable)?;
        let records = [first.record()?, second.record()?];
        let [near, far] = self.ends();
        let link = Link {
            near,
            far,
            via: self.connect(&mut first, &records[1])?,
            far_via: self.connect(&mut second, &records[0])?,
        };
        self.connections.borrow_mut().extend([first, second]);
        Ok(link)
    }

    fn connect(&self, end: &mut Connection, record: &Exported) -> Result<ConnectionId> {
        end.import(record)?;
        self.poll_until(end, ConnectionState::Ready)?;
        end.id()
            .ok_or_else(|| wrong("a ready connection has no id"))
    }

    fn poll_until(&self, end: &mut Connection, state: ConnectionState) -> Result<()> {
        let what = format!("a connection to be {state:?}");
        eventually(self.patience, &what, || {
            Ok((end.poll()? == state).then_some(()))
        })
    }

    /// Gives everything back: the streams, then the rest from the newest to the oldest.
    pub(super) fn close(self) -> Result<()> {
        let connections = ManuallyDrop::new(self.connections.take());
        let (streams, rest): (Vec<_>, Vec<_>) =
            (self.held.take().into_iter()).partition(|(_, held)| matches!(held, Held::Stream(_)));
        let release = |(index, held): (usize, Held)| {
            let released = self.ends()[index].release(held);
            released.map_err(|error| error.context(format_args!("{held:?}")))
        };
        streams.into_iter().try_for_each(release)?;
        let released: Vec<_> = rest.into_iter().rev().map(release).collect();
        drop(ManuallyDrop::into_inner(connections));
        released.into_iter().collect()
    }
}

impl<'a> End<'a> {
    pub(super) fn device(self) -> &'a dyn Device {
        &**self.rig.npus[self.index].device()
    }

    /// This end of the check's path.
    pub(super) fn path(self) -> Checked<&'a Path> {
        Ok(&self.rig.path()?[self.index])
    }

    /// Has the rig give `held` back when the check ends.
    pub(super) fn keep(self, held: Held) {
        self.rig.held.borrow_mut().push((self.index, held));
    }

    /// Gives `held` back now. No unfinished task may name it.
    pub(super) fn release(self, held: Held) -> Result<()> {
        let device = self.device();
        // SAFETY: checks release only what their finished tasks named, and `close` destroys the
        // streams first. A handle that is released twice is one that the backend must refuse.
        unsafe {
            match held {
                Held::Stream(id) => device.destroy_stream(id),
                Held::Memory(span) => device.free(span),
                Held::Notify(id) => device.destroy_notify(id),
                Held::Counter(id) => device.destroy_counting_notify(id),
                Held::Function(id) => device.remove_host_function(id),
                Held::Event(id) => device.destroy_event(id),
                Held::Region(id) => device.deregister(id),
                Held::Import(id) => device.release_import(id),
                Held::Connection(id) => device.destroy_connection(id),
                Held::Tp(tp) => device.release_tp(tp),
                Held::Ccu => device.ccu()?.close(),
            }
        }?;
        let mut all = self.rig.held.borrow_mut();
        if let Some(at) = all.iter().rposition(|&entry| entry == (self.index, held)) {
            all.remove(at);
        }
        Ok(())
    }

    pub(super) fn kept<T: Copy>(self, made: Result<T>, held: impl Fn(T) -> Held) -> Result<T> {
        made.inspect(|&value| self.keep(held(value)))
    }

    pub(super) fn stream(self) -> Result<Lane<'a>> {
        let id = self.kept(self.device().create_stream(), Held::Stream)?;
        Ok(Lane::new(self, id))
    }

    pub(super) fn notify(self) -> Result<NotifyId> {
        self.kept(self.device().create_notify(), Held::Notify)
    }

    pub(super) fn counter(self) -> Result<CountingNotifyId> {
        self.kept(self.device().create_counting_notify(), Held::Counter)
    }

    pub(super) fn function(
        self,
        code: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<HostFunctionId> {
        let added = self.device().add_host_function(Arc::new(code));
        self.kept(added, Held::Function)
    }

    pub(super) fn allocate(self, len: u64) -> Result<Span> {
        self.kept(self.device().allocate(len), Held::Memory)
    }

    pub(super) fn pinned(self, len: u64) -> Result<PinnedSpan> {
        let pinned = self.device().allocate_pinned(len);
        self.kept(pinned, |pinned| Held::Memory(pinned.span()))
    }

    /// New memory that holds `bytes`.
    pub(super) fn filled(self, bytes: &[u8]) -> Result<Span> {
        let span = self.allocate(bytes.len() as u64)?;
        self.upload(bytes, span).map(|()| span)
    }

    pub(super) fn upload(self, bytes: &[u8], to: Span) -> Result<()> {
        // SAFETY: no task touches memory that a check copies.
        unsafe { self.device().upload(bytes, to) }
    }

    pub(super) fn download(self, from: Span, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        // SAFETY: as in `upload`.
        unsafe { self.device().download(from, &mut bytes) }.map(|()| bytes)
    }

    /// Fails unless `span`, which `what` describes, holds `expected`.
    pub(super) fn holds(self, span: Span, expected: &[u8], what: impl Display) -> Result<()> {
        same_bytes(&self.download(span, span.len)?, expected, what)
    }

    /// A wait that outlasts the check.
    pub(super) fn wait(self, notify: NotifyId) -> Task {
        let timeout = self.long_timeout();
        Task::Wait { notify, timeout }
    }

    pub(super) fn long_timeout(self) -> Duration {
        self.rig.patience * super::STEPS_PER_CHECK
    }
}

pub(super) fn copy(from: Span, to: Span) -> Task {
    Task::Copy {
        from,
        to: to.addr,
        reduce: None,
    }
}

pub(super) fn record(notify: NotifyId) -> Task {
    Task::Record { notify }
}

/// The `len` bytes at `offset` in `span`.
pub(super) fn part(span: Span, offset: u64, len: u64) -> Span {
    span.addr.offset(offset).span(len)
}
