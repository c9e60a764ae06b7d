//! This process's view of the machine that `jumar exec` started.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;
use std::{env, ptr};

use jumar::mock::{Machine, RawDevice, Seat};
use jumar::{Chip, Npu, hal};
use tracing_subscriber::filter::LevelFilter;

use crate::abi::constants::ACL_ERROR_RT_INVALID_DEVICEID;
use crate::hccp::Hccp;
use crate::refusal::{Cause, Result, refuse};
use crate::runtime::Runtime;
use crate::{entry, lock};

pub const FAIL_CALL: &str = "JUMAR_DROPIN_FAIL_CALL";
const FULL_STREAM_MS: &str = "JUMAR_DROPIN_FULL_STREAM_MS";
const DEFAULT_FULL_STREAM_MS: u64 = 120_000;

/// Null until the first call, and again in a forked child. What it points to is never freed.
static CURRENT: AtomicPtr<OnceLock<Result<Process>>> = AtomicPtr::new(ptr::null_mut());
static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);

pub struct Process {
    pub machine: Machine,
    /// The machine's devices, by the ids that the program knows.
    pub visible: Vec<usize>,
    /// How long queueing waits for room in a stream.
    pub full_stream_timeout: Duration,
    failing_call: Option<u64>,
    set_up_calls: AtomicU64,
    /// Whoever needs both locks takes this one first.
    hccp: Mutex<Hccp>,
    runtime: Mutex<Runtime>,
}

/// One device of the machine.
#[derive(Clone)]
pub struct Device {
    /// Its number in the whole machine.
    pub index: usize,
    pub seat: Seat,
    pub npu: Npu,
    pub hal: Arc<dyn hal::Device>,
    pub raw: RawDevice,
}

fn start_logging() {
    let named = env::var("JUMAR_LOG").ok().filter(|name| !name.is_empty());
    if let Some(level) = named.and_then(|name| name.parse::<LevelFilter>().ok()) {
        let logs = tracing_subscriber::fmt().with_writer(std::io::stderr);
        // A forked child has its parent's.
        let _ = logs.with_max_level(level).try_init();
    }
}

impl Process {
    pub fn get() -> Result<&'static Self> {
        if CURRENT.load(Acquire).is_null() {
            if !WATCHES_FORKS.swap(true, AcqRel) {
                // SAFETY: the handler only stores to atomics, and the library is never unloaded.
                unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
            }
            let cell = Box::into_raw(Box::default());
            let _ = CURRENT.compare_exchange(ptr::null_mut(), cell, AcqRel, Acquire);
        }
        // SAFETY: it is set now, and only a child resets it, whose one thread is not here.
        let cell = unsafe { &*CURRENT.load(Acquire) };
        cell.get_or_init(Self::attach)
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The process, if it has made a call since it began or was forked.
    pub fn get_if_attached() -> Option<&'static Self> {
        // SAFETY: it is null, or points to what is never freed.
        let cell = unsafe { CURRENT.load(Acquire).as_ref() };
        cell?.get()?.as_ref().ok()
    }

    fn attach() -> Result<Self> {
        start_logging();
        let Ok(locator) = env::var("JUMAR_MACHINE") else {
            refuse!(
                NoMachine,
                "this is jumar's drop-in library, and JUMAR_MACHINE names no mock machine; \
                 run the program with `jumar exec -- PROGRAM`"
            );
        };
        let machine = Machine::attach(&locator)
            .map_err(|error| Cause::NoMachine.because(format_args!("JUMAR_MACHINE: {error}")))?;
        let listed = env::var_os("ASCEND_RT_VISIBLE_DEVICES");
        let full_stream_ms = number_in(FULL_STREAM_MS)?.unwrap_or(DEFAULT_FULL_STREAM_MS);
        Ok(Self {
            visible: match listed.filter(|list| !list.is_empty()) {
                Some(list) => visible_devices(&list.to_string_lossy(), machine.devices()),
                None => (0..machine.devices()).collect(),
            },
            machine,
            full_stream_timeout: Duration::from_millis(full_stream_ms),
            failing_call: number_in(FAIL_CALL)?,
            set_up_calls: AtomicU64::new(0),
            hccp: Mutex::default(),
            runtime: Mutex::default(),
        })
    }

    pub fn chip(&self) -> Chip {
        self.machine.chip()
    }

    pub fn runtime(&self) -> MutexGuard<'_, Runtime> {
        lock(&self.runtime)
    }

    pub fn hccp(&self) -> MutexGuard<'_, Hccp> {
        lock(&self.hccp)
    }

    /// Gives the call's number if it is the one to fail.
    pub fn count_set_up_call(&self) -> Option<u64> {
        self.failing_call
            .filter(|&nth| self.set_up_calls.fetch_add(1, Relaxed) + 1 == nth)
    }

    /// The machine's number of the device that the program calls `id`.
    pub fn index_of(&self, id: impl Into<i64>) -> Result<usize> {
        let (id, count) = (id.into(), self.visible.len());
        match usize::try_from(id).ok().and_then(|id| self.visible.get(id)) {
            Some(&index) => Ok(index),
            None => refuse!(
                Code(ACL_ERROR_RT_INVALID_DEVICEID),
                "there is no device {id}: this process sees {count}"
            ),
        }
    }

    pub fn seat(&self, index: usize) -> Result<Seat> {
        Ok(self.machine.seat(index)?)
    }

    pub fn seats(&self) -> impl Iterator<Item = Seat> {
        (0..self.machine.devices()).filter_map(|index| self.seat(index).ok())
    }

    pub fn device(&self, index: usize) -> Result<Device> {
        Ok(Device {
            index,
            seat: self.seat(index)?,
            npu: self.machine.npu(index)?,
            hal: Arc::clone(self.machine.npu(index)?.device()),
            raw: self.machine.raw(index)?,
        })
    }
}

/// The parent's state is leaked, since its threads and locks did not come along.
extern "C" fn start_afresh() {
    CURRENT.store(ptr::null_mut(), Release);
    entry::WARNINGS.store(0, Relaxed);
}

/// Prints a line with one write, which takes no lock that a fork could leave held.
pub fn say(message: impl Display) {
    let line = format!("jumar: {message}\n");
    // SAFETY: the pointer and the length are those of `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

pub fn number_in(variable: &str) -> Result<Option<u64>> {
    let Some(text) = env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    match text.to_str().and_then(|text| text.parse().ok()) {
        None => refuse!(
            Invalid,
            "{variable} is {text:?}, but must be a whole number"
        ),
        number => Ok(number),
    }
}

/// The list ends before the first entry that is no device, or that does not rise.
fn visible_devices(list: &str, devices: usize) -> Vec<usize> {
    let mut least = 0;
    let next = |entry: &str| {
        let index = entry
            .parse()
            .ok()
            .filter(|index| (least..devices).contains(index))?;
        least = index + 1;
        Some(index)
    };
    let visible: Vec<_> = list.split(',').map_while(next).collect();
    if let Some(entry) = list.split(',').nth(visible.len()) {
        say(format_args!(
            "warning: ASCEND_RT_VISIBLE_DEVICES is ignored from {entry:?} on: expected rising ids below {devices}"
        ));
    }
    visible
}

#[cfg(test)]
mod tests {
    use super::visible_devices;

    #[test]
    fn the_list_of_visible_devices_ends_at_its_first_bad_entry() {
        assert_eq!(visible_devices("1,2,7", 8), [1, 2, 7]);
        for list in [
            "1,3,8,4", "1,3,2,4", "1,3,3,4", "1,3,x,4", "1,3,,4", "1,3,-1",
        ] {
            assert_eq!(visible_devices(list, 8), [1, 3], "{list}");
        }
    }
}
