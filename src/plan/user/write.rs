//! Plans as JSON, one operation a line, so that they are easy to edit and to compare.

use std::io::{self, Write};

use super::read::{FORMAT_VERSION, name_of};
use super::{Body, CheckedPlan};
use crate::plan::{Chunks, Move, Notify, Op, Rank};

impl CheckedPlan {
    /// Writes what [`load`](Self::load) reads, in many small pieces.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let layout = self.body.layout();
        writeln!(out, "{{\n  \"format_version\": {FORMAT_VERSION},")?;
        // A name has no character that JSON escapes.
        writeln!(out, "  \"name\": \"{}\",", self.name)?;
        writeln!(out, "  \"collective\": \"{}\",", self.collective())?;
        writeln!(out, "  \"ranks\": {},", self.ranks())?;
        if self.collective().has_root() {
            writeln!(out, "  \"root\": {},", self.root())?;
        }
        writeln!(out, "  \"chunks_per_block\": {},", layout.chunks_per_block)?;
        match &self.body {
            Body::Steps(steps) => write_lists(out, "steps", &steps.steps, write_in_step),
            Body::Programs(plan, buffers) => {
                writeln!(out, "  \"buffers\": \"{}\",", name_of(*buffers))?;
                writeln!(out, "  \"segments\": {},", layout.segments)?;
                writeln!(out, "  \"scratch_chunks\": {},", plan.scratch_chunks)?;
                write_lists(out, "programs", &plan.programs, write_op)
            }
        }
    }
}

fn write_lists<T: Copy>(
    out: &mut dyn Write,
    key: &str,
    lists: &[Vec<T>],
    write_fields: fn(&mut dyn Write, T) -> io::Result<()>,
) -> io::Result<()> {
    let comma = |index| if index == 0 { "" } else { "," };
    write!(out, "  \"{key}\": [")?;
    for (index, list) in lists.iter().enumerate() {
        write!(out, "{}\n    [", comma(index))?;
        for (index, &item) in list.iter().enumerate() {
            write!(out, "{}\n      {{", comma(index))?;
            write_fields(out, item)?;
            write!(out, "}}")?;
        }
        write!(out, "\n    ]")?;
    }
    writeln!(out, "\n  ]\n}}")
}

fn write_in_step(out: &mut dyn Write, (by, step): (Rank, Move)) -> io::Result<()> {
    write!(out, r#""rank": {by}, "#)?;
    match step.to.len {
        0 => write!(out, r#""op": "signal", "peer": {}"#, step.to.rank),
        _ => write_move(out, step),
    }
}

fn write_op(out: &mut dyn Write, op: Op) -> io::Result<()> {
    let (verb, peer, notify) = match op {
        Op::Move(step) => return write_move(out, step),
        Op::Join => return write!(out, r#""op": "join""#),
        Op::Record { to, notify } => ("record", to, notify),
        Op::Wait { from, notify } => ("wait", from, notify),
    };
    let (class, index) = match notify {
        Notify::Early(index) => ("early", index),
        Notify::Late(index) => ("late", index),
    };
    write!(
        out,
        r#""op": "{verb}", "peer": {peer}, "notify": "{class}-{index}""#
    )
}

fn write_move(out: &mut dyn Write, step: Move) -> io::Result<()> {
    write!(
        out,
        r#""op": "{}""#,
        if step.reduces { "reduce" } else { "copy" }
    )?;
    for (key, end) in [("from", step.from), ("to", step.to)] {
        let Chunks {
            rank,
            area,
            first,
            len,
        } = end;
        write!(
            out,
            r#", "{key}": {{"rank": {rank}, "buffer": "{area}", "chunk": {first}"#
        )?;
        match len {
            1 => write!(out, "}}"),
            _ => write!(out, r#", "count": {len}}}"#),
        }?;
    }
    let extras = [("lane", step.lane), ("segment", step.segment)].into_iter();
    extras
        .filter(|&(_, number)| number > 0)
        .try_for_each(|(key, number)| write!(out, r#", "{key}": {number}"#))
}
