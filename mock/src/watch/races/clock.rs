//! Vector clocks.
//!
//! An entry of a clock belongs not to an engine but to a *chain*: deeds of one device, each of which
//! comes after the last. A deed extends any chain whose end it knows of. So a clock has only about
//! as many entries as things happen at once, however many jetties and operations there are.

use std::sync::Arc;

const PAGE: usize = 64;

type Page = Option<Arc<[u32; PAGE]>>;

/// How much of each chain is known to have happened. Copies share their pages.
#[derive(Clone, Default)]
pub(crate) struct Clock(Option<Arc<Vec<Page>>>);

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

fn covers(own: &Page, other: &Page) -> bool {
    match (own, other) {
        (_, None) => true,
        (None, _) => false,
        (Some(own), Some(other)) => {
            let pairs = own.iter().zip(&**other);
            Arc::ptr_eq(own, other) || pairs.fold(true, |all, (a, b)| all & (a >= b))
        }
    }
}

impl Clock {
    pub(super) fn knows(&self, Stamp { chain, tick }: Stamp) -> bool {
        let page = (self.0.as_ref()).and_then(|pages| pages.get(chain as usize / PAGE)?.as_ref());
        page.is_some_and(|page| page[chain as usize % PAGE] >= tick)
    }

    /// Learns all that `other` knows.
    pub(crate) fn join(&mut self, other: &Self) {
        let (own, others) = match (&self.0, &other.0) {
            (_, None) => return,
            (None, _) => return self.clone_from(other),
            (Some(own), Some(others)) => (own, others),
        };
        if Arc::ptr_eq(own, others) {
            return;
        }
        let mut pairs = own.iter().zip(&**others);
        if own.len() <= others.len() && pairs.all(|(own, other)| covers(other, own)) {
            return self.clone_from(other);
        }
        for (index, other) in others.iter().enumerate() {
            let own = self.0.as_ref().and_then(|pages| pages.get(index));
            if covers(own.unwrap_or(&None), other) {
                continue;
            }
            match (self.page(index), other) {
                (own, _) if covers(other, own) => own.clone_from(other),
                (Some(own), Some(other)) => {
                    let pairs = Arc::make_mut(own).iter_mut().zip(**other);
                    pairs.for_each(|(own, other)| *own = other.max(*own));
                }
                _ => {}
            }
        }
    }

    fn page(&mut self, index: usize) -> &mut Page {
        let pages = Arc::make_mut(self.0.get_or_insert_default());
        pages.resize(pages.len().max(index + 1), None);
        &mut pages[index]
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
        let page = clock.page(end.chain as usize / PAGE);
        let page = page.get_or_insert_with(|| Arc::new([0; PAGE]));
        Arc::make_mut(page)[end.chain as usize % PAGE] = end.tick;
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
        let mut strands = vec![(Clock::default(), BTreeSet::new()); 200];
        for _ in 0..3000 {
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
