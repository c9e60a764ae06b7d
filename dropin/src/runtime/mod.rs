//! ACL and the runtime: contexts, and what is made in them.

pub mod backlog;
pub mod claims;
pub mod contexts;
pub mod copies;
pub mod counts;
pub mod devices;
pub mod events;
pub mod faults;
pub mod memory;
pub mod network;
pub mod notifies;
pub mod offers;
pub mod options;
pub mod sharing;
pub mod streams;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::abi::Callback;
use crate::aclnn::Aclnn;
use crate::handles::Table;
use crate::hccl::Hccl;

/// What this process holds. Nothing waits for a stream under its lock.
#[derive(Default)]
pub struct Runtime {
    phase: contexts::Phase,
    contexts: Table<contexts::Open>,
    streams: Table<Arc<streams::Stream>>,
    notifies: Table<notifies::Notify>,
    counts: Table<counts::Count>,
    events: Table<Arc<events::Event>>,
    pub hccl: Hccl,
    pub aclnn: Aclnn,
    system_options: options::SystemOptions,
    /// By the first address that the program knows.
    blocks: BTreeMap<u64, memory::Block>,
    /// By module name.
    failure_callbacks: BTreeMap<String, Callback>,
    is_watching_faults: bool,
}
