//! The cache of TPs, and the count of their uses.

use std::sync::Arc;
use std::task::Poll;

use super::control::Listed;
use super::setup::{Made, Setup};
use super::{LevelRule, Tables, TpKey, TpManager};
use crate::net::Eid;
use crate::{Device, Error, ErrorKind, Result, TpHandle};

/// A TP that is ready for jetties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tp {
    /// The control plane's name for it.
    pub handle: TpHandle,
    /// The port that listed it.
    pub local: Eid,
    /// The priority of its jetties, if the control plane is new enough to tell.
    pub priority: Option<u8>,
    /// The first sequence number of all its jetties, which would overwrite each other's. It is
    /// random, and below 2^16.
    pub psn: u32,
    /// Whether its attributes can be read.
    pub has_attributes: bool,
}

/// A caller's wish for a TP. When the last one for a key is dropped, the request is abandoned.
#[derive(Debug)]
#[must_use = "nothing is asked before the first poll"]
pub struct TpAcquire {
    manager: TpManager,
    key: TpKey,
    rule: LevelRule,
    is_waiting: bool,
}

/// One use of a TP, which ends on drop.
#[derive(Debug)]
pub struct TpLease {
    pub(super) manager: TpManager,
    pub(super) key: TpKey,
    tp: Tp,
    is_detached: bool,
}

#[derive(Default)]
pub(super) struct Slot {
    /// The callers that were last told to poll again.
    waiters: usize,
    setup: Option<Setup>,
    cached: Option<Cached>,
}

struct Cached {
    tp: Tp,
    listed: Arc<Listed>,
    uses: usize,
}

impl TpManager {
    /// Begins to acquire the TP of `key`.
    pub fn acquire(&self, key: TpKey) -> TpAcquire {
        TpAcquire {
            manager: self.clone(),
            key,
            rule: LevelRule::default(),
            is_waiting: false,
        }
    }

    /// Ends a use that was [detached](TpLease::detach). If `key` now has a TP other than `handle`,
    /// nothing changes. If it has none, the error is `NotFound`.
    #[doc(hidden)]
    pub fn release(&self, key: &TpKey, handle: TpHandle) -> Result<()> {
        let mut tables = self.tables();
        let slot = tables.paths.get_mut(key);
        let cached = slot.and_then(|slot| slot.cached.as_mut());
        let cached = cached.ok_or_else(|| not_held(key))?;
        if cached.tp.handle == handle {
            cached.uses -= 1;
            tables.tidy_path(key);
        }
        Ok(())
    }

    /// How many uses the TP of `key` has. Callers that still wait have none.
    #[doc(hidden)]
    pub fn uses(&self, key: &TpKey) -> usize {
        self.tables().cached(key).map_or(0, |cached| cached.uses)
    }
}

impl TpAcquire {
    /// Sets how the service level is picked, if this caller is the one to start the request.
    pub fn with_rule(mut self, rule: LevelRule) -> Self {
        self.rule = rule;
        self
    }

    /// Takes the next step, if it can be taken now.
    ///
    /// A failure ends the shared request and goes to the caller that met it; the next poll, by
    /// anyone, starts afresh. It is `NotFound` if there is no route, and `Network` if the control
    /// plane failed.
    pub fn poll(&mut self) -> Result<Poll<TpLease>> {
        let key = self.key;
        let mut tables = self.manager.tables();
        let outcome = tables.take_path(&self.manager.0.device, key, self.rule);
        tables.set_waiting(key, &mut self.is_waiting, matches!(outcome, Ok(None)));
        Ok(match outcome.map_err(|error| error.context(key))? {
            Some(tp) => Poll::Ready(TpLease {
                manager: self.manager.clone(),
                key,
                tp,
                is_detached: false,
            }),
            None => Poll::Pending,
        })
    }
}

impl Drop for TpAcquire {
    fn drop(&mut self) {
        if self.is_waiting {
            self.manager
                .tables()
                .set_waiting(self.key, &mut self.is_waiting, false);
        }
    }
}

impl TpLease {
    /// The TP.
    pub fn tp(&self) -> Tp {
        self.tp
    }

    /// Keeps the use until [`TpManager::release`], for a caller that cannot hold a lease.
    #[must_use = "releasing takes the handle"]
    #[doc(hidden)]
    pub fn detach(mut self) -> Tp {
        self.is_detached = true;
        self.tp
    }
}

impl Drop for TpLease {
    fn drop(&mut self) {
        if !self.is_detached
            && let Err(error) = self.manager.release(&self.key, self.tp.handle)
        {
            tracing::warn!("a TP was released under its lease: {error}");
        }
    }
}

impl Tables {
    /// The owner of the handle that `key` has now, if that is `handle`.
    pub(super) fn listed(&self, key: &TpKey, handle: TpHandle) -> Result<Arc<Listed>> {
        let cached = self.cached(key).filter(|cached| cached.tp.handle == handle);
        Ok(Arc::clone(&cached.ok_or_else(|| not_held(key))?.listed))
    }

    fn cached(&self, key: &TpKey) -> Option<&Cached> {
        self.paths.get(key)?.cached.as_ref()
    }

    /// Adds a use to the TP of `key`, or else brings it a step nearer.
    fn take_path(
        &mut self,
        device: &Arc<dyn Device>,
        key: TpKey,
        rule: LevelRule,
    ) -> Result<Option<Tp>> {
        let slot = self.paths.entry(key).or_default();
        if let Some(cached) = &mut slot.cached {
            cached.uses += 1;
            return Ok(Some(cached.tp));
        }
        let Some(mut setup) = slot.setup.take() else {
            slot.setup = Some(Setup::start(device, key, rule)?);
            return Ok(None);
        };
        let Some(made) = setup.poll(device)? else {
            slot.setup = Some(setup);
            return Ok(None);
        };
        Ok(Some(self.cache(key, made)))
    }

    fn cache(&mut self, key: TpKey, (mut tp, listed): Made) -> Tp {
        // The control plane may give one TP to keys that differ only in QoS. It has one sequence
        // number, and this set-up has just rewritten its attributes.
        let mut others = self.paths.values().filter_map(|slot| slot.cached.as_ref());
        if let Some(twin) = others.find(|other| other.tp.handle == tp.handle) {
            tp.psn = twin.tp.psn;
        }
        self.forget_attributes(tp.handle);
        self.paths.entry(key).or_default().cached = Some(Cached {
            tp,
            listed,
            uses: 1,
        });
        tp
    }

    fn set_waiting(&mut self, key: TpKey, is_waiting: &mut bool, now: bool) {
        let slot = self.paths.entry(key).or_default();
        slot.waiters = slot.waiters + usize::from(now) - usize::from(*is_waiting);
        *is_waiting = now;
        self.tidy_path(&key);
    }

    /// Gives back what nobody wants.
    fn tidy_path(&mut self, key: &TpKey) {
        if let Some(slot) = self.paths.get_mut(key) {
            // The driver frees a TP with its last jetty, so it cannot be kept for a waiter.
            slot.cached.take_if(|cached| cached.uses == 0);
            if slot.waiters == 0 && slot.cached.is_none() {
                self.paths.remove(key);
            }
        }
    }
}

fn not_held(key: &TpKey) -> Error {
    ErrorKind::NotFound.because(format_args!("the {key} is not held"))
}
