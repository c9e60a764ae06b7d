//! The value that starts a queue pair.

use super::layout::DoorbellValue;
use crate::word::fit;
use crate::{DecodeError, EncodeError};

/// What a write-value SQE stores in the port's doorbell register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doorbell {
    /// The queue pair, 24 bits.
    pub qpn: u32,
    /// Requests ever posted, modulo twice the ring's size.
    pub pi: u16,
    /// The queue pair's service level, from 0 to 7.
    pub sl: u8,
}

impl Doorbell {
    /// The value to store.
    #[inline]
    pub fn encode(&self) -> Result<u64, EncodeError> {
        let mut value = [0];
        DoorbellValue::ZERO
            .with_qpn(fit("qpn", self.qpn, DoorbellValue::FULL.qpn())?)
            .with_pi(self.pi)
            .with_sl(fit("service level", self.sl, DoorbellValue::FULL.sl())?)
            .write(&mut value);
        Ok(value[0])
    }

    /// Reads a stored value, which must ring a send queue.
    #[inline]
    pub fn decode(value: u64) -> Result<Self, DecodeError> {
        let value = DoorbellValue::read(&[value]);
        DecodeError::unless_zero("cmd", value.cmd())?;
        Ok(Self {
            qpn: value.qpn(),
            pi: value.pi(),
            sl: value.sl(),
        })
    }
}
