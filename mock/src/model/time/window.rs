//! The requests that a network engine has under way. They take effect in any order that their
//! rules allow, and leave in the order of their ring.

use std::collections::VecDeque;

use super::{Ticket, Timeline, Trip};
use crate::map::{EngineId, Map};
use crate::model::{Refusal, refuse};
use crate::watch::{Clock, Strand};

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

pub(in crate::model) struct Window<Body, Code> {
    requests: VecDeque<(Body, Stage<Code>, Strand)>,
    /// For the race detector: what the requests that have left knew.
    past: Past,
}

/// By class.
#[derive(Clone, Default)]
struct Past([Clock; 3]);

impl Past {
    fn add(&mut self, classes: u8, strand: &Strand) {
        let own = (0..)
            .zip(&mut self.0)
            .filter(|(bit, _)| classes >> bit & 1 != 0);
        own.for_each(|(_, clock)| clock.join(&strand.clock));
    }

    fn put_before(&self, classes: u8, strand: &mut Strand) {
        let own = (0..)
            .zip(&self.0)
            .filter(|(bit, _)| classes >> bit & 1 != 0);
        own.for_each(|(_, clock)| strand.clock.join(clock));
    }
}

enum Stage<Code> {
    Held(Rule, Trip),
    Flying(Rule, Ticket),
    /// With its classes.
    Ended(u8, Verdict<Code>),
}

impl<Body, Code> Default for Window<Body, Code> {
    fn default() -> Self {
        Self {
            requests: VecDeque::new(),
            past: Past::default(),
        }
    }
}

impl<Body, Code: Copy> Window<Body, Code> {
    pub(in crate::model) fn is_full(&self) -> bool {
        self.requests.len() == MAX_REQUESTS
    }

    pub(in crate::model) fn last(&self) -> Option<&Body> {
        self.requests.back().map(|(body, ..)| body)
    }

    /// Adds the ring's next request, which may have been refused already.
    pub(in crate::model) fn push(
        &mut self,
        (body, strand): (Body, Strand),
        plan: Result<(Rule, Trip), Box<Refusal<Code>>>,
    ) {
        let stage = match plan {
            Ok((rule, trip)) => Stage::Held(rule, trip),
            Err(refusal) => Stage::Ended(0, Err(refusal)),
        };
        self.requests.push_back((body, stage, strand));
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
        let (mut unfinished, mut past) = (0, self.past.clone());
        for (body, stage, strand) in &mut self.requests {
            match *stage {
                Stage::Held(rule, trip) if rule.starts_after & unfinished == 0 => {
                    *stage = Stage::Flying(rule, timeline.launch(map, engine, trip));
                }
                Stage::Flying(rule, ticket)
                    if rule.lands_after & unfinished == 0 && timeline.has_landed(ticket) =>
                {
                    let room = timeline.check_room(map, ticket);
                    let room = room.map_err(|why| refuse(no_room, why));
                    past.put_before(rule.starts_after | rule.lands_after, strand);
                    let take_effect = || room.and_then(|()| execute(body));
                    let verdict = map.as_strand(map.engine(engine), strand, take_effect);
                    *stage = Stage::Ended(rule.is, verdict);
                    timeline.retire(map, ticket);
                }
                _ => {}
            }
            match stage {
                Stage::Held(rule, _) | Stage::Flying(rule, _) => unfinished |= rule.is,
                Stage::Ended(classes, Ok(())) => past.add(*classes, strand),
                Stage::Ended(_, Err(_)) => return,
            }
        }
    }

    /// Takes the oldest request, if it has ended.
    pub(in crate::model) fn pop(&mut self) -> Option<(Body, Verdict<Code>)> {
        match self.requests.pop_front()? {
            (body, Stage::Ended(classes, verdict), strand) => {
                self.past.add(classes, &strand);
                Some((body, verdict))
            }
            unfinished => {
                self.requests.push_front(unfinished);
                None
            }
        }
    }
}
