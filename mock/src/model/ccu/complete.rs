//! The end of an asynchronous instruction: its addresses are checked, and it takes effect.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use arrayvec::ArrayVec;
use jumar_tables::Reduction;
use jumar_tables::ccu::{ChannelEntry, Flags, Resource, SLICE_BYTES, Slice, status};

use super::issue::{End, Fold, Operation, Work};
use super::{BYTES_PER_FUEL, Run, Verdict, beyond, entry, refuse, sums, unsupported};
use crate::map::{Bytes, Die, Rights, Route};
use crate::model::burst::{BadTransfer, Transfer};
use crate::model::{out_of_reach, rigged};
use crate::watch::Deed;

/// One die of one device.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub(super) device: u32,
    die: u8,
}

impl<'a> Run<'a, '_> {
    #[inline]
    pub(super) fn complete(&mut self, operation: &Operation) -> Verdict<()> {
        match operation.work {
            Work::Move {
                from,
                to,
                len,
                channel,
                reduce,
                set_at_peer,
            } => {
                let peer = self.peer(channel)?;
                if !from.is_at_peer() && !to.is_at_peer() && peer.device != self.device {
                    let why = format_args!(
                        "channel {channel} is no loopback: it leads to device {}",
                        peer.device
                    );
                    return Err(refuse(status::LOCAL_ACCESS, why));
                }
                self.transfer([from, to], len, reduce, peer)?;
                self.set_flags_at(peer, set_at_peer)?;
            }
            Work::Sync {
                channel,
                store,
                set_at_peer,
            } => {
                let peer = self.peer(channel)?;
                self.shortcut.settle();
                if let Some((file, id, value)) = store {
                    self.die_at(peer).registers(file)[usize::from(id)].store(value, Relaxed);
                }
                self.set_flags_at(peer, set_at_peer)?;
            }
            Work::Reduce(ref fold) => self.reduce(fold)?,
        }
        self.set_flags(operation.set);
        Ok(())
    }

    /// Where a channel leads.
    #[inline]
    pub(super) fn peer(&self, channel: u16) -> Verdict<Site> {
        let cells = entry(&self.die.channels, Resource::Channel, channel.into())?;
        let entry = ChannelEntry::decode(&cells.each_ref().map(|cell| cell.load(Acquire)));
        if !entry.token.valid || entry.die != self.launch.die {
            let why = format_args!("channel {channel} is not set up on this die");
            return Err(refuse(status::LOCAL_ACCESS, why));
        }
        match self.map.channel_end(self.device, &entry) {
            Ok((device, die)) => Ok(Site { device, die }),
            Err(why) => Err(refuse(
                status::REMOTE_ACCESS,
                format_args!("channel {channel} leads nowhere: {why}"),
            )),
        }
    }

    #[inline(always)]
    fn die_at(&self, site: Site) -> &'a Die {
        &self.map.ccu(site.device).dies[usize::from(site.die)]
    }

    #[inline(always)]
    fn set_flags_at(&mut self, peer: Site, Flags { cke, mask }: Flags) -> Verdict<()> {
        if mask != 0 {
            self.shortcut.settle();
            let cell = &self.die_at(peer).cke[usize::from(cke)];
            let (map, ends) = (self.map, [self.device, peer.device]);
            if !map.is_rigged() || map.strike_record(ends, cell).map_err(lost)? {
                self.note(|| Deed::Set(map.flag(cell, mask.into())));
                map.change_notify(peer.device, cell, |flags| flags | u32::from(mask));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn transfer(
        &mut self,
        [from, to]: [End; 2],
        len: u64,
        reduce: Option<Reduction>,
        peer: Site,
    ) -> Verdict<()> {
        let source = self.reach(from, len, Rights::READ, peer)?;
        let target = self.reach(to, len, Rights::to_store(reduce.is_some()), peer)?;
        let transfer = Transfer::new(source, target, reduce).map_err(|why| match why {
            BadTransfer::Overlap => refuse(status::LOCAL_ACCESS, why),
            BadTransfer::Reduction => refuse(status::LOCAL_LENGTH, why),
        })?;
        self.count_work(len);
        self.note(|| transfer.deed());
        match (from, to) {
            _ if self.map.is_rigged() => {
                self.shortcut.settle();
                let ends = [from, to].map(|end| {
                    if end.is_at_peer() {
                        peer.device
                    } else {
                        self.device
                    }
                });
                rigged::carry(self.map, self.mover, ends, transfer).map_err(lost)?;
            }
            _ if !self.map.mode.moves_data() => {}
            (End::Memory(_) | End::PeerMemory(..), End::Slice(_)) => {
                self.shortcut.load(source, target)
            }
            (End::Slice(_), End::Memory(_) | End::PeerMemory(..)) => {
                self.shortcut.store(source, target)
            }
            _ => {
                self.shortcut.settle();
                self.mover.offer(transfer);
                self.mover.finish();
            }
        }
        let route = if peer.device == self.device {
            Route::Local
        } else {
            Route::Ub
        };
        self.map.engine(self.queue).count_moved(route, len);
        Ok(())
    }

    #[inline(always)]
    fn count_work(&mut self, len: u64) {
        (self.fuel, self.spins) = (self.fuel - (len / BYTES_PER_FUEL) as i64, 0);
        self.moved += len;
        self.mover.expect_work(self.moved as usize);
    }

    #[inline(always)]
    fn reach(&self, end: End, len: u64, need: Rights, peer: Site) -> Verdict<Bytes<'a>> {
        let (map, device) = (self.map, self.device);
        match end {
            End::Memory(addr) => (map.ccu_memory(device, addr, len))
                .map_err(|why| out_of_reach("it", status::LOCAL_ACCESS, device, addr, len, &why)),
            End::PeerMemory(addr, token) => {
                (map.check_token(device, token, peer.device, [addr, len], need))
                    .and_then(|()| map.ccu_memory(peer.device, addr, len))
                    .map_err(|why| {
                        out_of_reach("it", status::REMOTE_ACCESS, peer.device, addr, len, &why)
                    })
            }
            End::Slice(slice) => self.own_slices(slice, len),
            End::PeerSlice(slice) => slices(self.die_at(peer), peer.die, slice, len),
        }
    }

    #[inline(always)]
    fn own_slices(&self, first: Slice, len: u64) -> Verdict<Bytes<'a>> {
        slices(self.die, self.launch.die, first, len)
    }

    /// The first source is the first target, so a fold of one width is a series of reduces.
    #[cold]
    fn note_fold(&self, sources: &[Bytes<'a>], targets: &[Bytes<'a>]) {
        match (sources, targets) {
            ([first, rest @ ..], &[target]) if *first == target && !rest.is_empty() => {
                (rest.iter()).for_each(|&source| self.note(|| Deed::Moved(source, target, true)))
            }
            _ => {
                (sources.iter()).for_each(|&source| self.note(|| Deed::Read(source)));
                (targets.iter()).for_each(|&target| self.note(|| Deed::Wrote(target)));
            }
        }
    }

    fn reduce(&mut self, fold: &Fold) -> Verdict<()> {
        let (mut sources, mut targets) = (ArrayVec::<_, 8>::new(), ArrayVec::<_, 4>::new());
        for &slice in &fold.slices[..fold.sources] {
            sources.push(self.own_slices(slice, fold.len)?);
        }
        let len = fold.output_len();
        for (at, &slice) in (0..len).step_by(SLICE_BYTES as usize).zip(&fold.slices) {
            targets.push(self.own_slices(slice, SLICE_BYTES.min(len - at))?);
        }
        self.count_work(fold.len);
        if !self.map.mode.moves_data() {
            return Ok(());
        }
        if self.map.is_watched() {
            self.note_fold(&sources, &targets);
        }
        for source in &mut sources {
            *source = self.shortcut.before_reading(*source);
        }
        targets
            .iter()
            .for_each(|&target| self.shortcut.before_writing(target));
        sums::reduce(fold, &sources, &targets)
            .ok_or_else(|| unsupported(format_args!("there is no {}", fold.reduction)))
    }
}

fn lost(why: String) -> Box<crate::model::Refusal<u16>> {
    refuse(status::ACK_TIMEOUT, why)
}

/// `len` bytes of consecutive slices of `die`, whose id is `die_id`.
#[inline(always)]
fn slices(die: &Die, die_id: u8, first: Slice, len: u64) -> Verdict<Bytes<'_>> {
    if first.die() != die_id {
        return Err(refuse(
            status::LOCAL_ACCESS,
            format_args!("{first} is not a slice of die {die_id}"),
        ));
    }
    let at = u64::from(first.index()) * SLICE_BYTES;
    let bytes = Bytes::of(&die.slices).part(at as usize, len as usize);
    bytes.ok_or_else(|| beyond(Resource::Slice, (at + len - 1) / SLICE_BYTES))
}
