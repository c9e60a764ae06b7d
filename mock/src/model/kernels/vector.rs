//! Registers seen as bytes or as lanes.
//!
//! The lane loops have a fixed length, and the compiler makes single instructions of them.

/// A number in one lane of a vector.
///
/// # Safety
///
/// Every bit pattern is a value, there is no padding, and size and alignment are at most 4.
pub(super) unsafe trait Lane: Copy {}

macro_rules! lanes {
    ($($number:ty),*) => {$(
        // SAFETY: a primitive number of at most 4 bytes.
        unsafe impl Lane for $number {}
    )*};
}
lanes!(i8, i16, i32, u8, u16, u32, f32);

/// A vector and its first `BYTES` bytes. Going through an array spares the overlap check that
/// `read_unaligned` and the load intrinsics make under debug assertions.
#[repr(C)]
union Prefix<V: Copy, const BYTES: usize> {
    vector: V,
    bytes: [u8; BYTES],
}

/// The contents of one register.
///
/// # Safety
///
/// Every bit pattern is a value, there is no padding, and the alignment is at least 4.
pub(super) unsafe trait Vector: Copy {
    /// Reads `BYTES` bytes at any alignment into the first lanes, and zeroes the others.
    ///
    /// # Safety
    ///
    /// `src` is readable for `BYTES` bytes.
    #[inline(always)]
    unsafe fn load<const BYTES: usize>(src: *const u8) -> Self {
        // SAFETY: the caller vouches for `src`, and any initialised bytes are a vector.
        unsafe {
            let mut prefix = Prefix::<Self, BYTES> {
                vector: std::mem::zeroed(),
            };
            prefix.bytes = src.cast::<[u8; BYTES]>().read();
            prefix.vector
        }
    }

    /// Writes the first `BYTES` bytes at any alignment.
    ///
    /// # Safety
    ///
    /// `dst` is writable for `BYTES` bytes, and the vector has that many.
    #[inline(always)]
    unsafe fn store<const BYTES: usize>(self, dst: *mut u8) {
        let prefix = Prefix::<Self, BYTES> { vector: self };
        // SAFETY: the caller vouches for `dst` and that `self` covers `bytes`.
        unsafe { dst.cast::<[u8; BYTES]>().write(prefix.bytes) }
    }

    /// Applies `op` to each pair of lanes.
    #[inline(always)]
    fn zip<L: Lane>(mut self, other: Self, op: impl Fn(L, L) -> L) -> Self {
        let ours = (&raw mut self).cast::<L>();
        let theirs = (&raw const other).cast::<L>();
        for lane in 0..size_of::<Self>() / size_of::<L>() {
            // SAFETY: the lane lies within both locals, aligned, and both types take any bits.
            unsafe {
                ours.add(lane)
                    .write(op(ours.add(lane).read(), theirs.add(lane).read()))
            }
        }
        self
    }

    /// Applies `op` to each lane.
    #[inline(always)]
    fn map<L: Lane>(self, op: impl Fn(L) -> L) -> Self {
        self.zip(self, |lane, _| op(lane))
    }
}
