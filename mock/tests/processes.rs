//! One machine, shared by several processes.
#![allow(unsafe_code)]

mod child;

use std::fs;
use std::time::Duration;

use jumar_hal::ccu::{Channel, Launch, Resource, Share};
use jumar_hal::{Chip, DataType, ErrorKind, Exported, Npu, Result};
use jumar_mock::{Machine, MachineConfig, Mode, Seat, Usage};
use jumar_tables::ccu::{Flags, Instruction, Wait};
use jumar_tables::stars::Op;

use self::child::{Child, PATIENCE, order, part, until};

/// In a child, the parent's machine.
fn attached() -> Option<Machine> {
    part().map(|locator| Machine::attach(&locator).unwrap())
}

fn copy(npu: &Npu) -> Result<()> {
    let (from, to) = (npu.upload(&[1, 2, 3])?, npu.upload(&[0; 3])?);
    let stream = npu.stream()?;
    stream.copy(&from, &to)?;
    stream.synchronize_timeout(PATIENCE)?;
    assert_eq!(to.to_vec::<i32>()?, [1, 2, 3]);
    Ok(())
}

#[test]
fn another_process_sees_the_same_devices_and_leaves_nothing() -> Result<()> {
    if let Some(machine) = attached() {
        assert_eq!((machine.chip(), machine.devices()), (Chip::Ascend910B, 9));
        assert_eq!(machine.seat(8)?, Seat::new(0, 1, 0));
        assert_eq!(machine.usage().bytes, 40);
        return copy(&machine.npu(8)?);
    }
    let machine = Machine::new(Chip::Ascend910B, 9)?;
    let held = machine.npu(0)?.allocate(DataType::U8, 40)?;
    Child::start(&machine.locator()).finish();
    drop(held);
    machine.reap();
    assert_eq!(machine.traffic(8)?.local, 12);
    assert_eq!((machine.usage(), machine.report()), Default::default());
    Ok(())
}

#[test]
fn a_race_of_another_process_is_found_after_more_deeds_than_the_inbox_holds() -> Result<()> {
    if let Some(machine) = attached() {
        let npu = machine.npu(0)?;
        let [from, to] = [npu.upload(&[1u8; 8])?, npu.upload(&[2u8; 8])?];
        (0..5000).try_for_each(|_| from.write(&[3u8; 8]))?;
        let (stream, raw) = (npu.stream()?, machine.raw(0)?);
        stream.copy(&from, &to)?;
        stream.synchronize()?;
        assert_eq!(to.to_vec::<u8>()?, [3; 8]);
        stream.copy(&from, &to)?;
        // SAFETY: the copy waits for time to pass.
        unsafe { raw.read(to.all().span().addr, &mut [0; 2]) }?;
        machine.advance(Duration::from_millis(1))?;
        assert_eq!(
            stream.synchronize().unwrap_err().kind(),
            jumar_hal::ErrorKind::Race
        );
        return Ok(());
    }
    let machine = Machine::in_mode(Chip::Ascend950, 1, Mode::sim(0))?;
    Child::start(&machine.locator()).finish();
    let races = machine.races();
    assert_eq!(races.len(), 1, "{races:?}");
    assert_eq!(races[0].bytes.map(|(_, span)| span.len), Some(2));
    Ok(())
}

#[test]
fn the_owner_of_a_simulation_runs_it_for_another_process() -> Result<()> {
    if let Some(machine) = attached() {
        assert_eq!(machine.mode(), Mode::sim(0));
        machine.advance(Duration::from_millis(1))?;
        return copy(&machine.npu(1)?);
    }
    let machine = Machine::in_mode(Chip::Ascend950, 2, Mode::sim(0))?;
    Child::start(&machine.locator()).finish();
    // One task, and twelve bytes in under a nanosecond.
    assert_eq!(machine.now(), Some(Duration::from_micros(1002)));
    Ok(())
}

#[test]
fn a_locator_of_anything_else_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    fs::write(path("junk"), [7; 4096]).unwrap();
    for locator in [
        "".into(),
        "a\0b".into(),
        path(""),
        path("junk"),
        path("missing"),
    ] {
        let error = Machine::attach(&locator).unwrap_err();
        assert!(
            error.to_string().contains(&format!("{locator:?}")),
            "{error}"
        );
    }
}

/// Holds a stream that is blocked, a notify and `bytes` until the input ends, and then just exits.
fn hoard(machine: &Machine, bytes: usize) -> Result<()> {
    let npu = machine.npu(1)?;
    let (stream, notify) = (npu.stream()?, npu.notify()?);
    let _buffer = npu.allocate(DataType::U8, bytes)?;
    stream.wait(&notify, PATIENCE)?;
    eprintln!("holding");
    order();
    std::process::exit(0)
}

#[test]
fn what_a_process_held_is_reclaimed_after_its_exit_and_after_sigkill() -> Result<()> {
    if let Some(machine) = attached() {
        return hoard(&machine, 1000);
    }
    for is_killed in [false, true] {
        let machine = Machine::new(Chip::Ascend950, 2)?;
        let mut child = Child::start(&machine.locator());
        child.expect("holding");
        machine.reap();
        let held = machine.usage();
        assert_eq!((held.streams, held.notifies, held.allocations), (1, 1, 2));
        if is_killed {
            child.kill();
        } else {
            child.finish();
            machine.reap();
        }
        until("all is reclaimed", || machine.usage() == Usage::default());
        assert_eq!(machine.report().leaked, held);
        copy(&machine.npu(1)?)?;
    }
    Ok(())
}

#[test]
fn processes_in_sequence_use_many_times_the_heap() -> Result<()> {
    if let Some(machine) = attached() {
        return hoard(&machine, 3 << 20);
    }
    // The heap has room for eight processes, and the memory limit for two.
    let mut config = MachineConfig::new(
        Chip::Ascend950,
        vec![Seat::new(0, 0, 0), Seat::new(0, 0, 1)],
    );
    config.memory_bytes = Some(8 << 20);
    let machine = Machine::with_config(config)?;
    for _ in 0..30 {
        Child::start(&machine.locator()).expect("holding");
        machine.reap();
        assert_eq!(machine.usage(), Usage::default());
    }
    assert_eq!(machine.report().leaked.streams, 30);
    Ok(())
}

#[test]
fn processes_that_are_killed_within_the_firmware_leave_the_heap_whole() -> Result<()> {
    if let Some(machine) = attached() {
        let raw = machine.raw(0)?;
        let span = raw.allocate(64)?;
        eprintln!("busy");
        loop {
            raw.withdraw_offer(raw.offer_memory(span)?)?;
        }
    }
    let mut config = MachineConfig::new(Chip::Ascend950, vec![Seat::new(0, 0, 0)]);
    config.memory_bytes = Some(8 << 20);
    let machine = Machine::with_config(config)?;
    for _ in 0..60 {
        Child::start(&machine.locator()).expect("busy");
        machine.reap();
    }
    copy(&machine.npu(0)?)
}

#[test]
fn a_stream_of_another_process_runs_while_nobody_waits_and_notes_the_time() -> Result<()> {
    let Some(machine) = attached() else {
        let machine = Machine::new(Chip::Ascend950, 1)?;
        Child::start(&machine.locator()).finish();
        return Ok(());
    };
    let (npu, pause) = (machine.npu(0)?, Duration::from_millis(30));
    let (stream, start, end) = (npu.stream()?, npu.event()?, npu.event()?);
    assert!(npu.elapsed(&start, &end).is_err());
    stream.timestamp(&start)?;
    stream.run_on_host(move || std::thread::sleep(pause))?;
    stream.timestamp(&end)?;
    until("the stream has finished", || stream.is_idle().unwrap());
    assert!(npu.elapsed(&start, &end)? >= pause);
    assert_eq!(
        npu.elapsed(&end, &start).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    Ok(())
}

/// Copies into the memory on offer, and then records the notify on offer.
fn take_offers(machine: &Machine) -> Result<()> {
    let (raw, npu) = (machine.raw(1)?, machine.npu(1)?);
    let keys = [(); 2].map(|()| order().unwrap().parse().unwrap());
    let refusal = raw.accept_offer(keys[0]).unwrap_err();
    assert!(refusal.to_string().contains("has not granted"), "{refusal}");
    eprintln!("refused {}", std::process::id());
    order();
    if machine.chip() == Chip::Ascend910B {
        let too_far = machine.raw(8)?.accept_offer(keys[0]);
        assert_eq!(too_far.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    let (memory, notify) = (raw.accept_offer(keys[0])?, raw.accept_offer(keys[1])?);
    assert_eq!(
        (memory.owner, memory.is_notify, notify.is_notify),
        (0, false, true)
    );
    let (stream, data) = (npu.stream()?, npu.upload(&[4, 5])?);
    let (src, dst) = (data.all().span().addr.0, memory.span.addr.0);
    let copy = Op::Sdma {
        src,
        dst,
        len: 8,
        reduce: None,
    };
    let record = Op::WriteValue {
        addr: notify.span.addr.0,
        len: 4,
        physical: notify.is_physical,
        value: [1, 0, 0, 0],
        label: 0,
    };
    for entry in [copy, record] {
        // SAFETY: the parent leaves its memory alone until the notify is recorded.
        assert!(unsafe { raw.submit_entry(stream.id(), entry) }?);
    }
    order();
    raw.unmap(memory).and(raw.unmap(notify))
}

#[test]
fn an_offer_reaches_only_its_guests_and_outlasts_their_mappings() -> Result<()> {
    if let Some(machine) = attached() {
        return take_offers(&machine);
    }
    for (chip, is_killed) in [(Chip::Ascend950, false), (Chip::Ascend910B, true)] {
        let machine = Machine::new(chip, 9)?;
        let (raw, npu) = (machine.raw(0)?, machine.npu(0)?);
        let (data, notify, stream) = (npu.upload(&[0, 0])?, npu.notify()?, npu.stream()?);
        let keys = [
            raw.offer_memory(data.all().span())?,
            raw.offer_notify(raw.notify_number(notify.id())?)?,
        ];
        let mut child = Child::start(&machine.locator());
        keys.iter().for_each(|key| child.tell(&key.to_string()));
        let pid = child.expect("refused").parse().unwrap();
        keys.iter().try_for_each(|&key| raw.grant_offer(key, pid))?;
        child.tell("granted");
        stream.wait(&notify, PATIENCE)?;
        stream.synchronize()?;
        assert_eq!(data.to_vec::<i32>()?, [4, 5]);
        assert_eq!(
            raw.withdraw_offer(keys[0]).unwrap_err().kind(),
            ErrorKind::InUse
        );
        match is_killed {
            true => drop(child),
            false => child.finish(),
        }
        keys.into_iter()
            .try_for_each(|key| raw.withdraw_offer(key))?;
        assert_eq!(
            raw.accept_offer(keys[0]).unwrap_err().kind(),
            ErrorKind::NotFound
        );
        drop((data, notify, stream));
        machine.reap();
        assert_eq!(machine.usage(), Usage::default());
    }
    Ok(())
}

#[test]
fn missions_signal_across_processes_and_a_dead_one_frees_its_ccu() -> Result<()> {
    let hex =
        |record: Exported| String::from_iter(record.0.iter().map(|byte| format!("{byte:02x}")));
    let bytes = |hex: &str| {
        let byte = |at| u8::from_str_radix(&hex.trim()[at..][..2], 16).unwrap();
        Exported((0..hex.trim().len()).step_by(2).map(byte).collect())
    };
    let meet = |share: &Share| {
        let (flag, none) = (Flags { cke: 1, mask: 1 }, Wait::default());
        let wait = Wait {
            flags: Flags { cke: 2, mask: 1 },
            clears: false,
        };
        let program = [
            Instruction::SetFlags {
                wait: none,
                set: flag,
            },
            Instruction::SyncFlags {
                to: 2,
                from: flag,
                channel: 0,
                wait: none,
                set: Flags::default(),
            },
            Instruction::SetFlags {
                wait,
                set: Flags { cke: 0, mask: 7 },
            },
        ];
        share.load(0, program.map(|one| one.encode().unwrap()).as_flattened())?;
        let stream = share.npu().stream()?;
        // SAFETY: the program touches only flags of the two shares.
        unsafe { share.launch(&stream, Launch::new(0, 0, 0, 3), [None, None]) }?;
        stream.synchronize_timeout(PATIENCE)?;
        assert_eq!(share.registers(Resource::Cke)?[..3], [7, 1, 1]);
        Result::<()>::Ok(())
    };
    if let Some(machine) = attached() {
        let share = Share::reserve_all(&machine.npu(1)?, 0)?;
        let channel = Channel::new(&share, 0, None)?;
        eprintln!("record {}", hex(channel.record()?));
        channel.connect(&bytes(&order().unwrap()))?;
        meet(&share)?;
        eprintln!("met");
        order();
        return Ok(());
    }
    let machine = Machine::new(Chip::Ascend950, 2)?;
    let mut child = Child::start(&machine.locator());
    let share = Share::reserve_all(&machine.npu(0)?, 0)?;
    let channel = Channel::new(&share, 0, None)?;
    channel.connect(&bytes(&child.expect("record")))?;
    child.tell(&hex(channel.record()?));
    meet(&share)?;
    child.expect("met");

    let theirs = machine.npu(1)?;
    assert_eq!(
        Share::reserve_all(&theirs, 1).unwrap_err().kind(),
        ErrorKind::InUse
    );
    child.kill();
    until("its CCU is free", || Share::reserve_all(&theirs, 1).is_ok());
    Ok(())
}
