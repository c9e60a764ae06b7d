//! Adds records and waits between steps: only those that what a rank already knows does not imply.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::Signalling;
use crate::Collective;
use crate::plan::accesses::Accesses;
use crate::plan::clock::{Clock, Event};
use crate::plan::{Move, Notify, Op, Plan, Rank, Routes, Steps};

/// Pairs of (sender, receiver).
type Signals = BTreeSet<(Rank, Rank)>;

struct Builder<'a> {
    routes: &'a Routes,
    signalling: Signalling,
    programs: Vec<Vec<Op>>,
    clocks: Vec<Clock>,
    /// The last wait on each notify of each (sender, receiver).
    last_waits: BTreeMap<(Rank, Rank, Notify), Event>,
}

pub(super) fn synchronise(
    steps: &Steps,
    routes: &Routes,
    in_place: bool,
    signalling: Signalling,
) -> Plan {
    let ranks = steps.layout.goal.ranks as usize;
    let mut builder = Builder {
        routes,
        signalling,
        programs: vec![Vec::new(); ranks],
        clocks: vec![Clock::default(); ranks],
        last_waits: BTreeMap::new(),
    };
    match steps.layout.goal.collective {
        Collective::Barrier => steps.steps.iter().for_each(|moves| builder.signal(moves)),
        _ => builder.place(steps, in_place),
    }

    let early = builder
        .last_waits
        .iter()
        .filter(|((.., notify), _)| matches!(notify, Notify::Early(_)));
    let acknowledgements = builder.unknown(early.map(|(&(sender, ..), &wait)| (wait, sender)));
    builder.exchange(&acknowledgements);
    Plan::new(steps.layout, steps.scratch_chunks(), builder.programs)
}

impl Builder<'_> {
    /// Places each step's moves after the signals that they need.
    fn place(&mut self, steps: &Steps, in_place: bool) {
        let has_lanes = steps.moves().any(|(_, step)| step.lane > 0);
        let mut accesses = Accesses::new(steps.layout, in_place);
        // The last access of each (visitor, owner), which the owner must outlast.
        let mut visits = BTreeMap::new();
        for moves in &steps.steps {
            let needs = moves.iter().flat_map(|&(by, step)| {
                let starts = step.ends().map(|end| Event::start(end.rank));
                let earlier = accesses.conflicts(step).map(|(_, access)| access.event);
                earlier.chain(starts).map(move |event| (event, by))
            });
            self.order(self.unknown(needs));
            for &(by, _) in moves.iter().filter(|_| has_lanes) {
                if let Some(Op::Move(_)) = self.programs[by as usize].last() {
                    self.push(by, Op::Join);
                }
            }
            for &(by, step) in moves {
                let event = self.push(by, Op::Move(step));
                accesses.add(step, event);
                let owners = step.ends().into_iter().filter(|end| end.rank != by);
                visits.extend(owners.map(|end| ((by, end.rank), event)));
            }
        }
        let ends = visits.into_iter().map(|((_, owner), event)| (event, owner));
        self.order(self.unknown(ends));
    }

    /// Makes one step of a barrier.
    fn signal(&mut self, moves: &[(Rank, Move)]) {
        let ends = moves.iter().map(|(_, step)| (step.from.rank, step.to.rank));
        self.order(ends.filter(|(from, to)| from != to).collect());
    }

    fn push(&mut self, rank: Rank, op: Op) -> Event {
        let program = &mut self.programs[rank as usize];
        program.push(op);
        Event::after(rank, program.len() - 1)
    }

    /// The signals that would tell each rank of the event that it needs and does not know.
    fn unknown(&self, needs: impl Iterator<Item = (Event, Rank)>) -> Signals {
        let is_news = |&(event, rank): &(Event, Rank)| {
            event.rank != rank && !self.clocks[rank as usize].knows(event)
        };
        needs
            .filter(is_news)
            .map(|(event, rank)| (event.rank, rank))
            .collect()
    }

    /// Makes each receiver come after all that its sender has done.
    fn order(&mut self, signals: Signals) {
        if self.signalling == Signalling::Direct {
            return self.route(signals);
        }
        let mut groups = UnionFind::new(self.programs.len());
        for &(sender, receiver) in &signals {
            groups.union(sender, receiver);
        }
        let mut by_group = BTreeMap::<Rank, Vec<(Rank, Rank)>>::new();
        for signal in signals {
            by_group
                .entry(groups.find_mut(signal.0))
                .or_default()
                .push(signal);
        }
        let (mut first, mut second) = (Signals::new(), Signals::new());
        for signals in by_group.into_values() {
            let hub = signals[0].0;
            let spokes = |ranks: Signals| {
                ranks
                    .into_iter()
                    .filter(|(a, b)| a != b)
                    .collect::<Vec<_>>()
            };
            let inward = spokes(signals.iter().map(|&(sender, _)| (sender, hub)).collect());
            let outward = spokes(
                signals
                    .iter()
                    .map(|&(_, receiver)| (hub, receiver))
                    .collect(),
            );
            if inward.len() + outward.len() < signals.len() {
                first.extend(inward);
                second.extend(outward);
            } else {
                first.extend(signals);
            }
        }
        self.route(first);
        self.route(second);
    }

    /// Passes each signal along the links, one hop a round.
    fn route(&mut self, mut signals: Signals) {
        while !signals.is_empty() {
            let hop = |&(from, to): &(Rank, Rank)| self.routes.hops(from, to).next().unwrap_or(to);
            let hops: Signals = signals
                .iter()
                .map(|signal| (signal.0, hop(signal)))
                .collect();
            let onward = signals.iter().map(|signal| (hop(signal), signal.1));
            signals = onward.filter(|(at, to)| at != to).collect();
            self.exchange(&hops);
        }
    }

    /// All records come before all waits, so a round cannot deadlock.
    fn exchange(&mut self, signals: &Signals) {
        let mut in_flight = Vec::with_capacity(signals.len());
        // By distance, so that in a mesh each rank's first wait is for its peer's first record.
        let mut signals: Vec<_> = signals.iter().copied().collect();
        let ranks = self.programs.len() as Rank;
        signals.sort_by_key(|&(from, to)| (to + ranks - from) % ranks);
        for (from, to) in signals {
            let notify = self.free_notify(from, to);
            let event = self.push(from, Op::Record { to, notify });
            self.clocks[from as usize].learn(event);
            in_flight.push((from, to, notify, self.clocks[from as usize].clone()));
        }
        for (from, to, notify, clock) in in_flight {
            let event = self.push(to, Op::Wait { from, notify });
            self.clocks[to as usize].join(&clock);
            self.last_waits.insert((from, to, notify), event);
        }
    }

    /// The first notify that `from` knows to be clear.
    fn free_notify(&self, from: Rank, to: Rank) -> Notify {
        let clock = &self.clocks[from as usize];
        let class = if clock.knows(Event::start(to)) {
            Notify::Late
        } else {
            Notify::Early
        };
        let used = self
            .last_waits
            .range((from, to, class(0))..=(from, to, class(u32::MAX)));
        class(used.take_while(|&(_, &wait)| !clock.knows(wait)).count() as u32)
    }
}
