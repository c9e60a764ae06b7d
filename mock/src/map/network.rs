//! What the network engines may reach: routes to peers, and regions behind keys and tokens.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::{BadAccess, EngineKind, Map, Region, Rights, Route, Target, offset_in};

/// The peer of a region that only its owner's engines use, or of a TP that leads nowhere yet.
pub(crate) const NOBODY: u32 = u32::MAX;
/// The peer of a region that is open to whoever has its key.
pub(crate) const ANYONE: u32 = u32::MAX - 1;

/// A queue pair anywhere in the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueuePairName {
    pub(crate) device: u32,
    pub(crate) qpn: u32,
}

impl QueuePairName {
    /// Never 0.
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.device + 1) << 32 | u64::from(self.qpn)
    }

    fn unpack(word: u64) -> Option<Self> {
        let device = ((word >> 32) as u32).checked_sub(1)?;
        Some(Self {
            device,
            qpn: word as u32,
        })
    }
}

/// An EID as a TP holds it.
#[inline]
pub(crate) fn eid_words(eid: [u8; 16]) -> [u64; 2] {
    let eid = u128::from_le_bytes(eid);
    [eid as u64, (eid >> 64) as u64]
}

impl Map {
    /// The device at the end of a TP of `device`, if that leads to the port `eid`.
    #[inline]
    pub(crate) fn tp_peer(&self, device: u32, tpn: u32, eid: [u8; 16]) -> Option<u32> {
        let tp = self.tp(tpn);
        let is_live = tpn != 0 && tp.tpn.load(Acquire) == tpn && tp.owner.load(Relaxed) == device;
        let leads_there = tp.eid.each_ref().map(|word| word.load(Relaxed)) == eid_words(eid);
        (is_live && leads_there).then(|| tp.peer.load(Relaxed))
    }

    /// The device at the other end of a queue pair, while both ends are connected to each other.
    pub(crate) fn queue_pair_peer(&self, own: QueuePairName) -> Option<u32> {
        let far_end = |name: QueuePairName| {
            let id = self
                .device(name.device)
                .engine(EngineKind::QueuePair, name.qpn)?;
            QueuePairName::unpack(self.engine(id).far_end.load(Acquire))
        };
        let other = far_end(own)?;
        (far_end(other)? == own).then_some(other.device)
    }

    /// The live region with this UB token id, which is the low part of its key.
    #[inline]
    pub(crate) fn segment(&self, token_id: u32) -> Result<&Region, BadAccess> {
        let region = self.region(token_id);
        let is_live = token_id == token_id_of(token_id) && region.key.load(SeqCst) != 0;
        is_live.then_some(region).ok_or(BadAccess::Deregistered)
    }

    /// A range of `owner`, which must lie in its `region`.
    #[inline]
    pub(crate) fn within(
        &self,
        region: &Region,
        owner: u32,
        addr: u64,
        len: u64,
    ) -> Result<Target<'_>, BadAccess> {
        if region.owner.load(Relaxed) != owner || region.route.load(Relaxed) == Route::Mapped as u32
        {
            return Err(BadAccess::NotGranted);
        }
        offset_in(
            region.addr.load(Relaxed),
            region.len.load(Relaxed),
            addr,
            len,
        )?;
        match self.translate(owner, addr, len, Rights::NONE)? {
            (target, Route::Local) => Ok(target),
            _ => Err(BadAccess::NotLocal),
        }
    }
}

/// The UB token id of the region with `key`.
#[inline]
pub(crate) fn token_id_of(key: u32) -> u32 {
    key % super::MAX_REGIONS as u32
}

impl Region {
    /// Whether a request of `device` that carries `token` may do what it needs.
    #[inline]
    pub(crate) fn admits(&self, device: u32, token: u32, need: Rights) -> Result<&Self, BadAccess> {
        if self.token.load(Relaxed) != token {
            return Err(BadAccess::WrongToken);
        }
        if ![device, ANYONE].contains(&self.peer.load(Acquire)) {
            return Err(BadAccess::NotGranted);
        }
        self.allows(need).map(|()| self)
    }
}
