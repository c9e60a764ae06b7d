//! What the caller says about transfers, and its checks.

use std::fmt;

use jumar_hal::{Error, ErrorKind, Result, Slice, Task};

use super::leg;
use crate::Collective;
use crate::comm::member::Member;
use crate::topology::Link;

/// The most transfers in a batch.
const MAX_TRANSFERS: usize = 1 << 20;
/// The most pieces in which the data of one call crosses staging areas.
const MAX_PIECES: u64 = 1 << 22;

/// One item of a [batch](crate::Communicator::batch_send_recv).
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    pub(super) way: Way,
    pub(super) peer: usize,
    pub(super) data: Slice<'a>,
}

/// A buffer that is divided into a block for each rank.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    pub(crate) data: Slice<'a>,
    pub(crate) counts: &'a [usize],
    pub(crate) displacements: &'a [usize],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Way {
    Send,
    Recv,
}

/// The transfers of a call that has passed its checks.
pub(super) struct Sorted<'a> {
    /// What the rank sends to itself.
    pub(super) copies: Vec<Task>,
    /// Sends, then receives. Each by how many ranks the receiver is past the sender, which both
    /// ends see alike, and then as given.
    pub(super) remote: Vec<Transfer<'a>>,
}

impl<'a> Transfer<'a> {
    /// A send of `data` to rank `to`.
    pub fn send(data: impl Into<Slice<'a>>, to: usize) -> Self {
        Self {
            way: Way::Send,
            peer: to,
            data: data.into(),
        }
    }

    /// A receive into `data` from rank `from`.
    pub fn recv(data: impl Into<Slice<'a>>, from: usize) -> Self {
        Self {
            way: Way::Recv,
            peer: from,
            data: data.into(),
        }
    }

    fn name(&self) -> String {
        match self.way {
            Way::Send => format!("the send to rank {}", self.peer),
            Way::Recv => format!("the receive from rank {}", self.peer),
        }
    }
}

impl<'a> Blocks<'a> {
    /// The block of rank `r` is `counts[r]` elements of `data`, from element `displacements[r]` on.
    /// The displacement of a block with no elements is ignored.
    pub fn new(
        data: impl Into<Slice<'a>>,
        counts: &'a [usize],
        displacements: &'a [usize],
    ) -> Self {
        Self {
            data: data.into(),
            counts,
            displacements,
        }
    }

    fn split(self, way: Way, ranks: usize, transfers: &mut Vec<Transfer<'a>>) -> Result<()> {
        let (counts, displacements) = (self.counts.len(), self.displacements.len());
        let side = ["send", "receive"][way as usize];
        if (counts, displacements) != (ranks, ranks) {
            return Err(invalid(format_args!(
                "the {side} buffer has {counts} counts and {displacements} displacements, \
                 but there are {ranks} ranks"
            )));
        }
        for (peer, (&count, &start)) in self.counts.iter().zip(self.displacements).enumerate() {
            let (start, len) = (if count == 0 { 0 } else { start }, self.data.len());
            let Some(end) = start.checked_add(count).filter(|&end| end <= len) else {
                return Err(invalid(format_args!(
                    "the {side} block of rank {peer} has {count} elements from element {start}, \
                     but its buffer has {len}"
                )));
            };
            let data = self.data.slice(start..end)?;
            transfers.push(Transfer { way, peer, data });
        }
        Ok(())
    }
}

fn invalid(why: fmt::Arguments<'_>) -> Error {
    ErrorKind::InvalidArgument.because(why)
}

pub(super) fn check_batch<'a>(member: &Member, transfers: &[Transfer<'a>]) -> Result<Sorted<'a>> {
    check(member, transfers).map_err(|error| error.context(Collective::SendRecv))
}

pub(super) fn check_blocks<'a>(
    member: &Member,
    [send, recv]: [Blocks<'a>; 2],
) -> Result<Sorted<'a>> {
    let checked = || {
        let (sent, received) = (send.data.dtype(), recv.data.dtype());
        if sent != received {
            return Err(invalid(format_args!(
                "the send buffer holds {sent}, the receive buffer {received}"
            )));
        }
        let (ranks, mut transfers) = (member.topology.ranks(), Vec::new());
        send.split(Way::Send, ranks, &mut transfers)?;
        recv.split(Way::Recv, ranks, &mut transfers)?;
        check(member, &transfers)
    };
    checked().map_err(|error| error.context(Collective::AllToAllV))
}

fn check<'a>(member: &Member, transfers: &[Transfer<'a>]) -> Result<Sorted<'a>> {
    let (rank, ranks, count) = (
        member.rank as usize,
        member.topology.ranks(),
        transfers.len(),
    );
    if count > MAX_TRANSFERS {
        return Err(invalid(format_args!(
            "the batch has {count} transfers, and the limit is {MAX_TRANSFERS}"
        )));
    }
    for transfer in transfers {
        check_peer(member, transfer)?;
        member.npu.check_buffer(transfer.data.buffer())?;
    }
    check_overlaps(transfers)?;
    let (own, mut remote): (Vec<Transfer<'a>>, _) =
        transfers.iter().partition(|it| it.peer == rank);
    let piece = leg::piece_bytes(member);
    let pieces = remote.iter().map(|it| it.data.span().len.div_ceil(piece));
    let pieces = pieces.fold(0, u64::saturating_add);
    if pieces > MAX_PIECES {
        return Err(invalid(format_args!(
            "the data makes {pieces} pieces of {piece} bytes, and the limit is {MAX_PIECES}: \
             use a larger staging area"
        )));
    }
    remote.sort_by_key(|it| match it.way {
        Way::Send => (it.way, (ranks + it.peer - rank) % ranks),
        Way::Recv => (it.way, (ranks + rank - it.peer) % ranks),
    });
    let copies = copies(rank, &own)?;
    Ok(Sorted { copies, remote })
}

fn check_peer(member: &Member, transfer: &Transfer<'_>) -> Result<()> {
    let (topology, rank, peer) = (&member.topology, member.rank as usize, transfer.peer);
    if peer >= topology.ranks() {
        let (name, last) = (transfer.name(), topology.ranks() - 1);
        return Err(invalid(format_args!(
            "there is no peer for {name}: the last rank is {last}"
        )));
    }
    let is_possible = peer == rank
        || transfer.data.is_empty()
        || topology.is_complete()
        || topology.links(rank, peer).iter().any(Link::is_usable);
    if !is_possible {
        let error = format!("ranks {rank} and {peer} share no link, and transfers are not relayed");
        let error = ErrorKind::Unsupported.because(error);
        return Err(error.with_rank(rank).with_peer(peer));
    }
    Ok(())
}

/// Sends only read, so they may overlap each other.
fn check_overlaps(transfers: &[Transfer<'_>]) -> Result<()> {
    let mut rising: Vec<_> = transfers.iter().filter(|it| !it.data.is_empty()).collect();
    rising.sort_by_key(|it| it.data.span().addr.0);
    let end = |it: &Transfer<'_>| it.data.span().addr.0 + it.data.span().len;
    let mut furthest: Option<&Transfer<'_>> = None;
    for next in rising {
        if let Some(earlier) = furthest
            && earlier.data.span().overlaps(next.data.span())
            && [earlier.way, next.way].contains(&Way::Recv)
        {
            let [earlier, next] = [earlier, next].map(|it| {
                let start = it.data.offset_bytes() / it.data.dtype().size();
                let end = start + it.data.len() as u64;
                format!("{} (elements {start}..{end})", it.name())
            });
            return Err(invalid(format_args!("{earlier} overlaps {next}")));
        }
        if furthest.is_none_or(|earlier| end(earlier) < end(next)) {
            furthest = Some(next);
        }
    }
    Ok(())
}

/// Pairs up what `rank` sends to itself and receives from itself.
fn copies(rank: usize, own: &[Transfer<'_>]) -> Result<Vec<Task>> {
    let (sends, recvs): (Vec<&Transfer<'_>>, _) = own.iter().partition(|it| it.way == Way::Send);
    if sends.len() != recvs.len() {
        let (sends, recvs) = (sends.len(), recvs.len());
        return Err(invalid(format_args!(
            "rank {rank} has {sends} sends to itself and {recvs} receives from itself: \
             each needs the other in the same batch"
        )));
    }
    let mut copies = Vec::new();
    for (send, recv) in sends.iter().zip(recvs) {
        let [sent, due] = [send.data, recv.data].map(|data| (data.len(), data.dtype()));
        if sent != due {
            return Err(invalid(format_args!(
                "rank {rank} sends itself {} elements of {}, but receives {} of {}",
                sent.0, sent.1, due.0, due.1
            )));
        }
        copies.extend((sent.0 > 0).then(|| Task::Copy {
            from: send.data.span(),
            to: recv.data.span().addr,
            reduce: None,
        }));
    }
    Ok(copies)
}
