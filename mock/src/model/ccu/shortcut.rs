//! Keeps a loop's data from passing through the slices.
//!
//! Within a loop, a read into a slice is only noted. Reduces and writes then take the data from
//! where it lies, and the next iteration's read replaces the note. The flags of such operations are
//! held back too, and the body's own waits take them from here. Before anything else could tell
//! the difference, the shortcut *settles*: it makes the reads, and then sets the flags.
#![allow(unsafe_code)]

use arrayvec::ArrayVec;
use jumar_tables::ccu::{Flags, Wait};

use crate::map::{Bytes, Die, Map, NotifyCell};
use crate::model::kernels;

/// Once all devices' loops together write about this much, their stores bypass the cache.
const STREAM_FROM_BYTES: u64 = 16 << 20;
const MAX_RANGES: usize = 8;

pub(super) struct Shortcut<'a> {
    map: &'a Map,
    device: u32,
    /// Otherwise everything happens at once.
    is_on: bool,
    streams: bool,
    /// The reads that have not been made, as (source, slices). No two have slices in common.
    reads: ArrayVec<(Bytes<'a>, Bytes<'a>), MAX_RANGES>,
    /// What was written past the cache since the last fence.
    streamed: ArrayVec<Bytes<'a>, MAX_RANGES>,
    /// Flags that are set, as far as this mission is concerned.
    flags: Option<(&'a NotifyCell, u32)>,
}

impl<'a> Shortcut<'a> {
    pub(super) fn new(map: &'a Map, device: u32) -> Self {
        Self {
            map,
            device,
            is_on: false,
            streams: false,
            reads: ArrayVec::new(),
            streamed: ArrayVec::new(),
            flags: None,
        }
    }

    /// Starts on an instance of a loop whose addresses span `span` bytes.
    pub(super) fn begin(&mut self, span: u64) {
        // Each device of a mesh may write that span to each.
        let mesh = self.map.seats.len().min(MAX_RANGES) as u64;
        self.settle();
        (self.is_on, self.streams) = (true, span * mesh * mesh >= STREAM_FROM_BYTES);
    }

    pub(super) fn end(&mut self) {
        self.settle();
        (self.is_on, self.streams) = (false, false);
    }

    /// Does all that was put off.
    #[inline(always)]
    pub(super) fn settle(&mut self) {
        if self.is_on {
            self.catch_up();
        }
    }

    fn catch_up(&mut self) {
        self.fence();
        self.reads
            .drain(..)
            .for_each(|(source, slices)| copy(source, slices));
        if let Some((cell, mask)) = self.flags.take() {
            (self.map).change_notify(self.device, cell, |flags| flags | mask);
        }
    }

    #[inline]
    fn fence(&mut self) {
        if !self.streamed.is_empty() {
            kernels::stream_fence();
            self.streamed.clear();
        }
    }

    /// Sets flags of the mission's own `die`.
    #[inline]
    pub(super) fn set_flags(&mut self, die: &'a Die, Flags { cke, mask }: Flags) {
        if mask == 0 {
            return;
        }
        let (cell, mask) = (&die.cke[usize::from(cke)], u32::from(mask));
        match &mut self.flags {
            None if !self.is_on => {
                (self.map).change_notify(self.device, cell, |flags| flags | mask)
            }
            None => self.flags = Some((cell, mask)),
            Some((held, bits)) if std::ptr::eq(*held, cell) => *bits |= mask,
            Some(_) => {
                self.catch_up();
                self.flags = Some((cell, mask));
            }
        }
    }

    /// Whether flags that were held back satisfy `wait`. If not, the register decides.
    #[inline]
    pub(super) fn passes(&mut self, cell: &NotifyCell, wait: Wait) -> bool {
        let mask = u32::from(wait.flags.mask);
        match self.flags {
            Some((held, bits))
                if std::ptr::eq(held, cell) && bits & mask == mask && cell.value() & mask == 0 =>
            {
                let left = if wait.clears { bits & !mask } else { bits };
                self.flags = (left != 0).then_some((held, left));
                true
            }
            _ => {
                self.settle();
                false
            }
        }
    }

    /// Reads memory into slices.
    #[inline]
    pub(super) fn load(&mut self, memory: Bytes<'a>, slices: Bytes<'a>) {
        if !self.is_on {
            return copy(memory, slices);
        }
        self.before_touching(memory);
        self.before_writing(slices);
        if self.reads.is_full() {
            self.catch_up();
        }
        self.reads.push((memory, slices));
    }

    /// Writes slices to memory.
    #[inline]
    pub(super) fn store(&mut self, slices: Bytes<'a>, memory: Bytes<'a>) {
        let source = self.before_reading(slices);
        if source == memory {
            return;
        }
        self.before_touching(memory);
        self.before_writing(memory);
        // Registers have addresses too, and the next instruction may read them.
        let may_be_registers = memory.overlaps(Bytes::of(&self.map.ccu(self.device).dies));
        if !self.streams || source.overlaps(memory) || may_be_registers {
            return copy(source, memory);
        }
        if self.streamed.is_full() {
            self.fence();
        }
        self.streamed.push(memory);
        // SAFETY: both have that length in the mapping, and are apart. A fence comes before this
        // mission touches the range again, or tells anyone of it.
        unsafe {
            kernels::stream_copy(
                memory.start().as_ptr(),
                source.start().as_ptr(),
                memory.len(),
            )
        };
    }

    /// Where the data of `slices` lies.
    #[inline]
    pub(super) fn before_reading(&mut self, slices: Bytes<'a>) -> Bytes<'a> {
        let noted = self
            .reads
            .iter()
            .find(|read| read.1.start() == slices.start());
        noted
            .and_then(|read| read.0.part(0, slices.len()))
            .unwrap_or_else(|| {
                self.make_reads(|_, own| own.overlaps(slices));
                slices
            })
    }

    /// Drops the reads that a write to `range` would overwrite, and makes those it would spoil.
    #[inline]
    pub(super) fn before_writing(&mut self, range: Bytes<'a>) {
        (self.reads).retain(|read| read.1.start() != range.start() || read.1.len() > range.len());
        self.make_reads(|source, slices| source.overlaps(range) || slices.overlaps(range));
    }

    #[inline]
    fn before_touching(&mut self, memory: Bytes<'a>) {
        if self.streamed.iter().any(|range| range.overlaps(memory)) {
            self.fence();
        }
    }

    #[inline(always)]
    fn make_reads(&mut self, is_due: impl Fn(Bytes<'a>, Bytes<'a>) -> bool) {
        self.reads.retain(|&mut (source, slices)| {
            let is_due = is_due(source, slices);
            if is_due {
                copy(source, slices);
            }
            !is_due
        });
    }
}

#[inline]
fn copy(from: Bytes<'_>, to: Bytes<'_>) {
    // SAFETY: both have that length in the mapping, and the launcher rules out racing accesses.
    unsafe {
        kernels::copy(
            to.start().as_ptr(),
            from.start().as_ptr(),
            from.len().min(to.len()),
        )
    }
}
