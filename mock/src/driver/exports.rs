//! The bytes that one mock device makes for another.

use std::sync::atomic::Ordering::Relaxed;

use jumar_hal::{ErrorKind, Exported, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Driver;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Connection = 1,
    Memory = 2,
    Notify = 3,
    Channel = 4,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    format_version: u32,
    subject: u32,
    machine: u64,
}

impl Subject {
    fn name(self) -> &'static str {
        match self {
            Self::Connection => "a connection",
            Self::Memory => "memory",
            Self::Notify => "a notify",
            Self::Channel => "a CCU channel",
        }
    }
}

impl Driver {
    pub(super) fn export<const N: usize>(&self, subject: Subject, body: [u64; N]) -> Exported {
        let header = Header {
            format_version: FORMAT_VERSION,
            subject: subject as u32,
            machine: self.platform.map.header().identity.load(Relaxed),
        };
        Exported([header.as_bytes(), body.as_bytes()].concat())
    }

    pub(super) fn open<const N: usize>(
        &self,
        subject: Subject,
        bytes: &Exported,
    ) -> Result<[u64; N]> {
        let refuse = |why: &str| {
            let (len, subject) = (bytes.0.len(), subject.name());
            ErrorKind::InvalidArgument.because(format_args!(
                "these {len} bytes are not the export of {subject}{why}"
            ))
        };
        let (header, body) = Header::read_from_prefix(&bytes.0).map_err(|_| refuse(""))?;
        if (header.format_version, header.subject) != (FORMAT_VERSION, subject as u32) {
            return Err(refuse(""));
        }
        if header.machine != self.platform.map.header().identity.load(Relaxed) {
            return Err(refuse(
                " on this machine; processes share one through Machine::attach",
            ));
        }
        FromBytes::read_from_bytes(body).map_err(|_| refuse(""))
    }
}
