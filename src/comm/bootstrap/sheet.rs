//! The memory that a board is written on: this process's own, or a file that others can map.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::{MmapMut, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::comm::signature::WORDS;

/// How many calls a rank can be ahead of the slowest. Further ones stay in its backlog.
pub(super) const SLOTS: usize = 64;
const FILE_NAME: &str = "jumar-board";

/// A head, then a row for each rank. It starts as zeros.
pub(super) struct Sheet {
    memory: MmapRaw,
    ranks: usize,
    file: Option<File>,
}

/// Where other processes find a sheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Locator {
    /// 0 if the sheet is not in a file.
    pub(super) pid: u32,
    pub(super) fd: u32,
    /// Random. In another container the same pid and descriptor name something else.
    pub(super) identity: u64,
}

#[repr(C, align(128))]
pub(super) struct Head {
    identity: AtomicU64,
    /// The complement of: the least last call of the ranks that have left, above that rank.
    pub(super) first_leaver: AtomicU64,
    pub(super) has_failed: AtomicU8,
    pub(super) slots: Slots,
}

/// Every call writes here, so it shares no cache line with what every call reads.
#[repr(C, align(128))]
pub(super) struct Slots(pub(super) [AtomicU64; SLOTS]);

#[repr(C, align(128))]
pub(super) struct Row {
    /// One more than the latest call that the rank has presented.
    pub(super) reached: AtomicU64,
    pub(super) recent: [Entry; SLOTS],
}

#[repr(C)]
pub(super) struct Entry {
    /// One more than the call's number.
    pub(super) call: AtomicU64,
    pub(super) signature: [AtomicU64; WORDS],
}

fn len_bytes(ranks: u32) -> usize {
    size_of::<Head>() + ranks as usize * size_of::<Row>()
}

impl Sheet {
    pub(super) fn private(ranks: u32) -> io::Result<Self> {
        let sheet = Self {
            memory: MmapMut::map_anon(len_bytes(ranks))?.into(),
            ranks: ranks as usize,
            file: None,
        };
        sheet.with_identity()
    }

    fn with_identity(self) -> io::Result<Self> {
        let identity = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        self.head().identity.store(identity, Relaxed);
        Ok(self)
    }

    /// In a file with no name, if the system allows that, and otherwise private.
    pub(super) fn shared(ranks: u32) -> io::Result<Self> {
        let in_file = || {
            let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
            let file = File::from(memfd_create(FILE_NAME, flags)?);
            file.set_len(len_bytes(ranks) as u64)?;
            let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
            fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
            let mut sheet = Self::map(&file, ranks)?;
            sheet.file = Some(file);
            sheet.with_identity()
        };
        in_file().or_else(|_| Self::private(ranks))
    }

    /// Another process's sheet, if this one may map it.
    pub(super) fn open(Locator { pid, fd, identity }: Locator, ranks: u32) -> Option<Self> {
        let path = format!("/proc/{pid}/fd/{fd}");
        // Merely opening a stranger's pipe or terminal could disturb it.
        let target = fs::read_link(&path).ok()?;
        target
            .to_str()?
            .strip_prefix("/memfd:")?
            .strip_prefix(FILE_NAME)?;
        let file = File::options().read(true).write(true).open(path).ok()?;
        let sheet = Self::map(&file, ranks).ok()?;
        (sheet.head().identity.load(Relaxed) == identity).then_some(sheet)
    }

    fn map(file: &File, ranks: u32) -> io::Result<Self> {
        // A file that could shrink would turn accesses into signals.
        let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
        let memory = MmapRaw::map_raw(file)?;
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || memory.len() != len_bytes(ranks) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self {
            memory,
            ranks: ranks as usize,
            file: None,
        })
    }

    pub(super) fn locator(&self) -> Locator {
        let place = |file: &File| (std::process::id(), file.as_raw_fd() as u32);
        let (pid, fd) = self.file.as_ref().map(place).unwrap_or_default();
        let identity = self.head().identity.load(Relaxed);
        Locator { pid, fd, identity }
    }

    #[inline]
    pub(super) fn head(&self) -> &Head {
        // SAFETY: the mapping is page-aligned, holds a head and cannot shrink. A head is atomic
        // integers alone, so any bytes are valid and others may write them.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    #[inline]
    pub(super) fn rows(&self) -> &[Row] {
        let first = self.memory.as_ptr().wrapping_add(size_of::<Head>());
        // SAFETY: as for the head, which has a row's alignment. `ranks` rows follow it.
        unsafe { std::slice::from_raw_parts(first.cast(), self.ranks) }
    }
}
