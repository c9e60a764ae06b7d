//! Stalls of programs that use the HAL alone are reported by device.

use std::thread;
use std::time::Duration;

use jumar_hal::{Chip, ConnectionConfig, ErrorKind, Result, Task};
use jumar_mock::{Machine, Mode};

use crate::{LONG, one_npu};

const NEVER: Duration = Duration::from_secs(600);

#[test]
fn two_devices_that_wait_for_each_other_are_a_cycle() -> Result<()> {
    for mode in [Mode::Fast, Mode::sim(2)] {
        let machine = Machine::in_mode(Chip::Ascend950, 2, mode)?;
        machine.set_stall_patience(Duration::ZERO);
        let npus = [machine.npu(0)?, machine.npu(1)?];
        let ends = npus.each_ref().map(|npu| {
            npu.device()
                .create_connection(&ConnectionConfig::Mapped)
                .unwrap()
        });
        let mut held = Vec::new();
        for (own, npu) in npus.iter().enumerate() {
            npu.device().connect(ends[own].0, &ends[1 - own].1)?;
            let notify = npu.notify()?;
            held.push((npu.export_notify(ends[own].0, &notify)?, notify));
        }
        // One goes through the safe layer, and the other past it.
        let (safe, device) = (npus[0].stream()?, npus[1].device());
        safe.wait(&held[0].1, NEVER)?;
        let (raw, notify) = (device.create_stream()?, held[1].1.id());
        let tasks = [
            Task::Record { notify },
            Task::Wait {
                notify,
                timeout: NEVER,
            },
            Task::Wait {
                notify,
                timeout: NEVER,
            },
        ];
        // SAFETY: the notify outlives the stream's failure.
        unsafe { device.submit(raw, &tasks) }?;
        let (first, second) = thread::scope(|scope| {
            let second = scope.spawn(|| device.wait_any(&[(raw, 3)], LONG).unwrap_err());
            (
                safe.synchronize_timeout(LONG).unwrap_err(),
                second.join().unwrap(),
            )
        });
        let report = "deadlock: each waits for the next: device 0 -> device 1 -> device 0\n  \
            device 0, stream 0, task 0 waits for notify 0 from device 1\n  \
            device 1, stream 0, task 2 waits for notify 0 from device 0";
        for error in [&first, &second] {
            assert_eq!(
                (error.kind(), &*error.to_string()),
                (ErrorKind::Deadlock, report)
            );
        }
        assert_eq!(
            second.fault().map(|fault| (fault.device, fault.task)),
            Some((1, 2))
        );
        assert!(machine.report().first_fault.contains("deadlock"));
    }
    Ok(())
}

#[test]
fn another_thread_of_the_same_device_gets_the_patience() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (waiter, recorder, notify) = (npu.stream()?, npu.stream()?, npu.notify()?);
    let record_late = || {
        waiter.wait(&notify, NEVER)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(700));
                recorder.record(&notify).unwrap();
            });
            waiter.synchronize_timeout(LONG)
        })
    };
    machine.set_stall_patience(Duration::MAX);
    record_late()
}

#[test]
fn a_wait_that_times_out_is_reported_with_the_tasks_before_it() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (stream, [set, never]) = (npu.stream()?, [npu.notify()?, npu.notify()?]);
    let data = npu.upload(&[1i32, 2])?;
    stream.copy(data.slice(..1)?, data.slice(1..)?)?;
    stream.synchronize()?;
    stream.record(&set)?;
    stream.wait(&set, NEVER)?;
    stream.wait(&never, Duration::from_secs(1))?;
    let error = stream.synchronize_timeout(LONG).unwrap_err();
    let report = "EI0002: a task of device 0 failed
  task       streamID(sqId):[0], taskID(sqeId):[3], taskType:[TaskParamType::TASK_NOTIFY_WAIT]
  operands   notify id:[0x0000000000000001], value:[1], remote rank:[local]
  before it  M(/),NR(/,0),NW(/,0)
  legend     kind(remote rank,notify): M SDMA, NR NOTIFY_RECORD, NW NOTIFY_WAIT";
    assert_eq!(
        (error.kind(), error.report()),
        (ErrorKind::Timeout, Some(report))
    );
    Ok(())
}
