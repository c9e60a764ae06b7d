//! Checks a call's buffers against each other.

use jumar_hal::{ErrorKind, Result, Slice};

use super::signature::{CallFacts, WindowPlace};
use crate::Call;
use crate::plan::Buffers;

/// The most elements in a block, as in the vendor's library.
const MAX_COUNT: u64 = 0x7_ffff_ffff;

/// `windows` has the window of each buffer that is registered.
pub(super) fn check(
    call: Call,
    [send, recv]: [Slice<'_>; 2],
    windows: [Option<u32>; 2],
    rank: usize,
    ranks: usize,
) -> Result<CallFacts> {
    let (collective, dtype) = (call.collective, send.dtype());
    let refuse =
        |kind: ErrorKind, why: std::fmt::Arguments<'_>| Err(kind.because(why).context(collective));
    let invalid = |why: std::fmt::Arguments<'_>| refuse(ErrorKind::InvalidArgument, why);
    if call.root >= ranks {
        return invalid(format_args!(
            "the root is {}, but the last rank is {}",
            call.root,
            ranks - 1
        ));
    }
    if recv.dtype() != dtype {
        let other = recv.dtype();
        return invalid(format_args!(
            "the send buffer holds {dtype}, the receive buffer {other}"
        ));
    }
    if collective.reduces() && !dtype.is_reducible() {
        return refuse(
            ErrorKind::Unsupported,
            format_args!("{dtype} can be moved, but not reduced"),
        );
    }

    let (send_blocks, recv_blocks) = (collective.send_blocks(ranks), collective.recv_blocks(ranks));
    if !send.len().is_multiple_of(send_blocks) {
        let len = send.len();
        return invalid(format_args!(
            "the send buffer's {len} elements are not {ranks} equal blocks"
        ));
    }
    let count = send.len() / send_blocks;
    if Some(recv.len()) != count.checked_mul(recv_blocks) {
        return invalid(format_args!(
            "the receive buffer has {} elements, but {} to send on {ranks} ranks need {}",
            recv.len(),
            send.len(),
            count.saturating_mul(recv_blocks)
        ));
    }
    if count as u64 > MAX_COUNT {
        return invalid(format_args!(
            "a block has {count} elements, and the limit is {MAX_COUNT}"
        ));
    }

    let block_bytes = count as u64 * dtype.size();
    let (send_block, recv_block) = collective.in_place_blocks(rank);
    let start_of_whole = |slice: Slice<'_>, block: usize| {
        slice.offset_bytes().checked_sub(block as u64 * block_bytes)
    };
    let whole =
        start_of_whole(send, send_block).filter(|&at| Some(at) == start_of_whole(recv, recv_block));
    let in_place = match send.span().overlaps(recv.span()) {
        false => None,
        true if whole.is_some() => whole,
        true => {
            let (send, recv) = (send.span(), recv.span());
            return invalid(format_args!(
                "the send buffer, {send}, overlaps the receive buffer, {recv}, and is not in place"
            ));
        }
    };

    let mut facts = CallFacts {
        call,
        dtype,
        count: count as u64,
        buffers: Buffers::Plain,
        places: Default::default(),
    };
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
