//! Proves a plan right, under every schedule and after or before any other proved plan.
//!
//! The safe API rests on this: no plan runs unproved. The checker runs the ranks' programs in one
//! order that their notifies allow, with vector clocks for what holds in every such order.

mod blame;
mod effort;
mod order;
#[cfg(test)]
mod rounding;
mod steps;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;

use self::effort::Effort;
use self::order::Way;
pub(super) use self::steps::check_steps;
use super::{Area, Buffers, Chunks, MAX_LANES, Move, Op, Plan, Rank, Routes};
use crate::Collective;

/// What a plan must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Property {
    /// Chunks are in bounds and equally many, apart from each other, and reachable over a link.
    WellFormed,
    /// Every notify has as many waits as records.
    Balanced,
    /// No rank waits for ever.
    Live,
    /// A notify is recorded again only after it was waited for.
    NotifyReuse,
    /// Conflicting accesses are ordered.
    RaceFree,
    /// Nothing is read before it is written.
    Initialised,
    /// Each output holds exactly the right inputs.
    Correct,
    /// A rank's memory is touched only between that rank's start and its end.
    Contained,
    /// The plan's notifies cannot meet those of the plans before and after it.
    Composable,
}

/// A property that a plan lacks, and where that shows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Violation {
    pub(crate) property: Property,
    rank: Option<Rank>,
    step: Option<usize>,
    chunks: Option<Chunks>,
    message: String,
}

type Verdict<T = ()> = Result<T, Violation>;

/// An operation, for messages.
#[derive(Clone, Copy)]
struct At(Rank, usize);

impl Property {
    pub(super) fn fails<T>(self, message: impl fmt::Display) -> Verdict<T> {
        self.fails_at(None, None, message)
    }

    fn fails_at<T>(
        self,
        at: impl Into<Option<At>>,
        chunks: impl Into<Option<Chunks>>,
        message: impl fmt::Display,
    ) -> Verdict<T> {
        let (at, chunks) = (at.into(), chunks.into());
        Err(Violation {
            property: self,
            rank: at.map(|at| at.0).or(chunks.map(|chunks| chunks.rank)),
            step: at.map(|at| at.1),
            chunks,
            message: message.to_string(),
        })
    }
}

impl Violation {
    /// What the plan lacks.
    pub fn property(&self) -> Property {
        self.property
    }

    /// The rank whose operation is at fault, or else whose output is.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// From 0: the step of a [`Builder`](super::Builder), or the position in a rank's program.
    pub fn step(&self) -> Option<usize> {
        self.step
    }

    /// The chunks concerned, if the fault is about data.
    pub fn chunks(&self) -> Option<Chunks> {
        self.chunks
    }

    /// For a fault in what the passes made of a user's steps, whose positions are not the user's.
    pub(super) fn after_passes(self, buffers: Buffers) -> Self {
        let message = format!("once synchronised for {buffers}: {}", self.message);
        Self {
            step: None,
            message,
            ..self
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WellFormed => "well-formed",
            Self::Balanced => "balanced",
            Self::Live => "live",
            Self::NotifyReuse => "notify-reuse",
            Self::RaceFree => "race-free",
            Self::Initialised => "initialised",
            Self::Correct => "correct",
            Self::Contained => "contained",
            Self::Composable => "composable",
        })
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}, step {}", self.0, self.1)
    }
}

/// Proves every [`Property`], for each way in which `buffers` lets ranks call.
pub(crate) fn check(plan: &Plan, routes: &Routes, buffers: Buffers) -> Verdict {
    check_with(plan, routes, buffers, Effort::UNLIMITED)
}

/// As [`check`], for a user's plan: in bounded time and memory, and for ranks that all share links.
pub(super) fn check_foreign(plan: &Plan, buffers: Buffers) -> Verdict {
    check_with(
        plan,
        &Routes::complete(plan.layout.goal.ranks),
        buffers,
        Effort::LIMITED,
    )
    .map_err(|mut violation| {
        // A lost wait is easier to find by the data that it guarded.
        if violation.property == Property::Balanced
            && let Err(effect) = order::run(plan, Way::all_of(buffers)[0], Effort::LIMITED)
            && effect.chunks.is_some()
        {
            violation.message += &format!("; so {effect}");
            violation.chunks = effect.chunks;
        }
        violation
    })
}

/// All that depends on `routes`, for a plan that has passed [`check_foreign`].
pub(crate) fn check_links(plan: &Plan, routes: &Routes, buffers: Buffers) -> Verdict {
    let in_place = false;
    Form {
        plan,
        routes,
        buffers,
        in_place,
    }
    .check()
}

fn check_with(plan: &Plan, routes: &Routes, buffers: Buffers, effort: Effort) -> Verdict {
    Way::all_of(buffers).iter().try_for_each(|&way| {
        let in_place = way.is_in_place();
        let form = Form {
            plan,
            routes,
            buffers,
            in_place,
        };
        form.check()?;
        let moves = order::check(plan, way, effort)?;
        values::check(plan.layout, in_place, &moves, effort)
    })
}

/// What can be seen in one operation alone.
struct Form<'a> {
    plan: &'a Plan,
    routes: &'a Routes,
    buffers: Buffers,
    in_place: bool,
}

impl Form<'_> {
    fn check(&self) -> Verdict {
        let (programs, ranks) = (self.plan.programs.len(), self.plan.layout.goal.ranks);
        if programs != ranks as usize {
            return Property::WellFormed
                .fails(format_args!("{programs} programs for {ranks} ranks"));
        }
        for (rank, program) in (0..).zip(&self.plan.programs) {
            for (index, op) in program.iter().enumerate() {
                let fault = match *op {
                    Op::Move(step) => {
                        self.check_move(At(rank, index), step)?;
                        None
                    }
                    Op::Join => None,
                    Op::Record { to: peer, .. } | Op::Wait { from: peer, .. } if peer == rank => {
                        Some("a rank cannot signal itself".into())
                    }
                    Op::Record { to: peer, .. } | Op::Wait { from: peer, .. } => {
                        self.unreachable(rank, peer)
                    }
                };
                if let Some(fault) = fault {
                    let at = At(rank, index);
                    return Property::WellFormed.fails_at(at, None, format_args!("{at}: {fault}"));
                }
            }
        }
        Ok(())
    }

    fn check_move(&self, at: At, step: Move) -> Verdict {
        let Some(fault) = self.fault_in(at.0, step) else {
            return Ok(());
        };
        let end = self
            .fault_at(at.0, step.from)
            .map_or(step.to, |_| step.from);
        Property::WellFormed.fails_at(at, end, format_args!("{at}: {fault}"))
    }

    fn unreachable(&self, rank: Rank, peer: Rank) -> Option<String> {
        if peer >= self.plan.layout.goal.ranks {
            return Some(format!("there is no rank {peer}"));
        }
        (!self.routes.are_linked(rank, peer)).then(|| format!("no link leads to rank {peer}"))
    }

    fn fault_in(&self, rank: Rank, step: Move) -> Option<String> {
        let (from, to, reduces) = (step.from, step.to, step.reduces);
        let layout = self.plan.layout;
        if u32::from(step.segment) >= layout.segments {
            let (segment, segments) = (step.segment, layout.segments);
            return Some(format!(
                "there is no segment {segment}: the plan has {segments}"
            ));
        }
        if step.lane >= MAX_LANES {
            return Some(format!(
                "there is no lane {}: a rank has {MAX_LANES}",
                step.lane
            ));
        }
        if let Some(fault) = step
            .ends()
            .into_iter()
            .find_map(|end| self.fault_at(rank, end))
        {
            return Some(fault);
        }
        let [source, target] = step.ends().map(|end| {
            if self.in_place {
                layout.in_place(end)
            } else {
                end
            }
        });
        let overlap = (source.rank, source.area) == (target.rank, target.area)
            && !super::clip(&source.range(), &target.range()).is_empty();
        let fault = match () {
            () if layout.goal.collective == Collective::Barrier => "a barrier moves no data",
            () if from.len != to.len => "they differ in length",
            () if from.rank != rank && to.rank != rank => "both belong to other ranks",
            () if to.area == Area::Input => "an input is never written",
            () if reduces && !layout.goal.collective.reduces() => "this collective has no operator",
            () if overlap && !layout.is_idle_in_place(&step) => "they overlap",
            () => return None,
        };
        Some(format!("cannot move {from} to {to}: {fault}"))
    }

    fn fault_at(&self, rank: Rank, end: Chunks) -> Option<String> {
        let (layout, goal) = (self.plan.layout, self.plan.layout.goal);
        if let Some(fault) = self.unreachable(rank, end.rank) {
            return Some(fault);
        }
        if !goal.has(end.rank, end.area) {
            let (collective, area) = (goal.collective, end.area);
            return Some(format!(
                "{end} does not exist: in {collective} only the root has an {area}"
            ));
        }
        let size = layout.chunks(end.area).unwrap_or(self.plan.scratch_chunks);
        if end.len == 0 {
            return Some("a move needs at least one chunk".into());
        }
        if (end.first.checked_add(end.len)).is_none_or(|last| last > size) {
            let hint = match end.area {
                Area::Scratch => "",
                _ => ": see chunks_per_block",
            };
            return Some(format!(
                "{end} must lie within the {size} that there are{hint}"
            ));
        }
        if self.buffers == Buffers::Plain && end.rank != rank && end.area != Area::Scratch {
            return Some(format!("{end} is not registered"));
        }
        None
    }
}

/// Whether all ranks get the same bits from a plan that has passed [`check`]: each result is
/// reduced in one order everywhere. This expands all chunks, so it is for small plans.
#[cfg(test)]
pub(crate) fn gives_all_the_same_bits(plan: &Plan) -> bool {
    let moves = order::check(plan, Way::Apart, Effort::UNLIMITED);
    moves.is_ok_and(|moves| rounding::is_agreed(plan.layout, &moves))
}
