//! A part of one die that is one user's alone.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use jumar_tables::ccu::INSTRUCTION_BYTES;

use super::ledger::Need;
use super::{Ids, Launch, Resource, Token};
use crate::safe::host_task;
use crate::{
    Buffer, Ccu, CcuDie, DeviceAddr, ErrorKind, Npu, Operation, Pinned, Result, Span, Stream, Task,
    lock,
};

/// A run of ids of each resource of one die, which are given back when the last clone drops.
///
/// Its flags start clear. Whoever submits a task for it keeps a clone until the task has finished.
#[derive(Clone)]
pub struct Share(Arc<Reserved>);

struct Reserved {
    npu: Npu,
    die: u8,
    window: DeviceAddr,
    ids: Ids,
}

/// One task, and what it needs.
struct Held {
    task: [Task; 1],
    _needs: (Share, Option<Pinned>),
}

impl Operation for Held {
    fn tasks(&self) -> &[Task] {
        &self.task
    }
}

impl Share {
    /// Reserves so many consecutive ids of each resource named, or nothing. The error for a
    /// shortage is `Exhausted`, and names the resource, the need and the supply.
    pub fn reserve(npu: &Npu, die: u8, counts: &[(Resource, usize)]) -> Result<Self> {
        Self::new(
            npu,
            die,
            counts
                .iter()
                .map(|&(resource, count)| (resource, Need::Any(count))),
        )
    }

    /// Reserves exactly these ids, for a program that has them built in.
    pub fn reserve_ids(npu: &Npu, die: u8, ids: &[(Resource, Range<u16>)]) -> Result<Self> {
        Self::new(
            npu,
            die,
            ids.iter()
                .map(|(resource, ids)| (*resource, Need::These(ids.clone()))),
        )
    }

    /// Reserves a whole die.
    pub fn reserve_all(npu: &Npu, die: u8) -> Result<Self> {
        let whole = |&resource: &Resource| (resource, Need::These(0..resource.count()));
        Self::new(npu, die, Resource::ALL.iter().map(whole))
    }

    fn new(npu: &Npu, die: u8, needs: impl Iterator<Item = (Resource, Need)>) -> Result<Self> {
        host_task::refuse()?;
        let (CcuDie { window, .. }, ids) =
            lock(npu.ccu_ledger()).reserve(&**npu.device(), die, needs)?;
        let npu = npu.clone();
        Ok(Self(Arc::new(Reserved {
            npu,
            die,
            window,
            ids,
        })))
    }

    /// The device.
    pub fn npu(&self) -> &Npu {
        &self.0.npu
    }

    /// The die.
    pub fn die(&self) -> u8 {
        self.0.die
    }

    /// The ids that it holds of one resource.
    pub fn ids(&self, resource: Resource) -> Range<u16> {
        self.0.ids[resource as usize].clone()
    }

    /// The die's window, in which programs reach its registers by address.
    pub fn window(&self) -> Span {
        self.0.window.span(jumar_tables::ccu::WINDOW_BYTES)
    }

    /// The token word with which programs reach `span`. All allocations of a device have the same,
    /// but a die's [`window`](Self::window) may have its own.
    pub fn token(&self, span: Span) -> Result<u64> {
        let word = self.ccu()?.token(span).map(Token::encode)?;
        word.map_err(|error| ErrorKind::Internal.because(error))
    }

    /// The values of its GSA, Xn or CKE registers now.
    pub fn registers(&self, file: Resource) -> Result<Vec<u64>> {
        self.ccu()?.read_registers(self.die(), file, self.ids(file))
    }

    /// Writes instructions from the absolute id `first` on, at once.
    pub fn load(&self, first: u16, code: &[u8]) -> Result<()> {
        self.check_code(first, code.len() as u64)?;
        // SAFETY: the ids are this share's, and launching them is unsafe.
        unsafe { self.ccu()?.load(self.die(), first, code) }
    }

    /// Enqueues the same. Earlier launches of `stream` run the instructions that were there, and
    /// later ones these.
    pub fn load_in_order(&self, stream: &Stream, first: u16, code: &[u8]) -> Result<()> {
        let (task, copy) = self.load_task(first, code)?;
        // SAFETY: the task reads only the copy, and writes only this share's instructions.
        unsafe { self.enqueue(stream, task, Some(copy), [None, None]) }
    }

    /// The same for an [`Operation`] of your own, which keeps the copy of `code` that the task reads.
    pub fn load_task(&self, first: u16, code: &[u8]) -> Result<(Task, Pinned)> {
        self.check_code(first, code.len() as u64)?;
        let copy = self.npu().allocate_pinned(code.len() as u64)?;
        let (die, from) = (self.die(), copy.id().span());
        // SAFETY: the memory has that length, and nobody else knows of it yet.
        unsafe {
            code.as_ptr()
                .copy_to_nonoverlapping(copy.id().host().as_ptr(), code.len())
        };
        Ok((Task::CcuLoad { die, first, from }, copy))
    }

    /// Enqueues a launch, whose mission and range are this share's, and leases `buffers` to it.
    ///
    /// # Safety
    /// The program uses only ids that the caller holds, and is not replaced before it has finished.
    /// All memory that it reaches, here or on a peer, stays alive and free of races until then.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        launch: Launch,
        buffers: [Option<&Buffer>; 2],
    ) -> Result<()> {
        let invalid = |why: &dyn fmt::Display| ErrorKind::InvalidArgument.because(why);
        launch.check().map_err(|why| invalid(&why))?;
        if launch.die != self.die() {
            return Err(invalid(&format_args!(
                "the launch is for die {}, but this is {self:?}",
                launch.die
            )));
        }
        self.check_holds(Resource::Mission, launch.mission.into(), 1)?;
        self.check_holds(Resource::Instruction, launch.start, launch.count.into())?;
        // SAFETY: the caller vouches for the program.
        unsafe { self.enqueue(stream, Task::Ccu(launch), None, buffers) }
    }

    /// # Safety
    /// As for [`Stream::enqueue`].
    unsafe fn enqueue(
        &self,
        stream: &Stream,
        task: Task,
        code: Option<Pinned>,
        buffers: [Option<&Buffer>; 2],
    ) -> Result<()> {
        self.npu().check_owns("stream", stream.npu().device())?;
        let held = Held {
            task: [task],
            _needs: (self.clone(), code),
        };
        // SAFETY: the caller's duty is the same.
        unsafe { stream.enqueue(Arc::new(held), 0, buffers) }
    }

    pub(super) fn ccu(&self) -> Result<&dyn Ccu> {
        host_task::refuse()?;
        self.npu().device().ccu()
    }

    fn check_code(&self, first: u16, len: u64) -> Result<()> {
        if !len.is_multiple_of(INSTRUCTION_BYTES as u64) {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "{len} bytes are not whole instructions of {INSTRUCTION_BYTES}"
            )));
        }
        self.check_holds(Resource::Instruction, first, len / INSTRUCTION_BYTES as u64)
    }

    pub(super) fn check_holds(&self, resource: Resource, first: u16, count: u64) -> Result<()> {
        let (own, end) = (self.ids(resource), u64::from(first) + count);
        if own.start <= first && end <= own.end.into() {
            return Ok(());
        }
        Err(ErrorKind::InvalidArgument.because(format_args!(
            "{resource} {first}..{end} are not within the {own:?} of {self:?}"
        )))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        let (npu, die, ids) = (self.npu.clone(), self.die, self.ids.clone());
        super::release(move || lock(npu.ccu_ledger()).release(&**npu.device(), die, &ids));
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Share(die {} of {:?})", self.die(), self.npu())
    }
}
