//! Entries that start a jetty, and wait for it.

use jumar_tables::Slot;
use jumar_tables::stars::{JettyBell, JettyName, Sqe, error_type};
use jumar_tables::ub::Wqe;

use super::{Code, MALFORMED, Queue, Step, Verdict, refuse};
use crate::map::EngineKind;
use crate::model::ub::{Bell, Reached};
use crate::watch::Deed;

impl Queue<'_, '_> {
    /// Runs a jetty up to the index rung, and passes with the completion that ends there.
    #[inline]
    pub(super) fn ring(
        &mut self,
        sqe: &Sqe,
        bell: JettyBell,
        direct: Option<&[Slot; 2]>,
    ) -> Verdict<Step> {
        let JettyName { die, function, id } = bell.jetty;
        let jetty = self
            .map
            .device(self.device)
            .engine(EngineKind::Jetty, id.into());
        let Some(jetty) = jetty.filter(|_| (die, function) == (0, 0)) else {
            return Err(refuse(
                MALFORMED,
                format_args!("there is no jetty {id} on die {die}, function {function}"),
            ));
        };
        let (map, sender) = (self.map, self.map.engine(jetty));
        map.note(self.engine, || Deed::Rang(sender));
        let reached = match &mut self.bells {
            None => self.turn.ring(jetty, bell.pi, direct),
            Some(bells) => Bell::ring(bells, self.map, [self.id, jetty], bell.pi, direct),
        };
        match reached {
            Ok(Reached::Completion) => {
                // Only a simulation has jetties that run apart from their queue.
                if self.bells.is_some() {
                    map.note(self.engine, || Deed::Heard(sender));
                }
                Ok(Step::Done)
            }
            Ok(Reached::Pause) => Ok(Step::Later),
            Ok(Reached::Silence) => self.block(
                self.limit_s(sqe, 0),
                &format_args!("a completion of jetty {id}"),
            ),
            Err(refusal) => Err(refuse(
                Code(error_type::EXCEPTION, refusal.code.pair().0.into()),
                refusal.reason,
            )),
        }
    }

    /// Takes the request from the slots behind the entry, and leaves the head on the last of them.
    #[cold]
    pub(super) fn ring_direct(
        &mut self,
        sqe: &Sqe,
        jetty: JettyName,
        wqe_slots: u8,
    ) -> Verdict<Step> {
        let ring = self.map.ring(self.engine);
        let (mut last, mut blocks) = (self.head, [Slot::default(); 2]);
        for block in blocks.iter_mut().take(wqe_slots.into()) {
            last = ring.next(last);
            if last == self.tail {
                return Err(refuse(MALFORMED, "the tail cuts off a direct request"));
            }
            *block = ring.read(last);
        }
        let pi = Wqe::decode(&blocks)
            .map_err(|why| refuse(MALFORMED, why))?
            .direct_pi;
        let step = self.ring(sqe, JettyBell { jetty, pi }, Some(&blocks))?;
        if let Step::Done = step {
            self.head = last;
        }
        Ok(step)
    }
}
