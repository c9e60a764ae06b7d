//! A device whose answers a test scripts.

use std::net::{IpAddr, Ipv4Addr};
use std::task::Poll;
use std::time::Duration;

use super::*;
use crate::Result;
use crate::net::Eid;

// `automock` cannot follow supertraits, so their signatures are repeated here.
mockall::mock! {
    /// A [`Device`] that does what a test's `expect_*` calls tell it to, and nothing else.
    pub Device {}

    impl Device for Device {
        fn info(&self) -> &DeviceInfo;
    }

    impl Memory for Device {
        fn allocate(&self, len: u64) -> Result<Span>;
        fn allocate_pinned(&self, len: u64) -> Result<PinnedSpan>;
        unsafe fn free(&self, span: Span) -> Result<()>;
        unsafe fn upload(&self, from: &[u8], to: Span) -> Result<()>;
        unsafe fn download(&self, from: Span, to: &mut [u8]) -> Result<()>;
        fn register(&self, via: ConnectionId, span: Span, access: Access)
            -> Result<(RegionId, Exported)>;
        fn deregister(&self, region: RegionId) -> Result<()>;
        fn import_region(&self, via: ConnectionId, region: &Exported)
            -> Result<(ImportId, RemoteAddr)>;
        unsafe fn release_import(&self, import: ImportId) -> Result<()>;
    }

    impl Streams for Device {
        fn create_stream(&self) -> Result<StreamId>;
        fn destroy_stream(&self, stream: StreamId) -> Result<()>;
        unsafe fn submit(&self, stream: StreamId, tasks: &[Task]) -> Result<usize>;
        fn progress(&self, stream: StreamId) -> Result<u64>;
        fn wait_any(&self, marks: &[(StreamId, u64)], timeout: Duration) -> Result<Option<usize>>;
        fn add_host_function(&self, function: HostFunction) -> Result<HostFunctionId>;
        fn remove_host_function(&self, function: HostFunctionId) -> Result<()>;
        fn create_event(&self) -> Result<EventId>;
        unsafe fn destroy_event(&self, event: EventId) -> Result<()>;
        fn elapsed(&self, start: EventId, end: EventId) -> Result<Duration>;
    }

    impl Notifies for Device {
        fn create_notify(&self) -> Result<NotifyId>;
        unsafe fn destroy_notify(&self, notify: NotifyId) -> Result<()>;
        fn export_notify(&self, via: ConnectionId, notify: NotifyId)
            -> Result<(RegionId, Exported)>;
        fn import_notify(&self, via: ConnectionId, notify: &Exported)
            -> Result<(ImportId, RemoteNotify)>;
        fn create_counting_notify(&self) -> Result<CountingNotifyId>;
        unsafe fn destroy_counting_notify(&self, notify: CountingNotifyId) -> Result<()>;
        fn export_counting_notify(&self, via: ConnectionId, notify: CountingNotifyId)
            -> Result<(RegionId, Exported)>;
    }

    impl Transport for Device {
        fn create_connection(&self, config: &ConnectionConfig) -> Result<(ConnectionId, Exported)>;
        fn connect(&self, local: ConnectionId, remote: &Exported) -> Result<()>;
        unsafe fn destroy_connection(&self, connection: ConnectionId) -> Result<()>;
        fn ub_port(&self, local: Eid) -> Result<UbPort>;
        fn uboe_eid(&self, ip: Ipv4Addr) -> Result<Eid>;
        fn vnic_address(&self, physical_id: u32) -> Result<IpAddr>;
        fn request_tp(&self, query: &TpQuery) -> Result<TpRequest>;
        fn poll_tp(&self, request: TpRequest) -> Result<Poll<TpReply>>;
        fn abandon_tp(&self, request: TpRequest);
        fn release_tp(&self, tp: TpHandle) -> Result<()>;
    }
}
