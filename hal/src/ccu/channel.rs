//! One end of a tie between two dies, and what the two ends tell each other.
#![allow(unsafe_code)]

use std::ops::Range;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Ids, Resource, Share};
use crate::{ConnectionId, ErrorKind, Exported, Result};

const FORMAT_VERSION: u8 = 1;

/// An entry of a die's channel table. No method blocks.
///
/// Both ends make one, swap their [`record`](Self::record)s, and [`connect`](Self::connect). Once
/// it is dropped nothing more comes in through it, and a mission at either end that uses it faults.
#[derive(Debug)]
pub struct Channel {
    share: Share,
    id: u16,
    /// The backend's part of the record. `None` for a loopback.
    exported: Option<Exported>,
    is_closed: bool,
}

/// The share at the other end of a channel, whose ids become constants of programs here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    die: u8,
    ids: Ids,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    format_version: u8,
    die: u8,
    ids: [[U16; 2]; Resource::ALL.len()],
}

impl Header {
    fn is_sound(&self) -> bool {
        let fits = |(resource, [start, end]): (&Resource, &[U16; 2])| {
            start.get() <= end.get() && end.get() <= resource.count()
        };
        self.format_version == FORMAT_VERSION
            && self.die < 2
            && Resource::ALL.iter().zip(&self.ids).all(fits)
    }
}

impl Peer {
    /// Its die.
    pub fn die(&self) -> u8 {
        self.die
    }

    /// The ids that it holds of one resource.
    pub fn ids(&self, resource: Resource) -> Range<u16> {
        self.ids[resource as usize].clone()
    }
}

impl Channel {
    /// Makes channel `id` of `share` a loopback, which is ready at once. Local transfers name it,
    /// and its signals go to the device's other die.
    pub fn loopback(share: &Share, id: u16) -> Result<Self> {
        share.check_holds(Resource::Channel, id, 1)?;
        share.ccu()?.create_loopback(share.die(), id)?;
        let (share, exported) = (share.clone(), None);
        Ok(Self {
            share,
            id,
            exported,
            is_closed: false,
        })
    }

    /// Makes channel `id` of `share` this end of a tie to a peer. It takes the port and the TP of
    /// `via`, a UB connection to that peer which outlives it. The mock needs none.
    pub fn new(share: &Share, id: u16, via: Option<ConnectionId>) -> Result<Self> {
        share.check_holds(Resource::Channel, id, 1)?;
        let exported = Some(share.ccu()?.create_channel(share.die(), id, via)?);
        let share = share.clone();
        Ok(Self {
            share,
            id,
            exported,
            is_closed: false,
        })
    }

    /// The id that instructions name.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// What the other end needs.
    pub fn record(&self) -> Result<Exported> {
        let ends = |ids: Range<u16>| [ids.start.into(), ids.end.into()];
        let header = Header {
            format_version: FORMAT_VERSION,
            die: self.share.die(),
            ids: std::array::from_fn(|nth| ends(self.share.ids(Resource::ALL[nth]))),
        };
        let exported = self.exported.as_ref();
        let exported = exported
            .ok_or_else(|| ErrorKind::InvalidArgument.because("a loopback has no other end"))?;
        Ok(Exported([header.as_bytes(), &exported.0].concat()))
    }

    /// Ties this end to the one whose record this is.
    pub fn connect(&self, record: &Exported) -> Result<Peer> {
        let parts = Header::read_from_prefix(&record.0).ok();
        let (header, rest) = parts
            .filter(|(header, _)| header.is_sound())
            .ok_or_else(|| {
                let len = record.0.len();
                ErrorKind::InvalidArgument.because(format_args!(
                    "these {len} bytes are not the record of a channel"
                ))
            })?;
        if self.is_closed {
            return Err(ErrorKind::InvalidArgument.because("the channel is closed"));
        }
        let remote = Exported(rest.to_vec());
        (self.share.ccu()?).connect_channel(self.share.die(), self.id, &remote)?;
        Ok(Peer {
            die: header.die,
            ids: header.ids.map(|[start, end]| start.get()..end.get()),
        })
    }

    /// Does what dropping does, and tells whether the peer is now shut out.
    pub fn close(&mut self) -> Result<()> {
        if !self.is_closed {
            destroy(&self.share, self.id)?;
            self.is_closed = true;
        }
        Ok(())
    }
}

fn destroy(share: &Share, id: u16) -> Result<()> {
    // SAFETY: a channel is made only on an id of its share.
    unsafe { share.ccu()?.destroy_channel(share.die(), id) }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        let (share, id) = (self.share.clone(), self.id);
        super::release(move || {
            if let Err(error) = destroy(&share, id) {
                tracing::warn!("leaking channel {id} of {share:?}: {error}");
                // The peer may still write its registers.
                std::mem::forget(share);
            }
        });
    }
}
