//! The model with no driver. Every byte and offset here is a literal of the chip's layout, so a
//! mistake that the encoder and the decoder share cannot hide.

mod refusals;

use jumar_hal::{Chip, DeviceAddr, ErrorKind, Span};
use jumar_mock::RegisterBlock::{self, Notifies, Queues};
use jumar_mock::{Machine, RawDevice, RawQueue};

use crate::LONG;

const SQ_HEAD: u64 = 0x010;
const SQ_ENABLE: u64 = 0x014;
const CQ_HEAD: u64 = 0x888;
const CQ_TAIL: u64 = 0x890;

/// What differs between the chips. SQEs are hex in memory order, and zero from there on.
struct Layout {
    chip: Chip,
    depth: u32,
    cqe_bytes: u64,
    sq_tail: u64,
    notify_17: u64,
    /// `wr_cqe`, within byte 1.
    wr_cqe: u8,
    task_id_at: usize,
    length_at: usize,
    sdma: &'static str,
    record_17: &'static str,
    wait_17: &'static str,
    /// Four bytes that hold 1, to a virtual address on the 950 and a physical one on the 910B.
    write_one: &'static str,
}

const LAYOUTS: [Layout; 2] = [
    Layout {
        chip: Chip::Ascend950,
        depth: 2049,
        cqe_bytes: 32,
        sq_tail: 0x000,
        notify_17: 0x1008,
        wr_cqe: 0x08,
        task_id_at: 4,
        length_at: 48,
        sdma: "0b000000 00000000 00000000 0000fe00 000f0000",
        record_17: "06000000 00000000 11000000 0000fe00",
        wait_17: "07000000 00000000 11000080 0100ff00",
        write_one: "08000000 00000000 00000000 0000fe00 00000000 00002080 00000000 00000000 01",
    },
    Layout {
        chip: Chip::Ascend910B,
        depth: 2048,
        cqe_bytes: 16,
        sq_tail: 0x008,
        notify_17: 0x44,
        wr_cqe: 0x40,
        task_id_at: 6,
        length_at: 28,
        sdma: "0b000000 00000000 00000000 0000f000 00de0000",
        record_17: "06000000 00000000 11000000 0000fe00",
        wait_17: "07000000 00000000 11000000 0000ff00",
        write_one: "08000000 00000000 00000000 0000fe00 00000000 00002000 00000000 03000000 01",
    },
];

#[derive(Clone, Copy)]
struct Sqe([u8; 64]);

impl Sqe {
    fn new(hex: &str) -> Self {
        let hex = hex.replace(' ', "");
        let byte = |i| hex.get(2 * i..2 * i + 2).unwrap_or("0");
        Self(std::array::from_fn(|i| {
            u8::from_str_radix(byte(i), 16).unwrap()
        }))
    }

    fn with(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }
}

impl Layout {
    fn copy(&self, from: DeviceAddr, to: DeviceAddr, len: u32) -> Sqe {
        Sqe::new(self.sdma)
            .with(32, &from.0.to_le_bytes())
            .with(40, &to.0.to_le_bytes())
            .with(self.length_at, &len.to_le_bytes())
    }

    /// The address has 49 bits, and shares its last byte with the size.
    fn write_to(&self, addr: DeviceAddr) -> Sqe {
        let mut sqe = Sqe::new(self.write_one).with(16, &addr.0.to_le_bytes()[..6]);
        sqe.0[22] |= (addr.0 >> 48) as u8;
        sqe
    }

    fn numbered(&self, sqe: Sqe, task_id: u16) -> Sqe {
        sqe.with(self.task_id_at, &task_id.to_le_bytes())
    }

    fn reporting(&self, sqe: Sqe) -> Sqe {
        sqe.with(1, &[self.wr_cqe])
    }
}

#[derive(Debug, PartialEq)]
struct Cqe {
    phase: u8,
    sq_id: u32,
    task_id: u16,
    sqe_type: u8,
    error_type: u8,
    error_code: u32,
}

/// One queue of device 0, driven by hand.
struct Bench {
    layout: &'static Layout,
    machine: Machine,
    device: RawDevice,
    queue: RawQueue,
    tail: u32,
}

fn benches() -> impl Iterator<Item = Bench> {
    LAYOUTS.iter().map(Bench::new)
}

impl Bench {
    fn new(layout: &'static Layout) -> Self {
        let machine = Machine::new(layout.chip, 2).unwrap();
        let device = machine.raw(0).unwrap();
        // The second queue, so that its page is not at offset 0.
        let queue = [(); 2].map(|()| device.create_queue().unwrap())[1];
        let bench = Self {
            layout,
            machine,
            device,
            queue,
            tail: 0,
        };
        bench.set(SQ_ENABLE, 1);
        bench
    }

    fn page(&self) -> u64 {
        u64::from(self.queue.id) * 0x1000
    }

    fn get(&self, register: u64) -> u32 {
        self.device
            .read_register(Queues, self.page() + register)
            .unwrap()
    }

    fn set(&self, register: u64, value: u32) {
        self.poke(Queues, self.page() + register, value);
    }

    /// Writes a register, and lets the machine come to rest.
    fn poke(&self, block: RegisterBlock, offset: u64, value: u32) {
        // SAFETY: this thread touches memory only while the machine is at rest.
        unsafe { self.device.write_register(block, offset, value) }.unwrap();
        assert!(self.machine.settle(LONG));
    }

    fn filled(&self, bytes: &[u8]) -> Span {
        let span = self.device.allocate(bytes.len() as u64).unwrap();
        // SAFETY: as in `poke`.
        unsafe { self.device.write(span.addr, bytes) }.unwrap();
        span
    }

    fn bytes(&self, span: Span) -> Vec<u8> {
        let mut bytes = vec![0; span.len as usize];
        // SAFETY: as in `poke`.
        unsafe { self.device.read(span.addr, &mut bytes) }.unwrap();
        bytes
    }

    fn store(&mut self, sqe: Sqe) {
        let slot = self.queue.sq.offset(64 * u64::from(self.tail));
        // SAFETY: as in `poke`.
        unsafe { self.device.write(slot, &sqe.0) }.unwrap();
        self.tail = (self.tail + 1) % self.layout.depth;
    }

    fn submit(&mut self, sqes: impl IntoIterator<Item = Sqe>) {
        sqes.into_iter().for_each(|sqe| self.store(sqe));
        self.set(self.layout.sq_tail, self.tail);
    }

    fn cqe(&self, slot: u32) -> Cqe {
        let addr = self
            .queue
            .cq
            .offset(self.layout.cqe_bytes * u64::from(slot));
        let bytes = self.bytes(addr.span(16));
        let half = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        Cqe {
            phase: bytes[0] & 1,
            sq_id: u32::from(half(0) >> 4 & 0x7ff),
            task_id: half(self.layout.task_id_at),
            sqe_type: bytes[9] >> 2,
            error_type: bytes[8],
            error_code: u32::from(half(12)) | u32::from(half(14)) << 16,
        }
    }

    /// Drops what is queued or reported, as a driver does after an error.
    fn reset(&self) {
        self.set(SQ_ENABLE, 0);
        self.set(SQ_HEAD, self.tail);
        self.set(CQ_HEAD, self.get(CQ_TAIL));
        self.set(SQ_ENABLE, 1);
    }
}

#[test]
fn only_the_tail_of_an_enabled_queue_publishes_an_sqe() {
    for mut bench in benches() {
        let (from, to) = (bench.filled(b"abcdefgh"), bench.filled(b"........"));
        let layout = bench.layout;
        bench.store(layout.copy(from.addr, to.addr.offset(1), 3));
        bench.store(layout.copy(from.addr.offset(6), to.addr.offset(5), 2));
        bench.set(layout.sq_tail, 1);
        assert_eq!(
            (bench.get(SQ_HEAD), bench.bytes(to)),
            (1, b".abc....".into())
        );
        bench.set(SQ_ENABLE, 0);
        bench.set(layout.sq_tail, 2);
        assert_eq!(
            (bench.get(SQ_HEAD), bench.bytes(to)),
            (1, b".abc....".into())
        );
        bench.set(SQ_ENABLE, 1);
        assert_eq!(
            (bench.get(SQ_HEAD), bench.bytes(to)),
            (2, b".abc.gh.".into())
        );
        assert_eq!((bench.get(CQ_TAIL), bench.cqe(0).phase), (0, 0));

        // SAFETY: the queue is empty.
        let moved = unsafe {
            bench
                .device
                .write_register(Queues, bench.page() + SQ_HEAD, 0)
        };
        assert_eq!(moved.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn the_opcode_picks_the_type_and_the_operator() {
    let floats = |values: [f32; 2]| values.map(f32::to_le_bytes).concat();
    let cases = [
        (
            0x71,
            floats([1.5, -4.0]),
            floats([2.0, 1.0]),
            floats([3.5, -3.0]),
        ),
        (
            0x73,
            floats([1.5, 4.0]),
            floats([2.0, 1.0]),
            floats([1.5, 1.0]),
        ),
        (0x02, vec![0xff, 9], vec![1, 2], vec![1, 9]),
        (0x11, vec![0xff, 0], vec![1, 2], vec![0, 3]),
        // 1 + 2 = 3, in fp16 and in bf16.
        (0x61, vec![0, 0x3c], vec![0, 0x40], vec![0, 0x42]),
        (0x81, vec![0x80, 0x3f], vec![0, 0x40], vec![0x40, 0x40]),
    ];
    for mut bench in benches() {
        for (opcode, source, target, result) in &cases {
            let (from, to) = (bench.filled(source), bench.filled(target));
            let copy = bench.layout.copy(from.addr, to.addr, to.len as u32);
            bench.submit([copy.with(16, &[*opcode])]);
            assert_eq!(&bench.bytes(to), result, "opcode {opcode:#04x}");
        }
    }
}

#[test]
fn a_wait_keeps_the_head_until_its_notify_register_is_written() {
    for mut bench in benches() {
        let layout = bench.layout;
        let flag = |bench: &Bench| {
            bench
                .device
                .read_register(Notifies, layout.notify_17)
                .unwrap()
        };
        let (record, wait) = (Sqe::new(layout.record_17), Sqe::new(layout.wait_17));
        bench.submit([record, record]);
        assert_eq!((bench.get(SQ_HEAD), flag(&bench)), (2, 1));
        bench.submit([wait, wait]);
        assert_eq!((bench.get(SQ_HEAD), flag(&bench)), (3, 0));
        bench.poke(Notifies, layout.notify_17, 1);
        assert_eq!((bench.get(SQ_HEAD), flag(&bench)), (4, 0));
    }
}

#[test]
fn a_write_value_records_a_peers_notify() {
    for mut bench in benches() {
        let (layout, peer) = (bench.layout, bench.machine.raw(1).unwrap());
        let addr = bench.device.map_notify(1, 17).unwrap().0;
        if layout.chip == Chip::Ascend910B {
            assert_eq!(addr, 0x806_a010_0044);
        }
        bench.submit([layout.write_to(DeviceAddr(addr))]);
        let flag = |device: &RawDevice| device.read_register(Notifies, layout.notify_17).unwrap();
        assert_eq!((flag(&bench.device), flag(&peer)), (0, 1));
    }
}

#[test]
fn both_rings_wrap_and_the_phase_flips_on_each_lap() {
    const TASKS: u32 = 5000;
    for mut bench in benches() {
        let (layout, depth) = (bench.layout, bench.layout.depth);
        let words: Vec<u8> = (1..=TASKS).flat_map(u32::to_le_bytes).collect();
        let (from, to) = (bench.filled(&words), bench.filled(&vec![0; words.len()]));
        for first in (0..TASKS).step_by(500) {
            let (batch, end) = (first..first + 500, first + 500);
            let phase = |task: u32| 1 - (task / depth % 2) as u8;
            assert_ne!(
                bench.cqe(first % depth).phase,
                phase(first),
                "not yet written"
            );
            bench.submit(batch.clone().map(|task| {
                let at = 4 * u64::from(task);
                let copy = layout.copy(from.addr.offset(at), to.addr.offset(at), 4);
                layout.reporting(layout.numbered(copy, task as u16))
            }));
            assert_eq!(
                (bench.get(SQ_HEAD), bench.get(CQ_TAIL)),
                (end % depth, end % depth)
            );
            for task in batch {
                let expected = Cqe {
                    phase: phase(task),
                    sq_id: bench.queue.id,
                    task_id: task as u16,
                    sqe_type: 11,
                    error_type: 0,
                    error_code: 0,
                };
                assert_eq!(bench.cqe(task % depth), expected);
            }
            bench.set(CQ_HEAD, end % depth);
        }
        assert_eq!(bench.bytes(to), words);
    }
}

#[test]
fn a_full_completion_queue_holds_its_submission_queue() {
    for mut bench in benches() {
        let last = bench.layout.depth - 1;
        let reporting = bench.layout.reporting(Sqe::new(bench.layout.record_17));
        bench.submit(vec![reporting; last as usize]);
        bench.submit([reporting; 3]);
        assert_eq!((bench.get(SQ_HEAD), bench.get(CQ_TAIL)), (last, last));
        bench.set(CQ_HEAD, 2);
        assert_eq!((bench.get(SQ_HEAD), bench.get(CQ_TAIL)), (1, 1));
        assert_eq!([last, 0, 1].map(|slot| bench.cqe(slot).phase), [1, 0, 1]);
    }
}
