//! Adds records and waits between steps: only those that what a rank already knows does not imply.

use foldhash::HashMap;
use petgraph::unionfind::UnionFind;

use super::Signalling;
use crate::Collective;
use crate::plan::accesses::Accesses;
use crate::plan::clock::{Clock, Event};
use crate::plan::{Move, Notify, Op, Plan, Rank, Routes, Steps};

/// Pairs of (sender, receiver), rising and each once.
type Signals = Vec<(Rank, Rank)>;

/// Leaves out those from a rank to itself.
fn signals_of(pairs: impl IntoIterator<Item = (Rank, Rank)>) -> Signals {
    let mut signals = Signals::new();
    let pairs = pairs.into_iter().filter(|(from, to)| from != to);
    pairs.for_each(|pair| signals.extend((signals.last() != Some(&pair)).then_some(pair)));
    signals.sort_unstable_by_key(|&(from, to)| u64::from(from) << 32 | u64::from(to));
    signals.dedup();
    signals
}

struct Builder<'a> {
    routes: &'a Routes,
    signalling: Signalling,
    programs: Vec<Vec<Op>>,
    clocks: Vec<Clock>,
    /// The last wait on each notify of each (sender, receiver).
    last_waits: HashMap<(Rank, Rank, Notify), Event>,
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
        last_waits: HashMap::default(),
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
    builder.exchange(acknowledgements);
    Plan::new(steps.layout, steps.scratch_chunks(), builder.programs)
}

impl Builder<'_> {
    /// Places each step's moves after the signals that they need.
    fn place(&mut self, steps: &Steps, in_place: bool) {
        let has_lanes = steps.moves().any(|(_, step)| step.lane > 0);
        let mut accesses = Accesses::new(steps.layout, in_place);
        // The last access of each (visitor, owner), which the owner must outlast.
        let mut visits = HashMap::default();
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
        self.order(signals_of(ends));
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
        signals_of(needs.filter(is_news).map(|(event, to)| (event.rank, to)))
    }

    /// Makes each receiver come after all that its sender has done.
    fn order(&mut self, mut signals: Signals) {
        if self.signalling == Signalling::Direct {
            return self.route(signals);
        }
        let mut groups = UnionFind::new(self.programs.len());
        for &(sender, receiver) in &signals {
            groups.union(sender, receiver);
        }
        signals.sort_by_key(|&(sender, _)| groups.find_mut(sender));
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for signals in signals.chunk_by(|a, b| groups.equiv(a.0, b.0)) {
            let hub = signals[0].0;
            let inward = signals_of(signals.iter().map(|&(sender, _)| (sender, hub)));
            let outward = signals_of(signals.iter().map(|&(_, receiver)| (hub, receiver)));
            if inward.len() + outward.len() < signals.len() {
                first.extend(inward);
                second.extend(outward);
            } else {
                first.extend(signals);
            }
        }
        self.route(signals_of(first));
        self.route(signals_of(second));
    }

    /// Passes each signal along the links, one hop a round.
    fn route(&mut self, mut signals: Signals) {
        if self.routes.is_complete() {
            return self.exchange(signals);
        }
        while !signals.is_empty() {
            let hop = |&(from, to): &(Rank, Rank)| self.routes.hops(from, to).next().unwrap_or(to);
            let hops = signals_of(signals.iter().map(|signal| (signal.0, hop(signal))));
            signals = signals_of(signals.iter().map(|signal| (hop(signal), signal.1)));
            self.exchange(hops);
        }
    }

    /// All records come before all waits, so a round cannot deadlock.
    fn exchange(&mut self, mut signals: Signals) {
        let mut in_flight = Vec::with_capacity(signals.len());
        // By distance, so that in a mesh each rank's first wait is for its peer's first record.
        let ranks = self.programs.len() as Rank;
        signals.sort_by_cached_key(|&(from, to)| (to + ranks - from) % ranks);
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
        let used = (0..).map_while(|index| self.last_waits.get(&(from, to, class(index))));
        class(used.take_while(|&&wait| !clock.knows(wait)).count() as u32)
    }
}
