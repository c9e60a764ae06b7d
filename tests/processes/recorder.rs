//! A device that notes what is exported and imported, and what is closed out of order.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use jumar::hal::net::Eid;
use jumar::hal::*;

/// What the devices of one machine have open. The mock's handles differ between devices.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Open>>);

#[derive(Default)]
pub struct Open {
    pub exports: HashMap<RegionId, (ConnectionId, Vec<u8>)>,
    imports: HashMap<ImportId, Vec<u8>>,
    pub breaches: HashSet<&'static str>,
}

struct Recorder {
    inner: Arc<dyn Device>,
    ledger: Ledger,
}

impl Ledger {
    pub fn watch(&self, npu: &Npu) -> Npu {
        let (inner, ledger) = (Arc::clone(npu.device()), self.clone());
        // SAFETY: it passes every call on to the mock.
        unsafe { Npu::new(Arc::new(Recorder { inner, ledger })) }
    }

    pub fn open(&self) -> MutexGuard<'_, Open> {
        self.0.lock().unwrap()
    }

    fn export(&self, via: ConnectionId, (id, bytes): &(RegionId, Exported)) {
        self.open().exports.insert(*id, (via, bytes.0.clone()));
    }

    fn import(&self, id: ImportId, bytes: &Exported) {
        self.open().imports.insert(id, bytes.0.clone());
    }
}

macro_rules! forward {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($arg: $type),*) -> Result<$result> {
            self.inner.$name($($arg),*)
        }
    )*};
    ($(unsafe fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $name(&self, $($arg: $type),*) -> Result<$result> {
            // SAFETY: the caller's duties are the same.
            unsafe { self.inner.$name($($arg),*) }
        }
    )*};
}

impl Device for Recorder {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }
}

impl Memory for Recorder {
    forward! {
        fn allocate(len: u64) -> Span;
        fn allocate_pinned(len: u64) -> PinnedSpan;
    }
    forward! {
        unsafe fn free(span: Span) -> ();
        unsafe fn upload(from: &[u8], to: Span) -> ();
        unsafe fn download(from: Span, to: &mut [u8]) -> ();
    }

    fn register(
        &self,
        via: ConnectionId,
        span: Span,
        access: Access,
    ) -> Result<(RegionId, Exported)> {
        let made = self.inner.register(via, span, access);
        made.inspect(|made| self.ledger.export(via, made))
    }

    fn deregister(&self, region: RegionId) -> Result<()> {
        let mut open = self.ledger.open();
        let (_, bytes) = open.exports.remove(&region).unwrap();
        if open.imports.values().any(|imported| *imported == bytes) {
            open.breaches
                .insert("an export was closed before its import");
        }
        self.inner.deregister(region)
    }

    fn import_region(
        &self,
        via: ConnectionId,
        region: &Exported,
    ) -> Result<(ImportId, RemoteAddr)> {
        let made = self.inner.import_region(via, region);
        made.inspect(|made| self.ledger.import(made.0, region))
    }

    unsafe fn release_import(&self, import: ImportId) -> Result<()> {
        // SAFETY: the caller's duties are the same.
        let released = unsafe { self.inner.release_import(import) };
        self.ledger.open().imports.remove(&import);
        released
    }
}

impl Streams for Recorder {
    forward! {
        fn create_stream() -> StreamId;
        fn destroy_stream(stream: StreamId) -> ();
        fn progress(stream: StreamId) -> u64;
        fn wait_any(marks: &[(StreamId, u64)], timeout: Duration) -> Option<usize>;
        fn add_host_function(function: HostFunction) -> HostFunctionId;
        fn remove_host_function(function: HostFunctionId) -> ();
    }
    forward! {
        unsafe fn submit(stream: StreamId, tasks: &[Task]) -> usize;
    }
}

impl Notifies for Recorder {
    forward! {
        fn create_notify() -> NotifyId;
    }
    forward! {
        unsafe fn destroy_notify(notify: NotifyId) -> ();
    }

    fn export_notify(&self, via: ConnectionId, notify: NotifyId) -> Result<(RegionId, Exported)> {
        let made = self.inner.export_notify(via, notify);
        made.inspect(|made| self.ledger.export(via, made))
    }

    fn import_notify(
        &self,
        via: ConnectionId,
        notify: &Exported,
    ) -> Result<(ImportId, RemoteNotify)> {
        let made = self.inner.import_notify(via, notify);
        made.inspect(|made| self.ledger.import(made.0, notify))
    }
}

impl Transport for Recorder {
    forward! {
        fn create_connection(config: &ConnectionConfig) -> (ConnectionId, Exported);
        fn connect(local: ConnectionId, remote: &Exported) -> ();
        fn ub_port(local: Eid) -> UbPort;
        fn request_tp(query: &TpQuery) -> TpRequest;
        fn poll_tp(request: TpRequest) -> Poll<TpReply>;
        fn release_tp(tp: TpHandle) -> ();
    }

    unsafe fn destroy_connection(&self, connection: ConnectionId) -> Result<()> {
        let mut open = self.ledger.open();
        if open.exports.values().any(|(via, _)| *via == connection) {
            open.breaches
                .insert("a connection was destroyed before its exports");
        }
        drop(open);
        // SAFETY: the caller's duties are the same.
        unsafe { self.inner.destroy_connection(connection) }
    }
}
