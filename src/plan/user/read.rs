//! Plans from JSON.
//!
//! A file is parsed straight into these types: as a tree of values, a plan for thousands of ranks
//! would take gigabytes.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::forms::{Object, Spelt, Whole, Word, one_of};
use super::limits::{self, Excess};
use super::{Body, Builder, CheckedPlan};
use crate::Collective;
use crate::plan::{
    Area, Buffers, Chunks, Goal, Layout, Move, Notify, Op, Plan, Rank, Violation, check,
};
use crate::topology::{FileError, FileErrorKind, json};

pub(super) const FORMAT_VERSION: u32 = 1;
const MAX_FILE_MIB: u64 = 256;

pub(super) const BUFFERS: [(Buffers, &str); 3] = [
    (Buffers::Registered { in_place: false }, "registered"),
    (
        Buffers::Registered { in_place: true },
        "registered-in-place",
    ),
    (Buffers::Plain, "plain"),
];

/// Why a file gives no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// It is malformed, or exceeds a limit.
    #[error(transparent)]
    File(#[from] FileError),
    /// It holds a plan, which fails the check.
    #[error(transparent)]
    Violation(#[from] Violation),
}

/// Read first, since other versions may have other keys.
#[derive(Deserialize)]
struct Version {
    format_version: Whole,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format_version")]
    _version: IgnoredAny,
    name: String,
    collective: Word<Collective>,
    ranks: Whole,
    root: Option<Whole>,
    chunks_per_block: Option<Whole>,
    steps: Option<Vec<Vec<InStep>>>,
    buffers: Option<Word<Buffers>>,
    segments: Option<Whole>,
    scratch_chunks: Option<Whole>,
    programs: Option<Vec<Vec<InProgram>>>,
}

/// An operation of either form, before it is known to have the right keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    op: Word<Verb>,
    rank: Option<Whole>,
    from: Option<Object<End>>,
    to: Option<Object<End>>,
    lane: Option<Whole<255>>,
    segment: Option<Whole<255>>,
    peer: Option<Whole>,
    notify: Option<Word<Notify>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Copy,
    Reduce,
    Signal,
    Join,
    Record,
    Wait,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct End {
    rank: Whole,
    buffer: Word<Area>,
    chunk: Whole,
    count: Option<Whole>,
}

#[derive(Deserialize)]
#[serde(try_from = "Object<Entry>")]
struct InStep(Rank, Move);

#[derive(Deserialize)]
#[serde(try_from = "Object<Entry>")]
struct InProgram(Op);

impl Spelt for Verb {
    fn read(text: &str) -> Result<Self, String> {
        let verbs = [
            (Self::Copy, "copy"),
            (Self::Reduce, "reduce"),
            (Self::Signal, "signal"),
            (Self::Join, "join"),
            (Self::Record, "record"),
            (Self::Wait, "wait"),
        ];
        one_of(text, verbs)
    }
}

impl Spelt for Area {
    fn read(text: &str) -> Result<Self, String> {
        let areas = [
            (Self::Input, "input"),
            (Self::Output, "output"),
            (Self::Scratch, "scratch"),
        ];
        one_of(text, areas)
    }
}

impl Spelt for Collective {
    fn read(text: &str) -> Result<Self, String> {
        one_of(text, Self::ALL.iter().map(|&one| (one, one.name())))
    }
}

impl Spelt for Buffers {
    fn read(text: &str) -> Result<Self, String> {
        one_of(text, BUFFERS)
    }
}

impl Spelt for Notify {
    fn read(text: &str) -> Result<Self, String> {
        let notify = text.split_once(['-', '_']).and_then(|(class, index)| {
            let index = json::whole_of_text(index)?;
            one_of(
                class,
                [(Self::Early(index), "early"), (Self::Late(index), "late")],
            )
            .ok()
        });
        notify.ok_or_else(|| "a notify such as \"early-0\" or \"late-1\"".into())
    }
}

fn or<const MOST: u32>(number: Option<Whole<MOST>>, default: u32) -> u32 {
    number.map_or(default, |number| number.0)
}

fn take<T>(field: &mut Option<T>, key: &str) -> Result<T, String> {
    field
        .take()
        .ok_or_else(|| format!("this operation needs \"{key}\""))
}

impl Entry {
    fn take_move(&mut self) -> Result<Move, String> {
        let chunks = |Object(end): Object<End>| Chunks {
            len: or(end.count, 1),
            ..end.buffer.0.at(end.rank.0, end.chunk.0)
        };
        let (from, to) = (take(&mut self.from, "from")?, take(&mut self.to, "to")?);
        Ok(Move::new(
            chunks(from),
            chunks(to),
            self.op.0 == Verb::Reduce,
        ))
    }

    /// Refuses any key that was not taken.
    fn finish<T>(self, made: T) -> Result<T, String> {
        let keys = [
            ("rank", self.rank.is_some()),
            ("from", self.from.is_some()),
            ("to", self.to.is_some()),
            ("lane", self.lane.is_some()),
            ("segment", self.segment.is_some()),
            ("peer", self.peer.is_some()),
            ("notify", self.notify.is_some()),
        ];
        match keys.into_iter().find(|&(_, is_left)| is_left) {
            Some((key, _)) => Err(format!("this operation takes no \"{key}\" here")),
            None => Ok(made),
        }
    }
}

impl TryFrom<Object<Entry>> for InStep {
    type Error = String;

    fn try_from(Object(mut entry): Object<Entry>) -> Result<Self, String> {
        let step = match entry.op.0 {
            Verb::Copy | Verb::Reduce => Self(take(&mut entry.rank, "rank")?.0, entry.take_move()?),
            Verb::Signal => {
                let by = take(&mut entry.rank, "rank")?.0;
                Self(by, Move::signal(by, take(&mut entry.peer, "peer")?.0))
            }
            Verb::Join | Verb::Record | Verb::Wait => {
                return Err("steps have only copy, reduce and signal; the rest is added".into());
            }
        };
        entry.finish(step)
    }
}

impl TryFrom<Object<Entry>> for InProgram {
    type Error = String;

    fn try_from(Object(mut entry): Object<Entry>) -> Result<Self, String> {
        let op = match entry.op.0 {
            Verb::Copy | Verb::Reduce => Op::Move(Move {
                lane: or(entry.lane.take(), 0) as u8,
                segment: or(entry.segment.take(), 0) as u8,
                ..entry.take_move()?
            }),
            Verb::Join => Op::Join,
            Verb::Record => Op::Record {
                to: take(&mut entry.peer, "peer")?.0,
                notify: take(&mut entry.notify, "notify")?.0,
            },
            Verb::Wait => Op::Wait {
                from: take(&mut entry.peer, "peer")?.0,
                notify: take(&mut entry.notify, "notify")?.0,
            },
            Verb::Signal => return Err("programs signal with record and wait".into()),
        };
        entry.finish(Self(op))
    }
}

fn invalid((key, why): Excess) -> LoadError {
    FileError::new(FileErrorKind::Invalid, key, why).into()
}

pub(super) fn name_of(buffers: Buffers) -> &'static str {
    let entry = BUFFERS.into_iter().find(|&(kind, _)| kind == buffers);
    entry.map_or("", |(_, name)| name)
}

impl File {
    fn check(mut self) -> Result<CheckedPlan, LoadError> {
        let goal = Goal {
            collective: self.collective.0,
            ranks: self.ranks.0,
            root: or(self.root, 0),
        };
        let layout = Layout {
            goal,
            chunks_per_block: or(self.chunks_per_block, 1),
            segments: or(self.segments, 1),
        };
        match (self.steps.take(), self.programs.take()) {
            (Some(steps), None) => self.check_steps(layout, steps),
            (None, Some(programs)) => self.check_programs(layout, programs),
            _ => Err(invalid((
                "",
                "expected either \"steps\" or \"programs\"".into(),
            ))),
        }
    }

    fn check_steps(
        self,
        layout: Layout,
        steps: Vec<Vec<InStep>>,
    ) -> Result<CheckedPlan, LoadError> {
        let extras = [
            ("buffers", self.buffers.is_some()),
            ("segments", self.segments.is_some()),
            ("scratch_chunks", self.scratch_chunks.is_some()),
        ];
        if let Some((key, _)) = extras.into_iter().find(|&(_, is_there)| is_there) {
            return Err(invalid((
                key,
                "only a plan with \"programs\" has this key".into(),
            )));
        }
        limits::check_steps(steps.len()).map_err(invalid)?;
        let mut builder = Builder::new(&self.name, layout.goal.collective, layout.goal.ranks)
            .root(layout.goal.root)
            .chunks_per_block(layout.chunks_per_block);
        for moves in steps {
            moves
                .into_iter()
                .for_each(|InStep(by, step)| builder.add(by, step));
            builder.next_step();
        }
        builder.check_limits().map_err(invalid)?;
        Ok(builder.check()?)
    }

    fn check_programs(
        self,
        layout: Layout,
        programs: Vec<Vec<InProgram>>,
    ) -> Result<CheckedPlan, LoadError> {
        let scratch_chunks = or(self.scratch_chunks, 0);
        limits::check_head(&self.name, layout, scratch_chunks).map_err(invalid)?;
        let missing = || invalid(("", "a plan with \"programs\" needs \"buffers\"".into()));
        let buffers = match self.buffers.ok_or_else(missing)? {
            _ if layout.goal.collective == Collective::Barrier => Buffers::Plain,
            Word(buffers) => buffers,
        };
        let (found, ranks) = (programs.len(), layout.goal.ranks);
        if found != ranks as usize {
            let why = format!("found a list of {found}, expected one for each of {ranks} ranks");
            return Err(invalid(("programs", why)));
        }
        let ops = |program: Vec<InProgram>| program.into_iter().map(|op| op.0).collect();
        let plan = Plan::new(
            layout,
            scratch_chunks,
            programs.into_iter().map(ops).collect(),
        );
        let moves = plan.programs.iter().flatten().filter_map(Op::as_move);
        limits::check_moves("programs", moves, layout.segments).map_err(invalid)?;
        check::check_foreign(&plan, buffers)?;
        Ok(CheckedPlan::new(
            self.name.into(),
            Body::Programs(Arc::new(plan), buffers),
        ))
    }
}

fn parse(bytes: &[u8]) -> Result<File, FileError> {
    let Object::<Version>(version) = json::parse_as(bytes, MAX_FILE_MIB)?;
    let Whole(format_version) = version.format_version;
    if format_version != FORMAT_VERSION {
        let why = format!("found {format_version}, but this jumar reads version {FORMAT_VERSION}");
        return Err(FileError::new(
            FileErrorKind::WrongFormat,
            "format_version",
            why,
        ));
    }
    json::parse_as(bytes, MAX_FILE_MIB)
}

impl CheckedPlan {
    /// Reads a JSON plan of either form, and checks it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        let file = json::read(path, MAX_FILE_MIB).and_then(|bytes| parse(&bytes));
        file.map_err(LoadError::File)
            .and_then(File::check)
            .map_err(|error| match error {
                LoadError::File(error) => error.in_file(path).into(),
                violation => violation,
            })
    }

    /// As [`load`](Self::load), from a file's bytes.
    pub fn from_json(bytes: impl AsRef<[u8]>) -> Result<Self, LoadError> {
        parse(bytes.as_ref())?.check()
    }
}
