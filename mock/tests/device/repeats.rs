//! Driver and model both remember work that repeats. No program can tell.

use jumar_hal::{Chip, DeviceAddr, ErrorKind, Npu, StreamId, Task};
use jumar_mock::Machine;

use crate::LONG;

/// Submits `tasks` and waits for them.
fn run(npu: &Npu, stream: StreamId, tasks: &[Task]) -> jumar_hal::Result<()> {
    let device = npu.device();
    let mark = device.progress(stream)? + tasks.len() as u64;
    // SAFETY: each test waits here, and the mock refuses what has been freed.
    let submit = |tasks| unsafe { device.submit(stream, tasks) };
    let taken = submit(tasks)?;
    if taken < tasks.len() {
        submit(&tasks[taken..])?;
    }
    assert_eq!(device.wait_any(&[(stream, mark)], LONG)?, Some(0));
    assert_eq!(device.progress(stream)?, mark);
    Ok(())
}

fn copy(from: DeviceAddr, to: DeviceAddr) -> Task {
    Task::Copy {
        from: from.span(4),
        to,
        reduce: None,
    }
}

#[test]
fn a_batch_that_has_run_often_is_refused_once_its_memory_is_gone() {
    for &chip in Chip::ALL {
        let machine = Machine::new(chip, 2).unwrap();
        let [npu, other] = [0, 1].map(|device| machine.npu(device).unwrap());
        let (from, to) = (npu.upload(&[0]).unwrap(), npu.upload(&[0]).unwrap());
        let notify = npu.notify().unwrap();
        let batch = [
            Task::Record {
                notify: notify.id(),
            },
            copy(from.all().span().addr, to.all().span().addr),
            Task::Wait {
                notify: notify.id(),
                timeout: LONG,
            },
        ];
        let stream = npu.device().create_stream().unwrap();
        // Past the ring's end, and past a 16-bit task id.
        for round in 0..22_000 {
            from.write(&[round]).unwrap();
            run(&npu, stream, &batch).unwrap();
            assert_eq!(to.to_vec::<i32>().unwrap(), [round]);
        }
        let foreign = run(
            &other,
            other.device().create_stream().unwrap(),
            &batch[1..2],
        )
        .unwrap_err();
        assert!(
            foreign.to_string().contains("belongs to device 0"),
            "{foreign}"
        );

        drop(to);
        let error = run(&npu, stream, &batch).unwrap_err();
        assert_eq!(
            error.fault().map(|fault| fault.task),
            Some(66_001),
            "{error}"
        );
    }
}

#[test]
fn a_batch_that_changes_in_place_or_loses_its_notify_is_encoded_again() {
    let (_machine, npu) = crate::one_npu().unwrap();
    let (data, notify) = (npu.upload(&[7, 0, 0]).unwrap(), npu.notify().unwrap());
    let (at, stream) = (
        data.all().span().addr,
        npu.device().create_stream().unwrap(),
    );
    let mut batch = [
        copy(at, at.offset(4)),
        Task::Record {
            notify: notify.id(),
        },
    ];
    (0..5).for_each(|_| run(&npu, stream, &batch).unwrap());
    batch[0] = copy(at, at.offset(8));
    (0..5).for_each(|_| run(&npu, stream, &batch).unwrap());
    assert_eq!(data.to_vec::<i32>().unwrap(), [7, 7, 7]);

    drop(notify);
    assert_eq!(
        run(&npu, stream, &batch).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}
