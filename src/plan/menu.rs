//! The plans that can serve one goal, and the choice between them.
//!
//! A plan covers all ranks, so the ranks of a process share a menu: each plan is built and proved
//! once, and only if it is worth considering. The choice depends only on what all ranks agree on.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use jumar_hal::{Costs, ErrorKind, Result};

use super::cost::Load;
use super::{Buffers, Goal, Plan, Routes, Steps, check, passes};
use crate::algorithms::{self, Algorithm, MAX_MOVES, Unfit};
use crate::lock;
use crate::topology::Topology;

/// Algorithms with more moves than this for each rank are considered only if there is no other.
const LEAN_MOVES_PER_RANK: usize = 160;

/// Chunks are kept to whole cache lines where they can be.
pub(crate) const LINE_BYTES: u64 = 64;

pub(crate) struct Menu {
    topology: Topology,
    buffers: Buffers,
    /// Fewest moves first.
    candidates: Vec<Candidate>,
}

struct Candidate {
    algorithm: &'static Algorithm,
    steps: Steps,
    moves: usize,
    built: OnceLock<(Arc<Plan>, Load)>,
    proof: OnceLock<Result<()>>,
}

/// A proved plan, and the pieces in which a call runs through it.
#[derive(Clone)]
pub(crate) struct Choice {
    pub(crate) algorithm: &'static str,
    pub(crate) plan: Arc<Plan>,
    /// The most elements of each block that one run covers. Scratch holds their chunks, even
    /// when those longer than a cache line are rounded up to whole lines.
    pub(crate) piece: u64,
}

/// The size of a call, and the room that it has.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// Elements in a block, at least one.
    pub(crate) count: u64,
    pub(crate) element_bytes: u64,
    pub(crate) scratch_bytes: u64,
}

impl Menu {
    /// The menu of the algorithms that `name` picks, or of all.
    pub(crate) fn shared(
        topology: &Topology,
        goal: Goal,
        buffers: Buffers,
        name: Option<&'static str>,
    ) -> Result<Arc<Self>> {
        type Key = (u64, Goal, Buffers, Option<&'static str>);
        static MENUS: LazyLock<Mutex<HashMap<Key, Weak<Menu>>>> = LazyLock::new(Mutex::default);

        let key = (topology.digest(), goal, buffers, name);
        let mut menus = lock(&MENUS);
        if let Some(menu) = menus.get(&key).and_then(Weak::upgrade) {
            return Ok(menu);
        }
        let menu = Arc::new(Self::new(topology, goal, buffers, name)?);
        menus.retain(|_, menu| menu.strong_count() > 0);
        menus.insert(key, Arc::downgrade(&menu));
        Ok(menu)
    }

    fn new(topology: &Topology, goal: Goal, buffers: Buffers, name: Option<&str>) -> Result<Self> {
        let build = |name, limit| {
            let built = algorithms::named(name).map(|a| (a, a.steps(goal, topology, limit)));
            built.collect::<Vec<_>>()
        };
        let lean = (LEAN_MOVES_PER_RANK * goal.ranks as usize).min(MAX_MOVES);
        let mut built = build(name, lean);
        if built.iter().all(|(_, steps)| steps.is_err()) {
            built = build(name, MAX_MOVES);
        }
        if let Some(unfit) = best_excuse(&built) {
            let able = build(None, MAX_MOVES)
                .into_iter()
                .filter(|(_, steps)| steps.is_ok());
            let able: Vec<_> = able.map(|(algorithm, _)| algorithm.name).collect();
            let instead = match able[..] {
                [] => String::new(),
                _ => format!("; these can: {}", able.join(", ")),
            };
            return Err(ErrorKind::Unsupported.because(format_args!(
                "{} cannot serve {} on {} ranks: {unfit}{instead}",
                name.unwrap_or("an algorithm"),
                goal.collective,
                goal.ranks
            )));
        }
        let candidate = |(algorithm, steps): (_, Result<Steps, Unfit>)| {
            let steps = steps.ok()?;
            Some(Candidate {
                algorithm,
                moves: steps.moves().count(),
                steps,
                built: OnceLock::new(),
                proof: OnceLock::new(),
            })
        };
        let mut candidates: Vec<_> = built.into_iter().filter_map(candidate).collect();
        candidates.sort_by_key(|candidate| candidate.moves);
        Ok(Self {
            topology: topology.clone(),
            buffers,
            candidates,
        })
    }

    /// The cheapest plan for a call of `size`.
    pub(crate) fn choose(&self, costs: Costs, size: Size) -> Result<Choice> {
        let ranks = self.topology.ranks() as u32;
        let mut best: Option<(f64, &Candidate, u64)> = None;
        let mut least_scratch = u64::MAX;
        for candidate in &self.candidates {
            // A move for each rank can fall away in place.
            let moves = candidate.moves.saturating_sub(ranks as usize);
            if best.is_some_and(|(time_ns, ..)| time_ns <= Load::least_ns(costs, moves, ranks)) {
                break;
            }
            let (plan, load) = candidate.built(self);
            least_scratch = least_scratch.min(u64::from(plan.scratch_chunks) * size.element_bytes);
            let Some(piece) = piece_of(plan, size) else {
                continue;
            };
            let chunk = size.count.div_ceil(plan.layout.chunks_per_block.into());
            let time_ns = load.time_ns(
                costs,
                size.count.div_ceil(piece),
                chunk * size.element_bytes,
            );
            if best.is_none_or(|(best_ns, ..)| time_ns < best_ns) {
                best = Some((time_ns, candidate, piece));
            }
        }
        let (_, candidate, piece) = best.ok_or_else(|| {
            ErrorKind::Exhausted.because(format_args!(
                "the staging area has {} bytes, and this call needs at least {least_scratch}",
                size.scratch_bytes
            ))
        })?;
        Ok(Choice {
            algorithm: candidate.algorithm.name,
            plan: candidate.proved(self)?,
            piece,
        })
    }
}

/// Why nothing was built, if nothing was.
fn best_excuse(built: &[(&Algorithm, Result<Steps, Unfit>)]) -> Option<Unfit> {
    let excuses: Option<Vec<Unfit>> = built
        .iter()
        .map(|(_, steps)| steps.as_ref().err().copied())
        .collect();
    excuses?.into_iter().max()
}

/// The elements of each block that fit in scratch at once, if any do.
fn piece_of(plan: &Plan, size: Size) -> Option<u64> {
    let Some(bytes) = size.scratch_bytes.checked_div(plan.scratch_chunks.into()) else {
        return Some(size.count);
    };
    let bytes = if bytes >= LINE_BYTES {
        bytes / LINE_BYTES * LINE_BYTES
    } else {
        bytes
    };
    let piece = bytes / size.element_bytes * u64::from(plan.layout.chunks_per_block);
    (piece > 0).then_some(piece.min(size.count))
}

impl Candidate {
    fn built(&self, menu: &Menu) -> &(Arc<Plan>, Load) {
        self.built.get_or_init(|| {
            let routes = Routes::of(&menu.topology);
            let steps = passes::adapt(self.steps.clone(), &routes, menu.buffers);
            let plan = passes::finish(&steps, &routes, menu.buffers);
            let load = Load::of(&steps, &plan);
            (Arc::new(plan), load)
        })
    }

    fn proved(&self, menu: &Menu) -> Result<Arc<Plan>> {
        let (plan, _) = self.built(menu);
        let prove = || {
            check::check(plan, &Routes::of(&menu.topology), menu.buffers).map_err(|violation| {
                let (name, property) = (self.algorithm.name, violation.property);
                ErrorKind::Internal.because(format_args!("{name} is not {property:?}: {violation}"))
            })
        };
        self.proof
            .get_or_init(prove)
            .clone()
            .map(|()| Arc::clone(plan))
    }
}
