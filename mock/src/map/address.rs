//! Device addresses, and what lies behind them.
//!
//! Addresses start at 2^48, where a host cannot dereference them. Their next bits pick a window
//! from one table for the whole machine, so a look-up is one step, and an address of another
//! device, or one that was freed, is refused instead of meeting some other allocation.

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use jumar_hal::Access;
use jumar_tables::registers::{self, CountRegister};

use super::{Bytes, EngineId, EngineKind, MAX_WINDOWS, Map, NotifyRef, Region, Route, Window};

pub(crate) const FIRST_ADDR: u64 = 1 << 48;
pub(crate) const GRANULE: u64 = FIRST_ADDR / MAX_WINDOWS as u64;

/// The first granules hold each device's own registers.
pub(crate) const NOTIFY_TABLE_ADDR: u64 = FIRST_ADDR;
pub(crate) const COUNTING_TABLE_ADDR: u64 = FIRST_ADDR + GRANULE;
pub(crate) const JETTY_PAGES_ADDR: u64 = FIRST_ADDR + 2 * GRANULE;
pub(crate) const REGISTER_GRANULES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowKind {
    /// Being set up or torn down, or the gap behind an allocation.
    Reserved = 1,
    Memory = 2,
    Pinned = 3,
    /// Descriptors, which only the host may write.
    Ring = 4,
    Import = 5,
}

impl WindowKind {
    #[inline]
    pub(crate) fn tag(self, device: u32) -> u64 {
        u64::from(device) << 8 | self as u64
    }

    pub(crate) fn of(tag: u64) -> Option<Self> {
        let live = [Self::Memory, Self::Pinned, Self::Ring, Self::Import];
        live.into_iter().find(|&kind| kind as u8 == tag as u8)
    }
}

/// What an access needs, or a region allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rights(pub(crate) u32);

impl Rights {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const READ: Self = Self(1);
    pub(crate) const WRITE: Self = Self(2);
    pub(crate) const BOTH: Self = Self(3);

    pub(crate) fn of(access: Access) -> Self {
        match access {
            Access::Read => Self::READ,
            Access::Write => Self::WRITE,
            _ => Self::BOTH,
        }
    }

    /// What the destination of a transfer needs.
    #[inline]
    pub(crate) fn to_store(reduces: bool) -> Self {
        if reduces { Self::BOTH } else { Self::WRITE }
    }
}

/// What an address names.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Memory(Bytes<'a>),
    Register(Register),
}

/// A register that engines can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    Notify(NotifyRef),
    Count(NotifyRef, CountRegister),
    JettyDoorbell(EngineId),
}

/// Why an access is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadAccess {
    Unmapped,
    OtherDevice(u32),
    Overrun { addr: u64, len: u64 },
    Ring,
    NotLocal,
    Deregistered,
    NotGranted,
    WrongToken,
    Forbidden(Rights),
    NoRegister,
    NotMemory,
}

impl fmt::Display for BadAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unmapped => f.write_str("nothing is allocated there, or it was freed"),
            Self::OtherDevice(owner) => write!(f, "the address belongs to device {owner}"),
            Self::Overrun { addr, len } => write!(f, "it leaves the {len} bytes at {addr:#x}"),
            Self::Ring => f.write_str("a descriptor ring lies there"),
            Self::NotLocal => f.write_str("it is not this device's own memory"),
            Self::Deregistered => f.write_str("no such region is registered, or it was withdrawn"),
            Self::NotGranted => f.write_str("it was not exported to this device by this route"),
            Self::WrongToken => f.write_str("the token value is wrong"),
            Self::Forbidden(Rights::READ) => f.write_str("the region may not be read"),
            Self::Forbidden(_) => f.write_str("the region may not be written"),
            Self::NoRegister => f.write_str("no register takes that access"),
            Self::NotMemory => f.write_str("a register lies there, not memory"),
        }
    }
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn memory(self) -> Result<Bytes<'a>, BadAccess> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::Register(_) => Err(BadAccess::NotMemory),
        }
    }
}

/// How far `addr` lies into a range that holds all `len` bytes.
#[inline]
pub(super) fn offset_in(start: u64, size: u64, addr: u64, len: u64) -> Result<u64, BadAccess> {
    let offset = addr.wrapping_sub(start);
    if offset <= size && len <= size - offset {
        return Ok(offset);
    }
    Err(BadAccess::Overrun {
        addr: start,
        len: size,
    })
}

#[inline]
pub(crate) fn granule_of(addr: u64) -> Option<usize> {
    let granule = addr.wrapping_sub(FIRST_ADDR) / GRANULE;
    (granule < MAX_WINDOWS as u64).then_some(granule as usize)
}

impl Map {
    /// The window of `device` that holds the range, its kind, and the backing of the range.
    #[inline(always)]
    pub(crate) fn locate(
        &self,
        device: u32,
        addr: u64,
        len: u64,
    ) -> Result<(&Window, WindowKind, u64), BadAccess> {
        let window = self.window(granule_of(addr).ok_or(BadAccess::Unmapped)?);
        let tag = window.tag.load(SeqCst);
        let kind = WindowKind::of(tag).ok_or(BadAccess::Unmapped)?;
        if tag != kind.tag(device) {
            return Err(BadAccess::OtherDevice((tag >> 8) as u32));
        }
        let offset = offset_in(
            window.addr.load(Relaxed),
            window.len.load(Relaxed),
            addr,
            len,
        )?;
        Ok((window, kind, window.backing.load(Relaxed) + offset))
    }

    /// Memory that the host may copy to and from, unless it keeps no contents.
    pub(crate) fn host_view(
        &self,
        device: u32,
        addr: u64,
        len: u64,
    ) -> Result<Option<Bytes<'_>>, BadAccess> {
        match self.locate(device, addr, len)? {
            (_, WindowKind::Import, _) => Err(BadAccess::NotLocal),
            (window, kind, _) if self.is_hollow(kind, window.len.load(Relaxed)) => Ok(None),
            (_, _, backing) => self.backed(device, backing, len)?.memory().map(Some),
        }
    }

    /// The peer that an address of `device` leads to, or else `device`.
    pub(crate) fn owner_of(&self, device: u32, addr: u64) -> u32 {
        match self.locate(device, addr, 0) {
            Ok((window, WindowKind::Import, _)) => (self.live_region(window.region.load(Relaxed)))
                .map_or(device, |region| region.owner.load(Relaxed)),
            _ => device,
        }
    }

    /// What an engine of `device` reaches at a virtual address, and whether it is a peer's.
    #[inline(always)]
    pub(crate) fn translate(
        &self,
        device: u32,
        addr: u64,
        len: u64,
        need: Rights,
    ) -> Result<(Target<'_>, Route), BadAccess> {
        if granule_of(addr).is_some_and(|granule| granule < REGISTER_GRANULES) {
            return Ok((self.backed(device, addr, len)?, Route::Local));
        }
        match self.locate(device, addr, len)? {
            (_, WindowKind::Ring, _) => Err(BadAccess::Ring),
            (window, WindowKind::Import, backing) => {
                let region = self.live_region(window.region.load(Relaxed))?;
                region.allows(need)?;
                let target = self.backed(region.owner.load(Relaxed), backing, len)?;
                Ok((target, Route::Mapped))
            }
            (_, _, backing) => Ok((self.backed(device, backing, len)?, Route::Local)),
        }
    }

    #[inline]
    pub(crate) fn live_region(&self, key: u32) -> Result<&Region, BadAccess> {
        let region = self.region(key);
        let is_live = key != 0 && region.key.load(SeqCst) == key;
        is_live.then_some(region).ok_or(BadAccess::Deregistered)
    }

    /// What a write of `device` reaches at a physical address. Only the 910 family has any.
    pub(crate) fn translate_physical(&self, device: u32, addr: u64) -> Result<Register, BadAccess> {
        let (physical_id, place) =
            registers::physical_at(self.chip, addr).ok_or(BadAccess::Unmapped)?;
        let owner = self
            .device_beside(device, physical_id)
            .ok_or(BadAccess::Unmapped)?;
        let registers::Physical::Notify { offset } = place else {
            return Err(BadAccess::NoRegister);
        };
        let register = self.register_at(owner, NOTIFY_TABLE_ADDR + offset)?;
        if let (Register::Notify(notify), true) = (register, owner != device) {
            let cell = self.notify(notify).ok_or(BadAccess::NoRegister)?;
            if cell.physical_grants.load(SeqCst) & self.physical_bit(device) == 0 {
                return Err(BadAccess::NotGranted);
            }
        }
        Ok(register)
    }

    /// The bit of `device` in a notify's physical grants.
    pub(crate) fn physical_bit(&self, device: u32) -> u16 {
        let physical_id = self.seats[device as usize].physical_id;
        1u16.checked_shl(physical_id).unwrap_or(0)
    }

    /// What a backing names: an offset into memory, or an address among the registers of `owner`.
    #[inline(always)]
    fn backed(&self, owner: u32, backing: u64, len: u64) -> Result<Target<'_>, BadAccess> {
        if backing < FIRST_ADDR {
            let bytes = self.bytes(backing, len).ok_or(BadAccess::Unmapped)?;
            return Ok(Target::Memory(bytes));
        }
        match len {
            4 | 8 => self.register_at(owner, backing).map(Target::Register),
            _ => Err(BadAccess::NoRegister),
        }
    }

    #[inline(always)]
    pub(crate) fn register_at(&self, device: u32, addr: u64) -> Result<Register, BadAccess> {
        let notify = |counting, id| NotifyRef {
            device,
            counting,
            id,
        };
        let offset = addr % GRANULE;
        let register = match addr - offset {
            NOTIFY_TABLE_ADDR => registers::notify_at(self.chip, offset)
                .map(|id| Register::Notify(notify(false, id))),
            COUNTING_TABLE_ADDR => registers::counting_at(self.chip, offset)
                .map(|(id, register)| Register::Count(notify(true, id), register)),
            JETTY_PAGES_ADDR
                if offset % registers::JETTY_PAGE_BYTES == registers::JETTY_DOORBELL_OFFSET =>
            {
                let id = (offset / registers::JETTY_PAGE_BYTES) as u32;
                self.device(device)
                    .engine(EngineKind::Jetty, id)
                    .map(Register::JettyDoorbell)
            }
            _ => None,
        };
        register.ok_or(BadAccess::NoRegister)
    }
}

impl Region {
    #[inline]
    pub(super) fn allows(&self, need: Rights) -> Result<(), BadAccess> {
        match need.0 & !self.rights.load(Relaxed) {
            0 => Ok(()),
            lacking => Err(BadAccess::Forbidden(Rights(lacking))),
        }
    }
}
