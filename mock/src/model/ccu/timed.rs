//! A mission in modelled time. What it issues takes effect when its trip lands, in any order.

use std::time::{Duration, Instant};

use jumar_tables::ccu::status;

use super::issue::{Operation, Work};
use super::{FUEL, Run, Verdict, refuse};
use crate::model::time::{Ticket, Timeline, Trip};
use crate::watch::{Strand, Unit};

/// A die has as many blocks for requests.
const MAX_OPERATIONS: usize = 4096;
/// Instructions take no time, except that a mission which runs on and on must let time pass.
const PAUSE_PS: u64 = FUEL as u64 * 1000;
/// A simulation may be slow, so only a mission that has jumped this often is held to its timeout.
const USUAL_JUMPS: u32 = 1 << 16;

/// What a queue's mission has under way.
#[derive(Default)]
pub(in crate::model) struct Operations {
    /// `None` is a pause.
    flying: Vec<(Ticket, Option<Operation>, Strand)>,
    /// For the race detector: the instances of its loop group.
    instances: Vec<Strand>,
    jumps: u32,
    restless_since: Option<Instant>,
}

pub(in crate::model) struct Timed<'t> {
    pub(in crate::model) timeline: &'t mut Timeline,
    pub(in crate::model) operations: &'t mut Operations,
}

impl Run<'_, '_> {
    /// Completes an operation that was just issued, or sends it on its way.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, operation: &Operation) -> Verdict<()> {
        match self.timed {
            None => self.complete(operation),
            Some(_) => self.send(operation),
        }
    }

    fn send(&mut self, operation: &Operation) -> Verdict<()> {
        let own = self.device;
        let trip = match operation.work {
            Work::Move {
                from,
                to,
                len,
                channel,
                reduce,
                ..
            } => {
                let peer = self.peer(channel)?.device;
                let [from, to] = [from, to].map(|end| if end.is_at_peer() { peer } else { own });
                Trip::between(from, to, len, reduce.is_some())
            }
            Work::Sync { channel, .. } => Trip::between(own, self.peer(channel)?.device, 0, false),
            Work::Reduce(fold) => Trip::between(own, own, fold.len, true),
        };
        self.fly(trip, Some(*operation));
        Ok(())
    }

    fn fly(&mut self, trip: Trip, operation: Option<Operation>) {
        let strand = self.fork();
        if let Some(Timed {
            timeline,
            operations,
        }) = &mut self.timed
        {
            let ticket = timeline.launch(self.map, self.queue, trip);
            operations.flying.push((ticket, operation, strand));
        }
    }

    /// What the instruction at hand starts.
    fn fork(&self) -> Strand {
        let (die, mission, pc) = (self.launch.die, self.launch.mission, self.at);
        self.map.fork_strand(Unit::Ccu { die, mission, pc })
    }

    /// Runs instance `nth` of a loop group, whose waits order nothing for the other instances.
    #[inline(always)]
    pub(super) fn as_instance<T>(&mut self, nth: usize, run: impl FnOnce(&mut Self) -> T) -> T {
        let Some(timed) = &mut self.timed else {
            return run(self);
        };
        let mut instances = std::mem::take(&mut timed.operations.instances);
        instances.resize_with(instances.len().max(nth + 1), || self.fork());
        let (map, queue) = (self.map, self.map.engine(self.queue));
        let result = map.as_strand(queue, &mut instances[nth], || run(self));
        if let Some(timed) = &mut self.timed {
            timed.operations.instances = instances;
        }
        result
    }

    /// Puts what follows a loop group behind all its instances.
    pub(super) fn join_instances(&mut self) {
        if let Some(timed) = &mut self.timed {
            let instances = timed.operations.instances.drain(..);
            instances.for_each(|instance| self.map.join_strand(&instance));
        }
    }

    /// Has the mission resumed a little later.
    pub(super) fn pause(&mut self) {
        let delay_ps = PAUSE_PS;
        self.fly(
            Trip {
                delay_ps,
                ..Trip::default()
            },
            None,
        );
    }

    #[inline(always)]
    fn in_flight(&self) -> usize {
        (self.timed.as_ref()).map_or(0, |timed| timed.operations.flying.len())
    }

    #[inline(always)]
    pub(super) fn is_congested(&self) -> bool {
        self.in_flight() >= MAX_OPERATIONS
    }

    pub(super) fn has_operations(&self) -> bool {
        self.in_flight() > 0
    }

    /// Completes what has landed.
    pub(super) fn land(&mut self) -> Verdict<()> {
        let Some(timed) = self.timed.take() else {
            return Ok(());
        };
        let (map, queue, mut verdict) = (self.map, self.map.engine(self.queue), Ok(()));
        timed
            .operations
            .flying
            .retain_mut(|(ticket, operation, strand)| {
                if verdict.is_err() || !timed.timeline.has_landed(*ticket) {
                    return true;
                }
                if let Some(operation) = operation {
                    self.at = operation.pc;
                    let room = timed.timeline.check_room(map, *ticket);
                    let room = room.map_err(|why| refuse(status::LOCAL_ACCESS, why));
                    let complete = || room.and_then(|()| self.complete(operation));
                    verdict = map.as_strand(queue, strand, complete);
                }
                timed.timeline.retire(map, *ticket);
                false
            });
        self.timed = Some(timed);
        verdict
    }

    /// The watchdog sees only a simulation that is stuck, and not one that goes round and round.
    #[inline(always)]
    pub(super) fn count_jump(&mut self) -> Verdict<()> {
        let Some(Timed { operations, .. }) = &mut self.timed else {
            return Ok(());
        };
        operations.jumps += 1;
        if operations.jumps < USUAL_JUMPS {
            return Ok(());
        }
        operations.jumps = 0;
        let since = operations.restless_since.get_or_insert_with(Instant::now);
        match self.launch.timeout_s {
            limit_s @ 1.. if since.elapsed() >= Duration::from_secs(limit_s.into()) => Err(refuse(
                status::KILLED,
                format_args!("it never ends: it has kept jumping for {limit_s} s"),
            )),
            _ => Ok(()),
        }
    }

    /// Forgets a mission that has ended. What it has under way takes no effect.
    pub(in crate::model) fn forget(&mut self) {
        if let Some(Timed {
            timeline,
            operations,
        }) = &mut self.timed
        {
            if !operations.flying.is_empty() {
                timeline.cancel(self.queue);
            }
            **operations = Operations::default();
        }
    }
}
