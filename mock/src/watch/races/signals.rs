//! What each notify and event bit hands from its record to its wait.

use foldhash::HashMap;

use super::clock::{Clock, Stamp};
use super::{Actor, Strand};
use crate::watch::Flag;

/// By the offset of the register, and the bit.
#[derive(Default)]
pub(super) struct Signals(HashMap<(u64, u32), Signal>);

#[derive(Default)]
struct Signal {
    /// What a wait learns, while the flag is set. A count gathers all its records.
    clock: Option<Clock>,
    recorder: Option<Actor>,
    /// The wait or the reset that cleared it last.
    cleared: Option<Stamp>,
    /// A wait has left it set, so it is not meant to pair records with waits.
    is_level: bool,
}

impl Signals {
    /// Gives an earlier record that this one can overtake the wait of, and their bit.
    pub(super) fn set(&mut self, flag: Flag, by: &Strand) -> Option<(Actor, u32)> {
        let mut lost = None;
        for (key @ (_, bit), was_set) in flag.each() {
            let signal = self.0.entry(key).or_default();
            if bit == 0 {
                signal.clock.get_or_insert_default().join(&by.clock);
                continue;
            }
            let is_early = match (&signal.clock, was_set) {
                // A wait may pass on the first record alone, so it learns nothing of this one.
                (Some(_), true) => !signal.is_level,
                _ => {
                    (signal.clock, signal.is_level) = (Some(by.clock.clone()), false);
                    (signal.cleared.take()).is_some_and(|cleared| !by.clock.knows(cleared))
                }
            };
            let earlier = signal.recorder.replace(by.actor);
            lost = lost.or(earlier.filter(|_| is_early).map(|actor| (actor, bit)));
        }
        lost.filter(|_| !flag.is_inner)
    }

    /// Has `clock` learn what the records of `flag` knew.
    pub(super) fn learn(&self, flag: Flag, clock: &mut Clock) {
        let signals = flag.each().filter_map(|(key, _)| self.0.get(&key));
        let records = signals.filter_map(|signal| signal.clock.as_ref());
        records.for_each(|record| clock.join(record));
    }

    /// Notes a wait or a reset, with its stamp if it has cleared the flag.
    pub(super) fn take(&mut self, flag: Flag, cleared: Option<Stamp>) {
        for (key, _) in flag.each().filter(|_| flag.bits != 0) {
            let signal = self.0.entry(key).or_default();
            match cleared {
                Some(_) if signal.clock.take().is_some() => signal.cleared = cleared,
                Some(_) => {}
                None => signal.is_level = true,
            }
        }
    }
}
