//! The bytes of a block of any length, made and compared at the speed of a copy.

use jumar::{DataType, Result, Slice};

/// The elements that are worked out one by one.
pub const TILE: usize = 1024;
/// The most that the host holds of a buffer at once. It is whole tiles of every type.
const PIECE_BYTES: usize = 256 << 10;

/// A tile of elements, laid again and again, each time from another start so that there is no
/// period. All patterns start alike, so the reduction of patterns is the pattern of reduced tiles.
#[derive(Clone)]
pub struct Pattern {
    /// The tile, twice: one run of bytes from any start.
    tiles: Vec<u8>,
    element_bytes: usize,
}

impl Pattern {
    /// From up to [`TILE`] elements, of whose `bits` the low bytes are taken.
    pub fn new(bits: impl ExactSizeIterator<Item = u64>, element_bytes: usize) -> Self {
        let tile_bytes = bits.len() * element_bytes;
        // Each word is written whole, and the next overwrites its high bytes.
        let mut tiles = vec![0; 2 * tile_bytes + size_of::<u64>()];
        for (index, word) in bits.enumerate() {
            tiles[index * element_bytes..][..size_of::<u64>()].copy_from_slice(&word.to_le_bytes());
        }
        tiles.truncate(tile_bytes);
        tiles.extend_from_within(..);
        Self {
            tiles,
            element_bytes,
        }
    }

    /// The pattern that differs from this one in every bit.
    pub fn inverted(mut self) -> Self {
        self.tiles.iter_mut().for_each(|byte| *byte = !*byte);
        self
    }

    pub fn write(&self, block: Slice<'_>) -> Result<()> {
        self.for_each_piece(block, |piece, bytes| piece.write(bytes))
    }

    /// How many elements of `block` are not this pattern's.
    pub fn count_wrong(&self, block: Slice<'_>) -> Result<u64> {
        let (mut wrong, mut found) = (0, Vec::new());
        self.for_each_piece(block, |piece, expected| {
            found.resize(expected.len(), 0_u8);
            piece.read(&mut found)?;
            if found != expected {
                let [found, expected] = [&found, expected].map(|it| it.chunks(self.element_bytes));
                wrong += found.zip(expected).filter(|(a, b)| a != b).count() as u64;
            }
            Ok(())
        })?;
        Ok(wrong)
    }

    fn for_each_piece(
        &self,
        block: Slice<'_>,
        mut visit: impl FnMut(Slice<'_>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let block = block.cast(DataType::U8)?;
        let mut bytes = vec![0; block.len().min(PIECE_BYTES)];
        for start in (0..block.len()).step_by(PIECE_BYTES) {
            bytes.truncate(block.len() - start);
            self.lay(start, &mut bytes);
            visit(block.slice(start..start + bytes.len())?, &bytes)?;
        }
        Ok(())
    }

    /// Fills `bytes` with the pattern from `offset_bytes` on, where a tile starts.
    pub fn lay(&self, offset_bytes: usize, bytes: &mut [u8]) {
        let tile_bytes = TILE * self.element_bytes;
        for (lap, tile) in (offset_bytes / tile_bytes..).zip(bytes.chunks_mut(tile_bytes)) {
            let start = scramble(lap as u64) as usize % TILE * self.element_bytes;
            tile.copy_from_slice(&self.tiles[start..][..tile.len()]);
        }
    }
}

/// Spreads each bit over all, as SplitMix64 does. 0 stays 0, so the first tile is laid as it is.
pub fn scramble(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
