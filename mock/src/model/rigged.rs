//! How effects happen on a machine with injected faults: one at a time, each past the faults.
//!
//! `ends` are the devices that the bytes come from and go to. An error is the reason for the
//! engine's own report.

use super::burst::{Mover, Transfer};
use super::effect::{self, Effect};
use crate::map::{Engine, Map, Register, Target};

#[cold]
pub(super) fn apply<'a>(
    map: &Map,
    by: &Engine,
    mover: &mut Mover<'a>,
    ends: [u32; 2],
    effect: Effect<'a>,
) -> Result<(), String> {
    match effect {
        Effect::Transfer(transfer) => {
            carry(map, mover, ends, transfer)?;
            map.note(by, || transfer.deed());
        }
        Effect::Record(from, register) => {
            mover.finish();
            if arrives(map, ends[0], register)? {
                effect::record(map, by, from, register);
            }
        }
    }
    Ok(())
}

#[cold]
pub(super) fn carry<'a>(
    map: &Map,
    mover: &mut Mover<'a>,
    ends: [u32; 2],
    transfer: Transfer<'a>,
) -> Result<(), String> {
    mover.finish();
    let flips = map.strike_transfer(ends)?;
    mover.offer(transfer);
    mover.finish();
    if flips {
        transfer.flip_a_bit();
    }
    Ok(())
}

/// Whether a store by `device` to a target of `peer` arrives.
#[cold]
pub(super) fn lands(map: &Map, [device, peer]: [u32; 2], to: Target<'_>) -> Result<bool, String> {
    match to {
        Target::Register(register) => arrives(map, device, register),
        Target::Memory(_) => map.check_link([device, peer]).map(|()| true),
    }
}

fn arrives(map: &Map, device: u32, register: Register) -> Result<bool, String> {
    let (Register::Notify(notify) | Register::Count(notify, _)) = register else {
        return Ok(true);
    };
    let strike = |cell| map.strike_record([device, notify.device], cell);
    map.notify(notify).map_or(Ok(true), strike)
}
