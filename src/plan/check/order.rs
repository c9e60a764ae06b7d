//! The properties of a plan's ordering.

use foldhash::HashMap;

use super::effort::Held;
use super::{At, Effort, Property, Verdict};
use crate::Collective;
use crate::plan::accesses::{Access, Accesses};
use crate::plan::clock::{Clock, Event};
use crate::plan::{Area, Buffers, Chunks, Move, Notify, Op, Plan, Rank};

/// A notify: (sender, receiver, which).
type Key = (Rank, Rank, Notify);

#[derive(Default)]
struct Flag {
    /// While it is set, what its sender knew.
    set: Option<Clock>,
    last_wait: Option<Event>,
}

/// How the ranks' inputs and outputs lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Apart,
    InPlace,
    /// In place on any of the ranks. All are followed as if they were.
    Mixed,
}

impl Way {
    pub(super) fn all_of(buffers: Buffers) -> &'static [Self] {
        match buffers {
            Buffers::Plain => &[Self::Apart, Self::Mixed],
            Buffers::Registered { in_place: false } => &[Self::Apart],
            Buffers::Registered { in_place: true } => &[Self::InPlace],
        }
    }

    pub(super) fn is_in_place(self) -> bool {
        self != Self::Apart
    }
}

struct Run<'a> {
    plan: &'a Plan,
    way: Way,
    /// Each rank's next operation.
    next: Vec<usize>,
    /// Where each rank's current run of moves starts.
    runs: Vec<usize>,
    clocks: Vec<Clock>,
    flags: HashMap<Key, Flag>,
    accesses: Accesses,
    /// The last access of each (visitor, owner).
    visits: HashMap<(Rank, Rank), (Event, Chunks)>,
    moves: Vec<(At, Move)>,
    effort: Effort,
    held: Held,
}

/// Gives the moves in an order that the plan allows. Any such order has the same result.
pub(super) fn check(plan: &Plan, way: Way, effort: Effort) -> Verdict<Vec<(At, Move)>> {
    check_balance(plan)?;
    run(plan, way, effort)
}

pub(super) fn run(plan: &Plan, way: Way, effort: Effort) -> Verdict<Vec<(At, Move)>> {
    let ranks = plan.programs.len();
    let mut run = Run {
        plan,
        way,
        next: vec![0; ranks],
        runs: vec![0; ranks],
        clocks: vec![Clock::default(); ranks],
        flags: HashMap::default(),
        accesses: Accesses::new(plan.layout, way.is_in_place()),
        visits: HashMap::default(),
        moves: Vec::new(),
        effort,
        held: Held::default(),
    };
    let mut runnable: Vec<Rank> = (0..ranks as Rank).rev().collect();
    while let Some(rank) = runnable.pop() {
        while run.step(rank, &mut runnable)? {}
    }
    run.check_all_finished()?;
    run.check_ends()?;
    if plan.layout.goal.collective == Collective::Barrier {
        run.check_all_met()?;
    }
    Ok(run.moves)
}

fn check_balance(plan: &Plan) -> Verdict {
    // The records and the waits of each notify: how many, and the last.
    let mut uses = HashMap::<Key, [(u32, Option<At>); 2]>::default();
    for (rank, program) in (0..).zip(&plan.programs) {
        for (index, op) in program.iter().enumerate() {
            let (key, side) = match *op {
                Op::Record { to, notify } => ((rank, to, notify), 0),
                Op::Wait { from, notify } => ((from, rank, notify), 1),
                Op::Move(_) | Op::Join => continue,
            };
            let (count, last) = &mut uses.entry(key).or_default()[side];
            (*count, *last) = (*count + 1, Some(At(rank, index)));
        }
    }
    let unbalanced = uses
        .into_iter()
        .filter(|(_, [records, waits])| records.0 != waits.0);
    let Some(((from, to, notify), [records, waits])) = unbalanced.min_by_key(|&(key, _)| key)
    else {
        return Ok(());
    };
    let (at, fault) = match (records, waits) {
        ((more, Some(at)), (fewer, _)) if more > fewer => (at, "this record is never waited for"),
        (_, (_, at)) => (at.unwrap_or(At(to, 0)), "this wait never ends"),
    };
    Property::Balanced.fails_at(
        at,
        None,
        format_args!(
            "{at}: {fault}: {notify} from rank {from} to rank {to} has {} records and {} waits",
            records.0, waits.0
        ),
    )
}

impl Run<'_> {
    fn current(&self, rank: Rank) -> Option<Op> {
        self.plan.programs[rank as usize]
            .get(self.next[rank as usize])
            .copied()
    }

    /// Runs the next operation of `rank`, if it has one that can run.
    fn step(&mut self, rank: Rank, runnable: &mut Vec<Rank>) -> Verdict<bool> {
        let at = At(rank, self.next[rank as usize]);
        let event = Event::after(rank, at.1);
        let op = self.current(rank);
        match op {
            None => return Ok(false),
            Some(Op::Join) => {}
            Some(Op::Move(step)) => self.access(at, step)?,
            Some(Op::Record { to, notify }) => {
                self.clocks[rank as usize].learn(event);
                self.record(at, to, notify)?;
                runnable.push(to);
            }
            Some(Op::Wait { from, notify }) => {
                let flag = self.flags.entry((from, rank, notify)).or_default();
                let Some(clock) = flag.set.take() else {
                    return Ok(false);
                };
                flag.last_wait = Some(event);
                self.held.release(&clock);
                self.clocks[rank as usize].join(&clock);
            }
        }
        self.next[rank as usize] += 1;
        if !matches!(op, Some(Op::Move(_))) {
            self.runs[rank as usize] = at.1 + 1;
        }
        Ok(true)
    }

    fn record(&mut self, at: At, to: Rank, notify: Notify) -> Verdict {
        let clock = &self.clocks[at.0 as usize];
        let flag = self.flags.entry((at.0, to, notify)).or_default();
        if flag.set.is_some() || flag.last_wait.is_some_and(|wait| !clock.knows(wait)) {
            return Property::NotifyReuse.fails_at(
                at,
                None,
                format_args!(
                    "{at}: {notify} of rank {to} may still be set, so this record can be lost"
                ),
            );
        }
        if matches!(notify, Notify::Late(_)) && !clock.knows(Event::start(to)) {
            return Property::Composable.fails_at(
                at,
                None,
                format_args!(
                    "{at}: rank {to} may still be waiting for {notify} in the collective before"
                ),
            );
        }
        flag.set = Some(clock.clone());
        self.effort.hold(at, self.held.add(clock) * self.next.len())
    }

    fn access(&mut self, at: At, step: Move) -> Verdict {
        // So every read gives the same value whichever ranks are in place.
        if (self.way, step.from.area) == (Way::Mixed, Area::Input)
            && self.accesses.is_written(step.segment, step.from)
        {
            let from = step.from;
            let why = format_args!("{at} reads {from}, which a rank in place has overwritten");
            return Property::Correct.fails_at(at, from, why);
        }
        if self.way.is_in_place() && self.plan.layout.is_idle_in_place(&step) {
            return Ok(());
        }
        self.effort.access(at, &self.accesses, step)?;
        let At(rank, index) = at;
        let is_ordered =
            |event: Event| event.rank == rank || self.clocks[rank as usize].knows(event);
        let is_beside = |other: Access| {
            let is_in_run = other.event.index() >= self.runs[rank as usize];
            other.event.rank == rank && is_in_run && other.lane != step.lane
        };
        let races = |&(_, other): &(_, Access)| !is_ordered(other.event) || is_beside(other);
        if let Some((end, other)) = self.accesses.conflicts(step).find(races) {
            let other = At(other.event.rank, other.event.index());
            return Property::RaceFree.fails_at(
                at,
                end,
                format_args!("{at} races with {other} on {end}"),
            );
        }
        if let Some(end) = step
            .ends()
            .into_iter()
            .find(|end| !is_ordered(Event::start(end.rank)))
        {
            return Property::Contained.fails_at(
                at,
                end,
                format_args!("{at} may touch {end} before that rank has started"),
            );
        }
        let event = Event::after(rank, index);
        self.accesses.add(step, event);
        let owners = step.ends().into_iter().filter(|end| end.rank != rank);
        self.visits
            .extend(owners.map(|end| ((rank, end.rank), (event, end))));
        self.moves.push((at, step));
        Ok(())
    }

    /// With balanced notifies, a stuck rank waits for another stuck rank, so they form a cycle.
    fn check_all_finished(&self) -> Verdict {
        let awaited = |&rank: &Rank| match self.current(rank) {
            Some(Op::Wait { from, .. }) => Some(from),
            _ => None,
        };
        let ranks = self.next.len();
        let Some(stuck) = (0..ranks as Rank).find(|rank| awaited(rank).is_some()) else {
            return Ok(());
        };
        let within = std::iter::successors(Some(stuck), awaited)
            .nth(ranks)
            .unwrap_or(stuck);
        let rest =
            std::iter::successors(awaited(&within), awaited).take_while(|&rank| rank != within);
        let cycle = [within].into_iter().chain(rest).take(16);
        let cycle: Vec<_> = cycle
            .map(|rank| At(rank, self.next[rank as usize]).to_string())
            .collect();
        let at = At(within, self.next[within as usize]);
        Property::Live.fails_at(
            at,
            None,
            format_args!(
                "deadlock: {} waits for rank {within}",
                cycle.join(" waits for ")
            ),
        )
    }

    /// What each rank must know by the time that it finishes.
    fn check_ends(&self) -> Verdict {
        let knows = |rank: Rank, event: Event| {
            event.rank == rank || self.clocks[rank as usize].knows(event)
        };
        let outlasting = (self.visits.iter()).filter(|(key, visit)| !knows(key.1, visit.0));
        if let Some((&(visitor, _), &(event, end))) = outlasting.min_by_key(|&(key, _)| key) {
            let at = At(visitor, event.index());
            return Property::Contained.fails_at(
                at,
                end,
                format_args!("{at} may touch {end} after that rank has finished"),
            );
        }
        let waits = (self.flags.iter()).filter_map(|(&key, flag)| Some((key, flag.last_wait?)));
        let unheard = waits.filter(|&((from, _, notify), wait)| {
            matches!(notify, Notify::Early(_)) && !knows(from, wait)
        });
        if let Some(((from, to, notify), wait)) = unheard.min_by_key(|&(key, _)| key) {
            let at = At(to, wait.index());
            return Property::Composable.fails_at(
                at,
                None,
                format_args!(
                    "{at}: before this wait, rank {from} may finish and record {notify} again"
                ),
            );
        }
        Ok(())
    }

    /// What makes a barrier.
    fn check_all_met(&self) -> Verdict {
        let ranks = self.next.len() as Rank;
        // Ranks that have the same clock need one look.
        let mut complete: Option<&Clock> = None;
        for (rank, clock) in (0..).zip(&self.clocks) {
            if complete.is_some_and(|complete| clock.shares_all_of(complete)) {
                continue;
            }
            let has_met = |other: Rank| other == rank || clock.knows(Event::start(other));
            if let Some(absent) = (0..ranks).find(|&other| !has_met(other)) {
                return Property::Correct.fails(format_args!(
                    "rank {rank} may finish before rank {absent} has started"
                ));
            }
            complete = clock.knows(Event::start(rank)).then_some(clock);
        }
        Ok(())
    }
}
