//! Plans that come from users, and plans shown to them.

mod builder;
mod forms;
mod limits;
mod read;
mod request;
mod text;
mod write;

use std::fmt;
use std::sync::Arc;

use jumar_hal::{ErrorKind, Result};

pub use self::builder::Builder;
pub use self::read::LoadError;
pub use self::request::Request;
use super::menu::{Choice, Size, piece_of};
use super::{Buffers, Goal, Layout, Move, Notify, Op, Plan, Routes, Steps, check};
use crate::algorithms::{MAX_MOVES, Sketch};
use crate::topology::{Digest, Topology};
use crate::{Call, Collective};

/// A plan that has passed the check. Only such a plan can run.
///
/// It is cheap to clone, and two are equal if their names and contents have the same digest.
/// It displays as a summary.
#[derive(Clone)]
pub struct CheckedPlan {
    name: Arc<str>,
    digest: u64,
    body: Body,
}

#[derive(Clone)]
enum Body {
    /// Data movement alone, which the passes fit to each call.
    Steps(Arc<Steps>),
    /// Runs as written.
    Programs(Arc<Plan>, Buffers),
}

impl CheckedPlan {
    fn new(name: Arc<str>, body: Body) -> Self {
        let mut digest = Digest::new();
        digest.text(&name);
        body.feed(&mut digest);
        let digest = digest.finish();
        Self { name, digest, body }
    }

    /// What [`Communicator::algorithm_for`](crate::Communicator::algorithm_for) calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The collective that it serves.
    pub fn collective(&self) -> Collective {
        self.goal().collective
    }

    /// The number of ranks that it serves.
    pub fn ranks(&self) -> usize {
        self.goal().ranks as usize
    }

    /// The root that it serves, or 0 where the collective has none.
    pub fn root(&self) -> usize {
        self.goal().root as usize
    }

    /// The one kind of buffers that programs are proved for. Steps serve every kind.
    pub fn buffers(&self) -> Option<Buffers> {
        match self.body {
            Body::Steps(_) => None,
            Body::Programs(_, buffers) => Some(buffers),
        }
    }

    fn goal(&self) -> Goal {
        self.body.layout().goal
    }

    pub(super) fn digest(&self) -> u64 {
        self.digest
    }

    /// Those of `plans` that a communicator on `topology` can be asked for, in an order of their own.
    pub(super) fn usable(plans: &[Self], topology: &Topology) -> Result<Vec<Self>> {
        let mut plans = plans.to_vec();
        plans.retain(|plan| plan.ranks() == topology.ranks());
        plans.sort_by_key(Self::digest);
        plans.dedup();
        for (index, plan) in plans.iter().enumerate() {
            if let Some(other) = plans[..index].iter().find(|other| other.rivals(plan)) {
                let (names, collective) = ([other, plan].map(Self::name), plan.collective());
                return Err(ErrorKind::InvalidArgument.because(format_args!(
                    "the plans {} serve the same calls of {collective}",
                    names.join(" and ")
                )));
            }
            if let Body::Programs(programs, buffers) = &plan.body
                && !topology.is_complete()
            {
                check::check_links(programs, &Routes::of(topology), *buffers).map_err(|fault| {
                    ErrorKind::Unsupported.because(format_args!(
                        "the plan {} does not fit this topology: {fault}",
                        plan.name
                    ))
                })?;
            }
        }
        Ok(plans)
    }

    fn serves(&self, buffers: Buffers) -> bool {
        self.buffers().is_none_or(|own| own == buffers)
    }

    fn rivals(&self, other: &Self) -> bool {
        self.goal() == other.goal() && other.buffers().is_none_or(|buffers| self.serves(buffers))
    }

    /// The one of the usable `plans` that runs `call`, if any is for it.
    pub(super) fn pick(plans: &[Self], call: Call, buffers: Buffers) -> Result<Option<&Self>> {
        let is_meant =
            |plan: &&Self| (plan.collective(), plan.root()) == (call.collective, call.root);
        let meant = || plans.iter().filter(is_meant);
        let fitting = meant().find(|plan| plan.serves(buffers));
        match (
            fitting,
            meant().find_map(|plan| Some((plan.name(), plan.buffers()?))),
        ) {
            (None, Some((name, proved))) => Err(ErrorKind::Unsupported.because(format_args!(
                "the plan {name} is proved for {proved}, but this call has {buffers}"
            ))),
            _ => Ok(fitting),
        }
    }

    /// For a menu, which cuts it into `depth` segments if the user says so.
    pub(super) fn sketch(&self, depth: Option<u32>) -> Result<(Arc<str>, Sketch)> {
        let (name, depth) = (&self.name, depth.unwrap_or(1) as usize);
        let Body::Steps(steps) = &self.body else {
            return Err(ErrorKind::Internal.because(format_args!("{name} has no steps")));
        };
        if steps.moves().count() * depth > MAX_MOVES {
            return Err(ErrorKind::Unsupported.because(format_args!(
                "in {depth} segments the plan {name} would have more than {MAX_MOVES} moves"
            )));
        }
        let sketch = Sketch {
            parts: vec![Steps::clone(steps)],
            is_pipelined: false,
        };
        Ok((Arc::clone(name), sketch))
    }

    /// `None` for steps, which need a menu.
    pub(super) fn as_written(&self, size: Size) -> Option<Result<Choice>> {
        let Body::Programs(plan, _) = &self.body else {
            return None;
        };
        let choice = piece_of(plan, size).map(|piece| Choice {
            time_ns: 0.0,
            algorithm: Arc::clone(&self.name),
            plan: Arc::clone(plan),
            piece,
        });
        Some(choice.ok_or_else(|| {
            ErrorKind::Exhausted.because(format_args!(
                "the staging area has {} bytes, and the plan {} needs at least {}",
                size.scratch_bytes,
                self.name,
                plan.all_scratch_chunks() * size.element_bytes
            ))
        }))
    }
}

impl Body {
    fn layout(&self) -> Layout {
        match self {
            Self::Steps(steps) => steps.layout,
            Self::Programs(plan, _) => plan.layout,
        }
    }

    fn feed(&self, digest: &mut Digest) {
        fn feed_move(digest: &mut Digest, step: Move) {
            digest.numbers(&[step.reduces.into(), step.segment.into(), step.lane.into()]);
            for end in step.ends() {
                digest.numbers(&[end.rank, end.area as u32, end.first, end.len]);
            }
        }
        let Layout {
            goal,
            chunks_per_block,
            segments,
        } = self.layout();
        digest.text(goal.collective.name());
        digest.numbers(&[goal.ranks, goal.root, chunks_per_block, segments]);
        match self {
            Self::Steps(steps) => {
                for (index, moves) in (0..).zip(&steps.steps) {
                    for &(by, step) in moves {
                        digest.numbers(&[index, by]);
                        feed_move(digest, step);
                    }
                }
            }
            Self::Programs(plan, buffers) => {
                digest.text(read::name_of(*buffers));
                digest.numbers(&[plan.scratch_chunks]);
                let signal = |kind, peer, notify| match notify {
                    Notify::Early(index) => [kind, peer, index],
                    Notify::Late(index) => [kind + 1, peer, index],
                };
                for program in &plan.programs {
                    digest.numbers(&[program.len() as u32]);
                    program.iter().for_each(|&op| match op {
                        Op::Move(step) => feed_move(digest, step),
                        Op::Join => digest.numbers(&[2]),
                        Op::Record { to, notify } => digest.numbers(&signal(3, to, notify)),
                        Op::Wait { from, notify } => digest.numbers(&signal(5, from, notify)),
                    });
                }
            }
        }
    }
}

impl PartialEq for CheckedPlan {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for CheckedPlan {}

impl fmt::Debug for CheckedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CheckedPlan({}, {:#018x})", self.name, self.digest)
    }
}
