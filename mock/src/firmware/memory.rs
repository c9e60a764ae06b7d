//! Allocations, and the windows of address space through which they are seen.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use jumar_hal::{DeviceAddr, ErrorKind, Result, Span};

use super::{Firmware, lock};
use crate::map::{
    CHUNK_BYTES, FIRST_ADDR, GRANULE, HUGE_PAGE, MAX_CHUNKS, MAX_WINDOWS, ProcessId,
    REGISTER_GRANULES, Resource, Window, WindowKind, granule_of,
};

/// From this size on, whole huge pages are worth the memory that they waste.
const HUGE_FROM: u64 = HUGE_PAGE;
/// How many huge pages a guest process commits for its small allocations.
const SHARED_HUGE_PAGES: usize = 2;
const PAGE: u64 = 4096;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The alignment of `len` bytes in the heap, which is also what their size rounds up to.
fn unit_of(len: u64) -> u64 {
    match len {
        HUGE_FROM.. => HUGE_PAGE,
        PAGE.. => PAGE,
        _ => 128,
    }
}

/// What lies before `len` bytes in their backing is less than this. Short rings go round too soon
/// to be worth a page more.
fn slack_of(kind: WindowKind, len: u64) -> u64 {
    PAGE * u64::from(kind == WindowKind::Ring && len > 4 * PAGE)
}

/// One more than fits, so that running off the end never meets a neighbour.
fn granules_of(len: u64) -> usize {
    (len / GRANULE) as usize + 1
}

fn try_add(counter: &AtomicU64, amount: u64, limit: u64) -> Result<u64, u64> {
    let add = |used: u64| used.checked_add(amount).filter(|&sum| sum <= limit);
    counter.fetch_update(Relaxed, Relaxed, add)
}

impl Firmware {
    /// Allocates memory of `device`, and gives its offset in the machine's memory too. A ring is zeroed.
    pub(crate) fn allocate(&self, device: u32, len: u64, kind: WindowKind) -> Result<(Span, u64)> {
        if len == 0 {
            return Err(ErrorKind::InvalidArgument.because("an allocation needs at least one byte"));
        }
        self.charge(device, kind, len)?;
        let allocated = self.take_backing(len, kind).and_then(|backing| {
            let addr = self.open_window(device, kind, len, backing, 0);
            let addr = addr.inspect_err(|_| self.give_backing(backing, len, kind))?;
            let span = DeviceAddr(addr).span(len);
            self.map.host_allocated(device, kind, span, backing);
            Ok((span, backing))
        });
        match allocated {
            Ok(_) => self.count_taken(Resource::Allocation),
            Err(_) => self.refund(device, kind, len),
        }
        allocated
    }

    /// Frees a whole allocation of one of `kinds`, once no engine is using it.
    pub(crate) fn free(&self, device: u32, span: Span, kinds: &[WindowKind]) -> Result<()> {
        let refuse = |why: &dyn std::fmt::Display| {
            ErrorKind::InvalidArgument
                .because(format_args!("device {device} cannot free {span}: {why}"))
        };
        let located = self.map.locate(device, span.addr.0, span.len);
        let (window, kind, backing) = located.map_err(|why| refuse(&why))?;
        let whole = (window.addr.load(Relaxed), window.len.load(Relaxed));
        if whole != (span.addr.0, span.len) || !kinds.contains(&kind) {
            return Err(refuse(&"it is not one whole allocation"));
        }
        if window.exports.load(Acquire) != 0 {
            return Err(ErrorKind::InUse.because(format_args!(
                "device {device} cannot free {span}: part of it is still registered"
            )));
        }
        self.close_window(device, window, kind)?;
        self.map.host_freed(device, span, backing);
        self.give_backing(backing, span.len, kind);
        self.refund(device, kind, span.len);
        self.count_returned(Resource::Allocation);
        Ok(())
    }

    fn charge(&self, device: u32, kind: WindowKind, len: u64) -> Result<()> {
        let exhausted = |whose: &str, used: u64, limit: u64| {
            ErrorKind::Exhausted.because(format_args!(
                "device {device}: out of memory: need {len} bytes, {} of {whose} {limit} are free",
                limit.saturating_sub(used)
            ))
        };
        let own = &self.map.device(device).allocated_bytes;
        let all = &self.map.header().allocated_bytes;
        let memory_limit = self.map.header().description.memory_limit.load(Relaxed);
        let own_limit = self.map.chip.limits().memory_bytes;
        try_add(own, len, own_limit).map_err(|used| exhausted("its", used, own_limit))?;
        try_add(all, self.map.committed(kind, len), memory_limit).map_err(|used| {
            own.fetch_sub(len, Relaxed);
            exhausted("the host's", used, memory_limit)
        })?;
        self.count(Resource::Bytes).fetch_add(len, Relaxed);
        Ok(())
    }

    fn refund(&self, device: u32, kind: WindowKind, len: u64) {
        self.map
            .device(device)
            .allocated_bytes
            .fetch_sub(len, Relaxed);
        let all = &self.map.header().allocated_bytes;
        all.fetch_sub(self.map.committed(kind, len), Relaxed);
        self.count(Resource::Bytes).fetch_sub(len, Relaxed);
    }

    fn take_backing(&self, len: u64, kind: WindowKind) -> Result<u64> {
        let slack = slack_of(kind, len);
        let len = len + slack;
        let unit = unit_of(len);
        let size = len.next_multiple_of(unit);
        let mut heap = lock(&self.heap);
        let offset = heap.take(size, unit).or_else(|| {
            let refill = size.next_multiple_of(CHUNK_BYTES);
            heap.give(self.take_chunks((refill / CHUNK_BYTES) as usize)?, refill);
            heap.take(size, unit)
        });
        let may_be_dirty = heap.was_used;
        if let Some(offset) = offset.filter(|_| unit < HUGE_PAGE) {
            self.share_huge_pages(&mut heap.shared_pages, offset..offset + size);
        }
        drop(heap);
        let offset = offset.ok_or_else(|| {
            ErrorKind::Exhausted.because(format_args!(
                "out of memory: the machine's address space has no gap of {len} bytes"
            ))
        })?;
        // Huge pages are committed at once, and most of a ring is never touched.
        let is_huge = unit == HUGE_PAGE && kind != WindowKind::Ring && !self.map.mode.is_sim();
        if let Some(bytes) = self.map.bytes(offset, size).filter(|_| is_huge) {
            bytes.use_huge_pages();
        }
        if kind == WindowKind::Ring && may_be_dirty {
            self.map.zero(offset, size);
        }
        // Rings advance in step. If all began on a page, they would share a few sets of the cache.
        let skew = self
            .map
            .header()
            .next_window
            .load(Relaxed)
            .wrapping_mul(GOLDEN)
            >> 58;
        Ok(offset + skew * slack / 64)
    }

    /// Where ranks are processes, each runs the others' engines, and would fault on every small
    /// page of their rings and buffers. So the first of those lie on huge pages.
    fn share_huge_pages(&self, pages: &mut Vec<u64>, range: Range<u64>) {
        if self.process == ProcessId::OWNER || self.map.mode.is_sim() {
            return;
        }
        for page in [range.start, range.end - 1].map(|at| at - at % HUGE_PAGE) {
            if pages.len() < SHARED_HUGE_PAGES && !pages.contains(&page) {
                pages.push(page);
                if let Some(bytes) = self.map.bytes(page, HUGE_PAGE) {
                    bytes.use_huge_pages();
                }
            }
        }
    }

    fn chunks(&self) -> &[AtomicU32] {
        let heap = self.map.heap();
        let count = ((heap.end - heap.start) / CHUNK_BYTES) as usize;
        &self.map.header().chunks[..count.min(MAX_CHUNKS)]
    }

    /// Takes consecutive chunks of the heap for this process, and gives the offset of the first.
    fn take_chunks(&self, count: usize) -> Option<u64> {
        let take = |chunk: &&AtomicU32| {
            chunk.load(Relaxed) == 0
                && (chunk.compare_exchange(0, self.process.0, Acquire, Relaxed)).is_ok()
        };
        let mut first = 0;
        loop {
            let run = self.chunks().get(first..first + count)?;
            let taken = run.iter().take_while(take).count();
            if taken == count {
                return Some(self.map.heap().start + first as u64 * CHUNK_BYTES);
            }
            run[..taken]
                .iter()
                .for_each(|chunk| chunk.store(0, Release));
            first += taken + 1;
        }
    }

    /// Ends this process's hold on its chunks. If a peer may still reach them, nobody gets them.
    pub(super) fn give_chunks(&self, are_unused: bool) {
        let own = (0..)
            .zip(self.chunks())
            .filter(|(_, chunk)| chunk.load(Relaxed) == self.process.0);
        for (index, chunk) in own {
            if are_unused {
                self.map
                    .zero(self.map.heap().start + index * CHUNK_BYTES, CHUNK_BYTES);
            }
            chunk.store(if are_unused { 0 } else { u32::MAX }, Release);
        }
    }

    fn give_backing(&self, offset: u64, len: u64, kind: WindowKind) {
        let slack = slack_of(kind, len);
        let (offset, len) = (offset - offset % slack.max(1), len + slack);
        let unit = unit_of(len);
        let size = len.next_multiple_of(unit);
        // What the host has freed must not turn up in a device's memory.
        let is_wiped = unit == HUGE_PAGE || kind == WindowKind::Pinned;
        if is_wiped {
            self.map.zero(offset, size);
        }
        let mut heap = lock(&self.heap);
        heap.give(offset, size);
        heap.was_used |= !is_wiped;
    }

    /// Gives `len` bytes of `backing` an address. Addresses go round, so a freed one stays invalid
    /// for a million allocations.
    pub(super) fn open_window(
        &self,
        device: u32,
        kind: WindowKind,
        len: u64,
        backing: u64,
        region: u32,
    ) -> Result<u64> {
        let count = granules_of(len);
        let mut searched = 0;
        while searched < 2 * MAX_WINDOWS {
            searched += count;
            let first = self
                .map
                .header()
                .next_window
                .fetch_add(count as u64, Relaxed);
            let first = first as usize % MAX_WINDOWS;
            if first < REGISTER_GRANULES || first + count > MAX_WINDOWS {
                continue;
            }
            let windows = (first..first + count).map(|index| self.map.window(index));
            let reserve = |window: &&Window| {
                let reserved = WindowKind::Reserved.tag(device);
                (window.tag.compare_exchange(0, reserved, Acquire, Relaxed)).is_ok()
            };
            let reserved = windows.clone().take_while(reserve).count();
            if reserved < count {
                windows
                    .take(reserved)
                    .for_each(|window| window.tag.store(0, Release));
                continue;
            }
            let addr = FIRST_ADDR + first as u64 * GRANULE;
            for window in windows {
                window.addr.store(addr, Relaxed);
                window.len.store(len, Relaxed);
                window.backing.store(backing, Relaxed);
                window.region.store(region, Relaxed);
                window.exports.store(0, Relaxed);
                window.process.store(self.process.0, Relaxed);
                window.tag.store(kind.tag(device), Release);
            }
            return Ok(addr);
        }
        Err(ErrorKind::Exhausted.because(format_args!(
            "out of addresses: a machine holds at most {MAX_WINDOWS} allocations and mappings"
        )))
    }

    /// Invalidates the addresses that start with `first`, and waits out the engines that use them.
    pub(super) fn close_window(&self, device: u32, first: &Window, kind: WindowKind) -> Result<()> {
        let (addr, len) = (first.addr.load(Relaxed), first.len.load(Relaxed));
        let reserved = WindowKind::Reserved.tag(device);
        let won = first
            .tag
            .compare_exchange(kind.tag(device), reserved, SeqCst, Relaxed);
        let (Ok(_), Some(start)) = (won, granule_of(addr)) else {
            return Err(
                ErrorKind::InvalidArgument.because(format_args!("{addr:#x} is released twice"))
            );
        };
        let windows = (start..start + granules_of(len)).map(|index| self.map.window(index));
        windows
            .clone()
            .for_each(|window| window.tag.store(reserved, SeqCst));
        self.map.quiesce(self.map.device(device).all_engines())?;
        windows.for_each(|window| window.tag.store(0, Release));
        Ok(())
    }

    /// The first window of the allocation that `window` is part of.
    pub(super) fn first_window(&self, window: &Window) -> &Window {
        self.map
            .window(granule_of(window.addr.load(Relaxed)).unwrap_or(0))
    }
}
