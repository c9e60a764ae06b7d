//! A collective's outcome depends on the bytes in its rings and on its doorbells.
#![allow(unsafe_code)]

use std::thread;
use std::time::Instant;

use jumar::hal::DeviceAddr;
use jumar::mock::{RawDevice, RawQueue, RegisterBlock};
use jumar::tables::registers::{QueueRegister, queue_offset};
use jumar::testing::Cluster;
use jumar::{Chip, Collective, DataType, ErrorKind};

use crate::case::{Case, Memory, Trial};
use crate::support::{CHIPS, PATIENCE, cluster};

const SLOT_BYTES: u64 = 64;
const SDMA: u8 = 11;

/// An all-reduce whose descriptors lie in the disabled queue of its hub, rank 0.
struct Held {
    trial: Trial,
    cluster: Cluster,
    raw: RawDevice,
    queue: RawQueue,
}

impl Held {
    fn new(chip: Chip) -> Self {
        let cluster = cluster(chip, 3, "hub");
        let mut case = Case::new(Collective::AllReduce, 16);
        (case.dtype, case.memory) = (DataType::I32, Memory::Registered);
        let raw = cluster.machine().raw(0).unwrap();
        let held = Self {
            trial: Trial::new(&case, cluster.ranks()),
            queue: raw.queue_of(cluster.ranks()[0].stream.id()).unwrap(),
            cluster,
            raw,
        };
        held.write(QueueRegister::SqEnable, 0);
        for rank in held.cluster.ranks() {
            held.trial.enqueue(rank).unwrap();
        }
        // The tasks are submitted in one batch, once the links are made.
        let started = Instant::now();
        while held.read(QueueRegister::SqTail) == 0 {
            assert!(started.elapsed() < PATIENCE, "nothing was submitted");
            thread::yield_now();
        }
        held
    }

    fn offset(&self, register: QueueRegister) -> u64 {
        queue_offset(self.cluster.machine().chip(), self.queue.id, register).unwrap()
    }

    fn read(&self, register: QueueRegister) -> u32 {
        let (block, offset) = (RegisterBlock::Queues, self.offset(register));
        self.raw.read_register(block, offset).unwrap()
    }

    fn write(&self, register: QueueRegister, value: u32) {
        let (block, offset) = (RegisterBlock::Queues, self.offset(register));
        // SAFETY: the driver's descriptors are only held back, and keep their order.
        unsafe { self.raw.write_register(block, offset, value) }.unwrap();
    }

    fn byte(&self, addr: DeviceAddr) -> u8 {
        let mut byte = [0];
        // SAFETY: the driver has written all that it will, and engines only read the ring.
        unsafe { self.raw.read(addr, &mut byte) }.unwrap();
        byte[0]
    }

    /// Flips `mask` in byte `at` of the first SDMA descriptor, and lets the queue run.
    fn run_flipped(&self, at: u64, mask: u8) -> jumar::Result<()> {
        let slots = 0..u64::from(self.read(QueueRegister::SqTail));
        let mut slots = slots.map(|slot| self.queue.sq.offset(slot * SLOT_BYTES));
        let sdma = slots.find(|&slot| self.byte(slot) & 0x3f == SDMA).unwrap();
        let addr = sdma.offset(at);
        // SAFETY: the queue is disabled.
        unsafe { self.raw.write(addr, &[self.byte(addr) ^ mask]) }.unwrap();
        self.write(QueueRegister::SqEnable, 1);
        self.cluster.synchronize()
    }
}

#[test]
fn one_flipped_bit_in_a_queued_sqe_changes_the_outcome() {
    // The source address is bytes 32 to 39 on every chip.
    for chip in CHIPS {
        let control = Held::new(chip);
        control.run_flipped(32, 0).unwrap();
        control.trial.check();

        let one_element_on = Held::new(chip);
        one_element_on.run_flipped(32, 0x04).unwrap();
        assert!(one_element_on.trial.first_wrong().is_some());

        let far_away = Held::new(chip);
        let error = far_away.run_flipped(39, 0x40).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Fault, Some(0)));
        let of_peer = far_away.cluster.ranks()[2].stream.synchronize();
        assert_eq!(of_peer, Err(error));
    }
}

#[test]
fn a_collective_stands_still_until_its_doorbell_is_rung() {
    for chip in CHIPS {
        for is_rung in [true, false] {
            let held = Held::new(chip);
            let tail = held.read(QueueRegister::SqTail);
            held.write(QueueRegister::SqTail, if is_rung { tail } else { 0 });
            held.write(QueueRegister::SqEnable, 1);
            if !is_rung {
                let ranks = held.cluster.ranks();
                // Asking submits what is still in the backlog.
                assert!(ranks.iter().all(|rank| !rank.stream.is_idle().unwrap()));
                assert!(held.cluster.machine().settle(PATIENCE));
                assert!(ranks.iter().all(|rank| !rank.stream.is_idle().unwrap()));
                assert_eq!(held.read(QueueRegister::SqHead), 0);
                held.write(QueueRegister::SqTail, tail);
            }
            held.cluster.synchronize().unwrap();
            held.trial.check();
        }
    }
}
