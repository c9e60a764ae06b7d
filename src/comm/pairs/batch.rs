//! The transfers of one call, on their way through a stream's backlog.
//!
//! Sends and receives never share a lane. Peers that share one take turns by distance, which both
//! ends of a transfer see alike. So of all unfinished transfers of batches that meet, the one with
//! the least distance is next at both its ends, and they cannot deadlock.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, ready};
use std::time::Duration;

use jumar_hal::diagnostics::{Awaited, Trail};
use jumar_hal::{Error, ErrorKind, MAX_SIDE_LANES, Operation, Result, Task};

use super::Fork;
use super::leg::Leg;
use crate::Collective;
use crate::comm::member::Member;
use crate::comm::signature::Signature;
use crate::comm::witness::record_of;
use crate::lock;

const LANES_PER_WAY: usize = MAX_SIDE_LANES / 2;

pub(super) struct Batch {
    member: Arc<Member>,
    /// What the board compares, if the batch is a collective. The ticket is then its number.
    collective: Option<Signature>,
    has_posted: AtomicBool,
    /// A transfer that is all there is to do. It runs on the caller's stream, in place of `main`.
    lone: Option<Leg>,
    main: Vec<Task>,
    lanes: Vec<Lane>,
}

struct Lane {
    start: [Task; 1],
    legs: Vec<Leg>,
    end: [Task; 1],
    _fork: Fork,
}

/// Deals legs that are sorted by way and distance to at most `width` lanes a way.
fn deal(legs: Vec<Leg>, width: usize) -> impl Iterator<Item = Vec<Leg>> {
    let mut lanes: [Vec<Vec<Leg>>; 2] = Default::default();
    let (mut last, mut turn) = (None, 0);
    for leg in legs {
        turn = match last.replace(leg.key()) {
            Some(last) if last == leg.key() => turn,
            Some((way, _)) if way == leg.way => (turn + 1) % width,
            _ => 0,
        };
        let lanes = &mut lanes[leg.way as usize];
        lanes.resize_with(lanes.len().max(turn + 1), Vec::new);
        lanes[turn].push(leg);
    }
    lanes.into_iter().flatten()
}

/// By address, since the legs to one peer have equal waits.
fn has_task(leg: &Leg, task: &Task) -> bool {
    let mut tasks = leg.tasks().into_iter().flatten();
    tasks.any(|it| ptr::eq(it, task))
}

impl Batch {
    pub(super) fn new(
        member: &Arc<Member>,
        collective: Option<Signature>,
        mut legs: Vec<Leg>,
        copies: &[Task],
        mut fork_of: impl FnMut(usize) -> Result<Fork>,
    ) -> Result<Self> {
        let is_lone = legs.len() == 1 && copies.is_empty();
        let lone = legs.pop_if(|_| is_lone);
        let width = match member.terms.algorithm {
            Some("pairwise") => 1,
            _ => LANES_PER_WAY,
        };
        // These waits are for work of this stream, whose own waits have their timeouts.
        let timeout = Duration::MAX;
        let (mut lanes, mut main, mut joins) = (Vec::new(), Vec::new(), Vec::new());
        for legs in deal(legs, width) {
            let fork = fork_of(lanes.len())?;
            let records = fork.each_ref().map(|it| Task::Record { notify: it.id() });
            let waits = fork.each_ref().map(|it| Task::Wait {
                notify: it.id(),
                timeout,
            });
            main.push(records[0]);
            joins.push(waits[1]);
            lanes.push(Lane {
                start: [waits[0]],
                legs,
                end: [records[1]],
                _fork: fork,
            });
        }
        main.extend(copies.iter().chain(&joins));
        Ok(Self {
            member: Arc::clone(member),
            collective,
            has_posted: AtomicBool::new(false),
            lone,
            main,
            lanes,
        })
    }

    fn legs(&self) -> impl Iterator<Item = &Leg> {
        let dealt = self.lanes.iter().flat_map(|lane| &lane.legs);
        self.lone.iter().chain(dealt)
    }

    fn poll_admitted(&self, number: u64) -> Poll<Result<()>> {
        let member = &self.member;
        if !self.has_posted.load(Relaxed) {
            ready!(match &self.collective {
                Some(signature) => member.poll_agreed(number, signature),
                None => member.poll_joined(),
            })?;
            self.legs().for_each(|leg| leg.post(member));
            self.has_posted.store(true, Relaxed);
        }
        match &self.lone {
            Some(leg) => leg.poll(member).map_ok(drop),
            None => Poll::Ready(Ok(())),
        }
    }

    /// Turns what has been pending for too long into an error.
    fn limit<T>(&self, number: u64, polled: Poll<Result<T>>, waited: Duration) -> Result<Poll<T>> {
        let timeout = self.member.timeout;
        if polled.is_pending() && waited > timeout {
            let error = format_args!("it could not start within {timeout:?}");
            return Err(self.explain(number, ErrorKind::Timeout.because(error), None));
        }
        Ok(polled?)
    }

    fn title(&self, number: u64) -> String {
        let title = self.collective.map(|signature| signature.title(number));
        title.unwrap_or_else(|| Collective::SendRecv.to_string())
    }
}

impl Operation for Batch {
    fn admit(&self, number: u64, waited: Option<Duration>) -> Result<Poll<()>> {
        self.limit(
            number,
            self.poll_admitted(number),
            waited.unwrap_or_default(),
        )
    }

    fn tasks(&self) -> &[Task] {
        let lone = self.lone.as_ref().and_then(Leg::tasks);
        lone.unwrap_or(&self.main)
    }

    fn side_lanes(&self) -> usize {
        self.lanes.len()
    }

    fn side_tasks(&self, _number: u64, lane: usize, _waited: Duration) -> Result<Poll<&[Task]>> {
        Ok(Poll::Ready(&self.lanes[lane].start))
    }

    /// Each leg is a sequel, since its peer may call only when the leg before it has finished.
    fn side_sequel(
        &self,
        number: u64,
        lane: usize,
        index: usize,
        waited: Duration,
    ) -> Result<Poll<Option<&[Task]>>> {
        let Lane { legs, end, .. } = &self.lanes[lane];
        match legs.get(index) {
            Some(leg) => self.limit(number, leg.poll(&self.member).map_ok(Some), waited),
            None => Ok(Poll::Ready((index == legs.len()).then_some(end))),
        }
    }

    fn doomed(&self, number: u64) -> Option<Error> {
        let bootstrap = &self.member.bootstrap;
        self.member.failure().or_else(|| {
            let rank = self
                .collective
                .and_then(|_| bootstrap.left_before(number))?;
            let title = self.title(number);
            let error = format!("{title}: rank {rank} left the communicator without calling it");
            Some(ErrorKind::Aborted.because(error).with_rank(rank as usize))
        })
    }

    fn explain(&self, number: u64, error: Error, task: Option<&Task>) -> Error {
        let (member, rank) = (&self.member, self.member.rank as usize);
        let via = error.fault().and_then(|fault| fault.connection);
        let has_failed = |leg: &&Leg| match (via, task) {
            (Some(_), _) => leg.connection() == via,
            (None, Some(task)) => has_task(leg, task),
            (None, None) => false,
        };
        let is_timeout = error.kind() == ErrorKind::Timeout;
        let is_waiting = |leg: &&Leg| is_timeout && leg.tasks().is_none();
        let mut waiting = self.legs().filter(is_waiting);
        let waiting = || waiting.next().filter(|_| self.has_posted.load(Relaxed));
        let Some(leg) = self.legs().find(has_failed).or_else(waiting) else {
            let title = self.title(number);
            let error = error.context(format_args!("{title}: rank {rank}"));
            return error.with_rank(rank);
        };
        let (title, peer) = (leg.title(member), leg.peer as usize);
        if is_timeout {
            let deed = if leg.is_agreed() { "got to" } else { "called" };
            let cause = format_args!("{title}: rank {peer} has not {deed} it; rank {rank} waited");
            return error.context(cause).with_rank(peer);
        }
        let link = title + &member.ports_to(leg.peer);
        error.context(link).with_rank(rank).with_peer(peer)
    }

    fn awaits(&self, number: u64, task: Option<&Task>) -> Option<Vec<Awaited>> {
        let member = &self.member;
        if !self.has_posted.load(Relaxed) {
            return member.awaits_in(number, self.collective?.title(number), None);
        }
        let is_held = |leg: &&Leg| match task {
            Some(task) => has_task(leg, task),
            None => leg.tasks().is_none(),
        };
        let dealt = self
            .lanes
            .iter()
            .filter_map(|lane| lane.legs.iter().find(is_held));
        let held = self.lone.iter().filter(is_held).chain(dealt);
        let awaited = held.map(|leg| member.awaits(leg.title(member), vec![leg.peer]));
        (awaited.collect::<Option<Vec<_>>>()).filter(|all| task.is_some() || !all.is_empty())
    }

    fn trail(&self) -> Arc<Trail> {
        let mut record = record_of(
            self.collective
                .map_or(Collective::SendRecv, |_| Collective::AllToAllV),
        );
        record.algorithm = "direct".into();
        if let Some(leg) = self.lone.as_ref().filter(|_| self.collective.is_none()) {
            leg.describe(&mut record);
        }
        self.member.trail(self.tasks(), record)
    }

    fn abandon(&self, _number: u64, cause: &Error) -> Result<()> {
        // The cause is posted first, since peers that touch this rank afterwards will fault.
        self.member.bootstrap.fail(cause);
        match lock(&self.member.links).revoke() {
            // Peers reach only staging areas, which the exports keep alive.
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            revoked => revoked,
        }
    }
}
