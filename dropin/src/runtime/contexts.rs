//! Start and end, and each thread's current context.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use super::Runtime;
use crate::abi::constants::*;
use crate::abi::{Char, Ptr};
use crate::handles::{Handle, named};
use crate::process::{self, Device, Process};
use crate::refusal::{Cause, Refusal, Result, refuse};

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(Handle::NULL) };
}

#[derive(Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Fresh,
    Initialised,
    Finalised,
}

/// The default context of a device.
pub struct Context {
    pub handle: Handle,
    /// The device's id as the program knows it.
    pub id: u32,
    pub device: Device,
    pub has_net_service: AtomicBool,
    pub(super) stops_on_failure: AtomicBool,
    /// The first fault since it was told to stop on one.
    pub(super) failure: OnceLock<Refusal>,
    /// The first operator that was refused. Every later wait for a stream fails with it.
    pub(super) lost_operator: OnceLock<Refusal>,
    /// The machine's devices to which peer access is enabled.
    pub(super) peers: Mutex<BTreeSet<usize>>,
}

pub struct Open {
    context: Arc<Context>,
    references: u64,
}

named!(Open = "context");

impl Runtime {
    /// The calling thread's context.
    pub fn current(&self) -> Result<Arc<Context>> {
        match self.contexts.get(CURRENT.get()) {
            Ok(open) => Ok(Arc::clone(&open.context)),
            Err(_) => refuse!(
                Code(ACL_ERROR_RT_CONTEXT_NULL),
                "this thread has no context: it has not set a device with aclrtSetDevice, or that was reset"
            ),
        }
    }

    pub fn open_contexts(&self) -> impl Iterator<Item = &Arc<Context>> {
        self.contexts.values().map(|open| &open.context)
    }

    fn context_of(&self, index: usize) -> Option<Handle> {
        self.contexts
            .find(|open| open.context.device.index == index)
    }
}

impl Context {
    pub fn is(&self, other: &Self) -> bool {
        self.handle == other.handle
    }

    /// Refuses a `what` that was made in another context.
    pub(super) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if !self.is(owner) {
            let (own, other) = (self.id, owner.id);
            refuse!(
                Invalid,
                "the {what} belongs to device {other}, but the context to device {own}"
            );
        }
        Ok(())
    }
}

pub fn init(process: &Process, _config: Ptr<Char>) -> Result<()> {
    match std::mem::replace(&mut process.runtime().phase, Phase::Initialised) {
        Phase::Initialised => {
            let again = Cause::Code(ACL_ERROR_REPEAT_INITIALIZE);
            Err(again.because("ACL is initialised already").routine())
        }
        _ => Ok(()),
    }
}

pub fn finalize(process: &Process) -> Result<()> {
    crate::hccl::closing::finish(process);
    match std::mem::replace(&mut process.runtime().phase, Phase::Finalised) {
        Phase::Finalised => refuse!(Code(ACL_ERROR_REPEAT_FINALIZE), "ACL is finalised already"),
        _ => Ok(()),
    }
}

pub fn set_device(process: &Process, id: i32) -> Result<()> {
    let device = process.device(process.index_of(id)?)?;
    let mut runtime = process.runtime();
    let open = runtime.context_of(device.index);
    let handle = open.unwrap_or_else(|| {
        runtime.contexts.add_with(|handle| Open {
            context: Arc::new(Context {
                handle,
                id: id as u32,
                device,
                has_net_service: AtomicBool::new(false),
                stops_on_failure: AtomicBool::new(false),
                failure: OnceLock::new(),
                lost_operator: OnceLock::new(),
                peers: Mutex::default(),
            }),
            references: 0,
        })
    });
    runtime.contexts.get_mut(handle)?.references += 1;
    CURRENT.set(handle);
    Ok(())
}

/// The last reset takes back whatever the context still holds.
pub fn reset_device(process: &Process, id: i32) -> Result<()> {
    let index = process.index_of(id)?;
    let mut runtime = process.runtime();
    let Some(handle) = runtime.context_of(index) else {
        refuse!(
            Code(ACL_ERROR_RT_CONTEXT_NULL),
            "device {id} is reset more often than it was set"
        );
    };
    let open = runtime.contexts.get_mut(handle)?;
    open.references -= 1;
    if open.references > 0 {
        return Ok(());
    }
    let context = runtime.contexts.remove(handle)?.context;
    let streams = runtime
        .streams
        .extract(|stream| stream.context.is(&context));
    drop(runtime);
    let stopped = streams
        .iter()
        .map(|stream| stream.discard())
        .fold(Ok(()), Result::and);

    let mut runtime = process.runtime();
    let held = [
        ("streams", streams.len()),
        ("events", runtime.release_events(&context)),
        ("notifies", runtime.release_notifies(&context)),
        ("counting notifies", runtime.release_counts(&context)),
        ("allocations and imports", runtime.release_blocks(&context)),
    ];
    let held = held.iter().filter(|(_, count)| *count > 0);
    let held: Vec<_> = held
        .map(|(what, count)| format!("{what}: {count}"))
        .collect();
    if !held.is_empty() {
        let held = held.join(", ");
        process::say(format_args!(
            "warning: leaked until device {id} was reset: {held}"
        ));
    }
    stopped
}

pub fn get_current(process: &Process, context: Ptr<Handle>) -> Result<()> {
    let out = context.out("context")?;
    // This is how a library finds out whether its host has a context.
    out.set(
        process
            .runtime()
            .current()
            .map_err(Refusal::routine)?
            .handle,
    );
    Ok(())
}

pub fn get_device(process: &Process, id: Ptr<i32>) -> Result<()> {
    let out = id.out("deviceId")?;
    let context = process.runtime().current().map_err(Refusal::routine)?;
    out.set(context.id as i32);
    Ok(())
}

pub fn set_current(process: &Process, context: Handle) -> Result<()> {
    process.runtime().contexts.get(context)?;
    CURRENT.set(context);
    Ok(())
}
