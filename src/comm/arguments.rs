//! Checks a call's buffers against each other.

use std::fmt::Arguments;
use std::ops::Range;

use jumar_hal::{DataType, ErrorKind, Result, Slice};

use super::signature::{CallFacts, WindowPlace};
use crate::plan::Buffers;
use crate::topology::Digest;
use crate::{Call, Collective};

/// The most elements in a block, as in the vendor's library.
const MAX_COUNT: u64 = 0x7_ffff_ffff;

/// A call, as one rank makes it.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) call: Call,
    pub(super) rank: usize,
    pub(super) ranks: usize,
}

impl Caller {
    fn invalid<T>(self, why: Arguments<'_>) -> Result<T> {
        Err(ErrorKind::InvalidArgument
            .because(why)
            .context(self.call.collective))
    }

    /// `windows` has the window of each buffer that is registered.
    pub(super) fn check(
        self,
        [send, recv]: [Slice<'_>; 2],
        windows: [Option<u32>; 2],
    ) -> Result<CallFacts> {
        let Self { call, rank, ranks } = self;
        let collective = call.collective;
        if collective != collective.uniform() || collective == Collective::SendRecv {
            return self.invalid(format_args!(
                "it takes more than two buffers: call its own method"
            ));
        }
        if call.root >= ranks {
            let (root, last) = (call.root, ranks - 1);
            return self.invalid(format_args!(
                "the root is {root}, but the last rank is {last}"
            ));
        }
        let blocks = [collective.send_blocks(ranks), collective.recv_blocks(ranks)];
        let ignores_send = collective.only_root_sends() && rank != call.root;
        let ignores_recv = collective.only_root_receives() && rank != call.root;
        let (dtype, count) = match ignores_send {
            true => (recv.dtype(), recv.len()),
            false if send.len().is_multiple_of(blocks[0]) => (send.dtype(), send.len() / blocks[0]),
            false => {
                let len = send.len();
                return self.invalid(format_args!(
                    "the send buffer's {len} elements are not {ranks} equal blocks"
                ));
            }
        };
        let mut facts = self.facts(dtype, count)?;
        let fits = |slice: Slice<'_>, blocks| {
            (slice.dtype(), Some(slice.len())) == (dtype, count.checked_mul(blocks))
        };
        if (ignores_send && !fits(send, blocks[0])) || (ignores_recv && !fits(recv, blocks[1])) {
            return Ok(facts);
        }
        self.check_types(send, recv)?;
        if !fits(recv, blocks[1]) {
            return self.invalid(format_args!(
                "the receive buffer has {} elements, but {} to send on {ranks} ranks need {}",
                recv.len(),
                send.len(),
                count.saturating_mul(blocks[1])
            ));
        }

        let (send_block, recv_block) = collective.in_place_blocks(rank);
        let in_place = self.in_place([send, recv], [send_block * count, recv_block * count])?;
        if let ([Some(send_window), Some(recv_window)], 1..) = (windows, count) {
            facts.buffers = Buffers::Registered {
                in_place: in_place.is_some(),
            };
            facts.places =
                [(send_window, send), (recv_window, recv)].map(|(window, slice)| WindowPlace {
                    window,
                    offset_bytes: in_place.unwrap_or(slice.offset_bytes()),
                });
        }
        Ok(facts)
    }

    /// The elements of each block of a V form.
    pub(super) fn blocks(
        self,
        counts: &[usize],
        displacements: &[usize],
    ) -> Result<Vec<Range<usize>>> {
        if (counts.len(), displacements.len()) != (self.ranks, self.ranks) {
            return self.invalid(format_args!(
                "there are {} counts and {} displacements, but {} ranks",
                counts.len(),
                displacements.len(),
                self.ranks
            ));
        }
        let block = |(&count, &first): (&usize, &usize)| match count {
            0 => 0..0,
            _ => first..first.saturating_add(count),
        };
        Ok(counts.iter().zip(displacements).map(block).collect())
    }

    /// Checks a V form, whose one buffer has all `blocks` and whose other has this rank's.
    pub(super) fn check_varied(
        self,
        [send, recv]: [Slice<'_>; 2],
        blocks: &[Range<usize>],
    ) -> Result<CallFacts> {
        self.check_types(send, recv)?;
        let reduces = self.call.collective.reduces();
        let mut sides = [(send, "send"), (recv, "receive")];
        sides.rotate_left(usize::from(reduces));
        let [(own, own_name), (all, all_name)] = sides;
        if let Some(rank) = blocks.iter().position(|block| block.end > all.len()) {
            let (block, len) = (&blocks[rank], all.len());
            return self.invalid(format_args!(
                "the block of rank {rank}, elements {block:?}, ends beyond the {all_name} buffer's {len}"
            ));
        }
        let (rank, block) = (self.rank, &blocks[self.rank]);
        if own.len() != block.len() {
            let (len, count) = (own.len(), block.len());
            return self.invalid(format_args!(
                "the {own_name} buffer has {len} elements, but the count of rank {rank} is {count}"
            ));
        }
        let starts = if reduces {
            [0, block.start]
        } else {
            [block.start, 0]
        };
        // Blocks that are only read may overlap.
        if self.in_place([send, recv], starts)?.is_some() || !reduces {
            let mut placed: Vec<_> = (0..)
                .zip(blocks)
                .filter(|(_, block)| !block.is_empty())
                .collect();
            placed.sort_by_key(|(_, block)| block.start);
            if let Some([(a, _), (b, _)]) = placed
                .windows(2)
                .find(|pair| pair[0].1.end > pair[1].1.start)
            {
                return self.invalid(format_args!("the blocks of ranks {a} and {b} overlap"));
            }
        }
        let largest = blocks.iter().map(Range::len).max().unwrap_or(0);
        let mut digest = Digest::new();
        for count in blocks.iter().map(|block| block.len() as u64) {
            digest.numbers(&[count as u32, (count >> 32) as u32]);
        }
        let counts = Some(digest.finish());
        Ok(CallFacts {
            counts,
            ..self.facts(send.dtype(), largest)?
        })
    }

    pub(super) fn facts(self, dtype: DataType, count: usize) -> Result<CallFacts> {
        let collective = self.call.collective;
        if collective.reduces() && !dtype.is_reducible() {
            let why = format_args!("{dtype} can be moved, but not reduced");
            return Err(ErrorKind::Unsupported.because(why).context(collective));
        }
        if count as u64 > MAX_COUNT {
            return self.invalid(format_args!(
                "a block has {count} elements, and the limit is {MAX_COUNT}"
            ));
        }
        Ok(CallFacts::plain(self.call, dtype, count as u64))
    }

    fn check_types(self, send: Slice<'_>, recv: Slice<'_>) -> Result<()> {
        match (send.dtype(), recv.dtype()) {
            (one, other) if one == other => Ok(()),
            (one, other) => self.invalid(format_args!(
                "the send buffer holds {one}, the receive buffer {other}"
            )),
        }
    }

    /// If the two overlap, the byte at which the whole starts that they are parts of. `starts` has
    /// the elements of that whole at which they must then begin.
    fn in_place(self, [send, recv]: [Slice<'_>; 2], starts: [usize; 2]) -> Result<Option<u64>> {
        if send.len().min(recv.len()) == 0 || !send.span().overlaps(recv.span()) {
            return Ok(None);
        }
        let whole = |slice: Slice<'_>, start: usize| {
            (slice.offset_bytes()).checked_sub(start as u64 * slice.dtype().size())
        };
        match whole(send, starts[0]).filter(|&at| Some(at) == whole(recv, starts[1])) {
            None => self.invalid(format_args!(
                "the send buffer, {}, overlaps the receive buffer, {}, and is not in place",
                send.span(),
                recv.span()
            )),
            whole => Ok(whole),
        }
    }
}
