//! A device's rings and registers, for people who test a driver of their own against the model.
#![allow(unsafe_code)]

mod ccu;
mod network;
mod offers;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use jumar_hal::{CountingNotifyId, DeviceAddr, ErrorKind, NotifyId, Result, Span, StreamId};
use jumar_tables::stars::Op;

pub use self::network::RawSendQueue;
pub use self::offers::RawMapping;
use crate::driver::{self, Driver};
use crate::firmware::{Grant, RingShape};
use crate::machine::Platform;
use crate::map::{
    COUNTING_TABLE_ADDR, EngineId, EngineKind, GRANULE, JETTY_PAGES_ADDR, NOTIFY_TABLE_ADDR,
    NotifyRef, Register, Rights, Route, WindowKind,
};

/// One device without a driver: what its firmware offers, and its registers at the chip's offsets.
///
/// What it hands out stays until it is given back, or until the machine is dropped.
///
/// ```
/// use std::time::Duration;
///
/// use jumar_mock::{Machine, RegisterBlock};
/// use jumar_tables::registers::{QueueRegister, notify_offset, queue_offset};
/// use jumar_tables::stars::{Op, Sqe};
/// use jumar_tables::{Chip, slot_to_bytes};
///
/// let chip = Chip::Ascend950;
/// let machine = Machine::new(chip, 1)?;
/// let device = machine.raw(0)?;
/// let queue = device.create_queue()?;
/// let register = |name| queue_offset(chip, queue.id, name).unwrap();
/// let entry = Sqe::new(chip, 0, Op::NotifyRecord { id: 17 }).encode(chip)?;
/// // SAFETY: the slot is written before the tail publishes it, and the entry touches no memory.
/// unsafe {
///     device.write(queue.sq, &slot_to_bytes(&entry))?;
///     device.write_register(RegisterBlock::Queues, register(QueueRegister::SqEnable), 1)?;
///     device.write_register(RegisterBlock::Queues, register(QueueRegister::SqTail), 1)?;
/// }
/// assert!(machine.settle(Duration::from_secs(60)));
/// let notify = notify_offset(chip, 17).unwrap();
/// assert_eq!(device.read_register(RegisterBlock::Notifies, notify)?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct RawDevice {
    platform: Arc<Platform>,
    driver: Arc<Driver>,
    device: u32,
}

/// A submission queue and its completion queue, which share an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawQueue {
    /// The id, which picks the queue's page of registers.
    pub id: u32,
    /// Slot 0 of the submission ring.
    pub sq: DeviceAddr,
    /// Slot 0 of the completion ring, which starts zeroed.
    pub cq: DeviceAddr,
}

/// The tables of registers. [`jumar_tables::registers`] has the offsets within each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegisterBlock {
    /// A page of 4 KiB for each queue id.
    Queues,
    /// The one-bit notifies.
    Notifies,
    /// The counting notifies.
    CountingNotifies,
    /// A page of 4 KiB for each jetty id.
    Jetties,
}

impl RawDevice {
    pub(crate) fn new(platform: Arc<Platform>, driver: Arc<Driver>, device: u32) -> Self {
        Self {
            platform,
            driver,
            device,
        }
    }

    /// Allocates device memory.
    pub fn allocate(&self, len: u64) -> Result<Span> {
        Ok(self
            .platform
            .firmware
            .allocate(self.device, len, WindowKind::Memory)?
            .0)
    }

    /// Frees device memory. A descriptor that still names it will fail.
    ///
    /// # Safety
    /// It came from [`RawDevice::allocate`], and the host is not copying it.
    pub unsafe fn free(&self, span: Span) -> Result<()> {
        self.platform
            .firmware
            .free(self.device, span, &[WindowKind::Memory])
    }

    /// Stores `bytes` in device memory or in a ring.
    ///
    /// # Safety
    /// No engine or other thread touches those bytes meanwhile.
    pub unsafe fn write(&self, addr: DeviceAddr, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller rules out other accesses.
        unsafe { driver::host_write(&self.platform.map, self.device, bytes, addr) }
    }

    /// Loads `bytes` from device memory or from a ring.
    ///
    /// # Safety
    /// No engine or other thread writes those bytes meanwhile.
    pub unsafe fn read(&self, addr: DeviceAddr, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller rules out writes.
        unsafe { driver::host_read(&self.platform.map, self.device, addr, bytes) }
    }

    /// Makes a queue of the chip's depth. It runs once its enable register is set.
    pub fn create_queue(&self) -> Result<RawQueue> {
        let shape = RingShape::of_queue(self.platform.map.chip);
        Ok(self.describe(self.platform.firmware.create_engine(self.device, shape)?))
    }

    /// Stops a queue and frees its rings.
    ///
    /// # Safety
    /// It came from [`RawDevice::create_queue`], and the host is not copying its rings.
    pub unsafe fn destroy_queue(&self, queue: RawQueue) -> Result<()> {
        self.platform
            .firmware
            .destroy_engine(self.engine(queue.id)?)
    }

    /// The queue behind a stream of the mock's own driver on this device.
    #[doc(hidden)]
    pub fn queue_of(&self, stream: StreamId) -> Result<RawQueue> {
        Ok(self.describe(self.engine(driver::queue_id(stream))?))
    }

    /// Queues one entry as one task of a stream of the mock's own driver, unless that is full.
    ///
    /// # Safety
    /// What the entry sets off races with no other access.
    #[doc(hidden)]
    pub unsafe fn submit_entry(&self, stream: StreamId, op: Op) -> Result<bool> {
        self.driver.submit_entry(stream, op)
    }

    /// The number that descriptors have for a notify of the mock's own driver.
    #[doc(hidden)]
    pub fn notify_number(&self, notify: NotifyId) -> Result<u32> {
        Ok(self.driver.notify(false, notify.0)?.id)
    }

    /// The number that descriptors have for a counting notify of the mock's own driver.
    #[doc(hidden)]
    pub fn counting_notify_number(&self, notify: CountingNotifyId) -> Result<u32> {
        Ok(self.driver.notify(true, notify.0)?.id)
    }

    /// Why the model last refused an entry of `queue`. A chip would give only the error CQE.
    pub fn refusal(&self, queue: RawQueue) -> Result<Option<String>> {
        let text = self
            .platform
            .map
            .engine(self.engine(queue.id)?)
            .refusal
            .get();
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// Reads the register at `offset` in `block`.
    pub fn read_register(&self, block: RegisterBlock, offset: u64) -> Result<u32> {
        self.platform.scheduler.note_poll();
        match self.sparse_register(block, offset)? {
            Some(register) => {
                let value = self.platform.map.load(register);
                self.platform.map.host_loaded(register);
                Ok(value)
            }
            None => self.platform.map.read_queue_page(self.device, offset),
        }
    }

    /// Writes the register at `offset` in `block`, after all that this thread stored before.
    ///
    /// # Safety
    /// The descriptors that this sets off race with no other access. That holds for those of the
    /// mock's own driver only while their queues and notifies are left alone.
    pub unsafe fn write_register(
        &self,
        block: RegisterBlock,
        offset: u64,
        value: u32,
    ) -> Result<()> {
        let Some(register) = self.sparse_register(block, offset)? else {
            return self
                .platform
                .map
                .write_queue_page(self.device, offset, value);
        };
        self.platform.map.host_store(register, value);
        Ok(())
    }

    /// Maps memory of device `peer`, and gives the address by which this device's SQEs reach it.
    pub fn map_memory(&self, peer: usize, span: Span) -> Result<DeviceAddr> {
        let key = self
            .platform
            .firmware
            .register_memory(self.grant(peer)?, span)?;
        self.map_region(key)
    }

    /// Lets this device record notify `id` of device `peer`, and gives the address to write 1 to.
    /// Within a server of the 910 family that address is physical.
    pub fn map_notify(&self, peer: usize, id: u32) -> Result<DeviceAddr> {
        let grant = self.grant(peer)?;
        let notify = NotifyRef {
            device: grant.owner,
            counting: false,
            id,
        };
        self.map_region(self.platform.firmware.register_notify(grant, notify)?)
    }

    fn map_region(&self, key: u32) -> Result<DeviceAddr> {
        let (firmware, region) = (&self.platform.firmware, self.platform.map.region(key));
        let addr = firmware.physical_addr(region);
        addr.map_or_else(|| firmware.map_region(key, region), Ok)
            .map(DeviceAddr)
    }

    fn grant(&self, peer: usize) -> Result<Grant> {
        let owner = self.platform.check_device(peer)?;
        self.platform.firmware.check_mappable(self.device, owner)?;
        Ok(Grant {
            owner,
            peer: self.device,
            route: Route::Mapped,
            rights: Rights::BOTH,
            token: 0,
        })
    }

    /// `None` for the queue pages.
    fn sparse_register(&self, block: RegisterBlock, offset: u64) -> Result<Option<Register>> {
        let base = match block {
            RegisterBlock::Queues => return Ok(None),
            RegisterBlock::Notifies => NOTIFY_TABLE_ADDR,
            RegisterBlock::CountingNotifies => COUNTING_TABLE_ADDR,
            RegisterBlock::Jetties => JETTY_PAGES_ADDR,
        };
        let map = &self.platform.map;
        let within = (offset < GRANULE).then(|| map.register_at(self.device, base + offset).ok());
        within.flatten().map(Some).ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format_args!(
                "the {} has no register at offset {offset:#x} of {block:?}",
                map.chip
            ))
        })
    }

    fn engine(&self, id: u32) -> Result<EngineId> {
        let engine = self
            .platform
            .map
            .device(self.device)
            .engine(EngineKind::Queue, id);
        engine.ok_or_else(|| {
            let device = self.device;
            ErrorKind::InvalidArgument.because(format_args!("device {device} has no queue {id}"))
        })
    }

    fn describe(&self, engine: EngineId) -> RawQueue {
        let engine = self.platform.map.engine(engine);
        let [sq, cq] = engine
            .addresses
            .each_ref()
            .map(|addr| DeviceAddr(addr.load(Relaxed)));
        let id = engine.id.load(Acquire);
        RawQueue { id, sq, cq }
    }
}

impl std::fmt::Debug for RawDevice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RawDevice({} #{})", self.platform.map.chip, self.device)
    }
}
