use rand::RngExt;

use super::super::isa::{self, Isa, LINE_BYTES};
use super::super::portable::Portable;
use super::super::{copy, stream_copy, stream_fence};
use super::{MARGIN_BYTES, first_difference, noise, seeded, skewed_start};

type Copier = unsafe fn(*mut u8, *const u8, usize);

fn lengths() -> impl Iterator<Item = usize> {
    (0..=200).chain(2040..=2180).chain([4096, 32_769])
}

/// Checks a copy within `memory`, and that it changes nothing else.
fn check(copier: Copier, memory: &mut [u8], dst: usize, src: usize, len: usize) {
    let mut expected = memory.to_vec();
    expected.copy_within(src..src + len, dst);
    let base = memory.as_mut_ptr();
    // SAFETY: `copy_within` checked the bounds, only `copy` is given overlaps, and a fence follows.
    unsafe { copier(base.add(dst), base.add(src), len) };
    stream_fence();
    assert_eq!(
        first_difference(memory, &expected),
        None,
        "{len} bytes from {src} to {dst}"
    );
}

fn check_disjoint(copier: Copier) {
    let mut rng = seeded();
    for len in lengths() {
        for dst_skew in 0..LINE_BYTES {
            let mut memory = noise(&mut rng, 2 * (len + MARGIN_BYTES));
            let dst = skewed_start(&memory, dst_skew);
            let src = len + MARGIN_BYTES + rng.random_range(0..LINE_BYTES);
            check(copier, &mut memory, dst, src, len);
        }
    }
}

#[test]
fn copy_moves_exactly_its_range_at_any_alignment() {
    check_disjoint(copy);
    check_disjoint(Portable::copy);
}

#[test]
fn stream_copy_moves_exactly_its_range_at_any_alignment() {
    check_disjoint(stream_copy);
    check_disjoint(isa::stream_copy::<Portable>);
}

#[test]
fn copy_allows_overlap_in_both_directions() {
    let mut rng = seeded();
    for len in lengths().chain([1 << 20, (1 << 20) + 1]) {
        for distance in [0, 1, 31, 64, 129, len.saturating_sub(1), len] {
            let (low, high) = (LINE_BYTES, LINE_BYTES + distance);
            for (dst, src) in [(low, high), (high, low)] {
                let mut memory = noise(&mut rng, high + len + LINE_BYTES);
                check(copy, &mut memory, dst, src, len);
            }
        }
    }
}
