//! The machine's shared memory, and the bus through which registers are reached.
//!
//! Everything in it is addressed by offset and accessed through atomics, so that threads and
//! processes can share it. A table entry has one writer, and nothing holds a lock.

mod address;
mod bus;
mod ccu;
mod injections;
mod layout;
mod mapping;
mod network;
mod notify;
mod processes;
mod ready;
mod ring;
mod room;
mod sleep;
mod watch;

/// What `ready`, `ring` and `sleep` stand on. `mock/loom` compiles them over loom's instead.
mod sync {
    pub(super) use std::sync::atomic::{AtomicU64, fence};
    pub(super) use std::thread::sleep;

    pub(super) use rustix::thread::futex;
}

use std::io;
use std::mem::size_of;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::Chip;

pub(crate) use address::*;
pub(crate) use ccu::*;
pub(crate) use layout::*;
pub(crate) use mapping::{Bytes, HUGE_PAGE, prefetch};
pub(crate) use network::*;
pub(crate) use notify::NotifyRef;
pub(crate) use processes::ProcessId;
pub(crate) use ring::Ring;
pub(crate) use room::NoRoom;
pub(crate) use watch::*;

use self::mapping::Mapping;
use crate::watch::Detector;
use crate::{Mode, Seat};

pub(crate) struct Map {
    mapping: Mapping,
    pub(crate) chip: Chip,
    pub(crate) mode: Mode,
    pub(crate) seats: Vec<Seat>,
    /// The devices in order of (server, physical id).
    by_seat: Vec<u32>,
    heap_start: u64,
    /// How many ids the tables of plain and of counting notifies have.
    notify_ids: [u32; 2],
    /// Tells this mapping from every other that the process has had. It is never 0.
    pub(crate) serial: u64,
    /// This process.
    pub(crate) own: ProcessId,
    /// Only in the process that made a machine which looks for races.
    pub(crate) detector: Option<Box<Mutex<Detector>>>,
}

const DEVICES_AT: u64 = (size_of::<Tables>() as u64).next_multiple_of(4096);

/// Raised by hand when a field changes its meaning. Other changes move a size.
const TABLES_VERSION: u64 = 1;
const FORMAT: u64 = TABLES_VERSION << 56
    ^ (size_of::<DeviceBlock>() as u64) << 32
    ^ (size_of::<CcuBlock>() as u64) << 8
    ^ DEVICES_AT
    ^ size_of::<Header>() as u64;

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// The CCUs lie apart from the device blocks, which are touched far more often.
fn ccus_at(devices: usize) -> u64 {
    (DEVICES_AT + (devices * size_of::<DeviceBlock>()) as u64).next_multiple_of(HUGE_PAGE)
}

fn heap_start(devices: usize) -> u64 {
    (ccus_at(devices) + (devices * size_of::<CcuBlock>()) as u64).next_multiple_of(HUGE_PAGE)
}

impl Map {
    /// Reserves address space for the tables and `heap_bytes`. Only what is touched costs memory.
    pub(crate) fn new(
        chip: Chip,
        mode: Mode,
        seats: &[Seat],
        memory_limit: u64,
        heap_bytes: u64,
    ) -> io::Result<Self> {
        let mapping =
            Mapping::new(heap_start(seats.len()) + heap_bytes.next_multiple_of(CHUNK_BYTES))?;
        let description = &mapping.tables().header.description;
        description.format.store(FORMAT, Relaxed);
        let index = Chip::ALL.iter().position(|&one| one == chip);
        description.chip.store(index.unwrap_or(0) as u32, Relaxed);
        description.devices.store(seats.len() as u32, Relaxed);
        description.memory_limit.store(memory_limit, Relaxed);
        for (cell, word) in description.mode.iter().zip(mode.pack()) {
            cell.store(word, Relaxed);
        }
        for (block, seat) in mapping
            .slice::<DeviceBlock>(DEVICES_AT, seats.len())
            .iter()
            .zip(seats)
        {
            let numbers = [seat.super_pod, seat.server, seat.physical_id];
            block
                .seat
                .iter()
                .zip(numbers)
                .for_each(|(cell, number)| cell.store(number, Relaxed));
        }
        Self::join(mapping)
    }

    /// The machine of another process.
    pub(crate) fn open(locator: &str) -> io::Result<Self> {
        Self::join(Mapping::open(locator)?)
    }

    pub(crate) fn locator(&self) -> String {
        self.mapping.locator()
    }

    fn join(mapping: Mapping) -> io::Result<Self> {
        let foreign = || io::Error::other("it is not a machine of this version of jumar");
        let description = &mapping.tables().header.description;
        if description.format.load(Relaxed) != FORMAT {
            return Err(foreign());
        }
        let devices = description.devices.load(Relaxed) as usize;
        let chip = Chip::ALL.get(description.chip.load(Relaxed) as usize);
        let &chip = chip
            .filter(|_| heap_start(devices) <= mapping.len())
            .ok_or_else(foreign)?;
        let seat = |block: &DeviceBlock| {
            let [super_pod, server, physical_id] =
                block.seat.each_ref().map(|number| number.load(Relaxed));
            Seat::new(super_pod, server, physical_id)
        };
        let seats: Vec<Seat> = mapping
            .slice(DEVICES_AT, devices)
            .iter()
            .map(seat)
            .collect();
        let mut by_seat: Vec<u32> = (0..devices as u32).collect();
        by_seat.sort_by_key(|&device| seats[device as usize].slot());
        let mode = Mode::unpack(description.mode.each_ref().map(|word| word.load(Relaxed)));
        let mut map = Self {
            mapping,
            chip,
            mode,
            seats,
            by_seat,
            heap_start: heap_start(devices),
            notify_ids: [
                chip.limits().notifies.next_power_of_two(),
                chip.limits().counting_notifies,
            ],
            serial: NEXT_SERIAL.fetch_add(1, Relaxed),
            own: ProcessId::OWNER,
            detector: None,
        };
        map.own = map.take_place()?;
        Ok(map)
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        &self.mapping.tables().header
    }

    #[inline]
    pub(crate) fn engine(&self, id: EngineId) -> &Engine {
        &self.mapping.tables().engines[id.0 as usize % MAX_ENGINES]
    }

    #[inline]
    pub(crate) fn window(&self, index: usize) -> &Window {
        &self.mapping.tables().windows[index % MAX_WINDOWS]
    }

    /// The slot of the region with this key, whether or not it still holds that region.
    #[inline]
    pub(crate) fn region(&self, key: u32) -> &Region {
        &self.mapping.tables().regions[key as usize % MAX_REGIONS]
    }

    /// The slot of the TP with this number, whether or not it still holds that TP.
    #[inline]
    pub(crate) fn tp(&self, tpn: u32) -> &Tp {
        &self.mapping.tables().tps[tpn as usize % MAX_TPS]
    }

    #[inline]
    pub(crate) fn device(&self, device: u32) -> &DeviceBlock {
        &self.mapping.slice(DEVICES_AT, self.seats.len())[device as usize]
    }

    pub(crate) fn has_device(&self, device: u32) -> bool {
        (device as usize) < self.seats.len()
    }

    #[inline]
    pub(crate) fn ccu(&self, device: u32) -> &CcuBlock {
        let devices = self.seats.len();
        &self.mapping.slice(ccus_at(devices), devices)[device as usize]
    }

    /// The device with this physical id in the server of `neighbour`.
    pub(crate) fn device_beside(&self, neighbour: u32, physical_id: u32) -> Option<u32> {
        let slot = (self.seats[neighbour as usize].server, physical_id);
        let slot_of = |&device: &u32| self.seats[device as usize].slot();
        let found = self.by_seat.binary_search_by_key(&slot, slot_of).ok()?;
        Some(self.by_seat[found])
    }

    /// The offsets from which memory is allocated.
    pub(crate) fn heap(&self) -> std::ops::Range<u64> {
        self.heap_start..self.mapping.len()
    }

    pub(crate) fn zero(&self, offset: u64, len: u64) {
        self.mapping.zero(offset, len);
    }

    /// Allocated memory. `None` unless the range lies within the heap.
    #[inline]
    pub(crate) fn bytes(&self, offset: u64, len: u64) -> Option<Bytes<'_>> {
        self.mapping
            .bytes(offset, len)
            .filter(|_| offset >= self.heap_start)
    }
}
