//! Plans that come from users, and plans shown to them.

mod builder;
mod forms;
mod limits;
mod read;
mod text;
mod write;

use std::fmt;
use std::sync::Arc;

pub use self::builder::Builder;
pub(crate) use self::limits::lack_of_plans;
pub use self::read::LoadError;
use super::{Buffers, Goal, Layout, Move, Notify, Op, Plan, Steps};
use crate::Collective;
use crate::topology::Digest;

/// A plan that has passed the check. Only such a plan can run.
///
/// It is cheap to clone, and two are equal if their names and contents have the same digest.
/// It displays as a summary.
#[derive(Clone)]
pub struct CheckedPlan {
    pub(crate) name: Arc<str>,
    digest: u64,
    pub(crate) body: Body,
}

#[derive(Clone)]
pub(crate) enum Body {
    /// Data movement alone, which the passes fit to each call.
    Steps(Arc<Steps>),
    /// Runs as written.
    Programs(Arc<Plan>, Buffers),
}

impl CheckedPlan {
    pub(crate) fn new(name: Arc<str>, body: Body) -> Self {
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

    pub(crate) fn goal(&self) -> Goal {
        self.body.layout().goal
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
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
