//! What a descriptor does to memory or to a register, whichever engine runs it.

use std::fmt::Display;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, Release};

use jumar_tables::Reduction;

use super::burst::Transfer;
use crate::map::{BadAccess, Bytes, Engine, Map, Register, Target};
use crate::watch::Deed;

/// What a descriptor asks for, with its addresses checked.
#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    Transfer(Transfer<'a>),
    /// A copy into a register, which is one more way to record a notify.
    Record(Bytes<'a>, Register),
}

impl<'a> Effect<'a> {
    #[inline(always)]
    pub(super) fn new(
        from: Bytes<'a>,
        to: Target<'a>,
        reduce: Option<Reduction>,
    ) -> Result<Self, Box<dyn Display>> {
        match (to, reduce) {
            (Target::Memory(to), _) => match Transfer::new(from, to, reduce) {
                Ok(transfer) => Ok(Self::Transfer(transfer)),
                Err(why) => Err(Box::new(why)),
            },
            (Target::Register(register), None) => Ok(Self::Record(from, register)),
            (Target::Register(_), Some(_)) => Err(Box::new(BadAccess::NotMemory)),
        }
    }
}

/// Gives a register the first word of `from`.
pub(super) fn record(map: &Map, by: &Engine, from: Bytes<'_>, register: Register) {
    let bytes = from.atomics::<AtomicU8>().iter().take(4).rev();
    let value = bytes.fold(0, |word, byte| word << 8 | u32::from(byte.load(Relaxed)));
    map.note(by, || Deed::Read(from));
    map.note(by, || map.storing(register, value));
    map.store(register, value);
}

/// Stores as much of `value`, which the descriptor carries, as `to` takes.
#[inline(always)]
pub(super) fn store(map: &Map, by: &Engine, to: Target<'_>, value: &[u64]) {
    map.note(by, || match to {
        Target::Register(register) => map.storing(register, value[0] as u32),
        Target::Memory(bytes) => Some(Deed::Wrote(bytes)),
    });
    match to {
        Target::Register(register) => map.store(register, value[0] as u32),
        Target::Memory(bytes) => {
            let value = value.iter().flat_map(|word| word.to_le_bytes());
            for (cell, byte) in bytes.atomics::<AtomicU8>().iter().zip(value) {
                cell.store(byte, Release);
            }
        }
    }
}
