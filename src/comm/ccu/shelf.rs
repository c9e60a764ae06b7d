//! Where programs lie in a share. That is settled as calls are made, so they go in call order.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use jumar_hal::Result;

use super::{Launches, Seat};
use crate::Collective;
use crate::ccu::{Kernel, Layout, Recipe, Residents};
use crate::choice::Choice;
use crate::comm::signature::CallFacts;

#[derive(Default)]
pub(in crate::comm) struct Shelf {
    /// An id for each, and its instructions, of which every layout gives as many.
    programs: HashMap<Recipe, (u64, usize)>,
    residents: Residents,
}

/// What a call leaves on the shelf, once it is enqueued.
pub(in crate::comm) struct Arrival(Residents);

impl Shelf {
    /// The kernel of a call, and the plan from `choose` that runs if there is none or no share.
    pub(in crate::comm) fn route(
        &mut self,
        seat: &Seat,
        (facts, scratch_bytes): (&CallFacts, u64),
        choose: impl FnOnce() -> Result<Option<Choice>>,
    ) -> Result<(Option<Launches>, Option<Choice>)> {
        let picked = seat.offer.pick(facts, scratch_bytes);
        // A barrier has no data, so there is nothing to force.
        let (recipe, choice) = match seat.offer.is_forced {
            true if facts.call.collective != Collective::Barrier => (Some(picked?.0), None),
            _ => {
                let choice = choose()?;
                let rival_ns = choice.as_ref().map_or(0.0, |choice| choice.time_ns);
                let cheaper = picked.ok().filter(|&(_, time_ns)| time_ns < rival_ns);
                (cheaper.map(|(recipe, _)| recipe), choice)
            }
        };
        let recipe = recipe.filter(|_| facts.count > 0);
        let launches = recipe.map(|recipe| self.place(seat, recipe));
        Ok((launches.transpose()?, choice))
    }

    fn place(&mut self, seat: &Seat, recipe: Recipe) -> Result<Launches> {
        let next_id = self.programs.len() as u64;
        let (id, len) = match self.programs.entry(recipe) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let layout = Layout::first(seat.offer.shape, Layout::DEFAULT_LOOPS)?;
                let len = Kernel::new(&layout, recipe)?.program().instructions();
                *new.insert((next_id, len))
            }
        };
        let mut after = self.residents.clone();
        let (place, is_new) = after.place(id, len, Layout::INSTRUCTIONS);
        let arrival = is_new.then_some(Arrival(after));
        Ok(Launches::new(recipe, place, len, arrival))
    }

    /// Returns whether programs have gone, so that calls which were prepared for them are stale.
    pub(in crate::comm) fn receive(&mut self, Arrival(after): &Arrival) -> bool {
        let before = std::mem::replace(&mut self.residents, after.clone());
        after.len() <= before.len()
    }
}
