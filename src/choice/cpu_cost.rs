//! What a plan costs a CPU that does the work of all devices. Everything adds up there.

use jumar_hal::{Chip, Costs};

use crate::plan::{Area, Chunks, Layout, Move, Op, Plan, Rank, Routes};

/// The cores seldom end together. One is late by about this part of the longest piece of work.
const IMBALANCE: f64 = 1.0 / 16.0;

/// How a rank reaches a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Mapped,
    Ub,
    Roce,
}

impl Carrier {
    fn between(routes: &Routes, a: Rank, b: Rank) -> Self {
        let topology = routes.topology();
        let [a, b] = [a, b].map(|rank| topology.place(rank as usize));
        match topology.chip() {
            _ if a.server == b.server => Self::Mapped,
            Chip::Ascend950 => Self::Ub,
            Chip::Ascend910_93 if a.super_pod == b.super_pod => Self::Mapped,
            _ => Self::Roce,
        }
    }

    /// In plain tasks. A network adds a request and its completion, and RoCE an engine of its own.
    fn tasks(self) -> f64 {
        match self {
            Self::Mapped => 1.0,
            Self::Ub => 6.0,
            Self::Roce => 14.0,
        }
    }
}

/// The plain tasks that `step` is worth, if its blocks lie side by side.
pub(super) fn tasks_of_move(step: &Move, routes: &Routes) -> f64 {
    Carrier::between(routes, step.from.rank, step.to.rank).tasks()
}

/// Those of one run: over whole blocks, and over pieces of them, which lie apart.
pub(super) fn tasks_of_plan(plan: &Plan, routes: &Routes) -> [f64; 2] {
    let blocks = |layout: Layout, step: Move| match step.ends().map(|end| end.area) {
        [Area::Scratch, Area::Scratch] => 1.0,
        _ => f64::from(step.to.len.div_ceil(layout.chunks_per_block)),
    };
    let (mut whole, mut apart) = (0.0, 0.0);
    for (rank, program) in (0..).zip(&plan.programs) {
        for &op in program {
            let (tasks, times) = match op {
                Op::Move(step) => (tasks_of_move(&step, routes), blocks(plan.layout, step)),
                Op::Record { to, .. } => (Carrier::between(routes, rank, to).tasks(), 1.0),
                // As a rule it stops its engine, which is then started again.
                Op::Wait { .. } => (3.0, 1.0),
                Op::Join => continue,
            };
            (whole, apart) = (whole + tasks, apart + tasks * times);
        }
    }
    [whole, apart]
}

/// The time for each byte of a chunk: on one core, and on all.
pub(super) fn byte_ns<'a>(
    rounds: impl Iterator<Item = impl Iterator<Item = &'a (Rank, Move)>>,
    routes: &Routes,
    costs: Costs,
    cores: u32,
) -> [f64; 2] {
    let ranks = routes.topology().ranks();
    // The mock makes one pass of the moves that reduce into one range and then copy that on.
    let mut passes: Vec<Option<[Chunks; 2]>> = vec![None; ranks];
    // Each rank's copies in the round that it last had any in.
    let mut own = vec![(0, 0.0); ranks];
    let (mut all, mut serial) = (0.0, 0.0);
    for (round, moves) in rounds.enumerate() {
        let mut most = 0.0;
        for (by, step) in moves {
            let (pass, own) = (&mut passes[*by as usize], &mut own[*by as usize]);
            let is_fused = pass.is_some_and(|ends| match step.reduces {
                true => ends[1] == step.to,
                false => ends.contains(&step.from),
            });
            let carrier = Carrier::between(routes, step.from.rank, step.to.rank);
            let copies = match (carrier, is_fused, step.reduces) {
                // It cannot reduce what it reads, so that goes through a buffer.
                (Carrier::Roce, _, true) => 2.25,
                (Carrier::Roce, ..) | (_, false, false) => 1.0,
                (_, true, _) => 0.5,
                (_, false, true) => 1.25,
            } * f64::from(step.to.len);
            if !is_fused {
                *pass = Some(step.ends());
            }
            *own = (round, if own.0 == round { own.1 } else { 0.0 } + copies);
            (all, most) = (all + copies, own.1.max(most));
        }
        serial += most;
    }
    let shared = (all / f64::from(cores)).max(serial) + IMBALANCE * serial;
    [all, shared].map(|copies| copies / costs.bytes_per_ns)
}
