//! Keeps every backlog of this process moving, whichever stream a thread waits for.
//!
//! That is what lets one thread call for all ranks, in any order. A helper thread pumps while
//! nobody waits, and carries a failure from the stream that has it to those that depend on it.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::lock;
use super::stream::Shared;
use crate::{ErrorKind, PerProcess, Result};

/// How often a stream is checked for failures.
pub(super) const HEALTH_PERIOD: Duration = Duration::from_millis(20);
/// Among very many streams the helper takes this for each, or it would do nothing else.
const PERIOD_PER_STREAM: Duration = Duration::from_micros(100);

#[derive(Default)]
struct Registry {
    streams: Vec<Weak<Shared>>,
    backlogged: Vec<Weak<Shared>>,
    has_helper: bool,
}

static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::new();
static FIRST_BACKLOG: PerProcess<Condvar> = PerProcess::new();
/// The length of `Registry::backlogged`, for waits to read without the lock.
static BACKLOGS: AtomicUsize = AtomicUsize::new(0);

/// How long to leave the backlogs alone when none has moved for `idle`.
pub(super) fn backoff(idle: Duration) -> Duration {
    (idle / 4).clamp(Duration::from_micros(50), HEALTH_PERIOD / 2)
}

/// Puts a new stream under the helper's watch.
pub(super) fn watch(stream: &Arc<Shared>) -> Result<()> {
    let mut registry = lock(REGISTRY.get());
    if !registry.has_helper {
        // A forked child has its parent's count.
        BACKLOGS.store(registry.backlogged.len(), Ordering::Relaxed);
        let helper = thread::Builder::new().name("jumar-pump".into());
        // An operation or a scripted device may panic. That poisons its stream's lock, so the helper
        // leaves that stream alone from then on.
        let keep_helping = || while catch_unwind(help).is_err() {};
        helper.spawn(keep_helping).map_err(|error| {
            ErrorKind::Runtime.because(format_args!("cannot start a thread: {error}"))
        })?;
        registry.has_helper = true;
    }
    registry.streams.push(Arc::downgrade(stream));
    Ok(())
}

/// Notes that `stream` has a backlog, or has none any more. Called under the stream's lock.
pub(super) fn set_backlogged(stream: &Arc<Shared>, backlogged: bool) {
    let update = |list: &mut Vec<Weak<Shared>>| {
        if backlogged {
            list.push(Arc::downgrade(stream));
        } else if let Some(index) = list.iter().position(|s| s.as_ptr() == Arc::as_ptr(stream)) {
            list.swap_remove(index);
        }
    };
    if let Some(own) = &stream.backlogs {
        return update(&mut lock(&own.streams));
    }
    let mut registry = lock(REGISTRY.get());
    let list = &mut registry.backlogged;
    update(list);
    if BACKLOGS.swap(list.len(), Ordering::Relaxed) == 0 {
        FIRST_BACKLOG.get().notify_one();
    }
}

#[inline]
pub(super) fn any_backlog() -> bool {
    BACKLOGS.load(Ordering::Relaxed) != 0
}

/// Feeds every backlog that no other thread is feeding. Returns whether any moved.
pub(super) fn pump_all() -> bool {
    let backlogged = lock(REGISTRY.get()).backlogged.clone();
    let streams = backlogged.iter().filter_map(Weak::upgrade);
    streams.fold(false, |moved, stream| {
        (stream.try_feed() == Some(true)) | moved
    })
}

fn help() {
    let mut inspected = Instant::now();
    let mut moved = inspected;
    loop {
        let mut registry = lock(REGISTRY.get());
        let period = match registry.backlogged[..] {
            [] => HEALTH_PERIOD,
            // Waiting threads pump at their own pace; the helper only covers for their absence.
            _ => backoff(moved.elapsed()).max(Duration::from_millis(1)),
        };
        let was_empty = registry.backlogged.is_empty();
        (registry, _) = FIRST_BACKLOG
            .get()
            .wait_timeout(registry, period)
            .unwrap_or_else(PoisonError::into_inner);
        let mut due = Vec::new();
        let streams = registry.streams.len() as u32;
        if inspected.elapsed() >= HEALTH_PERIOD.max(PERIOD_PER_STREAM * streams) {
            inspected = Instant::now();
            registry.streams.retain(|stream| stream.strong_count() > 0);
            if registry.streams.is_empty() {
                registry.has_helper = false;
                return;
            }
            due.clone_from(&registry.streams);
        }
        drop(registry);
        if was_empty || pump_all() {
            moved = Instant::now();
        }
        for stream in due.iter().filter_map(Weak::upgrade) {
            stream.try_inspect();
        }
    }
}
