//! The UB and RoCE engines with no driver. Requests are literal words of the chip's layout.

mod ordering;
mod refusals;

use jumar_hal::net::Eid;
use jumar_hal::{Access, Chip, DeviceAddr, Span};
use jumar_mock::RegisterBlock::{Jetties, Notifies, Queues};
use jumar_mock::{Machine, Mode, RawDevice, RawQueue, RawSendQueue, Usage};
use zerocopy::IntoBytes;

use crate::LONG;

type Slot = [u64; 8];

const SLOTS: u32 = 16;
const TOKEN: u32 = 0x5ec2_e701;
/// The port that ends in 192.168.10.2.
const PEER_EID: Eid = Eid(0xc0a8_0a02_u128.to_be_bytes());
const SEGMENT: std::ops::Range<usize> = 64..192;

/// Device 0 sends. Device 1 has 256 bytes, of which it registers the middle.
struct Rig {
    machine: Machine,
    raw: [RawDevice; 2],
    senders: [RawSendQueue; 2],
    queue: RawQueue,
    memory: [Span; 2],
    keys: [u32; 2],
    tpn: u32,
    entries: u32,
    posted: u32,
}

impl Rig {
    fn new(chip: Chip, access: Access) -> Self {
        Self::in_mode(chip, access, Mode::Fast)
    }

    fn in_mode(chip: Chip, access: Access, mode: Mode) -> Self {
        let machine = Machine::in_mode(chip, 2, mode).unwrap();
        let raw = [0, 1].map(|device| machine.raw(device).unwrap());
        let senders = raw
            .each_ref()
            .map(|raw| raw.create_send_queue(SLOTS).unwrap());
        let memory = raw.each_ref().map(|raw| raw.allocate(256).unwrap());
        let keys = [0, 1].map(|end| {
            raw[end]
                .register(memory[end].addr.offset(64).span(128), access, TOKEN)
                .unwrap()
        });
        let (queue, tpn) = (
            raw[0].create_queue().unwrap(),
            raw[0].open_tp(1, PEER_EID).unwrap(),
        );
        let rig = Self {
            machine,
            raw,
            senders,
            queue,
            memory,
            keys,
            tpn,
            entries: 0,
            posted: 0,
        };
        for end in [0, 1] {
            rig.store(end, memory[end].addr, &[end as u8 + 1; 256]);
            if chip != Chip::Ascend950 {
                rig.raw[end]
                    .connect_queue_pair(senders[end], 1 - end, senders[1 - end].id)
                    .unwrap();
            }
        }
        rig.set(Queues, u64::from(queue.id) * 0x1000 + 0x14, 1);
        rig
    }

    fn is_ub(&self) -> bool {
        self.machine.chip() == Chip::Ascend950
    }

    fn store(&self, end: usize, addr: DeviceAddr, bytes: &[u8]) {
        // SAFETY: the machine is still between the steps of a test.
        unsafe { self.raw[end].write(addr, bytes) }.unwrap();
    }

    fn load<const N: usize>(&self, end: usize, addr: DeviceAddr) -> [u8; N] {
        let mut bytes = [0; N];
        // SAFETY: as in `store`.
        unsafe { self.raw[end].read(addr, &mut bytes) }.unwrap();
        bytes
    }

    fn set(&self, block: jumar_mock::RegisterBlock, offset: u64, value: u32) {
        // SAFETY: this thread touches nothing until the machine has settled.
        unsafe { self.raw[0].write_register(block, offset, value) }.unwrap();
        assert!(self.machine.settle(LONG));
    }

    fn bytes(&self, end: usize) -> [u8; 256] {
        self.load(end, self.memory[end].addr)
    }

    /// A request that moves `len` bytes between the starts of the two segments, with a completion.
    fn request(&self, is_read: bool, len: u64) -> Slot {
        let [local, remote] = self.memory.map(|span| span.addr.0 + 64);
        let [lkey, rkey] = self.keys.map(|key| u64::from(key) << 32);
        if self.is_ub() {
            let control = 0x303e_0000 | if is_read { 6 << 40 } else { 3 << 40 };
            let path = u64::from(self.tpn) | 1 << 24 | rkey;
            return [
                control,
                path,
                0xc0a8_0a02,
                0,
                TOKEN.into(),
                remote,
                len | lkey,
                local,
            ];
        }
        let owner = if self.posted & SLOTS == 0 { 0x80 } else { 0 };
        [
            0x100 | owner | if is_read { 5 } else { 3 } | len << 32,
            1 << 56,
            rkey,
            remote,
            len | lkey,
            local,
            0,
            0,
        ]
    }

    fn post(&mut self, slot: Slot) {
        self.store(
            0,
            self.senders[0]
                .sq
                .offset(u64::from(self.posted % SLOTS) * 64),
            slot.as_bytes(),
        );
        self.posted += 1;
    }

    fn doorbell(&self, pi: u32) -> Slot {
        let id = u64::from(self.senders[0].id);
        match self.is_ub() {
            true => [9, 0xfe << 48 | 3, id | u64::from(pi) << 32, 0, 0, 0, 0, 0],
            false => [
                8,
                0xfe << 48,
                0x20_0000_0230 | 3 << 52,
                2 << 32,
                id | u64::from(pi % (2 * SLOTS)) << 32,
                0,
                0,
                0,
            ],
        }
    }

    /// Queues `entries`, and returns whether the queue got past them all.
    fn run(&mut self, entries: &[Slot]) -> bool {
        self.store(
            0,
            self.queue.sq.offset(u64::from(self.entries) * 64),
            entries.as_bytes(),
        );
        self.entries += entries.len() as u32;
        let page = u64::from(self.queue.id) * 0x1000;
        self.set(
            Queues,
            page + if self.is_ub() { 0 } else { 8 },
            self.entries,
        );
        self.raw[0].read_register(Queues, page + 0x10).unwrap() == self.entries
    }

    fn ring(&mut self) -> bool {
        self.run(&[self.doorbell(self.posted)])
    }

    /// The owner bit, the status and the request's slot in completion `nth`.
    fn completion(&self, nth: u32) -> (u8, u16, u8) {
        let at = |size| self.senders[0].cq.offset(u64::from(nth % SLOTS) * size);
        if self.is_ub() {
            let [flags, _, substatus, status, slot] = self.load(0, at(64));
            return (
                flags >> 2 & 1,
                u16::from_be_bytes([status, substatus]),
                slot,
            );
        }
        let [flags, status, slot] = self.load(0, at(32));
        (flags >> 7, status.into(), slot % SLOTS as u8)
    }

    fn notify(&self, end: usize, offset: u64) -> u32 {
        self.raw[end].read_register(Notifies, offset).unwrap()
    }
}

fn with_segment(outside: u8, inside: u8) -> [u8; 256] {
    std::array::from_fn(|at| {
        if SEGMENT.contains(&at) {
            inside
        } else {
            outside
        }
    })
}

const CHIPS: [Chip; 2] = [Chip::Ascend950, Chip::Ascend910B];

#[test]
fn requests_wrap_their_ring_and_completions_change_their_owner_bit() {
    for chip in CHIPS {
        let mut rig = Rig::new(chip, Access::ReadWrite);
        for nth in 0..5 * SLOTS {
            let (is_read, value) = (nth % 3 == 0, 10 + nth as u8);
            let (from, to) = if is_read { (1, 0) } else { (0, 1) };
            rig.store(from, rig.memory[from].addr.offset(64), &[value; 128]);
            rig.post(rig.request(is_read, 128));
            assert!(rig.ring());
            assert_eq!(
                rig.bytes(to),
                with_segment(to as u8 + 1, value),
                "{chip}, request {nth}"
            );
            assert_eq!(
                rig.completion(nth),
                (1 - (nth / SLOTS % 2) as u8, 0, (nth % SLOTS) as u8)
            );
        }
        let traffic = rig.machine.traffic(0).unwrap();
        let moved = if rig.is_ub() {
            (80 * 128, 0)
        } else {
            (0, 80 * 128)
        };
        assert_eq!((traffic.ub, traffic.roce), moved);
    }
}

#[test]
fn an_engine_stops_at_the_index_that_was_rung() {
    for chip in CHIPS {
        let mut rig = Rig::new(chip, Access::ReadWrite);
        rig.post(rig.request(false, 1));
        rig.post(rig.request(false, 128));
        assert!(rig.run(&[rig.doorbell(1)]));
        assert_eq!(rig.bytes(1)[63..66], [2, 1, 2]);
        assert!(rig.ring());
        assert_eq!(rig.bytes(1), with_segment(2, 1));
    }
}

#[test]
fn each_engine_reduces_by_its_own_codes() {
    for chip in CHIPS {
        let mut rig = Rig::new(chip, Access::ReadWrite);
        let mut sum_of_i8 = rig.request(false, 128);
        if rig.is_ub() {
            (sum_of_i8[0], sum_of_i8[4]) = (sum_of_i8[0] | 1 << 23, sum_of_i8[4] | 10 << 44);
        } else {
            (sum_of_i8[0], sum_of_i8[2]) = (sum_of_i8[0] & !0x1f | 0x14, sum_of_i8[2] | 0x20 << 24);
        }
        rig.post(sum_of_i8);
        assert!(rig.ring());
        assert_eq!(rig.bytes(1), with_segment(2, 3), "{chip}");
    }
}

#[test]
fn a_write_with_notify_continues_from_the_last_slot_into_the_first() {
    let mut rig = Rig::new(Chip::Ascend950, Access::ReadWrite);
    let table = rig.raw[1].register_span(Notifies).unwrap();
    let key = rig.raw[1]
        .register(table.addr.offset(0x1000).span(0x1000), Access::Write, 7)
        .unwrap();
    (1..SLOTS).for_each(|_| rig.post([0x11 << 40 | 1 << 21, 0, 0, 0, 0, 0, 0, 0]));
    assert!(rig.ring());
    let [control, path, eid_low, eid_high, token, remote, sge, local] = rig.request(false, 128);
    let notify = [u64::from(key) | 7 << 32, table.addr.0 + 0x1008];
    rig.post([
        control ^ 6 << 40,
        path,
        eid_low,
        eid_high,
        token,
        remote,
        notify[0],
        notify[1],
    ]);
    rig.post([1, 0, sge, local, u64::MAX, u64::MAX, u64::MAX, u64::MAX]);
    assert_eq!(rig.notify(1, 0x1008), 0);
    assert!(rig.ring());
    assert_eq!(
        (rig.bytes(1), rig.notify(1, 0x1008)),
        (with_segment(2, 1), 1)
    );
    assert_eq!(rig.completion(SLOTS - 1), (1, 0, 0));
}

#[test]
fn a_ub_doorbell_waits_for_the_completion_of_its_last_request() {
    let mut rig = Rig::new(Chip::Ascend950, Access::ReadWrite);
    let mut silent = rig.request(false, 128);
    silent[0] &= !(1 << 21);
    rig.post(rig.request(false, 1));
    rig.post(silent);
    assert!(!rig.ring());
    assert_eq!((rig.bytes(1), rig.completion(1).0), (with_segment(2, 1), 0));
    assert_eq!(rig.raw[0].refusal(rig.queue).unwrap(), None);
}

#[test]
fn a_jetty_also_starts_from_its_register_and_from_a_direct_entry() {
    let mut rig = Rig::new(Chip::Ascend950, Access::ReadWrite);
    let mut inline = rig.request(false, 0);
    (inline[0], inline[6], inline[7]) = (inline[0] | 1 << 22 | 3 << 54, 0xff09_0807, 0);
    rig.post(inline);
    rig.set(Jetties, u64::from(rig.senders[0].id) * 0x1000 + 0x80, 1);
    assert_eq!(rig.bytes(1)[63..68], [2, 7, 8, 9, 2]);

    let mut direct = rig.request(false, 128);
    rig.post(direct);
    direct[0] |= 2;
    assert!(rig.run(&[
        [9, 0x20fd << 48, rig.senders[0].id.into(), 0, 0, 0, 0, 0],
        direct
    ]));
    assert_eq!(
        (rig.bytes(1), rig.completion(1)),
        (with_segment(2, 1), (1, 0, 1))
    );
}

#[test]
fn all_that_was_taken_can_be_given_back() {
    for chip in CHIPS {
        let rig = Rig::new(chip, Access::ReadWrite);
        rig.raw[0].close_tp(rig.tpn).unwrap();
        // SAFETY: nothing runs, and nothing is used again.
        unsafe {
            rig.raw[0].destroy_queue(rig.queue).unwrap();
            for (end, raw) in rig.raw.iter().enumerate() {
                assert!(raw.free(rig.memory[end]).is_err(), "it is still registered");
                raw.deregister(rig.keys[end]).unwrap();
                raw.free(rig.memory[end]).unwrap();
                raw.destroy_send_queue(rig.senders[end]).unwrap();
            }
        }
        assert_eq!(rig.machine.usage(), Usage::default());
    }
}
