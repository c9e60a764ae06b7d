//! Jetties, queue pairs, TPs and registrations, without a driver.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use jumar_hal::net::Eid;
use jumar_hal::{Access, Chip, DeviceAddr, ErrorKind, Result, Span};
use jumar_tables::{registers, roce};

use super::{RawDevice, RegisterBlock};
use crate::firmware::{Grant, RingShape};
use crate::map::{
    ANYONE, COUNTING_TABLE_ADDR, EngineId, EngineKind, JETTY_PAGES_ADDR, MAX_ENGINE_IDS,
    NOTIFY_TABLE_ADDR, QueuePairName, Resource, Rights, Route,
};

/// A jetty of a 950, or a queue pair of the 910 family, with a completion queue of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawSendQueue {
    /// The jetty's id, on die 0 and function 0, or the `qpn`.
    pub id: u32,
    /// The slots of each ring.
    pub slots: u32,
    /// Slot 0 of the ring of requests.
    pub sq: DeviceAddr,
    /// Slot 0 of the completion ring, which starts zeroed.
    pub cq: DeviceAddr,
}

impl RawDevice {
    fn network(&self) -> (EngineKind, Route) {
        match self.platform.map.chip {
            Chip::Ascend950 => (EngineKind::Jetty, Route::Ub),
            _ => (EngineKind::QueuePair, Route::Roce),
        }
    }

    fn sender(&self, queue: RawSendQueue) -> Result<EngineId> {
        let (device, id) = (self.device, queue.id);
        let engine = self
            .platform
            .map
            .device(device)
            .engine(self.network().0, id);
        engine.ok_or_else(|| {
            ErrorKind::InvalidArgument
                .because(format_args!("device {device} has no send queue {id}"))
        })
    }

    /// Makes a jetty or a queue pair, as the chip has. `slots` is a power of two from 16 to 32768.
    pub fn create_send_queue(&self, slots: u32) -> Result<RawSendQueue> {
        let map = &self.platform.map;
        let shape = RingShape::of_sender(map.chip, self.network().0, slots)?;
        let engine = map.engine(self.platform.firmware.create_engine(self.device, shape)?);
        engine.enabled.store(1, Release);
        let [sq, cq] = engine
            .addresses
            .each_ref()
            .map(|addr| DeviceAddr(addr.load(Relaxed)));
        Ok(RawSendQueue {
            id: engine.id.load(Relaxed),
            slots,
            sq,
            cq,
        })
    }

    /// Stops a send queue and frees its rings.
    ///
    /// # Safety
    /// It came from [`RawDevice::create_send_queue`], and the host is not copying its rings.
    pub unsafe fn destroy_send_queue(&self, queue: RawSendQueue) -> Result<()> {
        self.platform.firmware.destroy_engine(self.sender(queue)?)
    }

    /// Why the model refused a request of `queue`. A chip would give only the completion's status.
    pub fn request_refusal(&self, queue: RawSendQueue) -> Result<Option<String>> {
        let text = self.platform.map.engine(self.sender(queue)?).refusal.get();
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// The producer index up to which the engine has run the requests of `queue`.
    #[doc(hidden)]
    pub fn send_queue_head(&self, queue: RawSendQueue) -> Result<u16> {
        let engine = self.platform.map.engine(self.sender(queue)?);
        let head = engine.head.load(Acquire);
        self.platform.map.host_saw(engine);
        Ok(head as u16)
    }

    /// Completion `nth` of a queue pair, counted from 0, once it is written. Unlike
    /// [`RawDevice::read`], this is safe while the engine runs.
    #[doc(hidden)]
    pub fn queue_pair_completion(
        &self,
        queue: RawSendQueue,
        nth: u64,
    ) -> Result<Option<roce::Cqe>> {
        let map = &self.platform.map;
        if self.network().0 != EngineKind::QueuePair {
            let chip = map.chip;
            return Err(
                ErrorKind::Unsupported.because(format_args!("the {chip} has no queue pairs"))
            );
        }
        let pair = map.engine(self.sender(queue)?);
        let completions = map.completions(pair, roce::CQE_BYTES);
        let cqe = roce::Cqe::decode(&completions.read(nth));
        let written = (cqe.owner == completions.phase(nth)).then_some(cqe);
        Ok(written.inspect(|_| map.host_saw(pair)))
    }

    /// Ties a queue pair to `qpn` of device `peer`. Requests get through once both ends have.
    pub fn connect_queue_pair(&self, queue: RawSendQueue, peer: usize, qpn: u32) -> Result<()> {
        let device = self.platform.check_device(peer)?;
        self.platform
            .firmware
            .connect_queue_pair(self.sender(queue)?, QueuePairName { device, qpn })
    }

    /// Makes a TP to the port `eid` of device `peer`, and gives its `tpn`.
    pub fn open_tp(&self, peer: usize, eid: Eid) -> Result<u32> {
        let firmware = &self.platform.firmware;
        let tpn = firmware.open_route(self.device, self.platform.check_device(peer)?, eid)?;
        firmware.count_taken(Resource::Tp);
        Ok(tpn)
    }

    /// Removes a TP that [`RawDevice::open_tp`] made.
    pub fn close_tp(&self, tpn: u32) -> Result<()> {
        let firmware = &self.platform.firmware;
        firmware
            .close_route(self.device, tpn)
            .inspect(|()| firmware.count_returned(Resource::Tp))
    }

    /// The addresses at which this device's descriptors reach a block of its registers.
    pub fn register_span(&self, block: RegisterBlock) -> Option<Span> {
        let chip = self.platform.map.chip;
        let (addr, len) = match block {
            RegisterBlock::Notifies => (NOTIFY_TABLE_ADDR, registers::notify_table_bytes(chip)),
            RegisterBlock::CountingNotifies => {
                (COUNTING_TABLE_ADDR, registers::counting_table_bytes(chip))
            }
            RegisterBlock::Jetties if chip == Chip::Ascend950 => (
                JETTY_PAGES_ADDR,
                MAX_ENGINE_IDS as u64 * registers::JETTY_PAGE_BYTES,
            ),
            RegisterBlock::Queues | RegisterBlock::Jetties => return None,
        };
        (len > 0).then_some(DeviceAddr(addr).span(len))
    }

    /// Registers memory, notifies or a CCU window for this device's requests, and for any peer's that have the
    /// key, which is returned. UB's token id is its low 20 bits; RoCE ignores `token_value`.
    pub fn register(&self, span: Span, access: Access, token_value: u32) -> Result<u32> {
        let (firmware, route) = (&self.platform.firmware, self.network().1);
        let token = if route == Route::Ub { token_value } else { 0 };
        let grant = Grant {
            owner: self.device,
            peer: ANYONE,
            route,
            rights: Rights::of(access),
            token,
        };
        let mut tables = [RegisterBlock::Notifies, RegisterBlock::CountingNotifies]
            .into_iter()
            .filter_map(|block| self.register_span(block))
            .chain(self.ccu_windows());
        match tables.any(|table| {
            table.addr <= span.addr && span.addr.offset(span.len) <= table.addr.offset(table.len)
        }) {
            true => firmware.register_addresses(grant, span),
            false => firmware.register_memory(grant, span),
        }
    }

    /// What this device has registered under `key`, through any driver.
    #[doc(hidden)]
    pub fn registered(&self, key: u32) -> Option<Span> {
        let region = self.platform.map.live_region(key).ok()?;
        let span = DeviceAddr(region.addr.load(Relaxed)).span(region.len.load(Relaxed));
        let is_own = region.owner.load(Relaxed) == self.device
            && region.route.load(Relaxed) != Route::Local as u32;
        is_own.then_some(span)
    }

    /// Withdraws what is registered under `key`. After `Ok` no peer touches it.
    pub fn deregister(&self, key: u32) -> Result<()> {
        self.platform.firmware.deregister(self.device, key)
    }
}
