//! What no pass can take from a sketch's time on a chip: a rank makes its steps in turn, and must
//! hear from whoever wrote what it reads, and from all who touch its memory before it ends.
//! That spares building most plans only to rate them.

use crate::plan::{Chunks, Move, Rank, Routes, Steps, clip};

/// Times without any data.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    /// The longest path through any one part: on one lane, and on many.
    path_ns: [f64; 2],
    /// The most that one rank spends on moves that leave its server, which share a lane.
    network_ns: f64,
}

/// How far one rank has come.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// When it can start the moves below: on one lane, and on many.
    now_ns: [f64; 2],
    /// Its moves of this step: all, the transfers, and those that leave its server.
    moves_ns: [f64; 3],
    /// When it has heard what those moves need.
    heard_ns: [f64; 2],
    /// The last steps before which it is sure to record, and to wait.
    signals_before: [Option<usize>; 2],
    written: Option<Write>,
}

/// The last write to a rank's memory.
#[derive(Clone, Copy)]
struct Write {
    chunks: Chunks,
    by: Rank,
    step: usize,
    ended_ns: [f64; 2],
}

impl Chain {
    pub(super) fn of(parts: &[Steps], routes: &Routes, task_ns: f64) -> Self {
        let mut network_ns = vec![0.0; parts[0].layout.goal.ranks as usize];
        let paths = (parts.iter()).map(|part| path_ns(part, routes, task_ns, &mut network_ns));
        Self {
            path_ns: paths.fold([0.0; 2], later),
            network_ns: network_ns.into_iter().fold(0.0, f64::max),
        }
    }

    /// For each part cut into `depth` segments.
    pub(super) fn time_ns(self, depth: u32, has_lanes: bool) -> f64 {
        self.path_ns[usize::from(has_lanes)].max(f64::from(depth) * self.network_ns)
    }
}

fn later(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
    [a[0].max(b[0]), a[1].max(b[1])]
}

fn path_ns(part: &Steps, routes: &Routes, task_ns: f64, network_ns: &mut [f64]) -> [f64; 2] {
    let mut ranks = vec![Progress::default(); network_ns.len()];
    // A relay may take any links.
    let latency_ns = |from, to| match from != to && routes.are_linked(from, to) {
        true => routes.wire(from, to).latency_ns,
        false => 0.0,
    };
    // A barrier's signals are no moves, and local copies can fall away in place.
    let is_made =
        |(_, step): &&(Rank, Move)| step.to.len > 0 && !part.layout.is_idle_in_place(step);
    let mut end_ns = [0.0; 2];
    for (index, moves) in part.steps.iter().enumerate() {
        for &(by, Move { from, to, .. }) in moves.iter().filter(is_made) {
            let (wire_ns, is_transfer) = (latency_ns(from.rank, to.rank), from.rank != to.rank);
            // The peer must have started.
            let mut heard_ns = [if is_transfer { task_ns + wire_ns } else { 0.0 }; 2];
            // Older news may have come with an earlier signal.
            let mut sender = (is_transfer && index == 0).then(|| from.rank + to.rank - by);
            if let Some(write) = ranks[from.rank as usize].written
                && (write.by != by && write.chunks.area == from.area)
                && !clip(&write.chunks.range(), &from.range()).is_empty()
            {
                let signal_ns = task_ns + latency_ns(write.by, by);
                heard_ns = later(heard_ns, write.ended_ns.map(|ns| ns + signal_ns));
                sender = Some(write.by).filter(|_| write.step + 1 == index);
            }
            if let Some(sender) = sender {
                ranks[sender as usize].signals_before[0] = Some(index);
                ranks[by as usize].signals_before[1] = Some(index);
            }
            let move_ns = task_ns + wire_ns * if from.rank == by { 1.0 } else { 2.0 };
            let leaves = wire_ns > 0.0 && routes.leaves_server(from.rank, to.rank);
            let own = &mut ranks[by as usize];
            own.heard_ns = later(own.heard_ns, heard_ns);
            for (sum, counts) in own.moves_ns.iter_mut().zip([true, is_transfer, leaves]) {
                *sum += if counts { move_ns } else { 0.0 };
            }
        }
        for &(by, step) in moves.iter().filter(is_made) {
            let own = &mut ranks[by as usize];
            let signals = std::mem::take(&mut own.signals_before).into_iter();
            let signals_ns = task_ns * signals.filter(|&step| step == Some(index)).count() as f64;
            own.now_ns = later(own.now_ns.map(|ns| ns + signals_ns), own.heard_ns);
            let [all_ns, transfers_ns, leaving_ns] = std::mem::take(&mut own.moves_ns);
            own.now_ns[0] += all_ns;
            own.now_ns[1] += leaving_ns.max(on_lanes(transfers_ns, task_ns));
            network_ns[by as usize] += leaving_ns;
            let (now_ns, peer) = (own.now_ns, step.from.rank + step.to.rank - by);
            let farewell_ns = if peer == by {
                0.0
            } else {
                task_ns + latency_ns(by, peer)
            };
            end_ns = later(end_ns, now_ns.map(|ns| ns + farewell_ns));
            ranks[step.to.rank as usize].written = Some(Write {
                chunks: step.to,
                by,
                step: index,
                ended_ns: now_ns,
            });
        }
    }
    end_ns
}

/// The least time of some work on any number of lanes, where each further lane costs two tasks.
fn on_lanes(work_ns: f64, task_ns: f64) -> f64 {
    let lane_ns = 2.0 * task_ns;
    match work_ns <= lane_ns {
        true => work_ns,
        false => 2.0 * (lane_ns * work_ns).sqrt() - lane_ns,
    }
}
