//! A `MockDevice` with a control plane that keeps books, and fails where it is told to.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use jumar_hal::net::{Eid, TpAcquire, TpKey, TpLease};
use jumar_hal::{
    ConnectionConfig, ConnectionId, ErrorKind, Exported, MockDevice, Npu, Result, TpAttributes,
    TpHandle, TpProtocol, TpQuery, TpReply, TpRequest, UbPort,
};

use crate::address;

pub const PROTOCOLS: [TpProtocol; 4] = [
    TpProtocol::Ctp,
    TpProtocol::Tp,
    TpProtocol::UbRtp,
    TpProtocol::Uboe,
];

pub struct Plane {
    pub npu: Npu,
    books: Arc<Mutex<Books>>,
}

pub struct Books {
    pub port: UbPort,
    pub attributes: TpAttributes,
    /// How many polls of each request are answered with "pending".
    pub delay: usize,
    /// The index in `calls` of the call that fails, if that call takes something.
    pub fail_at: Option<usize>,
    /// A reply to give to the query with this index, in place of the right one.
    pub reply_to: Option<(usize, TpReply)>,
    /// Whether every list gives the same handle.
    pub has_one_tp: bool,
    /// Whether giving something back reports an error.
    pub fails_to_free: bool,

    pub calls: Vec<&'static str>,
    pub queries: Vec<TpQuery>,
    pub configs: Vec<ConnectionConfig>,
    pub imported: Vec<(ConnectionId, Exported)>,
    /// The polls left for each open request.
    pub requests: HashMap<u64, usize>,
    pub listed: Vec<TpHandle>,
    pub most_listed: usize,
    pub connections: Vec<ConnectionId>,
}

impl Plane {
    /// An ordinary board that allows service levels 2 to 7.
    pub fn new() -> Self {
        let mut attributes = TpAttributes::default();
        attributes.service_levels = 0x00fc;
        let books = Arc::new(Mutex::new(Books {
            port: UbPort::new(8192),
            attributes,
            delay: 0,
            fail_at: None,
            reply_to: None,
            has_one_tp: false,
            fails_to_free: false,
            calls: Vec::new(),
            queries: Vec::new(),
            configs: Vec::new(),
            imported: Vec::new(),
            requests: HashMap::new(),
            listed: Vec::new(),
            most_listed: 0,
            connections: Vec::new(),
        }));
        // SAFETY: a scripted device runs nothing, and hands out no pinned memory.
        let npu = unsafe { Npu::new(Arc::new(device(&books))) };
        npu.tp_manager().set_environment(|_| None);
        Self { npu, books }
    }

    pub fn with(script: impl FnOnce(&mut Books)) -> Self {
        let plane = Self::new();
        script(&mut plane.books());
        plane
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        open(&self.books)
    }

    pub fn count(&self, call: &str) -> usize {
        self.books()
            .calls
            .iter()
            .filter(|&&made| made == call)
            .count()
    }

    pub fn fail_next_call(&self) {
        let mut books = self.books();
        books.fail_at = Some(books.calls.len());
    }

    pub fn acquire(&self, key: TpKey) -> TpAcquire {
        self.npu.tp_manager().acquire(key)
    }

    pub fn lease(&self, key: TpKey) -> Result<TpLease> {
        let mut acquire = self.acquire(key);
        finish(|| acquire.poll())
    }

    pub fn holds_nothing(&self) -> bool {
        let is_idle = self.npu.tp_manager().is_idle();
        let books = self.books();
        is_idle
            && books.requests.is_empty()
            && books.listed.is_empty()
            && books.connections.is_empty()
    }
}

pub fn key(protocol: TpProtocol, qos: u32) -> TpKey {
    let [local, remote] = match protocol {
        TpProtocol::Uboe => ["10.0.0.1", "10.0.0.2"],
        _ => ["fe80::1", "fe80::2"],
    };
    TpKey::new(protocol, address(local), address(remote), qos)
}

/// The EID that the device gives for a UBOE address ending in `last`.
pub fn uboe_eid(last: u8) -> Eid {
    Eid([last; 16])
}

pub fn finish<T>(mut poll: impl FnMut() -> Result<Poll<T>>) -> Result<T> {
    for _ in 0..1000 {
        if let Poll::Ready(value) = poll()? {
            return Ok(value);
        }
    }
    panic!("still pending after 1000 polls");
}

fn open(books: &Mutex<Books>) -> MutexGuard<'_, Books> {
    books.lock().unwrap_or_else(PoisonError::into_inner)
}

fn device(books: &Arc<Mutex<Books>>) -> MockDevice {
    let mut device = MockDevice::new();
    macro_rules! answer {
        ($expect:ident, |$books:ident, $($argument:pat_param),*| $body:expr) => {
            let shared = Arc::clone(books);
            device.$expect().returning(move |$($argument),*| {
                let $books = &mut *open(&shared);
                $body
            });
        };
    }
    answer!(expect_ub_port, |books, _| books
        .take("ub_port")
        .map(|()| books.port.clone()));
    answer!(expect_uboe_eid, |books, ip| books
        .take("uboe_eid")
        .map(|()| uboe_eid(ip.octets()[3])));
    answer!(expect_request_tp, |books, query| books.request(*query));
    answer!(expect_poll_tp, |books, request| books.poll(request));
    answer!(expect_abandon_tp, |books, request| books.abandon(request));
    answer!(expect_release_tp, |books, tp| books.release(tp));
    answer!(expect_create_connection, |books, config| books
        .create(config));
    answer!(expect_connect, |books, id, record| books
        .connect(id, record));
    answer!(expect_destroy_connection, |books, id| books.destroy(id));
    device
}

impl Books {
    fn take(&mut self, call: &'static str) -> Result<()> {
        self.calls.push(call);
        outcome(call, self.fail_at == Some(self.calls.len() - 1))
    }

    fn free(&mut self, call: &'static str) -> Result<()> {
        self.calls.push(call);
        outcome(call, self.fails_to_free)
    }

    fn request(&mut self, query: TpQuery) -> Result<TpRequest> {
        self.take("request_tp")?;
        if let Some(tp) = subject(&query) {
            assert!(self.listed.contains(&tp), "{query:?} names no listed TP");
        }
        let index = self.queries.len() as u64;
        self.queries.push(query);
        self.requests.insert(index, self.delay);
        Ok(TpRequest(index))
    }

    fn poll(&mut self, TpRequest(index): TpRequest) -> Result<Poll<TpReply>> {
        let left = self.requests.remove(&index).expect("an open request");
        self.take("poll_tp")?;
        if left > 0 {
            self.requests.insert(index, left - 1);
            return Ok(Poll::Pending);
        }
        Ok(Poll::Ready(
            match (self.reply_to, self.queries[index as usize]) {
                (Some((at, reply)), _) if at as u64 == index => reply,
                (_, TpQuery::List { .. }) => {
                    let tp = TpHandle(if self.has_one_tp { 100 } else { 100 + index });
                    self.listed.push(tp);
                    self.most_listed = self.most_listed.max(self.listed.len());
                    TpReply::Listed(Some(tp))
                }
                (_, TpQuery::Read { fields, .. }) => TpReply::Attributes(self.read(fields)),
                _ => TpReply::Written,
            },
        ))
    }

    fn read(&self, fields: u32) -> TpAttributes {
        let has = |bit: u32| fields >> bit & 1 == 1;
        let (all, mut some) = (self.attributes, TpAttributes::default());
        some.retries = all.retries * u8::from(has(0));
        some.ack_timeout = all.ack_timeout * u8::from(has(1));
        some.dscp = all.dscp * u8::from(has(8));
        some.service_levels = all.service_levels * u16::from(has(17));
        some.dscp_mode = all.dscp_mode * u8::from(has(18));
        some
    }

    fn abandon(&mut self, TpRequest(index): TpRequest) {
        self.calls.push("abandon_tp");
        self.requests.remove(&index).expect("an open request");
    }

    fn release(&mut self, tp: TpHandle) -> Result<()> {
        let place = self.listed.iter().position(|&listed| listed == tp);
        self.listed.remove(place.expect("a listed TP"));
        let mut open = self
            .requests
            .keys()
            .map(|&index| &self.queries[index as usize]);
        let is_asked_about = open.any(|query| subject(query) == Some(tp));
        assert!(
            self.listed.contains(&tp) || !is_asked_about,
            "{tp:?} went under a request"
        );
        self.free("release_tp")
    }

    fn create(&mut self, config: &ConnectionConfig) -> Result<(ConnectionId, Exported)> {
        self.take("create_connection")?;
        if let ConnectionConfig::Ub(jetty) = config {
            assert!(
                self.listed.contains(&jetty.tp),
                "{jetty:?} names no listed TP"
            );
        }
        self.configs.push(config.clone());
        let id = ConnectionId(self.configs.len() as u64);
        self.connections.push(id);
        Ok((id, Exported(vec![id.0 as u8])))
    }

    fn connect(&mut self, id: ConnectionId, record: &Exported) -> Result<()> {
        self.take("connect")?;
        self.imported.push((id, record.clone()));
        Ok(())
    }

    fn destroy(&mut self, id: ConnectionId) -> Result<()> {
        let place = self.connections.iter().position(|&live| live == id);
        self.connections.remove(place.expect("a live connection"));
        self.free("destroy_connection")
    }
}

fn outcome(call: &str, fails: bool) -> Result<()> {
    if fails {
        return Err(ErrorKind::Exhausted.because(format_args!("planted fault in {call}")));
    }
    Ok(())
}

fn subject(query: &TpQuery) -> Option<TpHandle> {
    match *query {
        TpQuery::Read { tp, .. } | TpQuery::Write { tp, .. } => Some(tp),
        _ => None,
    }
}

#[test]
fn books_notice_each_kind_of_leak() {
    let local = Eid::default();
    let list = TpQuery::List {
        local,
        remote: local,
        protocol: TpProtocol::Ctp,
    };
    let plane = Plane::new();
    let device = plane.npu.device();
    let request = device.request_tp(&list).unwrap();
    assert!(!plane.holds_nothing());
    assert!(device.poll_tp(request).unwrap().is_ready());
    assert!(!plane.holds_nothing());
    device.release_tp(TpHandle(100)).unwrap();
    assert!(plane.holds_nothing());
    device.create_connection(&ConnectionConfig::Mapped).unwrap();
    assert!(!plane.holds_nothing());
}
