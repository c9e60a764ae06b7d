//! Completions of a jetty's requests.

use super::layout::{CqeEntry, CqeHeader, CqeTransfer, CqeUserData};
use crate::status::statuses;
use crate::word::fit;
use crate::{DecodeError, EncodeError, Slot};

statuses! {
    /// How a request ended. The code is `status << 8 | substatus`.
    u16 {
        Success = 0x000 => 0, "success";
        UnsupportedOpcode = 0x100 => 1, "unsupported opcode";
        LocalLength = 0x201 => 2, "local length error";
        LocalAccess = 0x202 => 4, "local access error";
        ResponseLength = 0x203 => 5, "response of the wrong length";
        LocalPoison = 0x204 => 15, "poisoned local data";
        RemoteUnsupported = 0x301 => 6, "request not supported by the peer";
        RemoteAccess = 0x302 => 8, "remote access aborted";
        RemotePoison = 0x304 => 16, "poisoned remote data";
        ReceiverNotReady = 0x400 => 10, "receiver still not ready after all retries";
        AckTimeout = 0x500 => 9, "acknowledgement timeout";
        Flushed = 0x600 => 11, "flushed after an earlier error";
    }
}

impl Status {
    /// The status of a completion's `status` and `substatus` fields.
    #[inline]
    pub const fn from_pair(status: u8, substatus: u8) -> Self {
        Self::from_code(u16::from_be_bytes([status, substatus]))
    }

    /// `(status, substatus)`. Only the first reaches the `error_code` of a STARS completion.
    #[inline]
    pub const fn pair(self) -> (u8, u8) {
        let [status, substatus] = self.code().to_be_bytes();
        (status, substatus)
    }

    /// The `urma_cr_status_t` that the vendor's library reports, unless the pair is invalid.
    #[inline]
    pub const fn urma_code(self) -> Option<u32> {
        self.api_code()
    }

    /// What the model reports for a request that [`Wqe::decode`](super::Wqe::decode) refused.
    #[inline]
    #[doc(hidden)]
    pub const fn of_refusal(error: DecodeError) -> Self {
        match error {
            DecodeError::TooLong { .. } | DecodeError::Ragged { .. } => Self::LocalLength,
            DecodeError::NoToken => Self::RemoteAccess,
            _ => Self::UnsupportedOpcode,
        }
    }
}

/// The completion of a jetty's send. Fields that only receives use are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cqe {
    /// True on the ring's first lap, false on the second, and so on.
    pub owner: bool,
    /// How the request ended.
    pub status: Status,
    /// Marks the end of a flush, and stands for no request.
    pub flush_done: bool,
    /// The jetty, 20 bits.
    pub jetty_id: u32,
    /// The ring index of the request's last block. Earlier requests retire with it.
    pub entry_idx: u16,
    /// The transport path, 24 bits.
    pub tpn: u32,
    /// Bytes moved.
    pub len: u32,
    /// The jetty's cookie.
    pub user_data: u64,
}

impl Cqe {
    /// The entry's bytes.
    #[inline]
    pub fn encode(&self) -> Result<Slot, EncodeError> {
        let mut words = Slot::default();
        let (status, substatus) = self.status.pair();
        CqeHeader::ZERO
            .with_is_jetty(true)
            .with_owner(self.owner)
            .with_flush_done(self.flush_done)
            .with_status(status)
            .with_substatus(substatus)
            .write(&mut words);
        CqeEntry::ZERO
            .with_entry_idx(self.entry_idx)
            .with_local_id(fit("jetty id", self.jetty_id, CqeEntry::FULL.local_id())?)
            .write(&mut words);
        CqeTransfer::ZERO
            .with_tpn(fit("tpn", self.tpn, CqeTransfer::FULL.tpn())?)
            .with_byte_cnt(self.len)
            .write(&mut words);
        CqeUserData::ZERO
            .with_user_data(self.user_data)
            .write(&mut words);
        Ok(words)
    }

    /// Reads an entry. Any bits make one.
    #[inline]
    pub fn decode(words: &Slot) -> Self {
        let (header, entry) = (CqeHeader::read(words), CqeEntry::read(words));
        let transfer = CqeTransfer::read(words);
        Self {
            owner: header.owner(),
            status: Status::from_pair(header.status(), header.substatus()),
            flush_done: header.flush_done(),
            jetty_id: entry.local_id(),
            entry_idx: entry.entry_idx(),
            tpn: transfer.tpn(),
            len: transfer.byte_cnt(),
            user_data: CqeUserData::read(words).user_data(),
        }
    }
}
