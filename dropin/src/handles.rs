//! Opaque handles. None is an address or is ever used twice, so any value can be looked up safely.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use zerocopy::FromBytes;

use crate::refusal::{Cause, Refusal, Result};

const FIRST: u64 = 1 << 60;
/// Handles are aligned as pointers would be.
const STEP: u64 = 16;

/// A forked child counts on from here, so its parent's handles are stale to it.
static NEXT: AtomicU64 = AtomicU64::new(FIRST);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes)]
#[repr(transparent)]
pub struct Handle(pub u64);

/// What a handle can stand for.
pub trait Named {
    const NAME: &str;
}

/// The live things of one kind.
pub struct Table<T>(BTreeMap<Handle, T>);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn fresh() -> Self {
        Self(NEXT.fetch_add(STEP, Relaxed))
    }

    /// A small number that differs from handle to handle.
    pub fn serial(self) -> u64 {
        (self.0 - FIRST) / STEP + 1
    }

    fn unknown(self, kind: &str) -> Refusal {
        match self {
            Self::NULL => Cause::Null.because(format_args!("the {kind} is null")),
            Self(value) => Cause::Stale.because(format_args!(
                "{value:#x} is no {kind} of this process, or was released"
            )),
        }
    }
}

impl<T: Named> Named for std::sync::Arc<T> {
    const NAME: &str = T::NAME;
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Named> Table<T> {
    pub fn add(&mut self, value: T) -> Handle {
        self.add_with(|_| value)
    }

    pub fn add_with(&mut self, make: impl FnOnce(Handle) -> T) -> Handle {
        let handle = Handle::fresh();
        self.0.insert(handle, make(handle));
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.0.get(&handle).ok_or_else(|| handle.unknown(T::NAME))
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.0
            .get_mut(&handle)
            .ok_or_else(|| handle.unknown(T::NAME))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.0
            .remove(&handle)
            .ok_or_else(|| handle.unknown(T::NAME))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }

    /// The handle of the oldest that matches.
    pub fn find(&self, matches: impl Fn(&T) -> bool) -> Option<Handle> {
        self.0
            .iter()
            .find(|(_, value)| matches(value))
            .map(|(&handle, _)| handle)
    }

    /// Takes out all that match.
    pub fn extract(&mut self, matches: impl Fn(&T) -> bool) -> Vec<T> {
        let taken = self.0.extract_if(.., |_, value| matches(value));
        taken.map(|(_, value)| value).collect()
    }
}

/// Gives types the names by which refusals call them.
macro_rules! named {
    ($($type:ty = $name:literal),* $(,)?) => {
        $(impl $crate::handles::Named for $type {
            const NAME: &str = $name;
        })*
    };
}
pub(crate) use named;
