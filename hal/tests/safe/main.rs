//! The safe layer's error paths, on a scripted device.
#![allow(unsafe_code)]

mod failures;
mod records;
mod releases;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jumar_hal::{Chip, DeviceAddr, DeviceInfo, Error, ErrorKind, MockDevice, Npu, StreamId};

/// For what should happen at once, on a machine that may be busy.
const LONG: Duration = Duration::from_secs(60);

/// What happened, in order. Tests compare it themselves: a mock's own count of calls is checked
/// when it is dropped, which a leak prevents.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, event: impl Into<String>) {
        self.0.lock().unwrap().push(event.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn broken(what: &str) -> Error {
    ErrorKind::Runtime.because(what)
}

/// A device that does what `script` says. Beyond that it agrees to everything and finishes nothing.
/// Allocations lie at 0x1000, 0x2000 and so on.
fn scripted(script: impl FnOnce(&mut MockDevice, &Log)) -> (Npu, Log) {
    let (mut device, log) = (MockDevice::new(), Log::default());
    script(&mut device, &log);

    let (pages, frees, destroys) = (AtomicU64::new(1), log.clone(), log.clone());
    let next_page = move || DeviceAddr(pages.fetch_add(1, Relaxed) << 12);
    device
        .expect_info()
        .return_const(DeviceInfo::new(Chip::Ascend950, 0, 0));
    device
        .expect_allocate()
        .returning(move |len| Ok(next_page().span(len)));
    device.expect_free().returning(move |span| {
        frees.note(format!("free {:?}", span.addr));
        Ok(())
    });
    device.expect_upload().return_const(Ok(()));
    device.expect_create_stream().return_const(Ok(StreamId(1)));
    device.expect_destroy_stream().returning(move |_| {
        destroys.note("destroy");
        Ok(())
    });
    device.expect_submit().returning(|_, tasks| Ok(tasks.len()));
    device.expect_progress().return_const(Ok(0));
    device.expect_wait_any().return_const(Ok(None));
    // SAFETY: a scripted device runs nothing, and hands out no pinned memory.
    (unsafe { Npu::new(Arc::new(device)) }, log)
}
