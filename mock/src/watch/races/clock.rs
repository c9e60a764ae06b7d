//! Vector clocks.
//!
//! An entry of a clock belongs not to an engine but to a *chain*: deeds of one device, each of which
//! comes after the last. A deed extends any chain whose end it knows of. So a clock has only about
//! as many entries as things happen at once, however many jetties and operations there are.

use std::sync::{Arc, OnceLock};

use arrayvec::ArrayVec;

const PAGE: usize = 256;
const MAX_RECENT: usize = 4;

type Page = Option<Arc<[u32; PAGE]>>;

/// How much of each chain is known to have happened. Neither a copy nor a deed allocates.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    bulk: Option<Arc<Bulk>>,
    /// What is known besides, at most one stamp a chain.
    recent: ArrayVec<Stamp, MAX_RECENT>,
}

/// What many clocks share. Bulks in turn share their pages.
#[derive(Clone, Default)]
struct Bulk {
    pages: Vec<Page>,
    /// A deed that knew all this. So does whoever knows that deed, which spares comparing pages.
    witness: OnceLock<Stamp>,
}

/// A deed's place on its chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    chain: u32,
    tick: u32,
}

/// The last stamp of every chain, by device.
#[derive(Default)]
pub(super) struct Chains {
    ends: Vec<Vec<Stamp>>,
    count: u32,
}

impl Bulk {
    fn knows(&self, Stamp { chain, tick }: Stamp) -> bool {
        let page = self
            .pages
            .get(chain as usize / PAGE)
            .and_then(Option::as_ref);
        page.is_some_and(|page| page[chain as usize % PAGE] >= tick)
    }

    fn learn(&mut self, stamp: Stamp) {
        if !self.knows(stamp) {
            let (page, index) = (stamp.chain as usize / PAGE, stamp.chain as usize % PAGE);
            self.pages.resize(self.pages.len().max(page + 1), None);
            let page = self.pages[page].get_or_insert_with(|| Arc::new([0; PAGE]));
            Arc::make_mut(page)[index] = stamp.tick;
        }
    }

    fn join(&mut self, other: &Self) {
        (self.pages).resize(self.pages.len().max(other.pages.len()), None);
        let covers = |own: &Arc<[u32; PAGE]>, other: &Arc<[u32; PAGE]>| {
            let mut lines = own.chunks_exact(16).zip(other.chunks_exact(16));
            lines.all(|(own, other)| {
                own.iter()
                    .zip(other)
                    .fold(true, |all, (a, b)| all & (a >= b))
            })
        };
        for pair in self.pages.iter_mut().zip(&other.pages) {
            match pair {
                (_, None) => {}
                (Some(own), Some(other)) if Arc::ptr_eq(own, other) || covers(own, other) => {}
                (Some(own), Some(other)) if !covers(other, own) => {
                    let pairs = Arc::make_mut(own).iter_mut().zip(&**other);
                    pairs.for_each(|(own, &other)| *own = other.max(*own));
                }
                (own, other) => own.clone_from(other),
            }
        }
    }
}

impl Clock {
    pub(super) fn knows(&self, stamp: Stamp) -> bool {
        match self.recent.iter().find(|known| known.chain == stamp.chain) {
            Some(known) => known.tick >= stamp.tick,
            None => (self.bulk.as_ref()).is_some_and(|bulk| bulk.knows(stamp)),
        }
    }

    /// Learns all that `other` knows.
    pub(crate) fn join(&mut self, other: &Self) {
        if let Some(bulk) = other.bulk.as_ref().filter(|bulk| !self.plainly_knows(bulk)) {
            if (self.bulk.as_ref()).is_none_or(|own| other.plainly_knows(own)) {
                let recent = std::mem::replace(self, other.clone()).recent;
                return recent.into_iter().for_each(|stamp| self.learn(stamp));
            }
            self.change_bulk(|own| {
                own.join(bulk);
                other.recent.iter().for_each(|&stamp| own.learn(stamp));
            });
        }
        other.recent.iter().for_each(|&stamp| self.learn(stamp));
    }

    fn plainly_knows(&self, bulk: &Arc<Bulk>) -> bool {
        (self.bulk.as_ref()).is_some_and(|own| Arc::ptr_eq(own, bulk))
            || bulk.witness.get().is_some_and(|&deed| self.knows(deed))
    }

    fn learn(&mut self, stamp: Stamp) {
        if self.knows(stamp) {
            return;
        }
        self.recent.retain(|known| known.chain != stamp.chain);
        if self.recent.try_push(stamp).is_err() {
            self.change_bulk(|bulk| bulk.learn(stamp));
        }
    }

    /// Adds to the bulk, which takes the recent stamps too.
    fn change_bulk(&mut self, add: impl FnOnce(&mut Bulk)) {
        let bulk = Arc::make_mut(self.bulk.get_or_insert_default());
        bulk.witness = OnceLock::new();
        add(bulk);
        self.recent.drain(..).for_each(|stamp| bulk.learn(stamp));
    }
}

impl Chains {
    /// Stamps a deed that comes after all that `clock` knows, which then knows of it too.
    pub(super) fn extend(&mut self, device: u32, clock: &mut Clock) -> Stamp {
        let devices = self.ends.len().max(device as usize + 1);
        self.ends.resize_with(devices, Vec::new);
        let ends = &mut self.ends[device as usize];
        let known = (ends.iter()).position(|&end| end.tick < u32::MAX && clock.knows(end));
        let index = known.unwrap_or_else(|| {
            let (chain, tick) = (self.count, 0);
            ends.push(Stamp { chain, tick });
            self.count += 1;
            ends.len() - 1
        });
        let end = &mut ends[index];
        end.tick += 1;
        clock.learn(*end);
        if let Some(bulk) = &clock.bulk {
            bulk.witness.get_or_init(|| *end);
        }
        *end
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_clock_knows_just_what_a_set_of_deeds_would() {
        let mut dice = Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut chains, mut stamps) = (Chains::default(), Vec::new());
        let mut strands = vec![(Clock::default(), BTreeSet::new()); 900];
        for _ in 0..9000 {
            let [own, other] = [(); 2].map(|()| dice.random_range(0..strands.len()));
            let (heard, (clock, deeds)) = (strands[other].clone(), &mut strands[own]);
            if dice.random_range(0..2) == 0 {
                clock.join(&heard.0);
                deeds.extend(heard.1);
            } else {
                deeds.insert(stamps.len());
                stamps.push(chains.extend(own as u32 % 7, clock));
            }
        }
        assert!(chains.count as usize > 2 * PAGE);
        for (clock, deeds) in &strands {
            let known = (0..stamps.len()).filter(|&deed| clock.knows(stamps[deed]));
            assert_eq!(&known.collect::<BTreeSet<_>>(), deeds);
        }
    }
}
