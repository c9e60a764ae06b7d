//! An operator's way from its arguments to a stream.

use std::fmt::Arguments;
use std::sync::{Arc, MutexGuard};

use jumar::{Chip, Communicator, DataType, Slice};

use super::{Comm, groups};
use crate::abi::constants::*;
use crate::abi::{Addr, Ptr};
use crate::handles::Handle;
use crate::process::{self, Process};
use crate::refusal::{Result, refuse};
use crate::runtime::Runtime;
use crate::runtime::backlog::Backlog;
use crate::runtime::streams::Stream;

/// The most elements in a block.
const MAX_COUNT: u64 = 0x7_ffff_ffff;

/// A call whose arguments are being checked, all under one hold of the lock.
pub(super) struct Call {
    runtime: MutexGuard<'static, Runtime>,
    pub chip: Chip,
    pub target: Target,
}

/// Where a call goes.
pub(super) struct Target {
    pub comm: Arc<Comm>,
    stream: Arc<Stream>,
}

/// Elements that were found in one allocation of the communicator's device.
#[derive(Clone, Copy)]
pub(super) struct Data {
    start: usize,
    end: usize,
    dtype: DataType,
    is_written: bool,
}

/// The counts and displacements of a V form.
pub(super) struct Layout {
    pub counts: Vec<usize>,
    pub displacements: Vec<usize>,
}

impl Call {
    /// Refuses null among `buffers` before anything else.
    pub(super) fn open(
        process: &'static Process,
        comm: Handle,
        stream: Handle,
        buffers: &[(&str, Addr)],
    ) -> Result<Self> {
        if let Some((name, _)) = buffers.iter().find(|(_, addr)| addr.0 == 0) {
            refuse!(Null, "{name} is null");
        }
        if stream == Handle::NULL {
            refuse!(Null, "the stream is null");
        }
        let runtime = process.runtime();
        let (comm, stream) = (
            Arc::clone(runtime.hccl.comms.get(comm)?),
            runtime.stream(stream)?,
        );
        let (own, other) = (comm.device, stream.context.device.index);
        if own != other {
            refuse!(
                Code(ACL_ERROR_RT_STREAM_CONTEXT),
                "the communicator is on device {own}, but the stream on device {other}"
            );
        }
        Ok(Self {
            runtime,
            chip: process.chip(),
            target: Target { comm, stream },
        })
    }

    pub(super) fn rank(&self) -> usize {
        self.target.comm.inner.rank()
    }

    pub(super) fn ranks(&self) -> usize {
        self.target.comm.inner.ranks()
    }

    pub(super) fn check_rank(&self, name: &str, rank: u32) -> Result<usize> {
        let last = self.ranks() - 1;
        if rank as usize > last {
            refuse!(
                Invalid,
                "EI0003: {name} is {rank}, but the last rank is {last}"
            );
        }
        Ok(rank as usize)
    }

    /// A pointer to no elements may be anything.
    pub(super) fn data(
        &mut self,
        name: &str,
        addr: Addr,
        count: usize,
        dtype: DataType,
    ) -> Result<Data> {
        if count == 0 {
            return Ok(Data::none(dtype));
        }
        let len = (count as u64).saturating_mul(dtype.size());
        (self.runtime).check_buffer(&self.target.stream.context, name, addr, len)?;
        if !addr.0.is_multiple_of(dtype.size()) {
            refuse!(
                Invalid,
                "{name} {:#x} is not aligned to its {dtype} elements",
                addr.0
            );
        }
        Ok(Data {
            start: addr.0 as usize,
            end: (addr.0 + len) as usize,
            dtype,
            is_written: false,
        })
    }

    pub(super) fn layout(&self, [counts, displacements]: [(&str, Ptr<u64>); 2]) -> Result<Layout> {
        let read = |(name, list): (&str, Ptr<u64>)| -> Result<Vec<_>> {
            (0..self.ranks())
                .map(|rank| list.at(rank).read(name))
                .collect()
        };
        let (listed, displacements) = (read(counts)?, read(displacements)?);
        let counts = listed.into_iter().map(|count| check_count(counts.0, count));
        Ok(Layout {
            counts: counts.collect::<Result<_>>()?,
            displacements: displacements.into_iter().map(|at| at as usize).collect(),
        })
    }

    /// Ends the checks. `what` describes the call for `HCCL_ENTRY_LOG_ENABLE`.
    pub(super) fn accept(self, what: Arguments<'_>) -> Target {
        let Self {
            runtime, target, ..
        } = self;
        drop(runtime);
        if target.comm.logs_calls {
            let Comm { name, inner, .. } = &*target.comm;
            process::say(format_args!(
                "communicator {name:?}, rank {}: {what}",
                inner.rank()
            ));
        }
        target
    }

    /// Enqueues a collective, now or at the end of the group.
    pub(super) fn launch(
        self,
        what: Arguments<'_>,
        work: impl FnOnce(&Communicator, &Backlog) -> jumar::Result<()> + 'static,
    ) -> Result<()> {
        let (chip, target) = (self.chip, self.accept(what));
        match groups::is_open() {
            false => target.run(work),
            true if chip == Chip::Ascend950 => {
                refuse!(Unsupported, "a group on the 950 holds no collectives")
            }
            true => groups::add_collective(Box::new(move || target.run(work))),
        }
    }
}

impl Target {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.comm, &other.comm) && Arc::ptr_eq(&self.stream, &other.stream)
    }

    pub(super) fn run(
        &self,
        work: impl FnOnce(&Communicator, &Backlog) -> jumar::Result<()>,
    ) -> Result<()> {
        let inner = &self.comm.inner;
        let outcome = self.stream.backlog().map(|backlog| {
            let outcome = work(inner, backlog);
            if let Some(claims) = &backlog.claims {
                claims.settle(outcome.is_ok().then(|| backlog.stream.mark()));
            }
            outcome
        });
        // Enqueueing may be what has shown that the ranks disagree.
        match inner.failure() {
            Some(cause) => Err(self.comm.explain(cause)),
            None => outcome?.map_err(|error| self.comm.explain(error)),
        }
    }
}

impl Data {
    fn none(dtype: DataType) -> Self {
        Self {
            start: 0,
            end: 0,
            dtype,
            is_written: false,
        }
    }

    pub(super) fn written_if(self, is_written: bool) -> Self {
        Self { is_written, ..self }
    }

    pub(super) fn on(self, backlog: &Backlog) -> jumar::Result<Slice<'_>> {
        if let Some(claims) = &backlog.claims {
            claims.add(self.start as u64..self.end as u64, self.is_written);
        }
        self.unclaimed(backlog)
    }

    fn unclaimed(self, backlog: &Backlog) -> jumar::Result<Slice<'_>> {
        backlog.memory.slice(self.start..self.end)?.cast(self.dtype)
    }
}

impl Layout {
    /// Blocks that follow each other in the order of the ranks.
    pub(super) fn packed(counts: Vec<usize>) -> Self {
        let starts = counts
            .iter()
            .scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
        Self {
            displacements: starts.collect(),
            counts,
        }
    }

    /// How many elements the buffer needs.
    pub(super) fn extent(&self) -> usize {
        let blocks = self.counts.iter().zip(&self.displacements);
        let ends = blocks
            .filter(|(count, _)| **count > 0)
            .map(|(count, start)| start.saturating_add(*count));
        ends.max().unwrap_or(0)
    }

    pub(super) fn of<'a>(
        &'a self,
        data: Data,
        backlog: &'a Backlog,
    ) -> jumar::Result<jumar::Blocks<'a>> {
        if let Some(claims) = &backlog.claims {
            let addr = |at: usize| data.start as u64 + at as u64 * data.dtype.size();
            let blocks = self.counts.iter().zip(&self.displacements);
            for (&count, &start) in blocks.filter(|(count, _)| **count > 0) {
                claims.add(addr(start)..addr(start + count), data.is_written);
            }
        }
        Ok(jumar::Blocks::new(
            data.unclaimed(backlog)?,
            &self.counts,
            &self.displacements,
        ))
    }
}

pub(super) fn check_count(name: &str, count: u64) -> Result<usize> {
    if count > MAX_COUNT {
        refuse!(
            Invalid,
            "EI0003: {name} is {count}, and the limit is {MAX_COUNT}"
        );
    }
    Ok(count as usize)
}
