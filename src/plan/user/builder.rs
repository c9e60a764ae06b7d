//! An algorithm of the user's own, step by step.

use std::sync::Arc;

use super::limits::{self, Excess, MAX_CHUNKS};
use super::{Body, CheckedPlan};
use crate::Collective;
use crate::plan::MAX_MOVES;
use crate::plan::passes::{self, Signalling, Tuning};
use crate::plan::{Chunks, Goal, Layout, Move, Property, Routes, Steps, Violation, check};

/// Says which rank copies or reduces which chunks in which step.
///
/// Write as if all ranks shared links and could reach each other's buffers, with input and output
/// apart. Staging, relays and notifies are added for each call. A step sees the results of all
/// earlier steps. Within a step each rank's moves happen in order, and those of different ranks
/// must not conflict.
///
/// ```
/// use jumar::Collective;
/// use jumar::plan::{Area::{Input, Output}, Builder};
///
/// let mut plan = Builder::new("swap", Collective::AllReduce, 2);
/// for rank in 0..2 {
///     plan.copy(rank, Input.at(0, 0), Output.at(rank, 0));
///     plan.reduce(rank, Input.at(1, 0), Output.at(rank, 0));
/// }
/// assert_eq!(plan.check()?.name(), "swap");
/// # Ok::<(), jumar::plan::Violation>(())
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    name: String,
    steps: Steps,
    moves: usize,
}

impl Builder {
    /// Starts step 0, with root 0 and one chunk a block.
    pub fn new(name: &str, collective: Collective, ranks: u32) -> Self {
        let goal = Goal {
            collective,
            ranks,
            root: 0,
        };
        let layout = Layout {
            goal,
            chunks_per_block: 1,
            segments: 1,
        };
        let steps = Steps {
            layout,
            steps: vec![Vec::new()],
        };
        Self {
            name: name.into(),
            steps,
            moves: 0,
        }
    }

    /// The root that the plan serves.
    #[must_use]
    pub fn root(mut self, root: u32) -> Self {
        self.steps.layout.goal.root = root;
        self
    }

    /// Cuts each block into equal chunks. Block `b` of a buffer starts at chunk `b * chunks`.
    #[must_use]
    pub fn chunks_per_block(mut self, chunks: u32) -> Self {
        self.steps.layout.chunks_per_block = chunks;
        self
    }

    /// Has rank `by`, which owns at least one end, do `to = from`.
    pub fn copy(&mut self, by: u32, from: Chunks, to: Chunks) {
        self.add(by, Move::copy(from, to));
    }

    /// Has rank `by`, which owns at least one end, do `to = op(to, from)`.
    ///
    /// Every type can be reduced into a rank's own memory, but only some into a peer's.
    pub fn reduce(&mut self, by: u32, from: Chunks, to: Chunks) {
        self.add(by, Move::reduce(from, to));
    }

    /// In a barrier, tells `to` all that `from` knew at the start of this step.
    pub fn signal(&mut self, from: u32, to: u32) {
        self.add(from, Move::signal(from, to));
    }

    /// Ends a step and starts the next.
    pub fn next_step(&mut self) {
        if limits::check_steps(self.steps.steps.len() - 1).is_ok() {
            self.steps.steps.push(Vec::new());
        }
    }

    /// Keeps one move past the limit, for the check to find.
    pub(super) fn add(&mut self, by: u32, step: Move) {
        if let Some(moves) = self
            .steps
            .steps
            .last_mut()
            .filter(|_| self.moves <= MAX_MOVES)
        {
            moves.push((by, step));
            self.moves += 1;
        }
    }

    pub(super) fn check_limits(&self) -> Result<(), Excess> {
        let steps = &self.steps.steps;
        limits::check_head(&self.name, self.steps.layout, 0)?;
        limits::check_steps(steps.len() - usize::from(steps.last().is_some_and(Vec::is_empty)))?;
        limits::check_moves("steps", self.steps.moves().map(|&(_, step)| step), 1)
    }

    /// Proves the steps, and then what is made of them for each kind of buffers.
    pub fn check(&self) -> Result<CheckedPlan, Violation> {
        (self.check_limits())
            .or_else(|(key, why)| Property::WellFormed.fails(format_args!("{key}: {why}")))?;
        check::check_steps(&self.steps, MAX_CHUNKS)?;
        let mut steps = self.steps.clone();
        steps.steps.retain(|moves| !moves.is_empty());
        let tuning = Tuning {
            depth: 1,
            has_lanes: false,
            signalling: Signalling::Direct,
            pulls: false,
        };
        let routes = Routes::complete(steps.layout.goal.ranks);
        for (buffers, _) in super::read::BUFFERS {
            let (_, plan) = passes::run(std::slice::from_ref(&steps), &routes, buffers, tuning);
            check::check_foreign(&plan, buffers).map_err(|violation| match violation.step() {
                Some(_) => violation.after_passes(buffers),
                None => violation,
            })?;
        }
        Ok(CheckedPlan::new(
            self.name.as_str().into(),
            Body::Steps(Arc::new(steps)),
        ))
    }
}
