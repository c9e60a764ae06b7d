//! What a rank tells diagnostics: who it is, whom it waits for, and what its tasks belong to.

use std::fmt::Arguments;
use std::sync::Arc;

use jumar_hal::diagnostics::{Awaited, OpType, OperationRecord, Party, Place, Trail};
use jumar_hal::{Error, ErrorKind, PathKind, Result, Task};

use super::member::Member;
use super::signature::CallFacts;
use crate::plan::Rank;
use crate::{Collective, lock};

/// Reports cut a communicator's name to this many bytes.
const MAX_NAME_BYTES: usize = 64;

/// What reports call a communicator.
pub(super) struct Name {
    pub(super) given: Option<String>,
    /// Among the communicators of its device.
    pub(super) number: u32,
}

impl Name {
    pub(super) fn title(&self) -> String {
        let name = self.quoted().unwrap_or_else(|| self.number.to_string());
        format!("communicator {name}")
    }

    fn quoted(&self) -> Option<String> {
        let name = self.given.as_ref()?;
        Some(format!(
            "{:?}",
            &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
        ))
    }

    /// Says which communicator `cause` is about, and so whose ranks it counts. That is plain for a
    /// device's first, unless it was given a name. A deadlock names all its communicators itself.
    #[cold]
    pub(super) fn sign(&self, cause: Error) -> Error {
        match cause.kind() == ErrorKind::Deadlock || (self.given.is_none() && self.number == 1) {
            true => cause,
            false => cause.context(self.title()),
        }
    }
}

impl Party for Member {
    fn place(&self) -> Option<Place> {
        Some(Place {
            group: self.bootstrap.identity()?,
            rank: self.rank,
        })
    }

    fn peer(&self, task: &Task) -> Option<(Rank, PathKind)> {
        lock(&self.links).peer_in(task)
    }

    fn die(&self, how: &str) -> Error {
        self.give_up(format_args!("{how}"))
    }
}

impl Member {
    /// The first error of any rank, as callers get it. Every failure in flight ends as this.
    #[inline]
    pub(super) fn failure(&self) -> Option<Error> {
        self.bootstrap.failure().map(|cause| self.name.sign(cause))
    }

    /// Fails all ranks because of this one, unless something has already. Gives the first cause.
    pub(super) fn give_up(&self, how: Arguments<'_>) -> Error {
        let last = self.bootstrap.last_call();
        let last = last.map_or_else(String::new, |call| format!(" (last call: {call})"));
        let error = ErrorKind::Aborted.because(format_args!("rank {} {how}{last}", self.rank));
        let error = error.with_rank(self.rank as usize);
        self.bootstrap.fail(&error);
        self.failure().unwrap_or(error)
    }

    /// This rank's ports towards `peer` as part of a message, where the topology names them.
    pub(super) fn ports_to(&self, peer: Rank) -> String {
        let links = self.topology.links(self.rank as usize, peer as usize);
        let ports: Vec<_> = links.into_iter().flat_map(|it| it.local_ports).collect();
        match &ports[..] {
            [] => String::new(),
            [port] => format!(" (port {port})"),
            ports => format!(" (ports {})", ports.join(", ")),
        }
    }

    /// Refuses a call after a failure, and lets injected faults strike.
    #[inline]
    pub(super) fn begin_call(&self) -> Result<()> {
        if let Some(cause) = self.failure() {
            return Err(cause);
        }
        match self
            .npu
            .watch()
            .is_some_and(|watch| watch.intercepts_calls())
        {
            true => self.suffer_faults(),
            false => Ok(()),
        }
    }

    #[cold]
    fn suffer_faults(&self) -> Result<()> {
        self.npu.device().before_call().map_err(|death| {
            let (how, own) = (death.to_string(), self.npu.info().id);
            let parties = self.npu.watch().map(|watch| watch.parties());
            for (_, party) in parties.iter().flatten().filter(|(id, _)| *id == own) {
                party.die(&how);
            }
            self.die(&how)
        })
    }

    /// This rank's wait for `ranks` in `call`. `None` while some rank has not joined: it may be a
    /// process that has yet to start.
    pub(super) fn awaits(&self, call: String, ranks: Vec<Rank>) -> Option<Awaited> {
        self.bootstrap.absent(0).1.is_empty().then_some(())?;
        let communicator = self.name.quoted().unwrap_or_else(|| self.name.title());
        Some(Awaited {
            place: self.place()?,
            communicator,
            call,
            ranks,
            timeout: self.timeout,
        })
    }

    /// The wait of `task`, or of the host, in the collective with this `number` and `title`.
    pub(super) fn awaits_in(
        &self,
        number: u64,
        title: String,
        task: Option<&Task>,
    ) -> Option<Vec<Awaited>> {
        let ranks = match (self.bootstrap.absent(number).1, task) {
            (absent, _) if !absent.is_empty() => absent,
            // All are there, so the links are being made.
            (_, None) => return None,
            (_, Some(Task::Ccu(_))) => (0..self.terms.ranks).collect(),
            (_, Some(task)) => self.peer(task).map(|(rank, _)| rank).into_iter().collect(),
        };
        Some(vec![self.awaits(title, ranks)?])
    }

    /// The trail of `tasks`, which make the call in `record`.
    pub(super) fn trail(
        self: &Arc<Self>,
        tasks: &[Task],
        mut record: OperationRecord,
    ) -> Arc<Trail> {
        (record.rank, record.ranks) = (self.rank, self.terms.ranks);
        let Name { given, number } = &self.name;
        record.comm_index = *number;
        record.comm_id = given.clone().unwrap_or_else(|| number.to_string());
        record.algorithm_tag = format!("{}_{}_{}", record.tag, record.comm_id, record.algorithm);
        Arc::new(Trail::of_call(tasks, Arc::<Self>::downgrade(self), record))
    }
}

/// The record of a call of `collective`, still without its arguments.
pub(super) fn record_of(collective: Collective) -> OperationRecord {
    let mut record = OperationRecord::default();
    record.tag = collective.to_string();
    record.op_type = Some(match collective {
        Collective::AllReduce => OpType::AllReduce,
        Collective::AllGather => OpType::AllGather,
        Collective::ReduceScatter => OpType::ReduceScatter,
        Collective::AllToAll => OpType::AllToAll,
        Collective::Broadcast => OpType::Broadcast,
        Collective::Reduce => OpType::Reduce,
        Collective::Scatter => OpType::Scatter,
        Collective::Gather => OpType::Gather,
        Collective::AllGatherV => OpType::AllGatherV,
        Collective::ReduceScatterV => OpType::ReduceScatterV,
        Collective::AllToAllV => OpType::AllToAllV,
        Collective::SendRecv => OpType::BatchSendRecv,
        Collective::Barrier => OpType::Barrier,
    });
    record
}

impl CallFacts {
    pub(super) fn record(&self) -> OperationRecord {
        let mut record = record_of(self.call.collective);
        record.op = self.call.collective.reduces().then_some(self.call.op);
        (record.dtype, record.count) = (Some(self.dtype), self.count);
        record.root = self.call.root as u32;
        record
    }
}
