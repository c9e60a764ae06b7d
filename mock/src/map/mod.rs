//! The machine's shared memory, and the bus through which registers are reached.
//!
//! Everything in it is addressed by offset and accessed through atomics, so that threads and
//! processes can share it. A table entry has one writer, and nothing holds a lock.

mod address;
mod bus;
mod layout;
mod mapping;
mod network;
mod notify;
mod ready;
mod ring;

use std::io;
use std::mem::size_of;

use jumar_tables::Chip;

pub(crate) use address::*;
pub(crate) use layout::*;
pub(crate) use mapping::{Bytes, HUGE_PAGE};
pub(crate) use network::*;
pub(crate) use notify::NotifyRef;
pub(crate) use ring::Ring;

use self::mapping::Mapping;
use crate::Seat;

pub(crate) struct Map {
    mapping: Mapping,
    pub(crate) chip: Chip,
    pub(crate) seats: Vec<Seat>,
    /// The devices in order of (server, physical id).
    by_seat: Vec<u32>,
    heap_start: u64,
}

const ENGINES_AT: u64 = (size_of::<Header>() as u64).next_multiple_of(4096);
const WINDOWS_AT: u64 = ENGINES_AT + (MAX_ENGINES * size_of::<Engine>()) as u64;
const REGIONS_AT: u64 = WINDOWS_AT + (MAX_WINDOWS * size_of::<Window>()) as u64;
const TPS_AT: u64 = REGIONS_AT + (MAX_REGIONS * size_of::<Region>()) as u64;
const DEVICES_AT: u64 = TPS_AT + (MAX_TPS * size_of::<Tp>()) as u64;

impl Map {
    /// Reserves address space for the tables and `heap_bytes`. Only what is touched costs memory.
    pub(crate) fn new(chip: Chip, seats: Vec<Seat>, heap_bytes: u64) -> io::Result<Self> {
        let tables = DEVICES_AT + (seats.len() * size_of::<DeviceBlock>()) as u64;
        let heap_start = tables.next_multiple_of(HUGE_PAGE);
        let mut by_seat: Vec<u32> = (0..seats.len() as u32).collect();
        by_seat.sort_by_key(|&device| seats[device as usize].slot());
        Ok(Self {
            mapping: Mapping::new(heap_start + heap_bytes.next_multiple_of(HUGE_PAGE))?,
            chip,
            seats,
            by_seat,
            heap_start,
        })
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        self.mapping.get(0)
    }

    #[inline]
    pub(crate) fn engine(&self, id: EngineId) -> &Engine {
        &self.mapping.slice(ENGINES_AT, MAX_ENGINES)[id.0 as usize % MAX_ENGINES]
    }

    #[inline]
    pub(crate) fn window(&self, index: usize) -> &Window {
        &self.mapping.slice(WINDOWS_AT, MAX_WINDOWS)[index % MAX_WINDOWS]
    }

    /// The slot of the region with this key, whether or not it still holds that region.
    #[inline]
    pub(crate) fn region(&self, key: u32) -> &Region {
        &self.mapping.slice(REGIONS_AT, MAX_REGIONS)[key as usize % MAX_REGIONS]
    }

    /// The slot of the TP with this number, whether or not it still holds that TP.
    #[inline]
    pub(crate) fn tp(&self, tpn: u32) -> &Tp {
        &self.mapping.slice(TPS_AT, MAX_TPS)[tpn as usize % MAX_TPS]
    }

    #[inline]
    pub(crate) fn device(&self, device: u32) -> &DeviceBlock {
        &self.mapping.slice(DEVICES_AT, self.seats.len())[device as usize]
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

    /// Allocated memory. `None` unless the range lies within the heap.
    #[inline]
    pub(crate) fn bytes(&self, offset: u64, len: u64) -> Option<Bytes<'_>> {
        self.mapping
            .bytes(offset, len)
            .filter(|_| offset >= self.heap_start)
    }
}
