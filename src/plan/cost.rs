//! A plan's time, roughly: enough to pick between plans.

use jumar_hal::Costs;

use super::{Plan, Steps};

/// What waking another core costs a mock, before that core does anything.
const SECOND_CORE_NS: f64 = 3000.0;

/// The work in one run of a plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    all_tasks: f64,
    /// Those of the rank that has most.
    serial_tasks: f64,
    all_chunks: f64,
    /// Those of each step's busiest rank.
    serial_chunks: f64,
}

impl Load {
    pub(crate) fn of(steps: &Steps, plan: &Plan) -> Self {
        let (mut all_chunks, mut serial_chunks) = (0, 0);
        let mut by_rank = vec![0u64; plan.programs.len()];
        for moves in &steps.steps {
            moves
                .iter()
                .for_each(|(by, step)| by_rank[*by as usize] += u64::from(step.to.len));
            let taken = moves
                .iter()
                .map(|(by, _)| std::mem::take(&mut by_rank[*by as usize]));
            let (sum, most) = taken.fold((0, 0), |(sum, most), chunks| {
                (sum + chunks, chunks.max(most))
            });
            (all_chunks, serial_chunks) = (all_chunks + sum, serial_chunks + most);
        }
        let tasks = plan.programs.iter().map(Vec::len);
        Self {
            all_tasks: tasks.clone().sum::<usize>() as f64,
            serial_tasks: tasks.max().unwrap_or(0) as f64,
            all_chunks: all_chunks as f64,
            serial_chunks: serial_chunks as f64,
        }
    }

    /// The time for `runs` runs that together move `chunk_bytes` for each chunk.
    pub(crate) fn time_ns(self, costs: Costs, runs: u64, chunk_bytes: u64) -> f64 {
        let (task_ns, chunk_ns) = (
            runs as f64 * costs.task_ns,
            chunk_bytes as f64 / costs.bytes_per_ns,
        );
        let Some(cores) = costs.shared_cores else {
            return self.serial_tasks * task_ns + self.serial_chunks * chunk_ns;
        };
        let shared = (self.all_chunks / f64::from(cores)).max(self.serial_chunks);
        let moving_ns = (self.all_chunks * chunk_ns).min(shared * chunk_ns + SECOND_CORE_NS);
        self.all_tasks * task_ns + moving_ns
    }

    /// No plan with this many moves takes less time.
    pub(crate) fn least_ns(costs: Costs, moves: usize, ranks: u32) -> f64 {
        let at_once = if costs.shared_cores.is_some() {
            1
        } else {
            ranks
        };
        moves as f64 / f64::from(at_once) * costs.task_ns
    }
}
