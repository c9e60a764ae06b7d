//! The plans that can serve one goal, and the choice between them.
//!
//! A plan covers all ranks, so the ranks of a process share a menu: each plan is built and proved
//! once, and only if it is worth considering. The choice depends only on what all ranks agree on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use jumar_hal::{Costs, Error, ErrorKind, PerProcess, Result};

use super::cost::{Floor, Load};
use super::{Choice, Selection, Size, piece_of};
use crate::algorithms::{Algorithm, Sketch, Unfit, Wanted};
use crate::plan::passes::{self, Signalling, Tuning};
use crate::plan::{Buffers, Goal, MAX_MOVES, MAX_RANKS, Plan, Routes, check};
use crate::topology::Topology;
use crate::{Collective, lock};

/// Algorithms with more moves than this for each rank are considered only if there is no other.
const LEAN_MOVES_PER_RANK: usize = 160;
/// A choice ends once plans with this many moves together were built for it, the likeliest first.
const MOVES_PER_CHOICE: usize = 1 << 19;
/// A move takes about 20 microseconds to build, prove and link. This is a call's share of that
/// among 10,000, so that a much larger plan has to be clearly faster.
const SETUP_NS_PER_MOVE: f64 = 2.0;
/// A job may make far more calls, so that charge is at most this part of a call's time.
const MAX_SETUP_SHARE: f64 = 0.125;
/// The segments that are tried on a chip.
const DEPTHS: [u32; 3] = [1, 4, 16];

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
        static MENUS: PerProcess<Mutex<HashMap<Key, Weak<Menu>>>> = PerProcess::new();

        let costs = order.costs;
        let [task, rate] = [costs.task_ns, costs.bytes_per_ns].map(f64::to_bits);
        let digests = [
            order.topology.digest(),
            order.selection.digest(),
            task,
            rate,
        ];
        let key = (digests, costs.shared_cores, order.goal, order.buffers);
        let mut menus = lock(MENUS.get());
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
        let floors = (self.candidates.iter()).map(|one| time_ns(one.floor, 1));
        let mut likeliest: Vec<_> = floors.enumerate().collect();
        // Small plans come early, since one may spare building a large one.
        let key = |&(index, floor_ns): &(usize, f64)| floor_ns + self.candidates[index].setup_ns();
        likeliest.sort_by(|a, b| key(a).total_cmp(&key(b)));
        let mut best: Option<((f64, usize), u64, f64)> = None;
        let (mut least_scratch, mut moves) = (u64::MAX, 0);
        for (index, floor_ns) in likeliest {
            let candidate = &self.candidates[index];
            if let Some(((best_ns, _), ..)) = best {
                let is_beaten = best_ns < candidate.with_setup(floor_ns);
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
            let call_ns = time_ns(*load, size.count.div_ceil(piece));
            let rating = (candidate.with_setup(call_ns), index);
            let (algorithm, tuning) = (&*candidate.algorithm, candidate.tuning);
            tracing::trace!(algorithm, ?tuning, piece, floor_ns, call_ns, "rated a plan");
            if best.is_none_or(|(best, ..)| rating < best) {
                best = Some((rating, piece, call_ns));
            }
        }
        let ((_, index), piece, time_ns) = best.ok_or_else(|| {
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
            time_ns,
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
        let least = match (is_chip, self.goal.collective) {
            (true, _) => MOVES_PER_CHOICE / 8,
            // Even the leanest moves every block, and a hub moves it twice.
            (false, Collective::AllToAll) => {
                (2 * (self.goal.ranks as usize).pow(2)).min(MOVES_PER_CHOICE)
            }
            (false, _) => 0,
        };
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
        let may_pull = shares_result && !is_chip && self.buffers == Buffers::Plain;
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

impl Candidate {
    fn setup_ns(&self) -> f64 {
        self.moves as f64 * SETUP_NS_PER_MOVE
    }

    fn with_setup(&self, call_ns: f64) -> f64 {
        call_ns + self.setup_ns().min(call_ns * MAX_SETUP_SHARE)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithms::tests::PLANNED;
    use crate::topology::Preset;

    /// A floor that is too high would hide the best plan.
    #[test]
    fn no_plan_of_one_lane_on_a_chip_is_rated_below_its_floor() {
        for (preset, ranks) in [
            (Preset::Ascend950, 5),
            (Preset::Ascend950, 16),
            (Preset::Ascend910B, 24),
        ] {
            let topology = Topology::preset(preset, ranks).unwrap();
            let kinds = [
                Buffers::Plain,
                Buffers::Registered { in_place: false },
                Buffers::Registered { in_place: true },
            ];
            for (collective, buffers) in PLANNED
                .into_iter()
                .flat_map(|it| kinds.map(|kind| (it, kind)))
            {
                let menu = Menu::shared(Order {
                    topology: &topology,
                    selection: &Selection::default(),
                    costs: Costs::of_chip(topology.chip()),
                    goal: Goal {
                        collective,
                        ranks: ranks as u32,
                        root: 0,
                    },
                    buffers,
                });
                let menu = menu.unwrap();
                for one in menu.candidates.iter().filter(|one| !one.tuning.has_lanes) {
                    let [floor_ns, time_ns] =
                        [one.floor, one.built(&menu).1].map(|load| load.time_ns(1, 1, 4));
                    let (name, tuning) = (&one.algorithm, one.tuning);
                    assert!(
                        floor_ns <= time_ns + 1.0,
                        "{name}, {collective}, {ranks}, {buffers}, {tuning:?}: {floor_ns} > {time_ns}"
                    );
                }
            }
        }
    }
}
