//! The copy engine.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::Reduction;
use jumar_tables::stars::{error_type, sdma_error};

use super::burst::Transfer;
use super::stars::Code;
use super::{Refusal, refuse};
use crate::map::{BadAccess, Bytes, Map, Register, Rights, Route, Target};

/// What a descriptor asks for, with its addresses checked.
#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    Transfer(Transfer<'a>),
    /// A copy into a register, which is one more way to record a notify.
    Store(Bytes<'a>, Register),
}

impl<'a> Effect<'a> {
    #[inline]
    pub(super) fn new(
        from: Bytes<'a>,
        to: Target<'a>,
        reduce: Option<Reduction>,
    ) -> Result<Self, Box<dyn std::fmt::Display>> {
        match (to, reduce) {
            (Target::Memory(to), _) => match Transfer::new(from, to, reduce) {
                Ok(transfer) => Ok(Self::Transfer(transfer)),
                Err(why) => Err(Box::new(why)),
            },
            (Target::Register(register), None) => Ok(Self::Store(from, register)),
            (Target::Register(_), Some(_)) => Err(Box::new(BadAccess::NotMemory)),
        }
    }
}

/// What a register takes from the start of `bytes`.
pub(super) fn first_word(bytes: Bytes<'_>) -> u32 {
    let bytes = bytes.atomics::<AtomicU8>().iter().take(4).rev();
    bytes.fold(0, |word, byte| word << 8 | u32::from(byte.load(Relaxed)))
}

/// Checks an SDMA descriptor of `device`, and says by which route its bytes go.
#[inline]
pub(super) fn prepare(
    map: &Map,
    device: u32,
    [src, dst]: [u64; 2],
    len: u64,
    reduce: Option<Reduction>,
) -> Result<(Effect<'_>, Route), Box<Refusal<Code>>> {
    let bad = |code, verb: &str, addr: u64, why: &dyn std::fmt::Display| {
        refuse(
            Code(error_type::EXCEPTION, code),
            format_args!("SDMA cannot {verb} {len} bytes at {addr:#x}: {why}"),
        )
    };
    let source = map.translate(device, src, len, Rights::READ);
    let source = source.and_then(|(target, route)| Ok((target.memory()?, route)));
    let (from, from_route) = source.map_err(|why| bad(sdma_error::READ, "read", src, &why))?;
    let target = map.translate(device, dst, len, Rights::to_store(reduce.is_some()));
    let (to, to_route) = target.map_err(|why| bad(sdma_error::WRITE, "write", dst, &why))?;
    let effect = Effect::new(from, to, reduce);
    let effect = effect.map_err(|why| bad(sdma_error::WRITE, "write", dst, &why))?;
    let route = if from_route == Route::Local {
        to_route
    } else {
        from_route
    };
    Ok((effect, route))
}
