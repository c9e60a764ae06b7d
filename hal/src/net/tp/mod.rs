//! The transport paths (TPs) of one device: the control plane's routes between UB ports.

mod attributes;
mod control;
mod key;
mod paths;
mod qos;
mod setup;
mod timeout;

use std::ffi::OsString;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;

pub use attributes::{AttributesAcquire, AttributesLease};
pub use key::TpKey;
pub use paths::{Tp, TpAcquire, TpLease};
pub use qos::LevelRule;
pub(super) use timeout::{TIMEOUT_FIELDS, outlast_retries};

use super::lock;
use crate::{Device, Result, TpHandle, TpProtocol};

/// Shares a device's TPs among its connections. Clones are the same manager.
///
/// Callers that want the same TP share one request to the control plane, and then one handle, which
/// is given back when its last use ends. No method blocks.
///
/// ```
/// # use std::task::Poll;
/// # use jumar_hal::{Npu, Result, net::TpKey};
/// # fn show(npu: &Npu, key: TpKey) -> Result<()> {
/// let mut acquire = npu.tp_manager().acquire(key);
/// // Later, as often as it takes:
/// if let Poll::Ready(lease) = acquire.poll()? {
///     println!("{:?} is ours until the lease is dropped", lease.tp().handle);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct TpManager(Arc<Shared>);

struct Shared {
    device: Arc<dyn Device>,
    /// Held across the device's calls, none of which waits, so that a count and its handle agree.
    tables: Mutex<Tables>,
    environment: Mutex<Environment>,
}

type Environment = Arc<dyn Fn(&str) -> Option<OsString> + Send + Sync>;

/// A slot exists while someone waits for it or uses it.
#[derive(Default)]
struct Tables {
    paths: HashMap<TpKey, paths::Slot>,
    attributes: HashMap<TpHandle, attributes::Slot>,
}

impl TpManager {
    pub(crate) fn new(device: Arc<dyn Device>) -> Self {
        Self(Arc::new(Shared {
            device,
            tables: Mutex::default(),
            environment: Mutex::new(Arc::new(|name| std::env::var_os(name))),
        }))
    }

    /// The jetty timeout that the environment asks for, as a code from 0 to 31. Each run of eight
    /// codes is one time: 512 ms, 4 s, 8 s, 32 s.
    ///
    /// | Protocol | Variable | If unset or empty |
    /// |---|---|---|
    /// | CTP | `HCOMM_TA_CTP_UB_TIMEOUT` | 8 |
    /// | TP, UB_RTP | `HCOMM_TA_RTP_UB_TIMEOUT` | 16 |
    /// | UBOE | `HCOMM_TA_RTP_UBOE_TIMEOUT` | 16 |
    ///
    /// Except over CTP, a connection raises it until it outlasts the TP's own retries.
    #[doc(hidden)]
    pub fn configured_timeout(&self, protocol: TpProtocol) -> Result<u8> {
        let environment = Arc::clone(&lock(&self.0.environment));
        timeout::configured(protocol, &*environment)
    }

    /// Reads variables through `lookup` from now on, and not from the process's environment.
    #[doc(hidden)]
    pub fn set_environment(
        &self,
        lookup: impl Fn(&str) -> Option<OsString> + Send + Sync + 'static,
    ) {
        *lock(&self.0.environment) = Arc::new(lookup);
    }

    /// Whether no TP is held or asked for.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        let tables = self.tables();
        tables.paths.is_empty() && tables.attributes.is_empty()
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.0.tables)
    }
}

impl fmt::Debug for TpManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TpManager").finish_non_exhaustive()
    }
}

/// Reads digits alone, where `parse` would also take a sign.
fn decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
