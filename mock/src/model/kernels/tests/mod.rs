mod copies;
mod folds;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use super::isa::LINE_BYTES;

fn seeded() -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(7)
}

/// Random bytes, which guard whatever a test places among them.
fn noise(rng: &mut impl Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill_bytes(&mut bytes);
    bytes
}

/// An index `skew` bytes into a cache line of `memory`, with one to two lines before that line.
fn skewed_start(memory: &[u8], skew: usize) -> usize {
    2 * LINE_BYTES - memory.as_ptr().addr() % LINE_BYTES + skew
}

/// Room for `skewed_start`, and for guard bytes after the payload.
const MARGIN_BYTES: usize = 6 * LINE_BYTES;

/// Where two buffers of one length first differ, which says more than printing them would.
fn first_difference(actual: &[u8], expected: &[u8]) -> Option<usize> {
    actual.iter().zip(expected).position(|(a, b)| a != b)
}
