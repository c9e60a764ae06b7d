//! A plan's time, roughly: enough to pick between plans.
//!
//! On a chip, tasks and latencies add up along the longest path through the notifies, and each step
//! takes as long as its busiest wire or lane. On a CPU all work adds up.

use foldhash::HashMap;
use jumar_hal::Costs;

use super::chain::Chain;
use super::cpu_cost;
use crate::plan::{Area, Layout, MAX_LANES, Move, Op, Plan, Rank, Routes, Steps};

/// What waking another core costs a mock, before that core does anything.
const SECOND_CORE_NS: f64 = 3000.0;

/// The work in one run of a plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// The time without any data.
    fixed_ns: f64,
    /// What that grows by where a run covers only a piece of each block.
    piecemeal_ns: f64,
    /// For each byte of a chunk: without a mock's further cores, and with them.
    byte_ns: [f64; 2],
    /// The chunks in a block.
    cuts: u64,
}

/// What no plan that is made from some parts can beat, or on lanes, none that uses them in each step.
pub(crate) struct Floor {
    one_lane: Load,
    /// The longest part's steps, and the busiest wire's time for each byte of a chunk.
    steps: usize,
    wire_ns: f64,
    /// Of no time on a CPU.
    chain: Chain,
}

impl Load {
    pub(crate) fn of(steps: &Steps, plan: &Plan, routes: &Routes, costs: Costs) -> Self {
        let rounds = steps.steps.iter().map(|moves| moves.iter());
        let mut piecemeal_ns = 0.0;
        let (fixed_ns, byte_ns) = match costs.shared_cores {
            Some(cores) => {
                let [whole, apart] = cpu_cost::tasks_of_plan(plan, routes);
                piecemeal_ns = (apart - whole) * costs.task_ns;
                let byte_ns = cpu_cost::byte_ns(rounds, routes, costs, cores);
                (whole * costs.task_ns, byte_ns)
            }
            None => {
                let lanes = rounds.clone().map(|moves| busiest_lane(moves, routes));
                let wires = rounds.map(|moves| busiest_wire(moves, routes));
                let byte_ns = lanes.zip(wires).map(|(lane, wire)| lane.max(wire)).sum();
                (longest_path(plan, routes, costs.task_ns), [byte_ns; 2])
            }
        };
        let cuts = plan.layout.cuts();
        Self {
            fixed_ns,
            piecemeal_ns,
            byte_ns,
            cuts,
        }
    }

    /// The time for `runs` runs that together cover `count` elements of each block.
    pub(crate) fn time_ns(self, runs: u64, count: u64, element_bytes: u64) -> f64 {
        let chunk_bytes = (count.div_ceil(self.cuts) * element_bytes) as f64;
        let [alone, shared] = self.byte_ns.map(|byte_ns| byte_ns * chunk_bytes);
        let run_ns = self.fixed_ns + if runs > 1 { self.piecemeal_ns } else { 0.0 };
        runs as f64 * run_ns + alone.min(shared + SECOND_CORE_NS)
    }
}

impl Floor {
    pub(crate) fn of(parts: &[Steps], routes: &Routes, costs: Costs) -> Self {
        let layout = parts[0].layout;
        let steps = parts.iter().map(|part| part.steps.len()).max().unwrap_or(0);
        // Local copies can fall away in place.
        let is_needed = move |(_, step): &&(Rank, Move)| !layout.is_idle_in_place(step);
        let round = |index: usize| {
            let moves = parts.iter().filter_map(move |part| part.steps.get(index));
            moves.flatten().filter(is_needed)
        };
        let all = || (0..steps).flat_map(round);
        let (tasks, byte_ns, wire_ns) = match costs.shared_cores {
            Some(cores) => (
                (all().map(|(_, step)| cpu_cost::tasks_of_move(step, routes))).sum(),
                cpu_cost::byte_ns((0..steps).map(round), routes, costs, cores),
                0.0,
            ),
            None => {
                let tasks = most(all().map(|&(by, _)| (by.into(), 1.0)));
                let wire_ns = busiest_wire(all(), routes);
                let lanes = (0..steps).map(|index| busiest_lane(round(index), routes));
                (
                    tasks.max(steps as f64),
                    [lanes.sum::<f64>().max(wire_ns); 2],
                    wire_ns,
                )
            }
        };
        let one_lane = Load {
            fixed_ns: tasks * costs.task_ns,
            piecemeal_ns: 0.0,
            byte_ns,
            cuts: u64::from(layout.chunks_per_block) * parts.len() as u64,
        };
        let chain = (costs.shared_cores.is_none()).then(|| Chain::of(parts, routes, costs.task_ns));
        Self {
            one_lane,
            steps,
            wire_ns,
            chain: chain.unwrap_or_default(),
        }
    }

    /// For each part cut into `depth` segments, on one lane or on many.
    pub(crate) fn load(&self, depth: u32, has_lanes: bool, costs: Costs) -> Load {
        let mut load = self.one_lane;
        if has_lanes {
            // A step takes a signal, a wait and a move, then a fork and a join.
            load.fixed_ns = 5.0 * (self.steps + depth as usize - 1) as f64 * costs.task_ns;
            load.byte_ns = [self.wire_ns; 2];
        }
        load.fixed_ns = load.fixed_ns.max(self.chain.time_ns(depth, has_lanes));
        load
    }
}

/// The largest sum of the amounts of one key.
fn most(amounts: impl Iterator<Item = (u64, f64)>) -> f64 {
    let mut sums = HashMap::<u64, f64>::default();
    amounts.for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    sums.into_values().fold(0.0, f64::max)
}

fn busiest_lane<'a>(moves: impl Iterator<Item = &'a (Rank, Move)>, routes: &Routes) -> f64 {
    most(moves.map(|(by, step)| {
        let rate = routes.wire_of(step).bytes_per_ns;
        (
            u64::from(*by) << 8 | u64::from(step.lane),
            f64::from(step.to.len) / rate,
        )
    }))
}

fn busiest_wire<'a>(moves: impl Iterator<Item = &'a (Rank, Move)>, routes: &Routes) -> f64 {
    most(moves.flat_map(|(_, step)| {
        let wire = routes.wire_of(step);
        let other = (wire.receiving != wire.sending).then_some(wire.receiving);
        let byte_ns = f64::from(step.to.len) / wire.bytes_per_ns;
        ([wire.sending].into_iter().chain(other)).map(move |resource| (resource, byte_ns))
    }))
}

/// The time of a move without data. Between a segment's blocks lie the other segments.
fn empty_move_ns(layout: Layout, by: Rank, step: Move, routes: &Routes, task_ns: f64) -> f64 {
    let is_strided = layout.segments > 1 && step.ends().iter().any(|end| end.area != Area::Scratch);
    let tasks = if is_strided {
        step.to.len.div_ceil(layout.chunks_per_block)
    } else {
        1
    };
    let crossings = if step.from.rank == by { 1.0 } else { 2.0 };
    let latency_ns = routes.wire(step.from.rank, step.to.rank).latency_ns;
    f64::from(tasks) * (task_ns + crossings * latency_ns)
}

fn longest_path(plan: &Plan, routes: &Routes, task_ns: f64) -> f64 {
    let ranks = plan.programs.len();
    let (mut next, mut now) = (vec![0; ranks], vec![0.0; ranks]);
    let mut arrivals = HashMap::default();
    let mut runnable: Vec<Rank> = (0..ranks as Rank).collect();
    while let Some(rank) = runnable.pop() {
        let (next, now) = (&mut next[rank as usize], &mut now[rank as usize]);
        let program = &plan.programs[rank as usize];
        while let Some(&op) = program.get(*next) {
            match op {
                Op::Join => {}
                Op::Record { to, notify } => {
                    *now += task_ns;
                    arrivals.insert((rank, to, notify), *now + routes.wire(rank, to).latency_ns);
                    runnable.push(to);
                }
                Op::Wait { from, notify } => match arrivals.remove(&(from, rank, notify)) {
                    Some(arrival) => *now = f64::max(*now + task_ns, arrival),
                    None => break,
                },
                Op::Move(_) => {
                    let mut lanes = [0.0; MAX_LANES as usize];
                    for step in program[*next..].iter().map_while(Op::as_move) {
                        lanes[usize::from(step.lane)] +=
                            empty_move_ns(plan.layout, rank, step, routes, task_ns);
                        *next += 1;
                    }
                    // The main lane starts each side lane, and waits for each.
                    let sides = lanes[1..].iter().filter(|&&ns| ns > 0.0).count() as f64;
                    *now += 2.0 * sides * task_ns + lanes.into_iter().fold(0.0, f64::max);
                    continue;
                }
            }
            *next += 1;
        }
    }
    now.into_iter().fold(0.0, f64::max)
}
