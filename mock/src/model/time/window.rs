//! The requests that a network engine has under way. They take effect in any order that their
//! rules allow, and leave in the order of their ring.

use std::collections::VecDeque;

use super::{Ticket, Timeline, Trip};
use crate::map::{EngineId, Map};
use crate::model::{Refusal, refuse};

const MAX_REQUESTS: usize = 64;

type Verdict<Code> = Result<(), Box<Refusal<Code>>>;

/// What a request waits for. Each field is a set of classes, which the engine defines.
#[derive(Clone, Copy, Default)]
pub(in crate::model) struct Rule {
    pub(in crate::model) is: u8,
    /// It does not start before the earlier requests of these classes have taken effect.
    pub(in crate::model) starts_after: u8,
    /// Likewise for its own effect.
    pub(in crate::model) lands_after: u8,
}

pub(in crate::model) struct Window<Body, Code>(VecDeque<(Body, Stage<Code>)>);

enum Stage<Code> {
    Held(Rule, Trip),
    Flying(Rule, Ticket),
    Ended(Verdict<Code>),
}

impl<Body, Code> Default for Window<Body, Code> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Body, Code: Copy> Window<Body, Code> {
    pub(in crate::model) fn is_full(&self) -> bool {
        self.0.len() == MAX_REQUESTS
    }

    pub(in crate::model) fn last(&self) -> Option<&Body> {
        self.0.back().map(|(body, _)| body)
    }

    /// Adds the ring's next request, which may have been refused already.
    pub(in crate::model) fn push(
        &mut self,
        body: Body,
        plan: Result<(Rule, Trip), Box<Refusal<Code>>>,
    ) {
        let stage = match plan {
            Ok((rule, trip)) => Stage::Held(rule, trip),
            Err(refusal) => Stage::Ended(Err(refusal)),
        };
        self.0.push_back((body, stage));
    }

    /// Starts what may start, and has `execute` take each effect that is due. Nothing passes a
    /// request that has failed. `no_room` is the code for a host that is out of memory.
    pub(in crate::model) fn advance(
        &mut self,
        (map, engine): (&Map, EngineId),
        timeline: &mut Timeline,
        no_room: Code,
        mut execute: impl FnMut(&mut Body) -> Verdict<Code>,
    ) {
        let mut unfinished = 0;
        for (body, stage) in &mut self.0 {
            match *stage {
                Stage::Held(rule, trip) if rule.starts_after & unfinished == 0 => {
                    *stage = Stage::Flying(rule, timeline.launch(map, engine, trip));
                }
                Stage::Flying(rule, ticket)
                    if rule.lands_after & unfinished == 0 && timeline.has_landed(ticket) =>
                {
                    let room = timeline.check_room(map, ticket);
                    let room = room.map_err(|why| refuse(no_room, why));
                    *stage = Stage::Ended(room.and_then(|()| execute(body)));
                    timeline.retire(map, ticket);
                }
                _ => {}
            }
            match stage {
                Stage::Held(rule, _) | Stage::Flying(rule, _) => unfinished |= rule.is,
                Stage::Ended(Ok(())) => {}
                Stage::Ended(Err(_)) => return,
            }
        }
    }

    /// Takes the oldest request, if it has ended.
    pub(in crate::model) fn pop(&mut self) -> Option<(Body, Verdict<Code>)> {
        match self.0.pop_front()? {
            (body, Stage::Ended(verdict)) => Some((body, verdict)),
            unfinished => {
                self.0.push_front(unfinished);
                None
            }
        }
    }
}
