//! A rank's seat at a meeting that it reaches over TCP. Callers queue messages, look at what has
//! come, and use the board themselves if they could map it.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::thread;
use std::time::{Duration, Instant};

use jumar_hal::{Error, Result};

use super::line::{Line, Outbox, PATIENCE};
use super::wire::Message;
use super::{Branch, Directions};
use crate::comm::bootstrap::{Bootstrap, Deposit, DeviceTag, Group, Rendezvous, Topic, Venue};
use crate::comm::signature::Signature;
use crate::lock;
use crate::plan::Rank;

/// The longest that a drop waits for other processes to release this one's exports.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// Peers may keep a failed communicator for long, and this rank has its recovery to get on with.
const CLOSE_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_millis(250);
const CLOSE_PERIOD: Duration = Duration::from_millis(1);

pub(in crate::comm::bootstrap) struct RemoteSeat {
    line: Arc<Line>,
    outbox: Outbox,
    dialling: Arc<Dialling>,
}

/// Keeps the line trying for a seat, also for a rank that has only its leaving left to tell.
struct Dialling(Arc<Line>);

/// Waits on drop until the others can know that the rank has left, and have released its exports.
struct Lingering {
    dialling: Arc<Dialling>,
    _outbox: Outbox,
}

impl RemoteSeat {
    /// Starts to dial, and does not wait for the host.
    pub(in crate::comm::bootstrap) fn dial(
        directions: Directions,
        rank: Rank,
        ranks: u32,
        device: DeviceTag,
        timeout: Duration,
    ) -> Result<Self> {
        let (line, outbox) = Line::dial(directions, rank, ranks, device, timeout)?;
        let dialling = Arc::new(Dialling(Arc::clone(&line)));
        Ok(Self {
            line,
            outbox,
            dialling,
        })
    }

    fn rank(&self) -> Rank {
        self.line.rank
    }

    /// If the writer has ended, the reader reports why.
    fn post(&self, message: Message) {
        let _ = self.outbox.send(message);
    }

    /// Has the host put the call on the board.
    fn ask(&self, number: u64, signature: &Signature) -> Poll<Result<()>> {
        let (line, mut state) = (&self.line, lock(&self.line.state));
        if !state.is_seated && line.is_overdue() {
            // The call's own timeout would say less, and may come before the reader's.
            line.failure.get_or_init(|| line.unseated(&state));
        }
        if let Some(first) = line.failure.get() {
            return Poll::Ready(Err(first.clone()));
        }
        match state.asked.entry(number) {
            Entry::Occupied(asked) if *asked.get() => {
                asked.remove();
                return Poll::Ready(Ok(()));
            }
            Entry::Occupied(_) => {}
            Entry::Vacant(new) => {
                new.insert(false);
                self.post(Message::Ask(number, *signature));
            }
        }
        Poll::Pending
    }
}

impl Bootstrap for RemoteSeat {
    fn send(&self, to: Rank, topic: Topic, bytes: Vec<u8>) {
        self.post(Message::Mail(to, topic, bytes));
    }

    fn receive(&self, from: Rank, topic: Topic) -> Option<Vec<u8>> {
        lock(&self.line.state).mail.remove(&(from, topic))
    }

    fn agree(&self, number: u64, signature: &Signature) -> Poll<Result<()>> {
        // Joining is asked about before there is a seat, and later calls only after the answer.
        let Some(board) = self.line.board.get().filter(|_| number != 0) else {
            return self.ask(number, signature);
        };
        if let Some(first) = self.failure() {
            return Poll::Ready(Err(first));
        }
        if board.has_failed() {
            return Poll::Pending;
        }
        Poll::Ready(
            ready!(board.agree(self.rank(), number, signature)).map_err(|error| {
                self.fail(&error);
                self.failure().unwrap_or(error)
            }),
        )
    }

    /// The host says what came first. Until then this rank does not shut its peers out, so none of
    /// them can fail because of it.
    fn fail(&self, error: &Error) {
        let Line {
            state,
            changed,
            failure,
            ..
        } = &*self.line;
        if failure.get().is_none() {
            lock(state).reported.get_or_insert_with(|| error.clone());
            self.post(Message::Failed(error.clone()));
            drop(changed.wait_timeout_while(lock(state), PATIENCE, |state| {
                state.is_seated && failure.get().is_none()
            }));
            failure.get_or_init(|| error.clone());
        }
    }

    fn failure(&self) -> Option<Error> {
        self.line.failure.get().cloned()
    }

    fn leave(&self, last: u64) {
        lock(&self.line.state).has_left = true;
        if let Some(custody) = self.line.custody.get() {
            custody.note_resident(self.rank(), true);
        }
        self.post(Message::Leave(last));
    }

    fn keep(&self, mut deposit: Deposit) {
        if let Some(custody) = self.line.custody.get() {
            // The importer's word comes over this connection, so that stays open as long.
            deposit.exports = Box::new((deposit.exports, Arc::clone(&self.outbox)));
            custody.keep(self.rank(), deposit);
        }
    }

    fn release(&self, owner: Rank, window: u32) {
        match self.line.custody.get().filter(|it| it.is_resident(owner)) {
            Some(custody) => custody.release(owner, self.rank(), window),
            None => self.post(Message::Released(owner, window)),
        }
    }

    fn close(&self) {
        self.post(Message::Closed(self.rank()));
        self.line.custody.get().inspect(|it| it.close(self.rank()));
    }

    fn lingering(&self) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(Lingering {
            dialling: Arc::clone(&self.dialling),
            _outbox: Arc::clone(&self.outbox),
        }))
    }

    fn left_before(&self, number: u64) -> Option<Rank> {
        let (rank, last) = lock(&self.line.state).first_leaver?;
        (last < number).then_some(rank)
    }

    fn has_closed(&self, rank: Rank) -> bool {
        lock(&self.line.state).closed.contains(&rank)
    }

    fn subgroup(&self, group: Group) -> Rendezvous {
        Rendezvous(Venue::Branch(Arc::new(Branch::new(&self.line, group))))
    }

    /// Only where the board is at hand, since it alone says at once who is absent.
    fn identity(&self) -> Option<u64> {
        Some(self.line.board.get()?.0.locator().identity)
    }

    fn last_call(&self) -> Option<String> {
        self.line.board.get()?.last_call(self.rank())
    }

    fn absent(&self, number: u64) -> (u64, Vec<Rank>) {
        if let Some(board) = self.line.board.get() {
            return board.absent(number);
        }
        match &lock(&self.line.state).absent {
            (earliest, ranks) if *earliest <= number => (*earliest, ranks.clone()),
            _ => (number, Vec::new()),
        }
    }
}

impl Drop for Dialling {
    fn drop(&mut self) {
        self.0.give_up();
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let (line, started) = (&self.dialling.0, Instant::now());
        let (state, patience) = (lock(&line.state), PATIENCE.min(line.timeout));
        drop(
            line.changed
                .wait_timeout_while(state, patience, |state| !state.is_done),
        );
        let limit = || {
            line.failure
                .get()
                .map_or(CLOSE_TIMEOUT, |_| CLOSE_TIMEOUT_AFTER_FAILURE)
        };
        while line
            .custody
            .get()
            .is_some_and(|it| it.is_worth_waiting_for())
            && started.elapsed() < limit().min(line.timeout)
        {
            thread::sleep(CLOSE_PERIOD);
        }
    }
}
