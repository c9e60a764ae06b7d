//! Vector clocks: how far one rank knows each rank to have come.

use std::rc::Rc;

use super::Rank;

/// A moment in one rank's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub(super) rank: Rank,
    /// 1 at the start, and one more after each operation.
    time: u32,
}

impl Event {
    pub(super) fn start(rank: Rank) -> Self {
        Self { rank, time: 1 }
    }

    /// The end of the operation at `index`.
    pub(super) fn after(rank: Rank, index: usize) -> Self {
        let time = index as u32 + 2;
        Self { rank, time }
    }

    /// The index of the operation that ends here.
    pub(super) fn index(self) -> usize {
        self.time.saturating_sub(2) as usize
    }
}

/// Most of a clock is shared with the clocks that it was learnt from. So a signal from one rank to
/// all others costs memory and time for each rank, not for each pair.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    /// Times by rank. Ranks beyond its end have 0.
    shared: Option<Rc<Vec<u32>>>,
    /// What is known besides, at most one event a rank.
    recent: Vec<Event>,
}

const MAX_RECENT: usize = 8;

impl Clock {
    pub(super) fn knows(&self, event: Event) -> bool {
        let shared = self
            .shared
            .as_ref()
            .and_then(|times| times.get(event.rank as usize));
        let covers = |known: &Event| known.rank == event.rank && known.time >= event.time;
        shared.is_some_and(|&time| time >= event.time) || self.recent.iter().any(covers)
    }

    /// The same for clocks that share their bulk, while those live.
    pub(super) fn bulk(&self) -> Option<*const Vec<u32>> {
        self.shared.as_ref().map(Rc::as_ptr)
    }

    /// Whether it plainly knows all that `other` does.
    pub(super) fn shares_all_of(&self, other: &Self) -> bool {
        self.bulk() == other.bulk() && other.recent.iter().all(|&event| self.knows(event))
    }

    pub(super) fn learn(&mut self, event: Event) {
        if self.knows(event) {
            return;
        }
        self.recent.retain(|known| known.rank != event.rank);
        self.recent.push(event);
        if self.recent.len() > MAX_RECENT {
            let times = Rc::make_mut(self.shared.get_or_insert_default());
            for Event { rank, time } in self.recent.drain(..) {
                times.resize(times.len().max(rank as usize + 1), 0);
                times[rank as usize] = times[rank as usize].max(time);
            }
        }
    }

    /// Learns all that `other` knows.
    pub(super) fn join(&mut self, other: &Self) {
        match (&mut self.shared, &other.shared) {
            (_, None) => {}
            (None, Some(_)) => self.shared.clone_from(&other.shared),
            (Some(ours), Some(theirs)) if Rc::ptr_eq(ours, theirs) => {}
            (Some(ours), Some(theirs)) => {
                let ours = Rc::make_mut(ours);
                ours.resize(ours.len().max(theirs.len()), 0);
                ours.iter_mut()
                    .zip(theirs.iter())
                    .for_each(|(our, &their)| *our = their.max(*our));
            }
        }
        other.recent.iter().for_each(|&event| self.learn(event));
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn clocks_know_exactly_what_plain_vectors_would() {
        const RANKS: usize = 40;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut clocks = vec![Clock::default(); RANKS];
        let mut plain = [[0u32; RANKS]; RANKS];
        for time in 1..1500 {
            let (from, to) = (random.random_range(0..RANKS), random.random_range(0..RANKS));
            let rank = from as Rank;
            clocks[from].learn(Event { rank, time });
            plain[from][from] = time;
            let sent = clocks[from].clone();
            clocks[to].join(&sent);
            plain[to] = std::array::from_fn(|rank| plain[to][rank].max(plain[from][rank]));

            let asked = random.random_range(0..RANKS);
            for (rank, time) in (0..).zip(plain[asked]) {
                assert!(time == 0 || clocks[asked].knows(Event { rank, time }));
                let time = time + 1;
                assert!(!clocks[asked].knows(Event { rank, time }));
            }
        }
    }
}
