//! One call's kernel, as the tasks that load and launch it.

use std::sync::Mutex;
use std::task::Poll;

use jumar_hal::{DeviceAddr, ErrorKind, FaultStatus, Pinned, Result, Span, Task};

use super::Seat;
use super::shelf::Arrival;
use crate::ccu::{Buffers, Kernel, Kind, Mesh, Place, Recipe};
use crate::comm::emit::{Emitter, Lanes};
use crate::comm::links::Links;
use crate::comm::member::Member;
use crate::lock;
use crate::plan::Rank;

pub(in crate::comm) struct Launches {
    recipe: Recipe,
    place: Place,
    /// The instructions that it has room for there.
    room: usize,
    /// For a call that must load the program. Such a call is never repeated.
    arrival: Option<Arrival>,
    /// What the loads read.
    code: Mutex<Vec<Pinned>>,
}

impl Launches {
    pub(super) fn new(recipe: Recipe, place: Place, room: usize, arrival: Option<Arrival>) -> Self {
        Self {
            recipe,
            place,
            room,
            arrival,
            code: Mutex::default(),
        }
    }

    #[inline]
    pub(in crate::comm) fn kind(&self) -> Kind {
        self.recipe.kind()
    }

    #[inline]
    pub(in crate::comm) fn arrival(&self) -> Option<&Arrival> {
        self.arrival.as_ref()
    }

    /// The tasks for an input and an output, or `None` if the ranks do without the CCU.
    pub(in crate::comm) fn poll_tasks(
        &self,
        (member, seat): (&Member, &Seat),
        spans: [Span; 2],
    ) -> Poll<Result<Option<Lanes>>> {
        let links = &mut lock(&member.links);
        seat.poll_kernel(member, links, self.recipe, |links, mesh, kernel| {
            self.lower(member, links, (mesh, kernel), spans)
        })
    }

    /// The peer of the instruction at which a mission has failed, if it has one.
    pub(in crate::comm) fn peer_in(&self, seat: &Seat, status: FaultStatus) -> Option<Rank> {
        let FaultStatus::Ccu {
            die, instruction, ..
        } = status
        else {
            return None;
        };
        let peer = |kernel: &Kernel| kernel.program().peer_at(die, self.place, instruction);
        Some(seat.with_kernel(self.recipe, peer)?? as Rank)
    }

    fn lower(
        &self,
        member: &Member,
        links: &mut Links,
        (mesh, kernel): (&Mesh, &Kernel),
        [input, output]: [Span; 2],
    ) -> Result<Lanes> {
        let program = kernel.program();
        if program.instructions() != self.room {
            return Err(ErrorKind::Internal.because("a kernel's length depends on its share"));
        }
        // Peers touch the staging area only within a call, so plans and kernels can share it.
        let scratch = match kernel.has_scratch() {
            true => links.staging(member)?.span(member.terms.staging_bytes),
            false => DeviceAddr(0).span(0),
        };
        let runs = kernel.runs(&Buffers {
            input,
            output,
            scratch,
        })?;
        let mut emitter = Emitter::new(member, links);
        // Before the fork, when the earlier missions of both dies have ended.
        for share in mesh.shares().iter().filter(|_| self.arrival.is_some()) {
            let (first, code) = program.code(share.die(), self.place)?;
            let (load, code) = share.load_task(first, &code)?;
            lock(&self.code).push(code);
            emitter.push(0, load);
        }
        emitter.join()?;
        let timeout_s = member.timeout.as_secs_f64().ceil() as u16;
        for mut launch in program.launches(self.place, mesh.token(), &runs)? {
            launch.timeout_s = timeout_s;
            emitter.push(launch.die.into(), Task::Ccu(launch));
        }
        emitter.join()?;
        Ok(emitter.finish())
    }
}
