//! Transfers between two ranks: sends and receives, batches of them, and all-to-all-v.
//!
//! A call is checked (`arguments`) and becomes a `batch`, which deals its transfers to lanes. Each
//! `leg`, one end of a transfer, compares notes with the other end and then moves the data. Every
//! ordered pair has its own connection, staging area and notifies, so transfers need no plan and
//! hold up neither each other nor a collective.
#![allow(unsafe_code)]

mod arguments;
mod batch;
mod leg;

use std::sync::Arc;

use foldhash::HashMap;
use jumar_hal::{Buffer, NotifyId, Owned, Result, Slice, Stream, StreamRef};

pub use self::arguments::{Blocks, Transfer};
use self::arguments::{Sorted, Way};
use self::batch::Batch;
pub(super) use self::leg::staging_bytes;
use self::leg::{Leg, Series};
use super::Communicator;
use super::calls::check_stream;
use super::member::Member;
use super::signature::Signature;
use crate::plan::Rank;
use crate::{Collective, lock};

/// The notifies that start a lane and that join it.
type Fork = Arc<[Owned<NotifyId>; 2]>;

/// The calling side of a communicator's transfers.
#[derive(Default)]
pub(super) struct Pairs {
    /// For each peer and way, how many transfers were enqueued, and on which stream the last.
    made: HashMap<(Way, Rank), (u64, StreamRef)>,
    /// Batches on different streams may run at once, so each stream has its own.
    forks: Vec<(StreamRef, Vec<Fork>)>,
}

impl Communicator {
    /// Enqueues a send of `data` to rank `to`, which must [`recv`](Self::recv) as many elements of
    /// the same type.
    ///
    /// The sends of one rank to another meet its receives in order. A send holds its stream until
    /// the receive has started, so two ranks that both send first need two streams, or a
    /// [batch](Self::batch_send_recv).
    pub fn send<'a>(&self, data: impl Into<Slice<'a>>, to: usize, stream: &Stream) -> Result<()> {
        self.batch_send_recv(&[Transfer::send(data, to)], stream)
    }

    /// Enqueues a receive into `data` of the next [`send`](Self::send) of rank `from` to this rank.
    pub fn recv<'a>(&self, data: impl Into<Slice<'a>>, from: usize, stream: &Stream) -> Result<()> {
        self.batch_send_recv(&[Transfer::recv(data, from)], stream)
    }

    /// Enqueues sends and receives that do not wait for each other.
    ///
    /// Only those with the same peer and direction keep their order. A send to this rank itself
    /// needs its receive in the same batch. No receive may overlap another transfer.
    pub fn batch_send_recv(&self, transfers: &[Transfer<'_>], stream: &Stream) -> Result<()> {
        let member = &self.member;
        let sorted = arguments::check_batch(member, transfers)?;
        let mut pairs = lock(&self.pairs);
        let (mut legs, mut earlier) = (Vec::<Leg>::new(), Vec::new());
        for transfer in &sorted.remote {
            let key = (transfer.way, transfer.peer as Rank);
            let made = match (legs.last(), pairs.made.get(&key)) {
                (Some(last), _) if last.key() == key => last.number,
                (_, Some((made, last_stream))) => {
                    if !last_stream.is(stream) && !earlier.contains(last_stream) {
                        earlier.push(last_stream.clone());
                    }
                    *made
                }
                _ => 0,
            };
            legs.push(Leg::new(Series::Sends, made + 1, transfer));
        }
        let made: Vec<_> = legs.iter().map(|leg| (leg.key(), leg.number)).collect();
        let batch = pairs.batch(member, None, legs, &sorted, stream)?;
        let buffers = transfers.iter().map(|transfer| transfer.data.buffer());
        enqueue(member, batch, 0, &earlier, buffers, stream)?;
        for (key, number) in made {
            pairs.made.insert(key, (number, stream.downgrade()));
        }
        Ok(())
    }

    /// Enqueues `block r of recv = this rank's block of send of rank r`, for blocks of any sizes.
    ///
    /// It is a collective, so every rank calls it, even one whose counts are all 0. No block of
    /// `recv` may overlap another block of either.
    pub fn all_to_all_v(&self, send: Blocks<'_>, recv: Blocks<'_>, stream: &Stream) -> Result<()> {
        let member = &self.member;
        if let Some(seat) = &member.ccu {
            seat.check_unforced(Collective::AllToAllV)?;
        }
        let sorted = arguments::check_blocks(member, [send, recv])?;
        let signature = Signature::without_counts(Collective::AllToAllV, send.data.dtype());
        self.calls
            .lock()
            .enqueue_unplanned(stream, |number, earlier| {
                let legs = sorted.remote.iter();
                let legs = legs.map(|block| Leg::new(Series::AllToAllV, number, block));
                let mut pairs = lock(&self.pairs);
                let batch =
                    pairs.batch(member, Some(signature), legs.collect(), &sorted, stream)?;
                let buffers = [send.data.buffer(), recv.data.buffer()];
                enqueue(member, batch, number, &[earlier], buffers, stream)
            })
    }
}

impl Pairs {
    fn batch(
        &mut self,
        member: &Arc<Member>,
        collective: Option<Signature>,
        legs: Vec<Leg>,
        sorted: &Sorted<'_>,
        stream: &Stream,
    ) -> Result<Batch> {
        member.begin_call()?;
        check_stream(member, stream)?;
        self.forks.retain(|(known, _)| known.is_alive());
        let index = self.forks.iter().position(|(known, _)| known.is(stream));
        let index = index.unwrap_or_else(|| {
            self.forks.push((stream.downgrade(), Vec::new()));
            self.forks.len() - 1
        });
        let forks = &mut self.forks[index].1;
        Batch::new(member, collective, legs, &sorted.copies, |lane| {
            while forks.len() <= lane {
                forks.push(Arc::new([member.npu.notify()?, member.npu.notify()?]));
            }
            Ok(Arc::clone(&forks[lane]))
        })
    }
}

fn enqueue<'a>(
    member: &Member,
    batch: Batch,
    number: u64,
    earlier: &[StreamRef],
    buffers: impl IntoIterator<Item = &'a Buffer>,
    stream: &Stream,
) -> Result<()> {
    // SAFETY: the tasks stay within slices of `buffers`, of which none that is written overlaps
    // another, and within staging areas, which `batch` keeps with the notifies and imports. Peers
    // never see the buffers. Transfers that share a staging area run in turn, behind `earlier`.
    unsafe { stream.enqueue_many((earlier, member.timeout), Arc::new(batch), number, buffers) }
}
