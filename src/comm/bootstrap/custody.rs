//! Exports that their owner is done with, kept until their importer is too.
//!
//! Nobody waits here: whoever brings the importer's word drops the export. The ranks of one meeting
//! in one process share a custody, so between them that word needs no message.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::lock;
use crate::plan::Rank;

/// How often deadlines are looked at, while anything is kept.
const PERIOD: Duration = Duration::from_millis(100);

/// What one rank has exported to one other.
pub(in crate::comm) struct Deposit {
    pub(in crate::comm) importer: Rank,
    /// `None` for all that the importer keeps until it closes.
    pub(in crate::comm) window: Option<u32>,
    /// After this it is dropped regardless.
    pub(in crate::comm) timeout: Duration,
    pub(in crate::comm) exports: Box<dyn Send>,
}

/// Exports are dropped under the lock, oldest first, so that a connection outlasts its regions.
#[derive(Default)]
pub(super) struct Custody(Mutex<State>);

#[derive(Default)]
struct State {
    /// By importer. No list is empty.
    kept: HashMap<Rank, Vec<Kept>>,
    /// Owner, importer and window of the releases that came before their deposit.
    released: HashSet<(Rank, Rank, u32)>,
    /// The ranks that import nothing any more.
    closed: HashSet<Rank>,
    /// The ranks of this process, and whether each has left.
    residents: HashMap<Rank, bool>,
    /// The ranks that no word from other processes can reach any more.
    cut_off: HashSet<Rank>,
    has_timer: bool,
}

struct Kept {
    owner: Rank,
    since: Instant,
    deposit: Deposit,
}

impl Custody {
    pub(super) fn keep(self: &Arc<Self>, owner: Rank, deposit: Deposit) {
        let (mut state, importer) = (lock(&self.0), deposit.importer);
        let release = deposit.window.map(|window| (owner, importer, window));
        if release.is_some_and(|release| state.released.remove(&release))
            || state.closed.contains(&importer)
            || (state.cut_off.contains(&owner) && !state.residents.contains_key(&importer))
        {
            return drop(deposit);
        }
        state.kept.entry(importer).or_default().push(Kept {
            owner,
            since: Instant::now(),
            deposit,
        });
        if !state.has_timer {
            // Without the thread, deposits only stay longer.
            let custody = Arc::clone(self);
            state.has_timer = super::spawn("jumar-custody", move || custody.expire()).is_ok();
        }
    }

    fn expire(&self) {
        loop {
            thread::sleep(PERIOD);
            let mut state = lock(&self.0);
            state.kept.retain(|_, list| {
                list.retain(|kept| kept.since.elapsed() < kept.deposit.timeout);
                !list.is_empty()
            });
            state.has_timer = !state.kept.is_empty();
            if !state.has_timer {
                return;
            }
        }
    }

    /// `importer` has released `window` of `owner`.
    pub(super) fn release(&self, owner: Rank, importer: Rank, window: u32) {
        let mut state = lock(&self.0);
        let mut list = state.kept.remove(&importer).unwrap_or_default();
        let is_it = |kept: &Kept| (kept.owner, kept.deposit.window) == (owner, Some(window));
        match list.iter().position(is_it) {
            Some(index) => drop(list.remove(index)),
            None => drop(state.released.insert((owner, importer, window))),
        }
        if !list.is_empty() {
            state.kept.insert(importer, list);
        }
    }

    /// `importer` has released all its imports, or is dead.
    pub(super) fn close(&self, importer: Rank) {
        let mut state = lock(&self.0);
        state.closed.insert(importer);
        state.kept.remove(&importer);
    }

    pub(super) fn has_closed(&self, rank: Rank) -> bool {
        lock(&self.0).closed.contains(&rank)
    }

    /// Stops keeping the exports of `owner` for other processes.
    pub(super) fn cut_off(&self, owner: Rank) {
        let state = &mut *lock(&self.0);
        state.cut_off.insert(owner);
        state.kept.retain(|importer, list| {
            list.retain(|kept| kept.owner != owner || state.residents.contains_key(importer));
            !list.is_empty()
        });
    }

    pub(super) fn note_resident(&self, rank: Rank, has_left: bool) {
        lock(&self.0).residents.insert(rank, has_left);
    }

    pub(super) fn is_resident(&self, rank: Rank) -> bool {
        lock(&self.0).residents.contains_key(&rank)
    }

    /// Whether all ranks of this process have left, and exports are still kept for other processes.
    /// Any earlier those may be waiting for a rank that the asking thread is about to drop.
    pub(super) fn is_worth_waiting_for(&self) -> bool {
        let State {
            kept, residents, ..
        } = &*lock(&self.0);
        residents.values().all(|&has_left| has_left)
            && kept.keys().any(|rank| !residents.contains_key(rank))
    }
}
