//! The plans that can serve one goal, and the choice between them.
//!
//! A plan covers all ranks, so the ranks of a process share a menu: each plan is built and proved
//! once, and only if it is worth considering. The choice depends only on what all ranks agree on.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use jumar_hal::{Costs, Error, ErrorKind, Result};

use super::cost::{Floor, Load};
use super::passes::{self, Signalling, Tuning};
use super::{Buffers, Goal, MAX_RANKS, Plan, Routes, Selection, check};
use crate::algorithms::{Algorithm, MAX_MOVES, Sketch, Unfit, Wanted};
use crate::topology::Topology;
use crate::{Collective, lock};

/// Algorithms with more moves than this for each rank are considered only if there is no other.
const LEAN_MOVES_PER_RANK: usize = 160;
/// A choice ends once plans with this many moves together were built for it, the likeliest first.
const MOVES_PER_CHOICE: usize = 1 << 19;
/// A move takes tens of microseconds to build, prove and link. This is a call's share of that in a
/// job of many calls, so that a much larger plan has to be clearly faster.
const SETUP_NS_PER_MOVE: f64 = 2.0;
/// Where all ranks read all blocks of one, keeping track of the readers takes cubic time.
const MAX_PULLING_RANKS: u32 = 128;
/// The segments that are tried on a chip.
const DEPTHS: [u32; 3] = [1, 4, 16];

/// Chunks are kept to whole cache lines where they can be.
pub(crate) const LINE_BYTES: u64 = 64;

pub(crate) struct Menu {
    topology: Topology,
    buffers: Buffers,
    costs: Costs,
    candidates: Vec<Candidate>,
}

struct Candidate {
    algorithm: Arc<str>,
    sketch: Arc<Sketch>,
    tuning: Tuning,
    moves: usize,
    floor: Load,
    built: OnceLock<(Arc<Plan>, Load)>,
    proof: OnceLock<Result<()>>,
}

/// A proved plan, and the pieces in which a call runs through it.
#[derive(Clone)]
pub(crate) struct Choice {
    pub(crate) algorithm: Arc<str>,
    pub(crate) plan: Arc<Plan>,
    /// The most elements of each block that one run covers. Scratch holds their chunks, even
    /// when those longer than a cache line are rounded up to whole lines.
    pub(crate) piece: u64,
    /// What the cost model expects. 0 for a plan that runs as written, which has no rival.
    pub(crate) time_ns: f64,
}

/// The size of a call, and the room that it has.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// Elements in a block, at least one.
    pub(crate) count: u64,
    pub(crate) element_bytes: u64,
    pub(crate) scratch_bytes: u64,
}

/// All that a menu depends on.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    pub(crate) topology: &'a Topology,
    pub(crate) selection: &'a Selection,
    pub(crate) costs: Costs,
    pub(crate) goal: Goal,
    pub(crate) buffers: Buffers,
}

impl Menu {
    pub(crate) fn shared(order: Order<'_>) -> Result<Arc<Self>> {
        type Key = ([u64; 4], Option<u32>, Goal, Buffers);
        static MENUS: LazyLock<Mutex<HashMap<Key, Weak<Menu>>>> = LazyLock::new(Mutex::default);

        let costs = order.costs;
        let [task, rate] = [costs.task_ns, costs.bytes_per_ns].map(f64::to_bits);
        let digests = [
            order.topology.digest(),
            order.selection.digest(),
            task,
            rate,
        ];
        let key = (digests, costs.shared_cores, order.goal, order.buffers);
        let mut menus = lock(&MENUS);
        if let Some(menu) = menus.get(&key).and_then(Weak::upgrade) {
            return Ok(menu);
        }
        let routes = Routes::of(order.topology);
        let sketches = order.sketches()?.into_iter();
        let candidates =
            sketches.flat_map(|(name, sketch)| order.candidates(name, sketch, &routes));
        let menu = Arc::new(Self {
            topology: order.topology.clone(),
            buffers: order.buffers,
            costs,
            candidates: candidates.collect(),
        });
        menus.retain(|_, menu| menu.strong_count() > 0);
        menus.insert(key, Arc::downgrade(&menu));
        Ok(menu)
    }

    /// The cheapest plan for a call of `size`.
    pub(crate) fn choose(&self, size: Size) -> Result<Choice> {
        let time_ns = |load: Load, runs| load.time_ns(runs, size.count, size.element_bytes);
        let floors = self
            .candidates
            .iter()
            .map(|one| time_ns(one.floor, 1) + one.setup_ns());
        let mut likeliest: Vec<_> = floors.enumerate().collect();
        likeliest.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        let mut best: Option<((f64, usize), u64)> = None;
        let (mut least_scratch, mut moves) = (u64::MAX, 0);
        for (index, floor_ns) in likeliest {
            let candidate = &self.candidates[index];
            if let Some(((best_ns, _), _)) = best {
                let is_beaten = best_ns < floor_ns;
                if is_beaten || moves + candidate.moves > MOVES_PER_CHOICE {
                    continue;
                }
            }
            moves += candidate.moves;
            let (plan, load) = candidate.built(self);
            least_scratch = least_scratch.min(plan.all_scratch_chunks() * size.element_bytes);
            let Some(piece) = piece_of(plan, size) else {
                continue;
            };
            let rating = (
                time_ns(*load, size.count.div_ceil(piece)) + candidate.setup_ns(),
                index,
            );
            let (algorithm, tuning) = (&*candidate.algorithm, candidate.tuning);
            tracing::trace!(algorithm, ?tuning, piece, ns = rating.0, "rated a plan");
            if best.is_none_or(|(best, _)| rating < best) {
                best = Some((rating, piece));
            }
        }
        let ((rating_ns, index), piece) = best.ok_or_else(|| {
            ErrorKind::Exhausted.because(format_args!(
                "the staging area has {} bytes, and this call needs at least {least_scratch}",
                size.scratch_bytes
            ))
        })?;
        let candidate = &self.candidates[index];
        Ok(Choice {
            algorithm: Arc::clone(&candidate.algorithm),
            plan: candidate.proved(self)?,
            piece,
            time_ns: rating_ns - candidate.setup_ns(),
        })
    }
}

impl Order<'_> {
    fn sketch(&self, algorithm: &Algorithm, max_moves: usize) -> Result<Sketch, Unfit> {
        let max_moves = max_moves / self.selection.depth.unwrap_or(1) as usize;
        algorithm.sketch(
            self.goal,
            self.topology,
            self.selection.dims.as_ref(),
            max_moves,
        )
    }

    /// What the wanted algorithms make, or why none makes anything.
    fn sketches(&self) -> Result<Vec<(Arc<str>, Sketch)>> {
        if let Some(own) = self.selection.plans.first() {
            return Ok(vec![own.sketch(self.selection.depth)?]);
        }
        if self.goal.ranks > MAX_RANKS {
            let ranks = self.goal.ranks;
            return Err(ErrorKind::Unsupported.because(format_args!(
                "a collective has at most {MAX_RANKS} ranks, not {ranks}"
            )));
        }
        let (wanted, is_chip) = (&self.selection.wanted, self.costs.shared_cores.is_none());
        let mut algorithms = wanted.algorithms();
        algorithms.retain(|algorithm| *wanted != Wanted::Any || algorithm.suits(is_chip));
        // On a chip many moves can pay, where they keep data off slow links.
        let least = if is_chip { MOVES_PER_CHOICE / 8 } else { 0 };
        let lean = (LEAN_MOVES_PER_RANK * self.goal.ranks as usize).clamp(least, MAX_MOVES);
        let mut excuse = Unfit::Collective;
        for max_moves in [lean, MAX_MOVES] {
            excuse = Unfit::Collective;
            let sketches = algorithms.iter().filter_map(|algorithm| {
                let sketch = self.sketch(algorithm, max_moves);
                let sketch = sketch.map_err(|unfit| excuse = excuse.max(unfit)).ok()?;
                Some((Arc::clone(&algorithm.name), sketch))
            });
            // Past the lean ones, sketches are large: the first two must do.
            let enough = if max_moves > MOVES_PER_CHOICE.max(lean) {
                2
            } else {
                usize::MAX
            };
            let sketches: Vec<_> = sketches.take(enough).collect();
            if !sketches.is_empty() {
                return Ok(sketches);
            }
        }
        Err(self.refusal(excuse))
    }

    fn refusal(&self, excuse: Unfit) -> Error {
        let mut able = Wanted::Any.algorithms();
        able.retain(|algorithm| self.sketch(algorithm, MAX_MOVES).is_ok());
        let able: Vec<_> = able.iter().map(|algorithm| &*algorithm.name).collect();
        let instead = match able[..] {
            [] => String::new(),
            _ => format!("; these can: {}", able.join(", ")),
        };
        let name = match &self.selection.wanted {
            Wanted::Any => "no algorithm can".into(),
            wanted => format!("{} cannot", wanted.name()),
        };
        let Goal {
            collective, ranks, ..
        } = self.goal;
        ErrorKind::Unsupported.because(format_args!(
            "{name} serve {collective} on {ranks} ranks: {excuse}{instead}"
        ))
    }

    /// A CPU gains nothing from lanes or segments, since all its work adds up.
    fn candidates(&self, algorithm: Arc<str>, sketch: Sketch, routes: &Routes) -> Vec<Candidate> {
        let is_chip = self.costs.shared_cores.is_none();
        let moves_data = self.goal.collective != Collective::Barrier;
        let forced = self.selection.depth.filter(|_| moves_data);
        let deep = if sketch.is_pipelined && forced.is_none() {
            &DEPTHS[1..]
        } else {
            &[]
        };
        let shallow = [forced.unwrap_or(1)];
        let with_lanes = shallow.iter().chain(deep).filter(|_| is_chip && moves_data);
        let shares_result = matches!(
            self.goal.collective,
            Collective::AllReduce | Collective::AllGather | Collective::Broadcast
        );
        let may_pull = shares_result
            && !is_chip
            && self.buffers == Buffers::Plain
            && self.goal.ranks <= MAX_PULLING_RANKS;
        let ways = [(shallow[0], false, false)]
            .into_iter()
            .chain(may_pull.then_some((shallow[0], false, true)))
            .chain(with_lanes.map(|&depth| (depth, true, false)));

        let (floor, moves) = (
            Floor::of(&sketch.parts, routes, self.costs),
            sketch.moves().count(),
        );
        let signalling = if is_chip {
            Signalling::Direct
        } else {
            Signalling::Pooled
        };
        let sketch = Arc::new(sketch);
        let candidate = |(depth, has_lanes, pulls)| Candidate {
            algorithm: Arc::clone(&algorithm),
            sketch: Arc::clone(&sketch),
            tuning: Tuning {
                depth,
                has_lanes,
                signalling,
                pulls,
            },
            moves: moves * depth as usize,
            floor: floor.load(depth, has_lanes, self.costs),
            built: OnceLock::new(),
            proof: OnceLock::new(),
        };
        let is_affordable =
            |one: &Candidate| one.tuning.depth == shallow[0] || one.moves <= MOVES_PER_CHOICE;
        ways.map(candidate).filter(is_affordable).collect()
    }
}

/// The elements of each block that fit in scratch at once, if any do.
pub(super) fn piece_of(plan: &Plan, size: Size) -> Option<u64> {
    let Some(bytes) = size.scratch_bytes.checked_div(plan.all_scratch_chunks()) else {
        return Some(size.count);
    };
    let bytes = if bytes >= LINE_BYTES {
        bytes / LINE_BYTES * LINE_BYTES
    } else {
        bytes
    };
    let piece = (bytes / size.element_bytes).saturating_mul(plan.layout.cuts());
    (piece > 0).then_some(piece.min(size.count))
}

impl Candidate {
    fn setup_ns(&self) -> f64 {
        self.moves as f64 * SETUP_NS_PER_MOVE
    }

    fn built(&self, menu: &Menu) -> &(Arc<Plan>, Load) {
        self.built.get_or_init(|| {
            let routes = Routes::of(&menu.topology);
            let (steps, plan) = passes::run(&self.sketch.parts, &routes, menu.buffers, self.tuning);
            let load = Load::of(&steps, &plan, &routes, menu.costs);
            (Arc::new(plan), load)
        })
    }

    fn proved(&self, menu: &Menu) -> Result<Arc<Plan>> {
        let (plan, _) = self.built(menu);
        let prove = || {
            check::check(plan, &Routes::of(&menu.topology), menu.buffers).map_err(|violation| {
                let (name, property) = (&self.algorithm, violation.property);
                ErrorKind::Internal.because(format_args!("{name} is not {property:?}: {violation}"))
            })
        };
        self.proof
            .get_or_init(prove)
            .clone()
            .map(|()| Arc::clone(plan))
    }
}
