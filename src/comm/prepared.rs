//! A checked call on its way through a stream's backlog. Repeats of the call share it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, ready};
use std::time::Duration;

use jumar_hal::diagnostics::{Awaited, Party, Trail};
use jumar_hal::{Error, ErrorKind, Operation, Result, Task};

use super::Engine;
use super::ccu::{Launches, Seat};
use super::links::Need;
use super::lower::{Lanes, Lowering, OwnBuffers};
use super::member::Member;
use super::signature::{CallFacts, Signature};
use super::window::Registration;
use crate::choice::Choice;
use crate::lock;
use crate::plan::Buffers;
use crate::topology::id_ranges;

pub(super) struct Prepared {
    member: Arc<Member>,
    signature: Signature,
    facts: CallFacts,
    /// `None` when there are no elements, or only a kernel may run.
    choice: Option<Choice>,
    /// It runs in place of the plan, if all ranks have a share of the CCU.
    launches: Option<Launches>,
    own: OwnBuffers,
    _windows: [Option<Arc<Registration>>; 2],
    tasks: OnceLock<Lanes>,
    setup: Mutex<Setup>,
    trail: OnceLock<Arc<Trail>>,
}

#[derive(Default)]
struct Setup {
    /// Calls that the board has passed, and that now wait for links.
    agreed: BTreeSet<u64>,
    /// What the links still lack, once that has been worked out.
    needs: Option<Vec<Need>>,
}

impl Prepared {
    pub(super) fn new(
        member: &Arc<Member>,
        facts: CallFacts,
        (launches, choice): (Option<Launches>, Option<Choice>),
        own: OwnBuffers,
        windows: [Option<Arc<Registration>>; 2],
    ) -> Self {
        Self {
            member: Arc::clone(member),
            signature: facts.signature(),
            facts,
            choice,
            launches,
            own,
            _windows: windows,
            tasks: OnceLock::new(),
            setup: Mutex::default(),
            trail: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn launches(&self) -> Option<&Launches> {
        self.launches.as_ref()
    }

    /// The algorithm that runs, and on what.
    pub(super) fn method(&self) -> (&str, Engine) {
        let plan = self.algorithm().map(|name| &**name);
        (self.member).method(plan, self.launches().map(Launches::kind))
    }

    /// The plan's, if there is one.
    #[inline]
    pub(super) fn algorithm(&self) -> Option<&Arc<str>> {
        self.choice.as_ref().map(|choice| &choice.algorithm)
    }

    /// The board comes first: ranks that disagree would wait for different links for ever.
    #[inline(never)]
    fn poll_setup(&self, number: u64) -> Poll<Result<()>> {
        let mut setup = lock(&self.setup);
        if !setup.agreed.contains(&number) {
            ready!(self.member.poll_agreed(number, &self.signature))?;
            setup.agreed.insert(number);
        }
        if self.tasks.get().is_none() {
            let tasks = ready!(self.poll_tasks(&mut setup.needs));
            let tasks = tasks.map_err(|error| self.explain(number, error, None))?;
            self.tasks.get_or_init(|| tasks);
            let (rank, (algorithm, engine)) = (self.member.rank, self.method());
            tracing::debug!(rank, algorithm, %engine, "planned {}", self.signature.title(number));
        }
        setup.agreed.remove(&number);
        Poll::Ready(Ok(()))
    }

    fn poll_tasks(&self, needs: &mut Option<Vec<Need>>) -> Poll<Result<Lanes>> {
        if let (Some(launches), Some(seat), [Some(input), Some(output)]) =
            (&self.launches, &self.member.ccu, self.own.spans)
            && let Some(lanes) = ready!(launches.poll_tasks((&self.member, seat), [input, output]))?
        {
            return Poll::Ready(Ok(lanes));
        }
        let Some(choice) = &self.choice else {
            return Poll::Ready(Ok(Lanes::default()));
        };
        let lowering = Lowering::new(&self.member, &self.facts, choice, &self.own);
        let mut links = lock(&self.member.links);
        ready!(links.poll_needs(&self.member, needs.get_or_insert_with(|| lowering.needs())))?;
        Poll::Ready(lowering.tasks(&mut links))
    }
}

impl Operation for Prepared {
    fn admit(&self, number: u64, waited: Option<Duration>) -> Result<Poll<()>> {
        let polled = match (waited, self.tasks.get()) {
            (None, Some(_)) => self.member.poll_agreed(number, &self.signature),
            _ => self.poll_setup(number),
        };
        let timeout = self.member.timeout;
        if polled.is_pending() && waited.is_some_and(|waited| waited > timeout) {
            let error =
                ErrorKind::Timeout.because(format_args!("it could not start within {timeout:?}"));
            return Err(self.explain(number, error, None));
        }
        Ok(polled?)
    }

    #[inline]
    fn tasks(&self) -> &[Task] {
        self.tasks.get().map_or(&[], |lanes| &lanes.main)
    }

    #[inline]
    fn side_lanes(&self) -> usize {
        self.tasks.get().map_or(0, |lanes| lanes.sides.len())
    }

    fn shares_lane_notifies(&self) -> bool {
        self.side_lanes() > 0
    }

    fn side_tasks(&self, _number: u64, lane: usize, _waited: Duration) -> Result<Poll<&[Task]>> {
        let tasks = self.tasks.get().and_then(|lanes| lanes.sides.get(lane));
        Ok(Poll::Ready(tasks.map_or(&[], Vec::as_slice)))
    }

    fn doomed(&self, number: u64) -> Option<Error> {
        let bootstrap = &self.member.bootstrap;
        self.member.failure().or_else(|| {
            let (rank, title) = (
                bootstrap.left_before(number)? as usize,
                self.signature.title(number),
            );
            let error = format!("{title}: rank {rank} left the communicator without calling it");
            Some(ErrorKind::Aborted.because(error).with_rank(rank))
        })
    }

    fn explain(&self, number: u64, error: Error, task: Option<&Task>) -> Error {
        let (member, rank) = (&self.member, self.member.rank as usize);
        let title = self.signature.title(number);
        if error.kind() == ErrorKind::Timeout {
            let (number, absent) = member.bootstrap.absent(number);
            if let Some(&first) = absent.first() {
                let (ranks, have) = if absent.len() == 1 {
                    ("rank", "has")
                } else {
                    ("ranks", "have")
                };
                let absent =
                    id_ranges(&absent.iter().map(|&rank| rank as usize).collect::<Vec<_>>());
                let missed = match number {
                    0 => "joined".into(),
                    1 => "reached call #1".into(),
                    _ => format!("reached call #{number} (last call: #{})", number - 1),
                };
                let cause = format_args!(
                    "{title}: {ranks} {absent} {have} not {missed}; rank {rank} waited"
                );
                return error.context(cause).with_rank(first as usize);
            }
        }
        let reported = error.fault().and_then(|fault| fault.connection);
        let via = reported.or(task.and_then(Task::connection));
        let is_read = matches!(task, Some(Task::Read { .. }));
        let way = if is_read { ", reading" } else { "" };
        let peer = via.and_then(|via| lock(&member.links).peer_of(via));
        let awaited = task.filter(|task| matches!(task, Task::Wait { .. }));
        if let Some((peer, _)) = awaited
            .filter(|_| peer.is_none())
            .and_then(|it| member.peer(it))
        {
            let wait = format_args!("{title}: rank {rank} waited for rank {peer}");
            return error.context(wait).with_rank(rank).with_peer(peer as usize);
        }
        match peer.or_else(|| {
            self.launches()?
                .peer_in(member.ccu.as_ref()?, error.fault()?.status)
        }) {
            Some(peer) => {
                let ports = member.ports_to(peer);
                let link = format_args!("{title}: rank {rank} to rank {peer}{ports}{way}");
                error.context(link).with_peer(peer as usize)
            }
            None => error.context(format_args!("{title}: rank {rank}")),
        }
        .with_rank(rank)
    }

    fn awaits(&self, number: u64, task: Option<&Task>) -> Option<Vec<Awaited>> {
        (self.member).awaits_in(number, self.signature.title(number), task)
    }

    fn trail(&self) -> Arc<Trail> {
        Arc::clone(self.trail.get_or_init(|| {
            let mut record = self.facts.record();
            record.algorithm = self.method().0.into();
            record.spans = self.own.spans;
            self.member.trail(self.tasks(), record)
        }))
    }

    fn abandon(&self, _number: u64, cause: &Error) -> Result<()> {
        // The cause is posted first, since peers that touch this rank afterwards will fault.
        self.member.bootstrap.fail(cause);
        let revoked = lock(&self.member.links).revoke();
        self.member.ccu.as_ref().map_or(Ok(()), Seat::cut_off)?;
        // A peer touches the caller's buffers only if they are registered, and after this call has
        // signalled it, or through a channel of the CCU. All else that it can reach is kept alive by
        // the exports themselves.
        let is_exposed = self.facts.buffers != Buffers::Plain && !self.tasks().is_empty();
        match revoked {
            Err(error) if error.kind() == ErrorKind::Unsupported && !is_exposed => Ok(()),
            revoked => revoked,
        }
    }
}
