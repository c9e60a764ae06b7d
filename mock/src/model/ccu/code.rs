//! What instructions decoded to. They are looked up by their bytes, so nothing is ever stale.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use jumar_tables::DecodeError;
use jumar_tables::ccu::{INSTRUCTION_BYTES, Instruction};

const PLACE_BITS: u32 = 12;

type Words = [u64; 4];
type Places = Vec<Option<(Words, Instruction)>>;

thread_local! {
    static PLACES: Cell<Places> = const { Cell::new(Vec::new()) };
}

/// Has this thread's cache until it is dropped.
pub(super) struct Decoder(Places);

#[inline(always)]
pub(super) fn read(cells: &[AtomicU64; 4]) -> Words {
    cells.each_ref().map(|cell| cell.load(Relaxed))
}

pub(super) fn bytes(words: Words) -> [u8; INSTRUCTION_BYTES] {
    zerocopy::transmute!(words)
}

impl Decoder {
    pub(super) fn of_thread() -> Self {
        let mut places = PLACES.try_with(Cell::take).unwrap_or_default();
        places.resize(1 << PLACE_BITS, None);
        Self(places)
    }

    #[inline(always)]
    pub(super) fn decode(&mut self, cells: &[AtomicU64; 4]) -> Result<Instruction, DecodeError> {
        let words = read(cells);
        let mixed = words[0]
            ^ words[1].rotate_left(5)
            ^ words[2].rotate_left(11)
            ^ words[3].rotate_left(23);
        let place = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACE_BITS)) as usize;
        match &mut self.0[place] {
            Some((known, instruction)) if *known == words => Ok(*instruction),
            place => Ok(place.insert((words, Instruction::decode(&bytes(words))?)).1),
        }
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // A thread that is ending has no more use for it.
        let _ = PLACES.try_with(|places| places.set(std::mem::take(&mut self.0)));
    }
}
