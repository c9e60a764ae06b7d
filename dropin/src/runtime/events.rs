//! Events, which note when a stream got somewhere, and hold other streams until then.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jumar::hal::{EventId, Owned, Task};

use super::Runtime;
use super::backlog::Gate;
use super::contexts::Context;
use super::streams::{Mark, Stream};
use crate::abi::constants::*;
use crate::abi::{Enum, Ptr};
use crate::handles::{Handle, named};
use crate::lock;
use crate::process::Process;
use crate::refusal::{Cause, Result, refuse};

pub struct Event {
    context: Arc<Context>,
    id: Owned<EventId>,
    is_timed: bool,
    can_be_awaited: bool,
    /// Whether a wait holds its stream for a record that is yet to be made, as it does unless the
    /// event came from `aclrtCreateEventExWithFlag`.
    awaits_records: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The stream of the latest record, and where that has run.
    record: Option<(Arc<Stream>, Mark)>,
    /// What the latest record opens.
    recorded: Option<Arc<Gate>>,
    /// What the next records open, each with whether a reset is queued behind its waits.
    awaited: VecDeque<(Arc<Gate>, bool)>,
}

named!(Event = "event");

impl Runtime {
    fn event(&self, handle: Handle) -> Result<Arc<Event>> {
        let (context, event) = (self.current()?, self.events.get(handle)?);
        context.check_owns("event", &event.context)?;
        Ok(Arc::clone(event))
    }

    pub(super) fn release_events(&mut self, context: &Context) -> usize {
        let events = self.events.extract(|event| event.context.is(context));
        events.len()
    }
}

impl Event {
    fn latest_record(&self) -> Option<(Arc<Stream>, Mark)> {
        lock(&self.state).record.clone()
    }

    fn check_has_time(&self, name: &str) -> Result<()> {
        let Some((stream, mark)) = self.latest_record().filter(|_| self.is_timed) else {
            refuse!(
                Code(ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID),
                "{name} has no time: it needs ACL_EVENT_TIME_LINE, and a record"
            );
        };
        if stream.has_reached(mark).is_ok_and(|has| !has) {
            let reason = format_args!("the stream has not reached {name}");
            return Err(Cause::Code(ACL_ERROR_RT_EVENT_NOT_COMPLETE)
                .because(reason)
                .routine());
        }
        Ok(())
    }
}

fn make(process: &Process, event: Ptr<Handle>, flags: u32, awaits_records: bool) -> Result<()> {
    let mut runtime = process.runtime();
    let (context, out) = (runtime.current()?, event.out("event")?);
    if flags & !(ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE) != 0 {
        refuse!(Unsupported, "the mock has no events with flags {flags:#x}");
    }
    out.set(runtime.events.add(Arc::new(Event {
        id: context.device.npu.event()?,
        context,
        is_timed: flags & ACL_EVENT_TIME_LINE != 0,
        can_be_awaited: flags != ACL_EVENT_TIME_LINE,
        awaits_records,
        state: Mutex::default(),
    })));
    Ok(())
}

pub fn create(process: &Process, event: Ptr<Handle>) -> Result<()> {
    make(process, event, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE, true)
}

pub fn create_with_flags(process: &Process, event: Ptr<Handle>, flags: u32) -> Result<()> {
    make(process, event, flags, true)
}

pub fn create_reusable(process: &Process, event: Ptr<Handle>, flags: u32) -> Result<()> {
    make(process, event, flags, false)
}

pub fn destroy(process: &Process, event: Handle) -> Result<()> {
    let mut runtime = process.runtime();
    runtime.event(event)?;
    runtime.events.remove(event).map(drop)
}

fn both(process: &Process, event: Handle, stream: Handle) -> Result<(Arc<Event>, Arc<Stream>)> {
    let runtime = process.runtime();
    Ok((runtime.event(event)?, runtime.stream(stream)?))
}

pub fn record(process: &Process, event: Handle, stream: Handle) -> Result<()> {
    let (event, stream) = both(process, event, stream)?;
    let mut state = lock(&event.state);
    if event.can_be_awaited {
        let (gate, is_reset) = match state.awaited.front() {
            Some(awaited) => awaited.clone(),
            None => (Gate::new(&event.context.device.npu)?, false),
        };
        stream.enqueue(|backlog| {
            if event.is_timed {
                backlog.stream.timestamp(&event.id)?;
            }
            backlog.open(&gate)
        })?;
        state.awaited.pop_front();
        state.recorded = (!is_reset).then_some(gate);
    } else if stream.has_backlog() {
        stream.enqueue(|backlog| backlog.stream.timestamp(&event.id))?;
    } else {
        let event = event.id.id();
        stream.push(Task::Timestamp { event })?;
    }
    let mark = stream.mark();
    state.record = Some((stream, mark));
    Ok(())
}

pub fn wait(process: &Process, stream: Handle, event: Handle) -> Result<()> {
    let (event, stream) = both(process, event, stream)?;
    if !event.can_be_awaited {
        refuse!(
            Invalid,
            "no stream can wait for an event without ACL_EVENT_SYNC"
        );
    }
    let mut state = lock(&event.state);
    let needs_record = state.awaited.back().is_none_or(|&(_, is_reset)| is_reset);
    if state.recorded.is_none() && needs_record && event.awaits_records {
        let gate = Gate::new(&event.context.device.npu)?;
        state.awaited.push_back((gate, false));
    }
    match (state.recorded.as_ref()).or(state.awaited.back().map(|(gate, _)| gate)) {
        Some(gate) => stream.enqueue(|backlog| backlog.pass(gate)),
        None => Ok(()),
    }
}

/// Waits that are queued later need a new record.
pub fn reset(process: &Process, event: Handle, stream: Handle) -> Result<()> {
    let (event, _) = both(process, event, stream)?;
    if !event.awaits_records {
        refuse!(
            Invalid,
            "an event of aclrtCreateEventExWithFlag is never reset"
        );
    }
    let mut state = lock(&event.state);
    state.recorded = None;
    if let Some((_, is_reset)) = state.awaited.back_mut() {
        *is_reset = true;
    }
    Ok(())
}

pub fn synchronize(process: &Process, event: Handle) -> Result<()> {
    let event = process.runtime().event(event)?;
    match event.latest_record() {
        // Its stream may be gone, which then has nothing left to run.
        Some((stream, mark)) if !stream.is_drained() => stream.reach(mark, Duration::MAX),
        _ => Ok(()),
    }
}

pub fn query(process: &Process, event: Handle, status: Ptr<Enum>) -> Result<()> {
    let event = process.runtime().event(event)?;
    let out = status.out("status")?;
    out.set(match event.latest_record() {
        Some((stream, mark)) if !stream.is_drained() && !stream.has_reached(mark)? => {
            ACL_EVENT_RECORDED_STATUS_NOT_READY
        }
        _ => ACL_EVENT_RECORDED_STATUS_COMPLETE,
    });
    Ok(())
}

pub fn elapsed(process: &Process, ms: Ptr<f32>, start: Handle, end: Handle) -> Result<()> {
    let [start, end] = [start, end].map(|event| process.runtime().event(event));
    let (start, end, out) = (start?, end?, ms.out("ms")?);
    start.check_has_time("startEvent")?;
    end.check_has_time("endEvent")?;
    let elapsed = start.context.device.npu.elapsed(&start.id, &end.id)?;
    out.set(elapsed.as_secs_f32() * 1e3);
    Ok(())
}
