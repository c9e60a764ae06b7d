//! The properties of a plan's ordering.

use std::collections::BTreeMap;

use super::{At, Property, Verdict};
use crate::plan::accesses::Accesses;
use crate::plan::clock::{Clock, Event};
use crate::plan::{Move, Notify, Op, Plan, Rank};

/// A notify: (sender, receiver, which).
type Key = (Rank, Rank, Notify);

#[derive(Default)]
struct Flag {
    /// While it is set, what its sender knew.
    set: Option<Clock>,
    last_wait: Option<Event>,
}

struct Run<'a> {
    plan: &'a Plan,
    in_place: bool,
    /// Each rank's next operation.
    next: Vec<usize>,
    clocks: Vec<Clock>,
    flags: BTreeMap<Key, Flag>,
    accesses: Accesses,
    /// The last access of each (visitor, owner).
    visits: BTreeMap<(Rank, Rank), Event>,
    moves: Vec<(At, Move)>,
}

/// Gives the moves in an order that the plan allows. Any such order has the same result.
pub(super) fn check(plan: &Plan, in_place: bool) -> Verdict<Vec<(At, Move)>> {
    check_balance(plan)?;
    let ranks = plan.programs.len();
    let mut run = Run {
        plan,
        in_place,
        next: vec![0; ranks],
        clocks: vec![Clock::default(); ranks],
        flags: BTreeMap::new(),
        accesses: Accesses::new(plan.layout, in_place),
        visits: BTreeMap::new(),
        moves: Vec::new(),
    };
    let mut runnable: Vec<Rank> = (0..ranks as Rank).rev().collect();
    while let Some(rank) = runnable.pop() {
        while run.step(rank, &mut runnable)? {}
    }
    run.check_all_finished()?;
    run.check_ends()?;
    Ok(run.moves)
}

fn check_balance(plan: &Plan) -> Verdict {
    let mut counts = BTreeMap::<Key, (u32, u32)>::new();
    for (rank, program) in (0..).zip(&plan.programs) {
        for op in program {
            match *op {
                Op::Record { to, notify } => counts.entry((rank, to, notify)).or_default().0 += 1,
                Op::Wait { from, notify } => counts.entry((from, rank, notify)).or_default().1 += 1,
                Op::Move(_) => {}
            }
        }
    }
    match counts
        .into_iter()
        .find(|(_, (records, waits))| records != waits)
    {
        None => Ok(()),
        Some(((from, to, notify), (records, waits))) => Property::Balanced.fails(format_args!(
            "{notify} from rank {from} to rank {to} has {records} records and {waits} waits"
        )),
    }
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
        match self.current(rank) {
            None => return Ok(false),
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
                self.clocks[rank as usize].join(&clock);
            }
        }
        self.next[rank as usize] += 1;
        Ok(true)
    }

    fn record(&mut self, at: At, to: Rank, notify: Notify) -> Verdict {
        let clock = &self.clocks[at.0 as usize];
        let flag = self.flags.entry((at.0, to, notify)).or_default();
        if flag.set.is_some() || flag.last_wait.is_some_and(|wait| !clock.knows(wait)) {
            return Property::NotifyReuse.fails(format_args!(
                "{at}: {notify} of rank {to} may still be set, so this record can be lost"
            ));
        }
        if matches!(notify, Notify::Late(_)) && !clock.knows(Event::start(to)) {
            return Property::Composable.fails(format_args!(
                "{at}: rank {to} may still be waiting for {notify} in the collective before"
            ));
        }
        flag.set = Some(clock.clone());
        Ok(())
    }

    fn access(&mut self, at: At, step: Move) -> Verdict {
        if self.in_place && self.plan.layout.is_idle_in_place(&step) {
            return Ok(());
        }
        let At(rank, index) = at;
        let is_ordered =
            |event: Event| event.rank == rank || self.clocks[rank as usize].knows(event);
        if let Some((end, other)) = self.accesses.conflicts(step).find(|&(_, e)| !is_ordered(e)) {
            let other = At(other.rank, other.index());
            return Property::RaceFree.fails(format_args!("{at} races with {other} on {end}"));
        }
        if let Some(end) = step
            .ends()
            .into_iter()
            .find(|end| !is_ordered(Event::start(end.rank)))
        {
            return Property::Contained.fails(format_args!(
                "{at} may touch {end} before that rank has started"
            ));
        }
        let event = Event::after(rank, index);
        self.accesses.add(step, event);
        self.visits
            .extend(step.ends().map(|end| ((rank, end.rank), event)));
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
        Property::Live.fails(format_args!(
            "deadlock: {} waits for rank {within}",
            cycle.join(" waits for ")
        ))
    }

    /// What each rank must know by the time that it finishes.
    fn check_ends(&self) -> Verdict {
        let knows = |rank: Rank, event: Event| {
            event.rank == rank || self.clocks[rank as usize].knows(event)
        };
        for (&(visitor, owner), &event) in &self.visits {
            if !knows(owner, event) {
                let at = At(visitor, event.index());
                return Property::Contained.fails(format_args!(
                    "{at} may touch rank {owner} after that has finished"
                ));
            }
        }
        for (&(from, to, notify), flag) in &self.flags {
            if matches!(notify, Notify::Early(_)) && flag.last_wait.is_some_and(|w| !knows(from, w))
            {
                return Property::Composable.fails(format_args!(
                    "rank {from} may finish, and record {notify} of rank {to} again, while it is set"
                ));
            }
        }
        Ok(())
    }
}
