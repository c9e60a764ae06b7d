//! The tables of a machine. All zeros is the state after reset.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::injections::Injections;
use super::mapping::shared;

/// Queues, jetties and queue pairs of a whole machine.
pub(crate) const MAX_ENGINES: usize = 1 << 18;
/// Granules of address space, of which every allocation and mapped import takes at least one.
pub(crate) const MAX_WINDOWS: usize = 1 << 20;
/// Registered regions of a whole machine. A UB token id has as many bits.
pub(crate) const MAX_REGIONS: usize = 1 << 20;
/// UB transport paths of a whole machine.
pub(crate) const MAX_TPS: usize = 1 << 18;
/// Processes that share a machine at one time. A notify keeps its holder in 12 bits.
pub(crate) const MAX_PROCESSES: usize = 4095;
/// What a process takes from the machine's memory at a time, and how many such chunks there can be.
pub(crate) const CHUNK_BYTES: u64 = 32 << 20;
pub(crate) const MAX_CHUNKS: usize = 1 << 19;
/// In [`Engine::parked`]: the process that ran the queue died, and software has not been told.
pub(crate) const INTERRUPTED: u32 = 2;
/// Ids of one kind of engine on one device.
pub(crate) const MAX_ENGINE_IDS: usize = 8192;

/// An index into the machine's engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EngineId(pub(crate) u32);

/// What consumes a ring of descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EngineKind {
    /// A STARS submission queue.
    Queue = 1,
    /// A UB send queue.
    Jetty = 2,
    /// A RoCE send queue.
    QueuePair = 3,
}

/// What the machine counts while it is held.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource {
    Bytes,
    Allocation,
    Stream,
    Notify,
    Region,
    Import,
    Jetty,
    QueuePair,
    Tp,
}

/// The ways by which bytes reach their destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Local,
    Mapped,
    Ub,
    Roce,
}

shared! {
    /// Something to sleep on.
    struct Signal {
        /// Changes whenever sleepers should look again.
        futex: AtomicU32,
        /// Set by a thread about to sleep, so that raising the signal usually costs one load.
        wanted: AtomicU32,
    }

    /// What the schedulers of all processes share.
    #[repr(align(128))]
    struct Scheduling {
        /// How many engine slots have ever been used.
        engines_used: AtomicU32,
        /// Threads that sleep in a wait.
        sleepers: AtomicU32,
        /// Until when, on the monotonic clock, a yield is known to be slow.
        no_yield_until_ns: AtomicU64,
        /// How long that was when it began.
        no_yield_for_ns: AtomicU64,
        /// The owner's workers that have taken a share of the devices.
        helping: AtomicU32,
        /// The owner's workers that are awake and looking for an engine.
        looking: AtomicU32,
        asleep: AtomicU32,
        /// Whether a worker was woken to help, and none has answered yet.
        summoned: AtomicU32,
        /// Wakes a worker that has stopped looking at the ready set.
        doorbell: Signal,
    }

    /// A core of the host. Past the table's end, several share one.
    #[repr(align(64))]
    struct Core {
        /// When a thread of the machine last gave it up.
        yielded_ns: AtomicU64,
    }

    /// Tells how long ago memory was last written, and so whether the host's cache still has it.
    #[repr(align(128))]
    struct Recency {
        /// The bytes of all long transfers so far.
        written: AtomicU64,
        /// By a hash of where they began: that count at the last of them.
        written_at: [AtomicU64; 4096],
    }

    /// The modelled time of a simulation, which its owner keeps.
    struct Clock {
        now_ps: AtomicU64,
        /// The time that somebody waits for.
        wanted_ps: AtomicU64,
        /// Cleared when nothing is under way.
        is_busy: AtomicU32,
        /// The sum of a hash of each effect and its time.
        schedule: AtomicU64,
    }

    /// What the watchdogs of all processes share, to find a stall.
    struct StallBoard {
        /// When a thread was last seen in a long wait.
        wanted_ns: AtomicU64,
        /// Rises when a process finds that its streams or waiters have changed.
        activity: AtomicU64,
        /// One more than the setting, or 0.
        patience_ms: AtomicU64,
        /// Whether other processes may attach.
        is_shared: AtomicU32,
        /// How many stalls were found. The latest has this report, and one more than these ranks.
        verdicts: AtomicU32,
        ranks: [AtomicU32; 2],
        verdict: LongText,
    }

    /// What lies at the start of the machine's memory. A block for each device follows.
    struct Tables {
        header: Header,
        engines: [Engine; MAX_ENGINES],
        windows: [Window; MAX_WINDOWS],
        regions: [Region; MAX_REGIONS],
        tps: [Tp; MAX_TPS],
        watch: super::Watch,
    }

    /// What a machine is. It is written once, before any other process can see it.
    struct Description {
        /// Differs between builds whose tables differ.
        format: AtomicU64,
        /// An index into `Chip::ALL`.
        chip: AtomicU32,
        devices: AtomicU32,
        /// The most that all devices together may have allocated.
        memory_limit: AtomicU64,
        /// A [`Mode`](crate::Mode).
        mode: [AtomicU64; 2],
    }

    #[repr(align(128))]
    struct Process {
        /// 0 while the place is free.
        pid: AtomicU32,
        /// One more than the first device on which it made a queue, or 0.
        device: AtomicU32,
        /// When it was found to have ended, or 0.
        ended_ns: AtomicU64,
        /// Whether it has opened a device, and so may call.
        has_devices: AtomicU32,
        /// The machine's fingerprint at which it can do nothing more, or 0.
        rests_at: AtomicU64,
        /// By [`Resource`].
        held: [AtomicU64; 9],
    }

    #[repr(align(128))]
    struct Header {
        description: Description,
        /// One bit an engine that may be able to move.
        ready: [AtomicU64; MAX_ENGINES / 64],
        scheduling: Scheduling,
        cores: [Core; 64],
        /// Rises whenever an address is withdrawn.
        epoch: AtomicU64,
        /// Random, so that exports of another machine are refused.
        identity: AtomicU64,
        allocated_bytes: AtomicU64,
        next_window: AtomicU64,
        next_region: AtomicU32,
        next_tp: AtomicU32,
        faults: AtomicU64,
        first_fault: Text,
        clock: Clock,
        recency: Recency,
        injections: Injections,
        stalls: StallBoard,
        /// What ended processes still held, by [`Resource`].
        leaked: [AtomicU64; 9],
        /// One bit an engine slot in use.
        engines_taken: [AtomicU64; MAX_ENGINES / 64],
        processes_used: AtomicU32,
        processes: [Process; MAX_PROCESSES],
        /// The process that has each chunk of the heap, or 0.
        chunks: [AtomicU32; MAX_CHUNKS],
    }

    /// A ring's registers and context, and the state of the engine that consumes it.
    #[repr(align(128))]
    struct Engine {
        /// The process that runs the engine now, or 0, below a count of past claims.
        claim: AtomicU64,
        /// An [`EngineKind`], or 0 while the slot is free. Written last.
        kind: AtomicU32,
        device: AtomicU32,
        /// Where the ring lies in the machine's memory.
        ring: AtomicU64,
        depth: AtomicU32,
        /// The doorbell: software's producer index.
        tail: AtomicU32,
        /// The consumer index.
        head: AtomicU32,
        enabled: AtomicU32,
        /// Set after an error, until software resets the engine.
        parked: AtomicU32,
        /// The id on its device.
        id: AtomicU32,
        /// While blocked: a serial number of the wait, above its limit in seconds.
        blocked: AtomicU64,
        /// The value of `blocked` for a wait whose limit has passed.
        expired: AtomicU64,
        /// The serial number of the last wait that blocked.
        waits: AtomicU32,
        /// Bytes moved, by [`Route`].
        moved: [AtomicU64; 4],
        completions: AtomicU64,
        completion_depth: AtomicU32,
        completion_head: AtomicU32,
        completion_tail: AtomicU32,
        /// Completions ever written.
        completed: AtomicU64,
        /// The index after the last request of a jetty that wrote a completion.
        acknowledged: AtomicU32,
        /// The process that made it.
        process: AtomicU32,
        /// The other end of a queue pair, or 0.
        far_end: AtomicU64,
        /// The device addresses of the ring and of the completion ring.
        addresses: [AtomicU64; 2],
        /// The last value of `blocked` that the watchdog saw, and when it first did.
        watched: [AtomicU64; 2],
        /// Rises when what the engine had under way in a simulation no longer counts.
        life: AtomicU32,
        /// Whether the wait that expired last was part of a stall.
        is_stalled: AtomicU32,
        /// Why the engine last refused a descriptor.
        refusal: Text,
    }

    struct Text {
        len: AtomicU32,
        bytes: [AtomicU8; 300],
    }

    struct LongText {
        len: AtomicU32,
        bytes: [AtomicU8; 16380],
    }

    /// One granule of the address space: an allocation, or a mapping of a peer's region.
    #[repr(align(64))]
    struct Window {
        /// A [`WindowKind`](super::WindowKind) below the device, or 0 while free. Written last.
        tag: AtomicU64,
        addr: AtomicU64,
        len: AtomicU64,
        /// An offset into the machine's memory, or a register address of the region's owner.
        backing: AtomicU64,
        /// For an import, the key of its region.
        region: AtomicU32,
        /// Regions that peers hold within an allocation.
        exports: AtomicU32,
        /// The process that made it.
        process: AtomicU32,
    }

    /// Memory or a register that one device may reach by one route.
    #[repr(align(64))]
    struct Region {
        /// Its key while it is live, else 0. Written last.
        key: AtomicU32,
        /// Whether the slot is in use, which lasts longer than the key.
        taken: AtomicU32,
        owner: AtomicU32,
        peer: AtomicU32,
        route: AtomicU32,
        /// A mask of [`Rights`](super::Rights).
        rights: AtomicU32,
        token: AtomicU32,
        /// The process that made it.
        process: AtomicU32,
        /// For an offer, how often it is mapped, and the key of the slot that names a guest.
        mappings: AtomicU32,
        next: AtomicU32,
        /// In the owner's address space.
        addr: AtomicU64,
        len: AtomicU64,
        /// As in [`Window`], or 0 if the region keeps nothing from being freed.
        backing: AtomicU64,
    }

    /// A route from one device to a port of another.
    struct Tp {
        /// Its number while it is live, else 0. Written last.
        tpn: AtomicU32,
        taken: AtomicU32,
        owner: AtomicU32,
        peer: AtomicU32,
        eid: [AtomicU64; 2],
        /// The process that made it.
        process: AtomicU32,
    }

    struct NotifyCell {
        /// The flag or count, below the engine that waits for it to change.
        word: AtomicU64,
        /// Odd while allocated. Its top 12 bits are the process that holds it.
        generation: AtomicU32,
        exports: AtomicU16,
        /// The physical ids of the devices that may write it by physical address.
        physical_grants: AtomicU16,
    }

    /// Not page-aligned, or all devices' notifies would compete for the same few sets of the cache.
    /// The tables run outwards from the fields between them, so a quiet device touches one page.
    #[repr(align(128))]
    struct DeviceBlock {
        /// From the last id down and by [`EngineKind`]: one more than its [`EngineId`], or 0.
        engine_ids: [[AtomicU32; 4]; MAX_ENGINE_IDS],
        /// Raised when a stream moves or fails.
        progress: Signal,
        /// Raised when a queue writes a completion.
        completion: Signal,
        /// How many error completions the queue pairs have written.
        port_errors: AtomicU32,
        /// One more than the index of a race that its host has yet to hear of, or 0.
        race: AtomicU32,
        allocated_bytes: AtomicU64,
        /// The next plain and the next counting notify to try.
        next_notify: [AtomicU32; 2],
        notifies_used: [AtomicU32; 2],
        /// Its super pod, its server and its physical id.
        seat: [AtomicU32; 3],
        /// Bytes moved by engines that are gone, by [`Route`].
        moved: [AtomicU64; 4],
        /// By [`EngineKind`], how many ids have ever been used.
        ids_used: [AtomicU32; 4],
        notifies: [NotifyCell; 1 << 16],
        counting_notifies: [NotifyCell; 1 << 11],
        /// Its ranks and what they wait for, in a stall.
        waits: LongText,
    }
}

impl Route {
    pub(crate) const ALL: [Self; 4] = [Self::Local, Self::Mapped, Self::Ub, Self::Roce];
}

impl EngineKind {
    pub(crate) const ALL: [Self; 3] = [Self::Queue, Self::Jetty, Self::QueuePair];
}

impl Engine {
    #[inline]
    pub(crate) fn kind(&self) -> Option<EngineKind> {
        // Sequentially consistent, like the claim before it: see `Map::quiesce`.
        let kind = self.kind.load(std::sync::atomic::Ordering::SeqCst) as usize;
        EngineKind::ALL.get(kind.wrapping_sub(1)).copied()
    }

    /// Only whoever holds the claim counts, so this needs no locked instruction.
    #[inline]
    pub(crate) fn count_moved(&self, route: Route, bytes: u64) {
        let moved = &self.moved[route as usize];
        moved.store(moved.load(Relaxed) + bytes, Relaxed);
    }
}

impl DeviceBlock {
    #[inline]
    pub(crate) fn id_entry(&self, kind: EngineKind, id: u32) -> Option<&AtomicU32> {
        Some(&self.engine_ids.iter().nth_back(id as usize)?[kind as usize])
    }

    #[inline]
    pub(crate) fn engine(&self, kind: EngineKind, id: u32) -> Option<EngineId> {
        let entry = self.id_entry(kind, id)?;
        entry.load(Acquire).checked_sub(1).map(EngineId)
    }

    pub(crate) fn engines(&self, kind: EngineKind) -> impl Iterator<Item = EngineId> {
        let used = self.ids_used[kind as usize].load(Acquire);
        (0..used).filter_map(move |id| self.engine(kind, id))
    }

    pub(crate) fn all_engines(&self) -> impl Iterator<Item = EngineId> {
        EngineKind::ALL
            .into_iter()
            .flat_map(|kind| self.engines(kind))
    }
}

macro_rules! texts {
    ($($text:ident)*) => {$(
        impl $text {
            /// Keeps as much of `text` as fits.
            pub(crate) fn set(&self, text: &str) {
                let len = text.floor_char_boundary(self.bytes.len());
                for (cell, &byte) in self.bytes.iter().zip(&text.as_bytes()[..len]) {
                    cell.store(byte, Relaxed);
                }
                self.len.store(len as u32, Release);
            }

            pub(crate) fn get(&self) -> String {
                let cells = self.bytes.iter().take(self.len.load(Acquire) as usize);
                let bytes: Vec<u8> = cells.map(|cell| cell.load(Relaxed)).collect();
                String::from_utf8_lossy(&bytes).into_owned()
            }
        }
    )*};
}

texts!(Text LongText);
