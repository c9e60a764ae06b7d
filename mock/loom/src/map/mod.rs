//! The mock's protocols, over tables that have only the words which they use.
//!
//! Loom's atomics cannot lie in a mapping. The machine has one device, with two queues.
#![allow(dead_code)]

#[path = "../../../src/map/notify.rs"]
mod notify;
#[path = "../../../src/map/ready.rs"]
mod ready;
#[path = "../../../src/map/ring.rs"]
mod ring;
#[path = "../../../src/map/sleep.rs"]
mod sleep;
pub mod sync;

use std::any::Any;
use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;

use self::sync::{AtomicU32, AtomicU64, UNUSED};

/// Declares structs whose words bear their fields' names, by which faults are planted.
macro_rules! tables {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        pub struct $name { $(pub $field: $type,)* }

        impl Table for $name {
            fn named(_: &'static str) -> Self {
                Self { $($field: Table::named(stringify!($field)),)* }
            }
        }
    )*};
}

trait Table {
    fn named(name: &'static str) -> Self;
}

impl Table for AtomicU32 {
    fn named(name: &'static str) -> Self {
        Self::named(name)
    }
}

impl Table for AtomicU64 {
    fn named(name: &'static str) -> Self {
        Self::named(name)
    }
}

impl<T: Table, const N: usize> Table for [T; N] {
    fn named(name: &'static str) -> Self {
        std::array::from_fn(|_| T::named(name))
    }
}

tables! {
    struct Signal {
        futex: AtomicU32,
        wanted: AtomicU32,
    }

    struct Scheduling {
        engines_used: AtomicU32,
        sleepers: AtomicU32,
        looking: AtomicU32,
        asleep: AtomicU32,
        summoned: AtomicU32,
        doorbell: Signal,
    }

    struct Header {
        ready: [AtomicU64; 1],
        scheduling: Scheduling,
        epoch: AtomicU64,
    }

    struct Engine {
        claim: AtomicU64,
        device: AtomicU32,
        ring: AtomicU64,
        depth: AtomicU32,
        tail: AtomicU32,
        head: AtomicU32,
        completions: AtomicU64,
        completion_depth: AtomicU32,
    }

    struct NotifyCell {
        word: AtomicU64,
    }

    struct DeviceBlock {
        progress: Signal,
        notifies: [NotifyCell; 1],
        counting_notifies: [NotifyCell; 0],
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EngineId(pub u32);

#[derive(Clone, Copy)]
pub struct ProcessId(u32);

pub enum EngineKind {
    Queue,
}

pub const QUEUES: [EngineId; 2] = [EngineId(0), EngineId(1)];
/// Of the one ring, which holds descriptors or completions.
pub const DEPTH: u32 = 2;

pub struct Map {
    header: Header,
    engines: [Engine; 2],
    device: DeviceBlock,
    ring: OnceCell<Box<dyn Any>>,
    notify_ids: [u32; 2],
    own: ProcessId,
    /// Device memory. Loom fails an access that nothing orders with another.
    pub memory: [Cell<u64>; 4],
    /// A word that a model uses as it says.
    pub word: AtomicU64,
}

pub struct Bytes<'a>(&'a dyn Any);

impl<'a> Bytes<'a> {
    fn atomics<T: 'static>(self) -> &'a [T] {
        self.0.downcast_ref::<Vec<T>>().unwrap()
    }
}

impl Map {
    pub fn new() -> Self {
        let map = Self {
            header: Table::named(""),
            engines: Table::named(""),
            device: Table::named(""),
            ring: OnceCell::new(),
            notify_ids: [1, 0],
            own: ProcessId(1),
            memory: Default::default(),
            word: Table::named("own word"),
        };
        map.header.scheduling.engines_used.store(2, Relaxed);
        map
    }

    /// Only the first word of a slot counts. Eight would multiply the cases by hundreds.
    pub fn add_descriptor_ring(&self) {
        let mut slots: [[AtomicU64; 8]; DEPTH as usize] = Table::named(UNUSED);
        for slot in &mut slots {
            slot[0] = Table::named("slots");
        }
        self.ring.get_or_init(|| Box::new(Vec::from(slots)));
    }

    /// Its entries have two words.
    pub fn add_completion_ring(&self) {
        let words: [AtomicU64; 2 * DEPTH as usize] = Table::named("entries");
        self.ring.get_or_init(|| Box::new(Vec::from(words)));
        self.engines[0].completion_depth.store(DEPTH, Relaxed);
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn engine(&self, id: EngineId) -> &Engine {
        &self.engines[id.0 as usize]
    }

    pub fn device(&self, _: u32) -> &DeviceBlock {
        &self.device
    }

    fn bytes(&self, _: u64, _: u64) -> Option<Bytes<'_>> {
        self.ring.get().map(|ring| Bytes(&**ring))
    }

    fn process(&self, id: ProcessId) -> ProcessId {
        id
    }

    /// No process dies here.
    fn notice_deaths(&self) {}
}

impl ProcessId {
    fn pid(self) -> Option<u32> {
        Some(self.0)
    }
}

impl DeviceBlock {
    fn engines(&self, _: EngineKind) -> impl Iterator<Item = EngineId> {
        QUEUES.into_iter()
    }
}

fn prefetch<T>(_: *const T) {}
