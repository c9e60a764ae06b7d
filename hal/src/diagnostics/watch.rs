//! What one process's streams and threads are doing, for a backend that can tell a stall.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use std::{fmt, fs, ptr};

use super::{Place, Wait};
use crate::PerProcess;
use crate::safe::StreamRef;
use crate::{Error, PathKind, Task, lock};

/// A wait with a shorter timeout ends by itself soon, and so is no part of a stall.
pub const LONG_WAIT: Duration = Duration::from_secs(5);

/// One rank of a communicator, as diagnostics see it. No method may use a stream.
pub trait Party: Send + Sync {
    /// Which rank of which communicator, once that is known.
    fn place(&self) -> Option<Place>;

    /// The rank at the other end of one of its tasks, and the way there.
    fn peer(&self, task: &Task) -> Option<(u32, PathKind)>;

    /// Tells the other ranks that this one has died, and gives their error.
    fn die(&self, how: &str) -> Error;
}

/// Shared by the devices that give it as their [`watch`](crate::Streams::watch).
#[derive(Default)]
pub struct Watch {
    streams: Mutex<Vec<StreamRef>>,
    /// With the device of each.
    parties: Mutex<Vec<(u32, Weak<dyn Party>)>>,
    /// The devices that have an [`Attendance`].
    attended: Mutex<Vec<u32>>,
    intercepts_calls: AtomicBool,
    is_still: AtomicBool,
}

/// The threads of this process that are in a long wait, under any watch.
fn all_waiters() -> MutexGuard<'static, Vec<Arc<Waiter>>> {
    static WAITERS: PerProcess<Mutex<Vec<Arc<Waiter>>>> = PerProcess::new();
    lock(WAITERS.get())
}

struct Waiter {
    watch: Weak<Watch>,
    device: u32,
    thread: u32,
    serial: u64,
    rounds: AtomicU64,
}

/// Says that this thread does nothing but wait for a device, until it is dropped.
pub struct Waiting(Arc<Waiter>);

/// Says that no further call is made for a device, until it is dropped.
pub struct Attendance(Arc<Watch>, u32);

/// The state of a process's streams, when none can move by the host's doing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Survey {
    /// What holds each stream. The backend knows the details.
    pub waits: Vec<Wait>,
    /// Every hardware queue of those streams, by device and id.
    pub queues: HashSet<(u32, u32)>,
    /// The streams that have those waits.
    pub streams: Vec<StreamRef>,
    /// Which ranks each device has.
    pub places: Vec<(u32, Place)>,
    /// Changes whenever a stream gets, submits or finishes work.
    pub activity: u64,
}

impl Watch {
    /// Notes that this thread is in a wait for `device` of at least [`LONG_WAIT`].
    #[cold]
    pub fn waiting(self: &Arc<Self>, device: u32) -> Waiting {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let link = fs::read_link("/proc/thread-self").unwrap_or_default();
        let thread = link.file_name().and_then(|id| id.to_str()?.parse().ok());
        let waiter = Arc::new(Waiter {
            watch: Arc::downgrade(self),
            device,
            thread: thread.unwrap_or(0),
            serial: NEXT.fetch_add(1, Relaxed),
            rounds: AtomicU64::new(0),
        });
        all_waiters().push(Arc::clone(&waiter));
        Waiting(waiter)
    }

    /// For a harness that knows that it has made all calls for `device`. A stall is then reported
    /// at once, whatever other threads do.
    pub fn attend(self: &Arc<Self>, device: u32) -> Attendance {
        lock(&self.attended).push(device);
        Attendance(Arc::clone(self), device)
    }

    /// The devices that have an [`Attendance`].
    pub fn attended(&self) -> Vec<u32> {
        lock(&self.attended).clone()
    }

    /// For each long wait: a number of its own, its device, and how often it has looked.
    pub fn waiters(&self) -> Vec<(u64, u32, u64)> {
        let waiters = all_waiters();
        let own = waiters.iter().filter(|it| ptr::eq(it.watch.as_ptr(), self));
        own.map(|it| (it.serial, it.device, it.rounds.load(Relaxed)))
            .collect()
    }

    /// Notes whether its devices stand still, and run no host function.
    pub fn set_still(&self, is_still: bool) {
        self.is_still.store(is_still, Relaxed);
    }

    /// The system's ids of this process's threads that are in a long wait for devices that stand
    /// still, under any watch.
    pub fn waiting_threads() -> HashSet<u32> {
        let is_still = |watch: Arc<Self>| watch.is_still.load(Relaxed);
        let waiters = all_waiters().clone();
        let stuck = (waiters.iter()).filter(|it| it.watch.upgrade().is_some_and(is_still));
        stuck.map(|it| it.thread).collect()
    }

    pub(crate) fn add_stream(&self, stream: StreamRef) {
        let mut streams = lock(&self.streams);
        if streams.len() == streams.capacity() {
            streams.retain(StreamRef::is_alive);
        }
        streams.push(stream);
    }

    /// Notes that `party` runs on `device`.
    pub fn add_party(&self, device: u32, party: Weak<dyn Party>) {
        let mut parties = lock(&self.parties);
        if parties.len() == parties.capacity() {
            parties.retain(|(_, party)| party.strong_count() > 0);
        }
        parties.push((device, party));
    }

    /// The ranks that still exist, with their devices.
    pub fn parties(&self) -> Vec<(u32, Arc<dyn Party>)> {
        let parties = lock(&self.parties);
        let living = |(device, party): &(u32, Weak<_>)| Some((*device, party.upgrade()?));
        parties.iter().filter_map(living).collect()
    }

    /// `None` while the host may still move some stream.
    pub fn survey(&self) -> Option<Survey> {
        let (streams, mut survey) = (lock(&self.streams).clone(), Survey::default());
        for stream in streams {
            let before = survey.waits.len();
            stream.survey(&mut survey)?;
            survey
                .streams
                .extend((survey.waits.len() > before).then_some(stream));
        }
        let place = |(device, party): (u32, Arc<dyn Party>)| Some((device, party.place()?));
        survey.places = self.parties().into_iter().filter_map(place).collect();
        Some(survey)
    }

    /// From now on, communicators ask [`before_call`](crate::Streams::before_call).
    pub fn intercept_calls(&self) {
        self.intercepts_calls.store(true, Relaxed);
    }

    /// Whether they must.
    #[inline]
    pub fn intercepts_calls(&self) -> bool {
        self.intercepts_calls.load(Relaxed)
    }
}

impl Survey {
    /// Has its streams fail with `error`. Those made since may belong to the recovery.
    pub fn condemn(&self, error: &Error) {
        self.streams.iter().for_each(|stream| stream.condemn(error));
    }
}

impl Waiting {
    /// Notes that the thread has looked again, and still waits.
    pub fn goes_on(&self) {
        self.0.rounds.fetch_add(1, Relaxed);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        all_waiters().retain(|waiter| !Arc::ptr_eq(waiter, &self.0));
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut attended = lock(&self.0.attended);
        if let Some(index) = attended.iter().position(|&device| device == self.1) {
            attended.swap_remove(index);
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watch({} streams)", lock(&self.streams).len())
    }
}
