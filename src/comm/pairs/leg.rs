//! One end of one transfer.
//!
//! Both ends mail their type and count, and neither submits before it has seen the other's. The
//! data then crosses the receiver's staging area, whose two slots take turns: the receiver says
//! that a slot is free, the sender fills it and says so, and the receiver copies it out. A transfer
//! leaves no notify set, so the next needs to know nothing about it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};

use jumar_hal::diagnostics::{OpType, OperationRecord};
use jumar_hal::{ConnectionId, DataType, ErrorKind, Result, Span, Task};

use super::arguments::{Transfer, Way};
use crate::comm::bootstrap::Topic;
use crate::comm::links::{Item, Links, Need, STAGING, Scope};
use crate::comm::member::Member;
use crate::plan::{Notify, Rank};
use crate::{Collective, lock};

const SLOTS: u64 = 2;
const MIN_PIECE_BYTES: u64 = 1024;
/// The staging areas for up to this many peers are together as large as the communicator's.
const MAX_SHARES: u64 = 32;
/// Follows the classes of topics that links use.
const NOTES: u32 = 0x100;

/// Transfers are numbered, and have their links, apart from those of the other series.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Series {
    Sends,
    AllToAllV,
}

pub(super) struct Leg {
    series: Series,
    /// Among the sends of the ordered pair, or among the collectives.
    pub(super) number: u64,
    pub(super) way: Way,
    pub(super) peer: Rank,
    dtype: DataType,
    span: Span,
    is_agreed: AtomicBool,
    tasks: OnceLock<Box<[Task]>>,
}

pub(super) fn piece_bytes(member: &Member) -> u64 {
    let shares = (member.topology.ranks() as u64).min(MAX_SHARES);
    let piece = member.terms.staging_bytes / shares / SLOTS;
    (piece - piece % MIN_PIECE_BYTES).max(MIN_PIECE_BYTES)
}

/// The size of the staging area for what one peer sends.
pub(in crate::comm) fn staging_bytes(member: &Member) -> u64 {
    SLOTS * piece_bytes(member)
}

fn notify(slot: u64) -> Notify {
    Notify::Early(slot as u32)
}

impl Leg {
    pub(super) fn new(series: Series, number: u64, transfer: &Transfer<'_>) -> Self {
        Self {
            series,
            number,
            way: transfer.way,
            peer: transfer.peer as Rank,
            dtype: transfer.data.dtype(),
            span: transfer.data.span(),
            is_agreed: AtomicBool::new(false),
            tasks: OnceLock::new(),
        }
    }

    pub(super) fn key(&self) -> (Way, Rank) {
        (self.way, self.peer)
    }

    /// The sender and the receiver.
    fn ends(&self, member: &Member) -> [Rank; 2] {
        match self.way {
            Way::Send => [member.rank, self.peer],
            Way::Recv => [self.peer, member.rank],
        }
    }

    /// How messages name the transfer.
    pub(super) fn title(&self, member: &Member) -> String {
        let ([from, to], number) = (self.ends(member), self.number);
        let call = match self.series {
            Series::Sends => "send".into(),
            Series::AllToAllV => Collective::AllToAllV.to_string(),
        };
        format!("{call} #{number} from rank {from} to rank {to}")
    }

    /// Fills in the record of a call that is this transfer alone.
    pub(super) fn describe(&self, record: &mut OperationRecord) {
        record.op_type = Some([OpType::Send, OpType::Recv][self.way as usize]);
        record.spans[self.way as usize] = Some(self.span);
        (record.dtype, record.peer) = (Some(self.dtype), self.peer);
        record.count = self.span.len / self.dtype.size();
    }

    fn scope(&self, member: &Member) -> Scope {
        let [from, to] = self.ends(member);
        1 + 2 * self.series as Scope + Scope::from(from > to)
    }

    fn topic(&self, member: &Member) -> Topic {
        Topic::new(NOTES, self.number as u32).within(self.scope(member))
    }

    /// The count, then the type.
    fn note(&self) -> Vec<u8> {
        let count = self.span.len / self.dtype.size();
        [&count.to_le_bytes()[..], &[self.dtype as u8]].concat()
    }

    /// Tells the other end what this one expects.
    pub(super) fn post(&self, member: &Member) {
        (member.bootstrap).send(self.peer, self.topic(member), self.note());
    }

    /// Whether the other end is known to have made the same call.
    pub(super) fn is_agreed(&self) -> bool {
        self.is_agreed.load(Relaxed)
    }

    /// The tasks, once `poll` was ready.
    pub(super) fn tasks(&self) -> Option<&[Task]> {
        self.tasks.get().map(|tasks| &**tasks)
    }

    pub(super) fn connection(&self) -> Option<ConnectionId> {
        self.tasks()?.iter().find_map(Task::connection)
    }

    /// Ready once the two ends agree and are linked.
    pub(super) fn poll(&self, member: &Member) -> Poll<Result<&[Task]>> {
        if let Some(tasks) = self.tasks() {
            return Poll::Ready(Ok(tasks));
        }
        if let Some(cause) = member.bootstrap.failure() {
            return Poll::Ready(Err(cause));
        }
        let titled = |error: jumar_hal::Error| error.context(self.title(member));
        if !self.is_agreed() {
            ready!(self.poll_note(member)).map_err(titled)?;
            self.is_agreed.store(true, Relaxed);
        }
        let mut tasks = Vec::new();
        if self.span.len > 0 {
            let mut links = lock(&member.links);
            let links = links.channel(self.peer, self.scope(member));
            let linked = ready!(links.poll_needs(member, &mut self.needs()));
            let written = linked.and_then(|()| self.write_tasks(member, links, &mut tasks));
            written.map_err(|error| member.bootstrap.failure().unwrap_or_else(|| titled(error)))?;
        }
        Poll::Ready(Ok(self.tasks.get_or_init(|| tasks.into())))
    }

    fn poll_note(&self, member: &Member) -> Poll<Result<()>> {
        let (peer, topic) = (self.peer, self.topic(member));
        // Asked first, since the note may come just before the closing.
        let has_closed = member.bootstrap.has_closed(peer);
        match member.bootstrap.receive(peer, topic) {
            Some(theirs) => Poll::Ready(self.compare(member, theirs)),
            None if has_closed => {
                let error = format!("rank {peer} left the communicator without calling it");
                let error = ErrorKind::Aborted.because(error);
                Poll::Ready(Err(error.with_rank(peer as usize)))
            }
            None => Poll::Pending,
        }
    }

    fn compare(&self, member: &Member, theirs: Vec<u8>) -> Result<()> {
        let mut notes = [self.note(), theirs];
        if notes[0] == notes[1] {
            return Ok(());
        }
        notes.rotate_left(self.way as usize);
        let [sent, due] = notes.map(|note| {
            let (count, [dtype]) = note.split_first_chunk()? else {
                return None;
            };
            let dtype = DataType::ALL.get(usize::from(*dtype))?;
            Some([dtype.to_string(), u64::from_le_bytes(*count).to_string()])
        });
        let (sent, due) = sent.zip(due).ok_or_else(|| {
            ErrorKind::Network.because(format_args!("rank {} sent a malformed note", self.peer))
        })?;
        let (field, [from, to]) = (usize::from(sent[0] == due[0]), self.ends(member));
        let (name, sent, due) = (["type", "count"][field], &sent[field], &due[field]);
        let error = format!("the {name} differs: rank {from} has {sent}; rank {to} has {due}");
        let error = ErrorKind::Mismatch.because(error);
        Err(error.with_rank(from as usize).with_peer(to as usize))
    }

    fn needs(&self) -> Vec<Need> {
        let (peer, staging) = (self.peer, Item::Window(STAGING));
        let mut needs = vec![match self.way {
            Way::Send => Need::Take(peer, staging),
            Way::Recv => Need::Give(peer, staging),
        }];
        for item in (0..SLOTS).map(|slot| Item::Notify(notify(slot))) {
            needs.extend([Need::Give(peer, item), Need::Take(peer, item)]);
        }
        needs
    }

    fn write_tasks(&self, member: &Member, links: &mut Links, tasks: &mut Vec<Task>) -> Result<()> {
        let (peer, piece, timeout) = (self.peer, piece_bytes(member), member.timeout);
        let (via, pieces) = (links.via(peer)?.id, self.span.len.div_ceil(piece));
        let free = |links: &Links, index: u64| {
            let notify = links.notify_at(peer, notify(index % SLOTS))?;
            Result::<_>::Ok(Task::Signal { via, notify })
        };
        if self.way == Way::Recv {
            for index in 0..pieces.min(SLOTS) {
                tasks.push(free(links, index)?);
            }
        }
        for index in 0..pieces {
            let (slot, at) = (index % SLOTS, index * piece);
            let (data, len) = (self.span.addr.offset(at), piece.min(self.span.len - at));
            tasks.push(Task::Wait {
                notify: links.notify_from(peer, notify(slot))?,
                timeout,
            });
            tasks.push(match self.way {
                Way::Send => Task::Write {
                    via,
                    from: data.span(len),
                    to: links.window_of(peer, STAGING)?.offset(slot * piece),
                    reduce: None,
                    then: Some(links.notify_at(peer, notify(slot))?),
                },
                Way::Recv => Task::Copy {
                    from: links.staging(member)?.offset(slot * piece).span(len),
                    to: data,
                    reduce: None,
                },
            });
            if self.way == Way::Recv && index + SLOTS < pieces {
                tasks.push(free(links, index)?);
            }
        }
        Ok(())
    }
}
