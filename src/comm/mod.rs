//! The communicator: from a call to tasks on a stream.
//!
//! A call is checked and gets a plan (`calls`). It then waits in its stream's backlog (`prepared`)
//! until the board (`bootstrap`) has seen that the ranks agree, and its `links` exist. Its plan is
//! lowered to tasks once (`lower`), so a repeated call costs a look-up and a doorbell.

mod arguments;
mod bootstrap;
mod calls;
mod ccu;
mod collectives;
mod emit;
mod holders;
mod host_reduce;
mod links;
mod lower;
mod member;
mod pairs;
mod paths;
mod prepared;
mod signature;
mod subgroup;
mod window;
mod witness;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jumar_hal::{Buffer, Error, HotLock, Npu, Result};

pub use self::bootstrap::{Rendezvous, RootInfo};
use self::calls::Calls;
use self::member::Member;
pub use self::pairs::{Blocks, Transfer};
pub use self::window::Window;
use crate::topology::Topology;
use crate::{Config, Engine, Transport};

/// One rank's part in a group of devices that call collectives together.
///
/// Every rank makes the same calls in the same order. A call only enqueues, so one thread can call
/// for all ranks, in any order. Results are there once the stream is synchronised.
///
/// Buffers may be apart or in place: one and the same, or the smaller one as this rank's block of
/// the larger. All ranks get the same bits, in every run. A buffer that only the root uses may be
/// any slice on the other ranks, such as an empty one.
///
/// A call that is refused for its arguments enqueues nothing, and the communicator stays usable.
/// After any other error, such as ranks that disagree, all ranks' work on it fails with that cause.
pub struct Communicator {
    member: Arc<Member>,
    calls: Arc<HotLock<Calls>>,
    pairs: Mutex<pairs::Pairs>,
    /// Dropped after those above, which release this rank's imports unless work is unfinished.
    _lingering: Option<Box<dyn Send + Sync>>,
    /// Keeps a meeting that this process hosts. It goes last, since that may wait for other ranks.
    _rendezvous: Rendezvous,
}

impl Communicator {
    /// Joins `rendezvous` as `rank` of `topology`, on `npu`. It does not wait for the others.
    ///
    /// Nor does it wait for a host over TCP: if that fails or refuses, the first call does.
    pub fn join(
        npu: &Npu,
        topology: &Topology,
        rendezvous: &Rendezvous,
        rank: usize,
        config: &Config,
    ) -> Result<Self> {
        let member = Arc::new(Member::join(npu, topology, rendezvous, rank, config)?);
        if let Some(watch) = npu.watch() {
            watch.add_party(npu.info().id, Arc::<Member>::downgrade(&member));
        }
        holders::enrol(&member);
        let calls = Arc::new(HotLock::new(Calls::default()));
        Ok(Self {
            _lingering: member.bootstrap.lingering(),
            member,
            calls,
            pairs: Mutex::default(),
            _rendezvous: rendezvous.clone(),
        })
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.member.rank as usize
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.member.topology.ranks()
    }

    /// The device that this rank runs on.
    pub fn npu(&self) -> &Npu {
        &self.member.npu
    }

    /// Lets peers read and write `buffer` in place, for as long as the window lives.
    ///
    /// All ranks register their buffers in the same order. A call whose buffers are both registered
    /// skips the staging area, and must then use the same windows and offsets on every rank.
    pub fn register(&self, buffer: Buffer) -> Result<Window> {
        Window::open(&self.member, &self.calls, buffer)
    }

    /// Blocks until all ranks have joined, one has failed, or `timeout` has passed. The first call
    /// tells which.
    #[doc(hidden)]
    pub fn wait_for_all(&self, timeout: Duration) {
        let (member, started) = (&self.member, Instant::now());
        let have_all =
            || member.poll_joined().is_ready() && member.bootstrap.absent(0).1.is_empty();
        while !have_all() && member.failure().is_none() && started.elapsed() < timeout {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// How many calls this rank has enqueued.
    pub(crate) fn calls_made(&self) -> u64 {
        self.calls.lock().made()
    }

    /// The error that has failed this communicator, if this rank has heard of one.
    #[inline]
    pub fn failure(&self) -> Option<Error> {
        self.member.failure()
    }

    /// Fails the unfinished work of every rank, unless something has failed it already.
    pub fn abort(&self, reason: impl fmt::Display) {
        self.member.give_up(format_args!("gave up: {reason}"));
    }
}

/// Work that is enqueued already goes on. Peers that make further calls get an error.
///
/// A process's last rank of the communicator waits, for at most 30 s, until the ranks of other
/// processes have released its exports, which they do when they drop theirs.
impl Drop for Communicator {
    fn drop(&mut self) {
        self.member.bootstrap.leave(self.calls.lock().made());
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Communicator(rank {} of {} on {:?})",
            self.rank(),
            self.ranks(),
            self.npu()
        )
    }
}
