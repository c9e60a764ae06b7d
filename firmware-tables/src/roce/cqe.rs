//! Completions of a queue pair's requests.

use super::layout::{CqeHeader, CqeLength, CqeQueue};
use crate::status::statuses;
use crate::word::fit;
use crate::{DecodeError, EncodeError};

const VERBS_GENERAL_ERROR: u32 = 21;

statuses! {
    /// How a request ended.
    u8 {
        Success = 0x00 => 0, "success";
        LocalLength = 0x01 => 1, "local length error";
        LocalQpOperation = 0x02 => 2, "local queue pair operation error";
        LocalProtection = 0x04 => 4, "local protection error";
        Flushed = 0x05 => 5, "flushed after an earlier error";
        MemoryManagement = 0x06 => 6, "memory management error";
        BadResponse = 0x10 => 7, "bad response";
        LocalAccess = 0x11 => 8, "local access error";
        RemoteInvalidRequest = 0x12 => 9, "request rejected by the peer as invalid";
        RemoteAccess = 0x13 => 10, "remote access error";
        RemoteOperation = 0x14 => 11, "remote operation error";
        RetriesExhausted = 0x15 => 12, "retries exhausted";
        ReceiverNotReady = 0x16 => 13, "receiver still not ready after all retries";
        RemoteAborted = 0x22 => 16, "aborted by the peer";
    }
}

impl Status {
    /// The verbs status that the vendor's library reports.
    #[inline]
    pub fn verbs_status(self) -> u32 {
        self.api_code().unwrap_or(VERBS_GENERAL_ERROR)
    }

    /// What the model reports for a request that [`Wqe::decode`](super::Wqe::decode) refused.
    #[inline]
    #[doc(hidden)]
    pub const fn of_refusal(error: DecodeError) -> Self {
        match error {
            DecodeError::TooLong { .. } | DecodeError::MessageLength { .. } => Self::LocalLength,
            DecodeError::Misaligned { .. } | DecodeError::Ragged { .. } => {
                Self::RemoteInvalidRequest
            }
            _ => Self::LocalQpOperation,
        }
    }
}

/// The completion of a send. Fields that only receives use are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cqe {
    /// True on the ring's first lap, false on the second, and so on.
    pub owner: bool,
    /// How the request ended.
    pub status: Status,
    /// The request's [`opcode`](super::Op::opcode). A device may leave it 0 in an error.
    pub opcode: u8,
    /// The queue pair, 24 bits.
    pub qpn: u32,
    /// Modulo the ring's size, the request's slot. Earlier requests retire with it.
    pub wqe_idx: u16,
    /// Bytes that a read brought.
    pub len: u32,
}

impl Cqe {
    /// The entry's words. `sub_status` repeats the status, as in the one published entry.
    #[inline]
    pub fn encode(&self) -> Result<[u64; 4], EncodeError> {
        let mut words = [0; 4];
        CqeHeader::ZERO
            .with_opcode(fit("opcode", self.opcode, CqeHeader::FULL.opcode())?)
            .with_owner(self.owner)
            .with_status(self.status.code())
            .with_wqe_idx(self.wqe_idx)
            .write(&mut words);
        CqeQueue::ZERO
            .with_qpn(fit("qpn", self.qpn, CqeQueue::FULL.qpn())?)
            .with_sub_status(self.status.code())
            .write(&mut words);
        CqeLength::ZERO.with_byte_cnt(self.len).write(&mut words);
        Ok(words)
    }

    /// Reads an entry. Any bits make one.
    #[inline]
    pub fn decode(words: &[u64; 4]) -> Self {
        let header = CqeHeader::read(words);
        Self {
            owner: header.owner(),
            status: Status::from_code(header.status()),
            opcode: header.opcode(),
            qpn: CqeQueue::read(words).qpn(),
            wqe_idx: header.wqe_idx(),
            len: CqeLength::read(words).byte_cnt(),
        }
    }
}
