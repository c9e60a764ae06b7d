//! The state of each device's CCU, and what its dies may reach.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use jumar_tables::ccu::{self, ChannelEntry, Resource, Token};

use super::mapping::shared;
use super::{
    BadAccess, Bytes, EngineId, FIRST_ADDR, GRANULE, Map, NotifyCell, Rights, Route, offset_in,
};

/// The dies' windows share the last granule of registers.
const WINDOWS_ADDR: u64 = FIRST_ADDR + 3 * GRANULE;
const WINDOW_STRIDE: u64 = GRANULE / ccu::DIES as u64;

const fn count(resource: Resource) -> usize {
    resource.count() as usize
}

shared! {
    struct CcuBlock {
        dies: [Die; ccu::DIES as usize],
        /// The key of the region behind the memory token. The CCU is open while that is live.
        opener: AtomicU32,
    }

    #[repr(align(4096))]
    struct Die {
        slices: [AtomicU8; count(Resource::Slice) * ccu::SLICE_BYTES as usize],
        code: [[AtomicU64; 4]; count(Resource::Instruction)],
        gsa: [AtomicU64; count(Resource::Gsa)],
        xn: [AtomicU64; count(Resource::Xn)],
        /// Flags wake a waiting queue as notifies do.
        cke: [NotifyCell; count(Resource::Cke)],
        channels: [[AtomicU64; 8]; count(Resource::Channel)],
        /// What a launch must carry, or 0 while the CCU is closed.
        key: AtomicU32,
        missions: [Mission; count(Resource::Mission)],
    }

    /// Only the queue that holds a mission writes it.
    #[repr(align(128))]
    struct Mission {
        /// One more than that queue's [`EngineId`], above the serial number of its wait.
        holder: AtomicU64,
        /// The launch's first instruction, and the one behind its last.
        range: [AtomicU32; 2],
        pc: AtomicU32,
        /// Instructions since it last waited or moved data.
        spins: AtomicU32,
        /// After a fault: the status, and the instruction, which may be one of a loop's body.
        status: AtomicU32,
        stopped_at: AtomicU32,
        /// The instruction that last had to wait, its CKE and its mask.
        awaited: [AtomicU32; 3],
        /// How many of `loops` the group at `pc` has started, or 0, and that group's offset word.
        instances: AtomicU32,
        offsets: AtomicU64,
        loops: [LoopContext; count(Resource::LoopEngine)],
    }

    /// One instance of a loop.
    struct LoopContext {
        word: AtomicU64,
        /// The first and the last instruction.
        body: [AtomicU32; 2],
        copy: AtomicU32,
        iteration: AtomicU32,
        pc: AtomicU32,
    }
}

/// Where a die's resources lie in its device's address space.
pub(crate) fn ccu_window(die: u8) -> u64 {
    WINDOWS_ADDR + u64::from(die) * WINDOW_STRIDE
}

/// The die whose window holds `addr`, and the offset there.
pub(crate) fn ccu_window_at(addr: u64) -> Option<(u8, u64)> {
    let offset = addr.wrapping_sub(WINDOWS_ADDR);
    (offset < GRANULE && offset % WINDOW_STRIDE < ccu::WINDOW_BYTES)
        .then_some(((offset / WINDOW_STRIDE) as u8, offset % WINDOW_STRIDE))
}

impl Die {
    /// The GSA or the Xn registers.
    #[inline]
    pub(crate) fn registers(&self, file: Resource) -> &[AtomicU64] {
        match file {
            Resource::Gsa => &self.gsa,
            Resource::Xn => &self.xn,
            _ => &[],
        }
    }

    /// Rewrites an entry of the channel table, which is not valid meanwhile.
    pub(crate) fn set_channel(&self, channel: usize, entry: [u64; 8]) {
        let cells = &self.channels[channel];
        cells.iter().rev().for_each(|cell| cell.store(0, SeqCst));
        (cells.iter().zip(entry)).for_each(|(cell, word)| cell.store(word, SeqCst));
    }
}

impl Map {
    /// The queue that is running the mission whose `holder` this is. A queue that failed, was
    /// restarted or was destroyed has ended its wait, and so holds nothing.
    pub(crate) fn mission_runner(&self, holder: u64) -> Option<EngineId> {
        let id = EngineId(((holder >> 32) as u32).checked_sub(1)?);
        let queue = self.engine(id);
        let still_waits = (queue.blocked.load(Acquire) >> 32) as u32 == holder as u32;
        (queue.kind().is_some() && still_waits).then_some(id)
    }

    /// The device and the die that a channel of `device` leads to.
    #[inline]
    pub(crate) fn channel_end(
        &self,
        device: u32,
        entry: &ChannelEntry,
    ) -> Result<(u32, u8), BadAccess> {
        let peer = self
            .tp_peer(device, entry.tpn, entry.eid)
            .ok_or(BadAccess::Deregistered)?;
        self.check_token(device, entry.token, peer, [entry.window, 1], Rights::BOTH)?;
        match ccu_window_at(entry.window) {
            Some((die, 0)) => Ok((peer, die)),
            _ => Err(BadAccess::NoRegister),
        }
    }

    /// Whether `token` lets `device` at a range of `owner`.
    #[inline]
    pub(crate) fn check_token(
        &self,
        device: u32,
        token: Token,
        owner: u32,
        [addr, len]: [u64; 2],
        need: Rights,
    ) -> Result<(), BadAccess> {
        let region = self.segment(token.id)?.admits(device, token.value, need)?;
        if !token.valid {
            return Err(BadAccess::WrongToken);
        }
        if region.owner.load(Relaxed) != owner || region.route.load(Relaxed) != Route::Ub as u32 {
            return Err(BadAccess::NotGranted);
        }
        offset_in(
            region.addr.load(Relaxed),
            region.len.load(Relaxed),
            addr,
            len,
        )
        .map(drop)
    }

    /// What a CCU finds at an address of `device`: its memory, or a die's GSA or Xn registers.
    #[inline]
    pub(crate) fn ccu_memory(
        &self,
        device: u32,
        addr: u64,
        len: u64,
    ) -> Result<Bytes<'_>, BadAccess> {
        let Some((die, offset)) = ccu_window_at(addr) else {
            return match self.translate(device, addr, len, Rights::NONE)? {
                (target, Route::Local) => target.memory(),
                _ => Err(BadAccess::NotLocal),
            };
        };
        let die = &self.ccu(device).dies[usize::from(die)];
        let within = |start, file: &'_ [AtomicU64]| {
            offset_in(start, size_of_val(file) as u64, offset, len).ok()
        };
        [(ccu::GSA_OFFSET, &die.gsa), (ccu::XN_OFFSET, &die.xn)]
            .into_iter()
            .find_map(|(start, file)| {
                Bytes::of(file).part(within(start, file)? as usize, len as usize)
            })
            .ok_or(BadAccess::NoRegister)
    }
}
