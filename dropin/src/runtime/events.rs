//! Events, which note when a stream got somewhere.
#![allow(unsafe_code)]

use std::sync::Arc;

use jumar::hal::{EventId, Task};

use super::Runtime;
use super::contexts::Context;
use super::streams::Stream;
use crate::abi::Ptr;
use crate::abi::constants::*;
use crate::handles::{Handle, named};
use crate::process::Process;
use crate::refusal::{Cause, Result, refuse};

#[derive(Clone)]
pub struct Event {
    context: Arc<Context>,
    id: EventId,
    is_timed: bool,
    /// The stream of the latest record, and the progress at which that has run.
    record: Option<(Arc<Stream>, u64)>,
}

named!(Event = "event");

impl Runtime {
    fn event(&self, handle: Handle) -> Result<Event> {
        let (context, event) = (self.current()?, self.events.get(handle)?);
        context.check_owns("event", &event.context)?;
        Ok(event.clone())
    }

    pub(super) fn release_events(&mut self, context: &Context) -> usize {
        let events = self.events.extract(|event| event.context.is(context));
        events
            .iter()
            .map(Event::destroy)
            .filter(Result::is_ok)
            .count()
    }
}

impl Event {
    fn destroy(&self) -> Result<()> {
        // SAFETY: the C caller answers for tasks that still name it.
        Ok(unsafe { self.context.device.hal.destroy_event(self.id) }?)
    }

    fn check_has_time(&self, name: &str) -> Result<()> {
        let Some((stream, mark)) = self.record.as_ref().filter(|_| self.is_timed) else {
            refuse!(
                Code(ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID),
                "{name} has no time: it needs ACL_EVENT_TIME_LINE, and a record"
            );
        };
        if stream.progress().is_ok_and(|progress| progress < *mark) {
            let reason = format_args!("the stream has not reached {name}");
            return Err(Cause::Code(ACL_ERROR_RT_EVENT_NOT_COMPLETE)
                .because(reason)
                .routine());
        }
        Ok(())
    }
}

pub fn create(process: &Process, event: Ptr<Handle>, flags: u32) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, event.out("event")?);
    out.set(runtime.events.add(Event {
        id: context.device.hal.create_event()?,
        context,
        is_timed: flags & ACL_EVENT_TIME_LINE != 0,
        record: None,
    }));
    Ok(())
}

pub fn destroy(process: &Process, event: Handle) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.event(event)?.destroy()?;
    runtime.events.remove(event).map(drop)
}

pub fn record(process: &Process, event: Handle, stream: Handle) -> Result<()> {
    let id = process.runtime().event(event)?.id;
    let stream = process.runtime().stream(stream)?;
    let mark = stream.push(Task::Timestamp { event: id })?;
    process.runtime().events.get_mut(event)?.record = Some((stream, mark));
    Ok(())
}

pub fn elapsed(process: &Process, ms: Ptr<f32>, start: Handle, end: Handle) -> Result<()> {
    let [start, end] = [start, end].map(|event| process.runtime().event(event));
    let (start, end, out) = (start?, end?, ms.out("ms")?);
    start.check_has_time("startEvent")?;
    end.check_has_time("endEvent")?;
    out.set(
        start
            .context
            .device
            .hal
            .elapsed(start.id, end.id)?
            .as_secs_f32()
            * 1e3,
    );
    Ok(())
}
