//! Reads and writes of registers, decoded from the chip's offsets onto packed storage.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use jumar_hal::{ErrorKind, Result};
use jumar_tables::registers::{self, CountRegister, QueueRegister, task_control};

use super::{Engine, EngineId, EngineKind, Map, Register};
use crate::watch::Place;

/// The width of the head and tail registers.
const INDEX_MASK: u32 = 0xffff;

impl Map {
    /// Stores to a register, whichever engine or processor does.
    #[inline(always)]
    pub(crate) fn store(&self, register: Register, value: u32) {
        let (notify, port) = match register {
            Register::Notify(notify) => (notify, None),
            Register::Count(notify, port) => (notify, Some(port)),
            Register::JettyDoorbell(jetty) => {
                self.engine(jetty).set_tail(value & INDEX_MASK);
                return self.mark_ready(jetty);
            }
        };
        let Some(cell) = self.notify(notify) else {
            return;
        };
        self.change_notify(notify.device, cell, |count| match port {
            None => value & 1,
            Some(CountRegister::Status) => value,
            Some(CountRegister::Add) => count.wrapping_add(value),
            Some(CountRegister::BitWrite) => count | value,
            Some(CountRegister::BitClear) => count & !value,
        });
    }

    /// A store by the host, which may not go on to run what it made ready.
    pub(crate) fn host_store(&self, register: Register, value: u32) {
        self.host_stores(register, value);
        self.store(register, value);
        self.header().scheduling.doorbell.raise(1);
    }

    pub(crate) fn load(&self, register: Register) -> u32 {
        match register {
            Register::Notify(notify) | Register::Count(notify, CountRegister::Status) => {
                self.notify(notify).map_or(0, |cell| cell.value())
            }
            Register::Count(..) | Register::JettyDoorbell(_) => 0,
        }
    }

    /// Reads at `offset` from the base of a device's queue pages.
    pub(crate) fn read_queue_page(&self, device: u32, offset: u64) -> Result<u32> {
        let (_, queue, register) = self.queue_register(device, offset)?;
        let value = queue.read(register);
        if matches!(register, QueueRegister::SqHead | QueueRegister::CqTail) {
            self.host_saw(queue);
        }
        Ok(value)
    }

    /// Writes at `offset` from the base of a device's queue pages.
    #[inline(always)]
    pub(crate) fn write_queue_page(&self, device: u32, offset: u64, value: u32) -> Result<()> {
        let (id, queue, register) = self.queue_register(device, offset)?;
        match register {
            QueueRegister::SqTail => {
                self.host_submits(queue);
                queue.set_tail(value & INDEX_MASK)
            }
            QueueRegister::CqHead => queue.completion_head.store(value & INDEX_MASK, Release),
            _ => self.control_queue(id, register, value)?,
        }
        self.poke(id);
        Ok(())
    }

    #[cold]
    fn control_queue(&self, id: EngineId, register: QueueRegister, value: u32) -> Result<()> {
        let queue = self.engine(id);
        let refuse = |why| Err(ErrorKind::InvalidArgument.because(why));
        match register {
            QueueRegister::SqEnable => {
                queue.enabled.store(value & 1, SeqCst);
                if value & 1 == 0 {
                    self.quiesce([id])?;
                    self.host_stopped(Place::of(queue), false);
                }
            }
            QueueRegister::SqHead if queue.enabled.load(SeqCst) != 0 => {
                return refuse("the head cannot be written while its queue is enabled");
            }
            QueueRegister::SqHead => queue.restart_at(value & INDEX_MASK),
            QueueRegister::TaskControl if value == task_control::EXCEPTION_HANDLED => {
                if queue.parked.load(Acquire) != 0 {
                    queue.restart_at(self.ring(queue).next(queue.head.load(Acquire)));
                }
            }
            QueueRegister::TaskControl => {
                return refuse("of task control, only \"exception handled\" is modelled");
            }
            // Priorities and prefetching change nothing that a program can see here.
            QueueRegister::SqConfig | QueueRegister::PrefetchClear => {}
            _ => return refuse("that register is read-only"),
        }
        Ok(())
    }

    #[inline(always)]
    fn queue_register(
        &self,
        device: u32,
        offset: u64,
    ) -> Result<(EngineId, &Engine, QueueRegister)> {
        let Some((id, register)) = registers::queue_register_at(self.chip, offset) else {
            return Err(ErrorKind::InvalidArgument.because(format_args!(
                "the {} has no queue register at offset {offset:#x}",
                self.chip
            )));
        };
        let Some(engine) = self.device(device).engine(EngineKind::Queue, id) else {
            return Err(ErrorKind::InvalidArgument
                .because(format_args!("device {device} has no queue {id}")));
        };
        Ok((engine, self.engine(engine), register))
    }
}

impl Engine {
    /// Reads a register of a queue whose page has been found already.
    #[inline]
    pub(crate) fn read(&self, register: QueueRegister) -> u32 {
        match register {
            QueueRegister::SqTail => self.tail(),
            QueueRegister::SqHead => self.head(),
            QueueRegister::SqEnable => self.enabled.load(Acquire),
            QueueRegister::CqHead => self.completion_head.load(Acquire),
            QueueRegister::CqTail => self.completion_tail.load(Acquire),
            _ => 0,
        }
    }

    /// Moves the head of a queue that is not running, and forgets its error.
    fn restart_at(&self, head: u32) {
        self.life.fetch_add(1, Release);
        self.head.store(head, Release);
        self.blocked.store(0, Relaxed);
        self.parked.store(0, Release);
    }
}
