//! Calls that a thread puts off until its outermost `HcclGroupEnd`.

use std::cell::{Cell, RefCell};
use std::thread;

use super::call::Target;
use super::communicators::Joining;
use super::transfers::{self, Item};
use crate::abi::Ptr;
use crate::process::Process;
use crate::refusal::{Cause, Result, refuse};

thread_local! {
    static DEPTH: Cell<u64> = const { Cell::new(0) };
    static GROUP: RefCell<Group> = RefCell::default();
}

/// A group holds calls of one kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Communicators,
    Collectives,
    Transfers,
}

type Collective = Box<dyn FnOnce() -> Result<()>>;

#[derive(Default)]
struct Group {
    kind: Option<Kind>,
    joinings: Vec<Joining>,
    collectives: Vec<Collective>,
    batches: Vec<(Target, Vec<Item>)>,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Communicators => "calls that make or destroy communicators",
            Self::Collectives => "collectives",
            Self::Transfers => "sends and receives",
        }
    }
}

pub(super) fn is_open() -> bool {
    DEPTH.get() > 0
}

/// Refuses a call that the open group, if any, cannot hold.
pub(super) fn note(kind: Kind) -> Result<()> {
    match is_open().then(|| GROUP.with_borrow_mut(|group| *group.kind.get_or_insert(kind))) {
        Some(held) if held != kind => {
            refuse!(
                Unsupported,
                "the group holds {}, so it takes no {}; call HcclGroupEnd first",
                held.name(),
                kind.name()
            )
        }
        _ => Ok(()),
    }
}

/// Joins now, or at the end of the group.
pub(super) fn join(process: &Process, joining: Joining) -> Result<()> {
    if !is_open() {
        return joining.finish(process);
    }
    note(Kind::Communicators).map(|()| GROUP.with_borrow_mut(|group| group.joinings.push(joining)))
}

pub(super) fn add_collective(launch: Collective) -> Result<()> {
    note(Kind::Collectives).map(|()| GROUP.with_borrow_mut(|group| group.collectives.push(launch)))
}

pub(super) fn add_transfer(target: Target, item: Item) -> Result<()> {
    note(Kind::Transfers)?;
    GROUP.with_borrow_mut(|Group { batches, .. }| {
        match batches.iter_mut().find(|(known, _)| known.is(&target)) {
            Some((_, items)) => items.push(item),
            None => batches.push((target, vec![item])),
        }
    });
    Ok(())
}

pub fn start(_: &Process) -> Result<()> {
    DEPTH.set(DEPTH.get() + 1);
    Ok(())
}

/// Launches every call, and gives the first refusal.
pub fn end(process: &Process) -> Result<()> {
    let Some(depth) = DEPTH.get().checked_sub(1) else {
        refuse!(Unsupported, "this thread has started no group");
    };
    DEPTH.set(depth);
    if depth > 0 {
        return Ok(());
    }
    let mut group = GROUP.take();
    // Batches on one stream run in turn, so all ranks need the same order.
    (group.batches).sort_by(|(a, _), (b, _)| a.comm.name.cmp(&b.comm.name));
    let collectives = group.collectives.into_iter().map(|launch| launch());
    let batches = (group.batches.iter()).map(|(target, items)| transfers::run(target, items));
    (collectives.chain(batches)).fold(join_all(process, group.joinings), Result::and)
}

/// Each rank waits for the others, so each needs a thread.
fn join_all(process: &Process, joinings: Vec<Joining>) -> Result<()> {
    thread::scope(|scope| {
        let spawn = |joining: Joining| {
            thread::Builder::new().spawn_scoped(scope, || joining.finish(process))
        };
        let threads: Vec<_> = joinings.into_iter().map(spawn).collect();
        let outcomes = threads.into_iter().map(|thread| match thread {
            Ok(thread) => thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => {
                Err(Cause::Exhausted.because(format_args!("cannot start a thread: {error}")))
            }
        });
        outcomes.fold(Ok(()), Result::and)
    })
}

pub fn status(_: &Process, is_enabled: Ptr<u8>) -> Result<()> {
    is_enabled.write("isGroupEnabled", is_open().into())
}
