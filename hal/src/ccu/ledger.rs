//! Which ids of a device's CCU are free. The driver keeps no such record.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Ids, Resource};
use crate::{CcuDie, Device, ErrorKind, Result};

/// The CCU is open while anything is reserved.
#[derive(Default)]
pub(crate) struct Ledger {
    dies: Vec<CcuDie>,
    /// The die and the ids of each share.
    taken: Vec<(u8, Ids)>,
}

/// What a share asks of one resource.
#[derive(Clone)]
pub(super) enum Need {
    Any(usize),
    These(Range<u16>),
}

impl Ledger {
    /// Takes all of `needs`, or nothing.
    pub(super) fn reserve(
        &mut self,
        device: &dyn Device,
        die: u8,
        needs: impl Iterator<Item = (Resource, Need)>,
    ) -> Result<(CcuDie, Ids)> {
        if self.dies.is_empty() {
            self.dies = device.ccu()?.open()?;
        }
        let found = self.find(die, needs).and_then(|(facts, ids)| {
            let flags = ids[Resource::Cke as usize].clone();
            // SAFETY: no share holds these ids.
            unsafe { device.ccu()?.clear_flags(die, flags) }?;
            Ok((facts, ids))
        });
        match &found {
            Ok((_, ids)) => self.taken.push((die, ids.clone())),
            Err(_) => self.close_if_unused(device),
        }
        found.map_err(|error| {
            error.context(format_args!("device {}, CCU die {die}", device.info().id))
        })
    }

    pub(super) fn release(&mut self, device: &dyn Device, die: u8, ids: &Ids) {
        if let Some(at) = self
            .taken
            .iter()
            .position(|share| (share.0, &share.1) == (die, ids))
        {
            self.taken.swap_remove(at);
        }
        self.close_if_unused(device);
    }

    fn close_if_unused(&mut self, device: &dyn Device) {
        if !self.taken.is_empty() {
            return;
        }
        // SAFETY: whoever launches keeps a share until the launch has finished, and none is left.
        match device.ccu().and_then(|ccu| unsafe { ccu.close() }) {
            Ok(()) => self.dies.clear(),
            Err(error) => tracing::warn!("the CCU stays open: {error}"),
        }
    }

    fn find(
        &self,
        die: u8,
        needs: impl Iterator<Item = (Resource, Need)>,
    ) -> Result<(CcuDie, Ids)> {
        let invalid = |why: String| ErrorKind::InvalidArgument.because(why);
        let facts = self.dies.get(usize::from(die));
        let facts =
            facts.ok_or_else(|| invalid(format!("there are only {} dies", self.dies.len())))?;
        let mut ids = Ids::default();
        for (resource, need) in needs {
            if !ids[resource as usize].is_empty() {
                return Err(invalid(format!("{resource} are asked for twice")));
            }
            ids[resource as usize] = pick(resource, need, &self.free(die, facts, resource))?;
        }
        Ok((facts.clone(), ids))
    }

    /// The runs of free ids, in ascending order.
    fn free(&self, die: u8, facts: &CcuDie, resource: Resource) -> Vec<Range<u16>> {
        let usable = facts.usable.iter().filter(|(own, _)| *own == resource);
        let mut runs: Vec<_> = usable.map(|(_, run)| run.clone()).collect();
        let shares = self.taken.iter().filter(|share| share.0 == die);
        for held in shares.map(|share| &share.1[resource as usize]) {
            let around = |run: &Range<u16>| {
                [
                    run.start..run.end.min(held.start),
                    run.start.max(held.end)..run.end,
                ]
            };
            runs = runs
                .iter()
                .flat_map(around)
                .filter(|run| !run.is_empty())
                .collect();
        }
        runs
    }
}

fn pick(resource: Resource, need: Need, free: &[Range<u16>]) -> Result<Range<u16>> {
    let (found, wanted) = match need {
        Need::Any(0) => return Ok(0..0),
        Need::These(ids) if ids.is_empty() => return Ok(0..0),
        Need::Any(count) => {
            let run = free.iter().find(|run| run.len() >= count);
            (
                run.map(|run| run.start..run.start + count as u16),
                count.to_string(),
            )
        }
        Need::These(ids) => {
            let is_free = free
                .iter()
                .any(|run| run.start <= ids.start && ids.end <= run.end);
            (is_free.then(|| ids.clone()), format!("ids {ids:?}"))
        }
    };
    found.ok_or_else(|| {
        let lengths = || free.iter().map(|run| run.len());
        let (left, longest) = (lengths().sum::<usize>(), lengths().max().unwrap_or(0));
        ErrorKind::Exhausted.because(format_args!(
            "out of {resource}: need {wanted}, {left} of {} are free, at most {longest} in a row",
            resource.count()
        ))
    })
}
