//! The board: each rank's recent calls, and whether they agree.
//!
//! The first rank to reach call `n` puts its name in slot `n`. Each later one compares with that
//! rank's signature, at a constant cost, before it submits. The last frees the slot. The board is
//! atomics alone, with one writer a row and no lock, so processes can share it and die at any point.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::Poll;

use jumar_hal::{Error, ErrorKind, Result};

use super::sheet::{Entry, SLOTS, Sheet};
use crate::comm::signature::Signature;
use crate::plan::Rank;
use crate::topology::id_ranges;

const RANK_BITS: u32 = 17;
/// Calls are numbered below this, so that a number and a rank fit in one word.
pub(super) const MAX_CALL: u64 = u64::MAX >> RANK_BITS;

pub(super) struct Board(pub(super) Sheet);

#[derive(Clone, Copy)]
struct Slot {
    /// Which of the calls that share the slot it now serves.
    lap: u64,
    /// Set once a rank has arrived.
    first: Rank,
    arrived: u32,
}

impl Slot {
    fn lap_of(number: u64) -> u64 {
        (number / SLOTS as u64) & (u64::MAX >> (2 * RANK_BITS))
    }

    fn unpack(word: u64) -> Self {
        let field = |shift: u32| (word >> shift) as u32 & ((1 << RANK_BITS) - 1);
        Self {
            lap: word >> (2 * RANK_BITS),
            first: field(RANK_BITS),
            arrived: field(0),
        }
    }

    fn pack(self) -> u64 {
        (self.lap << RANK_BITS | u64::from(self.first)) << RANK_BITS | u64::from(self.arrived)
    }
}

impl Entry {
    #[inline]
    fn signature(&self) -> Signature {
        Signature(self.signature.each_ref().map(|word| word.load(Relaxed)))
    }
}

impl Board {
    /// Pending while the slot still serves an earlier call.
    #[inline]
    pub(super) fn agree(&self, rank: Rank, number: u64, signature: &Signature) -> Poll<Result<()>> {
        let index = number as usize % SLOTS;
        let (cell, rows) = (&self.0.head().slots.0[index], self.0.rows());
        let mut word = cell.load(Acquire);
        if Slot::unpack(word).lap != Slot::lap_of(number) {
            return Poll::Pending;
        }
        // Everyone has passed the slot's last call, so nobody reads what this overwrites.
        let row = &rows[rank as usize];
        let entry = &row.recent[index];
        entry
            .signature
            .iter()
            .zip(signature.0)
            .for_each(|(cell, word)| cell.store(word, Relaxed));
        entry.call.store(number + 1, Release);
        row.reached
            .store(row.reached.load(Relaxed).max(number + 1), Relaxed);
        loop {
            let mut slot = Slot::unpack(word);
            if slot.arrived == 0 {
                slot.first = rank;
            } else if rows[slot.first as usize].recent[index].signature() != *signature {
                return Poll::Ready(Err(self.mismatch(rank, number, slot.first)));
            }
            slot.arrived += 1;
            if slot.arrived as usize == rows.len() {
                (slot.lap, slot.arrived) = (Slot::lap_of(number + SLOTS as u64), 0);
            }
            match cell.compare_exchange(word, slot.pack(), AcqRel, Acquire) {
                Ok(_) => return Poll::Ready(Ok(())),
                Err(now) => word = now,
            }
        }
    }

    /// Names the first field in which `rank` and `first` differ, and who has which value so far.
    #[cold]
    fn mismatch(&self, rank: Rank, number: u64, first: Rank) -> Error {
        let entry = |rank: usize| &self.0.rows()[rank].recent[number as usize % SLOTS];
        let fields = |rank: usize| entry(rank).signature().fields();
        let (ours, theirs) = (fields(rank as usize), fields(first as usize));
        let field = ours
            .iter()
            .zip(&theirs)
            .position(|(a, b)| a != b)
            .unwrap_or(0);

        let mut camps: Vec<(String, Vec<usize>)> = Vec::new();
        for rank in
            (0..self.0.rows().len()).filter(|&rank| entry(rank).call.load(Acquire) == number + 1)
        {
            let value = fields(rank).swap_remove(field).1;
            match camps.iter_mut().find(|(known, _)| *known == value) {
                Some((_, ranks)) => ranks.push(rank),
                None => camps.push((value, vec![rank])),
            }
        }
        // The smallest camp is taken to be at fault; of two alike, the one that came later.
        camps.sort_by_key(|(_, ranks)| (ranks.len(), ranks.contains(&(first as usize))));
        let told = camps.iter().take(4).map(|(value, ranks)| match ranks[..] {
            [rank] => format!("rank {rank} has {value}"),
            _ => format!("ranks {} have {value}", id_ranges(ranks)),
        });
        let title = entry(first as usize).signature().title(number);
        let (name, told) = (ours[field].0, told.collect::<Vec<_>>().join("; "));
        let at_fault = camps.first().map_or(rank as usize, |(_, ranks)| ranks[0]);
        let other = camps.last().map_or(first as usize, |(_, ranks)| ranks[0]);
        let heard: usize = camps.iter().map(|(_, ranks)| ranks.len()).sum();
        let doubt = match heard == 2 && self.0.rows().len() > 2 {
            true => " (the others had not called yet, so either may be the odd one)",
            false => "",
        };
        ErrorKind::Mismatch
            .because(format_args!("{title}: {name} differs: {told}{doubt}"))
            .with_rank(at_fault)
            .with_peer(other)
    }

    /// Whether `rank` has presented call `number` already.
    pub(super) fn has_made(&self, rank: Rank, number: u64) -> bool {
        let entry = &self.0.rows()[rank as usize].recent[number as usize % SLOTS];
        entry.call.load(Acquire) > number
    }

    /// The latest collective that `rank` has presented.
    pub(super) fn last_call(&self, rank: Rank) -> Option<String> {
        let row = self.0.rows().get(rank as usize)?;
        let number = row
            .reached
            .load(Relaxed)
            .checked_sub(1)
            .filter(|&n| n > 0)?;
        let signature = row.recent[number as usize % SLOTS].signature();
        Some(signature.title(number))
    }

    pub(super) fn leave(&self, rank: Rank, last: u64) {
        let word = last << RANK_BITS | u64::from(rank);
        self.0.head().first_leaver.fetch_max(!word, AcqRel);
    }

    /// Keeps ranks from making calls while the first error is on its way to them.
    pub(super) fn mark_failed(&self) {
        self.0.head().has_failed.store(1, Release);
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.0.head().has_failed.load(Acquire) != 0
    }

    /// The rank that left after the fewest calls, and its last call.
    pub(super) fn first_leaver(&self) -> Option<(Rank, u64)> {
        let word = !self.0.head().first_leaver.load(Acquire);
        (word != u64::MAX).then_some((word as Rank & ((1 << RANK_BITS) - 1), word >> RANK_BITS))
    }

    /// The earliest call up to `number` that some ranks have not reached, and those ranks.
    pub(super) fn absent(&self, number: u64) -> (u64, Vec<Rank>) {
        let reached: Vec<u64> = self
            .0
            .rows()
            .iter()
            .map(|row| row.reached.load(Relaxed))
            .collect();
        let earliest = reached.iter().copied().min().unwrap_or(0).min(number);
        let ranks = (0..)
            .zip(reached)
            .filter(|&(_, reached)| reached <= earliest);
        (earliest, ranks.map(|(rank, _)| rank).collect())
    }
}
