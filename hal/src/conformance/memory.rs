//! Device memory and pinned memory.

use super::expect::{Checked, invalid, pattern, refused, same_bytes};
use super::rig::{Held, Rig, copy, part};
use crate::ErrorKind;

checks! { memory:
    Once allocations_are_aligned_and_apart,
    Once bytes_come_back_as_uploaded,
    Once impossible_sizes_are_refused,
    Once host_copies_stay_within_an_allocation,
    Once only_a_live_whole_allocation_is_freed,
    Once tasks_copy_to_and_from_pinned_memory,
}

fn allocations_are_aligned_and_apart(rig: &Rig) -> Checked {
    let end = rig.first();
    let mut made = Vec::new();
    for len in [1, 63, 64, 65, 4096, 4097, (2 << 20) + 1] {
        let bytes = pattern(len, len);
        let span = end.filled(&bytes)?;
        ensure!(span.len == len, "asked for {len} bytes and got {span}");
        ensure!(
            span.addr.0.is_multiple_of(64),
            "{span} are not aligned to 64"
        );
        made.push((span, bytes));
    }
    for (span, bytes) in made {
        end.holds(span, &bytes, "memory after later uploads elsewhere")?;
    }
    Ok(())
}

fn bytes_come_back_as_uploaded(rig: &Rig) -> Checked {
    for end in rig.ends() {
        let mut expected = pattern(1, 10_000);
        let span = end.filled(&expected)?;
        for (at, len) in [(0, 1), (3, 61), (4095, 4098), (9999, 1)] {
            let piece = pattern(at + 2, len);
            end.upload(&piece, part(span, at, len))?;
            end.holds(part(span, at, len), &piece, "an uploaded part")?;
            expected[at as usize..][..piece.len()].copy_from_slice(&piece);
        }
        end.holds(span, &expected, "memory after uploads to parts of it")?;
    }
    Ok(())
}

fn impossible_sizes_are_refused(rig: &Rig) -> Checked {
    let end = rig.first();
    invalid(end.allocate(0), "allocating no bytes")?;
    for len in [1 << 60, u64::MAX] {
        let what = format!("allocating {len} bytes");
        refused(end.allocate(len), ErrorKind::Exhausted, &what)?;
        refused(end.pinned(len), ErrorKind::Exhausted, &what)?;
    }
    end.allocate(64)?;
    Ok(())
}

fn host_copies_stay_within_an_allocation(rig: &Rig) -> Checked {
    let end = rig.first();
    let bytes = pattern(1, 256);
    let span = end.filled(&bytes)?;
    let over = part(span, 200, 57);
    invalid(end.upload(&[0; 57], over), "an upload past the end")?;
    invalid(end.download(over, 57), "a download past the end")?;
    invalid(end.upload(&[0; 255], span), "an upload of 255 bytes to 256")?;
    invalid(end.download(span, 255), "a download of 256 bytes to 255")?;
    Ok(end.holds(span, &bytes, "memory after refused uploads")?)
}

fn only_a_live_whole_allocation_is_freed(rig: &Rig) -> Checked {
    let end = rig.first();
    for span in [end.allocate(256)?, end.pinned(256)?.span()] {
        let free = |span| end.release(Held::Memory(span));
        invalid(free(part(span, 64, 192)), "freeing an allocation's end")?;
        invalid(free(part(span, 0, 64)), "freeing an allocation's start")?;
        free(span)?;
        invalid(free(span), "freeing twice")?;
        invalid(end.download(span, 256), "a download of freed memory")?;
    }
    Ok(())
}

fn tasks_copy_to_and_from_pinned_memory(rig: &Rig) -> Checked {
    const LEN: usize = 5000;
    let end = rig.first();
    let (from_host, from_device) = (pattern(1, LEN as u64), pattern(2, LEN as u64));
    let (source, target) = (end.filled(&from_device)?, end.allocate(LEN as u64)?);
    let pinned = end.pinned(LEN as u64)?;
    let (span, host) = (pinned.span(), pinned.host().as_ptr());
    ensure!(
        span.len == LEN as u64,
        "asked for {LEN} pinned bytes and got {span}"
    );
    ensure!(
        host.addr().is_multiple_of(64),
        "pinned memory at {host:?} is not aligned to 64"
    );

    // SAFETY: `host` has `LEN` bytes, and no task names them yet.
    unsafe { host.copy_from(from_host.as_ptr(), LEN) };
    let relay = end.pinned(LEN as u64)?.span();
    end.stream()?
        .run(&[copy(span, relay), copy(relay, target), copy(source, span)])?;
    end.holds(target, &from_host, "a copy through pinned memory")?;
    // SAFETY: the tasks have finished.
    let found = unsafe { std::slice::from_raw_parts(host, LEN) };
    Ok(same_bytes(found, &from_device, "a copy to pinned memory")?)
}
