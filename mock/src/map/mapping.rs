//! The one shared mapping, and the two ways into it: atomics, and raw bytes.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use super::Tables;

pub(crate) const HUGE_PAGE: u64 = 2 << 20;

/// A type that can lie in memory which others write.
///
/// # Safety
/// It consists of atomic integers and padding alone, and needs no more than page alignment.
pub(crate) unsafe trait Shared: Sync {}

// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU8 {}
// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU16 {}
// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU64 {}
// SAFETY: an array adds nothing to its elements.
unsafe impl<T: Shared, const N: usize> Shared for [T; N] {}

/// Declares structs that are [`Shared`], and does not compile unless their fields are.
macro_rules! shared {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[repr(C)]
        pub(crate) struct $name { $($(#[$doc])* pub(crate) $field: $type,)* }

        #[allow(unsafe_code)]
        // SAFETY: the bounds hold every field to the same rule.
        unsafe impl $crate::map::mapping::Shared for $name
        where $($type: $crate::map::mapping::Shared,)* {}
    )*};
}
pub(crate) use shared;

/// A sparse, zeroed memory file that cannot shrink, mapped at a huge-page boundary.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: u64,
    file: File,
    _reservation: MmapRaw,
}

// SAFETY: the memory is reached only through atomics and `unsafe` functions.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

/// A range of the mapping. Others may write it, so it never becomes a Rust reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bytes<'a> {
    start: NonNull<u8>,
    len: usize,
    mapping: PhantomData<&'a Mapping>,
}

impl Mapping {
    pub(crate) fn new(len: u64) -> io::Result<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create("jumar-machine", flags)?);
        file.set_len(len)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        Self::of_file(file)
    }

    /// Maps the file that another process's [`Mapping::locator`] names.
    pub(crate) fn open(locator: &str) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(locator)?;
        // A file that could shrink would turn accesses into signals.
        let seals = fcntl(&file, FcntlArg::F_GET_SEALS).map(SealFlag::from_bits_truncate);
        match seals.is_ok_and(|seals| seals.contains(SealFlag::F_SEAL_SHRINK)) {
            true => Self::of_file(file),
            false => Err(io::Error::other("it is not a machine")),
        }
    }

    /// A path that outlasts closed descriptors, and leaves nothing behind.
    pub(crate) fn locator(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    /// Takes or drops the lock on one byte, which lasts as long as the mapping at most. Returns
    /// `false` if someone else has it.
    pub(crate) fn lock_byte(&self, at: u32, wanted: bool) -> io::Result<bool> {
        let lock = byte_lock(at, if wanted { libc::F_WRLCK } else { libc::F_UNLCK });
        match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock)) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether someone else has that lock. In doubt they have.
    pub(crate) fn is_byte_locked(&self, at: u32) -> bool {
        let mut lock = byte_lock(at, libc::F_WRLCK);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
            || lock.l_type != libc::F_UNLCK as libc::c_short
    }

    fn of_file(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        if len < size_of::<Tables>() as u64 {
            return Err(io::Error::other("it is too short for a machine"));
        }
        // Huge pages need addresses and file offsets to be aligned alike, so reserve a little more
        // and map the file again, at the first boundary within.
        let too_long = || io::Error::from(io::ErrorKind::OutOfMemory);
        let size = usize::try_from(len)
            .ok()
            .and_then(NonZero::new)
            .ok_or_else(too_long)?;
        let mut options = MmapOptions::new();
        let reservation = options
            .len(size.get() + HUGE_PAGE as usize)
            .map_raw(&file)?;
        let boundary = reservation
            .as_ptr()
            .addr()
            .next_multiple_of(HUGE_PAGE as usize);
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        // SAFETY: the range replaced lies within our own reservation, which nothing refers to yet.
        let start = unsafe { mmap(NonZero::new(boundary), size, protection, flags, &file, 0)? };
        Ok(Self {
            start: start.cast(),
            len,
            file,
            _reservation: reservation,
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// How much of the file has memory behind it.
    pub(crate) fn touched_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.blocks() * 512)
    }

    #[inline(always)]
    pub(crate) fn bytes(&self, offset: u64, len: u64) -> Option<Bytes<'_>> {
        if offset > self.len() || len > self.len() - offset {
            return None;
        }
        Some(Bytes {
            start: NonNull::new(self.start.as_ptr().wrapping_add(offset as usize))?,
            len: len as usize,
            mapping: PhantomData,
        })
    }

    /// Zeroes a range, by giving its whole pages back to the system.
    pub(crate) fn zero(&self, offset: u64, len: u64) {
        // Not by `MADV_REMOVE`, which qemu ignores and reports as done.
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        if fallocate(&self.file, hole, offset as libc::off_t, len as libc::off_t).is_err() {
            let bytes = self.bytes(offset, len).map(Bytes::atomics::<AtomicU8>);
            (bytes.into_iter().flatten()).for_each(|byte| byte.store(0, Relaxed));
        }
    }

    /// A table at a place that the layout fixes.
    #[inline(always)]
    pub(crate) fn slice<T: Shared>(&self, offset: u64, count: usize) -> &[T] {
        let bytes = self.bytes(offset, (count * size_of::<T>()) as u64);
        bytes.expect("the layout fits the mapping").atomics()
    }

    #[inline(always)]
    pub(crate) fn tables(&self) -> &Tables {
        // SAFETY: `of_file` saw that they fit. They are `Shared`, and the mapping is page-aligned.
        unsafe { self.start.cast().as_ref() }
    }
}

#[inline(always)]
pub(crate) fn prefetch<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and the hint touches nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_line.cast());
    }
}

fn byte_lock(at: u32, kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: at.into(),
        l_len: 1,
        l_pid: 0,
    }
}

impl<'a> Bytes<'a> {
    /// The bytes of a table.
    #[inline]
    pub(crate) fn of<T: Shared>(table: &'a [T]) -> Self {
        Self {
            start: NonNull::from(table).cast(),
            len: size_of_val(table),
            mapping: PhantomData,
        }
    }

    /// `len` bytes from `at` on, if there are that many.
    #[inline]
    pub(crate) fn part(self, at: usize, len: usize) -> Option<Self> {
        let start = NonNull::new(self.start.as_ptr().wrapping_add(at))?;
        (at.checked_add(len)? <= self.len).then_some(Self { start, len, ..self })
    }

    #[inline]
    pub(crate) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let (a, b) = (self.start.addr().get(), other.start.addr().get());
        a < b + other.len && b < a + self.len
    }

    /// The range as whole `T`s; none if it is not aligned for them.
    #[inline(always)]
    pub(crate) fn atomics<T: Shared>(self) -> &'a [T] {
        let start = self.start.cast::<T>();
        if !start.is_aligned() {
            return &[];
        }
        // SAFETY: the range is aligned and lies in a mapping that outlives `'a` and cannot shrink.
        // `T` is atomics alone, so any bytes are valid and others may write them.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), self.len / size_of::<T>()) }
    }

    /// # Safety
    /// Nothing else touches the range meanwhile.
    pub(crate) unsafe fn write(self, from: &[u8]) {
        assert_eq!(from.len(), self.len);
        // SAFETY: the lengths are equal, and no Rust reference such as `from` lies in the mapping.
        unsafe {
            from.as_ptr()
                .copy_to_nonoverlapping(self.start.as_ptr(), self.len)
        }
    }

    /// # Safety
    /// Nothing writes the range meanwhile.
    pub(crate) unsafe fn read(self, to: &mut [u8]) {
        assert_eq!(to.len(), self.len);
        // SAFETY: as in `write`.
        unsafe {
            to.as_mut_ptr()
                .copy_from_nonoverlapping(self.start.as_ptr(), self.len)
        }
    }

    /// Backs the range with huge pages, which makes its first touch several times faster.
    ///
    /// Kernels rarely give shared memory huge pages unasked. Where this fails, small ones serve.
    pub(crate) fn use_huge_pages(self) {
        const MADV_COLLAPSE: libc::c_int = 25;
        // Only a huge page that has a small one already is collapsed.
        for byte in self
            .atomics::<AtomicU8>()
            .iter()
            .step_by(HUGE_PAGE as usize)
        {
            std::hint::black_box(byte.load(Relaxed));
        }
        // SAFETY: the range is mapped, and this advice changes no byte.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, MADV_COLLAPSE) };
    }
}
