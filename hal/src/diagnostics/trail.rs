//! What a stream remembers of its finished work, and the report of a task that failed.
//!
//! Finishing an operation only notes a reference to its trail, and a repeat only counts. Records
//! are made when somebody asks.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ptr;
use std::sync::{Arc, Weak};

use super::{
    DmaOp, LinkType, NONE, OperationRecord, Parameters, Party, TaskKind, TaskRecord, Transfer,
};
use crate::{Chip, Device, Error, FaultStatus, Operation, PathKind, Reduction, Task};

/// How many finished tasks a stream remembers.
pub const HISTORY_TASKS: usize = 64;
/// How many of them a report shows.
const CONTEXT_TASKS: usize = 49;

/// What is remembered of an [`Operation`]. It keeps no memory or communicator alive.
pub struct Trail {
    /// The last tasks.
    tasks: Box<[Task]>,
    party: Option<Weak<dyn Party>>,
    operation: Option<OperationRecord>,
}

#[derive(Default)]
pub(crate) struct History {
    /// Oldest first. Each has some tasks.
    runs: VecDeque<Run>,
    /// Keeps the address of the latest operation from being used again.
    latest: Option<Weak<dyn Operation>>,
    /// The latest run goes on with this ticket.
    next_ticket: u64,
    /// The stream's progress behind the latest run.
    end: u64,
}

/// One operation, under consecutive tickets.
struct Run {
    trail: Arc<Trail>,
    first_ticket: u64,
    /// Set once another run follows.
    end_ticket: u64,
}

impl Trail {
    /// The trail of `tasks` that belong to no communicator.
    pub fn of(tasks: &[Task]) -> Self {
        Self {
            tasks: tasks[tasks.len().saturating_sub(HISTORY_TASKS)..].into(),
            party: None,
            operation: None,
        }
    }

    /// The trail of a call of `party`. The ticket becomes the operation's index.
    pub fn of_call(tasks: &[Task], party: Weak<dyn Party>, operation: OperationRecord) -> Self {
        Self {
            party: Some(party),
            operation: Some(operation),
            ..Self::of(tasks)
        }
    }

    /// The records of `tasks` of this operation, newest first, still without their places.
    fn records<'a>(
        &'a self,
        device: &'a dyn Device,
        ticket: u64,
        tasks: &'a [Task],
    ) -> impl Iterator<Item = TaskRecord> {
        let operation = self.operation.clone().map(|operation| {
            Arc::new(OperationRecord {
                index: ticket,
                ..operation
            })
        });
        tasks.iter().rev().map(move |&task| {
            let party = self.party.clone();
            let peer = move || party.as_ref()?.upgrade()?.peer(&task);
            let (kind, parameters) = translate(device, task, peer().map(|(_, path)| path));
            let mut record = TaskRecord::new(0, 0, kind, parameters);
            record.channel = task.connection().map_or(NONE, |via| via.0);
            record.resolver = Some(Arc::new(move |_| peer().map(|(rank, _)| rank)));
            record.operation.clone_from(&operation);
            record
        })
    }
}

impl History {
    /// Notes that `operation` has finished, which brought the stream's progress to `end`.
    #[inline]
    pub(crate) fn note(&mut self, operation: &Arc<dyn Operation>, ticket: u64, end: u64) {
        let is_latest = |latest: &Weak<_>| ptr::addr_eq(latest.as_ptr(), Arc::as_ptr(operation));
        if ticket == self.next_ticket && self.latest.as_ref().is_some_and(is_latest) {
            (self.next_ticket, self.end) = (ticket.wrapping_add(1), end);
        } else if end != self.end {
            self.begin_run(operation, ticket, end);
        }
    }

    #[inline(never)]
    fn begin_run(&mut self, operation: &Arc<dyn Operation>, ticket: u64, end: u64) {
        if let Some(last) = self.runs.back_mut() {
            last.end_ticket = self.next_ticket;
        }
        if self.runs.len() == HISTORY_TASKS {
            self.runs.pop_front();
        }
        self.runs.push_back(Run {
            trail: operation.trail(),
            first_ticket: ticket,
            end_ticket: ticket,
        });
        self.latest = Some(Arc::downgrade(operation));
        (self.next_ticket, self.end) = (ticket.wrapping_add(1), end);
    }

    /// Newest first. A trail that was cut short fills the history alone, so none is missing between.
    fn recall<'a>(&'a self, device: &'a dyn Device) -> impl Iterator<Item = TaskRecord> {
        let runs = self.runs.iter().rev().enumerate();
        let records = runs.flat_map(
            move |(
                age,
                Run {
                    trail,
                    first_ticket,
                    end_ticket,
                },
            )| {
                let end = if age == 0 {
                    self.next_ticket
                } else {
                    *end_ticket
                };
                let tickets = (0..end.wrapping_sub(*first_ticket)).rev();
                tickets.flat_map(move |n| {
                    trail.records(device, first_ticket.wrapping_add(n), &trail.tasks)
                })
            },
        );
        records.take(HISTORY_TASKS)
    }

    /// The finished tasks of hardware queue `stream`, oldest first.
    pub(crate) fn records(&self, device: &dyn Device, stream: u32) -> Vec<TaskRecord> {
        place(self.recall(device), stream, self.end)
    }

    /// Adds the report of its task to `error`. That is the last of `tasks`, which are those of
    /// `operation` on its stream so far.
    #[cold]
    pub(crate) fn report(
        &self,
        device: &dyn Device,
        error: Error,
        (operation, ticket): (&dyn Operation, u64),
        tasks: &[Task],
        is_master: bool,
    ) -> Error {
        let (Some(fault), trail) = (
            error.fault().filter(|_| !tasks.is_empty()),
            operation.trail(),
        ) else {
            return error;
        };
        let earlier = self.recall(device).take_while(|_| is_master);
        let records = trail.records(device, ticket, tasks).chain(earlier);
        let mut records = place(
            records.take(CONTEXT_TASKS + 1),
            fault.stream,
            fault.task + 1,
        );
        records.iter_mut().for_each(|it| it.is_master = is_master);
        let Some(failed) = records.pop() else {
            return error;
        };
        let report = write_report(fault.device, fault.status, &failed, &records);
        tracing::error!("{error}\n{report}");
        error.with_report(report)
    }
}

/// Numbers records that come newest first and end before task `end`, and turns them round.
fn place(records: impl Iterator<Item = TaskRecord>, stream: u32, end: u64) -> Vec<TaskRecord> {
    let placed = records
        .zip((0..end).rev())
        .map(|(record, task)| TaskRecord {
            stream,
            task: task as u32,
            ..record
        });
    let mut placed: Vec<_> = placed.collect();
    placed.reverse();
    placed
}

fn write_report(
    device: u32,
    status: FaultStatus,
    failed: &TaskRecord,
    before: &[TaskRecord],
) -> String {
    let code = match (status, failed.kind) {
        (FaultStatus::Roce(_), _) => "EI0013: ",
        (FaultStatus::Ub(_), _) | (_, TaskKind::Ccu) => "EI0018: ",
        (_, TaskKind::NotifyWait) => "EI0002: ",
        (_, TaskKind::Host | TaskKind::Timestamp) => "",
        (_, TaskKind::Ub | TaskKind::UbInlineWrite | TaskKind::UbReduceInline) => "EI0018: ",
        _ => "EI0012: ",
    };
    let mut text = format!("{code}a task of device {device} failed");
    let mut line = |label: &str, value: String| {
        let _ = write!(text, "\n  {label:<11}{value}");
    };
    line("task", failed.indop_base());
    line("operands", failed.para());
    match status {
        FaultStatus::Ub(status) => line("status", format!("ubCqeStatus[{}]", status.pair().0)),
        FaultStatus::Ccu {
            die,
            mission,
            instruction,
            status,
        } => line(
            "status",
            format!("die {die}, mission {mission}, instruction {instruction}: {status:#x}"),
        ),
        _ => {}
    }
    if let Some(operation) = &failed.operation {
        let (rank, ranks) = (operation.rank, operation.ranks);
        line("rank", format!("{rank} of {ranks}"));
        line("call", failed.op());
        line("data", failed.indop_data());
    }
    if !before.is_empty() {
        let concise: Vec<_> = before.iter().map(TaskRecord::concise).collect();
        for (index, row) in concise.chunks(10).enumerate() {
            line(if index == 0 { "before it" } else { "" }, row.join(","));
        }
        let kinds = TaskKind::ALL.iter();
        let used = kinds.filter(|&&kind| before.iter().any(|record| record.kind == kind));
        let legend = used.map(|kind| {
            let name = kind.to_string().replace("TaskParamType::TASK_", "");
            format!("{} {name}", kind.concise().0)
        });
        let legend = legend.collect::<Vec<_>>().join(", ");
        line("legend", format!("kind(remote rank,notify): {legend}"));
    }
    text
}

/// What the vendor would call `task`, whose peer is reached by `path`.
fn translate(device: &dyn Device, task: Task, path: Option<PathKind>) -> (TaskKind, Parameters) {
    use TaskKind::*;
    let link = match (task.connection(), path, device.info().chip) {
        (None, ..) => LinkType::OnChip,
        (_, Some(PathKind::Roce), _) => LinkType::Roce,
        (_, _, Chip::Ascend950) => LinkType::Ub,
        _ => LinkType::Hccs,
    };
    let notify = |handle, value| Parameters::Notify {
        id: device.number_of(handle).into(),
        value,
    };
    // A peer's notify is known here only by the address of its register.
    let moved = |from, to, bytes, reduce: Option<Reduction>, way| {
        let transfer = Transfer {
            from,
            to,
            bytes,
            notify: NONE,
            link,
        };
        reduce.map_or(Parameters::Dma(transfer, way), |it| {
            Parameters::Reduce(transfer, it)
        })
    };
    let plain = |reduce: Option<Reduction>| match (path, reduce) {
        (Some(PathKind::Ub), None) => Ub,
        (Some(PathKind::Ub), Some(_)) => UbReduceInline,
        (Some(PathKind::Roce), None) => Rdma,
        (_, None) => Sdma,
        (_, Some(_)) => ReduceInline,
    };
    match task {
        Task::Record { notify: id } => (NotifyRecord, notify(id.0, 1)),
        Task::Wait { notify: id, .. } => (NotifyWait, notify(id.0, 1)),
        Task::CountRecord {
            notify: id, value, ..
        } => (NotifyRecord, notify(id.0, value)),
        Task::CountWait {
            notify: id, value, ..
        } => (NotifyWait, notify(id.0, value)),
        Task::Copy { from, to, reduce } => (
            plain(reduce),
            moved(from.addr.0, to.0, from.len, reduce, DmaOp::Write),
        ),
        Task::Read {
            from, to, reduce, ..
        } => (
            plain(reduce),
            moved(from.addr, to.addr.0, to.len, reduce, DmaOp::Read),
        ),
        Task::Write {
            from,
            to,
            reduce,
            then,
            ..
        } => {
            let kind = match (then, reduce) {
                (None, _) => plain(reduce),
                (Some(_), None) => WriteWithNotify,
                (Some(_), Some(_)) => WriteReduceWithNotify,
            };
            (
                kind,
                moved(from.addr.0, to.addr, from.len, reduce, DmaOp::Write),
            )
        }
        Task::Signal { notify, .. } => {
            let (id, value) = (NONE, notify.value);
            match path {
                Some(PathKind::Ub) => (
                    UbInlineWrite,
                    moved(0, notify.register.addr, 8, None, DmaOp::Write),
                ),
                Some(PathKind::Roce) => (SendNotify, Parameters::Notify { id, value }),
                _ => (NotifyRecord, Parameters::Notify { id, value }),
            }
        }
        Task::Ccu(launch) => {
            let parameters = Parameters::Ccu {
                die: launch.die,
                missions: [launch.mission; 2],
                instruction: launch.start,
                execution: 0,
            };
            (Ccu, parameters)
        }
        Task::CcuLoad { .. } => (Ccu, Parameters::None),
        Task::Timestamp { .. } => (Timestamp, Parameters::None),
        Task::Host { .. } => (Host, Parameters::None),
    }
}
