//! Plans for people to read.

use std::fmt;

use super::{Body, CheckedPlan};
use crate::Collective;
use crate::plan::{Chunks, Move, Op, Plan, Rank};

impl CheckedPlan {
    /// What `rank` does, a line an operation, each with the step that a violation would name.
    pub fn listing(&self, rank: usize) -> Vec<String> {
        let own = rank as Rank;
        let line = |step: usize, what: String| format!("{step:>4}  {what}");
        match &self.body {
            _ if rank >= self.ranks() => Vec::new(),
            Body::Steps(steps) => (steps.steps.iter().enumerate())
                .flat_map(|(index, moves)| moves.iter().map(move |made| (index, made)))
                .filter(|(_, (by, _))| *by == own)
                .map(|(index, &(_, step))| line(index, describe_move(own, step)))
                .collect(),
            Body::Programs(plan, _) => (plan.programs[rank].iter().enumerate())
                .map(|(index, &op)| line(index, describe(own, op, plan.layout.segments)))
                .collect(),
        }
    }
}

fn describe(own: Rank, op: Op, segments: u32) -> String {
    match op {
        Op::Join => "join".into(),
        Op::Record { to, notify } => format!("record  to rank {to}, {notify}"),
        Op::Wait { from, notify } => format!("wait    for rank {from}, {notify}"),
        Op::Move(step) => {
            let mut text = describe_move(own, step);
            if segments > 1 {
                text += &format!(", segment {}", step.segment);
            }
            if step.lane > 0 {
                text += &format!(", lane {}", step.lane);
            }
            text
        }
    }
}

fn describe_move(own: Rank, step: Move) -> String {
    let [from, to] = step.ends().map(|end| {
        let Chunks {
            rank,
            area,
            first,
            len,
        } = end;
        let chunks = match len {
            1 => format!("{area}[{first}]"),
            _ => format!("{area}[{first}..{}]", first + len),
        };
        if rank == own {
            chunks
        } else {
            format!("{chunks} of rank {rank}")
        }
    });
    match (step.to.len, step.reduces) {
        (0, _) => format!("signal  rank {}", step.to.rank),
        (_, false) => format!("copy    {from} -> {to}"),
        (_, true) => format!("reduce  {from} -> {to}"),
    }
}

fn write_totals(f: &mut fmt::Formatter<'_>, plan: &Plan) -> fmt::Result {
    let ops = || plan.programs.iter().flatten();
    let moves = || ops().filter_map(Op::as_move);
    let transfers = moves()
        .filter(|step| step.from.rank != step.to.rank)
        .count();
    let signals = ops().filter(|op| matches!(op, Op::Record { .. })).count();
    let lanes = moves().map(|step| step.lane).max().unwrap_or(0) + 1;
    let longest = plan.programs.iter().map(Vec::len).max().unwrap_or(0);
    writeln!(f, "segments          {}", plan.layout.segments)?;
    writeln!(f, "scratch chunks    {}", plan.all_scratch_chunks())?;
    writeln!(f, "lanes             {lanes}")?;
    writeln!(f, "transfers         {transfers}")?;
    writeln!(f, "local moves       {}", moves().count() - transfers)?;
    writeln!(f, "signals           {signals}")?;
    write!(f, "longest program   {longest}")
}

impl fmt::Display for CheckedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (collective, ranks) = (self.collective(), self.ranks());
        let plural = if ranks == 1 { "" } else { "s" };
        write!(f, "{}: {collective} on {ranks} rank{plural}", self.name)?;
        if collective.has_root() {
            write!(f, " with root {}", self.root())?;
        }
        match self.buffers() {
            _ if collective == Collective::Barrier => writeln!(f),
            Some(buffers) => writeln!(f, ", for {buffers}"),
            None => writeln!(f, ", for any buffers"),
        }?;
        writeln!(
            f,
            "chunks a block    {}",
            self.body.layout().chunks_per_block
        )?;
        match &self.body {
            Body::Programs(plan, _) => write_totals(f, plan),
            Body::Steps(steps) => {
                writeln!(f, "scratch chunks    {}", steps.scratch_chunks())?;
                writeln!(f, "steps             {}", steps.steps.len())?;
                write!(f, "moves             {}", steps.moves().count())
            }
        }
    }
}
