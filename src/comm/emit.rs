//! Transfers and signals, as the tasks that this device and its links can run.

use std::time::Duration;

use jumar_hal::{
    Capabilities, DeviceAddr, ErrorKind, PathCapabilities, PathKind, Reduction, RemoteAddr, Result,
    Task,
};

use super::links::{BOUNCE_BYTES, Links, Via};
use super::member::Member;
use crate::plan::{MAX_LANES, Notify, Rank};

/// A side lane waits for its start behind all earlier work of the stream, and is then as long as
/// its transfers. Whatever could hold it up has a timeout of its own, which ends the lanes too.
const LANE_TIMEOUT: Duration = Duration::MAX;

/// The tasks of one call.
#[derive(Default)]
pub(super) struct Lanes {
    pub(super) main: Vec<Task>,
    pub(super) sides: Vec<Vec<Task>>,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Local(DeviceAddr),
    Remote(Via, RemoteAddr),
}

pub(super) struct Emitter<'a> {
    member: &'a Member,
    pub(super) links: &'a mut Links,
    capabilities: &'a Capabilities,
    lanes: Lanes,
    /// The transfers since the last join, by the plan's lanes.
    run: [Strand; MAX_LANES as usize],
}

#[derive(Default)]
struct Strand {
    tasks: Vec<Task>,
    /// Whether it uses what only one lane may: a network connection, or the bounce buffer.
    needs_main: bool,
}

impl Place {
    pub(super) fn offset(self, bytes: u64) -> Self {
        match self {
            Self::Local(addr) => Self::Local(addr.offset(bytes)),
            Self::Remote(via, addr) => Self::Remote(via, addr.offset(bytes)),
        }
    }
}

impl<'a> Emitter<'a> {
    pub(super) fn new(member: &'a Member, links: &'a mut Links) -> Self {
        Self {
            member,
            links,
            capabilities: &member.npu.info().capabilities,
            lanes: Lanes::default(),
            run: Default::default(),
        }
    }

    /// The tasks up to the last join.
    pub(super) fn finish(self) -> Lanes {
        self.lanes
    }

    /// Ends a run of transfers. The main lane starts the side lanes, does its own part, and waits
    /// for theirs.
    pub(super) fn join(&mut self) -> Result<()> {
        let (mut own, mut joins) = (Vec::new(), Vec::new());
        let has_main = self.run.iter().any(|strand| strand.needs_main);
        for strand in self
            .run
            .iter_mut()
            .filter(|strand| !strand.tasks.is_empty())
        {
            let Strand {
                mut tasks,
                needs_main,
            } = std::mem::take(strand);
            if needs_main || (!has_main && own.is_empty()) {
                own.append(&mut tasks);
                continue;
            }
            let lane = joins.len();
            let [start, end] = self.links.lane_notifies(self.member, lane)?;
            let Lanes { main, sides } = &mut self.lanes;
            sides.resize_with(sides.len().max(lane + 1), Vec::new);
            main.push(Task::Record { notify: start });
            sides[lane].push(Task::Wait {
                notify: start,
                timeout: LANE_TIMEOUT,
            });
            sides[lane].append(&mut tasks);
            sides[lane].push(Task::Record { notify: end });
            joins.push(Task::Wait {
                notify: end,
                timeout: LANE_TIMEOUT,
            });
        }
        self.lanes.main.extend(own.into_iter().chain(joins));
        Ok(())
    }

    /// Adds a task that needs no link.
    pub(super) fn push(&mut self, lane: usize, task: Task) {
        self.run[lane].tasks.push(task);
    }

    pub(super) fn wait(&mut self, peer: Rank, notify: Notify) -> Result<()> {
        self.join()?;
        let (notify, timeout) = (self.links.notify_from(peer, notify)?, self.member.timeout);
        self.lanes.main.push(Task::Wait { notify, timeout });
        Ok(())
    }

    pub(super) fn signal(&mut self, peer: Rank, notify: Notify) -> Result<()> {
        self.join()?;
        let (via, notify) = (
            self.links.via(peer)?.id,
            self.links.notify_at(peer, notify)?,
        );
        match self.lanes.main.last_mut() {
            Some(Task::Write {
                via: last,
                then: then @ None,
                ..
            }) if *last == via => *then = Some(notify),
            _ => self.lanes.main.push(Task::Signal { via, notify }),
        }
        Ok(())
    }

    pub(super) fn transfer(
        &mut self,
        lane: usize,
        from: Place,
        to: Place,
        len: u64,
        reduce: Option<Reduction>,
    ) -> Result<()> {
        let path =
            |via: Via| -> PathCapabilities { self.capabilities.path(via.kind).unwrap_or_default() };
        let (task, able) = match (from, to) {
            // The call is in place.
            (Place::Local(from), Place::Local(to)) if from == to => return Ok(()),
            (Place::Local(from), Place::Local(to)) => {
                let from = from.span(len);
                (
                    Task::Copy { from, to, reduce },
                    self.capabilities.copy_reduces,
                )
            }
            (Place::Remote(via, from), Place::Local(to)) => {
                let to = to.span(len);
                (
                    Task::Read {
                        via: via.id,
                        from,
                        to,
                        reduce,
                    },
                    path(via).read_reduces,
                )
            }
            (Place::Local(from), Place::Remote(via, to)) => {
                let (from, then) = (from.span(len), None);
                (
                    Task::Write {
                        via: via.id,
                        from,
                        to,
                        reduce,
                        then,
                    },
                    path(via).write_reduces,
                )
            }
            (Place::Remote(..), Place::Remote(..)) => {
                return Err(ErrorKind::Internal.because("a plan moves data between two peers"));
            }
        };
        let is_network =
            |place| matches!(place, Place::Remote(via, _) if via.kind != PathKind::Mapped);
        self.run[lane].needs_main |= is_network(from) || is_network(to);
        match (reduce.filter(|&reduction| !able.contains(reduction)), to) {
            (None, _) => self.run[lane].tasks.push(task),
            (Some(reduction), Place::Local(to)) => {
                self.reduce_indirectly(lane, from, to, len, reduction)?
            }
            (Some(reduction), Place::Remote(..)) => {
                return Err(ErrorKind::Unsupported
                    .because(format_args!("the plan reduces into a peer's memory, which this link cannot with {reduction}; have the owner of the destination issue the reduce")));
            }
        }
        Ok(())
    }

    /// Fetches a peer's data first, and leaves to the host what the copy engine cannot reduce.
    fn reduce_indirectly(
        &mut self,
        lane: usize,
        from: Place,
        to: DeviceAddr,
        len: u64,
        reduction: Reduction,
    ) -> Result<()> {
        self.run[lane].needs_main = true;
        for at in (0..len).step_by(BOUNCE_BYTES as usize) {
            let (len, to) = (BOUNCE_BYTES.min(len - at), to.offset(at));
            let from = match from.offset(at) {
                Place::Local(from) => from.span(len),
                remote => {
                    let bounce = self.links.bounce(self.member)?;
                    self.transfer(lane, remote, Place::Local(bounce), len, None)?;
                    bounce.span(len)
                }
            };
            if self.capabilities.copy_reduces.contains(reduction) {
                let reduce = Some(reduction);
                self.run[lane].tasks.push(Task::Copy { from, to, reduce });
            } else {
                self.run[lane].tasks.extend(
                    self.links
                        .host_reduce(self.member)?
                        .tasks(from, to, reduction),
                );
            }
        }
        Ok(())
    }
}
