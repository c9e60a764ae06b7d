//! The cache of TPs' attributes, which is polled and counted like that of the TPs.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::Poll;

use super::control::{Listed, Question};
use super::{Tables, TpKey, TpLease, TpManager};
use crate::{ErrorKind, Result, TpAttributes, TpHandle, TpReply};

/// A caller's wish for a TP's attributes. When the last one is dropped, the request is abandoned.
#[derive(Debug)]
#[must_use = "nothing is asked before the first poll"]
pub struct AttributesAcquire {
    manager: TpManager,
    key: TpKey,
    handle: TpHandle,
    fields: u32,
    is_waiting: bool,
}

/// One use of a TP's attributes. They stay cached, and the handle valid, until it is dropped.
#[derive(Debug)]
pub struct AttributesLease {
    manager: TpManager,
    handle: TpHandle,
    attributes: TpAttributes,
    is_detached: bool,
}

pub(super) struct Slot {
    /// With the fields that it asks for. Declared before `listed`, so that it ends first.
    question: Option<(Question, u32)>,
    /// Keeps the handle from naming another TP while this slot is known by it.
    listed: Arc<Listed>,
    /// The fields that were read, and their values.
    known: Option<(u32, TpAttributes)>,
    waiters: usize,
    uses: usize,
}

impl TpLease {
    /// Begins to acquire the attributes in `fields`, a mask of the constants of [`TpAttributes`].
    pub fn attributes(&self, fields: u32) -> AttributesAcquire {
        AttributesAcquire {
            manager: self.manager.clone(),
            key: self.key,
            handle: self.tp().handle,
            fields,
            is_waiting: false,
        }
    }
}

impl TpManager {
    /// Ends a use that was [detached](AttributesLease::detach). If the attributes of `handle` have
    /// none, the error is `NotFound`.
    #[doc(hidden)]
    pub fn release_attributes(&self, handle: TpHandle) -> Result<()> {
        let mut tables = self.tables();
        let Some(slot) = tables
            .attributes
            .get_mut(&handle)
            .filter(|slot| slot.uses > 0)
        else {
            return Err(ErrorKind::NotFound.because(format_args!(
                "the attributes of TP {:#x} are not held",
                handle.0
            )));
        };
        slot.uses -= 1;
        tables.tidy_attributes(handle);
        Ok(())
    }
}

impl AttributesAcquire {
    /// Takes the next step, if it can be taken now. A failure ends the shared request, as in
    /// [`TpAcquire::poll`](super::TpAcquire::poll).
    pub fn poll(&mut self) -> Result<Poll<AttributesLease>> {
        let (key, handle) = (self.key, self.handle);
        let mut tables = self.manager.tables();
        let outcome = tables.attributes_of(&key, handle)?.take(self.fields);
        tables.set_reading(handle, &mut self.is_waiting, matches!(outcome, Ok(None)));
        Ok(match outcome.map_err(|error| error.context(key))? {
            Some(attributes) => Poll::Ready(AttributesLease {
                manager: self.manager.clone(),
                handle,
                attributes,
                is_detached: false,
            }),
            None => Poll::Pending,
        })
    }
}

impl Drop for AttributesAcquire {
    fn drop(&mut self) {
        if self.is_waiting {
            self.manager
                .tables()
                .set_reading(self.handle, &mut self.is_waiting, false);
        }
    }
}

impl AttributesLease {
    /// The values. Only the fields that were asked for are sure to be filled in.
    pub fn values(&self) -> &TpAttributes {
        &self.attributes
    }

    /// Keeps the use until [`TpManager::release_attributes`].
    #[doc(hidden)]
    pub fn detach(mut self) -> TpAttributes {
        self.is_detached = true;
        self.attributes
    }
}

impl Drop for AttributesLease {
    fn drop(&mut self) {
        if !self.is_detached
            && let Err(error) = self.manager.release_attributes(self.handle)
        {
            tracing::warn!("attributes were released under their lease: {error}");
        }
    }
}

impl Slot {
    /// Adds a use to attributes that cover `fields`, or else brings them a step nearer.
    fn take(&mut self, fields: u32) -> Result<Option<TpAttributes>> {
        if self.covering(fields).is_none() {
            self.collect()?;
        }
        let found = self.covering(fields);
        if found.is_some() {
            self.uses += 1;
        } else if self.question.is_none() {
            // The answer replaces what is known, so it must cover that too.
            let wanted = fields | self.known.map_or(0, |(known, _)| known);
            self.question = Some((self.listed.read(wanted)?, wanted));
        }
        Ok(found)
    }

    fn covering(&self, fields: u32) -> Option<TpAttributes> {
        let (known, values) = self.known?;
        (fields & !known == 0).then_some(values)
    }

    /// Stores the answer, if one has come.
    fn collect(&mut self) -> Result<()> {
        if let Some((mut question, asked)) = self.question.take() {
            match question.poll()? {
                None => self.question = Some((question, asked)),
                Some(TpReply::Attributes(values)) => self.known = Some((asked, values)),
                Some(reply) => return Err(question.unexpected(reply)),
            }
        }
        Ok(())
    }
}

impl Tables {
    /// Makes later callers read the attributes of `handle` anew.
    pub(super) fn forget_attributes(&mut self, handle: TpHandle) {
        if let Some(slot) = self.attributes.get_mut(&handle) {
            (slot.question, slot.known) = (None, None);
        }
    }

    fn attributes_of(&mut self, key: &TpKey, handle: TpHandle) -> Result<&mut Slot> {
        let listed = self.listed(key, handle);
        Ok(match self.attributes.entry(handle) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(slot) => slot.insert(Slot {
                question: None,
                listed: listed?,
                known: None,
                waiters: 0,
                uses: 0,
            }),
        })
    }

    fn set_reading(&mut self, handle: TpHandle, is_waiting: &mut bool, now: bool) {
        if let Some(slot) = self.attributes.get_mut(&handle) {
            slot.waiters = slot.waiters + usize::from(now) - usize::from(*is_waiting);
        }
        *is_waiting = now;
        self.tidy_attributes(handle);
    }

    /// Gives back what nobody wants.
    fn tidy_attributes(&mut self, handle: TpHandle) {
        if let Entry::Occupied(mut slot) = self.attributes.entry(handle)
            && slot.get().waiters == 0
        {
            slot.get_mut().question = None;
            if slot.get().uses == 0 {
                slot.remove();
            }
        }
    }
}
