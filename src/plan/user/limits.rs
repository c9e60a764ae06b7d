//! What a user's plan must keep to before any of it is looked at.

use crate::Collective;
use crate::plan::MAX_MOVES;
use crate::plan::{Goal, Layout, MAX_RANKS, MAX_SEGMENTS, Move};

const MAX_NAME_BYTES: usize = 64;
const MAX_STEPS: usize = 4096;
/// In one buffer.
pub(super) const MAX_CHUNKS: u32 = 1 << 26;
/// For each segment. The passes can add scratch for each twice, and chunk numbers have 32 bits.
const MAX_MOVED_CHUNKS: u64 = 1 << 30;

/// The key of the file format that is at fault, and why.
pub(super) type Excess = (&'static str, String);

fn within(key: &'static str, found: u32, least: u32, most: u32) -> Result<(), Excess> {
    let why = || format!("found {found}, expected an integer from {least} to {most}");
    (least..=most)
        .contains(&found)
        .then_some(())
        .ok_or_else(|| (key, why()))
}

/// Why no plan can be for `collective`, if that is so.
pub(crate) fn lack_of_plans(collective: Collective) -> Option<String> {
    let uniform = collective.uniform();
    match collective {
        Collective::AllToAllV | Collective::SendRecv => Some(format!(
            "{collective} has no plan: each pair of ranks exchanges its own counts and data directly"
        )),
        _ if collective != uniform => Some(format!(
            "{collective} has no plan of its own: it runs a built-in plan of {uniform}"
        )),
        _ => None,
    }
}

pub(super) fn check_head(name: &str, layout: Layout, scratch_chunks: u32) -> Result<(), Excess> {
    let is_plain = |char: char| char.is_ascii_alphanumeric() || " -_.+".contains(char);
    let starts_well = name.starts_with(|char: char| char.is_ascii_alphanumeric());
    if !starts_well || name.len() > MAX_NAME_BYTES || !name.chars().all(is_plain) {
        let why = format!(
            "expected 1 to {MAX_NAME_BYTES} ASCII letters, digits, spaces and -_.+, \
             the first a letter or a digit"
        );
        return Err(("name", why));
    }
    let Goal {
        collective,
        ranks,
        root,
    } = layout.goal;
    if let Some(why) = lack_of_plans(collective) {
        return Err(("collective", why));
    }
    within("ranks", ranks, 1, MAX_RANKS)?;
    if root != 0 && !collective.has_root() {
        return Err((
            "root",
            format!("found {root}, but {collective} has no root"),
        ));
    }
    within("root", root, 0, ranks - 1)?;
    let blocks =
        (collective.send_blocks(ranks as usize)).max(collective.recv_blocks(ranks as usize));
    let most = MAX_CHUNKS / blocks.max(1) as u32;
    within("chunks_per_block", layout.chunks_per_block, 1, most)?;
    within("segments", layout.segments, 1, MAX_SEGMENTS)?;
    within("scratch_chunks", scratch_chunks, 0, MAX_CHUNKS)
}

pub(super) fn check_steps(steps: usize) -> Result<(), Excess> {
    let why = || format!("there are more than the limit of {MAX_STEPS} steps");
    (steps <= MAX_STEPS)
        .then_some(())
        .ok_or_else(|| ("steps", why()))
}

pub(super) fn check_moves(
    key: &'static str,
    moves: impl Iterator<Item = Move>,
    segments: u32,
) -> Result<(), Excess> {
    // A move that no buffer could hold is left to the checker, which says where it is.
    let lens = moves.map(|step| u64::from(step.to.len.min(MAX_CHUNKS)));
    let (count, chunks) = lens.fold((0, 0), |(count, chunks), len| (count + 1, chunks + len));
    let why = match MAX_MOVED_CHUNKS * u64::from(segments) {
        _ if count > MAX_MOVES => format!("there are more than the limit of {MAX_MOVES} moves"),
        most if chunks > most => {
            format!("the moves cover {chunks} chunks, and the limit is {most}")
        }
        _ => return Ok(()),
    };
    Err((key, why))
}
