//! Plans from JSON.
//!
//! A file is parsed straight into these types: as a tree of values, a plan for thousands of ranks
//! would take gigabytes.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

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
#[serde(expecting = "a JSON object")]
struct Version {
    format_version: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct File {
    #[serde(rename = "format_version")]
    _version: IgnoredAny,
    name: String,
    collective: String,
    ranks: u32,
    root: Option<u32>,
    chunks_per_block: Option<u32>,
    steps: Option<Vec<Vec<InStep>>>,
    buffers: Option<String>,
    segments: Option<u32>,
    scratch_chunks: Option<u32>,
    programs: Option<Vec<Vec<InProgram>>>,
}

/// An operation of either form, before it is known to have the right keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an operation, as a JSON object")]
struct Entry {
    op: Verb,
    rank: Option<Rank>,
    from: Option<End>,
    to: Option<End>,
    lane: Option<u8>,
    segment: Option<u8>,
    peer: Option<Rank>,
    #[serde(default, with = "notify")]
    notify: Option<Notify>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Copy,
    Reduce,
    Signal,
    Join,
    Record,
    Wait,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with rank, buffer and chunk"
)]
struct End {
    rank: Rank,
    #[serde(with = "AreaName")]
    buffer: Area,
    chunk: u32,
    count: Option<u32>,
}

#[derive(Deserialize)]
#[serde(remote = "Area", rename_all = "lowercase")]
enum AreaName {
    Input,
    Output,
    Scratch,
}

mod notify {
    use serde::de::{Deserialize, Deserializer, Error, Unexpected};

    use super::Notify;

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Option<Notify>, D::Error> {
        let text = String::deserialize(from)?;
        let notify = match text.split_once('-') {
            Some(("early", index)) => index.parse().ok().map(Notify::Early),
            Some(("late", index)) => index.parse().ok().map(Notify::Late),
            _ => None,
        };
        let expected = "a notify such as \"early-0\" or \"late-1\"";
        notify
            .map(Some)
            .ok_or_else(|| Error::invalid_value(Unexpected::Str(&text), &expected))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Entry")]
struct InStep(Rank, Move);

#[derive(Deserialize)]
#[serde(try_from = "Entry")]
struct InProgram(Op);

fn take<T>(field: &mut Option<T>, key: &str) -> Result<T, String> {
    field
        .take()
        .ok_or_else(|| format!("this operation needs \"{key}\""))
}

impl Entry {
    fn take_move(&mut self) -> Result<Move, String> {
        let chunks = |end: End| Chunks {
            len: end.count.unwrap_or(1),
            ..end.buffer.at(end.rank, end.chunk)
        };
        let (from, to) = (take(&mut self.from, "from")?, take(&mut self.to, "to")?);
        Ok(Move::new(chunks(from), chunks(to), self.op == Verb::Reduce))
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

impl TryFrom<Entry> for InStep {
    type Error = String;

    fn try_from(mut entry: Entry) -> Result<Self, String> {
        let step = match entry.op {
            Verb::Copy | Verb::Reduce => Self(take(&mut entry.rank, "rank")?, entry.take_move()?),
            Verb::Signal => {
                let by = take(&mut entry.rank, "rank")?;
                Self(by, Move::signal(by, take(&mut entry.peer, "peer")?))
            }
            Verb::Join | Verb::Record | Verb::Wait => {
                return Err("steps have only copy, reduce and signal; the rest is added".into());
            }
        };
        entry.finish(step)
    }
}

impl TryFrom<Entry> for InProgram {
    type Error = String;

    fn try_from(mut entry: Entry) -> Result<Self, String> {
        let op = match entry.op {
            Verb::Copy | Verb::Reduce => Op::Move(Move {
                lane: entry.lane.take().unwrap_or(0),
                segment: entry.segment.take().unwrap_or(0),
                ..entry.take_move()?
            }),
            Verb::Join => Op::Join,
            Verb::Record => Op::Record {
                to: take(&mut entry.peer, "peer")?,
                notify: take(&mut entry.notify, "notify")?,
            },
            Verb::Wait => Op::Wait {
                from: take(&mut entry.peer, "peer")?,
                notify: take(&mut entry.notify, "notify")?,
            },
            Verb::Signal => return Err("programs signal with record and wait".into()),
        };
        entry.finish(Self(op))
    }
}

fn invalid((key, why): Excess) -> LoadError {
    FileError::new(FileErrorKind::Invalid, key, why).into()
}

fn one_of<T>(
    key: &'static str,
    word: &str,
    all: impl Iterator<Item = (T, &'static str)> + Clone,
) -> Result<T, LoadError> {
    let found = all.clone().find(|&(_, name)| name == word);
    found.map(|(item, _)| item).ok_or_else(|| {
        let names: Vec<_> = all.map(|(_, name)| name).collect();
        invalid((
            key,
            format!(
                "found {}, expected one of {}",
                json::quote(word),
                names.join(", ")
            ),
        ))
    })
}

pub(super) fn name_of(buffers: Buffers) -> &'static str {
    let entry = BUFFERS.into_iter().find(|&(kind, _)| kind == buffers);
    entry.map_or("", |(_, name)| name)
}

impl File {
    fn check(mut self) -> Result<CheckedPlan, LoadError> {
        let planned = Collective::ALL.iter().map(|&one| (one, one.name()));
        let goal = Goal {
            collective: one_of("collective", &self.collective, planned)?,
            ranks: self.ranks,
            root: self.root.unwrap_or(0),
        };
        let layout = Layout {
            goal,
            chunks_per_block: self.chunks_per_block.unwrap_or(1),
            segments: self.segments.unwrap_or(1),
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
        let scratch_chunks = self.scratch_chunks.unwrap_or(0);
        limits::check_head(&self.name, layout, scratch_chunks).map_err(invalid)?;
        let missing = || invalid(("", "a plan with \"programs\" needs \"buffers\"".into()));
        let buffers = match one_of(
            "buffers",
            &self.buffers.ok_or_else(missing)?,
            BUFFERS.into_iter(),
        )? {
            _ if layout.goal.collective == Collective::Barrier => Buffers::Plain,
            buffers => buffers,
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
    let Version { format_version } = json::parse_as(bytes, MAX_FILE_MIB)?;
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
