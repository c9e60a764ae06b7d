//! The plain values that name a device's resources.

use std::fmt;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// The number means something only to the backend that made it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub u64);
    )*};
}

handles! {
    /// A queue of tasks that run in order.
    StreamId;
    /// A one-bit notify.
    NotifyId;
    /// A 32-bit counting notify.
    CountingNotifyId;
    /// A place for the time at which a stream got somewhere.
    EventId;
    /// Host code that a task can run.
    HostFunctionId;
    /// A way to one peer.
    ConnectionId;
    /// Memory or a notify that one peer may reach.
    RegionId;
    /// A peer's region, made usable here.
    ImportId;
}

/// An address in a device's address space. The host cannot dereference it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceAddr(pub u64);

/// A range of device addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first address.
    pub addr: DeviceAddr,
    /// The length in bytes.
    pub len: u64,
}

/// A place in a peer's memory. Only the connection that imported it can reach it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RemoteAddr {
    /// The address that the transport puts in its descriptors.
    pub addr: u64,
    /// What else the backend needs to reach it, such as a token. It may be secret.
    pub key: u64,
}

/// A peer's notify. It can be recorded, never waited on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteNotify {
    /// The notify's register.
    pub register: RemoteAddr,
    /// What a signal stores there: 1, or the bits that it sets in a counting notify.
    pub value: u32,
}

/// Bytes that a backend made for one peer. The caller carries them there.
#[derive(Clone, PartialEq, Eq)]
pub struct Exported(pub Vec<u8>);

impl DeviceAddr {
    /// The address `bytes` further on.
    #[must_use]
    #[inline]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }

    /// The `len` bytes from this address.
    #[inline]
    pub const fn span(self, len: u64) -> Span {
        Span { addr: self, len }
    }
}

impl Span {
    /// Whether any byte lies in both spans.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        let end = |span: Self| span.addr.offset(span.len);
        self.addr.max(other.addr) < end(self).min(end(other))
    }
}

impl RemoteAddr {
    /// The place `bytes` further on.
    #[must_use]
    #[inline]
    pub const fn offset(self, bytes: u64) -> Self {
        Self {
            addr: self.addr.saturating_add(bytes),
            key: self.key,
        }
    }
}

impl fmt::Debug for DeviceAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.len, self.addr.0)
    }
}

// Keys and exports hold token values, which must stay out of logs.
impl fmt::Debug for RemoteAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteAddr({:#x})", self.addr)
    }
}

impl fmt::Debug for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exported({} bytes)", self.0.len())
    }
}
