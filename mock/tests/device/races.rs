//! Planted races, each beside its cure. Every seed must find them, whichever order it takes.

use std::time::Duration;

use jumar_hal::{Chip, DataType, ErrorKind, Npu, Result, Span, StreamId};
use jumar_mock::{Machine, MachineConfig, Mode, Race, RaceKind, RawDevice, Seat, Unit};
use jumar_tables::stars::{CountCondition, CountUpdate, Op};
use jumar_tables::{ReduceOp, Reduction};

use crate::LONG;

/// A simulation for tests that race on purpose.
pub fn unwatched(chip: Chip, devices: u32, mode: Mode) -> Result<Machine> {
    let mut config = MachineConfig::new(chip, (0..devices).map(|id| Seat::new(0, 0, id)).collect());
    (config.mode, config.finds_races) = (mode, false);
    Machine::with_config(config)
}

/// Three streams of one device, and three allocations of 64 bytes that have been written.
struct Rig {
    machine: Machine,
    npu: Npu,
    raw: RawDevice,
    streams: [StreamId; 3],
    memory: [Span; 3],
}

impl Rig {
    fn on(machine: &Machine, device: usize) -> Self {
        let (npu, raw) = (machine.npu(device).unwrap(), machine.raw(device).unwrap());
        let rig = Self {
            machine: machine.clone(),
            streams: [(); 3].map(|()| npu.device().create_stream().unwrap()),
            memory: [(); 3].map(|()| raw.allocate(64).unwrap()),
            npu,
            raw,
        };
        rig.memory.iter().for_each(|&span| rig.write(span).unwrap());
        rig
    }

    fn submit(&self, stream: usize, ops: &[Op]) {
        for &op in ops {
            // SAFETY: a simulation runs one engine at a time, and none while this thread copies.
            assert!(unsafe { self.raw.submit_entry(self.streams[stream], op) }.unwrap());
        }
    }

    fn wait(&self, stream: usize, tasks: u64) -> Result<()> {
        let marks = [(self.streams[stream], tasks)];
        self.npu.device().wait_any(&marks, LONG).map(drop)
    }

    fn write(&self, span: Span) -> Result<()> {
        // SAFETY: as in `submit`.
        unsafe { self.raw.write(span.addr, &vec![1; span.len as usize]) }
    }

    fn read(&self, span: Span) -> Result<()> {
        // SAFETY: as in `submit`.
        unsafe { self.raw.read(span.addr, &mut vec![0; span.len as usize]) }
    }

    fn let_time_pass(&self) {
        self.machine.advance(Duration::from_millis(1)).unwrap();
    }
}

fn part(span: Span, at: u64, len: u64) -> Span {
    span.addr.offset(at).span(len)
}

fn transfer(from: Span, to: Span, reduce: Option<Reduction>) -> Op {
    let (src, dst, len) = (from.addr.0, to.addr.0, from.len as u32);
    Op::Sdma {
        src,
        dst,
        len,
        reduce,
    }
}

fn copy(from: Span, to: Span) -> Op {
    transfer(from, to, None)
}

fn record(id: u32) -> Op {
    Op::NotifyRecord { id }
}

fn wait(id: u32) -> Op {
    let (clear, timeout_s) = (true, 0);
    Op::NotifyWait {
        id,
        clear,
        timeout_s,
    }
}

/// Gives the first race of each seed, once `program` has had one when it is not cured, and none
/// when it is.
#[track_caller]
fn planted(kind: RaceKind, program: impl Fn(&Rig, bool)) -> Vec<(Rig, Race)> {
    let run = |seed, is_cured| {
        let rig = Rig::on(
            &Machine::in_mode(Chip::Ascend950, 2, Mode::sim(seed)).unwrap(),
            0,
        );
        program(&rig, is_cured);
        assert!(rig.machine.settle(LONG));
        (rig.machine.races(), rig)
    };
    let first = |seed| {
        assert_eq!(run(seed, true).0, [], "seed {seed}");
        let (races, rig) = run(seed, false);
        assert_eq!(
            races.first().map(|race| race.kind),
            Some(kind),
            "seed {seed}"
        );
        (rig, races[0].clone())
    };
    (0..6).map(first).collect()
}

/// The device, stream and number of both tasks, in order.
fn tasks(race: &Race) -> Vec<(u32, u32, u64)> {
    let actors = race.earlier.into_iter().chain([race.later]);
    let task = |actor: jumar_mock::Actor| actor.task.map(|(stream, n)| (actor.device, stream, n));
    let mut tasks: Vec<_> = actors.filter_map(task).collect();
    tasks.sort();
    tasks
}

#[test]
fn two_streams_race_on_just_the_bytes_that_they_share() {
    let found = planted(RaceKind::Unordered, |rig, is_cured| {
        let [a, b, c] = rig.memory;
        rig.submit(0, &[copy(part(a, 0, 40), b), record(1)]);
        let first = if is_cured { wait(1) } else { record(2) };
        rig.submit(1, &[first, copy(part(b, 32, 32), c)]);
    });
    for (rig, race) in &found {
        assert_eq!(tasks(race), [(0, 0, 0), (0, 1, 1)]);
        assert_eq!(race.bytes, Some((0, part(rig.memory[1], 32, 8))));
        let error = rig.wait(0, 2).unwrap_err();
        assert_eq!(
            (error.kind(), error.to_string()),
            (ErrorKind::Race, race.to_string())
        );
    }
    let (rig, race) = &found[0];
    let words = format!(
        "race on {} of device 0: device 0, stream 0, task 0 (copy) writes and device 0, stream 1, \
         task 1 (copy) reads them, and nothing orders the two",
        part(rig.memory[1], 32, 8)
    );
    assert_eq!(race.to_string(), words);
}

#[test]
fn a_write_must_wait_for_every_reader_and_readers_not_for_each_other() {
    let found = planted(RaceKind::Unordered, |rig, is_cured| {
        let [a, b, c] = rig.memory;
        let add = |id| Op::CountRecord {
            id,
            mode: CountUpdate::Add,
            value: 1,
        };
        let all = Op::CountWait {
            id: 0,
            until: CountCondition::Equal,
            value: 1 + u32::from(is_cured),
            clear: true,
            timeout_s: 0,
        };
        rig.submit(0, &[copy(a, b), add((!is_cured).into())]);
        rig.let_time_pass();
        rig.submit(1, &[copy(a, c), add(0)]);
        rig.submit(2, &[all, copy(c, a)]);
    });
    for (_, race) in found {
        assert_eq!(tasks(&race), [(0, 0, 0), (0, 2, 1)]);
    }
}

#[test]
fn a_peer_races_with_the_owner_unless_the_host_has_waited_between_them() {
    let found = planted(RaceKind::Unordered, |rig, is_cured| {
        let (peer, [a, b, _]) = (Rig::on(&rig.machine, 1), rig.memory);
        let far = peer.raw.map_memory(0, b).unwrap().span(64);
        peer.submit(0, &[copy(peer.memory[0], far)]);
        match is_cured {
            true => peer.wait(0, 1).unwrap(),
            false => rig.let_time_pass(),
        }
        rig.submit(2, &[copy(a, b)]);
    });
    for (rig, race) in found {
        assert_eq!(tasks(&race), [(0, 2, 0), (1, 0, 0)]);
        assert_eq!(race.bytes, Some((0, rig.memory[1])));
    }
}

#[test]
fn the_host_must_wait_before_it_reads_a_result_or_changes_an_input() {
    for (reads, is_late) in [(true, false), (true, true), (false, false), (false, true)] {
        let found = planted(RaceKind::Unordered, |rig, is_cured| {
            let [a, b, _] = rig.memory;
            rig.submit(0, &[copy(a, b)]);
            if is_late {
                rig.let_time_pass();
            }
            if is_cured {
                rig.wait(0, 1).unwrap();
            }
            let copied = if reads { rig.read(b) } else { rig.write(a) };
            assert_eq!(copied.is_err(), is_late && !is_cured);
        });
        for (_, race) in found {
            assert_eq!(tasks(&race), [(0, 0, 0)]);
            assert_eq!(race.later.unit == Unit::Host, is_late);
        }
    }
}

#[test]
fn a_second_record_is_found_even_if_the_wait_came_between_them() {
    for is_between in [false, true] {
        let found = planted(RaceKind::SecondRecord, |rig, is_cured| {
            let first = if is_cured { wait(8) } else { record(9) };
            rig.submit(0, &[record(7)]);
            if is_between {
                rig.submit(1, &[wait(7), record(8)]);
                rig.let_time_pass();
            }
            rig.submit(0, &[first, record(7)]);
            if !is_between {
                rig.let_time_pass();
                rig.submit(1, &[wait(7), record(8)]);
            }
        });
        for (_, race) in found {
            assert_eq!(tasks(&race), [(0, 0, 0), (0, 0, 2)]);
            assert!(race.to_string().contains("notify 7 of device 0"), "{race}");
        }
    }
}

#[test]
fn bytes_never_written_may_move_but_not_reach_the_host() {
    let (dtype, op) = (DataType::I8, ReduceOp::Sum);
    for reduce in [None, Some(Reduction { dtype, op })] {
        let found = planted(RaceKind::NeverWritten, |rig, is_cured| {
            let ([_, b, c], blank) = (rig.memory, rig.raw.allocate(64).unwrap());
            rig.write(part(blank, 0, 48)).unwrap();
            rig.submit(0, &[transfer(blank, b, reduce), copy(part(b, 8, 56), c)]);
            rig.wait(0, 2).unwrap();
            let taken = rig.read(part(c, 0, if is_cured { 40 } else { 64 }));
            assert_eq!(taken.is_ok(), is_cured);
        });
        for (rig, race) in found {
            assert_eq!(tasks(&race), [(0, 0, 0)]);
            assert_eq!(race.bytes, Some((0, part(rig.memory[2], 40, 16))));
        }
    }
    // A sum into such bytes is no better, but a copy replaces them.
    planted(RaceKind::NeverWritten, |rig, is_cured| {
        let blank = rig.raw.allocate(64).unwrap();
        let reduce = (!is_cured).then_some(Reduction { dtype, op });
        rig.submit(0, &[transfer(rig.memory[0], blank, reduce)]);
        rig.wait(0, 1).unwrap();
        assert_eq!(rig.read(blank).is_ok(), is_cured);
    });
}

#[test]
fn freeing_without_waiting_is_found_even_if_the_task_had_finished() {
    let found = planted(RaceKind::UseAfterFree, |rig, is_cured| {
        let [a, b, _] = rig.memory;
        rig.submit(1, &[copy(a, b)]);
        match is_cured {
            true => rig.wait(1, 1).unwrap(),
            false => rig.let_time_pass(),
        }
        // SAFETY: it came from `allocate`.
        unsafe { rig.raw.free(a) }.unwrap();
    });
    for (rig, race) in found {
        assert_eq!(
            (tasks(&race), race.bytes),
            (vec![(0, 1, 0)], Some((0, rig.memory[0])))
        );
        assert_eq!(rig.machine.report().first_race, race.to_string());
    }
}
