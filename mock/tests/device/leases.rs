//! The safe layer's buffers: who may touch them, and how long they live.

use std::fmt::Debug;
use std::sync::mpsc;
use std::time::Duration;

use jumar_hal::ErrorKind::{self, InUse, InvalidArgument, Timeout, Unsupported};
use jumar_hal::{Chip, DataType, ReduceOp, Result};
use jumar_mock::{Machine, Usage};

use crate::{LONG, one_npu};

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}

#[test]
fn slices_copy_and_reduce_only_their_elements() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (stream, buffer) = (npu.stream()?, npu.upload(&[1i32, 2, 3, 4, 5, 6])?);
    stream.reduce(buffer.slice(..2)?, buffer.slice(2..=3)?, ReduceOp::Sum)?;
    stream.copy(buffer.slice(2..)?.slice(..1)?, buffer.slice(5..)?)?;
    stream.copy(buffer.slice(6..)?, buffer.slice(..0)?)?;
    stream.synchronize_timeout(LONG)?;
    assert_eq!(buffer.to_vec::<i32>()?, [1, 2, 4, 6, 5, 4]);
    assert_eq!(
        buffer.slice(1..2)?.cast(DataType::U8)?.to_vec::<u8>()?,
        [2, 0, 0, 0]
    );
    assert_eq!(npu.upload::<f32>(&[])?.to_vec::<f32>()?, []);
    Ok(())
}

#[test]
fn bad_arguments_are_refused_and_leave_no_trace() -> Result<()> {
    let machine = Machine::new(Chip::Ascend910B, 2)?;
    let (npu, other) = (machine.npu(0)?, machine.npu(1)?);
    let (stream, a, b) = (
        npu.stream()?,
        npu.upload(&[1i32; 4])?,
        npu.upload(&[2i32; 4])?,
    );
    let invalid = |result, words| assert_fails::<()>(result, InvalidArgument, words);
    invalid(a.slice(3..5).map(drop), "3..5 does not lie within 4");
    invalid(a.slice(..=usize::MAX).map(drop), "does not lie within 4");
    invalid(
        a.slice(1..3)?.cast(DataType::I64).map(drop),
        "not whole, aligned int64",
    );
    invalid(a.write(&[0i32; 3]), "4 elements of int32, the host 3");
    invalid(a.to_vec::<f32>().map(drop), "the host 4 of fp32");
    invalid(
        npu.allocate(DataType::F64, usize::MAX).map(drop),
        "do not fit",
    );
    invalid(stream.copy(&a, b.slice(1..)?), "the destination 3 of int32");
    invalid(stream.copy(a.slice(..2)?, a.slice(1..3)?), "overlaps");
    invalid(
        stream.copy(&a, &other.upload(&[0i32; 4])?),
        "belongs to device 1",
    );
    invalid(stream.record(&other.notify()?), "belongs to device 1");
    invalid(stream.wait(&other.notify()?, LONG), "belongs to device 1");
    assert_fails(
        stream.reduce(&a, &b, ReduceOp::Prod),
        Unsupported,
        "prod of int32",
    );
    assert_fails(npu.counting_notify(), Unsupported, "counting");

    assert_eq!([a.to_vec::<i32>()?, b.to_vec()?], [[1; 4], [2; 4]]);
    assert!(stream.is_idle()?);
    Ok(())
}

#[test]
fn a_buffer_in_flight_refuses_the_host_and_other_streams() -> Result<()> {
    let (_, npu) = one_npu()?;
    let (stream, other, gate) = (npu.stream()?, npu.stream()?, npu.notify()?);
    let (from, to, free) = (
        npu.upload(&[1u8])?,
        npu.upload(&[2u8])?,
        npu.upload(&[3u8])?,
    );
    stream.wait(&gate, LONG)?;
    stream.copy(&from, &to)?;
    stream.copy(&to, &from)?;
    assert_fails(from.write(&[9u8]), InUse, "synchronize its stream");
    assert_fails(to.to_vec::<u8>(), InUse, "synchronize its stream");
    assert_fails(other.copy(&free, &to), InUse, "on another stream");
    assert_eq!(
        free.to_vec::<u8>()?,
        [3],
        "the refused call kept its first lease"
    );

    assert_fails(
        stream.synchronize_timeout(Duration::from_millis(5)),
        Timeout,
        "within 5ms",
    );
    assert!(!stream.is_idle()?);
    assert_fails(to.to_vec::<u8>(), InUse, "in flight");

    other.record(&gate)?;
    stream.synchronize_timeout(LONG)?;
    other.copy(&to, &free)?;
    other.synchronize_timeout(LONG)?;
    assert_eq!(free.to_vec::<u8>()?, [1]);
    Ok(())
}

#[test]
fn what_is_dropped_lives_until_its_work_has_finished() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (stream, opener, to) = (npu.stream()?, npu.stream()?, npu.upload(&[0u8; 4096])?);
    let gate = npu.notify()?;
    let before = machine.usage();
    stream.wait(&gate, LONG)?;
    stream.copy(&npu.upload(&[7u8; 4096])?, &to)?;
    stream.record(&npu.notify()?)?;
    let during = machine.usage();
    assert_eq!((during.bytes, during.notifies), (before.bytes + 4096, 2));

    opener.record(&gate)?;
    stream.synchronize_timeout(LONG)?;
    assert_eq!(machine.usage(), before);
    assert_eq!(to.to_vec::<u8>()?, [7; 4096]);
    Ok(())
}

#[test]
fn dropping_a_stream_discards_its_ring_and_its_backlog() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (stream, gate) = (npu.stream()?, npu.notify()?);
    let (from, to) = (npu.upload(&[1u8])?, npu.upload(&[2u8])?);
    let (ran, runs) = mpsc::channel();
    stream.wait(&gate, LONG)?;
    stream.run_on_host(move || ran.send(()).unwrap())?;
    (0..3000).try_for_each(|_| stream.copy(&from, &to))?;
    drop(stream);

    let opener = npu.stream()?;
    opener.record(&gate)?;
    opener.synchronize_timeout(LONG)?;
    assert!(machine.settle(LONG));
    assert_eq!(to.to_vec::<u8>()?, [2]);
    assert_eq!(
        runs.recv_timeout(LONG),
        Err(mpsc::RecvTimeoutError::Disconnected)
    );
    drop((opener, gate, from, to));
    assert_eq!(machine.usage(), Usage::default());
    Ok(())
}

#[test]
fn dropping_a_running_stream_leaves_whole_tasks_and_then_stillness() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let ones = npu.upload(&vec![1i32; 1 << 16])?;
    for round in 0..20 {
        let (stream, sums) = (npu.stream()?, npu.upload(&vec![0i32; 1 << 16])?);
        for _ in 0..200 {
            stream.reduce(&ones, &sums, ReduceOp::Sum)?;
        }
        std::thread::sleep(Duration::from_micros(100 * round));
        drop(stream);
        let at_drop = sums.to_vec::<i32>()?;
        assert!(machine.settle(LONG));
        assert!(
            sums.to_vec::<i32>()?
                .iter()
                .chain(&at_drop)
                .all(|&sum| sum == at_drop[0])
        );
    }
    Ok(())
}

#[test]
fn a_caller_that_never_waits_does_not_pile_up_finished_work() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (stream, to) = (npu.stream()?, npu.upload(&[0u8])?);
    for _ in 0..10 {
        (0..1000).try_for_each(|_| stream.copy(&npu.upload(&[1u8])?, &to))?;
        assert!(machine.settle(LONG));
    }
    assert!(machine.usage().allocations < 5000, "{:?}", machine.usage());
    Ok(())
}

#[test]
fn a_lease_keeps_a_dropped_buffer_until_its_stream_has_finished() -> Result<()> {
    let (machine, npu) = one_npu()?;
    let (stream, to) = (npu.stream()?, npu.upload(&[0u8])?);
    let before = machine.usage().allocations;
    let from = npu.upload(&[1u8])?;
    (0..2).try_for_each(|_| stream.copy(&from, &to))?;
    drop(from);
    assert_eq!(machine.usage().allocations, before + 1);
    stream.synchronize()?;
    assert_eq!(machine.usage().allocations, before);
    Ok(())
}
