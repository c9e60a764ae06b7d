//! Who may touch a buffer's memory, and when it is freed.
//!
//! One word counts the leases and keeps the memory alive under them. With an `Arc` beside it, every
//! call would take four more locked instructions, which shows in a small collective.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Owned;
use crate::Span;

const LEASES: u64 = (1 << 28) - 1;
/// Set while the [`Lessor`] exists.
const OWNED: u64 = 1 << 28;
const LESSEE_SHIFT: u32 = 29;

/// The lessee that stands for the host. It takes one lease at a time.
pub(super) const HOST: u64 = 0;
/// The lessee of a buffer that peers may touch at any time. Nobody follows it.
pub(super) const PEERS: u64 = u64::MAX >> LESSEE_SHIFT;

struct Ledger {
    /// The last lessee, [`OWNED`], and the number of leases.
    word: AtomicU64,
    memory: Owned<Span>,
}

/// A share of a [`Ledger`], worth `WEIGHT` in its word. The last share frees it.
struct Share<const WEIGHT: u64>(NonNull<Ledger>);

// SAFETY: a share is an `Arc<Ledger>` with its count in the word, and a ledger is `Send` and `Sync`.
unsafe impl<const WEIGHT: u64> Send for Share<WEIGHT> where Ledger: Send + Sync {}
// SAFETY: as above.
unsafe impl<const WEIGHT: u64> Sync for Share<WEIGHT> where Ledger: Send + Sync {}

impl<const WEIGHT: u64> Share<WEIGHT> {
    #[inline]
    fn ledger(&self) -> &Ledger {
        // SAFETY: the word counts this share, so the ledger has not been freed.
        unsafe { self.0.as_ref() }
    }
}

impl<const WEIGHT: u64> Drop for Share<WEIGHT> {
    #[inline]
    fn drop(&mut self) {
        if self.ledger().word.fetch_sub(WEIGHT, AcqRel) & (OWNED | LEASES) == WEIGHT {
            // SAFETY: it came from a box, this was its last share, and only a share makes another.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

/// The owner of some memory, who leases it out.
pub(super) struct Lessor(Share<OWNED>);

/// The right of one stream, or of one host thread, to touch that memory.
pub(super) struct Lease(Share<1>);

impl Lessor {
    pub(super) fn new(memory: Owned<Span>) -> Self {
        let word = AtomicU64::new(OWNED);
        Self(Share(Box::leak(Box::new(Ledger { word, memory })).into()))
    }

    #[inline]
    pub(super) fn memory(&self) -> &Owned<Span> {
        &self.0.ledger().memory
    }

    /// Takes a lease for `lessee`, a stream's non-zero number or [`HOST`], or tells who is in the way.
    #[inline]
    pub(super) fn lease(&self, lessee: u64) -> Result<Lease, u64> {
        let take = |word: u64| {
            let (holder, count) = (word >> LESSEE_SHIFT, word & LEASES);
            let is_shared = lessee != HOST && holder == lessee && count < LEASES;
            let is_allowed = is_shared || (count == 0 && holder != PEERS);
            is_allowed.then_some(lessee << LESSEE_SHIFT | OWNED | (count + 1))
        };
        match self.0.ledger().word.fetch_update(Acquire, Relaxed, take) {
            Ok(_) => Ok(Lease(Share(self.0.0))),
            Err(word) => Err(word >> LESSEE_SHIFT),
        }
    }
}

impl Lease {
    /// Refuses the memory to everyone from now on.
    pub(super) fn condemn(&self) {
        (self.0.ledger().word).fetch_or(PEERS << LESSEE_SHIFT, Relaxed);
    }
}
